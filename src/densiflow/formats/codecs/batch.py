"""What a codec takes and gives: a batch of messages, and columns of documents."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from densiflow.formats.fields.columns import Column, packed, within
from densiflow.formats.fields.paths import Message
from densiflow.formats.fields.times import LATEST_S
from densiflow.models.arrays import Bytes, Floats, Ints
from densiflow.models.limits import MESSAGE_BYTES
from densiflow.models.readings import Origin
from densiflow.models.rejections import Refusal


class Payloads:
    """Byte strings, as a list and with a line break between each two."""

    def __init__(self, values: list[bytes]) -> None:
        self.values, self.joined = values, b"\n".join(values)
        self.buffer: Bytes = np.frombuffer(self.joined, np.uint8)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, at: int) -> bytes:
        return self.values[at]

    @cached_property
    def sizes(self) -> Ints:
        return packed(list(map(len, self.values)), np.int64)

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Where each starts, and where it ends."""
        end = (self.sizes + 1).cumsum() - 1
        return end - self.sizes, end


class MessageBatch:
    """A message that is null or too large has an empty payload here."""

    def __init__(self, origin: Origin, messages: Sequence[Message], now: float) -> None:
        self.origin, self.topic, self.messages, self.now = origin, origin.topic, messages, now

    @cached_property
    def payloads(self) -> Payloads:
        values: list[Any] = self.values()
        try:
            payloads = Payloads(values)
        except TypeError:
            payloads = Payloads([value or b"" for value in values])
        if len(payloads.joined) > MESSAGE_BYTES and payloads.sizes.max() > MESSAGE_BYTES:
            return Payloads([v if len(v) <= MESSAGE_BYTES else b"" for v in payloads.values])
        return payloads

    def values(self) -> list[bytes | None]:
        return [message.value for message in self.messages]

    def offsets(self) -> Ints:
        messages = self.messages
        if messages and messages[-1].offset - messages[0].offset == len(messages) - 1:
            return np.arange(messages[0].offset, messages[-1].offset + 1, dtype=np.int64)
        return np.array([message.offset for message in messages], np.int64)

    def timestamps(self) -> Ints:
        stamps = [message.timestamp for message in self.messages]
        try:
            return packed(stamps, np.int64)
        except struct.error:
            return packed([-1 if stamp is None else stamp for stamp in stamps], np.int64)

    @cached_property
    def record_s(self) -> Floats:
        """Each Kafka record's time; `now` if it has none."""
        seconds = self.timestamps() / 1000
        if within(seconds, 0, LATEST_S):
            return seconds
        return np.where((seconds >= 0) & (seconds <= LATEST_S), seconds, self.now)

    def keys(self) -> Column:
        return Column([message.key for message in self.messages])

    def header(self, name: str) -> list[bytes | None]:
        """Each message's last header of that name."""
        return [dict(m.headers).get(name) if m.headers else None for m in self.messages]


@dataclass
class Parsed:
    """Positions are those of messages in their batch. All the documents of a message are in one part."""

    parts: list[tuple[Ints, Column]] = field(default_factory=list)
    refused: list[tuple[int, Refusal]] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)
    """One position for each record that is no reading and no error."""
    whole: bool = False
    """True if it is known that every message gave a document."""

    def add(self, position: Sequence[int] | Ints, documents: Column | None) -> None:
        if len(position):
            column = Column([{}] * len(position)) if documents is None else documents
            self.parts.append((np.asarray(position, np.int64), column))

    def add_singly(self, position: Iterable[int], parse: Callable[[int], object]) -> None:
        """A document for each position, from a function that may raise Refusal."""
        found = {}
        for at in position:
            try:
                found[at] = parse(at)
            except Refusal as refusal:
                self.refused.append((at, refusal.detached()))
        self.add(list(found), Column(list(found.values())))


class Codec(NamedTuple):
    parse: Callable[[MessageBatch], Parsed]
    keys: Callable[[MessageBatch], Column] = methodcaller("keys")
    """The keys, without the format's framing."""
