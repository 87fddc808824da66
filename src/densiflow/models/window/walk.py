"""Counting a whole batch of ordinary readings in one compiled loop."""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Bools, Floats, Ints
from densiflow.models.jit import borrowed, jit, plain
from densiflow.models.limits import CLOCK_AHEAD_S
from densiflow.models.ragged import Ragged, peek
from densiflow.models.structured import Rows
from densiflow.models.window import duplicates, history, on_change
from densiflow.models.window.closing import close, close_interim, hold_until, record
from densiflow.models.window.counters import rate_of
from densiflow.models.window.holds import add_to_holds, hold, must_reweigh, position_of, reweigh
from densiflow.models.window.idleness import turns_long_idle
from densiflow.models.window.pending import CAPACITY, Copies, Pending
from densiflow.models.window.segments import BUFFER, is_weighted, readings_of, splice
from densiflow.models.window.sensor_arrays import Head, ProfileRow, SensorArrays
from densiflow.models.window.updates import (
    Arrival,
    add,
    age_at,
    is_present,
    longest_gap,
    mean_of,
    note_arrival,
    present_until,
    round_at,
    sub_window_at,
    wrap,
)


class Batch(NamedTuple):
    """Readings, in columns."""

    links: Ints
    """Reading i belongs to the sensor of row links[streams[i]]. That is -1 if it is not known yet."""
    streams: Ints
    times: Floats
    values: Floats
    starts: Ints
    """Reading i has the samples values[starts[i]:starts[i + 1]], or just values[i] if this is empty."""
    origins: Ints
    """This and the next have an entry for each reading, or one for all."""
    vouched: Bools


class Options(NamedTuple):
    now: float
    """The stage's clock."""
    wall_s: float
    quiet: bool
    """No window is copied to be published."""
    trusted: bool
    """The times have passed `time_checks`."""


@jit
def _closes_round(head: Head, profile: ProfileRow, time: float, readings: int) -> bool:
    """Whether more readings, up to `time`, pass a cadence boundary or complete a round of a count window."""
    if profile.timed:
        return round_at(profile, time) > round_at(profile, head.newest)
    return round_at(profile, float(head.total + readings)) > round_at(profile, float(head.total))


@jit
def _is_late(head: Head, profile: ProfileRow, time: float) -> bool:
    """Whether a time is before the sliding window."""
    return bool(head.size and head.open - sub_window_at(profile, time) >= profile.ring)


@jit
def _has_place(head: Head, profile: ProfileRow, time: float) -> bool:
    window = sub_window_at(profile, time) // profile.ring
    return not _is_late(head, profile, time) or history.is_open(head, profile, window)


@jit
def has_place(heads: Rows[Head], profiles: Rows[ProfileRow], row: int, time: float) -> bool:
    """Whether a timed window, or one of history, can take a reading of that time."""
    return _has_place(heads[row], profiles[heads[row].profile], time)


@jit
def _is_doubtful(head: Head, profile: ProfileRow, time: float, vouched: bool, wall_s: float) -> bool:
    """Whether a time is one for `time_checks`."""
    if time > head.newest:
        believed = vouched or is_present(time, wall_s, profile.size)
        return bool(head.has_held or (time > head.newest + profile.size and not believed))
    stands_ahead = head.newest > present_until(wall_s, profile.size)
    return _is_late(head, profile, time) and (stands_ahead or not _has_place(head, profile, time))


@jit
def _run_end(head: Head, profile: ProfileRow, streams: Ints, times: Floats, room: int, latest: float) -> int:
    """How many readings after the first, which was just counted in the open sub-window, are as plain.

    They are of the same stream, and their times never fall, so only the newest can cross a boundary.
    """
    count = 0
    # Slices indexed from 0 spare the loop numba's checks for negative indexes.
    ahead, later = streams[1 : room + 1], times[1:]
    for i in range(len(ahead)):
        if (ahead[i] != streams[0]) | (later[i] < times[i]):
            break
        count += 1
    while count:
        time = times[count]
        position = time if profile.timed else float(head.total + count - 1 + profile.interim)
        stays = sub_window_at(profile, position) == head.open
        if stays and time <= latest and not _closes_round(head, profile, time, count):
            break
        count //= 2
    return count


@jit
def _before_news(values: Floats) -> int:
    for i in range(len(values)):
        if not math.isfinite(values[i]):
            return i
    return len(values)


