"""Watermarks: how far each source partition has come in event time, and so which readings are due.

A sensor's readings may come by any partition. They are counted in order of time, as in Flink and Kafka
Streams:

- A partition's *progress* is a time that its unread readings are taken not to precede.
- A routed reading waits in its state partition's `ReorderBuffer` until every source partition has either
  progressed past it, or been read up to an end that was measured after the reading was routed. So an idle
  partition holds up nothing, and neither does one whose clocks are wrong, once it has been read.
- A partition that is ahead by more than its share of BUDGET readings is not read, so the rest waits in Kafka.
- A partition that does not move while readings wait for it for `max_skew` is stuck, and is not waited for.

A worker hears of other workers' partitions only when Kafka has their packs. A release that it then writes
therefore follows, in each log, all the readings that the release has waited for.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import jit
from densiflow.models.lag import LIVE_S
from densiflow.models.readings import Origin, Readings
from densiflow.models.stages.route import Due

Partition = tuple[str, int]

BUDGET, _LEAST_SHARE = 300_000, 1000
"""Values by which a worker's partitions may be ahead together, and each of them at least."""
_MOST_SHARES = 3
"""A batch waits no longer once so many shares, in as many batches, have followed it. Only wrong clocks and
times that start over get there."""
_BEHIND_S = 3.0
"""A partition has a backlog if it has not reached an end that was measured this long ago."""
_UNANSWERED_S = 30.0
"""If no end could be measured for this long, Kafka is down, and no partition is to blame."""
_ENDS_KEPT = 8


class Progress(msgspec.Struct, gc=False):
    """What the worker that routes a partition tells the others of it."""

    topic: str
    partition: int
    position: int
    time: float
    held: bool
    """It stands still because it is ahead."""


@dataclass
class _Source:
    moved_at: float
    position: int = 0
    time: float = -math.inf
    ends: list[tuple[float, int]] = field(default_factory=list)
    """Those that it has not reached, oldest first, each with when it was asked for."""
    cleared_at: float = -math.inf
    """All that was written before this has been routed."""


@dataclass
class _Batch:
    origin: Origin
    stop: int
    count: int
    progress: float
    latest: float
    routed_at: float
    keyed: bool
    released_to: float = -math.inf


