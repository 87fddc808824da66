"""A real worker on a real broker whose topics, transactions or presence let it down."""

import json
import os
import signal
import time

import numpy as np
import psutil
import pytest
from confluent_kafka import OFFSET_END, Producer, TopicPartition

from densiflow.local.kafka import LocalKafka
from testkit.topics import (
    admin_client,
    committed,
    configure_topic,
    create_topic,
    delete_topic,
    newest,
    read_all,
    records,
    send,
    wait_for_totals,
)
from testkit.workers import Worker, wait_for
from tests.faults.relay import Relay
from tests.support.brokers import lose_tail, open_transaction, quota, send_with_header
from tests.support.forks import ForkedWorker

pytestmark = pytest.mark.kafka
START_S = 1_767_225_600


@pytest.fixture(scope="module")
def kafka():
    """Its defaults suit no topic of a worker's."""
    with LocalKafka(properties={"message.max.bytes": 256 << 10, "log.cleanup.policy": "compact"}) as kafka:
        yield kafka


@pytest.fixture
def app(kafka, unique, tmp_path):
    class App:
        name, source, total = unique("app"), unique("in"), 0

        def start(self, no_ids=False, **settings):
            env = {"TRAPS": str(tmp_path), "NO_TOPIC_IDS": "yes" * no_ids}
            flags = ["--topic", self.source]
            return ForkedWorker(
                kafka.address,
                self.name,
                *flags,
                module="tests.faults.launch",
                env=env,
                partitions=1,
                **settings,
            )

        def make_source(self):
            create_topic(kafka.address, self.source, 1, cleanup_policy="delete")

        def send(self, count, will_count=True):
            messages = [{"sensor": "a", "value": self.total + n, "time": START_S} for n in range(count)]
            send(kafka.address, self.source, messages)
            self.total += count * will_count

        def counted(self):
            wait_for_totals(kafka.address, self.name, {"a": self.total})

    made = App()
    made.make_source()
    return made


@pytest.mark.parametrize("no_ids", [False, True])
def test_new_readings_count_after_the_source_loses_its_tail(kafka, app, no_ids):
    with app.start(no_ids) as worker:
        app.send(100), app.send(1000), app.counted()
        wait_for(lambda: committed(kafka.address, app.name, app.source, 1) == 1100, "the offset")
        lose_tail(kafka, app.source, 100)
        app.send(500), app.counted()
        assert "ERROR" in worker.log and "has lost offsets 100 to 1099" in worker.log
        assert worker.metric("densiflow_lost_offsets_total", cause="truncated") == 1000
        assert worker.stop() == 0
    # This time unseen, and the new messages reach past the old offset.
    lose_tail(kafka, app.source, 100)
    app.send(700)
    with app.start(no_ids):
        app.counted()


def test_a_source_made_again_counts_where_topics_have_no_ids(kafka, app):
    def make_again(count):
        delete_topic(kafka.address, app.source)
        app.make_source(), app.send(count)

    with app.start(no_ids=True, group_timeout="30s") as worker:
        app.send(100), app.counted()
        make_again(60), app.counted()
        worker.process.send_signal(signal.SIGSTOP)
        make_again(200)
        worker.process.send_signal(signal.SIGCONT)
        app.counted()
        assert worker.stop() == 0
    make_again(50)
    with app.start(no_ids=True) as worker:
        app.counted()
        assert worker.stop() == 0
    with app.start(no_ids=True):
        app.send(1), app.counted()


def test_a_source_with_no_id_that_is_made_again_with_fewer_partitions_counts(kafka, app):
    delete_topic(kafka.address, app.source)
    create_topic(kafka.address, app.source, 2, cleanup_policy="delete")
    send(kafka.address, app.source, [{"sensor": "b", "value": 1}], 1)
    with app.start(no_ids=True, group_timeout="30s") as worker:
        wait_for_totals(kafka.address, app.name, {"b": 1})
        worker.process.send_signal(signal.SIGSTOP)
        delete_topic(kafka.address, app.source)
        app.make_source(), app.send(10)
        worker.process.send_signal(signal.SIGCONT)
        app.counted()


