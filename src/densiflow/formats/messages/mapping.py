"""Columns to readings and rejections. This defines what input means, on topics and in files alike.

Arrays accept whatever is plainly valid. Each other value gets a closer look, which accepts it or names
the cause.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from densiflow.config.sources import Source
from densiflow.formats.fields import published
from densiflow.formats.fields.columns import MISSING, Column, Constant, to_array, within
from densiflow.formats.fields.marks import admitted, is_not_good, matcher
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.streams import Naming, StreamTable, in_unit, to_name, to_tags
from densiflow.formats.fields.values import Screen
from densiflow.formats.messages.derived import Derivation
from densiflow.formats.messages.items import BLANK, Items, Marks, Mask, Times, Values
from densiflow.models.arrays import Floats, Ints
from densiflow.models.assets import Tags
from densiflow.models.limits import SAMPLES_PER_MESSAGE
from densiflow.models.readings import IDLE, OFFLINE, Readings, Stream
from densiflow.models.records import RejectedRecord, utc
from densiflow.models.rejections import Refusal, shown

__all__ = ["BLANK", "Accepted", "Items", "Mapping", "Outcome", "Times", "Values", "name_paths"]

TOO_MANY = Refusal("too_many_samples", f"the message holds more than {SAMPLES_PER_MESSAGE} values")
LEFT_OUT, _REFUSED = -1, -2
_VARIES = object()


class Accepted(NamedTuple):
    position: Ints
    stream: Ints
    time: Floats
    value: Floats
    samples: NDArray[np.object_] | None = None
    """For each uncertain reading, the list that stands in place of its `value`."""


@dataclass
class Outcome:
    accepted: list[Accepted] = field(default_factory=list)
    rejected: list[tuple[int, RejectedRecord]] = field(default_factory=list)
    """With positions."""
    empty: int = 0

    def refuse(self, position: int, refusal: Refusal) -> None:
        self.rejected.append((position, RejectedRecord(reason=refusal.reason, detail=refusal.detail)))

    def readings(self, streams: Sequence[Stream], offsets: Ints) -> Readings:
        """In the order of their messages. `offsets` is by position."""
        position, stream, time, value, lists = _in_order(self.accepted)
        if lists is None:
            return Readings(streams, stream, time, offsets[position], value)
        parts = [some or [one] for some, one in zip(lists, value.tolist(), strict=True)]
        counts, value = np.array(list(map(len, parts)), np.int64), np.concatenate(parts)
        return Readings(streams, stream, time, offsets[position], value, counts if counts.max() > 1 else None)


def _in_order(parts: list[Accepted]) -> Accepted:
    if len(parts) == 1:
        return parts[0]
    parts = parts or [Accepted(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))]
    arrays = [np.concatenate(same) for same in zip(*(part[:4] for part in parts), strict=True)]
    if any(part.samples is not None for part in parts):
        lists = [np.full(len(part.time), None) if part.samples is None else part.samples for part in parts]
        arrays.append(np.concatenate(lists))
    if (arrays[0][1:] >= arrays[0][:-1]).all():
        return Accepted(*arrays)
    order = arrays[0].argsort(kind="stable")
    return Accepted(*(array[order] for array in arrays))


def name_paths(source: Source) -> list[str | None]:
    return [
        "sensor|@key" if source.sensor == "sensor" else source.sensor,
        source.group,
        source.quantity,
        source.unit,
    ]


class Mapping:
    """One source's settings, applied to the items of one topic or file."""

    def __init__(
        self, source: Source, naming: Naming, table: StreamTable, *, wide: bool = False, in_file: bool = False
    ) -> None:
        """`in_file`, units stay out of names, since the whole input will show whether they differ."""
        self.source, self.table = source, table
        self._naming, self._wide, self._in_file = naming, wide, in_file
        self._several = len(source.value) > 1 or any("*" in path for path in source.value)
        self.derivation = Derivation(source) if source.derived or source.when else None
        self._numbers: dict[tuple[object, ...], Memo] = {}
        self.not_good, self._is_idle = Memo(is_not_good), Memo(published.is_idle)
        self._reads_published = source.is_default_form and not in_file
        self._paths = [*name_paths(source), *source.tag_paths(), *[published.FIELD] * self._reads_published]

    def read(self, items: Items, times: Callable[[Items], Times], out: Outcome) -> None:
        """Add to `out` at least one reading, rejection or empty for each item's message or row."""
        _Pass(self, items, times, out).run()

    def names(self, items: Items) -> list[Column]:
        """The sensor, group, quantity and unit of each item; then any tags, and what `publish` says."""
        none = Constant(MISSING, len(items.position))
        return [items.get(path) if path else none for path in self._paths]

    def told(self, items: Items, names: list[Column]) -> tuple[Mask, float] | None:
        """The items that are news by their own word, and which news. None if the format has no such word."""
        if self.source.format == "sparkplug":
            offline = np.ones(len(items.position), np.bool_)
            offline[items.get("offline").gaps(False)] = False
            return offline, OFFLINE
        if self._reads_published and not names[-1].absent:
            return to_array(self._is_idle.over(names[-1]), np.bool_), IDLE
        return None

    def numbers(self, names: list[Column]) -> Ints:
        """Streams' numbers, given `names` and then the values' own. Below zero where there is none."""
        fixed = tuple(
            [
                MISSING if c.absent else c.value if type(c) is Constant and type(c.value) is str else _VARIES
                for c in names
            ]
        )
        if (memo := self._numbers.get(fixed)) is None:
            memo = self._numbers[fixed] = Memo(partial(self._number_or_mark, fixed))
            memo.weigh([*fixed, memo])
        varying = [column for column, value in zip(names, fixed, strict=True) if value is _VARIES]
        return to_array(memo.over(*varying or names[:1]), np.int64)

    def close(self) -> None:
        """Its memos refer back to it, which would keep the table until a full garbage collection."""
        self._numbers.clear()

    def _number_or_mark(self, fixed: tuple[object, ...], key: object) -> int:
        rest = iter(key if type(key) is tuple else [key])
        try:
            return self.number(*(next(rest) if value is _VARIES else value for value in fixed))
        except Refusal:
            return _REFUSED

    def number(self, sensor: object, group: object, quantity: object, unit: object, *rest: object) -> int:
        """The stream's number, or LEFT_OUT, given `names` and then the value's own. Raises Refusal."""
        *tags, name = rest
        said = published.from_text(tags.pop()) if self._reads_published else None
        kind = to_name(quantity, "quantity")
        if self.source.quantity and not kind and self.source.format != "senml":
            if self.is_left_out(sensor):
                return LEFT_OUT
            raise Refusal("bad_name", f"no quantity at {self.source.quantity}")
        if self._wide:
            sensor = name if sensor is MISSING else (own := to_name(sensor, "sensor")) and f"{own}/{name}"
        elif self._is_qualified(name):
            kind = f"{kind}/{name}".removeprefix("/" * (not kind))
        if not (found := self._naming.stream(sensor, kind, group, said)):
            return LEFT_OUT
        (stream, screen), unit = found, to_name(unit, "unit")
        stream = replace(stream, tags=self._tags(tags, said))
        if not self._in_file:
            stream = in_unit(replace(stream, lookup=None), unit)
        return self.table.number(stream, screen, unit)

    def _tags(self, cells: list[object], said: published.Published | None) -> Tags | None:
        """What `publish` says comes first. The source's own paths give what it does not name."""
        if not (cells or said):
            return None
        asset = cells.pop(0) if self.source.asset else None
        labels = dict(zip(self.source.labels, cells, strict=True))
        if said:
            asset, labels = said.asset or asset, dict(sorted((labels | said.labels).items()))
        return to_tags(asset, labels)

    def _is_qualified(self, name: object) -> bool:
        """Whether the value's own name is a part of its quantity."""
        if name in self.source.derived:
            return not self.source.names_quantities
        return not self.source.quantity or self._several

    def is_left_out(self, sensor: object) -> bool:
        try:
            return self._naming.stream(sensor, None) is None
        except Refusal:
            return False


