"""densiflow's Faust transport: it passes whole batches through Faust's topics to the agents.

Faust's own drivers make an event of every message, acknowledge one that has failed, and cannot fence a
table's last owner. So the app starts only its agents, and this is all that they see of Kafka.
"""

import asyncio
from collections.abc import Iterable
from typing import Any, cast

import faust
from faust.transport import base, conductor
from faust.types import TopicT
from faust.types.tuples import ConsumerMessage
from mode import Service

from densiflow.runtime.client.cursor import Batch

FAUST_LOGGERS = (__name__,)
"""Faust logs under the module of each subclass."""


class _PassThrough(faust.Schema[Any, Any]):
    """Faust's own decoding would build models named inside untrusted JSON."""

    def loads_key(self, app: Any, message: Any, **options: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _Conductor(conductor.Conductor):
    """Finds the channel that an agent reads: one that names the topic, or else one whose pattern matches."""

    def channel_of(self, topic: str) -> TopicT:
        read = [channel for channel in self if isinstance(channel, faust.Topic) and channel.is_iterator]
        named = (channel for channel in read if topic in channel.topics)
        matching = (channel for channel in read if channel.pattern and channel.pattern.fullmatch(topic))
        return next(named, None) or next(matching)


class _Consumer(Service):
    """What Faust's streams and agents ask of a consumer when they acknowledge nothing."""

    def __init__(self, transport: base.Transport, *, beacon: Any, loop: Any, **callbacks: Any) -> None:
        super().__init__(beacon=beacon, loop=loop)
        # The one private name of Faust's that densiflow uses. Its compiled stream reads it as it starts.
        self.unacked = self._unacked_messages = set[Any]()

    def assignment(self) -> set[Any]:
        return set()

    async def on_task_error(self, error: BaseException) -> None:
        await self.crash(error)


class Transport(base.Transport):
    Consumer = cast(Any, _Consumer)
    Conductor = _Conductor


class BatchApp(faust.App):
    """It has no web server, producer or files of its own."""

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = enable_web = enable_sensors = False

    def __init__(self, name: str) -> None:
        super().__init__(
            name,
            env={},  # Faust would read settings from variables with common names, such as APP_VERSION.
            store="memory://",
            web_enabled=False,
            web_bind="127.0.0.1",
            topic_allow_declare=False,
        )
        self.transport = Transport([], self)

    def batch_topic(self, names: Iterable[str] = (), pattern: str | None = None) -> TopicT:
        """A topic whose events are `Batch` objects."""
        return self.topic(*names, pattern=pattern, schema=_PassThrough(), acks=False)

    async def deliver(self, batch: Batch) -> None:
        """Give a batch to its topic's agent. Returns when the agent leaves it, or raises its error."""
        partition, batch.left = batch.cursor.partition, asyncio.Future()
        channel = cast(_Conductor, self.topics).channel_of(partition.topic)
        fields = (*partition, batch.stop - 1, 0.0, 0, None, None, cast(Any, batch), None)
        await channel.put(await channel.decode(ConsumerMessage(*fields, tp=partition, generation_id=0)))
        await batch.left

    async def on_first_start(self) -> None:
        """In place of making folders for tables."""
        self.flow_control.resume()
