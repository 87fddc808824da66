"""A Monitor that is fed in pieces, against `replay` of the whole."""

import pickle
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest

import densiflow
from densiflow import InputError, Monitor
from densiflow.models.records import OUTPUTS


def plant(steps=900):
    """Four machines over the night when clocks go back. One fails twice. Some rows are bad in other ways."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-10-26 12:00", periods=steps, freq="2min", tz="UTC").repeat(4)
    frame = pd.DataFrame({"time": times, "sensor": list("abcd") * steps, "quality": "Good"})
    frame["volts"], frame["amps"] = rng.normal(230, 2, len(frame)), rng.normal(5, 0.2, len(frame))
    step = frame.index // 4
    frame.loc[(frame.sensor == "d") & (((step > 400) & (step < 450)) | (step > 800)), "amps"] += 3
    frame.loc[100::331, "amps"] = np.nan
    frame.loc[2000::97, ["quality", "volts"]] = "Bad", 0.0
    return frame


POWER = {"window": "2h", "value": ["volts", "amps"], "derived": {"power": "volts * amps"}}
BERLIN = "Europe/Berlin"
FORMS = {
    "long": lambda frame: (frame, POWER),
    "polars": lambda frame: (pl.DataFrame({name: one.tolist() for name, one in frame.items()}), POWER),
    "local times": lambda frame: (
        frame.assign(time=frame.time.dt.tz_convert(BERLIN).dt.tz_localize(None)),
        POWER | {"timezone": BERLIN},
    ),
    "wide, by count": lambda frame: (
        frame.pivot(index="time", columns="sensor", values="amps"),
        {"wide": True, "window": 60},
    ),
}


def rows(results, output):
    frames = [getattr(one, output) for one in results]
    return [
        row for f in frames for row in (f.to_dicts() if isinstance(f, pl.DataFrame) else f.to_dict("records"))
    ]


@pytest.mark.parametrize("form", FORMS)
def test_in_random_pieces_and_pickled_between_them_it_gives_the_records_of_replay(form):
    frame, options = FORMS[form](plant())
    cuts = np.random.default_rng(1).integers(0, len(frame), 10).tolist()
    monitor, results = Monitor(**options), []
    for start, stop in pairwise(sorted([0, 0, 1, 2, *cuts, len(frame) * 13 // 30, len(frame)])):
        results.append(monitor.feed(frame[start:stop]))
        monitor = pickle.loads(pickle.dumps(monitor))
    results.append(monitor.flush())
    whole = densiflow.replay(frame, **options)
    for output in OUTPUTS:
        assert rows(results, output) == rows([whole], output), output
    assert {row["id"]: row for row in rows(results, "incidents")} == {
        row["id"]: row for row in rows([whole], "incidents")
    }
    assert [row["asset"] for row in rows([whole], "incidents")] == ["d", "d"]


def test_an_alert_comes_back_within_two_sub_windows_and_needs_no_flush():
    frame, monitor = plant(420), Monitor(**POWER)
    assert monitor.feed(frame[:1600]).alerts.empty
    for start in range(1600, len(frame), 4):
        if len(alerts := monitor.feed(frame[start : start + 4]).alerts):
            break
    assert frame.time[start] - alerts["time"].iloc[0] <= pd.Timedelta(minutes=12)


@pytest.mark.parametrize("form", ["long", "polars"])
def test_changing_an_empty_result_changes_no_other(form):
    frame, options = FORMS[form](plant(4))
    monitor = Monitor(**options)
    alerts = monitor.feed(frame[:8]).alerts
    columns = list(alerts.columns)
    alerts.columns = [name.upper() for name in columns]
    assert list(monitor.feed(frame[8:]).alerts.columns) == columns


def test_another_process_goes_on_from_the_pickle_which_holds_no_password(monkeypatch):
    frame = plant()
    monkeypatch.setenv("DENSIFLOW_WEBHOOK_TOKEN", "hunter2")
    (monitor := Monitor(**POWER)).feed(frame[:1500])
    given = pickle.dumps((monitor, frame[1500:]))
    assert b"hunter2" not in given
    script = "import pickle, sys; m, f = pickle.load(sys.stdin.buffer); r = m.feed(f)\n"
    script += "pickle.dump((r.density, r.alerts), sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-c", script], input=given, capture_output=True, check=True)
    (density, alerts), here = pickle.loads(done.stdout), monitor.feed(frame[1500:])
    assert density.equals(here.density) and alerts.equals(here.alerts) and len(alerts)
    monkeypatch.setattr("densiflow.library.monitor.version", lambda _: "99")
    with pytest.raises(InputError, match="loads only there"):
        pickle.loads(given)


def test_it_keeps_up_with_the_clock_and_goes_on_after_a_flush(monkeypatch):
    monitor, now = Monitor(), time.time()
    for day in range(3):
        monkeypatch.setattr(time, "time", lambda at=now + day * 86_400: at)
        frame = pd.DataFrame({"sensor": "a", "time": time.time() - np.arange(50), "value": np.arange(50)})
        assert monitor.feed(frame).rejected.empty
        assert monitor.flush().density["total"].iloc[-1] == 50 * (day + 1)
    assert monitor.feed(frame.assign(time=now + 30 * 86_400)[:1]).rejected["reason"].tolist() == ["future"]


def test_later_frames_are_read_as_the_first_was_and_a_new_unit_is_kept_apart():
    def frame(at, unit):
        return pd.DataFrame({"device": ["a"], "time": [1.7e9 + at], "temp": [20.5 + at], "unit": [unit]})

    monitor = Monitor()
    assert "taking sensor='device'" in monitor.feed(frame(0, "°C")).notes[0]
    monitor.feed(frame(1, "°C").iloc[:, ::-1])
    with pytest.raises(InputError, match="the first had"):
        monitor.feed(frame(2, "°C").drop(columns="temp"))
    monitor.feed(frame(50, "°F"))
    assert monitor.flush().density.groupby("sensor")["mean"].last().to_dict() == {"a": 21, "a/°F": 70.5}


def test_units_that_differ_within_a_later_frame_are_named_as_replay_names_them():
    frame = pd.DataFrame(
        {"sensor": list("abb"), "time": 1.7e9 + np.arange(3), "value": [1, 2, 3], "unit": ["°C", "°C", "°F"]}
    )
    (monitor := Monitor()).feed(frame[:1])
    monitor.feed(frame[1:])
    assert set(monitor.flush().density["sensor"]) == {"a", "b/°C", "b/°F"}
