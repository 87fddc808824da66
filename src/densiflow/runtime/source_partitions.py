"""The source partitions that a worker routes: where each stands, and how far its packs are safe in Kafka."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from faust.types import TP

from densiflow.errors import DensiflowError
from densiflow.models.readings import Origin
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.consumer import BatchConsumer
from densiflow.runtime.driver.cursor import Batch, Cursor
from densiflow.runtime.driver.fetching import Fetched, Jump, Place, fingerprint
from densiflow.runtime.driver.metadata import NO_TOPIC_ID, are_other_topics
from densiflow.runtime.driver.wire import RefusedError, UnavailableError, shown
from densiflow.runtime.routed import RoutedWriter

log = logging.getLogger(__name__)

_BY_CONTENT = "~"
"""Begins the id that a topic is given where the broker has none for it."""


class SourcePartition:
    """Its committed offset has a note: the origin's topic id, then the rest of the cursor's place."""

    def __init__(
        self, partition: TP, topic_id: str, committed: tuple[int, str], busy: Callable[[], bool],
        on_jump: Callable[["SourcePartition", Fetched], None],
    ) -> None:  # fmt: skip
        offset, note = committed
        noted_id, *rest = note.split(" ")
        real_id = "" if topic_id == NO_TOPIC_ID else topic_id
        if noted_id == NO_TOPIC_ID or noted_id.startswith(_BY_CONTENT):
            self._id, place = noted_id, _noted_place(offset, "", rest)
        elif not are_other_topics(noted_id, real_id):  # An offset set by hand has no note.
            self._id = noted_id or real_id
            place = _noted_place(offset, self._id, rest)
        else:
            self._id, place = real_id, Place(0, real_id)
        self.is_new = not place.offset and noted_id != (self._id or None)
        """Whether nothing is known of earlier reading, so that a first message past 0 may be no loss."""
        self.cursor = Cursor(partition, place, busy, partial(on_jump, self))
        self.replaced = asyncio.Event()
        self._unacknowledged: deque[tuple[int, Place]] = deque()

    def origin(self, batch: Batch) -> Origin:
        """A topic with no id is known by the first message read from it."""
        if not self._id and batch.messages:
            self._id = f"{_BY_CONTENT}{fingerprint(batch.messages[0]):08x}"
        return Origin(*self.cursor.partition, self._id)

    def await_acknowledgement(self, packs: int) -> None:
        """The cursor's place is the last safe one until Kafka has that many of the worker's packs."""
        self._unacknowledged.append((packs, self.cursor.place))

    def to_commit(self, acknowledged: int) -> tuple[int, str] | None:
        """The offset before which every pack has been acknowledged, and its note."""
        while self._unacknowledged and self._unacknowledged[0][0] <= acknowledged:
            self._unacknowledged.popleft()
        place = self._unacknowledged[0][1] if self._unacknowledged else self.cursor.place
        if self.replaced.is_set() or not self.cursor.reached(0):
            return None
        return place.offset, " ".join(map(str, [self._id, place.epoch, *(place.last or ())]))


def _noted_place(offset: int, topic_id: str, numbers: list[str]) -> Place:
    with suppress(ValueError):
        epoch, *last = map(int, numbers)
        return Place(offset, topic_id, epoch, (last[0], last[1]) if len(last) == 2 else None)
    return Place(offset, topic_id)


class SourcePartitions:
    def __init__(
        self,
        consumer: BatchConsumer,
        brokers: Brokers,
        writer: RoutedWriter,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self.open: dict[TP, SourcePartition] = {}
        self.paused_until = 0.0
        self._pauses: dict[TP, float] = {}
        self._losses: dict[TP, tuple[str, int, int, int]] = {}
        """The last of each. A rebalance can open a partition at its old offset, and meet that loss again."""
        self._stopped = False
        self.offsets_were_lost = False
        """Whether the app had run before, although its group had no offsets when this worker started."""
        self._consumer, self._brokers, self._clock, self._writer = consumer, brokers, brokers.clock, writer
        self._metrics, self._health = metrics, health

    async def keep(self, partition: TP) -> None:
        """Hold a cursor on the partition until cancelled."""
        afresh, work = False, f"opening {shown(partition)}"
        while True:
            self._health.expect(work)
            try:
                source = await self._brokers.persist(partial(self._open, partition, afresh))
            except RefusedError as error:
                raise DensiflowError(f"Kafka does not allow this client to read {error}") from None
            finally:
                self._health.finish(work)
            self.open[partition], self._consumer.cursors[partition] = source, source.cursor
            try:
                afresh = await source.replaced.wait()
            finally:
                source.cursor.close()
                del self.open[partition], self._consumer.cursors[partition]

    def send(self, source: SourcePartition, batch: Batch, packs: Iterable[tuple[int, bytes]]) -> None:
        """Send a batch's packs and move past it."""
        self._writer.add(packs)
        source.await_acknowledgement(self._writer.added)
        batch.handled()

    def pause(self, partition: TP, seconds: float) -> None:
        """Leave it unfetched for a while."""
        self._pauses[partition] = self.paused_until = self._clock.monotonic() + seconds

    def stop_fetching(self) -> None:
        self._stopped = True

    def to_commit(self) -> dict[TP, tuple[int, str]]:
        safe = {tp: source.to_commit(self._writer.acknowledged) for tp, source in self.open.items()}
        return {partition: position for partition, position in safe.items() if position}

    async def _open(self, partition: TP, afresh: bool) -> SourcePartition:
        await self._brokers.refresh([partition.topic])
        topic_id = self._brokers.topic(partition.topic).id
        if not (committed := await self._consumer.committed_positions([partition])):
            raise UnavailableError("the group's coordinator does not give its offsets")
        position = (0, "") if afresh else committed[partition]
        return SourcePartition(partition, topic_id, position, partial(self._paused, partition), self._on_jump)

    def _paused(self, partition: TP) -> bool:
        return self._stopped or self._clock.monotonic() < self._pauses.get(partition, 0.0)

    def _on_jump(self, source: SourcePartition, fetched: Fetched) -> None:
        partition, place = source.cursor.partition, source.cursor.place
        name, missing = shown(partition), abs(fetched.stop - fetched.start)
        loss = place.topic_id, place.epoch, fetched.start, fetched.stop
        if fetched.jump is not Jump.REPLACED and self._losses.get(partition) == loss:
            return
        self._losses[partition] = loss
        if fetched.jump is Jump.REPLACED:
            log.warning("%s was deleted and made again, or emptied; it will be read from its start", name)
            source.cursor.close()
            source.replaced.set()
        elif fetched.jump is Jump.TRUNCATED:
            log.error(
                "%s has lost offsets %d to %d, which were already read, as after an unclean leader election. "
                "Their readings stay counted, and so will the new messages that take those offsets",
                name, fetched.stop, fetched.start - 1,
            )  # fmt: skip
            self._metrics.lost_offsets.labels("truncated").inc(missing)
        elif not source.is_new or fetched.start or self.offsets_were_lost:
            unsure = source.is_new and not fetched.start
            doubt = " (the group's offsets are gone too, so some may have been read)" if unsure else ""
            log.warning(
                "%s: offsets %d to %d expired unread%s; going on from %d",
                name, fetched.start, fetched.stop - 1, doubt, fetched.stop,
            )  # fmt: skip
            self._metrics.lost_offsets.labels("expired").inc(missing)
