import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest

from densiflow.errors import IncompatibleStateError
from densiflow.models import layouts
from densiflow.models.alerts.engine import Published
from densiflow.models.migrations import upgrade_groups
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.peers import Decisions, PeerStage
from densiflow.models.stages.replay import FILES
from densiflow.models.stages.sink import Discard
from testkit.digests import changed, similarity_round
from testkit.sensors import Collected
from tests.models.alerts.fleets import START_S, TIMED, WINDOW, digests_of, healthy, readings_of, told

RULES = replace(TIMED, refresh_s=10.0)
FIXTURE = Path(__file__).with_name("groups-format-1.msgpack")


@cache
def story(start=5, windows=14):
    """s0 shifts and s1 sticks for four windows."""
    values = healthy(4, windows)
    values[0, start * WINDOW : (start + 4) * WINDOW] += 5
    values[1, start * WINDOW : (start + 4) * WINDOW] = values[1].mean()
    return digests_of(values)


def halfway():
    return story()[: len(story()) // 2]


def fed(digests, rules=RULES):
    stage, sink = PeerStage(rules), Collected()
    for digest in digests:
        stage.apply(digest, 0, sink)
    stage.settle("plant", sink)
    return stage, sink


def published(stage, now):
    records = [record for job in stage.due_rounds(now) for records in job() for record in records]
    return {record.sensor: record for record in records if hasattr(record, "neighbours")}


def refresh(digest, added):
    return changed(digest, closing=False, total=digest.total + added)


def test_repeated_digests_raise_no_alert_again():
    stage, sink = fed(halfway())
    firing, _ = sorted(stage.firing()), sink.records.clear()
    for digest in halfway():
        stage.apply(digest, 1, sink)
    stage.settle("plant", sink)
    assert (sorted(stage.firing()), sink.records) == (firing, [])


def test_a_stale_member_stays_a_neighbour_and_is_silent_once():
    stage, sink = fed(story()[:8])
    stale = changed(story()[7], closing=False, status="stale")
    for digest in (stale, stale, story()[7]):
        stage.apply(digest, 0, sink)
    assert told(sink.records) == [(stale.sensor, "silent", "firing")]
    assert all(len(record.neighbours) == 3 for record in published(stage, 0).values())


def test_a_full_group_refuses_a_sensor_once_and_takes_it_when_there_is_room():
    stage, sink = fed(story()[:12], replace(RULES, max_group=3))
    (refusal,) = sink.records
    assert refusal.reason == "group_full"
    assert len(published(stage, 0)) == 3
    stage.leave("plant", story()[0].sensor, False, 0, sink)
    stage.apply(next(d for d in story()[12:] if d.sensor == refusal.sensor), 0, sink)
    assert refusal.sensor in published(stage, 5)


@pytest.mark.parametrize("forgotten", [True, False])
def test_leaving_resolves_alerts_and_tombstones_only_the_forgotten(forgotten):
    stage, sink = fed(halfway())
    stored = dict(stage.changes())
    sink.records.clear()
    stage.leave("plant", "s0", forgotten, 0, sink)
    assert told(sink.records) == [("s0", "drift", "resolved"), ("s0", "peer", "resolved")]
    assert sink.tombstones == [("similarity", "s0")] * forgotten
    assert list(stage.firing()) == [("s1", "plant", "stuck")]
    assert set(published(stage, 5)) == {"s1", "s2", "s3"}
    for sensor in ("s1", "s2", "s3"):
        stage.leave("plant", sensor, forgotten, 0, sink)
    assert dict(stage.changes()) == {key: None for key in stored if not key.startswith(layouts.PREFIX)}


def test_a_round_is_due_when_every_member_has_closed_and_rounds_coalesce():
    stage, sink = fed(story()[:4])
    assert len(stage.due_rounds(0)) == 1
    for digest in story()[4:7]:
        stage.apply(digest, 0, sink)
        assert stage.due_rounds(0) == []
    for digest in story()[7:20]:
        stage.apply(digest, 0, sink)
    assert len(stage.due_rounds(0)) == 1
    assert stage.due_rounds(100) == []


@pytest.mark.parametrize(
    ("age_s", "lag_s", "wait_s", "due"),
    [(3600, math.inf, 5, 0), (3600, math.inf, 10, 1), (3600, 1.0, 0, 1), (0, math.inf, 0, 1)],
)
def test_the_rounds_of_a_backlog_wait_for_its_end_or_for_a_refresh(age_s, lag_s, wait_s, due):
    (stage, sink), now = fed(story()[:4]), story()[7].time + age_s
    stage.due_rounds(now)
    for digest in story()[4:8]:
        stage.apply(digest, now, sink)
    assert len(stage.due_rounds(now + wait_s, lag_s)) == due


@pytest.mark.parametrize("gap_ticks", [1, 6])
def test_a_trickle_causes_about_one_round_for_each_refresh(gap_ticks):
    stage, sink, rounds = PeerStage(RULES), Collected(), []
    for tick in range(480):
        if tick % gap_ticks == 0 and tick < 400:
            stage.apply(refresh(story()[0], tick), tick / 4, sink)
        rounds += [tick / 4] * len(stage.due_rounds(tick / 4))
    assert rounds[0] <= 2
    assert 9 <= len(rounds) <= 14
    assert rounds[-1] >= 99


def test_the_last_news_is_published_once_the_group_is_quiet():
    stage, sink = fed(story()[:4])
    stage.due_rounds(0)
    stage.apply(refresh(story()[0], 1), 50, sink)
    assert stage.due_rounds(52.5) == []
    assert len(stage.due_rounds(53)) == 1


def test_the_gaps_between_the_transactions_of_a_live_fleet_make_no_round():
    stage, sink = fed(story()[:4], replace(RULES, refresh_budget=0.01))
    stage.due_rounds(0)
    for turn in range(1, 100):
        stage.apply(refresh(story()[0], turn), 1.5 * turn, sink)
        assert stage.due_rounds(1.5 * turn + 1.4) == []


def test_only_changed_members_are_stored():
    stage, sink = fed(story()[:8])
    stage.changes()
    stage.apply(refresh(story()[7], 1), 0, sink)
    assert len(list(stage.changes())) == 1


@pytest.mark.parametrize("crash_every", [1, 7, 30])
def test_each_alert_appears_once_through_crashes(crash_every):
    """State is stored now and then. After a crash, later digests and decisions are repeated in silence."""
    digests = [digest for number, digest in enumerate(story()) if digest.sensor != "s3" or number < 40]
    steady, expected = PeerStage(RULES), Collected()
    stage, sink, stored, since = PeerStage(RULES), Collected(), {b"\0header": b"the table's"}, []
    for number, digest in enumerate(digests):
        stage.apply(digest, number, sink)
        since.append((digest, [stage.tick(now, sink, watermark=math.inf) for now in (number, number + 8)]))
        steady.apply(digest, number, expected)
        for now in (number, number + 8):
            steady.tick(now, expected, watermark=math.inf)
        if number % 11 == 0:
            stored, since = stored | dict(stage.changes()), []
        if number % crash_every == 0:
            stage = PeerStage(RULES)
            stage.restore(stored)
            for again, decisions in since:
                stage.apply(again, number, Discard())
                for decision in filter(None, decisions):
                    stage.redo(decision)
            assert len(stage.due_rounds(0)) == 1
    assert len(expected.records) == 6 and sink.records == expected.records
    assert stored | dict(stage.changes()) == {b"\0header": b"the table's"} | dict(steady.changes())


def test_switching_alerts_off_resolves_those_that_fire():
    stage, sink = fed(halfway())
    sink.records.clear()
    for digest in halfway()[-4:]:
        stage.apply(changed(digest, profile=replace(digest.profiles[0], alerts=False)), 0, sink)
    assert [alert.state for alert in sink.records] == ["resolved"] * 3
    assert list(stage.firing()) == []


def test_digests_of_what_is_new_add_up_to_the_whole_window():
    values = healthy(4, 10)
    values[0, -WINDOW // 2 :] = values[1, -WINDOW // 2 :]
    piecemeal, whole = Collected(), Collected()
    for sink, quiet in (piecemeal, False), (whole, True):
        stage = DensityStage(RULES, SensorBudget(4))
        stage.apply(readings_of(values), FILES, START_S + 1e6, sink, quiet)
        stage.publish_all(0, sink)
    assert {len(digest.summaries) for digest in piecemeal.digests} == {1}
    assert {len(digest.summaries) for digest in whole.digests} == {5}
    records = similarity_round(piecemeal.digests, RULES)
    assert records == similarity_round(whole.digests, RULES)
    assert {peer.aligned_share for peer in records[0].neighbours} == {0, 0.4}


def test_a_round_waits_a_while_for_stragglers_and_a_large_group_is_refreshed_within_the_budget():
    stage, sink = fed(story()[:4], replace(RULES, refresh_budget=0.01))
    stage.due_rounds(0)
    for second in range(1, 400):
        stage.apply(story()[3 + second] if second <= 3 else refresh(story()[0], second), second, sink)
        assert len(stage.due_rounds(second)) == (second == 13)
    assert len(stage.due_rounds(414)) == 1


def test_state_stored_in_format_1_is_read():
    stage, sink = PeerStage(RULES), Collected()
    upgrade_groups(stored := msgspec.msgpack.decode(FIXTURE.read_bytes()), RULES)
    stage.restore(stored)
    firing = [("s0", "plant", "drift"), ("s0", "plant", "peer"), ("s1", "plant", "stuck")]
    assert sorted(stage.firing()) == firing
    assert len(published(stage, 0)) == 4
    saved, stage = stored | dict(stage.changes()), PeerStage(RULES)
    stage.restore({key: value for key, value in saved.items() if value})
    assert sorted(stage.firing()) == firing
    for digest in story(start=3, windows=10):
        stage.apply(digest, 0, sink)
    stage.settle("plant", sink)
    assert told(sink.records) == [(sensor, kind, "resolved") for sensor, _, kind in firing]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda value: b"\4" + value[1:], "format 4"), (lambda value: value[:-9], "damaged")],
)
def test_state_that_cannot_be_read_is_refused(spoil, message):
    stored = {key: spoil(value) for key, value in fed(story()[:8])[0].changes()}
    with pytest.raises(IncompatibleStateError, match=message):
        PeerStage(RULES).restore(stored)


