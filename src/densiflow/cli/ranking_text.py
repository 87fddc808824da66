"""A ranking as `rank` and `replay` print it."""

import math
from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import groupby

from densiflow.models.records import RankRecord
from densiflow.terminal import counted, printable

_HEADINGS = "sensor", "gap", "±", "relative", "±", "since"
_KEY = "Each mean is set against the median of its group's means. ± is a 95% confidence interval."


def ranking_lines(records: list[RankRecord], zone: tzinfo, at_each_end: int) -> Iterator[str]:
    for group, some in groupby(records, lambda record: record.group):
        members = list(some)
        start, end = min(one.window_start for one in members), max(one.window_end for one in members)
        yield printable(
            f"Ranking of {group or 'the sensors'}, lowest first: {counted(len(members), 'sensor')}, "
            f"{_clock(start, zone)} to {_clock(end, zone)} {end.astimezone(zone):%Z}"
        )
        compared = [one for one in members if one.gap is not None]
        left_out = max(len(compared) - 2 * at_each_end, 0)
        del compared[at_each_end : at_each_end + left_out]
        lines = _aligned([_HEADINGS, *(_cells(one, zone) for one in compared)]) if compared else []
        if left_out:
            lines.insert(1 + at_each_end, f"  ... {left_out:,} more")
        yield from lines
        if alone := [one.sensor for one in members if one.gap is None]:
            more = ", ..." * (len(alone) > at_each_end)
            yield printable(f"  With no peer in the same windows: {', '.join(alone[:at_each_end])}{more}")
        yield ""
    yield _KEY


def _clock(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}"


def _cells(record: RankRecord, zone: tzinfo) -> tuple[str, ...]:
    """A percentage has the gap's sign: below zero, the lowest member has the largest ratio."""
    since = _clock(record.since, zone) if record.since else "-"
    return (
        printable(record.sensor),
        f"{record.gap:+.4g}",
        "-" if record.gap_margin is None else f"{record.gap_margin:g}",
        "-" if record.ratio is None else f"{math.copysign(record.ratio - 1, record.gap or 0):+.1%}",
        "-" if record.ratio_margin is None else f"{record.ratio_margin:.1%}",
        since + " (its first window)" * (record.since == record.window_start),
    )


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    """The first and the last column are text, and those between are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), since])
        for name, *figures, since in rows
    ]
