"""`aligned_share` of two sensors: the verdict on each of their sub-windows, from its summary."""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import TINY, Floats
from densiflow.models.jit import jit, vector_jit
from densiflow.models.lanes import Lanes, any_less, highest, load, store, total
from densiflow.models.similarity.paired import turned
from densiflow.models.similarity.scores import SINGLE_PRECISION, STEP_PARTS
from densiflow.models.similarity.verdict import (
    APART,
    DIFFERENT,
    SIMILAR,
    Bounds,
    Chance,
    verdict,
    within_chance,
)
from densiflow.models.structured import Rows
from densiflow.models.window.summaries import OFFSET_ERROR, QUANTILES, SubWindow, quantile

BANDWIDTH_FACTOR, BANDWIDTH_POWER = 1.06, -0.2
"""The paper's bandwidth for l samples: h = 1.06·σ·l^(-1/5)."""
_GAIN = 1.2
"""Seen at 16 levels only, gaps are as small as those of samples this much larger."""
_NEARLY_APART = 0.8
"""With a larger gap between their CDFs, two samples may not overlap at all, which chance does not excuse."""
_BEFORE_FIRST = -1.0 - np.arange(QUANTILES)
"""For each quantile, the lead over it of a sample that has none below it."""
_CELLS = 48
"""Of the grid on which two KDEs are compared: three to a quantile."""
_REACH = math.sqrt(11.0)
"""Half the width, in bandwidths, of the kernel (1 - t²)⁴, a polynomial stand-in for the normal."""


class Pairing(NamedTuple):
    """What holds for all the sub-windows of two sensors."""

    period: float
    worth: float
    """The share of their readings that count as independent."""
    reach: float
    """How far apart two sub-windows with no overlap may lie by chance."""
    largest: tuple[float, float]
    """The `largest_size` of each."""
    negligible: float
    """The distance that is, beside the spread of the whole windows."""
    margin: float
    """How far apart their means may lie by chance, if the sensors move together."""


@jit
def largest_size(summaries: Rows[SubWindow]) -> float:
    largest = 0.0
    for summary in summaries:
        largest = max(largest, summary.size)
    return largest


@jit
def aligned_share(
    a: Rows[SubWindow], b: Rows[SubWindow], pairing: Pairing, bounds: Bounds, scratch: Floats
) -> float:
    """The share of the sub-windows in both `a` and `b` that are not different; NaN if there are none.

    A sub-window seldom has readings enough to be called similar, so those that are unknown count with them.
    `scratch` is two rows of at least QUANTILES.
    """
    i = j = shared = aligned = 0
    allowed = _surely_by_chance(pairing) if bounds.epsilon < 0.0 and bounds.delta < 0.0 else -1
    while i < len(a) and j < len(b):
        index_a, index_b = a[i].index, b[j].index
        if index_a == index_b:
            shared += 1
            close = allowed >= 0 and not (
                _leads_by(a[i], b[j], allowed + 1)
                | _leads_by(b[j], a[i], allowed + 1)
                | _means_differ(a[i], b[j], pairing)
            )
            aligned += close or _verdict(a[i], b[j], pairing, bounds, scratch) != DIFFERENT
        i += index_a <= index_b
        j += index_b <= index_a
    return aligned / shared if shared else math.nan


@jit
def _means_differ(a: SubWindow, b: SubWindow, pairing: Pairing) -> bool:
    if pairing.margin == math.inf:
        return False
    apart = (b.centre + b.mean) - (a.centre + a.mean)
    return bool(abs(turned(apart, pairing.period)) > max(pairing.margin, pairing.negligible))


@jit
def _size(samples: float, worth: float) -> float:
    return _GAIN * max(samples * worth, 1.0)


@jit
def _surely_by_chance(pairing: Pairing) -> int:
    """A lead, in quantiles, that any two of these sub-windows may have both ways by chance."""
    size_a, size_b = _size(pairing.largest[0], pairing.worth), _size(pairing.largest[1], pairing.worth)
    steps = int(_NEARLY_APART / 2 * QUANTILES)
    while steps and not within_chance(steps / QUANTILES, steps / QUANTILES, size_a, size_b, pairing.period):
        steps -= 1
    return steps


@jit
def _rounding(a: SubWindow, b: SubWindow) -> float:
    """How far two equal values may lie apart, if they passed through 32-bit floats."""
    rounding = SINGLE_PRECISION * min(abs(a.centre), abs(b.centre))
    return float(min(rounding, max(a.stddev, b.stddev) * (1 / STEP_PARTS)))


@jit
def _is_below(own: Lanes, theirs: Lanes, apart: float) -> Lanes:
    """Whether one offset, or each of several, provably lies below another whose centre is `apart` higher."""
    return own + OFFSET_ERROR * abs(own) < theirs - OFFSET_ERROR * abs(theirs) + apart


@jit
def _leads_by(a: SubWindow, b: SubWindow, steps: int) -> bool:
    """Whether a's CDF provably rises above b's by that many quantiles. Nothing is assumed between them."""
    own, theirs = load(a.offsets, steps, math.nan), load(b.offsets, 0, math.nan)
    return bool(any_less(0.0, _is_below(own, theirs, b.centre - a.centre - _rounding(a, b))))


