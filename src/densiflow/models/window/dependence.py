"""How many independent readings a window is worth, when each follows the one before.

Both figures are variance inflation factors: 1 for independent readings. Each counts only beyond what chance
gives, so that independent readings keep their full sample size.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.curves import quantiles_of
from densiflow.models.jit import jit
from densiflow.models.window.segments import (
    COUNT,
    HEADER,
    MEAN,
    SAMPLES,
    SQUARES,
    clusters_of,
    end_of,
    first_under,
    is_weighted,
    readings_at,
    readings_of,
)
from densiflow.models.window.summaries import LEVELS, QUANTILES

_STEP_SIGMAS, _BATCH_SIGMAS = 2.5, 4.0
"""Standard errors by which each figure must pass 1. The second one's distribution has a long tail."""
_LEAST_BATCHES = 5
"""Fewer sub-windows say too little of how their means vary."""


@jit
def _mean_difference(curve: Floats, period: float) -> float:
    """Gini's: the mean distance between two independent readings."""
    total = 0.0
    if period:
        quantiles = np.empty(QUANTILES)
        quantiles_of(curve, period, LEVELS, quantiles)
        for i in range(QUANTILES):
            for j in range(i):
                total += min(quantiles[i] - quantiles[j], period - (quantiles[i] - quantiles[j]))
        return 2 * total / QUANTILES**2
    for row in range(1, len(curve)):
        low, high = curve[row - 1, 1], curve[row, 1]
        total += (curve[row, 0] - curve[row - 1, 0]) * (
            low + high - (low * low + low * high + high * high) / 1.5
        )
    return total


@jit
def _inflation(correlation: float, count: float) -> float:
    """Of the mean of an AR(1) process, but never so much that less than one reading is left."""
    return min((1 + correlation) / max(1 - correlation, 1 / count), count)


@jit
def step_inflation(curve: Floats, period: float, roughness: float, count: float) -> float:
    """From the mean step between consecutive readings, which is √(1 - ρ) times their mean difference."""
    apart = _mean_difference(curve, period)
    if not apart > 0:
        return 1.0
    correlation = 1 - (roughness / apart) ** 2
    if correlation <= _STEP_SIGMAS / math.sqrt(count):
        return 1.0
    # A window is measured against its own mean, which hides (1 + 3ρ) / n of the correlation.
    return _inflation(correlation + (1 + 3 * correlation) / count, count)


@jit
def _count_and_mean(block: Floats, at: int, origin: float) -> tuple[float, float]:
    """Of a settled segment, with the mean measured from `origin`."""
    if clusters_of(block, at):
        return block[at + HEADER + COUNT], block[at + HEADER + MEAN] - origin
    first, pairs, count, total = readings_at(block, at), is_weighted(block, at), 0.0, 0.0
    for i in range(readings_of(block, at)):
        value, weight = (block[first + 2 * i], block[first + 2 * i + 1]) if pairs else (block[first + i], 1.0)
        count, total = count + weight, total + weight * (value - origin)
    return count, total / count


@jit
def batch_inflation(block: Floats, size: int, ring: int, moments: Floats, scale: float) -> float:
    """From how much the sub-windows' means vary. It shows a slow swing under noise, which steps do not.

    `scale` turns weights into readings.
    """
    at, batches, squares, products, before = first_under(block, ring), 0, 0.0, 0.0, 0.0
    while at < size:
        count, mean = _count_and_mean(block, at, moments[MEAN])
        scaled = mean * math.sqrt(count)
        batches, squares, products, before = (
            batches + 1,
            squares + scaled * scaled,
            products + scaled * before,
            scaled,
        )
        at = end_of(block, at)
    if batches < _LEAST_BATCHES or not moments[SQUARES] > 0:
        return 1.0
    ratio = scale * squares / (batches - 1) / (moments[SQUARES] / moments[COUNT])
    if ratio < 1 + _BATCH_SIGMAS * math.sqrt(2 / (batches - 1)):
        return 1.0
    return float(
        min(ratio * _inflation(max(products / squares, 0.0), float(batches)), scale * moments[COUNT])
    )


@jit
def held_samples(block: Floats, size: int, ring: int, moments: Floats) -> float:
    """Kish's effective size of a window that is weighed by time. A value that holds on is one sample."""
    at, squares, before, held = first_under(block, ring), 0.0, math.nan, 0.0
    while at < size:
        first, pairs = readings_at(block, at), is_weighted(block, at)
        if clusters_of(block, at):
            squares += block[at + HEADER + COUNT] ** 2 / block[at + HEADER + SAMPLES]
        for i in range(readings_of(block, at)):
            value, weight = (
                (block[first + 2 * i], block[first + 2 * i + 1]) if pairs else (block[first + i], 1.0)
            )
            if value != before:
                squares, held = squares + held * held, 0.0
            before, held = value, held + weight
        at = end_of(block, at)
    return float(moments[COUNT] ** 2 / (squares + held * held))
