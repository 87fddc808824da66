"""Columns of fields. Every codec and every table gives these, and the mapping reads nothing else.

A column has one entry a document or row. Its kinds differ in speed only: each means what `tolist` gives.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from densiflow.formats.fields.values import plain_number
from densiflow.models.arrays import Floats, Ints

MISSING: Any = msgspec.UNSET
_CODES: dict[type[np.generic], str] = {np.float64: "d", np.int64: "q", np.bool_: "?"}


class Instant(msgspec.Struct, frozen=True, gc=False):
    """A time whose unit a schema states. A `local` one counts from 1970 on the device's own clock."""

    micros: float
    local: bool = False


class Column:
    """Python objects: scalars, dicts and lists, or structs that are all of one type."""

    absent = False
    """True if it is known that every entry is MISSING."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, at: int) -> Any:
        return self._values[at]

    def tolist(self) -> list[Any]:
        return self._values

    def take(self, at: Ints) -> "Column":
        return Taken(self, at)

    def array(self, convert: Callable[["Column"], NDArray[Any]]) -> NDArray[Any]:
        """`convert` must treat each entry by itself, so that entries that repeat need be converted once."""
        return convert(self)

    def numbers(self) -> Floats:
        """Numbers, also those in quotes; NaN for everything else."""
        values = self.tolist()
        try:
            numbers = _floats(values)
        except struct.error:
            return packed([v if type(v) is float else plain_number(v) for v in values], np.float64)
        if flags := (numbers == numbers.astype(np.bool_)).nonzero()[0].tolist():
            numbers[[at for at in flags if type(values[at]) is bool]] = np.nan
        return numbers

    def may_hold_lists(self) -> bool:
        """Only Python objects can be lists, and not those that a decoder of structs gave."""
        return type(self) is Column and not (self._values and hasattr(self._values[0], "alone"))

    def gaps(self, blank: bool) -> list[int]:
        """Where it is MISSING or, with `blank`, null or empty text."""
        if all(values := self.tolist()):
            return []
        return [at for at, v in enumerate(values) if v is MISSING or (blank and (v is None or v == ""))]

    def child(self, name: str) -> "Column":
        """Each object's field of that name, or each list's item of that number."""
        values = self.tolist()
        if values and hasattr(values[0], "getters"):
            get = values[0].getters.get(name)
            found = list(map(get, values)) if get else []
        else:
            try:
                found = [value.get(name, MISSING) for value in values]
            except AttributeError:
                found = [_child(value, name) for value in values]
        if not found or (found[0] is MISSING and found.count(MISSING) == len(found)):
            return Constant(MISSING, len(values))
        return Column(found)

    def numeric_fields(
        self, wanted: Callable[[Any], object], is_state: Callable[[Any], bool]
    ) -> tuple[Ints, "Column", "Column"]:
        """The owner, name and value of each wanted field that holds an unquoted number or a state."""
        found = [
            (at, name, value)
            for at, entry in enumerate(self.tolist())
            if type(node := opened(entry) if type(entry) is str else entry) is dict
            for name, value in node.items()
            if wanted(name) and (type(value) in (float, int) or is_state(value))
        ]
        owners, names, values = ([row[part] for row in found] for part in range(3))
        return packed(owners, np.int64), Column(names), Column(values)


def _floats(numbers: list[Any]) -> Floats:
    """Whole numbers, as times mostly are, are packed three times as fast as what they are."""
    if numbers and type(numbers[0]) is int:
        with suppress(struct.error):
            return packed(numbers, np.int64).astype(np.float64)
    return packed(numbers, np.float64)


def opened(node: Any) -> Any:
    """Text that holds a JSON object or list, as bridges pass an MQTT payload on, stands for what it holds."""
    if type(node) is str and node.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(node)
    return node


def _child(node: Any, name: str) -> Any:
    node = opened(node) if type(node) is str else node
    if type(node) is dict:
        return node.get(name, MISSING)
    return node[int(name)] if type(node) is list and name.isdecimal() and int(name) < len(node) else MISSING


class Taken(Column):
    """Entries of another column, by their numbers in it."""

    def __init__(self, base: Column, at: Ints) -> None:
        self.base, self.at, self.absent = base, at, base.absent

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, at: int) -> Any:
        return self.base[self.at[at]]

    def tolist(self) -> list[Any]:
        return list(map(self.base.tolist().__getitem__, self.at.tolist()))

    def take(self, at: Ints) -> Column:
        return self.base.take(self.at[at])

    def array(self, convert: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
        return self.base.array(convert)[self.at]

    def numbers(self) -> Floats:
        return self.base.numbers()[self.at]

    def may_hold_lists(self) -> bool:
        return self.base.may_hold_lists()

    def gaps(self, blank: bool) -> list[int]:
        found = self.base.gaps(blank)
        return np.flatnonzero(np.isin(self.at, found)).tolist() if found else []

    def child(self, name: str) -> Column:
        return self.base.child(name).take(self.at)


class Constant(Taken):
    def __init__(self, value: object, size: int) -> None:
        self.base, self.absent, self.value, self._size = Column([value]), value is MISSING, value, size

    def __len__(self) -> int:
        return self._size

    @cached_property
    def at(self) -> Ints:  # type: ignore[override]
        return np.zeros(self._size, np.int64)

    def take(self, at: Ints) -> Column:
        return Constant(self.value, len(at))


class Numbers(Column):
    """An array, and by position the `others` that stand in place of its numbers."""

    def __init__(self, array: NDArray[Any], others: Mapping[int, object] | None = None) -> None:
        self._array, self._others = array, others or {}

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, at: int) -> Any:
        return self._others[at] if at in self._others else self._array[at].item()

    def tolist(self) -> list[Any]:
        values: list[Any] = self._array.tolist()
        for at, other in self._others.items():
            values[at] = other
        return values

    def numbers(self) -> Floats:
        with np.errstate(invalid="ignore"):  # A signalling NaN is a NaN.
            numbers = self._array.astype(np.float64)
        if self._others:
            numbers[list(self._others)] = Column(list(self._others.values())).numbers()
        return numbers

    def gaps(self, blank: bool) -> list[int]:
        places = list(self._others)
        return [places[at] for at in Column(list(self._others.values())).gaps(blank)]

    def child(self, name: str) -> Column:
        return Constant(MISSING, len(self))


class Instants(Column):
    """Instants of one kind, as an array."""

    def __init__(self, micros: Floats, local: bool) -> None:
        self.micros, self.local = micros, local

    def __len__(self) -> int:
        return len(self.micros)

    def __getitem__(self, at: int) -> Any:
        return Instant(float(self.micros[at]), self.local)

    def tolist(self) -> list[Any]:
        return [Instant(micros, self.local) for micros in self.micros.tolist()]

    def gaps(self, blank: bool) -> list[int]:
        return []


class Fields(Column):
    """Objects that all have the same fields. A field's column is made only if it is asked for."""

    def __init__(self, size: int, makers: Mapping[str, Callable[[], Column]]) -> None:
        self._size, self._makers = size, makers

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: int) -> Any:
        return self.tolist()[at]

    def tolist(self) -> list[Any]:
        if not hasattr(self, "_values"):
            self._values = [{} for _ in range(self._size)]
            for name, make in self._makers.items():
                for node, value in zip(self._values, make().tolist(), strict=True):
                    if value is not MISSING:
                        node[name] = value
        return self._values

    def child(self, name: str) -> Column:
        return self._makers[name]() if name in self._makers else Constant(MISSING, self._size)

    def gaps(self, blank: bool) -> list[int]:
        return []


def packed(numbers: Sequence[Any], kind: type[np.generic]) -> NDArray[Any]:
    """Several times as fast as `np.array`. Raises struct.error for what is not a number."""
    return np.frombuffer(bytearray(struct.Struct(f"{len(numbers)}{_CODES[kind]}").pack(*numbers)), kind)


def within(numbers: NDArray[Any], low: float, high: float) -> bool:
    """Whether all are, and none is NaN. On a short array this costs a third of `min` and `max`."""
    return not len(numbers) or (
        low <= numbers.item(numbers.argmin()) and numbers.item(numbers.argmax()) <= high
    )


def to_array(column: Column, kind: type[np.generic]) -> NDArray[Any]:
    return column.array(lambda base: packed(base.tolist(), kind))


def spread(column: Column, present: NDArray[np.bool_], absent: object) -> Column:
    """A column with these entries where `present`, and `absent` elsewhere."""
    if present.all():
        return column
    return Column([absent, *column.tolist()]).take(present.cumsum() * present)
