"""A transaction on real brokers, one of which hangs with some of its records."""

import asyncio
import signal
import threading
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from faust.types import TP

from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.local.cluster import LocalCluster
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.client.connection import REQUEST_S, Connection
from densiflow.runtime.client.group import Lease
from densiflow.runtime.client.transactions import CommitError, Part, Write, Writer
from testkit.topics import create_topic, read_all
from testkit.workers import wait_for
from tests.support.brokers import coordinator


@pytest.mark.kafka
def test_a_transaction_waits_for_a_broker_that_hangs_unless_it_has_failed_elsewhere():
    """librdkafka keeps a failed transaction's unanswered records until they time out, five minutes later."""
    properties = {
        "broker.session.timeout.ms": 120_000,
        # The coordinator must not wait for the broker that hangs.
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }

    async def write(cluster):
        settings, clock, lease = Settings(broker=cluster.address, app="app"), Clock(), Lease(0)
        connection = Connection(settings, Health(60, clock), Metrics(settings), clock)
        group = SimpleNamespace(confirm=AsyncMock(return_value=True))
        writer = Writer(connection, group, Topics("app"), "output")
        await writer.fence(lease)
        sound = coordinator(cluster.nodes[0].address, "app-output-0", of_transactions=True)
        slow = cluster.nodes[sound % 3]
        create_topic(cluster.address, "slow", 1, replicas=[[sound % 3 + 1]], min_insync_replicas=1)
        create_topic(
            cluster.address, "small", 1, replicas=[[sound]], min_insync_replicas=1, max_message_bytes=200
        )

        async def commit(value):
            writes = [Write(topic, 0, [None], [value]) for topic in ("slow", "small")]
            assert await writer.commit([Part(lease, TP("log", 0), Position(0, ""), writes)])
            wait_for(
                lambda: value in [one.value() for one in read_all(cluster.address, "slow")], "the marker"
            )

        async def commit_during_a_hang(value):
            slow.send_signal(signal.SIGSTOP)
            waking = threading.Timer(2 * REQUEST_S, slow.send_signal, [signal.SIGCONT])
            waking.start()
            try:
                await commit(value)
            finally:
                waking.join()

        await commit(b"first")
        await commit_during_a_hang(b"second")
        connection.trouble = troubles.append
        with pytest.raises(CommitError, match="too large"):
            await commit_during_a_hang(bytes(range(256)))
        await commit(b"third")

    with LocalCluster(3, properties=properties) as cluster:
        troubles = []
        asyncio.run(write(cluster))
        assert not [reason for reason in troubles if "not yet taken" in reason]
        for topic in ("slow", "small"):
            assert [one.value() for one in read_all(cluster.address, topic)] == [
                b"first",
                b"second",
                b"third",
            ]
