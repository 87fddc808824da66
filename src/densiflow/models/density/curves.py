"""A distribution as the corners of its CDF, the form in which densities are compared.

A curve is an array of rows (value, cumulative mass), both non-decreasing, from mass 0 to exactly 1, joined by
straight lines. A value stands twice where it is an atom, and never more often. There is no -0.0.
"""

import math

import numpy as np

from densiflow.models.arrays import TINY, Floats
from densiflow.models.jit import jit

_ROUNDING = 1e-13
"""A cumulative mass that falls this short of a level has reached it."""


@jit
def trace(edges: Floats, mass: Floats, atom_values: Floats, atom_masses: Floats, curve: Floats) -> int:
    """Write the curve of bins and atoms into `curve`, and return how many rows it has.

    There must be room for one row an edge and two an atom. Empty bins at either end are left out.
    """
    rows = edge = atom = 0
    binned = pointed = 0.0
    while edge < len(edges) or atom < len(atom_values):
        at_edge = edge < len(edges) and (atom == len(atom_values) or edges[edge] <= atom_values[atom])
        value = (edges[edge] if at_edge else atom_values[atom]) + 0.0
        part = 0.0
        if at_edge:
            if edge > 0:
                binned += mass[edge - 1]
            edge += 1
        elif 0 < edge < len(edges):
            part = mass[edge - 1] * ((value - edges[edge - 1]) / (edges[edge] - edges[edge - 1]))
        below = binned + part + pointed
        if below == 0.0:
            rows = 0
        curve[rows, 0], curve[rows, 1] = value, below
        rows += 1
        while atom < len(atom_values) and atom_values[atom] == value:
            pointed += atom_masses[atom]
            atom += 1
        if binned + part + pointed > below:
            curve[rows, 0], curve[rows, 1] = value, binned + part + pointed
            rows += 1
    total = curve[rows - 1, 1]
    while curve[rows - 2, 1] == total:
        rows -= 1
    for row in range(rows):
        curve[row, 1] /= total
    return rows


@jit
def quantiles_of(curve: Floats, period: float, levels: Floats, quantiles: Floats) -> None:
    """Fill in the `quantiles` at increasing `levels`.

    A `period` other than 0 cuts the circle opposite the circular mean, so the result may leave [0, period).
    """
    start = turn = 0.0
    if period > 0.0:
        east = north = 0.0
        for row in range(1, len(curve)):
            angle = math.pi * (curve[row - 1, 0] + curve[row, 0]) / period
            east += (curve[row, 1] - curve[row - 1, 1]) * math.cos(angle)
            north += (curve[row, 1] - curve[row - 1, 1]) * math.sin(angle)
        centre = math.atan2(north, east) / math.tau * period % period
        cut = (centre + period / 2) % period
        turn = -period if cut > centre else 0.0
        start = mass_below(curve, cut)
    row = 1
    for i in range(len(quantiles)):
        level = start + levels[i]
        if level > 1.0:
            level, start, turn, row = level - 1.0, start - 1.0, turn + period, 1
        while row < len(curve) - 1 and (curve[row, 1] < level - _ROUNDING or level == 1.0):
            row += 1
        share = (level - curve[row - 1, 1]) / max(curve[row, 1] - curve[row - 1, 1], TINY)
        quantiles[i] = turn + min(
            curve[row - 1, 0] + share * (curve[row, 0] - curve[row - 1, 0]), curve[row, 0]
        )


@jit
def mass_below(curve: Floats, value: float) -> float:
    """The mass strictly below `value`."""
    row = 0
    while row < len(curve) and curve[row, 0] < value:
        row += 1
    return _mass_before(curve, row, value)


@jit
def mass_up_to(curve: Floats, value: float) -> float:
    """The mass at or below `value`."""
    row = len(curve)
    while row > 0 and curve[row - 1, 0] > value:
        row -= 1
    return _mass_before(curve, row, value)


@jit
def _mass_before(curve: Floats, row: int, value: float) -> float:
    if row == 0 or row == len(curve):
        return 1.0 if row else 0.0
    share = (value - curve[row - 1, 0]) / (curve[row, 0] - curve[row - 1, 0])
    return float(curve[row - 1, 1] + share * (curve[row, 1] - curve[row - 1, 1]))


def wind(values: Floats, period: float, start: float = 0.0) -> Floats:
    """The same angles in [start, start + period). Those already there are not rounded."""
    wound: Floats = values - period * np.floor((values - start) / period)
    return np.where((wound >= start) & (wound < start + period), wound, start)
