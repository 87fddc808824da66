"""Peer groups: the newest digest of every member, similarity rounds and alerts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from densiflow.errors import IncompatibleStateError
from densiflow.models.digest import Digest
from densiflow.models.neighbours import similarity_round
from densiflow.models.pacing import Pace
from densiflow.models.records import AlertKind, RejectedRecord, SimilarityRecord, utc
from densiflow.models.rules import Rules
from densiflow.models.sink import Sink


@dataclass(slots=True)
class _Group:
    digests: dict[str, Digest] = field(default_factory=dict)
    active: int = 0
    pace: Pace = field(default_factory=Pace)


def _age(digest: Digest) -> tuple[int, bool, bool]:
    """Orders a sensor's digests. With no reading between them, a refresh precedes a closing one, then a stale one."""
    return digest.total, digest.status == "stale", digest.closing


class GroupStage:
    """The peer groups of one state partition. `now` is always the wall clock, in seconds."""

    def __init__(self, rules: Rules) -> None:
        self.urgent = False
        self._rules = rules
        self._groups: dict[str, _Group] = {}
        self._news: dict[str, _Group] = {}
        self._dirty: set[tuple[str, str]] = set()
        self._refused: set[tuple[str, str]] = set()

    def apply(self, digest: Digest, now: float, sink: Sink) -> None:
        group = self._groups.get(digest.group) or self._groups.setdefault(digest.group, _Group())
        held = group.digests.get(digest.sensor)
        if held is None and len(group.digests) >= self._rules.max_group:
            self._refuse(digest, sink)
        elif held is None or _age(digest) > _age(held):
            self._hold(group, digest)
            group.pace.note(now, digest.closing)
            self._dirty.add((digest.group, digest.sensor))

    def leave(self, group: str, sensor: str, forgotten: bool, now: float, sink: Sink) -> None:
        self._refused.discard((group, sensor))
        if forgotten:
            sink.tombstone("similarity", sensor)
        peers = self._groups.get(group)
        if peers is None or sensor not in peers.digests:
            return
        peers.active -= peers.digests.pop(sensor).status != "stale"
        self._dirty.add((group, sensor))
        if peers.digests:
            peers.pace.note(now, closing=False)
            self._news[group] = peers
        else:
            del self._groups[group]
            self._news.pop(group, None)

    def tick(self, now: float, sink: Sink, caught_up: bool) -> None:
        pass

    def settle(self, now: float, sink: Sink) -> None:
        """The input is complete so far: make a round due in every group with news."""
        for group in self._news.values():
            group.pace.urgent = True

    def due_rounds(self, now: float) -> list[Callable[[], list[SimilarityRecord]]]:
        refresh_s = self._rules.refresh_s
        due = [name for name, group in self._news.items() if group.pace.take(now, group.active, refresh_s)]
        return [
            partial(similarity_round, list(self._news.pop(name).digests.values()), self._rules)
            for name in due
        ]

    def firing(self) -> Iterable[tuple[str, str, AlertKind]]:
        return ()

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        dirty, self._dirty, self.urgent = self._dirty, set(), False
        items = []
        for name, sensor in dirty:
            group = self._groups.get(name)
            digest = group.digests.get(sensor) if group else None
            items.append((b"m" + msgspec.msgpack.encode((name, sensor)), digest and digest.encode()))
        return iter(items)

    def restore(self, items: Mapping[bytes, bytes]) -> None:
        for key, value in items.items():
            if key.startswith(b"m"):
                digest = Digest.decode(value)
                group = self._groups.setdefault(digest.group, _Group())
                self._hold(group, digest)
                group.pace.urgent = True
            elif not key.startswith(b"\0"):
                raise IncompatibleStateError("The stored peer groups were written by another release.")

    def _hold(self, group: _Group, digest: Digest) -> None:
        held = group.digests.get(digest.sensor)
        group.active += (digest.status != "stale") - (held is not None and held.status != "stale")
        group.digests[digest.sensor] = digest
        self._news[digest.group] = group

    def _refuse(self, digest: Digest, sink: Sink) -> None:
        if (digest.group, digest.sensor) in self._refused:
            return
        self._refused.add((digest.group, digest.sensor))
        detail = (
            f"The group already has {self._rules.max_group} members. "
            "This sensor gets densities, but no neighbours and no alerts."
        )
        sink.publish(
            RejectedRecord(
                sensor=digest.sensor,
                group=digest.group,
                time=utc(digest.time),
                reason="group_full",
                detail=detail,
            )
        )
