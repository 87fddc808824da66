"""The main job, through real workers on real Kafka."""

import base64
import random
import re

import pytest
from confluent_kafka import Producer

from testkit.topics import create_topic, delete_topic, newest, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker
from tests.support.replay import replay, without_status

START_S = 1_767_225_600


def readings(sensors, first, count, **more):
    """Sensor i reads about i, once a second."""
    generator = random.Random(first)
    return [
        {"sensor": sensor, "value": generator.gauss(i, 0.3), "time": START_S + step, **more}
        for step in range(first, first + count)
        for i, sensor in enumerate(sensors)
    ]


def test_two_workers_one_killed_and_restarted_end_as_replay_does(broker, unique, tmp_path):
    app, topic, sensors = unique("app"), unique("in"), [f"pump-{i}" for i in range(12)]
    flags = ["--topic", topic, "--window", "10m"]
    parts = [readings(sensors, 400 * part, 400, group="pumps") for part in range(3)]
    with ForkedWorker(broker, app, *flags) as first, ForkedWorker(broker, app, *flags) as second:
        wait_for(
            lambda: [worker.ready().metric("densiflow_partitions") for worker in (first, second)] == [1, 1]
        )
        send(broker, topic, parts[0])
        wait_for(
            lambda: first.metric("densiflow_readings_total") and second.metric("densiflow_readings_total")
        )
        send(broker, topic, parts[1])
        first.kill()
        with ForkedWorker(broker, app, *flags) as restarted:
            restarted.ready()
            send(broker, topic, parts[2])
            snapshots = wait_for_totals(broker, app, dict.fromkeys(sensors, 1200))
            densities, similarities = replay([r for part in parts for r in part], tmp_path, "--window", "10m")
            for sensor in sensors:
                assert without_status(snapshots[sensor]) == without_status(densities[sensor])
            wait_for(lambda: newest(broker, f"{app}.similarity") == similarities, "the similarity of replay")
            assert restarted.stop() == 0
    assert [peer["sensor"] for peer in similarities["pump-0"]["neighbours"][:3]] == sensors[1:4]


def test_a_fenced_worker_says_so_once_and_carries_on(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic, partitions=1) as worker:
        worker.ready()
        Producer({"bootstrap.servers": broker, "transactional.id": f"{app}-output-0"}).init_transactions(60)
        send(broker, topic, readings(["pump"], 0, 30))
        wait_for_totals(broker, app, {"pump": 30})
        (complaint,) = [line for line in worker.log.splitlines() if " INFO " not in line]
        assert "WARNING density partition 0" in complaint


@pytest.fixture(scope="module")
def shared(broker):
    """One worker for the tests that only need their own sensors: (app, topics, worker)."""
    app = f"shared-{random.SystemRandom().getrandbits(40):x}"
    topics = [f"{app}.in", f"{app}.other"]
    create_topic(broker, topics[0], 3, max_message_bytes=4 << 20)
    with ForkedWorker(broker, app, "--topic", topics[0], "--topic", topics[1], "--window", "60s") as worker:
        yield app, topics, worker.ready()


def rejections(broker, app, count, **fields):
    def found():
        matching = [r for r in records(broker, f"{app}.rejected") if fields.items() <= r.items()]
        return matching if len(matching) >= count else None

    return wait_for(found, "rejections")


def test_unreadable_messages_are_rejected_and_their_neighbours_count(broker, shared):
    app, topics, worker = shared
    good = [{"sensor": "between", "value": value, "time": START_S} for value in (1, 3)]
    bad = [b'{"sensor": "between", "value": null}', b"not JSON", b"[" * 100_000, b" " * (2 << 20)]
    send(broker, topics[0], [good[0], *bad, good[1]], partition=2)
    assert wait_for_totals(broker, app, {"between": 2})["between"]["mean"] == 2
    rejected = rejections(broker, app, 4, topic=topics[0], partition=2)
    assert len({record["reason"] for record in rejected}) >= 3
    assert b"not JSON" in [base64.b64decode(record["original"]) for record in rejected]
    assert worker.metric("densiflow_rejected_total") >= 4


