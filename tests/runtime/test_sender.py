"""Writing packs to a real broker."""

import asyncio

import pytest

from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.local.kafka import LocalKafka
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.sender import Sender
from testkit.topics import create_topic, read_all
from tests.faults.relay import Relay


@pytest.mark.kafka
def test_records_whose_acknowledgements_were_lost_before_a_restart_of_the_broker_are_written_once():
    kafka = LocalKafka(listeners={"RELAYED": "PLAINTEXT"})
    relay = Relay(kafka.addresses["RELAYED"])
    kafka.advertised["RELAYED"] = relay.address
    values = [b"%d" % number for number in range(5)]

    async def send():
        settings, clock = Settings(broker=relay.address), Clock()
        sender = Sender(Connection(settings, Health(60, clock), Metrics(settings), clock))
        await sender.wait(sender.send("packs", [(0, values[0])]))
        relay.lose_answers()
        for value in values[1:]:
            sender.send("packs", [(0, value)])
            await asyncio.sleep(0.1)
        kafka.stop()
        relay.mend()
        kafka.start()
        await sender.flush()

    with kafka:
        create_topic(kafka.address, "packs", 1)
        asyncio.run(send())
        assert [message.value() for message in read_all(kafka.address, "packs")] == values
    relay.close()
