"""An app's topics in memory, and a clock that moves only when it is told to."""

import asyncio
import heapq
import itertools
import json
from collections import defaultdict, namedtuple

import numpy as np
from confluent_kafka import Message

from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.client.transactions import CommitError

START_S = 1_767_225_600.0
_TURNS = 12
"""Of the event loop: more than any chain of tasks here needs to come to rest."""

Written = namedtuple("Written", "topic partition key value")


def singly(writes):
    return [
        Written(topic, partition, key.encode() if isinstance(key, str) else key, value)
        for topic, partition, keys, values in writes
        for key, value in zip(keys, values, strict=True)
    ]


def feed(cursor, stop, messages=()):
    """Put a batch that ends at `stop` in the cursor's queue."""
    offsets = np.array([message.offset() for message in messages], np.int64)
    cursor.waiting.append(Batch(cursor, stop, list(messages), offsets))
    return cursor.waiting[-1]


class ManualClock:
    def __init__(self):
        self._now, self._sleepers, self._order = START_S, [], itertools.count()

    def time(self):
        return self._now

    monotonic = time

    async def sleep(self, seconds):
        woken = asyncio.Future()
        heapq.heappush(self._sleepers, (self._now + seconds, next(self._order), woken))
        await woken

    async def wait(self, event, seconds):
        either = [asyncio.create_task(event.wait()), asyncio.create_task(self.sleep(seconds))]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in either:
                task.cancel()

    async def advance(self, seconds):
        """Run every task until that much later."""
        until = self._now + seconds
        while True:
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if not self._sleepers or self._sleepers[0][0] > until:
                break
            self._now, _, woken = heapq.heappop(self._sleepers)
            if not woken.done():
                woken.set_result(None)
        self._now = until


class MemoryKafka:
    """What outlives a worker. `leases` are the ones that the group's coordinator would confirm."""

    def __init__(self, clock):
        self.clock, self.leases, self.written = clock, {}, []
        self.logs, self.log_starts, self.changelogs = defaultdict(list), defaultdict(int), defaultdict(dict)

    def append(self, value, number=0):
        log, stamp = self.logs[number], (1, int(self.clock.time() * 1000))
        log.append(Message(offset=len(log), value=value, timestamp=stamp))

    def records(self, topic):
        return [json.loads(write.value) for write in self.written if write.topic == topic and write.value]


class Connection:
    """One worker's Cluster. `before[step]` is awaited once as that step begins, and may wait or raise."""

    def __init__(self, kafka):
        self.cursors, self.before = {}, {}
        self._kafka, self._batches = kafka, asyncio.Queue()

    async def topic_id(self, topic):
        return "id"

    async def read(self, changelog, on_progress):
        await self.step("read")
        stored = self._kafka.changelogs[changelog.partition]
        return {key: value for key, value in stored.items() if value is not None}

    def open(self, cursor):
        self.cursors[cursor.partition.partition] = cursor

    def close(self, cursor):
        cursor.closed = True
        del self.cursors[cursor.partition.partition]

    def purge(self, partition, before):
        starts = self._kafka.log_starts
        starts[partition.partition] = max(starts[partition.partition], before)

    async def batches(self):
        while True:
            yield await self._batches.get()

    async def fetch_for_ever(self):
        kafka = self._kafka
        while True:
            await kafka.clock.sleep(0.1)
            for number, cursor in list(self.cursors.items()):
                await self.step("fetch")
                cursor.in_gap, log = cursor.position < kafka.log_starts[number], kafka.logs[number]
                if not cursor.waiting and (cursor.position < len(log) or not cursor.at_end):
                    feed(cursor, len(log), log[cursor.position :])
                if cursor.waiting and not cursor.paused:
                    (batch := cursor.waiting[0]).left = asyncio.Future()
                    await self._batches.put(batch)
                    await batch.left

    async def step(self, name):
        if name in self.before:
            await self.before.pop(name)()


class MemoryWriter:
    """Its steps are `name`, before the commit, and "acknowledge", after it."""

    def __init__(self, kafka, connection, name):
        self._kafka, self._connection, self._name = kafka, connection, name

    async def commit(self, parts):
        if not parts:
            return []
        await self._connection.step(self._name)
        if any(self._kafka.leases[part.lease.number] is not part.lease for part in parts):
            raise CommitError("fenced", fenced=True)
        for write in singly(write for part in parts for write in part.writes):
            self._kafka.written.append(write)
            if write.topic.endswith("-changelog"):
                self._kafka.changelogs[write.partition][write.key] = write.value
        await self._connection.step("acknowledge")
        return list(parts)
