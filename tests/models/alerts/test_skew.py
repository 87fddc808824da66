"""Digests reach a worker in another order than that of their times."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from densiflow.models.alerts import engine
from densiflow.models.readings import Decoded, Readings
from densiflow.models.records import AlertRecord
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.peers import PeerStage
from densiflow.models.stages.replay import FILES, Pipeline
from testkit.sensors import Collected
from tests.models.alerts.fleets import (
    COUNTED,
    START_S,
    TIMED,
    WINDOW,
    digests_of,
    drain,
    healthy,
    readings_of,
    replay,
    told,
)

FAULT = [("s0", "drift", "firing"), ("s0", "peer", "firing")]


def fleet(sensors=5):
    """All step up together, which only a comparison of like with like shows to be harmless. Then s0 fails."""
    values = healthy(sensors, 14)
    values[:, 4 * WINDOW :] += 6
    values[0, 11 * WINDOW :] += 12
    return values


def lagging(digests, sensor, seconds):
    return sorted(digests, key=lambda digest: digest.time + seconds * (digest.sensor == sensor))


def live(digests, rules=TIMED):
    """The alerts of a worker that is always caught up, with a second between digests."""
    stage, sink = PeerStage(rules), Collected()
    for second, digest in enumerate(digests):
        stage.apply(digest, START_S + 1e6 + second, sink)
        stage.tick(second, sink, watermark=np.inf)
    for second in range(len(digests), len(digests) + 40):
        stage.tick(second, sink, watermark=np.inf)
    return sink.records


@pytest.mark.parametrize("rules", [TIMED, COUNTED], ids=["timed", "counted"])
@pytest.mark.parametrize("sensors", [2, 5])
def test_a_backlog_in_any_order_gives_the_alerts_of_replay(sensors, rules):
    values = fleet(sensors)
    expected = replay(values, rules)
    assert told(expected) == FAULT
    one_by_one = sorted(digests_of(values, rules), key=lambda digest: digest.sensor)
    assert drain(one_by_one, rules) == expected


@pytest.mark.parametrize("rules", [TIMED, COUNTED], ids=["timed", "counted"])
@pytest.mark.parametrize("late", ["s0", "s1"])
def test_a_member_that_always_lags_is_compared_with_its_own_times(late, rules):
    assert told(live(lagging(digests_of(fleet(), rules), late, 2 * WINDOW), rules)) == FAULT


@pytest.mark.parametrize("late", ["s0", "s4"])
def test_history_sent_sensor_by_sensor_is_judged_however_long_the_pauses(late):
    digests = sorted(digests_of(fleet()), key=lambda digest: (digest.sensor == late, digest.sensor))
    stage, sink = PeerStage(TIMED), Collected()
    for number, (_, own) in enumerate(groupby(digests, lambda digest: digest.sensor)):
        for digest in own:
            stage.apply(digest, START_S + 1e6, sink)
        for second in range(60):
            stage.tick(60 * number + second, sink, watermark=np.inf)
    peers = [alert for alert in told(sink.records) if alert[1] == "peer"]
    assert peers == [("s0", "peer", "firing")] * (late == "s0")  # The first has no peers yet.
    assert "s0" in {sensor for sensor, *_ in stage.firing()}


def test_names_that_come_once_or_twice_change_nothing():
    values = np.vstack([fleet(), np.full((11, 14 * WINDOW), np.nan)])
    values[5:, [5 * WINDOW, 5 * WINDOW + 50]] = 0
    alerts = replay(fleet())
    assert live(digests_of(values)) == alerts == [alert for alert in replay(values) if alert.kind != "silent"]


@pytest.mark.parametrize("wrong", [1, 3])
def test_members_whose_clocks_are_ahead_for_good_do_not_blind_the_rest(wrong):
    readings = readings_of(fleet())
    ahead = (readings.stream >= 5 - wrong) & (readings.time > START_S + 6 * WINDOW)
    sink = Collected()
    DensityStage(TIMED, SensorBudget(5)).apply(
        replace(readings, time=readings.time + 72_000 * ahead), FILES, START_S + 1e6, sink
    )
    assert told(alert for alert in live(sink.digests) if alert.resolution != "accepted") == FAULT


def test_an_alert_is_not_worded_from_what_the_rest_of_its_batch_taught():
    values = healthy(1, 6)
    values[0, 3 * WINDOW : 3 * WINDOW + 90] = values[0].mean()
    density, batches, sink = Collected(), [], Collected()
    density.snapshots = lambda _, digests: batches.append(digests)
    DensityStage(TIMED, SensorBudget(1)).apply(readings_of(values), FILES, START_S + 1e6, density)
    (backlog,) = batches
    PeerStage(TIMED).apply(backlog, START_S + 1e6, sink)
    assert sink.records[0].reason.endswith("it rarely repeats a value.")
    assert sink.records == [alert for alert in replay(values) if alert.kind == "stuck"]


def test_a_dead_member_does_not_hold_up_the_rest():
    values = fleet()
    values[3, 2 * WINDOW :] = np.nan
    assert told(live(digests_of(values))) == FAULT


def test_in_a_backlog_a_dead_member_is_waited_for_until_the_watermark_has_passed():
    values = fleet()
    values[3, 2 * WINDOW :] = np.nan
    stage, sink = PeerStage(TIMED), Collected()
    for digest in digests_of(values):
        stage.apply(digest, 0, sink)
    for second in range(0, 7000, 10):
        stage.tick(second, sink, watermark=START_S + 11 * WINDOW)
    assert sink.records == []
    stage.tick(7000, sink, watermark=START_S + 14 * WINDOW)
    assert told(sink.records) == FAULT


def test_the_leader_of_a_pair_is_not_blamed_for_being_first():
    values = fleet(2)[:, : 10 * WINDOW]
    assert live(lagging(digests_of(values), "s1", 3 * WINDOW)) == []


def test_count_windows_that_fill_at_different_rates_are_compared_by_time():
    values = healthy(4, 30)
    values[:, 14 * WINDOW :] += 30
    values[1, ::2] = values[2, ::3] = values[3, 1::3] = values[3, 2::3] = np.nan
    values[0, 27 * WINDOW :] += 30
    assert told(expected := replay(values, COUNTED)) == [("s0", "peer", "firing")]
    assert drain(sorted(digests_of(values, COUNTED), key=lambda d: d.sensor), COUNTED) == expected


@pytest.mark.parametrize("bound", ["DEEPEST", "SPARE_OBSERVATIONS"])
def test_queues_are_bounded_and_an_overflow_blames_nobody_for_leaving_its_peers(bound, monkeypatch):
    monkeypatch.setattr(engine, bound, 8)
    digests = digests_of(fleet(3)[:, : 10 * WINDOW])
    stage, sink = PeerStage(TIMED), Collected()
    for digest in digests[:30] + sorted(digests[30:], key=lambda digest: digest.sensor):
        stage.apply(digest, 0, sink)
        assert stage._alerts.groups.members["queued"].max() <= 8 + 4 * 3
    stage.settle("plant", sink)
    assert "peer" not in {alert.kind for alert in sink.records}


@pytest.mark.parametrize("first", [0, 10, 30])
def test_peers_whose_clocks_ran_ahead_for_a_while_vote_as_in_replay(first):
    """From 0, the wrong times take the place of exactly one sub-window."""
    readings = readings_of(fleet())
    seconds = readings.time - START_S - 8 * WINDOW - first
    readings.time[(readings.stream > 1) & (seconds >= 0) & (seconds < 40)] += 72_000
    now, expected, sink = START_S + 14 * WINDOW, [], Collected()
    DensityStage(TIMED, SensorBudget(5)).apply(readings, FILES, now, sink)
    kept = readings.time < now
    pipeline = Pipeline(TIMED, expected.append, now)
    columns = readings.stream, readings.time, readings.offset, readings.value
    pipeline.feed(Decoded(Readings(readings.streams, *(column[kept] for column in columns))))
    pipeline.finish()
    stage, heard = PeerStage(TIMED), Collected()
    for digest in sink.digests:
        stage.apply(digest, now, heard)
    stage.settle("plant", heard, for_good=True)
    assert told(heard.records) == FAULT
    assert heard.records == [record for record in expected if isinstance(record, AlertRecord)]
