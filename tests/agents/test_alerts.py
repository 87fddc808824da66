"""Alerts through a real broker: the same as `replay`'s however the readings come, and under an operator."""

import json
import time

import numpy as np
import pytest

from testkit.topics import create_topic, newest, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker, run_command
from tests.support.replay import replay

HOUR_S, DAY_S = 3600, 86_400


def reading(sensor, value, at, group):
    return {"sensor": sensor, "value": round(value, 3), "time": at, "group": group}


def heard(broker, app):
    return [alert for alert in records(broker, f"{app}.alerts") if alert["kind"] != "silent"]


def expect_those_of_replay(broker, app, readings, folder):
    def ordered(alerts):
        return sorted(
            alerts, key=lambda alert: (alert["sensor"], alert["kind"], alert["time"], alert["state"])
        )

    replay(readings, folder)
    lines = (folder / "out" / "alerts.jsonl").read_text().splitlines()
    expected = ordered(alert for alert in map(json.loads, lines) if alert["kind"] != "silent")
    wait_for(
        lambda: ordered(heard(broker, app)) == expected, lambda: f"{expected}, not {heard(broker, app)}", 90
    )
    return sorted((alert["sensor"], alert["kind"]) for alert in expected if alert["state"] == "firing")


def test_a_first_start_on_five_days_of_uneven_backlog(broker, unique, tmp_path):
    app, topic, random, start = (
        unique("app"),
        unique("in"),
        np.random.default_rng(1),
        int(time.time()) // 3600 * 3600 - 5 * DAY_S,
    )
    create_topic(broker, topic, 4)
    partitions = [[] for _ in range(4)]
    for step in range(5 * 720):
        fault = (10 + 10 * (step // 720)) * (step >= 720 and step % 720 < 90)
        for number in range(8):
            value = random.normal(20 + fault * (number in (0, 5)))
            partitions[number % 4].append(reading(f"a{number}", value, start + 120 * step, "a"))
        partitions[0] += [reading("busy", random.normal(5), start + 120 * step + k, "b") for k in range(20)]
    for number, messages in enumerate(partitions):
        send(broker, topic, messages, partition=number)
    with ForkedWorker(broker, app, "--topic", topic, partitions=4) as worker:
        worker.ready()
        fired = expect_those_of_replay(broker, app, [one for own in partitions for one in own], tmp_path)
    assert fired == [
        (sensor, kind) for sensor in ("a0", "a5") for kind in ("drift", "peer") for _ in range(4)
    ]


def ten_sensors(group, steps, start):
    """The first fails after three quarters of the time. Each group has the same values."""
    values = np.random.default_rng(2).normal(20, 1, (steps, 10))
    values[steps * 3 // 4 :, 0] += 40
    return [
        [reading(f"{group}{s}", row[s], start + 30 * k, group) for s in range(10)]
        for k, row in enumerate(values)
    ]


def test_one_off_names_wrong_clocks_and_history_by_sensor_leave_a_groups_alerts_alone(
    broker, unique, tmp_path
):
    app, topic, start = unique("app"), unique("in"), int(time.time()) // 180 * 180 - 7 * HOUR_S
    clean, strays, jump, singly = (
        ten_sensors(group, 840, start) for group in ("clean", "strays", "jump", "singly")
    )
    strays[500] += [reading(f"once{s}", 20.0, start + 30 * 500, "strays") for s in range(11)]
    for step in jump[480:486]:
        for one in step[4:]:
            one["time"] += 20 * HOUR_S
    create_topic(broker, topic, 1)
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        for hour in range(7):
            steps = range(120 * hour, 120 * hour + 120)
            send(broker, topic, [one for k in steps for one in clean[k] + strays[k] + jump[k]])
            wait_for_totals(broker, app, {"clean9": steps.stop})
        for number in range(10):
            send(broker, topic, [step[number] for step in singly])
        everything = [one for group in (clean, strays, jump, singly) for step in group for one in step]
        fired = expect_those_of_replay(broker, app, everything, tmp_path)
    assert fired == [
        (f"{group}0", kind) for group in ("clean", "jump", "singly", "strays") for kind in ("drift", "peer")
    ]


@pytest.mark.timeout(400)
def test_commands_act_once_and_outlast_a_crash(broker, unique):
    app, topic, random, start = unique("app"), unique("in"), np.random.default_rng(3), 1_700_000_400
    sensors, flags, sent = ["pump-a", "pump-b", "fan[1]"], ["--topic", topic, "--window", "10m"], 0

    def command(*words):
        return run_command(*words, "--broker", broker, "--app", app)

    def feed(windows, level):
        nonlocal sent
        steps, sent = range(sent, sent + 120 * windows), sent + 120 * windows
        send(
            broker,
            topic,
            [reading(s, random.normal(level), start + 5 * k, s) for k in steps for s in sensors],
        )

    def expect(states):
        def told():
            alerts = [alert for alert in heard(broker, app) if alert["kind"] == "drift"]
            return {
                s: "".join("+-"[a["state"] != "firing"] for a in alerts if a["sensor"] == s) for s in sensors
            }

        wait_for(lambda: told() == dict(zip(sensors, states, strict=True)), lambda: f"{states}, not {told()}")

    create_topic(broker, topic, 1)
    assert "A worker creates it" in command("mute", "pump-a").stderr
    with ForkedWorker(broker, app, *flags, checkpoint="1h") as worker:
        worker.ready()
        feed(4, 20)
        feed(1, 30)
        expect(["+", "+", "+"])
        assert (
            command("mute", "pump-a", "--for", "1h").returncode == command("accept", "fan[1]").returncode == 0
        )
        expect(["+-", "+", "+-"])
    with ForkedWorker(broker, app, *flags) as worker:
        worker.ready()
        assert command("forget", "pump-*").returncode != 0
        assert command("forget", "pump-b").returncode == 0
        expect(["+-", "+-", "+-"])
        feed(3, 30)
        wait_for_totals(broker, app, {"pump-a": sent, "pump-b": 360})
        assert worker.stop() == 0
    assert "no sensor that matches" in command("accept", "valve*", "--from", str(start)).stderr
    assert command("accept", "fan*", "--from", str(start), "--to", str(start + 2400)).returncode == 0
    assert command("mute", "pump-a", "--lift").returncode == 0
    with ForkedWorker(broker, app, *flags) as worker:
        worker.ready()  # By now it has carried out the commands that were waiting.
        feed(1, 30)
        expect(["+-+", "+-", "+-+"])
        assert newest(broker, f"{app}.density")["pump-b"]["total"] > 360
    last = {alert["sensor"]: alert for alert in heard(broker, app)}
    assert [last[sensor]["expected"] for sensor in ("pump-a", "fan[1]")] == pytest.approx(
        [20, 20], abs=0.3
    ), last
