"""Reading the whole of a topic: at once, or a spell at a time. These calls block."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from densiflow.config.settings import Settings
from densiflow.kafka.clients import checked, client_config, groupless_consumer, is_end
from densiflow.models.readings import Origin

log = logging.getLogger(__name__)

_SPELL_S = 5.0
"""For each request, and for one spell of reading."""
_SILENCE_S = 15.0
_ON_DEMAND = {"queued.min.messages": 1, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}


def read_all(settings: Settings, topic: str, *, wait: bool = True) -> Generator[Message, None, None]:
    """Every committed message. Raises KafkaException if Kafka does not answer.

    Those behind an open transaction come only once that has ended, and are left out unless it is to `wait`.
    """
    with closing(groupless_consumer(client_config(settings, {"fetch.wait.max.ms": 10}))) as consumer:
        found = consumer.list_topics(topic, timeout=_SILENCE_S).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        unread, ends = set(found.partitions), dict[int, int]()
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            if (message := consumer.poll(_SILENCE_S)) is None:
                if unread - ends.keys():
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{topic} does not answer"))
                log.warning("%s has an open transaction, and is read on once that has ended", topic)
                continue
            number, position = message.partition() or 0, message.offset() or 0
            if not is_end(checked(message)):
                yield message
            elif number not in ends:
                written = consumer.get_watermark_offsets(TopicPartition(topic, number), cached=True)[1]
                ends[number] = written if wait else position
            if position >= ends.get(number, math.inf):
                unread.discard(number)


class Scan:
    """`start` gives the offset at which a partition is first read."""

    def __init__(
        self, settings: Settings, admin: AdminClient, topic: str, start: Callable[[Origin], int]
    ) -> None:
        self.positions: dict[Origin, int] = {}
        self.at_end = False
        """Whether the last spell got to where the topic ended when that spell began."""
        self._settings, self._admin, self._topic, self._start = settings, admin, topic, start
        self._consumer: Consumer | None = None

    def read(self) -> Iterator[Message]:
        """One spell's committed messages. Raises KafkaException if Kafka does not answer."""
        deadline, self.at_end = time.monotonic() + _SPELL_S, False
        origins = self._origins()
        consumer, ends = self._assigned(origins), self._ends(origins)
        while any(self.positions[origin] < end for origin, end in zip(origins, ends, strict=True)):
            if time.monotonic() > deadline:
                return
            for message in consumer.consume(1000, 0.005):
                if is_record := not is_end(checked(message)):
                    yield message
                self.positions[origins[message.partition() or 0]] = (message.offset() or 0) + is_record
        self.at_end = True

    def _origins(self) -> list[Origin]:
        self._admin.poll(0)
        (answer,) = self._admin.describe_topics(
            TopicCollection([self._topic]), request_timeout=_SPELL_S
        ).values()
        topic = answer.result()
        return [Origin(self._topic, number, str(topic.topic_id)) for number in range(len(topic.partitions))]

    def _ends(self, origins: list[Origin]) -> list[int]:
        places = [TopicPartition(origin.topic, origin.partition) for origin in origins]
        answers = self._admin.list_offsets(
            dict.fromkeys(places, OffsetSpec.latest()),
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=_SPELL_S,
        )
        return [answers[place].result().offset for place in places]

    def _assigned(self, origins: list[Origin]) -> Consumer:
        """A new client if the topic was made again, or has more partitions."""
        if self._consumer is None or list(self.positions) != origins:
            self.close()
            self.positions = {origin: self.positions.get(origin, self._start(origin)) for origin in origins}
            self._consumer = groupless_consumer(client_config(self._settings, _ON_DEMAND))
            self._consumer.assign(
                [TopicPartition(one.topic, one.partition, at) for one, at in self.positions.items()]
            )
        return self._consumer

    def close(self) -> None:
        """The next spell goes on from `positions`."""
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None
