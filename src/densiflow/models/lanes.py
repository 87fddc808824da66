"""Sixteen numbers at once, for compiled code.

numba vectorises only long, simple loops. These values are LLVM's vectors, which it fits to whatever the
processor has. They take `+`, `-`, `*` and `/`, with each other or with a number, and `abs`. A comparison
gives 1 or 0 in each lane. No result depends on the processor. Where nothing is compiled, they are
numpy arrays, and each function is its plain twin.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import alloca_once, get_or_insert_function
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from densiflow.models.arrays import Floats
from densiflow.models.jit import intrinsic, jit

WIDTH = 16
Lanes = Any

_VECTOR, _PLACES = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_ZERO, _ONE = ir.Constant(_VECTOR, [0.0] * WIDTH), ir.Constant(_VECTOR, [1.0] * WIDTH)
_UNALIGNED = _PLACES.element(1)


class _LanesType(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def shuffle(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_PLACES, places))


def _spread(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, WIDTH), None), value, _PLACES.element(0)
    )
    return shuffle(builder, vector, vector, [0] * WIDTH)


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == _LANES else _spread(builder, context.cast(builder, value, kind, numba.float64))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def _lower(operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation` takes the builder, and then the arguments as vectors."""
    return lambda context, builder, signature, arguments: operation(
        builder, *(_as_lanes(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
    )


def _define(function: Any, operation: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    for kinds in ((_LANES, _LANES), (_LANES, numba.types.Number), (numba.types.Number, _LANES)):
        lower_builtin(function, *kinds)(_lower(operation))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), _ONE, _ZERO)


def _unary(name: str) -> Callable[..., Any]:
    return lambda builder, a: _call(builder, f"{name}.v{WIDTH}f64", _VECTOR, a)


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _name, _function in {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
}.items():
    _define(_function, getattr(ir.IRBuilder, _name))
for _name, _function in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    _define(_function, _comparison(_name))
type_callable(abs)(lambda _: lambda a: _LANES if a == _LANES else None)
lower_builtin(abs, _LANES)(_lower(_unary("fabs")))


def _spread_twin(value: float) -> Lanes:
    return np.full(WIDTH, value, np.float64)


spread = intrinsic(_spread_twin, lambda _, value: (_LANES(value), _lower(lambda _, vector: vector)))
"""A number in every lane."""
least = intrinsic(lambda a, b: np.where(a < b, a, b), lambda _, a, b: (_LANES(a, b), _lower(_choice("<"))))
greatest = intrinsic(lambda a, b: np.where(a > b, a, b), lambda _, a, b: (_LANES(a, b), _lower(_choice(">"))))
root = intrinsic(lambda a: np.sqrt(a), lambda _, a: (_LANES(a), _lower(_unary("sqrt"))))


def _folded(combine: Callable[..., Any]) -> Callable[..., Any]:
    def operation(builder: Any, a: Any) -> Any:
        for flip in (8, 4, 2, 1):
            a = combine(builder, a, shuffle(builder, a, a, [lane ^ flip for lane in range(WIDTH)]))
        return builder.extract_element(a, _PLACES.element(0))

    return _lower(operation)


def _any_less(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


total = intrinsic(lambda a: np.sum(a), lambda _, a: (numba.float64(a), _folded(ir.IRBuilder.fadd)))
highest = intrinsic(lambda a: np.max(a), lambda _, a: (numba.float64(a), _folded(_choice(">"))))
any_less = intrinsic(lambda a, b: np.any(a < b), lambda _, a, b: (numba.boolean(a, b), _lower(_any_less)))


def _access(
    context: Any, builder: Any, kind: Any, arguments: Any, whole: Callable[..., Any], part: Callable[..., Any]
) -> None:
    """Of the lanes that begin at a place in a contiguous array. If all lie within it, `whole` gets their
    address. If not, `part` also gets which do, and LLVM's name for their type."""
    array, start = context.make_array(kind)(context, builder, arguments[0]), arguments[1]
    address = builder.bitcast(
        builder.gep(array.data, [start]), ir.VectorType(array.data.type.pointee, WIDTH).as_pointer()
    )
    spare = builder.sub(builder.sub(array.nitems, start), start.type(WIDTH))
    with builder.if_else(builder.icmp_signed(">=", builder.or_(start, spare), start.type(0))) as branches:
        with branches[0]:
            whole(address)
        with branches[1]:
            first, size = (_spread(builder, builder.trunc(n, _PLACES.element)) for n in (start, array.nitems))
            places = builder.add(first, ir.Constant(_PLACES, list(range(WIDTH))))
            part(address, builder.icmp_unsigned("<", places, size), f"v{WIDTH}f{kind.dtype.bitwidth}.p0")


def _load_twin(array: NDArray[np.floating], start: int, fill: float) -> Lanes:
    lanes, inside = _spread_twin(fill), array[max(start, 0) : max(start + WIDTH, 0)]
    lanes[max(-start, 0) :][: len(inside)] = inside
    return lanes


def _load(_: Any, array: Any, start: Any, fill: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = alloca_once(builder, _VECTOR)

        def widened(lanes: Any) -> Any:
            return lanes if lanes.type == _VECTOR else builder.fpext(lanes, _VECTOR)

        def whole(address: Any) -> None:
            builder.store(widened(builder.load(address, align=1)), result)

        def part(address: Any, inside: Any, name: str) -> None:
            vector, others = address.type.pointee, _as_lanes(context, builder, arguments[2], fill)
            lanes = _call(builder, f"masked.load.{name}", vector, address, _UNALIGNED, inside, vector(None))
            builder.store(builder.select(inside, widened(lanes), others), result)

        _access(context, builder, array, arguments, whole, part)
        return builder.load(result)

    return (_LANES(array, numba.int64, fill), generate) if array.layout == "C" else None


def _store_twin(array: NDArray[np.floating], start: int, lanes: Lanes) -> None:
    array[start : start + WIDTH] = lanes[: max(len(array) - start, 0)]


def _store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        value = arguments[2] if vector == _VECTOR else builder.fptrunc(arguments[2], vector)

        def part(address: Any, inside: Any, name: str) -> None:
            _call(builder, f"masked.store.{name}", ir.VoidType(), value, address, _UNALIGNED, inside)

        _access(context, builder, array, arguments, partial(builder.store, value, align=1), part)

    return (numba.void(array, numba.int64, _LANES), generate) if array.layout == "C" else None


load = intrinsic(_load_twin, _load)
"""From a contiguous array of floats. A lane before its start or past its end gets `fill`."""
store = intrinsic(_store_twin, _store)
"""Into a contiguous array of floats, as far as that goes."""


@jit
def sum_of(values: Floats) -> float:
    sums = spread(0.0)
    for i in range(0, len(values), WIDTH):
        sums = sums + load(values, i, 0.0)
    return float(total(sums))
