"""JSON Lines from columns, with no Python for a row.

Libraries write each column as JSON, and compiled code deals those values out among the rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from densiflow.models.arrays import Bytes, Ints
from densiflow.models.jit import lean_jit

_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_COMMA, _NEWLINE = b",\n"
_VALUE, _RUN, _OPEN, _CLOSE = range(4)
"""What a step writes after its text: a value; a row's list of values; or the start or end of other items."""
_KIND, _TEXT, _TEXT_END, _CURSOR, _SEPARATOR, _COUNTS, _OTHER, _LEFT, _FIELDS = range(9)
"""Of a step. _OTHER is the step at the other end of a list, and _LEFT how many items are still to come."""
_encode_lines = msgspec.json.Encoder().encode_lines


class Lists(NamedTuple):
    """A list for each row, which takes that many of the items in turn."""

    counts: NDArray[np.integer]
    items: "Column"


Column = NDArray[Any] | list[Any] | Lists | Mapping[str, "Column"] | tuple["Column", ...]
"""A mapping gives each row an object, and a tuple gives it an array. In numpy's arrays, NaN is null."""


def json_lines(column: Column, rows: int) -> tuple[bytes, Ints]:
    """The lines; and where each starts, and then where the last ends."""
    plan = _Plan()
    plan.add(Lists(np.array([rows]), column), 1, "")
    steps = np.array(plan.steps).reshape(-1, _FIELDS)
    lines, bounds = np.empty(plan.size + plan.room, np.uint8), np.zeros(rows + 1, np.int64)
    _deal(steps, np.frombuffer(b"".join(plan.pieces), np.uint8), np.concatenate(plan.counts), lines, bounds)
    return lines[: bounds[-1]].tobytes(), bounds


class _Plan:
    """The steps that write a row. Their texts and their values are `pieces` of one buffer."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.pieces: list[bytes | memoryview] = []
        self.counts: list[NDArray[np.integer]] = []
        self.size = self.room = self._counted = 0

    def add(self, column: Column, rows: int, text: str) -> str:
        """`text` goes before the column. Returns what must follow it."""
        if isinstance(column, np.ndarray | list):
            self._add_step(_VALUE, text, rows, column, rows)
            return ""
        if isinstance(column, Lists):
            self._add_lists(column, rows, text + "[" * bool(self.steps))
            return "]"
        named = isinstance(column, Mapping)
        text += "{" if named else "["
        for key, part in column.items() if isinstance(column, Mapping) else enumerate(column):
            text = self.add(part, rows, f'{text}"{key}":' if named else text) + ","
        return text[:-1] + ("}" if named else "]")

    def _add_lists(self, lists: Lists, rows: int, text: str) -> None:
        items, first = int(lists.counts.sum()), len(self.steps)
        if len(lists.counts) != rows:
            raise ValueError(f"{len(lists.counts)} lists for {rows} rows")
        plain = first and isinstance(lists.items, np.ndarray)
        self._add_step(_RUN if plain else _OPEN, text, rows, *(lists.items, items) if plain else ([], 0))
        self.counts.append(lists.counts)
        self._counted += rows
        if not plain:
            text = self.add(lists.items, items, "")
            self._add_step(_CLOSE, text, items, [], 0)
            self.steps[first + _OTHER] = len(self.steps) // _FIELDS - 1
            self.steps[_OTHER - _FIELDS] = first // _FIELDS

    def _add_step(self, kind: int, text: str, rows: int, values: Any, wanted: int) -> None:
        if len(values) != wanted:
            raise ValueError(f"{len(values)} values where {wanted} are needed, after {text}")
        start, is_list = self.size + len(text), isinstance(values, list)
        if is_list:
            encoded, end = memoryview(_encode_lines(values)), b""
        else:
            encoded, end = memoryview(orjson.dumps(np.ascontiguousarray(values), option=_NUMPY))[1:-1], b","
        self.steps += kind, self.size, start, start, _NEWLINE if is_list else _COMMA, self._counted, 0, 0
        self.pieces += text.encode(), encoded, end
        self.size, self.room = start + len(encoded) + len(end), self.room + rows * (len(text) + 1)


@lean_jit
def _copy_values(source: Bytes, step: Ints, count: int, lines: Bytes, at: int) -> int:
    """Take the step's next values, with the separators between them. Returns where they end in `lines`."""
    cursor, end, separator = np.uint64(step[_CURSOR]), np.uint64(at), step[_SEPARATOR]
    while count:
        byte = lines[end] = source[cursor]
        count -= byte == separator
        cursor, end = cursor + np.uint64(1), end + np.uint64(1)
    step[_CURSOR] = cursor
    return max(int(np.int64(end)) - 1, at)


@lean_jit
def _deal(steps: Ints, source: Bytes, counts: Ints, lines: Bytes, bounds: Ints) -> None:
    """The first and the last step enclose the rows."""
    number = at = row = 0
    while number < len(steps):
        step = steps[number]
        for k in range(step[_TEXT_END] - step[_TEXT]):
            lines[np.uint64(at + k)] = source[np.uint64(step[_TEXT] + k)]
        at += step[_TEXT_END] - step[_TEXT]
        count = 1
        if step[_KIND] in (_RUN, _OPEN):
            count = step[_LEFT] = counts[step[_COUNTS]]
            step[_COUNTS] += 1
        if step[_KIND] in (_VALUE, _RUN):
            at = _copy_values(source, step, count, lines, at)
        elif step[_KIND] == _OPEN:
            number = number if count else step[_OTHER]
        else:
            opening = steps[step[_OTHER]]
            opening[_LEFT] -= 1
            lines[at] = _COMMA if step[_OTHER] else _NEWLINE
            at += opening[_LEFT] > 0 or not step[_OTHER]
            if not step[_OTHER]:
                row += 1
                bounds[row] = at
            number = step[_OTHER] if opening[_LEFT] else number
        number += 1
