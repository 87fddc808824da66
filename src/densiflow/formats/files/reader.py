"""One file to its readings, in the order of its rows."""

import shlex
from collections.abc import Collection, Iterator
from itertools import islice

from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.errors import DensiflowError
from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.streams import Naming, StreamTable
from densiflow.formats.files.checks import Checks
from densiflow.formats.files.column_roles import Roles
from densiflow.formats.files.dates import stated_order
from densiflow.formats.files.doubts import Flags
from densiflow.formats.files.message_lines import DEFAULT_GROUP, LineContent
from densiflow.formats.files.numbers import EMPTY, is_number
from densiflow.formats.files.survey import Survey
from densiflow.formats.files.tables import TableContent
from densiflow.formats.files.time_column import TimeColumn
from densiflow.formats.files.zones import OFFSET_CELL, stated_zone
from densiflow.formats.messages.mapping import Items, Mapping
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
        self.content, self._now, self._batches = content, now, batches
        self._roles = roles = Roles(source, content.names)
        if not roles.source.date_order:
            roles.set(date_order=stated_order(" ".join(self._time_headings())))
        self._clock, self._table = self._times(), StreamTable()
        if "timezone" not in source.model_fields_set and self._clock.is_local:
            self._find_zone()
        Survey(roles).run(self._items, self._clock)
        self._clock.rewind(roles.source)
        naming = Naming(settings, roles.source, DEFAULT_GROUP)
        wide = source.wide and isinstance(content, TableContent)
        self._mapping = Mapping(roles.source, naming, self._table, wide=wide, in_file=True)

    def _items(self, source: Source, also: Collection[str]) -> Iterator[Items]:
        return islice(self.content.items(source, also), self._batches)

    def _times(self) -> TimeColumn:
        source = self._roles.source
        return TimeColumn(source, lambda: self.content.items(source), self._now)

    def _time_headings(self) -> list[str]:
        columns = self.content.names
        found = [at for part in self._roles.time_parts() for at in columns.matches(part)]
        return [" ".join([columns.names[at], *self.content.units[at : at + 1]]) for at in found]

    def _find_zone(self) -> None:
        roles = self._roles
        cells: dict[str, None] = {}
        paths = list(
            map(roles.columns.path, {*roles.called(vocabulary.ZONE), *roles.free(OFFSET_CELL.fullmatch)})
        )
        for items in self._items(roles.source, paths) if paths else ():
            cells |= {
                str(cell): None for path in paths for cell in items.get(path).tolist() if cell or cell == 0
            }
        if zone := stated_zone(
            self._time_headings(), self.content.remarks, [c for c in cells if c not in EMPTY]
        ):
            roles.notes.append(f"taking --timezone {zone}, as the file says")
            roles.set(timezone=zone)
            self._clock = self._times()

    def __iter__(self) -> Iterator[Decoded]:
        guessed = dict(self._roles.guessed)
        if self.content.names.complete and not self._roles.unused():
            guessed.pop("value", None)  # No other column could be the value, even if this one never changes.
        checks = Checks(self._roles.given, guessed)
        for out, rows in islice(
            self.content.outcomes(self._roles, self._mapping, self._clock), self._batches
        ):
            rejected = sorted((record for _, record in out.rejected), key=lambda record: record.row or 0)
            checks.add(decoded := Decoded(out.readings(self._table.streams, rows), rejected, out.empty))
            yield decoded
        checks.run(self._remedies())

    def _remedies(self) -> dict[str, list[Flags]]:
        """By the reason for which many values are rejected."""
        roles, path = self._roles, self.content.names.path
        times: list[Flags] = [{"time": path(at)} for at in roles.possible_times()]
        values: list[Flags] = [{"value": [path(at)]} for at in roles.measurements()]
        return {
            "bad_time": self._clock.formats() + times,
            "future": times,
            "not_a_number": values,
            "no_value": values,
        }

    def kind(self, stream: int) -> tuple[str, str]:
        """What the stream must share with its peers: the name of a column that was guessed, and its unit."""
        return vocabulary.name_key(self._roles.guessed.get("value", "")), self._table.units[stream]

    def notes(self) -> list[str]:
        """Complete once the file has been read."""
        roles, columns = self._roles, self.content.names
        notes = [*self.content.notes, *roles.notes, *self._clock.notes]
        words = [at for at in roles.unused() if columns.cells[at] and not columns.mostly(at, is_number)]
        if words and roles.source.wide and roles.given.value == ["value"]:
            listed = ", ".join(repr(columns.path(at)) for at in words)
            notes.append(f"leaving out the columns of text {listed}; --value names the columns to read")
        if columns.names and "sensor" not in roles.has and not roles.source.wide:
            column = shlex.quote(columns.path(words[0])) if words else "COLUMN"
            notes.append(f"{NAMED_AFTER_FILE}; if a column names it, add a flag like --sensor {column}")
            if len(roles.values) > 1:
                notes.append("the values are different quantities; if they are sensors, add --wide")
        return notes
