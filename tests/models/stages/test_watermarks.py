"""What the watermark releases, and what the reorder buffer makes of wrong clocks and uploads."""

import math

import numpy as np
import pytest

from densiflow.models.readings import Origin, Stream, select
from densiflow.models.stages.reorder import ReorderBuffer
from densiflow.models.stages.route import Due
from densiflow.models.stages.watermarks import Watermarks
from tests.models.window.rig import DAY, NOW, Rig, T, readings_of

SLOW, FAST = ("in", 0), ("in", 1)
STREAMS = [Stream(f"s{number}", "g") for number in range(20)]


def two_partitions():
    """Both have unread messages, and have reached the time T."""
    marks = Watermarks(max_skew_s=300)
    for partition in SLOW, FAST:
        marks.open(partition, 0, 0.0)
        marks.move(partition, 1, T, 0.0)
    return marks


def route(marks, stop, time, now):
    marks.wait(Origin(*FAST), stop, readings_of(STREAMS, [0], [time], [1.0]), time, now)
    marks.move(FAST, stop, time, now)


def released_to(marks, now):
    marks.note_ends({SLOW: 10**6, FAST: 10**6}, now)
    return [due.time for due in marks.release(now)]


def test_a_partition_is_stuck_once_readings_have_waited_for_it_for_max_skew():
    marks = two_partitions()
    for now in range(0, 1000, 2):  # Nothing can be decoded, so nothing waits.
        assert released_to(marks, now) == []
    route(marks, 2, T + DAY, 1000)
    for now in range(1000, 1299, 2):
        assert released_to(marks, now) in ([], [T])
        marks.move(FAST, now, T + DAY, now)
    assert (released_to(marks, 1302), marks.stuck(1302)) == ([math.inf], [SLOW])


def test_no_partition_is_stuck_because_kafka_was_down():
    marks = two_partitions()
    route(marks, 2, T + DAY, 0)
    assert released_to(marks, 0) == [T]
    assert not [due for now in range(0, 1000, 2) for due in marks.release(now)] and not marks.stuck(1000)


@pytest.mark.parametrize(("end", "expected"), [(1, math.inf), (2, T)], ids=["read", "unread"])
def test_a_partition_with_no_leader_holds_up_the_rest_only_if_it_had_unread_messages(end, expected):
    marks = two_partitions()
    marks.note_ends({SLOW: end, FAST: 1}, 0)
    route(marks, 2, T + DAY, 1)
    marks.note_ends({FAST: 2}, 2)
    assert [due.time for due in marks.release(2)] == [expected]


def test_a_release_does_not_grow_with_the_batches_that_wait():
    marks = two_partitions()
    for batch in range(500):
        route(marks, 2 + batch, T + DAY + batch, 0)
    assert released_to(marks, 1) == [T]


def buffered(streams, times, partitions=12):
    readings = readings_of(STREAMS, streams, times, np.ones(len(times)))
    buffer, homes = ReorderBuffer(), np.random.default_rng(0).integers(partitions, size=len(times))
    for home in range(partitions):
        buffer.add(Origin("in", home), select(readings, homes == home))
    return buffer, [Origin("in", home) for home in range(partitions)]


@pytest.mark.parametrize("behind_s", [DAY, 400 * DAY])
def test_a_clock_that_is_behind_waits_with_its_partition(behind_s):
    streams, times = np.tile(np.arange(20), 3000), T + 60.0 * np.arange(3000).repeat(20)
    buffer, origins = buffered(streams, times - behind_s * (streams == 0))
    readings = buffer.release([Due(origin, time=T + DAY) for origin in origins]).readings
    assert DAY <= readings.time[readings.stream == 0].max() + behind_s - T < DAY + 3 * 3600


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_an_upload_over_many_partitions_fills_history(order):
    live, upload = NOW - 60 + np.arange(2000) / 100, NOW - DAY + 60.0 * np.arange(1400)
    buffer, origins = buffered([*np.arange(2000) % 20, *[0] * 1400], np.append(live, upload[::order]))
    rig, (readings, origins, vouched) = Rig(history_s=DAY), buffer.release(list(map(Due, origins)))
    rig.stage.apply(readings, origins, NOW, rig, vouched=vouched)
    rig.stage.conclude(NOW, rig)
    counts = {one.window_end: one.count for one in rig.history if one.sensor == "s0"}
    assert (sum(counts.values()), rig.rejected) == (1500, [])


@pytest.mark.parametrize("keyed", [True, False])
def test_live_batches_with_keys_stop_waiting_after_a_backlog_although_its_last_batch_still_waits(keyed):
    marks, origin = two_partitions(), Origin(*FAST)
    marks.note_ends({SLOW: 1, FAST: 1}, 1.0)
    marks.wait(origin, 2, readings_of(STREAMS, [0], [T + 1], [1.0]), T + 1, 2.0, keyed=keyed)
    marks.release(2.0)
    assert marks.is_waiting
    assert marks.is_prompt(origin, T + 2, keyed=True, wall_s=T + 2) == keyed
    assert not marks.is_prompt(origin, T + 2, keyed=False, wall_s=T + 2)
    assert not marks.is_prompt(origin, T + 2, keyed=True, wall_s=T + 3600)
    assert not marks.is_prompt(origin, T + 3600, keyed=True, wall_s=T + 3600)  # It would take old ones along.


def backlog_with(own_times, at_minute):
    """Twenty sensors report each minute for ten hours. In one minute, sensor 0 sends `own_times`."""
    minutes, streams = np.arange(600).repeat(20), np.tile(np.arange(20), 600)
    kept = (streams > 0) | ~np.isin(minutes, [at_minute, *(one for one in own_times if one < at_minute)])
    minutes, streams = minutes[kept], streams[kept]
    place = minutes.searchsorted(at_minute)
    streams = np.insert(streams, place, [0] * len(own_times))
    buffer, origins = buffered(streams, T + 60.0 * np.insert(minutes, place, own_times), partitions=1)
    rig, (readings, origins, vouched) = Rig(history_s=DAY), buffer.release(list(map(Due, origins)))
    rig.stage.apply(readings, origins, NOW, rig, vouched=vouched)
    rig.stage.conclude(NOW, rig)
    return rig


@pytest.mark.parametrize("new", [1, 3])
def test_a_new_reading_that_comes_before_its_devices_upload_counts_in_a_backlog(new):
    rig = backlog_with([*range(481 - new, 481), *range(120, 481 - new)], at_minute=480)
    counts = {one.window_end: one.count for one in rig.history if one.sensor == "s0"}
    assert (sum(counts.values()), rig.rejected) == (600, [])


@pytest.mark.parametrize("then", [[], [-T // 60]], ids=["alone", "before an unset clock"])
@pytest.mark.parametrize("ahead", [70, 400, 10_000])
def test_a_reading_that_is_ahead_of_the_other_sensors_is_still_a_wrong_clock(ahead, then):
    rig = backlog_with([120 + ahead, *then], at_minute=120)
    assert (T + 60.0 * (120 + ahead), "time_jump") in rig.refusals
