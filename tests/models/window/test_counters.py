"""A running total becomes its rate."""

import numpy as np
import pytest

from densiflow.models.rules import Profile
from tests.models.window.rig import DAY, Rig, T, counted, timed

TIMES = 60.0 * np.arange(300)
RATES = np.random.default_rng(0).uniform(1, 3, 300)
TOTALS = 50_000 + (60 * RATES).cumsum()
LATER = TIMES > 9000


def counter(shape=None):
    return Rig(profiles={"": Profile(shape or timed(DAY), counter=True)}, history_s=DAY)


@pytest.mark.parametrize("shape", [timed(DAY), counted(1000)])
@pytest.mark.parametrize(
    "totals",
    [
        TOTALS,
        TOTALS - LATER * TOTALS[150],
        TOTALS % 65_536,
        TOTALS + LATER * 4e6,
        TOTALS - LATER * 30_000,
        TOTALS * (np.arange(300) % 50 != 20),
    ],
    ids=["plain", "reset", "wrap", "higher meter", "lower meter", "false zeros"],
)
def test_the_rate_is_right_through(shape, totals):
    rig = counter(shape)
    rig.send(T + TIMES, totals)
    record = rig.snapshot()
    assert (record.total, rig.rejected) == (300, []) and record.count >= 287
    assert record.min >= 1 and record.max <= 3 and record.mean == pytest.approx(RATES[1:].mean(), abs=0.02)


def test_the_recovery_from_a_dip_is_no_use():
    totals = 812 + 0.01 * np.arange(241)
    totals[[60, 130, 190]] -= 0.4
    rig = counter()
    rig.send(T + TIMES[:241], totals.round(2))
    record = rig.snapshot()
    assert (record.total, rig.rejected) == (241, [])
    assert (record.min, record.mean, record.max) == pytest.approx([0.01 / 60] * 3, rel=1e-4)


def test_the_mean_is_the_rise_over_the_time_however_uneven_the_readings():
    rig, times = counter(), np.append(np.arange(100), 100 + 600 * np.arange(1, 50))
    totals = np.append(np.arange(100) * 10.0, 1000 + np.arange(1, 50))
    rig.send(T + times, totals)
    assert rig.snapshot().mean == pytest.approx(totals[-1] / times[-1], rel=1e-3)


def test_a_real_surge_loses_only_its_first_rate():
    rig = counter()
    rig.send(T + TIMES, (60 * np.where(LATER, 1000, 1)).cumsum())
    assert (rig.snapshot().max, rig.snapshot().count) == (1000, 298)


def test_one_reading_has_no_rate_to_publish():
    rig = counter()
    rig.send(T, [5.0])
    rig.wait(2 * DAY, ticks=4)
    rig.stage.conclude(rig.now, rig)
    rig.wait(1)
    assert rig.densities == rig.history == []
    rig.send(T + 10, [25.0])
    assert (rig.snapshot().total, rig.snapshot().count, rig.snapshot().mean) == (2, 1, 2)


def test_a_daily_meter_has_a_rate_in_every_hour():
    rig = counter(timed(3600))
    rig.send(T + DAY * np.arange(3), [0, DAY, 3 * DAY])
    rig.stage.conclude(rig.now, rig)
    assert [record.mean for record in rig.history] == pytest.approx([1] * 24 + [2] * 25)
