"""The quick way through plain JSON: typed structs, whole columns, and no Python statement per message.

It only ever accepts. A message that is in any way unusual is left to MessageReader, whose result it would equal.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from densiflow.config.sources import Source
from densiflow.formats.documents import too_deep
from densiflow.formats.iso import iso_seconds
from densiflow.formats.mapping import MessageReader
from densiflow.formats.paths import Message, is_plain
from densiflow.formats.times import EARLIEST_S, LATEST_S, epoch_seconds
from densiflow.formats.values import Screen
from densiflow.models.arrays import Floats, Ints
from densiflow.models.limits import MESSAGE_BYTES, NAME_CHARS, NESTING
from densiflow.models.reasons import Refusal

_UNUSUAL = -1
_NAMELESS = -2
_NAME, _TIME = str | int | None, float | str | None
_VALUE, _KEY, _TIMESTAMP = attrgetter("value"), attrgetter("key"), attrgetter("timestamp")
_KINDS = {float: 0, str: 1, type(None): 2}


@dataclass(frozen=True)
class Columns:
    """One row a message and, in `stream` and `value`, one column a quantity. Only `good` rows mean anything."""

    good: NDArray[np.bool_]
    stream: Ints
    time: Floats
    value: Floats


class _Numbers(dict[Any, int]):
    """One quantity's stream numbers by sensor, or by (sensor, group)."""

    def __init__(self, reader: MessageReader, quantity: str) -> None:
        self._reader = reader
        self._quantity = quantity

    def __missing__(self, names: Any) -> int:
        sensor, group = names if type(names) is tuple else (names, None)
        try:
            number = _NAMELESS if sensor is None else self._reader.number(sensor, self._quantity, group)
        except Refusal:
            return _UNUSUAL
        if number is None:
            return _UNUSUAL
        if len(str(names)) <= 4 * NAME_CHARS:
            self[names] = number
        return number


def suits(source: Source) -> bool:
    """Whether the source's paths can be the fields of one struct."""
    if source.format != "json" or source.each or source.where or source.quantity or source.time_format:
        return False
    fields = _payload_paths(source)
    apart = not any(
        f"{a}.".startswith(f"{b}.") for i, a in enumerate(fields) for b in fields[:i] + fields[i + 1 :]
    )
    return apart and all(
        is_plain(path) and path.isprintable() and not {'"', "\\"} & set(path) for path in fields
    )


def _payload_paths(source: Source) -> list[str]:
    sensor = [source.sensor] * (source.sensor != "@key")
    time = [source.time] * (source.time != "@record_time")
    return [*sensor, *time, source.group, *source.value_paths().values()]


def _struct(types: dict[str, Any]) -> tuple[type, dict[str, str]]:
    """A struct with these types at these paths, and the attribute that each path becomes.

    Values and nested fields are required: where one is absent, a field with a dot in its name may be meant.
    """
    fields: list[Any] = []
    attributes = {}
    heads = list(dict.fromkeys(path.partition(".")[0] for path in types))
    for number, head in enumerate(heads):
        if head in types:
            fields.append((f"f{number}", types[head]))
            attributes[head] = f"f{number}"
            continue
        inner = {path.partition(".")[2]: kind for path, kind in types.items() if path.startswith(f"{head}.")}
        child, names = _struct({path: _required(kind) for path, kind in inner.items()})
        fields.append((f"f{number}", child))
        attributes |= {f"{head}.{path}": f"f{number}.{name}" for path, name in names.items()}
    fields = [(*entry, None) if entry[1] in (_NAME, _TIME) else entry for entry in fields]
    rename = {f"f{number}": head for number, head in enumerate(heads)}
    return msgspec.defstruct("Row", fields, rename=rename, kw_only=True, gc=False), attributes


def _required(kind: Any) -> Any:
    return {_NAME: str | int, _TIME: float | str}.get(kind, kind)


