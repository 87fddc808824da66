"""`publish` and `tail` as processes, on real Kafka."""

import json
import os
import pty
import random
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka import Producer

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.formats.files import read_files
from densiflow.kafka import sending
from densiflow.models.records import AlertRecord, utc
from testkit.topics import admin_client, committed, create_topic, read_all, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker, run_command
from tests.support.replay import without_status

T = 1_706_706_300


def command(*arguments):
    return [sys.executable, "-m", "densiflow", *map(str, arguments)]


def test_a_default_worker_ends_with_the_densities_of_replay(broker, unique, write, tmp_path):
    rng, topic, app = random.Random(1), unique("readings"), unique("app")
    rows = [f"{T + 7 * n};{s};{rng.gauss(20, 1):.2f};{n % 9}" for s in "ab" for n in range(700)]
    rows += [f"{T};a;[1.5, 2.5];", f"{T + 4e7:.0f};a;1;oops"]
    path, flags = write(["time;sensor;temp;rh", *rows]), ["--value", "temp", "--value", "rh"]
    published = run_command("publish", path, "--broker", broker, "--topic", topic, *flags)
    assert "Sent 2,801 readings" in published.stdout and "2 rejected and 1 empty" in published.stdout
    assert "row 1403" in published.stdout
    assert run_command("replay", path, "--out", tmp_path / "out", *flags).returncode == 0
    records = map(json.loads, (tmp_path / "out/density.jsonl").read_text().splitlines())
    expected = {record["sensor"]: without_status(record) for record in records}
    assert len(expected) == 4
    with ForkedWorker(broker, app, "--topic", topic):
        found = wait_for_totals(broker, app, {name: record["total"] for name, record in expected.items()})
    assert {name: without_status(record) for name, record in found.items()} == expected


class NeverSet(list):
    """An event that notes how long it is waited for, and returns at once."""

    wait = list.append

    def __bool__(self):
        return True


def test_messages_are_keyed_ordered_and_paced(broker, unique, write, monkeypatch):
    monkeypatch.setattr(sending, "time", SimpleNamespace(monotonic=lambda: 0.0))
    settings, topic = Settings(broker=broker), unique("readings")
    create_topic(broker, topic, 1)
    with read_files(
        [write(["time,sensor,value,group", f"{T + 50},a,1,g", f"{T},b,2,"])], settings, T
    ) as rows:
        for pace in (sending.Pace(speed=0.5), sending.Pace(rate=0.01)):
            waits = NeverSet()
            assert sending.send(rows, settings, topic, pace, waits) == 2
            assert max(waits) == pytest.approx(100)
        stop = threading.Event()
        stop.set()
        assert sending.send(rows, settings, topic, stop=stop) == 0
    assert [(m.key(), json.loads(m.value())) for m in read_all(broker, topic)] == 2 * [
        (b"b", {"sensor": "b", "value": 2, "time": T, "group": "all", "densiflow": '{"named_group":false}'}),
        (b"a", {"sensor": "a", "value": 1, "time": T + 50, "group": "g"}),
    ]


def test_a_failed_delivery_is_an_error(broker, unique, write):
    settings, topic = Settings(broker=broker), unique("tiny")
    create_topic(broker, topic, 1, max_message_bytes=20)
    with (
        read_files([write(["value", "1"])], settings, T) as rows,
        pytest.raises(DensiflowError, match=r"0 readings were acknowledged, 1 were not.*too large"),
    ):
        sending.send(rows, settings, topic)


def test_ctrl_c_stops_publishing_and_says_how_far_it_got(broker, unique, write):
    topic = unique("readings")
    create_topic(broker, topic, 1)
    path = write(["time,value", f"{T},1", f"{T + 3600},2"])
    arguments = command("publish", path, "--broker", broker, "--topic", topic, "--speed", 1)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: read_all(broker, topic))
        finally:
            process.send_signal(signal.SIGINT)
        assert "Stopped. Sent 1 readings" in process.stdout.read()
    assert process.returncode == 130


def alert(sensor):
    fields = {
        "group": "g",
        "time": utc(T),
        "kind": "stuck",
        "state": "firing",
        "score": 1.0,
        "reason": "flat",
    }
    return sensor, msgspec.json.encode(AlertRecord(sensor=sensor, **fields))


@pytest.fixture
def alerts(broker, unique):
    """An app with three alerts, a tombstone and an aborted record; and the arguments that tail it."""
    app = unique("app")
    create_topic(broker, f"{app}.alerts", 2)
    producer = Producer({"bootstrap.servers": broker, "transactional.id": app})
    producer.init_transactions(60)
    kept = [alert("pump-1"), alert("fan\x1b[2J"), ("gone", None), alert("pump-2")]
    for messages, end in (
        (kept, producer.commit_transaction),
        ([alert("no")], producer.abort_transaction),
    ):
        producer.begin_transaction()
        for key, value in messages:
            producer.produce(f"{app}.alerts", value, key, partition=0)
        producer.flush(30)
        end(30)
    return app, ["tail", "alerts", "--broker", broker, "--app", app]


def sensors(process):
    assert (process.returncode, process.stderr) == (0, "")
    return [json.loads(line)["sensor"] for line in process.stdout.splitlines()]


def test_tail_in_a_pipe(broker, alerts):
    app, tail = alerts
    assert sensors(run_command(*tail, "--no-follow")) == ["pump-1", "fan\x1b[2J", "pump-2"]
    assert sensors(run_command(*tail, "--sensor", "pump-*", "-n", 2)) == ["pump-1", "pump-2"]
    assert committed(broker, app, f"{app}.alerts") == 0


def test_tail_on_a_terminal_until_ctrl_c(alerts):
    screen, terminal = pty.openpty()
    with subprocess.Popen(command(*alerts[1]), stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        text = b""
        while text.count(b"\n") < 4:
            text += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    os.close(screen)
    first, second, third, _ = text.decode().splitlines()
    assert first.split() == ["2024-01-31", "13:05:00", "pump-1", "stuck", "firing:", "flat"]
    assert "fan\\x1b[2J" in second and third.split()[1:] == ["gone", "forgotten"]


def test_tail_of_new_records_only(broker, alerts):
    app, tail = alerts
    with subprocess.Popen(command(*tail, "--new", "-n", 1), stdout=subprocess.PIPE) as process:
        wait_for(lambda: send(broker, f"{app}.alerts", [alert("fresh")]) or process.poll() is not None)
        assert json.loads(process.stdout.read())["sensor"] == "fresh"


@pytest.mark.parametrize("lines_read", [0, 3])
def test_tail_ends_quietly_when_its_pipe_closes(alerts, lines_read):
    with subprocess.Popen(command(*alerts[1]), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for _ in range(lines_read):
            process.stdout.readline()
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_tail_of_a_missing_topic_creates_nothing(broker, unique):
    app = unique("app")
    process = run_command("tail", "density", "--broker", broker, "--app", app)
    assert process.returncode == 1 and f"there is no topic {app}.density" in process.stderr
    assert f"{app}.density" not in admin_client(broker).list_topics(timeout=10).topics
