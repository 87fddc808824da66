"""The alerts of all the groups of one state partition."""

import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from densiflow.models.alerts import reasons
from densiflow.models.alerts.layout import DRIFT, LESSON, PEER, WATCH, summary_of
from densiflow.models.alerts.panel import DEPTH, Design, Entry, Finding, Member, Panel
from densiflow.models.alerts.stuck import Runs
from densiflow.models.digest import Digest
from densiflow.models.records import AlertKind, AlertRecord, utc
from densiflow.models.rules import Profile, Rules
from densiflow.models.sink import Sink

PATIENCE_S, BUSY_PATIENCE_S = 2.0, 30.0
"""How long most of a group waits for the rest: in a stage that has caught up, and in one that has not."""
SPARE_SUMMARIES = 32_768
"""How many summaries may wait in a stage, beyond two for each member."""
_SETTLED_ROUNDS = 3
"""With the input complete, whoever is this far behind has a gap."""
_KINDS: dict[int, AlertKind] = {PEER: "peer", DRIFT: "drift"}


class StoredMember(msgspec.Struct, array_like=True, gc=False):
    lessons: bytes
    watch: bytes
    queue: list[Entry]
    position: float
    runs: Runs
    silent_since: float | None


class StoredPanel(msgspec.Struct, array_like=True, gc=False):
    positions: list[float]
    references: list[bytes]


PanelKey = tuple[str, Design]


def _design(profile: Profile) -> Design:
    shape = profile.shape
    return Design(shape.timed, float(shape.size), float(profile.cadence), float(shape.period or 0))


def _of_another_cadence(digest: Digest, design: Design) -> bool:
    """A timed round ends within a cadence of its newest reading, unless an earlier --every numbered it."""
    return design.timed and abs(digest.round - digest.time / design.cadence) > 2


