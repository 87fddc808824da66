"""The published densities of pending windows, with their means, deviations and quantiles."""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density import atoms
from densiflow.models.density.clustered import clustered_density, pool_clusters
from densiflow.models.density.curves import quantiles_of, trace
from densiflow.models.density.digits import round_edges, round_masses, rounded
from densiflow.models.density.quadruples import QUADRUPLE
from densiflow.models.density.sorting import order_of
from densiflow.models.jit import jit, plain
from densiflow.models.lanes import sum_of
from densiflow.models.records import QUANTILE_LABELS
from densiflow.models.scratch import Scratch, ints, table
from densiflow.models.window.segments import HIGH, LOW, copy_words, end_of, estimate_of, first_under
from densiflow.models.window.updates import wrap

QUANTILE_LEVELS = np.array([float(label) for label in QUANTILE_LABELS])
_QUANTILE_PARTS = 1000
"""An estimated quantile is rounded to one part in this many of its distance from the next."""

Estimate = tuple[Floats, Floats, Floats, Floats]
"""Edges, masses, atom values and atom masses."""


class Pooled(NamedTuple):
    """The readings of all of a window's sub-windows together."""

    moments: Floats
    clusters: int
    distinct: Floats
    """Its sorted values outside the clusters."""
    counts: Floats
    """The weight of each of those."""


@jit
def estimate_clustered(
    block: Floats, size: int, ring: int, readings: Pooled, scale: float, scratch: Scratch
) -> Estimate:
    """`scale` turns weights into samples."""
    moments, clusters, distinct, counts = readings
    low, high = moments[LOW], moments[HIGH]
    if low == high:
        point = np.empty(2)
        point[0], point[1] = low, 1.0
        return point[:1], point[:0], point[:1], point[1:]
    pool, order = table(scratch, plain(4), len(distinct) + clusters), ints(scratch, len(distinct))
    for i in range(len(distinct)):
        pool[atoms.MEAN, i], pool[atoms.COUNT, i], order[i] = distinct[i], scale * counts[i], i
        pool[atoms.SPREAD, i] = pool[atoms.TILT, i] = 0.0
    if clusters:
        at, pooled = first_under(block, ring), len(distinct)
        while at < size:
            pooled = pool_clusters(pool, pooled, estimate_of(block, at).view(QUADRUPLE), scale, low, high)
            at = end_of(block, at)
        order = order_of(pool[atoms.MEAN])
    return clustered_density(pool, order, low, high, sum_of(pool[atoms.COUNT]), scratch)


@jit
def single_rows(block: Floats, size: int, ring: int) -> Floats:
    """The count, mean and variance of each sub-window under the `single` estimator."""
    rows, found, at = np.empty((ring, 3)), 0, first_under(block, ring)
    while at < size:
        copy_words(estimate_of(block, at)[:3], rows[found])
        found, at = found + 1, end_of(block, at)
    return rows[:found]


@jit
def round_estimate(estimate: Estimate, low: float, high: float, samples: float) -> None:
    edges, mass, _, atom_masses = estimate
    round_edges(edges, mass, low, high)
    round_masses(mass, atom_masses, samples)


@jit
def curve_of_estimate(estimate: Estimate) -> Floats:
    edges, mass, atom_values, atom_masses = estimate
    curve = np.empty((len(edges) + 2 * len(atom_values), 2))
    return curve[: trace(edges, mass, atom_values, atom_masses, curve)]


@jit
def estimated_quantiles(curve: Floats, atom_values: Floats, period: float, found: Floats) -> None:
    """Those of the published density. One that falls on an atom is that value exactly."""
    quantiles_of(curve, period, QUANTILE_LEVELS, found)
    before = math.inf
    for k in range(len(found)):
        after = found[k + 1] - found[k] if k + 1 < len(found) else math.inf
        value = wrap(found[k], period)
        found[k] = wrap(rounded(value, min(before, after) / _QUANTILE_PARTS), period)
        for atom in atom_values:
            if abs(atom - value) <= period * 2.0**-50:
                found[k] = atom
        before = after
