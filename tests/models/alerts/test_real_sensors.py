"""Simulated sensors that follow the sun, work shifts, wander, or change their pace."""

import numpy as np
import pytest

from densiflow.models.readings import Decoded
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.replay import learn_baselines
from testkit.fleets import (
    DAY_S,
    HOUR_S,
    MONDAY_S,
    alerts_of,
    ar1,
    healthy_fleet,
    inverters,
    machine,
    readings_of,
    replayed,
)
from tests.models.alerts.fleets import told


def days_in(alert):
    return (alert.time.timestamp() - MONDAY_S) / DAY_S


@pytest.mark.parametrize("cloudy", [False, True])
@pytest.mark.parametrize(("window_s", "days"), [(HOUR_S, 8), (DAY_S, 16)])
def test_a_dead_inverter_fires_on_the_first_morning_and_stays(window_s, days, cloudy):
    values = inverters(np.random.default_rng(days), 4, days, 300, 9, cloudy)
    values[0, (days - 4) * 288 :] = 0
    alerts = alerts_of(values, 300, window_s)
    assert {alert.sensor for alert in alerts} == {"s0"}
    by_peers = [alert for alert in alerts if alert.kind == "peer"]
    assert days - 4 < days_in(by_peers[0]) <= days - 3.5
    assert {alert.resolution for alert in by_peers} <= {None, "replaced"} and by_peers[-1].state == "firing"


@pytest.mark.parametrize("cloudy", [False, True])
@pytest.mark.parametrize(("failed", "count"), [(2, 3), (2, 4), (7, 8)])
@pytest.mark.parametrize("window_s", [HOUR_S, DAY_S])
@pytest.mark.parametrize("day", [5, 16])
def test_most_inverters_stay_off_after_a_night_and_only_they_are_named(day, window_s, failed, count, cloudy):
    values = inverters(np.random.default_rng(day), count, day + 10, 300, 9, cloudy)
    values[:failed, day * 288 :] = 0
    alerts, dead = alerts_of(values, 300, window_s), {f"s{row}" for row in range(failed)}
    assert {one.sensor for one in alerts if one.measure == "level" or int(days_in(one)) == day} == dead
    assert {one.sensor for one in alerts if one.kind == "peer" and day < days_in(one) <= day + 0.5} == dead
    assert {sensor for sensor, kind in open_at_the_end(alerts) if kind == "peer"} == dead


@pytest.mark.parametrize("hour", [0, 4, 5, 6, 17, 18, 19])
@pytest.mark.parametrize("window_s", [HOUR_S, DAY_S])
def test_one_inverter_that_reads_high_in_the_dark_is_named_and_not_those_at_rest(window_s, hour):
    values = inverters(np.random.default_rng(0), 5, 13, 300, 9, cloudy=True)
    values[0, 11 * 288 + 12 * hour :] += values.max() / 3
    assert {alert.sensor for alert in alerts_of(values, 300, window_s)} == {"s0"}


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1.3, 2, 0.1, 1)], ids=["alike", "of different sizes"])
@pytest.mark.parametrize("loss", [5, 10, 20, 30, 40])
def test_a_loss_is_caught_on_the_first_day_and_called_a_loss(loss, sizes):
    values = inverters(np.random.default_rng(loss), 4, 16, 600, 15, cloudy=False) * np.array(sizes)[:, None]
    values[3, 12 * 144 :] *= 1 - loss / 100
    alerts = alerts_of(values, 600, DAY_S, tolerance=0.1)
    assert {one.sensor for one in alerts} == {"s3"} and "recovered" not in {one.resolution for one in alerts}
    alert = next(one for one in alerts if one.kind == "peer")
    assert (alert.sensor, alert.kind, alert.measure, int(days_in(alert))) == ("s3", "peer", "level", 12)
    assert 100 * (1 - alert.value / alert.expected) == pytest.approx(loss, abs=1.5)
    assert "% less than its peers" in alert.reason


def test_a_fault_that_recurs_alerts_each_time():
    values = np.random.default_rng(1).normal(32, 0.5, (1, 6 * 1440))
    for day, hour in enumerate([9, 15, 4, 20, 11], 1):
        values[0, day * 1440 + hour * 60 :][:120] -= 12
    alerts = alerts_of(values, 60, HOUR_S, tolerance=1.0)
    assert [(int(days_in(alert)), alert.state) for alert in alerts] == [
        (day, state) for day in range(1, 6) for state in ("firing", "resolved")
    ]


