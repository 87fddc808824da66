"""Both tables' checkpoints in format 3. `python -m tests.upgrade.test_format_3` writes the file.

The file stands for what users have stored. If a change breaks these tests, it needs a migration.
"""

import lzma
from pathlib import Path

import msgspec
import numpy as np
import pytest

from densiflow.models.stages.peers import PeerStage
from testkit.sensors import Collected
from tests.models.alerts.fleets import told
from tests.models.stages.test_peers import RULES, fed, halfway, published, story
from tests.models.window.rig import Rig, T

FILE = Path(__file__).with_name("format-3.msgpack.xz")
STORED = 3000
"""Seconds of readings."""
PACES = {"slow": 60.0, "fast": 0.5}
"""Sub-windows keep the readings of the first, and quadruples of the second."""


def readings(sensor):
    """For most of an hour. numpy keeps the stream of `RandomState` as it is."""
    seconds = np.arange(0, 3400, PACES[sensor])
    return seconds, np.random.RandomState(3).normal(20, 1, len(seconds))


def send(rig, stored):
    for sensor in PACES:
        seconds, values = readings(sensor)
        chosen = (seconds < STORED) == stored
        rig.send(T + seconds[chosen], values[chosen], sensor)


@pytest.fixture(scope="module")
def tables():
    return msgspec.msgpack.decode(lzma.decompress(FILE.read_bytes()))


def test_windows_go_on(tables):
    rig = Rig()
    rig.stage.restore(tables["density"])
    send(rig, stored=False)
    for sensor in PACES:
        values, record = readings(sensor)[1], rig.snapshot(sensor)
        assert (record.total, record.count) == (len(values), len(values))
        assert (record.mean, record.stddev) == pytest.approx((values.mean(), values.std()))
        assert record.quantiles["0.5"] == pytest.approx(np.median(values), abs=0.02)


def test_alerts_stay_firing_and_then_resolve(tables):
    stage, sink = PeerStage(RULES), Collected()
    stage.restore(tables["similarity"])
    firing = [("s0", "plant", "drift"), ("s0", "plant", "peer"), ("s1", "plant", "stuck")]
    assert (sorted(stage.firing()), len(published(stage, 0))) == (firing, 4)
    for digest in story()[len(halfway()) :]:
        stage.apply(digest, 0, sink)
    stage.settle("plant", sink)
    assert sorted(told(sink.records)) == [(sensor, kind, "resolved") for sensor, _, kind in firing]


if __name__ == "__main__":
    send(first := Rig(), stored=True)
    checkpoints = {"density": first.checkpoint(), "similarity": dict(fed(halfway())[0].changes())}
    FILE.write_bytes(lzma.compress(msgspec.msgpack.encode(checkpoints)))
