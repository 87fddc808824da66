"""Reads an output topic without joining a group or committing."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.runtime.clients import client_config, connect

_TIMEOUT_S = 20.0


def tail_topic(
    settings: Settings, output: str, *, new: bool, follow: bool, warn: Callable[[str], None]
) -> Generator[list[Message], None, None]:
    """Batches of committed messages, some five a second; they are empty while nothing comes.

    Unless it is to `follow`, it ends where the topic ended when it began.
    """
    topic, admin = f"{settings.app}.{output}", connect(settings)
    errors: list[KafkaError] = []
    config = {
        **client_config(settings),
        "group.id": f"{settings.app}.tail",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 50,
        "error_cb": errors.append,
    }
    try:
        topics = admin.list_topics(timeout=_TIMEOUT_S).topics
        if topic not in topics:
            apps = sorted(name.removesuffix(".density") for name in topics if name.endswith(".density"))
            advice = f"; with --app there is {', '.join(apps[:10])}" if apps else ""
            raise DensiflowError(f"there is no topic {topic}. A worker creates it when it starts{advice}")
        with closing(Consumer(config)) as consumer:
            ends = {
                number: consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=_TIMEOUT_S)[1]
                for number in topics[topic].partitions
            }
            consumer.assign(
                [TopicPartition(topic, n, end if new else OFFSET_BEGINNING) for n, end in ends.items()]
            )
            unread, heard_s, warned = set(ends), time.monotonic(), False
            while follow or unread:
                batch = []
                for message in consumer.consume(500, 0.2):
                    heard_s, warned, number = time.monotonic(), False, message.partition() or 0
                    if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if error or (not follow and (message.offset() or 0) >= ends[number]):
                        unread.discard(number)
                    else:
                        batch.append(message)
                if not follow and time.monotonic() > heard_s + _TIMEOUT_S:
                    raise DensiflowError(
                        f"Kafka at {settings.broker} stopped answering before the end of {topic}"
                    )
                if not warned and any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors):
                    warn(f"lost Kafka at {settings.broker}; trying again")
                    warned = True
                errors.clear()
                paused_s = time.monotonic()
                yield batch
                heard_s += time.monotonic() - paused_s  # A slow reader is not a silent broker.
    except KafkaException as error:
        raise DensiflowError(f"cannot read {topic}: {error.args[0].str()}") from None
