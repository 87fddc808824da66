"""`keep`, and densities alone, in `replay` and a Monitor. The readings are simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import densiflow
from densiflow import InputError, Monitor
from densiflow.cli.main import app
from densiflow.models.records import OUTPUTS

START_S, STEP_S, WINDOW_S = 1_764_547_200, 60, 7200
KEEPS = ("rounds", "windows", "last")


def steady(steps=10 * 120 + 30):
    """Ten whole windows and a part of one, of five sensors."""
    frame = pd.DataFrame({"sensor": list("abcde") * steps, "group": "one"})
    frame["time"] = START_S + frame.index // 5 * STEP_S
    frame["value"] = np.random.default_rng(0).normal(20, 1, len(frame)).round(2)
    return frame


def troubled():
    """a drifts and moves to another group, b sticks, c pauses, d is sparse, and e passes a limit."""
    frame = steady()
    step, sensor = frame.index // 5, frame["sensor"]
    frame.loc[(sensor == "a") & (step > 700), "value"] += 6
    frame.loc[(sensor == "a") & (step > 1010), "group"] = "two"
    frame.loc[(sensor == "b") & (step > 500) & (step < 640), "value"] = 20.5
    frame.loc[(sensor == "e") & (step > 900) & (step < 930), "value"] = 50
    return frame[~((sensor == "c") & (step > 300) & (step < 650)) & ((sensor != "d") | (step % 17 == 0))]


def rows(frame):
    return frame.to_dict("records")


def distances(results):
    last = {row["sensor"]: row["neighbours"] for row in rows(results.similarity)}
    return {name: [(peer["sensor"], peer["wasserstein"]) for peer in peers] for name, peers in last.items()}


SUMMARISED_AFRESH = ("by time", "single")
"""Here a sub-window's summary depends on when it is made, which moves `gap` and `offset`."""
SETTINGS = {
    "timed": {},
    "count": {"window": 120},
    "rare rounds": {"every": "42m"},
    "frequent rounds": {"every": "2m"},
    "by time": {"weight": "time"},
    "single": {"estimator": "single"},
    "no neighbours": {"neighbours": 0},
    "baseline": {"baseline_to": "2025-12-01T05:00"},
}


@pytest.mark.parametrize("case", SETTINGS)
def test_alerts_history_and_the_end_are_the_same_whatever_is_kept(case):
    options = {"window": "2h", "limits": "..40", "group": "group"} | SETTINGS[case]
    every, windows, last = (densiflow.replay(troubled(), keep=keep, **options) for keep in KEEPS)
    assert {"silent", "limit", "peer"} <= {*every.alerts["kind"]}
    assert "Moved to another group." in {*every.alerts["reason"]}
    for output in ("alerts", "history", "incidents", "ranking", "rejected"):
        assert rows(getattr(every, output)) == rows(getattr(windows, output)) == rows(getattr(last, output))
    for output, key in (("density", "sensor"), ("similarity", "sensor"), ("groups", "group")):
        ends = [{row[key]: row for row in rows(getattr(one, output))} for one in (every, windows, last)]
        assert ends[1] == ends[2] and len(getattr(last, output)) == len(ends[0]), output
        if output == "density" or case not in SUMMARISED_AFRESH:
            assert ends[0] == ends[1], output
    assert distances(every) == distances(windows)
    all_densities = rows(every.density)
    assert all(row in all_densities for row in rows(windows.density))
    kept, whole = (frame["sensor"].value_counts() for frame in (windows.density, every.history))
    assert ((kept - whole).abs() <= 2).all() and len(
        windows.groups[windows.groups["group"] == "one"]
    ) <= whole.max() + 2
    assert every.similarity.empty == every.groups.empty == (case == "no neighbours")


@pytest.mark.parametrize("window", ["2h", 120])
def test_by_default_the_last_round_of_each_window_is_kept_and_so_is_the_end(window):
    every, kept = densiflow.replay(steady(), window, keep="rounds"), densiflow.replay(steady(), window)
    times = {START_S + number * WINDOW_S - STEP_S for number in range(1, 11)} | {steady()["time"].max()}
    for output in ("density", "similarity", "groups"):
        wanted = [row for row in rows(getattr(every, output)) if row["time"].timestamp() in times]
        distinct = [row for at, row in enumerate(wanted) if row not in wanted[:at]]
        assert rows(getattr(kept, output)) == distinct, output
    assert len(kept.density) == len(kept.similarity) == 5 * len(kept.groups) == 55


def test_a_sensor_that_falls_silent_is_kept_as_stale():
    frame = troubled()
    density = densiflow.replay(frame[frame.index < 5 * 600], "2h").density
    assert density[density["sensor"] == "c"]["status"].tolist() == ["live", "live", "stale", "stale"]


