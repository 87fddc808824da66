"""Which column of a table, or field of a line, holds what: as the settings say, or as its name shows."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from densiflow.config.sources import NONE, Source, operand_name
from densiflow.errors import DensiflowError
from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.paths import PLACEHOLDER, plain_paths
from densiflow.formats.fields.values import Screen
from densiflow.formats.fields.vocabulary import TIME_PARTS, name_key, rank, word
from densiflow.formats.files.column_names import ColumnNames
from densiflow.formats.files.dates import (
    CLOCK,
    EPOCH_NUMBER,
    PACKED_DATE,
    PACKED_DAY,
    is_bare_date,
    is_date,
    looks_like_time,
)
from densiflow.formats.files.doubts import Doubt, Flags, as_flags
from densiflow.formats.files.epochs import is_time_number
from densiflow.formats.files.numbers import is_number
from densiflow.formats.files.units import is_unit

HALF_DAY = re.compile(r"[ap]\.?\s?m\.?", re.I)
_LISTED = 40
_NAMED_VALUES = 4
"""Candidates for the value that advice names one by one."""
Words = list[re.Pattern[str]]


class Roles:
    """`source` is the given one, with a path for each role that was found. Guesses are told in `notes`."""

    def __init__(self, source: Source, columns: ColumnNames) -> None:
        self.notes: list[str] = []
        self.given, self.columns = source, columns
        unset = {what: None for what in ("quantity", "unit") if getattr(source, what) == NONE}
        self.source = source.model_copy(update=unset | {"status": [p for p in source.status if p != NONE]})
        self._used: set[int] = set()
        self._named = {at for path in source.number_paths().values() for at in columns.matches(path)}
        self.own_marks: dict[int, tuple[str, set[str]]] = {}
        """By a value's column, the one that has its quality, and what is bad there."""
        self.guessed: dict[str, str] = {}
        """By role, the column that was taken without being named."""
        for what in ("where", "unless", "status"):
            for path in getattr(self.source, what):
                self._claim(path, what)
        self.has = {what for what in ("quantity", "unit", "group", "sensor") if self._stated(what)}
        self._find_time()
        if "sensor" not in self.has:
            self.find_sensor()
        for what, path in [("asset", source.asset), *(("labels", one) for one in source.labels.values())]:
            if path:  # After the sensor, whose column may be the asset's too.
                self._claim(path, what)
        texts = [at for at in self.unused() if not columns.mostly(at, is_number)]
        if not source.quantity:
            named = [at for at in self.called(vocabulary.QUANTITY) if at in texts and columns.cells[at]]
            self.take(named, "quantity")
        if not source.unit:
            named = [at for at in self.called(vocabulary.UNIT, nested=True) if at in texts]
            spelled = self.free(is_unit)
            self.take(named or spelled[: len(spelled) == 1 and len(self.measurements()) == 1], "unit")
        self.values = self.find_values()
        """A table's columns by quantity or, if it is wide, by sensor."""
        self._used.update(self.values.values(), self._named)

    def find_sensor(self) -> None:
        for words in vocabulary.SENSOR:
            if self.take(self.called([words]), "sensor"):
                return

    def set(self, **paths: Any) -> None:
        self.source = self.source.model_copy(update=paths)
        self.has |= paths.keys()

    def take(self, found: Sequence[int], what: str) -> bool:
        """Give the role to the column, if there is one."""
        paths = list(map(self.columns.path, found))
        if len(found) > 1:
            cause = f"no column {what!r}, and these could be the {what}: {', '.join(map(repr, paths))}"
            raise Doubt(cause, ({what: path} for path in paths))
        if found:
            self.notes.append(f"taking {as_flags({what: paths[0]})}")
            self._used.add(found[0])
            self.guessed[what] = paths[0]
            self.set(**{what: paths[0]})
        return bool(found)

    def unused(self) -> list[int]:
        return [at for at in range(len(self.columns.names)) if at not in self._used]

    def called(self, words: Words, *, nested: bool = False) -> list[int]:
        """With `nested`, a line's field may lie at any depth, if it is the only one."""
        names = {at: self.columns.names[at] for at in self.unused() if at not in self._named}
        found = [at for at, name in names.items() if rank(name, words) is not None]
        if nested and not found and not self.columns.complete and len(self._named) == 1:
            found = [at for at, name in names.items() if rank(name.rpartition(".")[2], words) is not None]
            return found[: len(found) == 1]
        return found

    def quality_columns(self) -> dict[int, int | None]:
        """Each with the value column that it is named after, as in temp_quality; None if it is the row's."""
        found: dict[int, int | None] = dict.fromkeys(self.called(vocabulary.QUALITY, nested=True))
        for at, owner in self._quality_owners().items():
            if at not in self._used and owner in (self.values.values() or self._named):
                found[at] = owner if len(self.values) > 1 else None
        return found

    def _quality_owners(self) -> dict[int, int]:
        places = {word(name): at for at, name in enumerate(self.columns.names)}
        return {
            at: places[name[: cut.start()]]
            for name, at in places.items()
            for cut in re.finditer("[._]", name)
            if name[: cut.start()] in places and rank(name[cut.end() :], vocabulary.QUALITY) is not None
        }

    def free(self, test: Callable[[str], object]) -> list[int]:
        return [at for at in self.unused() if self.columns.mostly(at, test)]

    def _stated(self, what: str) -> bool:
        """It may be absent if it has its default name, or if a part of a Kafka record is meant."""
        path = getattr(self.source, what)
        if not path or (path == what and not self.columns.matches(path)):
            return False
        if path.startswith("@") and not self.columns.matches(path):
            return not self.columns.complete or path == "@key"
        self._claim(path, what)
        if path == what:
            self.source = self.source.model_copy(update={what: self.columns.path(self._column(path, what))})
        return True

    def _claim(self, path: str, what: str) -> None:
        if not self.columns.complete:
            self._used.update(at for part in plain_paths(path) for at in self.columns.matches(part))
            return
        for part in [path] if self.columns.matches(path) else PLACEHOLDER.findall(path) or [path]:
            self._column(part, what)

    def _column(self, path: str, what: str) -> int:
        found = self.columns.matches(path)
        if not found:
            raise self._missing(f"no column {path!r} for the {what}", what)
        if len(found) > 1:
            choices = " or ".join(repr(self.columns.path(at)) for at in found)
            raise DensiflowError(f"{len(found)} columns are named {path!r}. Choose with --{what} {choices}.")
        self._used.add(found[0])
        return found[0]

    def _missing(self, fault: str, flag: str | None = None) -> DensiflowError:
        names = [name or f"#{at + 1}" for at, name in enumerate(self.columns.names)]
        listed = ", ".join(repr(name[:60]) for name in names[:_LISTED])
        more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
        advice = f" Name one with --{flag}." if flag else ""
        return DensiflowError(f"{fault}. The columns are {listed}{more}.{advice}")

    def possible_times(self) -> list[int]:
        """Unused columns that look like times, by their cells or as rising numbers under a time's name."""
        numbers = {*self.free(is_time_number), *self.called(vocabulary.TIME)}
        found = {*self.free(looks_like_time), *self.free(PACKED_DATE.fullmatch)}
        found.update(filter(self.holds_dates, self.unused()))
        return sorted(found.union(filter(self.columns.runs_on, numbers)) - self._named)

    def holds_dates(self, at: int) -> bool:
        """Whether a column holds dates or a part of them, as its cells show, or else its name."""
        mostly, named = self.columns.mostly, rank(self.columns.names[at], vocabulary.DATE) is not None
        return mostly(at, is_date) or mostly(at, is_bare_date) or (named and mostly(at, str.isdecimal))

    def time_columns(self) -> list[int]:
        parts = PLACEHOLDER.findall(self.source.time) or [self.source.time]
        return [at for part in parts for at in self.columns.matches(part)]

    def _find_time(self) -> None:
        path = self.source.time
        if path == NONE and not self.columns.matches(path):
            self.has.add("time")
        elif "," in path and "{" not in path and not self.columns.matches(path):
            self._join([self._column(name.strip(), "time") for name in path.split(",")])
        elif not (path == "time" and self._guess_time()) and self._stated("time"):
            self.has.add("time")

    def _guess_time(self) -> bool:
        """The surest kind of candidate wins. A column `time` gives way only as the clock of a date."""
        dates, half_day = self.free(is_date), self.free(HALF_DAY.fullmatch)[:1]
        clocks = [[at, *half_day] for at in self.free(CLOCK.fullmatch) if at not in dates]
        days = [at for at in dates or self.free(PACKED_DAY.fullmatch) if ":" not in self.columns.cells[at][0]]
        hours = clocks or [parts for parts in [self._named_parts(TIME_PARTS[3:])] if parts]
        split = [[day, *clock] for day in days for clock in hours]
        if own := self.columns.matches("time"):
            return self._take_parts([parts for parts in split if parts[1] in own])
        moments = {*dates, *self.free(EPOCH_NUMBER.fullmatch)}
        named = [at for at in self.called(vocabulary.TIME[:1]) if at in moments or not (dates or clocks)]
        numbers = [at for at in self.called(vocabulary.TIME) if self.columns.mostly(at, is_time_number)]
        calendar = self._named_parts(TIME_PARTS)
        return (
            self.take(named, "time")
            or self._take_parts(split)
            or self.take(dates or numbers, "time")
            or self._take_parts([calendar] if len(calendar) >= 3 else [])
        )

    def _take_parts(self, ways: list[list[int]]) -> bool:
        flags = [{"time": ",".join(map(self.columns.path, parts))} for parts in ways]
        if len(ways) > 1:
            raise Doubt("several columns could be the date or the time of day", flags)
        if ways:
            self.notes.append(f"taking {as_flags(flags[0])}")
            self._join(ways[0])
        return bool(ways)

    def _named_parts(self, sequence: Words) -> list[int]:
        """A column for each of these parts of a time, up to the first that is not there."""
        parts: list[int] = []
        for words in sequence:
            if not (found := [at for at in self.called([words]) if at not in parts]):
                break
            parts.append(found[0])
        return parts

    def _join(self, parts: list[int]) -> None:
        """A date, or year, month and day; then a time of day, or any of hour, minute and second."""
        if len(parts) > len(TIME_PARTS):
            raise DensiflowError("--time takes at most six columns: year, month, day, hour, minute, second")
        if self.source.time_format or len(parts) == 2 or self.columns.mostly(parts[-1], HALF_DAY.fullmatch):
            marks = " " * len(parts)
        elif self.columns.mostly(parts[0], is_date) or self.columns.mostly(parts[0], PACKED_DAY.fullmatch):
            marks = " ::"
        else:
            marks = "-- ::"
            self.set(date_order="ymd")
        pairs = zip(["", *marks], map(self.columns.path, parts), strict=False)
        self.set(time="".join(f"{mark}{{{path}}}" for mark, path in pairs))
        self._used.update(parts)

    def find_values(self) -> dict[str, int]:
        """Those of a table. Lines have theirs at paths, and only the default one is looked for elsewhere."""
        source, columns = self.source, self.columns
        if source.value == ["value"] and not (columns.matches("value") and columns.complete):
            return {} if "value" in columns.names else self._guess_values()
        values: dict[str, int] = {}
        for name, path in source.number_paths().items():
            if "*" in path and not columns.matches(path):
                self._used.update(found := self._matching(path))
                if columns.complete and not found:
                    raise self._missing(f"no column of numbers matches {path!r}", "value")
                values |= self._by_name(found)
            elif columns.complete and (columns.matches(path) or not source.sparse):
                if name == operand_name(path) and not columns.matches(path):
                    raise self._missing(f"no column {path!r}, which {source.operands()[path]} names")
                at = self._column(path, "value")
                values[columns.path(at) if source.wide and path in source.value else name] = at
        if columns.complete and not values:
            raise self._missing("none of the value columns is there", "value")
        return values if columns.complete else {}

    def _matching(self, path: str) -> list[int]:
        pattern = re.compile(".*".join(map(re.escape, name_key(path).split("*"))), re.S)
        return [
            at
            for at in sorted({*self.numeric(), *self._switches()})
            if pattern.fullmatch(self.columns.keys[at])
        ]

    def numeric(self) -> list[int]:
        """Unused columns of numbers, and named ones with no cells yet; no ids, counters, codes or times."""
        columns, nameless = self.columns, not any(self.columns.names)
        codes = {*self.called(vocabulary.KEY[1:2] + vocabulary.QUALITY[:1]), *self._quality_owners()}
        codes = {at for at in codes if columns.mostly(at, str.isdecimal)}
        codes |= {at for at in self.called(vocabulary.COUNTER) if columns.counts_up(at, 3)}
        codes |= {at for at in self.called(vocabulary.DATE) if columns.mostly(at, is_bare_date)}
        codes.update(() if "time" in self.has else self.possible_times())
        return [
            at
            for at in self.unused()
            if (columns.names[at] or nameless) and at not in codes
            if columns.mostly(at, is_number)
            or (columns.complete and columns.have_units(at))
            or not columns.cells[at]
        ]

    def _switches(self) -> list[int]:
        """Unused columns of booleans or other states."""
        columns, is_state = self.columns, Screen.of(self.source).is_state
        return [at for at in self.unused() if columns.cells[at] and columns.mostly(at, is_state)]

    def _by_name(self, found: list[int]) -> dict[str, int]:
        names = [self.columns.names[at] or f"#{at + 1}" for at in found]
        for name in names if len(set(names)) < len(names) else ():
            self._column(name, "value")
        return dict(zip(names, found, strict=True))

    def measurements(self) -> list[int]:
        """The unused columns that are likely to hold the values."""
        found = [at for at in self.numeric() or self._switches() if self.columns.cells[at]]
        counters = self.called(vocabulary.COUNTER)
        return [at for at in found if at not in counters] or found

    def _guess_values(self) -> dict[str, int]:
        columns, table = self.columns, self.columns.complete
        if table and self.source.wide and (found := self.numeric() or self._switches()):
            return self._by_name(found)
        found = columns.matches("value") or self.called(vocabulary.VALUE[:1]) or self.measurements()
        if len(found) > 1 or (found and is_number(columns.names[found[0]])):
            raise self.which_value(found)
        if table and not found:
            advice = " (if a line has several cells, add --separator)" * (len(columns.names) == 1)
            raise self._missing(f"no column 'value'{advice}", "value")
        if self.take(found, "value"):
            self.set(value=[f"value={columns.path(found[0])}"])
            self._named.update(found)
            if columns.matches("value"):
                del self.guessed["value"]
        return {"value": found[0]} if table else {}

    def which_value(self, candidates: list[int]) -> Doubt:
        paths, table = list(map(self.columns.path, candidates)), self.columns.complete
        wordy = any(self.columns.cells[at] and not self.columns.mostly(at, is_number) for at in candidates)
        nameable = len(paths) <= _NAMED_VALUES and "=" not in "".join(paths)
        every = ["*"] if table and not nameable and not wordy else paths
        remedies: list[Flags] = [{"value": every}, *[{"wide": True}] * (table and not wordy)]
        listed = ", ".join(map(repr, paths[:_LISTED]))
        return Doubt(
            f"no column 'value', and these could be the value: {listed}. Several values are read as "
            f"quantities{', or with --wide as sensors' * table}",
            [*remedies, *({"value": [path]} for path in paths[:_NAMED_VALUES])],
        )

    def joined(self, what: str, path: str) -> str:
        """The role's path, with this column added."""
        before = getattr(self.source, what) if what in self.has else None
        return f"{before if '{' in before else f'{{{before}}}'}/{{{path}}}" if before else path
