"""What is owed to the receiver, and how far each partition of the alerts topic has been delivered."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from densiflow.models.records import AlertRecord

log = logging.getLogger(__name__)

DELIVERING, STARTING = "webhook", "webhook starting"
"""Notes beside a committed offset. With the second, the alerts that were firing there are still owed."""


@dataclass(slots=True, eq=False)
class Notice:
    partition: int
    offset: int
    value: bytes
    alert: AlertRecord
    fired: AlertRecord
    """The record that began the alert."""
    end: "Notice | None" = None
    """The record that resolved it, once that has been read."""
    failures: int = 0
    refused: bool = False
    """Whether the receiver has refused the content of a request that held it."""


@dataclass
class _Partition:
    start: int
    starting: bool
    read: int = -1
    """The next offset, once everything before `start` has been read."""
    firing: dict[tuple[str, str, str], Notice] = field(default_factory=dict)


class Notices:
    """Takes each partition from its beginning: records before its start only tell which alerts are firing."""

    def __init__(self, starts: Mapping[int, tuple[int, str]]) -> None:
        self.owed: dict[Notice, None] = {}
        """An ordered set, in which each partition's stand by offset."""
        self._partitions = {
            number: _Partition(offset, note == STARTING) for number, (offset, note) in starts.items()
        }

    def add(self, number: int, offset: int, value: bytes | None) -> None:
        partition = self._partitions[number]
        if new := offset >= partition.start:
            self.reach(number, offset + 1)
        try:
            alert = msgspec.json.decode(value or b"", type=AlertRecord)
        except ValueError:
            if new:
                log.warning("webhook: partition %d, offset %d is no alert, and is skipped", number, offset)
            return
        before = partition.firing.pop(_key(alert), None)
        notice = Notice(number, offset, value or b"", alert, alert)
        if alert.state == "firing":
            partition.firing[_key(alert)] = notice
        elif before:
            notice.fired, before.end = before.alert, notice
        if new:
            self.owed[notice] = None

    def reach(self, number: int, offset: int) -> None:
        """There is no other record before that offset, which is at or past the start."""
        partition = self._partitions[number]
        if partition.read < 0 and partition.starting:
            self.owed |= dict.fromkeys(partition.firing.values())
        partition.read = offset

    def next_of_each_sensor(self) -> list[Notice]:
        """The oldest that is owed."""
        oldest: dict[str, Notice] = {}
        for notice in self.owed:
            oldest.setdefault(notice.alert.sensor, notice)
        return list(oldest.values())

    def settle(self, notices: Iterable[Notice], *, delivered: bool) -> None:
        """These are no longer owed. One that was not delivered is not repeated either."""
        for notice in notices:
            del self.owed[notice]
            if not delivered and self.is_firing(notice):
                del self._partitions[notice.partition].firing[_key(notice.alert)]

    def is_firing(self, notice: Notice) -> bool:
        return self._partitions[notice.partition].firing.get(_key(notice.alert)) is notice

    @property
    def complete(self) -> bool:
        """Whether every partition has been read up to its start."""
        return all(partition.read >= 0 for partition in self._partitions.values())

    def firing(self) -> list[Notice]:
        """Those that the receiver has been told of."""
        return [
            one
            for partition in self._partitions.values()
            for one in partition.firing.values()
            if one not in self.owed
        ]

    def positions(self) -> dict[int, tuple[int, str]]:
        """Where a successor must start."""
        firsts = {notice.partition: notice.offset for notice in reversed(self.owed)}
        positions = {}
        for number, partition in self._partitions.items():
            first = firsts.get(number, partition.read)
            starting = partition.starting and first < partition.start
            positions[number] = max(first, partition.start), STARTING if starting else DELIVERING
        return positions


def _key(alert: AlertRecord) -> tuple[str, str, str]:
    return alert.sensor, alert.group, alert.kind
