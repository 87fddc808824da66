"""The rule of backtests, on alerts made by hand. A sub-window is 10 s."""

import math

import numpy as np
import pytest

from densiflow.models.backtest import Alert, Fault, Score, alerts_of, backtest
from tests.support.records import START, alert

SENSORS = {"a1": (0, 1000, 10, "a"), "a2": (0, 1000, 10, "a"), "b": (0, 1000, 10, "b")}


def counts(alerts, faults, scored_from=-math.inf, sensors=SENSORS):
    score = backtest(alerts, faults, sensors, scored_from).score
    return score.faults, score.caught, score.false


@pytest.mark.parametrize(("start", "caught"), [(99, 0), (100, 1), (240, 1), (241, 0)])
def test_an_alert_catches_a_fault_if_it_starts_in_it_or_soon_after(start, caught):
    assert counts([(start, 900, "a2")], [("a?", 100, 200)]) == (1, caught, 1 - caught)
    assert counts([(start, 900, "b")], [("a?", 100, 200)]) == (1, 0, 1)


def test_each_sensor_has_its_own_sub_window():
    sensors = SENSORS | {"b": (0, 1000, 100, "b")}
    assert counts([(500, 600, "a1"), (500, 600, "b")], [("*", 100, 200)], sensors=sensors) == (1, 1, 1)


def test_close_faults_of_one_pattern_are_one():
    faults = [("b", 250, 300), ("b", 100, 200), ("b", 110, 120), ("b", 351, 360), ("a1", 100, 200)]
    found = [outcome.fault for outcome in backtest([], faults, SENSORS).outcomes]
    assert found == [("a1", 100, 200), ("b", 100, 300), ("b", 351, 360)]


def test_close_false_alerts_of_one_asset_count_once():
    alerts = [(at, at + 1, name) for at, name in [(0, "a1"), (50, "a2"), (100, "a1"), (151, "a1"), (50, "b")]]
    assert [one.start for one in backtest(alerts, [], SENSORS).false_alerts] == [0, 50, 151]


def test_a_silent_alert_can_only_catch():
    alerts = [Alert(150, 900, "b", silent=True), Alert(500, 900, "a1", silent=True)]
    assert backtest(alerts, [("b", 100, 200)], SENSORS).score == Score(1, 1, 0, 0, 2800)


def test_what_cannot_be_scored_is_named():
    faults = [("c", 400, 410), ("b", 1001, 1100), ("b", 100, 200), ("a1", 250, 350)]
    result = backtest([(260, 500, "a1"), (10, 20, "b")], faults, SENSORS, 300)
    assert [one.state for one in result.outcomes] == ["unscored", "missed", "no_sensor", "outside"]
    assert result.score == Score(1, 0, 0, 50, 3 * 700 - 150)
    assert backtest([], [Fault("a", 0, 1)], {}).score == Score()


@pytest.mark.parametrize("seed", range(20))
def test_time_in_alert_is_that_of_counting_each_second(seed):
    rng = np.random.default_rng(seed)
    sensors = {name: (*np.sort(rng.integers(0, 1000, 2)).tolist(), 2, name) for name in "abc"}
    sensors["d"] = (0, 1000, 2, "d")
    starts = rng.integers(0, 1000, 12).tolist()
    alerts = [(at, at + rng.choice([5, 90, math.inf]), str(rng.choice([*sensors]))) for at in starts]
    faults = [(name, at, at + 60) for name, at in zip("a*b", rng.integers(50, 900, 3).tolist(), strict=True)]
    healthy = [
        (name, second)
        for name, (first, last, *_) in sensors.items()
        for second in range(max(first, 100), last)
        if not any(pattern in (name, "*") and start <= second < end + 20 for pattern, start, end in faults)
    ]
    firing = sum(any(own == name and a <= second < b for a, b, own in alerts) for name, second in healthy)
    score = backtest(alerts, faults, sensors, 100).score
    assert (score.firing_s, score.healthy_s) == (firing, len(healthy))


def test_scores_add_up():
    total = sum([Score(3, 2, 1, 10, 100), Score(1, 1, 0, 0, 400)], Score())
    assert (total.missed, total.f1, total.in_alert) == (1, 0.75, 0.02)
    assert math.isnan(Score().f1) and math.isnan(Score().in_alert)


def test_records_become_spans():
    records = [alert("a"), alert("a", "silent", at=1), alert("a", at=2), alert("a", state="resolved", at=3)]
    assert alerts_of(records) == [(START, START + 3, "a", False), (START + 1, math.inf, "a", True)]
