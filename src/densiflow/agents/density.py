"""The density agent: packs of readings to windows, snapshots and digests."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from faust.types import StreamT

from densiflow.models.routing import OffsetGuard
from densiflow.models.sensors import DensityStage, SensorBudget
from densiflow.runtime.consumer import Batch
from densiflow.runtime.rejections import RejectionWatch
from densiflow.runtime.shapes import note_of
from densiflow.runtime.shard import Context, Shard
from densiflow.runtime.worker import Worker

GUARD_KEY = b"\0guard"


def add_density_agent(worker: Worker) -> None:
    budget = SensorBudget(worker.context.rules.max_sensors)
    table = worker.table("density", partial(DensityShard, budget, worker.window_watch))
    worker.context.metrics.sensors.set_function(
        lambda: sum(len(shard.stage) for shard in list(table.data.values()))
    )

    @worker.app.agent(worker.app.batch_topic([worker.context.topics.log("density")]))
    async def density(batches: StreamT[Batch]) -> None:
        async for batch in batches:
            with batch:
                if shard := table.get(batch.cursor.partition.partition):
                    shard.apply(batch, time.time())


class DensityShard(Shard):
    stage_name = "density"

    def __init__(
        self, budget: SensorBudget, watch: RejectionWatch,
        context: Context, partition: int, log_id: str, stored: dict[bytes, bytes],
    ) -> None:  # fmt: skip
        super().__init__(context, partition, log_id, stored)
        self._watch = watch
        self._stored_guard = stored.pop(GUARD_KEY, None)
        self._guard = OffsetGuard(self._stored_guard)
        self._stored_guard = self._guard.encode()
        self.stage = DensityStage(context.rules, budget)
        self.stage.restore(stored)

    def apply_record(self, record: Any, now: float, quiet: bool) -> None:
        admitted = self._guard.admit(record.value)
        outbox, metrics = self.outbox, self.context.metrics
        rejected_before, snapshots_before, began = (
            outbox.published["rejected"],
            outbox.published["density"],
            time.perf_counter(),
        )
        if len(admitted.readings):
            # Times are judged by the clock of their routing, which is the same when the log is applied again.
            routed_s = record.timestamp / 1000
            self.stage.apply(admitted.readings, admitted.origin, now, outbox, quiet, wall_s=routed_s)
        if quiet:
            return
        self._time_snapshots(snapshots_before, began)
        refused = outbox.published["rejected"] - rejected_before
        accepted = max(0, len(admitted.readings) - refused)
        self._watch.count(accepted, refused, outbox.last_rejection if refused else None)
        metrics.readings.inc(accepted)
        if admitted.repeats:
            metrics.duplicates.inc(admitted.repeats)
        for rejection in admitted.rejected:
            outbox.publish(rejection)

    def tick(self, now: float, caught_up: bool) -> None:
        snapshots_before, began = self.outbox.published["density"], time.perf_counter()
        self.stage.tick(now, self.outbox, caught_up)
        self._time_snapshots(snapshots_before, began)

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        yield from self.stage.changes()
        if (guard := self._guard.encode()) != self._stored_guard:
            self._stored_guard = guard
            yield GUARD_KEY, guard

    @property
    def urgent(self) -> bool:
        return self.stage.urgent

    def note(self) -> str:
        return note_of(self.stage.profiles(), self.context.rules)

    def close(self) -> None:
        super().close()
        self.stage.close()

    def _time_snapshots(self, snapshots_before: int, began: float) -> None:
        if self.outbox.published["density"] > snapshots_before:
            self.context.metrics.snapshot_seconds.observe(time.perf_counter() - began)
