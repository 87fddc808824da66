"""State stored in format 1 still opens whole.

state-1.json maps keys to base64 values. It is the checkpoint after `first_part`, and is never written again:
a new format gets a file of its own.
"""

from pathlib import Path

import msgspec
import numpy as np
import pytest

from densiflow.models.density.distribution import Density
from densiflow.models.migrations import upgrade_sensors
from densiflow.models.readings import Stream
from densiflow.models.rules import Profile
from tests.models.window.rig import DAY, A, B, Rig, T, counted, timed

PROFILES = {
    "": Profile(timed(400, sub_windows=4), duplicates="keep"),  # as the release that wrote it did
    "single": Profile(counted(400, sub_windows=4, estimator="single"), duplicates="keep"),
    "angles": Profile(timed(400, sub_windows=2, period=360.0)),
}
PUMP, FAN, VANE = (
    Stream("pump", "g"),
    Stream("fan", "h", True, "single"),
    Stream("vane", "g", False, "angles"),
)


def wave(start, stop):
    steps = np.arange(start, stop)
    return T + steps, 10 * np.sin(steps) + steps / 100


def first_part(rig):
    """Leaves history, a tagged buffer, two clocks, a moved sensor, a held reading and a stale sensor."""
    rig.send(*wave(0, 3), Stream("fan", "g"))
    rig.send(*wave(0, 950), VANE)
    rig.wait(DAY)
    rig.send(*wave(0, 950), FAN)
    rig.send(*wave(0, 950), PUMP, A)
    rig.send([T + 5, T + 700], [4.0, [1.0, 2.0, 6.0]], PUMP, B)
    rig.send(T + DAY, [7.0], Stream("new", "g"))


def second_part(rig):
    rig.send(T + 100, [0.0], PUMP, A)
    rig.send(T + DAY + 1, [9.0], Stream("new", "g"))
    for stream in (PUMP, FAN, VANE):
        rig.send(*wave(950, 1120), stream)


def assert_alike(restored, steady, totals):
    for name, total in totals.items():
        got, wanted = restored.snapshot(name), steady.snapshot(name)
        assert (got.total, got.group, got.time, got.status) == (
            total,
            wanted.group,
            wanted.time,
            wanted.status,
        )
        for field in ("count", "mean", "stddev", "min", "max"):
            assert getattr(got, field) == pytest.approx(getattr(wanted, field))
        points = np.linspace(got.min, got.max, 30)
        cdfs = [Density.from_record(record).cdf(points) for record in (got, wanted)]
        assert cdfs[0] == pytest.approx(cdfs[1], abs=0.03)


def test_it_carries_on_like_a_stage_that_never_stopped():
    stored = msgspec.json.decode(Path(__file__).with_name("state-1.json").read_bytes(), type=dict[str, bytes])
    restored, steady = Rig(profiles=PROFILES), Rig(profiles=PROFILES)
    restored.store = {key.encode(): value for key, value in stored.items()}
    upgrade_sensors(restored.store)
    assert {value[0] for value in restored.stored_sensors.values()} == {3}
    assert len(restored.store) == len(restored.stored_sensors) + 1  # the layout
    restored.restart()
    first_part(steady)
    assert_alike(restored, steady, {"fan": 953, "vane": 950, "pump": 952, "new": 1})
    assert restored.snapshot("vane").status == "stale"
    second_part(restored)
    second_part(steady)
    assert_alike(restored, steady, {"fan": 1123, "vane": 1120, "pump": 1122, "new": 2})
    assert restored.refusals == [(T + 100, "late")]
