"""All that a table asks of Kafka."""

import asyncio
from collections.abc import Callable, Collection
from typing import Protocol

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException
from faust.types import TP

from densiflow.runtime.client.catalogue import Catalogue
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import Batch, Cursor, Deliver, shown
from densiflow.runtime.client.reader import Reader
from densiflow.runtime.client.sender import Sender
from densiflow.runtime.client.transactions import Part

OWNER_KEY = b"\0owner"
_LOOK_S = 0.5


class LostPartitionError(Exception):
    """Memory may differ from what Kafka holds. The partition is dropped and loaded again."""


class Committer(Protocol):
    async def commit(self, parts: Collection[Part]) -> list[Part]:
        """Write all of those parts whose leases hold, or none, and give them. May raise CommitError."""


class Cluster(Protocol):
    """A request waits while Kafka is away."""

    async def topic_id(self, topic: str) -> str:
        """What tells a topic from an earlier one of the same name."""

    async def read(self, changelog: TP, on_progress: Callable[[], None]) -> dict[bytes, bytes]:
        """The newest value of each key, after every transaction that an earlier owner can still commit."""

    def open(self, cursor: Cursor) -> None:
        """Give the log's batches to the table's agent, from the cursor on."""

    def close(self, cursor: Cursor) -> None: ...

    def purge(self, partition: TP, before: int) -> None:
        """Start deleting the records before an offset."""


class KafkaCluster:
    """The real one."""

    def __init__(
        self, connection: Connection, catalogue: Catalogue, reader: Reader, sender: Sender, to_agent: Deliver
    ) -> None:
        self._connection, self._catalogue, self._reader, self._sender = connection, catalogue, reader, sender
        self._to_agent = to_agent

    async def topic_id(self, topic: str) -> str:
        async def ask() -> str:
            if not (found := await self._catalogue.describe([topic])):
                raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, f"{topic} is not known"))
            return found[topic].id

        return await self._connection.persist(ask)

    async def read(self, changelog: TP, on_progress: Callable[[], None]) -> dict[bytes, bytes]:
        """It writes a tombstone, and reads up to that.

        The end that a broker reports would not do. To a reader of committed records, it is the first open
        transaction (KAFKA-10167), and a leader that has been replaced reports an old one.
        """
        end = await self._mark(changelog)
        state, cursor, done = dict[bytes, bytes](), Cursor(changelog, OFFSET_BEGINNING), asyncio.Event()

        async def keep(batch: Batch) -> None:
            for message in batch.messages:
                if (value := message.value()) is None:
                    state.pop(message.key() or b"", None)
                else:
                    state[message.key() or b""] = value
            batch.handled()
            on_progress()
            if cursor.position > end:
                done.set()

        self._reader.open(cursor, keep)
        try:
            await self._await_end(cursor, done)
        finally:
            self._reader.close(cursor)
        return state

    def open(self, cursor: Cursor) -> None:
        self._reader.open(cursor, self._deliver)

    def close(self, cursor: Cursor) -> None:
        self._reader.close(cursor)

    def purge(self, partition: TP, before: int) -> None:
        self._catalogue.purge(partition, before)

    async def _deliver(self, batch: Batch) -> None:
        if batch.messages or not batch.cursor.reached(batch.stop):
            await self._to_agent(batch)
        else:
            batch.handled()

    async def _mark(self, changelog: TP) -> int:
        while True:
            receipt = self._sender.send(changelog.topic, [(changelog.partition, None)], OWNER_KEY)
            await self._sender.wait(receipt)
            if receipt.offset is not None and receipt.offset >= 0:
                return receipt.offset

    async def _await_end(self, cursor: Cursor, done: asyncio.Event) -> None:
        name = shown(cursor.partition)
        while not done.is_set():
            if cursor.in_gap:
                raise LostPartitionError(f"{name} was cut short while it was read")
            if cursor.at_end:
                self._connection.trouble(
                    f"{name} has an open transaction from offset {cursor.position}. The state is intact, and "
                    "loads once that ends or Kafka times it out. If it hangs, `kafka-transactions.sh "
                    "find-hanging` and `abort` end it"
                )
            await self._connection.clock.wait(done, _LOOK_S)
