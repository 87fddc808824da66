"""The worker's membership of the app's consumer group.

The group shares out one topic, the readings' log, and so the state partitions: evenly, and moving as few as
it can. Whoever has a state partition also has all that goes with its number. The member fetches nothing.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from faust.types import TP

from densiflow.errors import DensiflowError
from densiflow.kafka.offsets import Position, commit, committed
from densiflow.runtime.client.connection import REQUEST_S, Connection

T = TypeVar("T")

_RETRY_S = 0.1
_RENEW_S = 60.0
"""Kafka expires a group's offsets in a topic that it does not subscribe to, unless they are renewed."""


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
        self._sent, self._renew_at = dict[TP, Position](), 0.0
        settings = connection.settings
        self._consumer = Consumer(
            connection.config({"heartbeat.interval.ms": int(1000 * min(settings.group_timeout / 4, 1.0))})
            | {
                "partition.assignment.strategy": "cooperative-sticky",
                "enable.auto.commit": False,
                "session.timeout.ms": int(1000 * min(settings.group_timeout, 3600)),
                "max.poll.interval.ms": int(1000 * max(settings.stall_timeout, settings.group_timeout)),
            }
        )

    def join(self) -> None:
        self._joining_at = self._connection.clock.monotonic()
        self._consumer.subscribe([self._topic], self._on_assign, self._on_revoke, self._on_lost)

    async def leave(self) -> None:
        await self._call(self._consumer.close)

    async def poll(self) -> None:
        """Bring `leases` up to date. A worker that does not call this for the stall timeout leaves."""
        await self._call(self._poll)

    async def committed(self, partitions: Collection[TP]) -> dict[TP, Position]:
        """Raises KafkaException if the coordinator does not say."""
        return await self._call(partial(committed, self._consumer, partitions, REQUEST_S))

    async def commit(self, positions: Mapping[TP, Position]) -> bool:
        """Whether the coordinator took them. If so, the leases that are still held were valid just now."""
        return await self._call(partial(self._commit, positions))

    async def keep_committed(self, positions: Mapping[TP, Position]) -> None:
        """Commit those that have changed, or that are due to be renewed."""
        now = self._connection.clock.monotonic()
        if now >= self._renew_at:
            self._sent, self._renew_at = {}, now + _RENEW_S
        if changed := {tp: position for tp, position in positions.items() if self._sent.get(tp) != position}:
            await self.commit(changed)

    async def confirm(self, leases: Collection[Lease], positions: Mapping[TP, Position]) -> bool:
        """Whether the leases are all valid, by committing offsets until that is known."""
        while not await self.commit(positions) and all(lease.held for lease in leases):
            await self._connection.clock.sleep(_RETRY_S)
        return all(lease.held for lease in leases)

    async def _call(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    def _commit(self, positions: Mapping[TP, Position]) -> bool:
        try:
            refused = commit(self._consumer, positions)
        except KafkaException as error:
            self._connection.failed(error.args[0])
            return False
        finally:
            # A client that has lost its place commits as an outsider, which an empty group allows.
            self._poll()
        self._sent |= positions
        for one in refused:
            self._sent.pop(TP(one.topic, one.partition), None)
            self._connection.trouble(f"Kafka refused the offset of {one.topic}[{one.partition}]: {one.error}")
        return True

    def _poll(self) -> None:
        while event := self._consumer.consume(1, 0):
            if (error := event[0].error()) and error.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL:
                self._meet_strangers()
            elif error:
                self._connection.failed(error)

    def _meet_strangers(self) -> None:
        """A worker of an earlier release that was killed stays in the group until its timeout."""
        reason = (
            "a worker of an earlier release, or another program, uses the app's name as its consumer group"
        )
        if self._connection.clock.monotonic() > self._joining_at + self._connection.settings.stall_timeout:
            raise DensiflowError(reason)
        self._connection.trouble(reason)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        self.leases = {**self.leases, **{one.partition: Lease(one.partition) for one in partitions}}
        self.joined, self.assignments, self._renew_at = True, self.assignments + 1, 0.0

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        numbers = {one.partition for one in partitions}
        for lease in self.leases.values():
            lease.held = lease.number not in numbers
        self.leases = {number: lease for number, lease in self.leases.items() if lease.held}
        consumer.incremental_unassign([])

    def _on_lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.joined = False
        self._on_revoke(consumer, partitions)
