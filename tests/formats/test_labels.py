"""`asset` and `labels`, from the input to each place that shows them."""

import pickle
import re
from datetime import UTC, datetime

import duckdb
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import densiflow
from densiflow.cli.main import app
from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.formats.files.feed import FrameFeed
from densiflow.models.assets import Tags
from densiflow.models.records import AlertRecord, DensityRecord
from densiflow.monitoring.sensor_series import SensorSeries
from densiflow.web.store import Store
from densiflow.webhook import alertmanager
from densiflow.webhook.notices import Notice
from testkit.messages import decode, reasons, streams
from tests.formats.test_news import T, at, through_a_worker

ODD = 'a "b" <i>\\ 北'
FLAGS = {"asset": "machine", "labels": ["site", "hall=room"], "limits": "..60"}


def plant():
    """Two sensors of one machine are hot for two hours. Midway, the first is said to be elsewhere."""
    minute = np.arange(420).repeat(3)
    frame = pd.DataFrame({"time": T + 60 * minute, "sensor": ["a", "b", "c"] * 420})
    frame["machine"], frame["site"], frame["room"] = ["press", "press", ""] * 420, ODD, 7
    hot = (frame.machine == "press") & (minute >= 120) & (minute < 240)
    frame["value"] = np.random.default_rng(0).normal(50, 1, len(frame)) + 20 * hot
    frame.loc[(frame.sensor == "a") & (minute >= 180), ["machine", "site"]] = "lathe", ""
    return frame


def check(alerts, densities):
    limits = [(one.sensor, one.state, one.asset, one.labels) for one in alerts if one.kind == "limit"]
    labels = {"hall": "7", "site": ODD}
    states = ["firing", "resolved"] * 2  # A warning, and the critical alert that replaces it.
    assert sorted(limits, key=lambda one: one[0]) == [
        (name, state, "press", labels) for name in "ab" for state in states
    ]
    last = {one.sensor: (one.asset, one.labels) for one in densities}
    assert last == {"a": ("lathe", {"hall": "7"}), "b": ("press", labels), "c": ("c", labels)}


def test_replay_and_a_monitor():
    result = densiflow.replay(plant(), **FLAGS)
    check(result.alerts.itertuples(), result.density.itertuples())
    assert (result.incidents.asset[0], sorted(result.incidents.sensors[0])) == ("press", ["a", "b"])
    monitor, parts = densiflow.Monitor(**FLAGS), []
    for start in range(0, len(plant()), 250):
        parts.append(monitor.feed(plant()[start : start + 250]))
        monitor = pickle.loads(pickle.dumps(monitor))
    parts.append(monitor.flush())
    for output in ("alerts", "density"):
        rows = [row for part in parts for row in getattr(part, output).to_dict("records")]
        assert rows == getattr(result, output).to_dict("records")


def test_a_worker_keeps_them_through_restarts():
    messages = [at(row["time"], row) for row in plant().to_dict("records")]
    records = through_a_worker(messages, FLAGS, restarts={300, 500, 700})
    check(*([one for one in records if type(one) is kind] for kind in (AlertRecord, DensityRecord)))


def test_parquet_and_polars(tmp_path):
    plant().to_csv(path := tmp_path / "plant.csv", index=False)
    flags = ["--asset", "machine", "--labels", "site", "--labels", "hall=room", "--out-format", "parquet"]
    assert (
        CliRunner().invoke(app, ["replay", str(path), "--out", str(tmp_path / "out"), *flags]).exit_code == 0
    )
    table = duckdb.read_parquet(str(tmp_path / "out/density.parquet")).filter("sensor = 'b'")
    assert table.select("asset, labels").distinct().fetchall() == [("press", {"hall": "7", "site": ODD})]
    frame = densiflow.replay(pl.read_csv(path), labels="hall=room").density
    assert frame["labels"][0].to_list() == [{"key": "hall", "value": "7"}]


