"""APP.firing has the record of each alert that is firing now.

It is compacted, and written in the same transactions as APP.alerts, so nobody has to read all of those.
"""

import time
from collections.abc import Iterable
from contextlib import closing, suppress

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import describe, retried, was_written
from densiflow.kafka.clients import BATCHES, client_config, fatal_errors, patient_producer, send_now
from densiflow.kafka.scanning import read_all
from densiflow.kafka.topics import Topics
from densiflow.models.records import AlertRecord

LISTED_KEY = b"firing alerts listed"
"""Of a note in the commands topic: APP.firing also has the alerts that fired under earlier releases."""
_TRANSACTION_S, _LOOK_S = 60.0, 2.0


def firing_key(alert: AlertRecord) -> str:
    return msgspec.json.encode((alert.sensor, alert.group, alert.kind)).decode()


def sensor_of(key: bytes) -> str | None:
    """None if it is no key of an alert."""
    with suppress(ValueError):
        return msgspec.json.decode(key, type=tuple[str, str, str])[0]
    return None


def read_firing(settings: Settings, *, wait: bool = True) -> list[tuple[AlertRecord, bytes]]:
    """Each with its JSON, as `read_all` finds them."""
    messages = read_all(settings, Topics(settings.app).firing(), wait=wait)
    latest = {message.key(): message.value() for message in messages}
    return list(_still_firing(latest.values()).values())


def list_earlier_alerts(admin: AdminClient, settings: Settings) -> None:
    """Fill the topic from APP.alerts, once in an app's life. No worker of this release runs before that."""
    topics = Topics(settings.app)
    try:
        while not _is_listed(settings):
            (alerts,) = describe(admin, [topics.output("alerts")], expected=True).values()
            if not was_written(admin, alerts):
                send_now(patient_producer(settings), topics.commands(), [(LISTED_KEY, b"")])
                return
            _list_in_transaction(settings)
    except KafkaException as error:
        raise DensiflowError(f"cannot fill {topics.firing()}: {error.args[0].str()}") from None


def _list_in_transaction(settings: Settings) -> None:
    """Of workers that start together, the last to take the id does it. The others wait for that one."""
    topics, began = Topics(settings.app), time.monotonic()
    config = client_config(settings, {"compression.type": settings.compression, **BATCHES})
    own = {"transactional.id": f"{settings.app}-firing", "partitioner": "murmur2_random"}
    producer = Producer(config | own | {"queue.buffering.max.messages": 0})
    try:
        with fatal_errors():
            producer.init_transactions(_TRANSACTION_S)
        if _is_listed(settings):
            return
        firing = _still_firing(message.value() for message in read_all(settings, topics.output("alerts")))
        producer.begin_transaction()
        for key, (_, value) in firing.items():
            producer.produce(topics.firing(), value, key)
        producer.produce(topics.commands(), b"", LISTED_KEY, 0)
        with fatal_errors():
            producer.commit_transaction(_TRANSACTION_S)
    except KafkaException as error:
        if error.args[0].code() not in (KafkaError._FENCED, KafkaError._FATAL, KafkaError._STATE):
            raise
        patience_s = time.monotonic() + (time.monotonic() - began) + _TRANSACTION_S
        while not _is_listed(settings) and time.monotonic() < patience_s:
            time.sleep(_LOOK_S)


def _is_listed(settings: Settings) -> bool:
    def attempt() -> bool:
        with closing(read_all(settings, Topics(settings.app).commands())) as messages:
            return any(message.key() == LISTED_KEY for message in messages)

    return retried(attempt)


def _still_firing(values: Iterable[bytes | None]) -> dict[str, tuple[AlertRecord, bytes]]:
    """After these records of alerts, in their order."""
    firing = {}
    for value in filter(None, values):
        with suppress(ValueError, RecursionError):
            alert = msgspec.json.decode(value, type=AlertRecord)
            firing[firing_key(alert)] = alert, value
            if alert.state == "resolved":
                del firing[firing_key(alert)]
    return firing
