"""What a worker knows of the whole fleet: whether it keeps up, and which sensors are alerting."""

import asyncio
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
from faust.types import TP

from densiflow.models.records import AlertRecord
from densiflow.runtime.consumer import BatchConsumer
from densiflow.runtime.topics import describe

CAUGHT_UP_WITHIN_S = 5.0
_TIMEOUT_S = 3.0

_Offsets = dict[TP, int]


class Backlog:
    """A sensor may look silent only because its readings wait in a partition, perhaps another worker's."""

    def __init__(self, admin: AdminClient, consumer: BatchConsumer) -> None:
        self._admin = admin
        self._consumer = consumer
        self._ends: deque[tuple[float, _Offsets]] = deque(maxlen=16)
        self._cleared_at = -CAUGHT_UP_WITHIN_S

    def caught_up(self) -> bool:
        """Whether the fleet has handled everything that was written a few seconds ago."""
        return time.monotonic() - self._cleared_at < CAUGHT_UP_WITHIN_S

    async def measure(self, topics: Iterable[str]) -> None:
        """Compare the group's offsets with recent ends of the topics."""
        try:
            self._ends.append((time.monotonic(), await asyncio.to_thread(self._end_offsets, topics)))
        except KafkaException:
            return
        if committed := await self._consumer.committed_positions(self._ends[-1][1]):
            for seen_at, ends in self._ends:
                if all(committed[tp][0] >= end for tp, end in ends.items() if tp in committed):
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
        return {TP(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}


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
