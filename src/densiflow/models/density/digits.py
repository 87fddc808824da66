"""Rounding published numbers to the digits that mean something. A CDF moves by under 4 in a million."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.jit import jit

_POWERS = 10.0 ** np.arange(23)
"""Those that a float holds exactly."""
_EXACT = 2.0**52
_EDGE_MASS, _EDGE_SHARE = 6e-6, 0.03
"""An edge is rounded to steps that hold at most this mass, and at most this share of a bin's width."""
_LEAST_DIGITS, _MOST_DIGITS = 6, 9
"""Decimals of a mass."""
_MASS_PARTS = 100
"""Masses resolve one part in this many of a sample's."""


@jit
def rounded(value: float, step: float) -> float:
    """To a multiple of the largest power of ten that is at most `step`, if a float can tell those apart."""
    if not step * _EXACT > abs(value):
        return value
    power = math.floor(math.log10(step))
    if abs(power) >= len(_POWERS):
        return value
    scale = _POWERS[abs(power)]
    return float(np.rint(value * scale) / scale if power < 0 else np.rint(value / scale) * scale) + 0.0


@jit
def significant(value: float, digits: int) -> float:
    return rounded(value, abs(value) / _POWERS[digits - 1])


@jit
def round_edges(edges: Floats, mass: Floats, low: float, high: float) -> None:
    """They keep their order, and an edge that lay between the least and the greatest reading stays there."""
    before = math.inf
    for i in range(len(edges) if len(edges) > 1 else 0):
        after = math.inf
        if i < len(mass):
            after = (edges[i + 1] - edges[i]) * min(_EDGE_MASS / mass[i], _EDGE_SHARE)
        if edges[i] != low and edges[i] != high:
            edge = rounded(edges[i], min(before, after))
            edges[i] = min(max(edge, low), high) if low < edges[i] < high else edge
        before = after


@jit
def round_masses(mass: Floats, atom_masses: Floats, samples: float) -> None:
    """Their running sum is what is rounded, so that errors do not add up and the whole stays 1."""
    scale = _POWERS[min(max(math.ceil(math.log10(samples * _MASS_PARTS)), _LEAST_DIGITS), _MOST_DIGITS)]
    exact = units = 0.0
    for masses in (atom_masses, mass):
        for i in range(len(masses)):
            exact += masses[i]
            masses[i], units = (np.rint(exact * scale) - units) / scale, np.rint(exact * scale)
