"""Keeping the names of an app's sensors when it gains a second quantity.

While an app has one quantity, that is noted in its commands topic, which Kafka keeps for ever. Commands have
no key, and the note has one.
"""

import logging
from contextlib import suppress

import msgspec
from confluent_kafka import KafkaException

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import retried
from densiflow.kafka.clients import patient_producer, send_now
from densiflow.kafka.scanning import read_all
from densiflow.kafka.topics import Topics

log = logging.getLogger(__name__)

BARE_QUANTITY_KEY = b"bare quantity"


class _Note(msgspec.Struct):
    name: str
    path: str
    alone: bool = True
    """Until the app has had another quantity beside it, a change of the only one is a renaming."""
    others: frozenset[str] = frozenset()
    """The quantities that it has had beside it. One of them may well have the same path."""


def keep_bare_names(topics: Topics, settings: Settings) -> None:
    """Note the only quantity or, once one was added, set `bare_quantity` to the one that was alone."""
    try:
        noted = retried(lambda: _last_note(topics, settings))
        if (note := updated_note(noted, settings)) != noted:
            send_now(
                patient_producer(settings),
                topics.commands(),
                [(BARE_QUANTITY_KEY, msgspec.json.encode(note))],
            )
    except KafkaException as error:
        raise DensiflowError(
            f"cannot keep the app's first quantity in {topics.commands()}: {error.args[0].str()}"
        ) from None
    if note and not note.alone and settings.bare_quantity is None:
        settings.bare_quantity = name = note.name
        log.info("the sensors of %s keep their bare names; say so with bare_quantity = %r", name, name)


def _last_note(topics: Topics, settings: Settings) -> _Note | None:
    note = None
    for message in read_all(settings, topics.commands()):
        if message.key() == BARE_QUANTITY_KEY:
            with suppress(ValueError, RecursionError):
                note = msgspec.json.decode(message.value() or b"", type=_Note)
    return note


def updated_note(noted: _Note | None, settings: Settings) -> _Note | None:
    only = settings.only_quantity()
    if noted is None or (only and noted.alone):
        return _Note(*only) if only else None
    paths = {
        name: path for source in settings.active_sources() for name, path in source.value_paths().items()
    }
    renamed = (name for name, path in paths.items() if path == noted.path and name not in noted.others)
    name = noted.name if noted.name in paths else next(renamed, noted.name)
    return _Note(name, paths.get(name, noted.path), alone=False, others=noted.others.union(paths) - {name})
