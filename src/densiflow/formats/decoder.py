"""Batches of Kafka messages to readings."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import REGISTRY_FORMATS
from densiflow.formats.columns import ColumnReader, Columns, suits
from densiflow.formats.mapping import Collected, MessageReader
from densiflow.formats.parsers import parser_for
from densiflow.formats.paths import Message
from densiflow.formats.streams import Naming, StreamTable
from densiflow.models.arrays import Ints
from densiflow.models.readings import Decoded, Origin, Readings, Stream

_OFFSET = attrgetter("offset")


class Decoder:
    """Decodes the topics of one set of settings. Not for several threads at once.

    A message's result depends on nothing but the message and the settings, whatever batch it comes in.
    """

    def __init__(self, settings: Settings) -> None:
        self.blocking = any(source.format in REGISTRY_FORMATS for source in settings.active_sources())
        """Whether `decode` may wait for the network."""
        self._settings = settings
        self._registry = None
        if self.blocking or (settings.format in REGISTRY_FORMATS and settings.registry_url):
            from densiflow.formats.registry import Registry

            self._registry = Registry(settings)
        self._table = StreamTable()
        self._readers: dict[str, tuple[MessageReader, ColumnReader | None]] = {}
        self._names = 0

    def decode(self, origin: Origin, messages: Sequence[Message], now: float) -> Decoded:
        """What the messages hold, in their order. Raises only TemporaryError: then try the same batch again."""
        # Forgetting all names now and then bounds memory where sensors come and go.
        if max(self._names, len(self._table.streams)) > 4 * self._settings.max_sensors:
            self._table, self._readers, self._names = StreamTable(), {}, 0
        reader, quick = self._readers.get(origin.topic) or self._open(origin.topic)
        self._names -= _remembered(reader, quick)
        try:
            columns = quick.read(messages) if quick else None
            unusual = np.flatnonzero(~columns.good).tolist() if columns else range(len(messages))
            collected = Collected()
            for position in unusual:
                reader.read(origin, messages[position], position, now, collected)
        finally:
            self._names += _remembered(reader, quick)
        readings = _merge(self._table.streams, columns, collected, _offsets(messages))
        return Decoded(readings, collected.rejected, collected.empty)

    def _open(self, topic: str) -> tuple[MessageReader, ColumnReader | None]:
        source = self._settings.source_for_topic(topic)
        naming = Naming(self._settings, source, topic)
        reader = MessageReader(source, naming, parser_for(source.format, self._registry), self._table)
        self._readers[topic] = reader, ColumnReader(reader) if suits(source) else None
        return self._readers[topic]


def _remembered(reader: MessageReader, quick: ColumnReader | None) -> int:
    return len(reader.remembered) + (quick.remembered() if quick else 0)


def _offsets(messages: Sequence[Message]) -> Ints:
    return np.fromiter(map(_OFFSET, messages), np.int64, len(messages))


def _merge(streams: list[Stream], columns: Columns | None, rest: Collected, offsets: Ints) -> Readings:
    """Both readers' readings, in the order of their messages."""
    if columns and columns.stream.shape[1] == 1 and columns.good.all():
        return Readings(streams, columns.stream.ravel(), columns.time, offsets, columns.value.ravel())
    position, stream = np.array(rest.position, np.int64), np.array(rest.stream, np.int64)
    time, value = np.array(rest.time, np.float64), np.array(rest.value, np.float64)
    samples = np.array(rest.samples, np.int64)
    if columns:
        plain = np.flatnonzero(columns.good)
        plain_position = plain.repeat(columns.stream.shape[1])
        before = np.searchsorted(plain_position, position)
        position = np.insert(plain_position, before, position)
        stream = np.insert(columns.stream[plain].ravel(), before, stream)
        time = np.insert(columns.time[plain_position], before, time)
        value = np.insert(columns.value[plain].ravel(), before.repeat(samples), value)
        samples = np.insert(np.ones(len(plain_position), np.int64), before, samples)
    return Readings(
        streams, stream, time, offsets[position], value, samples if len(value) > len(time) else None
    )
