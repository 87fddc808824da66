"""Late, early and doubtful times."""

import itertools
import json

import numpy as np
import pytest

from densiflow.models.readings import Origin
from tests.models.window.rig import DAY, NOW, YEAR, A, B, Rig, T, counted, timed


@pytest.mark.parametrize("times", list(itertools.permutations([T, T + YEAR, T + 1, 0.0])))
@pytest.mark.parametrize("restarts", [False, True])
def test_two_bad_times_leave_the_window_untouched(times, restarts):
    rig = Rig()
    for time in times:
        rig.send(time, [20 + time - T])
        if restarts:
            rig.checkpoint()
            rig.restart()
    record = rig.snapshot()
    assert (record.total, record.count, record.mean, record.time.timestamp()) == (2, 2, 20.5, T + 1)
    rig.send(T + 2)  # only what follows can refute a leap that came last
    assert sorted(rig.refusals) == [(0, "unset_clock"), (T + YEAR, "time_jump")]
    assert rig.snapshot().count == 3


@pytest.mark.parametrize("shape", [timed(60), counted(100)])
def test_a_time_beyond_the_wall_clock_is_rejected_and_makes_no_sensor(shape):
    rig = Rig(shape)
    rig.send(NOW + YEAR)
    assert len(rig.stage) == 0
    rig.send([NOW, NOW + 1, NOW + 2 * DAY, NOW + 2 * DAY, NOW + 2])
    assert [reason for _, reason in rig.refusals] == ["future"] * 3
    assert rig.snapshot().count == 3


def test_an_out_of_order_reading_counts_in_its_own_sub_window_and_a_late_one_does_not():
    rig = Rig(timed(60))
    rig.send([100, 160, 130, 10], [1, 2, 3, 4])
    record = rig.snapshot()
    assert (record.total, record.count, record.mean) == (3, 2, 2.5)
    assert rig.refusals == [(10, "late")]
    rig.send(188, [2])
    assert rig.snapshot().max == 3
    rig.send(190, [2])
    assert rig.snapshot().max == 2


def test_a_rejection_says_where_the_reading_came_from():
    rig = Rig(timed(60))
    rig.send([T, T + 1, T - 100], [1, 2, 3.5], origin=B)
    (record,) = rig.rejected
    assert (record.sensor, record.group, record.topic, record.partition, record.offset) == (
        "s",
        "g",
        "readings",
        1,
        2,
    )
    assert json.loads(record.original) == {"sensor": "s", "value": 3.5, "time": T - 100}


def test_equal_times_all_count_and_a_gap_starts_the_window_afresh():
    rig = Rig(timed(60))
    rig.send([T] * 600)
    assert rig.snapshot().count == 600
    rig.send([T + 1000] * 3, [7, 8, 9])
    record = rig.snapshot()
    assert (record.total, record.count, record.mean, rig.rejected) == (603, 3, 8, [])


def test_a_last_reading_after_a_gap_is_shown_but_can_still_be_refuted():
    rig = Rig(timed(60))
    rig.send([T, T + 1, T + DAY], [1, 2, 50])
    record = rig.snapshot()
    assert (record.total, record.count, record.mean) == (3, 1, 50)
    rig.send(T + 2, [3])
    record = rig.snapshot()
    assert (record.total, record.count, record.mean) == (3, 3, 2)
    assert rig.refusals == [(T + DAY, "time_jump")]


@pytest.mark.parametrize("pace", [61, DAY, YEAR])
@pytest.mark.parametrize("origins", [1, 3])
def test_a_sensor_sparser_than_its_window_loses_nothing(pace, origins):
    rig = Rig(timed(60))
    for i in range(12):
        rig.send(T - 10 * YEAR + i * pace, [i], origin=Origin("readings", i % origins))
    record = rig.snapshot()
    assert (record.total, record.count, record.mean, rig.rejected) == (12, 1, 11, [])


def test_a_leap_that_readings_follow_is_a_gap():
    rig = Rig(timed(60))
    rig.send([T, T + 1, T + YEAR, T + YEAR + 1])
    assert (rig.snapshot().total, rig.rejected) == (4, [])


def test_the_end_of_input_decides_on_held_readings():
    rig = Rig(timed(60))
    rig.send([T, T + 1, T + DAY], sensor="gap")
    rig.send([T, T + 1, T + YEAR], sensor="leap")
    rig.send([1000, 10], sensor="first")
    rig.stage.conclude(rig.now, rig)
    assert [rig.snapshot(name).total for name in ("gap", "leap", "first")] == [3, 2, 1]
    assert rig.refusals == [(1000, "time_jump"), (T + YEAR, "time_jump")]


def test_an_unset_clock_is_rejected_from_any_origin():
    rig = Rig()
    rig.send([T, T + 1], origin=A)
    rig.send([5, 6, 7], origin=B)
    assert rig.refusals == [(5, "unset_clock"), (6, "unset_clock"), (7, "unset_clock")]


def test_times_that_start_over_count_in_the_window_or_are_rejected():
    rig = Rig(timed(60))
    for value, topic_id in enumerate(["old", "new"]):
        rig.send(T + np.arange(300), np.full(300, value), origin=Origin("readings", 0, topic_id))
    assert (rig.snapshot().total, rig.snapshot().count) == (360, 120)
    assert rig.refusals == [(T + second, "late") for second in range(240)]


def test_times_before_1970_are_times_like_any_other():
    rig = Rig(timed(60))
    rig.send(np.arange(-200, 30), np.arange(-200, 30))
    assert (rig.snapshot().count, rig.snapshot().min, rig.rejected) == (60, -30, [])


def test_a_count_window_accepts_any_past_time():
    rig = Rig(counted(100))
    rig.send([T, 0, T + YEAR, T - DAY])
    assert (rig.snapshot().count, rig.rejected) == (4, [])
