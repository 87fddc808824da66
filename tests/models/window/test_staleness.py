"""What the wall clock does: refreshes, staleness, retention. And the sensor limit."""

import math

import numpy as np
import pytest

from densiflow.models.stages.density import SensorBudget
from tests.models.window.rig import DAY, Rig, T, counted, timed


def live_through(rig, waits, readings=1):
    """Readings stamped with the wall clock, with ticks all through each wait."""
    for wait in waits:
        rig.send([rig.now] * readings)
        rig.wait(wait, ticks=8)


@pytest.mark.parametrize("shape", [timed(3600), counted(10_000)])
def test_thirty_readings_then_silence(shape):
    rig = Rig(shape, retention_s=30 * DAY)
    rig.send(T + np.arange(30))
    rig.wait(1, ticks=4)
    assert [(record.status, record.count) for record in rig.densities] == [("warming", 30)]
    rig.checkpoint()
    rig.wait(DAY, ticks=100)
    assert rig.statuses == [digest.status for digest in rig.digests] == ["warming", "stale"]
    assert rig.checkpoint()

    rig.wait(30 * DAY, ticks=10)
    assert (rig.tombstones, rig.left) == ([("density", "s")], [("g", "s", True)])
    assert rig.decisions == [(["s"], []), ([], ["s"])]
    rig.checkpoint()
    assert (rig.stored_sensors, len(rig.stage), rig.budget.used, len(rig.densities)) == ({}, 0, 0, 2)


def test_a_forgotten_sensor_starts_again_and_its_row_is_clean():
    rig = Rig(timed(60), retention_s=100)
    rig.send(T + np.arange(200), np.full(200, 1e6), sensor="old")
    rig.wait(101)
    rig.send([T, T, T, T], [1, 5, 3, 7], sensor=["new", "old", "new", "old"])
    assert [(record.total, record.mean) for record in map(rig.snapshot, ("new", "old"))] == [(2, 2), (2, 6)]


def test_one_reading_is_published():
    rig = Rig()
    rig.send(T, [4.5])
    rig.wait(1, ticks=4)
    assert [(record.total, record.atoms) for record in rig.densities] == [(1, [(4.5, 1)])]


def test_new_readings_are_published_within_the_refresh_and_not_much_more_often():
    rig, moments = Rig(), []
    for _ in range(240):
        rig.send(T)
        rig.wait(0.25)
        moments += [rig.now] * (len(rig.densities) - len(moments))
    assert len(moments) == 6
    assert 9.5 <= np.diff(moments).min() <= np.diff(moments).max() <= 10
    assert not any(digest.closing for digest in rig.digests)


def fleet_on_a_budget(sensors):
    """Full windows that have just been published, and whose round never closes."""
    rig, names = Rig(counted(400), every=1e9, refresh_budget=40.0), [str(number) for number in range(sensors)]
    values = np.random.default_rng(0).permutation(np.linspace(0, 1, 390))
    rig.send([T] * 390 * sensors, np.repeat(values, sensors), names)
    rig.wait(2, ticks=8)
    assert len(rig.densities) == sensors
    rig.densities.clear()
    return rig, names


@pytest.mark.parametrize(
    ("values", "moved"),
    [([0.5], False), ([1.01], True), ([-0.01], True), ([0.02] * 9, True), ([0.1, 0.9] * 4, False)],
)
def test_by_default_a_window_that_has_moved_is_published_within_two_seconds(values, moved):
    rig, _ = fleet_on_a_budget(3)
    rig.send([T] * len(values), values, "1")
    rig.wait(1, ticks=4)
    assert [record.sensor for record in rig.densities] == ["1"] * moved


def test_in_a_backlog_only_a_live_window_is_published_for_having_moved():
    rig, _ = fleet_on_a_budget(2)
    rig.send([T, rig.now], [5.0, 5.0], ["0", "1"])
    rig.wait(2, lag_s=math.inf, ticks=8)
    assert [record.sensor for record in rig.densities] == ["1"]
    rig.wait(0.25)
    assert [record.sensor for record in rig.densities] == ["1", "0"]


