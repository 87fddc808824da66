"""Operators' commands. Every worker reads them all, and every table partition carries out each one once."""

import logging
from collections.abc import Callable, Iterator, Sequence

import msgspec
from confluent_kafka import Message

from densiflow.kafka.firing import LISTED_KEY
from densiflow.kafka.messages import record_of
from densiflow.models.alerts.commands import Command, read_command
from densiflow.runtime.bare_names import BARE_QUANTITY_KEY

log = logging.getLogger(__name__)

OBEYED_KEY = b"\0obeyed"


class Order(msgspec.Struct, array_like=True):
    offset: int
    timestamp: int
    command: Command


class Commands:
    def __init__(self) -> None:
        self.orders: list[Order] = []

    def add(self, messages: Sequence[Message]) -> None:
        for message in map(record_of, messages):
            if message.key in (BARE_QUANTITY_KEY, LISTED_KEY):
                continue
            try:
                command = read_command(message.value or b"")
            except ValueError as error:
                log.warning("passing over offset %d of the commands topic: %s", message.offset, error)
            else:
                self.orders.append(Order(message.offset, message.timestamp or 0, command))


class Obeyed:
    """One partition's place among the commands. Timestamps tell the new ones if the topic is made again."""

    def __init__(self, commands: Commands, stored: dict[bytes, bytes]) -> None:
        self._commands, self._read = commands, 0
        self._stored = stored.pop(OBEYED_KEY, msgspec.msgpack.encode((-1, -1)))
        self._offset, self._timestamp = msgspec.msgpack.decode(self._stored, type=tuple[int, int])

    @property
    def has_unread(self) -> bool:
        return self._read < len(self._commands.orders)

    def take(self, is_ready: Callable[[Order], bool] = lambda _: True) -> list[Order]:
        """Those that are new, once all are ready. The caller must carry them out and journal them."""
        unread = self._commands.orders[self._read :]
        new = [one for one in unread if one.offset > self._offset or one.timestamp > self._timestamp]
        if sum(map(is_ready, new)) < len(new):
            return []
        self._read += len(unread)
        return self.note(new)

    def note(self, orders: list[Order]) -> list[Order]:
        for order in orders:
            self._offset, self._timestamp = order.offset, max(self._timestamp, order.timestamp)
        return orders

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        if (place := msgspec.msgpack.encode((self._offset, self._timestamp))) != self._stored:
            self._stored = place
            yield OBEYED_KEY, place
