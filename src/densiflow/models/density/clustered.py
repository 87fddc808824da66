"""The default estimator: a density from the clustered quadruples of a window's sub-windows.

Pool the clusters; take out the atoms; cut the rest at gaps; count each stretch into cells; smooth them;
place the published edges where the smooth density changes. No step has a scale of its own.
"""

import math

import numpy as np

from densiflow.models import lanes
from densiflow.models.arrays import TINY, TRACE, Floats, Ints
from densiflow.models.density.atoms import COUNT, MEAN, SPREAD, TILT, separate
from densiflow.models.density.distribution import MAX_BINS
from densiflow.models.density.histogram import coarsen, deposit, stretches
from densiflow.models.density.quadruples import Cluster
from densiflow.models.density.smoothing import smooth
from densiflow.models.jit import jit, plain
from densiflow.models.lanes import sum_of
from densiflow.models.scratch import Scratch, floats, table
from densiflow.models.structured import Rows

_DETAIL = 20_000.0
"""More readings than this add no detail: the clusters' own width is then the limit."""
_RAW_CELLS = 300.0
_SLOPED = 30.5
"""A cluster of more readings is drawn with a slope. For fewer, the slope would be mostly noise."""
_TUBE = 0.011
"""From 1,000 readings on, smoothing moves the CDF by no more than this."""
_TUBE_READINGS = 1000
"""With fewer readings the raw CDF is itself that uncertain, so the tube widens in proportion."""
_TOUCHING = 3.01
"""Clusters touch if their means are within this many times the sum of their spreads."""
_STRETCH_POWER = 0.6
"""A stretch's share of the cells is this power of its share of the readings: light ones keep a shape."""
_CELLS, _CELLS_POWER = 3.5, 0.4
"""n readings are smoothed in _CELLS × n^_CELLS_POWER cells: a few to the best bandwidth at each size."""
_BINS, _BINS_POWER, _BINS_READINGS = 4.2, 0.3, 10_000.0
"""The same for the published bins, so that drawing adds little to the error; it stops growing at this n."""
_TWO_ULPS = 4e-16
"""The least reach of a cluster, beside its mean: less would round to no width."""
_STEEPEST = 1e9
"""Bounds the ratio of two neighbouring densities, so that its logarithm is finite."""

# The columns of a curve, whose rows are the cells of all stretches and the gaps between them.
_RIGHT, _MASS, _TILT, _NEED = range(4)


@jit
def clustered_density(
    pool: Floats, order: Ints, low: float, high: float, total: float, scratch: Scratch
) -> tuple[Floats, Floats, Floats, Floats]:
    """The edges, masses, atom values and atom masses of a window with at least two distinct values.

    `pool` has the clusters of all its sub-windows, `order` sorts them by mean, and `total` is the sum of
    their counts. `low` and `high` are its least and greatest value.
    """
    atom_values, atom_masses, rest, size, step = separate(pool, order, scratch)
    for i in range(len(atom_masses)):
        atom_masses[i] /= total
    if size == 0:
        return atom_values[:1], atom_values[:0], atom_values, atom_masses
    curve, stretch_count = _curve(rest, size, step, low, high, total, scratch)
    edges, mass = _bins(curve, stretch_count, total, scratch)
    return edges, mass, atom_values, atom_masses


@jit
def _tilt(quadruples: Rows[Cluster], slot: int) -> float:
    """How a cluster's density slopes, from -1 to 1, judged by those that touch it in its sub-window."""
    own = quadruples[slot]
    rise = run = 0.0
    for other in range(max(slot - 1, 0), min(slot + 2, len(quadruples))):
        beside, distance = quadruples[other], quadruples[other].mean - own.mean
        if beside.spread > 0 and 0 < abs(distance) < _TOUCHING * (own.spread + beside.spread):
            ratio = np.float64(beside.count) * own.spread / (np.float64(own.count) * beside.spread)
            rise += math.log(ratio) if distance > 0 else -math.log(ratio)
            run += abs(distance)
    return float(min(max(rise / run * own.spread * math.sqrt(3), -1.0), 1.0)) if run else 0.0


@jit
def pool_clusters(
    pool: Floats, size: int, quadruples: Rows[Cluster], scale: float, low: float, high: float
) -> int:
    """Add a sub-window's clusters to the first `size` of a pool. `scale` turns their counts into samples."""
    for slot in range(len(quadruples)):
        count, spread = scale * quadruples[slot].count, quadruples[slot].spread
        pool[MEAN, size] = min(max(quadruples[slot].mean, low), high)
        pool[COUNT, size], pool[SPREAD, size] = count, spread
        pool[TILT, size] = _tilt(quadruples, slot) if count > _SLOPED and spread > 0 else 0.0
        size += 1
    return size


