"""The names and first cells of a table's columns, or of the fields of documents."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from densiflow.formats.fields.columns import Column, Instant
from densiflow.formats.fields.paths import leaves, places
from densiflow.formats.fields.times import EARLIEST_S, LATEST_S
from densiflow.formats.fields.vocabulary import name_key
from densiflow.formats.files.numbers import count_of, is_number, with_unit
from densiflow.models.records import utc
from densiflow.models.rejections import shown

SAMPLE_ROWS = 200
_MOSTLY = 4
"""Numbers keep a direction if over so many times as many of their steps go that way as the other."""
NO_VALUE = re.compile(r"[-?]*|#?n/?a|nan|null|none|no data|unavailable|unknown", re.I)
"""Such cells say nothing of what their column holds."""


class ColumnNames:
    """Names and first cells. Unless they are `complete`, later lines may have others."""

    def __init__(self, names: list[str], cells: Sequence[Sequence[str]], *, complete: bool) -> None:
        self.names, self.complete = names, complete
        self.cells = [
            [cell for cell in map(str.strip, some) if not NO_VALUE.fullmatch(cell)] for some in cells
        ]
        self.keys = [name_key(name) for name in names]
        self.unquoted: set[str] = set()
        """The items' own fields that hold numbers, and not as text."""
        self.lists: set[str] = set()
        """The items' own fields that hold a list with numbers in it. These are not among the `names`."""
        self._found: dict[str, list[int]] = {}
        self._verdicts: dict[tuple[int, object], bool] = {}

    def matches(self, path: str) -> list[int]:
        """Columns of that name, or of the first of `a|b` that there is. `#3` is the third."""
        for name in (path, *path.split("|")) if path not in self._found else ():
            exact = [at for at, column in enumerate(self.names) if column == name]
            numbered = [int(name[1:]) - 1] if re.fullmatch(r"#[1-9]\d{0,8}", name) else []
            found = exact or [at for at, key in enumerate(self.keys) if key == name_key(name)]
            if found := found or [at for at in numbered if at < len(self.names)]:
                return self._found.setdefault(path, found)
        return self._found.setdefault(path, [])

    def path(self, at: int) -> str:
        """What names this column and no other."""
        name = self.names[at]
        return name if name and self.matches(name) == [at] and not set(name) & set("{}") else f"#{at + 1}"

    def mostly(self, at: int, test: Callable[[str], object]) -> bool:
        if (at, test) not in self._verdicts:
            cells = self.cells[at]
            half = len(cells) // 2 + 1
            passed = sum(map(bool, map(test, cells[:half])))
            passed += sum(map(bool, map(test, cells[half:]))) if 0 < passed < half else 0
            self._verdicts[at, test] = passed >= half
        return self._verdicts[at, test]

    def counts_up(self, at: int, least: int) -> bool:
        """Whether it has at least that many cells, and they number the rows."""
        cells = self.cells[at]
        if len(cells) < least or not (cells[0].isdecimal() and len(cells[0]) < 20):
            return False
        return cells == [str(int(cells[0]) + step) for step in range(len(cells))]

    def runs_on(self, at: int) -> bool:
        """Whether its numbers mostly keep one direction, and it is not the only column."""
        steps = np.diff(list(map(count_of, filter(is_number, self.cells[at]))))
        fewer, more = sorted([(steps < 0).sum(), (steps > 0).sum()])
        return len(self.names) > 1 and bool(more > _MOSTLY * fewer)

    def have_units(self, at: int) -> bool:
        """Whether its cells are like 21.0 °C."""
        return not self.mostly(at, is_number) and self.mostly(at, _has_unit)


def _has_unit(cell: str) -> bool:
    return bool(with_unit(cell)[1])


def fields_of(documents: Sequence[Any], each: str | None) -> ColumnNames:
    """The fields of the items that `each` leads to, and of what encloses them."""
    cells, unquoted, lists, items = defaultdict(list), set(), set(), (each or "").rstrip("*")
    for found in places(np.arange(len(documents)), Column(list(documents)), each):
        for depth, scope in enumerate(found.scopes):
            nodes = list({id(node): node for node in scope.nodes.tolist()}.values())
            del nodes[4 * SAMPLE_ROWS : -SAMPLE_ROWS]
            for path, value in (leaf for node in nodes for leaf in leaves(node)):
                if type(value) is list and path != "value":
                    if not depth and _begins_with_number(value):
                        lists.add(path)
                elif not (depth and path.startswith(items)):
                    cells[path].append(_spelled(value))
                if not depth and type(value) in (int, float):
                    unquoted.add(path)
    fields = ColumnNames(list(cells), list(cells.values()), complete=False)
    fields.unquoted, fields.lists = unquoted, lists
    return fields


def _begins_with_number(items: list[Any]) -> bool:
    """Whether the first item is a number, or has one inside it."""
    return any(is_number(_spelled(value)) for first in items[:1] for _, value in leaves(first, "0."))


def _spelled(value: object) -> str:
    if isinstance(value, Instant):
        return utc(min(max(value.micros / 1e6, EARLIEST_S), LATEST_S)).isoformat()
    return "" if value is None else shown(value) if type(value) in (list, dict) else str(value)
