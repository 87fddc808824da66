"""The density agent: packs of readings to windows, snapshots and digests."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np
from faust.types import StreamT

from densiflow.agents.commands import Commands, Obeyed, Order
from densiflow.agents.forgetting import Cutoff, Cutoffs, SentBefore
from densiflow.agents.outputs import Outputs
from densiflow.models.alerts.commands import Forget
from densiflow.models.density.quadruples import Quadruple
from densiflow.models.lag import CAUGHT_UP_S
from densiflow.models.migrations import upgrade_pack, upgrade_sensors
from densiflow.models.patterns import matching
from densiflow.models.readings import Origin
from densiflow.models.rules import Rules
from densiflow.models.stages.density import DensityStage, SensorBudget, Silences
from densiflow.models.stages.inbox import Inbox
from densiflow.models.stages.reorder import Released
from densiflow.models.stages.route import Due
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.memory import sensors_allowed
from densiflow.runtime.shapes import note_of
from densiflow.runtime.state.contents import Contents, LogRecord
from densiflow.runtime.state.outbox import Outbox
from densiflow.runtime.worker import Worker

_ORPHANED_S = 15.0
"""Readings that have waited for so long, although the fleet is caught up, have no router to release them."""


@dataclass(frozen=True)
class Shared:
    """What a worker's partitions of the table have in common."""

    rules: Rules
    budget: SensorBudget
    commands: Commands
    sent_before: SentBefore
    metrics: Metrics
    watch: RejectionWatch
    beat_s: Callable[[], float]


class _Decision(msgspec.Struct, array_like=True):
    orders: list[Order]
    silences: Silences
    cutoffs: list[Cutoff] = []
    orphans: list[Due] = []
    """Readings that were counted before the rest of this, at `released_at`."""
    released_at: float = 0.0


def add_density_agent(worker: Worker, commands: Commands) -> None:
    rules, topics, metrics = worker.rules, worker.topics, worker.metrics
    budget, sent_before = SensorBudget(rules.max_sensors), SentBefore(worker.source_ends_at)
    shared = Shared(rules, budget, commands, sent_before, metrics, worker.window_watch, worker.beat.seconds)
    worker.timer(0.5, sent_before.look_up)

    def open_windows(number: int, outbox: Outbox, stored: dict[bytes, bytes]) -> SensorWindows:
        return SensorWindows(shared, Outputs(topics, metrics, number, outbox), stored)

    def share_budget(owned: int) -> None:
        budget.limit = sensors_allowed(rules, owned, topics.partitions)

    windows = worker.table("density", open_windows)
    metrics.sensors.set_function(lambda: len(windows))
    worker.on_assignment = share_budget

    @worker.app.agent(worker.app.batch_topic([windows.log_topic]))
    async def density(packs: StreamT[Batch]) -> None:
        await windows.apply_log(packs, worker.turns.hurry)


