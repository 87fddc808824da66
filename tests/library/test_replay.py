"""`densiflow.replay` against the command."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import densiflow
from densiflow import Density, InputError
from densiflow.models.records import OUTPUTS, time_text
from tests.support.forks import run_command

TIMES = pd.date_range("2024-03-30", periods=1500, freq="2min", name="time")


@pytest.fixture(scope="module")
def wide():
    """Four pumps over a change of the clocks. One leaves the others, and one has gaps and an error code."""
    values = np.random.default_rng(0).normal(20, 1, (len(TIMES), 4))
    values[1000:, 3] += 15
    values[::50, 0], values[7, 1] = np.nan, -127
    return pd.DataFrame(
        values, TIMES.tz_localize("UTC").tz_convert("Europe/Berlin"), [f"p{i}" for i in range(4)]
    )


def long(wide):
    return wide.stack().rename_axis(["time", "pump"]).rename("bar").reset_index()


def as_polars(frame):
    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


def as_json(frame):
    def moment(time):
        return None if time is pd.NaT else time_text(time) if isinstance(time, datetime) else time.hex()

    rows = frame.to_dicts() if isinstance(frame, pl.DataFrame) else frame.to_dict("records")
    if isinstance(frame, pl.DataFrame) and "labels" in frame.columns:
        rows = [row | {"labels": {one["key"]: one["value"] for one in row["labels"]}} for row in rows]
    return json.loads(json.dumps(rows, default=moment))


@pytest.fixture(scope="module")
def command(wide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    long(wide).to_csv(folder / "pumps.csv", index=False)
    flags = ["--sensor", "pump", "--window", "4h", "--error-codes=-127", "--out", "."]
    run_command("replay", "pumps.csv", *flags, folder=folder).check_returncode()
    return {
        name: list(map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())) for name in OUTPUTS
    }


FORMS = {
    "pandas long": lambda wide: (long(wide), {"sensor": "pump"}),
    "pandas series": lambda wide: (long(wide).set_index(["pump", "time"])["bar"], {"sensor": "pump"}),
    "pandas wide": lambda wide: (wide.rename_axis(None), {"wide": True}),
    "pandas local": lambda wide: (wide.tz_localize(None), {"wide": True, "timezone": wide.index.tz}),
    "polars long": lambda wide: (as_polars(long(wide)), {"sensor": "pump", "value": "bar"}),
    "polars wide": lambda wide: (as_polars(wide.reset_index()).lazy(), {"wide": True}),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_equals_the_command(wide, command, form):
    frame, options = FORMS[form](wide)
    result = densiflow.replay(frame, timedelta(hours=4), error_codes=[-127], **options)
    assert type(result.alerts) is (pl.DataFrame if "polars" in form else pd.DataFrame)
    assert {alert["sensor"] for alert in command["alerts"]} == {"p3"}
    for output in OUTPUTS.keys() - {"rejected"}:
        assert as_json(getattr(result, output)) == command[output], output
    (rejected,) = as_json(result.rejected)
    assert (rejected["sensor"], rejected["reason"]) == ("p1", command["rejected"][0]["reason"])
    assert rejected["row"] == (7 if "wide" in options else 29)


def test_a_row_is_a_density(wide):
    result = densiflow.replay(wide["p2"], window=500)
    row = result.density.iloc[-1]
    assert (row["sensor"], row["time"]) == ("p2", wide.index[-1])
    assert Density.from_record(row.to_dict()).mean() == result.last("p2").mean() == pytest.approx(20, abs=0.2)
    for output in (result.density, result.history, result.groups):
        assert Density.from_record(output.iloc[-1]).mean() == pytest.approx(output["mean"].iloc[-1], abs=0.01)
    assert result.alerts.empty and "reason" in result.alerts


@pytest.mark.parametrize("library", [pd, pl])
def test_ids_uncertain_readings_and_single_precision_keep_their_meaning(library):
    times = [datetime(2024, 1, 1, 0, minute) for minute in range(2)]
    ids = library.DataFrame({"sensor": [2**60, 2**60 + 1], "time": times, "value": np.float32([20.1, 1.234])})
    found = as_json(densiflow.replay(ids, decimal="comma").density)
    assert {row["sensor"]: row["mean"] for row in found} == {str(2**60): 20.1, str(2**60 + 1): 1.234}
    samples = library.DataFrame({"time": times, "value": [[1.0, 2.0], [3.0, 4.0, 5.0]]})
    assert as_json(densiflow.replay(samples).density)[-1]["mean"] == 2.75


def test_a_stray_time_is_rejected_by_its_position(wide):
    series = wide["p2"].set_axis([wide.index[0] - timedelta(days=9000), *wide.index[1:]])
    assert densiflow.replay(series).rejected["row"].tolist() == [0]


def test_errors_speak_of_arguments(wide):
    for frame, options, advice in [
        (wide, {}, r"value='p2'.* wide=True"),
        (wide, {"wide": True, "windw": "1h"}, "did you mean window"),
        (wide, {"wide": True, "range": (100, 200)}, "no reading was accepted"),
        (wide[:0], {"wide": True}, "no readings"),
        (wide.to_numpy(), {}, "pandas or polars"),
    ]:
        with pytest.raises(InputError, match=advice):
            densiflow.replay(frame, **options)


def test_a_baseline_shows_a_fault_that_was_there_from_the_start(wide):
    def alerting(frame, **baseline):
        return set(densiflow.replay(frame, "4h", wide=True, error_codes=[-127], **baseline).alerts["sensor"])

    assert alerting(wide[1000:]) == set()
    assert alerting(wide[1000:], baseline=wide, baseline_to=wide.index[1000]) == {"p3"}
    with pytest.raises(InputError, match="baseline holds no readings"):
        alerting(wide, baseline_to="2020-01-01")


def test_known_faults_come_as_a_frame_or_a_file(wide, tmp_path):
    times = wide.index[[1000, 1000]]
    truth = pd.DataFrame({"sensor": ["p3", "typo"], "from": times, "to": wide.index[-1]})
    truth.to_csv(tmp_path / "truth.csv", index=False)
    ours, theirs = (
        densiflow.replay(wide, "6h", wide=True, limits="..30", truth=one)
        for one in (truth, tmp_path / "truth.csv")
    )
    assert ours.backtest == theirs.backtest
    assert [(one.fault.start, one.state) for one in ours.backtest.outcomes] == [
        (times[0].timestamp(), state) for state in ("caught", "no_sensor")
    ]
    assert "no sensor matches): typo" in ours.notes[-1]
    with pytest.raises(InputError, match="`from` is missing"):
        densiflow.replay(wide, wide=True, truth=truth.drop(columns="from"))
