"""Whole columns of times: ISO 8601, epoch numbers and instants."""

from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densiflow.formats.fields.columns import Column, Instant, Instants, Numbers, packed, within
from densiflow.formats.fields.times import EPOCH, TimeReader, epoch_seconds
from densiflow.models.arrays import Floats
from densiflow.models.jit import jit

_EXACT_MICROS = 2.0**53
_ZERO, _DOT, _PLUS, _MINUS, _COLON, _SPACE, _T, _Z, _END = b"0.+-: TZ\n"
_HOUR_S = 3600
_SHORTEST, _LONGEST = len("YYYY-MM-DDThh:mm:ss"), 40
_MARCH_1900_DAYS = 25_508
"""From 1900-03-01 to the epoch."""


def plain_seconds(reader: TimeReader, times: Column) -> Floats:
    """What `reader.read` gives, for times that are written as usual; else NaN."""
    if isinstance(times, Instants):
        return _seconds(times.micros.copy(), np.full(len(times), times.local), reader)
    if isinstance(times, Numbers) or not len(times) or type(times[0]) in (int, float):
        numbers = times.numbers()
        if within(numbers, -np.inf, np.inf):
            return epoch_seconds(numbers, reader.unit)
    values = times.tolist()
    seconds, kinds = np.full(len(values), np.nan), set(map(type, values))
    for kind in kinds & ({int, float, Instant} if reader.spelling else {int, float, Instant, str}):
        at = slice(None) if len(kinds) == 1 else packed([type(value) is kind for value in values], np.bool_)
        some: list[Any] = values if len(kinds) == 1 else [value for value in values if type(value) is kind]
        if kind is Instant:
            local = packed([time.local for time in some], np.bool_)
            seconds[at] = _seconds(packed([time.micros for time in some], np.float64), local, reader)
        elif kind is str and not some[0].replace(".", "").isdecimal():
            seconds[at] = iso_seconds(some, reader)
        else:
            seconds[at] = epoch_seconds(Column(some).numbers(), reader.unit)
    return seconds


def iso_seconds(texts: list[str], reader: TimeReader) -> Floats:
    """What `reader.read` gives, for times spelled as usual; else NaN. TypeError if one is not text."""
    joined = "\n".join(texts)
    if joined.count("\n") >= len(texts):
        joined = "\n".join(["" if "\n" in text else text for text in texts])
    micros, local = np.empty(len(texts)), np.zeros(len(texts), np.bool_)
    _parse_lines(np.frombuffer(f"{joined}\n".encode(errors="replace"), np.uint8), micros, local)
    return _seconds(micros, local, reader)


def _seconds(micros: Floats, local: NDArray[np.bool_], reader: TimeReader) -> Floats:
    micros[np.abs(micros) > _EXACT_MICROS] = np.nan
    local &= ~np.isnan(micros)
    if (fixed := reader.zone.utcoffset(None)) is not None:
        micros -= local * (fixed.total_seconds() * 1e6)
    elif local.any():
        hours, which = np.unique(micros[local] // (_HOUR_S * 1e6), return_inverse=True)
        micros[local] -= np.array([_offset_s(hour, reader) for hour in hours.tolist()])[which] * 1e6
    return micros / 1e6


def _offset_s(hour: float, reader: TimeReader) -> float:
    """The zone's offset throughout one local hour; NaN if the clocks change in it."""
    start = EPOCH + timedelta(hours=hour)
    ends = (start, start + timedelta(seconds=_HOUR_S - 1))
    offsets = {reader.zone.utcoffset(end.replace(fold=fold)) for end in ends for fold in (0, 1)}
    offset = offsets.pop()
    return np.nan if offsets or offset is None else offset.total_seconds()


@jit
def _two_digits(text: NDArray[np.uint8], at: int) -> int:
    """Far below zero unless both are digits."""
    tens, ones = np.int64(text[at]) - _ZERO, np.int64(text[at + 1]) - _ZERO
    return int(10 * tens + ones) if 0 <= tens <= 9 and 0 <= ones <= 9 else -100_000


@jit
def _days(text: NDArray[np.uint8], at: int) -> float:
    """YYYY-MM-DD as days since the epoch. NaN outside the years whose microseconds a float holds."""
    year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
    month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
    days_in_month = 28 + (year % 4 == 0) if month == 2 else 30 + (month + month // 8) % 2
    dashes = text[at + 4] == _MINUS and text[at + 7] == _MINUS
    if not (dashes and 1900 < year < 2100 and 1 <= month <= 12 and 1 <= day <= days_in_month):
        return np.nan
    years = year - 1900 - (month <= 2)  # Years counted from March end with their leap day.
    return float(365 * years + years // 4 + (153 * ((month + 9) % 12) + 2) // 5 + day - 1 - _MARCH_1900_DAYS)


@jit
def _time_of_day_s(text: NDArray[np.uint8], at: int) -> float:
    """Of hh:mm:ss; else NaN."""
    hour, minute, second = _two_digits(text, at), _two_digits(text, at + 3), _two_digits(text, at + 6)
    colons = text[at + 2] == _COLON and text[at + 5] == _COLON
    if not (colons and 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return np.nan
    return float((hour * 60 + minute) * 60 + second)


@jit
def _zone_s(text: NDArray[np.uint8], at: int, end: int) -> float:
    """The offset that nothing, Z, ±hhmm or ±hh:mm states; else NaN."""
    if at == end or (text[at] == _Z and end - at == 1):
        return 0.0
    signed = text[at] == _PLUS or text[at] == _MINUS
    if not (signed and (end - at == 5 or (end - at == 6 and text[at + 3] == _COLON))):
        return np.nan
    hours, minutes = _two_digits(text, at + 1), _two_digits(text, end - 2)
    if not (0 <= hours < 24 and 0 <= minutes < 60):
        return np.nan
    return (60 * hours + minutes) * (60.0 if text[at] == _PLUS else -60.0)


@jit
def _parse_lines(text: NDArray[np.uint8], micros: Floats, local: NDArray[np.bool_]) -> None:
    """Read lines of YYYY-MM-DDThh:mm:ss[.f][Z|±hh:mm] as microseconds, and mark those without a zone."""
    end = -1
    for line in range(len(micros)):
        at = end = end + 1
        while text[end] != _END:
            end += 1
        micros[line] = np.nan
        if not _SHORTEST <= end - at <= _LONGEST or (text[at + 10] != _T and text[at + 10] != _SPACE):
            continue
        seconds = _days(text, at) * 24 * _HOUR_S + _time_of_day_s(text, at + 11)
        at += _SHORTEST
        fraction, worth = np.int64(0), 100_000
        if text[at] == _DOT and 0 <= np.int64(text[at + 1]) - _ZERO <= 9:
            at += 1
            while 0 <= np.int64(text[at]) - _ZERO <= 9:
                fraction += worth * (np.int64(text[at]) - _ZERO)
                worth //= 10
                at += 1
        micros[line] = (seconds - _zone_s(text, at, end)) * 1e6 + fraction
        local[line] = at == end and not np.isnan(seconds)
