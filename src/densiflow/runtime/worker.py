"""A running worker: it follows its assignment, feeds the agents, runs the timers, and stops in order."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from faust.types import TP

from densiflow.clock import Clock
from densiflow.kafka.topics import Topics
from densiflow.models.rules import Rules
from densiflow.models.window.staleness import longest_tick_s
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.backlog import Backlog
from densiflow.runtime.bare_names import keep_bare_names
from densiflow.runtime.beat import Beat
from densiflow.runtime.driver.batch_app import BatchApp
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.consumer import BatchConsumer
from densiflow.runtime.driver.offsets import end_offsets
from densiflow.runtime.driver.producing import Producer
from densiflow.runtime.driver.wire import UnavailableError
from densiflow.runtime.feed import FetchLoop
from densiflow.runtime.inputs import Inputs
from densiflow.runtime.routed import RoutedWriter
from densiflow.runtime.shapes import check_noted_shapes
from densiflow.runtime.source_partitions import SourcePartitions
from densiflow.runtime.state.cluster import KafkaCluster
from densiflow.runtime.state.contents import OpenContents, V
from densiflow.runtime.state.pace import CheckpointTurns
from densiflow.runtime.state.partition import PartitionState, TableContext
from densiflow.runtime.state.table import ChangelogTable
from densiflow.runtime.topic_watch import TopicWatch

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = 15.0
"""For each of the last checkpoints."""
_LEAVE_TIMEOUT_S = 5.0
_JOINING = "joining the group"

Step = Callable[[], Awaitable[None]]


class Worker:
    """Declare tables, agents and timers on it, then await `run`. An error in any of them ends the worker."""

    def __init__(
        self, app: BatchApp, rules: Rules, topics: Topics, sources: list[str],
        metrics: Metrics, health: Health, clock: Clock,
    ) -> None:  # fmt: skip
        self.app, self.rules, self.topics = app, rules, topics
        self.metrics, self.health, self.clock = metrics, health, clock
        self.stopping = asyncio.Event()
        self.tables: dict[str, ChangelogTable[Any]] = {}
        """By the name of their logs."""
        self.decoding_watch, self.window_watch = RejectionWatch(), RejectionWatch()
        self.source_topics = app.batch_topic(sources)
        self._consumer = consumer = cast(BatchConsumer, app.consumer)
        self.brokers = brokers = Brokers(app.settings, health, clock)
        brokers.on_absence, compression = consumer.avoid, app.settings.compression
        self._topic_watch = TopicWatch(brokers, app.settings, topics, sources)
        self._routed = RoutedWriter(Producer(brokers, compression), topics.log("density"), health)
        self.sources = SourcePartitions(consumer, brokers, self._routed, metrics, health)
        self.beat = beat = Beat(longest_tick_s(rules.refresh_s), clock)
        self.inputs = Inputs(consumer, brokers, topics, self._routed, beat)
        self.backlog = Backlog(brokers, consumer, health, app.settings.stall_timeout)
        self._table_context = TableContext(
            topics, KafkaCluster(consumer, brokers, compression), clock, metrics, health,
            app.settings.checkpoint, beat.seconds, self.backlog.caught_up,
            closing=asyncio.Event(), turns=CheckpointTurns(clock),
        )  # fmt: skip
        self._timers: list[tuple[float, Step]] = []
        self._owned: dict[TP, asyncio.Task[None]] = {}
        self._generation: int | None = None
        self._committed: dict[TP, tuple[int, str]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        app.on_partitions_revoked.connect(self._await_assignment, weak=False)
        app.on_partitions_assigned.connect(self._follow_assignment, weak=False)

    def table(self, name: str, open_contents: OpenContents[V]) -> ChangelogTable[V]:
        table = ChangelogTable(self.app, name, self._table_context, open_contents)
        self.tables[table.log_topic] = table
        return table

    def timer(self, every_s: float, step: Step) -> None:
        """Unlike Faust's timers, it starts only once the settings are known to fit the stored state."""
        self._timers.append((every_s, step))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    @property
    def recovered(self) -> bool:
        """Whether it has its assignment, and every partition of that is open and live."""
        opened = self._generation is not None and self._owned.keys() == self._consumer.cursors.keys()
        states = {state for table in self.tables.values() for state in table.states.values()}
        return opened and states <= {PartitionState.LIVE} and not self.stopping.is_set()

    async def run(self) -> None:
        """Return after `stopping` is set and the last checkpoint is written, or raise what went wrong."""
        self.health.expect(_JOINING)
        self.spawn(self._run_app())
        await self.stopping.wait()
        self.health.recovered = False
        if not self._failure:
            try:
                await self._checkpoint_all()
            except TimeoutError:
                log.warning("Kafka did not take the last checkpoint; the next owner will apply the log again")
                self._drop_partitions()
        await asyncio.wait([asyncio.create_task(self.app.stop())], timeout=_LEAVE_TIMEOUT_S)
        if self._failure:
            raise self._failure

    async def commit_positions(self) -> None:
        """Offsets of the internal topics are for lag and for their notes; recovery reads the changelog."""
        positions = {
            loaded.cursor.partition: (loaded.cursor.position, loaded.contents.note())
            for table in self.tables.values()
            for loaded in table.loaded()
        }
        positions |= self.sources.to_commit()
        changed = dict(positions.items() - self._committed.items())
        if changed and await self._consumer.commit_positions(changed):
            self._committed |= changed

    def lag(self) -> Counter[str]:
        """The records that wait in this worker's partitions, open or not, for `route` and for each table."""
        lag = Counter[str]()
        for partition in self._owned:
            table = self.tables.get(partition.topic)
            lag["route" if table is None else table.name] += self.backlog.lag(partition)
        return lag

    async def measure_backlog(self) -> None:
        await self.backlog.measure([*self.source_topics.topics, self.topics.log("density")], self._owned)

    async def check_group(self) -> None:
        if trouble := await self._consumer.check_group():
            self.brokers.trouble(UnavailableError(trouble))

    async def follow_topics(self) -> None:
        """Notice brokers that have gone, source topics that were made again, and new ones that match."""
        try:
            names = await self._topic_watch.sources()
        except UnavailableError as error:
            self.brokers.trouble(error)
            return
        if names != sorted(self.source_topics.topics):
            log.info("reading %s", ", ".join(names))
            await self.app.resubscribe(self.source_topics, names)

    async def _run_app(self) -> None:
        await self.app.start()
        await self.brokers.persist(self._topic_watch.sources)
        if await check_noted_shapes(self._consumer, self.topics, self.rules, self.clock):
            routed = [TP(self.topics.log("density"), number) for number in range(self.topics.partitions)]
            ends = await end_offsets(self.brokers, routed, stable=True)
            self.sources.offsets_were_lost = any(ends.values())
        await keep_bare_names(self.brokers, self.topics, self.app.settings)
        self.app.join_group()
        self.spawn(self._routed.run())
        self.spawn(FetchLoop(self.brokers, self.health, self.inputs.readings, self.spawn).run(self.stopping))
        for every_s, step in self._timers:
            self.spawn(self._repeat(every_s, step))
        await self.app.wait_until_stopped()
        if not self.stopping.is_set():
            raise self.app.crash_reason or RuntimeError("Faust stopped")

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception() and not self._failure:
            self._failure = task.exception()
            self.stopping.set()
            self._drop_partitions()

    def _drop_partitions(self) -> None:
        for keeping in self._owned.values():
            keeping.cancel()

    async def _repeat(self, every_s: float, step: Step) -> None:
        while not self.stopping.is_set():
            await step()
            await self.clock.sleep(every_s - self.clock.time() % every_s)

    async def _await_assignment(self, *signal: Any, **more: Any) -> None:
        self.health.expect(_JOINING)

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
            owner = self.tables.get(partition.topic, self.sources)
            self._owned[partition] = self.spawn(owner.keep(partition))
        self._generation = generation
        self._committed.clear()
        self.health.finish(_JOINING)
        self.metrics.rebalances.inc()
        state = sorted({partition.partition for partition in assigned if partition.topic in self.tables})
        log.info("generation %d: this worker owns state partitions %s", generation, state)

    async def _checkpoint_all(self) -> None:
        self._table_context.closing.set()
        keeping = {task for partition, task in self._owned.items() if partition.topic in self.tables}
        self.sources.stop_fetching()
        async with asyncio.timeout(_STOP_TIMEOUT_S) as deadline:
            await self._routed.room(0)
            await self.commit_positions()
            while keeping:
                _, keeping = await asyncio.wait(keeping, return_when=asyncio.FIRST_COMPLETED)
                deadline.reschedule(asyncio.get_running_loop().time() + _STOP_TIMEOUT_S)