@jit
def _before_break(head: Head, times: Floats) -> int:
    """How many of a run's times come before a break in the rhythm."""
    newest, last_gap_s = head.newest, head.last_gap_s
    for i in range(len(times)):
        if times[i] > newest:
            if on_change.is_break(last_gap_s, times[i] - newest):
                return i
            newest, last_gap_s = times[i], times[i] - newest
    return len(times)


@jit
def _add_run(head: Head, profile: ProfileRow, free: Floats, times: Floats, values: Floats) -> None:
    """What `observe` and `add` do, for readings that follow one just counted, in registers."""
    last, steps, run, newest, gap_s = head.last, head.steps, head.run, head.newest, head.gap_s
    period, watched, habits = profile.period, profile.weight, on_change.habits_of(head)
    for i in range(len(values)):
        value = wrap(values[i], period)
        step = on_change.step_between(last, value, period)
        steps += step
        run = (run if step == 0 else 0) + 1
        if times[i] > newest:
            if watched:
                habits = on_change.after_step(habits, times[i] - newest, step, gap_s, head.total + i)
            gap_s, newest = longest_gap(gap_s, newest, times[i]), times[i]
        free[i] = last = value
    head.last, head.steps, head.run, head.newest, head.gap_s = last, steps, run, newest, gap_s
    head.total += len(values)
    on_change.keep_habits(head, habits)
    if len(values) and times[len(values) - 1] == newest:
        head.holding = last


@jit
def _take_run(
    block: Floats,
    head: Head,
    profile: ProfileRow,
    streams: Ints,
    times: Floats,
    values: Floats,
    latest: float,
) -> tuple[Floats, int]:
    """Count the plain readings of the same stream that follow the first. Returns the block, and how many."""
    at, end = head.open_at, head.size
    behind = profile.timed and times[0] < head.newest
    if behind or is_weighted(block, at) or head.has_holds or head.has_held or not head.unpublished:
        return block, 0
    count = _run_end(head, profile, streams, times, BUFFER - 1 - readings_of(block, at), latest)
    times, values = times[1:], values[1:]
    count = _before_news(values[:count])
    if profile.unique:
        count = duplicates.before_tie(head, times[:count])
    if profile.weight:
        count = _before_break(head, times[:count])
    if profile.unique:
        duplicates.note_run(head, times[:count], values)
    block = splice(block, head, end, plain(0), count)
    _add_run(head, profile, block[end:], times, values[:count])
    block[at] += count
    return block, count


@jit
def _pass_over(head: Head, profile: ProfileRow, time: float, now: float) -> None:
    """A counter's reading that has no rate counts in the total alone."""
    head.earlier += 1
    head.held_to = max(position_of(profile, time), head.held_to)
    head.newest = head.newest if head.total else max(time, head.newest)
    note_arrival(head, now)


@jit
def _reopen(block: Floats, head: Head, profile: ProfileRow, time: float, copies: Copies) -> Floats:
    """Before a reading of a whole window that has ended. One window is amended at a time."""
    window = sub_window_at(profile, time) // profile.ring
    if not history.is_open(head, profile, window):
        return block
    if window != head.late_window:
        record(block, head, profile, head.open, copies)
    return history.amend(block, head, profile, window, time)


@jit
def _count_timed(block: Floats, head: Head, profile: ProfileRow, reading: Arrival, copies: Copies) -> Floats:
    """End what the reading's time ends, and then add it."""
    time, samples, value, origin, _ = reading
    index, pace_s = sub_window_at(profile, time), head.last_gap_s
    if origin != head.origin and head.total:
        history.note_irregular(head, profile)
    head.origin = origin
    if head.total and profile.weight and len(samples) == 1:
        on_change.observe(head, time, value, profile.period)
    if must_reweigh(head, profile, time):
        block = reweigh(block, head, profile, time, pace_s)
    held = value if profile.counter else head.holding  # A rate is that up to its reading.
    if head.by_time:
        block = hold_until(block, head, profile, held, time, copies)
    elif head.total and _closes_round(head, profile, time, plain(1)):
        block = close(block, head, profile, round_at(profile, head.newest) + 1, index, copies)
    if profile.interim and head.total:
        block = close_interim(block, head, profile, index, copies)
    if profile.history and head.size and index != head.open:
        if index > head.open:
            record(block, head, profile, index, copies)
        elif index // profile.ring < head.open // profile.ring:
            block = _reopen(block, head, profile, time, copies)
    block = add(block, head, profile, index, reading)
    if head.has_holds:
        block = hold(block, head, profile, held, position_of(profile, time))
        block = add_to_holds(block, head, profile, age_at(head, profile, index), samples)
    return block


