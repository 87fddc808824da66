"""How long each value held, for a window that is weighed by time.

Every window has its readings, each counted once. While a sensor reports on change, or is suspected to, its
block has a second set of segments for the same sub-windows: the *holds*. Which of the two is published is a
matter of `by_time`, and that changes neither.

Among the holds a whole sub-window weighs WHOLE, and a segment's STEPS is its number of readings. Positions
are in sub-windows.
"""

import math

from densiflow.models.arrays import Floats
from densiflow.models.jit import jit, plain
from densiflow.models.window.on_change import is_suspected
from densiflow.models.window.segments import (
    HOLDS,
    STEPS,
    age_of,
    append,
    copy_words,
    end_of,
    ends_with,
    find,
    first_under,
    grow_older,
    scale,
    splice,
    weight_of,
)
from densiflow.models.window.sensor_arrays import AUTO, BY_TIME, Head, ProfileRow
from densiflow.models.window.updates import advance, begin, wrap

WHOLE = 64.0
INSTANT = 2e-6
"""The weight of a value that has not yet held."""
_NEW = 8
"""A sensor is suspected until it has had so many readings."""


@jit
def position_of(profile: ProfileRow, time: float) -> float:
    return float(time * profile.ring / profile.size)


@jit
def hold(block: Floats, head: Head, profile: ProfileRow, value: float, end: float) -> Floats:
    """Let a value hold on up to a position, and slide the window as far as that needs."""
    start, head.held_to = (
        max(head.held_to, math.floor(end) - profile.ring),
        max(end, head.held_to),
    )
    while start < end:
        index = int(math.floor(start))  # noqa: RUF046
        if not head.size:
            block = begin(block, head, index)
        elif index > head.open:
            block = advance(block, head, profile, index)
        weight, start = max(WHOLE * (min(end, index + 1.0) - start), INSTANT), index + 1.0
        if head.open - index < profile.ring:
            block, at = find(block, head, HOLDS + head.open - index)
            if ends_with(block, at, value):
                block[end_of(block, at) - 1] += weight
            else:
                block = append(block, head, profile, at, value, weight)
            head.changed_from = min(head.changed_from, index)
    return block


@jit
def add_to_holds(block: Floats, head: Head, profile: ProfileRow, age: int, samples: Floats) -> Floats:
    """Count a reading that was added at that age. It weighs nothing until it has held."""
    if age >= profile.ring and age_of(block, first_under(block, HOLDS + age + 1)) != HOLDS + age:
        return block  # A window of history that only late readings fill has no holds.
    block, at = find(block, head, HOLDS + age)
    block[at + STEPS] += 1
    for sample in samples:
        if not ends_with(block, at, wrap(sample, profile.period)):
            block = append(block, head, profile, at, wrap(sample, profile.period), INSTANT)
    return block


@jit
def _begin_holds(block: Floats, head: Head, profile: ProfileRow, pace_s: float) -> Floats:
    """The rhythm has been even, so each reading but the newest held for one pace, or for its share."""
    size, weight = head.size, max(WHOLE * position_of(profile, min(pace_s, profile.size)), INSTANT)
    block = splice(block, head, plain(0), plain(0), size)
    copy_words(block[size : 2 * size], block)
    at = last = plain(0)
    while at < head.size - size:
        grow_older(block, at, plain(HOLDS))
        readings = block[at + STEPS] = weight_of(block, at)
        room = WHOLE if age_of(block, at) % HOLDS < profile.ring else WHOLE * profile.ring
        block = scale(block, head, profile, at, min(weight, room / max(readings, 1.0)))
        last, at = at, end_of(block, at)
    if ends_with(block, last, head.holding):
        block[at - 1] = INSTANT
    return block


@jit
def _wants_time(head: Head, profile: ProfileRow) -> bool:
    if profile.weight == AUTO:
        return bool(head.on_change or profile.counter)
    return bool(profile.weight == BY_TIME)


@jit
def _wants_holds(head: Head, profile: ProfileRow, time: float) -> bool:
    if _wants_time(head, profile):
        return True
    lately_broken = time - head.break_s <= profile.size
    return bool(profile.weight and (head.total < _NEW or (is_suspected(head) and lately_broken)))


@jit
def must_reweigh(head: Head, profile: ProfileRow, time: float) -> bool:
    return bool(
        _wants_holds(head, profile, time) != head.has_holds or _wants_time(head, profile) != head.by_time
    )


@jit
def reweigh(block: Floats, head: Head, profile: ProfileRow, time: float, pace_s: float) -> Floats:
    """Before a reading at `time`: begin or drop the holds, and choose what is published."""
    wanted = _wants_holds(head, profile, time)
    if wanted and not head.has_holds:
        head.held_to = position_of(profile, time if head.newest == -math.inf else head.newest)
        if head.total:
            block = _begin_holds(block, head, profile, pace_s or head.gap_s)
    elif head.has_holds and not wanted and head.size:
        block = splice(block, head, plain(0), first_under(block, plain(HOLDS)), plain(0))
    if _wants_time(head, profile) != head.by_time:
        head.changed_from = min(head.changed_from, head.open - profile.ring)
    head.has_holds, head.by_time = wanted, _wants_time(head, profile)
    return block
