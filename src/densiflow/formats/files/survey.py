"""Checks on the columns that a mapping leaves unused or has guessed, over the whole file."""

import glob
import re
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from densiflow.config.sources import NONE, Source
from densiflow.formats.fields import vocabulary
from densiflow.formats.fields.columns import MISSING, Column, packed
from densiflow.formats.fields.marks import admitted
from densiflow.formats.fields.vocabulary import rank
from densiflow.formats.files.column_roles import HALF_DAY, Roles, Words
from densiflow.formats.files.dates import is_bare_date, is_date, lies_far_from, looks_like_time
from densiflow.formats.files.doubts import Doubt, Flags
from densiflow.formats.files.numbers import EMPTY, is_number
from densiflow.formats.files.quality import MOST_CODES, bad_marks
from densiflow.formats.files.time_column import TimeColumn
from densiflow.formats.files.zones import check_zone, holds_zones
from densiflow.formats.messages.mapping import Items
from densiflow.models.arrays import Floats, Ints

_KEPT_ROWS = 50_000
"""At each end of the file's time. Many turns of even a large fleet fit."""
_EXPLAINED = 0.25
"""A key tells apart at least this share of the rows that lack its commonest value; a remark, fewer."""
_IN_TURN = 0.8
"""The share of rows whose label follows from the one before, where sensors report in turn."""
_INTERLEAVED = 0.2
"""An id changes between this share of a sensor's rows only if it is several. One that was moved does not."""
_PART_CODES = ("%Y", "%m", "%j", "%d", "%H")
"""For the parts in `vocabulary.DATE`."""
_BARE_FORMATS = ("%d%m%Y", "%m%d%Y", "%b-%y", "%b %Y")
_FIRST_LIKELY_YEAR = 1980
_MIX = np.int64(1_000_003)
_NAMES = vocabulary.SENSOR + vocabulary.KEY + vocabulary.KIND
_Read = Callable[[Source, Collection[str]], Iterator[Items]]
"""Goes through the file from its start, with the fields at these paths as well."""