def test_an_open_transaction_on_a_changelog_is_named_and_waited_for(kafka, app):
    with app.start() as first:
        first.ready()
        with open_transaction(kafka.address, f"{app.name}-density-changelog"):
            app.send(100), app.counted()
            assert first.stop() == 0
            app.send(30)
            second = app.start()
            wait_for(lambda: "has an open transaction" in second.get("/readyz")[1], lambda: second.log)
            wait_for(lambda: second.metric("densiflow_lag_records", stage="density") > 0, "the lag to show")
    with second:
        app.counted()
        assert "delete" not in second.log


def test_an_open_transaction_on_a_source_shows_as_lag_and_is_named_once_it_is_overdue(kafka, app):
    with app.start(stall_timeout="5s") as worker:
        app.send(10), app.counted()
        with open_transaction(kafka.address, app.source):
            app.send(30)
            wait_for(lambda: worker.metric("densiflow_lag_records", stage="route") == 31, "the lag to show")
            wait_for(
                lambda: "open transaction from offset 10" in worker.get("/readyz")[1], lambda: worker.log
            )
            assert (worker.get("/readyz")[0], worker.get("/healthz")[0]) == (503, 200)
        app.counted()
        worker.ready()


def test_counting_goes_on_when_the_cluster_starts_and_stops_giving_topic_ids(kafka, app):
    for no_ids in (True, False, True):
        with app.start(no_ids) as worker:
            app.send(10), app.counted()
            wait_for(lambda: not read_all(kafka.address, f"{app.name}-readings"), "the log to be purged")
            assert worker.stop() == 0


def test_a_source_that_was_read_with_its_id_is_not_read_again_without(kafka, app):
    for no_ids in (False, True, False):
        with app.start(no_ids) as worker:
            app.send(10), app.counted()
            assert worker.stop() == 0
    assert newest(kafka.address, f"{app.name}.density")["a"]["total"] == 30


def test_a_worker_waits_out_an_outage_healthy_and_not_ready(kafka, app):
    with app.start(stall_timeout="5s") as worker:
        app.send(10), app.counted()
        kafka.stop()
        try:
            wait_for(lambda: worker.metric("densiflow_stalled_seconds") > 10, "twice the stall timeout")
            assert worker.get("/healthz")[0] == 200
            assert worker.get("/readyz")[0] == 503 and "waiting for Kafka" in worker.get("/readyz")[1]
        finally:
            kafka.start()
        app.send(10), app.counted()
        worker.ready()


def test_expired_input_is_logged_and_counted_also_when_the_groups_offsets_have_gone(kafka, app):
    admin, end = admin_client(kafka.address), 0

    def expire(count):
        nonlocal end
        app.send(count, will_count=False), app.send(10)
        for answer in admin.delete_records([TopicPartition(app.source, 0, end + count)]).values():
            answer.result()
        end += count + 10

    for lost, message in [
        (0, None),
        (90, "offsets 100 to 189 expired"),
        (290, "the group's offsets are gone"),
    ]:
        expire(90)
        if lost == 290:
            admin.delete_consumer_groups([app.name])[app.name].result()
        with app.start() as worker:
            app.counted()
            assert worker.metric("densiflow_lost_offsets_total", cause="expired") == lost
            assert message in worker.log if message else "expired" not in worker.log
            assert worker.stop() == 0
        assert committed(kafka.address, app.name, app.source, 1) == end


def test_bad_messages_stop_nothing_whatever_the_brokers_defaults(kafka, app):
    with app.start():
        for _ in range(6):
            send(kafka.address, app.source, [os.urandom(20_000) for _ in range(5)])
        app.send(10), app.counted()
        wait_for(lambda: len(records(kafka.address, f"{app.name}.rejected")) == 30, "the rejections")


def test_a_small_batch_that_unpacks_to_hundreds_of_megabytes_is_held_only_once(kafka, app):
    limits = {"batch.size": 10**9, "message.max.bytes": 10**9, "linger.ms": 60_000}
    producer = Producer({"bootstrap.servers": kafka.address, "compression.type": "zstd", **limits})
    producer.list_topics(app.source, timeout=30)
    padded = json.dumps({"sensor": "a", "value": 1, "time": START_S, "pad": " " * 900_000})
    with app.start() as worker:
        app.send(1), app.counted()
        process = psutil.Process(worker.process.pid)
        sizes = [process.memory_info().rss]
        for _ in range(400):
            producer.produce(app.source, padded, partition=0)
        assert producer.flush(120) == 0

        def counted():
            sizes.append(process.memory_info().rss)
            return worker.metric("densiflow_readings_total") == 401

        wait_for(counted, "the padded readings")
        assert max(sizes) - sizes[0] < 400 * len(padded) + (150 << 20)


