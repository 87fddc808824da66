"""The agents' table: a Faust table that is read by key, and backed by a fenced changelog."""

from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from typing import Any, NoReturn

import faust

from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.client.group import Lease
from densiflow.runtime.state.checkpoints import LoadedPartition
from densiflow.runtime.state.contents import OpenContents, V
from densiflow.runtime.state.partition import PartitionState, TableContext, TablePartition


class ChangelogTable(faust.Table[str, V]):
    """`table[key]` is the present value, if this worker has loaded the key's partition.

    It changes only by applying `log_topic`, which is partitioned as the table is, and by its timer, which
    runs at every turn. Making one registers it with the app.
    """

    def __init__(
        self, app: faust.App, name: str, context: TableContext, open_contents: OpenContents[V]
    ) -> None:
        super().__init__(app, name=name, partitions=context.topics.partitions)
        self.log_topic = context.topics.log(name)
        self.held: dict[int, TablePartition[V]] = {}
        self._context, self._open_contents = context, open_contents
        app.tables.add(self)

    @property
    def data(self) -> Any:  # type: ignore[override]
        """In place of Faust's store."""
        return _ByKey(self)

    def loaded(self) -> list[LoadedPartition[V]]:
        """Safe to call from any thread."""
        return list(filter(None, [partition.loaded for partition in self.held.copy().values()]))

    def holder(self, key: str) -> LoadedPartition[V] | None:
        partition = self.held.get(self._context.topics.partition_of(key))
        return partition.loaded if partition else None

    async def keep(self, lease: Lease) -> None:
        """Hold a partition until cancelled."""
        self.held[lease.number] = TablePartition(self.name, lease, self._open_contents, self._context)
        try:
            await self.held[lease.number].keep()
        finally:
            del self.held[lease.number]

    async def apply_log(self, batches: AsyncIterable[Batch], hurry: Callable[[bool], None]) -> None:
        """The body of the table's agent. `hurry` hears of new records, and whether they are urgent."""
        async for batch in batches:
            with batch:
                partition = self.held.get(batch.cursor.partition.partition)
                if partition and (loaded := partition.loaded) and loaded.cursor is batch.cursor:
                    self._apply(partition, loaded, batch, hurry)
                partition = loaded = None  # A lost partition's memory must not wait for the next batch.

    def on_key_set(self, key: str, value: V) -> NoReturn:
        self.on_key_del(key)

    def on_key_del(self, key: str) -> NoReturn:
        """Faust would write to the changelog here, outside the fence."""
        raise TypeError(f"the table {self.name} changes only through {self.log_topic}")

    def _apply(
        self,
        partition: TablePartition[V],
        loaded: LoadedPartition[V],
        batch: Batch,
        hurry: Callable[[bool], None],
    ) -> None:
        has_records, replaying = bool(batch.messages), partition.state is PartitionState.REPLAYING
        loaded.apply(batch, self._context.clock.time())
        if replaying:
            self._context.health.advance(partition.name)
        if has_records or replaying:
            hurry(loaded.outbox.full or (replaying and loaded.replayed))


class _ByKey(Mapping[str, V]):
    """The loaded partitions of a table as one mapping."""

    def __init__(self, table: ChangelogTable[V]) -> None:
        self._table = table

    def __getitem__(self, key: str) -> V:
        if loaded := self._table.holder(key):
            return loaded.contents[key]
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for loaded in self._table.loaded() for key in loaded.contents)

    def __len__(self) -> int:
        return sum(len(loaded.contents) for loaded in self._table.loaded())
