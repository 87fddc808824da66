"""An app's topics and its group's offsets, as a file that can be loaded into any broker.

Kafka chooses a topic's id and a record's offset, and stored state refers to both. The loader therefore
rewrites them. It knows where format 2 keeps them, and uses none of the code that the recording is to test.
"""

import asyncio
import json
import lzma
import time
from bisect import bisect_left
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import Producer, TopicCollection

from testkit.topics import admin_client, create_topic, read_all

_LOGS = {"-density-changelog": "-readings", "-similarity-changelog": "-digests"}


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class Partition(msgspec.Struct):
    records: list[Record]
    committed: int
    """The group's offset, which is negative if it has none."""
    note: str

    def place(self, offset):
        """That offset once the records stand side by side, without purged ones and transactions' markers."""
        return bisect_left(self.records, offset, key=lambda record: record.offset)


class Topic(msgspec.Struct):
    id: str
    compacted: bool
    partitions: list[Partition]


def record_topic(broker, app, name, compacted):
    (described,) = _describe(broker, [name])
    messages = read_all(broker, name)
    offsets = asyncio.run(_offsets(broker, app))

    def records(number):
        own = (message for message in messages if message.partition() == number)
        return [Record(one.offset(), one.timestamp()[1], one.key(), one.value()) for one in own]

    numbers = range(len(described.partitions))
    partitions = [Partition(records(number), *offsets.get((name, number), (-1, ""))) for number in numbers]
    return Topic(str(described.topic_id), compacted, partitions)


def save(topics, path):
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(topics)))


def read(path):
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=dict[str, Topic])


def load(broker, topics, old_app, app):
    """Every topic's name begins with `old_app`. `app` is as long, so they can be swapped in any encoding."""
    assert len(old_app) == len(app)
    names = {old: app + old.removeprefix(old_app) for old in topics}
    for old, topic in topics.items():
        policy = "compact" if topic.compacted else "delete"
        create_topic(broker, names[old], len(topic.partitions), cleanup_policy=policy, retention_ms=-1)
    swaps = {old_app: app}
    for topic, made in zip(topics.values(), _describe(broker, list(names.values())), strict=True):
        swaps[topic.id] = str(made.topic_id)

    def swapped(data):
        for old, new in swaps.items():
            data = data and data.replace(old.encode(), new.encode())
        return data

    failures, offsets, now_ms = [], {}, int(time.time() * 1000)
    reporting = {"delivery.report.only.error": True, "on_delivery": lambda error, _: failures.append(error)}
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True} | reporting)
    for old, topic in topics.items():
        log = _LOGS.get(old.removeprefix(old_app))
        for number, partition in enumerate(topic.partitions):
            for _, timestamp, key, value in partition.records:
                if log and value:
                    value = _with_new_offsets(key, value, topics[old_app + log].partitions[number])
                # Kafka refuses a time in the future, which it would be on a machine whose clock is behind.
                producer.produce(
                    names[old], swapped(value), swapped(key), number, timestamp=min(timestamp, now_ms)
                )
            if partition.committed >= 0:
                note = swapped(partition.note.encode()).decode()
                offsets[TopicPartition(names[old], number)] = partition.place(partition.committed), note
    assert producer.flush(60) == 0 and not failures, failures[:1]
    asyncio.run(_commit(broker, app, offsets))


def _with_new_offsets(key, value, log):
    """A changelog's header and its journal hold offsets in the log that feeds the table."""
    if key == b"\0header":
        header = json.loads(value)
        return msgspec.json.encode(header | {at: log.place(header[at]) for at in ("checkpoint", "published")})
    if key.startswith(b"\0journal"):
        offset, decision = msgspec.msgpack.decode(value)
        return msgspec.msgpack.encode((log.place(offset), decision))
    return value


def _describe(broker, names):
    admin = admin_client(broker)
    answers = admin.describe_topics(TopicCollection(names))
    return [answers[name].result() for name in names]


# confluent-kafka adds a NUL to each note that it commits, and reads past the end of a note that has none.


async def _offsets(broker, app):
    admin = AIOKafkaAdminClient(bootstrap_servers=broker)
    await admin.start()
    try:
        return await admin.list_consumer_group_offsets(app)
    finally:
        await admin.close()


async def _commit(broker, app, offsets):
    async with AIOKafkaConsumer(bootstrap_servers=broker, group_id=app, enable_auto_commit=False) as group:
        group.assign(list(offsets))
        await group.commit(offsets)
