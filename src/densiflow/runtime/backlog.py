"""How far the workers are behind their input, by where the brokers say that it ends."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from faust.types import TP

from densiflow.models.lag import STALLED_S
from densiflow.runtime.alignment import Alignment
from densiflow.runtime.client.catalogue import Catalogue
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import Cursor, shown
from densiflow.runtime.client.group import Group

_ENDS_KEPT = 150
"""That is five minutes of measurements. A longer lag is unknown too."""
_HELD = "reading past an open transaction"

_Offsets = dict[TP, int]


@dataclass
class _Passage:
    """A watermark on its way through the density stage."""

    time: float = math.inf
    log_ends: _Offsets | None = None
    """Of the readings' log, once that had the watermark's releases."""
    applied: bool = False
    """Whether the whole fleet has got that far."""


class Backlog:
    """It asks apart from fetching, so it also knows of a partition that is paused, stuck or not open."""

    def __init__(
        self, connection: Connection, catalogue: Catalogue, group: Group, alignment: Alignment
    ) -> None:
        self._alignment = alignment
        self._connection, self._catalogue, self._group = connection, catalogue, group
        self._health, self._clock = connection.health, connection.clock
        self._patience_s = connection.settings.stall_timeout
        """A transaction of another program may hold a partition up for this long, as part of its work."""
        self._open_since: dict[tuple[TP, int], float] = {}
        """Of each partition's first open transaction, by its offset."""
        self._ends: deque[tuple[float, _Offsets]] = deque(maxlen=_ENDS_KEPT)
        """Those that the fleet has not passed, each with when it was asked for."""
        self._last_ends: _Offsets = {}
        self._last_stable: _Offsets = {}
        self._committed: _Offsets = {}
        self._positions: _Offsets = {}
        """Of the partitions that had something to fetch, when they were last looked at."""
        self._cleared_at = self._advanced_at = -math.inf
        self._cleared_ends: _Offsets = {}
        self._watermark = _Passage()
        self._passed: deque[tuple[float, _Offsets]] = deque(maxlen=16)
        """Watermarks that have passed the density stage, each with the logs' ends just afterwards."""

    def lag_s(self, cursor: Cursor) -> float:
        """The cursor and the fleet have handled all that was written this long ago. Infinite if unknown.

        A sensor may look silent only because its readings wait in a partition, perhaps another worker's.
        """
        end = self._cleared_ends.get(cursor.partition, self._last_stable.get(cursor.partition, 0))
        now = self._clock.monotonic()
        is_known = cursor.position >= end and now - self._advanced_at < STALLED_S
        return now - self._cleared_at if is_known else math.inf

    def watermark_of(self, cursor: Cursor) -> float:
        """The last watermark whose digests a cursor has read, or the present one if that is earlier."""
        read = (
            time
            for time, ends in reversed(self._passed)
            if cursor.position >= ends.get(cursor.partition, math.inf)
        )
        return min(next(read, -math.inf), self._alignment.watermark())

    def lag(self, partition: TP, cursor: Cursor | None) -> int:
        position = cursor.position if cursor else self._committed.get(partition, 0)
        end = cursor.waiting[-1].stop if cursor and cursor.waiting else 0
        return max(0, max(end, self._last_ends.get(partition, 0)) - position)

    async def measure(
        self, sources: Collection[TP], logs: Collection[TP], owned: Mapping[TP, Cursor | None]
    ) -> None:
        """Compare the group's offsets with recent ends of the partitions that readings pass through."""
        asked_at, ends, stable = self._clock.monotonic(), dict[TP, int](), dict[TP, int]()
        fleet = [*sources, *logs]
        try:
            stable = ends = await self._catalogue.ends({*fleet, *owned}, stable=False)
            self._last_ends |= ends
            if any(self._committed.get(partition, 0) != end for partition, end in ends.items()):
                stable = await self._catalogue.ends(ends, stable=True)
                self._committed = {tp: at.offset for tp, at in (await self._group.committed(ends)).items()}
            self._alignment.note_ends(stable, asked_at)
        finally:
            self._last_stable |= stable
            self._watch_fetching(owned, stable)
        ends = self._due(ends, stable, owned)
        if ends.keys() >= set(logs):
            self._follow_watermark({log: ends[log] for log in logs}, stable)
        if ends.keys() >= set(fleet):
            self._ends.append((asked_at, {partition: ends[partition] for partition in fleet}))
            for seen_at, seen in reversed(self._ends):
                if all(self._committed.get(tp, 0) >= end for tp, end in seen.items() if tp in ends):
                    self._cleared_at, self._cleared_ends, self._advanced_at = seen_at, seen, asked_at
                    break
            while self._ends and self._ends[0][0] <= self._cleared_at:
                self._ends.popleft()

    def _follow_watermark(self, log_ends: _Offsets, stable: _Offsets) -> None:
        """One step at each measurement, which leaves a turn's time for what is not yet written."""
        passage = self._watermark
        if passage.time == math.inf:
            passage.time = self._alignment.watermark()
        elif passage.log_ends is None:
            passage.log_ends = log_ends
        elif not passage.applied:
            passage.applied = all(self._committed.get(log, 0) >= end for log, end in passage.log_ends.items())
        else:
            self._passed.append((passage.time, stable))
            self._watermark = _Passage(self._alignment.watermark())

    def _watch_fetching(self, owned: Mapping[TP, Cursor | None], stable: _Offsets) -> None:
        """A cursor must move if its leader does not answer, or if nothing keeps it short of its end."""
        positions = {
            partition: cursor.position
            for partition, cursor in owned.items()
            if cursor
            and not cursor.paused
            and (partition not in stable or (cursor.position < stable[partition] and not cursor.queued))
        }
        for partition, _ in self._positions.items() - positions.items():
            self._health.finish(f"fetching {shown(partition)}")
        for partition in positions:
            self._health.expect(f"fetching {shown(partition)}")
        self._positions = positions

    def _due(self, ends: _Offsets, stable: _Offsets, owned: Collection[TP]) -> _Offsets:
        """How far each partition should have been read: past an open transaction only if that is overdue."""
        now = self._clock.monotonic()
        held = [(tp, offset) for tp, offset in stable.items() if offset < ends[tp]]
        self._open_since = {place: self._open_since.get(place, now) for place in held}
        overdue = dict(place for place in held if now - self._open_since[place] > self._patience_s)
        if own := [tp for tp in overdue if tp in owned]:
            self._health.expect(_HELD)
            self._connection.trouble(
                f"{shown(own[0])} has an open transaction from offset {overdue[own[0]]}, and all later "
                "records wait. If it hangs, `kafka-transactions.sh find-hanging` and `abort` end it"
            )
        else:
            self._health.finish(_HELD)
        return {tp: ends[tp] if tp in overdue else min(offset, ends[tp]) for tp, offset in stable.items()}
