"""The simulated input of every peer, encoded once as Kafka record batches and sent again for each run."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder

from benchmarks.peers.window import SUB_WINDOW_S

PARTITIONS = 8
_BACKLOG_CHUNK = 8000
_CHUNKS_A_SECOND = 100
_READING = b'{"sensor":"%b","value":%.3f,"time":%.3f,"group":"pumps"}'


@dataclass(frozen=True)
class Phase:
    """Readings to send. Once they have counted, each of `sensors` has a snapshot with that `total`."""

    chunks: list[list[tuple[int, BatchBuilder]]]
    readings: int
    sensors: range
    total: int


@dataclass(frozen=True)
class Job:
    """Every sensor reports once a row, and `cadence` rows make a sub-window.

    A sub-window's first reading sets off a snapshot of what came before it. Both the warm-up and the measured
    rows end on one, so the output shows when they are done. With fewer `rows` than `cadence`, only that share
    of the sensors gets its last reading while the clock runs, which keeps the snapshots per reading the same.
    `rate` is readings a second, or None for a backlog.
    """

    sensors: int
    warm_up_rows: int
    rows: int
    cadence: int
    rate: int | None = None

    @cached_property
    def warm_up(self) -> Phase:
        return self._phase(range(-self.warm_up_rows, 0), 0, range(self.sensors), self.warm_up_rows)

    @cached_property
    def measured(self) -> Phase:
        closing = range(min(self.sensors, max(PARTITIONS, self.sensors * self.rows // self.cadence)))
        return self._phase(range(1, self.rows), self._last_row, closing, self.warm_up_rows + self.rows, True)

    @cached_property
    def remainder(self) -> Phase:
        closing = range(len(self.measured.sensors), self.sensors)
        return self._phase(range(0), self._last_row, closing, self.measured.total)

    def trigger(self, sensor: int, total: int) -> int | None:
        """The measured chunk whose reading sets off that snapshot, if one does."""
        row = total - self.warm_up_rows
        if row == self.rows or (row > 0 and row % self.cadence == 0):
            return ((row - 1) * self.sensors + sensor) // self.chunk_readings
        return None

    @property
    def chunk_readings(self) -> int:
        return max(1, self.rate // _CHUNKS_A_SECOND) if self.rate else _BACKLOG_CHUNK

    @property
    def _last_row(self) -> int:
        return math.ceil(self.rows / self.cadence) * self.cadence

    @cached_property
    def _origin_s(self) -> float:
        """The time of row 0: a sub-window's start, early enough for every reading to be in the past."""
        return (time.time() // SUB_WINDOW_S - self._last_row // self.cadence - 1) * SUB_WINDOW_S

    def _phase(self, rows: range, last_row: int, closing: range, total: int, paced: bool = False) -> Phase:
        size = self.chunk_readings if paced else _BACKLOG_CHUNK
        names = [b"pump-%d" % number for number in range(self.sensors)]
        level, spread = np.random.default_rng(0).uniform((20, 0.5), (60, 3), (self.sensors, 2)).T
        chunks, keys, values = [], [], []
        for row, sensors in [*((row, range(self.sensors)) for row in rows), (last_row, closing)]:
            drawn = np.random.default_rng(row + self.warm_up_rows + 1).normal(level, spread).tolist()
            time_s = self._origin_s + (row + 0.5) * SUB_WINDOW_S / self.cadence
            keys += sensors
            values += [_READING % (names[number], drawn[number], time_s) for number in sensors]
            while len(keys) >= size or (keys and row == last_row):
                chunks.append(_encode(zip(keys[:size], values[:size], strict=True), names))
                del keys[:size], values[:size]
        return Phase(chunks, len(rows) * self.sensors + len(closing), closing, total)


class _Snapshot(msgspec.Struct):
    total: int


_decode_snapshot = msgspec.json.Decoder(_Snapshot).decode


def total_of(snapshot: bytes) -> int:
    return _decode_snapshot(snapshot).total


def sensor_number(key: bytes) -> int:
    return int(key.removeprefix(b"pump-"))


def _encode(readings: Iterable[tuple[int, bytes]], names: list[bytes]) -> list[tuple[int, BatchBuilder]]:
    batches = [BatchBuilder(1_000_000, 0, is_transactional=False) for _ in range(PARTITIONS)]
    now_ms = int(time.time() * 1000)
    for number, value in readings:
        batches[number % PARTITIONS].append(timestamp=now_ms, key=names[number], value=value)
    return [(partition, batch) for partition, batch in enumerate(batches) if batch.record_count()]


def send(broker: str, topic: str, phase: Phase, interval_s: float, sent_at: list[float]) -> None:
    """Write a chunk every `interval_s`, in order, and append the time of each to `sent_at`."""

    async def run() -> None:
        async with AIOKafkaProducer(bootstrap_servers=broker) as producer:
            await producer.partitions_for(topic)
            began, receipts = time.monotonic(), []
            for index, chunk in enumerate(phase.chunks):
                await asyncio.sleep(began + index * interval_s - time.monotonic())
                sent_at.append(time.monotonic())
                receipts += [await producer.send_batch(batch, topic, partition=to) for to, batch in chunk]
            await asyncio.gather(*receipts)

    asyncio.run(run())
