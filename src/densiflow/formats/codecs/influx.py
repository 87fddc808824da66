"""Influx line protocol: `measurement,tag=a field=1.5,other=2i 1748779200000000000`, one point a line."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from densiflow.formats.codecs.batch import MessageBatch, Parsed, Payloads
from densiflow.formats.codecs.spans import as_text, distinct
from densiflow.formats.fields.columns import MISSING, Column, Constant, Fields, Numbers, to_array
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.values import parse_number
from densiflow.models.arrays import Bytes, Floats, Ints
from densiflow.models.jit import jit
from densiflow.models.limits import SAMPLES_PER_MESSAGE
from densiflow.models.rejections import Refusal, shown

_TAG = re.compile(r",((?:[^\\,= ]++|\\.)++)=((?:[^\\, ]++|\\.)++)")
_SERIES = re.compile(rf"((?:[^\\, ]++|\\.)++)((?:{_TAG.pattern})*+)")
_INTEGER = re.compile(r"-?[0-9]{1,20}[iu]")
_BOOLEANS = dict.fromkeys(["t", "T", "true", "True", "TRUE"], True)
_BOOLEANS |= dict.fromkeys(["f", "F", "false", "False", "FALSE"], False)
_SPACE, _COMMA, _EQUALS, _QUOTE, _BACKSLASH, _NEWLINE, _HASH, _MINUS, _DOT, _ZERO, _I, _U = b' ,="\\\n#-.0iu'
_EXACT_DIGITS = 15
"""A number of so many digits, divided by a power of ten, is rounded as `float` would round it."""
_NO_TIME = -(2**63)
_POSITION, _START, _SERIES_END, _END, _TIME = range(5)
_LINE, _KEY, _VALUE, _VALUE_END = range(4)


class LineProtocol:
    """Gives points in the shape of Telegraf's JSON, plus `series`. A bad line costs only itself."""

    def __init__(self) -> None:
        self._series = Memo(_series)

    def parse(self, batch: MessageBatch) -> Parsed:
        payloads, parsed = batch.payloads, Parsed()
        room = [int(np.count_nonzero(payloads.buffer == byte)) + 1 for byte in (_NEWLINE, _EQUALS)]
        lines, fields, numbers = _scan(payloads.buffer, *payloads.spans, *room)
        series = self._series.over(distinct(payloads, lines[_START], lines[_SERIES_END]))
        good = series.array(lambda base: np.array([one is not None for one in base.tolist()], np.bool_))
        crowded = np.bincount(lines[_POSITION]) > SAMPLES_PER_MESSAGE
        too_many = Refusal("too_many_samples", f"more than {SAMPLES_PER_MESSAGE} lines")
        parsed.refused = [(at, too_many) for at in np.flatnonzero(crowded).tolist()]
        for position, start, _, end, _ in lines[:, ~good & ~crowded[lines[_POSITION]]].T.tolist():
            text = as_text(payloads.joined[start:end].rstrip())
            parsed.refused.append((position, Refusal("malformed", f"not line protocol: {shown(text)}")))
        if not (good := good & ~crowded[lines[_POSITION]]).all():
            kept = good[fields[_LINE]]
            lines, fields, numbers = lines[:, good], fields[:, kept], numbers[kept]
            series, fields[_LINE] = series.take(np.flatnonzero(good)), good.cumsum()[fields[_LINE]] - 1
        untimed = dict.fromkeys(np.flatnonzero(lines[_TIME] == _NO_TIME).tolist())
        makers: dict[str, Callable[[], Column]] = {
            "name": lambda: series.child("name"),
            "series": lambda: series.child("series"),
            "tags": lambda: series.child("tags"),
            "fields": lambda: _FieldSets(payloads, len(series), fields, numbers),
            "timestamp": lambda: Numbers(lines[_TIME], untimed),
        }
        parsed.add(lines[_POSITION], Fields(len(series), makers))
        return parsed


