"""Clocks that are wrong for a while."""

import numpy as np
import pytest

from densiflow.models.readings import Decoded, Stream
from densiflow.models.records import DensityRecord
from densiflow.models.rules import Profile
from densiflow.models.stages.replay import Pipeline
from tests.formats.files.reading import read
from tests.models.window.rig import DAY, NOW, Rig, readings_of, timed

HOUR = 3600.0


def figures(record):
    return record.time, record.status, record.count, pytest.approx(record.mean)


def by_worker(times, values, restart_every=None):
    rig, step = Rig(), restart_every or len(times)
    for at in range(0, len(times), step):
        rig.send(times[at : at + step], values[at : at + step])
        rig.checkpoint()
        rig.restart()
    return rig


def by_replay(folder, times, values):
    """The last record, and how many readings were rejected."""
    file, records = folder / "in.csv", []
    file.write_text(
        "sensor,time,value\n" + "".join(f"s,{t},{v}\n" for t, v in zip(times, values, strict=True))
    )
    found, pipeline = read(file), Pipeline(Rig().rules, records.append, NOW)
    pipeline.feed(Decoded(readings_of([Stream("s", "g")], [0] * len(found.times), found.times, found.values)))
    pipeline.finish()
    return [record for record in records if type(record) is DensityRecord][-1], len(found.rejected)


def jumping(end, wrong):
    times, values = end - 30.0 * np.arange(720)[::-1], np.random.default_rng(0).normal(20, 1, 720)
    ahead = (np.arange(720) >= 650) & (np.arange(720) < 650 + wrong)
    return times + 20 * HOUR * ahead, values, ahead


@pytest.mark.parametrize("end", [NOW, NOW - 100 * DAY], ids=["live", "backlog"])
@pytest.mark.parametrize("wrong", [1, 2, 5, 40])
def test_the_window_returns_to_the_true_clock_with_its_readings(tmp_path, end, wrong):
    times, values, ahead = jumping(end, wrong)
    true, rig = by_worker(times[~ahead], values[~ahead]).snapshot(), by_worker(times, values, 7)
    replayed, rejected = by_replay(tmp_path, times, values)
    assert figures(rig.snapshot()) == figures(true) == figures(replayed)
    assert rig.snapshot().total == replayed.total == 720 - rejected == 720 - wrong
    assert rig.refusals == [(time, "time_jump") for time in times[ahead]]


def test_a_clock_that_was_ahead_for_long_goes_back_to_the_present():
    rig = Rig()
    rig.send(NOW + 20 * HOUR + np.arange(500))
    rig.send(NOW + np.arange(10))
    assert (rig.snapshot().total, rig.snapshot().count, rig.rejected) == (510, 10, [])


def test_a_lone_wrong_time_in_a_backlog_is_rejected():
    times, rig = NOW - 2 * DAY + np.arange(400), Rig()
    times[100] += 20 * HOUR
    rig.send(times[:110])
    assert (rig.snapshot().total, rig.snapshot().count) == (109, 109)
    rig.send(times[110:])
    assert (rig.snapshot().count, rig.refusals) == (399, [(times[100], "time_jump")])


@pytest.mark.parametrize("weight", ["readings", "time"])
def test_history_keeps_what_came_before_a_clock_that_was_believed(weight):
    rig = Rig(profiles={"": Profile(weight=weight)}, history_s=DAY)
    for step in range(1100):
        rig.now = NOW + 10 * step
        rig.send(rig.now + 3 * HOUR * (540 <= step < 600), [step % 7])
    counts = {(one.window_start.timestamp() - NOW) / HOUR: one.count for one in rig.history}
    assert ([counts[hour] for hour in range(3)], rig.rejected) == ([360, 300, 360], [])


def test_a_few_minutes_ahead_do_not_empty_a_short_window():
    rig = Rig(timed(300))
    for second in range(1000):
        rig.now = NOW + second
        rig.send(rig.now + 840 * (second == 900))
    assert (rig.snapshot().status, rig.refusals) == ("live", [(NOW + 1740, "time_jump")])
