"""Exact scores of two curves, and the rule for `similar`.

The difference of two curves is a straight line between their merged corners, so every integral has a closed
form and no grid is involved. Swapping the curves only negates it: scores are symmetric to the bit.

In these kernels a `period` of 0 means the real line, and a negative `epsilon` or `delta` means not given.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.curves import mass_below, mass_up_to
from densiflow.models.jit import kernel, vector_kernel

NOT_GIVEN = -1.0

KOLMOGOROV_1_PERCENT = 1.628
KUIPER_1_PERCENT = 2.001
ESTIMATOR_NOISE = 0.015
"""A gap between CDFs that estimation alone can cause, however many readings there are."""


@kernel
def score(a: Floats, b: Floats, period: float, scratch: Floats) -> tuple[float, float, float, float, float]:
    """Relative error, absolute error, Wasserstein-1, and how far a's CDF rises above and falls below b's.

    `scratch` is two rows of at least len(a) + len(b) + 1. With a period, both curves lie in [0, period].
    """
    values, gaps = scratch[0], scratch[1]
    corners = _subtract(a, b, values, gaps)
    level = 0.0
    if period > 0.0:
        values[corners], gaps[corners] = values[0] + period, 0.0
        corners += 1
        level = _median_gap(values, gaps, corners)
    absolute, wasserstein = _integrate(values, gaps, corners, level)
    rise = fall = 0.0
    for corner in range(corners):
        rise, fall = max(rise, gaps[corner]), max(fall, -gaps[corner])
    a_outside, b_outside = _mass_outside(a, b, period), _mass_outside(b, a, period)
    if min(a_outside, b_outside) >= 1.0:
        return 1.0, 2.0, wasserstein, rise, fall
    return min(abs(a_outside - b_outside), 1.0), min(absolute, 2.0), wasserstein, rise, fall


@kernel
def within_chance(rise: float, fall: float, size_a: float, size_b: float, period: float) -> bool:
    """Whether two samples of these sizes from one distribution could leave such gaps between their CDFs.

    rise + fall is the largest relative error over any interval (Kuiper's statistic), and the larger of the
    two is that over any half line (Kolmogorov's). Neither depends on the distribution's shape.
    """
    root = math.sqrt(size_a * size_b / (size_a + size_b))
    interval = KUIPER_1_PERCENT / (root + 0.155 + 0.24 / root)
    half_line = KOLMOGOROV_1_PERCENT / (root + 0.12 + 0.11 / root)
    both, larger, noise = rise + fall, max(rise, fall), ESTIMATOR_NOISE * ESTIMATOR_NOISE
    return both * both <= interval * interval + noise and (
        period > 0.0 or larger * larger <= half_line * half_line + noise
    )


@kernel
def is_similar(relative: float, absolute: float, by_chance: bool, epsilon: float, delta: float) -> bool:
    """The paper's rule. Without `delta`, the supports must overlap and the difference be `by_chance`."""
    alike = by_chance and relative < 1.0 - 1e-9 if delta < 0.0 else absolute <= delta
    return alike and (epsilon < 0.0 or relative <= epsilon)


def bound(given: float | None) -> float:
    """`epsilon` or `delta` as the kernels take it."""
    return NOT_GIVEN if given is None else float(given)


@kernel
def _subtract(a: Floats, b: Floats, values: Floats, gaps: Floats) -> int:
    """Write the corners of a - b. The merge does not branch, and unsigned rows need no wrapping."""
    one = np.uint64(1)
    i = j = corner = np.uint64(0)
    while i < np.uint64(len(a)) and j < np.uint64(len(b)):
        next_a, next_b = a[i, 0], b[j, 0]
        last_i, last_j = max(i, one) - one, max(j, one) - one
        value = min(next_a, next_b)
        span_a, span_b = next_a - a[last_i, 0], next_b - b[last_j, 0]
        mass_a = a[i, 1] - (a[i, 1] - a[last_i, 1]) * ((next_a - value) / (span_a if span_a > 0.0 else 1.0))
        mass_b = b[j, 1] - (b[j, 1] - b[last_j, 1]) * ((next_b - value) / (span_b if span_b > 0.0 else 1.0))
        values[corner], gaps[corner] = value, mass_a - mass_b
        i += np.uint64(next_a <= next_b)
        j += np.uint64(next_b <= next_a)
        corner += one
    for row in range(i, np.uint64(len(a))):
        values[corner], gaps[corner] = a[row, 0], a[row, 1] - 1.0
        corner += one
    for row in range(j, np.uint64(len(b))):
        values[corner], gaps[corner] = b[row, 0], 1.0 - b[row, 1]
        corner += one
    return int(np.int64(corner))


@vector_kernel
def _integrate(values: Floats, gaps: Floats, corners: int, level: float) -> tuple[float, float]:
    """The total variation of the gap, and the area between it and `level`."""
    variation = area = 0.0
    for k in range(corners - 1):
        left, right = gaps[k] - level, gaps[k + 1] - level
        height = abs(left) + abs(right)
        crossed = max(-left * right, 0.0) / max(height, 1e-300)
        variation += abs(gaps[k + 1] - gaps[k])
        area += (values[k + 1] - values[k]) * (0.5 * height - crossed)
    return variation, area


@kernel
def _median_gap(values: Floats, gaps: Floats, corners: int) -> float:
    """The level that the gap is above and below for at most half the circle: it minimises the area."""
    half = (values[corners - 1] - values[0]) / 2
    low = high = level = widest = 0.0
    for k in range(corners - 1):
        low, high = min(low, gaps[k]), max(high, gaps[k])
        if values[k + 1] - values[k] > widest:
            widest, level = values[k + 1] - values[k], gaps[k]
    enough = 1e-12 * half * (high - low)
    for _ in range(64):
        above = _length_beyond(values, gaps, corners, level, 1.0)
        below = _length_beyond(values, gaps, corners, level, -1.0)
        if (max(above, below) - half) * (high - low) <= enough:
            break
        low, high = (level, high) if above > below else (low, level)
        level = (low + high) / 2
    return level


@vector_kernel
def _length_beyond(values: Floats, gaps: Floats, corners: int, level: float, side: float) -> float:
    length = 0.0
    for k in range(corners - 1):
        reach = max(side * (gaps[k] - level), side * (gaps[k + 1] - level), 0.0)
        length += (values[k + 1] - values[k]) * (reach / max(abs(gaps[k + 1] - gaps[k]), reach, 1e-300))
    return length


@kernel
def _mass_outside(a: Floats, b: Floats, period: float) -> float:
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
            return mass_below(a, low) - mass_up_to(a, high)
    return mass_below(a, low) + (1.0 - mass_up_to(a, high))