@pytest.mark.parametrize("values", [(1.0, 0.0), (0.0, 1.0), (50.0, 49.0)])
def test_a_rare_value_that_takes_over_from_a_usual_one_moves_the_window(values):
    usual, rare = values
    rig = Rig(timed(36_000), refresh_budget=40.0, budget=SensorBudget(10**6, 50_000))
    rig.send(T + np.arange(360), [rare if number % 40 == 3 else usual for number in range(360)])
    rig.wait(2, ticks=8)
    rig.densities.clear()
    rig.send(T + 360 + np.arange(9), [rare] * 9)
    rig.wait(2, ticks=8)
    assert [record.total for record in rig.densities] == [369]


def test_a_window_that_moves_a_reading_at_a_time_is_published_when_it_has_moved_far_enough():
    rig, _ = fleet_on_a_budget(1)
    published = []
    for _ in range(9):
        rig.send([T], [0.02], "0")
        rig.wait(0.75, ticks=3)
        published.append(len(rig.densities))
    assert published == [0] * 7 + [1, 1]


@pytest.mark.parametrize(("sensors", "within_s"), [(400, 10), (1200, 30)])
def test_by_default_the_rest_are_refreshed_within_a_budget(sensors, within_s):
    rig, names = fleet_on_a_budget(sensors)
    rig.send([T] * sensors, [0.5] * sensors, names)
    rig.wait(within_s - 4, ticks=4 * (within_s - 4))
    assert not rig.densities
    rig.wait(4, ticks=16)
    assert sorted(record.sensor for record in rig.densities) == sorted(names)


def test_a_large_refresh_is_spread_and_on_time():
    rig, names = Rig(), [str(number) for number in range(700)]
    rig.send([T] * 700, sensor=names)
    rig.stage.publish_all(rig.now, rig)
    rig.send([T] * 700, sensor=names)
    counts = []
    for _ in range(40):
        rig.densities.clear()
        rig.wait(0.25)
        counts.append(len(rig.densities))
    assert sum(counts) == 700
    assert max(counts) <= 700 / 4


@pytest.mark.parametrize("shape", [timed(3600), counted(1000)])
@pytest.mark.parametrize(
    ("waits", "readings"),
    [
        ([DAY] * 10, 1),
        ([900] * 30, 50),
        (([1] * 20 + [1500]) * 6, 1),
        (np.random.default_rng(0).exponential(120, 600), 1),
    ],
    ids=["daily", "bursts", "spells", "random"],
)
def test_slow_and_bursty_sensors_are_stale_only_once_they_stop(shape, waits, readings):
    rig = Rig(shape, every=1e9, refresh_s=1e9)
    live_through(rig, waits, readings)
    assert "stale" not in rig.statuses
    rig.wait(8 * max(waits))
    assert rig.statuses[-1] == "stale"


def test_late_uploads_of_dense_readings_are_not_silence():
    rig = Rig(timed(3600), every=1e9)
    for _ in range(8):
        rig.send(rig.now - np.arange(1800)[::-1])
        rig.wait(1800, ticks=30)
    assert "stale" not in rig.statuses


def test_a_steady_sensor_is_missed_within_minutes():
    rig = Rig(timed(3600), every=1e9, refresh_s=1e9)
    live_through(rig, [10] * 400)
    rig.wait(200)
    assert rig.statuses[-1] == "stale"


def test_a_set_silence_is_used_and_a_reading_ends_it():
    rig = Rig(silence_s=30)
    rig.send([T, T])
    rig.wait(29)
    assert rig.statuses == ["warming"]
    rig.wait(2)
    assert (rig.statuses[-1], rig.digests[-1].silence_s) == ("stale", 30)
    rig.send(T + 31)
    rig.wait(10)
    assert rig.statuses == ["warming", "stale", "warming"]


