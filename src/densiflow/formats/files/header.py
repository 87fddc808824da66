"""Where a table begins in delimited text, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.vocabulary import name_key, rank
from densiflow.formats.files.dates import EPOCH_NUMBER, is_date
from densiflow.formats.files.numbers import is_number

_SEPARATORS = ",;\t|"
_FITS, _FITS_WITH_ROW_NAMES = 1.5, 1.0
"""To have the width of the rows counts for more than one known name, and for less than two."""
_MOST_UNIT_LINES = 3
_LOOKED_AT = 40
"""Cells of a line that decide what it is, so that a very wide table costs no more."""


@dataclass(frozen=True)
class TableHeader:
    columns: list[str]
    separator: str
    line: int
    """From 1. If the columns have no names, the line before the first row."""
    body: int
    """The last line before the rows."""
    units: Sequence[str] = ()
    """By column, what the lines between the names and the rows say."""
    merit: tuple[float, ...] = ()


def split(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]
    except csv.Error:
        return None


def find_header(head: Sequence[str], separator: str | None, expected: Collection[str]) -> TableHeader:
    """The line near the top that best fits the rows below it. Spaces separate only if nothing else does."""
    keys = {name_key(name) for name in expected}
    found = max((_best(head, one, keys) for one in separator or _SEPARATORS), key=lambda one: one.merit)
    if len(found.columns) == 1 and not separator:
        spaced = _best(head, " ", keys)
        if any(spaced.columns) and spaced.merit[0] >= max(_FITS, found.merit[0]):
            found = spaced
    return with_units(found, head[found.line :])


def is_time_name(name: str) -> bool:
    return rank(name, vocabulary.TIME[:1]) is not None


def is_like(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether a line is another header of the same table: it has its first name, its time's, or half."""
    names = {name_key(name) for name in columns if name and not is_number(name)}
    shared = names.intersection(map(name_key, cells))
    if not shared or has_date(cells) or (any(map(is_number, cells)) and not any(map(is_number, columns))):
        return False
    if len(cells) == 1:
        return len(names) == 1
    return (
        2 * len(shared) >= len(names)
        or any(map(is_time_name, shared))
        or name_key(cells[0]) == name_key(columns[0]) != ""
    )


def has_date(cells: Sequence[str]) -> bool:
    """As text, or as an epoch number in the first cell."""
    return any(map(is_date, cells[:_LOOKED_AT])) or any(
        EPOCH_NUMBER.fullmatch(one.strip()) for one in cells[:1]
    )


def is_row(cells: Sequence[str]) -> bool:
    """Whether a line holds a time and a number, or several numbers."""
    return any(map(is_date, cells[:_LOOKED_AT])) + sum(map(is_number, cells[:_LOOKED_AT])) >= 2


def _is_word(cell: str) -> bool:
    return bool(cell.strip()) and cell.strip()[0] not in "0123456789+-."


def _are_alike(cells: list[str], below: list[str]) -> bool:
    """Whether both have numbers, and one word in the same place, as rows have a sensor's name."""
    repeated = any(cell == other and _is_word(cell) for cell, other in zip(cells, below, strict=False))
    return repeated and all(any(map(is_number, row[:_LOOKED_AT])) for row in (cells, below))


def _best(head: Sequence[str], separator: str, keys: set[str]) -> TableHeader:
    rows = [(n, split(line, separator) or []) for n, line in enumerate(head, 1) if line.strip()]
    body = [cells for _, cells in rows[len(rows) // 2 :]]
    widths = Counter(map(len, body))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    rows_have_spare = not any(cells[-1].strip() for cells in body if len(cells) == width)
    alike = {
        line for one, other in pairwise(rows) if _are_alike(one[1], other[1]) for line in (one[0], other[0])
    }
    roles = vocabulary.TIME[:1] + vocabulary.SENSOR[:1]

    def merit(row: tuple[int, list[str]]) -> tuple[float, ...]:
        line, cells = row
        spare = len(cells) == width + 1 and width > 1 and not cells[-1].strip()
        fits = spare or len(cells) == width or (len(cells) == width - 1 > 1 and rows_have_spare)
        fit = _FITS if fits else _FITS_WITH_ROW_NAMES * _has_row_names(cells, body)
        if (
            len(cells) == 1
            and any(map(is_number, re.split(f"[{_SEPARATORS}]", cells[0])[1:]))
            and not is_number(cells[0])
        ):
            return 0, 0, -line
        if len(cells) > 1 and (has_date(cells) or line in alike):
            # Of two separators that fit, the right one leaves the date in a cell of its own.
            return fit, 0, -line, has_date(cells)
        known = {name_key(c) for c in cells[:_LOOKED_AT] if name_key(c) in keys or rank(c, roles) is not None}
        # A row can hold words such as NA, so they count only on a line that has no number.
        words = 0 if any(map(is_number, cells[:_LOOKED_AT])) else sum(map(_is_word, cells))
        return len(known) + fit, words, -line

    line, cells = best = max(rows, key=merit, default=(1, []))
    earlier = (row for row in rows if row[0] < line and len(row[1]) > 1 and is_like(row[1], cells))
    line, cells = next((row for row in earlier if _leads_rows(head[row[0] :], row[1], separator)), best)
    below = next((row for n, row in rows if n > line), [])
    named = any(_is_word(a) and not _is_word(b) for a, b in zip(cells, below, strict=False))
    unnamed = below and not named and any(map(is_number, cells)) and merit(best)[0] <= _FITS
    if has_date(cells) or line in alike or unnamed:
        return TableHeader([""] * len(cells), separator, line - 1, line - 1, merit=merit(best))
    names = [""] * _has_row_names(cells, [row for n, row in rows if n > line]) + cells
    return TableHeader([name.strip() for name in names], separator, line, line, merit=merit(best))


def _leads_rows(lines: Sequence[str], cells: list[str], separator: str) -> bool:
    below = (split(line, separator) or [] for line in lines[: _MOST_UNIT_LINES + 1])
    first = next((row for row in below if any(map(is_number, row))), [])
    return (
        len(first) == len(cells)
        and not is_like(first, cells)
        and sum(map(_is_word, cells)) > sum(map(_is_word, first))
    )


def _has_row_names(cells: list[str], body: list[list[str]]) -> bool:
    """R leaves its column of row names out of the header. A decimal comma must not pass for that."""
    rows = [row for row in body if len(row) == len(cells) + 1 and row[-1].strip()]
    if len(cells) < 2 or 2 * len(rows) <= len(body) or 2 * len({row[0] for row in rows}) <= len(rows):
        return False
    if rank(cells[0], vocabulary.TIME) is not None:
        return is_date(rows[0][1]) or (is_number(rows[0][1]) and len(rows[0][1]) > len(rows[0][0]))
    return is_number(rows[0][0]) or not all(
        row[-1].isdecimal() and row[-2].lstrip("-").isdecimal() for row in rows
    )


def with_units(header: TableHeader, below: Iterable[str]) -> TableHeader:
    """Lines of units have no number and no date, and stand between the header and rows that have them."""
    rows: list[list[str]] = []
    for count, line in enumerate(islice(below, _MOST_UNIT_LINES + 1)):
        cells = split(line, header.separator) or []
        if is_row(cells):
            units = [" ".join(some).strip() for some in zip(*rows, strict=True)]
            return replace(header, body=header.body + count, units=units)
        misfit = line.strip() and len(cells) != len(header.columns)
        if misfit or has_date(cells) or any(map(is_number, cells)):
            break
        rows += [cells] * bool(line.strip())
    return header
