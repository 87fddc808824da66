"""Writing to and reading from real topics in tests."""

import json
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from testkit.workers import wait_for


def admin_client(broker):
    return AdminClient({"bootstrap.servers": broker, "log_level": 0})


def create_topic(broker, topic, partitions=2, replicas=None, **config):
    admin, config = admin_client(broker), _properties(config)
    placed = {"replica_assignment": replicas} if replicas else {}
    admin.create_topics([NewTopic(topic, partitions, config=config, **placed)])[topic].result()
    wait_for(lambda: topic in admin.list_topics(timeout=10).topics)


def delete_topic(broker, topic):
    """Returns when the name is free again, which takes a while under ZooKeeper."""
    admin = admin_client(broker)
    admin.delete_topics([topic])[topic].result()
    wait_for(lambda: not admin.create_topics([NewTopic(topic, 1)], validate_only=True)[topic].exception())


def configure_topic(broker, topic, **config):
    """Returns when a broker has learnt of the change, which is a moment after the controller takes it."""
    admin, config = admin_client(broker), _properties(config)
    entries = [ConfigEntry(*entry, incremental_operation=AlterConfigOpType.SET) for entry in config.items()]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()

    def learnt():
        answer = admin.describe_configs([resource])[resource]
        return not answer.exception() and all(answer.result()[key].value == config[key] for key in config)

    wait_for(learnt, f"{config} on {topic}")


def _properties(config):
    return {key.replace("_", "."): str(value) for key, value in config.items()}


def send(broker, topic, messages, partition=-1, at_s=0):
    """Each message is a dict (sent as JSON, keyed by its sensor), bytes, None, or a (key, value) pair.

    Its timestamp is `at_s`, if that is given.
    """
    producer = Producer(
        {"bootstrap.servers": broker, "enable.idempotence": True, "message.max.bytes": 8 << 20}
    )
    errors = []

    def delivered(error, _):
        if error:
            errors.append(error)

    for count, message in enumerate(messages, 1):
        if isinstance(message, dict):
            message = (message.get("sensor"), json.dumps(message))
        key, value = message if isinstance(message, tuple) else (None, message)
        producer.produce(topic, value, key, partition, on_delivery=delivered, timestamp=int(at_s * 1000))
        if count % 50_000 == 0:
            producer.flush(60)
    producer.list_topics(topic, timeout=60)  # Left to itself, a new producer waits half a second.
    assert producer.flush(60) == 0 and not errors, errors[:1]


def read_all(broker, topic):
    """Every committed message now in the topic, in each partition's order."""
    config = {"bootstrap.servers": broker, "group.id": "tests", "enable.auto.commit": False, "log_level": 0}
    with closing(Consumer(config | {"enable.partition.eof": True, "fetch.wait.max.ms": 10})) as consumer:
        unfinished = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        messages = []
        while unfinished:
            message = consumer.poll(60)
            assert message is not None, f"{topic} could not be read to its end"
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
        return messages


def committed(broker, group, topic, partitions=2):
    """The sum of a group's offsets in a topic."""
    with closing(Consumer({"bootstrap.servers": broker, "group.id": group, "log_level": 0})) as consumer:
        found = consumer.committed([TopicPartition(topic, number) for number in range(partitions)], 60)
        return sum(max(partition.offset, 0) for partition in found)


def records(broker, topic):
    """The JSON records in an output topic, without tombstones."""
    return [json.loads(message.value()) for message in read_all(broker, topic) if message.value()]


def newest(broker, topic):
    """Sensor to its last record; None where that is a tombstone."""
    last = {message.key().decode(): message.value() for message in read_all(broker, topic)}
    return {sensor: value and json.loads(value) for sensor, value in last.items()}


def wait_for_totals(broker, app, totals, timeout_s=60):
    """Wait until each sensor's newest snapshot has that `total`, and return the snapshots."""
    seen = {}

    def wrong():
        found = {sensor: (seen.get(sensor) or {}).get("total") for sensor in totals}
        return {sensor: (found[sensor], total) for sensor, total in totals.items() if found[sensor] != total}

    def reached():
        seen.update(newest(broker, f"{app}.density"))
        return not wrong()

    wait_for(reached, lambda: f"totals (found, expected): {wrong()}", timeout_s)
    return seen
