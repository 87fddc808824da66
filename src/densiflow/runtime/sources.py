"""The source partitions that a worker routes.

Offsets start again in a topic that is made anew, and are used twice in one that loses its tail. librdkafka
finds where a lost tail began, and the offset guard tells the new messages by their leader epoch. But no
message says which topic of its name it came from. So after each fetch the cluster is asked for the topics'
ids or, where it has none, for the last message that was read.
"""

import asyncio
import logging
import zlib
from collections.abc import Iterator, Mapping
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from faust.types import TP

from densiflow.kafka.clients import groupless_consumer, is_end
from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.models.readings import Decoded, Origin
from densiflow.models.stages.route import Router
from densiflow.models.stages.watermarks import progress_of
from densiflow.runtime.alignment import Alignment
from densiflow.runtime.beat import Beat
from densiflow.runtime.client.catalogue import Catalogue, Topic, are_other_topics
from densiflow.runtime.client.connection import REQUEST_S, Connection
from densiflow.runtime.client.cursor import Batch, Deliver, shown
from densiflow.runtime.client.group import Group
from densiflow.runtime.client.reader import Reader
from densiflow.runtime.client.sender import Receipt, Sender
from densiflow.runtime.source_partition import SourcePartition

log = logging.getLogger(__name__)

_FETCH_BYTES = 512 << 10
_LEAST_WAIT_S = 0.5
"""A broker gives up a read from tiered storage when the fetch's wait is over. This is Kafka's default."""
_CHECK_EVERY_S = 3.0
_OPENING = "opening the source partitions"


def state_partition(source: TP, partitions: int) -> int:
    """Whose owner routes that source partition. A topic's partitions take turns, from a place of its own."""
    return (zlib.crc32(source.topic.encode()) + source.partition) % partitions


def _exists(partition: TP, topics: Mapping[str, Topic]) -> bool:
    """A topic that is made again may have fewer partitions."""
    return partition.topic in topics and partition.partition < topics[partition.topic].partitions


