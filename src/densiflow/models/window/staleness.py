"""What the passing of time asks of each sensor: a refresh, `stale`, or being forgotten."""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.jit import jit
from densiflow.models.lag import is_superseded
from densiflow.models.ragged import Ragged, peek
from densiflow.models.structured import Rows
from densiflow.models.window.movement import Published, has_moved
from densiflow.models.window.on_change import has_heartbeat
from densiflow.models.window.sensor_arrays import BY_TIME, Head, ProfileRow
from densiflow.models.window.updates import GAP_MEMORY

_REFRESH, _STALE, _FORGET = range(3)

SHORTEST_TICK_S, _LONGEST_TICK_S = 0.25, 1.0
"""A busy worker ticks this often, and a quiet one this rarely."""
_TICKS_A_REFRESH = 10
"""A refresh may come a tick early, which adds at most this part to their number."""
MOVED_WITHIN_S = 2.0
"""By default, a window that has moved is published this soon."""
CHECK_EVERY_S = 0.5
"""How often it is looked at for that. The rest of the time is for the reading's way through Kafka."""
_FIRST_SNAPSHOT_S = 0.5
"""A new sensor is published this soon, once the rest of its first fetch has come."""
_LEAST_BATCH, _LARGEST_BATCH = 128, 4096
"""Snapshots that a tick may always make, and that it never exceeds: the event loop waits for them."""
_LONE_READING_S = 25 * 3600.0
"""One reading says nothing of a sensor's pace, which may be daily."""
_LEAST_SILENCE_S = 60.0
"""A shorter pause may be a reconnection."""
_FIRST_SILENCE_S = 3600.0
"""A count window has no length to wait for at first, so it gets that of the default window."""
_ON_CHANGE_S = 7 * 86_400.0
"""A sensor that reports on change alone may have nothing to say for this long."""
_GAPS, _GAPS_WHILE_NEW = 4, 20
"""Silence is _GAPS + _GAPS_WHILE_NEW / readings times the longest gap: a few gaps are a poor guide."""


class Tick(NamedTuple):
    now: float
    since_s: float
    """The time since the last one. If the lag is unknown, that is nobody's silence."""
    lag_s: float
    retention_s: float
    horizon_s: float
    """Refreshes that are due within this long are listed."""


@jit
def _patience_s(head: Head, profile: ProfileRow) -> float:
    """The silence after which the sensor is stale."""
    if not math.isnan(profile.silence_s):
        return float(profile.silence_s)
    first_floor, floor = _FIRST_SILENCE_S, _LEAST_SILENCE_S
    if profile.timed:
        first_floor = profile.size
        floor = min(first_floor, max(first_floor / profile.ring, _LEAST_SILENCE_S))
    floor = first_floor if head.watched_s < first_floor else floor
    learnt = (_GAPS + _GAPS_WHILE_NEW / max(head.total, 1)) * head.gap_s
    lone = _LONE_READING_S if head.total + head.has_held <= 1 else 0.0
    unsteady = head.total < _GAPS_WHILE_NEW or head.newest - head.break_s < _ON_CHANGE_S
    holds = unsteady or head.on_change if profile.weight == BY_TIME else head.on_change and head.by_time
    floor = max(floor, _ON_CHANGE_S) if holds and not has_heartbeat(head) else floor
    return float(max(max(learnt, _GAPS * head.arrival_gap_s), max(floor, lone)))


@jit
def _learn(head: Head, profile: ProfileRow, now: float) -> None:
    """From the arrivals since the last tick."""
    if head.heard:
        gap = head.heard_s - head.silent_from_s
        if gap > 0:
            head.arrival_gap_s = max(gap, head.arrival_gap_s - gap / GAP_MEMORY)
            head.watched_s += gap
        head.heard, head.silent_from_s = 0, head.heard_s
    else:
        head.silent_from_s = now
    if head.due_s == -math.inf:
        head.due_s = min(head.heard_s, now) + _FIRST_SNAPSHOT_S
        head.check_s = math.inf
    head.patience_s = _patience_s(head, profile)


@jit
def review(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], published: Rows[Published],
    tick: Tick,
) -> tuple[Ints, Ints, Ints]:  # fmt: skip
    """The rows that must be published soon, those that turn stale, and those to forget.

    Unless `published` is empty, a window that has moved is due at once.
    """
    now, since_s, lag_s, retention_s, horizon_s = tick
    found, counts = np.empty((3, len(heads)), np.int64), np.zeros(3, np.int64)
    for row in range(len(heads)):
        head, need = heads[row], -1
        if not head.taken:
            continue
        if head.heard or math.isnan(head.silent_from_s):
            _learn(head, profiles[head.profile], now)
        may_move = head.unchecked and len(published) and head.check_s <= now < head.due_s
        if may_move and not is_superseded(head.newest, now, lag_s):
            head.unchecked, head.check_s = 0, now + CHECK_EVERY_S
            profile = profiles[head.profile]
            unknown = head.has_held or not head.total
            if unknown or has_moved(peek(blocks, row), head, profile, published[row]):
                head.due_s = now
        if head.unpublished and head.due_s < now + horizon_s:
            need = _REFRESH
        silent_s = now - lag_s - head.silent_from_s
        if lag_s == math.inf:
            head.silent_from_s = min(head.silent_from_s + since_s, now)
        elif silent_s > min(retention_s, head.patience_s) and now - lag_s - head.heard_s > retention_s:
            need = _FORGET
        elif silent_s > head.patience_s and not head.stale:
            need = _STALE
        if need >= 0:
            found[need, counts[need]] = row
            counts[need] += 1
    return (
        found[_REFRESH, : counts[_REFRESH]],
        found[_STALE, : counts[_STALE]],
        found[_FORGET, : counts[_FORGET]],
    )


def longest_tick_s(refresh_s: float | None) -> float:
    """The most that may pass between two ticks."""
    return min(max((refresh_s or math.inf) / _TICKS_A_REFRESH, SHORTEST_TICK_S), _LONGEST_TICK_S)


def batch_size(sensors: int, within_s: float, tick_s: float) -> int:
    """How many sensors one tick may serve: enough to get through all in half that time."""
    return min(max(_LEAST_BATCH, math.ceil(2 * sensors * tick_s / within_s)), _LARGEST_BATCH)


def due_rows(heads: Records, waiting: Ints, now: float, batch: int, tick_s: float) -> Ints:
    """Those of the waiting rows that must be published now for all to be in time at `batch` a tick."""
    due_s = heads["due_s"][waiting]
    if len(waiting) <= batch:
        return waiting[due_s < now + tick_s]
    order = np.argsort(due_s, kind="stable")
    ticks_left = ((due_s[order] - now) // tick_s).clip(0)
    behind = int((np.arange(1, len(order) + 1) - ticks_left * batch).max())
    return waiting[order[: min(max(behind, 0), batch)]]
