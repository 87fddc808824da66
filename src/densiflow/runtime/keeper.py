"""The life of one table partition on its owner: fence, recover, then commit until it is lost."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from faust.types import TP, TableT

from densiflow.errors import DensiflowError
from densiflow.runtime.changelog import FencedWriter, LostPartitionError, read_changelog
from densiflow.runtime.consumer import BatchConsumer
from densiflow.runtime.health import Health
from densiflow.runtime.shard import Context, Shard
from densiflow.runtime.topics import describe

log = logging.getLogger(__name__)

COMMIT_EVERY_S = 0.25
_POLL_S = 0.05
_STABLE_S = 60.0

OpenShard = Callable[[Context, int, str, dict[bytes, bytes]], Shard]


class _GapError(LostPartitionError):
    """The log does not reach back to the shard's position."""


@dataclass(frozen=True)
class Keeper:
    """Keeps the owned partitions of one Faust table. `table[partition]` exists while that one is open."""

    table: TableT[int, Shard]
    open_shard: OpenShard
    context: Context
    consumer: BatchConsumer
    admin: AdminClient
    client_config: dict[str, Any]
    health: Health
    checkpoint_s: float
    caught_up: Callable[[], bool]
    stopping: asyncio.Event

    async def keep(self, partition: TP) -> None:
        """Run until cancelled, or until `stopping` and a last checkpoint."""
        work = f"{self.table.name} partition {partition.partition}"
        failures = gaps = 0
        try:
            while not self.stopping.is_set():
                self.health.expect(work)
                began = time.monotonic()
                try:
                    if await self.consumer.still_owns(partition):
                        await self._own(partition, work)
                        continue
                except LostPartitionError as error:
                    if time.monotonic() - began > _STABLE_S:
                        failures = gaps = 0
                    failures, gaps = failures + 1, gaps + isinstance(error, _GapError)
                    # One gap may only mean that another owner has purged the log since this one loaded.
                    if gaps > 2:
                        raise self._state_lost(error) from None
                    self.context.metrics.fenced.inc(error.fenced)
                    log.warning("%s: %s; it will be restored from its changelog", work, error)
                await asyncio.sleep(COMMIT_EVERY_S * 2 ** min(failures, 4))
        finally:
            for step in (work, f"output of {work}", f"checkpoint of {work}"):
                self.health.finish(step)

    async def _own(self, partition: TP, work: str) -> None:
        # The order matters. Fence first, so that the changelog cannot change after it is read. Then confirm
        # ownership, so that a worker that was frozen before it fenced writes nothing. After that, a freeze is
        # harmless: the next owner's fence makes the broker refuse this writer.
        began = time.monotonic()
        topics, number = self.context.topics, partition.partition
        name = f"{topics.app}-{self.table.name}-{number}"
        writer = await asyncio.to_thread(FencedWriter, self.client_config, name)
        if not await self.consumer.still_owns(partition):
            return
        shard = await self._load(partition, work)
        self.table.data[number] = shard
        self.consumer.cursors[partition] = shard.cursor
        try:
            while not shard.recovered and not self.stopping.is_set():
                position = shard.cursor.position
                await asyncio.sleep(_POLL_S)
                if shard.cursor.position != position:
                    self.health.advance(work)
                if shard.outbox.full or shard.cursor.in_gap:
                    await self._commit(shard, writer, work, checkpoint=shard.urgent)
            self.health.finish(work)
            self.context.metrics.recovery_seconds.observe(time.monotonic() - began)
            await self._commit_until_stopped(shard, writer, work)
        finally:
            del self.table.data[number]
            del self.consumer.cursors[partition]
            shard.close()

    async def _load(self, partition: TP, work: str) -> Shard:
        try:
            found = await asyncio.to_thread(describe, self.admin, [partition.topic])
            log_id = str(found[partition.topic].topic_id)
        except (KafkaException, KeyError) as error:
            raise LostPartitionError(f"cannot describe {partition.topic} ({error})") from None
        changelog = self.context.topics.changelog(self.table.name)
        stored = await asyncio.to_thread(
            read_changelog,
            self.client_config,
            changelog,
            partition.partition,
            lambda: self.health.advance(work),
        )
        return self.open_shard(self.context, partition.partition, log_id, stored)

    async def _commit_until_stopped(self, shard: Shard, writer: FencedWriter, work: str) -> None:
        # The first checkpoint comes at a random moment, so that a worker's partitions take turns.
        checkpoint_at = time.monotonic() + self.checkpoint_s * random.uniform(0.5, 1)
        while not self.stopping.is_set():
            shard.tick(time.time(), self.caught_up() and shard.cursor.at_end)
            checkpoint = shard.urgent or time.monotonic() >= checkpoint_at
            await self._commit(shard, writer, work, checkpoint=checkpoint)
            if checkpoint:
                checkpoint_at = time.monotonic() + self.checkpoint_s
            if not shard.outbox.full:
                await asyncio.sleep(COMMIT_EVERY_S)
        await self._commit(shard, writer, work, checkpoint=True)

    async def _commit(self, shard: Shard, writer: FencedWriter, work: str, *, checkpoint: bool) -> None:
        if shard.cursor.in_gap:
            raise _GapError(f"{shard.cursor.partition.topic} has no offset {shard.cursor.position}")
        began = time.monotonic()
        if writes := shard.transaction(checkpoint):
            step = f"{'checkpoint' if checkpoint else 'output'} of {work}"
            self.health.expect(step)
            await asyncio.to_thread(writer.commit, writes)
            self.health.finish(f"output of {work}")
            if checkpoint:
                self.context.metrics.checkpoint_seconds.observe(time.monotonic() - began)
                self._purge(shard.cursor.partition, shard.checkpoint_position)
        if checkpoint:
            self.health.finish(f"checkpoint of {work}")

    def _state_lost(self, error: LostPartitionError) -> DensiflowError:
        changelog = self.context.topics.changelog(self.table.name)
        return DensiflowError(
            f"{error}, so either its records or {changelog} were deleted. Start afresh under a new --app, or "
            f"delete {self.context.topics.log(self.table.name)} to go on without what was lost"
        )

    def _purge(self, partition: TP, before: int) -> None:
        def report(answer: Any) -> None:
            if error := answer.exception():
                log.warning("cannot purge %s, which grows until this works: %s", partition.topic, error)

        for answer in self.admin.delete_records([TopicPartition(*partition, before)]).values():
            answer.add_done_callback(report)
