"""When a worker stops waiting for a group's absent members, once it has caught up.

A member may be absent only because its readings wait in another partition. In a backlog the watermark says
how far that cannot be. Without a backlog the watermark is infinite, but a few seconds old. So a group's clock
is read, and is used PATIENCE_S later if there still is none: by then everything that was written before it
was read has arrived. A group that a sensor has joined with its history is *held* for as long, since that of
others may follow, and is judged only up to the watermark.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records, grown

PATIENCE_S = 7.0
"""Longer than the few seconds by which "caught up" may be out of date."""
LONGEST_HOLD_S = 60.0
"""So that a stream of new names cannot hold a group for ever."""

_WAIT = np.dtype([("read_at", "<f8"), ("clock", "<f8"), ("held_at", "<f8"), ("held", "?")])
_NOT_WAITING = (math.nan, math.nan, math.nan, False)


class Waits:
    """By the group's number. None of it is stored."""

    def __init__(self) -> None:
        self._waits: Records = np.zeros(0, _WAIT)

    def end(self, numbers: Ints) -> None:
        self._waits = grown(self._waits, int(numbers.max(initial=0)) + 1)
        self._waits[numbers] = _NOT_WAITING

    def hold(self, numbers: Ints, now: float) -> None:
        waits = self._waits
        waits["held"][numbers] = True
        waits["read_at"][numbers[~(now - waits["held_at"][numbers] > LONGEST_HOLD_S)]] = math.nan

    def held(self, numbers: Ints) -> Ints:
        return numbers.compress(self._waits["held"][numbers])

    def review(self, numbers: Ints, now: float) -> tuple[Ints, Ints]:
        """Of these groups, which wait, those whose clocks are to be read, and those that wait no longer."""
        read_at = self._waits["read_at"][numbers]
        return numbers[np.isnan(read_at)], numbers[now - read_at >= PATIENCE_S]

    def note_clocks(self, numbers: Ints, clocks: Floats, now: float) -> None:
        waits = self._waits
        waits["read_at"][numbers], waits["clock"][numbers] = now, clocks
        waits["held_at"][numbers] = np.fmin(waits["held_at"][numbers], now)

    def release(self, numbers: Ints) -> list[float]:
        """Returns their clocks."""
        clocks: list[float] = self._waits["clock"][numbers].tolist()
        self.end(numbers)
        return clocks
