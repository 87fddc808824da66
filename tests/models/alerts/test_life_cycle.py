"""How alerts begin, are replaced and end."""

import math

import numpy as np
import pytest

from densiflow.models.alerts.commands import Accept, Mute, Past
from densiflow.models.rules import Profile, Shape
from testkit.digests import changed
from testkit.fleets import DAY_S, HOUR_S, MONDAY_S, alerts_of, inverters, readings_of, replayed
from tests.models.alerts.fleets import WINDOW, digests_of, healthy
from tests.models.alerts.test_control import at, run
from tests.models.alerts.test_real_sensors import days_in


def steady(sensors, days):
    """A reading every five minutes."""
    return np.random.default_rng(0).normal(50, 1, (sensors, days * 288))


def story(alerts, kind):
    return [(alert.resolution, int(days_in(alert))) for alert in alerts if alert.kind == kind]


@pytest.mark.parametrize(("relearn_s", "accepted"), [(7 * DAY_S, 17), (2 * DAY_S, 12), (math.inf, None)])
def test_a_drift_is_accepted_after_relearn_and_a_peer_alert_never(relearn_s, accepted):
    values = steady(4, 30)
    values[0, 10 * 288 :] += 8
    alerts = alerts_of(values, 300, DAY_S, relearn_s=relearn_s)
    assert story(alerts, "drift") == [(None, 10)] + [("accepted", accepted)] * bool(accepted)
    assert story(alerts, "peer") == [(None, 10)]


def test_after_a_new_normal_a_return_raises_nothing_and_a_fault_is_measured_from_where_it_is():
    values = steady(1, 70)
    values[0, 10 * 288 : 30 * 288] += 500
    values[0, 60 * 288 :] -= 8
    alerts = [alert for alert in alerts_of(values, 300, DAY_S) if days_in(alert) > 11]
    assert story(alerts, "drift") == [("accepted", 17), (None, 60), ("accepted", 67)]
    assert min(days_in(alert) for alert in alerts[1:]) >= 60


def test_the_repair_of_a_probe_that_was_stuck_resolves_everything():
    values = steady(1, 60)
    values[0, 20 * 288 : 32 * 288] = 7999
    alerts = alerts_of(values, 300, DAY_S)
    assert "stuck" in {alert.kind for alert in alerts}
    assert 2 * sum(alert.state == "firing" for alert in alerts) == len(alerts)
    assert max(map(days_in, alerts)) < 32.5


def test_no_alert_of_a_river_that_thaws_lasts_over_a_week():
    days, noise = np.arange(250 * 96) / 96, np.random.default_rng(0).normal(size=250 * 96)
    warmth = ((days - 50) / 100).clip(0, 1)
    values = warmth * (10 + 3 * np.sin(days * math.tau) + 0.2 * noise) + 0.005 * noise
    alerts = alerts_of(values.round(3)[None], 900, DAY_S)
    ended = [(alert.time - alert.since).total_seconds() for alert in alerts if alert.resolution]
    assert 2 * len(ended) == len(alerts) and max(ended, default=0) < 7.1 * DAY_S and sum(ended) < 22 * DAY_S


def test_a_spike_that_lasts_is_replaced_with_no_all_clear():
    values = steady(1, 12)
    values[0, 10 * 288 + 7 :] += 40
    alerts = alerts_of(values, 300, DAY_S)
    assert [(alert.kind, alert.resolution) for alert in alerts] == [
        ("spike", None), ("drift", None), ("spike", "replaced"),
    ]  # fmt: skip


