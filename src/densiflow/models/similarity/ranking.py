"""Each group's members from the lowest to the highest, over many whole windows.

A member is set against the group's median in the windows that it has itself, so one that was away for a
cloudy week gains nothing by it. If all report at the same times, the result is that of their plain means.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.special import stdtrit

from densiflow.models.arrays import TINY, Floats, Records
from densiflow.models.density.digits import significant
from densiflow.models.encoded import Encoded
from densiflow.models.jit import plain
from densiflow.models.records import RankRecord, utc
from densiflow.models.similarity.paired import independent_count
from densiflow.models.similarity.scores import DISTANCE_DIGITS
from densiflow.models.similarity.standing import RATIO_DIGITS, median_of, standing

_CONFIDENCE = 0.95
_LEAST_STRETCHES = 3
"""Fewer say nothing of how sure a figure is."""
_RECENT_STRETCHES = 3
"""A difference has ended unless most of the last so many show it."""
_MOST_CELLS = 2_000_000
"""Of a group's table of members and stretches. Beyond this, a stretch takes several windows."""
_MARGIN_DIGITS = plain(2)

_WINDOW = np.dtype(
    [(name, "<f8") for name in ("name", "start", "end", "count", "by_time", "mean", "min", "max")]
)
"""`name` tells a window from the sensor's others: its start, or the readings before a count window."""


class Window(msgspec.Struct, gc=False):
    """What the ranking reads of a history record."""

    sensor: str
    group: str
    time: datetime
    total: int
    count: int
    mean: float
    min: float
    max: float
    period: float | None = None
    window_start: datetime | None = None
    window_end: datetime | None = None
    weight: str = "readings"


read_window = msgspec.json.Decoder(Window).decode
_read_lines = msgspec.json.Decoder(Window).decode_lines


class Ranking:
    """Takes 64 bytes for each window. Those that do not overlap the span of epoch seconds are left out."""

    def __init__(self, start_s: float = -math.inf, end_s: float = math.inf) -> None:
        self._span = start_s, end_s
        self._groups: dict[tuple[str, float], dict[str, array[float]]] = defaultdict(dict)

    def add_all(self, history: Encoded[Any]) -> None:
        for window in _read_lines(history.lines):
            self.add(window)

    def add(self, window: Window) -> None:
        """It replaces an earlier record of the same window. A count window stands at its end."""
        end_s = (window.window_end or window.time).timestamp()
        start_s = window.window_start.timestamp() if window.window_start else math.nextafter(end_s, -math.inf)
        if end_s > self._span[0] and start_s < self._span[1]:
            name = start_s if window.window_start else window.total - window.count
            members = self._groups[window.group, window.period or 0.0]
            members.setdefault(window.sensor, array("d")).extend(
                (
                    name,
                    start_s,
                    end_s,
                    window.count,
                    window.weight == "time",
                    window.mean,
                    window.min,
                    window.max,
                )
            )

    def records(self) -> list[RankRecord]:
        """By group, and in each the lowest first. Sensors are peers if they share a period."""
        ranked: list[RankRecord] = []
        for (group, period), members in sorted(self._groups.items()):
            windows = {sensor: _last_of_each(members[sensor]) for sensor in sorted(members)}
            ranked += sorted(_rank(group, period, windows), key=lambda one: (one.gap is None, one.gap))
        return ranked


class _Table(NamedTuple):
    """A row for each member and a column for each stretch of time. A weight of 0 is an absence."""

    starts_s: Floats
    weights: Floats
    means: Floats


class _Stretches(NamedTuple):
    """Those in which one member had a peer."""

    starts_s: Floats
    shares: Floats
    """Of its weight. They sum to 1."""
    typical: Floats
    """The median of the group's means."""
    leads: Floats
    """Its own mean less that."""

    @property
    def lead(self) -> float:
        return float(self.shares @ self.leads)

    @property
    def level(self) -> float:
        return float(self.shares @ self.typical)


def _last_of_each(rows: "array[float]") -> Records:
    backwards = np.frombuffer(rows, _WINDOW)[::-1]
    return backwards[np.unique(backwards["name"], return_index=True)[1]]


def _length_s(windows: Records) -> float:
    """Of one sensor's windows. A count window is as long as it usually takes to fill."""
    if windows["name"][0] == windows["start"][0]:
        return float(windows["end"][0] - windows["start"][0])
    return float(np.median(np.diff(windows["end"]))) if len(windows) > 1 else 0.0


def _weights(windows: Records) -> Floats:
    """Of one sensor's windows, as `Density.merge` weighs them: all by their length, if any is by time."""
    by_time = windows["by_time"].any() and (windows["name"] == windows["start"]).all()
    weights: Floats = windows["end"] - windows["start"] if by_time else windows["count"]
    return weights


