"""The fetch loop: from the brokers to the agents, with each partition's progress watched."""

import asyncio
import logging

from faust.types import TP

from densiflow.runtime.consumer import BatchConsumer, Cursor
from densiflow.runtime.fetching import Fetched
from densiflow.runtime.health import Health
from densiflow.runtime.sources import Sources

log = logging.getLogger(__name__)

_LOOP = "the event loop"


async def feed_agents(
    consumer: BatchConsumer, sources: Sources, health: Health, stopping: asyncio.Event
) -> None:
    """Run until `stopping`. A partition that is wanted and never answered makes the worker unhealthy."""
    watched: set[str] = set()
    while not stopping.is_set():
        health.advance(_LOOP)
        reading = {partition for partition, cursor in consumer.cursors.items() if not cursor.paused()}
        wanted = set(map(_work, reading | sources.opening))
        for work in watched - wanted:
            health.finish(work)
        for work in (watched := wanted):
            health.expect(work)

        answers = await consumer.fetch()
        unsure = {
            c.partition for c, fetched in answers if fetched.stop != fetched.start
        } & sources.open.keys()
        unsure -= await sources.confirm(unsure)
        for cursor, fetched in answers:
            if cursor.partition not in unsure and not stopping.is_set():
                if fetched.reset:
                    _handle_gap(cursor, fetched, is_source=cursor.partition in sources.open)
                else:
                    await consumer.deliver(cursor, fetched)
                health.advance(_LOOP)
                health.finish(_work(cursor.partition))


def _work(partition: TP) -> str:
    return f"fetching {partition.topic} partition {partition.partition}"


def _handle_gap(cursor: Cursor, fetched: Fetched, *, is_source: bool) -> None:
    """What a source has expired is beyond help. A gap in an internal log is for its keeper to judge."""
    if not is_source:
        cursor.in_gap = True
        return
    if fetched.start:
        topic, number = cursor.partition
        log.warning(
            "%s partition %d has no offset %d; going on from %d", topic, number, fetched.start, fetched.stop
        )
    cursor.position = fetched.stop
