"""One file to its readings, in the order of its rows."""

import shlex
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import NONE, Source
from densiflow.config.unused_tables import Tables
from densiflow.errors import DensiflowError
from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.streams import Naming, StreamTable, notes_of_missing_tags
from densiflow.formats.files.checks import Checks
from densiflow.formats.files.column_roles import Roles
from densiflow.formats.files.doubts import Doubt, Flags
from densiflow.formats.files.message_lines import DEFAULT_GROUP, LineContent
from densiflow.formats.files.numbers import is_number
from densiflow.formats.files.peers import Peers
from densiflow.formats.files.survey import Survey
from densiflow.formats.files.tables import TableContent
from densiflow.formats.files.time_column import TimeColumn
from densiflow.formats.files.units import is_unit
from densiflow.formats.files.zones import holds_zones
from densiflow.formats.messages.mapping import Items, Mapping
from densiflow.models.arrays import Ints
from densiflow.models.readings import Decoded

NAMED_AFTER_FILE = "the sensor is named after the file"
_TRIED_BATCHES = 2
"""Of a file, for trying advice: some thousands of rows."""

Content = TableContent | LineContent


def try_flags(content: Content, settings: Settings, source: Source, now: float, flags: Flags) -> None:
    """Raises a DensiflowError unless, with these flags too, the file's first rows give sound readings."""
    try:
        source = source.overlaid(Source(**flags))
    except ValueError:
        raise DensiflowError("the settings are not valid") from None
    batches = list(FileReader(content, settings, source, now, _TRIED_BATCHES))
    if not any(len(batch.readings) for batch in batches):
        details = (record.detail for batch in batches for record in batch.rejected)
        raise DensiflowError(next(details, "there are no readings"))


class FileReader:
    """A reading's offset is its row. Its time is NaN if the file has none. A failed check is a Doubt."""

    def __init__(
        self, content: Content, settings: Settings, source: Source, now: float, batches: int | None = None
    ) -> None:
        self.content, self._batches = content, batches
        self.roles = roles = Roles(source, content.names)
        times = roles.time_columns()
        headings = [text for at in times for text in (content.names.names[at], *content.units[at : at + 1])]
        self.clock = TimeColumn(roles.source, partial(content.items, roles.source), now, " ".join(headings))
        self._table, self._numbers = StreamTable(), np.empty(0, np.int64)
        Survey(roles, self.clock, content.remarks, headings).run(self._items)
        self.clock.rewind(roles.source)
        self.used_tables: set[Tables] = set()
        naming = Naming(settings, roles.source, DEFAULT_GROUP, self.used_tables)
        wide = source.wide and isinstance(content, TableContent)
        self._mapping = Mapping(roles.source, naming, self._table, wide=wide, in_file=True)

    def _items(self, source: Source, also: Collection[str]) -> Iterator[Items]:
        return islice(self.content.items(source, also), self._batches)

    def __iter__(self) -> Iterator[Decoded]:
        guessed = dict(self.roles.guessed)
        if self.content.names.complete and not self.roles.unused():
            guessed.pop("value", None)  # No other column could be the value, even if this one never changes.
        checks = Checks(self.roles.given, guessed)
        for decoded in islice(self.unchecked(), self._batches):
            checks.add(decoded)
            yield decoded
        roles, path = self.roles, self.content.names.path
        remedies: list[Flags] = [{"time": path(at)} for at in roles.possible_times()]
        names, fields = self.content.names, roles.source.number_paths().values()
        cells = (cell for one in fields for at in names.matches(one) for cell in names.cells[at])
        if not (names.complete or roles.given.decimal) and any(
            "," in cell and is_number(cell) for cell in cells
        ):
            remedies += [{"decimal": "comma"}, {"decimal": "point"}]
        checks.run(remedies + [{"value": [path(at)]} for at in roles.measurements()])
        self._check_units()

    def unchecked(self) -> Iterator[Decoded]:
        for out, rows in self.content.outcomes(self.roles, self._mapping, self.clock):
            rejected = sorted((record for _, record in out.rejected), key=lambda record: record.row or 0)
            yield Decoded.of(out.readings(self._table.streams, rows), rejected, out.empty)

    def _check_units(self) -> None:
        """A column named `unit` may as well name machines, if one sensor has several and none is known."""
        path, table = self.roles.guessed.get("unit"), self._table
        named = [stream for stream, unit in zip(table.streams, table.units, strict=True) if unit]
        units = sorted(set(table.units) - {""})
        known = any(map(is_unit, units)) or set(units) <= set("CFK")
        if path and not known and len(set(named)) < len(named):
            raise Doubt(
                f"{units[0]} and {units[1]} in the column {path!r} may be sensors or units",
                [{"sensor": self.roles.joined("sensor", path), "unit": NONE}],
                {"unit": path},
            )

    def numbers(self, peers: Peers) -> Ints:
        """Each of its streams' number among the `peers`, to which the new ones are added."""
        table, known = self._table, len(self._numbers)
        if known < len(table.streams):
            column = vocabulary.name_key(self.roles.guessed.get("value", ""))
            kinds = ((unit, column) for unit in table.units[known:])
            self._numbers = np.append(self._numbers, list(map(peers.number, table.streams[known:], kinds)))
        return self._numbers

    def notes(self) -> list[str]:
        """Complete once the file has been read."""
        roles, columns = self.roles, self.content.names
        notes = [*self.content.notes, *roles.notes, *notes_of_missing_tags(roles.given, self._table.streams)]
        if self.clock.is_small:
            notes.append("times are small numbers, read as seconds; --time-step gives another unit")
        words = [at for at in roles.unused() if columns.cells[at] and not columns.mostly(at, is_number)]
        if words and roles.source.wide and roles.given.value == ["value"]:
            listed = ", ".join(repr(columns.path(at)) for at in words)
            notes.append(f"leaving out the columns of text {listed}; --value names the columns to read")
        if columns.names and "sensor" not in roles.has and not roles.source.wide:
            names = [columns.path(at) for at in words if not holds_zones(columns.cells[at])]
            column = shlex.quote(names[0]) if names else "COLUMN"
            notes.append(f"{NAMED_AFTER_FILE}; if a column names it, add a flag like --sensor {column}")
            if len(roles.values) > 1:
                notes.append("the values are different quantities; if they are sensors, add --wide")
        return notes
