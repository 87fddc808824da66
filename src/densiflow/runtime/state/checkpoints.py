"""A table's contents on one partition, with their place in the log that feeds them.

Two positions are kept in the changelog, each written in the transaction that makes it true:

- `checkpoint`: the stored state is the result of the log up to here.
- `published`: the output of the log up to here has been written.

Output is committed far more often than state. A new owner loads the checkpoint and applies the log again in
silence up to `published`, with the journal, so nothing is counted twice and nothing is said twice.
"""

import logging
import math
from typing import Generic

import msgspec
from faust.types import TP

from densiflow.errors import IncompatibleStateError, UnreadableRecordError
from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.models.lag import STALLED_S
from densiflow.runtime.client.catalogue import NO_TOPIC_ID, are_other_topics
from densiflow.runtime.client.cursor import Batch, Cursor, shown
from densiflow.runtime.client.transactions import Write
from densiflow.runtime.state.contents import LogRecord, OpenContents, V
from densiflow.runtime.state.journal import Change, Journal
from densiflow.runtime.state.outbox import Outbox

log = logging.getLogger(__name__)

FORMAT = 3
HEADER_KEY = b"\0header"
SMALL_STATE_BYTES = 1 << 20
"""A checkpoint of no more than this is always worth writing, and goes with the output."""
LOG_PER_STATE = 2
"""A larger one waits until the log has grown by this many times its size, so that checkpoints add at most
half to what is written, and a restart reads a bounded multiple of the state."""
LONGEST_WAIT_S = 3600.0
"""Or for this long, so that the log of a quiet partition is purged too."""


class Header(msgspec.Struct):
    format: int
    partitions: int = 0
    log_id: str = ""
    checkpoint: int = 0
    published: int = 0


class LoadedPartition(Generic[V]):
    """`stored` is the newest value of each changelog key."""

    def __init__(
        self, table: str, number: int, log_id: str, stored: dict[bytes, bytes],
        open_contents: OpenContents[V], topics: Topics,
    ) -> None:  # fmt: skip
        self._header = header = _read_header(stored.pop(HEADER_KEY, None), topics.partitions, log_id)
        self._changelog, self._journal = TP(topics.changelog(table), number), Journal(stored)
        self._log_bytes, self._checkpointed_at, self._now = 0, math.nan, 0.0
        self._ticked_at = math.inf
        self.saving = False
        """While its checkpoint is written on its own, it takes no part in the worker's turns."""
        self.outbox = outbox = Outbox()
        self.cursor = Cursor(TP(topics.log(table), number), header.checkpoint)
        self.cursor.busy = lambda: outbox.full or self.saving or (self.replayed and self.contents.needs_tick)
        self.contents = open_contents(number, outbox, stored)
        if header.format in self.contents.formats_without_replay:
            header.published = header.checkpoint
        self.contents.replays_earlier_release = (
            header.format < FORMAT and header.published > header.checkpoint
        )
        header.format = FORMAT

    @property
    def replayed(self) -> bool:
        """Whether all of the log whose output was published has been applied again."""
        return self.cursor.reached(self._header.published)

    @property
    def position(self) -> Position:
        """For the group's offsets, where it shows the lag. Recovery goes by the changelog."""
        return Position(self.cursor.position, self.contents.note())

    @property
    def checkpoint_position(self) -> int:
        return self._header.checkpoint

    @property
    def is_large(self) -> bool:
        return self.contents.unsaved_bytes > SMALL_STATE_BYTES

    @property
    def worth_checkpoint(self) -> bool:
        outgrown = self._log_bytes >= LOG_PER_STATE * self.contents.unsaved_bytes
        return not self.is_large or outgrown or self._now - self._checkpointed_at >= LONGEST_WAIT_S

    def apply(self, batch: Batch, now: float) -> None:
        """Apply the batch, or as much as the outbox has room for."""
        self._now = now
        for count, (offset, message) in enumerate(zip(batch.offsets.tolist(), batch.messages, strict=True)):
            if self.cursor.paused or (offset >= self._header.published and self.contents.needs_tick):
                batch.handled(count)
                return
            self._redo(offset)
            record = LogRecord(message.value() or b"", message.timestamp()[1])
            try:
                self.contents.apply(record, now, quiet=offset < self._header.published)
            except UnreadableRecordError as error:
                log.warning("passing over offset %d of %s: %s", offset, shown(self.cursor.partition), error)
            self._log_bytes += len(message)
        batch.handled()

    def tick(self, now: float, lag_s: float) -> None:
        """Only once `replayed`. In an outage no timer runs, since the turn waits for its commit."""
        self._redo(math.inf)
        lag_s = lag_s if now - self._ticked_at < STALLED_S else math.inf
        self._now = self._ticked_at = now
        if math.isnan(self._checkpointed_at):
            self._checkpointed_at = now
        if decision := self.contents.tick(now, lag_s):
            self._journal.add(self.cursor.position, decision)

    def take_output(self) -> list[Write]:
        """The writes that bring the outputs level with this moment. If they fail, the partition is lost."""
        self.contents.flush(self._now)
        writes, changes = self.outbox.take(), self._journal.changes(checkpoint=False)
        return [*writes, self._with_header(changes)] if writes or changes else []

    def take_checkpoint(self) -> list[Write]:
        """The same for the state. Nothing may have been applied since `take_output`."""
        self._redo(self.cursor.position)
        changes = [*self.contents.changes(), *self._journal.changes(checkpoint=True)]
        moved, self._header.checkpoint = self._header.checkpoint != self.cursor.position, self.cursor.position
        self._log_bytes, self._checkpointed_at = 0, math.nan
        return [self._with_header(changes)] if changes or moved else []

    def close(self) -> None:
        self.contents.close()

    def _with_header(self, changes: list[Change]) -> Write:
        self._header.published = max(self._header.published, self.cursor.position)
        keys, values = zip(*changes, (HEADER_KEY, msgspec.json.encode(self._header)), strict=True)
        return Write(*self._changelog, keys, values)

    def _redo(self, position: float) -> None:
        for decision in self._journal.to_redo(math.inf if position >= self._header.published else position):
            self.contents.redo(decision)


def _read_header(stored: bytes | None, partitions: int, log_id: str) -> Header:
    header = msgspec.json.decode(stored, type=Header) if stored else Header(FORMAT, partitions, log_id)
    if header.format not in range(1, FORMAT + 1):
        raise IncompatibleStateError(
            f"the stored state has format {header.format}, and this release reads up to {FORMAT}: upgrade it"
        )
    if header.partitions != partitions:
        raise IncompatibleStateError(
            f"the state was stored in {header.partitions} partitions, but its topics now have "
            f"{partitions}, and it cannot be repartitioned: start afresh under a new --app"
        )
    if are_other_topics(header.log_id, log_id):
        return Header(FORMAT, partitions, log_id)  # Positions mean nothing in a log that was made again.
    header.log_id = header.log_id if log_id == NO_TOPIC_ID else log_id
    return header
