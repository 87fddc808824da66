"""Decoded input, in columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densiflow.models.arrays import Bools, Floats, Ints
from densiflow.models.assets import Tags
from densiflow.models.records import RejectedRecord

IDLE, OFFLINE = math.nan, -math.inf
"""News of a sensor, in place of a value: it reports, but `when` leaves that out; or its device has gone."""


class Lookup(NamedTuple):
    """The names by which a stream's tables are found in the settings. They have no suffixes."""

    quantity: str
    group: str


class Stream(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True, gc=False):
    """Whose reading it is. `sensor` alone is the identity: naming a group moves the sensor there."""

    sensor: str
    group: str
    named_group: bool = False
    """False if `group` is only the default, which never moves a known sensor."""
    profile: str = ""
    tags: Tags | None = None
    lookup: Lookup | None = None
    """Only a file's streams have it, for `publish` to pass on."""


class Origin(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An ordered supply of readings: one partition of a topic, or the files of a replay."""

    topic: str
    partition: int = 0
    topic_id: str = ""
    """Tells a topic from an earlier one of the same name."""


class Origins(NamedTuple):
    """Of a batch of readings."""

    known: Sequence[Origin]
    numbers: Ints
    """Index into `known`, for each reading or one for all."""

    @classmethod
    def of_one(cls, origin: Origin) -> Self:
        return cls([origin], np.zeros(1, np.int64))

    def at(self, place: int) -> Origin:
        return self.known[int(self.numbers[min(place, len(self.numbers) - 1)])]


@dataclass(frozen=True)
class Readings:
    """Valid readings, in order. Times are finite, and so are values, unless they are news.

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


def select(readings: Readings, chosen: Bools | Ints) -> Readings:
    """By a mask, or by their places."""
    places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
    samples, of_values = readings.samples, places
    if samples is not None:
        firsts, samples = (samples.cumsum() - samples)[places], samples[places]
        of_values = (firsts - samples.cumsum() + samples).repeat(samples) + np.arange(samples.sum())
    stream, time, offset = readings.stream[places], readings.time[places], readings.offset[places]
    return Readings(readings.streams, stream, time, offset, readings.value[of_values], samples)


def joined(parts: Sequence[Readings]) -> Readings:
    """At least one batch, all with the same list of streams, end to end."""
    if len(parts) == 1:
        return parts[0]
    stream, time, offset, value = (
        np.concatenate([getattr(part, column) for part in parts])
        for column in ("stream", "time", "offset", "value")
    )
    samples = None
    if len(value) > len(stream):
        samples = np.concatenate(
            [np.ones_like(one.stream) if one.samples is None else one.samples for one in parts]
        )
    return Readings(parts[0].streams, stream, time, offset, value, samples)


@dataclass(frozen=True)
class Decoded:
    """What became of a batch of messages or rows."""

    readings: Readings
    rejected: list[RejectedRecord] = field(default_factory=list)
    empty: int = 0
    """Cells or messages that hold no reading and are no error."""
    with_news: Readings | None = None
    """The readings with the news of sensors in its places among them. None if there is no news."""

    @classmethod
    def of(cls, supply: Readings, rejected: list[RejectedRecord], empty: int = 0) -> Self:
        if (is_value := np.isfinite(supply.value)).all():
            return cls(supply, rejected, empty)
        if supply.samples is not None:
            is_value = is_value[supply.samples.cumsum() - 1]
        return cls(select(supply, is_value), rejected, empty, supply)

    @property
    def supply(self) -> Readings:
        """What the windows are given. News goes the way of readings, so it too counts once and in order."""
        return self.with_news or self.readings
