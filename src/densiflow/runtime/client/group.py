"""The worker's membership of the app's consumer group.

The group shares out one topic, the readings' log, and so the state partitions: evenly, and moving as few as
it can. Whoever has a state partition also has all that goes with its number. The member fetches nothing.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from confluent_kafka import Consumer, KafkaException, TopicPartition
from faust.types import TP

from densiflow.kafka.offsets import Position, commit, committed
from densiflow.runtime.client.connection import REQUEST_S, STUCK_S, Connection

T = TypeVar("T")

_RETRY_S = 0.1


@dataclass(eq=False)
class Lease:
    """One spell of owning a state partition. If the partition comes back, it is under a new lease."""

    number: int
    held: bool = True


class Group:
    """The client takes one call at a time, so all its calls are made in one thread."""

    def __init__(self, connection: Connection, topic: str) -> None:
        self.leases: Mapping[int, Lease] = {}
        self.joined = False
        self.assignments = 0
        """How many times it has been given its share."""
        self._connection, self._topic, self._thread = connection, topic, ThreadPoolExecutor(1, "group")
        self._consumer = self._new_member()
        self._unanswered_since = math.inf

    def join(self) -> None:
        self._unanswered_since = self._connection.clock.monotonic()
        self._consumer.subscribe([self._topic], self._on_assign, self._on_revoke, self._on_lost)

    async def leave(self) -> None:
        await self._call(lambda: self._consumer.close())

    async def poll(self) -> None:
        """Bring `leases` up to date. A worker that does not call this for the stall timeout leaves."""
        await self._call(self._poll)

    async def committed(self, partitions: Collection[TP]) -> dict[TP, Position]:
        """Raises KafkaException if the coordinator does not say."""
        return await self._call(lambda: committed(self._consumer, partitions, REQUEST_S))

    async def commit(self, positions: Mapping[TP, Position]) -> bool:
        """Whether the coordinator took them. If so, the leases that are still held were valid just now."""
        return await self._call(partial(self._commit, positions))

    async def confirm(self, leases: Collection[Lease], positions: Mapping[TP, Position]) -> bool:
        """Whether the leases are all valid, by committing offsets until that is known."""
        while not await self.commit(positions) and all(lease.held for lease in leases):
            await self._connection.clock.sleep(_RETRY_S)
        return all(lease.held for lease in leases)

    async def _call(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    def _new_member(self) -> Consumer:
        settings = self._connection.settings
        return Consumer(
            self._connection.config(
                {"heartbeat.interval.ms": int(1000 * min(settings.group_timeout / 4, 1.0))}
            )
            | {
                "partition.assignment.strategy": "cooperative-sticky",
                "enable.auto.commit": False,
                "session.timeout.ms": int(1000 * min(settings.group_timeout, 3600)),
                "max.poll.interval.ms": int(1000 * max(settings.stall_timeout, settings.group_timeout)),
            }
        )

    def _commit(self, positions: Mapping[TP, Position]) -> bool:
        self._expect_answer()
        try:
            commit(self._consumer, positions)
            self._unanswered_since = math.inf
        except KafkaException as error:
            self._connection.failed(error.args[0])
            return False
        finally:
            # A client that has lost its place commits as an outsider, which an empty group allows.
            self._poll()
        return True

    def _expect_answer(self) -> None:
        self._unanswered_since = min(self._unanswered_since, self._connection.clock.monotonic())

    def _poll(self) -> None:
        while event := self._consumer.consume(1, 0):
            if error := event[0].error():
                self._connection.failed(error)
        patience_s = self._connection.settings.group_timeout + STUCK_S
        if self._connection.clock.monotonic() > self._unanswered_since + patience_s:
            self._connection.trouble("the group's coordinator does not answer")
            former, self._consumer = self._consumer, self._new_member()
            self._end_leases(self.leases.keys())
            self.joined = False
            threading.Thread(target=former.close, daemon=True).start()
            self.join()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        if consumer is self._consumer:
            self.leases = {**self.leases, **{one.partition: Lease(one.partition) for one in partitions}}
            self.joined, self.assignments, self._unanswered_since = True, self.assignments + 1, math.inf

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            self._end_leases({one.partition for one in partitions})
        consumer.incremental_unassign([])

    def _on_lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            self.joined = False
            self._expect_answer()
        self._on_revoke(consumer, partitions)

    def _end_leases(self, numbers: Collection[int]) -> None:
        for lease in self.leases.values():
            lease.held = lease.number not in numbers
        self.leases = {number: lease for number, lease in self.leases.items() if lease.held}
