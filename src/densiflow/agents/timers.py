"""What a worker does by the clock. Each table's own timer is the `tick` beside its agent."""

import logging
from collections.abc import Sequence
from functools import partial

from confluent_kafka import Message

from densiflow.kafka.firing import sensor_of
from densiflow.monitoring.health import EVENT_LOOP
from densiflow.monitoring.metrics import STAGES, Metrics
from densiflow.runtime.memory import release_freed_memory
from densiflow.runtime.worker import Worker

log = logging.getLogger(__name__)

_PAUSE_SHOWN_S = 1.0
"""The gauge outlasts a pause of decoding by this much, so that it stays up from one retry to the next."""


def add_timers(worker: Worker) -> None:
    if worker.topics.second_stage:
        worker.follow(worker.topics.firing(), partial(_note_alerting, worker.metrics, {}))
    worker.timer(0.5, partial(_report, worker))
    worker.timer(20.0, _release_memory)


def _note_alerting(metrics: Metrics, sensors: dict[bytes, str], messages: Sequence[Message]) -> None:
    """From the topic, because a sensor's alerts and its density are seldom on one worker."""
    for message in messages:
        sensors.pop(key := message.key() or b"", None)
        if message.value() and (sensor := sensor_of(key)) is not None:
            sensors[key] = sensor
    metrics.set_alerting(set(sensors.values()))


async def _release_memory() -> None:
    release_freed_memory()


async def _report(worker: Worker) -> None:
    """Bring readiness and the gauges up to date."""
    metrics, sources, now = worker.metrics, worker.sources, worker.clock.monotonic()
    worker.health.advance(EVENT_LOOP)
    if (recovered := worker.recovered) and not worker.health.recovered:
        log.info("ready")
    worker.health.recovered, lag = recovered, worker.lag()
    for stage in STAGES:
        metrics.lag.labels(stage).set(lag[stage])
    held = {loaded.cursor.partition.partition for table in worker.tables for loaded in table.loaded()}
    metrics.partitions.set(len(held))
    metrics.decoder_paused.set(now < sources.paused_until + _PAUSE_SHOWN_S)
    for watch in (worker.decoding_watch, worker.window_watch):
        watch.review(now)
    metrics.rejected_share.set(1 - (1 - worker.decoding_watch.share) * (1 - worker.window_watch.share))
