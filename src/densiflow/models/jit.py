"""Compilation of hot loops."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile `function` on first use, keep the result on disk, and release the GIL while it runs.

    numba drops a cached kernel only when its own file changes, although the machine code includes the kernels
    it calls. The cache is therefore stamped with every file that kernels were imported from, by name.
    """
    options = {"_nrt": True, **options}  # Stated, or a kernel would inherit it from a lean caller.
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    if not numba.config.DISABLE_JIT:
        files = {inspect.getfile(function)}
        for imported in list(function.__globals__.values()):
            if isinstance(imported, numba.core.dispatcher.Dispatcher):
                files |= imported.source_files
        compiled.source_files = files
        compiled._cache._cache_file._source_stamp = sorted(map(_fingerprint, files))
    return cast(Callable[P, R], compiled)


def vector_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel over finite numbers whose sums may be reordered, so that its loops vectorise."""
    return kernel(function, fastmath=True)


def lean_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that allocates nothing itself, and so need not count references: views cost nothing."""
    return kernel(function, _nrt=False)


def is_cached(compiled: Any) -> bool:
    """Whether the disk holds this kernel for the present sources and processor."""
    cache, target = compiled._cache, compiled.targetctx.codegen().magic_tuple()
    return any(key[1] == target for key in cache._cache_file._load_index())


@cache
def _fingerprint(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()
