"""Simulated sensors for the similarity benchmarks and tests."""

import math

import numpy as np
from scipy.signal import lfilter

from densiflow.models.readings import Origin, Readings, Stream
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from testkit.digests import one_by_one


def _mix(rng, share, first, second):
    return np.where(rng.random(len(second)) < share, first, second)


SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "exponential": lambda rng, n: rng.exponential(0.5, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "on/off": lambda rng, n: _mix(rng, 0.7, rng.normal(0.2, 0.05, n), rng.normal(1500, 40, n)),
    "comb": lambda rng, n: rng.integers(0, 12, n) + rng.normal(0, 0.02, n),
    "outliers": lambda rng, n: _mix(rng, 0.002, 65535, rng.normal(20, 0.1, n)),
    "mostly zero": lambda rng, n: _mix(rng, 0.8, 0, rng.exponential(2, n)),
    "two values": lambda rng, n: _mix(rng, 0.95, 0, np.full(n, 400.0)),
    "coarse steps": lambda rng, n: rng.normal(20, 1, n).round(),
    "fine steps": lambda rng, n: rng.normal(20, 1, n).round(1),
    "finer steps": lambda rng, n: rng.normal(20, 0.4, n).round(2),
}
"""Each draws n independent readings."""

STEEP = {
    "Zipf (1.5)": lambda rng, n: rng.zipf(1.5, n),
    "beta (0.1, 0.1)": lambda rng, n: rng.beta(0.1, 0.1, n),
    "log-uniform over 18 decades": lambda rng, n: 10 ** rng.uniform(-9, 9, n),
}
"""Shapes whose mass spreads over very many orders of magnitude."""

DIFFERENT = {
    "shift of 0.1σ": lambda rng, n: rng.normal(0.1, 1, n),
    "shift of 0.5σ": lambda rng, n: rng.normal(0.5, 1, n),
    "shift of 1σ": lambda rng, n: rng.normal(1, 1, n),
    "shift of 2σ": lambda rng, n: rng.normal(2, 1, n),
    "1.5 × spread": lambda rng, n: rng.normal(0, 1.5, n),
    "4 × spread": lambda rng, n: rng.normal(0, 4, n),
    "two modes, same mean and σ": lambda rng, n: rng.choice([-0.98, 0.98], n) + rng.normal(0, 0.2, n),
}
"""To be told from the standard normal."""


def _any_shape(rng, n):
    return list(SHAPES.values())[rng.integers(len(SHAPES))](rng, n)


FLEETS = {
    "varied": lambda rng, n: rng.normal(rng.normal(20, 3), rng.uniform(0.5, 2), n),
    "near-identical": SHAPES["normal"],
    "mixed scales": lambda rng, n: _any_shape(rng, n) * 10.0 ** rng.integers(-9, 10),
    "heavy tails": SHAPES["Cauchy"],
    "outliers": lambda rng, n: _mix(rng, 0.001, rng.uniform(-1e5, 1e5, n), rng.normal(20, 0.1, n)),
    "large offsets": lambda rng, n: rng.normal(rng.choice([-1e9, 0, 1e9]), 0.001, n),
    "quantised": SHAPES["fine steps"],
    "angles": lambda rng, n: rng.normal(rng.uniform(0, 360), rng.uniform(2, 60), n) % 360,
    "uniform angles": lambda rng, n: rng.uniform(0, 360, n),
}
"""Each draws the n readings of one member. Fleets named for angles have a period of 360."""


def autoregressive(rng, correlation, readings):
    """A stationary AR(1) series of variance 1."""
    noise = rng.normal(size=readings) * math.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, zi=[correlation * rng.normal()])[0]


def fleet(name, sensors, readings, seed=0):
    rng = np.random.default_rng(seed)
    series = (FLEETS[name](rng, readings) for _ in range(sensors))
    return snapshots(series, readings, period=360.0 if "angles" in name else None)


class Collected:
    """A sink that keeps everything."""

    def __init__(self):
        self.records, self.digests, self.left, self.tombstones = [], [], [], []

    def publish(self, record):
        self.records.append(record)

    def publish_all(self, records):
        for record in records:
            self.publish(record)

    def snapshots(self, records, digests):
        self.publish_all(records)
        self.digests += one_by_one(digests)

    def leave(self, group, sensor, forgotten):
        self.left.append((group, sensor, forgotten))

    def tombstone(self, output, sensor):
        self.tombstones.append((output, sensor))


def snapshots(series, window, **shape):
    """Run each series through a count window, as sensors 00000, 00001 and so on. 2-D series are uncertain."""
    profile = Profile(Shape(float(window), timed=False, **shape), every=1e15, alerts=False)
    stage, sink = DensityStage(Rules({"": profile}), SensorBudget(10**6)), Collected()
    fed = 0
    for number, values in enumerate(series):
        n = len(values)
        samples = np.full(n, values.shape[1]) if np.ndim(values) == 2 else None
        columns = np.zeros(n, np.int64), np.zeros(n), fed + np.arange(n), np.ravel(values).astype(float)
        stage.apply(
            Readings([Stream(f"{number:05}", "fleet")], *columns, samples), Origin("fleet"), 0.0, sink
        )
        fed += n
    stage.publish_all(math.inf, sink)
    return sink
