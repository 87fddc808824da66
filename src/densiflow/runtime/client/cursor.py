"""A worker's place in one partition, and the batches that wait there for their agent."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import Message
from faust.types import TP

from densiflow.models.arrays import Ints
from densiflow.models.stages.route import NO_EPOCH


def shown(partition: TP) -> str:
    return f"{partition.topic}[{partition.partition}]"


@dataclass(eq=False)
class Batch:
    """Committed messages of one partition and leader epoch, in order: the value of a Faust event.

    One with no messages says that the partition has been read to its end, at `stop`.
    """

    cursor: "Cursor"
    stop: int
    messages: list[Message] = field(default_factory=list)
    offsets: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    epoch: int = NO_EPOCH
    size: int = 0
    """About how many bytes."""
    left: asyncio.Future[None] | None = None
    """Done when the agent leaves `with batch:`."""

    @property
    def start(self) -> int:
        return int(self.offsets[0]) if self.messages else self.stop

    def handled(self, count: int | None = None) -> None:
        """Move the cursor past all the messages, or past the first so many. The rest come again."""
        cursor = self.cursor
        cursor.answered = True
        if count is not None and count < len(self.messages):
            self.messages, self.offsets = self.messages[count:], self.offsets[count:]
            cursor.position, cursor.at_end = self.start, False
            return
        cursor.position, cursor.at_end = self.stop, not self.messages
        if self.messages:
            cursor.epoch = self.epoch
        cursor.waiting.popleft()
        self.messages = []  # Faust keeps the last event of each stream.

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """An error goes to the reader and ends the worker; Faust would restart the agent and carry on."""
        if self.left and not self.left.done():
            if isinstance(error, Exception):
                self.left.set_exception(error)
            else:
                self.left.set_result(None)
        return isinstance(error, Exception)


Deliver = Callable[[Batch], Awaitable[None]]
"""Returns once its receiver has handled as much of the batch as it can for now."""


@dataclass(eq=False)
class Cursor:
    partition: TP
    position: int = 0
    """All before it has been handled. OFFSET_BEGINNING is wherever the partition starts."""
    epoch: int = NO_EPOCH
    """The leader epoch of the last message that was handled."""
    busy: Callable[[], bool] = lambda: False
    """Its receiver's back-pressure."""
    waiting: deque[Batch] = field(default_factory=deque)
    answered: bool = False
    """Until the broker has answered once, the position may prove to lie in a gap."""
    at_end: bool = False
    """Whether the last that was heard was the partition's end."""
    queued: bool = False
    """Whether the last poll left messages in the client, so that its own may only be waiting their turn."""
    in_gap: bool = False
    """The partition has no such position. Only a reader that does not skip gaps says so."""
    closed: bool = False

    @property
    def paused(self) -> bool:
        return self.closed or self.in_gap or self.busy()

    def reached(self, offset: int) -> bool:
        return self.answered and self.position >= offset
