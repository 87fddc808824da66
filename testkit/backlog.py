"""A simulated backlog in a real topic, and whether workers make of it what `replay` does."""

import time
from datetime import datetime

import numpy as np
import pandas as pd

import densiflow
from testkit.topics import create_topic, records, send

PARTITIONS, PACE_S, HOUR_S = 12, 60, 3600
_BATCH = 7
"""Messages in a row that a producer with no key sends to one partition."""


def simulate(sensors, days, seed=0):
    """A reading a minute up to the last whole hour, in groups of ten. Some sensors spike, and one steps."""
    random, steps = np.random.default_rng(seed), days * 86_400 // PACE_S
    times = int(time.time()) // HOUR_S * HOUR_S - PACE_S * np.arange(steps)[::-1]
    values = 20 + 5 * np.sin(2 * np.pi * times / 86_400)[:, None] + random.normal(size=(steps, sensors))
    values[random.integers(steps // 2, steps - 200, 5), np.arange(5)] += 60
    values[-steps // 4 :, 7] += 8
    numbers = np.tile(np.arange(sensors), steps)
    names = {
        "sensor": pd.Categorical.from_codes(numbers, [f"s{number}" for number in range(sensors)]),
        "group": pd.Categorical.from_codes(numbers // 10, [f"g{number}" for number in range(sensors)]),
    }
    return pd.DataFrame(names | {"time": times.repeat(sensors), "value": values.ravel().round(3)})


def write(broker, topic, frame, keyed):
    create_topic(broker, topic, PARTITIONS)
    batches = np.random.default_rng(1).integers(PARTITIONS, size=len(frame))[np.arange(len(frame)) // _BATCH]
    for partition, part in frame.groupby(frame.sensor.cat.codes % PARTITIONS if keyed else batches):
        lines = part.to_json(orient="records", lines=True).encode().splitlines()
        keys = part.sensor if keyed else [None] * len(part)
        send(broker, topic, zip(keys, lines, strict=True), int(partition))


def expected_of(frame):
    """`replay` also writes the windows that are still filling, and judges silence by event time."""
    results = densiflow.replay(frame)
    history = results.history[results.history.window_end.map(_seconds) <= frame.time.max()]
    return _summary(history.to_dict("records"), results.alerts.to_dict("records"))


def differences(broker, app, expected):
    """The windows and alerts that only one of the two has."""
    return _summary(records(broker, f"{app}.history"), records(broker, f"{app}.alerts")) ^ expected


def _summary(history, alerts):
    last = {(one["sensor"], _seconds(one["window_end"])): one for one in history}
    windows = {(*key, one["count"], round(one["mean"], 9), one["max"]) for key, one in last.items()}
    judged = (one for one in alerts if one["kind"] != "silent")
    return windows | {(one["sensor"], _seconds(one["time"]), one["kind"], one["state"]) for one in judged}


def _seconds(moment):
    return (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).timestamp()
