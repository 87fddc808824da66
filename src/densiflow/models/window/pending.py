"""Copies of windows that wait to become snapshots, so that those are made many at a time."""

from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.jit import jit, plain
from densiflow.models.ragged import Ragged, new_ragged
from densiflow.models.structured import Rows
from densiflow.models.window.history import is_uploaded, place_of
from densiflow.models.window.segments import (
    BUFFER,
    EXACT_WORDS,
    HOLDS,
    STEPS,
    age_of,
    clusters_of,
    copy_words,
    end_of,
    grow_older,
    settle,
)
from densiflow.models.window.sensor_arrays import HEAD, NOTHING, Head, ProfileRow, SensorArrays

CAPACITY = 512
"""Enough to hide the fixed cost of a batch, and few enough to stay in the processor's cache."""
MOST_A_SENSOR = 4
"""Copies that one sensor's unfinished history may add."""
_MOST_A_READING = 16
"""There is this much room beyond CAPACITY, and room for an amended window with each copy."""


class Copies(NamedTuple):
    """The parts of `Pending`. Compiled code bundles them itself: a list in a tuple is slow to pass in."""

    heads: Rows[Head]
    blocks: Ragged[Floats]
    made: Ints
    """One number."""
    quiet: bool
    """Windows move on, but none is copied."""


@jit
def last_of(copies: Copies) -> Head:
    return copies.heads[int(copies.made[0]) - 1]


@jit
def _copy(block: Floats, head: Head, profile: ProfileRow, last: int, copies: Copies) -> Head:
    """Add a settled copy of the window that ends with sub-window `last`, which must not be empty."""
    copies.heads[copies.made[0]] = head
    copies.made[0] += 1
    copy = last_of(copies)
    words, at, size, exact = np.empty(head.size), plain(0), plain(0), True
    if last < head.open and is_uploaded(head, last // profile.ring):
        copy.by_time = 0  # Its readings refute the hold that went through it.
    track = HOLDS if copy.by_time else 0
    while at < head.size:
        age, end = age_of(block, at) - track, end_of(block, at)
        if 0 <= age + last - head.open < profile.ring:
            copy_words(block[at:end], words[size:])
            exact &= clusters_of(block, at) == 0
            grow_older(words, size, last - head.open - track)
            words[size + STEPS] += 0.0 if age or track else head.steps
            copy.open_at, size = size, size + end - at
        at = end
    copy.open, copy.size = last, size
    copies.blocks.append(settle(words, copy, profile, 2 * BUFFER if exact else EXACT_WORDS))
    return copy


@jit
def copy_window(block: Floats, head: Head, profile: ProfileRow, last: int, copies: Copies) -> Head:
    """Add a copy for a snapshot, and mark the window as published."""
    copy = _copy(block, head, profile, last, copies)
    head.unpublished, head.unchecked, head.changed_from = 0, 0, NOTHING
    return copy


@jit
def _as_history(copy: Head) -> None:
    copy.whole, copy.stale, copy.changed_from = 1, 0, NOTHING


@jit
def copy_whole(block: Floats, head: Head, profile: ProfileRow, present: bool, copies: Copies) -> None:
    """Add copies for history: of the window that late readings have amended, and of the `present` one."""
    first = head.open - head.open % profile.ring
    if head.amended:
        last = (head.late_window + 1) * profile.ring - 1
        copy = _copy(block, head, profile, last, copies)
        copy.newest = head.kept_newest[place_of(head, head.late_window)]
        copy.began, head.unrecorded = min(head.began, last + 1 - profile.ring), 0
        _as_history(copy)
    if present:
        _as_history(_copy(block, head, profile, first + profile.ring - 1, copies))


@jit
def _copy_rows(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], rows: Ints, whole: bool,
    copied: Rows[Head], words: Ragged[Floats], made: Ints,
) -> None:  # fmt: skip
    copies = Copies(copied, words, made, False)
    for row in rows:
        head, profile = heads[row], profiles[heads[row].profile]
        if not head.total:  # a counter's first reading
            head.unpublished = 0
        elif not whole:
            if head.unrecorded:
                copy_whole(blocks[row], head, profile, whole, copies)
            copy_window(blocks[row], head, profile, head.open, copies)
        elif profile.timed or head.total % profile.size:
            copy_whole(blocks[row], head, profile, whole, copies)


class Pending:
    def __init__(self) -> None:
        self.heads = np.zeros(2 * CAPACITY + _MOST_A_READING, HEAD)
        self.blocks = new_ragged(np.empty(0))
        self.count = np.zeros(1, np.int64)

    @property
    def room(self) -> int:
        return max(CAPACITY - int(self.count[0]), 0)

    def add(self, arrays: SensorArrays, rows: Ints, *, whole: bool = False) -> None:
        """Copy windows that end no round or, if `whole`, their unfinished history; and what was amended.

        There must be room for a copy of each or, if `whole`, for MOST_A_SENSOR.
        """
        _copy_rows(
            arrays.heads, arrays.blocks, arrays.profiles, rows, whole, self.heads, self.blocks, self.count
        )

    def take(self) -> tuple[Records, Ragged[Floats]]:
        """The heads are void once more is added."""
        taken = self.heads[: self.count[0]], self.blocks
        self.blocks, self.count[0] = new_ragged(np.empty(0)), 0
        return taken
