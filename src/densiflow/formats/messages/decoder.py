"""Batches of Kafka messages to readings."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import REGISTRY_FORMATS
from densiflow.config.unused_tables import Tables
from densiflow.formats.codecs.batch import MessageBatch
from densiflow.formats.codecs.births import Births
from densiflow.formats.codecs.parsers import codec_for
from densiflow.formats.fields.columns import within
from densiflow.formats.fields.iso import plain_seconds
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.paths import Message
from densiflow.formats.fields.streams import Naming, StreamTable
from densiflow.formats.fields.times import EARLIEST_S, LATEST_S, TimeReader
from densiflow.formats.messages.documents import Documents, projection, with_originals
from densiflow.formats.messages.mapping import Items, Mapping, Times
from densiflow.models.readings import Decoded, Origin
from densiflow.models.rejections import Refusal

_NAMES, _NAME_BYTES = 4, 4000
"""The most that are remembered for each sensor that a worker may hold."""


class Decoder:
    """Decodes the topics of one set of settings. Not for several threads at once.

    A message's result does not depend on the batch that it comes in.
    """

    def __init__(
        self, settings: Settings, births: Births | None = None, max_sensors: int | None = None
    ) -> None:
        """Without `births`, Sparkplug's aliases are known only from the messages that it is given.

        `max_sensors` stands in for the setting, where memory allows for fewer.
        """
        formats = {source.format for source in settings.active_sources()}
        self.blocking = bool(formats & {*REGISTRY_FORMATS, "sparkplug"})
        """Whether `decode` may wait for the network."""
        self._settings, self._births = settings, births or Births()
        self.used_tables: set[Tables] = set()
        self._registry = None
        if settings.registry_url and {settings.format, *formats} & set(REGISTRY_FORMATS):
            from densiflow.formats.codecs.registry import Registry

            self._registry = Registry(settings)
        self._table = StreamTable()
        self._readers: dict[str, tuple[Documents, Mapping, TimeReader]] = {}
        self._max_sensors = max_sensors or settings.max_sensors

    def decode(self, origin: Origin, messages: Sequence[Message], now: float) -> Decoded:
        return self.decode_batch(MessageBatch(origin, messages, now))

    def decode_batch(self, batch: MessageBatch) -> Decoded:
        """What the messages hold, in their order, which is that of rising offsets.

        Raises only TemporaryError; the same batch can then be tried again.
        """
        origin, messages = batch.origin, batch.messages
        names, size = len(self._table.streams), self._table.bytes + Memo.all_bytes
        if names > _NAMES * self._max_sensors or size > _NAME_BYTES * self._max_sensors:
            self._forget_names()
        documents, mapping, clock = self._readers.get(origin.topic) or self._open(origin.topic)
        out = documents.read(batch, mapping, partial(_times, clock, batch))
        for position, record in with_originals(out, messages) if out.rejected else ():
            record.topic, record.partition = origin.topic, origin.partition
            record.offset = messages[position].offset
        rejected = [record for _, record in out.rejected]
        return Decoded.of(out.readings(self._table.streams, batch.offsets()), rejected, out.empty)

    def _forget_names(self) -> None:
        """This bounds memory where sensors come and go."""
        for _, mapping, _ in self._readers.values():
            mapping.close()
        self._table, self._readers = StreamTable(), {}
        Memo.clear_all()

    def _open(self, topic: str) -> tuple[Documents, Mapping, TimeReader]:
        source = self._settings.source_for_topic(topic)
        codec = codec_for(source.format, projection(self._settings, source), self._registry, self._births)
        mapping = Mapping(source, Naming(self._settings, source, topic, self.used_tables), self._table)
        self._readers[topic] = Documents(source, codec), mapping, TimeReader(source)
        return self._readers[topic]


def _times(clock: TimeReader, batch: MessageBatch, items: Items) -> Times:
    column = items.get(clock.path)
    if column.absent or clock.path == "@record_time":
        return batch.record_s[items.position], {}
    seconds, refusals = column.array(partial(plain_seconds, clock)), {}
    earliest_s = max(EARLIEST_S, clock.trusted_from_s)
    if not within(seconds, earliest_s, LATEST_S):
        unusual = ~((seconds >= earliest_s) & (seconds <= LATEST_S))
        record_s = batch.record_s[items.position]
        untimed = column.gaps(False)
        seconds[untimed], unusual[untimed] = record_s[untimed], False
        for at in np.flatnonzero(unusual).tolist():
            try:
                seconds[at] = clock.read(column[at], float(record_s[at]))
            except Refusal as refusal:
                refusals[at] = refusal.detached()
    return seconds, refusals