@pytest.mark.parametrize("dtype", ["bool", "boolean", "object", "category", "polars"])
def test_a_frames_booleans_are_spelled_as_in_json(dtype):
    cells = {"time": [T, T], "sensor": ["a", "b"], "value": [1.5, 2.5], "spare": [True, False]}
    frame = pl.DataFrame(cells) if dtype == "polars" else pd.DataFrame(cells).astype({"spare": dtype})
    labels = [
        one.tags.labels
        for batch in FrameFeed(load_settings(None, {"labels": ["spare"]})).read(frame, T)
        for one in batch.readings.streams
    ]
    assert labels == [(("spare", "true"),), (("spare", "false"),)]


def test_alertmanager_the_metrics_and_the_search():
    now = datetime.now(UTC)
    alert = AlertRecord(
        sensor="a", group="g", time=now, kind="limit", state="firing", score=1, reason="", asset="press",
        labels={"site": ODD},
    )  # fmt: skip
    own = {"sensor": "a", "group": "g", "asset": "press", "site": ODD}
    (posted,) = msgspec.json.decode(alertmanager.body([Notice(0, 0, b"", alert, alert)], "app", None, now))
    assert own.items() <= posted["labels"].items()

    def exported():
        return [one.labels for family in series.collect() for one in family.samples if "info" in one.name]

    (series := SensorSeries(["*"], 10)).observe(0, alert)
    assert exported() == [own]
    series.observe(0, msgspec.structs.replace(alert, state="resolved"))
    assert exported() == []
    series.set_firing(0, [("a", "g", "limit")], {"a": Tags("press", (("site", ODD),))})
    assert exported() == [own]

    (store := Store(10)).add(alert)
    assert store.rows()[0].labels == ("asset=press", f"site={ODD}")


def test_a_label_is_no_quantity_and_a_wrong_one_costs_its_message_alone():
    sent = [{"sensor": "a", "temp": 1, "meta": {"on": on}, "line": 3} for on in (True, "x" * 257, [1], None)]
    decoded = decode(*sent, value="*", labels=["meta.on", "line"])
    assert [(one.sensor, one.tags) for one in streams(decoded)] == [
        ("a/temp", Tags("", (("line", "3"), ("on", "true")))),
        ("a/temp", Tags("", (("line", "3"),))),
    ]
    assert reasons(decoded) == ["bad_name"] * 2
    assert "label on" in decoded.rejected[0].detail


@pytest.mark.parametrize(
    ("labels", "error"),
    [
        ([f"l{n}" for n in range(17)], "the most is 16"),
        (["Site name"], "write NAME=PATH"),
        ({"__name__": "x"}, "no name for a label"),
        (["severity"], "has a label severity already"),
        (["a.site", "b.site"], "one label twice"),
    ],
)
def test_wrong_settings(labels, error):
    with pytest.raises(DensiflowError, match=f"labels: .*{re.escape(error)}"):
        load_settings(None, {"labels": labels})


def test_a_column_that_is_not_there():
    with pytest.raises(densiflow.InputError, match="no column 'place' for the labels"):
        densiflow.replay(plant(), labels="place")


@pytest.mark.parametrize("how", [[], ["--topic", "t", "--message"]], ids=["file", "messages"])
def test_check_shows_them_and_names_a_path_that_finds_nothing(tmp_path, how):
    def check_with(*flags):
        result = CliRunner().invoke(app, ["check", *how, str(path), *flags])
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    plant()[:1].to_json(path := tmp_path / "plant.jsonl", orient="records", lines=True)
    right = check_with("--asset", "machine", "--labels", "hall=room")
    assert "value asset labels" in right and "press hall=7" in right and "no reading has" not in right
    wrong = check_with("--asset", "machin", "--labels", "room", "--labels", "meta.site")
    assert "no reading has an asset at machin or the label site at meta.site" in wrong


def test_whole_numbers_in_a_column_with_gaps_stay_whole():
    frame = plant()[:30]
    last = densiflow.replay(frame.assign(room=frame.room.where(frame.sensor == "a")), labels="room").density
    assert dict(zip(last.sensor, last.labels, strict=True)) == {"a": {"room": "7"}, "b": {}, "c": {}}
