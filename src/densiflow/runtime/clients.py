"""confluent-kafka clients from the settings, and a first contact that explains its failure."""

import logging
import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError

CONNECT_TIMEOUT_S = 8.0


def client_config(settings: Settings) -> dict[str, Any]:
    """What every producer, consumer and admin client starts from. It holds secrets: never log it.

    librdkafka's own lines go to the logger `densiflow.librdkafka`, and show only once logging is configured.
    """
    logger = logging.getLogger("densiflow.librdkafka")
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
    return {
        "bootstrap.servers": settings.broker,
        "client.id": settings.app,
        "logger": logger,
        **settings.security.librdkafka(),
    }


def connect(settings: Settings, timeout_s: float = CONNECT_TIMEOUT_S) -> AdminClient:
    """An admin client that has reached the cluster, or one DensiflowError that says why not."""
    errors: list[KafkaError] = []
    admin = AdminClient({**client_config(settings), "error_cb": errors.append, "log_level": 0})
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            admin.list_topics(timeout=1)
            return admin
        except KafkaException:
            admin.poll(0)
    raise DensiflowError(
        f"cannot reach Kafka at {settings.broker}: {errors[0].str() if errors else 'no answer'}"
    )