def test_a_machine_that_warms_up_still_announces_a_tripling():
    seconds = np.arange(150 * 60)
    values = (
        0.203 + 0.004 * ((seconds - 900) / 600).clip(0, 1) + np.random.default_rng(1).normal(0, 0.0015, 9000)
    )
    last = alerts_of((values * np.where(seconds >= 7200, 3, 1))[None], 1, 300)[-1]
    assert (last.state, last.severity) == ("firing", "critical") and "times as much" in last.reason
    assert last.value / last.expected == pytest.approx(3, abs=0.15)
    assert 7200 < days_in(last) * DAY_S < 7260


@pytest.mark.parametrize("phi", [0, 0.999])
@pytest.mark.parametrize("faster", [True, False])
@pytest.mark.parametrize("sensors", [1, 4])
def test_a_change_of_pace_is_no_fault(sensors, faster, phi):
    values, at = 20 + ar1(np.random.default_rng(0), phi, (sensors, 12 * 720)), np.arange(12 * 720)
    values[1:, at % 12 != 0] = values[0, (at % 12 != 0) & ((at < 8 * 720) == faster)] = np.nan
    assert alerts_of(values, 5, HOUR_S) == []


def test_a_steady_fleet_is_quiet_for_two_weeks():
    values = 20 + 0.1 * ar1(np.random.default_rng(7), 0.5, (16, 14 * 1440))
    assert alerts_of(values.round(3), 60, HOUR_S, np.arange(16) // 4) == []


@pytest.mark.parametrize("kind", ["autocorrelated", "skewed", "daily", "rounded"])
def test_healthy_sensors_are_quiet_alone_and_in_a_group(kind):
    groups, times_s = np.array([0, 0, 0, 0, 4, 5]), MONDAY_S + 60 * np.arange(5 * 1440)
    assert alerts_of(healthy_fleet(kind, np.random.default_rng(3), groups, times_s), 60, HOUR_S, groups) == []


def shifts(days):
    hours = np.arange(days * 480) / 20
    working = (hours % 24 >= 6) & (hours % 24 < 16.5) & (hours // 24 % 7 < 5)
    noise = np.random.default_rng(0).normal(size=(2, len(hours)))
    return np.where(working, 50 + noise[0], 5 + 0.3 * noise[1])[None]


def test_only_the_first_shift_of_a_lone_machine_alerts():
    alerts = alerts_of(shifts(22), 180, HOUR_S)
    assert [(alert.state, int(days_in(alert))) for alert in alerts] == [("firing", 0), ("resolved", 0)]


@pytest.mark.parametrize(
    ("day", "hour", "level"),
    [(9, 1, 50), (20, 9, 50), (17, 9, 5)],
    ids=["on at night", "on on a Sunday", "off in a shift"],
)
def test_a_level_that_is_usual_only_at_other_times_is_a_fault(day, hour, level):
    values = shifts(22)
    values[0, day * 480 + hour * 20 :][:60] = np.random.default_rng(1).normal(level, 0.3, 60)
    fired, resolved = alerts_of(values, 180, HOUR_S)[2:]
    assert "hour of the week" in fired.reason and -0.01 < 24 * (days_in(fired) - day) - hour < 0.5
    assert resolved.state == "resolved"


@pytest.mark.parametrize("seed", range(4))
def test_a_step_in_a_young_machine_fires_within_30_s_and_its_end_raises_nothing(seed):
    values = machine(np.random.default_rng(seed), 960)
    values[[seed, 5], 420:720] += [[4], [-6]] * values[[seed, 5], :420].std(axis=1, keepdims=True)
    alerts = [alert for alert in alerts_of(values, 1, 120, np.arange(8)) if alert.kind != "spike"]
    assert told(alerts) == sorted(
        (f"s{q}", "drift", state) for q in (seed, 5) for state in ("firing", "resolved")
    )
    for alert in alerts:
        start, within = {None: (420, 30), "recovered": (720, 60), "accepted": (420, 150)}[alert.resolution]
        assert start < days_in(alert) * DAY_S <= start + within
        assert alert.resolution != "accepted" or alert.sensor == "s5", (
            "only a wanderer stays within its range"
        )


def test_a_sensor_that_was_wrong_from_the_start_is_found_against_a_known_good_run():
    random, profile = np.random.default_rng(0), Profile(Shape(1200.0))
    good, later = (
        readings_of(random.normal(20, 1, (3, 1000)) + np.array([[shift], [0], [0]]), 6) for shift in (0, 4)
    )
    assert replayed(later, profile) == []
    baselines = learn_baselines(Rules({"": profile}), [Decoded(good)], good.time.max())
    alerts = replayed(later, profile, baselines=baselines)
    assert told(alerts) == [("s0", "drift", "firing"), ("s0", "peer", "firing")]


def test_all_that_a_known_good_span_holds_is_learnt():
    readings, profile = readings_of(shifts(3), 180), Profile(Shape(float(HOUR_S)))
    baselines = learn_baselines(
        Rules({"": profile}), [Decoded(readings)], readings.time.max(), end_s=MONDAY_S + DAY_S
    )
    assert len(replayed(readings, profile)) == 2
    assert replayed(readings, profile, baselines=baselines) == []


def steady(sensors, days, seed=0):
    return np.random.default_rng(seed).normal(50, 0.5, (sensors, int(days * 1440)))


def open_at_the_end(alerts):
    return {key for key, state in {(a.sensor, a.kind): a.state for a in alerts}.items() if state == "firing"}


@pytest.mark.parametrize(("sensors", "apart"), [(2, 5), (4, 8)])
def test_halves_that_part_with_no_past_to_tell_are_both_named_and_resolve_when_they_meet(sensors, apart):
    random = np.random.default_rng(0)
    values = steady(sensors, 6) + 20 * ar1(random, 0.99, (1, 6 * 1440))
    values[: sensors // 2, 4 * 1440 : 4 * 1440 + 420] += apart
    alerts = alerts_of(values, 60, HOUR_S)
    assert told(alerts) == [
        (f"s{row}", "peer", state) for row in range(sensors) for state in ("firing", "resolved")
    ]


def test_a_peer_alert_ends_when_its_peers_are_long_gone():
    values = steady(3, 11) + 20 * np.sin(np.arange(11 * 1440) / 200)
    values[0, 2 * 1440 :] += 5
    values[1:, 3 * 1440 :] = np.nan
    assert "no peer" in [alert for alert in alerts_of(values, 60, HOUR_S) if alert.kind == "peer"][-1].reason


@pytest.mark.parametrize("sensors", [1, 4])
def test_a_slow_ramp_ends_up_firing(sensors):
    values = steady(sensors, 13)
    values[0, 8 * 1440 :] += np.arange(5 * 1440) / 720
    assert ("s0", "drift") in open_at_the_end(alerts_of(values, 60, HOUR_S))


@pytest.mark.parametrize("first", [-999, 0, 1e20])
def test_wild_first_readings_do_not_blind_a_sensor(first):
    values = steady(4, 2)
    values[0, :10] = first
    values[0, 2000:] += 5
    assert told(alerts_of(values, 60, HOUR_S)) == [("s0", "drift", "firing"), ("s0", "peer", "firing")]


@pytest.mark.parametrize("size", [30, -100])
@pytest.mark.parametrize("sub_window", [5, 14])
@pytest.mark.parametrize("window_s", [HOUR_S, DAY_S])
def test_a_spike_in_a_new_sensor_hides_no_other_after_three_weeks(window_s, sub_window, size):
    step_s = window_s // 100
    values = np.random.default_rng(sub_window).normal(size=(1, 24 * DAY_S // step_s))
    values[0, [5 * sub_window + 3, 22 * DAY_S // step_s, 23 * DAY_S // step_s]] = size
    found = alerts_of(values, step_s, window_s)
    assert [(alert.kind, alert.state) for alert in found] == [("spike", "firing"), ("spike", "resolved")] * 2


def test_a_spike_in_a_known_good_span_stays_usual():
    good, later = steady(1, 1), steady(1, 24, seed=1)
    good[0, 20] = later[0, 23 * 1440] = 65
    readings, profile = readings_of(good, 60), Profile(Shape(2.0 * HOUR_S))
    baselines = learn_baselines(Rules({"": profile}), [Decoded(readings)], readings.time.max())
    assert replayed(readings_of(later, 60), profile, baselines=baselines) == []


def test_a_freeze_is_stuck_each_time_also_in_a_sensor_that_rests_at_night():
    values = inverters(np.random.default_rng(0), 1, 10, 300, 14, cloudy=True)
    for day in range(2, 10):
        values[0, day * 288 + 108 :][:60] = values[0, day * 288 + 108]
    alerts = [alert for alert in alerts_of(values, 300, HOUR_S) if alert.kind == "stuck"]
    assert [int(days_in(alert)) for alert in alerts if alert.state == "firing"] == list(range(2, 10))


def test_a_sensor_that_dies_just_outside_its_range_is_stuck():
    values = steady(1, 4) + 45 * np.sin(np.arange(4 * 1440) * np.pi / 720)
    values[0, 2 * 1440 + 1080 :] = 0
    assert ("s0", "stuck") in open_at_the_end(alerts_of(values, 60, HOUR_S))


@pytest.mark.parametrize("seed", range(8))
def test_pumps_that_cycle_each_in_its_own_way_fall_quiet_in_their_first_days(seed):
    random = np.random.default_rng(seed)
    spells = random.integers((120, 30), (300, 90), (4, 80, 2)).reshape(4, -1)
    running = np.array([np.repeat(np.arange(160) % 2, own)[: 7 * 1440] for own in spells])
    alerts = alerts_of(steady(4, 7, seed) + 30 * running, 60, HOUR_S)
    assert max(map(days_in, alerts)) < 3 and not open_at_the_end(alerts)


def test_an_intermittent_fault_is_a_few_alerts():
    values = steady(1, 5)
    values[0, 2 * 1440 : 4 * 1440][np.random.default_rng(1).random(2 * 1440) < 0.05] = 0
    alerts = alerts_of(values, 60, HOUR_S)
    assert alerts[0].reason.startswith("Spiked to 0;") and not open_at_the_end(alerts)
    assert sum(alert.state == "firing" for alert in alerts) <= 12


@pytest.mark.parametrize("window_s", [HOUR_S, DAY_S])
def test_a_gross_spike_is_not_learnt(window_s):
    values = np.random.default_rng(0).uniform(-1.7, 1.7, (1, 3000 * 10))
    values[0, [20_003, 21_214, 23_555, 26_116, 28_877]] = 15
    found = alerts_of(values, window_s / 200, window_s)
    assert [(alert.kind, alert.state) for alert in found] == [("spike", "firing"), ("spike", "resolved")] * 5


def test_a_spike_the_other_way_is_not_hidden_by_a_drift():
    values = steady(1, 2)
    values[0, 1440:] -= 3
    values[0, 2400:2414] += 30
    kinds = [alert.kind for alert in alerts_of(values, 300, DAY_S) if days_in(alert) > 6]
    assert kinds == ["spike", "spike"]


def test_bursts_such_as_those_of_a_door_are_learnt_in_the_first_day():
    values = steady(1, 4)
    for number, start in enumerate(np.cumsum(np.random.default_rng(1).integers(40, 100, 70))):
        values[0, start : start + (15 if number % 10 == 9 else 2)] += 40
    assert max(map(days_in, alerts_of(values, 60, HOUR_S))) < 1


@pytest.mark.parametrize("kind", ["heavy-tailed", "skewed"])
def test_a_long_tail_raises_about_one_alert_a_year(kind):
    groups, times_s = np.arange(12), MONDAY_S + 600 * np.arange(365 * 144)
    alerts = alerts_of(healthy_fleet(kind, np.random.default_rng(0), groups, times_s), 600, DAY_S, groups)
    assert sum(alert.state == "firing" for alert in alerts) <= len(groups)


def test_a_sensor_that_wanders_for_a_year_is_not_held_to_a_weekly_cycle():
    values = 20 + ar1(np.random.default_rng(0), 0.98, (8, 365 * 24))
    assert [alert for alert in alerts_of(values, HOUR_S, DAY_S, np.arange(8)) if "week" in alert.reason] == []
