"""The default estimator: a density from the clustered quadruples of a window's sub-windows.

Pool the clusters; take out the atoms; cut the rest at gaps; count each stretch into cells; smooth them;
place the published edges where the smooth density changes. No step has a scale of its own.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.atoms import COUNT, MEAN, SPREAD, separate
from densiflow.models.cells import coarsen, deposit, stretches
from densiflow.models.density import MAX_BINS, Density
from densiflow.models.jit import kernel
from densiflow.models.smoothing import smooth

_DETAIL = 20_000.0
"""More readings than this add no detail: the clusters' own width is then the limit."""
_RAW_CELLS = 300.0
_TUBE = 0.011
"""From 1,000 readings on, smoothing moves the CDF by no more than this."""

# The columns of a curve, whose rows are the cells of all stretches and the gaps between them.
_RIGHT, _MASS, _TILT, _NEED = range(4)


def clustered_density(quadruples: Records, used: Ints, low: float, high: float, samples: int) -> Density:
    """The density of a window of at least one reading.

    Row i of `quadruples` has `used[i]` in use. `low` and `high` are the window's least and greatest value, and
    `samples` is its number of values: an uncertain reading has several, and counts 1 in all.
    """
    if low == high:
        return Density(np.full(1, low), np.empty(0), np.full(1, low), np.ones(1))
    pool, total = _pool(quadruples, used, float(low), float(high), float(samples))
    return Density(*_draw(pool, pool[MEAN].argsort(), float(low), float(high), total))


@kernel
def _pool(quadruples: Records, used: Ints, low: float, high: float, samples: float) -> tuple[Floats, float]:
    """The live quadruples of all sub-windows, counted in samples, and the sum of those counts."""
    size, total = 0, 0.0
    for row in range(len(used)):
        size += used[row]
        for slot in range(used[row]):
            total += quadruples[row, slot]["count"]
    scale = samples / total if samples > total + 0.5 else 1.0
    pool, size = np.empty((3, size)), 0
    for row in range(len(used)):
        for slot in range(used[row]):
            cluster = quadruples[row, slot]
            pool[MEAN, size] = min(max(cluster["mean"], low), high)
            pool[COUNT, size], pool[SPREAD, size] = scale * cluster["count"], cluster["spread"]
            size += 1
    return pool, scale * total


@kernel
def _draw(
    pool: Floats, order: Ints, low: float, high: float, total: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """The four arrays of a Density."""
    atom_values, atom_masses, size, step = separate(pool, order)
    for i in range(len(atom_masses)):
        atom_masses[i] /= total
    if size == 0:
        return atom_values[:1], np.empty(0), atom_values, atom_masses
    means, counts, lows, highs = pool[MEAN, :size], pool[COUNT, :size], np.empty(size), np.empty(size)
    continuous = 0.0
    for i in range(size):
        # As wide as a uniform of that spread, unless so few readings cannot lie so far from their mean.
        reach = pool[SPREAD, i] * math.sqrt(min(3.0, max(counts[i] - 1, 1.0)))
        reach = max(max(reach, step / 2), 4e-16 * abs(means[i]) + 1e-300)
        lows[i], highs[i] = max(means[i] - reach, low), min(means[i] + reach, high)
        continuous += counts[i]

    starts, lefts, rights = stretches(counts, lows, highs)
    curve, rows = np.empty((size + len(starts), 4)), np.int64(0)
    for stretch in range(len(starts) - 1):
        a, b, left = starts[stretch], starts[stretch + 1], lefts[stretch]
        count = 0.0
        for i in range(a, b):
            count += counts[i]
        share = (count / continuous) ** 0.6
        edges, held = deposit(
            means[a:b], counts[a:b], lows[a:b], highs[a:b], left, rights[stretch], _RAW_CELLS * share
        )
        cells = coarsen(edges, held, max(min(3.5 * min(continuous, _DETAIL) ** 0.4 * share, count / 2), 1.0))
        curve[rows, _RIGHT], curve[rows, _MASS], curve[rows, _NEED] = left, 0.0, 0.0
        _fit(edges[: cells + 1], held[:cells], count, continuous, total, curve[rows + 1 :])
        rows += cells + 1
    edges, mass = _bins(curve[:rows], len(starts) - 1, total)
    return edges, mass, atom_values, atom_masses


@kernel
def _fit(edges: Floats, counts: Floats, count: float, continuous: float, total: float, curve: Floats) -> None:
    """Smooth the cells of one stretch, and write them to the first rows of `curve`.

    A cell's density runs from 1 - tilt to 1 + tilt times its mean. Its need is the root of mass × change in
    log-density: bins of equal need give the least L1 error.
    """
    size, trust = len(counts), min(_DETAIL / continuous, 1.0)
    for j in range(size):
        counts[j] *= trust
    expected = smooth(edges, counts)
    fitted = 0.0
    for j in range(size):
        fitted += expected[j]
    tube = _TUBE * max(1000 / total, 1.0)
    raw_cdf = smooth_cdf = cdf = rise_before = 0.0
    for j in range(size):
        raw_cdf += counts[j] / trust / total
        smooth_cdf += expected[j] / fitted * count / total
        mass = max(min(max(smooth_cdf, raw_cdf - tube), raw_cdf + tube) - cdf, 0.0)
        cdf += mass
        width, rise = edges[j + 1] - edges[j], rise_before
        if j + 1 < size:
            next_width = edges[j + 2] - edges[j + 1]
            rise = math.log(min(max(expected[j + 1] / expected[j] * (width / next_width), 1e-9), 1e9))
            rise_after = rise * 2 * (next_width / (width + next_width))
            rise *= 2 * (width / (width + next_width))
        if j == 0:
            rise_before = rise
        curve[j, _RIGHT], curve[j, _MASS] = edges[j + 1], mass
        curve[j, _TILT] = min(max((rise_before + rise) / 4, -1.0), 1.0)
        curve[j, _NEED] = math.sqrt(mass * (abs(rise_before) + abs(rise)) / 2) + mass / 2 + 1e-9
        if j + 1 < size:
            rise_before = rise_after


@kernel
def _bins(curve: Floats, stretch_count: int, total: float) -> tuple[Floats, Floats]:
    """Cut each stretch into bins of equal need. A row without need is a gap, and opens the next stretch."""
    all_need = 0.0
    for row in range(len(curve)):
        all_need += curve[row, _NEED]
    budget = min(4.2 * min(total, 10_000.0) ** 0.3 * math.sqrt(all_need), MAX_BINS - 2.0 * stretch_count)
    edges, masses = np.empty(MAX_BINS + 1), np.empty(MAX_BINS)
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
