"""News of a sensor in place of a reading: `when` leaves it out, or its Sparkplug device has died."""

import pickle

import numpy as np
import pandas as pd
import pytest

import densiflow
from densiflow.config.settings import load_settings
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin
from densiflow.models.records import AlertRecord, DensityRecord
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.inbox import Inbox
from densiflow.models.stages.peers import PeerStage
from densiflow.models.stages.replay import Pipeline
from densiflow.models.stages.route import Router
from testkit.messages import decode, message
from testkit.sensors import Collected
from testkit.traffic import field

T = 1_748_779_200
UINT64, DOUBLE = 8, 10
RUNNING = {"when": "rpm > 100", "value": "temp", "silence": "10m"}


def motors():
    """A row a minute. All but `runs` stop after two hours, and `lost` then sends nothing for an hour."""
    minute = np.arange(360).repeat(4)
    frame = pd.DataFrame({"time": T + 60 * minute, "sensor": ["runs", "off", "lost", "never"] * 360})
    frame["temp"] = np.random.default_rng(0).normal(50, 1, len(frame))
    frame["rpm"] = 1500 * ((frame.sensor == "runs") | ((minute < 120) & (frame.sensor != "never")))
    return frame[~((frame.sensor == "lost") & (minute >= 180) & (minute < 240))]


def silences(alerts):
    return [
        (one.sensor, one.state, (one.time.timestamp() - T) / 60) for one in alerts if one.kind == "silent"
    ]


LOST = [("lost", "firing", 189), ("lost", "resolved", 240)]


def test_an_idle_sensor_is_silent_only_while_it_sends_nothing():
    result = densiflow.replay(motors(), **RUNNING)
    assert silences(result.alerts.itertuples()) == LOST
    last = result.density.groupby("sensor").last()
    assert last.total.to_dict() == {"runs": 360, "off": 120, "lost": 120}
    assert set(last.status) == {"live"}

    monitor, found = densiflow.Monitor(**RUNNING), []
    for start in range(0, len(motors()), 333):
        found += monitor.feed(motors()[start : start + 333]).alerts.itertuples()
        monitor = pickle.loads(pickle.dumps(monitor))
    assert silences(found) == LOST


def test_idle_peers_do_not_hold_up_the_alerts_of_one_that_runs():
    frame = motors().query("sensor != 'lost'")
    frame = pd.concat([frame, frame.query("sensor == 'off'").assign(sensor="off too")], ignore_index=True)
    frame.loc[(frame.sensor == "runs") & (frame.time >= T + 300 * 60), "temp"] += 30
    monitor = densiflow.Monitor(**RUNNING)
    alerts = monitor.feed(frame[frame.time < T + 330 * 60]).alerts
    assert set(alerts.sensor) == {"runs"}


def test_an_empty_cell_of_a_wide_table_is_no_news():
    frame = motors().pivot(index="time", columns="sensor", values="temp").reset_index()
    frame["rpm"] = 1500 * ((frame.index < 170) | (frame.index >= 250))
    result = densiflow.replay(frame, wide=True, value=["off", "lost"], when="rpm > 100", silence="10m")
    assert silences(result.alerts.itertuples()) == LOST


def test_news_is_empty_and_keeps_its_place_among_uncertain_readings():
    values = [([1, 2], 200), (3, 0), (4, 200)]
    sent = [{"sensor": "a", "value": value, "rpm": rpm, "time": T} for value, rpm in values]
    decoded = decode(*sent, {"sensor": "b", "rpm": 0, "time": T}, when="rpm > 100")
    assert (decoded.readings.value.tolist(), decoded.empty) == ([1, 2, 4], 2)
    np.testing.assert_array_equal(decoded.supply.value, [1, 2, np.nan, 4])


