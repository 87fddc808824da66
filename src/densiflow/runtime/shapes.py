"""Refusing a changed window before joining the group.

Stored sensors are checked as they load, but a worker that was given only empty partitions would see none, and
would store new ones in another shape. So each partition notes its shapes beside its committed offset.
"""

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaException, TopicPartition

from densiflow.models.rules import Rules, Shape
from densiflow.models.stored import check_shape
from densiflow.runtime.topics import Topics

_NOTE_BYTES = 3000  # Brokers allow 4,096 by default.
_TIMEOUT_S = 10.0


class _Note(msgspec.Struct, tag_field="format", tag=1):
    shapes: dict[str, Shape]


def note_of(profiles: Iterable[str], rules: Rules) -> str:
    """The shapes of these profiles, or of as many as fit."""
    shapes = {name: rules.profile(name).shape for name in sorted(profiles)}
    while len(note := msgspec.json.encode(_Note(shapes))) > _NOTE_BYTES:
        shapes.popitem()
    return note.decode()


def check_noted_shapes(config: dict[str, Any], topics: Topics, rules: Rules) -> None:
    """Raise IncompatibleStateError if any partition holds another shape. It blocks."""
    partitions = [TopicPartition(topics.log("density"), number) for number in range(topics.partitions)]
    consumer = Consumer({**config, "group.id": topics.app, "enable.auto.commit": False})
    # A coordinator that does not answer is reported by the attempt to join.
    with closing(consumer), suppress(KafkaException):
        for committed in consumer.committed(partitions, _TIMEOUT_S):
            with suppress(msgspec.DecodeError):  # An offset set by hand has no note.
                for name, shape in msgspec.json.decode(committed.metadata or "", type=_Note).shapes.items():
                    check_shape(f"partition {committed.partition}", shape, rules.profile(name).shape)
