"""What Sparkplug's birth messages say of each device's metrics, over time."""

from collections.abc import Collection, Sequence

import msgspec

from densiflow.models.readings import Origin

HOLD_S = 30.0
"""How long data waits for its birth, which a bridge may deliver late or to another partition."""
_KEPT = 64
"""Differing births of one device. A backlog needs those that were in force while it grew."""


class Birth(msgspec.Struct, array_like=True):
    device: str
    """GROUP/NODE or GROUP/NODE/DEVICE."""
    record_s: float
    sent_ms: int
    """By the node's own clock, as the times of its data are."""
    aliases: dict[int, str]
    types: dict[str, int]


class Births:
    """Knows the births that it is told of, and waits for no others. A worker's also looks in Kafka."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], list[Birth]] = {}

    def catch_up(self, origin: Origin) -> None:
        """Learn the births in all of the topic's partitions. May raise TemporaryError."""

    def wait_for(self, origin: Origin, devices: Collection[str], now: float) -> None:
        """Raise TemporaryError if these devices' births are still worth waiting for."""

    def learn(self, topic: str, birth: Birth) -> bool:
        """Whether it is news: a node that reconnects mostly repeats its last birth."""
        known = self._known.setdefault((topic, birth.device), [])
        last = in_force(known, birth.sent_ms, birth.record_s)
        if last and (last.aliases, last.types) == (birth.aliases, birth.types):
            return False
        if birth in known:
            return False
        known[:] = sorted([*known, birth], key=lambda one: (one.record_s, one.sent_ms))[-_KEPT:]
        return True

    def of(self, topic: str, device: str) -> Sequence[Birth]:
        return self._known.get((topic, device), ())


def in_force(births: Sequence[Birth], sent_ms: int, record_s: float) -> Birth | None:
    """The birth that a message follows. The records' order decides, since a node's clock may be set back.

    A bridge may deliver data just ahead of its birth. Only then does the node's clock say which came first.
    """
    found = None
    for birth in births:
        just_sent = 0 <= sent_ms - birth.sent_ms <= 1000 * HOLD_S
        overtaken = just_sent and birth.record_s <= record_s + HOLD_S
        tied = birth.record_s == record_s and (not found or birth.sent_ms <= sent_ms)
        if birth.record_s < record_s or tied or (overtaken and (not found or birth.sent_ms > found.sent_ms)):
            found = birth
    return found
