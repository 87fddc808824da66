"""Named scenarios, with a reading every 6 s and sub-windows of a minute."""

import re

import numpy as np
import pytest

from densiflow.models.rules import Profile, Shape
from testkit.fleets import MONDAY_S, alerts_of, ar1, readings_of, replayed
from tests.models.alerts.fleets import told

WINDOW = 200


def healthy(sensors, windows, seed=0):
    """Unit noise around a level of each sensor's own."""
    random = np.random.default_rng(seed)
    return random.normal(size=(sensors, windows * WINDOW)) + random.uniform(10, 30, (sensors, 1))


def judged(values, **settings):
    return alerts_of(values, 6, 6 * WINDOW, **settings)


def under(values, shape):
    return replayed(readings_of(values, 6), Profile(shape))


def windows_in(alert):
    return (alert.time.timestamp() - MONDAY_S) / (6 * WINDOW)


def both(*sensors, state="firing"):
    return [(sensor, kind, state) for sensor in sensors for kind in ("drift", "peer")]


@pytest.mark.parametrize("timed", [True, False], ids=["timed", "counted"])
@pytest.mark.parametrize("sensors", [1, 2, 3, 6])
def test_a_gross_fault_is_named_after_two_windows_of_warm_up(sensors, timed):
    values = healthy(sensors, 4)
    values[0, 2 * WINDOW :] += 6
    alerts = under(values, Shape(WINDOW * 6.0 if timed else WINDOW, timed))
    assert told(alerts) == both("s0")[: 1 + (sensors > 1)]
    assert all(2 < windows_in(alert) < 2.5 for alert in alerts)


@pytest.mark.parametrize("sensors", [1, 4])
@pytest.mark.parametrize(
    ("measures", "fault"),
    [
        ({"level"}, lambda random, n: random.normal(2, 1, n)),
        ({"noise"}, lambda random, n: random.normal(0, 2.5, n)),
        ({"noise"}, lambda random, n: random.normal(0, 0.3, n)),
    ],
    ids=["shift", "wider", "narrower"],
)
def test_each_measure_shows_its_kind_of_change(measures, fault, sensors):
    random = np.random.default_rng(1)
    values = 20 + random.normal(size=(sensors, 10 * 1200))
    values[0, 8 * 1200 :] = 20 + fault(random, 2 * 1200)
    alerts = [alert for alert in alerts_of(values, 1, 1200) if alert.kind != "spike"]
    assert {(alert.sensor, alert.state) for alert in alerts} == {("s0", "firing")}
    assert {alert.measure for alert in alerts} <= measures


def test_a_small_shift_is_found_in_a_large_group():
    values = healthy(60, 8)
    values[17, 6 * WINDOW :] += 2.5
    assert told(judged(values)) == both("s17")


@pytest.mark.parametrize("sensors", [1, 2, 3])
def test_a_lasting_fault_stays_firing_and_resolves_once_it_is_repaired(sensors):
    values = healthy(sensors, 40)
    values[0, 4 * WINDOW : 35 * WINDOW] += 4
    alerts = judged(values)
    kinds = ["drift"] if sensors == 1 else ["drift", "peer"]
    assert told(alerts) == [("s0", kind, state) for kind in kinds for state in ("firing", "resolved")]
    assert all(35 < windows_in(alert) < 35.5 for alert in alerts if alert.state == "resolved")


def test_a_fault_that_grows_much_worse_is_announced_again():
    values = healthy(1, 8)
    values[0, 4 * WINDOW :] += 3
    values[0, 6 * WINDOW :] += 60
    first, replaced, second = (alert for alert in judged(values) if alert.kind == "drift")
    assert [alert.state for alert in (first, replaced, second)] == ["firing", "resolved", "firing"]
    assert first.id == replaced.id != second.id and replaced.resolution == "replaced"
    assert (first.severity, second.severity) == ("warning", "critical")
    assert second.value == pytest.approx(first.expected + 63, abs=1)


@pytest.mark.parametrize("sensors", [2, 3, 6])
@pytest.mark.parametrize("move", ["step", "swing", "ramp"])
def test_the_whole_fleet_moving_together_is_no_fault(move, sensors):
    at = np.arange(12 * WINDOW)
    path = {"step": 50.0 * (at > 1054), "swing": 20 * np.sin(at / 700), "ramp": at / 50}[move]
    assert judged(healthy(sensors, 12) + np.linspace(0.9, 1.1, sensors)[:, None] * path) == []


@pytest.mark.parametrize(("failed", "sensors"), [(1, 2), (2, 3), (2, 4), (3, 4), (7, 10)])
def test_the_members_that_moved_are_named_however_many_they_are(failed, sensors):
    values = healthy(sensors, 9)
    values[:failed, 6 * WINDOW :] += 6
    assert told(judged(values)) == both(*(f"s{row}" for row in range(failed)))


