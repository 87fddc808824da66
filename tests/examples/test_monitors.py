"""The two examples of a Monitor, on real Kafka, against `replay`."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import densiflow
from testkit.topics import create_topic, records, send
from testkit.workers import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"
VALUES = np.random.default_rng(0).normal(20, 1, (600, 4)).round(3)
VALUES[400:, 3] += 15
ROWS = [
    {"sensor": f"p{i}", "time": 1_767_225_600 + 5 * step, "value": value}
    for step, values in enumerate(VALUES.tolist())
    for i, value in enumerate(values)
]


@pytest.fixture(scope="module")
def expected():
    alerts = densiflow.replay(pd.DataFrame(ROWS), "10m").alerts
    assert set(alerts["sensor"]) == {"p3"}
    return alerts


@contextmanager
def running(name, *arguments, **options):
    with subprocess.Popen([sys.executable, EXAMPLES / name, *arguments], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_consumer_goes_on_after_a_crash_with_what_it_had_learnt(broker, unique, tmp_path, expected):
    create_topic(broker, topic := unique("in"), 1)
    state = tmp_path / "monitor.pickle"
    command = [
        "monitor_consumer.py",
        "--broker",
        broker,
        "--topic",
        topic,
        "--window",
        "10m",
        "--state",
        state,
    ]
    send(broker, topic, [*ROWS[:1500], b"junk"])
    with running(*command, "--save-every", "0"):
        wait_for(lambda: state.exists() and pickle.loads(state.read_bytes())[1] == {0: 1501})
    send(broker, topic, ROWS[1500:])
    with running(*command, stdout=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(len(expected))]
    assert lines == [f"p3: {one.kind} {one.state}. {one.reason}\n" for one in expected.itertuples()]


def test_the_faust_app_sends_the_alerts_on(broker, unique, tmp_path, expected):
    create_topic(broker, topic := unique("in"), 1)
    create_topic(broker, f"{topic}-alerts", 1)
    send(broker, topic, ROWS)
    env = os.environ | {"BROKER": broker, "TOPIC": topic, "WINDOW": "10m"}

    def sent():
        assert process.poll() is None
        return len(found := records(broker, f"{topic}-alerts")) >= len(expected) and found

    with running("monitor_faust.py", "worker", "--without-web", env=env, cwd=tmp_path) as process:
        found = wait_for(sent)
    assert [(one["id"], one["reason"]) for one in found] == list(
        zip(expected.id, expected.reason, strict=True)
    )
