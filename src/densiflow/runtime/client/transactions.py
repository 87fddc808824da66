"""A worker's transactions, which the consumer group fences.

A transaction's records are written first, then the group's coordinator confirms that the worker still owns
their partitions, and only then is it committed. A later owner reads each changelog up to a record of its own,
and so waits for every transaction that was confirmed before it came. This is the order of KIP-447. The
confirmation is a plain commit of offsets, since brokers before 2.5 do not fence a transactional one.

A transaction that a dead worker left open would hold up its successor and every consumer until it timed out.
So a worker writes under an id that is named after one of its partitions, and whoever is given a partition
takes that id once, which aborts what is open under it.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer
from faust.types import TP

from densiflow.kafka.clients import fatal_errors
from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.runtime.client.connection import REQUEST_S, Connection
from densiflow.runtime.client.group import Group, Lease

BY_KEY = -1
_RETRY_S = 0.5

_DEFAULTS = {
    "transaction.timeout.ms": 300_000,  # Time for a large checkpoint, or a quota.
    # The flush before the commit ends the wait. librdkafka spins while a batch is overdue and cannot be sent.
    "linger.ms": 2000,
    "queue.buffering.max.kbytes": 32_768,
}
_SLICE_BYTES = 32_000
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}


class Write(NamedTuple):
    topic: str
    partition: int
    keys: Sequence[str | bytes | None]
    values: Sequence[bytes | None]


@dataclass(eq=False)
class Part:
    """What one table partition puts into a transaction."""

    lease: Lease
    log: TP
    position: Position
    writes: list[Write] = field(default_factory=list)


class CommitError(Exception):
    """It is unknown whether the transaction was committed."""

    def __init__(self, reason: str, *, fenced: bool = False) -> None:
        super().__init__(reason)
        self.fenced = fenced


class _Holder(NamedTuple):
    """A producer, and the lease after whose partition its transactional id is named."""

    producer: Producer
    lease: Lease


class Writer:
    """One transactional producer. Make one commit at a time.

    A `large` transaction is of one partition, and is made under that partition's own id. It lasts, and would
    otherwise be aborted when another partition moves.
    """

    def __init__(
        self, connection: Connection, group: Group, topics: Topics, purpose: str, *, large: bool = False
    ) -> None:
        self._connection, self._group, self._purpose, self._large = connection, group, purpose, large
        self._defaults = _DEFAULTS | ({} if large else {"batch.size": topics.batch_bytes})
        self._history = topics.output("history")
        self._holder: _Holder | None = None

    async def fence(self, lease: Lease) -> None:
        """Abort what the partition's last owner left open. Call it before the lease's first commit."""

        def take() -> None:
            holder = self._take_id(lease)
            self._holder = self._holder or holder

        await asyncio.to_thread(take)

    def poll(self) -> None:
        """Let an idle producer report its errors. A fatal one shows again at the next commit."""
        if holder := self._holder:
            with suppress(KafkaException), fatal_errors():
                holder.producer.poll(0)

    async def commit(self, parts: Collection[Part]) -> list[Part]:
        """Write all of those parts whose leases hold, or none. Returns the ones that were written."""
        while parts := [part for part in parts if part.lease.held]:
            holder = self._holder
            if not holder or not holder.lease.held or (self._large and holder.lease is not parts[0].lease):
                await asyncio.to_thread(self._renew, parts[0].lease)
                continue
            try:
                with fatal_errors():
                    if await self._attempt(holder, parts):
                        return parts
            except KafkaException as error:
                await asyncio.to_thread(self._renew, holder.lease)
                raise CommitError(error.args[0].str(), fenced=error.args[0].code() in _FENCED) from None
        return []

    async def _attempt(self, holder: _Holder, parts: list[Part]) -> bool:
        await asyncio.to_thread(self._write, holder.producer, parts)
        leases = {holder.lease, *(part.lease for part in parts)}
        confirmed = await self._group.confirm(leases, {part.log: part.position for part in parts})
        await asyncio.to_thread(self._end, holder, confirmed)
        return confirmed

    def _write(self, producer: Producer, parts: Sequence[Part]) -> None:
        """History is searched, and a reader gets no less than a batch, so it is sent a slice at a time.

        Each part's history goes to one partition, since the topic is keyed as the tables are.
        """
        producer.begin_transaction()
        self._produce(producer, (one for part in parts for one in part.writes if one.topic != self._history))
        slices = (_sliced(one for one in part.writes if one.topic == self._history) for part in parts)
        for one_of_each in zip_longest(*slices):
            self._produce(producer, filter(None, one_of_each))
            self._flush(producer)
        self._flush(producer)

    def _produce(self, producer: Producer, writes: Iterable[Write]) -> None:
        produce = producer.produce
        for topic, partition, keys, values in writes:
            for key, value in zip(keys, values, strict=True):
                try:
                    produce(topic, value, key, partition)
                except BufferError:
                    self._flush(producer)
                    produce(topic, value, key, partition)
                except KafkaException:
                    _raise_if_failed(producer)
                    raise

    def _flush(self, producer: Producer) -> None:
        """A failed transaction sends nothing more, so a record that needs a retry would wait in vain."""
        while waiting := producer.flush(REQUEST_S):
            _raise_if_failed(producer)
            self._connection.trouble(f"Kafka has not yet taken {waiting:,} records of a transaction")

    def _end(self, holder: _Holder, confirmed: bool) -> None:
        producer = holder.producer
        if not self._persist(producer.commit_transaction if confirmed else producer.abort_transaction):
            # The request may have been sent twice, and a late copy would end the next transaction halfway.
            self._renew(holder.lease)

    def _renew(self, lease: Lease) -> None:
        self._holder = self._take_id(lease)

    def _take_id(self, lease: Lease) -> _Holder | None:
        """None if the lease ends first, since its next holder takes the id."""
        name = f"{self._connection.settings.app}-{self._purpose}-{lease.number}"
        while lease.held:
            producer = Producer(self._connection.producer_config(self._defaults) | {"transactional.id": name})
            try:
                with fatal_errors():
                    self._persist(partial(_initiate, producer, lease))
            except KafkaException as error:
                self._connection.failed(error.args[0])
                time.sleep(_RETRY_S)
            else:
                return _Holder(producer, lease) if lease.held else None
        return None

    def _persist(self, step: Callable[[float], None]) -> bool:
        """Wait for a step of the transaction for as long as it takes. Returns whether it was prompt."""
        prompt = True
        while True:
            try:
                step(REQUEST_S)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                self._connection.trouble(
                    f"the transaction coordinator has not answered: {error.args[0].str()}"
                )
                prompt = False
            else:
                return prompt


def _raise_if_failed(producer: Producer) -> None:
    """Within a transaction. Beginning another is refused: with the cause, if this one has failed."""
    try:
        producer.begin_transaction()
    except KafkaException as error:
        if error.args[0].code() != KafkaError._STATE:
            raise


def _sliced(writes: Iterable[Write]) -> Iterator[Write]:
    """The records of one topic and partition, anew in writes of about a slice each."""
    keys, values, size = list[str | bytes | None](), list[bytes | None](), 0
    for write in writes:
        for key, value in zip(write.keys, write.values, strict=True):
            keys.append(key)
            values.append(value)
            if (size := size + len(value or b"")) >= _SLICE_BYTES:
                yield write._replace(keys=keys, values=values)
                keys, values, size = [], [], 0
    if keys:
        yield write._replace(keys=keys, values=values)


def _initiate(producer: Producer, lease: Lease, timeout_s: float) -> None:
    if lease.held:
        producer.init_transactions(timeout_s)
