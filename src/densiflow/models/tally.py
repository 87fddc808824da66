"""Sorting a few hundred values without branches."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.jit import kernel

_LANES = 16
"""Values that one turn of a vectorised loop compares. Padding to a multiple avoids a scalar remainder."""


@kernel
def tally(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct values in order, and the total weight of each. Empty `weights` means all 1.

    The values are parted around a pivot; within each part, a value's place is the number of smaller ones.
    That is quadratic, but vectorises, and at this size takes a fraction of a comparison sort's time.
    """
    size = len(values)
    parts, part_weights = np.empty((2, size + _LANES)), np.empty((2, size + 1))
    first, second, third = values[size // 6], values[size // 2], values[size * 5 // 6]
    pivot = max(min(first, second), min(max(first, second), third))
    distinct, counts = np.empty(size), np.empty(size)
    lower = 0
    for i in range(size):
        parts[0, lower] = parts[1, i - lower] = values[i]
        part_weights[0, lower] = part_weights[1, i - lower] = weights[i] if len(weights) else 1.0
        lower += values[i] < pivot
        counts[i] = 0.0
    for side in range(2):
        part = parts[side]
        offset, length = (lower, size - lower) if side else (0, lower)
        for i in range(length, length + _LANES):
            part[i] = math.inf
        for i in range(0, length, 4):
            a, b, c, d = part[i], part[i + 1], part[i + 2], part[i + 3]
            below_a = below_b = below_c = below_d = offset
            for j in range((length + _LANES - 1) // _LANES * _LANES):
                below_a += part[j] < a
                below_b += part[j] < b
                below_c += part[j] < c
                below_d += part[j] < d
            places = (below_a, below_b, below_c, below_d)
            for k in range(min(4, length - i)):
                distinct[places[k]] = part[i + k]
                counts[places[k]] += part_weights[side, i + k]
    kept = 0
    for i in range(size):
        count = counts[i]
        distinct[kept], counts[kept] = distinct[i], count
        kept += count > 0
    return distinct[:kept], counts[:kept]