@jit
def _lead(a: SubWindow, b: SubWindow) -> float:
    """The most that a's CDF does so."""
    own, apart = a.offsets, b.centre - a.centre - _rounding(a, b)
    if _is_below(np.float64(own[QUANTILES - 1]), np.float64(b.offsets[0]), apart):
        return (QUANTILES - 1) / QUANTILES
    if not _is_below(np.float64(own[1]), np.float64(b.offsets[QUANTILES - 2]), apart):
        return 0.0
    theirs, steps = load(b.offsets, 0, 0.0), load(_BEFORE_FIRST, 0, 0.0)
    for k in range(QUANTILES):
        steps = steps + _is_below(np.float64(own[k]), theirs, apart)
    return max(float(highest(steps)), 0.0) / QUANTILES


@jit
def _distance(a: SubWindow, b: SubWindow, period: float) -> float:
    """Wasserstein-1, by the quantiles. On a circle they may be cut apart, which can only overstate it."""
    if period:
        distance = 0.0
        for k in range(QUANTILES):
            distance += abs(turned(quantile(b, k) - quantile(a, k), period))
        return distance / QUANTILES
    return float(total(abs(_quantiles(a) - _quantiles(b)))) / QUANTILES


@jit
def _quantiles(summary: SubWindow) -> Lanes:
    return summary.centre + load(summary.offsets, 0, 0.0)


@jit
def _is_one_atom(a: SubWindow, b: SubWindow) -> bool:
    """Whether both are constant, and differ only by rounding."""
    constant = a.stddev == 0 and b.stddev == 0
    return bool(constant and abs(a.centre - b.centre) <= SINGLE_PRECISION * min(abs(a.centre), abs(b.centre)))


@jit
def _verdict(a: SubWindow, b: SubWindow, pairing: Pairing, bounds: Bounds, scratch: Floats) -> int:
    if _is_one_atom(a, b):
        return SIMILAR
    rise, fall = _lead(a, b), _lead(b, a)
    size_a, size_b, period = _size(a.size, pairing.worth), _size(b.size, pairing.worth), pairing.period
    by_chance = rise + fall == 0.0 or within_chance(rise, fall, size_a, size_b, period)
    by_chance &= not _means_differ(a, b, pairing)
    distance, relative, absolute = _distance(a, b, period), 0.0, 0.0
    may_lie_apart = by_chance and rise + fall > _NEARLY_APART and distance > pairing.reach
    if bounds.epsilon >= 0.0 or bounds.delta >= 0.0 or may_lie_apart:
        relative, absolute = _errors(a, b, period, _CELLS if bounds.delta >= 0.0 else 1, scratch)
        by_chance &= relative < APART or not may_lie_apart
    chance = Chance(by_chance, (size_a, size_b))
    return verdict(relative, absolute, distance, pairing.negligible, chance, bounds)


@jit
def _errors(a: SubWindow, b: SubWindow, period: float, cells: int, scratch: Floats) -> tuple[float, float]:
    """Relative and absolute error of the paper's KDEs, with the quantiles standing in for the samples.

    Only the absolute one depends on the number of `cells`.
    """
    points_a, points_b = scratch[0, :QUANTILES], scratch[1, :QUANTILES]
    east = north = 0.0
    for k in range(QUANTILES if period else 0):
        for angle in (math.tau * quantile(a, k) / period, math.tau * quantile(b, k) / period):
            east, north = east + math.cos(angle), north + math.sin(angle)
    centre = math.atan2(north, east) / math.tau * period if period else 0.0
    low_a, high_a, reach_a = _place(a, period, centre, points_a)
    low_b, high_b, reach_b = _place(b, period, centre, points_b)
    if max(low_a, low_b) > min(high_a, high_b):
        return 1.0, 2.0
    if low_a == high_a or low_b == high_b:
        return (0.0, 0.0) if low_a == low_b and high_a == high_b else (1.0, 2.0)
    low, high = max(low_a, low_b), min(high_a, high_b)
    first = gap = _cdf(points_a, reach_a, low) - _cdf(points_b, reach_b, low)
    absolute = abs(gap)
    for cell in range(1, cells + 1):
        value = low + (high - low) * (cell / cells)
        last, gap = gap, _cdf(points_a, reach_a, value) - _cdf(points_b, reach_b, value)
        absolute += abs(gap - last)
    return min(abs(gap - first), 1.0), min(absolute + abs(gap), 2.0)


@jit
def _place(summary: SubWindow, period: float, centre: float, points: Floats) -> tuple[float, float, float]:
    """Write the quantiles, within half a turn of `centre`. Returns the support and the kernel's reach."""
    store(points, 0, _quantiles(summary))
    size, stddev = float(np.float64(summary.size)), float(np.float64(summary.stddev))
    low, high, reach = points[0], points[QUANTILES - 1], 0.0
    if period > 0.0:
        for k in range(QUANTILES):
            points[k] -= period * math.floor((points[k] - centre) / period + 0.5)
        turned = load(points, 0, 0.0)
        low, high, deviations = -highest(0.0 - turned), highest(turned), turned - total(turned) / QUANTILES
        stddev = math.sqrt(total(deviations * deviations) / QUANTILES) if stddev else 0.0
    if stddev:
        reach = (
            _REACH * BANDWIDTH_FACTOR * stddev * math.sqrt(size / max(size - 1, 1)) * size**BANDWIDTH_POWER
        )
    return low - reach, high + reach, reach


@vector_jit
def _cdf(points: Floats, reach: float, value: float) -> float:
    area = 0.0
    for k in range(len(points)):
        t = min(max((value - points[k]) / max(reach, TINY), -1.0), 1.0)
        s = t * t
        area += t * (1 + s * (-4 / 3 + s * (6 / 5 + s * (-4 / 7 + s / 9))))
    return 0.5 + 315 / 256 * area / len(points)
