"""Cutting what one poll gives into batches."""

from confluent_kafka import KafkaError, Message
from faust.types import TP

from densiflow.runtime.client.cursor import Cursor
from densiflow.runtime.client.reader import _batches, _runs


def record(topic, partition, offset, epoch=0):
    return Message(topic=topic, partition=partition, offset=offset, leader_epoch=epoch, value=b"")


def test_partitions_topics_and_events_are_kept_apart_although_their_offsets_run_on():
    end = Message(topic="b", partition=1, offset=4, error=KafkaError(KafkaError._PARTITION_EOF))
    messages = [
        record("a", 0, 0),
        record("a", 0, 1),
        record("a", 1, 2),
        record("b", 1, 3),
        end,
        record("b", 1, 4),
    ]
    runs = [(*partition, [message.offset() for message in run]) for partition, run in _runs(messages)]
    assert runs == [("a", 0, [0, 1]), ("a", 1, [2]), ("b", 1, [3]), ("b", 1, [4]), ("b", 1, [4])]


def test_a_batch_has_one_epoch_and_rising_offsets():
    places = [(5, 1), (7, 1), (8, 2), (9, 4), (10, 4), (0, 0), (1, 0), (1, 5)]
    batches = _batches(Cursor(TP("a", 0)), [record("a", 0, *place) for place in places], 0, 100)
    assert [(batch.offsets.tolist(), batch.stop, batch.epoch) for batch in batches] == [
        ([5, 7], 8, 1), ([8], 9, 2), ([9, 10], 11, 4), ([0, 1], 2, 0), ([1], 2, 5),
    ]  # fmt: skip