class _FieldSets(Fields):
    """Each line's fields, which differ from line to line."""

    def __init__(self, payloads: Payloads, size: int, fields: Ints, numbers: Floats) -> None:
        super().__init__(size, {})
        self._joined, self._fields, self._numbers = payloads.joined, fields, numbers
        self._names = distinct(
            payloads, fields[_KEY], fields[_VALUE] - 1, lambda key: _unescape(as_text(key))
        )

    def tolist(self) -> list[Any]:
        if not hasattr(self, "_values"):
            values = self._read(np.arange(len(self._numbers))).tolist()
            self._values = [{} for _ in range(len(self))]
            for line, name, value in zip(
                self._fields[_LINE].tolist(), self._names.tolist(), values, strict=True
            ):
                self._values[line][name] = value
        return self._values

    def child(self, name: str) -> Column:
        if not len(chosen := self._chosen(name.__eq__)):
            return Constant(MISSING, len(self))
        latest = np.full(len(self), -1)
        latest[self._fields[_LINE][chosen]] = chosen
        return self._read(latest)

    def numeric_fields(
        self, wanted: Callable[[Any], object], is_state: Callable[[Any], bool]
    ) -> tuple[Ints, Column, Column]:
        chosen = self._chosen(wanted)
        unusual = np.flatnonzero(np.isnan(self._numbers[chosen]))
        values = self._read(chosen[unusual]).tolist()
        others = [not (type(value) in (int, float) or is_state(value)) for value in values]
        chosen = np.delete(chosen, unusual[np.array(others, np.bool_)])
        return self._fields[_LINE][chosen], self._names.take(chosen), self._read(chosen)

    def _chosen(self, wanted: Callable[[Any], object]) -> Ints:
        return np.flatnonzero(to_array(Memo(wanted).over(self._names), np.bool_))

    def _read(self, chosen: Ints) -> Column:
        """The values of these fields; MISSING for -1."""
        numbers = self._numbers[chosen]
        others = dict.fromkeys(np.flatnonzero(chosen < 0).tolist(), MISSING)
        unusual = np.flatnonzero(np.isnan(numbers) & (chosen >= 0))
        spans = self._fields[_VALUE:, chosen[unusual]].tolist()
        others |= {at: _field(self._joined[a:b]) for at, a, b in zip(unusual.tolist(), *spans, strict=True)}
        return Numbers(numbers, others)


def _series(data: bytes) -> dict[str, object] | None:
    if not (match := _SERIES.fullmatch(as_text(data).removeprefix("\ufeff"))):
        return None
    name, tags = _unescape(match[1]), {_unescape(k): _unescape(value) for k, value in _TAG.findall(match[2])}
    return {
        "name": name,
        "series": name + "".join(f",{key}={tags[key]}" for key in sorted(tags)),
        "tags": tags,
    }


def _unescape(text: str) -> str:
    return re.sub(r"\\([,= \\])", r"\1", text) if "\\" in text else text