def test_a_worker_has_few_threads_and_connections_and_ignores_the_variables_of_faust(kafka, app):
    env = {"APP_VERSION": "1.4.2", "F_WEB_PORT": "tcp://127.0.0.1:80", "DJANGO_SETTINGS_MODULE": "site"}
    with Worker(kafka.address, app.name, "--topic", app.source, env=env, partitions=16) as worker:
        app.send(10), app.counted()
        process = psutil.Process(worker.ready().process.pid)
        to_kafka = [
            link for link in process.net_connections() if link.raddr and link.raddr.port == kafka.port
        ]
        assert len(to_kafka) <= 16 and process.num_threads() <= 48  # A producer a partition would have 128.


def test_state_is_written_and_loaded_under_quotas_which_the_worker_names(kafka, app):
    def throttled(worker):
        return "a quota of broker" in worker.log and worker.metric("densiflow_throttled_seconds_total") > 0

    random, names = np.random.default_rng(0), [f"s{number}" for number in range(2000)]
    messages = [
        {"sensor": name, "group": name[:-1], "value": random.normal(), "time": START_S + step}
        for step in range(40)
        for name in names
    ]
    configure_topic(kafka.address, app.source, max_message_bytes=2 << 20)
    with app.start() as worker:
        with quota(kafka.address, app.name, "producer_byte_rate", 100_000):
            send(kafka.address, app.source, messages)
            wait_for_totals(kafka.address, app.name, dict.fromkeys(names, 40), timeout_s=120)
            wait_for(lambda: throttled(worker), "the quota to be named")
        assert worker.stop() == 0
        assert "restored from its changelog" not in worker.log and "did not take" not in worker.log
    with quota(kafka.address, app.name, "consumer_byte_rate", 100_000), app.start() as worker:
        assert throttled(worker.ready()) and worker.metric("densiflow_sensors") == len(names)


def test_a_worker_follows_its_only_broker_to_another_address(unique):
    relays = [Relay(), Relay()]
    with LocalKafka(listeners={"WORKERS": "PLAINTEXT"}) as kafka:
        app, topic = unique("app"), unique("in")

        def move(to):
            kafka.stop()
            kafka.advertised |= {"WORKERS": to.address}
            for relay in relays:
                relay.target = kafka.addresses["WORKERS"]
                relay.refuse(relay is not to)
            kafka.start()

        move(relays[0])
        with ForkedWorker(",".join(relay.address for relay in relays), app, "--topic", topic) as worker:
            worker.ready()
            move(relays[1])
            send(kafka.address, topic, [{"sensor": "a", "value": 1}])
            wait_for_totals(kafka.address, app, {"a": 1})
            wait_for(lambda: committed(kafka.address, app, topic) == 1, "the member's commit")
            worker.ready()
    for relay in relays:
        relay.close()


def test_commands_are_still_heard_after_their_topic_has_lost_records(kafka, app):
    commands, admin = f"{app.name}-commands", admin_client(kafka.address)
    with app.start(group_timeout="30s") as worker:
        app.send(10), app.counted()
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(1)  # Its last fetch is answered meanwhile.
        send(kafka.address, commands, [b"lost"], 0)
        for answer in admin.delete_records([TopicPartition(commands, 0, OFFSET_END)]).values():
            answer.result()
        send(kafka.address, commands, [b'{"command": "forget", "pattern": "a"}'], 0)
        worker.process.send_signal(signal.SIGCONT)
        wait_for(lambda: newest(kafka.address, f"{app.name}.density")["a"] is None, "the tombstone")


def test_a_header_whose_name_is_not_text_costs_only_its_message(kafka, app):
    for name in (b"\xff", b"id"):
        send_with_header(kafka.address, app.source, b'{"value": 1}', name, b"a")
    with app.start(sensor="@header.id"):
        wait_for_totals(kafka.address, app.name, {"a": 1})
        wait_for(lambda: len(records(kafka.address, f"{app.name}.rejected")) == 1, "the rejection")
