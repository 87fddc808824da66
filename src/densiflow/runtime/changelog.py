"""The broker-fenced writer of one state partition, and the reader of its changelog. Every call blocks."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from densiflow.errors import DensiflowError
from densiflow.runtime.topics import RECORD_BYTES

TRANSACTION_TIMEOUT_S = 60.0
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}
_FORBIDDEN = {KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED}
_ANY_PARTITION = -1


class LostPartitionError(Exception):
    """Memory may differ from what Kafka holds. The partition is dropped and opened again."""

    def __init__(self, reason: str, *, fenced: bool = False) -> None:
        super().__init__(reason)
        self.fenced = fenced


class Write(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = _ANY_PARTITION


class FencedWriter:
    """Making one shuts out every earlier writer of that name at the broker, and aborts what it left open."""

    def __init__(self, config: dict[str, Any], name: str) -> None:
        self._producer = Producer(
            {
                **config,
                "transactional.id": name,
                "transaction.timeout.ms": int(TRANSACTION_TIMEOUT_S * 1000),
                "partitioner": "murmur2_random",
                "compression.type": "lz4",
                "message.max.bytes": RECORD_BYTES,
                "batch.size": 900_000,
                "linger.ms": 20,
                "queue.buffering.max.kbytes": 32 << 10,
                "retry.backoff.ms": 20,
                "delivery.report.only.error": True,
                "allow.auto.create.topics": False,
            }
        )
        with _lost_on_error():
            self._producer.init_transactions(TRANSACTION_TIMEOUT_S / 2)

    def commit(self, writes: Iterable[Write]) -> None:
        """All of the writes or none. After a LostPartitionError it is unknown which."""
        producer = self._producer
        with _lost_on_error():
            producer.begin_transaction()
            for topic, key, value, partition in writes:
                while True:
                    try:
                        producer.produce(topic, value, key, partition)
                        break
                    except BufferError:
                        producer.poll(0.01)
                    except KafkaException as error:
                        if error.args[0].code() == KafkaError._FATAL:
                            producer.poll(0)  # Raises the cause, such as being fenced.
                        raise
            producer.commit_transaction(TRANSACTION_TIMEOUT_S)


def read_changelog(
    config: dict[str, Any], topic: str, partition: int, on_progress: Callable[[], None]
) -> dict[bytes, bytes]:
    """The newest committed value of each key. Call it only while holding the partition's FencedWriter.

    It ends on the broker's end-of-partition signal, which compaction and transaction markers cannot hide.
    """
    consumer = Consumer(
        {
            **config,
            "group.id": config["client.id"],  # Required, but never joined.
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "queued.max.messages.kbytes": 8 << 10,
            "fetch.queue.backoff.ms": 5,
            "fetch.wait.max.ms": 10,
        }
    )
    state: dict[bytes, bytes] = {}
    try:
        with _lost_on_error():
            consumer.assign([TopicPartition(topic, partition, -2)])
            deadline = time.monotonic() + TRANSACTION_TIMEOUT_S
            while time.monotonic() < deadline:
                for message in consumer.consume(500, timeout=0.05):
                    if _is_end(message):
                        return state
                    key, value = message.key() or b"", message.value()
                    if value is None:
                        state.pop(key, None)
                    else:
                        state[key] = value
                    deadline = time.monotonic() + TRANSACTION_TIMEOUT_S
                    on_progress()
            raise LostPartitionError(f"{topic} gave no records for {TRANSACTION_TIMEOUT_S:g} s")
    finally:
        consumer.close()


def _is_end(message: Message) -> bool:
    error = message.error()
    if error is not None and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return error is not None


@contextmanager
def _lost_on_error() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in _FORBIDDEN:
            raise DensiflowError(
                f"Kafka does not allow this client to use transactions: {error.str()}"
            ) from None
        raise LostPartitionError(error.str(), fenced=error.code() in _FENCED) from None
