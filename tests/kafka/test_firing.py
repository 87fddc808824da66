"""Filling APP.firing with the alerts of earlier releases."""

from concurrent.futures import ThreadPoolExecutor

import msgspec

from densiflow.config.settings import Settings
from densiflow.kafka.clients import connect
from densiflow.kafka.firing import list_earlier_alerts, read_firing
from densiflow.kafka.setup import ensure_topics
from testkit.topics import read_all, send
from tests.support.brokers import open_transaction
from tests.support.records import alert


def test_what_was_committed_behind_an_open_transaction_is_waited_for(broker, unique):
    settings = Settings(broker=broker, app=unique("app"), topic=unique("in"), partitions=1)
    ensure_topics(connect(settings), settings)
    with ThreadPoolExecutor() as reader, open_transaction(broker, topic := f"{settings.app}.firing"):
        send(broker, topic, [("key", msgspec.json.encode(alert("a")))])
        firing = reader.submit(read_firing, settings)
        assert read_firing(settings, wait=False) == []
    assert [one.sensor for one, _ in firing.result()] == ["a"]


def test_workers_that_start_together_list_each_firing_alert_once(broker, unique):
    settings = Settings(broker=broker, app=unique("app"), topic=unique("in"), partitions=2)
    ensure_topics(connect(settings), settings)
    alerts = [alert("a"), alert("b"), alert("a", state="resolved"), alert("b", "stuck")]
    records = [(one.sensor, msgspec.json.encode(one)) for one in alerts]
    send(broker, f"{settings.app}.alerts", [*records, b"junk"])
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(lambda _: list_earlier_alerts(connect(settings), settings), range(3)))
    assert sorted((one.sensor, one.kind) for one, _ in read_firing(settings)) == [
        ("b", "peer"),
        ("b", "stuck"),
    ]
    assert len(read_all(broker, f"{settings.app}.firing")) == 2
