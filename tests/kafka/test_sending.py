"""What a worker makes of published files, and the settings' tables that match nothing."""

import json

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from densiflow.cli.main import app
from densiflow.config.settings import load_settings
from densiflow.formats.files import read_files
from densiflow.kafka import sending
from densiflow.models.assets import Tags
from testkit.messages import NOW, decode, reasons, streams
from testkit.topics import create_topic, records
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

T = 1_748_779_200
TABLES = """
[groups.all]
window = "1d"
[groups."pumps/temp"]
limits = "..80"
[quantities.temp]
silence = "5m"
[sensors."p*"]
tolerance = 2
"""
UNUSED = """
[groups.al]
window = "2d"
[groups."pumps/rh"]
window = "2d"
[quantities.tmep]
window = "2d"
[sensors."q*"]
window = "2d"
"""
NAMED = """the settings' [quantities.tmep], [groups.al], [groups."pumps/rh"], [sensors."q*"]"""
LONG = ["time,sensor,group,temp,rpm,site", f"{T},p1,pumps,20,900,n", f"{T},x,,21,900,", f"{T + 9},x,,22,0,"]


def written(folder, name, lines):
    (path := folder / name).write_text("\n".join(lines))
    return path


def supply(batches):
    streams = [one.supply.streams[number] for one in batches for number in one.supply.stream]
    values = np.concatenate([one.supply.value for one in batches]).tolist()
    return [msgspec.structs.replace(stream, lookup=None) for stream in streams], list(map(repr, values))


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["time,inv01,inv02", f"{T},1,2"], {"wide": True}),
        (["time,a [kW],b [V]", f"{T},1,2"], {"wide": True}),
        (LONG, {"value": "temp"}),
        (LONG, {"value": ["temp", "rpm"], "asset": "site", "labels": "site", "when": "rpm > 100"}),
    ],
    ids=["wide", "units", "one quantity", "all at once"],
)
def test_a_worker_gets_the_streams_and_the_news_of_replay(tmp_path, lines, flags):
    config = written(tmp_path, "c.toml", [TABLES])
    with read_files([written(tmp_path, "f.csv", lines)], load_settings(config, flags), NOW) as recording:
        batches = list(recording)
    decoded = decode(*map(msgspec.json.encode, sending._messages(one.supply for one in batches)), file=config)
    assert supply([decoded]) == supply(batches)
    assert all(stream.profile for stream in supply(batches)[0]) and not decoded.rejected


def test_a_workers_own_paths_add_to_the_published_asset_and_labels():
    said = json.dumps({"asset": "p1", "labels": {"site": "north", "line": "pumps"}})
    sent = [
        {"sensor": "p1/temp", "group": "pumps/temp", "value": 1, "densiflow": one} for one in (said, None)
    ]
    decoded = decode(*sent, asset="sensor", labels=["line=group", "origin=@topic"])
    assert [stream.tags for stream in streams(decoded)] == [
        Tags("p1", (("line", "pumps"), ("origin", "t"), ("site", "north"))),
        Tags("p1/temp", (("line", "pumps/temp"), ("origin", "t"))),
    ]


def test_a_field_that_publish_did_not_write():
    fields = [3, "{", json.dumps({"labels": {"severity": "x"}}), json.dumps({"asset": "x" * 257}), None]
    decoded = decode(*({"sensor": "a", "value": 1, "densiflow": one} for one in fields))
    assert (reasons(decoded), len(decoded.readings)) == (["malformed"] * 3 + ["bad_name"], 1)


def test_replay_and_check_name_the_tables_that_match_nothing(tmp_path):
    config, path = written(tmp_path, "c.toml", [TABLES, UNUSED]), written(tmp_path, "f.csv", LONG)
    for command in (["replay", "--out", str(tmp_path / "out")], ["check"]):
        said = CliRunner().invoke(app, [*command, str(path), "-c", str(config), "--value", "temp"]).output
        assert f"no sensor matches {NAMED}" in " ".join(said.split())
    settings = load_settings(
        written(tmp_path, "c.toml", [TABLES]), {"derived": ["twice=2*temp"], "value": "temp"}
    )
    with read_files([path], settings, NOW) as recording:
        assert not [note for note in recording.notes if "matches" in note]


def test_a_published_file_through_kafka(broker, unique, tmp_path):
    name, topic, config = unique("app"), unique("in"), written(tmp_path, "c.toml", [TABLES, UNUSED])
    rows = [f"{T + 60 * n},p1,pumps,{90 + n % 7},{900 * (n < 100)},north,press" for n in range(120)]
    path = written(tmp_path, "f.csv", [LONG[0] + ",machine", f"{T},x,,21,900,,", *rows])
    flags = {"broker": broker, "value": "temp", "asset": "machine", "labels": "site", "when": "rpm > 100"}
    create_topic(broker, topic, 1)
    with read_files([path], settings := load_settings(config, flags), NOW) as recording:
        assert sending.send(recording, settings, topic) == 101

    def worker():
        flags = "--topic", topic, "-c", config
        return ForkedWorker(broker, name, *flags, module="tests.support.early_review", partitions=2)

    def is_exported(one):
        return one.metric("densiflow_sensor_alert_info", sensor="p1", asset="press", site="north")

    with worker() as first:
        alert = wait_for(lambda: first.ready() and records(broker, f"{name}.alerts"))[0]
        assert (alert["kind"], alert["asset"], alert["labels"]) == ("limit", "press", {"site": "north"})
        wait_for(lambda: is_exported(first) and NAMED in first.log)
        assert (first.log.count(NAMED), first.metric("densiflow_readings_total")) == (1, 101)
        assert first.stop() == 0
    with worker() as second:
        wait_for(lambda: is_exported(second))
