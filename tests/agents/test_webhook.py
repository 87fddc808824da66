"""Real workers deliver the alerts topic: to a stand-in, and to the real Alertmanager."""

import time

import msgspec
import pytest
from confluent_kafka import Producer

from densiflow.config.settings import Settings
from densiflow.kafka.clients import connect
from densiflow.kafka.firing import firing_key, list_earlier_alerts
from densiflow.kafka.setup import ensure_topics
from densiflow.kafka.topics import Topics
from densiflow.local.kafka import free_port
from testkit.receivers import StandIn, alertmanager
from testkit.topics import send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker
from tests.support.records import START, alert, renamed

SENSORS = [f"pump-{i}" for i in range(8)]


@pytest.fixture
def app(broker, unique):
    settings = Settings(broker=broker, app=unique("app"), topic=unique("in"), partitions=2)
    ensure_topics(connect(settings), settings)
    list_earlier_alerts(connect(settings), settings)
    return settings


def worker(app, **settings):
    return ForkedWorker(
        app.broker, app.app, "--topic", *app.topic, module="tests.support.hurried_worker", **settings
    )


def publish(app, *alerts):
    """As a worker would."""
    topics, texts = Topics(app.app, 2), [(one, msgspec.json.encode(one)) for one in alerts]
    for number in range(topics.partitions):
        own = [(one.sensor, text) for one, text in texts if topics.partition_of(one.sensor) == number]
        send(app.broker, topics.output("alerts"), own, number)
    firing = [(firing_key(one), text if one.state == "firing" else None) for one, text in texts]
    send(app.broker, topics.firing(), firing, 0)


def test_alerts_arrive_in_order_across_an_outage_and_a_crash_while_counting_goes_on(app):
    publish(app, alert("old"), alert("old", state="resolved"), alert("lasting"))
    with StandIn(lambda _: 503) as receiver:
        hook = {"webhook": f"{receiver.url}/secret", "webhook_format": "json", "webhook_token": "secret"}

        def taken(sensor):
            return [body["reason"] for body in receiver.taken if body["sensor"] == sensor]

        with worker(app, **hook) as first:
            wait_for(lambda: receiver.requests, lambda: first.log)
            publish(
                app,
                *(alert(s, state=state, reason=state) for state in ("firing", "resolved") for s in SENSORS),
            )
            send(app.broker, *app.topic, [{"sensor": "a", "value": 1}])
            wait_for_totals(app.broker, app.app, {"a": 1})
            assert "HTTP 503" in first.log and "secret" not in first.log

        producer = Producer({"bootstrap.servers": app.broker, "transactional.id": f"{app.app}-test"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(f"{app.app}.alerts", msgspec.json.encode(alert("aborted")), "aborted")
        producer.flush(60)
        producer.abort_transaction(60)

        with worker(app, **hook) as second, worker(app, **hook) as third:
            wait_for(
                lambda: [one.ready().metric("densiflow_partitions") for one in (second, third)] == [1, 1]
            )
            receiver.status = lambda _: 200
            wait_for(lambda: len(receiver.taken) >= 1 + 2 * len(SENSORS), lambda: receiver.taken)
            assert second.stop() == 0
            publish(app, *(alert(sensor, reason="again") for sensor in SENSORS))
            wait_for(lambda: all("again" in taken(sensor) for sensor in SENSORS), lambda: receiver.taken)
        assert all(
            list(dict.fromkeys(taken(sensor))) == ["firing", "resolved", "again"] for sensor in SENSORS
        )
        assert taken("lasting") and taken("old") == taken("aborted") == []
        # Only the request that was under way as the worker stopped may come twice.
        assert len(receiver.taken) - (1 + 3 * len(SENSORS)) in (0, 1)


@pytest.mark.alertmanager
def test_alertmanager_shows_an_alert_for_as_long_as_it_fires(app, tmp_path):
    def pump(state, id, severity, at):
        return renamed(alert("", state=state, at=at), 'pump "1"', id=id, severity=severity)

    def ids():
        return {(one["labels"]["id"], one["labels"]["severity"]) for one in shown()}

    def notified():
        return {(one["labels"]["id"], one["status"]) for body in paged.taken for one in body["alerts"]}

    port, ahead = free_port(), time.time() + 3600 - START
    with StandIn() as paged, worker(app, webhook=f"http://127.0.0.1:{port}") as running:
        with alertmanager(tmp_path, port, paged.url) as shown:
            running.ready()
            publish(app, pump("firing", "a", "warning", 0))
            wait_for(lambda: ("a", "firing") in notified())
            (only,) = shown()
            assert only["annotations"]["description"] == "4.0 above its peers"
            assert (only["labels"]["alertname"], only["labels"]["sensor"]) == ("DensiflowPeer", 'pump "1"')
            publish(app, pump("resolved", "a", "critical", 60), pump("firing", "b", "critical", 60))
            wait_for(lambda: {("a", "resolved"), ("b", "firing")} <= notified())
            assert ids() == {("b", "critical")}
        with alertmanager(tmp_path, port, paged.url) as shown:
            wait_for(lambda: ids() == {("b", "critical")}, "the repeat")
            publish(app, pump("resolved", "b", "critical", ahead), pump("firing", "c", "critical", ahead))
            wait_for(lambda: ids() == {("c", "critical")} and ("c", "firing") in notified())
            publish(app, pump("resolved", "c", "critical", ahead))
            wait_for(lambda: not ids() and ("c", "resolved") in notified())
