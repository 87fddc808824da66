"""The density agent: packs of readings to windows, snapshots and digests."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec
from faust.types import StreamT

from densiflow.agents.commands import Commands, Obeyed, Order
from densiflow.agents.outputs import Outputs
from densiflow.models.alerts.commands import Forget
from densiflow.models.density.quadruples import Quadruple
from densiflow.models.patterns import matching
from densiflow.models.rules import Rules
from densiflow.models.stages.density import DensityStage, SensorBudget, Silences
from densiflow.models.stages.route import OffsetGuard
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.memory import sensors_allowed
from densiflow.runtime.shapes import note_of
from densiflow.runtime.state.contents import Contents, LogRecord
from densiflow.runtime.state.outbox import Outbox
from densiflow.runtime.worker import Worker

GUARD_KEY = b"\0guard"


def add_density_agent(worker: Worker, commands: Commands) -> None:
    rules, topics, metrics = worker.rules, worker.topics, worker.metrics
    budget = SensorBudget(rules.max_sensors)

    def open_windows(number: int, outbox: Outbox, stored: dict[bytes, bytes]) -> SensorWindows:
        outputs = Outputs(topics, metrics, number, outbox)
        return SensorWindows(
            rules, budget, commands, metrics, worker.window_watch, worker.beat.seconds, outputs, stored
        )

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

    def __init__(
        self, rules: Rules, budget: SensorBudget, commands: Commands, metrics: Metrics, watch: RejectionWatch,
        beat_s: Callable[[], float], outputs: Outputs, stored: dict[bytes, bytes],
    ) -> None:  # fmt: skip
        self._rules, self._metrics, self._watch, self._outputs = rules, metrics, watch, outputs
        self._beat_s, self._obeyed = beat_s, Obeyed(commands, stored)
        self._guard = OffsetGuard(stored.pop(GUARD_KEY, None))
        self._stored_guard = self._guard.encode()
        self._stage = DensityStage(rules, budget)
        self._stage.restore(stored)

    def __getitem__(self, sensor: str) -> list[Quadruple]:
        return self._stage.quadruples(sensor)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage)

    def __len__(self) -> int:
        return len(self._stage)

    def apply(self, record: LogRecord, now: float, quiet: bool) -> None:
        """Drop a pack's repeats and count the rest. A round that closes gives a snapshot and a digest."""
        admitted, outputs = self._guard.admit(record.value, len(self._stage)), self._outputs
        rejected_before = outputs.published["rejected"]
        if len(admitted.readings):
            # Times are judged by the clock of their routing, which is the same when the log is applied again.
            routed_s = record.timestamp / 1000
            with self._timing_snapshots():
                self._stage.apply(
                    admitted.readings, admitted.origin, now, outputs, quiet, wall_s=routed_s, flush=False
                )
        if quiet:
            return
        refused = outputs.published["rejected"] - rejected_before
        accepted = max(0, len(admitted.readings) - refused)
        self._watch.count(accepted, refused, outputs.last_rejection if refused else None)
        self._metrics.readings.inc(accepted)
        if admitted.repeats:
            self._metrics.duplicates.inc(admitted.repeats)
        for rejection in admitted.rejected:
            outputs.publish(rejection)

    def tick(self, now: float, caught_up: bool) -> bytes | None:
        """Publish what waits or has moved, mark silent sensors stale, and forget those that are due."""
        orders, forgotten = self._obeyed.take(), []
        for command in (order.command for order in orders if isinstance(order.command, Forget)):
            names = list(matching(command.pattern, self._stage))
            self._stage.forget(names, now, self._outputs)
            forgotten += names
        with self._timing_snapshots():
            stale, old = self._stage.tick(now, self._outputs, caught_up, self._beat_s())
        return msgspec.msgpack.encode((orders, (stale, forgotten + old))) if orders or stale or old else None

    def redo(self, decision: bytes) -> None:
        orders, silences = msgspec.msgpack.decode(decision, type=tuple[list[Order], Silences])
        self._obeyed.note(orders)
        self._stage.redo(silences)

    def flush(self, now: float) -> None:
        self._stage.flush(now, self._outputs)
        self._outputs.count()

    @property
    def unsaved_bytes(self) -> int:
        return self._stage.unsaved_bytes

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        yield from self._stage.changes()
        yield from self._obeyed.changes()
        if (guard := self._guard.encode()) != self._stored_guard:
            self._stored_guard = guard
            yield GUARD_KEY, guard

    @property
    def needs_checkpoint(self) -> bool:
        return self._stage.needs_checkpoint

    def note(self) -> str:
        return note_of(self._stage.profiles(), self._rules)

    def close(self) -> None:
        self._stage.close()
        self._outputs.close()

    @contextmanager
    def _timing_snapshots(self) -> Iterator[None]:
        before, began = self._outputs.published["density"], time.perf_counter()
        yield
        if self._outputs.published["density"] > before:
            self._metrics.snapshot_seconds.observe(time.perf_counter() - began)
