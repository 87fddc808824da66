"""The recipe for SQL, in Apache Kafka's own Connect. Its file sink stands in for the database's."""

import os
import re
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import Producer

from densiflow.config.settings import load_settings
from densiflow.local import jars
from densiflow.local.java import TiedProcess, find_java
from densiflow.models.readings import Decoded, Readings, Stream
from densiflow.models.records import HistoryRecord
from densiflow.models.stages.replay import Pipeline
from testkit.topics import create_topic
from testkit.workers import wait_for

RECIPE = Path(__file__).parents[2] / "deploy/connect/history-to-sql.properties"
T = 1_767_225_600
TIMES = ("time", "window_start", "window_end")
CONNECT = "org.apache.kafka.connect"


def class_path():
    lines = Path(__file__).with_name("connect-jars.sha256").read_text().splitlines()
    sums = {path: digest for digest, path in map(str.split, lines)}
    mirror = os.environ.get(jars.MIRROR_VARIABLE) or jars.MAVEN_CENTRAL
    return ":".join(map(str, jars.fetch(sums, jars.cache_folder() / "jars", mirror) + jars.kafka_jars()))


def history():
    """The JSON of whole windows: timed ones at whole seconds, and counted ones at fractions."""
    texts, steps = [], np.arange(40)
    for name, window, start_s in ("timed", "10s", T), ("counted", 10, T + 0.5004):
        pipeline = Pipeline(
            load_settings(None, {"window": window, "sub_windows": 2}).rules(live=False),
            lambda _: None,
            output_all=lambda some: texts.extend(some.texts if some.kind is HistoryRecord else []),
        )
        pipeline.feed(
            Decoded(Readings([Stream(name, "g")], steps * 0, start_s + steps * 1.0, steps, steps / 4))
        )
        pipeline.finish()
    return texts


def test_connect_reads_committed_history_as_typed_columns(broker, unique, tmp_path):
    create_topic(broker, topic := unique("history"), 1)
    texts, sink = history(), tmp_path / "rows.txt"
    producer = Producer({"bootstrap.servers": broker, "transactional.id": topic, "compression.type": "zstd"})
    producer.init_transactions(60)
    for some, end in (texts[-1:], producer.abort_transaction), (texts, producer.commit_transaction):
        producer.begin_transaction()
        for text in some:
            producer.produce(topic, text, b"key")
        producer.flush(30)
        end(30)

    recipe = RECIPE.read_text()
    # The file sink prints a timestamp without its milliseconds, so each is turned into a number last.
    own = [f"name={topic}", f"topics={topic}", f"file={sink}"]
    own += [f"connector.class={CONNECT}.file.FileStreamSinkConnector"]
    own += [",".join([re.search("^transforms=.*", recipe, re.M)[0], *(f"ms_{name}" for name in TIMES)])]
    for name in TIMES:
        step = [f"type={CONNECT}.transforms.TimestampConverter$Value", f"field={name}", "target.type=unix"]
        own += [f"transforms.ms_{name}.{line}" for line in step]
    (tmp_path / "sink.properties").write_text("\n".join([recipe, *own]))
    worker = [f"bootstrap.servers={broker}", "listeners=http://127.0.0.1:0", "plugin.discovery=service_load"]
    worker += [f"{part}.converter={CONNECT}.storage.StringConverter" for part in ("key", "value")]
    worker += [f"offset.storage.file.filename={tmp_path / 'offsets'}", "offset.flush.interval.ms=200"]
    (tmp_path / "worker.properties").write_text("\n".join(worker))

    def rows():
        assert connect.child.poll() is None, log.read_text()[-3000:]
        return sink.exists() and len(found := sink.read_text().splitlines()) >= len(texts) and found

    log, files = tmp_path / "log", [tmp_path / f"{name}.properties" for name in ("worker", "sink")]
    java = [find_java(), "-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", class_path()]
    with log.open("wb") as output:
        connect = TiedProcess([*java, f"{CONNECT}.cli.ConnectStandalone", *files], output)
    try:
        lines = wait_for(rows, lambda: log.read_text()[-3000:], timeout_s=120)
    finally:
        connect.end(0)

    records = [msgspec.json.decode(text, type=HistoryRecord) for text in texts]
    assert {record.time.microsecond for record in records} == {0, 500_000}
    for line, record in zip(lines, records, strict=True):
        row = dict(re.findall(r"(\w+)=([^,}]+)", line))
        assert (row["sensor"], int(row["count"])) == (record.sensor, record.count)
        assert (float(row["mean"]), float(row["q50"])) == (record.mean, record.quantiles["0.5"])
        times = {name: getattr(record, name) for name in TIMES}
        assert {name: int(row[name]) for name in TIMES if name in row} == {
            name: round(1000 * time.timestamp()) for name, time in times.items() if time
        }
