"""The roles that a suggestion gives: where a replay would stop and ask, the likeliest column is taken."""

import re
from collections.abc import Sequence
from typing import Any

from densiflow.config.sources import Source
from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.marks import GOOD_WORDS
from densiflow.formats.fields.vocabulary import rank
from densiflow.formats.files.column_names import ColumnNames
from densiflow.formats.files.column_roles import Roles, Words
from densiflow.formats.files.epochs import other_clocks
from densiflow.formats.files.numbers import is_number

MOST_VALUES = 12
VALUE_HOLDERS = re.compile(r"(^|\.)(fields|decoded_payload|object|values|measurements)\.")
_TELLING = 10
"""So many cells in a row do not count up by chance."""


class LikeliestRoles(Roles):
    def __init__(self, columns: ColumnNames, *, keyed: bool) -> None:
        """`keyed` says that a record's key can name the sensor."""
        self._keyed = keyed
        super().__init__(Source(), columns)
        if "group" not in self.has:
            self.take(self.called(vocabulary.GROUP), "group")

    def settings(self) -> dict[str, Any]:
        """The keys of a [[sources]] table. What cannot be told is left out."""
        columns = self.columns
        found: dict[str, Any] = {
            what: getattr(self.source, what)
            for what in ("sensor", "quantity", "time", "unit", "group")
            if what in self.has
        }
        marks = [
            at
            for at in self.called(vocabulary.QUALITY[:1])
            if any(map(GOOD_WORDS.fullmatch, columns.cells[at]))
        ]
        found |= {"value": list(self.values), "status": list(map(columns.path, marks[:1]))}
        # On a topic a unit becomes part of every name, so it is named only if there are several.
        if not any(len(set(columns.cells[at])) > 1 for at in columns.matches(found.get("unit", ""))):
            found["unit"] = None
        return {what: path for what, path in found.items() if path}

    def take(self, found: Sequence[int], what: str) -> bool:
        if what == "time":  # Only a file's reader can ask whether such numbers are dates.
            found = [at for at in found if not self.columns.mostly(at, other_clocks)]
        return super().take(found[:1], what)

    def called(self, words: Words, *, nested: bool = True) -> list[int]:
        """At any depth: the surest names first, and of those the least nested."""
        paths = {at: self.columns.names[at].split(".") for at in self.unused()}
        ranks = ((rank(path[-1], words), len(path), at) for at, path in paths.items())
        return [at for *_, at in sorted(one for one in ranks if one[0] is not None)]

    def find_sensor(self) -> None:
        """A host is mostly a gateway, and an id that counts up numbers the messages."""
        columns, hosts = self.columns, self.called(vocabulary.HOST)
        texts = [at for at in self.free(lambda cell: not is_number(cell)) if at not in hosts]
        names = texts + self.free(str.isdecimal)
        tags = [at for at in texts + hosts if re.match(r"tags\.(?!group$)", columns.names[at])]
        sure = [at for at in self.called(vocabulary.SENSOR + vocabulary.KEY[:1]) if at in names]
        ids = [
            at
            for at in self.called(vocabulary.KEY[1:2])
            if at in names and not columns.counts_up(at, _TELLING)
        ]
        tags.sort(key=lambda at: (at in hosts, -len(set(columns.cells[at]))))
        if self.take(sure + ids + tags, "sensor"):
            return
        if self._keyed:
            self.set(sensor="@key")
        else:
            self.take(hosts + [at for at in self.called(vocabulary.KEY) if at in texts] + texts, "sensor")

    def find_values(self) -> dict[str, int]:
        columns, numbering = self.columns, self.called(vocabulary.NUMBERING)
        found = [at for at in self.measurements() if at not in numbering]
        found = [at for at in found if VALUE_HOLDERS.search(columns.names[at])] or found
        found = [at for at in found if columns.names[at] in columns.unquoted] or found
        found = [at for at in found if not self._is_count_or_flag(at)] or found
        found = [at for at in found if not self._is_constant(at)] or found
        if len(single := [at for at in self.called(vocabulary.VALUE) if at in found]) == 1:
            found = single
        return {columns.path(at): at for at in found[:MOST_VALUES]}

    def _is_constant(self, at: int) -> bool:
        """As a polling interval is."""
        cells = self.columns.cells[at]
        return len(cells) >= 2 * _TELLING and len(set(cells)) == 1

    def _is_count_or_flag(self, at: int) -> bool:
        cells = self.columns.cells[at]
        counts = cells[0] in ("0", "1") and self.columns.counts_up(at, 2 * _TELLING)
        return counts or (len(cells) >= 2 * _TELLING and set(cells) == {"0", "1"})
