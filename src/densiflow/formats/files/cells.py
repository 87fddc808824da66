"""Delimited text and Parquet, as chunks of text cells."""

import csv
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from typing import Protocol

from densiflow.errors import DensiflowError
from densiflow.formats.fields.streams import undecodable
from densiflow.formats.fields.vocabulary import name_key
from densiflow.formats.files.header import (
    TableHeader,
    find_header,
    has_date,
    is_like,
    is_row,
    is_time_name,
    split,
    with_units,
)
from densiflow.formats.files.numbers import is_number
from densiflow.models.rejections import shown

CHUNK_CELLS = 65_536
_ANNOTATION = re.compile(r"#[a-z]+[,;\t](?![^\n]*\d[-/.:]\d)")
_TELLING_NAMES = 8
"""Names that lines are searched for. Only a line with one of them is tried as a later header."""
_HEAD_LINES, _SEARCHED_LINES = 200, 256
_LINES_IN_A_ROW = 50


@dataclass
class Chunk:
    """Rows with one cell a column."""

    rows: Sequence[int]
    """Line numbers in a text file, from 1."""
    column: Callable[[int], list[str]]
    """The cells of a column, by its number."""
    originals: Sequence[str]
    broken: Sequence[tuple[int, str, str]] = ()
    """Row, original text and fault of what could not be split into cells."""

    def side_by_side(self, positions: Sequence[int]) -> list[str]:
        """The cells of these columns, row after row."""
        cells = [""] * (len(self.rows) * len(positions))
        for at, position in enumerate(positions):
            cells[at :: len(positions)] = self.column(position)
        return cells


class Table(ABC):
    columns: list[str]
    separator = ","
    remarks: Sequence[str] = ()
    """The lines around the header, such as a title and units."""
    units: Sequence[str] = ()
    """By column, what the lines below the header say."""
    notes: Sequence[str] = ()

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Each call starts again at the first row."""

    def sample(self, rows: int) -> list[list[str]]:
        """Each column's first cells."""
        chunk = next((chunk for chunk in islice(self.chunks(), 4) if chunk.rows), None)
        return [chunk.column(at)[:rows] if chunk else [] for at in range(len(self.columns))]


class Lines(Protocol):
    @property
    def encoding_advice(self) -> str: ...
    def lines(self) -> Iterator[str]: ...


