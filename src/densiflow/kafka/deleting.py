"""Removing an app from a cluster."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import ATTEMPT_S, describe, retried
from densiflow.kafka.clients import client_config, groupless_consumer
from densiflow.kafka.offsets import Position, commit, committed
from densiflow.kafka.topics import Topics

_HAS_MEMBERS = {KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS}

_Offsets = Mapping[tuple[str, int], Position]


def belongings(admin: AdminClient, settings: Settings) -> tuple[list[str], _Offsets]:
    """The app's topics and its group's offsets. Raises while a worker runs, or if there is no such app."""
    names = Topics(settings.app)
    with _explained(settings):
        found = describe(admin, names.reserved() - set(settings.topics()))
        # A source may well be called APP-readings, and another program's group APP.
        if not (changelogs := found.keys() & names.changelogs()):
            raise DensiflowError(f"Kafka at {settings.broker} has no app {settings.app}: it has no changelog")
        offsets = _offsets(admin, settings)
        _commit_as_outsider(settings, offsets or {(min(changelogs), 0): Position()})
    return sorted(found), offsets


def delete_app(admin: AdminClient, settings: Settings, topics: list[str]) -> None:
    """The offsets go first, which fails if a worker has started. The changelogs mark an app, and go last."""
    changelogs = [name for name in topics if name.endswith("-changelog")]
    with _explained(settings):
        places = [*_offsets(admin, settings), (changelogs[0], 0)]
        _commit_as_outsider(settings, dict.fromkeys(places, Position()))
        for some in filter(None, ([name for name in topics if name not in changelogs], changelogs)):
            retried(partial(_delete_topics, admin, some))


def _offsets(admin: AdminClient, settings: Settings) -> _Offsets:
    topics = retried(lambda: admin.list_topics(timeout=ATTEMPT_S)).topics
    partitions = [(name, number) for name, topic in topics.items() for number in topic.partitions]
    with closing(groupless_consumer(client_config(settings))) as consumer:
        return retried(lambda: committed(consumer, partitions, ATTEMPT_S))


def _commit_as_outsider(settings: Settings, offsets: _Offsets) -> None:
    """Kafka takes offsets from a client outside the group only while the group has no members."""
    with closing(groupless_consumer(client_config(settings))) as consumer:
        for refused in retried(lambda: commit(consumer, offsets)):
            if refused.error and refused.error.code() in _HAS_MEMBERS:
                raise KafkaException(refused.error)
            raise DensiflowError(f"cannot reset the offsets in {refused.topic}: {refused.error}")


def _delete_topics(admin: AdminClient, topics: list[str]) -> None:
    for answer in admin.delete_topics(topics, request_timeout=ATTEMPT_S).values():
        try:
            answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise


@contextmanager
def _explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() in _HAS_MEMBERS:
            raise DensiflowError(
                f"the group {settings.app} has running members. Stop every worker first; one that was killed "
                "counts until its group_timeout has passed"
            ) from None
        raise DensiflowError(f"cannot delete {settings.app}: {error.args[0].str()}") from None
