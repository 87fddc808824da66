"""What a worker knows of the whole fleet: whether it keeps up, and which sensors are alerting."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Any

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from densiflow.models.records import AlertRecord
from densiflow.runtime.topics import describe

CAUGHT_UP_WITHIN_S = 5.0
_TIMEOUT_S = 3.0

_Offsets = dict[tuple[str, int], int]


class Backlog:
    """A sensor may look silent only because its readings wait in a partition, perhaps another worker's."""

    def __init__(self, admin: AdminClient, config: dict[str, Any], group: str) -> None:
        self._admin = admin
        # It never joins. The admin call for a group's offsets crashes librdkafka while the coordinator loads.
        self._offsets = Consumer({**config, "group.id": group, "enable.auto.commit": False})
        self._ends: deque[tuple[float, _Offsets]] = deque(maxlen=16)
        self._cleared_at = -CAUGHT_UP_WITHIN_S

    def caught_up(self) -> bool:
        """Whether the fleet has handled everything that was written a few seconds ago."""
        return time.monotonic() - self._cleared_at < CAUGHT_UP_WITHIN_S

    def measure(self, topics: Iterable[str]) -> None:
        """Compare the group's offsets with recent ends of the topics. It blocks."""
        try:
            self._ends.append((time.monotonic(), self._end_offsets(topics)))
            committed = self._committed_offsets(self._ends[-1][1])
        except KafkaException:
            return
        for seen_at, ends in self._ends:
            if all(committed.get(partition, 0) >= end for partition, end in ends.items()):
                self._cleared_at = seen_at

    def _end_offsets(self, topics: Iterable[str]) -> _Offsets:
        latest = {
            TopicPartition(name, partition.id): OffsetSpec.latest()
            for name, description in describe(self._admin, topics, _TIMEOUT_S).items()
            for partition in description.partitions
        }
        answers = self._admin.list_offsets(
            latest, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=_TIMEOUT_S
        )
        return {(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}

    def _committed_offsets(self, partitions: Iterable[tuple[str, int]]) -> _Offsets:
        self._offsets.poll(0)
        found = self._offsets.committed([TopicPartition(*tp) for tp in partitions], _TIMEOUT_S)
        return {(tp.topic, tp.partition): max(0, tp.offset) for tp in found}


class Alerting:
    """Follows the alerts topic, because a sensor's alerts and its density are seldom on one worker."""

    def __init__(self, config: dict[str, Any], topic: str, partitions: int) -> None:
        self._firing: set[tuple[str, str, str]] = set()
        self._consumer = Consumer(
            {
                **config,
                "group.id": config["client.id"],
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
            }
        )
        self._consumer.assign(
            [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)]
        )

    def poll(self) -> set[str] | None:
        """The alerting sensors, if there is news."""
        news = [
            message.value() for message in self._consumer.consume(10_000, timeout=0) if not message.error()
        ]
        for value in filter(None, news):
            try:
                alert = msgspec.json.decode(value, type=AlertRecord)
            except ValueError:
                continue
            change = self._firing.add if alert.state == "firing" else self._firing.discard
            change((alert.sensor, alert.group, alert.kind))
        return {sensor for sensor, *_ in self._firing} if news else None
