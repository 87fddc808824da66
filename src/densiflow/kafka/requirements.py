"""Trying what a worker needs of a cluster. Nothing is created or written, and no worker is disturbed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from enum import Enum

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AclOperation, AdminClient, TopicDescription

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import create, describe, topic_settings
from densiflow.kafka.clients import client_config, connect, groupless_consumer
from densiflow.kafka.offsets import Position, commit
from densiflow.kafka.setup import Problem, problems, refuse_foreign_logs, stored_topics, wanted_topics
from densiflow.kafka.topics import Topics

_SAFE_REPLICAS, _SAFE_IN_SYNC = 3, 2
_NO_PARTITION = 2**31 - 1
_TRANSACTIONS_S = 20.0
"""A cluster's first transaction also creates the coordinators' topic."""


def unmet_requirements(settings: Settings) -> list[Problem]:
    """A problem that is not `fatal` lets a worker run."""
    admin, found = connect(settings), []
    trials: dict[str, Callable[[AdminClient, Settings], Iterator[Problem]]] = {
        f"the topics of {settings.app}": _try_topics,
        f"the group {settings.app}": _try_group,
        "transactions": _try_transactions,
    }
    for what, trial in trials.items():
        try:
            for problem in trial(admin, settings):
                found.append(problem)
        except KafkaException as error:
            found.append(Problem(f"cannot use {what}: {error.args[0].str()}"))
        except DensiflowError as error:
            found.append(Problem(str(error)))
    return found


def _try_topics(admin: AdminClient, settings: Settings) -> Iterator[Problem]:
    wanted = wanted_topics(admin, settings)
    found = describe(admin, wanted, rights=True)
    refuse_foreign_logs(admin, settings, found)
    topics = stored_topics(settings, found)
    for name, description in found.items():
        if lacking := _lacking(description.authorized_operations, _rights_on(topics, name)):
            yield Problem(f"the topic {name} needs the right to {lacking}")
    if missing := {name: config for name, config in wanted.items() if name not in found}:
        try:
            create(admin, missing, topics.partitions, only_try=True)
        except KafkaException as error:
            yield Problem(f"cannot create {', '.join(sorted(missing))}: {error.args[0].str()}")
        else:
            yield Problem(
                f"{len(missing)} of the topics can be created, but do not exist yet, so their other rights "
                "and their replication were not tried. Check again after a worker's first start",
                fatal=False,
            )
    actual = topic_settings(admin, topics.own().keys() & found.keys())
    yield from problems(topics, actual)
    if changelog := found.get(topics.changelog("density")):
        yield from _replication(
            changelog, int(actual[changelog.name].get("min.insync.replicas", _SAFE_IN_SYNC))
        )


def _rights_on(topics: Topics, name: str) -> set[AclOperation]:
    if name == topics.births():
        return {AclOperation.READ, AclOperation.WRITE}
    if name not in topics.own():
        return {AclOperation.READ}
    rights = {AclOperation.WRITE, AclOperation.DESCRIBE_CONFIGS}
    if name in topics.internal() or name in (
        topics.output("alerts"),
        topics.commands(),
        topics.workers(),
        topics.firing(),
    ):
        rights.add(AclOperation.READ)
    if name in topics.logs():
        rights.add(AclOperation.DELETE)
    return rights


def _replication(topic: TopicDescription, in_sync: int) -> Iterator[Problem]:
    replicas = min(len(partition.replicas) for partition in topic.partitions)
    if replicas < _SAFE_REPLICAS or in_sync < _SAFE_IN_SYNC:
        yield Problem(
            f"{topic.name} has replication {replicas} and min.insync.replicas={in_sync}; state outlasts the "
            f"loss of a broker with {_SAFE_REPLICAS} and {_SAFE_IN_SYNC}",
            fatal=False,
        )


def _try_group(admin: AdminClient, settings: Settings) -> Iterator[Problem]:
    """By a commit to a partition that cannot exist. Kafka checks the right to the group first."""
    nowhere = {(Topics(settings.app).commands(), _NO_PARTITION): Position()}
    with closing(groupless_consumer(client_config(settings), {"session.timeout.ms": 5000})) as consumer:
        try:
            commit(consumer, nowhere)
        except KafkaException as error:
            # Without the right to Describe, the coordinator is not even found.
            if error.args[0].code() in (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError._WAIT_COORD):
                yield Problem(f"the group {settings.app} needs the right to Read, or has no coordinator")


def _try_transactions(admin: AdminClient, settings: Settings) -> Iterator[Problem]:
    """Under an id that no worker uses, since taking one of theirs would shut that worker out."""
    name = f"{settings.app}-check"
    try:
        Producer({**client_config(settings), "transactional.id": name}).init_transactions(_TRANSACTIONS_S)
    except KafkaException as error:
        if error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            yield Problem(f"transactional ids with the prefix {settings.app} need the right to Write")
        else:
            yield Problem(
                f"cannot use transactions: {error.args[0].str()}. On fewer than 3 brokers, lower "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr"
            )


def _lacking(granted: Sequence[Enum] | None, needed: set[AclOperation]) -> str:
    """A broker that does not list the rights is taken to grant them."""
    missing = needed - set(granted) if granted else set()
    return " and ".join(sorted(right.name.title().replace("_", "") for right in missing))
