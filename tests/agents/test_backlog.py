"""Watermarks on real Kafka."""

import time

import pytest
from confluent_kafka import Producer

from testkit import backlog
from testkit.topics import create_topic, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

pytestmark = pytest.mark.kafka


def test_an_unkeyed_backlog_shared_by_two_workers_gives_the_history_and_alerts_of_replay(broker, unique):
    app, topic, frame = unique("app"), unique("in"), backlog.simulate(sensors=20, days=3)
    backlog.write(broker, topic, frame, keyed=False)
    expected = backlog.expected_of(frame)
    assert {one[2] for one in expected} >= {"spike", "peer", 60}
    with (
        ForkedWorker(broker, app, "--topic", topic) as one,
        ForkedWorker(broker, app, "--topic", topic) as other,
    ):
        one.ready(), other.ready()
        wait_for(
            lambda: not backlog.differences(broker, app, expected),
            lambda: sorted(backlog.differences(broker, app, expected), key=str)[:10],
        )
    assert not records(broker, f"{app}.rejected")


def test_an_open_transaction_holds_up_no_other_partition(broker, unique):
    app, topic = unique("app"), unique("in")
    create_topic(broker, topic)
    producer = Producer(
        {"bootstrap.servers": broker, "transactional.id": app, "transaction.timeout.ms": 300_000}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b'{"sensor": "other", "value": 1}', partition=0)
    producer.flush(60)
    send(broker, topic, [{"sensor": "live", "value": 1, "time": time.time()}], partition=1)
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        wait_for_totals(broker, app, {"live": 1})
    producer.abort_transaction(60)
