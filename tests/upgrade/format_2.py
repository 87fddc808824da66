"""The simulated plant whose state is in `format-2.msgpack.xz`, and the making of that file.

    python -m tests.upgrade.format_2

This runs the release of format 2 on a local Kafka, so it needs the repository's history. The file stands for
what users have stored: make it again only to add to it.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from densiflow.local.kafka import LocalKafka
from testkit.receivers import StandIn
from testkit.topics import create_topic, newest, records, send, wait_for_totals
from testkit.traffic import field, sparkplug
from testkit.workers import wait_for
from tests.support.releases import RELEASES, environment_of, released_worker
from tests.upgrade import recording

FILE, APP = Path(__file__).with_name("format-2.msgpack.xz"), "app-recorded02"
START_S, WINDOW = 1_600_000_000, 200

# Seconds of the story.
FAULTS, REPAIRED, END = 1400, 2200, 2800
STOPPED = 1700
"""The checkpoints are of this moment."""
JUDGED, COUNTED, ROUTED = 1801, 1850, 1900
"""Where the similarity stage, the density stage and the router stood at the crash."""

PLANT = ["shifted", "stuck", "well-1", "well-2"]
MUTED = ["muted-in-checkpoint", "muted-in-journal", "muted-unread"]
FORGOTTEN_AT = {"forgotten-in-checkpoint": 300, "forgotten-in-journal": 1750}
SENSORS = [*PLANT, "hot", "spiked", *MUTED, *FORGOTTEN_AT]
FIRING = [
    ("hot", "drift"), ("hot", "limit"), ("quiet", "silent"), ("shifted", "drift"), ("shifted", "peer"),
    ("spiked", "spike"), ("stuck", "stuck"),
]  # fmt: skip

_ONE_QUANTITY = """
window = "200s"
sub_windows = 5
silence = "36500d"
retention = "36500d"
sensors.hot.limits = "..50"
sensors.quiet.silence = "2s"

[[sources]]
topic = ["{app}-in", "{app}-quiet"]
"""
_MORE_QUANTITIES = """value = ["value", "humidity"]

