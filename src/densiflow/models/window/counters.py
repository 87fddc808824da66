"""A running total's rate.

A fall is a reset, a wrap or another meter, and the rise across it is unknown. So is a leap, which is
another meter with a higher total, and so is the return from a false low reading: a rise past the total before
the fall, faster than any so far. None has a rate, and the next starts from it.
"""

import math

from densiflow.models.density.digits import rounded
from densiflow.models.jit import jit
from densiflow.models.limits import MAGNITUDE
from densiflow.models.window.sensor_arrays import Head

_LEAP, _KNOWN_RISES = 50.0, 3
"""A leap is this many times the highest rate so far, once there have been so many."""
_DOUBT = 4.0
"""Each leap raises that highest rate by this factor, so that real bursts come to be believed."""
_DIGITS = 1e-14
"""Of a total. The rest of a difference is rounding."""


@jit
def rate_of(head: Head, time: float, total: float) -> float:
    """Per second, since the reading before. NaN if there is none to tell."""
    if head.metered and time <= head.metered_s:
        return math.nan
    known, before, seconds, leapt = head.metered, head.meter, time - head.metered_s, head.leapt
    head.metered, head.meter, head.metered_s, head.leapt = 1, total, time, 0
    if not known:
        return math.nan
    if total < before:
        head.fell_from = before
        return math.nan
    rate = min(rounded(total - before, abs(total) * _DIGITS) / seconds, MAGNITUDE)
    if head.fell_from and before < head.fell_from <= total and rate > head.peak_rate:
        return math.nan
    sure, leaps = head.rises >= _KNOWN_RISES, rate > _LEAP * head.peak_rate
    if leaps and sure and not leapt:
        head.leapt, head.peak_rate = 1, _DOUBT * head.peak_rate
        return math.nan
    head.peak_rate, head.rises = max(rate, head.peak_rate), head.rises + (rate > 0 and not sure)
    return float(rate)
