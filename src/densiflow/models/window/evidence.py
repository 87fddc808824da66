"""What the alerts are told of each sub-window, once, when it has ended."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.quadruples import Cluster
from densiflow.models.jit import jit
from densiflow.models.structured import Float32, Int32, Record, Rows, dtype_of
from densiflow.models.window.segments import (
    COUNT,
    HEADER,
    HIGH,
    LOW,
    MEAN,
    SQUARES,
    STEPS,
    age_of,
    clusters_of,
    end_of,
    first_under,
    quadruples_in,
)
from densiflow.models.window.sensor_arrays import Head, ProfileRow


class Evidence(Record):
    index: int
    mean: float  # with a period, the circular one
    next: Int32  # how many sub-windows later the next reading came
    count: Float32  # of readings; 0 if a value only held
    stddev: Float32
    low: Float32  # from the mean, as is the next
    high: Float32
    noise: Float32  # the mean absolute step from the reading before
    grain: Float32  # the least distance between two of its values; 0 if it has only one


EVIDENCE = dtype_of(Evidence)
_FARTHEST = 2**31 - 1


@jit
def offset_of(value: float, centre: float, period: float) -> float:
    """With a period, the shorter way round."""
    return (value - centre + period / 2) % period - period / 2 if period else value - centre


@jit
def _mean_of(quadruples: Rows[Cluster], period: float) -> float:
    origin, count, first, second = quadruples[0].mean, 0.0, 0.0, 0.0
    for quadruple in quadruples:
        weight, offset = quadruple.count, quadruple.mean - origin
        count += weight
        first += weight * (math.sin(math.tau * offset / period) if period else offset)
        second += weight * math.cos(math.tau * offset / period) if period else 0.0
    return float(origin + (math.atan2(first, second) / math.tau * period if period else first / count))


@jit
def _describe(quadruples: Rows[Cluster], period: float, evidence: Evidence) -> None:
    mean = evidence.mean = _mean_of(quadruples, period)
    count = square = low = high = 0.0
    grain = math.inf
    for k in range(len(quadruples)):
        weight, offset = quadruples[k].count, offset_of(quadruples[k].mean, mean, period)
        count += weight
        square += weight * (offset * offset + np.float64(quadruples[k].spread) ** 2)
        low, high = min(low, offset), max(high, offset)
        grain = min(grain, quadruples[k].mean - quadruples[k - 1].mean) if k else grain
    stddev = math.sqrt(square / count)
    evidence.count, evidence.stddev, evidence.low, evidence.high = count, stddev, low, high
    evidence.grain = grain if len(quadruples) > 1 else 0.0


@jit
def _describe_single(moments: Floats, period: float, evidence: Evidence) -> None:
    """The `single` estimator keeps nothing of a sub-window's shape."""
    for_angles = math.atan2(moments[SQUARES], moments[MEAN]) / math.tau * period
    evidence.mean, evidence.count = for_angles if period else moments[MEAN], moments[COUNT]
    evidence.stddev = 0.0 if period else math.sqrt(moments[SQUARES] / moments[COUNT])
    evidence.low = evidence.high = evidence.grain = 0.0


@jit
def gather_evidence(block: Floats, head: Head, profile: ProfileRow, found: Rows[Evidence]) -> int:
    """Of the sub-windows that a settled copy's round has ended, oldest first. Returns how many."""
    at, made, period = first_under(block, profile.ring), 0, profile.period
    while at < head.size:
        index, end = head.open - age_of(block, at), end_of(block, at)
        if head.reported_to <= index < head.closed_by:
            evidence, moments = found[made], block[at + HEADER :]
            if profile.single:
                _describe_single(moments, period, evidence)
            else:
                _describe(quadruples_in(block, at), period, evidence)
            if clusters_of(block, at) and not period:
                evidence.low = moments[LOW] - evidence.mean
                evidence.high = moments[HIGH] - evidence.mean
            following = head.open - age_of(block, end) if end < head.size else head.closed_by
            evidence.index, evidence.next = index, min(following - index, _FARTHEST)
            evidence.noise = block[at + STEPS] / evidence.count
            if head.by_time:
                evidence.count, evidence.noise = block[at + STEPS], 0.0
            made += 1
        at = end
    return made
