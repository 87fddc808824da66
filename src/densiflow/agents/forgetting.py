"""`forget` covers all that was sent before it, also what still waits in the source topics."""

from collections.abc import Awaitable, Callable, Iterator

import msgspec
import numpy as np

from densiflow.agents.commands import Order
from densiflow.models.alerts.commands import Forget
from densiflow.models.patterns import matching
from densiflow.models.readings import Origin, Readings, select
from densiflow.runtime.source_partition import is_same_origin

CUTOFFS_KEY = b"\0cutoffs"
_LINGER_S = 60.0
"""A cutoff is dropped once the fleet has caught up, but no sooner than this: packs may be on their way."""

SourceEnds = list[tuple[Origin, int]]
"""Where each source partition ended at some moment."""


class SentBefore:
    """Finds, once for all of a worker's partitions, where the sources ended when a `forget` was given."""

    def __init__(self, ends_at: Callable[[int], Awaitable[SourceEnds]]) -> None:
        self._ends_at, self._ends = ends_at, dict[int, SourceEnds | None]()

    def is_known(self, order: Order) -> bool:
        """If it is not, `look_up` will find it."""
        return (
            not isinstance(order.command, Forget) or self._ends.setdefault(order.timestamp, None) is not None
        )

    def ends(self, order: Order) -> SourceEnds:
        return self._ends[order.timestamp] or []

    async def look_up(self) -> None:
        for timestamp in [timestamp for timestamp, ends in self._ends.items() if ends is None]:
            self._ends[timestamp] = await self._ends_at(timestamp)


class Cutoff(msgspec.Struct, array_like=True):
    """The readings of these sensors count only from these offsets on."""

    pattern: str
    ends: SourceEnds
    obeyed_s: float


class Cutoffs:
    """Those of one partition of the density table. They are part of its state."""

    def __init__(self, stored: dict[bytes, bytes]) -> None:
        self._stored = stored.pop(CUTOFFS_KEY, None)
        self.standing = msgspec.msgpack.decode(self._stored, type=list[Cutoff]) if self._stored else []

    def without_forgotten(self, origin: Origin, readings: Readings) -> Readings:
        for cutoff in self.standing:
            end = next((end for source, end in cutoff.ends if is_same_origin(source, origin)), 0)
            if len(readings) and readings.offset.min() < end:
                sensors = {
                    number: readings.streams[number].sensor for number in set(readings.stream.tolist())
                }
                forgotten = set(matching(cutoff.pattern, set(sensors.values())))
                streams = [number for number, sensor in sensors.items() if sensor in forgotten]
                readings = select(readings, (readings.offset >= end) | ~np.isin(readings.stream, streams))
        return readings

    def expire(self, now: float) -> None:
        """Only when the fleet has caught up."""
        self.standing = [cutoff for cutoff in self.standing if now < cutoff.obeyed_s + _LINGER_S]

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        if (encoded := msgspec.msgpack.encode(self.standing) if self.standing else None) != self._stored:
            self._stored = encoded
            yield CUTOFFS_KEY, encoded
