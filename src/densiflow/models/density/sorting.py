"""Sorting a few hundred values with a bitonic network.

A comparison sort mispredicts a branch on every other step, and would cost more than all the rest of a
window's update. A network has no such branch. numba cannot vectorise its shuffles, so its two steps are
written as LLVM vector instructions, which LLVM fits to whatever the processor has.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import intrinsic, jit
from densiflow.models.lanes import WIDTH, shuffle

_PLACE_BITS = 29
"""Those that a 64-bit float has beyond a 32-bit one."""
_FEW, _LEAST, _SINGLE_RANGE = 1024, 1e-46, 1e38


def _blocks(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Pointers to the blocks of an array, the first argument, that start at the other arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    block = ir.VectorType(ir.DoubleType(), WIDTH).as_pointer()
    return [builder.bitcast(builder.gep(data, [start]), block) for start in arguments[1:]]


def _least_and_greatest(builder: Any, a: Any, b: Any, flip: int) -> list[Any]:
    """Of a[i] and b[i ^ flip], for each lane i."""
    b = shuffle(builder, b, b, [lane ^ flip for lane in range(WIDTH)])
    kind = ir.FunctionType(a.type, [a.type, a.type])
    functions = (
        get_or_insert_function(builder.module, kind, f"llvm.{name}num.v{WIDTH}f64") for name in ("min", "max")
    )
    return [builder.call(function, [a, b], fastmath=("nnan", "nsz")) for function in functions]


def _within_block(*flips: int) -> Callable[[Floats, int], None]:
    """Sorts the block at a start: for each flip in turn, it orders every pair of lanes i and i ^ flip."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (pointer,) = _blocks(context, builder, signature, arguments)
        block = builder.load(pointer, align=8)
        for flip in flips:
            least, greatest = _least_and_greatest(builder, block, block, flip)
            block = shuffle(builder, least, greatest, [i + WIDTH * (i > i ^ flip) for i in range(WIDTH)])
        builder.store(block, pointer, align=8)

    def twin(array: Floats, start: int) -> None:
        array[start : start + WIDTH].sort()

    return intrinsic(twin, lambda _, array, start: (numba.void(array, start), generate))


def _between_blocks(flip: int) -> Callable[[Floats, int, int], None]:
    """Orders lane i of the lower block and lane i ^ flip of the upper one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lower, upper = _blocks(context, builder, signature, arguments)
        a, b = builder.load(lower, align=8), builder.load(upper, align=8)
        least, greatest = _least_and_greatest(builder, a, b, flip)
        builder.store(least, lower, align=8)
        builder.store(shuffle(builder, greatest, greatest, [i ^ flip for i in range(WIDTH)]), upper, align=8)

    def twin(array: Floats, lower: int, upper: int) -> None:
        pairs = np.array([lower + np.arange(WIDTH), upper + (np.arange(WIDTH) ^ flip)])
        array[pairs] = np.sort(array[pairs], axis=0)

    return intrinsic(twin, lambda _, array, lower, upper: (numba.void(array, lower, upper), generate))


_sort_block = _within_block(1, 3, 1, 7, 2, 1, 15, 4, 2, 1)
_finish_block = _within_block(8, 4, 2, 1)
_order_mirrored = _between_blocks(WIDTH - 1)
_order_aligned = _between_blocks(0)


@jit
def sort_and_count(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct values in order, and the total weight of each. Empty `weights` means all 1."""
    return sort_and_count_in(np.empty(room_to_sort(len(values))), values, weights)


@jit
def room_to_sort(size: int) -> int:
    return 2 * (size // WIDTH + 1) * WIDTH


@jit
def sort_and_count_in(room: Floats, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    size, padded = len(values), len(room) // 2
    ordered, counts = room[:padded], room[padded:]
    for i in range(padded):
        ordered[i] = values[i] if i < size else math.inf
    for start in range(0, size, WIDTH):
        _sort_block(ordered, start)
    run = WIDTH
    while run < size:
        distance = run
        while distance >= WIDTH:
            for start in range(0, size, WIDTH):
                if distance == run:
                    if start < start ^ (2 * run - WIDTH) < size:
                        _order_mirrored(ordered, start, start ^ (2 * run - WIDTH))
                elif start < start ^ distance < size:
                    _order_aligned(ordered, start, start ^ distance)
            distance //= 2
        for start in range(0, size, WIDTH):
            _finish_block(ordered, start)
        run *= 2

    repeats = 0
    for i in range(size):
        repeats += ordered[i] == ordered[i + 1]
        counts[i] = 1.0
    kept = size
    if repeats:
        kept = first = 0
        for i in range(size):
            ordered[kept], counts[kept] = ordered[i], i + 1 - first
            last = ordered[i] != ordered[i + 1]
            kept, first = kept + last, i + 1 if last else first
    if len(weights):
        for i in range(kept):
            counts[i] = 0.0
        for i in range(size):
            place, span = 0, kept
            while span > 1:
                half = span // 2
                place, span = place + half * (ordered[place + half] <= values[i]), span - half
            counts[place] += weights[i]
    return ordered[:kept], counts[:kept]


@jit
def _follows(values: Floats, one: int, other: int) -> bool:
    a, b = values[one], values[other]
    return bool(a > b or (a == b and one > other) or math.isnan(a) > math.isnan(b))


@jit
def order_of(values: Floats) -> Ints:
    """Their places, in order of value and then of place. NaN comes last.

    A few are rounded to 32 bits and sorted with their places in the other bits, which leaves little to mend.
    """
    if len(values) > _FEW:
        return np.argsort(values, kind="mergesort")
    keys = np.empty(len(values))
    order, middle = keys.view(np.int64), values[len(values) // 2] if len(values) else 0.0
    for i in range(len(values)):
        distance = values[i] - middle if math.isfinite(middle) else values[i]
        keys[i] = (
            np.float32(max(distance, -_SINGLE_RANGE) if distance < _SINGLE_RANGE else _SINGLE_RANGE) or _LEAST
        )
        order[i] = order[i] >> _PLACE_BITS << _PLACE_BITS | (i if keys[i] > 0 else _FEW - 1 - i)
    keys = sort_and_count(keys, keys[:0])[0]
    for i, bits in enumerate(keys.view(np.int64)):
        place, at = int(bits if bits > 0 else ~bits) & (_FEW - 1), i
        while at and _follows(values, order[at - 1], place):
            order[at], at = order[at - 1], at - 1
        order[at] = place
    return order
