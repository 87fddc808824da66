"""`densiflow replay`, as a user runs it."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from densiflow.cli.main import main
from tests.models.window.rig import T


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    """Runs the command on CSV lines, and returns what it exits with and what it prints."""

    def run(lines, *flags, name="in.csv", out="out"):
        if lines is not None:
            (tmp_path / name).write_text("\n".join(lines) + "\n")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["densiflow", "replay", name, "--out", out, *flags])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().out

    return run


def table(levels, steps, pace_s=1):
    noise = np.random.default_rng(0).normal(size=(steps, len(levels)))
    rows = [
        f"{name},{T + step * pace_s:.0f},{level + noise[step, column]:.6f}"
        for step in range(steps)
        for column, (name, level) in enumerate(levels.items())
    ]
    return ["sensor,time,value", *rows]


def read(tmp_path, output):
    return [json.loads(line) for line in (tmp_path / "out" / f"{output}.jsonl").read_text().splitlines()]


def test_it_writes_every_output_and_accounts_for_every_row(replay, tmp_path):
    lines = table({"a": 0, "b": 0.5, "c": 9}, 300)
    code, said = replay([*lines, f"a,{T},inf", f"b,{T},"], "--window", "5m")
    assert code == 0
    assert "902 read = 900 accepted + 1 rejected + 1 empty" in said
    assert "1 not_finite, such as in.csv, row " in said
    assert "too few" not in said
    last = {record["sensor"]: record for record in read(tmp_path, "density")}
    assert last["c"]["mean"] == pytest.approx(np.mean([float(line.split(",")[2]) for line in lines[3::3]]))
    assert (last["c"]["total"], last["c"]["status"]) == (300, "live")
    nearest = {record["sensor"]: record["neighbours"][0]["sensor"] for record in read(tmp_path, "similarity")}
    assert nearest == {"a": "b", "b": "a", "c": "b"}
    assert any(line.startswith("c ") and " b " in line for line in said.splitlines())
    assert (read(tmp_path, "alerts"), len(read(tmp_path, "rejected"))) == ([], 1)
    assert "<html" in (tmp_path / "out" / "report.html").read_text()


def test_alerts_are_listed(replay):
    lines = table({"a": 0, "b": 0}, 600)
    _, said = replay(lines[:400] + lines[401::2], "--window", "1m")
    assert "b  silent: No reading" in said


def test_the_suggested_window_is_enough(replay):
    lines = table({"a": 0}, 400, pace_s=3600)
    _, said = replay(lines)
    assert "A window holds about 1 reading, too few" in said
    assert "Try --window 14d (about 336 readings)" in said
    assert "too few" not in replay(lines, "--window", "14d")[1]


def test_advice_for_count_windows_and_for_tiny_inputs(replay):
    assert "Try --window 200" in replay(table({"a": 0}, 100), "--window", "5")[1]
    assert "a longer window would not help" in replay(table({"a": 0}, 5))[1]


def test_a_reading_that_the_window_rejects_is_traced_to_its_row(replay, tmp_path):
    replay([*table({"a": 0}, 50), "b,4000000000,1"], "--window", "100")
    (record,) = read(tmp_path, "rejected")
    assert (record["reason"], record["file"], record["row"], record["topic"]) == (
        "future",
        "in.csv",
        52,
        None,
    )


def test_names_stay_text(replay):
    _, said = replay(table({"[/bold]x": 0, "y\x1b[2Jy": 0}, 5))
    assert "[/bold]x" in said
    assert "\x1b" not in said


@pytest.mark.parametrize(
    ("lines", "more", "complaint"),
    [
        (None, {}, "in.csv"),
        (["sensor,time,value"], {}, "no readings"),
        (
            ["sensor,time,value", f"a,{T},inf"],
            {},
            "no reading was accepted; most were rejected as not_finite",
        ),
        (table({"a": 0}, 5), {"out": "in.csv"}, "cannot write to in.csv"),
        (['{"sensor": "a", "value": 1}'], {"name": "density.jsonl", "out": "."}, "would overwrite the input"),
    ],
)
def test_failures_are_one_clear_message(replay, lines, more, complaint):
    code, _ = replay(lines, **more)
    assert complaint in code


def test_an_interrupted_run_leaves_the_earlier_results(replay, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    replay(table({"a": 0}, 50))
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr("densiflow.models.stages.replay.Pipeline.finish", interrupt)
    assert replay(table({"b": 0}, 5000))[0] == 130
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


EXPORTS = Path(__file__).parents[1] / "formats" / "files" / "exports"


@pytest.mark.parametrize("window", ["1h", "12h"])
def test_a_heater_that_reports_on_change_has_its_true_mean(replay, tmp_path, window):
    replay(None, "--window", window, name=str(EXPORTS / "heater.csv"))
    last = read(tmp_path, "density")[-1]
    assert (last["weight"], last["status"], last["total"]) == ("time", "live", 624)
    assert (last["mean"], last["atoms"][0]) == (pytest.approx(205, abs=7), [0, pytest.approx(0.9, abs=0.01)])
    assert read(tmp_path, "alerts") == []
    replay(None, "--window", window, "--weight", "readings", name=str(EXPORTS / "heater.csv"))
    assert read(tmp_path, "density")[-1]["mean"] == pytest.approx(1847, abs=3)


def test_exports_that_overlap_count_once(replay, tmp_path):
    _, said = replay(None, str(EXPORTS / "export-b.csv"), name=str(EXPORTS / "export-a.csv"))
    assert "80 read = 60 accepted + 20 rejected" in said and "20 duplicate" in said


def test_an_export_given_twice_counts_once_unless_its_times_are_coarse(replay, tmp_path):
    export = str(EXPORTS / "export-a.csv")
    assert "80 read = 40 accepted + 40 rejected" in replay(None, export, name=export)[1]
    assert [(one["file"], one["row"]) for one in read(tmp_path, "rejected")] == [
        (export, n) for n in range(2, 42)
    ]
    assert "80 read = 80 accepted" in replay(None, export, "--duplicates", "keep", name=export)[1]
    coarse = [f"a,{T + k // 2:.0f},1" for k in range(100)]
    assert "100 read = 100 accepted" in replay(["sensor,time,value", *coarse[50:], *coarse[:50]])[1]


def test_redelivery_raises_no_alert(replay, tmp_path):
    header, *rows = table(dict.fromkeys("abcde", 20), 1440, pace_s=60)
    again = [row for row in rows[6000:] if row.startswith("a")] * 3
    _, said = replay([header, *rows, *again])
    assert f"{len(again)} duplicate" in said and read(tmp_path, "alerts") == []


@pytest.mark.parametrize("name", ["door.csv", "door.jsonl", "pump.csv"])
def test_booleans_and_switches_count_as_one_and_zero(replay, tmp_path, name):
    replay(None, name=str(EXPORTS / name))
    last = read(tmp_path, "density")[-1]
    assert (last["count"], last["mean"]) == (40, pytest.approx(0.25))


def test_states_give_numbers_to_other_words(replay, tmp_path):
    words = ["Open", "closed", "closed", "AJAR", "jammed", "off"]
    lines = ["time,gate", *(f"{T + k:.0f},{word}" for k, word in enumerate(words))]
    replay(lines, "--states", "open=1,closed=0", "--states", "ajar=0.5")
    assert read(tmp_path, "density")[-1]["mean"] == pytest.approx(0.3)
    assert [record["reason"] for record in read(tmp_path, "rejected")] == ["not_a_number"]


def test_a_wildcard_matches_columns_of_states(replay, tmp_path):
    replay(
        ["sensor,time,temp,door,note", *(f"s,{T + k:.0f},20,{k == 0},hello" for k in range(4))],
        "--value",
        "*",
    )
    means = {record["sensor"]: record["mean"] for record in read(tmp_path, "density")}
    assert means == {"s/temp": 20, "s/door": 0.25}


def test_a_running_total_is_pointed_out_and_becomes_its_rate(replay, tmp_path):
    lines = ["sensor,time,value", *(f"meter,{T + 10 * k:.0f},{30 * k % 1000}" for k in range(100))]
    assert "The value of meter only rises" in replay(lines)[1]
    said = replay(lines, "--counter")[1]
    assert (
        "100 read = 100 accepted" in said
        and "only rises" not in said + replay(table({"a": 9}, 99), out="b")[1]
    )
    assert read(tmp_path, "density")[-1]["atoms"] == [[3, 1]]


def test_packets_that_each_come_twice_count_once(replay):
    times = [f"2025-06-17 00:{minute:02}:00.{7919 * minute + 1:06}" for minute in range(40)]
    packets = [
        json.dumps({"time": time, "sensor": "shed", "value": 12 + n % 4 / 10}) for n, time in enumerate(times)
    ]
    replay([packet for packet in packets for _ in range(2)], "--window", "1d", name="in.jsonl")
    last = json.loads(Path("out/density.jsonl").read_text().splitlines()[-1])
    assert (last["total"], last["count"], last["mean"]) == (40, 40, pytest.approx(12.15))
    assert Path("out/rejected.jsonl").read_text().count('"duplicate"') == 40


@pytest.mark.parametrize("window", ["100s", "100"])
def test_alerts_are_scored_against_known_faults(replay, write, window):
    rows = [f"{s},{T + at:.0f},{50 * (s == 'a' and at >= 600) + at % 7}" for at in range(700) for s in "ab"]
    spans = [("a", 600, 700), ("b*", 300, 320), ("c", 300, 320), ("b", 900, 990), ("a", 10, 20)]
    write(["sensor;from;to", *(f"{s};{T + start:.0f};{T + end:.0f}" for s, start, end in spans)], "truth.csv")
    flags = ["--window", window, "--limits", "..20", "--group", "sensor", "--baseline-to", f"{T + 200:.0f}"]
    code, said = replay(["sensor,time,value", *rows], *flags, "--truth", "truth.csv")
    assert code == 0
    assert "Known faults: 1 of 2 caught, 1 missed, 0 false; F1 0.67; in alert 0.0%" in said
    for line in ("Missed: b*, ", "(no sensor matches): c, ", "period): b, ", "baseline's end): a, "):
        assert line in said


def test_wrong_known_faults_stop_it_before_it_starts(replay, write, tmp_path):
    write(["sensor,from,to", "a,2026-03-01,later"], "truth.csv")
    assert "truth.csv: row 2: `to`" in replay(table({"a": 0}, 5), "--truth", "truth.csv")[0]
    assert "absent.csv: No such file" in replay(None, "--truth", "absent.csv")[0]
    assert not (tmp_path / "out").exists()