@jit
def _curve(
    pool: Floats, size: int, step: float, low: float, high: float, total: float, scratch: Scratch
) -> tuple[Floats, int]:
    """The smooth cells of the pool's first `size` clusters, and the number of stretches that they form."""
    means, counts = pool[MEAN, :size], pool[COUNT, :size]
    lows, highs = floats(scratch, size), floats(scratch, size)
    continuous = sum_of(counts)
    for i in range(0, size, lanes.WIDTH):
        mean, tilt = lanes.load(means, i, 0.0), lanes.load(pool[TILT, :size], i, 0.0)
        # As wide as a uniform of that spread, unless so few readings cannot lie so far from their mean.
        squared = lanes.least(lanes.greatest(lanes.load(counts, i, 0.0) - 1, 1.0), 3.0)
        reach = lanes.load(pool[SPREAD, :size], i, 0.0) * lanes.root(squared)
        reach = lanes.greatest(lanes.greatest(reach, step / 2), _TWO_ULPS * abs(mean) + TINY)
        reach = reach / lanes.root(1 - tilt * tilt * (1 / 3))
        lanes.store(lows, i, lanes.greatest(mean - reach * (1 + tilt * (1 / 3)), low))
        lanes.store(highs, i, lanes.least(mean + reach * (1 - tilt * (1 / 3)), high))

    starts, lefts, rights = stretches(counts, lows, highs, scratch)
    curve, rows = table(scratch, size + 2 * len(starts), plain(4)), plain(0)
    for stretch in range(len(starts) - 1):
        a, b, left = starts[stretch], starts[stretch + 1], lefts[stretch]
        count = sum_of(counts[a:b])
        share = (count / continuous) ** _STRETCH_POWER
        edges, held = deposit(
            means[a:b], counts[a:b], lows[a:b], highs[a:b], left, rights[stretch], _RAW_CELLS * share, scratch
        )
        wanted = _CELLS * min(continuous, _DETAIL) ** _CELLS_POWER * share
        cells = coarsen(edges, held, max(min(wanted, count / 2), 1.0), scratch)
        curve[rows, _RIGHT], curve[rows, _MASS], curve[rows, _NEED] = left, 0.0, 0.0
        edges, held = edges[: cells + 1], held[:cells]
        expected = smooth(edges, held, min(_DETAIL / continuous, 1.0), scratch)
        _trace(edges, held, expected, total, curve[rows + 1 :])
        rows += cells + 1
    return curve[:rows], len(starts) - 1


@jit
def _trace(edges: Floats, counts: Floats, expected: Floats, total: float, curve: Floats) -> None:
    """Write the smoothed cells of one stretch to the first rows of `curve`, held near their raw counts.

    A cell's density runs from 1 - tilt to 1 + tilt times its mean. Its need is the root of mass × change in
    log-density: bins of equal need give the least L1 error.
    """
    size = len(counts)
    count = fitted = 0.0
    for j in range(size):
        count += counts[j]
        fitted += expected[j]
    tube = _TUBE * max(_TUBE_READINGS / total, 1.0)
    raw_cdf = smooth_cdf = cdf = rise_before = 0.0
    for j in range(size):
        raw_cdf += counts[j] / total
        smooth_cdf += expected[j] / fitted * count / total
        mass = max(min(max(smooth_cdf, raw_cdf - tube), raw_cdf + tube) - cdf, 0.0)
        cdf += mass
        width, rise = edges[j + 1] - edges[j], rise_before
        if j + 1 < size:
            next_width = edges[j + 2] - edges[j + 1]
            rise = math.log(
                min(max(expected[j + 1] / expected[j] * (width / next_width), 1 / _STEEPEST), _STEEPEST)
            )
            rise_after = rise * 2 * (next_width / (width + next_width))
            rise *= 2 * (width / (width + next_width))
        if j == 0:
            rise_before = rise
        curve[j, _RIGHT], curve[j, _MASS] = edges[j + 1], mass
        curve[j, _TILT] = min(max((rise_before + rise) / 4, -1.0), 1.0)
        curve[j, _NEED] = math.sqrt(mass * (abs(rise_before) + abs(rise)) / 2) + mass / 2 + TRACE
        if j + 1 < size:
            rise_before = rise_after


@jit
def _bins(curve: Floats, stretch_count: int, total: float, scratch: Scratch) -> tuple[Floats, Floats]:
    """Cut each stretch into bins of equal need. A row without need is a gap, and opens the next stretch."""
    all_need = 0.0
    for row in range(len(curve)):
        all_need += curve[row, _NEED]
    budget = _BINS * min(total, _BINS_READINGS) ** _BINS_POWER * math.sqrt(all_need)
    budget = min(budget, MAX_BINS - 2.0 * stretch_count)
    edges, masses = floats(scratch, plain(MAX_BINS + 1)), floats(scratch, plain(MAX_BINS))
    edges[0], bins, first = curve[0, _RIGHT], 0, 1
    while first < len(curve):
        stop, need = first, 0.0
        while stop < len(curve) and curve[stop, _NEED] > 0:
            need += curve[stop, _NEED]
            stop += 1
        end, quota = curve[stop - 1, _RIGHT], need / (1 + int(need / all_need * budget))
        passed, due, mass = 0.0, quota, 0.0
        for row in range(first, stop):
            left, done = curve[row - 1, _RIGHT], 0.0
            width = curve[row, _RIGHT] - left
            while due < min(passed + curve[row, _NEED], need - quota / 2):
                edge = left + (due - passed) / curve[row, _NEED] * width
                due += quota
                if edges[bins] < edge < end:
                    share = min((edge - left) / width, 1.0)
                    share += curve[row, _TILT] * share * (share - 1)
                    masses[bins], edges[bins + 1] = max(mass + curve[row, _MASS] * (share - done), 0.0), edge
                    bins, done, mass = bins + 1, share, 0.0
            mass += curve[row, _MASS] * (1 - done)
            passed += curve[row, _NEED]
        masses[bins], edges[bins + 1] = mass, end
        bins += 1
        if stop < len(curve):
            masses[bins], edges[bins + 1] = 0.0, curve[stop, _RIGHT]
            bins += 1
        first = stop + 1
    return edges[: bins + 1], masses[:bins]
