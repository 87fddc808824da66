"""What a worker's Kafka clients share: their settings, and the report of what keeps them waiting."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, ThrottleEvent

from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import client_config
from densiflow.kafka.topics import BATCH_BYTES, RECORD_BYTES
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics

log = logging.getLogger(__name__)

T = TypeVar("T")

REQUEST_S = 5.0
"""For a question that is asked again if it gets no answer."""
_RETRY_S = 0.25
_QUIET_S, _WARN_EVERY_S = 5.0, 30.0
"""A leader that moves is routine. Trouble is logged once it has lasted, and then now and again."""

_OF_PRODUCERS = {
    "batch.size": BATCH_BYTES,
    "message.max.bytes": RECORD_BYTES,
    "partitioner": "murmur2_random",
}
_REFUSALS = {
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Kafka does not allow this client to use the app's consumer group",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Kafka does not allow this client to use a topic",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "Kafka does not allow this client to use transactions",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "Kafka does not allow this client to write idempotently",
    KafkaError.INVALID_SESSION_TIMEOUT: "group_timeout is outside the range that the brokers allow",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "the brokers need a lower transaction.timeout.ms in [kafka]",
    KafkaError._UNSUPPORTED_FEATURE: "a worker needs Kafka 2.4 or later, with transactions",
}


class Connection:
    """The clients call it back from whichever thread polls them."""

    def __init__(self, settings: Settings, health: Health, metrics: Metrics, clock: Clock) -> None:
        self.settings, self.health, self.metrics, self.clock = settings, health, metrics, clock
        self._troubled_at = self._warn_at = self._quota_warn_at = -math.inf

    def config(self, defaults: Mapping[str, Any] | None = None) -> dict[str, Any]:
        callbacks = {"error_cb": lambda error: self.trouble(error.str()), "throttle_cb": self._throttled}
        return client_config(self.settings, defaults) | callbacks

    def producer_config(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        compression = {"compression.type": self.settings.compression, "compression.level": 1}
        return self.config({**_OF_PRODUCERS, **compression, **defaults})

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try until Kafka answers, or refuses for good."""
        while True:
            try:
                return await attempt()
            except KafkaException as error:
                self.failed(error.args[0])
            await self.clock.sleep(_RETRY_S)

    def failed(self, error: KafkaError) -> None:
        """Raise if waiting will not cure the error, and otherwise note it as trouble."""
        if refusal := _REFUSALS.get(error.code()):
            raise DensiflowError(f"{refusal} ({error.str()})") from None
        self.trouble(error.str())

    def trouble(self, reason: str) -> None:
        """Note that work waits for Kafka."""
        now = self.clock.monotonic()
        if now - self._troubled_at > 2 * REQUEST_S:
            self._warn_at = max(self._warn_at, now + _QUIET_S)
        self._troubled_at = now
        self.health.excuse(reason)
        if now >= self._warn_at:
            self._warn_at = now + _WARN_EVERY_S
            log.warning("%s; trying again", reason)

    def _throttled(self, event: ThrottleEvent) -> None:
        if not event.throttle_time:
            return
        reason = f"a quota of broker {event.broker_id} throttles this client for {event.throttle_time:.1f} s"
        self.metrics.throttled.inc(event.throttle_time)
        self.health.excuse(reason)
        if (now := self.clock.monotonic()) >= self._quota_warn_at:
            self._quota_warn_at = now + _WARN_EVERY_S
            log.warning("%s; work goes on as fast as the quota allows", reason)
