"""When a partition's owners have listened, so that a sensor's silence adds up across restarts."""

from collections import deque
from collections.abc import Mapping

import msgspec
import numpy as np

from densiflow.models.arrays import Floats

KEY = b"\0listening"
_MOST_SPELLS = 256
"""A silence counts from the oldest of these at the earliest."""


class Listening:
    """The spells, by the stage's clock, in which its lag was known. Any other time is nobody's silence."""

    def __init__(self, stored: Mapping[bytes, bytes]) -> None:
        spells = msgspec.msgpack.decode(stored[KEY], type=list[tuple[float, float]]) if KEY in stored else []
        self._spells, self._unsaved = deque(spells, _MOST_SPELLS), False

    def add(self, start: float, end: float) -> None:
        """It takes in the spells that reach its start, as also those of a clock that was ahead."""
        while self._spells and self._spells[-1][1] >= start:
            start = min(start, self._spells.pop()[0])
        self._spells.append((start, end))
        self._unsaved = True

    def seconds_between(self, times: Floats, now: float) -> Floats:
        seconds = np.zeros(len(times))
        for start, end in self._spells:
            seconds += np.clip(min(end, now) - times, 0, end - start)
        return seconds

    def changes(self) -> dict[bytes, bytes]:
        unsaved, self._unsaved = self._unsaved, False
        return {KEY: msgspec.msgpack.encode(list(self._spells))} if unsaved else {}
