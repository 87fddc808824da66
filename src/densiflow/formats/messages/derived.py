"""Works out `[derived]` and `when` for some items.

A field that an expression names is among the source's `number_paths`, so it has been read as a value is,
with a file's decimal mark and its columns of quality. Where each item names its own quantity, as in
Sparkplug, an expression names quantities instead, and takes them from the other items of the message.
"""

from collections.abc import Callable
from functools import partial
from operator import eq
from typing import NamedTuple

import numpy as np

from densiflow.config.expressions import Expression
from densiflow.config.sources import Source, operand_name
from densiflow.formats.fields.columns import MISSING, Column, Constant, Numbers, packed
from densiflow.formats.fields.values import Screen
from densiflow.formats.messages.items import BLANK, Items, Marks, Mask, Values
from densiflow.models.arrays import Floats, Ints
from densiflow.models.rejections import Refusal


class _Operand(NamedTuple):
    numbers: Floats
    """By item; NaN where it is unknown."""
    why: Callable[[int], Refusal | None]
    """Why an item's number is unknown. None if it may well be absent."""


class Derivation:
    """One source's expressions."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._derived = {name: Expression(text) for name, text in source.derived.items()}
        self._when = Expression(source.when) if source.when else None
        self._screens = {path: Screen.of(source.treatment_of_operand(path)) for path in source.operands()}
        self._read_as = {path: (source.value_name(path), operand_name(path)) for path in self._screens}
        unpublished = {*map(operand_name, self._screens), *source.derived}
        self._is_published: Callable[[str], bool] = lambda name: name not in unpublished

    def run(
        self, items: Items, names: list[Column], time: Floats, marks: Callable[[Screen], Marks]
    ) -> tuple[list[Values], Mask, dict[int, Refusal]]:
        """The values with the derived ones; the items that `when` keeps; and those that it cannot judge."""
        source, size, read = self._source, len(items.position), items.values()
        cells: dict[str, tuple[Column, Ints | None]]
        if source.names_quantities:
            peers = _Quantities(source, items.position, names, time)
            cells = {path: peers.find(path, read[0]) for path in self._screens}
        else:
            cells = {path: (self._field(items, read, path), None) for path in self._screens}
            read = [kept for values in read if (kept := _select(values, self._is_published))]
        known = {path: self._operand(path, *cells[path], marks) for path in self._screens}
        used = {path: {path} for path in known}
        for name, expression in self._derived.items():
            used[name] = set().union(*(used[part] for part in expression.names))
            known[name] = result = _evaluate(expression, known)
            item, unit = None, Constant(MISSING, size)
            if source.names_quantities:
                item = peers.last_of([cells[path][1] for path in used[name]])
            elif items.optional:  # An item that has none of the fields is of another kind.
                there = np.zeros(size, np.bool_)
                for path in used[name]:
                    there |= cells[path][0].array(_present)
                item = np.flatnonzero(there)
            values = Values(Constant(name, size), _column(result, item), item, unit)
            if item is not None:
                values = values._replace(name=values.name.take(item), unit=unit.take(item))
                values = peers.renamed(values, name) if source.names_quantities else values
            read.append(values)
        if not self._when:
            return read, np.ones(size, np.bool_), {}
        test = _evaluate(self._when, known)
        unknown = {item: test.why(item) for item in np.flatnonzero(np.isnan(test.numbers)).tolist()}
        kept = test.numbers != 0
        kept[[item for item, refusal in unknown.items() if refusal is None]] = False
        return read, kept, {item: refusal for item, refusal in unknown.items() if refusal}

    def _field(self, items: Items, read: list[Values], path: str) -> Column:
        """A column that is also a value is taken from there, where its own column of quality applies."""
        if items.optional or path.startswith("@"):
            return items.get(path)  # It may lie in what encloses the item.
        for name in filter(None, self._read_as[path]):
            for found in filter(None, (_select(values, partial(eq, name)) for values in read)):
                if found.item is None or np.array_equal(found.item, np.arange(len(items.position))):
                    return found.value
        return items.get(path)

    def _operand(
        self, path: str, column: Column, owner: Ints | None, marks: Callable[[Screen], Marks]
    ) -> _Operand:
        """`owner` has the item that each cell comes from, if that is not its own."""
        screen, numbers = self._screens[path], column.numbers()
        if len(words := np.isnan(numbers).nonzero()[0]):
            numbers[words] = [screen.state(column[at]) for at in words.tolist()]
        good = screen.passes(numbers)
        marked = [(mark, bad if owner is None else bad[owner]) for mark, _, bad in marks(screen)]
        for _, bad in marked:
            good &= ~bad

        def why(item: int) -> Refusal | None:
            if (cell := column[item]) is MISSING or cell is BLANK or cell is None:
                return None if self._source.sparse else Refusal("no_value", f"no value at {path}")
            if mark := next((mark for mark, bad in marked if bad[item]), None):
                return Refusal("bad_quality", f"{path} is marked as bad by {mark}")
            try:
                refusal = screen.refusal(screen.number(cell))
            except Refusal as error:
                refusal = error.detached()
            return refusal and Refusal(refusal.reason, f"{path}: {refusal.detail}")

        return _Operand(np.where(good, numbers, np.nan), why)


def _evaluate(parsed: Expression, known: dict[str, _Operand]) -> _Operand:
    parts = {name: known[name] for name in parsed.names}

    def why(item: int) -> Refusal | None:
        for part in parts.values():
            if np.isnan(part.numbers[item]):
                return part.why(item)
        given = ", ".join(f"{name} = {part.numbers[item]:.15g}" for name, part in parts.items())
        return Refusal("not_finite", f"{parsed.text} divides by zero, or is otherwise undefined, for {given}")

    return _Operand(parsed({name: part.numbers for name, part in parts.items()}), why)


def _column(result: _Operand, item: Ints | None) -> Column:
    item = np.arange(len(result.numbers)) if item is None else item
    numbers = result.numbers[item]
    unknown = np.isnan(numbers).nonzero()[0].tolist()
    return Numbers(numbers, {at: result.why(int(item[at])) or BLANK for at in unknown})


def _present(column: Column) -> Mask:
    return packed([cell is not MISSING for cell in column.tolist()], np.bool_)


def _select(values: Values, wanted: Callable[[str], bool]) -> Values | None:
    """Those whose name is wanted, if there are any."""
    if type(values.name) is Constant:
        return values if wanted(values.name.value) else None  # type: ignore[arg-type]
    at = np.flatnonzero(values.name.array(lambda base: packed(list(map(wanted, base.tolist())), np.bool_)))
    item, unit = at if values.item is None else values.item[at], values.unit and values.unit.take(at)
    return Values(values.name.take(at), values.value.take(at), item, unit) if len(at) else None


class _Quantities:
    """Items that each name their quantity. Those of one device in one message belong together; if the
    message has a quantity of that device more than once, only those of one time do."""

    def __init__(self, source: Source, position: Ints, names: list[Column], time: Floats) -> None:
        self._senml, self._devices, self._kinds = source.format == "senml", names[0], names[2]
        if self._senml:  # Its names end in their quantity, which may end in a unit.
            pairs = zip(names[0].tolist(), names[2].tolist(), strict=True)
            self._devices = Column([n.removesuffix(kind) if type(n) is str else n for n, kind in pairs])
        devices = _numbered(position, self._devices.array(_codes))
        kinds = _numbered(devices, self._kinds.array(_codes))
        repeats = np.isin(devices, devices[np.bincount(kinds)[kinds] > 1])
        self._set = _numbered(devices, np.unique(time, return_inverse=True)[1] * repeats)

    def find(self, name: str, values: Values) -> tuple[Column, Ints]:
        """By item, that quantity's value in its set and the item that has it; or MISSING and -1."""

        def fits(kinds: Column) -> Mask:
            found = (name in (text, self._senml and text.split("/")[0]) for text in map(str, kinds.tolist()))
            return packed(list(found), np.bool_)

        item = np.arange(len(self._set)) if values.item is None else values.item
        at = np.flatnonzero(self._kinds.array(fits)[item])
        place = np.full(len(self._set), -1)
        place[self._set[item[at]]] = np.arange(len(at))
        place = place[self._set]
        return Column([*values.value.take(at).tolist(), MISSING]).take(place), np.append(item[at], -1)[place]

    def last_of(self, owners: list[Ints | None]) -> Ints:
        """In each set that has any of these operands, the last one's item."""
        last = np.unique(np.max(np.array(owners), axis=0))
        return last[last >= 0]

    def renamed(self, values: Values, name: str) -> Values:
        assert values.item is not None
        sensors = self._devices.take(values.item)
        if self._senml:
            sensors = Column([one + name if type(one) is str else one for one in sensors.tolist()])
        return values._replace(sensor=sensors, quantity=values.name)


def _codes(column: Column) -> Ints:
    codes: dict[str, int] = {}
    return packed([codes.setdefault(text, len(codes)) for text in map(str, column.tolist())], np.int64)


def _numbered(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each distinct pair."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
