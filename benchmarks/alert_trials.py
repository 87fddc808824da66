"""Recordings whose windows have been worked out once, so that the alerts can judge them again and again."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.engine import AlertEngine
from densiflow.models.backtest import SAME_EVENT, Score, alerts_of, backtest
from densiflow.models.readings import Readings, Stream
from densiflow.models.records import AlertRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.replay import FILES
from densiflow.models.stages.sink import Discard

YEAR_S = 365.25 * 86_400


class _Digests(Discard):
    def __init__(self):
        self.parts = []

    def snapshots(self, records, digests):
        self.parts.append((np.array(digests.sensors, np.int64), digests.rows, digests.evidence))


class _Alerts(Discard):
    def __init__(self):
        self.records = []

    def publish(self, record):
        self.records.append(record)


class Trial:
    """`values` has a row for each time, a column for each sensor, and NaN where there is no reading.

    A sensor's name is the number of its column. `faults` are patterns of those, each with a start and an end.
    """

    def __init__(self, times, values, groups: Sequence[object], shape: Shape, faults=(), scored_from=-np.inf):
        self.faults, self.scored_from = list(faults), scored_from
        self.sensor_years = len(groups) * (times[-1] - times[0]) / YEAR_S
        self._observed = {str(n): (times[0], times[-1], shape.step, "") for n in range(len(groups))}
        self.shape, self.groups, sink = shape, list(map(str, groups)), _Digests()
        at, sensors = map(np.ascontiguousarray, np.nonzero(np.isfinite(values)))
        streams = [Stream(str(sensor), group) for sensor, group in enumerate(self.groups)]
        readings = Readings(
            streams, sensors, times[at].astype(float), np.arange(len(at)), values[at, sensors]
        )
        stage = DensityStage(Rules({"": Profile(shape)}), SensorBudget(len(streams)))
        stage.apply(readings, FILES, float(times.max()), sink)
        self._digests = [np.concatenate(part) for part in zip(*sink.parts, strict=True)]

    def alerts(self, constants: Constants, **settings) -> list[AlertRecord]:
        """Those of `replay`, `silent` aside."""
        engine, sink, profile = AlertEngine(constants=constants), _Alerts(), Profile(self.shape, **settings)
        for row, group in enumerate(self.groups):
            engine.enrol(row, str(row), group, profile, 0.0, sink)
        engine.observe(*self._digests, np.zeros((0, 3)), 0.0, sink)
        for group in dict.fromkeys(self.groups):
            engine.settle(group, sink, for_good=True)
        return sink.records

    def score(self, constants: Constants, **settings) -> Score:
        """As `replay --truth` gives it."""
        alerts = alerts_of(self.alerts(constants, **settings))
        return backtest(alerts, self.faults, self._observed, self.scored_from).score

    def rate(self, constants: Constants, **settings) -> float:
        """Alerts a sensor-year."""
        return sum(one.state == "firing" for one in self.alerts(constants, **settings)) / self.sensor_years


@dataclass
class Recording:
    """Of the corpus. `labels` says of each time whether there is a fault."""

    name: str
    sensors: list[str]
    times: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    scored_from: float
    window_s: float
    peers: bool

    def trial(self, faults=None) -> Trial:
        """Labels say when a fault was, but not in which sensor. Those of the first window are left out."""
        shape, times = Shape(self.window_s), self.times[self.labels]
        gap_s = max(SAME_EVENT * shape.step, 2 * np.median(np.diff(self.times)))
        runs = np.split(times, 1 + np.flatnonzero(np.diff(times) > gap_s))
        labelled = [
            ("*", run[0], run[-1]) for run in runs if len(run) and run[-1] >= self.times[0] + shape.size
        ]
        groups = [0] * len(self.sensors) if self.peers else range(len(self.sensors))
        return Trial(self.times, self.values, groups, shape, faults or labelled, self.scored_from)


def recordings(source: Path) -> Iterator[Recording]:
    """A source is a folder with `meta.json`, and a Parquet file of `time`, `label` and sensors for each."""
    meta = json.loads((source / "meta.json").read_text())
    for name, about in meta["recordings"].items():
        table = duckdb.read_parquet(str(source / f"{name}.parquet")).fetchnumpy()
        sensors = [column for column in table if column != "time" and not column.startswith("label")]
        values = np.column_stack([np.ma.filled(table[sensor].astype(float), np.nan) for sensor in sensors])
        times = table["time"].astype(float)
        yield Recording(
            name, sensors, times, values, table["label"] > 0, times[about["train_rows"]],
            float(meta["window_s"]), meta["kind"] == "peers",
        )  # fmt: skip