def _tabulate(members: list[Records], period: float) -> _Table:
    """A stretch is as long as the longest window, so that every member can have a part in each."""
    every, length_s = np.concatenate(members), max(map(_length_s, members)) or math.inf
    rows = np.repeat(np.arange(len(members)), list(map(len, members)))
    columns = np.unique((every["start"] + every["end"]) / 2 // length_s, return_inverse=True)[1]
    columns //= 1 + len(members) * columns.max() // _MOST_CELLS
    shape = len(members), columns.max() + 1
    weights = np.concatenate(list(map(_weights, members)))

    def total(values: Floats) -> Floats:
        sums = np.zeros(shape)
        np.add.at(sums, (rows, columns), weights * values)
        return sums

    starts_s, totals = np.full(shape[1], math.inf), total(np.ones(len(every)))
    np.minimum.at(starts_s, columns, every["start"])
    if not period:
        return _Table(starts_s, totals, total(every["mean"]) / np.maximum(totals, TINY))
    angles = math.tau / period * every["mean"]
    means = np.arctan2(total(np.sin(angles)), total(np.cos(angles))) / math.tau * period
    return _Table(starts_s, totals, means)


def _against_peers(members: dict[str, Records], period: float) -> dict[str, _Stretches]:
    """Without the members that never had a peer."""
    starts_s, weights, means = _tabulate(list(members.values()), period)
    present, typical = weights > 0, np.zeros(len(starts_s))
    present &= present.sum(axis=0) > 1
    for column in np.flatnonzero(present.any(axis=0)):
        typical[column] = median_of(means[present[:, column], column], period)
    leads = means - typical
    if period:
        leads -= period * np.rint(leads / period)
    return {
        sensor: _Stretches(starts_s[there], weight[there] / weight[there].sum(), typical[there], lead[there])
        for sensor, there, weight, lead in zip(members, present, weights, leads, strict=True)
        if there.any()
    }


def _rank(group: str, period: float, members: dict[str, Records]) -> Iterable[RankRecord]:
    records = {
        sensor: RankRecord(
            sensor=sensor,
            group=group,
            count=int(own["count"].sum()),
            windows=len(own),
            window_start=utc(own["start"].min()),
            window_end=utc(own["end"].max()),
        )
        for sensor, own in members.items()
    }
    compared = _against_peers(members, period)
    lows = np.array([members[sensor]["min"].min() for sensor in compared])
    highs = np.array([members[sensor]["max"].max() for sensor in compared])
    gaps = standing(np.array([own.lead for own in compared.values()]), lows, highs, period)[0]
    # For a ratio, each member's unit is the group's level at that member's times.
    units = np.array([abs(own.level) or math.inf for own in compared.values()])
    means = np.array([own.level + own.lead for own in compared.values()])
    ratios = standing(means / units, lows / units, highs / units, period)[1]
    for (sensor, own), gap, ratio in zip(compared.items(), gaps.tolist(), ratios.tolist(), strict=True):
        _fill(records[sensor], own, gap, ratio)
    return records.values()


def _fill(record: RankRecord, own: _Stretches, gap: float, ratio: float) -> None:
    """Where there is a ratio, a steady fault is taken to make gaps that grow with the group's level."""
    gaps, even = own.leads - (own.lead - gap), np.ones(len(own.leads))
    has_ratio = math.isfinite(ratio) and own.level != 0
    scale = np.abs(own.typical / own.level) if has_ratio else even
    onset, lasts = _onset(own.shares, gaps, scale)
    # A step that is fitted to a stretch or two would hide their scatter.
    step = onset if lasts and onset >= _LEAST_STRETCHES else 0
    margin = _margin(_residuals(own.shares, gaps, even, step))
    record.gap, record.gap_margin = _rounded(gap, DISTANCE_DIGITS), _rounded(margin, _MARGIN_DIGITS)
    if has_ratio:
        margin = _margin(_residuals(own.shares, gaps, scale, step))
        record.ratio = _rounded(ratio, RATIO_DIGITS)
        record.ratio_margin = _rounded(margin / abs(own.level), _MARGIN_DIGITS)
    if lasts and abs(gap) > margin:
        record.since = utc(own.starts_s[onset])


def _size(shares: Floats, gaps: Floats, scale: Floats) -> float:
    """The steady gap, at a scale of 1, that would give the same mean."""
    return float(shares @ gaps) / max(float(shares @ scale), TINY)


def _onset(shares: Floats, gaps: Floats, scale: Floats) -> tuple[int, bool]:
    """The stretch at which the difference began, and whether it lasts to the end.

    Each stretch votes on whether it shows half the difference, so one wild window counts as any other does.
    As in a CUSUM chart, the onset starts the run up to the end that has the largest majority. The first
    vote takes the size of the difference from all the stretches, and the second from that run.
    """
    onset = 0
    for _ in range(2):
        size = _size(shares[onset:], gaps[onset:], scale[onset:])
        votes = shares * scale * np.sign(math.copysign(1, size) * gaps - abs(size) / 2 * scale)
        onset = int(np.argmax(votes[::-1].cumsum()[::-1]))
    return onset, bool(size * (shares @ gaps) > 0 and votes[votes != 0][-_RECENT_STRETCHES:].sum() > 0)


def _residuals(shares: Floats, gaps: Floats, scale: Floats, onset: int) -> Floats:
    """Weighted, from one size before the onset and another after it. The step itself is not chance."""
    parts = slice(onset), slice(onset, None)
    fitted = [_size(shares[part], gaps[part], scale[part]) * scale[part] for part in parts]
    residuals: Floats = shares * (gaps - np.concatenate(fitted))
    return residuals


def _rounded(figure: float, digits: int) -> float | None:
    return significant(figure, digits) + 0.0 if math.isfinite(figure) else None


def _margin(errors: Floats) -> float:
    """Half the confidence interval of a weighted mean, from its weighted residuals in order of time."""
    count, squares = len(errors), float(errors @ errors)
    if count < _LEAST_STRETCHES:
        return math.inf
    worth = independent_count(count, float(errors[1:] @ errors[:-1]) / max(squares, TINY))
    freedom = max(worth - 1, 1.0)
    return float(stdtrit(freedom, (1 + _CONFIDENCE) / 2) * math.sqrt(squares * count / freedom))
