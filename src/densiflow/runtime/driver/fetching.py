"""Fetching whole record batches at stated places, and noticing when a place no longer means what it did.

aiokafka's own fetcher builds a Python object a record and keeps positions of its own. Here the reader states
its place with every request, so there is no seek that could race with a rebalance.

Offsets start again in a topic that is made anew, and are used twice in one that loses its tail. From Kafka
3.1 on, the request names the topic's id and the last record's leader epoch, and the broker checks both.
Elsewhere, the last record is fetched again after each answer, to see that it is still there.
"""

import random
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from aiokafka import errors
from faust.types import TP

from densiflow.formats.fields.paths import Message
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.fetch_request import Answer, Ask, fetch_request
from densiflow.runtime.driver.metadata import are_other_topics
from densiflow.runtime.driver.offsets import epoch_end, first_offset
from densiflow.runtime.driver.record_batches import (
    RecordBatch,
    committed,
    is_intact,
    messages_of,
    record_batches,
)
from densiflow.runtime.driver.wire import RefusedError, UnavailableError, check, shown

_OUT_OF_RANGE = errors.OffsetOutOfRangeError.errno


class Place(NamedTuple):
    """An offset, and what is known of the log that it was an offset of."""

    offset: int
    topic_id: str = ""
    epoch: int = -1
    """The leader epoch of the record before `offset`."""
    last: tuple[int, int] | None = None
    """The offset and `fingerprint` of the last message read."""


class Jump(Enum):
    """Why reading cannot go on from a place."""

    EXPIRED = "expired"
    TRUNCATED = "truncated"
    REPLACED = "replaced"


@dataclass
class Fetched:
    """The committed records of one partition from `start` up to `stop`; the partition ends at `end`."""

    start: int
    stop: int
    end: int
    runs: Iterable[Sequence[Message]] = ()
    epoch: int = -1
    """An answer is cut short where the leader epoch changes."""
    jump: Jump | None = None
    """With one, there are no records, and `stop` is where the partition goes on."""

    def chunks(self) -> Iterator[tuple[Sequence[Message], int]]:
        """Runs of messages, each with the offset that follows it. Batches are decompressed as needed."""
        messages: Sequence[Message] = []
        for more in self.runs:
            if messages:
                yield messages, messages[-1].offset + 1
            early = more and more[0].offset < self.start
            messages = more[bisect_left(more, self.start, key=attrgetter("offset")) :] if early else more
        yield messages, self.stop


def fingerprint(message: Any) -> int:
    return zlib.crc32(message.value or b"", zlib.crc32(b"%d" % (message.timestamp or 0)))


async def fetch(
    brokers: Brokers, node: int, places: Mapping[TP, Place], wait_s: float, size: int
) -> dict[TP, Fetched]:
    """Ask one broker. A partition that it cannot answer for now is left out, and noted as trouble."""
    found = {}
    try:
        for partition, place in places.items():
            if are_other_topics(place.topic_id, brokers.topic(partition.topic).id):
                found[partition] = Fetched(place.offset, 0, 0, jump=Jump.REPLACED)
        # The broker fills its answer in the order of the request, so no partition may always be last.
        shuffled = dict(random.sample(list(places.items()), len(places)))
        answers = {} if found else await _ask(brokers, node, shuffled, wait_s, size)
    except UnavailableError as error:
        brokers.trouble(error)
        return {}
    for partition, answer in answers.items():
        try:
            found[partition] = await _interpret(brokers, partition, places[partition], answer)
        except UnavailableError as error:
            brokers.trouble(error)
    return found


async def batch_at(brokers: Brokers, partition: TP, offset: int) -> RecordBatch | None:
    """The first batch that ends after the offset, committed or not."""
    node = brokers.leader(partition).node
    answer = (await _ask(brokers, node, {partition: Place(offset)}, 0, 1, read_committed=False)).get(
        partition
    )
    if answer is None:
        raise UnavailableError(f"no answer for {shown(partition)}")
    if answer.code != _OUT_OF_RANGE:
        check(answer.code, partition)
    return next(record_batches(answer.data, partition.topic), None)


async def _ask(
    brokers: Brokers, node: int, places: Mapping[TP, Place], wait_s: float, size: int,
    read_committed: bool = True,
) -> dict[TP, Answer]:  # fmt: skip
    ids = {topic: brokers.topic(topic).uuid for topic in {partition.topic for partition in places}}
    asks = {
        tp: Ask(place.offset, size, brokers.leader(tp).epoch, place.epoch) for tp, place in places.items()
    }
    request = partial(fetch_request, asks, ids, wait_s, read_committed)
    return await brokers.ask(node, request, queued=not wait_s)


async def _interpret(brokers: Brokers, partition: TP, place: Place, answer: Answer) -> Fetched:
    start = place.offset
    if answer.code == _OUT_OF_RANGE:
        if start < (first := await first_offset(brokers, partition)):
            return Fetched(start, first, first, jump=Jump.EXPIRED)
        return await _find_divergence(brokers, partition, place)
    check(answer.code, partition)
    if answer.diverged_at is not None:
        return Fetched(start, min(start, answer.diverged_at), answer.stable_end, jump=Jump.TRUNCATED)
    unchecked = answer.data and not (answer.by_id and place.topic_id)
    if unchecked and place.last and await _has_changed(brokers, partition, *place.last):
        return await _find_divergence(brokers, partition, place)
    return read_answer(partition, place, answer)


def read_answer(partition: TP, place: Place, answer: Answer) -> Fetched:
    batches = [batch for batch in record_batches(answer.data, partition.topic) if batch.stop > place.offset]
    if not batches:
        return Fetched(place.offset, place.offset, answer.stable_end, epoch=place.epoch)
    epoch = batches[0].epoch
    batches = list(takewhile(lambda batch: batch.epoch == epoch, batches))
    if not all(map(is_intact, batches)):
        raise UnavailableError(f"{shown(partition)} has a damaged batch after offset {place.offset}")
    wanted = list(committed(batches, answer.aborted))
    runs = messages_of(wanted) if wanted else ()
    return Fetched(place.offset, batches[-1].stop, answer.stable_end, runs, epoch)


async def _has_changed(brokers: Brokers, partition: TP, offset: int, known: int) -> bool:
    """Whether another message has that offset now. Its mere absence may be compaction or retention."""
    if batch := await batch_at(brokers, partition, offset):
        for messages in messages_of([batch]):
            for message in messages:
                if message.offset >= offset:
                    return bool(message.offset == offset and fingerprint(message) != known)
    return False


async def _find_divergence(brokers: Brokers, partition: TP, place: Place) -> Fetched:
    """The log does not lead up to the place. If a later leader cut it short, that leader knows where."""
    leader = brokers.leader(partition)
    await brokers.refresh()
    topic_id = brokers.topic(partition.topic).id
    if brokers.leader(partition) != leader or (
        topic_id == place.topic_id and 0 <= leader.epoch < place.epoch
    ):
        raise UnavailableError(f"{shown(partition)} was answered by a former leader")
    if place.epoch >= 0 and not are_other_topics(place.topic_id, topic_id):
        with suppress(RefusedError):  # Not every broker has this request.
            if await epoch_end(brokers, partition, place.epoch + 1) is not None:
                end = await epoch_end(brokers, partition, place.epoch)
                if end is not None and end < place.offset:
                    return Fetched(place.offset, end, end, jump=Jump.TRUNCATED)
    return Fetched(place.offset, 0, 0, jump=Jump.REPLACED)