class _Pass:
    """One run of a mapping over some items."""

    def __init__(self, mapping: Mapping, items: Items, times: Callable[[Items], Times], out: Outcome) -> None:
        self._mapping, self._items, self._out, self._source = mapping, items, out, mapping.source
        self._size = len(items.position)
        self._names = mapping.names(items)
        self._time, self._bad_times = times(items)
        self._live = admitted(self._source.where, items.get, self._size)
        self._statuses = [(path, one) for path in self._source.status for one in items.statuses(path)]
        self._marks: dict[Screen, Marks] = {}
        self._refused, self._width = self._bad_times, items.width
        """By item, why none of its values counts; and how many empties one that is left out counts as."""
        self._news: list[tuple[Mask, float]] = []
        """Items that give news of their sensors in place of readings. They count as empty."""
        if (told := mapping.told(items, self._names)) and told[0].any():
            self._news.append((self._live & told[0], told[1]))
            self._live = self._live & ~told[0]
        if mapping.derivation:
            read, kept, unknown = mapping.derivation.run(items, self._names, self._time, self._marks_of)
            self._news.append((self._live & ~kept, IDLE))
            self._live, self._refused = self._live & kept, unknown | self._bad_times
            if items.width > 1:
                self._width = sum(len(values.value) for values in read) // self._size
        else:
            read = items.values()
        self._values = [(values, values.value.numbers()) for values in read]
        self._streams = [self._streams_of(values) for values, _ in self._values]

    def run(self) -> None:
        position = self._items.position
        if self._is_plain():
            self._out.accepted.append(Accepted(position, self._streams[0][0], self._time, self._values[0][1]))
            return
        self._out.empty += self._width * (self._size - int(np.count_nonzero(self._live)))
        self._refuse_crowded()
        self._valued = np.zeros(self._size, np.bool_)
        self._rejected: list[tuple[int, RejectedRecord]] = []
        accepted = [
            self._judge(*pair, *named) for pair, named in zip(self._values, self._streams, strict=True)
        ]
        if not self._valued.all() and len(lacking := np.flatnonzero(self._live & ~self._valued)):
            self._judge_lacking(lacking)
        accepted += (part for items, news in self._news if items.any() for part in self._tell(items, news))
        found = _in_order(accepted)
        self._out.accepted.append(found._replace(position=position[found.position]))
        self._rejected.sort(key=lambda pair: pair[0])
        self._out.rejected += [(int(position[item]), record) for item, record in self._rejected]

    def _streams_of(self, values: Values) -> tuple[Ints, list[Column]]:
        """Each value's stream, and the names that make it."""
        names = self._names if values.item is None else [name.take(values.item) for name in self._names]
        own = values.sensor, None, values.quantity, values.unit
        names = [*(usual if one is None else one for one, usual in zip_longest(own, names)), values.name]
        return self._mapping.numbers(names), names

    def _is_plain(self) -> bool:
        """Whether each item has one value, which only its range can rule out, and that rules out none."""
        if len(self._values) != 1 or self._size > SAMPLES_PER_MESSAGE:
            return False
        ((values, numbers),) = self._values
        if values.item is not None or self._refused or self._source.status or not self._live.all():
            return False
        for screen in self._mapping.table.screens:
            if screen.codes or screen.unless or not within(numbers, screen.low, screen.high):
                return False
        return within(self._streams[0][0], 0, np.inf)

    def _refuse_crowded(self) -> None:
        """Reject the messages that have too many items or samples."""
        position, more = self._items.position, []
        for values, numbers in self._values:
            unusual = ((at, values.value[at]) for at in np.isnan(numbers).nonzero()[0].tolist())
            more.append(
                {
                    at: len(v) - 1 if type(v) is list else -1
                    for at, v in unusual
                    if v is MISSING or (type(v) is list and v)
                }
            )
        total = sum(len(numbers) for _, numbers in self._values) + sum(sum(some.values()) for some in more)
        if max(self._size, total) <= SAMPLES_PER_MESSAGE:
            return
        items = np.bincount(position)
        samples = np.zeros(len(items))
        for (values, numbers), some in zip(self._values, more, strict=True):
            count = np.ones(len(numbers))
            count[list(some)] += list(some.values())
            samples += np.bincount(
                position if values.item is None else position[values.item], count, len(items)
            )
        over = np.maximum(items, samples) > SAMPLES_PER_MESSAGE
        for message in np.unique(position[over[position] & self._live]).tolist():
            for _ in range(self._width):
                self._out.refuse(message, TOO_MANY)
        self._live &= ~over[position]

    def _judge(self, values: Values, numbers: Floats, stream: Ints, names: list[Column]) -> Accepted:
        """The accepted values, with their items in place of positions."""
        item = np.arange(self._size) if values.item is None else values.item
        own = slice(None) if values.item is None else values.item
        live = self._live[own]
        numbers = self._with_states(values.value, numbers, stream)
        good = live & (stream >= 0) & self._passes(stream, numbers, own)
        if self._refused:
            good &= ~np.isin(item, list(self._refused))
        if good.all():
            self._valued[own] = True
            return Accepted(item, stream, self._time[own], numbers)
        self._valued[item[good]] = True
        lists = None
        for at in np.flatnonzero(live & ~good).tolist():
            if (value := values.value[at]) is MISSING:
                continue
            if samples := self._look_closer(int(item[at]), int(stream[at]), value, names, at):
                lists = np.full(len(item), None) if lists is None else lists
                good[at], lists[at] = True, samples
        item = item[good]
        return Accepted(
            item, stream[good], self._time[item], numbers[good], None if lists is None else lists[good]
        )

    def _tell(self, items: Mask, news: float) -> Iterator[Accepted]:
        """News for each sensor that has a field or a cell in these items, if they have a time."""
        items = items & ~np.isnan(self._time)
        items[list(self._bad_times)] = False
        for (values, numbers), (stream, _) in zip(self._values, self._streams, strict=True):
            item = np.arange(self._size) if values.item is None else values.item
            there = items[item] & (stream >= 0)
            for at in np.flatnonzero(there & np.isnan(numbers)).tolist():
                there[at] = (cell := values.value[at]) is not MISSING and cell is not BLANK
            item = item[there]
            yield Accepted(item, stream[there], self._time[item], np.full(len(item), news))

    def _with_states(self, column: Column, numbers: Floats, stream: Ints) -> Floats:
        unknown, table = np.isnan(numbers), self._mapping.table
        if column.absent or not unknown.any() or not len(at := np.flatnonzero(unknown & (stream >= 0))):
            return numbers
        screens = map(table.screens.__getitem__, table.screen_of[stream[at]].tolist())
        numbers = numbers.copy()
        numbers[at] = list(map(Screen.state, screens, column.take(at).tolist()))
        return numbers

    def _judge_lacking(self, lacking: Ints) -> None:
        """Items with none of their values are rejected, unless that is normal."""
        position, normal = self._items.position, np.full(len(lacking), self._source.sparse)
        if self._items.optional:
            normal |= np.isin(position[lacking], position[self._valued])
            normal[1:] |= position[lacking[1:]] == position[lacking[:-1]]
        names = [
            *(name.take(lacking) for name in self._names),
            Constant(next(iter(self._source.quantity_names())), len(lacking)),
        ]
        stream = self._mapping.numbers(names).tolist()
        for at, item in enumerate(lacking.tolist()):
            self._look_closer(item, stream[at], BLANK if normal[at] else MISSING, names, at)

    def _passes(self, stream: Ints, numbers: Floats, own: Ints | slice) -> Mask:
        table, passed = self._mapping.table, np.zeros(len(stream), np.bool_)
        for number, screen in enumerate(table.screens):
            fine = screen.passes(numbers)
            for _, _, marked in self._marks_of(screen):
                fine &= ~marked[own]
            passed |= fine if len(table.screens) == 1 else fine & (table.screen_of[stream.clip(0)] == number)
        return passed

    def _marks_of(self, screen: Screen) -> Marks:
        if screen not in self._marks:
            tests = [(path, column, self._mapping.not_good) for path, column in self._statuses]
            tests += [(path, self._items.get(path), matcher(*patterns)) for path, patterns in screen.unless]
            self._marks[screen] = [
                (path, column, to_array(test.over(column), np.bool_))
                for path, column, test in tests
                if not column.absent
            ]
        return self._marks[screen]

    def _look_closer(self, item: int, number: int, value: Any, names: list[Column], at: int) -> list[float]:
        """The value's samples. If it has none, it is counted as rejected or empty."""
        table = self._mapping.table
        screen = table.screens[table.screen_of[number]] if number >= 0 else Screen()
        marks = self._marks_of(screen) if screen.unless or self._statuses else ()
        mark = next((f"{path} is {_status(column[item])}" for path, column, bad in marks if bad[item]), None)
        if not mark and self._source.sparse and (value is None or type(value) is dict):
            return []
        self._valued[item] = True
        if number == LEFT_OUT or (value is BLANK and not mark):
            self._out.empty += 1
            return []
        try:
            if number == _REFUSED and value is not MISSING:
                self._mapping.number(*(name[at] for name in names))
            if refusal := self._refused.get(item):
                raise Refusal(refusal.reason, refusal.detail)
            if mark:
                raise Refusal("bad_quality", mark)
            return self._samples(value, screen)
        except Refusal as error:
            record = RejectedRecord(reason=error.reason, detail=error.detail)
        if number >= 0:
            record.sensor, record.group = table.streams[number].sensor, table.streams[number].group
        if item not in self._bad_times and not np.isnan(self._time[item]):
            record.time = utc(self._time[item])
        self._rejected.append((item, record))
        return []

    def _samples(self, value: object, screen: Screen) -> list[float]:
        if value is MISSING:
            raise Refusal(
                "no_value", f"no value at {', '.join(self._source.value or self._source.operands())}"
            )
        samples = list(map(screen.number, value if type(value) is list else [value]))
        if not samples:
            raise Refusal("no_value", "the value is an empty list")
        for sample in samples:
            if refusal := screen.refusal(sample):
                raise refusal
        return samples


def _status(status: object) -> str:
    return shown(status.get("Symbol", status.get("Code")) if type(status) is dict else status)
