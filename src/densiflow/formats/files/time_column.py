"""Time cells to seconds since the epoch."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import islice

import numpy as np

from densiflow.config.sources import Source
from densiflow.errors import DensiflowError
from densiflow.formats.fields.columns import MISSING, Column, Instant, packed
from densiflow.formats.fields.iso import plain_seconds
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.times import EARLIEST_S, LATEST_S, TimeReader, epoch_seconds
from densiflow.formats.files.dates import (
    PACKED_DATE,
    UNORDERED,
    find_order,
    have_false_offsets,
    parse_date,
    without_abbreviation,
)
from densiflow.formats.files.doubts import Doubt
from densiflow.formats.files.epochs import check_counts
from densiflow.formats.files.numbers import MARKS, count_of, is_number
from densiflow.formats.messages.mapping import Items, Times, name_paths
from densiflow.models.arrays import Floats
from densiflow.models.limits import CLOCK_AHEAD_S
from densiflow.models.records import utc
from densiflow.models.rejections import Refusal, shown

_SAMPLE = 2000
_JUDGED = 200
"""So many times, spread over the sample, show what kind of number they are."""
_SPARE_PART = re.compile(r"[ T]00:00(:00)?(?= \d)|(?<=\d) \d{1,4}([-/.]\d{1,4}){2}(?=[ T]\d\d?:)")
"""A spreadsheet may add midnight to a column of dates, and a day to a column of clocks."""
_FRACTION = re.compile(r".*\d\s\d\d?[.,](\d+)")
_MINUTES = re.compile(r"[0-5]\d")


def _counter_start_s(source: Source) -> float:
    """When a counter that stands for time was 0."""
    try:
        return TimeReader(Source(timezone=source.timezone)).unchecked(source.time_start or 0)[0]
    except (ValueError, OverflowError):
        raise DensiflowError(
            f"time_start is {source.time_start!r}, not ISO 8601 (2024-01-31T08:00)"
        ) from None


def _impossible(seconds: float) -> Refusal:
    if EARLIEST_S <= seconds <= LATEST_S:
        return Refusal("future", f"the time {utc(seconds):%Y-%m-%d %H:%M} UTC is in the future")
    return Refusal("bad_time", "the time is outside the years 1 to 9999")


@dataclass
class Learnt:
    """What the rows so far have shown."""

    order: str | None
    """Of day, month and year."""
    passes: dict[str, tuple[float, int]] = field(default_factory=dict)
    """By sensor, how far it has come through an hour that repeats."""


class TimeColumn:
    """Reads the times of one file, in its order. `items` goes through the file from its start."""

    def __init__(
        self, source: Source, items: Callable[[], Iterator[Items]], now: float, heading: str = ""
    ) -> None:
        self._source, self._items, self.now = source, items, now
        self._clock = TimeReader(source)
        self._step_s, self._start_s = source.time_step, _counter_start_s(source)
        self._decimal = MARKS[source.decimal]
        self.learnt = Learnt(source.date_order)
        self._known = Memo(self._meanings)
        self._packed = self.is_small = False
        first = [time for some in islice(items(), 2) for time in some.get(source.time).tolist()[:_SAMPLE]]
        self._timed = any(time is not MISSING and time is not None for time in first)
        self._joined = "} {" in source.time and not source.time_format
        spelled = (_text(time) for time in first if type(time) is not Instant)
        self._sample = [self._without_spare(text) for text in spelled if text]
        texts = list(dict.fromkeys(self._sample))[:10]
        dates = [date for text in texts for order in ("dmy", "mdy") if (date := parse_date(text, order))]
        if not source.time_format and have_false_offsets(texts, dates):
            raise Doubt(f"the time {shown(texts[0])} does not end in an offset, so it needs --time-format")
        self.is_local = any(not date.tzinfo for date in dates) or bool(source.time_format)
        """Whether its times need a zone."""
        self.is_local |= self._joined and bool(source.time_step)
        step = len(first) // _JUDGED + 1
        numeric = list(filter(is_number, self._sample[::step]))
        stated = source.time_step or source.time_unit or source.time_format
        if 2 * len(numeric) > len(first[::step]) and not stated:
            self._question(numeric, heading)
        elif not stated:
            self._question_fractions()

    def _without_spare(self, text: str) -> str:
        return _SPARE_PART.sub("", text) if self._joined else text

    def only_day(self) -> datetime | None:
        """The day on which all of the first times lie, if they are dates and there is one."""
        dates = filter(None, map(self._date, () if self._clock.spelling else self._sample))
        first = next(dates, None)
        return first if first and all(date.date() == first.date() for date in dates) else None

    def _question_fractions(self) -> None:
        """6.25 is a clock only in the date's own cell, and if what follows the point is always minutes."""
        found = [match for match in map(_FRACTION.fullmatch, self._sample) if match and match[1].strip("0")]
        others = [match for match in found if not _MINUTES.fullmatch(match[1])]
        if found and (self._joined or 10 * len(others) > len(found)):
            clocks = [{"time_format": f"{day} %H.%M"} for day in ("%Y-%m-%d", "%d.%m.%Y") if not others]
            raise Doubt(
                f"the time {shown((others or found)[0].string)} may end in a fraction of an hour, "
                "or in minutes (--time-format)",
                [{"time_step": "1h"}, *clocks],
            )

    def _question(self, cells: list[str], heading: str) -> None:
        """Numbers that are unlikely to be epoch times."""
        middle = cells[len(cells) // 2]
        # With ten digits it is an epoch time, unless that is yet to come.
        epoch = len(middle) == 10 and count_of(middle) <= self.now + CLOCK_AHEAD_S
        if 2 * sum(bool(PACKED_DATE.fullmatch(cell)) for cell in cells) > len(cells) and not epoch:
            self._packed = self.is_local = True
        else:
            self.is_small = check_counts(cells, heading, self.now + CLOCK_AHEAD_S)

    def __call__(self, items: Items) -> Times:
        """NaN, with no refusal, throughout a file without times."""
        column, refusals = items.get(self._source.time), {}
        if column.absent and not self._timed:
            return np.full(len(column), np.nan), {}
        seconds = self._plain(column)
        unusual = np.flatnonzero(~(seconds >= self._clock.trusted_from_s)).tolist()
        times = column.tolist() if unusual else []
        owners: list[Column] = []
        for at in unusual:
            found = self._known[times[at] if type(times[at]) in (str, Instant) else _text(times[at])]
            if isinstance(found, Refusal):
                seconds[at], refusals[at] = np.nan, found
            elif found[0] < found[1]:
                owners = owners or [items.get(path) for path in name_paths(self._source) if path]
                seconds[at] = self._repeated_hour(str([names[at] for names in owners]), *found)
            else:
                seconds[at] = found[0]
        for at in np.flatnonzero((seconds < EARLIEST_S) | (seconds > self.now + CLOCK_AHEAD_S)).tolist():
            refusals[at] = _impossible(seconds[at])
        return seconds, refusals

    def rewind(self, source: Source) -> None:
        """Before the file is read again, with the sensors that `source` now names."""
        self._source, self.learnt.passes = source, {}

    def _repeated_hour(self, owner: str, first: float, second: float) -> float:
        """When clocks go back, a sensor's second pass through the hour begins where its time turns round."""
        sign, hour = -1 if self._newest_first else 1, second - first
        latest, count = self.learnt.passes.get(owner, (np.inf, 0))
        count = count if abs(first - latest) < hour else 0
        turned = count < 0 or (count > 0 and sign * first < sign * latest)
        self.learnt.passes[owner] = first, -1 if turned else count + 1
        again = turned or (count == 1 and first == latest)
        return second if again != self._newest_first else first

    @cached_property
    def _newest_first(self) -> bool:
        steps = np.diff([m[0] for m in map(self._known.call, self._sample) if type(m) is tuple])
        return bool((steps < 0).sum() > (steps > 0).sum())

    def _plain(self, column: Column) -> Floats:
        """Whole columns of numbers or of ISO 8601. NaN where `_meanings` must look."""
        if self._clock.spelling or self._packed:
            return np.full(len(column), np.nan)
        with suppress(TypeError, ValueError):
            if type(column) is Column and "_" not in "".join(column.tolist()):
                return self._from_numbers(packed(list(map(float, column.tolist())), np.float64))
        if self._step_s:
            return self._from_numbers(column.numbers())
        return column.array(partial(plain_seconds, self._clock))

    def _from_numbers(self, numbers: Floats) -> Floats:
        if self._step_s:
            return self._start_s + numbers * self._step_s
        return epoch_seconds(numbers, self._clock.unit)

    def _meanings(self, time: str | Instant) -> tuple[float, float]:
        """The earliest and the latest moment that it can mean. Raises Refusal."""
        if isinstance(time, Instant):
            return self._clock.read(time, EARLIEST_S), self._clock.read(time, LATEST_S)
        if not (text := time.strip()):
            raise Refusal("bad_time", "the time is empty")
        read: object = text
        spelled, zone = without_abbreviation(self._without_spare(text))
        if self._step_s:
            if not np.isnan(steps := count_of(text, self._decimal)):
                return (self._start_s + steps * self._step_s,) * 2
            day, _, count = text.rpartition(" ")
            since_s, start = count_of(count, self._decimal) * self._step_s, self._date(f"{day} 0")
            if not (start and 0 <= since_s <= 86_400):
                raise Refusal("bad_time", f"the time is {shown(text)}, not a number of steps")
            read = start + timedelta(seconds=since_s)
        elif self._packed:
            read = f"{text[:8]}T{text[8:] or '00'}"
        elif not self._clock.spelling:
            read = self._date(spelled) or (count_of(text, self._decimal) if is_number(text) else text)
        try:
            first, second = sorted(self._clock.meanings(read))
        except Refusal:
            if self._clock.spelling or read is not text:
                raise
            raise Refusal(
                "bad_time", f"the time is {shown(text)}, which is no date; see --time-format"
            ) from None
        if first < self._clock.trusted_from_s:
            raise Refusal("bad_time", f"the time {shown(text)} is before trust_time_from")
        if zone and isinstance(read, datetime) and not read.tzinfo:
            return (self._in_zone(text, zone, first, second),) * 2
        return first, second

    def _date(self, text: str) -> datetime | None:
        if not self.learnt.order and UNORDERED.match(text):
            times = (time for items in self._items() for time in items.get(self._source.time).tolist())
            self.learnt.order = find_order((time for time in times if type(time) is str), self.now)
        return parse_date(text, self.learnt.order or "dmy")

    def _in_zone(self, text: str, abbreviation: str, *moments: float) -> float:
        """The moment at which the source's zone has that name. A plain offset is taken at its word."""
        for moment in moments:
            if (
                self._source.timezone[0] in "+-"
                or utc(moment).astimezone(self._clock.zone).tzname() == abbreviation
            ):
                return moment
        raise Doubt(
            f"the time {shown(text)} is in {abbreviation}, not in {self._source.timezone}. "
            "It needs --timezone, with a zone's name such as America/New_York, or an offset"
        )


def _text(time: object) -> str:
    return "" if time is MISSING or time is None else time.strip() if type(time) is str else shown(time)