class Sources:
    """`wanted` is set from outside. All else changes in `run`, between two batches."""

    def __init__(
        self,
        connection: Connection,
        catalogue: Catalogue,
        group: Group,
        sender: Sender,
        beat: Beat,
        topics: Topics,
    ) -> None:
        self.wanted: set[TP] = set()
        self.open: dict[TP, SourcePartition] = {}
        self.paused_until = 0.0
        self.stopped = False
        self.offsets_were_lost = False
        """Whether the app had run before, although its group had no offsets when this worker started."""
        # Most of the cost of a batch does not depend on its size, so the brokers gather a beat's messages.
        pace = {
            "fetch.min.bytes": _FETCH_BYTES,
            "fetch.wait.max.ms": int(1000 * max(0.9 * beat.longest_s, _LEAST_WAIT_S)),
        }
        self.reader = Reader(connection, pace, beat.seconds, skip_gaps=True)
        self.alignment = Alignment(connection, catalogue, sender, topics, self.open)
        self._watermarks, self._log = self.alignment.watermarks, topics.log("density")
        self._connection, self._clock = connection, connection.clock
        self._catalogue, self._group, self._sender = catalogue, group, sender
        self._pauses: dict[TP, float] = {}
        self._replaced: set[TP] = set()
        self._check_at = 0.0
        self._looking_back: Consumer | None = None

    @property
    def all_open(self) -> bool:
        return self.open.keys() == self.wanted

    async def run(self, route: Deliver) -> None:
        async def after_poll(news: bool) -> None:
            if news or self._clock.monotonic() >= self._check_at:
                await self._connection.persist(self._drop_replaced)
            if not self.all_open:
                self._connection.health.expect(_OPENING)
                await self._connection.persist(partial(self._follow_wanted, partial(self._deliver, route)))
                self._connection.health.finish(_OPENING)

        await self.reader.run(after_poll)

    def send(self, batch: Batch, origin: Origin, decoded: Decoded, router: Router) -> None:
        """Send a batch's packs and move past it."""
        readings, keyed = decoded.supply, batch.messages[0].key() is not None
        progress = progress_of(readings)
        prompt = self._watermarks.is_prompt(origin, progress, keyed, self._clock.time())
        packs = self._sender.send(self._log, router.route(origin, decoded, batch.epoch, prompt=prompt))
        if waits := len(readings) > 0 and not prompt:
            self._watermarks.wait(
                origin, batch.stop, readings, progress, self._clock.monotonic(), keyed=keyed
            )
        self._move_past(batch, packs, progress if len(readings) else None, waits)

    def _move_past(self, batch: Batch, packs: Receipt, progress: float | None, waits: bool) -> None:
        partition = batch.cursor.partition
        progress = self._watermarks.move(partition, batch.stop, progress, self._clock.monotonic())
        self.open[partition].move_past(batch, packs, progress, waits)
        self.alignment.on_routed(waits)

    def pause(self, partition: TP, seconds: float) -> None:
        """Its waiting batch comes again after that long."""
        self._pauses[partition] = self.paused_until = self._clock.monotonic() + seconds

    def to_commit(self) -> Iterator[tuple[TP, Position]]:
        for partition, source in self.open.items():
            if position := source.to_commit():
                yield partition, position

    async def _deliver(self, route: Deliver, batch: Batch) -> None:
        source = self.open[batch.cursor.partition]
        self._report_loss(source, batch)
        if batch.messages:
            await route(batch)
        else:
            self._move_past(batch, Receipt(), None, waits=False)

    def _report_loss(self, source: SourcePartition, batch: Batch) -> None:
        cursor, lost = source.cursor, self._connection.metrics.lost_offsets
        name, first = shown(cursor.partition), min(batch.start, self.reader.first_offset(cursor.partition))
        if batch.start < cursor.position:
            log.error(
                "%s has lost offsets %d to %d, which were already read, as after an unclean leader election. "
                "Their readings stay counted, and so will the new messages that take those offsets",
                name, batch.start, cursor.position - 1,
            )  # fmt: skip
            lost.labels("truncated").inc(cursor.position - batch.start)
        elif first > cursor.position and (cursor.position or not source.is_new or self.offsets_were_lost):
            unsure = source.is_new and not cursor.position
            doubt = " (the group's offsets are gone too, so some may have been read)" if unsure else ""
            log.warning(
                "%s: offsets %d to %d expired unread%s; going on from %d",
                name, cursor.position, first - 1, doubt, first,
            )  # fmt: skip
            lost.labels("expired").inc(first - cursor.position)
        cursor.position = batch.start

    async def _follow_wanted(self, deliver: Deliver) -> None:
        for partition in self.open.keys() - self.wanted:
            self._close(partition)
        if new := self.wanted - self.open.keys():
            committed = await self._group.committed(new - self._replaced)
            topics = await self._catalogue.describe({partition.topic for partition in new})
            for partition in new:
                if _exists(partition, topics):
                    topic = topics[partition.topic]
                    position, busy = committed.get(partition, Position()), partial(self._is_paused, partition)
                    self.open[partition] = source = SourcePartition(partition, topic.id, position, busy)
                    self.reader.open(source.cursor, deliver)
                    self._watermarks.open(partition, source.cursor.position, self._clock.monotonic())
            self.reader.batch_messages = self._watermarks.share
            self._replaced &= new - self.open.keys()
            if new & self.open.keys():
                self.reader.reconnect()

    def _close(self, partition: TP) -> None:
        self.reader.close(self.open.pop(partition).cursor)
        self._watermarks.close(partition)

    def _is_paused(self, partition: TP) -> bool:
        held = self.stopped or self._sender.full or self._watermarks.is_ahead(partition)
        return held or self._clock.monotonic() < self._pauses.get(partition, 0.0)

    async def _drop_replaced(self) -> None:
        """Close the partitions that may not be the ones that were opened, with all that waits in them."""
        due = self._clock.monotonic() >= self._check_at
        sources = [source for source in self.open.values() if due or source.cursor.waiting]
        topics = await self._catalogue.describe({source.cursor.partition.topic for source in sources})
        known = (source for source in sources if _exists(source.cursor.partition, topics))
        unsure = [source for source in known if source.last and not source.checked_by_id]
        changed = await asyncio.to_thread(self._changed, unsure) if unsure else []
        changed = [source for source in changed if not await self._may_be_truncated(source)]
        for source in sources:
            partition = source.cursor.partition
            if not _exists(partition, topics):
                self._close(partition)
            elif are_other_topics(source.topic_id, topics[partition.topic].id) or source in changed:
                log.warning("%s was deleted and made again; it will be read from its start", shown(partition))
                self._replaced.add(partition)
                self._close(partition)
        if due:
            self._check_at = self._clock.monotonic() + _CHECK_EVERY_S

    async def _may_be_truncated(self, source: SourcePartition) -> bool:
        """That takes a later leader, and then the reader goes back before it gives anything."""
        cursor = source.cursor
        start = min([cursor.position, *(batch.start for batch in cursor.waiting)])
        went_on = bool(cursor.waiting and source.last and start > source.last.offset)
        return not went_on and await self._catalogue.leader_epoch(cursor.partition) > cursor.epoch

    def _changed(self, sources: list[SourcePartition]) -> list[SourcePartition]:
        """Those whose log does not lead up to their last message, which may since have expired."""
        tuning = {"fetch.wait.max.ms": 10, "fetch.message.max.bytes": 1, "queued.min.messages": 1}
        # If this fails, the next try has a new client, as one that knew the former topic may wait for ever.
        consumer, self._looking_back = self._looking_back, None
        consumer = consumer or groupless_consumer(self._connection.config(tuning))
        unseen = {source.cursor.partition: (source, source.last) for source in sources if source.last}
        consumer.assign([TopicPartition(*partition, last.offset) for partition, (_, last) in unseen.items()])
        changed = []
        while unseen:
            message: Message | None = consumer.poll(REQUEST_S)
            if message is None or (message.error() and not is_end(message)):
                raise KafkaException(
                    KafkaError(KafkaError._TIMED_OUT, "no answer about a source's last message")
                )
            if found := unseen.pop(TP(message.topic() or "", message.partition() or 0), None):
                (source, last), offset = found, message.offset() or 0
                if offset < last.offset or (offset == last.offset and not last.is_same(message)):
                    changed.append(source)
        consumer.unassign()
        self._looking_back = consumer
        return changed
