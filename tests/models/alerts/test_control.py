"""Operators' commands, on a stage whose clock follows its readings."""

import math
from dataclasses import replace

import numpy as np
import pytest

from densiflow.models.alerts.commands import Accept, Mute, Past
from densiflow.models.rules import Rules
from densiflow.models.stages.peers import PeerStage
from testkit.digests import changed
from testkit.sensors import Collected
from tests.models.alerts.fleets import START_S, TIMED, WINDOW, digests_of, healthy, told, windows_in


def at(windows):
    return START_S + windows * WINDOW


def run(values, *orders, digests=None, restart=False):
    """Each order is the window at which it is given, and the command."""
    stage, sink, waiting, stored = PeerStage(TIMED), Collected(), list(orders), {}
    for number, digest in enumerate(digests or digests_of(values)):
        while waiting and digest.time >= at(waiting[0][0]):
            stage.obey(waiting.pop(0)[1], sink)
        stage.apply(digest, digest.time, sink)
        stage.tick(digest.time, sink, watermark=np.inf)
        if restart and number % 25 == 0:
            stored = {key: value for key, value in (stored | dict(stage.changes())).items() if value}
            stage = PeerStage(TIMED)
            stage.restore(stored)
    return sink.records


def story(alerts, kind="drift"):
    return [
        (one.sensor, one.state, math.floor((one.time.timestamp() - START_S) / WINDOW))
        for one in alerts
        if one.kind == kind
    ]


@pytest.mark.parametrize("restart", [False, True])
def test_muted_readings_raise_nothing_and_teach_nothing(restart):
    values = healthy(3, 24)
    values[0, 8 * WINDOW : 16 * WINDOW] += 40 * np.sin(np.arange(8 * WINDOW) / 90)
    values[0, 20 * WINDOW :] += 4
    alerts = run(values, (7.5, Mute("?0", at(7.5), at(16.5))), restart=restart)
    assert story(alerts) == story(alerts, "peer") == [("s0", "firing", 20)] and len(alerts) == 2


@pytest.mark.parametrize(
    ("orders", "again"), [([], 14), ([(12, Mute("s*", at(12), at(12)))], 12)], ids=["over", "lifted"]
)
def test_a_mute_resolves_an_alert_that_fires_again_afterwards(orders, again):
    values = healthy(3, 18)
    values[0, 7 * WINDOW :] += 6
    alerts = run(values, (10.1, Mute("s*", at(10), at(14))), *orders)
    assert story(alerts) == [("s0", "firing", 7), ("s0", "resolved", 9), ("s0", "firing", again)]
    assert alerts[2].reason.startswith("Muted until 2020-09-13")


def test_a_mute_covers_a_sensor_that_comes_later_and_no_other():
    values = healthy(3, 14)
    values[0, : 2 * WINDOW] = np.nan
    values[:2, 10 * WINDOW :] += [[8], [-8]]
    assert {alert.sensor for alert in run(values, (1, Mute("s0", at(1), at(20))))} == {"s1"}


def test_a_sensor_that_fell_silent_while_muted_is_reported_when_the_mute_ends():
    values = healthy(2, 8)
    values[0, 3 * WINDOW :] = np.nan
    digests = digests_of(values)
    last = max(number for number, digest in enumerate(digests) if digest.sensor == "s0")
    digests.insert(last + 4, changed(digests[last], closing=False, status="stale", evidence=0))
    assert run(values, (2, Mute("s0", at(2), at(20))), digests=digests) == []
    assert told(run(values, (2, Mute("s0", at(2), at(6))), digests=digests)) == [("s0", "silent", "firing")]


def test_accepting_the_present_resolves_and_a_return_to_the_old_level_is_a_fault():
    values = healthy(3, 24)
    values[0, 7 * WINDOW : 20 * WINDOW] += 6
    alerts = run(values, (10.1, Accept("s0")))
    expected = [("s0", "firing", 7), ("s0", "resolved", 9), ("s0", "firing", 20)]
    assert story(alerts) == story(alerts, "peer") == expected


