"""`gap` and `ratio`: a sensor's mean less, and over, the median of its group's means."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.sorting import order_of
from densiflow.models.jit import jit, plain
from densiflow.models.similarity.paired import turned
from densiflow.models.structured import Rows
from densiflow.models.window.summaries import SubWindow

RATIO_DIGITS = plain(6)
"""The significant digits of a published ratio."""
_PAST_ZERO = 0.05
"""Of the reference: how far readings may pass zero, as those of an inverter on standby do at night."""


@jit
def mean_of(curve: Floats, summaries: Rows[SubWindow]) -> float:
    """Of a window's readings, on the line."""
    origin, size, offset = curve[len(curve) // 2, 0], 0.0, 0.0
    for summary in summaries:
        size += summary.size
        offset += summary.size * (summary.centre - origin + summary.mean)
    return float(origin + (offset / size if size else 0.0))


@jit
def circular_mean_of(curve: Floats, period: float) -> float:
    east = north = 0.0
    for row in range(1, len(curve)):
        angle, mass = (
            math.pi * (curve[row - 1, 0] + curve[row, 0]) / period,
            curve[row, 1] - curve[row - 1, 1],
        )
        east, north = east + mass * math.cos(angle), north + mass * math.sin(angle)
    return math.atan2(north, east) / math.tau * period


@jit
def median_of(values: Floats, period: float) -> float:
    """A circle is cut opposite the values' circular mean."""
    east = north = 0.0
    for value in values[: len(values) if period else 0]:
        angle = math.tau * value / period
        east, north = east + math.cos(angle), north + math.sin(angle)
    centre, around = math.atan2(north, east) / math.tau * period, np.empty(len(values))
    for i in range(len(values)):
        around[i] = turned(values[i] - centre, period)
    order = order_of(around)
    return float(centre + (around[order[(len(order) - 1) // 2]] + around[order[len(order) // 2]]) / 2)


@jit
def keeps_to_side(low: float, high: float, reference: float) -> bool:
    """Whether readings from `low` to `high` stay on the reference's side of zero, as a ratio needs."""
    limit = -_PAST_ZERO * reference
    return (reference > 0 and low >= limit) or (reference < 0 and high <= limit)


@jit
def standing(means: Floats, lows: Floats, highs: Floats, period: float) -> tuple[Floats, Floats]:
    """The gap and the ratio of each member, from its mean and its least and greatest reading. NaN for none.

    A ratio means nothing for angles, or if the member's readings or those of most members cross zero.
    """
    gaps, ratios = np.full(len(means), math.nan), np.full(len(means), math.nan)
    if len(means) > 1:
        median, sided = median_of(means, period), 0
        for i in range(len(means)):
            sided += not period and keeps_to_side(lows[i], highs[i], median)
        for i in range(len(means)):
            gaps[i] = turned(means[i] - median, period)
            if 2 * sided > len(means) and keeps_to_side(lows[i], highs[i], median):
                ratios[i] = means[i] / median
    return gaps, ratios
