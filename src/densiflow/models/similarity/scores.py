"""Exact scores of two curves.

The difference of two curves is a straight line between their merged corners, so every integral has a closed
form and no grid is involved. Swapping the curves only negates it: scores are symmetric to the bit.

In these kernels a `period` of 0 means the real line.
"""

import math

import numpy as np

from densiflow.models.arrays import TINY, Floats
from densiflow.models.density.curves import mass_below, mass_up_to
from densiflow.models.jit import jit, plain, vector_jit

DISTANCE_DIGITS = plain(4)
"""The significant digits of a published distance."""

TOOTH = 0.06
"""The heaviest step of quantised values that one estimate may draw as an atom and another as smooth."""
_TOOTHED = 0.5
"""Atoms against a smooth curve leave at least this absolute error, so smaller ones are not looked at."""
_BISECTIONS, _CLOSE_ENOUGH = 64, 1e-12
"""The search for a circle's median gap ends after this many steps, or at this relative error in the area."""
SINGLE_PRECISION, STEP_PARTS = 2.0**-23, 100
"""Two values differ only by rounding if a 32-bit float could explain it, and they are this many times closer
than any other value is."""


@jit
def score(a: Floats, b: Floats, period: float, scratch: Floats) -> tuple[float, float, float, float, float]:
    """Relative error, absolute error, Wasserstein-1, and how far a's CDF rises above and falls below b's.

    The last two are for `within_chance`, and leave out what comes only from drawing fine steps as atoms.
    `scratch` is two rows of at least len(a) + len(b) + 1. With a period, both curves lie in [0, period].
    """
    values, gaps = scratch[0], scratch[1]
    corners = _subtract(a, b, values, gaps)
    level, slack = 0.0, _join_close_atoms(values, gaps, corners)
    if period > 0.0:
        values[corners], gaps[corners] = values[0] + period, 0.0
        corners += 1
        level = _median_gap(values, gaps, corners)
    absolute, wasserstein, rise, fall = _integrate(values, gaps, corners, level)
    if absolute > _TOOTHED:
        blur = min(_largest_tooth(values, gaps, corners), TOOTH) / 2
        rise, fall = max(rise - blur, 0.0), max(fall - blur, 0.0)
    a_outside, b_outside = _mass_outside(a, b, period, slack), _mass_outside(b, a, period, slack)
    if min(a_outside, b_outside) >= 1.0:
        return 1.0, 2.0, wasserstein, rise, fall
    return min(abs(a_outside - b_outside), 1.0), min(absolute, 2.0), wasserstein, rise, fall


@jit
def _join_close_atoms(values: Floats, gaps: Floats, corners: int) -> float:
    """Close the gap between an atom of each curve that differ only by rounding. Returns the widest closed."""
    widest = 0.0
    for k in range(corners - 3):
        if values[k] == values[k + 1] and values[k + 2] == values[k + 3]:
            width = values[k + 2] - values[k + 1]
            before = values[k] - values[k - 1] if k else math.inf
            after = values[k + 4] - values[k + 3] if k + 4 < corners else math.inf
            opposed = (gaps[k + 1] - gaps[k]) * (gaps[k + 3] - gaps[k + 2]) < 0
            if opposed and width <= min(SINGLE_PRECISION * abs(values[k]), min(before, after) / STEP_PARTS):
                gaps[k + 1] = gaps[k + 2] = gaps[k + 3]
                widest = max(widest, width)
    return widest


@jit
def _subtract(a: Floats, b: Floats, values: Floats, gaps: Floats) -> int:
    """Write the corners of a - b.

    Each step waits for the last one's comparison, so that is kept short: no branch, unsigned rows of a known
    width, and floats ordered by their bits, which run backwards where both are negative.
    """
    assert a.shape[1] == 2 and b.shape[1] == 2
    integers_a, integers_b = a.view(np.int64), b.view(np.int64)
    one = np.uint64(1)
    i = j = corner = np.uint64(0)
    for flip in range(-1, 1):
        while i < np.uint64(len(a)) and j < np.uint64(len(b)):
            bits_a, bits_b = integers_a[i, 0], integers_b[j, 0]
            if flip and bits_a & bits_b >= 0:
                break
            value = min(a[i, 0], b[j, 0])
            values[corner], gaps[corner] = value, _mass_at(a, i, value) - _mass_at(b, j, value)
            i += np.uint64(bits_a ^ flip <= bits_b ^ flip)
            j += np.uint64(bits_b ^ flip <= bits_a ^ flip)
            corner += one
    for row in range(i, np.uint64(len(a))):
        values[corner], gaps[corner] = a[row, 0], a[row, 1] - 1.0
        corner += one
    for row in range(j, np.uint64(len(b))):
        values[corner], gaps[corner] = b[row, 0], 1.0 - b[row, 1]
        corner += one
    return int(np.int64(corner))


