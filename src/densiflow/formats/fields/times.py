"""Times as producers write them, to seconds since the epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from densiflow.config.sources import Source, TimeUnit
from densiflow.formats.fields.columns import MISSING, Instant, within
from densiflow.formats.fields.values import parse_number
from densiflow.models.arrays import Floats
from densiflow.models.limits import YEAR_1_S, YEAR_9999_END_S
from densiflow.models.rejections import Refusal, shown

EARLIEST_S, LATEST_S = YEAR_1_S + 86_400, YEAR_9999_END_S - 86_400
"""Each leaves a day for a zone's offset."""

EPOCH = datetime(1970, 1, 1)
_LONGEST_TEXT = 100
PER_SECOND: dict[TimeUnit, float] = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def unit_of(number: float) -> TimeUnit:
    """The unit of an epoch number, told by its size: each is recognised from 1973 to beyond the year 5000."""
    size = abs(number)
    return "s" if size < 1e11 else "ms" if size < 1e14 else "us" if size < 1e17 else "ns"


def epoch_seconds(numbers: Floats, unit: TimeUnit | None) -> Floats:
    """Epoch numbers as seconds. Without a unit, each is told by its own size. NaN stays NaN."""
    if unit:
        return numbers / PER_SECOND[unit]
    if within(numbers, 0, 1e11 - 1):
        return numbers
    size = np.abs(numbers)
    return numbers / np.where(size < 1e14, np.where(size < 1e11, 1.0, 1e3), np.where(size < 1e17, 1e6, 1e9))


def zone_of(name: str) -> tzinfo:
    """The `timezone` setting: a name such as Europe/Berlin, or an offset such as +02:00."""
    return (datetime.strptime(name, "%z").tzinfo or UTC) if name[0] in "+-" else ZoneInfo(name)


def strptime(text: str, spelling: str) -> datetime:
    """A `*` at the end of the spelling passes over the rest of the text. Raises ValueError."""
    if not spelling.endswith("*"):
        return datetime.strptime(text, spelling)
    for end in [len(text), *reversed([digit.end() for digit in re.finditer(r"\d(?=\D)", text)])]:
        with suppress(ValueError):
            return datetime.strptime(text[:end], spelling[:-1])
    raise ValueError(text)


class TimeReader:
    """Reads the times of one source."""

    def __init__(self, source: Source) -> None:
        self.path, self.unit = source.time, source.time_unit
        self.spelling = source.time_format
        self.zone = zone_of(source.timezone)
        start = source.trust_time_from
        self.trusted_from_s = (
            datetime(start.year, start.month, start.day, tzinfo=UTC).timestamp() if start else -np.inf
        )

    def read(self, time: object, record_s: float) -> float:
        """The time in seconds; the record's own if there is none, or if the device's clock was not set.

        The record's time also tells which of two `meanings` is meant.
        """
        if time is None or time is MISSING:
            return record_s
        first, second = self.meanings(time)
        seconds = first if abs(first - record_s) <= abs(second - record_s) else second
        return seconds if seconds >= self.trusted_from_s else record_s

    def meanings(self, time: object) -> tuple[float, float]:
        """Two moments that differ only where clocks change: when they go back, an hour comes twice."""
        try:
            first, second = self.unchecked(time)
        except (ValueError, OverflowError):
            expected = f"spelled {self.spelling}" if self.spelling else "an epoch number or ISO 8601"
            raise Refusal("bad_time", f"the time is {shown(time)}, not {expected}") from None
        if not EARLIEST_S <= first <= LATEST_S:
            spelled = shown(float(time) if type(time) is int else time)
            raise Refusal("bad_time", f"the time {spelled} is outside the years 1 to 9999")
        return first, second

    def unchecked(self, time: object) -> tuple[float, float]:
        """The `meanings`, however early or late. Raises ValueError or OverflowError."""
        if isinstance(time, str) and len(time) <= _LONGEST_TEXT:
            time = self._parse(time.strip())
        if type(time) is float or type(time) is int:
            number = float(time)
            return (number / PER_SECOND[self.unit or unit_of(number)],) * 2
        if type(time) is Instant:
            if not time.local:
                return (time.micros / 1e6,) * 2
            time = EPOCH + timedelta(microseconds=time.micros)
        if not isinstance(time, datetime):
            raise ValueError
        if time.tzinfo:
            return (time.timestamp(),) * 2
        if (fixed := self.zone.utcoffset(None)) is not None:
            return ((time - EPOCH - fixed).total_seconds(),) * 2
        first = datetime.combine(time, time.time(), self.zone)
        return first.timestamp(), first.replace(fold=1).timestamp()

    def _parse(self, text: str) -> float | datetime:
        if self.spelling:
            if self.spelling.endswith(" %H%M"):  # strptime would read 130 as 13:00.
                day, _, clock = text.rpartition(" ")
                text = f"{day} {clock:0>4}"
            return strptime(text, self.spelling)
        number = parse_number(text)
        return datetime.fromisoformat(text.upper()) if number is None else number
