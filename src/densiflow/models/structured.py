"""Records of fixed size, declared as classes, so that mypy checks the fields that compiled code uses.

    class Point(Record):
        x: float
        weight: Float32

    POINT = dtype_of(Point)

`np.zeros(n, POINT)[0].x` then works in compiled code and in Python. An array that compiled code has made
comes back with numpy's plain records, whose fields Python reaches as `point["x"]`, or through `typed`.
On a plain record, `point.mean` or `point.size` is numpy's own attribute, even if a field has that name.

A field has no default. It starts as the array was made: as 0, or as in a template such as NEW_MEMBER.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self, TypeVar, get_args, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray

UInt8 = Annotated[int, "u1"]
UInt16 = Annotated[int, "<u2"]
Int16 = Annotated[int, "<i2"]
Int32 = Annotated[int, "<i4"]
Float32 = Annotated[float, "<f4"]
"""A plain `int` or `float` has 64 bits. An array is `Annotated` with its numpy type and its shape."""

_PLAIN = {int: "<i8", float: "<f8", bool: "?"}

if TYPE_CHECKING:

    class Record:
        """mypy sees only the declared fields, and not numpy's attributes, such as `size` and `mean`."""

        def __getitem__(self, field: str) -> Any: ...
        def __setitem__(self, field: str, value: Any) -> None: ...
        def copy(self) -> Self: ...
        def tobytes(self) -> bytes: ...

else:
    Record = np.void

R = TypeVar("R")


class Rows(Protocol[R]):
    """An array of records."""

    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[R]: ...
    @overload
    def __getitem__(self, row: int, /) -> R: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any], /) -> Self: ...
    @overload
    def __getitem__(self, field: str, /) -> NDArray[Any]: ...
    def __setitem__(self, row: int, record: R, /) -> None: ...
    def copy(self) -> Self: ...


class Grid(Protocol[R]):
    """A two-dimensional array of records."""

    @overload
    def __getitem__(self, row: int, /) -> Rows[R]: ...
    @overload
    def __getitem__(self, place: tuple[int, int], /) -> R: ...


def dtype_of(record: type[Record], *, align: bool = False) -> np.dtype[Any]:
    """The fields stand in the order of their declaration, with those of a base class first."""
    fields: list[Any] = []
    declaring = record.__mro__[: record.__mro__.index(Record)]
    for name, kind in get_type_hints(record, include_extras=True).items():
        if any(not isinstance(vars(one).get(name, property()), property) for one in declaring):
            raise TypeError(f"{record.__name__}.{name} has a default, which no array would use")
        fields.append((name, *(get_args(kind)[1:] or [_PLAIN[kind]])))
        setattr(record, name, _field(name, (get_args(kind) or [kind])[0]))
    # A type with a class of its own forgets its alignment, so the offsets come from a copy without classes.
    bare: Any = np.dtype([(name, _bare(np.dtype(kind)), *shape) for name, kind, *shape in fields], align)
    layout = {
        "names": bare.names,
        "formats": [np.dtype([field])[0] for field in fields],
        "offsets": [bare.fields[name][1] for name in bare.names],
        "itemsize": bare.itemsize,
        "aligned": align,
    }
    description: Any = record, layout
    dtype: np.dtype[Any] = np.dtype(description, align)
    return dtype


def typed(records: Rows[R], dtype: np.dtype[Any]) -> Rows[R]:
    """An array of plain records, such as compiled code returns, with the class that `dtype` has."""
    rows: Any = np.asarray(records).view(dtype)
    return rows  # type: ignore[no-any-return]


def _bare(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.subdtype:
        return np.dtype((_bare(dtype.base), dtype.shape))
    fields = [(name, _bare(dtype[name])) for name in dtype.names or ()]
    return np.dtype(fields, dtype.isalignedstruct) if fields else dtype


def _field(name: str, kind: type) -> property:
    """A narrow integer is widened as it is read, as in compiled code."""
    return property(
        (lambda record: kind(record[name])) if kind in (int, bool) else lambda record: record[name],
        lambda record, value: record.__setitem__(name, value),
    )
