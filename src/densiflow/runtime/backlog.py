"""How far the workers are behind their input, by where the brokers say that it ends."""

from collections import deque
from collections.abc import Collection, Iterable

from faust.types import TP

from densiflow.monitoring.health import Health
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.consumer import BatchConsumer
from densiflow.runtime.driver.offsets import end_offsets
from densiflow.runtime.driver.wire import RefusedError, UnavailableError, shown

CAUGHT_UP_WITHIN_S = 5.0
_HELD = "reading past an open transaction"

_Offsets = dict[TP, int]


class Backlog:
    """It asks apart from fetching, so it also knows of a partition that is paused, stuck or not open."""

    def __init__(self, brokers: Brokers, consumer: BatchConsumer, health: Health, patience_s: float) -> None:
        """A transaction of another program may hold a partition up for `patience_s`, as part of its work."""
        self._brokers, self._clock, self._consumer = brokers, brokers.clock, consumer
        self._health, self._patience_s = health, patience_s
        self._open_since: dict[tuple[TP, int], float] = {}
        """Of each partition's first open transaction, by its offset."""
        self._ends: deque[tuple[float, _Offsets]] = deque(maxlen=16)
        self._last_ends: _Offsets = {}
        self._committed: _Offsets = {}
        self._cleared_at = -CAUGHT_UP_WITHIN_S

    def caught_up(self) -> bool:
        """Whether the fleet has handled everything that was written a few seconds ago.

        A sensor may look silent only because its readings wait in a partition, perhaps another worker's.
        """
        return self._clock.monotonic() - self._cleared_at < CAUGHT_UP_WITHIN_S

    def lag(self, partition: TP) -> int:
        """Of a partition that is assigned to this worker."""
        cursor = self._consumer.cursors.get(partition)
        position = cursor.position if cursor else self._committed.get(partition, 0)
        return max(self._last_ends.get(partition, 0) - position, cursor.lag if cursor else 0)

    async def measure(self, fleet_topics: Iterable[str], owned: Collection[TP]) -> None:
        """Compare the group's offsets with recent ends of the topics that sensors' readings pass through."""
        asked_at, fleet, whole = self._clock.monotonic(), set[TP](), True
        for topic in fleet_topics:
            try:
                fleet.update(TP(topic, number) for number in self._brokers.topic(topic).leaders)
            except (UnavailableError, RefusedError):
                whole &= self._brokers.is_missing(topic)
        ends = await end_offsets(self._brokers, {*fleet, *owned}, stable=False)
        self._last_ends |= ends
        stable = ends
        if ends and any(self._committed.get(partition, 0) != end for partition, end in ends.items()):
            stable = await end_offsets(self._brokers, ends, stable=True)
            if not (committed := await self._consumer.committed_positions(ends)):
                return
            self._committed = {partition: offset for partition, (offset, _) in committed.items()}
        ends = self._due(ends, stable, owned)
        if whole and fleet <= ends.keys():
            self._ends.append((asked_at, {partition: ends[partition] for partition in fleet}))
            for seen_at, seen in self._ends:
                if all(self._committed.get(tp, 0) >= end for tp, end in seen.items() if tp in fleet):
                    self._cleared_at = seen_at

    def _due(self, ends: _Offsets, stable: _Offsets, owned: Collection[TP]) -> _Offsets:
        """How far each partition should have been read: past an open transaction only if that is overdue."""
        now = self._clock.monotonic()
        held = [(tp, offset) for tp, offset in stable.items() if offset < ends[tp]]
        self._open_since = {place: self._open_since.get(place, now) for place in held}
        overdue = dict(place for place in held if now - self._open_since[place] > self._patience_s)
        if own := [tp for tp in overdue if tp in owned]:
            self._health.expect(_HELD)
            self._brokers.trouble(
                UnavailableError(
                    f"{shown(own[0])} has an open transaction from offset {overdue[own[0]]}, and all later "
                    "records wait. If it hangs, `kafka-transactions.sh find-hanging` and `abort` end it"
                )
            )
        else:
            self._health.finish(_HELD)
        return {tp: ends[tp] if tp in overdue else min(offset, ends[tp]) for tp, offset in stable.items()}
