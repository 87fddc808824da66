"""A density stage with a manual clock, and a sink that keeps everything."""

import numpy as np

from densiflow.models.readings import Origin, Readings, Stream
from densiflow.models.records import DensityRecord, HistoryRecord, RejectedRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.window import checkpoint
from testkit.sensors import Collected

T = 1_599_998_400.0
"""A whole hour in 2020."""
NOW = 1_800_000_000.0
DAY, YEAR = 86_400.0, 365 * 86_400.0
A, B = Origin("readings", 0), Origin("readings", 1)


def timed(seconds, **more):
    return Shape(float(seconds), True, **more)


def counted(readings, **more):
    return Shape(float(readings), False, **more)


def readings_of(streams, stream, times, values, first_offset=0):
    """A value that is a list is an uncertain reading."""
    samples = None
    if isinstance(values, list) and any(isinstance(value, list) for value in values):
        samples, values = np.array([np.size(value) for value in values]), np.hstack(values)
    offsets = first_offset + np.arange(len(times))
    return Readings(
        streams, np.array(stream, np.int64), np.array(times, float), offsets, np.array(values, float), samples
    )


class Rig(Collected):
    def __init__(self, shape=None, *, every=None, silence_s=None, budget=None, **rules):
        super().__init__()
        rules.setdefault("profiles", {"": Profile(shape or Shape(), every, silence_s=silence_s)})
        self.rules = Rules(**{"refresh_s": 10.0, **rules})
        self.budget = budget or SensorBudget(self.rules.max_sensors)
        self.stage = DensityStage(self.rules, self.budget)
        self.now, self.streams, self.sent, self.store = NOW, [], 0, {}
        self.densities, self.rejected, self.decisions, self.history = [], [], [], []

    def send(self, times, values=None, sensor="s", origin=A, quiet=False):
        """`sensor` is a name or a Stream, or a list of them with one for each reading."""
        times = np.atleast_1d(times)
        values = np.ones(len(times)) if values is None else values
        names = sensor if isinstance(sensor, list) else [sensor]
        wanted = [Stream(name, "g") if isinstance(name, str) else name for name in names]
        known = set(self.streams)
        self.streams += [stream for stream in dict.fromkeys(wanted) if stream not in known]
        numbers = {stream: number for number, stream in enumerate(self.streams)}
        stream = np.resize([numbers[one] for one in wanted], len(times))
        batch = readings_of(self.streams, stream, times, values, self.sent)
        self.stage.apply(batch, origin, self.now, self, quiet)
        self.sent += len(times)

    def wait(self, seconds, *, lag_s=0, ticks=1):
        for _ in range(ticks):
            self.now += seconds / ticks
            if any(silences := self.stage.tick(self.now, self, lag_s=lag_s)):
                self.decisions.append(silences)

    def snapshot(self, sensor="s"):
        self.stage.publish_all(self.now, self)
        return next(record for record in reversed(self.densities) if record.sensor == sensor)

    def checkpoint(self):
        changes = dict(self.stage.changes())
        self.store = {key: value for key, value in (self.store | changes).items() if value is not None}
        return changes

    def restart(self):
        """Crash, and come back from the last checkpoint."""
        self.stage.close()
        self.stage = DensityStage(self.rules, self.budget)
        self.stage.restore(self.store)

    @property
    def stored_sensors(self):
        return {key: value for key, value in self.store.items() if key.startswith(checkpoint.PREFIX)}

    @property
    def refusals(self):
        return [(record.time.timestamp(), record.reason) for record in self.rejected]

    @property
    def statuses(self):
        return [record.status for record in self.densities]

    def publish(self, record):
        kept = {DensityRecord: self.densities, HistoryRecord: self.history, RejectedRecord: self.rejected}
        kept[type(record)].append(record)
