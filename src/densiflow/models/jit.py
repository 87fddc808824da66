"""Compilation of hot loops. With NUMBA_DISABLE_JIT=1 they run as Python, and a debugger can step in.

Every function that compiled code calls needs a decorator from here. Running as Python does not check that.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from densiflow.models.compile_cache import can_cache, stamped

P = ParamSpec("P")
R = TypeVar("R")

if numba.config.DISABLE_JIT:
    np.seterr(all="ignore")  # Compiled code wraps integers and divides by zero without a warning.

plain = cast(Callable[[int], int], np.int64)
"""Wraps a constant that compiled code passes on. numba would compile the callee anew for each literal."""


def jit(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile `function` on first use, keep the result on disk, and release the GIL while it runs."""
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with stamped():
        compiled = numba.njit(cache=can_cache(), **options)(function)
    return cast(Callable[P, R], compiled)


def vector_jit(function: Callable[P, R]) -> Callable[P, R]:
    """For a function of finite numbers whose sums may be reordered, so that its loops vectorise."""
    return jit(function, fastmath=True)


def intrinsic(twin: Callable[P, R], definition: Callable[..., Any]) -> Callable[P, R]:
    """LLVM's instructions for compiled code, or their plain twin where nothing is compiled."""
    return twin if numba.config.DISABLE_JIT else cast(Callable[P, R], numba.extending.intrinsic(definition))


def _itself(array: R) -> R:
    return array


def _without_owner(_: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder, arguments[0])
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()

    return kind(kind), generate


borrowed = intrinsic(_itself, _without_owner)
"""An array that was passed in, such that views of it count no references. None may outlive the call.

Each count is an atomic instruction, which costs more than most steps of a hot loop.
"""
