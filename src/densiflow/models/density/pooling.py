"""The density of several windows' readings together: a weighted mixture of their curves.

A mixture has every corner of every curve, which is too many to keep. It is worked out exactly at values drawn
from the mixture itself, so little mass lies between any two of them, and it is taken as straight in between.
"""

import math

import numpy as np

from densiflow.models.arrays import TINY, Floats
from densiflow.models.density.digits import round_edges, round_masses
from densiflow.models.density.sorting import sort_and_count
from densiflow.models.jit import jit
from densiflow.models.lanes import sum_of
from densiflow.models.ragged import Ragged, peek

_HEAVIEST_CELL = 8.0
"""In draws' worth of mass. A cell that holds more may hide an atom or a gap, and has the draws repeated."""
_MORE_DRAWS, _ATTEMPTS = 4, 3
GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples spread over [0, 1) more evenly than those of any other number."""


@jit
def pool(curves: Ragged[Floats], weights: Floats, draws: int) -> Floats:
    """The curve of the mixture. It is exact if the curves have no more than `draws` corners in all."""
    shares, total, heaviest_allowed = np.empty(len(weights)), sum_of(weights), _HEAVIEST_CELL / draws
    for i in range(len(weights)):
        shares[i] = weights[i] / total
    for _ in range(_ATTEMPTS):
        cuts, complete = _draw(curves, shares, draws)
        pooled, heaviest = _mix(curves, shares, sort_and_count(cuts, cuts[:0])[0])
        if complete or heaviest <= heaviest_allowed:
            break
        draws *= _MORE_DRAWS
    return pooled


@jit
def _draw(curves: Ragged[Floats], shares: Floats, draws: int) -> tuple[Floats, bool]:
    """Values to cut at, the two extremes among them; and whether they are all the corners."""
    corners, low, high = 0, math.inf, -math.inf
    for member in range(len(curves)):
        curve = peek(curves, member)
        corners, low, high = corners + len(curve), min(low, curve[0, 0]), max(high, curve[-1, 0])
    cuts, filled = np.empty(min(corners, draws) + 2), 2
    cuts[0], cuts[1] = low, high
    if corners <= draws:
        for curve in curves:
            for row in range(len(curve)):
                cuts[filled + row] = curve[row, 0]
            filled += len(curve)
        return cuts, True
    member, passed = 0, shares[0]
    for draw in range(draws):
        while passed * draws < draw + 0.5 and member < len(shares) - 1:
            member += 1
            passed += shares[member]
        cuts[filled + draw] = _value_at(curves[member], (draw + 0.5) * GOLDEN % 1.0)
    return cuts, False


@jit
def _first_above(ascending: Floats, value: float) -> int:
    first, stop = 0, len(ascending)
    while first < stop:
        middle = (first + stop) // 2
        first, stop = (middle + 1, stop) if ascending[middle] <= value else (first, middle)
    return first


@jit
def _value_at(curve: Floats, level: float) -> float:
    row = _first_above(curve[:, 1], level)
    share = (level - curve[row - 1, 1]) / (curve[row, 1] - curve[row - 1, 1])
    return float(min(curve[row - 1, 0] + share * (curve[row, 0] - curve[row - 1, 0]), curve[row, 0]))


@jit
def _mix(curves: Ragged[Floats], shares: Floats, cuts: Floats) -> tuple[Floats, float]:
    """The mixture's curve through the ascending `cuts`, and the most mass that lies strictly between two."""
    distinct = len(cuts)
    below, atoms, ended = np.zeros(distinct), np.zeros(distinct), np.zeros(distinct + 1)
    for member in range(len(curves)):
        ended[_add_curve(peek(curves, member), shares[member], cuts, below, atoms)] += shares[member]
    pooled, rows, whole, reached, heaviest = np.empty((2 * distinct, 2)), 0, 0.0, 0.0, 0.0
    for i in range(distinct):
        whole += ended[i]
        heaviest, reached = max(heaviest, below[i] + whole - reached), max(reached, below[i] + whole)
        pooled[rows, 0], pooled[rows, 1] = cuts[i], reached
        rows += 1
        if atoms[i] > 0.0:
            reached += atoms[i]
            pooled[rows, 0], pooled[rows, 1] = cuts[i], reached
            rows += 1
    for row in range(rows):
        pooled[row, 1] /= reached
    return pooled[:rows], heaviest


@jit
def _add_curve(curve: Floats, share: float, cuts: Floats, below: Floats, atoms: Floats) -> int:
    """Add its mass below and at each cut within its range. Returns the first cut beyond that."""
    first = _first_above(cuts, curve[0, 0])
    for row in range(1, len(curve)):
        start, end, rise = curve[row - 1, 0], curve[row, 0], share * (curve[row, 1] - curve[row - 1, 1])
        if start < end:
            base, slope = share * curve[row - 1, 1], rise / max(end - start, TINY)
            while first < len(cuts) and cuts[np.uint64(first)] <= end:
                below[np.uint64(first)] += base + slope * (cuts[np.uint64(first)] - start)
                first += 1
        elif cuts[first - 1] == end:
            atoms[first - 1] += rise
    return first


@jit
def histogram_of(curve: Floats, error: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Edges, masses, atom values and atom masses, as few as keep the CDF within `error` of the curve.

    An atom lighter than `error` becomes part of a bin.
    """
    values, binned = np.empty(len(curve)), np.empty(len(curve))
    atom_values, atom_masses = np.empty(len(curve)), np.empty(len(curve))
    values[0], binned[0], points, atoms = curve[0, 0], 0.0, 1, 0
    for row in range(1, len(curve)):
        rise = curve[row, 1] - curve[row - 1, 1]
        if curve[row, 0] > curve[row - 1, 0]:
            values[points], binned[points] = curve[row, 0], binned[points - 1] + rise
            points += 1
        elif rise > error or row == 1:
            atom_values[atoms], atom_masses[atoms] = curve[row, 0], rise
            atoms += 1
        else:
            binned[points - 1] += rise
    points = _thin(values[:points], binned[:points], error) if binned[points - 1] > 0.0 else 1
    mass = np.empty(points - 1)
    for i in range(len(mass)):
        mass[i] = binned[i + 1] - binned[i]
    return values[:points], mass, atom_values[:atoms], atom_masses[:atoms]


@jit
def _thin(values: Floats, heights: Floats, error: float) -> int:
    """Keep at the front those points whose polyline is within `error` of the rest. Returns how many."""
    if error == 0.0:
        return len(values)
    kept, least, most = 1, -math.inf, math.inf
    for i in range(1, len(values)):
        if not least <= (heights[i] - heights[kept - 1]) / (values[i] - values[kept - 1]) <= most:
            values[kept], heights[kept] = values[i - 1], heights[i - 1]
            kept, least, most = kept + 1, -math.inf, math.inf
        rise, run = heights[i] - heights[kept - 1], values[i] - values[kept - 1]
        least, most = max(least, (rise - error) / run), min(most, (rise + error) / run)
    values[kept], heights[kept] = values[-1], heights[-1]
    return kept + 1


@jit
def published_histogram(curve: Floats, error: float) -> tuple[Floats, Floats, Floats, Floats]:
    """The same, with only the digits that mean something."""
    edges, mass, atom_values, atom_masses = histogram_of(curve, error)
    round_edges(edges, mass, edges[0], edges[-1])
    round_masses(mass, atom_masses, 1 / error)
    return edges, mass, atom_values, atom_masses