def test_alerts_do_not_flap_when_only_one_member_is_left_healthy():
    values = healthy(4, 20)
    for sensor, start in enumerate([3, 6, 9]):
        values[sensor, start * WINDOW :] += 6
    assert told(judged(values)) == both("s0", "s1", "s2")


def test_a_pair_that_moves_apart_evenly_is_named_together():
    values = healthy(2, 8)
    values[:, 6 * WINDOW :] += [[3], [-3]]
    alerts = [alert for alert in judged(values) if alert.kind == "peer"]
    assert told(alerts) == [("s0", "peer", "firing"), ("s1", "peer", "firing")]
    assert all("its only peer" in alert.reason for alert in alerts)


def test_unrelated_sensors_in_one_group_do_not_blame_each_other():
    random = np.random.default_rng(2)
    values = ar1(random, 0.99, (5, 30 * WINDOW)) * [[0.01], [1], [100], [5], [0.2]] + [
        [0],
        [5],
        [900],
        [-40],
        [7],
    ]
    values[1, 25 * WINDOW :] += 15
    assert {alert.sensor for alert in judged(values)} == {"s1"}


def test_noise_that_the_swings_hide_is_found():
    values = healthy(4, 8) * 0.1 + 10 * np.sin(np.arange(8 * WINDOW) / 60)
    values[2, 6 * WINDOW :] += np.random.default_rng(1).normal(0, 1, 2 * WINDOW)
    alerts = judged(values)
    assert {alert.sensor for alert in alerts} == {"s2"}
    assert alerts[0].reason.startswith("Noisier than")


def test_peers_that_report_slowly_and_out_of_step_are_compared():
    random = np.random.default_rng(0)
    minutes = np.arange(6 * 1440)
    values = 20 + 8 * np.sin(minutes * np.pi / 720) + random.normal(0, 0.1, (4, len(minutes)))
    values[0, 4 * 1440 :] += 3
    values[(minutes + 4 * np.arange(4)[:, None]) % 15 != 0] = np.nan
    assert ("s0", "peer", "firing") in (alerts := told(alerts_of(values, 60, 3600)))
    assert {sensor for sensor, *_ in alerts} == {"s0"}


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_reason_adds_up_in_any_unit(scale):
    values = np.random.default_rng(0).normal(76.5, 0.5, (4, 6 * WINDOW))
    values[0, 4 * WINDOW :] *= 0.8
    (alert,) = (alert for alert in judged(values * scale) if alert.kind == "peer")
    percent, value, expected = map(
        float,
        re.fullmatch(
            r"Reads (\d+)% less than its peers: (\S+) where (\S+) is expected\.", alert.reason
        ).groups(),
    )
    assert percent == 20 == round(100 * (1 - value / expected))
    assert (alert.value, alert.expected) == pytest.approx((61.2 * scale, 76.5 * scale), rel=0.01)
    assert (alert.value, alert.expected) == pytest.approx((value, expected), rel=0.001)


def test_a_small_change_far_from_zero_is_shown_with_enough_digits():
    values = np.random.default_rng(0).normal(1013.0, 0.001, (1, 6 * WINDOW))
    values[0, 4 * WINDOW :] += 0.5
    (alert,) = judged(values)
    assert alert.reason == "Reads 0.5 more than usual: 1013.5 where 1013 is expected."


@pytest.mark.parametrize(
    ("settings", "fires"),
    [
        ({"tolerance": 2.0}, True),
        ({"tolerance": 4.0}, False),
        ({"sensitivity": 0.1}, False),
        ({"alerts": False}, False),
    ],
)
def test_settings_can_quieten_a_change(settings, fires):
    values = healthy(3, 8)
    values[0, 5 * WINDOW :] += 3
    assert told(judged(values, **settings)) == both("s0") * fires


def test_a_higher_sensitivity_finds_a_smaller_change():
    values = healthy(1, 12)
    values[0, 10 * WINDOW :] += 1.5
    assert [len(judged(values, sensitivity=sensitivity)) for sensitivity in (0.5, 1.5)] == [0, 1]


def test_angles_are_compared_on_the_circle():
    values = np.random.default_rng(0).normal([[-1], [0], [1], [0]], 5, (4, 8 * WINDOW))
    values[3, 5 * WINDOW :] -= 40
    alerts = under(values % 360, Shape(6.0 * WINDOW, period=360.0))
    assert told(alerts) == both("s3")
    assert all(alert.value == pytest.approx(320, abs=6) for alert in alerts)


def test_the_published_estimator_gets_alerts_too():
    values = healthy(3, 7)
    values[0, 4 * WINDOW :] += 4
    assert told(under(values, Shape(6.0 * WINDOW, estimator="single"))) == both("s0")


