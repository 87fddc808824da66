"""Where a stage's results go: the topics, by way of a partition's outbox, and the metrics."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from densiflow.errors import IncompatibleStateError, UnreadableRecordError
from densiflow.kafka.firing import firing_key
from densiflow.kafka.topics import Topics
from densiflow.models.assets import Tags
from densiflow.models.encoded import Encoded
from densiflow.models.migrations import upgrade_digests
from densiflow.models.partitioning import key_partitions
from densiflow.models.records import (
    OUTPUTS,
    AlertRecord,
    DensityRecord,
    OutputRecord,
    RejectedRecord,
    key_of,
    to_json,
)
from densiflow.models.rules import Rules
from densiflow.models.stages.route import LATER_FORMAT
from densiflow.models.window.digest import VERSION, Digests
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.state.outbox import Outbox

_DIGESTS_BYTES = 900_000
"""A record of digests is split above this, to stay within a broker's default limit."""

_LEAVE = b"\x81"
"""The first byte of a record on the digests topic gives its kind and its format."""

_OUTPUT_OF = {kind: output for output, kind in OUTPUTS.items()}


class Leave(msgspec.Struct, array_like=True):
    group: str
    sensor: str
    forgotten: bool


def read_digest_record(record: bytes, rules: Rules) -> Digests | Leave:
    record = upgrade_digests(record, rules)
    try:
        if record[:1] == VERSION:
            return Digests.decode(record)
        if record[:1] == _LEAVE:
            return msgspec.msgpack.decode(record[1:], type=Leave)
    except (ValueError, RecursionError) as error:
        raise UnreadableRecordError(f"it is no digest: {error}") from None
    if record.startswith(LATER_FORMAT):
        raise IncompatibleStateError(
            "a record on the digests topic is of a later format: upgrade this worker"
        )
    raise UnreadableRecordError("it is no digest")


class Outputs:
    """The Sink of one stage on one partition. `series` names its share of the per-sensor metrics."""

    def __init__(self, topics: Topics, metrics: Metrics, series: int, outbox: Outbox) -> None:
        self._topics = {output: topics.output(output) for output in OUTPUTS}
        self._digests, self._firing = topics.log("similarity"), topics.firing()
        self._partitions, self._partition_of = topics.partitions, topics.partition_of
        self._metrics, self._series, self.outbox = metrics, series, outbox
        self.published: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self.last_rejection: RejectedRecord | None = None

    def count(self) -> None:
        """Move the counts of records to the metrics."""
        for counts, metric in (
            (self.published, self._metrics.published),
            (self._reasons, self._metrics.rejected),
        ):
            for label, count in counts.items():
                metric.labels(label).inc(count)
            counts.clear()

    def publish(self, record: OutputRecord) -> None:
        output, text = _OUTPUT_OF[type(record)], to_json(record)
        self.outbox.add(self._topics[output], key_of(record), text)
        self.published[output] += 1
        if isinstance(record, RejectedRecord):
            self._reasons[record.reason] += 1
            self.last_rejection = record
        elif isinstance(record, AlertRecord):
            self.outbox.add(self._firing, firing_key(record), text if record.state == "firing" else None)
            self._metrics.observe(self._series, record)

    def tombstone(self, output: str, key: str) -> None:
        self.outbox.add(self._topics[output], key, None)
        self._metrics.forget(output, key)

    def snapshots(self, records: Encoded[DensityRecord], digests: Digests) -> None:
        self.publish_all(records)
        groups = list(set(digests.groups))
        partitions = key_partitions(list(map(str.encode, groups)), self._partitions).tolist()
        if len(targets := set(partitions)) == 1:
            self._add_digests(digests, *targets)
        else:
            homes = dict(zip(groups, partitions, strict=True))
            each = np.array([homes[group] for group in digests.groups])
            for partition in sorted(targets):
                self._add_digests(digests.select(each == partition), partition)

    def publish_all(self, records: Encoded[Any]) -> None:
        output = _OUTPUT_OF[records.kind]
        self.outbox.extend(self._topics[output], list(records.keys), records.texts)
        self.published[output] += len(records)
        self._metrics.observe_all(self._series, records)

    def leave(self, group: str, sensor: str, forgotten: bool) -> None:
        record = _LEAVE + msgspec.msgpack.encode(Leave(group, sensor, forgotten))
        self.outbox.add(self._digests, None, record, self._partition_of(group))

    def set_firing(self, firing: Iterable[tuple[str, str, str]], tags: Mapping[str, Tags]) -> None:
        """Export the alerts, as (sensor, group, kind), that were firing before this owner."""
        self._metrics.set_firing(self._series, firing, tags)

    def close(self) -> None:
        self._metrics.drop_partition(self._series)

    def _add_digests(self, digests: Digests, partition: int) -> None:
        record = digests.encode()
        if len(record) <= _DIGESTS_BYTES or len(digests) == 1:
            self.outbox.add(self._digests, None, record, partition)
        else:
            self._add_digests(digests.part(0, len(digests) // 2), partition)
            self._add_digests(digests.part(len(digests) // 2, len(digests)), partition)
