"""An app that outlives its settings."""

from collections import Counter

import numpy as np

from densiflow.config.settings import Settings
from densiflow.kafka.commands import send_commands
from densiflow.kafka.setup import ensure_topics
from densiflow.models.alerts.commands import Forget
from densiflow.models.readings import Origin, Readings, Stream
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.runtime.bare_names import updated_note
from testkit.sensors import Collected
from testkit.topics import admin_client, create_topic, newest, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker, run_command

START_S = 1_700_000_400


def test_a_changed_window_is_carried_over_with_totals_mutes_and_firing_alerts(broker, unique):
    app, topic, random, sent = unique("app"), unique("in"), np.random.default_rng(0), 0

    def feed(count, **levels):
        nonlocal sent
        steps, sent = range(sent, sent + count), sent + count
        readings = [
            {"sensor": name, "group": name, "value": random.normal(level), "time": START_S + 5 * step}
            for step in steps
            for name, level in levels.items()
        ]
        send(broker, topic, readings)
        return wait_for_totals(broker, app, dict.fromkeys(levels, sent))

    def alerts():
        return [(a["sensor"], a["state"]) for a in records(broker, f"{app}.alerts") if a["kind"] == "drift"]

    create_topic(broker, topic, 1)
    with ForkedWorker(broker, app, "--topic", topic, "--window", "10m") as worker:
        worker.ready()
        run_command("mute", "muted", "--broker", broker, "--app", app).check_returncode()
        feed(480, faulty=20, muted=20, gone=20)
        feed(120, faulty=30, muted=20)
        wait_for(lambda: alerts() == [("faulty", "firing")], alerts)
        assert worker.stop() == 0
    with ForkedWorker(
        broker, app, "--topic", topic, "--window", "20m", "--sub-windows", "10", "--carry-over"
    ) as worker:
        worker.ready()
        assert 200 < feed(600, faulty=30, muted=20)["faulty"]["count"] <= 240
        assert worker.stop() == 0
    with ForkedWorker(broker, app, "--topic", topic, "--window", "20m", "--sub-windows", "10") as worker:
        worker.ready()
        feed(480, faulty=20, muted=50)
        wait_for(lambda: len(alerts()) > 1, alerts)
    assert alerts() == [("faulty", "firing"), ("faulty", "resolved")]
    assert newest(broker, f"{app}.density")["gone"]["total"] == 480


def test_a_window_that_is_new_to_a_group_reaches_the_sensors_that_it_has(broker, unique, tmp_path):
    app, topic, file = unique("app"), unique("in"), tmp_path / "settings.toml"
    create_topic(broker, topic, 1)
    for turn, (table, names) in enumerate([("", "ab"), ("[groups.g]\nwindow = 40", "abc")]):
        file.write_text(table)
        steps = range(100 * turn, 100 * turn + 100)
        with ForkedWorker(broker, app, "--topic", topic, "-c", str(file)) as worker:
            worker.ready()
            send(
                broker,
                topic,
                [{"sensor": n, "group": "g", "value": k, "time": START_S + k} for k in steps for n in names],
            )
            last = wait_for_totals(broker, app, {n: 100 if n == "c" else steps.stop for n in names})
            wait_for(
                lambda names=names: _neighbours(broker, app, "a") == set(names[1:]), "all to be a's peers"
            )
            assert worker.stop() == 0
    assert {(one["count"], one["min"]) for one in last.values()} == {(40, 160)}


def _neighbours(broker, app, sensor):
    return {
        one["sensor"] for one in newest(broker, f"{app}.similarity").get(sensor, {}).get("neighbours", [])
    }


def test_a_carried_window_still_tells_duplicates():
    def hear(stage, steps):
        steps, sink = np.array(steps), Collected()
        readings = Readings([Stream("a", "")], 0 * steps, START_S + 5.0 * steps, steps, 1.5 * steps)
        stage.apply(readings, Origin(""), START_S + 700, sink)
        stage.publish_all(START_S + 700, sink)
        return sink

    before = DensityStage(Rules({"": Profile(Shape(600.0))}), SensorBudget(1))
    after = DensityStage(Rules({"": Profile(Shape(1200.0))}, carry_over=True), SensorBudget(1))
    hear(before, range(100))
    after.restore(dict(before.changes()))
    assert hear(after, [99]).records[-1].count == 100  # A repeat leaves the window as it is.
    assert hear(after, [*range(90, 110), 95]).records[-1].total == 110


def test_a_quantity_with_the_same_path_is_not_taken_for_the_first_one_renamed():
    note, names = None, []
    for values in (["temp=v"], ["temp=v", "hum=v"], ["hum=v"], ["hum=v", "heat=v"]):
        sources = [{"topic": [f"t{k}"], "value": [value]} for k, value in enumerate(values)]
        note = updated_note(note, Settings(sources=sources))
        names.append(note.name)
    assert names == ["temp", "temp", "temp", "heat"]


def test_a_quantity_that_becomes_a_derived_one_keeps_its_bare_names():
    note = updated_note(None, Settings(value=["temp"], when="rpm > 100"))
    assert updated_note(note, Settings(derived={"temp": "temp - 0.4"})).name == "temp"


def test_adding_or_removing_a_quantity_leaves_the_others_sensors_as_they_are(broker, unique):
    app, topic, admin, totals = unique("app"), unique("in"), admin_client(broker), Counter()
    sensors, both = {"t": "a", "humidity": "a/humidity", "wind": "a/wind"}, ["temp=t", "humidity"]
    for turn, values in enumerate([["t"], both, ["humidity"], [*both, "wind"]]):
        fields = [value.rpartition("=")[2] for value in values]
        flags = [f"--value={value}" for value in values]
        with ForkedWorker(broker, app, "--topic", topic, *flags) as worker:
            worker.ready()
            message = {"sensor": "a"} | dict.fromkeys(fields, 1)
            send(broker, topic, [message | {"time": START_S + 9 * turn + k} for k in range(9)])
            totals.update({sensors[field]: 9 for field in fields})
            wait_for_totals(broker, app, totals)
            assert worker.stop() == 0 and "passing over" not in worker.log
        admin.delete_consumer_groups([app])[app].result()  # As Kafka does after a week with no worker.
    assert {name: last["total"] for name, last in newest(broker, f"{app}.density").items()} == totals


def test_forget_covers_the_backlog_that_was_sent_before_it(broker, unique):
    app, topic = unique("app"), unique("in")

    def readings(first, count):
        steps = range(first, first + count)
        return [
            {"sensor": name, "value": k, "time": START_S + k}
            for k in steps
            for name in ("gone", "back", "kept")
        ]

    create_topic(broker, topic)
    ensure_topics(
        admin_client(broker), settings := Settings(broker=broker, app=app, topic=topic, partitions=2)
    )
    send(broker, topic, readings(0, 50))
    send_commands(settings, [Forget("gone"), Forget("b*")])
    send(broker, f"{app}-commands", [(b"bare quantity", b"junk"), b"[" * 50_000, None], 0)
    send(broker, topic, [one for one in readings(50, 5) if one["sensor"] != "gone"])
    with ForkedWorker(broker, app, "--topic", topic):
        assert "gone" not in wait_for_totals(broker, app, {"back": 5, "kept": 55})