def test_time_spent_behind_is_nobodys_silence():
    rig = Rig(silence_s=30, retention_s=100)
    rig.send([T, T])
    rig.wait(20)
    rig.wait(1000, lag_s=math.inf, ticks=5)
    rig.wait(5)
    assert (rig.statuses, len(rig.stage)) == (["warming"], 1)
    rig.wait(6)
    assert len(rig.stage) == 0


def test_a_stage_that_always_lags_measures_silence_up_to_where_it_has_read():
    rig = Rig(silence_s=30)
    rig.send([T, T])
    rig.wait(49, lag_s=20, ticks=49)
    assert rig.statuses == ["warming"]
    rig.wait(3, lag_s=20, ticks=3)
    assert rig.statuses == ["warming", "stale"]


def test_a_lag_does_not_count_towards_retention():
    rig = Rig(silence_s=30, retention_s=600)
    rig.send([T, T])
    rig.wait(790, lag_s=200, ticks=79)
    assert len(rig.stage) == 1
    rig.wait(20, lag_s=200, ticks=2)
    assert len(rig.stage) == 0


def test_restored_sensors_are_published_again_and_downtime_is_no_silence():
    rig = Rig(silence_s=30, retention_s=DAY)
    rig.send([T, T], sensor="dead")
    rig.wait(40)
    rig.send([T, T], sensor="alive")
    rig.checkpoint()
    rig.now += 2 * DAY
    rig.restart()
    rig.densities.clear()
    rig.wait(20, ticks=4)
    assert [(record.sensor, record.status) for record in rig.densities] == [
        ("dead", "stale"),
        ("alive", "warming"),
    ]


@pytest.mark.parametrize("uptime_s", [60, DAY])
def test_silence_adds_up_across_restarts_but_leaves_out_the_outages(uptime_s):
    def status_after(outage_s):
        rig.checkpoint()
        rig.now += outage_s
        rig.restart()
        rig.wait(outage_s, lag_s=math.inf, ticks=2)
        rig.wait(uptime_s, ticks=24)
        return rig.snapshot().status

    rig = Rig(silence_s=3.5 * uptime_s)
    rig.send([T, T])
    assert list(map(status_after, [1, 2 * DAY, 60, 60])) == ["warming", "warming", "warming", "stale"]


def test_an_earlier_owners_fast_clock_makes_nobody_silent():
    rig = Rig(silence_s=180)
    for step in range(10):
        rig.send([T + step])
        rig.wait(100, ticks=10)
    rig.now -= 600
    for readings in ([T + 10], []):
        rig.checkpoint()
        rig.restart()
        if readings:
            rig.send(readings)
        rig.wait(80, ticks=8)
    assert "stale" not in rig.statuses
    rig.wait(60, ticks=6)
    assert rig.statuses[-1] == "stale"


def test_a_reading_that_is_applied_again_after_a_crash_ends_the_stored_silence():
    rig = Rig(silence_s=DAY)
    rig.send([T, T])
    rig.wait(0.9 * DAY, ticks=20)
    rig.checkpoint()
    rig.restart()
    rig.send([T + 1], quiet=True)
    rig.wait(0.9 * DAY, ticks=20)
    assert rig.snapshot().status == "warming"


def test_sensors_past_a_shared_budget_are_rejected():
    budget = SensorBudget(3)
    first, second = Rig(budget=budget), Rig(budget=budget)
    first.send([T, T], sensor=["a", "b"])
    second.send([T] * 4, sensor=["c", "d", "c", "d"])
    assert [(record.sensor, record.reason) for record in second.rejected] == [("d", "too_many_sensors")] * 2
    assert (second.stage.needs_checkpoint, first.stage.needs_checkpoint, second.snapshot("c").total) == (
        True,
        False,
        2,
    )
    second.send(T, sensor="admitted before a crash", quiet=True)
    assert len(second.stage) == 2
    first.stage.close()
    second.send(T, sensor="d")
    assert second.snapshot("d").total == 1
