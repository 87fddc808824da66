"""Recordings whose windows have been worked out once, so that the alerts can judge them again and again."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.engine import AlertEngine
from densiflow.models.readings import Readings, Stream
from densiflow.models.records import AlertRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.replay import FILES
from densiflow.models.stages.sink import Discard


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
    """`values` has a row for each time, a column for each sensor, and NaN where there is no reading."""

    def __init__(self, times, values, groups: Sequence[object], shape: Shape):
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
        """Those of `replay`, `silent` aside. A sensor's name is the number of its column."""
        engine, sink, profile = AlertEngine(constants=constants), _Alerts(), Profile(self.shape, **settings)
        for row, group in enumerate(self.groups):
            engine.enrol(row, str(row), group, profile, 0.0, sink)
        engine.observe(*self._digests, np.zeros((0, 3)), 0.0, sink)
        for group in dict.fromkeys(self.groups):
            engine.settle(group, sink, for_good=True)
        return sink.records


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

    def trial(self) -> Trial:
        groups = [0] * len(self.sensors) if self.peers else range(len(self.sensors))
        return Trial(self.times, self.values, groups, Shape(self.window_s))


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
