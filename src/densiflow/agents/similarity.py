"""The similarity agent: a peer group's digests to neighbours and alerts."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from faust.types import StreamT

from densiflow.models.groups import GroupStage
from densiflow.models.records import SimilarityRecord
from densiflow.runtime.consumer import Batch
from densiflow.runtime.outbox import Leave, read_digest_record
from densiflow.runtime.shard import Context, Shard
from densiflow.runtime.worker import Worker

Round = Callable[[], list[SimilarityRecord]]
Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


def add_similarity_agent(worker: Worker) -> None:
    table = worker.table("similarity", partial(SimilarityShard, worker.spawn))

    @worker.app.agent(worker.app.batch_topic([worker.context.topics.log("similarity")]))
    async def similarity(batches: StreamT[Batch]) -> None:
        async for batch in batches:
            with batch:
                if shard := table.get(batch.cursor.partition.partition):
                    shard.apply(batch, time.time())


class SimilarityShard(Shard):
    """It needs no quiet replay: an alert is always committed with the state that knows of it."""

    stage_name = "similarity"

    def __init__(
        self, spawn: Spawn, context: Context, partition: int, log_id: str, stored: dict[bytes, bytes]
    ) -> None:
        super().__init__(context, partition, log_id, stored)
        self._spawn = spawn
        self._rounds: asyncio.Task[None] | None = None
        self._left: set[str] = set()
        self.stage = GroupStage(context.rules)
        self.stage.restore(stored)
        context.metrics.set_firing(self.series, self.stage.firing())

    def apply_record(self, record: Any, now: float, quiet: bool) -> None:
        news = read_digest_record(record.value)
        if isinstance(news, Leave):
            self._left.add(news.sensor)
            self.stage.leave(news.group, news.sensor, news.forgotten, now, self.outbox)
        else:
            self.stage.apply(news, now, self.outbox)

    def tick(self, now: float, caught_up: bool) -> None:
        self.stage.tick(now, self.outbox, caught_up)
        if self._rounds is None or self._rounds.done():
            self._left.clear()
            if rounds := self.stage.due_rounds(now):
                self._rounds = self._spawn(self._run(rounds))

    async def _run(self, rounds: list[Round]) -> None:
        """Score off the event loop. A sensor that left meanwhile gets no record after its tombstone."""
        with self.context.metrics.similarity_seconds.time():
            records = await asyncio.to_thread(lambda: [record for run in rounds for record in run()])
        for record in records:
            while self.outbox.full:
                await asyncio.sleep(0.05)
            if record.sensor not in self._left:
                self.outbox.publish(record)

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        return self.stage.changes()

    @property
    def urgent(self) -> bool:
        return self.stage.urgent

    def close(self) -> None:
        super().close()
        if self._rounds:
            self._rounds.cancel()
