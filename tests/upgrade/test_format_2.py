"""Today's worker on a recording of what the release of format 2 left in Kafka when it crashed."""

import json
from datetime import datetime

import pytest
from confluent_kafka import TopicPartition

from testkit.receivers import StandIn
from testkit.topics import admin_client, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker
from tests.upgrade import format_2, recording
from tests.upgrade.format_2 import APP, END, FIRING, REPAIRED, ROUTED, START_S, WINDOW, totals_at


@pytest.fixture(scope="module")
def topics():
    return recording.read(format_2.FILE)


def values_in(topic):
    return [record.value for partition in topic.partitions for record in partition.records]


@pytest.mark.parametrize(("table", "log"), [("density", "readings"), ("similarity", "digests")])
def test_the_recording_has_a_checkpoint_a_journal_and_records_to_repeat_and_to_read(topics, table, log):
    changelog, log = topics[f"{APP}-{table}-changelog"], topics[f"{APP}-{log}"]
    for state, feed in zip(changelog.partitions, log.partitions, strict=True):
        latest = {record.key: record.value for record in state.records}
        header = json.loads(latest[b"\0header"])
        assert (header["format"], header["log_id"]) == (2, log.id)
        assert 0 < header["checkpoint"] < header["published"] <= feed.records[-1].offset
        assert any(key.startswith(b"\0journal") and value for key, value in latest.items())


def test_all_of_it_opens(broker, unique, topics, tmp_path):
    app, series = unique("app"), format_2.values()
    recording.load(broker, topics, APP, app)
    admin = admin_client(broker)  # The birth expires, so that only its stored copy can name the alias.
    for answer in admin.delete_records([TopicPartition(f"{app}-sparkplug", 1, 1)]).values():
        answer.result()
    old = [json.loads(value) for value in values_in(topics[f"{APP}.alerts"])]
    last = {(alert["sensor"], alert["kind"]): alert for alert in old}
    firing = {alert["id"]: key for key, alert in last.items() if alert["state"] == "firing"}
    assert sorted(firing.values()) == FIRING

    def news(alerts, state):
        """`quiet` falls silent again two seconds after its reading."""
        new = [alert for alert in alerts if alert["state"] == state and alert not in old]
        return [alert for alert in new if (alert["sensor"], state) != ("quiet", "firing")]

    def published(state):
        return news(records(broker, f"{app}.alerts"), state)

    def check_windows(second):
        """The totals show the checkpoints, the unread records, `forget` and the bare names."""
        snapshots = wait_for_totals(broker, app, totals_at(second))
        for sensor in format_2.SENSORS:
            count = snapshots[sensor]["count"]
            assert count > min(WINDOW * 4 // 5, totals_at(second)[sensor] - 1)
            assert snapshots[sensor]["mean"] == pytest.approx(series[sensor][second - count : second].mean())

    flags = ["-c", format_2.settings_file(tmp_path, app), "--webhook-format", "json"]
    with StandIn() as receiver, ForkedWorker(broker, app, *flags, webhook=receiver.url) as worker:
        worker.ready()
        listed = {alert["id"] for alert in records(broker, f"{app}.firing")}
        assert listed >= firing.keys() and not listed & {alert["id"] for alert in old} - firing.keys()
        check_windows(ROUTED)
        # Only the stored list of mutes can cover a sensor that is new.
        newcomer = {"sensor": "muted-in-checkpoint-too", "group": "newcomers"}
        sticking = enumerate(series["stuck"], START_S)
        send(broker, f"{app}-in", (newcomer | {"time": time, "value": value} for time, value in sticking))
        format_2.send_quiet(broker, app, ROUTED)
        format_2.send_sparkplug(broker, app, "DDATA", 2, 6.0)
        format_2.send_story(broker, app, ROUTED, END)
        check_windows(END)
        assert wait_for_totals(broker, app, {"g/n/d/temp": 3, "quiet": 2})["g/n/d/temp"]["mean"] == 3
        wait_for(
            lambda: {alert["id"] for alert in news(receiver.taken, "resolved")} >= firing.keys(),
            lambda: f"the alerts to resolve: {[(one['sensor'], one['state']) for one in receiver.taken]}",
        )
        repeats = (ROUTED - format_2.COUNTED) * len(format_2.SENSORS) + 1
        assert worker.metric("densiflow_duplicates_total") == repeats  # The source's offsets, and the guard.
        assert worker.stop() == 0

    ended = {firing[alert["id"]]: alert["time"] for alert in published("resolved") if alert["id"] in firing}
    lasting = [time for (sensor, _), time in ended.items() if sensor not in ("quiet", "spiked")]
    assert min(map(datetime.fromisoformat, lasting)).timestamp() >= START_S + REPAIRED
    assert published("firing") == []  # No alert fired twice, and each muted sensor has shifted.
    assert [alert for alert in receiver.taken if alert in old] == []
    assert records(broker, f"{app}.rejected") == []
