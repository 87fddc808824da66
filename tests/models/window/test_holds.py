"""Sensors that report on change are weighed by time, and steady ones are not."""

import numpy as np
import pytest

from densiflow.models.density.distribution import Density
from densiflow.models.rules import Profile, Shape
from testkit.reporting import cdf_error, deadband, held, unreliable
from testkit.sensors import SHAPES, autoregressive
from tests.models.window.rig import DAY, Rig, T, counted, timed


def rig_with(shape=None, every=None, **profile):
    return Rig(profiles={"": Profile(shape or Shape(), every, **profile)}, history_s=30 * DAY)


def door(seed=0, visits=60, closed_s=2000):
    random = np.random.default_rng(seed)
    gaps = np.column_stack([random.exponential(closed_s, visits), random.exponential(200, visits)])
    return gaps.ravel().cumsum(), 1.0 - np.arange(2 * visits) % 2


def mean_over(times, values, start, end):
    """Of the step function, from its first value on."""
    return np.average(values, weights=np.diff(np.append(times, np.inf).clip(start, end)))


def bounds(record):
    return record.window_start.timestamp() - T, record.window_end.timestamp() - T


@pytest.mark.parametrize("every", [None, 500, 7200])
@pytest.mark.parametrize("pace_s", [1, 300, 9000])
def test_each_record_is_the_step_function_over_its_window(every, pace_s):
    random, rig = np.random.default_rng(0), rig_with(every=every, weight="time")
    times = 100 + random.exponential(pace_s, 60 + 9000 // pace_s).cumsum()
    values = random.normal(size=len(times))
    rig.send(T + times, values)
    rig.stage.conclude(rig.now, rig)
    assert [bounds(record)[0] for record in rig.history] == list(
        np.arange(times[0] // 3600 * 3600, times[-1], 3600)
    )
    for record in rig.history + (rig.densities if every != 500 else []):
        start, end = bounds(record)
        assert (record.weight, record.count) == ("time", np.sum((times >= start) & (times < end)))
        assert record.mean == pytest.approx(mean_over(times, values, start, min(end, times[-1])), abs=1e-3)
        assert Density.from_record(record).mean() == pytest.approx(record.mean, abs=0.02)


@pytest.mark.parametrize(
    ("correlation", "width", "heartbeat"), [(0.9, 0.3, np.inf), (0.99, 0.1, 20), (0.999, 0.1, np.inf)]
)
def test_a_series_thinned_by_a_deadband_keeps_its_distribution(correlation, width, heartbeat):
    series = np.maximum(autoregressive(np.random.default_rng(0), correlation, 6000), 0)
    kept, rig = deadband(series, width, heartbeat), Rig(timed(4 * DAY))
    rig.send(T + 30 * kept, series[kept])
    exact = held(series, kept)[: kept[-1]]
    assert cdf_error(rig.snapshot(), exact) < 0.03 < 0.1 < cdf_error(series[kept], exact)


def test_a_deadband_whose_heartbeats_carry_noise_is_weighed_by_time_and_can_fall_silent():
    sun = 100 * np.maximum(np.sin(np.arange(5 * 8640) / 8640 * 2 * np.pi), 0)
    series, rig = sun + np.random.default_rng(1).normal(0, 0.2, len(sun)), Rig(timed(2 * DAY))
    kept = deadband(series, 2, 90)
    rig.send(T + 10 * kept, series[kept])
    record = rig.snapshot()
    exact = mean_over(10 * kept, series[kept], bounds(record)[0], 10 * kept[-1])
    assert (record.weight, record.mean) == ("time", pytest.approx(exact, abs=0.01))
    rig.wait(3 * DAY, ticks=3)
    assert rig.statuses[-1] == "stale"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_steady_sensor_keeps_its_results_through_jitter_dropouts_and_an_outage(shape):
    random, auto, plain = np.random.default_rng(0), rig_with(), rig_with(weight="readings")
    times, values = unreliable(random, SHAPES[shape](random, 3000), 30)
    for rig in auto, plain:
        rig.send(T + times, values)
    assert auto.densities == plain.densities


@pytest.mark.parametrize("heartbeat_s", [None, 300])
def test_a_door_is_open_for_its_share_of_the_time(heartbeat_s):
    (changes, states), rig = door(closed_s=5000), Rig(timed(DAY))
    times = np.union1d(changes, np.arange(changes[0], changes[-1], heartbeat_s or 1e9))
    rig.send(T + times, states[np.searchsorted(changes, times, "right") - 1])
    record = rig.snapshot()
    assert record.mean == pytest.approx(mean_over(changes, states, bounds(record)[0], times[-1]), abs=1e-4)
    assert (record.status, [value for value, _ in record.atoms]) == ("live", [0, 1])


def test_a_hold_is_not_warming_or_silence_unless_silence_is_set():
    (times, values), rigs = door(), [rig_with(), rig_with(silence_s=DAY)]
    for rig in rigs:
        rig.send(T + times, values)
        rig.wait(3 * DAY, ticks=3)
    assert set(rigs[0].statuses[20:]) == {"live"} and rigs[1].statuses[-1] == "stale"
    rigs[0].wait(30 * DAY)
    assert rigs[0].statuses[-1] == "stale"


def test_a_missed_heartbeat_is_silence():
    (times, values), rig = door(closed_s=200), rig_with()
    rig.send(T + np.append(times, times[-1] + 1800 * np.arange(1, 9)), np.append(values, np.zeros(8)))
    rig.wait(DAY, ticks=2)
    assert (rig.densities[-1].weight, rig.statuses[-1]) == ("time", "stale")


def test_evidence_covers_the_sub_windows_that_only_held():
    rig = rig_with(weight="time")
    rig.send(T + np.array([0, 45, 1000]), [4.0, 0.0, 7.0])
    digests = []
    rig.snapshots = lambda records, made: digests.append(made)
    rig.send(T + 1500, [1.0])
    (evidence,), (row,) = (digest.evidence for digest in digests), digests[0].rows
    assert (evidence["count"].tolist(), evidence["noise"].tolist()) == ([1, 0, 0], [0, 0, 0])
    assert evidence["mean"] == pytest.approx([7 * 80 / 180, 7, 7], abs=1e-4) and row["timed_weight"]


def test_a_sensor_that_turns_steady_is_weighed_by_readings_again():
    (times, values), rig = door(), Rig()
    steady = np.random.default_rng(0).normal(size=2000).round(1)
    rig.send(T + np.append(times, times[-1] + 10 * np.arange(1, 2001)), np.append(values, steady))
    record = rig.snapshot()
    assert (record.weight, record.mean) == ("readings", pytest.approx(steady[-record.count :].mean()))
    assert "time" in {record.weight for record in rig.densities}


@pytest.mark.parametrize("shape", [counted(200), timed(30 * DAY, estimator="single")])
def test_count_windows_and_the_published_method_count_readings(shape):
    rig = rig_with(shape, weight="time")
    rig.send(T + door()[0], door()[1])
    assert (rig.snapshot().weight, rig.snapshot().mean) == ("readings", pytest.approx(0.5))


@pytest.mark.parametrize("profile", [{}, {"weight": "time"}, {"counter": True}])
def test_batches_and_restarts_make_no_difference(profile):
    random, (times, values) = np.random.default_rng(0), door()
    times = np.append(
        times,
        times[-1]
        + random.choice(
            [5, 5, 5, 10, 30, -20, 5000], 1500, p=[0.3] * 3 + [0.05, 0.03, 0.018, 0.002]
        ).cumsum(),
    )
    values = np.append(values, random.normal(size=1500).round(1).cumsum())
    whole, parts = rig_with(**profile), rig_with(**profile)
    whole.send(T + times, values)
    for at in range(len(times)):
        parts.send(T + times[at], values[at : at + 1])
        if at % 37 == 0:
            parts.checkpoint()
            parts.restart()
    whole.checkpoint()
    parts.checkpoint()
    assert (parts.densities, parts.history, parts.store) == (whole.densities, whole.history, whole.store)


def test_a_long_steady_run_leaves_the_state_of_single_readings_and_holds_are_still_recognised():
    random, whole, parts = np.random.default_rng(0), Rig(), Rig()
    gaps = np.append(random.uniform(0.4, 0.6, 2500), np.tile([0.5] * 12 + [54], 80))
    values = np.append(
        random.normal(2000, 7, 2500), (random.normal(2000, 7, (80, 13)) * (np.arange(13) != 11))
    )
    whole.send(T + gaps.cumsum()[:2500], values[:2500])
    for time, value in zip(T + gaps.cumsum()[:2500], values, strict=False):
        parts.send(time, [value])
    assert whole.checkpoint() == parts.checkpoint()
    whole.send(T + gaps.cumsum()[2500:], values[2500:])
    held_s = np.diff(np.maximum(T + gaps.cumsum(), whole.snapshot().window_start.timestamp()))
    mean = np.average(values[:-1], weights=held_s)
    assert (whole.snapshot().weight, whole.snapshot().mean) == ("time", pytest.approx(mean, rel=0.01))


@pytest.mark.parametrize("shape", ["normal", "tenths", "spiky"])
@pytest.mark.parametrize("pace", ["bursts", "short bursts", "random", "outages"])
def test_thousands_of_long_gaps_do_not_make_a_steady_sensor_one_that_reports_on_change(pace, shape):
    random, places, rig = np.random.default_rng(4), np.arange(30_000), Rig(timed(DAY), every=600)
    normal = random.normal(size=len(places))
    values = {
        "normal": normal,
        "tenths": normal.round(1),
        "spiky": normal + 50 * (random.random(30_000) < 0.05),
    }
    times = {
        "bursts": places // 20 * 120 + places % 20,
        "short bursts": places // 5 * 60 + places % 5,
        "random": random.exponential(10, len(places)).cumsum(),
        "outages": np.where(random.random(len(places)) < 0.03, 300, 5).cumsum(),
    }
    rig.send(T + times[pace], values[shape])
    assert {record.weight for record in rig.densities} == {"readings"}