@jit
def _count_untimed(
    block: Floats, head: Head, profile: ProfileRow, reading: Arrival, copies: Copies
) -> Floats:
    """Add a reading to a count window, and then end what it completes."""
    closes = _closes_round(head, profile, reading.time, plain(1))
    index = sub_window_at(profile, float(head.total))
    block = add(block, head, profile, index, reading)
    index = sub_window_at(profile, float(head.total))
    if closes:
        return close(block, head, profile, round_at(profile, float(head.total)), index, copies)
    if profile.interim and index > head.open:
        return close_interim(block, head, profile, index, copies)
    return block


@jit
def _takes_news(head: Head, profile: ProfileRow, time: float, news: float, now: float) -> bool:
    """News is ordinary if it only says that a sensor is idle, and its group need not be told."""
    offline = not math.isnan(news)
    if offline or head.stale or turns_long_idle(head, profile, time):
        return False
    head.heard = head.unsaved = 1
    head.heard_s, head.news_s = now, time
    return True


def walk(arrays: SensorArrays, pending: Pending, batch: Batch, options: Options, start: int = 0) -> int:
    """Count the ordinary readings from `start` on; return the position of the first that is not.

    A reading is ordinary if its row is known, its time raises no doubt, it is no duplicate, and there is room
    among the pending snapshots. A round that closes adds one.
    """
    state = arrays.heads, arrays.blocks, arrays.profiles, pending.heads, pending.blocks, pending.count
    return _walk(*state, batch, options, start)


@jit
def _walk(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow],
    copied: Rows[Head], words: Ragged[Floats], made: Ints,
    batch: Batch, options: Options, start: int,
) -> int:  # fmt: skip
    copies, now, wall_s = (
        Copies(borrowed(copied), words, borrowed(made), options.quiet),
        options.now,
        options.wall_s,
    )
    streams, times, values = borrowed(batch.streams), borrowed(batch.times), borrowed(batch.values)
    starts, origins, vouched = batch.starts, batch.origins, batch.vouched
    i, rate, latest = start, np.empty(1), wall_s + CLOCK_AHEAD_S
    while i < len(streams):
        row, time = batch.links[streams[i]], times[i]
        if row < 0 or time > latest or made[0] >= CAPACITY:
            break
        head = heads[row]
        profile = profiles[head.profile]
        samples = values[starts[i] : starts[i + 1]] if len(starts) else values[i : i + 1]
        if not math.isfinite(samples[0]):
            if not _takes_news(head, profile, time, samples[0], now):
                break
            i += 1
            continue
        checked = profile.timed and not options.trusted
        if checked and _is_doubtful(head, profile, time, vouched[min(i, len(vouched) - 1)], wall_s):
            break
        value, mark = mean_of(samples, profile.period), duplicates.sum_of(samples)
        if duplicates.is_duplicate(head, profile, time, mark, now):
            break
        if profile.unique:
            duplicates.note(head, time, mark)
        if profile.counter:
            value = rate[0] = rate_of(head, time, value)
            samples = rate
        block = peek(blocks, row)
        before, reading = (
            block.ctypes.data,
            Arrival(time, samples, value, origins[min(i, len(origins) - 1)], now),
        )
        if math.isnan(value):
            _pass_over(head, profile, time, now)
        elif profile.timed:
            block = _count_timed(block, head, profile, reading, copies)
        else:
            block = _count_untimed(block, head, profile, reading, copies)
        in_run = i + 1 < len(streams) and streams[i + 1] == streams[i] and len(origins) == 1
        if in_run and not (len(starts) or profile.counter):
            block, more = _take_run(block, head, profile, streams[i:], times[i:], values[i:], latest)
            i += more
        if profile.history and not (profile.timed or math.isnan(value) or head.total % int(profile.size)):
            record(block, head, profile, head.open + 1, copies)
        if block.ctypes.data != before:
            blocks[row] = block
        i += 1
    return i
