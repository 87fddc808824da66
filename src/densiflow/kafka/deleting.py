"""Removing an app from a cluster."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import ATTEMPT_S, describe, retried
from densiflow.kafka.topics import Topics

_GONE = {KafkaError.GROUP_ID_NOT_FOUND, KafkaError.UNKNOWN_TOPIC_OR_PART}


class Belongings(NamedTuple):
    topics: list[str]
    has_group: bool


def belongings(admin: AdminClient, settings: Settings) -> Belongings:
    """What the app has on the cluster. Raises while a worker runs, and if the names are not an app's."""
    names = Topics(settings.app)
    with _explained(settings):
        found = describe(admin, names.reserved() - set(settings.topics()))
        members = _members(admin, settings.app)
    if members:
        raise DensiflowError(
            f"the group {settings.app} has {members} running member{'s' * (members > 1)}. Stop every worker "
            "first; one that was killed counts until its group_timeout has passed"
        )
    # A source may well be called APP-readings, and another program's group APP.
    if not found.keys() & names.changelogs():
        raise DensiflowError(f"Kafka at {settings.broker} has no app {settings.app}: it has no changelog")
    return Belongings(sorted(found), members is not None)


def delete_app(admin: AdminClient, settings: Settings, listed: Belongings) -> None:
    """Kafka deletes no group with members, so that goes first. The changelogs mark an app, and go last."""
    changelogs = [name for name in listed.topics if name.endswith("-changelog")]
    with _explained(settings):
        retried(lambda: _await(admin.delete_consumer_groups([settings.app], request_timeout=ATTEMPT_S)))
        for topics in filter(None, ([name for name in listed.topics if name not in changelogs], changelogs)):
            retried(partial(_delete_topics, admin, topics))


def _delete_topics(admin: AdminClient, topics: list[str]) -> None:
    _await(admin.delete_topics(topics, request_timeout=ATTEMPT_S))


def _members(admin: AdminClient, group: str) -> int | None:
    """None if there is no such group."""
    found = retried(lambda: _await(admin.describe_consumer_groups([group], request_timeout=ATTEMPT_S)))
    return len(found[0].members) if found and found[0].state != ConsumerGroupState.DEAD else None


def _await(answers: Mapping[str, Future[Any]]) -> list[Any]:
    """The results, less those about things that are not there."""
    results = []
    for answer in answers.values():
        try:
            results.append(answer.result())
        except KafkaException as error:
            if error.args[0].code() not in _GONE:
                raise
    return results


@contextmanager
def _explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        running = error.args[0].code() == KafkaError.NON_EMPTY_GROUP
        cause = "a worker has started" if running else error.args[0].str()
        raise DensiflowError(f"cannot delete {settings.app}: {cause}") from None
