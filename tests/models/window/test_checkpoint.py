"""Stored state: its size, what a checkpoint rewrites, and what is refused."""

from dataclasses import replace

import numpy as np
import pytest

from densiflow.errors import IncompatibleStateError
from densiflow.models.readings import Origin, Stream
from densiflow.models.rules import Profile, Shape
from tests.models.window.rig import DAY, Rig, T, counted, timed


def z(count):
    return np.random.default_rng(0).normal(size=count)


def size_of(rig):
    rig.checkpoint()
    return sum(len(key) + len(value) for key, value in rig.stored_sensors.items())


def test_state_is_small_and_does_not_grow_with_the_window():
    sizes = set()
    for window in (10_000, 100_000, 1_000_000):
        rig, count = Rig(counted(window)), window * 6 // 5 + 255
        rig.send(np.full(count, T), z(count), quiet=True)
        sizes.add(size_of(rig))
    assert max(sizes) == min(sizes) <= 16_000


@pytest.mark.parametrize("last", [[0.5] * 255, [z(169).tolist()]], ids=["plain", "uncertain"])
@pytest.mark.parametrize(
    ("weight", "history_s", "most_bytes"), [("readings", None, 16_500), ("time", DAY, 43_000)]
)
def test_the_fullest_state_is_bounded(last, weight, history_s, most_bytes):
    rig = Rig(profiles={"": Profile(weight=weight)}, history_s=history_s)
    for part in range(400):
        rig.send(T + 100 * part + np.arange(100), z(100), origin=Origin("readings", part % 50), quiet=True)
    rig.send([T + 40_000] * len(last), last, quiet=True)
    assert size_of(rig) <= most_bytes


@pytest.mark.parametrize(("readings", "most_bytes"), [(4, 1200), (60, 1900), (360, 4300)])
def test_state_is_in_proportion_to_what_a_window_holds(readings, most_bytes):
    rig = Rig()
    rig.send(T + np.arange(6000) * 0.6, z(6000), quiet=True)
    steps = np.arange(3 * readings)
    rig.send(T + 3600 + steps * 3600 / readings, z(len(steps)), quiet=True)
    assert size_of(rig) <= most_bytes


def test_a_checkpoint_rewrites_only_the_sensors_that_changed():
    rig = Rig(counted(10_000))
    rig.send(np.full(40_200, T), z(40_200), sensor=["busy", "idle"], quiet=True)
    rig.checkpoint()
    assert len(rig.stored_sensors) == 2
    assert (rig.checkpoint(), rig.stage.unsaved_bytes) == ({}, 0)
    rig.send(np.full(300, T), z(300), sensor="busy")
    expected = rig.stage.unsaved_bytes
    ((key, value),) = rig.checkpoint().items()
    assert (key, len(value)) == (b"sbusy", pytest.approx(expected, rel=0.05))


def test_many_sensors_survive_the_growth_of_their_table():
    rig, names = Rig(), [f"sensor-{number}" for number in range(300)]
    for turn in range(3):
        rig.send([T + turn] * 300, np.arange(300) + turn, names)
    rig.checkpoint()
    rig.restart()
    rig.stage.publish_all(rig.now, rig)
    assert {record.sensor: record.mean for record in rig.densities} == {n: i + 1 for i, n in enumerate(names)}
    assert rig.budget.used == 300


def stored(shape):
    rig = Rig(shape)
    rig.send(T + np.arange(5000), z(5000), quiet=True)
    rig.checkpoint()
    return rig.store


@pytest.mark.parametrize(
    ("shape", "named"),
    [
        (timed(600), r"--window 3600s \(now 600s\)"),
        (counted(3600), r"--window 3600s \(now 3600\)"),
        (replace(Shape(), sub_windows=10), r"--sub-windows 20 \(now 10\)"),
        (replace(Shape(), estimator="single"), r"--estimator clustered \(now single\)"),
        (replace(Shape(), period=360.0), r"period none \(now 360\)"),
    ],
)
def test_state_of_another_shape_is_refused_with_the_step_to_take(shape, named):
    with pytest.raises(
        IncompatibleStateError, match=f"with {named}. Restore the old setting; .*--carry-over; .* --app"
    ):
        Rig(shape).stage.restore(stored(Shape()))


def test_another_cadence_carries_the_state_over():
    rig = Rig(every=60)
    rig.stage.restore(stored(Shape()) | {b"\0guard": b"not the stage's"})
    rig.send(T + 5000 + np.arange(120))
    assert [record.total for record in rig.densities] == [5040, 5100]


def test_an_unknown_format_and_damage_are_refused():
    key, store = b"ss", stored(Shape())
    with pytest.raises(IncompatibleStateError, match=r"format 4, .* --app"):
        Rig().stage.restore(store | {key: b"\4" + store[key][1:]})
    with pytest.raises(IncompatibleStateError, match="damaged"):
        Rig().stage.restore(store | {key: store[key][:-10]})


@pytest.mark.parametrize(("shape", "count"), [(Shape(), 3561), (timed(60), 1)])
def test_a_new_profile_is_taken_on_and_keeps_the_stored_window_if_that_fits(shape, count):
    rig = Rig(profiles={"": Profile(), "new": Profile(shape, silence_s=5)})
    rig.stage.restore(stored(Shape()))
    rig.send(T + 5000, sensor=Stream("s", "g", profile="new"))
    rig.wait(6)
    record = rig.snapshot()
    assert (record.total, record.count, record.status, rig.left) == (5001, count, "stale", [])