def through_a_worker(messages, flags, restarts):
    """Every pack comes twice. The stages are stored and loaded after each message that `restarts` names."""
    settings, origin, sink = load_settings(None, flags), Origin("t"), Collected()
    rules, decoder, router = settings.rules(live=False), Decoder(settings), Router(1)
    windows, groups = {}, {}
    inbox, stage, peers = Inbox({}), DensityStage(rules, SensorBudget(100)), PeerStage(rules)
    for offset, one in enumerate(messages):
        one.offset, now = offset, one.timestamp / 1000
        for _, pack in 2 * list(router.route(origin, decoder.decode(origin, [one], now), prompt=True)):
            if released := inbox.receive(pack, len(stage)).released:
                stage.apply(released.readings, released.origins, now, sink)
        stage.tick(now, sink, lag_s=0)
        if one is messages[-1]:
            stage.publish_all(now, sink)
        while sink.digests:
            peers.apply(sink.digests.pop(0), now, sink)
        if offset in restarts:
            windows |= dict(stage.changes()) | dict(inbox.changes())
            groups |= dict(peers.changes())
            stored = {key: value for key, value in windows.items() if value}
            inbox, stage, peers = Inbox(stored), DensityStage(rules, SensorBudget(100)), PeerStage(rules)
            stage.restore(stored)
            peers.restore({key: value for key, value in groups.items() if value})
    return sink.records


def at(seconds, value, key=None):
    record = message(value, key)
    record.timestamp = seconds * 1000
    return record


def test_a_worker_finds_the_same_silence_through_repeats_and_restarts():
    messages = [at(row["time"], row) for row in motors().to_dict("records")]
    records = through_a_worker(messages, RUNNING, restarts={600, 850, 1100})
    assert silences(one for one in records if type(one) is AlertRecord) == LOST


def plug(minute, kind, device, session=None, *, stamped=None):
    metrics = [field(1, b"temp") + field(4, DOUBLE) + field(13, 20.0 + minute)] * ("DEATH" not in kind)
    if session is not None:
        metrics.append(field(1, b"bdSeq") + field(4, UINT64) + field(11, session))
    payload = field(1, (T + 60 * (minute if stamped is None else stamped)) * 1000)
    return at(
        T + 60 * minute, payload + b"".join(field(2, one) for one in metrics), f"spBv1.0/g/{kind}/{device}"
    )


def births(minute, session):
    devices = [plug(minute, "DBIRTH", device) for device in ("n/a", "n/b")]
    return [plug(minute, "NBIRTH", "n", session), *devices]


ALL = ["g/n/temp", "g/n/a/temp", "g/n/b/temp"]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([plug(2, "DDEATH", "n/a")], [("g/n/a/temp", "firing", 2)]),
        ([plug(2, "NDEATH", "n", 7, stamped=0)], [(name, "firing", 2) for name in ALL]),
        (
            [plug(2, "NDEATH", "n", 7), *births(3, 8)],
            [(name, "firing", 2) for name in ALL] + [(name, "resolved", 3) for name in ALL],
        ),
        ([*births(2, 8), plug(3, "NDEATH", "n", 7)], []),
        ([plug(3, "DBIRTH", "n/a"), plug(2, "DDEATH", "n/a")], []),
        ([plug(2, "DDEATH", "n/unborn"), plug(2, "NDEATH", "unborn", 0)], []),
    ],
    ids=["device", "node", "reborn", "an earlier connection's", "overtaken", "unborn"],
)
def test_a_death_turns_its_sensors_stale(later, expected):
    flags = {"format": "sparkplug"}
    messages = [*births(0, 7), plug(0, "NBIRTH", "n2", 7), plug(0, "DBIRTH", "n2/a"), *later]
    records = through_a_worker(messages, flags, restarts=range(len(messages)))
    alerts = [one for one in records if type(one) is AlertRecord]
    assert silences(alerts) == expected
    assert all("gone offline" in one.reason for one in alerts if one.state == "firing")
    stale = {one.sensor for one in records if type(one) is DensityRecord and one.status == "stale"}
    assert stale == {sensor for sensor, _, _ in expected}

    at_once = []
    pipeline = Pipeline(load_settings(None, flags).rules(live=False), at_once.append)
    pipeline.feed(decode(*messages, **flags))
    pipeline.finish()
    assert [one for one in at_once if type(one) is AlertRecord] == alerts


def test_reconnections_do_not_crowd_out_the_birth_that_a_backlog_needs():
    decoder = Decoder(load_settings(None, {"format": "sparkplug"}))
    decoder.decode(Origin("t", 0), [plug(minute, "NBIRTH", "n", minute) for minute in range(100)], T)
    untyped = at(T + 30, field(2, field(1, b"temp") + field(10, 5)), "spBv1.0/g/NDATA/n")
    assert decoder.decode(Origin("t", 1), [untyped], T).readings.value.tolist() == [5]
