"""A group's offsets, and the notes beside them. These calls block.

They go through a consumer. librdkafka's admin calls on groups abort the process if the coordinator is found
after their timeout (its issue 4605), so densiflow makes none.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

from confluent_kafka import Consumer, KafkaException, TopicPartition

P = TypeVar("P", bound=tuple[str, int])


class Position(NamedTuple):
    offset: int = 0
    note: str = ""
    """librdkafka reads on past the end of a note that another client wrote, so match only how it begins."""


def committed(consumer: Consumer, partitions: Collection[P], timeout_s: float) -> dict[P, Position]:
    """Of those partitions in which the consumer's group has an offset."""
    asked = {(partition[0], partition[1]): partition for partition in partitions}
    found = {}
    for answer in consumer.committed([TopicPartition(*place) for place in asked], timeout_s) if asked else ():
        if answer.error:
            raise KafkaException(answer.error)
        if answer.offset >= 0:
            found[asked[answer.topic, answer.partition]] = Position(answer.offset, _note(answer))
    return found


def commit(consumer: Consumer, positions: Mapping[P, Position]) -> list[TopicPartition]:
    """Gives those that Kafka refused, and raises if it refused them all."""
    offsets = [TopicPartition(topic, number, *position) for (topic, number), position in positions.items()]
    return [answer for answer in consumer.commit(offsets=offsets, asynchronous=False) if answer.error]


def _note(answer: TopicPartition) -> str:
    try:
        return answer.metadata or ""
    except UnicodeDecodeError as error:
        return error.object[: error.start].decode()
