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
    session: int | None = None
    """A node's `bdSeq`, which the death that ends the same connection repeats."""


class Births:
    """Knows the births that it is told of, and waits for no others. A worker's also looks in Kafka."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], list[Birth]] = {}
        self._devices: dict[tuple[str, str], set[str]] = {}
        """By node: the node itself, and its devices."""

    def catch_up(self, origin: Origin) -> None:
        """Learn the births in all of the topic's partitions. May raise TemporaryError."""

    def wait_for(self, origin: Origin, devices: Collection[str], now: float) -> None:
        """Raise TemporaryError if these devices' births are still worth waiting for."""

    def learn(self, topic: str, birth: Birth) -> bool:
        """Whether it is news: a device mostly repeats its last birth."""
        known = self._known.setdefault((topic, birth.device), [])
        last = in_force(known, birth.sent_ms, birth.record_s)
        if last and _metrics(last) == _metrics(birth) and last.session == birth.session:
            return False
        if birth in known:
            return False
        known[:] = sorted([*known, birth], key=lambda one: (one.record_s, one.sent_ms))
        if len(known) > _KEPT:  # Reconnections must not crowd out the births that changed the metrics.
            repeats = (at for at in range(1, _KEPT) if _metrics(known[at]) == _metrics(known[at - 1]))
            del known[next(repeats, 0)]
        self._devices.setdefault((topic, _node_of(birth.device)), set()).add(birth.device)
        return True

    def forget(self, topic: str, device: str) -> None:
        node = topic, _node_of(device)
        del self._known[topic, device]
        self._devices[node].remove(device)
        if not self._devices[node]:
            del self._devices[node]

    def under(self, topic: str, node: str) -> list[str]:
        """The node and its devices, as far as they have been born."""
        return sorted(self._devices.get((topic, node), ()))

    def of(self, topic: str, device: str) -> Sequence[Birth]:
        return self._known.get((topic, device), ())


def _node_of(device: str) -> str:
    return "/".join(device.split("/")[:2])


def _metrics(birth: Birth) -> tuple[dict[int, str], dict[str, int]]:
    return birth.aliases, birth.types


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