class Survey:
    """Heeds columns of quality, takes a column of ids or of kinds, and raises a Doubt about the rest."""

    def __init__(
        self, roles: Roles, clock: TimeColumn, remarks: Sequence[str], headings: Sequence[str]
    ) -> None:
        """`remarks` are the lines around the header, and `headings` what it says above the time."""
        self._roles, columns, given = roles, roles.columns, roles.given
        self._clock, self._remarks, self._headings = clock, remarks, headings
        self._marks = {} if NONE in given.status else roles.quality_columns()
        free = [] if given.quantity == NONE or given.sensor == "@key" else roles.unused()
        named = [at for at in free if at not in self._marks and self._rank(at) is not None]
        # Another date tells no rows apart, unless it may have the clock that the time lacks.
        daily = [columns.mostly(at, _is_day) for at in roles.time_columns()] == [True]
        free = [at for at in free if at not in self._marks]
        free = [at for at in free if not columns.mostly(at, _is_day if daily else is_date)]
        self._texts = [at for at in free if columns.cells[at] and not columns.mostly(at, is_number)]
        few = [at for at in free if 0 < 2 * len(set(columns.cells[at])) <= len(columns.cells[at])]
        self._keys = sorted(
            {*self._texts, *few, *named, *(at for at in free if columns.mostly(at, str.isdecimal))}
        )
        late = [at for at in roles.numeric() if not columns.cells[at]] if "value" in roles.guessed else []
        if "value" in roles.guessed or (roles.values and given.wide and given.value == ["value"]):
            late += [at for at in self._texts if len(set(columns.cells[at])) == 1 and at not in named]
        self._late = [at for at in late if at not in self._marks]
        """Columns that begin empty or with one word, and may yet be other candidates for the value."""
        self._zoned = clock.is_local and "timezone" not in given.model_fields_set
        zones = [at for at in roles.unused() if self._zoned and holds_zones(columns.cells[at])]
        self._zones = roles.called(vocabulary.ZONE) + zones if self._zoned else []
        self._seen: dict[int, set[str]] = {at: set() for at in (*self._marks, *self._late, *self._zones)}
        self._time, self._labels = np.empty(0), np.empty((1 + len(self._keys), 0), np.int64)

    def run(self, items: _Read) -> None:
        roles, columns = self._roles, self._roles.columns
        self._check_unused_times(roles.time_columns())
        paths = {at: columns.path(at) for at in (*self._seen, *self._keys)}
        for some in items(roles.source, paths.values()) if paths else ():
            for at, seen in self._seen.items():
                if len(seen) <= MOST_CODES:
                    cells = some.get(paths[at]).tolist()
                    seen |= {str(cell) for cell in cells if cell is not MISSING and cell is not None} - EMPTY
            if self._keys:
                self._add(some, [some.get(paths[at]) for at in self._keys], self._clock(some)[0])
        if self._zoned:
            zones = sorted(cell for at in self._zones for cell in self._seen[at])
            check_zone(self._headings, self._remarks, zones)
        self._check_values()
        for at in self._marks:
            self._heed(at, self._seen[at])
        self._check_keys()

    def _check_unused_times(self, used: list[int]) -> None:
        """Another column may be the time, its date, or the time of series that are pasted beside it."""
        roles, columns, values = self._roles, self._roles.columns, self._roles.values.values()
        if "time" not in roles.has and (found := roles.possible_times()):
            path, example = columns.path(found[0]), columns.cells[found[0]][0]
            cause = f"no time was found, though the column {path!r} holds {example[:60]!r}"
            raise Doubt(cause, self._as_times(found), {"time": NONE})
        dated = list(filter(roles.holds_dates, sorted({*roles.unused(), *values}))) if used else []
        if self._clock.is_small and any(map(roles.holds_dates, used)):
            cause = "the time seems to hold dates and not seconds, so it needs --time-format or --time-step"
            raise Doubt(cause, self._as_times(used + dated), {"time_step": "1s"})
        guessed = roles.given.time == "time"
        day = self._clock.only_day() if dated and "#" not in roles.given.time else None
        for at in dated:
            path = columns.path(at)
            both = [{"time": f"{path},{columns.path(used[-1])}"}]
            if guessed and self._clock.is_small:
                raise Doubt(
                    f"the time holds small numbers, and {path!r} holds dates. The numbers may be a count, "
                    "or times of day; one such as 1305 needs --time with both columns, and --time-format",
                    both,
                    {"time_step": "1s"},
                )
            named = guessed and self._rank(at, vocabulary.DATE) is not None
            suspect = day and (named or day.year < _FIRST_LIKELY_YEAR)
            if day and suspect and any(lies_far_from(day, cell) for cell in columns.cells[at]):
                cause = f"the times all lie on {day:%Y-%m-%d}, but {path!r} holds other dates"
                raise Doubt(cause, both, {"time": ",".join(f"#{one + 1}" for one in used)})
            between = values and used[0] < min(values) < at < max(values) and columns.mostly(at, is_date)
            if guessed and between and columns.cells[at] != columns.cells[used[0]]:
                raise Doubt(
                    f"the column {path!r} may hold the times of the values after it. "
                    "Read each part with its own --time and --value",
                    waiver={"time": f"#{used[0] + 1}"},
                )

    def _as_times(self, found: list[int]) -> list[Flags]:
        """Ways to read these columns: together as the parts of a date, or else each by itself."""
        columns = self._roles.columns
        ranks = {self._rank(at, vocabulary.DATE): at for at in found if not columns.mostly(at, is_bare_date)}
        parts = {code: columns.path(ranks[n]) for n, code in enumerate(_PART_CODES) if n in ranks}
        ways: list[Flags] = [{"time": columns.path(at)} for at in found]
        if "%Y" in parts:
            ways = [way for way in ways if way["time"] not in parts.values()]
            ways.append({"time": ",".join(parts.values()), "time_format": " ".join(parts)})
        for at in (at for at in found if columns.mostly(at, is_bare_date)):
            ways += [{"time": columns.path(at), "time_format": spelling} for spelling in _BARE_FORMATS]
        return ways

    def _check_values(self) -> None:
        """Other candidates may begin further down or, in a line, hold their numbers in another form."""
        roles, columns, taken = self._roles, self._roles.columns, self._roles.guessed.get("value", "")
        if late := [at for at in self._late if any(map(is_number, self._seen[at]))]:
            found = list(roles.values.values()) or columns.matches(taken)
            raise roles.which_value([at for at in found if columns.cells[at]] + late)
        others = [columns.path(at) for at in self._texts if self._rank(at) is None and columns.have_units(at)]
        if taken and not columns.complete and (others := others + sorted(columns.lists)):
            raise Doubt(
                f"{taken!r} may not be the value, since {others[0]!r} holds a list of samples (--value) or "
                "of readings (--each), or text with a unit, which JSON cannot have",
                ({"value": [path]} for path in others),
                {"value": [taken]},
            )

    def _add(self, items: Items, keys: list[Column], time: Floats) -> None:
        source, stream = self._roles.source, np.zeros(len(time), np.int64)
        for what in self._roles.has & {"sensor", "group", "quantity", "unit"}:
            stream = stream * _MIX + _hashes(items.get(getattr(source, what)))
        kept = admitted(source.where, items.get, len(time))
        self._time = np.append(self._time, time[kept])
        self._labels = np.hstack([self._labels, np.stack([stream, *map(_hashes, keys)])[:, kept]])
        if len(self._time) > 4 * _KEPT_ROWS:
            ends = np.delete(self._time.argsort(kind="stable"), slice(_KEPT_ROWS, -_KEPT_ROWS))
            self._time, self._labels = self._time[ends], self._labels[:, ends]

    def _heed(self, at: int, seen: set[str]) -> None:
        roles, path = self._roles, self._roles.columns.path(at)
        sure = bool(re.search(f"(^|[._])({vocabulary.QUALITY[0].pattern})$", vocabulary.word(path)))
        if not (bad := bad_marks(path, seen, sure=sure)):
            return
        roles.notes.append(f"rejecting values whose {path} is {' or '.join(bad)}; --status none keeps them")
        if (owner := self._marks[at]) is None:
            roles.set(unless=roles.source.unless | {path: list(map(glob.escape, bad))})
        else:
            roles.own_marks[owner] = path, set(bad)

    def _rank(self, at: int, words: Words = _NAMES) -> int | None:
        return rank(self._roles.columns.names[at].rpartition(".")[2], words)

    def _check_keys(self) -> None:
        """Whether an unused column tells a sensor's rows apart. The likeliest are looked at first."""
        roles, timed = self._roles, ~np.isnan(self._time)
        stream, *labels = self._labels
        clocks = roles.free(looks_like_time)
        recurring = {
            at: label
            for at, label in zip(self._keys, labels, strict=True)
            if 1 < _count(label) <= len(label) / 2 or at in clocks
        }
        for at in sorted(
            recurring, key=lambda at: (self._rank(at) is None, at not in self._texts, self._rank(at))
        ):
            label, named = recurring[at], self._rank(at) is not None
            kind, wordy = self._rank(at, vocabulary.KIND) is not None, named or at in self._texts
            moments = (stream * _MIX + self._time.view(np.int64))[timed]
            parted = _count(moments * _MIX + label[timed]) - _count(moments)
            others = len(label) - np.unique(label, return_counts=True)[1].max()
            needed = _EXPLAINED * others if wordy else _IN_TURN * max(others, len(moments) - _count(moments))
            what = "quantity" if kind else "sensor"
            unnamed = "sensor" not in roles.has and not roles.source.wide
            several_kinds = kind and _count(stream * _MIX + label) > _count(stream)
            dated = roles.columns.mostly(at, is_date)
            if named and not dated and what not in roles.has and (unnamed or several_kinds):
                roles.take([at], what)
                stream = stream * _MIX + label
            elif parted >= max(2, needed):
                raise self._doubt(at, "times repeat, and the column {} tells those rows apart")
            elif several_kinds:
                raise self._doubt(at, "one sensor has several values in the column {}")
            elif wordy and at not in clocks and self._in_turn(at, stream, label):
                raise self._doubt(at, "the values of the column {} take turns, as sensors do")

    def _in_turn(self, at: int, stream: Ints, label: Ints) -> bool:
        if self._rank(at, vocabulary.CALENDAR) is not None or len(label) < 3 * _count(label):
            return False
        order = np.lexsort((self._time, stream))
        label, same = label[order], stream[order][1:] == stream[order][:-1]
        steps = (label[:-1] * _MIX + label[1:])[same & (label[:-1] != label[1:])]
        if self._rank(at) is not None:
            return bool(len(steps) > max(2, _INTERLEAVED * same.sum()))
        commonest = np.sort(np.unique(steps, return_counts=True)[1])[-_count(label) :]
        return bool(commonest.sum() > max(2, _IN_TURN * same.sum()))

    def _doubt(self, at: int, cause: str) -> Doubt:
        """The column may be a part of the time, of the sensor's name or of the quantity."""
        roles, path = self._roles, self._roles.columns.path(at)
        remedies: list[Flags] = [{what: roles.joined(what, path)} for what in ("sensor", "quantity")]
        in_time = {"time": ",".join(map(roles.columns.path, [*roles.time_columns(), at]))}
        clock = roles.columns.mostly(at, looks_like_time) and not roles.columns.mostly(at, _is_day)
        if clock or roles.columns.mostly(at, HALF_DAY.fullmatch):
            remedies = [in_time]
        elif roles.columns.mostly(at, str.isdecimal) and len(np.unique(self._time % 86_400)) <= 2:
            remedies.insert(0, in_time)
        return Doubt(cause.format(repr(path)), remedies, {"quantity": NONE})


def _is_day(cell: str) -> bool:
    return ":" not in cell and is_date(cell)


def _hashes(column: Column) -> Ints:
    """Equal for equal cells. Nothing rests on their order, which differs from run to run."""
    return column.array(lambda base: packed([hash(f"{cell}") for cell in base.tolist()], np.int64))


def _count(labels: Ints) -> int:
    return len(np.unique(labels))
