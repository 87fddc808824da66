"""The similarity agent: a peer group's digests to neighbours and alerts."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from faust.types import StreamT

from densiflow.agents.commands import Commands, Obeyed, Order
from densiflow.agents.outputs import Leave, Outputs, read_digest_record
from densiflow.config.settings import Settings
from densiflow.kafka.firing import read_firing
from densiflow.models.alerts.engine import Published
from densiflow.models.lag import CAUGHT_UP_S
from densiflow.models.migrations import upgrade_decision, upgrade_groups
from densiflow.models.partitioning import key_partitions
from densiflow.models.rules import Rules
from densiflow.models.stages.density import SensorBudget
from densiflow.models.stages.peers import Decisions, PeerStage, Round
from densiflow.models.stages.sink import Discard
from densiflow.models.window.digest import Digest
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.state.contents import Contents, LogRecord
from densiflow.runtime.state.outbox import Outbox
from densiflow.runtime.worker import Worker


@dataclass(frozen=True)
class Shared:
    """What a worker's partitions of the table have in common."""

    rules: Rules
    load: SensorBudget
    commands: Commands
    metrics: Metrics
    spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


def add_similarity_agent(worker: Worker, settings: Settings, commands: Commands) -> None:
    rules, topics, metrics = worker.rules, worker.topics, worker.metrics
    shared = Shared(rules, SensorBudget(rules.max_members), commands, metrics, worker.spawn)

    def published(number: int) -> list[Published]:
        firing = [alert for alert, _ in read_firing(settings)]
        homes = key_partitions([alert.group.encode() for alert in firing], topics.partitions).tolist()
        return [
            Published(
                one.sensor,
                one.group,
                one.kind,
                (one.since or one.time).timestamp(),
                one.severity == "critical",
            )
            for one, home in zip(firing, homes, strict=True)
            if home == number
        ]

    def open_groups(number: int, outbox: Outbox, stored: dict[bytes, bytes]) -> PeerGroups:
        outputs = Outputs(topics, metrics, topics.partitions + number, outbox)
        watermark = partial(worker.watermark_of, groups.log_topic, number)
        listed = partial(published, number)
        return PeerGroups(shared, watermark, listed, outputs, stored)

    groups = worker.table("similarity", open_groups)

    @worker.app.agent(worker.app.batch_topic([groups.log_topic]))
    async def similarity(digests: StreamT[Batch]) -> None:
        await groups.apply_log(digests, worker.turns.hurry_if)


class PeerGroups(Contents[Mapping[str, Digest]]):
    """One partition of the similarity table: a group's name gives the newest digest of each member."""

    formats_without_replay = (1,)  # It had no journal, and stored its state with every alert.

    def __init__(
        self,
        shared: Shared,
        watermark: Callable[[], float],
        published: Callable[[], list[Published]],
        outputs: Outputs,
        stored: dict[bytes, bytes],
    ) -> None:
        self._rules, self._metrics, self._spawn = shared.rules, shared.metrics, shared.spawn
        self._outputs = outputs
        self._scoring: asyncio.Task[None] | None = None
        self._obeyed, self._stage = Obeyed(shared.commands, stored), PeerStage(shared.rules, shared.load)
        self._watermark, self._rewrites = watermark, upgrade_groups(stored, shared.rules)
        self._stage.restore(stored)
        self._published, self._ticked = published, False
        self._to_adopt: list[Published] | None = None

    async def prepare(self) -> None:
        if self.replays_earlier_release:
            self._to_adopt = await asyncio.to_thread(self._published)

    def __getitem__(self, group: str) -> Mapping[str, Digest]:
        return self._stage.members(group)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage)

    def __len__(self) -> int:
        return len(self._stage)

    def apply(self, record: LogRecord, now: float, quiet: bool) -> None:
        """Take in digests. Their rounds are judged at the next tick."""
        news, sink = read_digest_record(record.value, self._rules), Discard() if quiet else self._outputs
        if isinstance(news, Leave):
            self._stage.leave(news.group, news.sensor, news.forgotten, now, sink)
            self._metrics.forget("similarity", news.sensor)
        else:
            self._stage.apply(news, now, sink)

    def tick(self, now: float, lag_s: float) -> bytes | None:
        """Carry out commands, judge the alerts, and score the groups whose neighbours are due."""
        published, self._to_adopt = self._to_adopt, None
        if self._rules.neighbours == 0 and not self._ticked:
            self._stage.withdraw_scores(self._outputs)
        orders = [] if published is not None else self._obeyed.take()  # Commands come after the adoption.
        for order in orders:
            self._stage.obey(order.command, self._outputs)
        decisions = self._stage.tick(
            now, self._outputs, math.inf if lag_s < CAUGHT_UP_S else self._watermark(), published
        )
        if not self._ticked:
            self._ticked = True
            self._outputs.set_firing(self._stage.firing(), self._stage.firing_tags())
        is_free = self._scoring is None or self._scoring.done()
        if is_free and (rounds := self._stage.due_rounds(now, lag_s)):
            self._scoring = self._spawn(self._score(rounds))
        return msgspec.msgpack.encode((orders, decisions)) if orders or decisions else None

    def redo(self, decision: bytes) -> None:
        orders, decisions = msgspec.msgpack.decode(
            upgrade_decision(decision), type=tuple[list[Order], Decisions | None]
        )
        for order in self._obeyed.note(orders):
            self._stage.obey(order.command, Discard())
        if decisions:
            self._stage.redo(decisions)

    async def _score(self, rounds: list[Round]) -> None:
        """Score off the event loop. What left meanwhile gets no record after its tombstone."""
        while rounds:
            with self._metrics.similarity_seconds.time():
                scored = await asyncio.to_thread(rounds.pop())
            for records in scored:
                await self._outputs.outbox.room()
                if present := self._stage.still_present(records):
                    self._outputs.publish_all(present)

    def flush(self, now: float) -> None:
        self._outputs.count()

    @property
    def unsaved_bytes(self) -> int:
        return self._stage.unsaved_bytes + self._rewrites.size

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        return [*self._rewrites.take(), *self._stage.changes(), *self._obeyed.changes()]

    def close(self) -> None:
        self._stage.close()
        self._outputs.close()
        if self._scoring:
            self._scoring.cancel()
