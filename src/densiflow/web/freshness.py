"""Whether what the page shows is current. A consumer cannot tell: a dead worker looks like a quiet fleet."""

import threading
import time
from collections.abc import Collection, Generator
from contextlib import closing
from typing import Literal

import msgspec
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import client_config, groupless_consumer, is_end
from densiflow.kafka.roster import Roster
from densiflow.kafka.topics import Topics

ANSWER_S = 3.0
_ASK_EVERY_S = 1.0
_UNHEARD_S = 6.0
"""Longer than one slow broker, or one rebalance, keeps results away."""
_QUIET_S = 60.0

State = Literal["live", "quiet", "catching_up", "waiting", "no_worker", "no_kafka"]
Layout = dict[str, tuple[str, int]]
"""The topics that exist, each with what tells it from an earlier one of its name, and its partitions."""


class Status(msgspec.Struct):
    state: State
    message: str
    age: float | None = None
    """Seconds since the newest result was written."""
    workers: int | None = None
    """None while that is not known."""

    @property
    def current(self) -> bool:
        return self.state in ("live", "quiet", "catching_up")


def cause_of(error: KafkaException | DensiflowError) -> str:
    return str(error.args[0].str() if isinstance(error, KafkaException) else error)


class ClusterWatch:
    """Asks Kafka, every second, for the topics and follows the workers' roster."""

    def __init__(self, settings: Settings, topics: Collection[str]) -> None:
        self.layout: Layout = {}
        self._settings, self._roster = settings, Topics(settings.app).workers()
        self._topics = [*topics, self._roster]
        self._workers: int | None = None
        self._fault: str | None = None
        self._answered_s = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._watch(stop)
            except (KafkaException, DensiflowError) as error:
                self._fault = cause_of(error)
                stop.wait(_ASK_EVERY_S)

    def _watch(self, stop: threading.Event) -> None:
        """With new clients, since one goes on asking a broker that hangs, and trusts a former cluster."""
        admin, layout = AdminClient(client_config(self._settings)), None
        with closing(self._count_workers()) as counts:
            while not stop.is_set():
                admin.poll(0)
                before, layout = layout, self._layout(admin)
                self.layout = {topic: found for topic, found in layout.items() if topic != self._roster}
                self._fault, self._answered_s = None, time.monotonic()
                if before and before.get(self._roster) != layout.get(self._roster):
                    return
                self._workers = next(counts) if self._roster in layout else None
                stop.wait(_ASK_EVERY_S)

    def status(self, missing: str | None, behind: bool, written_s: float | None) -> Status:
        """`written_s` is when the newest result was written, by the wall clock."""
        age = None if written_s is None else round(max(0.0, time.time() - written_s), 1)
        unheard = age is None or age > _UNHEARD_S
        if unheard and time.monotonic() > self._answered_s + _UNHEARD_S:
            why = f" ({self._fault})" if self._fault else ""
            return Status("no_kafka", f"Cannot read Kafka at {self._settings.broker}{why}", age)
        if missing:
            return Status("waiting", f"Waiting for a worker to create {missing}", age, self._workers)
        if unheard and self._workers == 0:
            return Status("no_worker", f"No worker of {self._settings.app} is running", age, 0)
        if behind:
            return Status("catching_up", "Catching up", age, self._workers)
        if age is None or age > _QUIET_S:
            return Status("quiet", "No new results", age, self._workers)
        return Status("live", "Live", age, self._workers)

    def _layout(self, admin: AdminClient) -> Layout:
        layout, cluster = {}, admin.cluster_id(timeout=ANSWER_S)
        asked = TopicCollection(self._topics)
        for name, answer in admin.describe_topics(asked, request_timeout=ANSWER_S).items():
            try:
                topic = answer.result()
                layout[name] = (f"{cluster} {topic.topic_id}", len(topic.partitions))
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return layout

    def _count_workers(self) -> Generator[int | None, None, None]:
        """Each step reads what the workers have said since the last. None until the topic is read once."""
        roster, fresh = Roster(), False
        with closing(groupless_consumer(client_config(self._settings))) as consumer:
            consumer.assign([TopicPartition(self._roster, 0, OFFSET_BEGINNING)])
            while True:
                for message in consumer.consume(100_000, 0):
                    if not message.error():
                        roster.add(message, fresh=fresh)
                    fresh |= is_end(message)
                yield roster.running() if fresh else None
