"""What a worker refuses to do, and how it reports that it is stuck."""

import re

import pytest

from densiflow.kafka.topics import RECORD_BYTES
from densiflow.local.kafka import free_port
from testkit.topics import (
    admin_client,
    configure_topic,
    create_topic,
    read_all,
    send,
    wait_for_totals,
)
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker


def last_words(worker):
    with worker:
        assert worker.process.wait(120) == 1
        assert "Traceback" not in worker.log
        assert "cannot fetch from broker" not in worker.log
        return worker.log.splitlines()[-1]


def some_readings(first, count):
    return [{"sensor": "a", "value": i % 7, "time": 1_767_225_600 + i} for i in range(first, first + count)]


def test_an_unreachable_broker_is_one_message():
    address = f"127.0.0.1:{free_port()}"
    assert address in last_words(ForkedWorker(address, "app"))


def test_a_wrong_setting_is_one_message():
    assert "window" in last_words(ForkedWorker(f"127.0.0.1:{free_port()}", "app", "--window", "soon"))


def test_a_changelog_that_would_expire_state_is_refused(broker, unique):
    app = unique("app")
    create_topic(broker, f"{app}-density-changelog", cleanup_policy="delete")
    assert "cleanup.policy=compact" in last_words(ForkedWorker(broker, app, "--topic", unique("in")))


@pytest.mark.parametrize(
    ("topic", "setting", "advice"),
    [
        (".rejected", {"cleanup_policy": "compact"}, "set cleanup.policy=delete"),
        (".rejected", {"max_message_bytes": 10_000}, "set max.message.bytes="),
        ("-digests", {"max_message_bytes": 500_000, "retention_ms": -1}, "set max.message.bytes="),
    ],
)
def test_a_topic_that_would_stop_a_partition_is_refused_at_the_start(broker, unique, topic, setting, advice):
    app = unique("app")
    create_topic(broker, app + topic, **setting)
    assert advice in last_words(ForkedWorker(broker, app, "--topic", unique("in")))


def test_an_output_cannot_be_a_source(broker, unique):
    app = unique("app")
    assert "own topics" in last_words(ForkedWorker(broker, app, "--topic", f"{app}.density"))


def test_settings_that_do_not_fit_the_stored_state_are_refused_and_harm_nothing(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        send(broker, topic, some_readings(0, 100))
        wait_for_totals(broker, app, {"a": 100})
        assert worker.stop() == 0
    for flag, value in [("--window", "2h"), ("--estimator", "single"), ("--partitions", "5")]:
        message = last_words(ForkedWorker(broker, app, "--topic", topic, flag, value))
        assert flag.strip("-") in message and "--app" in message
    send(broker, topic, some_readings(100, 1))
    with ForkedWorker(broker, app, "--topic", topic, partitions=None):
        assert wait_for_totals(broker, app, {"a": 101})["a"]["count"] == 101


@pytest.mark.timeout(400)
def test_health_fails_while_checkpoints_are_refused_and_returns_with_them(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic, stall_timeout="6s") as worker:
        worker.ready()
        configure_topic(broker, f"{app}-density-changelog", max_message_bytes=120)
        send(broker, topic, some_readings(0, 100))
        wait_for(lambda: "of density partition" in worker.get("/healthz")[1], "/healthz to fail")
        assert worker.get("/healthz")[0] == 503
        configure_topic(broker, f"{app}-density-changelog", max_message_bytes=RECORD_BYTES)
        wait_for_totals(broker, app, {"a": 100})
        wait_for(lambda: worker.get("/healthz")[0] == 200, "/healthz to pass")


def test_a_group_timeout_that_kafka_does_not_allow_is_one_message(broker, unique):
    assert "group_timeout" in last_words(
        ForkedWorker(broker, unique("app"), "--topic", unique("in"), group_timeout="2h")
    )


def test_a_deleted_changelog_is_refused_and_not_taken_for_empty_state(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        send(broker, topic, some_readings(0, 100))
        wait_for_totals(broker, app, {"a": 100})
        wait_for(lambda: not read_all(broker, f"{app}-readings"), "the log to be purged")
    admin = admin_client(broker)
    admin.delete_topics([f"{app}-density-changelog"])[f"{app}-density-changelog"].result()
    message = last_words(ForkedWorker(broker, app, "--topic", topic))
    assert "were deleted" in message and not re.search(r"\bdelete\b", message)


def test_a_changed_window_is_refused_before_it_can_be_given_the_empty_partitions(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        send(broker, topic, some_readings(0, 100))
        wait_for_totals(broker, app, {"a": 100})
        assert worker.stop() == 0
    with ForkedWorker(broker, app, "--topic", topic, "--window", "2h") as refused:
        assert refused.process.wait(120) == 1
        assert "3600s (now 7200s)" in refused.log and "owns state partitions" not in refused.log


def test_of_two_new_workers_with_different_windows_the_second_is_refused(broker, unique):
    app, topic = unique("app"), unique("in")
    with ForkedWorker(broker, app, "--topic", topic) as first:
        first.ready()
        refusal = last_words(ForkedWorker(broker, app, "--topic", topic, "--window", "2h"))
        assert f"process id {first.process.pid}" in refusal and "3600s (now 7200s)" in refusal
        assert first.metric("densiflow_rebalances_total") == 1
        with ForkedWorker(
            broker, app, "--topic", topic, neighbours=3, webhook="http://127.0.0.1:1/s3cret"
        ) as other:
            for worker in (first, other.ready()):
                wait_for(
                    lambda w=worker: "in its settings: neighbours, webhook\n" in w.log, lambda: first.log
                )
    assert not any(b"s3cret" in (message.value() or b"") for message in read_all(broker, f"{app}.workers"))
    # Both were killed, and stored no sensor.
    with ForkedWorker(broker, app, "--topic", topic, "--window", "2h") as later:
        later.ready()
