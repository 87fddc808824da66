"""Decoded input, in columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from densiflow.models.arrays import Floats, Ints
from densiflow.models.records import RejectedRecord


class Stream(msgspec.Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """Whose reading it is. `sensor` alone is the identity: naming a group moves the sensor there."""

    sensor: str
    group: str
    named_group: bool = False
    """False if `group` is only the default, which never moves a known sensor."""
    profile: str = ""


class Origin(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An ordered supply of readings: one partition of a topic, or the files of a replay."""

    topic: str
    partition: int = 0
    topic_id: str = ""
    """Tells a topic from an earlier one of the same name."""


@dataclass(frozen=True)
class Readings:
    """Valid readings of one origin, in order. Values and times are finite.

    `stream`, `time`, `offset` and `samples` have one entry a reading. An uncertain reading has several
    samples, which stand side by side in `value`; it still counts as one reading.
    """

    streams: Sequence[Stream]
    """May hold more than this batch uses. If the same list comes again, it has only been appended to."""
    stream: Ints
    """Index into `streams`."""
    time: Floats
    """Seconds since the epoch."""
    offset: Ints
    """The Kafka offset, which never decreases and which readings of one message share; or a file's row."""
    value: Floats
    samples: Ints | None = None
    """None if every reading has one sample."""

    def __len__(self) -> int:
        return len(self.stream)


@dataclass(frozen=True)
class Decoded:
    """What became of a batch of messages or rows."""

    readings: Readings
    rejected: list[RejectedRecord] = field(default_factory=list)
    empty: int = 0
    """Cells or messages that hold no reading and are no error."""
