"""What an agent keeps on one partition of its table."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, NamedTuple, TypeVar

from densiflow.runtime.state.outbox import Outbox

V = TypeVar("V")


class LogRecord(NamedTuple):
    value: bytes
    timestamp: int
    """When it was written, in milliseconds."""


class Contents(Mapping[str, V]):
    """Read by key, and changed by the table's log and its timer.

    No method but `prepare` awaits, so none sees half a batch.
    """

    formats_without_replay: ClassVar[tuple[int, ...]] = ()
    """Stored formats in which no output of the log past the checkpoint is known to have been written."""
    replays_earlier_release = False
    """Whether an earlier release wrote the output of the records that are applied again."""

    async def prepare(self) -> None:
        """Fetch what is needed besides the checkpoint, before any record is applied."""

    @abstractmethod
    def apply(self, record: LogRecord, now: float, quiet: bool) -> None:
        """Apply one Kafka record of the log. `quiet` means that its output has been written before.

        It may raise UnreadableRecordError, before it has changed anything.
        """

    @abstractmethod
    def tick(self, now: float, lag_s: float) -> bytes | None:
        """The timer: do what is due by the wall clock. It runs before each commit of a live partition.

        All input that was written over `lag_s` ago has been applied. If the timer changes the state in a way
        that the log would not, it returns that decision.
        """

    @property
    def needs_tick(self) -> bool:
        """Whether the timer must run before another new record is applied."""
        return False

    @abstractmethod
    def redo(self, decision: bytes) -> None:
        """Repeat an earlier owner's decision in silence, at the same place in the log."""

    def flush(self, now: float) -> None:
        """Put out whatever the records applied so far still owe."""

    @property
    @abstractmethod
    def unsaved_bytes(self) -> int:
        """About how much `changes` would give."""

    @abstractmethod
    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """Changelog records for what has changed since the last call. None deletes a key."""

    @property
    def needs_checkpoint(self) -> bool:
        """Whether the waiting output must be committed together with the state."""
        return False

    @abstractmethod
    def close(self) -> None:
        """The partition is lost, or the worker is stopping."""

    def note(self) -> str:
        """Committed beside the log's offset."""
        return ""


OpenContents = Callable[[int, Outbox, dict[bytes, bytes]], Contents[V]]
"""Makes a partition's contents from its number, its outbox, and the newest value of each changelog key."""