def _field(data: bytes) -> object:
    if (text := as_text(data))[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    if (number := parse_number(text)) is not None:
        return number
    return int(text[:-1]) if _INTEGER.fullmatch(text) else _BOOLEANS.get(text, text)


@jit
def _until(text: Bytes, at: int, end: int, first: int, second: int) -> int:
    """Where a name ends: at a space, a line's end or one of two bytes, unless that is escaped."""
    while (
        at < end and text[at] != _SPACE and text[at] != _NEWLINE and text[at] != first and text[at] != second
    ):
        at += 2 if text[at] == _BACKSLASH and at + 1 < end and text[at + 1] != _NEWLINE else 1
    return at


@jit
def _value(text: Bytes, at: int, end: int) -> tuple[int, float]:
    """Where a field's value ends, or -1; and its number, if it is a short plain one."""
    start = at
    if at < end and text[at] == _QUOTE:
        at += 1
        while at < end and text[at] != _QUOTE:
            at += 2 if text[at] == _BACKSLASH else 1
        return (at + 1 if at < end else -1), np.nan
    whole, digits, scale, plain = 0, 0, 0, True
    while at < end and text[at] > _SPACE and text[at] != _COMMA and text[at] != _QUOTE:
        digit = int(np.int64(text[at]) - _ZERO)
        if 0 <= digit <= 9 and digits < _EXACT_DIGITS:
            whole, digits, scale = 10 * whole + digit, digits + 1, 10 * scale
        elif text[at] == _DOT and not scale:
            scale = 1
        elif (text[at] == _I or text[at] == _U) and not scale:
            plain &= at + 1 == end or text[at + 1] <= _SPACE or text[at + 1] == _COMMA
        else:
            plain &= text[at] == _MINUS and at == start
        at += 1
    if at == start or not (plain and digits):
        return (at if at > start else -1), np.nan
    return at, (-1.0 if text[start] == _MINUS else 1.0) * whole / max(scale, 1)


@jit
def _timestamp(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """What follows the fields: the time or _NO_TIME, and where the line ends, or -1."""
    start, time = at, _NO_TIME
    while at < end and text[at] == _SPACE:
        at += 1
    sign = -1 if at + 1 < end and text[at] == _MINUS and text[at + 1] > _SPACE else 1
    first = at = at + (sign < 0)
    while start < first and at < end and _ZERO <= text[at] <= _ZERO + 9:
        digit = int(np.int64(text[at]) - _ZERO)
        if at > first and time > (2**63 - 1 - digit) // 10:
            return _NO_TIME, -1
        time = digit + (10 * time if at > first else 0)
        at += 1
    time = time if at == first else sign * time
    while at < end and text[at] <= _SPACE and text[at] != _NEWLINE:
        at += 1
    return time, (at if at == end or text[at] == _NEWLINE else -1)


def warm_up() -> None:
    nothing = Payloads([])
    _scan(nothing.buffer, *nothing.spans, 0, 0)


@jit
def _scan(
    text: Bytes, starts: Ints, ends: Ints, most_lines: int, most_fields: int
) -> tuple[Ints, Ints, Floats]:
    """Where lines and fields are, and the fields' numbers. A bad line has an empty series and no fields."""
    lines, fields = np.empty((5, most_lines), np.int64), np.empty((4, most_fields), np.int64)
    numbers, line, field = np.empty(most_fields), 0, 0
    for position in range(len(starts)):
        at, end = starts[position], ends[position]
        while at < end:
            if text[at] <= _SPACE:
                at += 1
                continue
            start, first_field, time = at, field, _NO_TIME
            at = series_end = _until(text, at, end, _SPACE, _SPACE)
            while at < end and text[at] == _SPACE:
                at += 1
            more = text[start] != _HASH
            while more:
                key, equals = at, _until(text, at, end, _COMMA, _EQUALS)
                named = key < equals < end and text[equals] == _EQUALS
                at, number = _value(text, equals + 1, end) if named else (-1, np.nan)
                if at >= 0:
                    fields[_LINE, field], fields[_KEY, field], numbers[field] = line, key, number
                    fields[_VALUE, field], fields[_VALUE_END, field] = equals + 1, at
                    field += 1
                more = 0 <= at < end and text[at] == _COMMA
                at += more
            time, at = _timestamp(text, at, end) if at >= 0 and field > first_field else (time, -1)
            if at < 0:
                at, series_end, field = start, start, first_field
                while at < end and text[at] != _NEWLINE:
                    at += 1
            if text[start] != _HASH:
                lines[_POSITION, line], lines[_START, line], lines[_TIME, line] = position, start, time
                lines[_SERIES_END, line], lines[_END, line] = series_end, at
                line += 1
    return lines[:, :line], fields[:, :field], numbers[:field]
