"""The mutes that operators have sent, as the commands topic has them."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from densiflow.config.settings import Settings
from densiflow.kafka.clients import client_config, groupless_consumer, is_end
from densiflow.kafka.topics import Topics
from densiflow.models.alerts.commands import Mute, read_command

_log = logging.getLogger(__name__)


class SentMutes:
    """One thread may add commands while others ask."""

    def __init__(self) -> None:
        self._sent: list[Mute] = []

    def add(self, value: bytes | None) -> None:
        """Any record of the commands topic, in their order."""
        with suppress(ValueError):
            if isinstance(mute := read_command(value or b""), Mute):
                if mute.until > mute.start:
                    self._sent += [mute] * (mute.until > time.time())
                else:
                    self._sent = [one for one in self._sent if one.pattern != mute.pattern]

    def in_force(self) -> list[Mute]:
        """The first to end comes first."""
        now = time.time()
        return sorted((one for one in self._sent if one.until > now), key=lambda one: one.until)

    def follow(self, settings: Settings, going_on: Callable[[], bool]) -> None:
        """From the start, with a client of its own: the page must work without the right to read commands."""
        topic, self._sent, warned = Topics(settings.app).commands(), [], False
        with closing(groupless_consumer(client_config(settings))) as consumer:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            while going_on():
                for message in consumer.consume(10_000, 0.2):
                    if not (error := message.error()):
                        self.add(message.value())
                    elif not (is_end(message) or warned):
                        _log.warning("cannot read %s, so mutes are not shown: %s", topic, error.str())
                        warned = True
