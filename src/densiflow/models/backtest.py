"""Alerts scored against known faults, by event.

A fault is caught if an alert of one of its sensors starts in it, or soon after. Any other alert is false.
Since an alert that never ends would cost only one false alert, the time in alert is measured too.

Times are epoch seconds, and the constants are in sub-windows of the sensor concerned.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.patterns import matching
from densiflow.models.records import AlertRecord

SAME_EVENT = 5
"""Faults of one pattern, or false alerts of one asset, that are no further apart count once."""
DELAY = 4
"""An alert still catches a fault if it starts this long after the fault's end."""
RECOVERY = 10
"""For this long after a fault, a sensor's time does not count as healthy."""

State = Literal["caught", "missed", "no_sensor", "outside", "unscored"]


class Alert(NamedTuple):
    start: float
    end: float
    """Infinite if it never resolved."""
    sensor: str
    silent: bool = False
    """A `silent` alert can catch a fault, but is never false and adds no time in alert."""


class Fault(NamedTuple):
    sensor: str
    """A name or a pattern."""
    start: float
    end: float


class Observed(NamedTuple):
    """A sensor, from its first reading to its last."""

    first: float
    last: float
    sub_window_s: float
    asset: Hashable


class Outcome(NamedTuple):
    fault: Fault
    state: State
    """Only `caught` and `missed` are scored. Otherwise no sensor matches the fault, or it lies outside the
    input's period, or it ends before scoring begins."""
    alert: Alert | None = None
    """The first that caught it."""


@dataclass(frozen=True)
class Score:
    """Scores of several recordings add up: `sum(scores, Score())`."""

    faults: int = 0
    caught: int = 0
    false: int = 0
    firing_s: float = 0.0
    """The part of `healthy_s` in which an alert was firing."""
    healthy_s: float = 0.0
    """The sensors' time outside faults, summed over the sensors."""

    def __add__(self, other: "Score") -> "Score":
        return Score(*map(add, vars(self).values(), vars(other).values()))

    @property
    def missed(self) -> int:
        return self.faults - self.caught

    @property
    def f1(self) -> float:
        """NaN without a fault."""
        return 2 * self.caught / (self.faults + self.caught + self.false) if self.faults else math.nan

    @property
    def in_alert(self) -> float:
        """NaN without any healthy time."""
        return self.firing_s / self.healthy_s if self.healthy_s else math.nan


class Backtest(NamedTuple):
    score: Score
    outcomes: list[Outcome]
    """In order of time. Faults that count as one have one outcome, which spans them."""
    false_alerts: list[Alert]
    """The first of each run that counts once."""


def alerts_of(records: Iterable[AlertRecord]) -> list[Alert]:
    """Each sensor's records must come in their order. An alert that fires again, as when it becomes
    critical, is still one alert."""
    ended: list[Alert] = []
    firing: dict[tuple[str, str, str], Alert] = {}
    for record in records:
        key, time = (record.sensor, record.group, record.kind), record.time.timestamp()
        if record.state == "firing":
            firing.setdefault(key, Alert(time, math.inf, record.sensor, record.kind == "silent"))
        elif key in firing:
            ended.append(firing.pop(key)._replace(end=time))
    return [*ended, *firing.values()]


