"""Sending operators' commands, and reading the history that `accept` needs for one."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec
from confluent_kafka import KafkaException

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import connect, patient_producer, send_now
from densiflow.kafka.tailing import partitions_of, tail_topic
from densiflow.kafka.topics import Topics
from densiflow.models.alerts.commands import Command, Past
from densiflow.models.records import HistoryRecord

_PEERS = 7


def send_commands(settings: Settings, commands: Sequence[Command]) -> None:
    topic = Topics(settings.app).commands()
    try:
        partitions_of(connect(settings), topic)
        send_now(patient_producer(settings), topic, [(None, msgspec.json.encode(one)) for one in commands])
    except KafkaException as error:
        raise DensiflowError(f"cannot write to {topic}: {error.args[0].str()}") from None


def read_pasts(
    settings: Settings, start_s: float, end_s: float, warn: Callable[[str], None]
) -> dict[str, Past]:
    """Of every sensor, over its whole windows within a span. Angles are left out. It reads all of history."""
    windows: dict[str, dict[float, tuple[int, float, float]]] = defaultdict(dict)
    groups: dict[str, str] = {}
    decode = msgspec.json.Decoder(HistoryRecord).decode
    for batch in tail_topic(settings, "history", new=False, follow=False, warn=warn):
        for record in (decode(value) for message in batch if (value := message.value())):
            last_s = (record.window_end or record.time).timestamp()
            first_s = record.window_start.timestamp() if record.window_start else last_s
            if start_s <= first_s and last_s <= end_s and not record.period:
                windows[record.sensor][first_s] = max(record.count, 1), record.mean, record.stddev
                groups[record.sensor] = record.group
    pasts, members = (
        {sensor: _pooled(list(own.values())) for sensor, own in windows.items()},
        defaultdict(list),
    )
    for sensor in pasts:
        members[groups[sensor]].append(sensor)
    for sensor, past in pasts.items():
        past.peers = {peer: pasts[peer].mean for peer in members[groups[sensor]][:_PEERS] if peer != sensor}
    return pasts


def _pooled(windows: list[tuple[int, float, float]]) -> Past:
    counts, means, _ = zip(*windows, strict=True)
    mean = statistics.fmean(means, counts)
    return Past(mean, math.sqrt(statistics.fmean([(m - mean) ** 2 + s**2 for _, m, s in windows], counts)))
