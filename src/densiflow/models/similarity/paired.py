"""Two sensors' means over the same stretches of time, taken as pairs.

Sensors that move together share their luck: a cloudy day lowers both. Their difference then varies far less
than either does, and shows what the two densities alone cannot. The test is Bradley and Blackwood's (1989):
the differences are regressed on the levels, and the line is zero only if means and variances are equal.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import TINY, Floats
from densiflow.models.jit import jit
from densiflow.models.structured import Rows
from densiflow.models.window.summaries import SubWindow

_LEAST_SHARED = 3
"""Two points always lie on a line."""
_TOGETHER = 2.0
"""Standard errors by which the correlation must pass 0 for two sensors to move together."""
_FALSE_ALARMS = 0.01
"""The level of the test."""


class Paired(NamedTuple):
    offset: float
    """The second sensor's means less the first's, on average. NaN if there are none."""
    correlation: float
    """Pearson's r. NaN for too few means, or if either sensor's are all equal."""
    margin: float
    """The difference that chance allows in one stretch. It is infinite unless the two move together."""
    worth: float
    """How many independent stretches there are."""
    differ: bool


@jit
def turned(angle: float, period: float) -> float:
    """Within half a turn of 0, if there is a period."""
    return angle - period * np.rint(angle / period) if period else angle


@jit
def independent_count(count: float, measured: float) -> float:
    """What so many values of an AR(1) process are worth, from their measured correlation at lag 1."""
    # Measuring against their own mean hides (1 + 3ρ) / n of the correlation.
    return _deflated(count, measured + (1 + 3 * measured) / count)


@jit
def _deflated(count: float, correlation: float) -> float:
    correlation = min(max(correlation, 0.0), 1.0)
    return max(count * (1 - correlation) / (1 + correlation), 1.0)


@jit
def paired_sub_windows(a: Rows[SubWindow], b: Rows[SubWindow], period: float, scratch: Floats) -> Paired:
    """Of the sub-windows in both summaries. `scratch` is two rows that are as long as either."""
    i = j = shared = 0
    while i < len(a) and j < len(b):
        index_a, index_b = a[i].index, b[j].index
        if index_a == index_b:
            scratch[0, shared] = a[i].centre + a[i].mean
            scratch[1, shared] = b[j].centre + b[j].mean
            shared += 1
        i += index_a <= index_b
        j += index_b <= index_a
    return paired_means(scratch[0, :shared], scratch[1, :shared], period)


@jit
def paired_means(x: Floats, y: Floats, period: float) -> Paired:
    """Of means in order of time, which it overwrites."""
    count = len(x)
    if not count:
        return Paired(math.nan, math.nan, math.inf, 1.0, False)
    offset = _mean_difference(x, y, period)
    xx, yy, xy = _centre(x, period), _centre(y, period), _products(x, y)
    if count < _LEAST_SHARED or not (xx > 0 and yy > 0):
        return Paired(offset, math.nan, math.inf, 1.0, False)
    correlation = min(max(xy / (math.sqrt(xx) * math.sqrt(yy)), -1.0), 1.0)
    if (
        correlation <= 0
        or not _move_together(correlation, count, _lagged(x) / xx, _lagged(y) / yy)
        or _rests_on_one(x, y)
    ):
        return Paired(offset, correlation, math.inf, 1.0, False)

    slope = (yy - xx) / (xx + yy + 2 * xy)
    for k in range(count):
        x[k] = (y[k] - x[k]) - slope * (x[k] + y[k])
    squares = _products(x, x)
    worth = independent_count(count, _lagged(x) / max(squares, TINY))
    freedom = max(worth - 1, 1.0)
    critical = freedom * (_FALSE_ALARMS ** (-2 / freedom) - 1)  # Twice the quantile of F(2, freedom).
    margin = math.sqrt(critical * squares / (count - 2))
    fitted = math.sqrt(offset * offset + slope * (yy - xx) / count)
    return Paired(offset, correlation, margin, worth, fitted * math.sqrt(worth) > margin)


@jit
def _move_together(correlation: float, count: int, measured_x: float, measured_y: float) -> bool:
    """Two slow series often correlate by chance. Bartlett's formula allows for that, from the correlation
    of each at lag 1."""
    freedom = _deflated(count, measured_x * measured_y) - 2
    return correlation * correlation * max(freedom, 1.0) > _TOGETHER**2 * (1 - correlation * correlation)


@jit
def _rests_on_one(x: Floats, y: Floats) -> bool:
    """Whether centred means cease to move together without the stretch that adds most to their correlation.

    Two unrelated sensors with heavy tails often have their wildest readings in the same stretch.
    """
    count, most, top = len(x), -math.inf, 0
    for k in range(count):
        if x[k] * y[k] > most:
            most, top = x[k] * y[k], k
    mean_x, mean_y = -x[top] / (count - 1), -y[top] / (count - 1)
    xx = yy = xy = 0.0
    for k in range(count):
        if k != top:
            u, v = x[k] - mean_x, y[k] - mean_y
            xx, yy, xy = xx + u * u, yy + v * v, xy + u * v
    return not (xy > 0 and _move_together(xy / (math.sqrt(xx) * math.sqrt(yy)), count - 1, 0.0, 0.0))


@jit
def _mean_difference(x: Floats, y: Floats, period: float) -> float:
    """Pair by pair, since angles that go all round the circle have no mean of their own."""
    first, total = y[0] - x[0], 0.0
    for k in range(len(x)):
        total += turned(y[k] - x[k] - first, period)
    return turned(first + total / len(x), period)


@jit
def _centre(values: Floats, period: float) -> float:
    """Take their mean from them. Returns the sum of their squares."""
    first, total = values[0], 0.0
    for k in range(len(values)):
        values[k] = turned(values[k] - first, period)
        total += values[k]
    mean = total / len(values)
    for k in range(len(values)):
        values[k] -= mean
    return _products(values, values)


@jit
def _lagged(values: Floats) -> float:
    return _products(values[1:], values)


@partial(jit, fastmath={"reassoc"})
def _products(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
