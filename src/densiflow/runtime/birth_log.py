"""Sparkplug's births, for a worker: found in every partition of a source, and kept in a compacted topic.

A birth has another key than its data, so another worker may own its partition, and the source may expire it
long before the node sends the next. Each worker that decodes Sparkplug therefore reads the whole source a
second time, for births only. What it finds, and how far it has looked, goes to APP-births.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from functools import cached_property

import msgspec
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import TemporaryError
from densiflow.formats.codecs.births import HOLD_S, Birth, Births
from densiflow.formats.fields.paths import Record
from densiflow.kafka.clients import client_config, patient_producer, send_now
from densiflow.kafka.messages import record_of
from densiflow.kafka.scanning import Scan
from densiflow.kafka.topics import Topics
from densiflow.models.readings import Origin
from densiflow.models.rejections import shown

log = logging.getLogger(__name__)

_NOTE_EVERY_S = 30.0
_MOST_UNBORN = 100_000
KEPT_BYTES = 256 << 20
_BIRTH_BYTES, _NAME_BYTES = 1000, 125
"""About what each takes in memory, besides its characters."""


class _Stored(msgspec.Struct, array_like=True):
    """A birth or, without one, how far a partition has been searched."""

    origin: Origin
    birth: Birth | None = None
    offset: int = 0


class BirthLog(Births):
    """It is called from the decoding thread, and has clients of its own."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._topic = settings, Topics(settings.app).births()
        self._scans: dict[str, Scan] = {}
        self._searched: dict[Origin, int] = {}
        self._unsaved: list[_Stored] = []
        self._sizes = OrderedDict[tuple[str, str], int]()
        """Of each device's births, from the one that has been silent longest."""
        self._bytes = 0
        self._noted_s = time.monotonic()
        self._unborn_since: dict[tuple[str, str], float] = {}
        self._held_since: dict[Origin, float] = {}

    def catch_up(self, origin: Origin) -> None:
        try:
            done = self._read_to_end(self._topic) and self._read_to_end(origin.topic)
            self._save()
        except KafkaException as error:
            for scan in self._scans.values():
                scan.close()
            raise TemporaryError(
                f"cannot follow the births of {origin.topic}: {error.args[0].str()}"
            ) from None
        if not done:
            raise TemporaryError(f"still searching {origin.topic} for Sparkplug births")

    def wait_for(self, origin: Origin, devices: Collection[str], now: float) -> None:
        """A device is waited for once, and a partition for no longer than the limit at a stretch."""
        if len(self._unborn_since) > _MOST_UNBORN:
            self._unborn_since.clear()
        awaited = [d for d in devices if now < self._unborn_since.setdefault((origin.topic, d), now) + HOLD_S]
        if awaited and now < self._held_since.setdefault(origin, now) + HOLD_S:
            raise TemporaryError(
                f"{origin.topic} has data of {shown(min(awaited))}, whose birth has not come"
            )
        self._held_since.pop(origin, None)

    def learn(self, topic: str, birth: Birth) -> bool:
        if news := self._keep(topic, birth):
            self._unsaved.append(_Stored(Origin(topic), birth))
        return news

    def of(self, topic: str, device: str) -> Sequence[Birth]:
        if births := super().of(topic, device):
            self._sizes.move_to_end((topic, device))
        return births

    def _keep(self, topic: str, birth: Birth) -> bool:
        if not super().learn(topic, birth):
            return False
        device = topic, birth.device
        size = sum(map(_size, self._known[device]))
        self._bytes += size - self._sizes.pop(device, 0)
        self._sizes[device] = size
        while self._bytes > KEPT_BYTES:
            silent, size = self._sizes.popitem(last=False)
            self._bytes -= size
            self.forget(*silent)
        return True

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient(client_config(self._settings))

    @cached_property
    def _producer(self) -> Producer:
        return patient_producer(self._settings)

    def _read_to_end(self, topic: str) -> bool:
        """False if that takes more than one spell, as other sources wait meanwhile."""
        if topic not in self._scans:
            self._scans[topic] = Scan(
                self._settings, self._admin, topic, lambda one: self._searched.get(one, 0)
            )
        for message in self._scans[topic].read():
            self._take(topic, record_of(message))
        return self._scans[topic].at_end

    def _take(self, topic: str, message: Record) -> None:
        if topic == self._topic:
            stored = _read_stored(message)
            if stored and stored.birth:
                self._keep(stored.origin.topic, stored.birth)
            elif stored:
                self._searched[stored.origin] = stored.offset
        else:
            from densiflow.formats.codecs.sparkplug import birth_in, mqtt_topic

            if birth := birth_in(mqtt_topic(message), message.value, (message.timestamp or 0) / 1000):
                self.learn(topic, birth)

    def _save(self) -> None:
        """A position follows every birth before it, in one partition, so it is never stored without them."""
        records = list(self._unsaved)
        if noting := time.monotonic() > self._noted_s + _NOTE_EVERY_S:
            for origin, offset in (
                place for scan in self._scans.values() for place in scan.positions.items()
            ):
                if origin.topic != self._topic and offset != self._searched.get(origin, 0):
                    records.append(_Stored(origin, None, offset))
        if records:
            send_now(self._producer, self._topic, map(_encoded, records))
        self._unsaved.clear()
        if noting:
            self._noted_s = time.monotonic()


def _read_stored(message: Record) -> _Stored | None:
    try:
        return msgspec.msgpack.decode(message.value, type=_Stored) if message.value else None
    except (ValueError, RecursionError) as error:
        log.warning("passing over offset %d of the births topic: %s", message.offset, error)
        return None


def _size(birth: Birth) -> int:
    names = [*birth.types, *birth.aliases.values()]
    return _BIRTH_BYTES + len(birth.device) + _NAME_BYTES * len(names) + sum(map(len, names))


def _encoded(record: _Stored) -> tuple[bytes, bytes]:
    birth = record.birth
    key = (record.origin, birth and (birth.device, birth.record_s, birth.sent_ms))
    return msgspec.json.encode(key), msgspec.msgpack.encode(record)
