"""Delivers the committed alerts topic to the webhook.

The owner of a state partition delivers the alerts partition of the same number, and keeps its place among the
offsets of the app's group. So the webhook needs no group, rebalance or access right of its own.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TypeVar

from confluent_kafka import Consumer, KafkaException, TopicPartition
from faust.types import TP

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import ATTEMPT_S, retried
from densiflow.kafka.clients import checked, client_config, groupless_consumer, is_end
from densiflow.kafka.firing import read_firing
from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.models.partitioning import key_partitions
from densiflow.runtime.client.group import Group, Lease
from densiflow.runtime.worker import Worker
from densiflow.webhook.courier import Courier
from densiflow.webhook.notices import DELIVERING, STARTING, Notices
from densiflow.webhook.receiver import Receiver

T = TypeVar("T")
log = logging.getLogger(__name__)

_MOST_OWED = 10_000
"""In memory. The rest wait in Kafka."""
_WAIT_S, _RETRY_S = 0.25, 5.0


class Webhook:
    """Made before the worker joins its group: where nothing was ever delivered, the past ends here."""

    def __init__(self, settings: Settings, receiver: Receiver) -> None:
        self._settings, self._receiver = settings, receiver
        self._topic = Topics(settings.app).output("alerts")
        self._thread = ThreadPoolExecutor(1, "webhook")
        try:
            with closing(self._open()) as reader:
                self._first_ends = retried(partial(self._ends, reader))
        except KafkaException as error:
            raise DensiflowError(f"cannot read {self._topic}: {error.args[0].str()}") from None

    def add_to(self, worker: Worker) -> None:
        worker.timer(0.5, partial(self._serve, worker))

    async def _serve(self, worker: Worker) -> None:
        """For as long as the worker's leases stay the same."""
        if not (leases := worker.group.leases):
            return
        try:
            reader = await self._blocking(self._open)
            try:
                ends = await self._blocking(partial(self._ends, reader))
                if own := {n: end for n, end in ends.items() if n % worker.topics.partitions in leases}:
                    starts = await self._starts(worker.group, own)
                    notices = await self._blocking(partial(self._notices, starts, len(ends)))
                    reader.assign([TopicPartition(self._topic, n, at) for n, (at, _) in starts.items()])
                    await self._deliver(worker, leases, reader, notices)
                else:
                    await worker.clock.sleep(_RETRY_S)
            finally:
                self._thread.submit(reader.close)
        except KafkaException as error:
            log.warning("webhook: cannot read %s, and will try again: %s", self._topic, error)
            await worker.clock.sleep(_RETRY_S)

    async def _starts(self, group: Group, ends: dict[int, int]) -> dict[int, tuple[int, str]]:
        committed, starts = await group.committed([TP(self._topic, number) for number in ends]), {}
        for number, end in ends.items():
            offset, note = committed.get(TP(self._topic, number), Position())
            if not note.startswith(DELIVERING):
                offset, note = self._first_ends.get(number, 0), STARTING
            starts[number] = min(offset, end), STARTING if note.startswith(STARTING) else DELIVERING
        return starts

    def _notices(self, starts: Mapping[int, tuple[int, str]], partitions: int) -> Notices:
        notices, firing = Notices(starts), read_firing(self._settings)
        numbers = key_partitions([alert.sensor.encode() for alert, _ in firing], partitions).tolist()
        for number, (alert, value) in zip(numbers, firing, strict=True):
            if number in starts:
                notices.add_firing(number, alert, value)
        return notices

    async def _deliver(
        self, worker: Worker, leases: Mapping[int, Lease], reader: Consumer, notices: Notices
    ) -> None:
        group, clock = worker.group, worker.clock

        def offsets() -> dict[TP, Position]:
            return {TP(self._topic, number): Position(*at) for number, at in notices.positions().items()}

        async def owns() -> bool:
            return group.leases == leases and await group.commit(offsets()) and group.leases == leases

        courier = Courier(notices, self._receiver, clock, owns)
        while group.leases == leases:
            await group.keep_committed(offsets())
            if worker.stopping.is_set():
                return
            wait_s = 0.0 if courier.busy else _WAIT_S
            if len(notices.owed) >= _MOST_OWED:
                await clock.sleep(wait_s)
            else:
                for message in await self._blocking(partial(reader.consume, 500, wait_s)):
                    place = checked(message).partition() or 0, message.offset() or 0
                    if is_end(message):
                        notices.reach_end(*place)
                    else:
                        notices.add(*place, message.value())
            await courier.step()

    def _open(self) -> Consumer:
        config = client_config(self._settings, {"queued.max.messages.kbytes": 4096})
        return groupless_consumer(config)

    def _ends(self, reader: Consumer) -> dict[int, int]:
        topic = reader.list_topics(self._topic, timeout=ATTEMPT_S).topics[self._topic]
        if topic.error:
            raise KafkaException(topic.error)
        places = [TopicPartition(self._topic, number) for number in topic.partitions]
        return {at.partition: reader.get_watermark_offsets(at, timeout=ATTEMPT_S)[1] for at in places}

    async def _blocking(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)
