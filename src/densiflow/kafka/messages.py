"""confluent-kafka's messages, as the decoders take them."""

from collections.abc import Sequence
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
from confluent_kafka import Message

from densiflow.formats.codecs.batch import MessageBatch
from densiflow.formats.fields.columns import Column, packed
from densiflow.formats.fields.paths import Record
from densiflow.models.arrays import Ints
from densiflow.models.readings import Origin

_read_headers = methodcaller("headers")


def record_of(message: Message) -> Record:
    fields = message.value(), message.key(), message.offset() or 0, message.timestamp()[1]
    return Record(*fields, _headers(message))


def offsets_of(messages: Sequence[Message]) -> Ints:
    return packed(list(map(Message.offset, messages)), np.int64)


class FetchedBatch(MessageBatch):
    """Reads whole columns from the client's messages. A Record for each would cost a third of decoding it."""

    def __init__(self, origin: Origin, fetched: Sequence[Message], offsets: Ints, now: float) -> None:
        super().__init__(origin, _Records(fetched), now)
        self._fetched, self._offsets = fetched, offsets

    def values(self) -> list[bytes | None]:
        return list(map(Message.value, self._fetched))

    def offsets(self) -> Ints:
        return self._offsets

    def timestamps(self) -> Ints:
        return packed(list(map(itemgetter(1), map(Message.timestamp, self._fetched))), np.int64)

    def keys(self) -> Column:
        return Column(list(map(Message.key, self._fetched)))

    def header(self, name: str) -> list[bytes | None]:
        return [dict(headers).get(name) if headers else None for headers in map(_headers, self._fetched)]


class _Records(Sequence[Record]):
    def __init__(self, fetched: Sequence[Message]) -> None:
        self._fetched = fetched

    def __len__(self) -> int:
        return len(self._fetched)

    def __getitem__(self, at: Any) -> Any:
        return _Records(self._fetched[at]) if isinstance(at, slice) else record_of(self._fetched[at])


def _headers(message: Message) -> list[tuple[str, bytes | None]]:
    """None of them if a name is not UTF-8: the client then keeps a broken list, which must not be read."""
    try:
        return _read_headers(message) or []
    except SystemError:
        message.set_headers([])
        return []
