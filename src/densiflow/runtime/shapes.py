"""Holding the settings against what the app has been, before joining the group.

Stored sensors are checked as they load, but a worker that was given only empty partitions would see none, and
would store new ones in another shape. So each partition notes its shapes beside its committed offset.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from faust.types import TP

from densiflow.clock import Clock
from densiflow.kafka.topics import Topics
from densiflow.models.rules import Rules, Shape
from densiflow.models.window.checkpoint import check_shape
from densiflow.runtime.driver.consumer import BatchConsumer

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


async def check_noted_shapes(consumer: BatchConsumer, topics: Topics, rules: Rules, clock: Clock) -> bool:
    """Raise IncompatibleStateError if any partition holds another shape. True if the group has no offsets."""
    committed = await _committed(consumer, topics, clock)
    for partition, (_, note) in () if rules.carry_over else committed.items():
        with suppress(msgspec.DecodeError):  # An offset set by hand has no note.
            for name, shape in msgspec.json.decode(note, type=_Note).shapes.items():
                check_shape(f"partition {partition.partition}", shape, rules.profile(name).shape)
    return bool(committed) and not any(offset or note for offset, note in committed.values())


async def _committed(consumer: BatchConsumer, topics: Topics, clock: Clock) -> dict[TP, tuple[int, str]]:
    partitions = [TP(topics.log("density"), number) for number in range(topics.partitions)]
    deadline = clock.monotonic() + _TIMEOUT_S
    while (committed := await consumer.committed_positions(partitions)) is None:
        if clock.monotonic() > deadline:
            return {}  # The attempt to join will say what is wrong with the coordinator.
        await clock.sleep(0.1)
    return committed
