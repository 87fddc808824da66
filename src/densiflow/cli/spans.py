"""What `show` and `compare` share: which time is meant, a sensor's record for it, and that record as text."""

import math
from datetime import datetime, tzinfo
from typing import Literal, NamedTuple

import numpy as np

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.formats.fields.times import zone_of
from densiflow.kafka.lookup import read_history, read_present
from densiflow.library.moments import parse_time
from densiflow.models.arrays import Floats
from densiflow.models.density.distribution import Density
from densiflow.models.density.spans import SpanRecord, merge_records
from densiflow.models.records import utc
from densiflow.terminal import counted, printable

_ROWS, _BAR, _TAIL = 12, 40, 0.005
_BEYOND: dict[Literal["low", "high"], str] = {"low": "below limit", "high": "above limit"}


class When(NamedTuple):
    """Epoch seconds. A moment ends where it starts."""

    start_s: float
    end_s: float


def parse_when(settings: Settings, at: str | None, start: str | None, end: str | None) -> When | None:
    """None is the present."""
    if at is not None:
        if start is not None or end is not None:
            raise DensiflowError("give --at for a moment, or --from and --to for a span, not both")
        return None if at == "now" else When(*[parse_time(at, settings.timezone)] * 2)
    if start is None and end is None:
        return None
    when = When(
        -math.inf if start is None else parse_time(start, settings.timezone),
        math.inf if end is None else parse_time(end, settings.timezone),
    )
    if when.start_s >= when.end_s:
        raise DensiflowError(f"a span must end after it starts, and {end} is not after {start}")
    return when


def record_for(settings: Settings, sensor: str, when: When | None) -> SpanRecord:
    if when and (windows := read_history(settings, sensor, *when)):
        return merge_records(windows)
    present, zone = read_present(settings, sensor), zone_of(settings.timezone)
    if present is None:
        history = ", and no history for that time" * bool(when)
        raise DensiflowError(f"the app {settings.app} has no sensor {sensor!r}{history}")
    if when:
        # History lacks the window that is still filling.
        first, last = present.window_start, present.window_end or present.time
        if not (first and first.timestamp() <= when.start_s < last.timestamp()):
            raise DensiflowError(
                f"{sensor!r} has no whole window {_asked(when, zone)}; its newest reading is of "
                f"{_clock(present.time, zone)}"
            )
    return merge_records([present])


def _asked(when: When, zone: tzinfo) -> str:
    words = ("at", "") if when.start_s == when.end_s else ("from", "up to")
    ends = zip(words, when, strict=True)
    return " ".join(f"{word} {_clock(utc(at), zone)}" for word, at in ends if word and math.isfinite(at))


def _clock(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def heading(record: SpanRecord, settings: Settings) -> str:
    zone = zone_of(settings.timezone)
    since = f"{_clock(record.window_start, zone)} " if record.window_start else "up "
    return printable(
        f"{record.sensor}: {counted(record.count, 'reading')} in {counted(record.windows, 'window')}, "
        f"{since}to {_clock(record.window_end or record.time, zone)}" + ", stale" * (record.status == "stale")
    )


def figures(*records: SpanRecord) -> list[str]:
    """A table with a column for each record."""
    columns = [
        {"mean": record.mean, "stddev": record.stddev, "min": record.min}
        | {f"{float(level):.0%}": value for level, value in record.quantiles.items()}
        | {"max": record.max}
        for record in records
    ]
    digits = _digits(np.array([value for column in columns for name, value in column.items() if "%" in name]))
    lines = [
        f"{name:12}" + "".join(f"{column[name]:>16.{digits}g}" for column in columns) for name in columns[0]
    ]
    for end, name in _BEYOND.items():
        shares = [(record.beyond or {}).get(end) for record in records]
        if any(share is not None for share in shares):
            lines.append(f"{name:12}" + "".join(f"{'-' if s is None else f'{s:.2%}':>16}" for s in shares))
    return lines


def histogram(*records: SpanRecord) -> list[str]:
    """The share of each record in equal ranges. The first and the last also hold all that lies beyond."""
    densities = [Density.from_record(record) for record in records]
    ends = np.array([density.ppf([_TAIL, 1 - _TAIL]) for density in densities])
    bounds = np.unique(np.linspace(ends.min(), ends.max(), _ROWS + 1))
    if len(bounds) < 3:
        return []
    shares = np.array([np.diff(density.cdf(bounds[1:-1]), prepend=0, append=1) for density in densities])
    width, digits = _BAR // len(records), _digits(bounds) - 1
    return [
        (
            f"{low:>11.{digits}g} to {high:<11.{digits}g}"
            + "".join(f"{share:7.1%} {'#' * round(width * share / shares.max()):{width}}" for share in row)
        ).rstrip()
        for low, high, row in zip(bounds, bounds[1:], shares.T, strict=False)
    ]


def _digits(values: Floats) -> int:
    """Enough to tell the values apart, however far from zero they lie."""
    spread, size = float(np.ptp(values)), float(np.abs(values).max())
    return min(max(4 + math.ceil(math.log10(size / spread)), 6 if size >= 1e4 else 4), 15) if spread else 10