class ColumnReader:
    """Reads batches of one topic whose source `suits`."""

    def __init__(self, reader: MessageReader) -> None:
        source = reader.source
        values = source.value_paths()
        types = {source.sensor: _NAME, source.group: _NAME, source.time: _TIME}
        row, attributes = _struct({path: types.get(path, float) for path in _payload_paths(source)})
        getters = {path: attrgetter(attribute) for path, attribute in attributes.items()}
        self._reader = reader
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(row).decode
        self._sensor, self._time = getters.get(source.sensor), getters.get(source.time)
        self._group = getters[source.group]
        self._values = [getters[path] for path in values.values()]
        self._numbers = [_Numbers(reader, quantity) for quantity in values]
        self._objects = 1 + len({path[:at] for path in attributes for at, c in enumerate(path) if c == "."})
        self._screens: dict[Screen, int] = {}
        self._screen_of = np.empty(0, np.int64)
        self._screened = 0

    def remembered(self) -> int:
        return sum(map(len, self._numbers))

    def read(self, messages: Sequence[Message]) -> Columns | None:
        """None if no message is plain."""
        count = len(messages)
        rows, good = self._rows(list(map(_VALUE, messages)))
        if not rows:
            return None
        stream = self._streams(rows, messages)
        value = np.empty((count, len(self._values)))
        for column, get in enumerate(self._values):
            value[:, column] = np.fromiter(map(get, rows), np.float64, count)
        time = self._times(rows, messages)
        good &= (time >= max(EARLIEST_S, self._reader.clock.trusted_from_s)) & (time <= LATEST_S)
        passed = (stream >= 0) & self._passes(stream, value)
        good &= passed[:, 0] if len(self._values) == 1 else passed.all(axis=1)
        return Columns(good, stream, time, value)

    def _rows(self, payloads: list[Any]) -> tuple[list[Any], NDArray[np.bool_]]:
        """A struct for every payload. One that fails gets another's, which keeps the columns uniform."""
        if not all(payloads):
            payloads = [payload or b"" for payload in payloads]
        joined = b"".join(payloads)
        if len(joined) > MESSAGE_BYTES and max(map(len, payloads)) > MESSAGE_BYTES:
            payloads = [payload if len(payload) <= MESSAGE_BYTES else b"" for payload in payloads]
            joined = b"".join(payloads)
        rows: list[Any] = []
        failed = []
        decoded = map(self._decode, payloads)
        while len(rows) < len(payloads):
            try:
                rows.extend(decoded)  # Keeps what it got before an error; `decoded` goes on after it.
            except (ValueError, RecursionError):
                failed.append(len(rows))
                rows.append(None)
        good = np.ones(len(payloads), np.bool_)
        if len(failed) == len(payloads):
            return [], good
        if failed:
            good[failed] = False
            stand_in = rows[good.argmax()]
            for position in failed:
                rows[position] = stand_in
        # Fields that the struct skips are bound by the nesting limit too. "[" | 32 is "{".
        opens = np.frombuffer(joined, np.uint8) | 32 == ord("{")
        if np.count_nonzero(opens) - self._objects * (len(rows) - len(failed) - 1) > NESTING:
            ends = np.fromiter(map(len, payloads), np.int64, len(payloads)).cumsum()
            opened = np.diff(np.searchsorted(np.flatnonzero(opens), ends), prepend=0)
            for position in np.flatnonzero(good & (opened > NESTING)).tolist():
                good[position] = not too_deep(payloads[position])
        return rows, good

    def _streams(self, rows: list[Any], messages: Sequence[Message]) -> Ints:
        groups = list(map(self._group, rows))
        grouped = groups.count(None) < len(groups)
        stream = np.empty((len(rows), len(self._numbers)), np.int64)
        for column, numbers in enumerate(self._numbers):
            found = None
            if self._sensor:
                sensors = map(self._sensor, rows)
                names = zip(sensors, groups, strict=True) if grouped else sensors
                found = np.fromiter(map(numbers.__getitem__, names), np.int64, len(rows))
            if found is None or (self._reader.source.sensor == "sensor" and found.min() == _NAMELESS):
                keys = map(_KEY, messages)
                names = zip(keys, groups, strict=True) if grouped else keys
                if found is None or found.max() == _NAMELESS:
                    found = np.fromiter(map(numbers.__getitem__, names), np.int64, len(rows))
                else:
                    nameless = found == _NAMELESS
                    found[nameless] = list(map(numbers.__getitem__, compress(names, nameless.tolist())))
            stream[:, column] = found
        return stream

    def _times(self, rows: list[Any], messages: Sequence[Message]) -> Floats:
        """NaN where MessageReader must look."""
        count, clock = len(rows), self._reader.clock
        times = list(map(self._time, rows)) if self._time else []
        if not times or (times[0] is None and times.count(None) == count):
            return _record_seconds(messages)
        try:
            if type(times[0]) is str:
                return iso_seconds(times, clock)
            return epoch_seconds(np.frombuffer(array("d", times)), clock.unit)
        except TypeError:
            pass
        seconds = np.empty(count)
        kinds = np.fromiter(map(_KINDS.__getitem__, map(type, times)), np.int8, count)
        numbers = np.fromiter(compress(times, (kinds == 0).tolist()), np.float64)
        seconds[kinds == 0] = epoch_seconds(numbers, clock.unit)
        if texts := list(compress(times, (kinds == 1).tolist())):
            seconds[kinds == 1] = iso_seconds(texts, clock)
        seconds[kinds == 2] = _record_seconds([messages[at] for at in np.flatnonzero(kinds == 2).tolist()])
        return seconds

    def _passes(self, stream: Ints, value: Floats) -> NDArray[np.bool_]:
        screens = self._reader.table.screens
        if self._screened < len(screens):
            if len(self._screen_of) < len(screens):
                self._screen_of = np.resize(self._screen_of, 2 * len(screens))
            new = [
                self._screens.setdefault(screen, len(self._screens)) for screen in screens[self._screened :]
            ]
            self._screen_of[self._screened : len(screens)] = new
            self._screened = len(screens)
        if len(self._screens) <= 1:
            return next(iter(self._screens), Screen()).passes(value)
        which = self._screen_of[np.maximum(stream, 0)]
        passed = np.empty(value.shape, np.bool_)
        distinct = list(self._screens)
        for number in np.flatnonzero(np.bincount(which.ravel())).tolist():
            chosen = which == number
            passed[chosen] = distinct[number].passes(value[chosen])
        return passed


def _record_seconds(messages: Sequence[Message]) -> Floats:
    ms = np.fromiter(map(_TIMESTAMP, messages), np.float64, len(messages))
    return np.where(ms >= 0, ms / 1000, np.nan)