def test_a_monitor_gives_a_density_as_its_window_ends_and_the_neighbours_a_window_later():
    frame, monitor = steady(), Monitor("2h")
    assert monitor.feed(frame[:600]).density.empty
    assert monitor.feed(frame[600:605]).density["total"].tolist() == [120] * 5
    assert len(monitor.feed(frame[605:1205]).similarity) == 5


@pytest.mark.parametrize("keep", KEEPS)
def test_a_full_group_refuses_a_sensor_once(keep):
    results = densiflow.replay(steady(), "2h", keep=keep, max_group=4)
    assert results.rejected[["sensor", "reason"]].to_numpy().tolist() == [["e", "group_full"]]
    assert {*results.similarity["sensor"]} == {*"abcd"}


@pytest.mark.parametrize("keep", KEEPS)
def test_densities_alone_are_the_same_densities_and_reach_no_peer_stage(keep, monkeypatch):
    def fed(monitor):
        frame = troubled()
        parts = [monitor.feed(frame[:2000]), monitor.feed(frame[2000:]), monitor.flush()]
        return {output: [row for part in parts for row in rows(getattr(part, output))] for output in OUTPUTS}

    usual = fed(Monitor("2h", group="group", keep=keep))
    alone = Monitor("2h", group="group", keep=keep, neighbours=0, alerts=False)
    for method in ("apply", "leave"):
        monkeypatch.delattr(f"densiflow.models.stages.peers.PeerStage.{method}")
    assert fed(alone) == usual | {"similarity": [], "groups": [], "alerts": []}
    assert all(usual[output] for output in ("density", "history", "similarity", "alerts"))


def test_wrong_options_are_named():
    with pytest.raises(InputError, match="'windows', 'rounds' or 'last' as keep, not 'all'"):
        Monitor(keep="all")
    with pytest.raises(InputError, match="a baseline is for the alerts, and they are off"):
        Monitor(alerts=False, baseline=steady(10))


def test_the_command_says_the_same_whatever_is_kept_and_writes_a_report_of_densities_alone(tmp_path):
    troubled().to_csv(file := tmp_path / "plant.csv", index=False)

    def run(*flags):
        words = ["replay", str(file), "--window", "2h", "--group", "group", "--out", str(tmp_path), *flags]
        text = CliRunner().invoke(app, words, catch_exceptions=False).stdout
        assert "plant.csv" in (tmp_path / "report.html").read_text()
        lines = [(tmp_path / f"{name}.jsonl").read_text().splitlines() for name in ("density", "similarity")]
        return text, *([json.loads(line) for line in some] for some in lines)

    every, usual, last = run("--keep", "rounds"), run(), run("--keep", "last")
    assert every[0] == usual[0] == last[0] and "Try --window" in usual[0]
    assert len(every[1]) > 10 * len(usual[1]) and len(last[1]) == len(last[2]) == 5
    alone = run("--neighbours", "0", "--no-alerts")
    assert alone[1:] == (usual[1], []) and "Alerts are off." in alone[0]


def test_a_sensor_that_gave_way_to_another_needs_no_last_density(tmp_path):
    """`once` turns silent after 25 hours, and is forgotten when `late` finds no room."""
    frame = steady(1800).query("sensor == 'a'")
    others = [frame[:1].assign(sensor="once"), frame[1700:].assign(sensor="late")]
    pd.concat([frame, *others]).to_csv(file := tmp_path / "plant.csv", index=False)
    words = ["replay", str(file), "--keep", "last", "--out", str(tmp_path)]
    said = CliRunner().invoke(app, words, env={"DENSIFLOW_MAX_SENSORS": "2"}, catch_exceptions=False)
    assert (
        "2 sensors" in said.stdout and "The sensor was forgotten" in (tmp_path / "alerts.jsonl").read_text()
    )


@pytest.mark.parametrize("history", ["30d", "off"])
def test_windows_through_which_a_value_held_reach_the_ranking_and_obey_history(history):
    frame = steady()
    frame = frame[(frame["sensor"] != "a") | (frame.index // 5 % 600 == 0)]
    results = densiflow.replay(frame, window="2h", weight="time", silence="1d", history=history)
    assert set(results.ranking["windows"]) == {11}
    assert len(results.history) == (55 if history == "30d" else 0)


def test_the_status_of_a_returning_sensor_does_not_depend_on_where_the_input_is_cut():
    frame, monitor = troubled(), Monitor("2h", keep="rounds")
    returns = frame.index[(frame["sensor"] == "c") & (frame.index // 5 >= 650)][0]
    parts = [monitor.feed(frame.loc[: returns - 1]), monitor.feed(frame.loc[returns:]), monitor.flush()]
    fed = pd.concat([part.density for part in parts])
    whole = densiflow.replay(frame, window="2h", keep="rounds").density
    assert list(fed[fed["sensor"] == "c"]["status"]) == list(whole[whole["sensor"] == "c"]["status"])
