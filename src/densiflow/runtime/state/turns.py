"""A worker's turn: every partition's timer runs, and then all their output is committed in one transaction.

A small checkpoint goes with the output. A large one has a transaction of its own, so that only its own
partition waits for it, and they are written one at a time, since each is in memory until it is written.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from densiflow.runtime.client.cursor import Cursor
from densiflow.runtime.client.transactions import CommitError, Part, Write
from densiflow.runtime.state.checkpoints import LoadedPartition
from densiflow.runtime.state.cluster import Committer, LostPartitionError
from densiflow.runtime.state.partition import PartitionState, TableContext, TablePartition


@dataclass
class _Share:
    """A partition's share in a transaction."""

    partition: TablePartition[Any]
    loaded: LoadedPartition[Any]
    writes: list[Write]
    checkpoint: bool = False

    @property
    def work(self) -> str:
        return f"{'checkpoint' if self.checkpoint else 'output'} of {self.partition.name}"


class Turns:
    """A transaction costs much the same whatever it holds, so there is about one a beat."""

    def __init__(
        self, context: TableContext, partitions: Callable[[], Iterable[TablePartition[Any]]],
        output: Committer, checkpoints: Committer,
        beat_s: Callable[[], float], lag_s: Callable[[Cursor], float],
    ) -> None:  # fmt: skip
        self._context, self._clock, self._partitions = context, context.clock, partitions
        self._output, self._checkpoints, self._beat_s, self._lag_s = output, checkpoints, beat_s, lag_s
        self._saving: asyncio.Task[None] | None = None
        self._woken, self._has_news, self._urgent, self._closing = asyncio.Event(), False, False, False
        self.on_checkpoint: Callable[[], None] = lambda: None

    def hurry(self, urgent: bool) -> None:
        """There are new readings. The next turn comes half a beat after the last or, if urgent, at once."""
        self._has_news, self._urgent = True, self._urgent or urgent
        self._woken.set()

    def hurry_if(self, urgent: bool) -> None:
        """There are new records that can wait for the next beat, unless they are urgent."""
        if urgent:
            self.hurry(urgent)

    def close(self) -> None:
        self._closing = True
        self.hurry(urgent=True)

    async def run(self) -> None:
        """Until `close`, and the last checkpoints."""
        while not self._closing:
            began = self._clock.monotonic()
            await self._turn()
            await self._rest(began)
        if self._saving:
            await self._saving
        for partition in list(self._partitions()):
            partition.checkpoint_at = 0.0
        while any(partition.loaded and not partition.checkpoint_at for partition in self._partitions()):
            await self._turn()
            if self._saving:
                await self._saving

    async def _rest(self, began: float) -> None:
        await asyncio.sleep(0)  # A turn with nothing to write never waits, however long it takes.
        while not self._urgent:
            rest_s = self._beat_s() / 2 if self._has_news else self._beat_s()
            if (left_s := began + rest_s - self._clock.monotonic()) <= 0:
                break
            self._woken.clear()
            await self._clock.wait(self._woken, left_s)
        self._has_news = self._urgent = False

    async def _turn(self) -> None:
        if self._saving and self._saving.done():
            self._saving.result()
            self._saving = None
        shares, large = list[_Share](), None
        for partition in list(self._partitions()):
            partition.review()
            if not (loaded := partition.loaded) or loaded.saving:
                continue
            if partition.state is PartitionState.LIVE and not self._closing:
                loaded.tick(self._clock.time(), self._lag_s(loaded.cursor))
            shares.append(share := _Share(partition, loaded, loaded.take_output()))
            self._postpone_if_early(partition, loaded)
            is_due = self._clock.monotonic() >= partition.checkpoint_at
            if loaded.contents.needs_checkpoint or (is_due and not loaded.is_large):
                self._add_checkpoint(share)
            elif is_due and not (large or self._saving):
                large, loaded.saving = _Share(partition, loaded, []), True
        await self._commit(self._output, shares)
        if large and large.partition.loaded is large.loaded:
            self._saving = asyncio.create_task(self._save(large))

    def _postpone_if_early(self, partition: TablePartition[Any], loaded: LoadedPartition[Any]) -> None:
        """Weighing a state reads every sensor, so one that can wait is left for another interval."""
        now = self._clock.monotonic()
        if now >= partition.checkpoint_at and not (self._closing or loaded.worth_checkpoint):
            partition.checkpoint_at = now + self._context.checkpoint_s

    def _add_checkpoint(self, share: _Share) -> None:
        writes = share.loaded.take_checkpoint()
        share.writes, share.checkpoint = share.writes + writes, True
        share.partition.checkpoint_at = self._clock.monotonic() + self._context.checkpoint_s
        self._context.metrics.checkpoint_bytes.inc(
            sum(len(value or b"") for write in writes for value in write.values)
        )

    async def _save(self, share: _Share) -> None:
        if share.partition.loaded is share.loaded:
            self._add_checkpoint(share)
            await self._commit(self._checkpoints, [share])
            share.loaded.saving = False

    async def _commit(self, writer: Committer, shares: list[_Share]) -> None:
        context, began, parts = self._context, self._clock.monotonic(), dict[Part, _Share]()
        for share in shares:
            if share.writes:
                loaded = share.loaded
                parts[Part(share.partition.lease, loaded.cursor.partition, loaded.position, share.writes)] = (
                    share
                )
                context.health.expect(share.work)
            elif share.checkpoint:
                context.health.finish(share.work)
        try:
            committed = await writer.commit(parts)
        except CommitError as error:
            context.metrics.fenced.inc(error.fenced)
            for share in parts.values():
                if share.partition.loaded is share.loaded:
                    share.partition.lose(LostPartitionError(error))
            return
        for share in map(parts.__getitem__, committed):
            context.health.finish(f"output of {share.partition.name}")
            if share.checkpoint:
                context.health.finish(share.work)
                context.metrics.checkpoint_seconds.observe(self._clock.monotonic() - began)
                context.cluster.purge(share.loaded.cursor.partition, share.loaded.checkpoint_position)
                self.on_checkpoint()
