"""Room for the short-lived arrays of compiled code.

The heap of a large fleet is full of holes. To find one for an array takes about a microsecond, and what is
found has long left the processor's cache. A scratch array is used from its start again after each `clear`.
"""

import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import jit

Scratch = Floats
"""Its first number is how many of the others are in use."""

_WORDS = 1 << 15


def new_scratch() -> Scratch:
    scratch = np.empty(_WORDS)
    scratch[0] = 0
    return scratch


@jit
def clear(scratch: Scratch) -> None:
    """All that was taken is void."""
    scratch[0] = 0


@jit
def floats(scratch: Scratch, size: int) -> Floats:
    """Like `np.empty`, which serves when there is no room left."""
    start = int(scratch[0]) + 1
    if start + size > len(scratch):
        return np.empty(size)
    scratch[0] += size
    return scratch[start : start + size]


@jit
def ints(scratch: Scratch, size: int) -> Ints:
    return floats(scratch, size).view(np.int64)


@jit
def table(scratch: Scratch, rows: int, columns: int) -> Floats:
    return floats(scratch, rows * columns).reshape((rows, columns))
