"""Sliding one window: counting a reading, and expiring sub-windows.

Readings are compressed when a buffer is full and when the open sub-window ends, and at no other moment. A
window therefore depends on its own readings and their order, and not on how they were batched.
"""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.single import merge_expired
from densiflow.models.jit import jit, plain
from densiflow.models.limits import NEGLIGIBLE
from densiflow.models.window import history
from densiflow.models.window.on_change import step_between
from densiflow.models.window.segments import (
    EXACT_WORDS,
    HEADER,
    HOLDS,
    STEPS,
    age_of,
    append,
    drop,
    end_of,
    estimate_of,
    find,
    grow_older,
    settle,
    weight_of,
)
from densiflow.models.window.sensor_arrays import EVERYTHING, REACH, Head, ProfileRow

GAP_MEMORY = 50
"""The longest gap shrinks by one second for this many seconds of shorter ones."""
PRESENT_S = 900.0
"""A time this near to the wall clock is the present."""
UNSET_FROM_S, UNSET_UNTIL_S, PRESENT_FROM_S = -86_400.0, 365 * 86_400.0, 3652 * 86_400.0
"""A time in 1970 from a sensor that has reached 1980 is that of a clock which was never set."""


@jit
def present_until(wall_s: float, window_s: float) -> float:
    """A time that is more than a window ahead would empty the window, however near it is."""
    return wall_s + min(PRESENT_S, window_s)


@jit
def is_present(time: float, wall_s: float, window_s: float) -> bool:
    return wall_s - PRESENT_S < time < present_until(wall_s, window_s)


@jit
def begin(block: Floats, head: Head, index: int) -> Floats:
    """Open a sensor's first sub-window."""
    head.open = head.began = index
    return find(block, head, plain(0))[0]


@jit
def advance(block: Floats, head: Head, profile: ProfileRow, index: int) -> Floats:
    """Open sub-window `index`, and expire those that fall out."""
    block = settle(block, head, profile, plain(EXACT_WORDS))
    block[head.open_at + STEPS] += head.steps
    if head.size == head.open_at + HEADER:  # A value only held through it.
        block = drop(block, head, head.open_at)
    ring, by, dropped, at = profile.ring, index - head.open, 0.0, plain(0)
    if profile.history and profile.timed and index // ring > head.open // ring:
        had_readings = sub_window_at(profile, head.newest) // ring == head.open // ring
        history.end_window(head, profile, index // ring, had_readings)
    while at < head.size:
        age = age_of(block, at)
        if age < ring <= age + by:
            dropped += weight_of(block, at)
            if profile.single and end_of(block, at) < head.size:
                merge_expired(estimate_of(block, end_of(block, at)), estimate_of(block, at))
        if age % HOLDS + by >= REACH * ring:
            block = drop(block, head, at)
        else:
            grow_older(block, at, by)
            at = end_of(block, at)
    if by >= ring and not head.by_time:
        head.began, head.before_gap = index, dropped
    head.open, head.steps = index, 0.0
    return find(history.expire(block, head, profile), head, plain(0))[0]


@jit
def rewind(block: Floats, head: Head, profile: ProfileRow, time: float) -> Floats:
    """Take a window that stands in the future back to a time. The kept windows up to that time stay."""
    index, at = sub_window_at(profile, time), plain(0)
    by = head.open - index
    while at < head.size:
        if age_of(block, at) % HOLDS < by:
            block = drop(block, head, at)
        else:
            grow_older(block, at, -by)
            at = end_of(block, at)
    head.open = head.began = head.reported_to = index
    history.rewind(head, profile)
    head.newest, head.held_to = time, time * profile.ring / profile.size
    head.seen_s, head.changed_from = -math.inf, EVERYTHING
    head.steps = head.before_gap = head.gap_s = head.last_gap_s = 0.0
    head.metered = head.amended = head.unrecorded = 0
    block, head.open_at = find(block, head, plain(0))
    return block


@jit
def wrap(value: float, period: float) -> float:
    """A value as a window holds it. It is never -0.0."""
    value = 0.0 if abs(value) < NEGLIGIBLE else value
    if not period:
        return value
    wrapped = value % period
    return wrapped if wrapped < period else 0.0


@jit
def longest_gap(before_s: float, newest: float, time: float) -> float:
    """With a reading at `time`. A clock that is set for the first time makes no gap."""
    gap = time - newest
    if gap > 0 and (newest >= UNSET_UNTIL_S or time < PRESENT_FROM_S):
        return max(gap, before_s - gap * (1 / GAP_MEMORY))
    return before_s


@jit
def _note_reading(head: Head, time: float, value: float, period: float, now: float) -> None:
    """Note one more reading, whose value or mean value is `value`."""
    if head.total:
        step = step_between(head.last, value, period)
        head.steps += step
        head.run = (head.run if step == 0 else 0) + 1
        head.gap_s = longest_gap(head.gap_s, head.newest, time)
    else:
        head.run = 1
    head.total += 1
    head.holding = value if time >= head.newest else head.holding
    head.last, head.newest = value, max(time, head.newest)
    note_arrival(head, now)


@jit
def note_arrival(head: Head, now: float) -> None:
    head.heard = head.unpublished = head.unchecked = head.unsaved = 1
    head.heard_s, head.stale = now, 0


@jit
def mean_of(samples: Floats, period: float) -> float:
    first, shift = wrap(samples[0], period), 0.0
    for i in range(1, len(samples)):
        value = wrap(samples[i], period)
        shift += (value - first + period / 2) % period - period / 2 if period else value - first
    return wrap(first + shift / len(samples), period) if shift else first


@jit
def sub_window_at(profile: ProfileRow, position: float) -> int:
    """The index of the sub-window that holds a time or, in a count window, the reading after that many."""
    return int(math.floor(position * profile.ring / profile.size))  # noqa: RUF046


@jit
def round_at(profile: ProfileRow, position: float) -> float:
    """The number of the last cadence boundary at or before a position in the window's unit."""
    return float(np.floor(position * profile.rounds / profile.per))


@jit
def age_at(head: Head, profile: ProfileRow, index: int) -> int:
    """Of the segment that takes a reading of that sub-window. Expired ones share their window's first."""
    age: int = head.open - index
    return age + index % profile.ring if age >= profile.ring else age


class Arrival(NamedTuple):
    """A reading that is to be counted."""

    time: float
    samples: Floats
    mean: float
    origin: int
    heard_s: float


@jit
def add(block: Floats, head: Head, profile: ProfileRow, index: int, reading: Arrival) -> Floats:
    """Count a reading in sub-window `index`, which is in the window, ahead of it, or in a kept window."""
    time, samples, mean, _, now = reading
    if not head.size:
        block = begin(block, head, index)
    elif index > head.open:
        block = advance(block, head, profile, index)
    at, age = head.open_at, age_at(head, profile, index)
    if age:
        block, at = find(block, head, age)
    for sample in samples:
        block = append(block, head, profile, at, wrap(sample, profile.period), 1 / len(samples))
    if age < profile.ring:
        head.changed_from = min(head.changed_from, index)
        _note_reading(head, time, mean, profile.period, now)
    else:
        head.total += 1
        note_arrival(head, now)
    return block