@jit
def _mass_at(curve: Floats, row: np.uint64, value: float) -> float:
    """The curve's height on its way to `row`."""
    last = max(row, np.uint64(1)) - np.uint64(1)
    span = curve[row, 0] - curve[last, 0]
    short = (curve[row, 0] - value) / (span if span > 0.0 else 1.0)
    return float(curve[row, 1] - (curve[row, 1] - curve[last, 1]) * short)


@vector_jit
def _integrate(values: Floats, gaps: Floats, corners: int, level: float) -> tuple[float, float, float, float]:
    """The gap's total variation, the area between it and `level`, and its extremes above and below 0."""
    variation = area = rise = fall = 0.0
    for k in range(corners - 1):
        left, right = gaps[k] - level, gaps[k + 1] - level
        height = abs(left) + abs(right)
        crossed = max(-left * right, 0.0) / max(height, TINY)
        variation += abs(gaps[k + 1] - gaps[k])
        area += (values[k + 1] - values[k]) * (0.5 * height - crossed)
        rise, fall = max(rise, gaps[k]), max(fall, -gaps[k])
    return variation, area, rise, fall


@jit
def _largest_tooth(values: Floats, gaps: Floats, corners: int) -> float:
    """The largest jump of the gap across 0. Steps against a smooth CDF leave half of it on either side."""
    tooth = 0.0
    for k in range(corners - 1):
        if values[k] == values[k + 1] and gaps[k] * gaps[k + 1] < 0.0:
            tooth = max(tooth, abs(gaps[k + 1] - gaps[k]))
    return tooth


@jit
def _median_gap(values: Floats, gaps: Floats, corners: int) -> float:
    """The level that the gap is above and below for at most half the circle: it minimises the area."""
    half = (values[corners - 1] - values[0]) / 2
    low = high = level = widest = 0.0
    for k in range(corners - 1):
        low, high = min(low, gaps[k]), max(high, gaps[k])
        if values[k + 1] - values[k] > widest:
            widest, level = values[k + 1] - values[k], gaps[k]
    enough = _CLOSE_ENOUGH * half * (high - low)
    for _ in range(_BISECTIONS):
        above = _length_beyond(values, gaps, corners, level, 1.0)
        below = _length_beyond(values, gaps, corners, level, -1.0)
        if (max(above, below) - half) * (high - low) <= enough:
            break
        low, high = (level, high) if above > below else (low, level)
        level = (low + high) / 2
    return level


@vector_jit
def _length_beyond(values: Floats, gaps: Floats, corners: int, level: float, side: float) -> float:
    length = 0.0
    for k in range(corners - 1):
        reach = max(side * (gaps[k] - level), side * (gaps[k + 1] - level), 0.0)
        length += (values[k + 1] - values[k]) * (reach / max(abs(gaps[k + 1] - gaps[k]), reach, TINY))
    return length


@jit
def _mass_outside(a: Floats, b: Floats, period: float, slack: float) -> float:
    """The mass of a outside b's support: b's range, or on a circle all but b's widest empty arc."""
    low, high = b[0, 0], b[len(b) - 1, 0]
    if period > 0.0:
        widest, end = period - (high - low), 0
        start = 0
        for row in range(1, len(b)):
            if b[row, 1] > b[row - 1, 1]:
                start = row
            elif b[row, 0] - b[start, 0] > widest:
                widest, end, low, high = b[row, 0] - b[start, 0], row, b[row, 0], b[start, 0]
        if end:
            return mass_below(a, low - slack) - mass_up_to(a, high + slack)
    return mass_below(a, low - slack) + (1.0 - mass_up_to(a, high + slack))
