"""A look at the end of a topic, which joins no group and commits nothing."""

import time
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.formats.fields.paths import Record
from densiflow.kafka.clients import checked, client_config, connect, groupless_consumer, is_end
from densiflow.kafka.messages import record_of
from densiflow.kafka.topics import foreign_topics, select_sources

TIMEOUT_S = 15.0


def source_partitions(settings: Settings) -> dict[str, list[int]]:
    """The partitions of each topic to look at. Topics named at the top level, as by --topic, stand alone."""
    existing = connect(settings).list_topics(timeout=TIMEOUT_S).topics
    alone = "topic" in settings.model_fields_set and bool(settings.sources)
    names = list(settings.topic) if alone else select_sources(settings, existing)
    if not any(name in existing for name in names):
        wanted = ", ".join(names or settings.topic_patterns())
        others = foreign_topics(settings.app, existing)
        there = ", ".join(others[:20]) + (", ..." if len(others) > 20 else "") or "none"
        raise DensiflowError(f"Kafka at {settings.broker} has no topic {wanted}. Its topics: {there}")
    return {name: sorted(existing[name].partitions) if name in existing else [] for name in names}


def recent_messages(
    settings: Settings, topic: str, partitions: list[int], limit: int
) -> dict[int, list[Record]]:
    """The committed messages among the last `limit` offsets of each partition."""
    if not partitions:
        return {}
    consumer = groupless_consumer(client_config(settings), {"fetch.wait.max.ms": 50})
    try:
        ends = {p: consumer.get_watermark_offsets(TopicPartition(topic, p), TIMEOUT_S) for p in partitions}
        waiting = {partition: high for partition, (low, high) in ends.items() if high > low}
        consumer.assign([TopicPartition(topic, p, max(ends[p][0], ends[p][1] - limit)) for p in waiting])
        found: dict[int, list[Record]] = {partition: [] for partition in waiting}
        deadline = time.monotonic() + TIMEOUT_S
        while waiting:
            message: Any = consumer.poll(max(0.0, deadline - time.monotonic()))
            if message is None:
                raise DensiflowError(f"Kafka did not deliver the end of {topic} within {TIMEOUT_S:g} s")
            if is_end(checked(message)) or message.offset() >= waiting.get(message.partition(), 0):
                waiting.pop(message.partition(), None)
                continue
            found[message.partition()].append(record_of(message))
            deadline = time.monotonic() + TIMEOUT_S
        return found
    except KafkaException as error:
        raise DensiflowError(f"cannot read {topic}: {error.args[0].str()}") from None
    finally:
        consumer.close()
