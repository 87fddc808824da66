"""A table's contents on one partition, with their place in the log that feeds them.

Two positions are kept in the changelog, each written in the transaction that makes it true:

- `checkpoint`: the stored state is the result of the log up to here.
- `published`: the output of the log up to here has been written.

Output is committed far more often than state. A new owner loads the checkpoint and applies the log again in
silence up to `published`, so nothing is counted twice and nothing is said twice. What the timer decided in
between, such as that a sensor is stale, is in a journal: small changelog records that are committed with the
output, repeated at the same place in the log, and deleted by the next checkpoint.
"""

import math
from collections import deque
from typing import Generic

import msgspec
from faust.types import TP

from densiflow.errors import IncompatibleStateError
from densiflow.kafka.topics import Topics
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.driver.cursor import Batch, Cursor
from densiflow.runtime.driver.key_values import KeyValues
from densiflow.runtime.driver.metadata import NO_TOPIC_ID, are_other_topics
from densiflow.runtime.state.contents import OpenContents, V
from densiflow.runtime.state.fence import Writes
from densiflow.runtime.state.outbox import Outbox

FORMAT = 2
HEADER_KEY, JOURNAL_PREFIX = b"\0header", b"\0journal"
SMALL_STATE_BYTES = 1 << 20
"""A checkpoint of no more than this is always worth writing."""
LOG_PER_STATE = 2
"""A larger one waits until the log has grown by this many times its size, so that checkpoints add at most
half to what is written, and a restart reads a bounded multiple of the state."""
LONGEST_WAIT_S = 3600.0
"""Or for this long, so that the log of a quiet partition is purged too."""
LARGE_STATE_BYTES = 16 << 20
"""A checkpoint of more than this waits for its turn."""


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
        open_contents: OpenContents[V], topics: Topics, metrics: Metrics,
    ) -> None:  # fmt: skip
        self._header = _read_header(stored.pop(HEADER_KEY, None), table, topics.partitions, log_id)
        self._changelog, self._metrics = TP(topics.changelog(table), number), metrics
        self._journal_keys = sorted(key for key in stored if key.startswith(JOURNAL_PREFIX))
        self._to_redo = deque(
            msgspec.msgpack.decode(stored.pop(key), type=tuple[int, bytes]) for key in self._journal_keys
        )
        self._journal = KeyValues()
        """What has not been written yet."""
        self._log_bytes, self._checkpointed_at, self._now = 0, math.nan, 0.0
        series = number + (topics.partitions if table == "similarity" else 0)
        self.outbox = outbox = Outbox(topics, metrics, series)
        self.cursor = Cursor(TP(topics.log(table), number), self._header.checkpoint, lambda: outbox.full)
        self.contents = open_contents(outbox, stored)

    @property
    def replayed(self) -> bool:
        """Whether all of the log whose output was published has been applied again."""
        return self.cursor.reached(self._header.published)

    @property
    def checkpoint_position(self) -> int:
        return self._header.checkpoint

    @property
    def worth_checkpoint(self) -> bool:
        unsaved = self.contents.unsaved_bytes
        waited = self._now - self._checkpointed_at >= LONGEST_WAIT_S
        return unsaved <= SMALL_STATE_BYTES or self._log_bytes >= LOG_PER_STATE * unsaved or waited

    @property
    def is_large(self) -> bool:
        return self.contents.unsaved_bytes > LARGE_STATE_BYTES

    def apply(self, batch: Batch, now: float) -> None:
        """Apply the batch, or as much as the outbox has room for."""
        self._now = now
        for message in batch.messages:
            if self.outbox.full:
                batch.handled(before=message.offset)
                return
            self._redo(message.offset)
            self.contents.apply(message, now, quiet=message.offset < self._header.published)
            self._log_bytes += len(message.value)
        batch.handled()

    def tick(self, now: float, caught_up: bool) -> None:
        """Only once `replayed`."""
        self._redo(math.inf)
        self._now, self._checkpointed_at = (
            now,
            now if math.isnan(self._checkpointed_at) else self._checkpointed_at,
        )
        if decision := self.contents.tick(now, caught_up):
            last = int.from_bytes(self._journal_keys[-1][len(JOURNAL_PREFIX) :]) if self._journal_keys else 0
            self._journal_keys.append(JOURNAL_PREFIX + (last + 1).to_bytes(8))
            value = msgspec.msgpack.encode((self.cursor.position, decision))
            self._journal.add(self._journal_keys[-1], value)

    def transaction(self, checkpoint: bool) -> Writes:
        """The writes that bring Kafka level with this moment. If they fail, the partition is lost."""
        self.contents.flush(self._now)
        header, writes, stored, self._journal = self._header, self.outbox.take(), self._journal, KeyValues()
        moved = checkpoint and header.checkpoint != self.cursor.position
        if checkpoint:
            self._checkpoint(stored)
        if writes or stored.size or moved:
            header.published = max(header.published, self.cursor.position)
            stored.add(HEADER_KEY, msgspec.json.encode(header))
            writes[self._changelog] = stored
        return writes

    def _checkpoint(self, stored: KeyValues) -> None:
        self._redo(self.cursor.position)
        done = len(self._journal_keys) - len(self._to_redo)
        changes = [*self.contents.changes(), *((key, None) for key in self._journal_keys[:done])]
        del self._journal_keys[:done]
        self._metrics.checkpoint_bytes.inc(sum(len(value or b"") for _, value in changes))
        self._header.checkpoint, self._log_bytes, self._checkpointed_at = self.cursor.position, 0, math.nan
        for change in changes:
            stored.add(*change)

    def _redo(self, position: float) -> None:
        """Repeat the decisions that were made before the record at this offset was applied."""
        while self._to_redo and (self._to_redo[0][0] <= position or position >= self._header.published):
            self.contents.redo(self._to_redo.popleft()[1])

    def close(self) -> None:
        self.cursor.close()
        self.outbox.close()
        self.contents.close()


def _read_header(stored: bytes | None, table: str, partitions: int, log_id: str) -> Header:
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
    if header.format == 1 and table == "similarity":
        header.published = header.checkpoint  # It had no journal, and stored its state with every alert.
    header.format = FORMAT
    if are_other_topics(header.log_id, log_id):
        return Header(FORMAT, partitions, log_id)  # Positions mean nothing in a log that was made again.
    header.log_id = header.log_id if log_id == NO_TOPIC_ID else log_id
    return header
