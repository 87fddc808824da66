"""Checks on the readings that a mapping gives. Those that need the unused columns too are in `survey`."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from densiflow.config.sources import NONE, Source
from densiflow.formats.files.column_names import NO_VALUE
from densiflow.formats.files.dates import looks_like_time
from densiflow.formats.files.doubts import Doubt, Flags
from densiflow.models.arrays import Floats, Ints
from densiflow.models.readings import Decoded
from densiflow.models.records import RejectedRecord

_ENOUGH = 10
"""Fewer rows than this show no pattern."""
_LARGE_SHARE = 0.2
_REPEATED = 0.4
"""Where two sensors are pooled, or two rows have lost what told their times apart, half the times repeat."""
_MISREAD = ("malformed", "no_sensor", "bad_name", "no_value", "not_a_number", "bad_time", "future")
"""The reasons for rejection that a wrong mapping gives. The others follow from the user's own rules."""
_WATCHED_SENSORS, _WATCHED_READINGS = 4, 200_000
"""A fault in how times are read is common to all sensors, so the first few stand for the rest."""
_PATTERN_STEPS = 4
"""Times that go back often, but by no more different steps than this, still follow a pattern."""
_HOUR_S = 3600


class Checks:
    """Give it one file's or partition's batches in their order, and then call `run`."""

    def __init__(self, source: Source, guessed: Mapping[str, str]) -> None:
        """`guessed` has the column that was taken for each role that the user did not name."""
        self._source, self._guessed = source, guessed
        self._readings, self._low, self._high = 0, np.inf, -np.inf
        self._names: list[str] = []
        self._rejected: Counter[str] = Counter()
        self._examples: dict[str, RejectedRecord] = {}
        self._watched: list[tuple[Ints, Floats, Floats]] = []
        self._room = _WATCHED_READINGS

    def add(self, decoded: Decoded) -> None:
        readings = decoded.readings
        for record in decoded.rejected:
            if record.reason in _MISREAD and not _is_placeholder(record):
                self._rejected[record.reason] += 1
                self._examples.setdefault(record.reason, record)
        self._readings += len(readings)
        self._names = [stream.sensor for stream in readings.streams[:_ENOUGH]]
        self._low = readings.value.min(initial=self._low)
        self._high = readings.value.max(initial=self._high)
        if self._room > 0 and readings.samples is None:
            kept = np.flatnonzero((readings.stream < _WATCHED_SENSORS) & ~np.isnan(readings.time))
            self._watched.append((readings.stream[kept], readings.time[kept], readings.value[kept]))
            self._room -= len(kept)

    def run(self, remedies: Iterable[Flags] = ()) -> None:
        """Raises a Doubt. `remedies` are what may be tried if many values are rejected."""
        self._check_rejections(remedies)
        self._check_names()
        self._check_times()
        self._check_values()

    def _check_rejections(self, remedies: Iterable[Flags]) -> None:
        total = self._readings + self._rejected.total()
        for reason, count in self._rejected.most_common(1):
            if count >= max(_ENOUGH, _LARGE_SHARE * total) and "rejections" not in self._source.allow:
                first = self._examples[reason]
                place = f"row {first.row}" if first.row is not None else f"offset {first.offset}"
                raise Doubt(
                    f"{count:,} of {total:,} values are rejected as {reason} ({place}: {first.detail})",
                    remedies,
                    self._allowing("rejections") if self._readings else None,
                )

    def _check_names(self) -> None:
        times = list(filter(looks_like_time, self._names))
        if "sensor" in self._guessed and 2 * len(times) > len(self._names):
            raise Doubt(
                f"the sensors' names look like times, as {times[0]!r} does. "
                "Name the right columns with --sensor and --time",
                waiver={"sensor": self._guessed["sensor"]},
            )

    def _check_times(self) -> None:
        if "disorder" in self._source.allow or not self._watched:
            return
        stream, time, value = map(np.concatenate, zip(*self._watched, strict=True))
        for number in np.unique(stream).tolist():
            own = stream == number
            if fault := _disorder(time[own], value[own], pooled=self._source.quantity == NONE):
                raise Doubt(f"the times of {self._names[number]!r} {fault}", (), self._allowing("disorder"))

    def _check_values(self) -> None:
        if "value" in self._guessed and self._readings >= _ENOUGH and self._low == self._high:
            raise Doubt(
                f"{self._guessed['value']!r} is the only candidate for the value, but it is always "
                f"{self._low:.15g}. Name the right one with --value",
                waiver={"value": [self._guessed["value"]]},
            )

    def _allowing(self, check: str) -> Flags:
        return {"allow": [*self._source.allow, check]}


def _is_placeholder(record: RejectedRecord) -> bool:
    """A value such as n/a or null is a gap in the data, and no sign of a wrong mapping."""
    return bool(NO_VALUE.fullmatch(record.detail.removeprefix("the value is ").strip("'")))


def _disorder(time: Floats, value: Floats, *, pooled: bool) -> str | None:
    """The pattern in which one sensor's times, in the order of their rows, repeat or run backwards."""
    steps = np.diff(time)
    steps = steps[steps != 0]
    steps = steps if 2 * (steps > 0).sum() >= len(steps) else -steps
    back = steps[steps < 0]
    if len(back) > _LARGE_SHARE * len(steps) and len(np.unique(steps)) > _PATTERN_STEPS:
        return None  # The rows are in no order, and so show no pattern.
    usual_s = np.median(steps[steps > 0]) if len(steps) else 0.0

    def wraps(hours: int) -> int:
        """How many steps back would be usual steps, were the clock that many hours further on."""
        return int((abs(back + hours * _HOUR_S - usual_s) < usual_s).sum())

    # Twelve hours of local time may touch thirteen of UTC.
    if wraps(12) and len(np.unique(time // _HOUR_S % 24)) <= 13:
        return "step back by 12 hours, as a clock without AM and PM does. Export them with a 24-hour clock"
    if not len(back) and usual_s < _HOUR_S:
        return None  # A coarse clock gives several readings the same time.
    distinct = len(np.unique(time + 1j * value))
    if wraps(24) > max(1, len(time) - distinct):
        return "step back by 24 hours, as if the date and the time of day did not belong together"
    clashes = distinct - len(np.unique(time))
    if not pooled and clashes >= max(_ENOUGH, _REPEATED * len(time)):
        return "repeat with other values, as if a part of the time or of the sensor's name were missing"
    return None
