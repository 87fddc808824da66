"""A table partition's records, held until the worker's next transaction."""

import asyncio
from collections.abc import Sequence

from densiflow.runtime.client.transactions import BY_KEY, Write

FULL_BYTES = 4 << 20
_RECORD_BYTES = 100
"""About what a record takes besides its value."""


class Outbox:
    def __init__(self) -> None:
        self._writes: list[Write] = []
        self._bytes = 0
        self._taken = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._bytes >= FULL_BYTES

    async def room(self) -> None:
        """Wait until it is not full."""
        while self.full:
            self._taken.clear()
            await self._taken.wait()

    def add(self, topic: str, key: str | None, value: bytes | None, partition: int = BY_KEY) -> None:
        self._writes.append(Write(topic, partition, (key,), (value,)))
        self._bytes += len(value or b"") + _RECORD_BYTES

    def extend(self, topic: str, keys: Sequence[str], values: Sequence[bytes]) -> None:
        self._writes.append(Write(topic, BY_KEY, keys, values))
        self._bytes += sum(map(len, values)) + _RECORD_BYTES * len(values)

    def take(self) -> list[Write]:
        writes, self._writes, self._bytes = self._writes, [], 0
        self._taken.set()
        return writes
