"""Writing records in order: one batch in flight for each partition, and one request for each broker."""

import asyncio
from collections.abc import Mapping
from functools import partial

from aiokafka import errors
from faust.types import TP

from densiflow.kafka.topics import RECORD_BYTES, Topics
from densiflow.runtime.driver.batch_building import BuiltBatch, Identity, build_batch
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.key_values import Spans
from densiflow.runtime.driver.wire import NO_ANSWER, Call, Reader, Versions, Writer, check, newest

BATCH_BYTES = 900_000
"""Before compression. It fits Kafka's default limit; a topic that refuses it gets smaller batches."""
_BATCH_BYTES_BY_SUFFIX = {
    # It is searched, and a reader gets no less than a batch, wherever it looks.
    Topics("").output("history"): 32_000,
    # Each batch waits for a turn of a busy event loop, and a checkpoint must end before its transaction does.
    **dict.fromkeys(Topics("").changelogs(), RECORD_BYTES),
}
_ROUND_BYTES = 8 << 20
_OFF_LOOP_BYTES = 1 << 20
"""Compressing more would hold up the event loop for longer than a thread costs."""
_PRODUCE, _ALL_REPLICAS, _REPLICATION_TIMEOUT_MS = 0, -1, 20_000
_TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)
_ALREADY_WRITTEN = errors.DuplicateSequenceNumber.errno
_SEQUENCES = 1 << 31
_NOBODY = Identity()


class Producer:
    """Without an identity, a batch that is sent again may be stored twice, but never out of order."""

    def __init__(self, brokers: Brokers, compression: str, identity: Identity = _NOBODY) -> None:
        self._brokers, self._compression, self._identity = brokers, compression, identity
        self._sequences: dict[TP, int] = {}
        self._batch_bytes: dict[str, int] = {}

    async def write(self, records: Mapping[TP, Spans]) -> None:
        """Return once every replica in sync has them all. After a RefusedError, write nothing more."""
        done = dict.fromkeys(records, 0)
        size = sum({id(spans.data): len(spans.data) for spans in records.values()}.values())
        while done:
            pack = partial(self._next_batches, records, done)
            batches = await asyncio.to_thread(pack) if size > _OFF_LOOP_BYTES else pack()
            await self._brokers.persist(partial(self._send, batches, done))
            done = {tp: count for tp, count in done.items() if count < len(records[tp].rows)}

    def _next_batches(self, records: Mapping[TP, Spans], done: dict[TP, int]) -> dict[TP, BuiltBatch]:
        batches, size = {}, 0
        for partition, first in done.items():
            data, rows = records[partition]
            batches[partition] = batch = self._batch(partition, Spans(data, rows[first:]))
            if (size := size + len(batch.data)) > _ROUND_BYTES:
                break
        return batches

    def _batch(self, partition: TP, spans: Spans) -> BuiltBatch:
        if (topic := partition.topic) not in self._batch_bytes:
            own = (size for suffix, size in _BATCH_BYTES_BY_SUFFIX.items() if topic.endswith(suffix))
            self._batch_bytes[topic] = next(own, BATCH_BYTES)
        limit, sequence = self._batch_bytes[topic], self._sequences.get(partition, 0)
        now_ms = int(self._brokers.clock.time() * 1000)
        batch = build_batch(spans, limit, self._compression, self._identity, sequence, now_ms)
        # A larger one might compress enough for Kafka, but could not be read back.
        if batch.plain_bytes > RECORD_BYTES:
            check(_TOO_LARGE[0], partition)
        return batch

    async def _send(self, batches: dict[TP, BuiltBatch], done: dict[TP, int]) -> None:
        """One attempt. What needs no other is taken out of `batches`."""
        asking = [
            self._brokers.ask(node, partial(self._request, share), queued=True, is_write=True)
            for node, share in self._brokers.by_leader(batches).items()
        ]
        answers = await asyncio.gather(*asking, return_exceptions=True) if asking[1:] else [await asking[0]]
        codes = {tp: code for answer in answers if isinstance(answer, dict) for tp, code in answer.items()}
        for partition, code in codes.items():
            batch = batches[partition]
            if code in (0, _ALREADY_WRITTEN):
                done[partition] += batch.records
                self._sequences[partition] = (self._sequences.get(partition, 0) + batch.records) % _SEQUENCES
                del batches[partition]
            elif code in _TOO_LARGE and batch.records > 1:
                self._batch_bytes[partition.topic] = batch.plain_bytes // 2
                del batches[partition]
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        for partition in batches:
            check(codes.get(partition, NO_ANSWER), partition)

    def _request(self, batches: Mapping[TP, BuiltBatch], versions: Versions) -> Call[dict[TP, int]]:
        version = newest(versions, _PRODUCE, 7, 6, 5, 3)
        body = Writer().text(self._identity.name).numbers("hi", _ALL_REPLICAS, _REPLICATION_TIMEOUT_MS)
        for batch in body.partitions(batches):
            body.count(len(batch.data)).parts.append(batch.data)

        def read(answer: Reader) -> dict[TP, int]:
            answers = answer.by_partition("h16x" if version == 3 else "h24x")
            return {partition: code for partition, (code,) in answers.items()}

        return Call(_PRODUCE, version, body, read)
