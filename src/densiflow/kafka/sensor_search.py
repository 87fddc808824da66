"""Whether an app has a sensor that matches a pattern, going by the keys of its density topic.

The topic is read backwards in growing steps. A sensor that reports is found near the end, and a sensor's
newest record says whether it has been forgotten. A plain name can only be in one partition.
"""

import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import Consumer, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import checked, client_config, groupless_consumer, is_end, look_up
from densiflow.kafka.topics import Topics
from densiflow.models.patterns import is_plain, matching

PATIENCE_S = 5.0
_FIRST_STEP, _STEP_GROWTH = 1024, 4
"""Offsets of each partition that are read at a time."""
_TUNING = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 2, "queued.max.messages.kbytes": 16_384}


def any_sensor_matches(settings: Settings, admin: AdminClient, pattern: str) -> bool:
    """Raises a DensiflowError if the topic cannot be read, or gives no answer within PATIENCE_S."""
    topic = Topics(settings.app).output("density")
    try:
        found = admin.list_topics(timeout=PATIENCE_S).topics.get(topic)
        if found is None or not found.partitions:
            raise DensiflowError(f"{topic} does not exist, or this login may not read it")
        numbers = list(found.partitions)
        if is_plain(pattern):
            numbers = [Topics(settings.app, len(numbers)).partition_of(pattern)]
        deadline = time.monotonic() + PATIENCE_S
        starts, ends = (
            _offsets(admin, topic, numbers, at) for at in (OffsetSpec.earliest, OffsetSpec.latest)
        )
        with closing(groupless_consumer(client_config(settings), _TUNING)) as consumer:
            look_up(consumer, [topic])
            exists: dict[str, bool] = {}
            step = _FIRST_STEP
            while spans := {
                n: range(max(starts[n], end - step), end) for n, end in ends.items() if end > starts[n]
            }:
                older = _sensors_in(consumer, topic, spans, deadline)
                exists = {name: older[name] for name in matching(pattern, older)} | exists
                if any(exists.values()):
                    return True
                ends, step = {n: span.start for n, span in spans.items()}, step * _STEP_GROWTH
            return False
    except KafkaException as error:
        raise DensiflowError(f"cannot read {topic}: {error.args[0].str()}") from None


def _offsets(
    admin: AdminClient, topic: str, numbers: list[int], which: Callable[[], OffsetSpec]
) -> dict[int, int]:
    answers = admin.list_offsets(
        {TopicPartition(topic, number): which() for number in numbers},
        isolation_level=IsolationLevel.READ_COMMITTED,
        request_timeout=PATIENCE_S,
    )
    return {place.partition: answer.result().offset for place, answer in answers.items()}


def _sensors_in(consumer: Consumer, topic: str, spans: dict[int, range], deadline: float) -> dict[str, bool]:
    """For each sensor with a record at these offsets, whether its last one there is no tombstone."""
    consumer.incremental_assign([TopicPartition(topic, number, span.start) for number, span in spans.items()])
    unread, exists = set(spans), dict[bytes, bool]()
    while unread:
        if time.monotonic() > deadline:
            raise DensiflowError(f"{topic} takes more than {PATIENCE_S:g} s to search")
        for message in consumer.consume(1000, 0.02):
            if (number := checked(message).partition() or 0) not in unread:
                continue
            if is_end(message) or (message.offset() or 0) >= spans[number].stop:
                unread.remove(number)
                consumer.incremental_unassign([TopicPartition(topic, number)])
            else:
                exists[message.key() or b""] = len(message) > 0
    return {key.decode(errors="replace"): found for key, found in exists.items()}
