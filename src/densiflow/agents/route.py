"""The route agent: source messages to packs of readings, one per state partition."""

import asyncio
import logging
import math

from faust.types import StreamT

from densiflow.config.settings import Settings
from densiflow.config.unused_tables import notes_of_unused
from densiflow.errors import TemporaryError
from densiflow.formats.messages.decoder import Decoder
from densiflow.kafka.messages import FetchedBatch
from densiflow.models.stages.route import Router
from densiflow.runtime.client.cursor import Batch
from densiflow.runtime.worker import Worker

log = logging.getLogger(__name__)

RETRY_S = 2.0
TABLES_REVIEW_S = 300.0
"""This long after its first readings, a worker names the settings' tables that have matched no sensor."""


def add_route_agent(worker: Worker, settings: Settings, decoder: Decoder) -> None:
    topics, metrics, sources = worker.topics, worker.metrics, worker.sources
    router, review_at = Router(topics.partitions), None

    async def review_tables() -> None:
        nonlocal review_at
        if review_at is None and decoder.used_tables:
            review_at = worker.clock.monotonic() + TABLES_REVIEW_S
        if review_at is not None and worker.clock.monotonic() >= review_at:
            review_at, used = math.inf, decoder.used_tables.copy()
            for note in notes_of_unused(settings, used, " that this worker has read so far"):
                log.warning("%s", note)

    worker.timer(2.0, review_tables)

    # The sources change as the worker runs, so this takes every topic that is not a table's log.
    @worker.app.agent(worker.app.batch_topic(pattern=".*"))
    async def route(batches: StreamT[Batch]) -> None:
        async for batch in batches:
            with batch:
                await route_batch(batch)

    async def route_batch(batch: Batch) -> None:
        partition, count = batch.cursor.partition, len(batch.messages)
        origin = sources.open[partition].origin(batch)
        work = FetchedBatch(origin, batch.messages, batch.offsets, worker.clock.time())
        try:
            decoded = (
                await asyncio.to_thread(decoder.decode_batch, work)
                if decoder.blocking
                else decoder.decode_batch(work)
            )
        except TemporaryError as error:
            log.warning("%s; trying again in %g s", error, RETRY_S)
            sources.pause(partition, RETRY_S)
            return
        sources.send(batch, origin, decoded, router)
        worker.beat.count(count)
        metrics.messages.inc(count)
        metrics.empty.inc(decoded.empty)
        worker.decoding_watch.count(
            len(decoded.readings), len(decoded.rejected), next(iter(decoded.rejected), None)
        )
