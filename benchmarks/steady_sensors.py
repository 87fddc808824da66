"""Simulated steady sensors, whose gaps do not depend on their values: `python -m benchmarks.steady_sensors`.

Each runs through one window under default settings, and is looked at several times. A record by readings must
have numpy's figures. The table counts the sensors that are ever weighed by time.
"""

import argparse
from collections import Counter

import numpy as np

from densiflow import Window
from testkit.sensors import SHAPES, autoregressive

START_S, PACE_S, READINGS, LOOKS = 1.6e9, 10.0, 2400, 8
_STEPS = np.arange(READINGS)

VALUES = {name: SHAPES[name] for name in ("normal", "lognormal", "on/off", "outliers", "coarse steps")} | {
    "wandering": lambda rng, n: autoregressive(rng, 0.99, n),
    "wandering in steps": lambda rng, n: (3 * autoregressive(rng, 0.99, n)).round(),
    "cycle": lambda rng, n: np.sin(np.arange(n) / 100) + rng.normal(0, 0.01, n),
}


def _disorder(rng):
    order = np.lexsort((_STEPS, rng.integers(0, 6, READINGS), _STEPS // 100))
    return order, 1.0 * order


def _dropouts(rng):
    left = np.flatnonzero(rng.random(READINGS) > rng.choice([0.01, 0.1, 0.3]))
    return left, 1.0 * left


RHYTHMS = {
    "disorder": _disorder,
    "jitter": lambda rng: (_STEPS, _STEPS + rng.choice([0.05, 0.2, 0.45]) * rng.uniform(-1, 1, READINGS)),
    "dropouts": _dropouts,
    "Poisson": lambda rng: (_STEPS, rng.exponential(1, READINGS).cumsum()),
}
"""Each gives the readings that arrive, in their order, and their times in paces."""


def watch(rhythm, kind, seed):
    """Whether the sensor was ever weighed by time, and whether a record by readings was wrong."""
    rng = np.random.default_rng(seed)
    places, paces = RHYTHMS[rhythm](rng)
    values, times = VALUES[kind](rng, READINGS)[places], (START_S + PACE_S * paces).round(3)
    window, by_time, wrong = Window("4h", duplicates="keep"), False, False
    for part in np.array_split(np.arange(len(values)), LOOKS):
        window.feed(values[part], times[part])
        record, seen = window.snapshot(), slice(part[-1] + 1)
        inside = values[seen][times[seen] >= record.window_start.timestamp()]
        found = record.count, record.mean, record.stddev, record.min, record.max
        exact = np.allclose(
            found, (len(inside), inside.mean(), inside.std(), inside.min(), inside.max()), 1e-9, 1e-9
        )
        by_time, wrong = (
            by_time or record.weight == "time",
            wrong or (record.weight == "readings" and not exact),
        )
    return by_time, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=10_000)
    options, counts, kinds = parser.parse_args(), Counter(), Counter()
    for seed in range(options.sensors):
        rhythm, kind = list(RHYTHMS)[seed % len(RHYTHMS)], list(VALUES)[seed // len(RHYTHMS) % len(VALUES)]
        by_time, wrong = watch(rhythm, kind, seed)
        counts.update({(rhythm, "all"): 1, (rhythm, "time"): by_time, (rhythm, "wrong"): wrong})
        kinds.update({f"{kind} with {rhythm}": by_time})
    print("rhythm    sensors  ever by time  wrong by readings")
    for rhythm in RHYTHMS:
        print(f"{rhythm:9}{counts[rhythm, 'all']:8}{counts[rhythm, 'time']:14}{counts[rhythm, 'wrong']:19}")
    print("By time:", dict(+kinds) or "none")


if __name__ == "__main__":
    main()