def backtest(
    alerts: Iterable[tuple[float, float, str] | Alert],
    faults: Iterable[tuple[str, float, float]],
    sensors: Mapping[str, tuple[float, float, float, Hashable]],
    scored_from: float = -math.inf,
) -> Backtest:
    """Takes plain tuples with the fields of Alert, Fault and Observed. `sensors` has every alert's sensor.

    An alert that starts before `scored_from` neither catches nor is false, but its time after that counts.
    """
    numbers = {name: number for number, name in enumerate(sensors)}
    first, last, step = np.array([one[:3] for one in sensors.values()], float).reshape(-1, 3).T
    ordered = sorted(Alert(*alert) for alert in alerts)
    start, end = np.array([alert[:2] for alert in ordered], float).reshape(-1, 2).T
    owner = np.array([numbers[alert.sensor] for alert in ordered], np.int64)
    counts = np.array([not alert.silent for alert in ordered], bool)
    is_false, period = counts & (start >= scored_from), (first.min(initial=np.inf), last.max(initial=-np.inf))

    outcomes: list[Outcome] = []
    excused: list[_Spans] = []
    for pattern, own in _by_pattern(faults).items():
        members = np.array([numbers[name] for name in matching(pattern, numbers)], np.int64)
        if not len(members):
            outcomes += (Outcome(fault, "no_sensor") for fault in own)
            continue
        outcomes += (Outcome(fault, "outside") for fault in own if not _overlaps(fault, *period))
        inside = (fault for fault in own if _overlaps(fault, *period))
        candidates = np.flatnonzero(np.isin(owner, members) & (start >= scored_from))
        onset, delay = start[candidates], DELAY * step[owner[candidates]]
        for fault in _joined(inside, SAME_EVENT * step[members].max()):
            if fault.end < scored_from:
                outcomes.append(Outcome(fault, "unscored"))
                continue
            hits = candidates[(fault.start <= onset) & (onset <= fault.end + delay)]
            is_false[hits] = False
            outcomes.append(
                Outcome(fault, "caught", ordered[hits[0]]) if len(hits) else Outcome(fault, "missed")
            )
            recovered = fault.end + RECOVERY * step[members]
            excused.append(_Spans(members, np.full(len(members), fault.start), recovered))

    false = _first_of_runs((ordered[at] for at in np.flatnonzero(is_false).tolist()), sensors)
    firing = _Spans(owner[counts], start[counts], end[counts])
    firing_s, healthy_s = _healthy_time(firing, excused, np.clip(scored_from, first, last), last)
    states = [outcome.state for outcome in outcomes]
    caught = states.count("caught")
    score = Score(caught + states.count("missed"), caught, len(false), firing_s, healthy_s)
    return Backtest(score, sorted(outcomes, key=lambda outcome: outcome.fault.start), false)


def _by_pattern(faults: Iterable[tuple[str, float, float]]) -> dict[str, list[Fault]]:
    """Each pattern's faults, in order of time."""
    found = defaultdict(list)
    for fault in sorted(map(Fault._make, faults)):
        found[fault.sensor].append(fault)
    return found


def _overlaps(fault: Fault, first: float, last: float) -> bool:
    return first <= fault.end and fault.start <= last


def _joined(faults: Iterable[Fault], gap_s: float) -> list[Fault]:
    joined: list[Fault] = []
    for fault in faults:
        if joined and fault.start <= joined[-1].end + gap_s:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, fault.end))
        else:
            joined.append(fault)
    return joined


def _first_of_runs(
    alerts: Iterable[Alert], sensors: Mapping[str, tuple[float, float, float, Hashable]]
) -> list[Alert]:
    firsts: list[Alert] = []
    latest: dict[Hashable, float] = {}
    for alert in alerts:
        _, _, sub_window_s, asset = sensors[alert.sensor]
        if alert.start - latest.get(asset, -math.inf) > SAME_EVENT * sub_window_s:
            firsts.append(alert)
        latest[asset] = alert.start
    return firsts


class _Spans(NamedTuple):
    sensor: Ints
    start: Floats
    end: Floats


def _healthy_time(firing: _Spans, excused: list[_Spans], first: Floats, last: Floats) -> tuple[float, float]:
    """The seconds outside the `excused` spans in which an alert is firing, and all of them.

    It sweeps over the ends of all spans, sensor after sensor, and counts how many of each kind are open.
    """
    observed = _Spans(np.arange(len(first)), first, last)
    sensor, start, end = map(np.concatenate, zip(observed, firing, *excused, strict=True))
    sizes = [len(first), len(firing.sensor), len(sensor) - len(first) - len(firing.sensor)]
    opens = np.eye(3, dtype=np.int32).repeat(sizes, axis=0)
    owner = np.tile(sensor, 2)
    time = np.concatenate([start, np.maximum(start, end)]).clip(first[owner], last[owner])
    order = np.lexsort((time, owner))
    is_observed, is_firing, is_excused = (np.concatenate([opens, -opens])[order].cumsum(axis=0)[:-1] > 0).T
    healthy_s = np.diff(time[order]) * (is_observed & ~is_excused)
    return float(healthy_s[is_firing].sum()), float(healthy_s.sum())
