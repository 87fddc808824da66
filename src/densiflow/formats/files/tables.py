"""The rows of a table as items for the mapping."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from densiflow.config.sources import Source
from densiflow.formats.fields.columns import MISSING, Column, Constant, Numbers, packed
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.paths import PLACEHOLDER
from densiflow.formats.fields.streams import undecodable
from densiflow.formats.files.cells import Chunk, Table
from densiflow.formats.files.column_names import SAMPLE_ROWS, ColumnNames
from densiflow.formats.files.column_roles import Roles
from densiflow.formats.files.numbers import EMPTY, MARKS, NumberReader, is_number, number, with_unit
from densiflow.formats.files.text import as_bytes
from densiflow.formats.files.units import stated_unit
from densiflow.formats.messages.mapping import BLANK, Items, Mapping, Outcome, Times, Values
from densiflow.models.arrays import Ints
from densiflow.models.limits import ORIGINAL_BYTES
from densiflow.models.rejections import Refusal


class TableContent:
    """Each value cell becomes one reading, one rejection or one empty."""

    def __init__(self, table: Table, stem: str) -> None:
        self.table, self.stem, self.notes, self.remarks = table, stem, table.notes, table.remarks
        self.names = ColumnNames(table.columns, table.sample(SAMPLE_ROWS), complete=True)
        self.units = table.units
        self.columns: dict[str, int] = {}
        self._stated: list[str] = []
        """The unit that the header gives each of the value columns."""
        self._marks: dict[int, tuple[str, set[str]]] = {}

    def items(self, source: Source, also: Collection[str] = ()) -> Iterator[Items]:
        return (_Rows(self, chunk, source) for chunk in self.table.chunks() if chunk.rows)

    def outcomes(
        self, roles: Roles, mapping: Mapping, times: Callable[[Items], Times]
    ) -> Iterator[tuple[Outcome, Ints]]:
        self.columns, self._marks = roles.values, roles.own_marks
        decimal = MARKS[roles.source.decimal]
        self._numbers = NumberReader(decimal, self.table.separator != ";", self._value_cells)
        below, names = dict(enumerate(self.units)), self.names.names
        self._stated = (
            []
            if roles.given.unit or "unit" in roles.has
            else [stated_unit(names[at], below.get(at, "")) for at in self.columns.values()]
        )
        for chunk in self.table.chunks():
            out = Outcome()
            if chunk.rows:
                mapping.read(_Rows(self, chunk, roles.source), times, out)
            for at, record in out.rejected:
                record.row, record.original = chunk.rows[at], as_bytes(chunk.originals[at])[:ORIGINAL_BYTES]
                if undecodable(chunk.originals[at]):
                    record.detail += "; if the file has another encoding, add --encoding"
            for row, text, fault in chunk.broken:
                for _ in self.columns:
                    out.refuse(0, Refusal("malformed", fault))
                    record = out.rejected[-1][1]
                    record.row, record.original = row, as_bytes(text)[:ORIGINAL_BYTES]
            yield out, packed(chunk.rows, np.int64)

    def originals(self, rows: Collection[int]) -> dict[int, bytes]:
        found = ((chunk, at, row) for chunk in self.table.chunks() for at, row in enumerate(chunk.rows))
        return {row: as_bytes(chunk.originals[at]) for chunk, at, row in found if row in rows}

    def _value_cells(self) -> Iterator[tuple[int, str]]:
        positions = list(self.columns.values())
        for chunk in self.table.chunks():
            cells = chunk.side_by_side(positions)
            yield from (
                (chunk.rows[at // len(positions)], with_unit(cell)[0]) for at, cell in enumerate(cells)
            )

    def column(self, chunk: Chunk, path: str, source: Source) -> Column:
        """A column, or text with `{column}` in it."""
        if found := self.names.matches(path):
            cells = chunk.column(found[0])
            return Column(cells if path == source.time else _as_names(cells))
        if parts := PLACEHOLDER.findall(path):
            lists = [self.column(chunk, part, source).tolist() for part in parts]
            template = "{}".join(re.sub("([{}])", r"\1\1", text) for text in PLACEHOLDER.split(path)[::2])
            return Column([template.format(*row) if all(row) else "" for row in zip(*lists, strict=True)])
        return Constant(self.stem if path.endswith("@key") and not source.wide else MISSING, len(chunk.rows))

    def values(self, chunk: Chunk) -> Values:
        """Row after row."""
        positions = list(self.columns.values())
        cells, width = chunk.side_by_side(positions), len(positions)
        item, which = np.divmod(np.arange(len(cells)), width)
        units = _by_column(self._stated, which) if any(self._stated) else None
        carry = [self.names.have_units(at) for at in positions]
        if any(carry):
            pairs = [with_unit(cell) if carry[at % width] else (cell, "") for at, cell in enumerate(cells)]
            cells, units = [cell for cell, _ in pairs], Column([unit for _, unit in pairs])
        numbers = self._numbers.read(cells)
        unusual = Memo(partial(_unusual, self._numbers.decimal or "."))
        others = {at: unusual[cells[at]] for at in np.flatnonzero(np.isnan(numbers)).tolist()}
        for owner, (path, bad) in self._marks.items():
            marks, place = _as_names(chunk.column(self.names.matches(path)[0])), positions.index(owner)
            marked = ((row, mark) for row, mark in enumerate(marks) if mark in bad)
            others |= {
                row * width + place: Refusal("bad_quality", f"{path} is {mark!r}") for row, mark in marked
            }
        names = _by_column(list(self.columns), which)
        return Values(names, Numbers(numbers, others), item if width > 1 else None, units)


def _by_column(texts: list[str], which: Ints) -> Column:
    return Constant(texts[0], len(which)) if len(set(texts)) == 1 else Column(texts).take(which)


class _Rows:
    optional = False

    def __init__(self, content: TableContent, chunk: Chunk, source: Source) -> None:
        self._content, self._chunk, self._source = content, chunk, source
        self.position, self.width = np.arange(len(chunk.rows)), len(content.columns)

    def get(self, path: str) -> Column:
        return self._content.column(self._chunk, path, self._source)

    def statuses(self, path: str) -> list[Column]:
        return [self.get(path)]

    def values(self) -> list[Values]:
        return [self._content.values(self._chunk)]


def _unusual(decimal: str, cell: str) -> object:
    """What a cell that is no plain number holds. An uncertain reading is spelled [1.5, 1.7]."""
    if (cell := cell.strip()) in EMPTY:
        return BLANK
    if cell[0] == "[" and cell[-1] == "]":
        return cell[1:-1].split(",") if cell[1:-1].strip() else []
    if (found := number(cell, decimal)) is not None:
        return found
    return f"{cell} (with the other decimal mark)" if is_number(cell) else cell


def _as_names(cells: list[str]) -> list[str]:
    """Data frames save the number 7 as 7.0. It is one name, as it is in JSON."""
    names = list(map(str.strip, cells))
    if ".0" not in "".join(names):
        return names
    return [name[:-2] if name[-2:] == ".0" and name[:-2].isdecimal() else name for name in names]
