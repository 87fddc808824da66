"""Sparkplug's births, for a worker: found in every partition of a source, and kept in a compacted topic.

A birth has another key than its data, so another worker may own its partition, and the source may expire it
long before the node sends the next. Each worker that decodes Sparkplug therefore reads the whole source a
second time, for births only. What it finds, and how far it has looked, goes to APP-births.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from faust.types import TP

from densiflow.config.settings import Settings
from densiflow.errors import TemporaryError
from densiflow.formats.codecs.births import HOLD_S, Birth, Births
from densiflow.kafka.topics import Topics
from densiflow.models.readings import Origin
from densiflow.models.rejections import shown
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.fetching import Fetched, Jump, Place, fetch
from densiflow.runtime.driver.key_values import KeyValues
from densiflow.runtime.driver.metadata import Topic
from densiflow.runtime.driver.producing import Producer
from densiflow.runtime.driver.wire import RefusedError, UnavailableError

T = TypeVar("T")

_TIMEOUT_S = 5.0
"""For each request, and for one spell of reading. Other sources wait meanwhile."""
_FETCH_BYTES = 1 << 20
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
    """It is called from the decoding thread, and its requests run on the event loop, among the worker's."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._compression, self._topic = settings.compression, Topics(settings.app).births()
        self._places: dict[TP, Place] = {}
        self._searched: dict[Origin, int] = {}
        self._unsaved: list[_Stored] = []
        self._sizes = OrderedDict[tuple[str, str], int]()
        """Of each device's births, from the one that has been silent longest."""
        self._bytes = 0
        self._noted_s = time.monotonic()
        self._unborn_since: dict[tuple[str, str], float] = {}
        self._held_since: dict[Origin, float] = {}

    def connect(self, brokers: Brokers) -> None:
        """Call it on the event loop, before anything is decoded."""
        self._brokers, self._loop = brokers, asyncio.get_running_loop()
        self._producer = Producer(brokers, self._compression)

    def catch_up(self, origin: Origin) -> None:
        try:
            done = self._read_to_end(self._topic) and self._read_to_end(origin.topic)
            self._save()
        except (RefusedError, TimeoutError) as error:
            reason = str(error) or "Kafka does not answer"
            raise TemporaryError(f"cannot follow the births of {origin.topic}: {reason}") from None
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
            del self._known[silent]
        return True

    def _read_to_end(self, name: str) -> bool:
        """Up to where each partition ends when it is first asked. False if that takes more than one spell."""
        deadline = time.monotonic() + _TIMEOUT_S
        topic = self._topic_now(name)
        unread, ends = {TP(name, number) for number in topic.leaders}, dict[TP, int]()
        for partition in unread - self._places.keys():
            self._places[partition] = Place(self._searched.get(Origin(*partition, topic.id), 0), topic.id)
        while unread and time.monotonic() < deadline:
            places = {partition: self._places[partition] for partition in unread}
            for partition, fetched in self._wait(self._brokers.persist(partial(self._fetch, places))).items():
                for messages, _ in fetched.chunks():
                    for message in messages:
                        self._take(name, message)
                self._places[partition] = Place(fetched.stop, topic.id, fetched.epoch)
                if fetched.jump is Jump.REPLACED and topic != self._topic_now(name):
                    return False
                if not fetched.jump and fetched.stop >= ends.setdefault(partition, fetched.end):
                    unread.remove(partition)
        return not unread

    def _wait(self, request: Awaitable[T]) -> T:
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, _TIMEOUT_S), self._loop).result()

    def _topic_now(self, name: str) -> Topic:
        async def known() -> Topic:
            return self._brokers.topic(name)

        return self._wait(self._brokers.persist(known))

    async def _fetch(self, places: Mapping[TP, Place]) -> dict[TP, Fetched]:
        shares = self._brokers.by_leader(places).items()
        answers = await asyncio.gather(*(fetch(self._brokers, *share, 0, _FETCH_BYTES) for share in shares))
        if not any(answers):
            raise UnavailableError("no broker answers the search for Sparkplug births")
        return {partition: fetched for answer in answers for partition, fetched in answer.items()}

    def _take(self, topic: str, message: Any) -> None:
        if topic == self._topic:
            stored = msgspec.msgpack.decode(message.value, type=_Stored) if message.value else None
            if stored and stored.birth:
                self._keep(stored.origin.topic, stored.birth)
            elif stored:
                self._searched[stored.origin] = stored.offset
        else:
            from densiflow.formats.codecs.sparkplug import birth_in, mqtt_topic

            if birth := birth_in(mqtt_topic(message), message.value, message.timestamp / 1000):
                self.learn(topic, birth)

    def _save(self) -> None:
        """A position follows every birth before it, in one partition, so it is never stored without them."""
        records = list(self._unsaved)
        if noting := time.monotonic() > self._noted_s + _NOTE_EVERY_S:
            for partition, place in self._places.items():
                origin = Origin(*partition, place.topic_id)
                if origin.topic != self._topic and place.offset != self._searched.get(origin, 0):
                    records.append(_Stored(origin, None, place.offset))
        if records:
            self._wait(self._producer.write({TP(self._topic, 0): KeyValues(map(_encoded, records)).spans()}))
        self._unsaved.clear()
        if noting:
            self._noted_s = time.monotonic()


def _size(birth: Birth) -> int:
    names = [*birth.types, *birth.aliases.values()]
    return _BIRTH_BYTES + len(birth.device) + _NAME_BYTES * len(names) + sum(map(len, names))


def _encoded(record: _Stored) -> tuple[bytes, bytes]:
    birth = record.birth
    key = (record.origin, birth and (birth.device, birth.record_s, birth.sent_ms))
    return msgspec.json.encode(key), msgspec.msgpack.encode(record)
