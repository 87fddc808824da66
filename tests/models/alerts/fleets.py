"""Simulated fleets: one row of readings for each sensor, one column a second, NaN where there is none."""

import numpy as np

from densiflow.models.readings import Decoded, Readings, Stream
from densiflow.models.records import AlertRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.peers import PeerStage
from densiflow.models.stages.replay import FILES, Pipeline
from testkit.sensors import Collected

START_S = 1_600_000_000
WINDOW = 200
TIMED = Rules({"": Profile(Shape(float(WINDOW), sub_windows=5))})
COUNTED = Rules({"": Profile(Shape(float(WINDOW), timed=False, sub_windows=5))})


def healthy(sensors, windows, seed=0):
    """Unit noise around a level of each sensor's own."""
    random = np.random.default_rng(seed)
    return random.normal(size=(sensors, windows * WINDOW)) + random.uniform(10, 30, (sensors, 1))


def readings_of(values):
    columns, rows = map(np.ascontiguousarray, np.nonzero(np.isfinite(values.T)))
    streams = [Stream(f"s{row}", "plant") for row in range(len(values))]
    return Readings(streams, rows, START_S + columns * 1.0, np.arange(len(rows)), values[rows, columns])


def replay(values, rules=TIMED):
    records = []
    pipeline = Pipeline(rules, records.append)
    pipeline.feed(Decoded(readings_of(values)))
    pipeline.finish()
    return [record for record in records if isinstance(record, AlertRecord)]


def digests_of(values, rules=TIMED):
    """The closing digests, in time order."""
    sink = Collected()
    DensityStage(rules, SensorBudget(len(values))).apply(readings_of(values), FILES, START_S + 1e6, sink)
    return sorted(sink.digests, key=lambda digest: digest.time)


def drain(digests, rules=TIMED):
    """The alerts of a worker that works off these digests as a backlog, and then idles."""
    stage, sink = PeerStage(rules), Collected()
    for number, digest in enumerate(digests):
        stage.apply(digest, START_S + 1e6 + number, sink)
        stage.tick(number, sink, watermark=-np.inf)
    for second in range(40):
        stage.tick(len(digests) + second, sink, watermark=np.inf)
    return sink.records


def told(alerts):
    """What happened, without the order."""
    return sorted((alert.sensor, alert.kind, alert.state) for alert in alerts)


def windows_in(alert):
    return (alert.time.timestamp() - START_S) / WINDOW
