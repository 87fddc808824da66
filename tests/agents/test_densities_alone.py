"""`neighbours = 0` and `alerts = false` in a worker on real Kafka, over no state and over stored state."""

import socket
import time

from typer.testing import CliRunner

from densiflow.cli.main import app as densiflow
from densiflow.config.settings import Settings
from densiflow.kafka.admin import topic_names
from densiflow.kafka.clients import connect
from densiflow.kafka.requirements import unmet_requirements
from densiflow.web.follower import Follower
from testkit.topics import newest, read_all, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

ALONE = ("--neighbours", "0", "--no-alerts")


def send_readings(broker, topic, sensors, first, stop):
    """Sensor `hot` is above 50."""
    start_s = time.time() - 1000
    send(
        broker,
        topic,
        (
            {"sensor": name, "value": 80 * (name == "hot") + at % 7, "time": start_s + at}
            for at in range(first, stop)
            for name in sensors
        ),
    )


def run(broker, app, *words):
    return CliRunner().invoke(densiflow, [*words, "--broker", broker, "--app", app])


def test_a_new_app_has_no_second_stage_and_keeps_history_commands_and_the_view(broker, unique):
    app, topic = unique("app"), unique("in")
    settings = Settings(broker=broker, app=app, topic=topic, neighbours=0, alerts=False)
    receiver = socket.create_server(("127.0.0.1", 0))
    flags = (
        "--topic",
        topic,
        "--window",
        "40",
        "--webhook",
        f"http://127.0.0.1:{receiver.getsockname()[1]}/",
    )
    with receiver, ForkedWorker(broker, app, *flags, *ALONE) as worker, Follower(settings) as view:
        worker.ready()
        send_readings(broker, topic, "ab", 0, 100)
        wait_for_totals(broker, app, {"a": 100, "b": 100})
        assert newest(broker, f"{app}.history").keys() == {"a", "b"}
        wait_for(lambda: len(view.store.rows()) == 2, "the view")
        assert run(broker, app, "forget", "a").exit_code == 0
        wait_for(lambda: not newest(broker, f"{app}.density").get("a"), "the tombstone")
        assert "unless it runs with neighbours = 0" in str(run(broker, app, "tail", "alerts").exception)
        assert not [one for one in unmet_requirements(settings) if one.fatal or "be created" in one.text]
        assert worker.stop() == 0 and "the webhook will get nothing" in worker.log
    made = {name.removeprefix(app) for name in topic_names(connect(settings)) if name.startswith(app)}
    assert made == {
        *(".density", ".history", ".rejected", ".workers"),
        *("-readings", "-density-changelog", "-commands"),
    }
    with ForkedWorker(broker, app, "--topic", topic, "--window", "40") as worker:
        worker.ready()
        send_readings(broker, topic, "bc", 100, 200)
        wait_for_totals(broker, app, {"b": 200, "c": 100})
        wait_for(lambda: newest(broker, f"{app}.similarity").keys() == {"b", "c"}, "neighbours")


def test_switching_off_ends_alerts_and_scores_and_switching_on_brings_back_no_forgotten_sensor(
    broker, unique
):
    app, topic = unique("app"), unique("in")
    flags = ("--topic", topic, "--window", "40", "--limits", "..50")

    def standing(output):
        return {key for key, record in newest(broker, f"{app}.{output}").items() if record}

    with ForkedWorker(broker, app, *flags) as worker:
        worker.ready()
        send_readings(broker, topic, ["a", "b", "hot"], 0, 100)
        wait_for_totals(broker, app, {"a": 100, "b": 100, "hot": 100})
        wait_for(lambda: standing("firing") and len(standing("similarity")) == 3 and standing("groups"))
        assert worker.stop() == 0
    with ForkedWorker(broker, app, *flags, *ALONE) as worker:
        worker.ready()
        wait_for(lambda: not (standing("firing") or standing("similarity") or standing("groups")))
        ended = newest(broker, f"{app}.alerts")["hot"]
        assert (ended["state"], ended["reason"]) == ("resolved", "Alerts were switched off.")
        digests = {(one.partition(), one.offset()) for one in read_all(broker, f"{app}-digests")}
        send_readings(broker, topic, ["a", "b", "hot"], 100, 200)
        wait_for_totals(broker, app, {"a": 200, "b": 200, "hot": 200})
        assert run(broker, app, "forget", "a").exit_code == 0
        wait_for(lambda: "a" not in standing("density"), "the tombstone")
        assert {(one.partition(), one.offset()) for one in read_all(broker, f"{app}-digests")} <= digests
    with ForkedWorker(broker, app, *flags) as worker:
        worker.ready()
        send_readings(broker, topic, ["b", "hot"], 200, 300)
        wait_for(lambda: standing("firing") and standing("similarity") == {"b", "hot"}, "the second stage")
        wait_for(lambda: [one["sensors"] for one in newest(broker, f"{app}.groups").values()] == [2])