class SensorWindows(Contents[list[Quadruple]]):
    """One partition of the density table: a sensor's name gives the quadruples of its sub-windows."""

    def __init__(self, shared: Shared, outputs: Outputs, stored: dict[bytes, bytes]) -> None:
        self._shared, self._metrics, self._outputs = shared, shared.metrics, outputs
        self._obeyed, self._cutoffs = Obeyed(shared.commands, stored), Cutoffs(stored)
        self._inbox, self._rewrites = Inbox(stored), upgrade_sensors(stored)
        self._waiting_since: dict[tuple[Origin, int], float] = {}
        self._stage = DensityStage(shared.rules, shared.budget)
        self._stage.restore(stored)

    def __getitem__(self, sensor: str) -> list[Quadruple]:
        return self._stage.quadruples(sensor)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage)

    def __len__(self) -> int:
        return len(self._stage)

    def apply(self, record: LogRecord, now: float, quiet: bool) -> None:
        """Drop a pack's repeats, and count what is due. A round that closes gives a snapshot and a digest."""
        delivery = self._inbox.receive(upgrade_pack(record.value), len(self), self._cutoffs.without_forgotten)
        # Times are judged by the clock of their routing, which is the same when the log is applied again.
        self._count(delivery.released, now, record.timestamp / 1000, quiet)
        if not quiet:
            if delivery.repeats:
                self._metrics.duplicates.inc(delivery.repeats)
            for rejection in delivery.rejected:
                self._outputs.publish(rejection)

    def _count(self, released: Released | None, now: float, wall_s: float, quiet: bool) -> None:
        if released is None:
            return
        (readings, origins, vouched), outputs = released, self._outputs
        rejected_before = outputs.published["rejected"]
        with self._timing_snapshots():
            self._stage.apply(
                readings, origins, now, outputs, quiet, wall_s=wall_s, vouched=vouched, flush=False
            )
        if not quiet:
            refused = outputs.published["rejected"] - rejected_before
            accepted = max(0, len(readings) - int(np.count_nonzero(~np.isfinite(readings.value))) - refused)
            self._shared.watch.count(accepted, refused, outputs.last_rejection if refused else None)
            self._metrics.readings.inc(accepted)

    def _orphans(self, now: float, caught_up: bool) -> list[Due]:
        """Their topic may have been deleted."""
        since = self._waiting_since = {
            first: self._waiting_since.get(first, now) for first in self._inbox.waiting.oldest()
        }
        return [Due(origin) for (origin, _), at in since.items() if caught_up and now - at >= _ORPHANED_S]

    def tick(self, now: float, lag_s: float) -> bytes | None:
        """Publish what waits or has moved, mark silent sensors stale, and forget those that are due."""
        sent_before, forgotten, cutoffs = self._shared.sent_before, list[str](), list[Cutoff]()
        orphans = self._orphans(now, caught_up := lag_s < CAUGHT_UP_S)
        self._count(self._inbox.waiting.release(orphans), now, now, quiet=False)
        for order in (orders := self._obeyed.take(sent_before.is_known)):
            if isinstance(order.command, Forget):
                names = list(matching(order.command.pattern, self._stage))
                self._stage.forget(names, now, self._outputs)
                forgotten += names
                cutoffs.append(Cutoff(order.command.pattern, sent_before.ends(order), now))
        self._cut_off(cutoffs)
        if caught_up:
            self._cutoffs.expire(now)
        with self._timing_snapshots():
            stale, old = self._stage.tick(now, self._outputs, lag_s=lag_s, tick_s=self._shared.beat_s())
        decision = _Decision(orders, (stale, forgotten + old), cutoffs, orphans, now)
        return msgspec.msgpack.encode(decision) if orders or stale or old or orphans else None

    def _cut_off(self, cutoffs: list[Cutoff]) -> None:
        if cutoffs:
            self._cutoffs.standing += cutoffs
            self._inbox.waiting.keep_only(self._cutoffs.without_forgotten)

    @property
    def needs_tick(self) -> bool:
        """A reading that was sent after a `forget` must not be counted before it."""
        return self._obeyed.has_unread

    def redo(self, decision: bytes) -> None:
        made = msgspec.msgpack.decode(decision, type=_Decision)
        self._count(self._inbox.waiting.release(made.orphans), made.released_at, made.released_at, quiet=True)
        self._obeyed.note(made.orders)
        self._cut_off(made.cutoffs)
        self._stage.redo(made.silences)

    def flush(self, now: float) -> None:
        self._stage.flush(now, self._outputs)
        self._outputs.count()

    @property
    def unsaved_bytes(self) -> int:
        return self._stage.unsaved_bytes + self._inbox.unsaved_bytes + self._rewrites.size

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        yield from self._rewrites.take()
        yield from self._stage.changes()
        yield from self._obeyed.changes()
        yield from self._cutoffs.changes()
        yield from self._inbox.changes()

    @property
    def needs_checkpoint(self) -> bool:
        return self._stage.needs_checkpoint

    def note(self) -> str:
        return note_of(self._stage.profiles(), self._shared.rules)

    def close(self) -> None:
        self._stage.close()
        self._outputs.close()

    @contextmanager
    def _timing_snapshots(self) -> Iterator[None]:
        before, began = self._outputs.published["density"], time.perf_counter()
        yield
        if self._outputs.published["density"] > before:
            self._metrics.snapshot_seconds.observe(time.perf_counter() - began)
