"""Reading the source partitions in step by time, together with the app's other workers.

`models/stages/watermarks.py` has the rules. This gives them the partitions' ends and the other workers'
progress, and writes what they release.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Collection, Mapping

import msgspec
from confluent_kafka import KafkaException
from faust.types import TP

from densiflow.kafka.roster import EVERY_S, PROGRESS_KEY
from densiflow.kafka.topics import Topics
from densiflow.models.stages.route import Release, encode_record
from densiflow.models.stages.watermarks import Progress, Watermarks
from densiflow.runtime.client.catalogue import Catalogue
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import shown
from densiflow.runtime.client.sender import Sender
from densiflow.runtime.source_partition import SourcePartition

log = logging.getLogger(__name__)

_BETWEEN_ROUNDS_S = 0.1
"""Every release costs each state partition a pass over what waits there."""


class Alignment:
    """`own` has the partitions that this worker routes."""

    def __init__(
        self, connection: Connection, catalogue: Catalogue, sender: Sender, topics: Topics,
        own: Mapping[TP, SourcePartition],
    ) -> None:  # fmt: skip
        self.watermarks = Watermarks(connection.settings.max_skew)
        self._connection, self._clock, self._catalogue = connection, connection.clock, catalogue
        self._sender, self._topics, self._own = sender, topics, own
        self._all: Collection[TP] = ()
        self._changed, self._unmeasured = asyncio.Event(), asyncio.Event()
        self._told, self._told_at = list[Progress](), -math.inf
        self._stuck = set[TP]()

    def follow(self, partitions: Collection[TP]) -> None:
        """All the app's source partitions."""
        self._all = partitions
        self.watermarks.follow(partitions, self._clock.monotonic())

    def on_routed(self, waits: bool) -> None:
        if waits:
            self._unmeasured.set()
        if waits or self._is_shared or self.watermarks.is_waiting:
            self._changed.set()

    def hear(self, record: bytes) -> None:
        try:
            heard = msgspec.msgpack.decode(record, type=list[Progress])
        except (ValueError, RecursionError):
            return
        for progress in heard:
            self.watermarks.hear(progress, self._clock.monotonic())
        if self.watermarks.is_waiting:
            self._changed.set()

    def note_ends(self, ends: Mapping[TP, int], asked_at: float) -> None:
        self.watermarks.note_ends(ends, asked_at)
        self._changed.set()

    def watermark(self) -> float:
        """Infinite if no partition has unread messages."""
        slowest = self.watermarks.slowest(self._clock.monotonic())
        return slowest[1] if slowest else math.inf

    async def measure(self) -> None:
        """After readings were routed that wait, ask where the partitions end, short of open transactions."""
        while True:
            await self._unmeasured.wait()
            self._unmeasured.clear()
            asked_at = self._clock.monotonic()
            try:
                self.note_ends(await self._catalogue.ends(self._all, stable=True), asked_at)
            except KafkaException as error:
                self._connection.failed(error.args[0])
            await self._clock.sleep(_BETWEEN_ROUNDS_S)

    async def run(self, on_release: Callable[[], None]) -> None:
        while True:
            await self._clock.wait(self._changed, EVERY_S)
            self._changed.clear()
            if self._release():
                on_release()
            if self._is_shared:
                self._tell()
            self._report()
            await self._clock.sleep(_BETWEEN_ROUNDS_S)

    @property
    def _is_shared(self) -> bool:
        return 0 < len(self._own) < len(self._all)

    def _release(self) -> bool:
        if not (dues := self.watermarks.release(self._clock.monotonic())):
            return False
        record, partitions = encode_record(Release(dues)), range(self._topics.partitions)
        receipt = self._sender.send(self._topics.log("density"), ((number, record) for number in partitions))
        for partition, source in self._own.items():
            source.release(self.watermarks.waits_from(partition), receipt)
        return True

    def _tell(self) -> None:
        """How far Kafka has the packs of this worker's partitions."""
        self._sender.poll()
        own, now = [], self._clock.monotonic()
        for partition, source in self._own.items():
            position, time = source.acknowledged()
            own.append(Progress(*partition, position, time, self.watermarks.is_ahead(partition)))
            if source.in_flight:
                self._changed.set()
        if own != self._told or now - self._told_at >= EVERY_S:
            self._told, self._told_at = own, now
            self._sender.send(self._topics.workers(), [(0, msgspec.msgpack.encode(own))], PROGRESS_KEY)

    def _report(self) -> None:
        metrics, now = self._connection.metrics, self._clock.monotonic()
        metrics.set_watermark(self.watermarks.slowest(now))
        stuck = {TP(*partition) for partition in self.watermarks.stuck(now)}
        metrics.stuck_partitions.set(len(stuck))
        for partition in stuck - self._stuck:
            log.warning(
                "%s has not been read for max_skew, so the other partitions go on without it. Its readings "
                "may then be rejected as late",
                shown(partition),
            )
        self._stuck = stuck
