"""What consumers rely on, against the records of a real replay."""

import json
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import duckdb
import numpy as np
import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from densiflow.cli.main import app
from densiflow.models.records import OUTPUTS
from testkit.schemas import schema_text

DOCS = (Path(__file__).parents[2] / "docs/records.md").read_text()
SETTINGS = """
window = "10m"
[groups.pumps]
limits = "..25"
[groups.vanes]
period = 360
[groups.valves]
window = 50
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Pumps that never report at the same time, of which one goes wrong; angles; a constant; a bad row."""
    folder, rng = tmp_path_factory.mktemp("contracts"), np.random.default_rng(0)
    rows = ["sensor,group,time,value", "pump-1,pumps,1767225600,broken"]
    for step in range(720):
        values = {f"pump-{i}": rng.normal(20 + i / 10, 1) + 30 * (i == 5 and step > 500) for i in range(1, 6)}
        values |= {"vane-1": rng.normal(0, 20) % 360, "vane-2": rng.uniform(0, 360), "valve-1": 1}
        rows += [
            f"{name},{name[:-2]}s,{1_767_225_600 + 5 * step + i / 2},{value}"
            for i, (name, value) in enumerate(values.items())
        ]
    (folder / "in.csv").write_text("\n".join(rows))
    (folder / "settings.toml").write_text(SETTINGS)
    words = ["replay", folder / "in.csv", "-c", folder / "settings.toml", "--out", folder / "out"]
    words += ["--keep", "rounds"]
    assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0
    return folder / "out"


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_shipped_schema_is_current_and_real_records_follow_it(results, output):
    shipped = (files("densiflow") / "schemas" / f"{output}.json").read_text()
    assert shipped == schema_text(output), "run python -m testkit.schemas"
    Draft202012Validator.check_schema(schema := json.loads(shipped))
    validator = Draft202012Validator(schema)
    records = list(map(json.loads, (results / f"{output}.jsonl").read_text().splitlines()))
    for record in records[:: len(records) // 50 + 1] + records[-10:]:
        validator.validate(record)
        assert record.keys() == schema["properties"].keys()
    assert not validator.is_valid(records[-1] | {"time": 0})
    assert '"format": "date-time"' in json.dumps(schema["properties"]["time"])
    times = (text for record in records for text in record.values() if re.match(r"\d{4}-", str(text)))
    assert {re.sub(r"\d", "0", text) for text in times} == {"0000-00-00T00:00:00.000Z"}


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_docs_name_every_field(output):
    schema = json.loads(schema_text(output))
    fields = {name for part in (schema, *schema.get("$defs", {}).values()) for name in part["properties"]}
    assert {name for name in fields if f"`{name}`" not in DOCS} == set()


def test_the_join_in_the_docs_has_one_row_for_each_round(results, monkeypatch):
    monkeypatch.chdir(results.parent)
    (query,) = re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL)
    differences = duckdb.sql(query).fetchnumpy()["difference"]
    assert len(differences) == 3600 // 30
    assert np.median(differences) == pytest.approx(0.1, abs=0.1)


def test_the_report_has_the_groups_records(results):
    assert '"odd_ones":[{"sensor":"pump-5"' in (results / "report.html").read_text()


def test_tail_loads_no_compiler():
    modules = "densiflow.cli.main, densiflow.kafka.tailing, densiflow.terminal"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'numba' not in sys.modules"], check=True
    )
