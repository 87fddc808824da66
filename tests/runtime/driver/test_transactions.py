"""The worker's own writer and reader against real Kafka, with librdkafka as the witness."""

import asyncio
import os

import pytest
from confluent_kafka import Producer
from faust.types import TP

from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.kafka.admin import describe
from densiflow.kafka.topics import RECORD_BYTES, Topics
from densiflow.monitoring.health import Health
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.decompression import CODECS
from densiflow.runtime.driver.key_values import KeyValues
from densiflow.runtime.driver.wire import UnavailableError
from densiflow.runtime.state.fence import BY_KEY, FencedWriter, LostPartitionError
from densiflow.runtime.state.recovery import read_changelog
from testkit.topics import admin_client, create_topic, read_all

END_TRANSACTION, PRODUCE = 26, 0


def with_brokers(broker, work):
    async def main():
        brokers = Brokers(Settings(broker=broker), Health(60, Clock()), Clock())
        try:
            return await work(brokers)
        finally:
            brokers.close()

    return asyncio.run(main())


async def fenced(brokers, name, compression="zstd"):
    writer = FencedWriter(brokers, name, compression)
    await writer.fence()
    return writer


def to(topic, *pairs):
    return {TP(topic, BY_KEY): KeyValues(pairs)}


def values(broker, topic):
    return [message.value() for message in read_all(broker, topic)]


def lose_one_answer(brokers, key):
    """The broker carries out the next request of that kind, and its answer is lost."""
    real = brokers.ask

    async def ask(node, request, **options):
        answer = await real(node, request, **options)
        if key == request(dict.fromkeys(range(100), (0, 20))).API_KEY:
            brokers.ask = real
            raise UnavailableError("no answer", unsent=False)
        return answer

    brokers.ask = ask


@pytest.mark.parametrize("compression", CODECS)
def test_what_is_committed_reads_back_in_order_although_the_topic_takes_only_small_batches(
    broker, unique, compression
):
    topic = unique()
    create_topic(broker, topic, 1, max_message_bytes=60_000)
    writes = [*((b"%d" % (n % 70), os.urandom(10_000).hex().encode()) for n in range(100)), (b"0", None)]

    async def work(brokers):
        writer = await fenced(brokers, topic, compression)
        await writer.commit(to(topic, *writes[:60]))
        await writer.commit(to(topic, *writes[60:]))
        return await read_changelog(brokers, TP(topic, 0), lambda: None)

    assert with_brokers(broker, work) == {key: value for key, value in writes if key != b"0"}
    assert values(broker, topic) == [value for _, value in writes]


@pytest.mark.parametrize(("limit", "most_writes"), [(RECORD_BYTES, 3), (1_000_000, 45)])
def test_a_large_checkpoint_takes_as_few_round_trips_as_its_topic_allows(broker, unique, limit, most_writes):
    topic, writes = Topics(unique()).changelog("density"), []
    create_topic(broker, topic, 1, max_message_bytes=limit)
    state = {b"%d" % n: os.urandom(10_000) for n in range(2000)}

    async def work(brokers):
        writer, real = await fenced(brokers, topic), brokers.ask

        def ask(*arguments, is_write=False, **options):
            writes.append(is_write)
            return real(*arguments, is_write=is_write, **options)

        brokers.ask = ask
        await writer.commit(to(topic, *state.items()))
        return await read_changelog(brokers, TP(topic, 0), lambda: None)

    assert with_brokers(broker, work) == state and sum(writes) <= most_writes


def test_the_fence_works_both_ways_with_another_client(broker, unique):
    topic = unique()
    create_topic(broker, topic, 1)
    config = {"bootstrap.servers": broker, "transactional.id": topic, "log_level": 0}
    earlier = Producer(config)
    earlier.init_transactions(60)
    earlier.begin_transaction()
    earlier.produce(topic, b"left open")
    earlier.flush(60)

    async def work(brokers):
        writer = await fenced(brokers, topic)
        await writer.commit(to(topic, (None, b"kept")))
        Producer(config).init_transactions(60)
        with pytest.raises(LostPartitionError) as refusal:
            await writer.commit(to(topic, (None, b"too late")))
        assert refusal.value.fenced

    with_brokers(broker, work)
    assert values(broker, topic) == [b"kept"]


def test_a_write_whose_answer_is_lost_is_stored_once_and_such_a_commit_ends_the_writer(broker, unique):
    topic = unique()
    create_topic(broker, topic, 1)

    async def work(brokers):
        writer = await fenced(brokers, topic)
        lose_one_answer(brokers, PRODUCE)
        await writer.commit(to(topic, (None, b"first")))
        lose_one_answer(brokers, END_TRANSACTION)
        with pytest.raises(LostPartitionError, match="a commit got no answer"):
            await writer.commit(to(topic, (None, b"second")))
        await fenced(brokers, topic)

    with_brokers(broker, work)
    assert values(broker, topic) == [b"first", b"second"]


def test_a_record_that_is_too_large_commits_nothing(broker, unique):
    small, other = unique(), unique()
    create_topic(broker, small, 1, max_message_bytes=1000)
    create_topic(broker, other, 1)

    async def work(brokers):
        with pytest.raises(LostPartitionError, match=f"{small} partition 0.*too large"):
            await (await fenced(brokers, small)).commit(
                to(other, (None, b"a")) | to(small, (None, os.urandom(2000)))
            )
        await fenced(brokers, small)

    with_brokers(broker, work)
    assert values(broker, other) == values(broker, small) == []


def test_topic_ids_are_spelled_as_in_stored_state(broker, unique):
    names = [unique() for _ in range(12)]
    for name in names:
        create_topic(broker, name, 1)
    topics = with_brokers(broker, lambda brokers: brokers.describe(names)).topics
    described = describe(admin_client(broker), names)
    assert {name: topics[name].id for name in names} == {
        name: str(described[name].topic_id) for name in names
    }