class Warden:
    """Keeps a panel for each group and kind of window, decides when to judge it, and publishes."""

    def __init__(self, rules: Rules) -> None:
        self.alerted = False
        """Set by every alert record."""
        self._rules = rules
        self._designs = {name: _design(profile) for name, profile in rules.profiles.items()}
        self._panels: dict[PanelKey, Panel] = {}
        self._members: dict[tuple[str, str], Member] = {}
        self._pending: dict[Panel, None] = {}
        self._judged: set[Panel] = set()
        self._closed: set[PanelKey] = set()
        self._queued = 0

    def observe(self, digest: Digest, newest: bool, sink: Sink) -> bool:
        """Take in a digest, and say if it changed anything. Even an older one can close a round."""
        member = self._members.get((digest.group, digest.sensor))
        if member is not None and member.panel.design != self._design_of(digest):
            if not newest:
                return False
            self.dismiss(digest, "The sensor's window was changed.", sink)
            member = None
        if member is None:
            member = self._join(digest)
        if newest and (digest.status == "stale") != (member.silent_since is not None):
            self._turn_silent(member, digest, sink)
        if not digest.closing or digest.total <= member.runs.total:
            return newest
        self._check_stuck(member, digest, sink)
        if _of_another_cadence(digest, member.panel.design):
            return True
        tolerance = self._rules.profile(digest.profile).tolerance
        stuck = digest.total < member.runs.spoilt_until
        summary = b"" if digest.status == "warming" else summary_of(digest, tolerance, stuck)
        panel = member.panel
        panel.enqueue(member, digest.round, digest.time, summary)
        self._pending[panel] = None
        self._queued += 1
        if len(member.queue) > DEPTH:
            self._judge(panel, sink, forced=True)
        elif self._queued > SPARE_SUMMARIES + 2 * len(self._members):
            self._make_room(sink)
        return True

    def dismiss(self, digest: Digest, why: str, sink: Sink) -> None:
        """Drop the member whose last digest this is, and resolve its alerts."""
        member = self._members.pop((digest.group, digest.sensor), None)
        if member is None:
            return
        for kind in self._kinds(member):
            self._publish(member, kind, False, digest.time, 0.0, why, sink)
        panel = member.panel
        self._queued -= len(member.queue)
        panel.remove(member)
        if not panel.members:
            del self._panels[panel.group, panel.design]
            self._closed.add((panel.group, panel.design))
            self._pending.pop(panel, None)
            self._judged.discard(panel)

    def tick(self, now: float, sink: Sink, caught_up: bool) -> None:
        for panel in list(self._pending):
            # Before its first round, a panel cannot know of the members that are still in the backlog.
            if panel.positions:
                self._judge(panel, sink)
            patience_s = PATIENCE_S if caught_up else BUSY_PATIENCE_S if panel.positions else math.inf
            if not panel.has_quorum:
                panel.waiting_since = None
            elif panel.waiting_since is None:
                panel.waiting_since = now
            elif now - panel.waiting_since >= patience_s:
                self._judge(panel, sink, by_quorum=True)

    def settle(self, sink: Sink) -> None:
        for panel in list(self._pending):
            self._judge(panel, sink, by_quorum=True)
            while any(len(member.queue) >= _SETTLED_ROUNDS for member in panel.ready):
                self._judge(panel, sink, forced=True)

    def firing(self) -> Iterator[tuple[str, str, AlertKind]]:
        for (group, sensor), member in self._members.items():
            for kind in self._kinds(member):
                yield sensor, group, kind

    def take_changes(self) -> tuple[set[tuple[str, str]], dict[PanelKey, StoredPanel | None]]:
        """The members that were judged and the panels that changed since the last call."""
        members: set[tuple[str, str]] = set()
        panels: dict[PanelKey, StoredPanel | None] = dict.fromkeys(self._closed)
        for panel in self._judged:
            members.update((panel.group, member.sensor) for member in panel.changed)
            panel.changed.clear()
            panels[panel.group, panel.design] = StoredPanel(panel.positions, panel.references)
        self._judged, self._closed = set(), set()
        return members, panels

    def save(self, group: str, sensor: str) -> StoredMember | None:
        member = self._members.get((group, sensor))
        if member is None:
            return None
        lessons, watch = member.panel.lessons[member.slot], member.panel.watches[member.slot]
        return StoredMember(
            lessons.tobytes(),
            watch.tobytes(),
            list(member.queue),
            member.position,
            member.runs,
            member.silent_since,
        )

    def load(self, digest: Digest, stored: StoredMember) -> None:
        member = self._join(digest)
        panel = member.panel
        panel.lessons[member.slot] = np.frombuffer(stored.lessons, LESSON)
        panel.watches[member.slot : member.slot + 1] = np.frombuffer(stored.watch, WATCH)
        member.position, member.runs, member.silent_since = stored.position, stored.runs, stored.silent_since
        member.queue.extend(stored.queue)
        self._queued += len(stored.queue)
        panel.queued += len(stored.queue)
        if member.queue:
            panel.ready[member] = self._pending[panel] = None
        if member.queue or member.silent_since is not None:
            panel.awaited.discard(member)

    def load_panel(self, key: PanelKey, stored: StoredPanel) -> None:
        """Call it once the members are loaded."""
        if panel := self._panels.get(key):
            panel.positions, panel.references = stored.positions, stored.references
        else:
            self._closed.add(key)

    def _design_of(self, digest: Digest) -> Design:
        return self._designs.get(digest.profile) or self._designs[""]

    def _join(self, digest: Digest) -> Member:
        key = digest.group, self._design_of(digest)
        panel = self._panels.get(key) or self._panels.setdefault(key, Panel(*key))
        member = self._members[digest.group, digest.sensor] = panel.join(digest.sensor)
        return member

    def _turn_silent(self, member: Member, digest: Digest, sink: Sink) -> None:
        since = member.silent_since
        if since is None:
            member.silent_since = digest.time
            member.panel.awaited.discard(member)
            self._publish(
                member, "silent", True, digest.time + digest.silence_s, 1.0, reasons.silent(digest), sink
            )
        else:
            member.silent_since = None
            if not member.queue:
                member.panel.awaited.add(member)
            self._publish(member, "silent", False, digest.time, 0.0, reasons.heard(digest, since), sink)

    def _check_stuck(self, member: Member, digest: Digest, sink: Sink) -> None:
        runs = member.runs
        ended = runs.ends(digest)
        score = runs.score(digest)
        if runs.firing and ended:
            runs.firing = False
            self._publish(member, "stuck", False, digest.time, 0.0, reasons.unstuck(digest), sink)
        elif score >= 1 and not runs.firing:
            runs.firing = True
            self._publish(
                member, "stuck", True, digest.time, score, reasons.stuck(digest, runs.longest), sink
            )

    def _make_room(self, sink: Sink) -> None:
        """Free a quarter of the room: judge complete rounds, then the oldest of the longest queues."""
        for panel in list(self._pending):
            if panel.positions:
                self._judge(panel, sink)
        while self._queued > SPARE_SUMMARIES * 3 // 4 + 2 * len(self._members):
            depths = {panel: panel.queued / len(panel.members) for panel in self._pending}
            deepest = max(depths.values())
            for panel, depth in depths.items():
                if depth >= deepest * 0.9:
                    self._judge(panel, sink, forced=True)

    def _judge(self, panel: Panel, sink: Sink, *, by_quorum: bool = False, forced: bool = False) -> None:
        """Judge the rounds that every member has reached, or most have; if `forced`, one round regardless."""
        before = panel.queued
        self._report(panel.judge_late(), sink)
        while panel.ready and (forced or not panel.awaited or (by_quorum and panel.has_quorum)):
            self._report(panel.judge_next(), sink)
            panel.waiting_since, forced = None, False
        if panel.queued < before:
            self._queued -= before - panel.queued
            self._judged.add(panel)
        if not panel.ready:
            del self._pending[panel]

    def _report(self, findings: Iterable[Finding], sink: Sink) -> None:
        for member, summary, verdict in findings:
            reason = reasons.departure(summary, verdict, member.panel.design.period)
            kind, firing = _KINDS[int(verdict["rule"])], bool(verdict["firing"])
            self._publish(member, kind, firing, float(summary["time"]), float(verdict["score"]), reason, sink)

    def _publish(
        self,
        member: Member,
        kind: AlertKind,
        firing: bool,
        time: float,
        score: float,
        reason: str,
        sink: Sink,
    ) -> None:
        self.alerted = True
        sink.publish(
            AlertRecord(
                sensor=member.sensor,
                group=member.panel.group,
                time=utc(time),
                kind=kind,
                state="firing" if firing else "resolved",
                score=round(score, 2),
                reason=reason,
            )
        )

    @staticmethod
    def _kinds(member: Member) -> Iterator[AlertKind]:
        firing = member.panel.watches["firing"][member.slot]
        yield from (kind for rule, kind in _KINDS.items() if firing[rule])
        if member.runs.firing:
            yield "stuck"
        if member.silent_since is not None:
            yield "silent"
