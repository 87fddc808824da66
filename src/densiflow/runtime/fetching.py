"""Fetching whole record batches at stated offsets.

aiokafka's own fetcher builds a Python object a record and keeps positions of its own. Here the reader states the
offset with every request, so there is no seek that could race with a rebalance.
"""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords
from faust.types import TP

from densiflow.errors import DensiflowError

log = logging.getLogger(__name__)

# The broker holds a request for WAIT_MS unless it has MIN_BYTES, which keeps batches large under a light load.
WAIT_MS = 100
MIN_BYTES = 1 << 20
PARTITION_BYTES = 1 << 20
RESPONSE_BYTES = 16 << 20
CHUNK_MESSAGES = 8192
_READ_COMMITTED = 1
_RETRY_S = 0.25


@dataclass
class Fetched:
    """The committed records of one partition from `start` up to `stop`; the partition ends at `end`."""

    partition: TP
    start: int
    stop: int
    end: int
    batches: list[Any] = field(default_factory=list)
    reset: bool = False
    """`start` is not in the log, which now begins at `stop`."""

    def chunks(self) -> Iterator[tuple[list[Any], int]]:
        """Runs of messages, each with the offset that follows it. Batches are decompressed only as they are needed."""
        messages: list[Any] = []
        for batch in self.batches:
            if len(messages) >= CHUNK_MESSAGES:
                yield messages, messages[-1].offset + 1
                messages = []
            if batch.base_offset < self.start:
                messages += [message for message in batch if message.offset >= self.start]
            else:
                messages += batch
        yield messages, self.stop


class Fetcher:
    """Keeps one request in flight per broker, so that a slow broker delays only its own partitions."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self._client = consumer._client
        self._requests: dict[int, asyncio.Task[list[Fetched]]] = {}

    async def fetch(self, positions: Mapping[TP, int]) -> list[Fetched]:
        """Whatever arrives next. It may answer the positions of an earlier call."""
        self._consumer._coordinator.check_errors()
        by_leader: dict[int, dict[TP, int]] = defaultdict(dict)
        for partition, offset in random.sample(list(positions.items()), len(positions)):
            leader = self._client.cluster.leader_for_partition(partition)
            if leader is None or leader < 0:
                self._client.force_metadata_update()
            else:
                by_leader[leader][partition] = offset
        for leader in by_leader.keys() - self._requests.keys():
            self._requests[leader] = asyncio.create_task(self._request(leader, by_leader[leader]))
        # Time spent outside this context counts towards leaving the group as a stalled member.
        with self._consumer._subscription.fetch_context():
            if self._requests:
                await asyncio.wait(self._requests.values(), timeout=0.5, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(WAIT_MS / 1000)
        answered = [leader for leader, request in self._requests.items() if request.done()]
        return [fetched for leader in answered for fetched in self._requests.pop(leader).result()]

    async def _request(self, leader: int, positions: dict[TP, int]) -> list[Fetched]:
        topics = defaultdict(list)
        for partition, offset in positions.items():
            topics[partition.topic].append((partition.partition, offset, PARTITION_BYTES))
        request = FetchRequest(WAIT_MS, MIN_BYTES, RESPONSE_BYTES, _READ_COMMITTED, list(topics.items()))
        results = []
        try:
            response = await self._client.send(leader, request)
            for topic, answers in response.topics:
                for number, code, _, stable_end, *rest in answers:
                    partition = TP(topic, number)
                    error, start = errors.for_code(code), positions[partition]
                    if error is errors.NoError:
                        aborted = rest[-3] if response.API_VERSION >= 11 else rest[-2]
                        results.append(_committed(partition, start, stable_end, aborted or [], rest[-1]))
                    elif error is errors.OffsetOutOfRangeError:
                        key = TopicPartition(*partition)
                        first = (await self._consumer.beginning_offsets([key]))[key]
                        results.append(Fetched(partition, start, first, first, reset=True))
                    elif error is errors.TopicAuthorizationFailedError:
                        raise DensiflowError(f"Kafka does not allow this client to read the topic {topic}")
        except errors.KafkaError as error:
            log.debug("fetching from broker %s failed: %r", leader, error)
        if len(results) < len(positions):
            self._client.force_metadata_update()
            await asyncio.sleep(_RETRY_S)
        return results


def _committed(partition: TP, start: int, end: int, aborted: list[tuple[int, int]], data: bytes) -> Fetched:
    """Leave out transaction markers and the batches of `aborted` (producer id, first offset) transactions."""
    fetched = Fetched(partition, start, start, end)
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    records = MemoryRecords(data or b"")
    while records.has_next():
        batch = records.next_batch()
        if not hasattr(batch, "base_offset"):
            raise DensiflowError(
                f"the topic {partition.topic} holds messages in the format of Kafka 0.10 or older"
            )
        if not batch.validate_crc():
            raise errors.CorruptRecordException(f"bad checksum in {partition} at offset {batch.base_offset}")
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            fetched.batches.append(batch)
        fetched.stop = max(fetched.stop, batch.next_offset)
    return fetched