def test_bad_times_are_rejected_and_leave_the_window_alone(broker, shared):
    app, topics, _ = shared
    year_s = 365 * 86_400
    times = {
        "jumpy": [START_S - year_s, START_S - 1000, START_S - year_s + 1, 0],
        "late": [100, 160, 130, -1e6],
    }
    for sensor in times:
        send(
            broker,
            topics[1],
            [{"sensor": sensor, "value": i, "time": t} for i, t in enumerate(times[sensor])],
        )
    assert len(rejections(broker, app, 2, sensor="jumpy")) == 2
    assert [record["reason"] for record in rejections(broker, app, 1, sensor="late")] == ["late"]
    assert wait_for_totals(broker, app, {"jumpy": 2, "late": 3})["jumpy"]["mean"] == 1


def test_the_http_port_serves_health_and_metrics_and_no_tables(shared):
    *_, worker = shared
    assert [worker.get(path)[0] for path in ("/healthz", "/readyz", "/", "/table/")] == [200, 200, 404, 404]
    assert worker.metric("densiflow_partitions") == 2


def test_a_quiet_sensor_is_published_then_stale_then_forgotten(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic, silence="3s", retention="8s") as worker:
        worker.ready()
        send(broker, topic, readings(["quiet"], 0, 30))
        for output in ("density", "similarity"):
            wait_for(
                lambda o=output: newest(broker, f"{app}.{o}") == {"quiet": None}, f"a tombstone in {output}"
            )
        last = records(broker, f"{app}.density")[-1]
        assert (last["total"], last["status"]) == (30, "stale")
        assert worker.metric("densiflow_sensors") == 0
        assert 'sensor="quiet"' not in worker.get("/metrics")[1]


@pytest.mark.parametrize("while_running", [True, False])
def test_a_source_topic_made_again_counts_its_new_readings(broker, unique, while_running):
    app, topic, sensors = unique("app"), unique("in"), ["a", "b", "c"]

    def make_again():
        delete_topic(broker, topic)
        # More messages than before, in fewer partitions: the old offsets would fit the new topic.
        create_topic(broker, topic, 1)
        send(broker, topic, readings(sensors, 100, 200))

    create_topic(broker, topic, 4)
    send(broker, topic, readings(sensors, 0, 100))
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        wait_for_totals(broker, app, dict.fromkeys(sensors, 100))
        if while_running:
            make_again()
            wait_for_totals(broker, app, dict.fromkeys(sensors, 300))
        assert worker.stop() == 0
    if not while_running:
        make_again()
    with ForkedWorker(broker, app, "--topic", topic):
        send(broker, topic, readings(sensors, 300, 1))
        assert wait_for_totals(broker, app, dict.fromkeys(sensors, 301))["a"]["count"] == 301


def test_a_pattern_picks_up_a_new_topic_and_never_the_outputs(broker, unique, tmp_path):
    app = unique("app")
    settings = tmp_path / "settings.toml"
    settings.write_text(f'[[sources]]\ntopic_pattern = "{app}.*"\n')
    with ForkedWorker(broker, app, "-c", settings) as worker:
        worker.ready()
        create_topic(broker, f"{app}.plant")
        send(broker, f"{app}.plant", readings(["found"], 0, 10))
        wait_for_totals(broker, app, {"found": 10})
        # The outputs exist from the start, so a list that has the new topic would have them too.
        assert re.findall(r"INFO reading (.*)", worker.log) == [f"{app}.plant"]
        assert worker.metric("densiflow_messages_total") == 10


def test_rejecting_nearly_everything_is_loud(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        send(broker, topic, [{"sensor": "a", "temperature": i} for i in range(50)])
        wait_for(lambda: worker.metric("densiflow_rejected_share") == 1, "the rejected share")
        assert "ERROR" in worker.log and "temperature" in worker.log and "densiflow check" in worker.log