class Watermarks:
    """One worker's view. It does no I/O, and `now` is a monotonic clock."""

    def __init__(self, max_skew_s: float) -> None:
        self._max_skew_s = max_skew_s
        self._sources: dict[Partition, _Source] = {}
        self._waiting: dict[Partition, deque[_Batch]] = {}
        """Of this worker's partitions, the batches that are not wholly released."""
        self._ahead: set[Partition] = set()
        self._cleared, self._limits = [-math.inf], [-math.inf]
        """The sources by when they were cleared, and the least progress among those up to each."""
        self._ends: dict[Partition, int] = {}
        self._measured_at = -math.inf
        self._backlog_at = -math.inf
        """The least progress of the partitions that have a backlog."""

    @property
    def share(self) -> int:
        return max(BUDGET // max(len(self._waiting), 1), _LEAST_SHARE)

    @property
    def is_waiting(self) -> bool:
        """Whether any of this worker's readings wait, so that the partitions' ends are worth measuring."""
        return any(self._waiting.values())

    def follow(self, partitions: Collection[Partition], now: float) -> None:
        """Say which source partitions there are, whoever routes them."""
        self._sources = {one: self._sources.get(one) or _Source(now) for one in [*partitions, *self._waiting]}

    def open(self, partition: Partition, position: int, now: float) -> None:
        self._sources[partition], self._waiting[partition] = _Source(now, position), deque()

    def close(self, partition: Partition) -> None:
        del self._waiting[partition]
        self._ahead.discard(partition)

    def hear(self, progress: Progress, now: float) -> None:
        if (partition := (progress.topic, progress.partition)) not in self._waiting:
            source = self._sources.setdefault(partition, _Source(now))
            source.moved_at = now if progress.held else source.moved_at
            self._move(source, progress.position, progress.time, now)

    def note_ends(self, ends: Mapping[Any, int], asked_at: float) -> None:
        """A partition with no leader takes no writes, so one that gave no answer ends where it last did."""
        if not ends:
            return
        self._measured_at = max(asked_at, self._measured_at)
        self._ends = {one: end for one, end in (self._ends | dict(ends)).items() if one in self._sources}
        for partition, end in self._ends.items():
            source = self._sources[partition]
            source.ends = sorted([*source.ends[: _ENDS_KEPT - 1], (asked_at, end)])
            self._move(source, source.position, source.time, asked_at)

    def is_prompt(self, origin: Origin, progress: float, keyed: bool, wall_s: float) -> bool:
        """Whether a batch need not wait: its keys keep its sensors to it, and all the input is live.

        It takes along the earlier batches of its partition, so the same must hold for those.
        """
        waiting = self._waiting[origin.topic, origin.partition]
        is_live = min(progress, self._backlog_at, *(batch.progress for batch in waiting)) >= wall_s - LIVE_S
        return keyed and is_live and all(batch.keyed for batch in waiting)

    def wait(
        self,
        origin: Origin,
        stop: int,
        readings: Readings,
        progress: float,
        now: float,
        *,
        keyed: bool = False,
    ) -> None:
        """The packs of a batch that is not prompt were sent. It ends at the offset `stop`."""
        batch = _Batch(origin, stop, len(readings.value), progress, float(readings.time.max()), now, keyed)
        self._waiting[origin.topic, origin.partition].append(batch)

    def move(self, partition: Partition, position: int, progress: float | None, now: float) -> float:
        """One of this worker's partitions is routed up to an offset. Returns its progress."""
        source = self._sources[partition]
        self._move(source, position, source.time if progress is None else progress, now)
        self._review(partition)
        return source.time

    def is_ahead(self, partition: Partition) -> bool:
        return partition in self._ahead

    def waits_from(self, partition: Partition) -> float:
        """The end of the first batch that is not wholly released."""
        return self._waiting[partition][0].stop if self._waiting[partition] else math.inf

    def release(self, now: float) -> list[Due]:
        """What has become due since the last call."""
        is_blamed = self.is_waiting and now - self._measured_at < _UNANSWERED_S
        for partition in self._ahead if is_blamed else self._awaited(now):
            self._sources[partition].moved_at = now
        sources = sorted(self._awaited(now).values(), key=lambda source: source.cleared_at)
        self._cleared = [source.cleared_at for source in sources]
        self._limits = list(accumulate((source.time for source in sources), min))
        behind = (one for one in sources if (one.ends[0][0] if one.ends else math.inf) < now - _BEHIND_S)
        unknown = (one for one in sources if one.cleared_at == -math.inf)
        self._backlog_at = min((one.time for one in (*behind, *unknown)), default=math.inf)
        return [due for partition in self._waiting for due in self._release(partition)]

    def slowest(self, now: float) -> tuple[Partition, float] | None:
        """The slowest of the partitions with unread messages, and its progress, which is the watermark."""
        unread = [(one, source.time) for one, source in self._awaited(now).items() if source.ends]
        return min(unread, key=lambda pair: pair[1], default=None)

    def stuck(self, now: float) -> list[Partition]:
        return sorted(self._sources.keys() - self._awaited(now).keys())

    def _awaited(self, now: float) -> dict[Partition, _Source]:
        since = now - self._max_skew_s
        return {one: source for one, source in self._sources.items() if source.moved_at >= since}

    def _move(self, source: _Source, position: int, time: float, now: float) -> None:
        if position != source.position:
            source.moved_at = now
        source.position, source.time = position, time
        if reached := [asked_at for asked_at, end in source.ends if end <= position]:
            source.cleared_at = max(source.cleared_at, *reached)
            source.moved_at = max(source.moved_at, source.cleared_at)
            source.ends = [one for one in source.ends if one[0] > source.cleared_at]

    def _limit(self, batch: _Batch) -> float:
        """The time up to which no reading that should precede the batch's is still unrouted."""
        uncleared = bisect_left(self._cleared, batch.routed_at)
        return self._limits[uncleared - 1] if uncleared else math.inf

    def _release(self, partition: Partition) -> Iterator[Due]:
        batches = self._waiting[partition]
        later, dues = sum(batch.count for batch in batches), []
        for place, batch in enumerate(list(batches), 1 - len(batches)):
            later -= batch.count
            overdue = later > _MOST_SHARES * self.share and -place >= _MOST_SHARES
            limit = math.inf if overdue else self._limit(batch)
            if batch is batches[0] and max(limit, batch.released_to) >= batch.latest:
                batches.popleft()
                dues.append(Due(batch.origin, batch.stop))
            elif limit > batch.released_to:
                batch.released_to = limit
                dues.append(Due(batch.origin, batch.stop, limit))
        # What is due of a batch is due of the earlier ones too.
        yield from (one for one, after in pairwise(dues) if one.time != after.time)
        yield from dues[-1:]
        self._review(partition)

    def _review(self, partition: Partition) -> None:
        """The slowest partition is never ahead, so one always moves."""
        batches, time = self._waiting[partition], self._sources[partition].time
        count = sum(batch.count for batch in batches if min(batch.progress, time) > self._limit(batch))
        (self._ahead.add if count > self.share else self._ahead.discard)(partition)


def progress_of(readings: Readings) -> float:
    """The median of the sensors' earliest times in a batch. A few wrong clocks do not move it."""
    if not len(readings):
        return -math.inf
    earliest = _earliest(readings.stream, readings.time)
    return float(np.partition(earliest, middle := (len(earliest) - 1) // 2)[middle])


@jit
def _earliest(streams: Ints, times: Floats) -> Floats:
    """Of each stream that has a reading."""
    places, earliest, found = np.empty(streams.max() + 1, np.int64), np.empty(len(streams)), 0
    for stream in streams:
        places[stream] = -1
    for i, stream in enumerate(streams):
        if places[stream] < 0:
            places[stream], earliest[found], found = found, times[i], found + 1
        earliest[places[stream]] = min(times[i], earliest[places[stream]])
    return earliest[:found]
