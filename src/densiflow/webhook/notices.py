"""What is owed to the receiver, and how far each partition of the alerts topic has been delivered."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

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

    def link(self, page_url: str | None) -> str:
        """To its sensor on the live page, if there is one."""
        return f"{page_url}#{urlencode({'sensor': self.alert.sensor})}" if page_url else ""


@dataclass
class _Partition:
    start: int
    starting: bool
    read: int = -1
    """The next offset."""
    complete: bool = False
    """Whether it has been read to its end once."""
    firing: dict[tuple[str, str, str], Notice] = field(default_factory=dict)


class Notices:
    """Takes the alerts that are firing, and then each partition from its start."""

    def __init__(self, starts: Mapping[int, tuple[int, str]]) -> None:
        self.owed: dict[Notice, None] = {}
        """An ordered set, in which each sensor's stand by offset."""
        self._partitions = {
            number: _Partition(offset, note == STARTING) for number, (offset, note) in starts.items()
        }

    def add_firing(self, number: int, alert: AlertRecord, value: bytes) -> None:
        """It may have fired after the start, and then it comes again through `add`."""
        partition = self._partitions[number]
        partition.firing[_key(alert)] = Notice(number, partition.start - 1, value, alert, alert)

    def add(self, number: int, offset: int, value: bytes | None) -> None:
        partition = self._partitions[number]
        partition.read = offset + 1
        try:
            alert = msgspec.json.decode(value or b"", type=AlertRecord)
        except (ValueError, RecursionError):
            log.warning("webhook: partition %d, offset %d is no alert, and is skipped", number, offset)
            return
        before = partition.firing.pop(_key(alert), None)
        notice = Notice(number, offset, value or b"", alert, alert)
        if alert.state == "firing":
            partition.firing[_key(alert)] = notice
        elif before and before.alert.id == alert.id:
            notice.fired, before.end = before.alert, notice
        self.owed[notice] = None

    def reach_end(self, number: int, offset: int) -> None:
        """What is still firing from before the start is known only now, and is owed if it was never sent."""
        partition = self._partitions[number]
        if not partition.complete and partition.starting:
            self.owed |= dict.fromkeys(
                one for one in partition.firing.values() if one.offset < partition.start
            )
        partition.read, partition.complete = offset, True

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
        """Whether every partition has been read to its end."""
        return all(partition.complete for partition in self._partitions.values())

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
        firsts = {number: partition.read for number, partition in self._partitions.items()}
        for notice in self.owed:
            firsts[notice.partition] = min(firsts[notice.partition], notice.offset)
        positions = {}
        for number, partition in self._partitions.items():
            first = firsts[number]
            starting = partition.starting and (first < partition.start or not partition.complete)
            positions[number] = max(first, partition.start), STARTING if starting else DELIVERING
        return positions


def _key(alert: AlertRecord) -> tuple[str, str, str]:
    return alert.sensor, alert.group, alert.kind