@pytest.mark.parametrize("every", [WINDOW / 10, WINDOW / 2])
def test_digests_left_in_the_log_by_another_cadence_do_not_blind_the_alerts(every):
    """After a crash, or with a backlog, a restart with a new --every meets digests made with the old one."""
    rules = replace(RULES, profiles={"": replace(RULES.profiles[""], every=every)})
    values = healthy(4, 14)
    values[0, 11 * WINDOW :] += 12
    old = digests_of(values[:, : 3 * WINDOW])
    new = [digest for digest in digests_of(values, rules) if digest.total >= 3 * WINDOW]
    stage, sink = PeerStage(rules), Collected()
    stage.restore(dict(fed(old[:-8])[0].changes()))
    for digests in (old[-8:], new):
        for digest in digests:
            stage.apply(digest, 0, sink)
        stage.settle("plant", sink)
    assert told(sink.records) == [("s0", "drift", "firing"), ("s0", "peer", "firing")]


def test_the_alerts_that_other_rules_published_are_adopted_also_after_a_crash():
    (stage, sink), stored = fed(halfway()), dict(fed(halfway())[0].changes())
    drift = next(alert for alert in sink.records if alert.kind == "drift")
    since = drift.since.timestamp() - 40
    published = [
        Published("s0", "plant", "drift", since, True),
        Published("s2", "plant", "spike", since, False),
    ]
    decisions = stage.tick(0, sink := Collected(), np.inf, published)
    assert [(one.sensor, one.resolution) for one in sink.records] == [("s2", "forgotten")]
    (successor := PeerStage(RULES)).restore(stored)
    successor.redo(msgspec.msgpack.decode(msgspec.msgpack.encode(decisions), type=Decisions))
    for digest in story()[len(halfway()) :]:
        successor.apply(digest, 0, sink)
    successor.settle("plant", sink)
    assert told(sink.records[1:]) == [
        ("s0", "drift", "resolved"), ("s0", "peer", "firing"), ("s0", "peer", "resolved"),
        ("s1", "stuck", "firing"), ("s1", "stuck", "resolved"),
    ]  # fmt: skip
    assert next(one for one in sink.records if one.kind == "drift").since.timestamp() == since
