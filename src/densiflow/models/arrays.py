"""The array types that the core passes around."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Records = NDArray[np.void]

TINY = 1e-300
"""Keeps a divisor from 0, and changes no other."""
TRACE = 1e-9
"""The same for a count or a share, where the quotient must stay of ordinary size."""

T = TypeVar("T", bound=np.generic)

_GROWTH = 8
"""An array grows by one part in this many: little, because the arrays of a fleet are large."""


def grown(array: NDArray[T], rows: int) -> NDArray[T]:
    """The array if it has that many rows, or else a longer copy whose new rows are zero."""
    if rows <= len(array):
        return array
    longer = np.zeros((rows + rows // _GROWTH + _GROWTH, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def by_byte(array: Records) -> bytes:
    """The first byte of every record, then the second, and so on: alike bytes side by side compress well."""
    return array.view(np.uint8).reshape(len(array), array.itemsize).T.tobytes()


def from_bytes(data: bytes, dtype: np.dtype[Any]) -> Records:
    columns = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, len(data) // dtype.itemsize)
    return columns.T.copy().reshape(-1).view(dtype)