[[sources]]
topic = "{app}-sparkplug"
format = "sparkplug"
"""


def settings_file(folder, app, text=_ONE_QUANTITY + _MORE_QUANTITIES):
    (path := folder / "settings.toml").write_text(text.format(app=app))
    return path


def values():
    """By sensor, one a second. numpy keeps the stream of `RandomState` as it is."""
    noise = np.random.RandomState(2).normal(20, 1, (len(SENSORS), END))
    series = dict(zip(SENSORS, noise, strict=True))
    series["shifted"][FAULTS:REPAIRED] += 5
    series["stuck"][FAULTS:REPAIRED] = 20
    series["hot"][FAULTS:REPAIRED] += 40
    series["spiked"][JUDGED - 10] += 30
    for sensor in MUTED:
        series[sensor][ROUTED + 100 :] += 10
    return {sensor: own.round(2) for sensor, own in series.items()}


def send_story(broker, app, start, stop):
    series = values()
    readings = (
        {"sensor": sensor, "value": series[sensor][second], "time": START_S + second}
        | {"group": "plant" if sensor in PLANT else sensor}
        for second in range(start, stop)
        for sensor in SENSORS
    )
    send(broker, f"{app}-in", readings, at_s=START_S + stop)


def send_quiet(broker, app, second):
    reading = {"sensor": "quiet", "value": 1, "time": START_S + second, "group": "quiet"}
    send(broker, f"{app}-quiet", [reading], at_s=START_S + second)


def send_sparkplug(broker, app, kind, second, value, name=b""):
    """The metric has the alias 1, and only a birth gives its name."""
    metric = (field(1, name) if name else b"") + field(2, 1) + field(13, value)
    message = sparkplug(kind, START_S + second, metric)
    send(broker, f"{app}-sparkplug", [message], int(kind == "DBIRTH"), START_S + second)


def totals_at(second):
    return {sensor: second - FORGOTTEN_AT.get(sensor, 0) for sensor in SENSORS}


class _Recorder:
    def __init__(self, broker, folder, receiver):
        self._broker, self._folder, self._receiver = broker, folder, receiver
        self._release, self._second, self.topics = environment_of(RELEASES[2]), 0, {}

    def run(self):
        for source in ("in", "quiet", "sparkplug"):
            create_topic(self._broker, f"{APP}-{source}", retention_ms=-1)
        with self._worker(settings_file(self._folder, APP, _ONE_QUANTITY)) as worker:
            self._command("accept", "shifted")  # If it were carried out again, it would resolve two alerts.
            self._command("mute", "muted-in-check*", "--for", "36500d")
            send_quiet(self._broker, APP, 0)
            self._forget("forgotten-in-checkpoint")
            self._play(STOPPED)
            assert worker.stop() == 0
        with self._worker(settings_file(self._folder, APP), checkpoint="1h"):
            send_sparkplug(self._broker, APP, "DBIRTH", 0, 1.0, b"temp")
            send_sparkplug(self._broker, APP, "DDATA", 1, 2.0)
            wait_for_totals(self._broker, APP, {"g/n/d/temp": 2})
            self._command("mute", "muted-in-journal", "--for", "36500d")
            self._forget("forgotten-in-journal")
            self._play(JUDGED)
            wait_for(lambda: self._firing() == FIRING, self._firing)
            # No stage waits for a later one. So recording the last stage first gives what a crash leaves when
            # each stage is behind the one before it.
            self._record(["-similarity-changelog", ".similarity", ".groups"], [".alerts"])
            self._play(COUNTED)
            self._record(["-density-changelog", ".density"], ["-digests", ".history", ".rejected", "-in"])
            earlier = self.topics[f"{APP}-in"].partitions
            self._play(ROUTED)
            self._record(["-births"], ["-readings", "-in", "-sparkplug"])
            # The router had not yet committed the offsets of its last packs, so it will send them again.
            for partition, before in zip(self.topics[f"{APP}-in"].partitions, earlier, strict=True):
                partition.committed, partition.note = before.committed, before.note
        self._command("mute", "muted-unread", "--for", "36500d")
        self._record([], ["-commands", "-quiet"])
        # This offset is lost, and only the guard in the checkpoint knows that the reading has counted.
        for partition in self.topics[f"{APP}-quiet"].partitions:
            partition.committed, partition.note = -1, ""

    def _worker(self, settings, **more):
        hook = {"webhook": self._receiver.url, "webhook_format": "json"}
        return released_worker(self._release, self._broker, APP, "-c", settings, **hook, **more)

    def _command(self, *words):
        command = [sys.executable, "-m", "densiflow", *words, "--broker", self._broker, "--app", APP]
        subprocess.run(command, env=self._release, check=True)

    def _play(self, stop):
        send_story(self._broker, APP, self._second, stop)
        self._second = stop
        wait_for_totals(self._broker, APP, {sensor: stop for sensor in SENSORS if sensor not in FORGOTTEN_AT})

    def _forget(self, sensor):
        self._play(FORGOTTEN_AT[sensor])
        self._command("forget", sensor)
        wait_for(lambda: newest(self._broker, f"{APP}.density")[sensor] is None, "the tombstone")

    def _firing(self):
        last = {(one["sensor"], one["kind"]): one["state"] for one in records(self._broker, f"{APP}.alerts")}
        return sorted(key for key, state in last.items() if state == "firing")

    def _record(self, compacted, others):
        """Once the worker has nothing more to write to these topics."""
        before, taken = None, {}
        while taken != before:
            time.sleep(3)
            before, taken = (
                taken,
                {
                    APP + name: recording.record_topic(self._broker, APP, APP + name, name in compacted)
                    for name in compacted + others
                },
            )
        self.topics |= taken


if __name__ == "__main__":
    with LocalKafka() as kafka, tempfile.TemporaryDirectory() as scratch, StandIn() as hook:
        recorder = _Recorder(kafka.address, Path(scratch), hook)
        recorder.run()
    recording.save(recorder.topics, FILE)
