"""The life of one table partition on the worker that holds its lease.

    LOADING ─▶ REPLAYING ─▶ LIVE
       ▲           │          │
       └─ LOST ◀───┴──────────┘

Loading waits for whatever earlier owners can still commit, and nothing is committed without the lease. So a
worker may freeze at any point: it writes nothing after its successor has loaded.
"""

import asyncio
import logging
import math
import random
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic

from faust.types import TP

from densiflow.clock import Clock
from densiflow.errors import DensiflowError
from densiflow.kafka.topics import Topics
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.client.group import Lease
from densiflow.runtime.state.checkpoints import LoadedPartition
from densiflow.runtime.state.cluster import Cluster, LostPartitionError
from densiflow.runtime.state.contents import OpenContents, V

log = logging.getLogger(__name__)

_RETRY_S, _DOUBLINGS = 0.25, 4
_STABLE_S = 60.0
"""A partition that was held for this long starts its count of failures afresh."""
_EXCUSED_GAPS = 2
"""A gap may only mean that another owner has purged the log since this one loaded."""


class PartitionState(Enum):
    LOADING = auto()
    """Reading the checkpoint from the changelog."""
    REPLAYING = auto()
    """Applying the log again, in silence, as far as its output was published."""
    LIVE = auto()
    """Applying the log, running the timer, and committing output and checkpoints."""
    LOST = auto()
    """Holding nothing, because memory might differ from Kafka. It starts again while the lease holds."""


@dataclass(frozen=True)
class TableContext:
    """What the tables of a worker share."""

    topics: Topics
    cluster: Cluster
    clock: Clock
    metrics: Metrics
    health: Health
    checkpoint_s: float


class _GapError(LostPartitionError):
    """The log does not reach back to the checkpoint."""


class TablePartition(Generic[V]):
    """`loaded` is there while the partition is replaying or live. Only this class changes `state`."""

    def __init__(
        self, table: str, lease: Lease, open_contents: OpenContents[V], context: TableContext
    ) -> None:
        self.state, self.lease, self.name = PartitionState.LOADING, lease, f"{table} partition {lease.number}"
        self.loaded: LoadedPartition[V] | None = None
        self.checkpoint_at = math.inf
        self._table, self._open_contents = table, open_contents
        self._context, self._clock, self._health = context, context.clock, context.health
        self._log = TP(context.topics.log(table), lease.number)
        self._changelog = TP(context.topics.changelog(table), lease.number)

    async def keep(self) -> None:
        """Run until cancelled."""
        failures = gaps = 0
        try:
            while True:
                self._health.expect(self.name)
                self._began = self._clock.monotonic()
                try:
                    await self._hold()
                except LostPartitionError as error:
                    if self._clock.monotonic() - self._began > _STABLE_S:
                        failures = gaps = 0
                    failures, gaps = failures + 1, gaps + isinstance(error, _GapError)
                    if gaps > _EXCUSED_GAPS:
                        raise self._missing_records(error) from None
                    log.warning("%s: %s; it will be restored from its changelog", self.name, error)
                await self._clock.sleep(_RETRY_S * 2 ** min(failures, _DOUBLINGS))
        finally:
            for work in (self.name, f"output of {self.name}", f"checkpoint of {self.name}"):
                self._health.finish(work)

    def review(self) -> None:
        """Before each turn: go live once the log has been applied again, or give up if it has a gap."""
        loaded, now = self.loaded, self._clock.monotonic()
        if loaded and loaded.cursor.in_gap:
            self.lose(_GapError(f"{self._log.topic} has no offset {loaded.cursor.position}"))
        elif loaded and loaded.replayed and self.state is PartitionState.REPLAYING:
            self.state = PartitionState.LIVE
            self._health.finish(self.name)
            self._context.metrics.recovery_seconds.observe(now - self._began)
            # The first checkpoint comes at a random moment, so that a worker's partitions take turns.
            self.checkpoint_at = now + self._context.checkpoint_s * random.uniform(0.5, 1)

    def lose(self, error: LostPartitionError) -> None:
        if self.loaded and not self._lost.done():
            self._lost.set_exception(error)
        self._drop()

    async def _hold(self) -> None:
        cluster, topics = self._context.cluster, self._context.topics
        try:
            self.state = PartitionState.LOADING
            log_id = await cluster.topic_id(self._log.topic)
            stored = await cluster.read(self._changelog, lambda: self._health.advance(self.name))
            loaded = LoadedPartition(
                self._table, self.lease.number, log_id, stored, self._open_contents, topics
            )
            del stored
            try:
                await loaded.contents.prepare()
            except BaseException:
                loaded.close()
                raise
            self.loaded = loaded
            del loaded
            self.state, self._lost = PartitionState.REPLAYING, asyncio.Future[None]()
            cluster.open(self.loaded.cursor)
            await self._lost
        finally:
            self._drop()

    def _drop(self) -> None:
        self.state, self.checkpoint_at = PartitionState.LOST, math.inf
        if self.loaded:
            self._context.cluster.close(self.loaded.cursor)
            self.loaded.close()
            self.loaded = None

    def _missing_records(self, error: LostPartitionError) -> DensiflowError:
        return DensiflowError(
            f"{error}, where the checkpoint in {self._changelog.topic} goes on. Records of one of the two "
            "were deleted, or lost by the cluster. The stored state is left as it is: bring back any replica "
            "or backup that has them, or count afresh beside it under a new --app"
        )