@pytest.mark.parametrize("sensors", [1, 3])
@pytest.mark.parametrize(("length", "size"), [(1, 65535), (1, -30), (6, 30)])
def test_a_short_excursion_is_a_spike_each_time_and_spoils_nothing(length, size, sensors):
    values = healthy(sensors, 14)
    for start in (6 * WINDOW + 3, 9 * WINDOW + 52):
        values[0, start : start + length] += size
    values[0, 12 * WINDOW :] += 3
    alerts = judged(values)
    assert [(alert.kind, alert.state) for alert in alerts[:4]] == [
        ("spike", "firing"),
        ("spike", "resolved"),
    ] * 2
    assert alerts[0].value == pytest.approx(values[0, 6 * WINDOW + 3], abs=3)
    assert told(alerts[4:]) == both("s0")[: 1 + (sensors > 1)]


def test_what_would_be_a_spike_is_none_in_a_heavy_tail():
    random = np.random.default_rng(0)
    values = np.array([random.normal(size=12 * WINDOW) * 3**0.5, random.standard_t(3, 12 * WINDOW)])
    values[:, 10 * WINDOW] = 25
    assert {alert.sensor for alert in judged(values, groups=[0, 1])} == {"s0"}


@pytest.mark.parametrize(("share", "fires"), [(0.05, True), (0.0, True), (0.4, False)])
def test_limit_fires_while_more_of_the_window_than_is_allowed_is_past_it(share, fires):
    values = 50 + 20 * np.sin(np.arange(3 * WINDOW) / 5.0)[None]
    values[0, WINDOW + WINDOW // 4 :] -= 15
    alerts = [
        alert for alert in judged(values, limits=(0.0, 65.0), limit_share=share) if alert.kind == "limit"
    ]
    alerts = alerts[:1] + alerts[1:][-1:]  # It may turn critical in between.
    assert [alert.state for alert in alerts] == ["firing", "resolved"] * fires
    if fires:
        assert "of the window is above 65" in alerts[0].reason
        assert alerts[0].value > alerts[0].expected == share and 1.8 < windows_in(alerts[1]) < 2.4


@pytest.mark.parametrize("sensors", [1, 4])
def test_a_frozen_sensor_is_stuck_and_nothing_else(sensors):
    values = healthy(sensors, 10)
    values[0, 2 * WINDOW : 7 * WINDOW] = values[0].mean()
    firing, resolved = judged(values)
    assert told([firing, resolved]) == [("s0", "stuck", "firing"), ("s0", "stuck", "resolved")]
    assert windows_in(firing) < 2.5
    assert 7 < windows_in(resolved) < 7.5


def test_a_sensor_that_drops_to_zero_is_stuck():
    values = healthy(1, 5)
    values[0, 3 * WINDOW :] = 0
    assert ("s0", "stuck", "firing") in told(judged(values))


@pytest.mark.parametrize("kind", ["constant", "rain", "solar", "saturated", "quantised", "setpoint"])
def test_a_sensor_that_is_often_flat_is_not_stuck(kind):
    at = np.arange(12 * WINDOW)
    noise, wave = np.random.default_rng(0).normal(size=len(at)), np.sin(at / 150)
    values = {
        "constant": np.full(len(at), 21.5),
        "rain": np.abs(noise) * (at % 900 < 60),
        "solar": np.maximum(wave, 0) * (100 + noise),
        "saturated": np.minimum(95 + 8 * wave + noise, 99.9).round(1),
        "quantised": (3 * wave).round(),
        "setpoint": np.where(at < 300, 18.0, 21.0),
    }[kind]
    alerts = judged(values[None])
    assert "stuck" not in {alert.kind for alert in alerts}
    assert len(alerts) <= {"rain": 4, "saturated": 2}.get(kind, 0), "only its first showers or its first turn"


def test_a_regular_cycle_that_was_there_from_the_start_is_learnt_at_its_first_turn():
    at = np.arange(60 * WINDOW)
    alerts = judged(healthy(1, 60) + 30 * (at % (7 * WINDOW) > 4 * WINDOW))
    assert [alert.state for alert in alerts] == ["firing", "resolved"]


def test_a_regular_fault_that_began_later_is_learnt_only_after_several_alerts():
    at = np.arange(40 * WINDOW)
    alerts = judged(healthy(1, 40) + 30 * ((at % (4 * WINDOW) < WINDOW) & (at >= 12 * WINDOW)))
    assert [alert.state for alert in alerts] == ["firing", "resolved"] * 6


def test_a_sensor_that_stops_is_silent_until_it_returns():
    values = healthy(3, 10)
    values[1, 3 * WINDOW : 6 * WINDOW] = np.nan
    firing, resolved = under(values, Shape(6.0 * WINDOW))
    assert told([firing, resolved]) == [("s1", "silent", "firing"), ("s1", "silent", "resolved")]
    assert 3 < windows_in(firing) < 4
    assert 6 <= windows_in(resolved) < 6.5


def test_a_sensor_with_many_gaps_does_not_flap():
    values, at = healthy(3, 12), np.arange(12 * WINDOW)
    values[0, at % 300 > 190] = np.nan
    alerts = under(values + 5 * np.sin(at / 100), Shape(6.0 * WINDOW))
    assert {alert.kind for alert in alerts} <= {"silent"}
    assert len(alerts) <= 2
