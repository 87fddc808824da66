"""A device sends what it has buffered: each reading is in its window of history, or is rejected."""

import numpy as np
import pytest

from densiflow.models.rules import Profile
from tests.models.window.rig import DAY, NOW, Rig

HOUR = 3600.0
ORDERS = pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])


def sent(times, restart_every=250):
    """A worker that keeps history, after those readings. Returns it, and their values."""
    rig, values = Rig(history_s=DAY), np.random.default_rng(0).normal(size=len(times))
    for at in range(0, len(times), restart_every):
        rig.send(times[at : at + restart_every], values[at : at + restart_every])
        rig.checkpoint()
        rig.restart()
    rig.stage.conclude(rig.now, rig)
    return rig, values


def assert_history_has_all_that_was_not_rejected(rig, times, values):
    kept = ~np.isin(times, [time for time, _ in rig.refusals])
    hours, values = times[kept] // HOUR * HOUR, values[kept]
    expected = {
        hour: ((hours == hour).sum(), pytest.approx(values[hours == hour].mean())) for hour in set(hours)
    }
    assert {one.window_start.timestamp(): (one.count, one.mean) for one in rig.history} == expected
    assert rig.snapshot().total == kept.sum()


@ORDERS
def test_an_upload_fills_an_outage_to_both_its_edges(order):
    times = NOW - 4 * DAY + 60.0 * np.arange(4 * 1440)
    before, outage, after = np.split(times, [1000, 5755])
    rig, values = sent(times := np.concatenate([before, after, outage[::order]]))
    assert not rig.rejected
    assert_history_has_all_that_was_not_rejected(rig, times, values)


@ORDERS
@pytest.mark.parametrize("before", [0, 100])
def test_an_upload_amid_live_readings_costs_none_of_them(order, before):
    old, live = NOW - 3 * DAY + 60.0 * np.arange(4000), NOW - 100 + np.arange(40)
    earlier = old[0] - 60.0 * np.arange(before, 0, -1)
    rig, values = sent(times := np.append(earlier, np.insert(old[::order], np.arange(0, 4000, 100), live)))
    assert not rig.rejected and rig.snapshot().count == 40
    assert_history_has_all_that_was_not_rejected(rig, times, values)


def test_a_gateway_sends_six_hours_at_a_time_with_the_newest_first():
    rig = Rig(history_s=DAY)
    batches = (NOW + 1234 + 60.0 * np.arange(8 * 360)).reshape(8, 360)[:, ::-1]
    values = np.random.default_rng(0).normal(size=batches.shape)
    for times, own in zip(batches, values, strict=True):
        rig.now = times[0] + 5
        rig.send(times, own)
    rig.stage.conclude(rig.now, rig)
    assert not rig.rejected
    assert_history_has_all_that_was_not_rejected(rig, batches.ravel(), values.ravel())


def test_a_window_that_was_written_long_ago_takes_no_more():
    rig, values = sent(times := np.append(NOW - 60.0 * np.arange(3000)[::-1], NOW - DAY + 0.5))
    assert rig.refusals == [(NOW - DAY + 0.5, "late")]
    assert_history_has_all_that_was_not_rejected(rig, times, values)


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_no_reading_counts_in_the_total_alone(seed):
    random = np.random.default_rng(seed)
    times = NOW - random.choice([0, 50 * DAY]) - 97.0 * np.arange(3000)[::-1]
    pieces = [piece[:: random.choice([1, -1])] for piece in np.split(times, np.sort(random.choice(3000, 12)))]
    order = np.argsort(np.arange(len(pieces)) + random.normal(0, 2, len(pieces)))
    rig, values = sent(times := np.concatenate([pieces[place] for place in order]))
    assert_history_has_all_that_was_not_rejected(rig, times, values)


def test_an_upload_refutes_the_hold_across_its_outage():
    rig = Rig(profiles={"": Profile(weight="time")}, history_s=DAY)
    rig.send(NOW - 4 * HOUR + 60.0 * np.arange(60), np.full(60, 10))
    rig.send(NOW, [99])
    rig.send(NOW - 3 * HOUR + 60.0 * np.arange(180), np.full(180, 50))
    rig.stage.conclude(rig.now, rig)
    means = {one.window_start: one.mean for one in rig.history}
    assert [means[start] for start in sorted(means)] == pytest.approx([10, 50, 50, 50, 99])
