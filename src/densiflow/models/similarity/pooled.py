"""The readings of many peers taken together.

A density drawn from a few readings is smoother than they are, and in a mixture of many that error stays while
chance averages out. So a peer whose sub-windows are small enough for their summaries to list every reading
gives those in place of its density.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.density.digits import rounded
from densiflow.models.density.pooling import GOLDEN, pool
from densiflow.models.density.sorting import sort_and_count
from densiflow.models.jit import jit
from densiflow.models.ragged import Ragged, peek, select_rows
from densiflow.models.similarity.traits import Peers, Traits
from densiflow.models.structured import Rows
from densiflow.models.window.summaries import OFFSET_ERROR, QUANTILES, SubWindow, quantile

_READINGS_A_DRAW = 32
"""Of more readings than this many times the draws, an even sample is taken."""
_SAFE_DIGIT = 20 * OFFSET_ERROR
"""Rounding to this share of an offset undoes its 32 bits, so that equal readings are equal again."""


@jit
def set_weights(traits: Rows[Traits]) -> None:
    """By readings. Windows that are weighed by time share theirs equally, however often each reports."""
    windows = readings = 0.0
    for own in traits:
        windows, readings = windows + own.timed_weight, readings + own.timed_weight * own.count
    for own in traits:
        own.weight = readings / windows if own.timed_weight else own.count


@jit
def pooled_curve(peers: Peers, rows: Ints, draws: int, smooth: bool | np.bool_) -> Floats:
    """The curve of those peers' readings; if `smooth`, of their densities alone."""
    drawn, listed, weights = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), np.empty(len(rows))
    others, lists, count = 0, 0, 0.0
    for row in rows:
        if not smooth and _lists_readings(peek(peers.summaries, row), peers.traits[row]):
            listed[lists], lists, count = row, lists + 1, count + peers.traits[row].weight
        else:
            drawn[others], weights[others], others = row, peers.traits[row].weight, others + 1
    curves = select_rows(peers.curves, drawn[:others])
    if lists:
        steps = _steps(_readings(peers.summaries, listed[:lists], count, draws * _READINGS_A_DRAW))
        if not others:
            return steps
        curves.append(steps)
        weights[others] = count
    return pool(curves, weights[: len(curves)], draws)


@jit
def _lists_readings(summaries: Rows[SubWindow], traits: Traits) -> bool:
    total, whole = 0.0, traits.timed_weight == 0
    for summary in summaries:
        total += summary.size
        whole &= summary.size <= QUANTILES and summary.size == math.floor(summary.size)
        if not whole:
            break
    return bool(whole and total == traits.count)


@jit
def _readings(summaries: Ragged[Rows[SubWindow]], rows: Ints, count: float, most: int) -> Floats:
    """All `count` of them, or one from each of `most` equal runs."""
    readings = np.empty(min(int(count), most))
    stride, taken, passed, wanted = count / len(readings), 0, 0, 0
    for row in rows:
        for summary in peek(summaries, row):
            size = int(summary.size)
            while wanted < passed + size and taken < len(readings):
                readings[taken] = _reading(summary, (2 * (wanted - passed) + 1) * QUANTILES // (2 * size))
                taken += 1
                wanted = min(int((taken + taken * GOLDEN % 1.0) * stride), int(count) - 1)
            passed += size
    return readings


@jit
def _reading(summary: SubWindow, k: int) -> float:
    return rounded(quantile(summary, k), abs(summary.offsets[k]) * _SAFE_DIGIT) + 0.0


@jit
def _steps(readings: Floats) -> Floats:
    """Their curve."""
    values, counts = sort_and_count(readings, readings[:0])
    curve, below = np.empty((2 * len(values), 2)), 0.0
    for i in range(len(values)):
        curve[2 * i, 0], curve[2 * i, 1], below = values[i], below / len(readings), below + counts[i]
        curve[2 * i + 1, 0], curve[2 * i + 1, 1] = values[i], below / len(readings)
    return curve


@jit
def pooled_moments(peers: Peers, rows: Ints) -> tuple[float, float]:
    """The mean and standard deviation of those peers' readings, on the line."""
    total = mean = squares = 0.0
    for row in rows:
        own = peers.traits[row]
        weight, step = own.weight, own.mean - mean
        mean += step * (weight / (total + weight))
        squares += weight * (own.stddev**2 + step * step * total / (total + weight))
        total += weight
    return mean, math.sqrt(squares / total)
