"""Holding the settings against what the app has been, before joining the group.

Stored sensors are checked as they load, but a worker that was given only empty partitions would see none, and
would store new ones in another shape. So each partition notes its shapes beside its committed offset.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec
from faust.types import TP

from densiflow.kafka.offsets import Position
from densiflow.models.rules import Rules, Shape
from densiflow.models.window.checkpoint import check_shape

_NOTE_BYTES = 3000  # Brokers allow 4,096 by default.


class _Note(msgspec.Struct, tag_field="format", tag=1):
    shapes: dict[str, Shape]


def note_of(profiles: Iterable[str], rules: Rules) -> str:
    """The shapes of these profiles, or of as many as fit."""
    shapes = {name: rules.profile(name).shape for name in sorted(profiles)}
    while len(note := msgspec.json.encode(_Note(shapes))) > _NOTE_BYTES:
        shapes.popitem()
    return note.decode()


def check_noted_shapes(committed: Mapping[TP, Position], rules: Rules) -> None:
    """Raise IncompatibleStateError if any partition holds another shape."""
    for partition, (_, note) in () if rules.carry_over else committed.items():
        with suppress(ValueError):  # An offset set by hand has no note.
            for name, shape in msgspec.convert(json.JSONDecoder().raw_decode(note)[0], _Note).shapes.items():
                check_shape(f"partition {partition.partition}", shape, rules.profile(name).shape)
