"""A list of arrays of different lengths, which compiled code can read and replace.

Python reaches it through these functions alone. The list's own methods would compile at every start.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.typed import List
from numba.typed.listobject import _container_get_data
from numpy.typing import NDArray

from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import intrinsic, jit, without_owner

Ragged = Any


@jit
def new_ragged(example: NDArray[Any]) -> Ragged:
    """An empty list for arrays of the example's type."""
    ragged = List()
    ragged.append(example)
    ragged.pop()
    return ragged


@intrinsic
def peek(_: Any, ragged: Any, row: Any) -> Any:
    """For compiled code: `borrowed(ragged[row])`, which lasts until that row is replaced."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = _container_get_data(context, builder, ragged, arguments[0])

        def ask(name: str, result: Any) -> Any:
            kind = ir.FunctionType(result, [data.type])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, f"numba_list_{name}"), [data]
            )

        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, arguments[1], ask("length", cgutils.intp_t))
        model = context.data_model_manager[ragged.item_type]
        items = builder.bitcast(ask("base_ptr", cgutils.voidptr_t), model.get_data_type().as_pointer())
        array = model.load_from_data_pointer(builder, builder.gep(items, [arguments[1]]))
        return without_owner(context, builder, ragged.item_type, array)

    return ragged.item_type(ragged, numba.int64), generate


@jit
def get_row(ragged: Ragged, row: int) -> NDArray[Any]:
    array: NDArray[Any] = ragged[row]
    return array


@jit
def put_row(ragged: Ragged, row: int, array: NDArray[Any]) -> None:
    """Store a copy. The row may be the first past the end."""
    if row == len(ragged):
        ragged.append(array.copy())
    else:
        ragged[row] = array.copy()


@jit
def select_rows(ragged: Ragged, rows: Ints) -> Ragged:
    """A new list that shares those arrays."""
    chosen = List()
    for row in rows:
        chosen.append(ragged[row])
    return chosen


@jit
def extend(ragged: Ragged, other: Ragged, rows: Ints) -> None:
    """By some of the other's arrays, which they then share."""
    for row in rows:
        ragged.append(other[row])


@jit
def end_to_end(ragged: Ragged, first: int, stride: int) -> tuple[Ints, Floats]:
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
def _length(ragged: Ragged) -> int:
    return len(ragged)


def _of_rows(example: NDArray[Any], rows: list[NDArray[Any]]) -> Ragged:
    ragged = new_ragged(example)
    for row, array in enumerate(rows):
        put_row(ragged, row, array)
    return ragged


def _reduce(ragged: Ragged) -> tuple[Any, ...]:
    kind = numba.typeof(ragged).item_type
    example = np.empty((0,) * kind.ndim, numba.np.numpy_support.as_dtype(kind.dtype))
    return _of_rows, (example, [get_row(ragged, row) for row in range(_length(ragged))])


REDUCERS = {List: _reduce}
"""For a pickler's `dispatch_table`: numba's lists cannot be pickled as they are."""
