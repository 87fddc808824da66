"""Writing outside transactions: in order, with none left out, and for as long as it takes."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from densiflow.errors import DensiflowError
from densiflow.kafka.clients import fatal_errors, look_up
from densiflow.runtime.client.connection import Connection

_UNACKNOWLEDGED_BYTES = 32 << 20
_POLL_S = 0.02
_WRITING = "writing routed readings"
_IN_ORDER = {
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,
    # A restarted broker remembers only a producer's last batch, and refuses the retry of an earlier one.
    "max.in.flight": 1,
    "message.timeout.ms": 0,
    "queue.buffering.max.messages": 0,
}


@dataclass
class Receipt:
    unacknowledged: int = 0
    offset: int | None = None
    """Of the record that was acknowledged last. A broker need not give it for one that it had already."""


class Sender:
    """A refusal ends the worker, so nothing ever follows a record that Kafka does not have."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._bytes = connection, 0
        self._refusal: DensiflowError | None = None
        self._producer = Producer(connection.producer_config({"linger.ms": 10}) | _IN_ORDER)

    @property
    def full(self) -> bool:
        return self._bytes > _UNACKNOWLEDGED_BYTES

    async def prepare(self, topics: Iterable[str]) -> None:
        """For topics that are about to be written."""
        await asyncio.to_thread(look_up, self._producer, topics)

    def send(
        self, topic: str, values: Iterable[tuple[int, bytes | None]], key: bytes | None = None
    ) -> Receipt:
        """Each value comes with its partition."""
        self.poll()
        receipt = Receipt()
        on_delivery = partial(self._on_delivery, receipt)
        for partition, value in values:
            try:
                self._producer.produce(topic, value, key, partition, on_delivery=on_delivery)
            except KafkaException as error:
                raise _refusal(topic, error.args[0]) from None
            receipt.unacknowledged += 1
            self._bytes += len(value or b"")
            self._connection.health.expect(_WRITING)
        return receipt

    def poll(self) -> None:
        """Bring the receipts up to date."""
        try:
            with fatal_errors():
                self._producer.poll(0)
        except KafkaException as error:
            raise self._refusal or _refusal("one of the app's topics", error.args[0]) from None
        if self._refusal:
            raise self._refusal
        if not len(self._producer):
            self._connection.health.finish(_WRITING)

    async def wait(self, receipt: Receipt) -> None:
        while receipt.unacknowledged:
            await self._connection.clock.sleep(_POLL_S)
            self.poll()

    async def flush(self) -> None:
        while len(self._producer):
            await self._connection.clock.sleep(_POLL_S)
            self.poll()

    def _on_delivery(self, receipt: Receipt, error: KafkaError | None, message: Message) -> None:
        if error:
            self._refusal = self._refusal or _refusal(message.topic() or "", error)
            return
        receipt.unacknowledged, receipt.offset = receipt.unacknowledged - 1, message.offset()
        self._bytes -= len(message)
        self._connection.health.advance(_WRITING)


def _refusal(topic: str, error: KafkaError) -> DensiflowError:
    return DensiflowError(f"Kafka refused a write to {topic}: {error.str()}")
