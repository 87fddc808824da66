"""What tables and messages give the mapping."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from densiflow.formats.fields.columns import Column
from densiflow.models.arrays import Floats, Ints
from densiflow.models.rejections import Refusal

BLANK = object()
"""A value that is no reading and no error, such as an empty cell."""

Mask = NDArray[np.bool_]
Marks = list[tuple[str, Column, Mask]]
"""Each path that can mark an item as bad, what it holds, and where it does so."""
Times = tuple[Floats, dict[int, Refusal]]
"""Each item's time, and by item why some have none."""


class Values(NamedTuple):
    """Values with the names of their fields or columns."""

    name: Column
    value: Column
    item: Ints | None = None
    """Whose each is, in rising order. None if every item has one."""
    unit: Column | None = None
    sensor: Column | None = None
    quantity: Column | None = None
    """These three, where they are given, stand in place of their items' own."""


class Items(Protocol):
    """The rows of a table, or the places in messages that hold readings."""

    position: Ints
    """Of each item's message or row, in rising order."""
    width: int
    """How many empties an item that `where` leaves out counts as."""
    optional: bool
    """Whether an item may lack a value, as long as another of its message has one."""

    def get(self, path: str) -> Column: ...
    def statuses(self, path: str) -> list[Column]: ...
    def values(self) -> list[Values]: ...