def motors(count, days, late_s=0):
    """They work from 6 to 16 on weekdays, and are read every minute from a Monday's noon on."""
    random = np.random.default_rng(count)
    hours = 12 + (60 * np.arange(days * 1440) - random.uniform(0, late_s, (count, 1))) / HOUR_S
    working, noise = (
        (hours % 24 >= 6) & (hours % 24 < 16) & (hours // 24 % 7 < 5),
        random.normal(size=hours.shape),
    )
    return np.where(working, 50 + 2 * noise, 5 + 0.3 * noise) * random.uniform(0.9, 1.1, (count, 1))


@pytest.mark.parametrize("late_s", [0, 120])
def test_motors_that_stop_together_for_the_first_time_raise_nothing(late_s):
    assert alerts_of(motors(8, 3, late_s), 60, HOUR_S) == []


@pytest.mark.parametrize("count", [3, 4, 8])
@pytest.mark.parametrize("reads", [0.0, 5.0], ids=["nothing", "as when idle"])
@pytest.mark.parametrize("dies", [2.0, 2.5], ids=["at work", "at night"])
def test_a_dead_motor_is_held_through_nights_and_no_other_is_blamed(count, reads, dies):
    values, start, repaired = motors(count, 10), int(dies * 1440), 9 * 1440
    values[0, start:repaired] = reads + np.random.default_rng(0).normal(0, 0.3, repaired - start)
    alerts = alerts_of(values, 60, HOUR_S)
    assert {alert.sensor for alert in alerts} == {"s0"}
    by_peers = [alert for alert in alerts if alert.kind == "peer"]
    assert days_in(by_peers[0]) < dies + 0.3
    assert [int(days_in(alert)) for alert in by_peers if alert.resolution == "recovered"] == [9]


@pytest.mark.parametrize("timed", [True, False], ids=["timed", "counted"])
@pytest.mark.parametrize("weight", ["readings", "time"])
def test_every_has_no_bearing_on_alerts(timed, weight):
    values = np.random.default_rng(0).normal(20, 1, (3, 12 * 120))
    values[0, -72:] += 8
    unit = 30 if timed else 1
    shape = Shape(120.0 * unit, timed, sub_windows=10)
    usual, *others = (
        replayed(readings_of(values, 30), Profile(shape, every and every * unit, weight=weight))
        for every in (None, 60, 50, 1000, 7)
    )
    assert {(alert.sensor, alert.kind) for alert in usual} == {("s0", "drift"), ("s0", "peer")}
    assert others == [usual] * 4


def test_a_limit_alert_that_grows_becomes_critical():
    values = steady(1, 4)
    values[0, 288::14] += 30
    values[0, 3 * 288 :] += 30
    first, replaced, second = (
        alert for alert in alerts_of(values, 300, DAY_S, limits=(0.0, 70.0)) if alert.kind == "limit"
    )
    assert (first.severity, replaced.resolution, second.severity) == ("warning", "replaced", "critical")
    assert first.id == replaced.id != second.id and second.value >= 0.2


def test_a_silence_that_is_muted_ends_after_it_began_and_comes_back_under_a_new_id():
    values = healthy(2, 12)
    values[0, 3 * WINDOW :] = np.nan
    digests = digests_of(values)
    last = max(number for number, digest in enumerate(digests) if digest.sensor == "s0")
    digests.insert(last + 4, changed(digests[last], closing=False, status="stale", evidence=0, silence_s=90))
    fired, muted, again = run(values, (6, Mute("s0", at(6), at(8))), digests=digests)
    assert fired.time <= muted.time <= again.time and muted.resolution == "muted"
    assert fired.id == muted.id != again.id


def test_accept_says_so():
    values = healthy(1, 12)
    values[0, 7 * WINDOW :] += 6
    assert [alert.resolution for alert in run(values, (10, Accept("*")))] == [None, "accepted"]


def test_times_are_in_order_for_each_kind():
    random = np.random.default_rng(0)
    values = steady(4, 40) + 30 * (random.random((4, 40 * 12)) < 0.03).repeat(24, axis=1)
    alerts, firing = replayed(readings_of(values, 300), Profile(Shape(float(DAY_S)), limits=(0.0, 70.0))), {}
    for alert in alerts:
        was = firing.pop((alert.sensor, alert.kind), None)
        assert (was is None) == (alert.state == "firing") == (alert.resolution is None)
        assert MONDAY_S < alert.since.timestamp() <= alert.time.timestamp()
        firing |= {(alert.sensor, alert.kind): alert.id} if was is None else {}
        assert was in (None, alert.id)
    assert len(alerts) > 50 and len({alert.id for alert in alerts}) == sum(
        not one.resolution for one in alerts
    )


def kinds(alerts, since_day):
    return [alert.kind for alert in alerts if alert.state == "firing" and days_in(alert) >= since_day]


def test_a_switch_that_begins_to_toggle_gets_a_reason():
    values = np.zeros((1, 2200))
    values[0, 2000::4] = 1
    assert alerts_of(values, 45, HOUR_S)[0].reason == "Spiked to 1; it normally goes no higher than 0."


@pytest.mark.parametrize("wild", [[40], [100], [160], [200], range(3 * 288, 7 * 288, 150)], ids=str)
def test_wild_readings_that_were_learnt_do_not_hide_a_change_of_level(wild):
    values = steady(1, 45)
    values[0, list(wild)] = 9999
    values[0, 40 * 288 : 42 * 288] += 10
    assert "drift" in kinds(alerts_of(values, 300, DAY_S), 40)


def test_a_peer_alert_ends_when_the_group_follows():
    values = steady(5, 14)
    values[0, 10 * 288 :] += 10
    values[1:, 10 * 288 + 60 :] += 10
    assert story(alerts_of(values, 300, DAY_S), "peer") == [(None, 10), ("recovered", 10)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("times", [3, 5])
def test_noise_that_goes_on_gets_no_all_clear_even_while_the_peers_are_away(times, seed):
    values = np.random.default_rng(seed).normal(size=(5, 30 * 288))
    values[0, 10 * 288 :] *= times
    values[1:, 13 * 288 : 14 * 288] = np.nan
    alerts = [alert for alert in alerts_of(20 + values, 300, DAY_S) if alert.kind != "spike"]
    assert alerts and not {"recovered", "forgotten"} & {alert.resolution for alert in alerts}


def test_a_noise_alert_is_forgotten_when_the_pace_changes():
    values = steady(1, 14)
    values[0, 10 * 288 :] = 50 + 5 * (values[0, 10 * 288 :] - 50)
    values[0, 12 * 288 :][np.arange(2 * 288) % 3 > 0] = np.nan
    assert story(alerts_of(values, 300, DAY_S), "drift")[:2] == [(None, 10), ("forgotten", 12)]


def test_a_sensor_that_comes_back_repaired_after_a_week_has_recovered():
    values = steady(1, 22)
    values[0, 10 * 288 : 11 * 288] += 10
    values[0, 11 * 288 : 19 * 288] = np.nan
    values[0, 20 * 288 :] += 10
    assert story(alerts_of(values, 300, DAY_S), "drift") == [(None, 10), ("recovered", 19), (None, 20)]


@pytest.mark.parametrize("windows", [0.7, 1.5])
def test_a_young_sensor_is_held_against_an_accepted_span(windows):
    values = healthy(3, 6)
    past = Past(values[0].mean() - 15, 1.0, {"s1": values[1].mean(), "s2": values[2].mean()})
    alerts = [alert for alert in run(values, (windows, Accept("s0", past))) if alert.kind != "spike"]
    assert sorted((alert.kind, alert.state) for alert in alerts) == [("drift", "firing"), ("peer", "firing")]


def test_a_small_loss_adds_up_across_nights_in_which_nothing_is_sent():
    values = inverters(random := np.random.default_rng(0), 8, 20, 900, 12, cloudy=True)
    values *= random.normal(1, 0.06, values.shape)
    values[0, 14 * 96 :] *= 0.9
    values[:, (np.arange(20 * 96) % 96 < 22) | (np.arange(20 * 96) % 96 > 76)] = np.nan
    alerts = [
        one
        for one in replayed(readings_of(values, 900), Profile(Shape(float(DAY_S))))
        if one.kind != "silent"
    ]
    assert alerts == alerts_of(values, 900, DAY_S)
    assert [(alert.sensor, alert.kind, alert.state) for alert in alerts] == [("s0", "peer", "firing")]
    assert days_in(alerts[0]) < 17


@pytest.mark.parametrize("start", range(5))
def test_a_sensor_that_dies_within_its_usual_range_gets_no_all_clear(start):
    """A river has been at 0 in winter, so only the suddenness is rare, wherever in a sub-window it falls."""
    days = np.arange(300 * 96) / 96
    values = 8 - 8 * np.cos(2 * np.pi * days / 365) + np.sin(2 * np.pi * days)
    values += np.random.default_rng(0).normal(0, 0.02, len(days))
    values[290 * 96 + start :] = 0
    alerts = [alert for alert in alerts_of(values[None], 900, DAY_S) if 290 <= days_in(alert) < 291]
    assert "drift" in {alert.kind for alert in alerts}
    assert {alert.resolution for alert in alerts} <= {None, "replaced"}
