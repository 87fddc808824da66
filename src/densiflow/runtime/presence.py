"""Holding a worker's settings against those of the app's other workers."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
from faust.types import TP

from densiflow.errors import IncompatibleStateError
from densiflow.kafka.roster import PROGRESS_KEY, SILENCE_S, Presence, Roster, presence_of
from densiflow.kafka.topics import Topics
from densiflow.models.window.checkpoint import shape_differences
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.client.reader import Reader
from densiflow.runtime.client.sender import Receipt, Sender

log = logging.getLogger(__name__)


class OwnPresence:
    """Of two workers that would store sensors in different shapes, the one that came second stops."""

    def __init__(
        self, connection: Connection, topics: Topics, sender: Sender, on_progress: Callable[[bytes], None]
    ) -> None:
        self._on_progress = on_progress
        self._clock, self._topic, self._sender = connection.clock, topics.workers(), sender
        self._key, self._own = presence_of(connection.settings)
        self._roster, self._earlier = Roster(), set[bytes]()
        self._registered, self._warned = asyncio.Event(), set[bytes | None]()

    async def register(self, reader: Reader) -> None:
        """Return once no earlier worker with other shapes can be running. If one is, the reader raises."""
        self._send(self._own)
        reader.follow(TP(self._topic, 0), self._hear)
        await self._registered.wait()
        if any(map(self._conflict, self._roster.known().values())):
            await self._clock.sleep(SILENCE_S)
        self._earlier.clear()

    async def renew(self) -> None:
        self._send(self._own)

    async def withdraw(self) -> None:
        await self._sender.wait(self._send(None))

    def _send(self, presence: Presence | None) -> Receipt:
        return self._sender.send(
            self._topic, [(0, msgspec.json.encode(presence) if presence else None)], self._key
        )

    async def _hear(self, batch: Batch) -> None:
        for message in batch.messages:
            if message.key() == PROGRESS_KEY:
                if self._registered.is_set():
                    self._on_progress(message.value() or b"")
                continue
            key, other = message.key(), self._roster.add(message, fresh=self._registered.is_set())
            if key == self._key and not self._registered.is_set():
                self._earlier = set(self._roster.known())
                self._registered.set()
            elif other and self._registered.is_set():
                if key in self._earlier and (conflict := self._conflict(other)):
                    raise IncompatibleStateError(
                        f"{other} is running this app with {conflict}. Use its setting, or stop it first"
                    )
                if key not in self._warned and (names := self._own.differences(other)):
                    self._warned.add(key)
                    log.warning("%s differs from this one in its settings: %s", other, ", ".join(names))
        batch.handled()

    def _conflict(self, other: Presence) -> str:
        """A sensor with no table of its own on one worker has that worker's default shape."""
        own, theirs = self._own.shapes, other.shapes
        pairs = (
            (theirs.get(name, theirs.get("")), own.get(name, own[""])) for name in sorted({*own, *theirs})
        )
        return next((shape_differences(old, new) for old, new in pairs if old and old != new), "")
