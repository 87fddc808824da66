"""The ranking of simulated fleets, against pandas."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import densiflow
from densiflow.cli.ranking_text import ranking_lines
from densiflow.models.records import utc
from densiflow.models.similarity.ranking import Ranking, Window
from testkit.sensors import autoregressive

DAY = 86_400


def fleet(days=30, seed=0):
    """Daily means of seven sensors under one sky."""
    rng = np.random.default_rng(seed)
    sky = 100 * np.exp(0.3 * autoregressive(rng, 0.7, days))
    return pd.DataFrame(sky[:, None] * rng.normal(1, 0.01, (days, 7)), columns=list("abcdefg"))


def window(sensor, day, mean, period=None):
    bounds = utc(day * DAY), utc((day + 1) * DAY)
    return Window(sensor, "g", bounds[1], 10 * day + 10, 10, mean, mean - 1, mean + 1, period, *bounds)


def ranked(table, *span, period=None):
    ranking = Ranking(*span)
    for (day, sensor), mean in table.stack().dropna().items():
        ranking.add(window(sensor, day, mean, period))
    return {record.sensor: record for record in ranking.records()}


@pytest.mark.parametrize("options", [{"window": "1d"}, {"window": "30d", "history": "off"}, {"window": 100}])
def test_replay_ranks_over_its_whole_input(options):
    table = fleet(250) * [1, 0.9, 1.02, 1, 0.95, 1.05, 1]
    table.index = pd.date_range("2026-01-01 05:00", periods=250, freq="h")
    result, means = densiflow.replay(table, wide=True, **options), table.mean().sort_values()
    assert list(result.ranking["sensor"]) == list(means.index)
    assert list(result.ranking["ratio"]) == pytest.approx(list(means / means.median()), rel=1e-5)
    assert list(result.ranking["gap"]) == pytest.approx(list(means - means.median()), rel=1e-3, abs=1e-6)
    assert set(result.ranking["count"]) == {250}
    assert result.history.empty == ("history" in options)


def test_a_sensor_that_was_there_only_for_the_dull_days_is_not_called_weak():
    table = fleet()
    table["a"] = table["a"].where(table["b"] < table["b"].median())
    assert table["a"].mean() < 0.9 * table["b"].mean()
    assert ranked(table)["a"].ratio == pytest.approx(1, abs=0.01)


def test_since_is_when_a_difference_began_and_null_once_it_has_ended():
    table = fleet()
    table["a"] *= 0.9
    table.loc[25, "a"] *= 0.3
    table.loc[12:, "b"] *= 0.9
    table.loc[:24, "c"] *= 1.1
    found = ranked(table)
    assert [found[name].since for name in "abc"] == [utc(0), utc(12 * DAY), None]
    assert ranked(table, 20 * DAY, 24 * DAY)["b"].ratio == pytest.approx(0.9, abs=0.02)


def test_the_margin_covers_the_true_ratio():
    found = [ranked(fleet(seed=seed) * [0.9, 1, 1, 1, 1, 1, 1])["a"] for seed in range(60)]
    assert np.mean([abs(record.ratio - 0.9) <= record.ratio_margin for record in found]) >= 0.9
    assert np.median([record.ratio_margin for record in found]) < 0.01
    short = ranked(fleet(2) * [0.5, 1, 1, 1, 1, 1, 1])["a"]
    assert (short.gap_margin, short.ratio_margin, short.since) == (None, None, None)


def test_a_healthy_sensor_seldom_has_a_since_and_a_late_step_has_its_own():
    assert (
        np.mean([one.since is not None for seed in range(20) for one in ranked(fleet(seed=seed)).values()])
        < 0.1
    )
    table = fleet(100)
    table.loc[94:, "a"] *= 0.8
    assert ranked(table)["a"].since == utc(94 * DAY)


def test_angles_and_values_around_zero_have_a_gap_and_no_ratio():
    table = pd.DataFrame({"a": [-10.0] * 4, "b": [-0.5] * 4, "c": [5.0] * 4})
    for found in ranked(table), ranked(table % 360, period=360.0):
        assert [(record.gap, record.ratio) for record in found.values()] == [
            (-9.5, None),
            (0, None),
            (5.5, None),
        ]


def test_an_amended_window_counts_once_and_a_sensor_with_no_peer_comes_last():
    ranking = Ranking()
    for one in window("a", 5, 1.0), window("b", 0, 99.0), window("c", 0, 20.0), window("b", 0, 10.0):
        ranking.add(one)
    found = [(record.sensor, record.gap, record.count) for record in ranking.records()]
    assert found == [("b", -5, 10), ("c", 5, 10), ("a", None, 10)]


def test_a_sensor_that_comes_to_report_on_change_has_all_its_windows_weighed_by_time():
    ranking = Ranking()
    for day, mean in enumerate([40.0, 10.0, 10.0]):
        ranking.add(replace(window("a", day, mean), weight="time" if day else "readings"))
        ranking.add(window("b", day, 20.0))
        ranking.add(window("c", day, 20.0))
    assert [record.gap for record in ranking.records()] == pytest.approx([0, 0, 0], abs=1e-9)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize(("night", "ratio"), [(-0.01, 0.9), (-0.5, None)])
def test_a_little_standby_power_at_night_leaves_the_ratio(unit, night, ratio):
    ranking = Ranking()
    for sensor, mean in zip("abc", [0.9, 1, 1], strict=True):
        ranking.add(replace(window(sensor, 0, mean * unit), min=night * unit))
    assert ranking.records()[0].ratio == ratio


def test_below_zero_the_lowest_is_printed_as_lower():
    found = ranked(pd.DataFrame({"a": [-22.0], "b": [-20.0], "c": [-19.0]}))
    assert [record.ratio for record in found.values()] == [1.1, 1, 0.95]
    lines = list(ranking_lines(list(found.values()), UTC, 3))[2:5]
    assert [line.split()[3] for line in lines] == ["-10.0%", "+0.0%", "+5.0%"]


@pytest.mark.parametrize("wild_day", [0, 2])
def test_one_wild_day_of_three_widens_the_interval(wild_day):
    table = fleet(3)
    table.loc[wild_day, "a"] *= 0.5
    record = ranked(table)["a"]
    assert record.gap_margin > abs(record.gap) > 10
