"""One source partition: which log its offsets belong to, and how far its packs are safe in Kafka."""

import math
import re
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from confluent_kafka import Message
from faust.types import TP

from densiflow.kafka.offsets import Position
from densiflow.models.readings import Origin
from densiflow.models.stages.route import NO_EPOCH
from densiflow.runtime.client.catalogue import NO_TOPIC_ID, are_other_topics
from densiflow.runtime.client.cursor import Batch, Cursor
from densiflow.runtime.client.sender import Receipt

_BY_CONTENT = "~"
"""Begins the id that a topic is given where the broker has none for it."""
_NOTE = re.compile(r"(~[0-9a-f]{8}|[\w+/-]{22})?(?: (-1|\d+)(?: (\d+) (\d+))?)?", re.ASCII)
"""Beside a committed offset: the origin's topic id, the leader epoch, and the last message, if known."""


class LastMessage(NamedTuple):
    offset: int
    fingerprint: str

    def is_same(self, message: Message) -> bool:
        """A fingerprint that comes from a note may run on, as `Position` says."""
        return self.fingerprint.startswith(str(fingerprint(message)))


def fingerprint(message: Message) -> int:
    return zlib.crc32(message.value() or b"", zlib.crc32(b"%d" % message.timestamp()[1]))


def is_same_origin(one: Origin, other: Origin) -> bool:
    """As far as can be told: an id by content says nothing beside one from the broker."""
    by_content = one.topic_id.startswith(_BY_CONTENT) != other.topic_id.startswith(_BY_CONTENT)
    same_topic = one.topic == other.topic and (
        by_content or not are_other_topics(one.topic_id, other.topic_id)
    )
    return same_topic and one.partition == other.partition


@dataclass
class _Sent:
    """A batch whose offset cannot be committed yet."""

    position: Position
    progress: float
    packs: Receipt
    release: Receipt | None
    """None while some of its readings wait for one."""


class SourcePartition:
    def __init__(self, partition: TP, topic_id: str, committed: Position, busy: Callable[[], bool]) -> None:
        note = _NOTE.match(committed.note)
        assert note, "every part of the pattern is optional"
        noted_id, epoch, last_offset, last_fingerprint = note.groups("")
        self.topic_id = topic_id
        """As the broker gave it when the partition was opened."""
        self.checked_by_id = topic_id != NO_TOPIC_ID
        if noted_id.startswith(_BY_CONTENT) or noted_id == NO_TOPIC_ID:
            self.checked_by_id = False
        elif are_other_topics(noted_id, topic_id):
            committed, noted_id, epoch, last_offset = Position(), "", "", ""
        self._id = noted_id or ("" if topic_id == NO_TOPIC_ID else topic_id)
        self.is_new = not (committed.offset or noted_id)
        """Whether nothing is known of earlier reading, so that a first message past 0 may be no loss."""
        self.cursor = Cursor(partition, committed.offset, int(epoch or NO_EPOCH), busy)
        self.last = LastMessage(int(last_offset), last_fingerprint) if last_offset else None
        self._sent, self._acknowledged = deque[_Sent](), (committed.offset, -math.inf)
        self._safe: Position | None = None

    def origin(self, batch: Batch) -> Origin:
        """A topic with no id is known by the first message read from it."""
        if not self._id:
            self._id = f"{_BY_CONTENT}{fingerprint(batch.messages[0]):08x}"
        return Origin(*self.cursor.partition, self._id)

    def move_past(self, batch: Batch, packs: Receipt, progress: float, waits: bool) -> None:
        if batch.messages:
            self.last = LastMessage(batch.stop - 1, str(fingerprint(batch.messages[-1])))
        batch.handled()
        note = " ".join(map(str, [self._id, self.cursor.epoch, *(self.last or ())]))
        self._sent.append(
            _Sent(Position(self.cursor.position, note), progress, packs, None if waits else packs)
        )

    def release(self, before: float, receipt: Receipt) -> None:
        """That record releases the last readings of the batches that end before an offset."""
        for sent in self._sent:
            if sent.position.offset < before:
                sent.release = sent.release or receipt

    @property
    def in_flight(self) -> bool:
        return any(sent.packs.unacknowledged for sent in self._sent)

    def acknowledged(self) -> tuple[int, float]:
        """The offset before which Kafka has every pack, and the partition's progress there."""
        for sent in takewhile(lambda sent: not sent.packs.unacknowledged, self._sent):
            self._acknowledged = sent.position.offset, sent.progress
        return self._acknowledged

    def to_commit(self) -> Position | None:
        """The position before which Kafka has every pack and its release. A new owner redoes the rest."""
        self.acknowledged()
        while self._sent and (first := self._sent[0]).release:
            if first.packs.unacknowledged or first.release.unacknowledged:
                break
            self._safe = self._sent.popleft().position
        return self._safe
