"""One stage's state on one partition, with its place in the log that feeds it.

Two positions are kept in the changelog, each written in the transaction that makes it true:

- `checkpoint`: the stored state is the result of the log up to here.
- `published`: the output of the log up to here has been written.

Output is committed far more often than state. A new owner loads the checkpoint and applies the log again in
silence up to `published`, so nothing is counted twice and nothing is said twice.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
from faust.types import TP

from densiflow.errors import IncompatibleStateError
from densiflow.models.rules import Rules
from densiflow.runtime.changelog import Write
from densiflow.runtime.consumer import Batch, Cursor
from densiflow.runtime.outbox import Outbox
from densiflow.runtime.topics import Topics
from densiflow.web.metrics import Metrics

FORMAT = 1
HEADER_KEY = b"\0header"


class Header(msgspec.Struct):
    format: int
    partitions: int = 0
    log_id: str = ""
    checkpoint: int = 0
    published: int = 0


@dataclass(frozen=True)
class Context:
    """What every shard of a worker shares."""

    rules: Rules
    topics: Topics
    metrics: Metrics


class Shard(ABC):
    """A value of a Faust table, whose key is the partition. No method awaits, so none sees half a batch."""

    stage_name: ClassVar[str]

    def __init__(self, context: Context, partition: int, log_id: str, stored: dict[bytes, bytes]) -> None:
        """Takes the header out of `stored`; the rest is for the subclass."""
        self.context = context
        self._header = _read_header(stored.pop(HEADER_KEY, None), context.topics.partitions, log_id)
        self._changelog = context.topics.changelog(self.stage_name)
        self.series = partition + (context.topics.partitions if self.stage_name == "similarity" else 0)
        self.outbox = Outbox(context.topics, context.metrics, self.series)
        log = TP(context.topics.log(self.stage_name), partition)
        self.cursor = Cursor(log, self._header.checkpoint, paused=lambda: self.outbox.full)

    @abstractmethod
    def apply_record(self, record: Any, now: float, quiet: bool) -> None:
        """Apply one Kafka record of the log. `quiet` means that its output has been written before."""

    @abstractmethod
    def tick(self, now: float, caught_up: bool) -> None:
        """Do what is due by the wall clock. Not called before `recovered`."""

    @abstractmethod
    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """State that changed since the last call."""

    @property
    @abstractmethod
    def urgent(self) -> bool:
        """Whether the waiting output must be committed together with the state."""

    def note(self) -> str:
        """Committed beside the log's offset."""
        return ""

    def close(self) -> None:
        self.context.metrics.drop_partition(self.series)
        self.cursor.paused = lambda: True

    @property
    def recovered(self) -> bool:
        return self.cursor.end is not None and self.cursor.position >= self._header.published

    @property
    def checkpoint_position(self) -> int:
        return self._header.checkpoint

    def apply(self, batch: Batch, now: float) -> None:
        """Apply the batch, or as much as the outbox has room for."""
        for message in batch.messages:
            if self.outbox.full:
                self.cursor.position = message.offset
                return
            self.apply_record(message, now, quiet=message.offset < self._header.published)
        self.cursor.position = batch.stop

    def transaction(self, checkpoint: bool) -> list[Write]:
        """The writes that bring Kafka level with this moment. If they fail, the shard must be dropped."""
        header, partition = self._header, self.cursor.partition.partition
        writes = self.outbox.take()
        moved = checkpoint and header.checkpoint != self.cursor.position
        if checkpoint:
            state = [Write(self._changelog, key, value, partition) for key, value in self.changes()]
            self.context.metrics.checkpoint_bytes.inc(sum(len(write.value or b"") for write in state))
            writes += state
            header.checkpoint = self.cursor.position
        if writes or moved:
            header.published = max(header.published, self.cursor.position)
            writes.append(Write(self._changelog, HEADER_KEY, msgspec.json.encode(header), partition))
        return writes


def _read_header(stored: bytes | None, partitions: int, log_id: str) -> Header:
    header = msgspec.json.decode(stored, type=Header) if stored else Header(FORMAT, partitions, log_id)
    if header.format != FORMAT:
        raise IncompatibleStateError(
            f"the stored state has format {header.format}, not {FORMAT}: upgrade densiflow"
        )
    if header.partitions != partitions:
        raise IncompatibleStateError(
            f"the state was stored in {header.partitions} partitions, but its topics now have "
            f"{partitions}, and it cannot be repartitioned: start afresh under a new --app"
        )
    # Positions mean nothing in a log that was deleted and made again.
    return header if header.log_id == log_id else Header(FORMAT, partitions, log_id)
