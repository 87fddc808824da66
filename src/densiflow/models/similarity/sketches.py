"""Lower bounds on the Wasserstein-1 distance of two curves.

Each curve has a sketch of BLOCKS integrals, and the L1 distance of two sketches never exceeds the distance of
their curves. Sums of adjacent blocks give a coarser, cheaper bound, and the sum of all the cheapest.
"""

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.curves import quantiles_of
from densiflow.models.density.sorting import order_of
from densiflow.models.jit import borrowed, jit, plain
from densiflow.models.ragged import Ragged, peek
from densiflow.models.window.summaries import LEVELS

BLOCKS = 64
COARSE_BLOCKS = 8
_SAMPLED = 256
"""Curves whose quantiles stand for the group's values."""

_MEDIAN = np.array([0.5])
_EVEN = np.linspace(0.0, 1.0, BLOCKS + 1)
_LEVEL_CUTS = _EVEN**3 * (10 - 15 * _EVEN + 6 * _EVEN**2)


@jit
def sketch(curves: Ragged[Floats], period: float, sketches: Floats) -> None:
    """Fill in one row for each curve.

    On the line a block is an integral of the quantile function, narrower in the tails, where outliers are.
    On a circle it is an integral of the mass in the half turn ahead, narrower where values crowd.
    """
    typical, sketches = _typical(curves, period), borrowed(sketches)
    order = order_of(typical)
    cuts, blocks = np.empty(2 * BLOCKS + 1), np.empty(2 * BLOCKS)
    for k in range(BLOCKS + 1):
        if period:
            half = period / 2 * (k > 0) if k % BLOCKS == 0 else typical[order[k * len(order) // BLOCKS]]
            cuts[k], cuts[BLOCKS + k] = half, half + period / 2
        else:
            cuts[k] = _LEVEL_CUTS[k]
    for row in range(len(curves)):
        if period:
            _integrate_blocks(peek(curves, row), plain(0), cuts, 0.0, blocks)
            for k in range(BLOCKS):
                sketches[row, k] = blocks[BLOCKS + k] - blocks[k]
        else:
            _integrate_blocks(
                peek(curves, row), plain(1), cuts, typical[order[len(order) // 2]], sketches[row]
            )


@jit
def _typical(curves: Ragged[Floats], period: float) -> Floats:
    """Of some curves: on the line their medians, and on a circle their quantiles within a half turn."""
    count, levels = min(len(curves), _SAMPLED), LEVELS if period else _MEDIAN
    values = np.empty(count * len(levels))
    for i in range(count):
        quantiles_of(
            peek(curves, i * len(curves) // count), period, levels, values[i * len(levels) :][: len(levels)]
        )
    for i in range(len(values) if period else 0):
        values[i] %= period / 2
    return values


@jit
def _integrate_blocks(corners: Floats, along: int, cuts: Floats, origin: float, blocks: Floats) -> None:
    """Integrate one column of a curve, less `origin`, along the other, between consecutive `cuts`."""
    row, at, height = 0, cuts[0], corners[0, 1 - along] - origin
    for block in range(len(blocks)):
        cut, area = cuts[block + 1], 0.0
        while row < len(corners) and corners[row, along] <= cut:
            next_height = corners[row, 1 - along] - origin
            area += (corners[row, along] - at) * (height + next_height)
            at, height = corners[row, along], next_height
            row += 1
        next_height = height
        if row < len(corners):
            rise = corners[row, 1 - along] - origin - height
            next_height += rise * ((cut - at) / (corners[row, along] - at))
        blocks[block] = (area + (cut - at) * (height + next_height)) / 2
        at, height = cut, next_height