@pytest.mark.parametrize(("was", "states"), [(-6, ["firing"]), (0, [])])
def test_an_accepted_span_is_what_the_present_is_held_against(was, states):
    values = healthy(3, 16)
    means = values.mean(axis=1)
    past = Past(means[0] + was, 1.0, {"s1": means[1], "s2": means[2]})
    alerts = run(values, (10, Accept("s0", past)))
    assert told(alerts) == [("s0", kind, state) for kind in ("drift", "peer") for state in states]
    assert all(alert.expected == pytest.approx(means[0] + was, abs=0.7) for alert in alerts)


def test_an_excursion_within_a_mute_raises_no_limit_when_that_ends():
    values, rules = healthy(1, 8), Rules({"": replace(TIMED.profile(""), limits=(0.0, 60.0))})
    values[0, 3 * WINDOW : 4 * WINDOW] += 100
    assert "limit" in {alert.kind for alert in run(values, digests=digests_of(values, rules))}
    assert run(values, (2.9, Mute("*", at(2.9), at(4.1))), digests=digests_of(values, rules)) == []


def test_accepting_a_stuck_value_accepts_no_other():
    values = healthy(1, 12)
    values[0, 4 * WINDOW :] = values[0].mean()
    values[0, 9 * WINDOW :] += 0.5
    states = [("s0", "firing", 4), ("s0", "resolved", 5), ("s0", "firing", 9)]
    assert story(run(values, (6.1, Accept("*"))), "stuck") == states


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("lift", "again"), [([], 14), ([(12, Mute("s*", at(12), at(12)))], 12)])
def test_a_short_mute_leaves_a_long_one_in_force_and_a_lift_ends_both(lift, again, restart):
    values = healthy(3, 18)
    values[0, 8 * WINDOW :] += 6
    mutes = [(7, Mute("s*", at(7), at(until))) for until in (14, 9, 13)]
    assert story(run(values, *mutes, *lift, restart=restart)) == [("s0", "firing", again)]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("known_windows", [0, 5])
def test_mutes_that_ended_before_a_backlog_cover_their_spans_and_not_the_time_between(known_windows, restart):
    values, rules = healthy(1, 26), Rules({"": replace(TIMED.profile(""), limits=(0.0, 60.0))})
    for window in (7, 13, 22):
        values[0, window * WINDOW : (window + 1) * WINDOW] += 100
    stage, sink, digests = PeerStage(rules), Collected(), digests_of(values, rules)
    for digest in (one for one in digests if one.time < at(known_windows)):
        stage.apply(digest, digest.time, sink)
    for window in (7, 22):
        stage.obey(Mute("s*", at(window - 0.1), at(window + 1.1)), sink)
    stage.tick(at(30), sink, watermark=-np.inf)
    if restart:
        stored, stage = dict(stage.changes()), PeerStage(rules)
        stage.restore(stored)
    for digest in (one for one in digests if one.time >= at(known_windows)):
        stage.apply(digest, at(30), sink)
    stage.settle("plant", sink, for_good=True)
    fired = {(one.kind, math.floor(windows_in(one))) for one in sink.records if one.state == "firing"}
    assert {window for _, window in fired} == {13} and {"limit", "drift"} <= {kind for kind, _ in fired}


def test_any_number_of_mutes_is_stored_in_records_that_kafka_takes():
    stage, mutes = PeerStage(TIMED), [Mute(f"{i:04}" + "𝄞" * 1020, at(0), at(1)) for i in range(450)]
    for mute in mutes:
        stage.obey(mute, Collected())
    stored, stage = dict(stage.changes()), PeerStage(TIMED)
    assert max(map(len, stored.values())) < 900_000
    stage.restore(stored)
    assert stage.tick(at(2), Collected(), watermark=np.inf).unmuted == [mute.pattern for mute in mutes]
    assert {key for key, value in stage.changes() if value is None} == stored.keys()
