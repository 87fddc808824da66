"""Columns, turned into the rows that msgspec writes as JSON."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

_encode_lines = msgspec.json.Encoder().encode_lines


class Lists(NamedTuple):
    """A list for each row, which takes that many of the items in turn."""

    counts: NDArray[np.integer]
    items: "Column"


Column = NDArray[Any] | list[Any] | Lists | Mapping[str, "Column"] | tuple["Column", ...]
"""A mapping gives each row an object, and a tuple gives it an array. NaN is written as null."""


def json_rows(column: Column) -> list[bytes]:
    # Encoded one by one, each text would keep spare room of up to half its length.
    return _encode_lines(_rows(column)).split(b"\n")[:-1]


def _rows(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if isinstance(column, np.ndarray):
        rows: list[Any] = column.tolist()
        return rows
    if isinstance(column, Lists):
        items, ends = _rows(column.items), column.counts.cumsum().tolist()
        return [items[start:end] for start, end in pairwise([0, *ends])]
    if isinstance(column, tuple):
        return list(zip(*map(_rows, column), strict=True))
    return list(starmap(_object_type(*column), _rows(tuple(column.values()))))


@cache
def _object_type(*keys: str) -> Callable[..., object]:
    """A struct is far cheaper to make than a dict."""
    names = {f"field_{number}": key for number, key in enumerate(keys)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)
