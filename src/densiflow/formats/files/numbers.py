"""Cells to numbers, with a decimal point or a decimal comma."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from densiflow.formats.fields.columns import packed
from densiflow.formats.files.doubts import Doubt
from densiflow.models.arrays import Floats

EMPTY = frozenset({"", "NA"})
MARKS = {None: None, "point": ".", "comma": ","}
"""By the `decimal` setting."""
_ENOUGH_VOTES = 1000
_WITH_UNIT = re.compile(
    r"(.{0,40}?\d)\s*((?:[^\W\d_]|[°%‰℃℉])(?:[^\W\d_]|[°%/·²³]){0,11}|(?<=\s)[^\W\d_][\w/^]{1,11})"
)


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}\s'’]\d{{3}})+|\d*)"
    return re.compile(rf"[-+]?(?=[{decimal}]?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {ord("−"): ord("-")}
_GRAMMAR = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_PLAIN = {
    decimal: str.maketrans({decimal: "."} | dict.fromkeys(thousands + " \u00a0\u2009\u202f'’"))
    for decimal, thousands in (".,", ",.")
}


def _usual(cell: str) -> str:
    """Without padding or full-width forms, and with the minus of (1.5) or 1.5- in front."""
    cell = (cell if cell.isascii() else cell.translate(_ASCII)).strip()
    if cell.startswith("(") and cell.endswith(")"):
        return f"-{cell[1:-1]}"
    return f"-{cell[:-1]}" if cell.endswith("-") else cell


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    """Whether it is one with either decimal mark."""
    return any(grammar.fullmatch(_usual(cell)) for grammar in _GRAMMAR.values())


def number(cell: str, decimal: str) -> float | None:
    """The cell's number, which may be NaN or infinite if it says so, or None."""
    cell = _usual(cell)
    try:
        if _GRAMMAR[decimal].fullmatch(cell):
            return float(cell.translate(_PLAIN[decimal]))
        return float(cell) if cell.lstrip("+-").isalpha() else None
    except ValueError:
        return None


def count_of(cell: str, decimal: str | None = None) -> float:
    """A time's number, with this decimal mark or else either. NaN if it is none."""
    found = (number(cell, mark) for mark in decimal or ".,")
    return next((value for value in found if value is not None), np.nan)


def with_unit(cell: str) -> tuple[str, str]:
    """A cell such as 21.0 °C as its number and its unit. Any other is left as it is, with no unit."""
    match = _WITH_UNIT.fullmatch(cell.strip())
    return (match[1], match[2]) if match and is_number(match[1]) else (cell, "")


class NumberReader:
    """Reads the numbers of one file. Its decimal mark is settled once, when the first cell needs it."""

    def __init__(
        self, decimal: str | None, usual_point: bool, cells: Callable[[], Iterable[tuple[int, str]]]
    ) -> None:
        """`cells` goes through the file's value cells and rows. With `usual_point`, 1.234 needs no proof."""
        self.decimal = decimal
        self._usual_point = usual_point
        self._cells = cells

    def read(self, cells: Sequence[str]) -> Floats:
        """One number a cell; NaN where there is none."""
        text = "".join(cells)
        if self.decimal is None and ("," in text or "." in text):
            plainly_point = self._usual_point and "," not in text
            self.decimal = "." if plainly_point else _vote(self._cells(), self._usual_point)
        decimal = self.decimal or "."
        if "_" not in text and ("," if decimal == "." else ".") not in text:
            try:
                plain = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
                if not EMPTY.isdisjoint(plain):
                    plain = ["nan" if cell in EMPTY else cell for cell in plain]
                return packed(list(map(float, plain)), np.float64)
            except ValueError:
                pass
        known = {cell: number(cell, decimal) for cell in set(cells)}
        return np.array([known[cell] for cell in cells], dtype=np.float64)


def _vote(cells: Iterable[tuple[int, str]], usual_point: bool) -> str:
    """The mark that most of the telling cells use, such as 12,5 or 1,234.5."""
    votes: Counter[str] = Counter()
    doubts: Counter[str] = Counter()
    example = None
    for row, cell in cells:
        fits = [mark for mark, grammar in _GRAMMAR.items() if grammar.fullmatch(_usual(cell))]
        if len(fits) == 1:
            votes[fits[0]] += 1
            if votes.total() >= _ENOUGH_VOTES:
                break
        elif fits and ("," in cell or "." in cell):
            doubts["," if "," in cell else "."] += 1
            example = example or (row, cell.strip())
    if usual_point and not votes[","] and not doubts[","]:
        return "."
    decimal, thousands = (",", ".") if votes[","] > votes["."] else (".", ",")
    # One mistyped cell must not make every other one a thousand times larger.
    if example and (not votes or doubts[thousands] > 20 * votes[decimal]):
        row, cell = example
        raise Doubt(
            f"row {row}: {cell} is {number(cell, '.'):g} with a decimal point and {number(cell, ','):g} "
            "with a decimal comma, and the file does not show which is meant",
            [{"decimal": "point"}, {"decimal": "comma"}],
        )
    return decimal
