"""The way into a state partition: its log's records, to readings that are new and in order."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from densiflow.models.readings import Origin, Origins, Readings
from densiflow.models.records import RejectedRecord
from densiflow.models.stages.density import NOT_VOUCHED
from densiflow.models.stages.reorder import Released, ReorderBuffer
from densiflow.models.stages.route import Due, OffsetGuard, Release, read_record

GUARD_KEY, WAITING_PREFIX = b"\0guard", b"\0waiting"
_PIECE_BYTES, _READING_BYTES = 500_000, 32

Filter = Callable[[Origin, Readings], Readings]


class Delivery(NamedTuple):
    """What one record brings."""

    released: Released | None
    rejected: list[RejectedRecord]
    repeats: int


class Inbox:
    """The offset guard and the reorder buffer. Both are part of the partition's state."""

    def __init__(self, stored: dict[bytes, bytes]) -> None:
        """It takes its own records out of `stored`."""
        self._guard, self.waiting = OffsetGuard(stored.pop(GUARD_KEY, None)), ReorderBuffer()
        pieces = {key: stored.pop(key) for key in sorted(stored) if key.startswith(WAITING_PREFIX)}
        self._load(b"".join(pieces.values()))
        self._stored_guard, self._stored_keys = self._guard.encode(), set(pieces)

    def receive(self, record: bytes, sensors: int, kept: Filter = lambda _, readings: readings) -> Delivery:
        """It remembers names in proportion to the `sensors` that the partition holds."""
        pack = read_record(record)
        if isinstance(pack, Release):
            return Delivery(self.waiting.release(pack.dues), [], 0)
        if self._guard.is_cluttered(sensors + len(self.waiting)):
            waiting = self.waiting.encode(self._guard.streams)
            self._guard.forget_streams()
            self._load(waiting)
        admitted = self._guard.admit(pack)
        readings, released = kept(pack.origin, admitted.readings), None
        if pack.prompt and len(readings) and not self.waiting:
            released = Released(readings, Origins.of_one(pack.origin), NOT_VOUCHED)
        else:
            self.waiting.add(pack.origin, readings)
            released = self.waiting.release([Due(pack.origin)]) if pack.prompt else None
        return Delivery(released, admitted.rejected, admitted.repeats)

    @property
    def unsaved_bytes(self) -> int:
        return _READING_BYTES * len(self.waiting)

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        if (guard := self._guard.encode()) != self._stored_guard:
            self._stored_guard = guard
            yield GUARD_KEY, guard
        waiting = self.waiting.encode(self._guard.streams)
        starts = range(0, len(waiting), _PIECE_BYTES)
        pieces = {WAITING_PREFIX + at.to_bytes(8): waiting[at : at + _PIECE_BYTES] for at in starts}
        yield from (dict.fromkeys(self._stored_keys) | pieces).items()
        self._stored_keys = set(pieces)

    def _load(self, waiting: bytes) -> None:
        self.waiting.decode(waiting, self._guard.streams)
