"""Which times to believe.

One wrong time far ahead would empty a window and make every later reading late. So a reading that *jumps*,
more than a window past its sensor's newest, counts at once only if something vouches for it: the wall clock,
or the watermark of its supply. Otherwise it is held until the sensor's next readings decide. A sensor's first
reading is such a jump. Count windows believe every time.
"""

import math
from collections.abc import Iterator

from densiflow.models.records import utc
from densiflow.models.rejections import Refusal
from densiflow.models.window.sensor import Reading, Sensor
from densiflow.models.window.updates import (
    PRESENT_FROM_S,
    PRESENT_S,
    UNSET_FROM_S,
    UNSET_UNTIL_S,
    is_present,
    present_until,
)
from densiflow.models.window.walk import has_place

MOST_HELD = 48
"""A clock that is ahead for more readings in a row than this is believed."""
LEAP_S = 180 * 86_400.0
"""A lone jump that nothing follows is taken for a real gap up to this length."""
_LEAP_WINDOWS, _LEAP_GAPS = 2, 4
"""Or up to this many of the sensor's windows or longest gaps, for one that reports more rarely still."""

Decisions = Iterator[tuple[Reading, Refusal | None]]
"""A reading without a refusal must be added to the window before the next decision is asked for."""


def is_unset(time: float, beside: float) -> bool:
    return UNSET_FROM_S <= time < UNSET_UNTIL_S and beside >= PRESENT_FROM_S


def leap_s(window_s: float, gap_s: float) -> float:
    return max(LEAP_S, _LEAP_WINDOWS * window_s, _LEAP_GAPS * gap_s)


def _unset(beside: float) -> Refusal:
    return Refusal("unset_clock", f"a time in 1970 from a sensor that has reached {_text(beside)}")


def _jump(beside: float) -> Refusal:
    return Refusal("time_jump", f"far ahead of the sensor's other readings, at {_text(beside)}")


def _text(time: float) -> str:
    return utc(time).isoformat(timespec="seconds")


def was_set_back(sensor: Sensor, time: float, wall_s: float) -> bool:
    """Whether the window stands in the future, and a reading of the present is too old for it."""
    size = sensor.shape.size
    too_old = sensor.shape.timed and time < sensor.newest - size
    return too_old and is_present(time, wall_s, size) and sensor.newest > present_until(wall_s, size)


def refuse(sensor: Sensor, reading: Reading) -> Refusal | None:
    """Why the reading is too old to count, if it is."""
    arrays, time = sensor.arrays, reading.time
    newest = sensor.newest if sensor.head["total"] else max((held.time for held in sensor.held), default=time)
    if not sensor.shape.timed or time >= newest:
        return None
    if is_unset(time, newest) and time < newest - sensor.shape.size:
        return _unset(newest)
    if has_place(arrays.heads, arrays.profiles, sensor.row, time):
        return None
    return Refusal("late", f"too old for the window, which has reached {_text(newest)}, and for history")


def check_time(sensor: Sensor, reading: Reading, vouched: bool, wall_s: float) -> Decisions:
    """Decide on a reading that `refuse` has let through, and on the held ones that it bears on."""
    size, time = sensor.shape.size, reading.time
    if not sensor.shape.timed or time <= sensor.newest:
        yield reading, None
        return
    if sensor.held and not sensor.head["total"]:
        yield from _reject(sensor, [held for held in sensor.held if is_unset(held.time, time)], _unset(time))
    if sensor.held and time < sensor.held[0].time - size:
        yield from _reject(sensor, sensor.held, _jump(time))
    confirms_first = bool(sensor.held) and sensor.newest == -math.inf and time <= sensor.held[-1].time + size
    reading.ahead = time > wall_s + PRESENT_S
    sensor.hold(sorted([*sensor.held, reading], key=lambda held: held.time))
    earliest, latest = sensor.held[0].time, sensor.held[-1].time
    if vouched or confirms_first or is_present(time, wall_s, size) or len(sensor.held) > MOST_HELD:
        yield from _release(sensor, time)
    elif latest - earliest > size:
        yield from _release(sensor, earliest)
    while sensor.held and sensor.held[0].time <= sensor.newest + size:
        yield from _release(sensor, sensor.newest + size)


def conclude(sensor: Sensor) -> Decisions:
    """Decide as if nothing more will come: held readings count, but for a lone leap and the future."""
    if sensor.held:
        first, newest = sensor.held[0], sensor.newest
        leaps = first.time > newest + leap_s(sensor.shape.size, float(sensor.head["gap_s"]))
        if newest > -math.inf and ((leaps and len(sensor.held) == 1) or first.ahead):
            yield from _reject(sensor, sensor.held, _jump(newest))
        yield from _release(sensor, math.inf)


def _release(sensor: Sensor, until: float) -> Decisions:
    released = [held for held in sensor.held if held.time <= until]
    sensor.hold(sensor.held[len(released) :])
    for reading in released:
        yield reading, None


def _reject(sensor: Sensor, readings: list[Reading], refusal: Refusal) -> Decisions:
    sensor.hold([held for held in sensor.held if held not in readings])
    for reading in readings:
        yield reading, refusal
