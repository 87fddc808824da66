"""A list of arrays of different lengths, which compiled code can read and replace.

Python reaches it through these functions alone. The list's own methods would compile at every start.
"""

from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

import numba
import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import borrowed, jit

A = TypeVar("A")


class Ragged(Protocol[A]):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[A]: ...
    def __getitem__(self, row: int, /) -> A: ...
    def __setitem__(self, row: int, array: A, /) -> None: ...
    def append(self, array: A, /) -> None: ...


@jit
def new_ragged(example: NDArray[Any]) -> Ragged[Any]:
    """An empty list for arrays of the example's type."""
    ragged: Any = List()
    ragged.append(example)
    ragged.pop()
    return ragged  # type: ignore[no-any-return]


@jit
def peek(ragged: Ragged[A], row: int) -> A:
    """For compiled code: a row that counts no references, and lasts until it is replaced."""
    return borrowed(ragged[row])


@jit
def get_row(ragged: Ragged[A], row: int) -> A:
    return ragged[row]


@jit
def put_row(ragged: Ragged[Any], row: int, array: NDArray[Any]) -> None:
    """Store a copy. The row may be the first past the end."""
    if row == len(ragged):
        ragged.append(array.copy())
    else:
        ragged[row] = array.copy()


@jit
def select_rows(ragged: Ragged[A], rows: Ints) -> Ragged[A]:
    """A new list that shares those arrays."""
    chosen: Ragged[A] = List()
    for row in rows:
        chosen.append(ragged[row])
    return chosen


@jit
def extend(ragged: Ragged[A], other: Ragged[A], rows: Ints) -> None:
    """By some of the other's arrays, which they then share."""
    for row in rows:
        ragged.append(other[row])


@jit
def end_to_end(ragged: Ragged[Floats], first: int, stride: int) -> tuple[Ints, Floats]:
    """The lengths of every `stride`-th flat array, and their numbers."""
    sizes, at = np.empty(len(ragged) // stride, np.int64), 0
    for i in range(len(sizes)):
        sizes[i] = len(peek(ragged, first + i * stride))
        at += sizes[i]
    numbers, at = np.empty(at), 0
    for i in range(len(sizes)):
        for number in peek(ragged, first + i * stride):
            numbers[at], at = number, at + 1
    return sizes, numbers


@jit
def _length(ragged: Ragged[Any]) -> int:
    return len(ragged)


def _of_rows(example: NDArray[Any], rows: list[NDArray[Any]]) -> Ragged[Any]:
    ragged = new_ragged(example)
    for row, array in enumerate(rows):
        put_row(ragged, row, array)
    return ragged


def _reduce(ragged: Ragged[Any]) -> tuple[Any, ...]:
    kind = numba.typeof(ragged).item_type
    example = np.empty((0,) * kind.ndim, numba.np.numpy_support.as_dtype(kind.dtype))
    return _of_rows, (example, [get_row(ragged, row) for row in range(_length(ragged))])


REDUCERS = {List: _reduce}
"""For a pickler's `dispatch_table`: numba's lists cannot be pickled as they are."""
