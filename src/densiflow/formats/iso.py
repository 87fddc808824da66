"""Whole columns of ISO 8601 times."""

from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from densiflow.formats.times import Clock
from densiflow.models.arrays import Floats
from densiflow.models.jit import kernel

_EPOCH = datetime(1970, 1, 1)
_ZERO, _DOT, _PLUS, _MINUS, _COLON, _SPACE, _T, _Z, _END = b"0.+-: TZ\n"
_HOUR_S = 3600


def iso_seconds(texts: list[str], clock: Clock) -> Floats:
    """What `clock.read` gives, for times spelled in the usual way; else NaN. TypeError if one is not text."""
    joined = "\n".join(texts)
    if joined.count("\n") >= len(texts):
        joined = "\n".join(["" if "\n" in text else text for text in texts])
    micros, local = np.empty(len(texts)), np.zeros(len(texts), np.bool_)
    _parse_lines(np.frombuffer(f"{joined}\n".encode(), np.uint8), micros, local)
    if local.any():
        hours, which = np.unique(micros[local] // (_HOUR_S * 1e6), return_inverse=True)
        micros[local] -= np.array([_offset_s(hour, clock) for hour in hours.tolist()])[which] * 1e6
    return micros / 1e6


def _offset_s(hour: float, clock: Clock) -> float:
    """The zone's offset throughout one local hour; NaN if the clocks change in it."""
    start = _EPOCH + timedelta(hours=hour)
    ends = (start, start + timedelta(seconds=_HOUR_S - 1))
    offsets = {clock.zone.utcoffset(end.replace(fold=fold)) for end in ends for fold in (0, 1)}
    offset = offsets.pop()
    return np.nan if offsets or offset is None else offset.total_seconds()


@kernel
def _two_digits(text: NDArray[np.uint8], at: int) -> int:
    """Far below zero unless both are digits."""
    tens, ones = np.int64(text[at]) - _ZERO, np.int64(text[at + 1]) - _ZERO
    return int(10 * tens + ones) if 0 <= tens <= 9 and 0 <= ones <= 9 else -100_000


@kernel
def _parse_lines(text: NDArray[np.uint8], micros: Floats, local: NDArray[np.bool_]) -> None:
    """Read lines of YYYY-MM-DDThh:mm:ss[.f][Z|±hh:mm] as microseconds, in years where a float holds those."""
    end = -1
    for line in range(len(micros)):
        at = end = end + 1
        while text[end] != _END:
            end += 1
        micros[line] = np.nan
        if not 19 <= end - at <= 40 or text[at + 4] != _MINUS or text[at + 7] != _MINUS:
            continue
        if (
            text[at + 13] != _COLON
            or text[at + 16] != _COLON
            or (text[at + 10] != _T and text[at + 10] != _SPACE)
        ):
            continue
        year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
        month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
        hour, minute, second = (
            _two_digits(text, at + 11),
            _two_digits(text, at + 14),
            _two_digits(text, at + 17),
        )
        days_in_month = 28 + (year % 4 == 0) if month == 2 else 30 + (month + month // 8) % 2
        if not (1900 < year < 2100 and 1 <= month <= 12 and 1 <= day <= days_in_month):
            continue
        if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
            continue
        at += 19
        fraction, worth = np.int64(0), 100_000
        if text[at] == _DOT and 0 <= np.int64(text[at + 1]) - _ZERO <= 9:
            at += 1
            while 0 <= np.int64(text[at]) - _ZERO <= 9:
                fraction += worth * (np.int64(text[at]) - _ZERO)
                worth //= 10
                at += 1
        if at == end:
            local[line] = True
        elif (text[at] == _PLUS or text[at] == _MINUS) and (
            end - at == 5 or (end - at == 6 and text[at + 3] == _COLON)
        ):
            zone_hours, zone_minutes = _two_digits(text, at + 1), _two_digits(text, end - 2)
            if not (0 <= zone_hours < 24 and 0 <= zone_minutes < 60):
                continue
            minute += (60 * zone_hours + zone_minutes) * (-1 if text[at] == _PLUS else 1)
        elif text[at] != _Z or end - at != 1:
            continue
        # Years counted from March end with their leap day. 1900-03-01 is 25,508 days before the epoch.
        years = year - 1900 - (month <= 2)
        days = 365 * years + years // 4 + (153 * ((month + 9) % 12) + 2) // 5 + day - 1 - 25_508
        micros[line] = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000 + fraction
