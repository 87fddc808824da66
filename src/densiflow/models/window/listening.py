"""When a partition's owners have listened, so that a sensor's silence adds up across restarts."""

from collections import deque
from collections.abc import Mapping

import msgspec
import numpy as np

from densiflow.models.arrays import Floats

KEY = b"\0listening"
_MOST_SPELLS = 256
"""A silence counts from the oldest of these at the earliest."""
_IDLE_SAVE_S = 3600.0
"""A partition in which nothing else changes stores its spells this often."""


class Listening:
    """The spells, by the stage's clock, in which its lag was known. Any other time is nobody's silence."""

    def __init__(self, stored: Mapping[bytes, bytes]) -> None:
        spells = msgspec.msgpack.decode(stored[KEY], type=list[tuple[float, float]]) if KEY in stored else []
        self._spells, self._unsaved_s = deque(spells, _MOST_SPELLS), 0.0

    def add(self, start: float, end: float) -> None:
        self._unsaved_s += end - start
        if self._spells and self._spells[-1][1] == start:
            start, _ = self._spells.pop()
        self._spells.append((start, end))

    def seconds_since(self, times: Floats) -> Floats:
        seconds = np.zeros(len(times))
        for start, end in self._spells:
            seconds += np.clip(end - times, 0, end - start)
        return seconds

    def changes(self, *, idle: bool) -> dict[bytes, bytes]:
        if self._unsaved_s <= (_IDLE_SAVE_S if idle else 0.0):
            return {}
        self._unsaved_s = 0.0
        return {KEY: msgspec.msgpack.encode(list(self._spells))}