class Delimited(Table):
    """CSV and its relatives. Later headers may reorder and add columns; `columns` has those of them all."""

    units: list[str]

    def __init__(self, file: Lines, separator: str | None, expected: Collection[str]) -> None:
        self._file = file
        head = list(islice(file.lines(), _HEAD_LINES))
        header = find_header(head, separator, expected)
        if any(undecodable(name) or "\0" in name for name in header.columns) or "\0" in head[0]:
            raise DensiflowError(file.encoding_advice)
        self.separator, self._headers = header.separator, [header, *self._later_headers(header)]
        self.columns, self.units = [], []
        self._sections = [_Section(one.columns, one.separator, self._placed(one)) for one in self._headers]
        self._strays, self.remarks = [], [line for line in head[header.line : header.body] if line.strip()]
        for row, line in enumerate(head[: header.line - bool(any(header.columns))], 1):
            cells = split(line, self.separator) or []
            if len(cells) >= len(header.columns) and has_date(cells) and is_row(cells):
                self._strays.append((row, line, "the row stands above the header"))
            elif "".join(cells).strip():
                self.remarks.append(line)
        self.notes = [
            f"passing over lines that are no rows, such as {shown(line.strip())}"
            for line in self.remarks[-1:]
        ]
        if later := [one.line for one in self._headers[1:]]:
            self.notes.append(f"row {later[0]} is a new header (of {len(later) + 1:,}); columns go by name")

    def _later_headers(self, first: TableHeader) -> Iterator[TableHeader]:
        """In these, `line` is the first of the annotations that lead up to the header."""
        names = [name.lower() for name in first.columns if name and not is_number(name)]
        telling = sorted(names, key=lambda name: (not is_time_name(name), name != names[0], -len(name)))
        telling = telling[: min(len(names) // 2 + 1, _TELLING_NAMES)]
        lines, row, before = islice(self._file.lines(), first.body, None), first.body + 1, ""
        start, blocks = row, iter(lambda: list(islice(lines, _SEARCHED_LINES)), [])
        for block, following in pairwise(chain(blocks, [[]])) if telling else ():
            text = "".join(block).lower()
            found = [name for name in telling if name in text]
            for at, line in enumerate(block if found or "#" in text else ()):
                start, before = start if _ANNOTATION.match(before) else row + at, line
                cells = split(line, first.separator) if any(map(line.lower().__contains__, found)) else None
                if cells and is_like(cells, first.columns):
                    header = TableHeader([cell.strip() for cell in cells], first.separator, start, row + at)
                    yield with_units(header, chain(block[at + 1 :], following)) if first.units else header
            row += len(block)

    def sample(self, rows: int) -> list[list[str]]:
        """A column that a later header brings has its first cells further down."""
        cells = super().sample(rows)
        later = range(len(self._sections[0].columns), len(self.columns))
        for chunk in self.chunks() if later else ():
            for at in later:
                cells[at] = cells[at] if any(cells[at]) else chunk.column(at)[:rows]
            if all(any(cells[at]) for at in later):
                break
        return cells

    def _placed(self, header: TableHeader) -> dict[int, int]:
        """By its number among all columns, which it adds to, the number of each of a header's own."""
        free: dict[str, list[int]] = {}
        for at, name in enumerate(self.columns):
            free.setdefault(name_key(name), []).append(at)
        places = {}
        for own, (name, unit) in enumerate(zip_longest(header.columns, header.units, fillvalue="")):
            at = known.pop(0) if (known := free.get(name_key(name))) else len(self.columns)
            if at == len(self.columns):
                self.columns.append(name)
                self.units.append(unit)
            elif header.units and unit != self.units[at]:
                raise DensiflowError(
                    f"row {header.body}: the unit of {name!r} changes from {self.units[at]} to {unit}. "
                    "Give that column another name in the header above this row."
                )
            places[at] = own
        return places

    def chunks(self) -> Iterator[Chunk]:
        if self._strays:
            yield Chunk([], lambda _: [], [], self._strays)
        lines, row = self._file.lines(), 1
        ends = [header.line for header in self._headers[1:]]
        for header, section, end in zip_longest(self._headers, self._sections, ends):
            source = islice(lines, header.body + 1 - row, end and end - row)
            yield from section.chunks(source, header.body + 1)
            row = end


@dataclass
class _Section:
    """The rows under one header."""

    columns: list[str]
    separator: str
    places: dict[int, int]

    def chunks(self, source: Iterator[str], row: int) -> Iterator[Chunk]:
        while lines := list(islice(source, max(CHUNK_CELLS // len(self.columns), 256))):
            if cells := self._unquoted(lines) or self._regular(lines):
                yield Chunk(range(row, row + len(lines)), partial(self._column, cells), lines)
            else:
                yield self._row_by_row(lines, row, source)
            row += len(lines)

    def _column(self, cells: list[str], at: int) -> list[str]:
        """`cells` go row after row. A column that only other sections have is empty."""
        width = len(self.columns)
        return cells[self.places[at] :: width] if at in self.places else [""] * (len(cells) // width)

    def _unquoted(self, lines: list[str]) -> list[str] | None:
        """What `_regular` gives, twice as fast, for lines that need only be split."""
        text, mark, width = "\n" + "".join(lines), self.separator, len(self.columns)
        if mark == " " or '"' in text or (" " in text and (f"{mark} " in text or "\n " in text)):
            return None
        cells = text.replace("\n", f"{mark}\n{mark}").split(mark)[1:-1]
        if len(cells) != (width + 1) * len(lines) + 1 or cells[:: width + 1].count("\n") <= len(lines):
            return None
        del cells[:: width + 1]
        blank = not all(cells[::width]) and f"\n{mark * (width - 1)}\n" in text
        step = csv.field_size_limit() // 2
        long = any(text.find("\n", at, at + step) < 0 for at in range(0, len(text), step))
        return None if blank or long else cells

    def _regular(self, lines: list[str]) -> list[str] | None:
        """The cells, if every line is one whole row."""
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        width = len(self.columns)
        cells: list[str] = []
        try:
            # A few rows at a time are freed before they can set off the garbage collector.
            while rows := list(islice(reader, 200)):
                if set(map(len, rows)) != {width} or not all(map(any, rows)):
                    return None
                cells += chain.from_iterable(rows)
        except csv.Error:
            return None
        return cells if len(cells) == width * len(lines) else None

    def _row_by_row(self, lines: list[str], first_row: int, source: Iterator[str]) -> Chunk:
        """A quote never closed costs its own line only. What a row needs of `source` is added to `lines`."""
        rows, originals, broken = [], [], []
        kept: list[str] = []
        width, at = len(self.columns), 0
        named = max((n + 1 for n, name in enumerate(self.columns) if name), default=width)
        while at < len(lines):
            cells, span = split(lines[at], self.separator), 1
            if cells and cells[-1].endswith("\n"):
                cells, span = self._quoted_lines(_lines_from(at, lines, source))
            original = "".join(lines[at : at + span])
            if cells is None:
                broken.append((first_row + at, original, "a quote is not closed, or a cell is too long"))
            elif not "".join(cells).strip() and width > 1:
                pass
            elif len(cells) < named or "".join(cells[width:]).strip():
                broken.append(
                    (first_row + at, original, f"cells in the row: {len(cells)}; in the header: {width}")
                )
            else:
                rows.append(first_row + at)
                kept += cells[:width] + [""] * (width - len(cells))
                originals.append(original)
            at += span
        return Chunk(rows, partial(self._column, kept), originals, broken)

    def _quoted_lines(self, lines: Iterator[str]) -> tuple[list[str] | None, int]:
        """The row that starts with these lines and how many it takes."""
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None, 1
        return (cells, reader.line_num) if len(cells) == len(self.columns) else (None, 1)


def _lines_from(start: int, lines: list[str], source: Iterator[str]) -> Iterator[str]:
    for at in range(start, start + _LINES_IN_A_ROW):
        lines += islice(source, int(at == len(lines)))
        yield from lines[at : at + 1]


class Parquet(Table):
    """DuckDB spells every cell as text, so that Parquet and CSV cannot differ in meaning."""

    def __init__(self, path: str) -> None:
        self._pattern = glob.escape(path)
        next(self.chunks(), None)

    def chunks(self) -> Iterator[Chunk]:
        import duckdb

        local = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
        try:
            with duckdb.connect(config={**local, "enable_external_file_cache": False}) as database:
                database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                database.execute(
                    "SELECT coalesce(COLUMNS(*)::VARCHAR, '') "
                    "FROM read_parquet(?, hive_partitioning = false)",
                    [self._pattern],
                )
                self.columns = [column[0] for column in database.description]
                row = 1
                while cells := database.fetchmany(max(CHUNK_CELLS // len(self.columns), 256)):
                    lines = list(map(",".join, cells))
                    yield Chunk(range(row, row + len(cells)), partial(_nth, cells), lines)
                    row += len(cells)
        except duckdb.Error as error:
            raise DensiflowError(f"cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _nth(rows: list[tuple[str, ...]], at: int) -> list[str]:
    return [row[at] for row in rows]
