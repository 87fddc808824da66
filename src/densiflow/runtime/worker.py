"""A running worker: it follows its leases, feeds the agents, runs the timers, and stops in order."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from itertools import starmap
from typing import Any

from confluent_kafka import KafkaException, Message
from faust.types import TP

from densiflow.kafka.roster import EVERY_S
from densiflow.kafka.topics import Topics
from densiflow.models.readings import Origin
from densiflow.models.rules import Rules
from densiflow.models.window.staleness import longest_tick_s
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.backlog import Backlog
from densiflow.runtime.beat import Beat
from densiflow.runtime.client.catalogue import Catalogue
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import Batch, Cursor, shown
from densiflow.runtime.client.group import Group, Lease
from densiflow.runtime.client.reader import Reader
from densiflow.runtime.client.sender import Sender
from densiflow.runtime.client.transactions import Writer
from densiflow.runtime.presence import OwnPresence
from densiflow.runtime.shapes import check_noted_shapes
from densiflow.runtime.sources import Sources, state_partition
from densiflow.runtime.state.cluster import KafkaCluster
from densiflow.runtime.state.contents import OpenContents, V
from densiflow.runtime.state.partition import PartitionState, TableContext, TablePartition
from densiflow.runtime.state.table import ChangelogTable
from densiflow.runtime.state.turns import Turns
from densiflow.runtime.topic_watch import TopicWatch
from densiflow.runtime.transport import BatchApp

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = 15.0
"""For each of the last checkpoints."""
_LEAVE_TIMEOUT_S = 5.0
_ENDS_PATIENCE_S = 30.0
"""Counting waits for the ends that a `forget` needs, so it waits no longer than new leaders take."""
_OF_OWN_TOPICS = {"fetch.wait.max.ms": 250, "fetch.max.bytes": 1 << 20}
"""A fetch is unpacked whole, and packs of rejections shrink fiftyfold."""
_FENCES_AT_ONCE = 4
"""Each has clients of its own for a moment."""
_JOINING = "joining the group"

Step = Callable[[], Awaitable[None]]


class Worker:
    """Declare tables, agents and timers on it, then await `run`. An error in any of them ends the worker."""

    def __init__(self, connection: Connection, rules: Rules, topics: Topics, sources: list[str]) -> None:
        self.connection, self.rules, self.topics = connection, rules, topics
        self.metrics, self.health, self.clock = connection.metrics, connection.health, connection.clock
        self.app, self.stopping = BatchApp(topics.app), asyncio.Event()
        self.tables: list[ChangelogTable[Any]] = []
        self.decoding_watch, self.window_watch = RejectionWatch(), RejectionWatch()
        self.on_assignment: Callable[[int], None] = lambda owned: None
        """Told how many state partitions the worker has."""
        self.beat = Beat(longest_tick_s(rules.refresh_s), self.clock)

        self.group = group = Group(connection, topics.log("density"))
        self._catalogue, self._sender = catalogue, sender = Catalogue(connection), Sender(connection)
        self._reader = Reader(connection, _OF_OWN_TOPICS, self.beat.seconds, skip_gaps=False)
        """Of the app's own topics."""
        self._writers = (
            Writer(connection, group, topics, "output"),
            Writer(connection, group, topics, "checkpoint", large=True),
        )
        self.sources = Sources(connection, catalogue, group, sender, self.beat, topics)
        self._alignment = self.sources.alignment
        self._watch = TopicWatch(connection, catalogue, topics, sources)
        self._backlog, self._presence = (
            Backlog(connection, catalogue, group, self._alignment),
            OwnPresence(connection, topics, sender, self._alignment.hear),
        )
        cluster = KafkaCluster(connection, catalogue, self._reader, sender, self.app.deliver)
        self._context = TableContext(
            topics, cluster, self.clock, self.metrics, self.health, connection.settings.checkpoint
        )
        self.turns = Turns(self._context, self._held, *self._writers, self.beat.seconds, self._backlog.lag_s)

        self._timers: list[tuple[float, Step]] = [
            (0.5, self._follow_group),
            (1.0, self._commit_positions),
            (2.0, self._measure_backlog),
            (EVERY_S, self._presence.renew),
            (3.0, self._watch.refresh),
        ]
        self._followed: dict[str, Callable[[Sequence[Message]], None]] = {}
        self._leases: dict[Lease, asyncio.Task[None]] = {}
        self._assignments, self._fencing = 0, asyncio.Semaphore(_FENCES_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._turning: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None

    def table(self, name: str, open_contents: OpenContents[V]) -> ChangelogTable[V]:
        self.tables.append(table := ChangelogTable(self.app, name, self._context, open_contents))
        return table

    def timer(self, every_s: float, step: Step) -> None:
        """Unlike Faust's timers, it starts only once the settings are known to fit the stored state."""
        self._timers.append((every_s, step))

    def follow(self, topic: str, on_messages: Callable[[Sequence[Message]], None]) -> None:
        """Read the whole of one of the app's topics on this worker, and catch up with it before joining."""
        self._followed[topic] = on_messages

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    @property
    def recovered(self) -> bool:
        """Whether it has its share of the group's partitions, and every one of those is open and live."""
        live = sum(partition.state is PartitionState.LIVE for partition in self._held())
        joined = self.group.joined and self._assignments == self.group.assignments
        all_open = self.sources.all_open and live == len(self._leases) * len(self.tables)
        return joined and all_open and not self.stopping.is_set()

    def lag(self) -> Counter[str]:
        """The records that wait in this worker's partitions, open or not, for `route` and for each table."""
        stages, lag = {table.log_topic: table.name for table in self.tables}, Counter[str]()
        for partition, cursor in self._cursors().items():
            lag[stages.get(partition.topic, "route")] += self._backlog.lag(partition, cursor)
        return lag

    def watermark_of(self, log_topic: str, number: int) -> float:
        """The time up to which all readings have had their effect on a partition of a table's log."""
        cursor = self._reader.cursors.get(TP(log_topic, number))
        return self._backlog.watermark_of(cursor) if cursor else -math.inf

    async def source_ends_at(self, timestamp: int) -> list[tuple[Origin, int]]:
        """Where the source partitions ended at a time in milliseconds."""
        topics, partitions, ends = self._watch.sources, set(self._source_partitions()), dict[TP, int]()
        deadline = self.clock.monotonic() + _ENDS_PATIENCE_S
        while True:
            ends |= await self._catalogue.ends_at(partitions - ends.keys(), timestamp)
            if ends.keys() == partitions or self.clock.monotonic() > deadline:
                break
            await self.clock.sleep(0.5)
        for partition in partitions - ends.keys():
            log.warning("%s does not answer, so `forget` does not cover what waits there", shown(partition))
        return [(Origin(*partition, topics[partition.topic].id), end) for partition, end in ends.items()]

    async def run(self) -> None:
        """Return after `stopping` is set and the last checkpoint is written, or raise what went wrong."""
        self.health.expect(_JOINING)
        starting = self.spawn(self._start())
        await self.stopping.wait()
        starting.cancel()
        self.health.recovered = False
        if self._turning and not self._failure:
            try:
                await self._checkpoint_all(self._turning)
            except TimeoutError:
                log.warning("Kafka did not take the last checkpoint; the next owner will apply the log again")
        for task in self._tasks:
            task.cancel()
        leaving = asyncio.gather(self.group.leave(), self._presence.withdraw(), return_exceptions=True)
        await asyncio.wait([leaving], timeout=_LEAVE_TIMEOUT_S)
        if self._failure:
            raise self._failure

    async def _start(self) -> None:
        await self.app.start()
        await self.app.agents.wait_until_agents_started()
        own = [*self.topics.internal(), self.topics.workers()]
        await asyncio.gather(self._reader.prepare([*own, *self._followed]), self._sender.prepare(own))
        await self.connection.persist(self._watch.refresh)
        self.spawn(self._reader.run())
        following = starmap(self._start_following, self._followed.items())
        await asyncio.gather(self._presence.register(self._reader), *following)
        routed = self._partitions_of(self.topics.log("density"))
        if committed := await self.connection.persist(lambda: self.group.committed(routed)):
            check_noted_shapes(committed, self.rules)
        else:
            ends = await self.connection.persist(lambda: self._catalogue.ends(routed, stable=True))
            self.sources.offsets_were_lost = any(ends.values())
        self.group.join()
        self._turning = self.spawn(self.turns.run())
        self.spawn(self.sources.run(self._route))
        self.spawn(self._alignment.run(self._reader.expect))
        self.spawn(self._alignment.measure())
        for every_s, step in self._timers:
            self.spawn(self._repeat(every_s, step))
        await self.app.wait_until_stopped()
        raise self.app.crash_reason or RuntimeError("Faust stopped")

    async def _route(self, batch: Batch) -> None:
        await self.app.deliver(batch)
        self._reader.expect()

    async def _start_following(self, topic: str, on_messages: Callable[[Sequence[Message]], None]) -> None:
        """Returns when it has been read to its end."""
        unread, read = (
            set(range(self._watch.own[topic].partitions if topic in self._watch.own else 1)),
            asyncio.Event(),
        )

        async def show(batch: Batch) -> None:
            if batch.messages:
                on_messages(batch.messages)
            else:
                unread.discard(batch.cursor.partition.partition)
            batch.handled()
            if not unread:
                read.set()

        for number in unread:
            self._reader.follow(TP(topic, number), show)
        await read.wait()

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception() and not self._failure:
            self._failure = task.exception()
            self.stopping.set()
            for other in self._tasks:
                other.cancel()

    async def _repeat(self, every_s: float, step: Step) -> None:
        while True:
            try:
                await step()
            except KafkaException as error:
                self.connection.failed(error.args[0])
            await self.clock.sleep(every_s - self.clock.time() % every_s)

    async def _follow_group(self) -> None:
        await self.group.poll()
        assignments, leases = self.group.assignments, self.group.leases
        lost = [self._leases.pop(lease) for lease in list(self._leases) if not lease.held]
        for task in lost:
            task.cancel()
        await asyncio.gather(*lost, return_exceptions=True)
        for lease in () if self.stopping.is_set() else set(leases.values()) - self._leases.keys():
            self._leases[lease] = self.spawn(self._hold(lease))
        self._alignment.follow(sources := self._source_partitions())
        self.sources.wanted = {
            partition for partition in sources if state_partition(partition, self.topics.partitions) in leases
        }
        (self.health.finish if self.group.joined else self.health.expect)(_JOINING)
        if assignments != self._assignments:
            self._assignments = assignments
            self.metrics.rebalances.inc()
            self.on_assignment(len(leases))
            log.info("this worker owns state partitions %s", sorted(leases))

    async def _hold(self, lease: Lease) -> None:
        self.health.expect(work := f"fencing partition {lease.number}")
        try:
            async with self._fencing:
                await asyncio.gather(*(writer.fence(lease) for writer in self._writers))
        finally:
            self.health.finish(work)
        await asyncio.gather(*(table.keep(lease) for table in self.tables))

    async def _commit_positions(self) -> None:
        self._sender.poll()
        for writer in self._writers:
            writer.poll()
        positions = {one.cursor.partition: one.position for table in self.tables for one in table.loaded()}
        await self.group.keep_committed(positions | dict(self.sources.to_commit()))

    async def _measure_backlog(self) -> None:
        logs = self._partitions_of(self.topics.log("density"))
        await self._backlog.measure(self._source_partitions(), logs, self._cursors())

    async def _checkpoint_all(self, turning: asyncio.Task[None]) -> None:
        loop, self.sources.stopped = asyncio.get_running_loop(), True
        async with asyncio.timeout(_STOP_TIMEOUT_S) as deadline:
            self.turns.on_checkpoint = lambda: deadline.reschedule(loop.time() + _STOP_TIMEOUT_S)
            self.turns.close()
            await asyncio.wait([turning])
            await self._sender.flush()
            await self._commit_positions()

    def _held(self) -> Iterator[TablePartition[Any]]:
        return (partition for table in self.tables for partition in table.held.values())

    def _cursors(self) -> dict[TP, Cursor | None]:
        """Of the logs and the sources that this worker should be reading."""
        logs = [TP(table.log_topic, lease.number) for table in self.tables for lease in self._leases]
        cursors = self._reader.cursors | self.sources.reader.cursors
        return {partition: cursors.get(partition) for partition in [*logs, *self.sources.wanted]}

    def _partitions_of(self, log_topic: str) -> list[TP]:
        return [TP(log_topic, number) for number in range(self.topics.partitions)]

    def _source_partitions(self) -> list[TP]:
        return [TP(name, n) for name, topic in self._watch.sources.items() for n in range(topic.partitions)]
