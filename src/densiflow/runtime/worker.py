"""A running worker: it follows its assignment, feeds the agents, and stops in order."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, cast

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from faust.types import TP, TableT

from densiflow.runtime.app import BatchApp
from densiflow.runtime.clients import client_config
from densiflow.runtime.consumer import BatchConsumer
from densiflow.runtime.feed import feed_agents
from densiflow.runtime.fleet import Alerting, Backlog
from densiflow.runtime.health import Health
from densiflow.runtime.keeper import Keeper, OpenShard
from densiflow.runtime.rejections import RejectionWatch
from densiflow.runtime.shapes import check_noted_shapes
from densiflow.runtime.shard import Context, Shard
from densiflow.runtime.sources import Sources
from densiflow.runtime.topics import TopicWatch, describe

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = 15.0
_LEAVE_TIMEOUT_S = 5.0
_JOINING = "joining the group"


class Worker:
    """Declare tables and agents on it, then await `run`. An error in any of its tasks ends the worker."""

    def __init__(self, app: BatchApp, context: Context, admin: AdminClient, health: Health) -> None:
        self.app = app
        self.context = context
        self.stopping = asyncio.Event()
        self._topic_watch = TopicWatch(admin, app.settings, context.topics)
        self.source_topics = app.batch_topic(self._topic_watch.sources())
        self.decoding_watch, self.window_watch = RejectionWatch(), RejectionWatch()
        self._admin = admin
        self._health = health
        self._config = client_config(app.settings)
        self._consumer = cast(BatchConsumer, app.consumer)
        self.sources = Sources(self._consumer, admin, self._config, health, context.topics.log("density"))
        self._backlog = Backlog(admin, self._consumer)
        self._keepers: dict[str, Keeper] = {}
        self._owned: dict[TP, asyncio.Task[None]] = {}
        self._generation: int | None = None
        self._committed: dict[TP, tuple[int, str]] = {}
        self._closing = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        app.on_partitions_revoked.connect(self._await_assignment, weak=False)
        app.on_partitions_assigned.connect(self._follow_assignment, weak=False)

    def table(self, stage: str, open_shard: OpenShard) -> TableT[int, Any]:
        """A Faust table from partition to Shard, backed by the stage's changelog and fed by its log."""
        topics = self.context.topics
        table = self.app.Table(stage, partitions=topics.partitions)
        self._keepers[topics.log(stage)] = Keeper(
            table, open_shard, self.context, self._consumer, self._admin, self._config, self._health,
            self.app.settings.checkpoint, self._backlog.caught_up, self._closing,
        )  # fmt: skip
        return table

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def run(self) -> None:
        """Return after `stopping` is set and the last checkpoint is written, or raise what went wrong."""
        self._health.expect(_JOINING)
        self.spawn(self._run_app())
        await self.stopping.wait()
        self._health.ready = False
        if not self._failure:
            try:
                await asyncio.wait_for(self._checkpoint_all(), _STOP_TIMEOUT_S)
            except TimeoutError:
                log.warning("Kafka did not take the last checkpoint; the next owner will apply the log again")
        await asyncio.wait([asyncio.create_task(self.app.stop())], timeout=_LEAVE_TIMEOUT_S)
        if self._failure:
            raise self._failure

    async def _run_app(self) -> None:
        await self.app.start()
        topics = self.context.topics
        await check_noted_shapes(self._consumer, topics, self.context.rules)
        self.app.join_group()
        alerts = topics.output("alerts")
        found = await asyncio.to_thread(describe, self._admin, [alerts])
        alerting = Alerting(self._config, alerts, len(found[alerts].partitions))
        self.spawn(feed_agents(self._consumer, self.sources, self._health, self.stopping))
        self.spawn(self._repeat(0.2, self._report))
        self.spawn(self._repeat(1.0, self._commit_positions))
        self.spawn(self._repeat(1.0, lambda: self._watch_fleet(alerting)))
        self.spawn(self._repeat(3.0, self._watch_topics))
        await self.app.wait_until_stopped()
        if not self.stopping.is_set():
            raise self.app.crash_reason or RuntimeError("Faust stopped")

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception() and not self._failure:
            self._failure = task.exception()
            self.stopping.set()
            for keeper in self._owned.values():
                keeper.cancel()

    async def _repeat(self, every_s: float, step: Callable[[], Awaitable[None]]) -> None:
        while not self.stopping.is_set():
            await step()
            await asyncio.sleep(every_s)

    async def _await_assignment(self, *signal: Any, **more: Any) -> None:
        self._health.expect(_JOINING)

    async def _follow_assignment(self, app: Any, /, *sent: Any, **more: Any) -> None:
        (assigned,) = sent
        # What stays assigned stays in memory, unless a generation was missed: another worker may have had it.
        generation = self.app.generation
        kept = assigned if self._generation == generation - 1 else set()
        lost = [self._owned.pop(partition) for partition in self._owned.keys() - kept]
        for task in lost:
            task.cancel()
        await asyncio.gather(*lost, return_exceptions=True)
        if self.stopping.is_set():
            return
        for partition in assigned - self._owned.keys():
            keeper = self._keepers.get(partition.topic) or self.sources
            self._owned[partition] = self.spawn(keeper.keep(partition))
        self._generation = generation
        self._committed.clear()
        self._health.finish(_JOINING)
        self.context.metrics.rebalances.inc()
        state = sorted({partition.partition for partition in assigned if partition.topic in self._keepers})
        log.info("generation %d: this worker owns state partitions %s", generation, state)

    async def _commit_positions(self) -> None:
        """Offsets of the internal topics are for lag and for their notes; recovery reads the changelog."""
        self.sources.poll()
        positions = {
            shard.cursor.partition: (shard.cursor.position, shard.note()) for shard in self._shards()
        }
        for partition, source in self.sources.open.items():
            positions[partition] = (source.safe_position(), source.origin.topic_id)
        changed = dict(positions.items() - self._committed.items())
        if changed and await self._consumer.commit_positions(changed):
            self._committed |= changed

    async def _watch_fleet(self, alerting: Alerting) -> None:
        if (sensors := alerting.poll()) is not None:
            self.context.metrics.set_alerting(sensors)
        await self._backlog.measure([*self.source_topics.topics, self.context.topics.log("density")])

    async def _watch_topics(self) -> None:
        await self.sources.confirm(self.sources.open)
        with suppress(KafkaException):
            names = await asyncio.to_thread(self._topic_watch.sources)
            if names != sorted(self.source_topics.topics):
                log.info("reading %s", ", ".join(names))
                await self.app.resubscribe(self.source_topics, names)

    async def _report(self) -> None:
        metrics, health, now = self.context.metrics, self._health, time.monotonic()
        self._admin.poll(0)
        self.sources.poll()
        shards = list(self._shards())
        opened = self._generation is not None and self._owned.keys() == self._consumer.cursors.keys()
        ready = opened and all(shard.recovered for shard in shards) and not self.stopping.is_set()
        if ready and not health.ready:
            log.info("ready")
        health.ready = ready
        metrics.lag.labels("route").set(sum(source.cursor.lag for source in self.sources.open.values()))
        for keeper in self._keepers.values():
            metrics.lag.labels(keeper.table.name).set(
                sum(shard.cursor.lag for shard in keeper.table.data.values())
            )
        metrics.partitions.set(len({shard.cursor.partition.partition for shard in shards}))
        metrics.decoder_paused.set(now < self.sources.paused_until + 1)
        for watch in (self.decoding_watch, self.window_watch):
            watch.review(now)
        metrics.rejected_share.set(1 - (1 - self.decoding_watch.share) * (1 - self.window_watch.share))

    def _shards(self) -> Iterator[Shard]:
        for keeper in self._keepers.values():
            yield from keeper.table.data.values()

    async def _checkpoint_all(self) -> None:
        self._closing.set()
        keeping = [task for partition, task in self._owned.items() if partition.topic in self._keepers]
        while self.sources.waiting:
            await asyncio.sleep(0.02)
            self.sources.poll()
        await self._commit_positions()
        await asyncio.gather(*keeping, return_exceptions=True)
