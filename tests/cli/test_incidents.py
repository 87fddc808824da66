"""One fault of a machine, wherever its incident is shown; and the Parquet tables of the same replay."""

import json
import re
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from densiflow import Density
from densiflow.cli.main import app
from densiflow.errors import DensiflowError
from densiflow.library.results import KINDS
from testkit.topics import create_topic, send

SQL_DOCS = Path(__file__).parents[2] / "docs/sql.md"
ONSETS = {"flow": 400, "temp": 430, "amps": 460}


def run(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


def lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """The folder, whose name needs quoting, and what `replay` said. Three quantities of m1 fail in turn."""
    folder, rng = tmp_path_factory.mktemp("incidents") / "it's [a=1]", np.random.default_rng(0)
    folder.mkdir()
    rows = ["sensor,time,amps,flow,temp", "m1,1767225600,x,,"]
    for step in range(1, 600):
        for machine in ("m1", "m2", "m3"):
            values = [rng.normal(20, 1) + 9 * (machine == "m1" and step > ONSETS[n]) for n in sorted(ONSETS)]
            rows.append(",".join(map(str, [machine, 1_767_225_600 + 5 * step, *values])))
    (folder / "in.csv").write_text("\n".join(rows))
    words = ["replay", folder / "in.csv", "--value", "*", "--window", "10m", "--limits", "..99"]
    run(*words, "--out", folder / "tables", "--out-format", "parquet")
    return folder, run(*words, "--out", folder)


def test_replay_and_the_command_give_the_same_one_incident(replayed):
    folder, said = replayed
    (incident,) = lines(folder / "incidents.jsonl")
    assert (incident["asset"], incident["sensors"]) == ("m1", [f"m1/{name}" for name in ONSETS])
    assert "in 1 incident:" in said and "on m1/flow, m1/temp, m1/amps" in said
    assert incident["id"] in (folder / "report.html").read_text()
    assert json.loads(run("incidents", folder / "alerts.jsonl", "--json", "--firing")) == incident
    assert run("incidents", folder / "alerts.jsonl").splitlines()[0] in said
    assert run("incidents", folder / "alerts.jsonl", "--to", "2026-01-01T00:30") == "No incidents.\n"
    with pytest.raises(DensiflowError, match="is not a file of alerts"):
        run("incidents", folder / "density.jsonl")


def test_the_command_reads_the_topic_and_alerts_that_fire_from_before_it(replayed, broker, unique):
    folder, name = replayed[0], unique("app")
    texts = (folder / "alerts.jsonl").read_bytes().splitlines()
    lasting = json.dumps(json.loads(texts[0]) | {"sensor": "old", "asset": "old", "id": "1"}).encode()
    for topic, values in ("alerts", [*texts, b"junk"]), ("firing", [lasting, texts[-1]]):
        create_topic(broker, f"{name}.{topic}", 1)
        send(broker, f"{name}.{topic}", [(str(at), value) for at, value in enumerate(values)])
    found = list(map(json.loads, run("incidents", "--broker", broker, "--app", name, "--json").splitlines()))
    assert found[:1] == lines(folder / "incidents.jsonl") and [one["asset"] for one in found] == ["m1", "old"]


def test_parquet_tables_are_flat_and_typed_and_hold_the_same(replayed):
    folder = replayed[0]
    tables = {path.stem: pl.read_parquet(path.read_bytes()) for path in (folder / "tables").glob("*.parquet")}
    assert tables.keys() == {*KINDS, "neighbours", "clusters", "odd_ones"}
    assert {path.suffix for path in (folder / "tables").iterdir()} == {".parquet", ".html"}
    assert not [kind for table in tables.values() for kind in table.dtypes if "Struct" in str(kind)]
    assert {name: len(tables[name]) for name in KINDS} == {
        n: len(lines(folder / f"{n}.jsonl")) for n in KINDS
    }
    record, row = lines(folder / "history.jsonl")[-1], tables["history"].row(-1, named=True)
    assert row["time"].isoformat(timespec="milliseconds") == record["time"].replace("Z", "+00:00")
    assert (row["q05"], row["limits_high"], row["limits_low"]) == (record["quantiles"]["0.05"], 99, None)
    assert tables["history"].schema["period"] == pl.Float64
    assert Density.from_record(row).median() == Density.from_record(record).median()
    assert tables["rejected"]["original"].to_list() == [b"m1,1767225600,x,,"]
    peers = [
        (r["sensor"], at, n["sensor"])
        for r in lines(folder / "similarity.jsonl")
        for at, n in enumerate(r["neighbours"])
    ]
    assert tables["neighbours"].select("sensor", "place", "peer").rows() == peers


def test_the_query_in_the_docs_runs(replayed, monkeypatch):
    monkeypatch.chdir(replayed[0] / "tables")
    (query,) = re.findall(r"```sql\n(.*?)```", SQL_DOCS.read_text(), re.DOTALL)
    highest = dict(duckdb.sql(query.replace("out/", "")).fetchall())
    assert {sensor for sensor, value in highest.items() if value > 25} == {f"m1/{name}" for name in ONSETS}


def test_a_table_with_no_rows_has_its_columns(write, tmp_path):
    run(
        "replay", write(["sensor,time,value", "a,1767225600,1"]), "--out", tmp_path, "--out-format", "parquet"
    )
    alerts = duckdb.read_parquet(str(tmp_path / "alerts.parquet"))
    assert len(alerts) == 0
    assert (
        dict(zip(alerts.columns, map(str, alerts.types), strict=True))["since"] == "TIMESTAMP WITH TIME ZONE"
    )
