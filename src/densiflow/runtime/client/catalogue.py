"""Questions to the cluster about topics and their ends, and the purging of logs."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from faust.types import TP

from densiflow.runtime.client.connection import REQUEST_S, Connection
from densiflow.runtime.client.cursor import shown

log = logging.getLogger(__name__)

K = TypeVar("K")

NO_TOPIC_ID = "A" * 22
"""What stands for the id of a topic where the broker has none to give."""


class Topic(NamedTuple):
    id: str
    partitions: int


def are_other_topics(one_id: str, other_id: str) -> bool:
    """A missing id says nothing: a topic gains one when its cluster is upgraded, one broker at a time."""
    return one_id != other_id and {one_id, other_id}.isdisjoint({"", NO_TOPIC_ID})


class Catalogue:
    """Each question is asked once, and raises KafkaException if it gets no answer."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._admin = connection, AdminClient(connection.config())
        self._purged: dict[TP, int] = {}

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        if not names:
            return {}
        found, asked = (
            {},
            self._admin.describe_topics(TopicCollection(list(names)), request_timeout=REQUEST_S),
        )
        for name, answer in (await self._answered(asked)).items():
            if _code(answer) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                found[name] = Topic(str(answer.result().topic_id), len(answer.result().partitions))
        return found

    async def all_topics(self) -> dict[str, int]:
        """With the number of partitions of each."""
        listed = await asyncio.to_thread(self._admin.list_topics, timeout=REQUEST_S)
        return {name: len(topic.partitions) for name, topic in listed.topics.items()}

    async def ends(self, partitions: Collection[TP], *, stable: bool) -> dict[TP, int]:
        """Of the partitions whose leaders answer. A `stable` end is at the first open transaction."""
        return self._offsets(await self._list(partitions, OffsetSpec.latest(), stable))

    async def ends_at(self, partitions: Collection[TP], timestamp: int) -> dict[TP, int]:
        """The same, but at the first record that is stamped later, if there is one."""
        ends = await self.ends(partitions, stable=False)
        later = self._offsets(await self._list(ends, OffsetSpec.for_timestamp(timestamp + 1), stable=False))
        return {tp: ends[tp] if offset < 0 else min(offset, ends[tp]) for tp, offset in later.items()}

    async def leader_epoch(self, partition: TP) -> int:
        answers = await self._list([partition], OffsetSpec.latest(), stable=False)
        return int(answers[partition].result().leader_epoch or 0)

    def purge(self, partition: TP, before: int) -> None:
        """Start deleting the records before an offset. If that fails, the next purge takes them too."""

        def note(answer: Future[Any]) -> None:
            if (code := _code(answer)) in (
                KafkaError.TOPIC_AUTHORIZATION_FAILED,
                KafkaError.POLICY_VIOLATION,
            ):
                log.warning(
                    "cannot purge %s, which grows meanwhile: %s", partition.topic, KafkaError(code).str()
                )
            elif not code:
                self._purged[partition] = before

        if self._purged.get(partition) != before:
            for answer in self._admin.delete_records([TopicPartition(*partition, before)]).values():
                answer.add_done_callback(note)

    def _offsets(self, answers: Mapping[TP, Future[Any]]) -> dict[TP, int]:
        offsets = {}
        for partition, answer in answers.items():
            if error := answer.exception():
                self._connection.trouble(f"the end of {shown(partition)} is unknown: {error.args[0].str()}")
            else:
                offsets[partition] = answer.result().offset
        return offsets

    async def _list(self, partitions: Collection[TP], which: Any, stable: bool) -> dict[TP, Future[Any]]:
        if not partitions:
            return {}
        asked = self._admin.list_offsets(
            dict.fromkeys((TopicPartition(*partition) for partition in partitions), which),
            isolation_level=IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED,
            request_timeout=REQUEST_S,
        )
        return {TP(at.topic, at.partition): answer for at, answer in (await self._answered(asked)).items()}

    async def _answered(self, answers: Mapping[K, Future[Any]]) -> Mapping[K, Future[Any]]:
        await asyncio.to_thread(wait, answers.values())
        self._admin.poll(0)
        return answers


def _code(answer: Future[Any]) -> int:
    error = answer.exception()
    return int(error.args[0].code()) if isinstance(error, KafkaException) else 0
