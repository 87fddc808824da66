"""Admin requests that outlast a broker that is away, or that has not yet heard of a new topic. They block."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
    TopicDescription,
)
from confluent_kafka.cimpl import NewTopic

T = TypeVar("T")

ATTEMPT_S = 10.0
_PATIENCE_S, _RETRY_S = 60.0, 0.2
_TRANSIENT = {
    KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE, KafkaError.NOT_CONTROLLER,
    KafkaError.COORDINATOR_NOT_AVAILABLE, KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
}  # fmt: skip
_SETTING_REFUSED = {KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST}
_DISPENSABLE = ("segment.", "max.message.bytes")
"""Settings that a hosted service may keep to itself, in the order in which they are given up."""


def retried(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return attempt()
        except KafkaException as error:
            if error.args[0].code() not in _TRANSIENT or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_S)


def topic_names(admin: AdminClient) -> list[str]:
    return retried(lambda: list(admin.list_topics(timeout=ATTEMPT_S).topics))


def describe(
    admin: AdminClient, names: Collection[str], *, expected: bool = False, rights: bool = False
) -> dict[str, TopicDescription]:
    """Those of the topics that exist. If they are `expected`, it waits for them all.

    Each has its own request: librdkafka runs out of room for Kafka 2.4's answer about many short names.
    """

    def attempt() -> dict[str, TopicDescription]:
        found = {}
        answers: dict[str, Future[TopicDescription]] = {}
        for name in names:
            answers |= admin.describe_topics(
                TopicCollection([name]), request_timeout=ATTEMPT_S, include_authorized_operations=rights
            )
        for name, answer in answers.items():
            try:
                found[name] = answer.result()
            except KafkaException as error:
                if expected or error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return found

    return retried(attempt) if names else {}


def was_written(admin: AdminClient, topic: TopicDescription) -> bool:
    """Whether it has ever had a record."""
    ends = {TopicPartition(topic.name, one.id): OffsetSpec.latest() for one in topic.partitions}

    def attempt() -> bool:
        answers = admin.list_offsets(ends, request_timeout=ATTEMPT_S)
        return any(answer.result().offset > 0 for answer in answers.values())

    return retried(attempt)


def topic_settings(admin: AdminClient, names: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]

    def attempt() -> dict[str, dict[str, str]]:
        answers = admin.describe_configs(resources, request_timeout=ATTEMPT_S)
        return {
            resource.name: {
                key: entry.value for key, entry in answer.result().items() if entry.value is not None
            }
            for resource, answer in answers.items()
        }

    return retried(attempt) if resources else {}


def alter(admin: AdminClient, name: str, changes: Mapping[str, str]) -> None:
    """Change those settings of a topic, and no others."""
    entries = [
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in changes.items()
    ]
    topic = ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries)
    retried(lambda: admin.incremental_alter_configs([topic], request_timeout=ATTEMPT_S)[topic].result())


def create(
    admin: AdminClient, wanted: Mapping[str, Mapping[str, str]], partitions: int, *, only_try: bool = False
) -> None:
    """With the cluster's default replication, and without any dispensable setting that it refuses."""

    def attempt(given_up: tuple[str, ...]) -> None:
        new = [
            NewTopic(name, partitions, config={k: v for k, v in config.items() if not k.startswith(given_up)})
            for name, config in wanted.items()
        ]
        for answer in admin.create_topics(new, request_timeout=ATTEMPT_S, validate_only=only_try).values():
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    for count in range(len(_DISPENSABLE)):
        try:
            return retried(partial(attempt, _DISPENSABLE[:count]))
        except KafkaException as error:
            if error.args[0].code() not in _SETTING_REFUSED:
                raise
    return retried(partial(attempt, _DISPENSABLE))
