"""Readings to a topic, as the JSON that a worker reads by default."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.formats.fields import published
from densiflow.kafka.admin import create, describe
from densiflow.kafka.clients import client_config
from densiflow.kafka.topics import Topics
from densiflow.models.readings import Decoded, Readings

DELIVERY_TIMEOUT_S = 30
_POLL_EVERY = 1000


class _DefaultMessage(msgspec.Struct, omit_defaults=True, gc=False):
    sensor: str
    value: float | list[float]
    """NaN, which is null in JSON, says that the sensor is idle."""
    time: float
    group: str
    said: str | None = msgspec.field(default=None, name=published.FIELD)


@dataclass(frozen=True)
class Pace:
    """Upper bounds on how fast to send; None is no bound."""

    speed: float | None = None
    """Seconds of event time a second."""
    rate: float | None = None
    """Readings a second."""

    def due_s(self, count: int, event_s: float) -> float:
        """How long after the first reading another may go."""
        return max(count / self.rate if self.rate else 0.0, event_s / self.speed if self.speed else 0.0)


def ensure_source(admin: AdminClient, settings: Settings, topic: str) -> None:
    """Create the topic if it is missing. One partition, the default, keeps the order between sensors too."""
    if topic in Topics(settings.app).reserved():
        raise DensiflowError(f"{topic} is one of this application's own topics; readings cannot go there")
    try:
        if not describe(admin, [topic]):
            create(admin, {topic: {}}, settings.partitions or 1)
    except KafkaException as error:
        raise DensiflowError(f"cannot create the topic {topic}: {error.args[0].str()}") from None


def send(
    batches: Iterable[Decoded],
    settings: Settings,
    topic: str,
    pace: Pace = Pace(),
    stop: threading.Event | None = None,
    progress: Callable[[int], None] = lambda sent: None,
) -> int:
    """Send the batches' readings in order, keyed by sensor, until they end or `stop` is set.

    Returns how many Kafka has acknowledged, less the news. The first failure ends it with a DensiflowError.
    """
    stop = stop or threading.Event()
    failures: list[KafkaError] = []
    producer = _producer(settings, failures.append)
    encode, paced = msgspec.json.Encoder().encode, bool(pace.speed or pace.rate)
    count, idle, start_s, first_s = 0, 0, time.monotonic(), None
    try:
        for message in _messages(batch.supply for batch in batches):
            first_s = message.time if first_s is None else first_s
            wait_s = paced and start_s + pace.due_s(count, message.time - first_s) - time.monotonic()
            if wait_s > 0 or count % _POLL_EVERY == 0:
                progress(count)
                if stop.wait(max(wait_s, 0)):
                    break
                producer.poll(0)
            while not failures:
                try:
                    producer.produce(topic, encode(message), message.sensor)
                    count, idle = count + 1, idle + _is_idle(message.value)
                    break
                except BufferError:
                    producer.poll(0.05)
            if failures:
                break
    except KafkaException as error:
        failures.append(error.args[0])
        count += 1
    waiting = producer.flush(DELIVERY_TIMEOUT_S + 5)
    if failures or waiting:
        raise DensiflowError(
            f"sending to {topic} failed. {count - len(failures) - waiting:,} readings were acknowledged, "
            f"{len(failures) + waiting:,} were not: {failures[0].str() if failures else 'no answer'}"
        )
    progress(count)
    return count - idle


def _is_idle(value: float | list[float]) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _producer(settings: Settings, on_failure: Callable[[KafkaError], None]) -> Producer:
    return Producer(
        {
            **client_config(settings),
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "compression.type": settings.compression,
            "linger.ms": 20,
            "message.timeout.ms": DELIVERY_TIMEOUT_S * 1000,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: on_failure(error),
        }
    )


def _messages(batches: Iterable[Readings]) -> Iterator[_DefaultMessage]:
    said = cache(published.to_text)
    for readings in batches:
        values: list[float | list[float]] = readings.value.tolist()
        if readings.samples is not None:
            parts = np.split(readings.value, np.cumsum(readings.samples)[:-1])
            values = [part.tolist() if len(part) > 1 else part.item() for part in parts]
        for number, value, seconds in zip(
            readings.stream.tolist(), values, readings.time.tolist(), strict=True
        ):
            stream = readings.streams[number]
            yield _DefaultMessage(stream.sensor, value, seconds, stream.group, said(stream, _is_idle(value)))
