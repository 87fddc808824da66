"""Small summaries of sub-windows, the positions at which two streams are aligned."""

import math
from statistics import NormalDist
from typing import Annotated

import numpy as np

from densiflow.models.arrays import Floats, Floats32
from densiflow.models.density.curves import quantiles_of
from densiflow.models.density.quadruples import Cluster
from densiflow.models.jit import jit
from densiflow.models.structured import Float32, Record, Rows, dtype_of

QUANTILES = 16
LEVELS = (np.arange(QUANTILES) + 0.5) / QUANTILES


class SubWindow(Record):
    index: int
    centre: float  # the ninth quantile
    size: Float32  # in samples
    stddev: Float32
    mean: Float32  # from the centre; with a period, the circular one
    offsets: Annotated[Floats32, "<f4", (QUANTILES,)]  # of the quantiles at LEVELS, from the centre


SUB_WINDOW = dtype_of(SubWindow)
OFFSET_ERROR = 2.0**-23
"""Of an offset, relative to its size."""

_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


@jit
def set_quantiles(summary: SubWindow, quantiles: Floats) -> None:
    summary.centre = quantiles[QUANTILES // 2]
    for k in range(QUANTILES):
        summary.offsets[k] = quantiles[k] - summary.centre


@jit
def quantile(summary: SubWindow, k: int) -> float:
    return float(summary.centre + np.float64(summary.offsets[k]))


@jit
def summarise_single(row: Floats, scale: float, summary: SubWindow) -> None:
    """From a (count, mean, variance) of the `single` estimator. `scale` turns a count into samples."""
    stddev = math.sqrt(row[2])
    summary.size, summary.stddev = row[0] * scale, stddev
    summary.centre = row[1] + stddev * _NORMAL_QUANTILES[QUANTILES // 2]
    summary.mean = row[1] - summary.centre
    for k in range(QUANTILES):
        summary.offsets[k] = stddev * (_NORMAL_QUANTILES[k] - _NORMAL_QUANTILES[QUANTILES // 2])


@jit
def summarise(quadruples: Rows[Cluster], period: float, scale: float, summary: SubWindow) -> None:
    """Each cluster, in order of means, is drawn as a uniform of its variance that stops at its neighbours."""
    clusters = len(quadruples)
    curve, quantiles = np.empty((2 * clusters, 2)), np.empty(QUANTILES)
    total = first = second = east = north = 0.0
    low, middle = -math.inf, quadruples[clusters // 2].mean
    for k in range(clusters):
        mean, count, spread = (
            quadruples[k].mean,
            quadruples[k].count,
            np.float64(quadruples[k].spread),
        )
        reach = math.sqrt(3.0) * spread
        curve[2 * k, 0], curve[2 * k, 1] = max(mean - reach, low), total
        total += count
        low = min(mean + reach, quadruples[k + 1].mean if k + 1 < clusters else math.inf)
        curve[2 * k + 1, 0], curve[2 * k + 1, 1] = low, total
        first += count * (mean - middle)
        second += count * ((mean - middle) * (mean - middle) + spread * spread)
        if period:
            east += count * math.cos(math.tau * mean / period)
            north += count * math.sin(math.tau * mean / period)
    for corner in range(2 * clusters):
        curve[corner, 1] /= total
    summary.size = total * scale
    summary.stddev = math.sqrt(max(second / total - (first / total) * (first / total), 0.0))
    quantiles_of(curve, 0.0, LEVELS, quantiles)
    set_quantiles(summary, quantiles)
    if period:
        summary.mean = math.atan2(north, east) / math.tau * period - summary.centre
    else:
        summary.mean = middle - summary.centre + first / total
