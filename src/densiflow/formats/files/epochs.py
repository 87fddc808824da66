"""Times that are written as numbers, and the clocks that they may count by."""

from datetime import datetime

from densiflow.config.units import parse_seconds
from densiflow.formats.fields.times import EPOCH, LATEST_S, PER_SECOND, unit_of
from densiflow.formats.files.dates import EPOCH_NUMBER, PACKED_DATE
from densiflow.formats.files.doubts import Doubt, Flags
from densiflow.formats.files.numbers import count_of
from densiflow.models.records import utc

_CLOCKS = [
    ("1d", "1899-12-30", ""),  # Spreadsheets, in local time
    ("0.0001ms", "1601-01-01", "T00:00Z"),  # Windows
    ("0.001ms", "1601-01-01", "T00:00Z"),  # Chromium
    ("0.0001ms", "1970-01-01", "T00:00Z"),  # Windows' ticks since 1970
    ("0.0001ms", "0001-01-01", "T00:00Z"),  # .NET
    ("1s", "1904-01-01", "T00:00Z"),  # LabVIEW
    ("1s", "2000-01-01", "T00:00Z"),  # Zigbee, and many microcontrollers
]
"""The step, the first day and the zone of other clocks than Unix's."""
_SCALES = [
    (parse_seconds(step), (datetime.fromisoformat(day) - EPOCH).total_seconds()) for step, day, _ in _CLOCKS
]
_GPS_START = "1980-01-05T23:59:42Z"
"""GPS counts the leap seconds that Unix leaves out, which have been 18 since 2017."""
_STEPS = {"s": "1s", "ms": "1ms", "us": "0.001ms", "ns": "0.000001ms"}
_YEAR_1990_S, _YEAR_2001_S, _YEAR_2040_S = 6.3e8, 1e9, 2.2e9
_SMALL_S = 1e8
"""A count of under about three years is taken for the time since something began, and for no date."""
_FAR_FROM_START = 100
"""Seconds since something began are seldom so many times as large as the stretch that they cover."""


def other_clocks(cell: str, latest_s: float = _YEAR_2040_S) -> list[Flags]:
    """The flags of each clock but Unix's by which the number is a recent time."""
    count = count_of(cell)
    return [
        {"time_step": step, "time_start": day + zone}
        for (step, day, zone), (step_s, start_s) in zip(_CLOCKS, _SCALES, strict=True)
        if count * step_s > _SMALL_S and _YEAR_1990_S < start_s + count * step_s < latest_s
    ]


def is_time_number(cell: str) -> bool:
    return bool(EPOCH_NUMBER.fullmatch(cell) or PACKED_DATE.fullmatch(cell) or other_clocks(cell))


def check_counts(cells: list[str], heading: str, latest_s: float) -> bool:
    """Whether the times are small: seconds since some start. A Doubt if they are no Unix times either."""
    counts, cell = list(map(count_of, cells)), cells[len(cells) // 2]
    count = count_of(cell)
    seconds = count / PER_SECOND[unit_of(count)]
    remedies = other_clocks(cell, latest_s)
    as_gps_s = seconds + datetime.fromisoformat(_GPS_START).timestamp()
    if gps := "gps" in heading.lower() and seconds > _SMALL_S and as_gps_s <= latest_s:
        remedies.insert(0, {"time_step": _STEPS[unit_of(count)], "time_start": _GPS_START})
    elif _YEAR_2001_S <= seconds <= latest_s:
        return False
    # A counter that starts at 0 only passes through the numbers of a spreadsheet's days.
    other = 2 * sum(bool(other_clocks(one, latest_s)) for one in cells) > len(cells)
    settled = len(set(counts)) > 2 and min(counts) > _FAR_FROM_START * max(max(counts) - min(counts), 1)
    if gps or other or (settled if seconds < _SMALL_S else seconds < _YEAR_2001_S):
        raise Doubt(
            f"as a Unix time, {cell} lies in {utc(min(seconds, LATEST_S)).year}, so it may count from "
            "another start (--time-start) or in another unit (--time-step), or be a date (--time-format)",
            remedies,
            {"time_unit": unit_of(count)},
        )
    return seconds < _SMALL_S
