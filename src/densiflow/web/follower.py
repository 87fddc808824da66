"""Follows the output topics from a thread, joining no group and committing nothing."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import checked, client_config, groupless_consumer, is_end
from densiflow.kafka.firing import read_firing
from densiflow.kafka.topics import Topics
from densiflow.models.records import OUTPUTS, OutputRecord
from densiflow.web.freshness import ANSWER_S, ClusterWatch, Layout, Status, cause_of
from densiflow.web.mutes import SentMutes
from densiflow.web.store import Store

SENSORS = 50_000
LONGEST_STRIDE = 64
RECENT_RECORDS = 100_000
FOLLOWED = ("density", "similarity", "alerts", "groups")
_BATCH = 500
_log = logging.getLogger(__name__)
_DECODERS = {output: msgspec.json.Decoder(OUTPUTS[output]).decode for output in FOLLOWED}

_Place = tuple[str, int]


class Follower:
    """Keeps `store` up to date while it is entered. Take the store only while holding `lock`.

    The present comes first: the newest `recent` records of each output, and the alerts that are firing. Older
    densities and similarities are read in the pauses, and only for sensors that have not spoken since. If the
    topics are replaced, or cut short, so is the store.
    """

    def __init__(
        self,
        settings: Settings,
        on_record: Callable[[OutputRecord], None] | None = None,
        recent: int = RECENT_RECORDS,
    ) -> None:
        self.lock = threading.Lock()
        self.settings = settings
        self.mutes = SentMutes()
        self._on_record = on_record
        self._recent = recent
        self._outputs = {Topics(settings.app).output(name): name for name in FOLLOWED}
        self._history = Topics(settings.app).output("history")
        self._alerts, self._firing = Topics(settings.app).output("alerts"), Topics(settings.app).firing()
        self._watch = ClusterWatch(settings, [*self._outputs, self._history, self._firing])
        self._trouble: str | None = None
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, name="follower"),
            threading.Thread(target=self._watch.run, args=[self._stop], name="cluster watch"),
            threading.Thread(target=self._follow_mutes, name="mutes"),
        ]
        self._start_afresh()

    def __enter__(self) -> "Follower":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def status(self) -> Status:
        status = self._watch.status(self._missing(self._watch.layout), self.behind, self._written_s)
        if status.current and self._trouble:
            status.state, status.message = "no_kafka", self._trouble
        return status

    @property
    def has_history(self) -> bool:
        return self._history in self._watch.layout

    def _missing(self, layout: Layout) -> str | None:
        """An app that makes densities alone has none of the other outputs."""
        density = Topics(self.settings.app).output("density")
        return None if density in layout else density

    def _start_afresh(self) -> None:
        with self.lock:
            self.store, self.behind = Store(SENSORS, LONGEST_STRIDE), True
            self._written_s: float | None = None

    def _run(self) -> None:
        try:
            while not self._stop.wait(0.2):
                if not self._missing(layout := self._watch.layout):
                    try:
                        with closing(self._consumer()) as present, closing(self._consumer()) as past:
                            self._follow(present, past, layout)
                    except (KafkaException, DensiflowError) as error:
                        self._trouble = f"Cannot read Kafka ({cause_of(error)})"
                        self._stop.wait(1)
                    if not self._stop.is_set():
                        self._start_afresh()
        finally:
            self._trouble = "Stopped reading Kafka"

    def _follow_mutes(self) -> None:
        """Afresh whenever the topics are made again."""
        while not self._stop.wait(0.2):
            if not self._missing(layout := self._watch.layout):
                self.mutes.follow(self.settings, partial(self._is_current, layout))

    def _is_current(self, layout: Layout) -> bool:
        return not self._stop.is_set() and self._watch.layout == layout

    def _consumer(self) -> Consumer:
        tuning = {"queued.max.messages.kbytes": 16_384, "auto.offset.reset": "error"}
        return groupless_consumer(client_config(self.settings), tuning)

    def _starts(self, consumer: Consumer, layout: Layout) -> dict[_Place, int]:
        """Where the present begins in each partition."""
        starts = {}
        for topic in layout.keys() & self._outputs.keys():
            _, partitions = layout[topic]
            for partition in range(partitions):
                low, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=ANSWER_S)
                start, whole = (
                    high - self._recent // partitions,
                    topic == self._alerts and self._firing not in layout,
                )
                starts[topic, partition] = start if start > low and not whole else OFFSET_BEGINNING
        return starts

    def _follow(self, present: Consumer, past: Consumer, layout: Layout) -> None:
        starts = self._starts(present, layout)
        unread_past = {place for place, start in starts.items() if start != OFFSET_BEGINNING}
        unread_alerts = {place for place in unread_past if place[0] == self._alerts}
        unread_past -= unread_alerts
        unread_present = set(starts)
        spoken: set[tuple[str | None, bytes | None]] = set()
        present.assign([TopicPartition(*place, start) for place, start in starts.items()])
        past.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread_past])
        while self._is_current(layout):
            reading_past = bool(unread_past and not unread_present)
            messages = present.consume(_BATCH, 0 if reading_past else 0.2)
            if unread_past:
                spoken.update((message.topic(), message.key()) for message in messages)
            self._apply(messages, fresh=not unread_present)
            unread_present -= {_place(message) for message in messages if is_end(message)}
            if unread_alerts and not unread_present:
                unread_alerts.clear()
                self._add_firing()
            if reading_past:
                older = []
                for message in past.consume(10 * _BATCH, 0.1):
                    place = _place(message)
                    if is_end(message) or (message.offset() or 0) >= starts.get(place, 0):
                        unread_past.discard(place)
                    elif (place[0], message.key()) not in spoken:
                        older.append(message)
                self._apply(older, fresh=False)
                if not unread_past:
                    past.unassign()
                    spoken.clear()
            self.behind = bool(unread_present or unread_past)

    def _add_firing(self) -> None:
        """In place of the older alerts. The store passes over those that it has already."""
        for alert, text in read_firing(self.settings, wait=False):
            with self.lock:
                self.store.add(alert, text)

    def _apply(self, messages: Iterable[Message], *, fresh: bool) -> None:
        """A `fresh` record was written just now, whatever its writer's clock says."""
        for message in map(checked, messages):
            self._trouble, now_s = None, time.time()
            if is_end(message):
                continue
            written_s = now_s if fresh else min(now_s, message.timestamp()[1] / 1000)
            self._written_s = max(self._written_s or 0.0, written_s)
            output, value = self._outputs[message.topic() or ""], message.value()
            try:
                with self.lock:
                    if value is None:
                        self.store.remove(output, (message.key() or b"").decode())
                        continue
                    record = _DECODERS[output](value)
                    self.store.add(record, value)
            except (msgspec.DecodeError, ValueError, LookupError) as fault:
                _log.warning(
                    "skipped a record at %s, offset %s: %r", _place(message), message.offset(), fault
                )
            else:
                if self._on_record:
                    self._on_record(record)


def _place(message: Message) -> _Place:
    return message.topic() or "", message.partition() or 0
