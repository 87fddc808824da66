"""A replay's backtest: what it notes of the readings, and its result in words."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from densiflow.models.assets import asset_of
from densiflow.models.backtest import Backtest, Fault, Observed, Score, State, alerts_of, backtest
from densiflow.models.readings import Readings, Stream
from densiflow.models.records import AlertRecord, utc
from densiflow.models.rules import Rules

_WHY_UNSCORED: dict[State, str] = {
    "no_sensor": "no sensor matches",
    "outside": "outside the input's period",
    "unscored": "before the baseline's end",
}


class Backtester:
    """It is given every batch of one recording, which all have the same list of streams."""

    def __init__(self, faults: Sequence[Fault], rules: Rules, baseline_to_s: float) -> None:
        """Scoring begins at `baseline_to_s`, unless that is infinite."""
        self._faults, self._rules = faults, rules
        self._scored_from = baseline_to_s if math.isfinite(baseline_to_s) else -math.inf
        self._streams: Sequence[Stream] = ()
        self._first, self._last, self._count = np.empty(0), np.empty(0), np.empty(0)

    def add(self, readings: Readings) -> None:
        self._streams = readings.streams
        if new := len(self._streams) - len(self._count):
            self._first = np.append(self._first, np.full(new, np.inf))
            self._last = np.append(self._last, np.full(new, -np.inf))
            self._count = np.append(self._count, np.zeros(new))
        np.minimum.at(self._first, readings.stream, readings.time)
        np.maximum.at(self._last, readings.stream, readings.time)
        np.add.at(self._count, readings.stream, 1.0)

    def result(self, alerts: Iterable[AlertRecord]) -> Backtest:
        return backtest(alerts_of(alerts), self._faults, self._sensors(), self._scored_from)

    def _sensors(self) -> dict[str, Observed]:
        """A sensor with several streams has the profile and the asset of its last. A sub-window of a count
        window lasts as long as that many of the sensor's readings take on average."""
        sensors: dict[str, Observed] = {}
        counts: dict[str, float] = {}
        for at in filter(self._count.__getitem__, self._last.argsort().tolist()):
            stream, first, last = self._streams[at], float(self._first[at]), float(self._last[at])
            name, shape = stream.sensor, self._rules.profile(stream.profile).shape
            first = min(first, sensors[name].first) if name in sensors else first
            counts[name] = counts.get(name, 0) + float(self._count[at])
            step_s = shape.step if shape.timed else shape.step * (last - first) / max(counts[name] - 1, 1)
            sensors[name] = Observed(first, last, step_s, asset_of(name, stream.group, stream.tags))
        return sensors


def score_text(score: Score) -> str:
    parts = [f"{score.caught:,} of {score.faults:,} caught, {score.missed:,} missed, {score.false:,} false"]
    if score.faults:
        parts.append(f"F1 {score.f1:.2f}")
    if score.healthy_s:
        parts.append(f"in alert {score.in_alert:.1%} of the time outside faults")
    return "; ".join(parts)


def fault_text(fault: Fault) -> str:
    return f"{fault.sensor}, {utc(fault.start):%Y-%m-%d %H:%M:%S} to {utc(fault.end):%Y-%m-%d %H:%M:%S} UTC"


def unscored_lines(result: Backtest) -> list[str]:
    """Mistakes in the table come first."""
    return [
        f"Not scored ({why}): {fault_text(outcome.fault)}"
        for state, why in _WHY_UNSCORED.items()
        for outcome in result.outcomes
        if outcome.state == state
    ]
