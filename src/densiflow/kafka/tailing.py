"""Reads an output topic without joining a group or committing."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import checked, client_config, connect, groupless_consumer, is_end
from densiflow.kafka.topics import Topics

_TIMEOUT_S = 20.0


def tail_topic(
    settings: Settings, output: str, *, new: bool, follow: bool, warn: Callable[[str], None]
) -> Generator[list[Message], None, None]:
    """Batches of committed messages, some five a second; they are empty while nothing comes.

    Unless it is to `follow`, it ends where the topic ended when it began.
    """
    topic = Topics(settings.app).output(output)
    errors: list[KafkaError] = []
    tuning = {"fetch.wait.max.ms": 100, "error_cb": errors.append}
    try:
        partitions = partitions_of(connect(settings), topic)
        with closing(groupless_consumer(client_config(settings), tuning)) as consumer:
            ends = _assign(consumer, topic, partitions, new=new)
            unread, heard_s, warned = set(ends), time.monotonic(), False
            while follow or unread:
                batch = []
                for message in consumer.consume(500, 0.2):
                    heard_s, warned, number = time.monotonic(), False, message.partition() or 0
                    if is_end(checked(message)) or (not follow and (message.offset() or 0) >= ends[number]):
                        unread.discard(number)
                    else:
                        batch.append(message)
                if not follow and time.monotonic() > heard_s + _TIMEOUT_S:
                    raise DensiflowError(
                        f"Kafka at {settings.broker} stopped answering before the end of {topic}"
                    )
                if not warned and any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors):
                    warn(f"lost Kafka at {settings.broker}; trying again")
                    warned = True
                errors.clear()
                paused_s = time.monotonic()
                yield batch
                heard_s += time.monotonic() - paused_s  # A slow reader is not a silent broker.
    except KafkaException as error:
        raise DensiflowError(f"cannot read {topic}: {error.args[0].str()}") from None


def partitions_of(admin: AdminClient, topic: str) -> list[int]:
    """Of an output topic."""
    topics = admin.list_topics(timeout=_TIMEOUT_S).topics
    if topic not in topics:
        apps = sorted(name.removesuffix(".density") for name in topics if name.endswith(".density"))
        advice = f"; with --app there is {', '.join(apps[:10])}" if apps else ""
        if topic.removesuffix(".history") in apps:
            advice = ", unless history is off"
        elif (parts := topic.rpartition("."))[0] in apps and parts[2] in ("similarity", "groups", "alerts"):
            advice = ", unless it runs with neighbours = 0 and alerts = false"
        raise DensiflowError(f"there is no topic {topic}. A worker creates it when it starts{advice}")
    return list(topics[topic].partitions)


def _assign(consumer: Consumer, topic: str, partitions: list[int], *, new: bool) -> dict[int, int]:
    """Start at each partition's beginning or, if `new`, at its end. Returns the ends."""
    ends = {
        number: consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=_TIMEOUT_S)[1]
        for number in partitions
    }
    consumer.assign([TopicPartition(topic, n, end if new else OFFSET_BEGINNING) for n, end in ends.items()])
    return ends
