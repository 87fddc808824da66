"""Where numba keeps compiled code, and how it knows that the code is out of date.

numba drops cached code only when the function's own file changes, although the machine code includes the
functions and constants that it imports. These locators (numba's NUMBA_CACHE_LOCATOR_CLASSES) use its usual
folders, and stamp the code with all the sources that its module imports.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core import caching

_IMPORT = re.compile(rb"^from (densiflow[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
"""The one way in which the package's modules import each other at their top."""


class _Stamped:
    def __init__(self, function: Callable[..., Any], *place: str) -> None:
        super().__init__(*(function, *place))
        self._module, self._line = function.__module__, function.__code__.co_firstlineno

    def get_source_stamp(self) -> str:
        return _stamp(self._module)

    def get_disambiguator(self) -> str:
        """Part of a file's name. numba unpickles a stale file too, and fails if one of its types is gone."""
        return f"{self._line}-{_stamp(self._module)[:16]}"


class InNamedFolder(_Stamped, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class BesideSource(_Stamped, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class InUserCache(_Stamped, caching.UserWideCacheLocator): ...  # type: ignore[misc]


_LOCATORS = InNamedFolder, BesideSource, InUserCache


@contextmanager
def stamped() -> Iterator[None]:
    """While a function is decorated. The program's other uses of numba keep their own locators."""
    others = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{kind.__name__}" for kind in _LOCATORS)
    try:
        yield
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = others


@cache
def can_cache() -> bool:
    """Whether there is a folder that numba may write to. Without one, each process compiles for itself."""
    return _folder_of(_folder_of) is not None


def note_compiled(caller: Callable[..., Any]) -> None:
    """Record that the cache holds all the code which this Python function reaches."""
    if not was_compiled(caller) and (receipt := _receipt_of(caller)):
        receipt.write_text(_stamp(caller.__module__))


def was_compiled(caller: Callable[..., Any]) -> bool:
    """Whether that was recorded for the present sources, Python, numba and processor."""
    receipt = _receipt_of(caller)
    return bool(receipt and receipt.is_file() and receipt.read_text() == _stamp(caller.__module__))


def _receipt_of(caller: Callable[..., Any]) -> Path | None:
    folder = None if numba.config.DISABLE_JIT else _folder_of(caller)
    name = f"{caller.__name__}.{sys.implementation.cache_tag}.{numba.__version__}.{get_host_cpu_name()}.nbw"
    return folder and folder / name


def _folder_of(function: Callable[..., Any]) -> Path | None:
    found = (kind.from_function(function, inspect.getfile(function)) for kind in _LOCATORS)
    return next((Path(locator.get_cache_path()) for locator in found if locator), None)


@cache
def _stamp(module: str) -> str:
    """numba's own key leaves out whether bounds are checked."""
    stamp, names = hashlib.sha256(bytes([bool(numba.config.BOUNDSCHECK)])), [module]
    for name in names:
        digest, imported = _source(name)
        stamp.update(digest)
        names += [other for other in imported if other not in names]
    return stamp.hexdigest()


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """The digest of a module's file, and the package's modules that it imports."""
    path = _path_of(module)
    source = path.read_bytes() if path.is_file() else b""
    imported = [
        name
        for package, members in _IMPORT.findall(source)
        for name in (package, *(package + b"." + member for member in re.findall(rb"\b[a-z]\w*", members)))
    ]
    modules = [name for name in dict.fromkeys(map(bytes.decode, imported)) if _path_of(name).is_file()]
    return hashlib.sha256(source).digest(), modules


def _path_of(module: str) -> Path:
    path = Path(__file__).parents[2].joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
