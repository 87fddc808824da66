"""Telling a sensor that reports on change from a steady one with jitter, dropouts and outages.

The null hypothesis is that a sensor's gaps do not depend on its values. Two tests bet against it whenever the
rhythm *breaks*, which is when a gap is much longer or shorter than the one before:

    deadband   No step is ever small, and yet the longer gap ends in a step just over the least.
    rest       The longer gap follows a step that is larger than the mean step, as when a load switches off.

Each bet multiplies a test's *evidence* by a factor whose mean is at most 1 for a steady sensor. By Ville's
inequality such a product ever reaches PROOF with a chance of at most 1 / PROOF (Ramdas et al.,
"Game-theoretic statistics and safe anytime-valid inference", 2023). The n-th break adds 1 / (n (n + 1)) to
the evidence. Those sum to 1, so the bound stands, and a sensor that changes its ways late in life is still
found.
"""

import math
from typing import NamedTuple

from densiflow.models.jit import jit
from densiflow.models.window.sensor_arrays import Head

PROOF = 2000.0
"""For each of two tests, so that one steady sensor in 1,000 is ever taken to report on change."""
_SUSPICION, _MOST = 0.1, PROOF**2
"""The evidence from which holds are worth keeping, and at which it stops growing."""
_BREAK = 1.45
"""The least ratio of two gaps at a break. That of three beats to two is one."""
_SMALL, _JUST_OVER = 0.75, 2.0
"""Steps, in least steps."""
_WON, _GREW, _LOST = 2.0, 0.75, 0.01
"""The deadband's factors: for a step just over the least, one that grew with its gap, and a small one."""
_STAKE, _OUTSIZED = 0.5, 8.0
"""The share of its evidence that the test of rest bets, and the most mean steps that it is paid for."""
_HEARTBEAT, _BEATS = 0.8, 4
"""A small step after this share of the longest gap is a heartbeat; so many show that the sensor has one."""
_MEMORY, _CREEP = 0.02, 1.002
"""The weight of each step in the mean step, and how fast the least step is forgotten."""
_TINY = 1e-30
"""Keeps what fades from becoming a denormal number, which is slow."""


class Habits(NamedTuple):
    """What every reading updates. A run of readings keeps them in registers."""

    last_gap_s: float
    last_step: float
    least_step: float
    mean_step: float
    deadband: float
    heartbeats: float


@jit
def habits_of(head: Head) -> Habits:
    return Habits(
        head.last_gap_s, head.last_step, head.least_step, head.mean_step,
        head.deadband_evidence, head.heartbeats,
    )  # fmt: skip


@jit
def keep_habits(head: Head, habits: Habits) -> None:
    head.last_gap_s, head.last_step, head.least_step, head.mean_step = habits[:4]
    head.deadband_evidence, head.heartbeats = habits.deadband, habits.heartbeats


@jit
def step_between(before: float, value: float, period: float) -> float:
    step = abs(value - before)
    return min(step, period - step) if period else step


@jit
def is_break(before_s: float, gap_s: float) -> bool:
    return before_s > 0 and (gap_s >= _BREAK * before_s or before_s >= _BREAK * gap_s)


@jit
def is_suspected(head: Head) -> bool:
    return bool(max(head.deadband_evidence, head.rest_evidence) > _SUSPICION)


@jit
def has_heartbeat(head: Head) -> bool:
    return bool(head.heartbeats >= _BEATS)


@jit
def after_step(habits: Habits, gap_s: float, step: float, longest_s: float, readings: int) -> Habits:
    """`longest_s` is the sensor's longest gap before this one."""
    least, deadband, heartbeats = habits.least_step, habits.deadband, habits.heartbeats
    small = step <= _SMALL * least
    if gap_s < _HEARTBEAT * longest_s:
        deadband = max(deadband * _LOST, _TINY) if small else deadband
        least = least if not step else min(step, least * _CREEP) if least else step
    elif small:
        heartbeats = min(heartbeats + 1, _BEATS)
    elif gap_s * _HEARTBEAT > longest_s:
        heartbeats = 0.0
    weight = _MEMORY if readings * _MEMORY > 1 else 1 / readings
    mean = max(habits.mean_step + weight * (step - habits.mean_step), _TINY)
    return Habits(gap_s, step, least, mean, deadband, heartbeats)


@jit
def _bet(head: Head, before: Habits, gap_s: float, step: float) -> None:
    head.breaks += 1
    entry, lengthens = 1 / (head.breaks * (head.breaks + 1.0)), gap_s > before.last_gap_s
    of_long, of_short = (step, before.last_step) if lengthens else (before.last_step, step)
    ratio = gap_s / before.last_gap_s if lengthens else before.last_gap_s / gap_s
    if of_long >= of_short * math.sqrt(ratio):  # as a random walk's steps do, and a trend's all the more
        deadband = _GREW
    else:
        deadband = _WON if of_long < _JUST_OVER * (head.least_step or of_short) else 1.0
    rest = 1 - _STAKE + _STAKE * min(of_short / before.mean_step, _OUTSIZED) if lengthens else 1.0
    head.deadband_evidence = min((head.deadband_evidence + entry) * deadband, _MOST)
    head.rest_evidence = min((head.rest_evidence + entry) * rest, _MOST)


@jit
def observe(head: Head, time: float, value: float, period: float) -> None:
    """Look at a reading that follows others, before it counts, and set `on_change`."""
    gap_s = time - head.newest
    if gap_s < 0 and not head.on_change:  # The gaps so far were not the sensor's own.
        head.deadband_evidence = head.rest_evidence = 0.0
    if gap_s <= 0:
        return
    before, step = habits_of(head), step_between(head.holding, value, period)
    keep_habits(head, after_step(before, gap_s, step, head.gap_s, head.total))
    if is_break(before.last_gap_s, gap_s):
        _bet(head, before, gap_s, step)
        head.break_s = time
    evidence = max(head.deadband_evidence, head.rest_evidence)
    head.on_change = evidence > (1.0 if head.on_change else PROOF)
