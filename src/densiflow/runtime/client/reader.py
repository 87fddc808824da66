"""Reading partitions from their cursors, in batches, with one consumer that is outside the group."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from itertools import compress, count, groupby, pairwise
from typing import Any

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition
from faust.types import TP

from densiflow.errors import DensiflowError
from densiflow.kafka.clients import groupless_consumer, look_up
from densiflow.kafka.messages import offsets_of
from densiflow.models.stages.route import NO_EPOCH
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import Batch, Cursor, Deliver, shown

log = logging.getLogger(__name__)

_POLLS_A_BEAT = 4
_SOON_S, _SOON_POLLS = 0.025, 3
"""Waking costs more than an empty poll, so a reader looks this often only while it expects something."""
_POLL_BYTES, _POLL_MESSAGES, _LONGEST_STEP = 4 << 20, 50_000, 500
"""One poll takes about this much from the client, at most so many messages at a time."""
_BATCH_MESSAGES = 16_000
"""Decoding takes kilobytes for each message that it rejects."""
_WAITING_BYTES = 16 << 20
"""Once this much waits for receivers that are busy, their partitions wait in Kafka."""
_DEFAULTS = {"queued.max.messages.kbytes": 16_384, "fetch.max.bytes": 4 << 20, "fetch.queue.backoff.ms": 10}
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
"""librdkafka goes on after the batch, which would lose it."""


class Reader:
    """With `skip_gaps`, a partition that no longer has a cursor's position is read from where it goes on."""

    def __init__(
        self,
        connection: Connection,
        defaults: Mapping[str, Any],
        beat_s: Callable[[], float],
        *,
        skip_gaps: bool,
    ) -> None:
        self.cursors: dict[TP, Cursor] = {}
        self.batch_messages = _BATCH_MESSAGES
        """A batch has no more than this, nor than the default."""
        self._connection, self._deliver = connection, dict[TP, Deliver]()
        self._config = connection.config({**_DEFAULTS, **defaults})
        self._reset = {"auto.offset.reset": "earliest" if skip_gaps else "error"}
        self._consumer = groupless_consumer(self._config, self._reset)
        self._beat_s, self._woken, self._soon = beat_s, asyncio.Event(), 0
        self._paused, self._followed = set[TP](), set[TP]()

    def open(self, cursor: Cursor, deliver: Deliver) -> None:
        self.cursors[cursor.partition], self._deliver[cursor.partition] = cursor, deliver
        self._consumer.incremental_assign([_place(cursor)])

    async def prepare(self, topics: Iterable[str]) -> None:
        """For topics that are about to be opened. Call it before `run`."""
        await asyncio.to_thread(look_up, self._consumer, topics)

    def expect(self) -> None:
        """Something has just been written to its partitions."""
        self._soon = _SOON_POLLS
        self._woken.set()

    def follow(self, partition: TP, deliver: Deliver) -> None:
        """Read a partition from its beginning for ever, and from there again if it has lost the place."""
        self._followed.add(partition)
        self.open(Cursor(partition, OFFSET_BEGINNING), deliver)

    def close(self, cursor: Cursor) -> None:
        cursor.closed = True
        self._pause(self._paused - {cursor.partition})
        del self.cursors[cursor.partition], self._deliver[cursor.partition]
        self._consumer.incremental_unassign([TopicPartition(*cursor.partition)])

    def reconnect(self) -> None:
        """Go on with a new client, which asks each leader whether its log still leads up to the cursor.

        A client does that only for a leader that is new to it, and ignores a new topic's lower epochs.
        """
        asyncio.get_running_loop().run_in_executor(None, self._consumer.close)
        self._consumer, self._paused = groupless_consumer(self._config, self._reset), set()
        for cursor in self.cursors.values():
            cursor.waiting.clear()
        self._consumer.incremental_assign(list(map(_place, self.cursors.values())))

    def first_offset(self, partition: TP) -> int:
        """As of the last fetch."""
        return self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[0]

    async def run(self, after_poll: Callable[[bool], Awaitable[None]] | None = None) -> None:
        """`after_poll` is told whether anything came, before that is delivered."""
        while True:
            messages, size = _take(self._consumer)
            news, more = bool(messages), size >= _POLL_BYTES or len(messages) >= _POLL_MESSAGES
            self._sort(messages, size // max(len(messages), 1))
            del messages
            if after_poll:
                await after_poll(news)
            for partition, cursor in list(self.cursors.items()):
                cursor.queued = more
                while cursor.waiting and not cursor.paused:
                    await self._deliver[partition](cursor.waiting[0])
            held = {partition: cursor for partition, cursor in self.cursors.items() if cursor.waiting}
            full = sum(batch.size for cursor in held.values() for batch in cursor.waiting) > _WAITING_BYTES
            self._pause(set(held) if full else self._paused & held.keys())
            await (asyncio.sleep(0) if more else self._rest(bool(held)))

    async def _rest(self, holding: bool) -> None:
        """Polls fall on multiples of their interval by the clock, where the worker's timers wake it too."""
        clock, interval_s = self._connection.clock, self._beat_s() / _POLLS_A_BEAT
        if not (holding or self._soon or not all(cursor.answered for cursor in self.cursors.values())):
            self._woken.clear()
            await clock.wait(self._woken, interval_s - clock.time() % interval_s)
            if not self._soon:
                return
        self._soon = max(0, self._soon - 1)
        await clock.sleep(_SOON_S)

    def _sort(self, messages: list[Message], mean_bytes: int) -> None:
        """Put them in their cursors' queues."""
        for partition, run in _runs(messages):
            cursor = self.cursors.get(partition)
            if error := run[0].error():
                self._on_event(cursor, error, run[0])
            elif cursor:
                cursor.waiting += _batches(cursor, run, mean_bytes, min(self.batch_messages, _BATCH_MESSAGES))

    def _on_event(self, cursor: Cursor | None, error: KafkaError, event: Message) -> None:
        if cursor and error.code() == KafkaError._PARTITION_EOF:
            cursor.waiting.append(Batch(cursor, event.offset() or 0))
        elif cursor and error.code() == KafkaError._AUTO_OFFSET_RESET:
            cursor.in_gap = True
            if cursor.partition in self._followed:
                log.warning("%s has lost records, and is read again from its start", shown(cursor.partition))
                deliver = self._deliver[cursor.partition]
                self.close(cursor)
                self.follow(cursor.partition, deliver)
        elif cursor and error.code() in _UNREADABLE:
            raise DensiflowError(f"cannot read a batch of {shown(cursor.partition)}: {error.str()}")
        elif error.code() != KafkaError._PARTITION_EOF:
            self._connection.failed(error)

    def _pause(self, partitions: set[TP]) -> None:
        if resumed := self._paused - partitions:
            self._consumer.resume([TopicPartition(*partition) for partition in resumed])
        if paused := partitions - self._paused:
            self._consumer.pause([TopicPartition(*partition) for partition in paused])
        self._paused = partitions


def _place(cursor: Cursor) -> TopicPartition:
    return TopicPartition(*cursor.partition, cursor.position, leader_epoch=cursor.epoch)


def _take(consumer: Consumer) -> tuple[list[Message], int]:
    """Messages and their bytes. The client counts no bytes, so each step is sized by those before it."""
    messages, size, step = list[Message](), 0, 1
    while size < _POLL_BYTES and len(messages) < _POLL_MESSAGES and (some := consumer.consume(step, 0)):
        messages += some
        size += sum(map(len, some))
        step = min(8 * step, _LONGEST_STEP, 1 + _POLL_BYTES * len(messages) // (size + 1))
    return messages, size


def _runs(messages: list[Message]) -> Iterator[tuple[TP, list[Message]]]:
    """Neighbours that are records of one partition. An event is a run of its own."""
    events = list(compress(count(), map(Message.error, messages)))
    for start, stop in pairwise(sorted({0, len(messages), *events, *(at + 1 for at in events)})):
        for topic, of_topic in groupby(messages[start:stop], Message.topic):
            for number, run in groupby(of_topic, Message.partition):
                yield TP(topic or "", number or 0), list(run)


def _batches(cursor: Cursor, run: list[Message], mean_bytes: int, most: int) -> Iterator[Batch]:
    """A run is cut where its offsets go back, as after a lost tail, and where its leader epoch rises."""
    offsets = offsets_of(run)
    for start, end in pairwise([0, *(np.flatnonzero(offsets[1:] <= offsets[:-1]) + 1).tolist(), len(run)]):
        while start < end:
            epoch = _epoch(run[start])
            stop = bisect_right(run, epoch, start + 1, min(end, start + most), key=_epoch)
            own = offsets[start:stop]
            yield Batch(cursor, int(own[-1]) + 1, run[start:stop], own, epoch, len(own) * mean_bytes)
            start = stop


def _epoch(message: Message) -> int:
    epoch = message.leader_epoch()
    return NO_EPOCH if epoch is None else epoch
