"""The exact figures of a settled window."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.digits import rounded
from densiflow.models.jit import jit, plain
from densiflow.models.scratch import Scratch, floats
from densiflow.models.window.segments import (
    COUNT,
    HEADER,
    HIGH,
    LOW,
    MEAN,
    MOMENTS,
    SQUARES,
    STEPS,
    add_moments,
    clusters_of,
    end_of,
    first_under,
    is_weighted,
    merge_moments,
    readings_at,
    readings_of,
)
from densiflow.models.window.sensor_arrays import ProfileRow

_LEAST_RESULTANT = 1e-16
"""Angles that cancel exactly would have an infinite standard deviation."""
_INTERPOLATION_PARTS = 1e6
"""An interpolated quantile is rounded to one part in this many of the gap that it lies in."""


@jit
def loose_readings(block: Floats, size: int, ring: int, scratch: Scratch) -> tuple[Floats, Floats]:
    """The values and weights of a window's readings outside its clusters. No weights means that each is 1."""
    values, weights = floats(scratch, size), floats(scratch, size)
    at, found, weighted = first_under(block, ring), 0, 0
    while at < size:
        first, count = readings_at(block, at), readings_of(block, at)
        if is_weighted(block, at):
            for i in range(weighted, found):
                weights[i] = 1.0
            for i in range(count):
                values[found + i], weights[found + i] = block[first + 2 * i], block[first + 2 * i + 1]
            weighted = found + count
        else:
            for i in range(count):
                values[np.uint64(found + i)] = block[np.uint64(first + i)]
        found, at = found + count, end_of(block, at)
    for i in range(weighted, found if weighted else 0):
        weights[i] = 1.0
    return values[:found], weights[: found if weighted else 0]


@jit
def pool_readings(
    block: Floats, size: int, profile: ProfileRow, scratch: Scratch
) -> tuple[Floats, float, int, Floats, Floats]:
    """The window's moments, its summed steps and its number of clusters; then its `loose_readings`."""
    moments = floats(scratch, plain(MOMENTS))
    for i in range(MOMENTS):
        moments[i] = 0.0
    at, steps, clusters = first_under(block, profile.ring), 0.0, 0
    while at < size:
        steps += block[at + STEPS]
        clusters += clusters_of(block, at)
        if clusters_of(block, at):
            merge_moments(moments, block[at + HEADER :], profile.period)
        at = end_of(block, at)
    values, weights = loose_readings(block, size, profile.ring, scratch)
    if len(values):
        add_moments(moments, values, weights, profile.period)
    return moments, steps, clusters, values, weights


@jit
def mean_and_stddev(moments: Floats, period: float) -> tuple[float, float]:
    low, high, count = moments[LOW], moments[HIGH], moments[COUNT]
    if low == high:
        return low, 0.0
    if not period:
        return min(max(moments[MEAN], low), high), math.sqrt(moments[SQUARES] / count)
    radian = period / (2 * math.pi)
    length = min(max(math.hypot(moments[MEAN], moments[SQUARES]) / count, _LEAST_RESULTANT), 1.0)
    mean = math.atan2(moments[SQUARES], moments[MEAN]) * radian % period
    return mean if mean < period else 0.0, math.sqrt(2 * math.log(1 / length)) * radian


@jit
def exact_quantiles(
    distinct: Floats, counts: Floats, total: float, mean: float, period: float, levels: Floats, found: Floats
) -> None:
    """As numpy's: between two readings, on the line that joins them. A circle is cut opposite its mean."""
    first, size = 0, len(distinct)
    while period and first < size and distinct[first] <= (mean + period / 2) % period:
        first += 1
    place, reached = first, counts[first % size]
    for k in range(len(levels)):
        rank = levels[k] * (total - 1)
        while reached <= math.floor(rank):
            place += 1
            reached += counts[place % size]
        found[k], share = distinct[place % size], rank - (reached - 1)
        if share > 0:
            gap = distinct[(place + 1) % size] - found[k]
            gap += period if gap < 0 else 0.0
            value = found[k] + share * gap
            found[k] = rounded(value % period if period else value, gap / _INTERPOLATION_PARTS)
