"""Keeping the names of an app's sensors when it gains a second quantity.

While an app has one quantity, that is noted in its commands topic, which Kafka keeps for ever. Commands have
no key, and the note has one.
"""

import logging

import msgspec
from faust.types import TP

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.topics import Topics
from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.key_values import KeyValues
from densiflow.runtime.driver.producing import Producer
from densiflow.runtime.driver.wire import RefusedError
from densiflow.runtime.state.fence import LostPartitionError
from densiflow.runtime.state.recovery import read_changelog

log = logging.getLogger(__name__)

BARE_QUANTITY_KEY = b"bare quantity"


class _Note(msgspec.Struct):
    name: str
    path: str
    alone: bool = True
    """Until the app has had another quantity beside it, a change of the only one is a renaming."""
    others: frozenset[str] = frozenset()
    """The quantities that it has had beside it. One of them may well have the same path."""


async def keep_bare_names(brokers: Brokers, topics: Topics, settings: Settings) -> None:
    """Note the only quantity or, once one was added, set `bare_quantity` to the one that was alone."""
    commands = TP(topics.commands(), 0)
    try:
        stored = (await read_changelog(brokers, commands, lambda: None)).get(BARE_QUANTITY_KEY)
        noted = msgspec.json.decode(stored, type=_Note) if stored else None
        if (note := updated_note(noted, settings)) != noted:
            records = KeyValues([(BARE_QUANTITY_KEY, msgspec.json.encode(note))]).spans()
            await Producer(brokers, settings.compression).write({commands: records})
    except (LostPartitionError, RefusedError) as error:
        raise DensiflowError(f"cannot keep the app's first quantity in {commands.topic}: {error}") from None
    if note and not note.alone and settings.bare_quantity is None:
        settings.bare_quantity = name = note.name
        log.info("the sensors of %s keep their bare names; say so with bare_quantity = %r", name, name)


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
