"""The peer stage: the newest digest of every member of a group, their similarity rounds and their alerts."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import msgspec
import numpy as np

from densiflow.models import layouts
from densiflow.models.alerts import seeds
from densiflow.models.alerts.commands import Accept, Command, Mute
from densiflow.models.alerts.control import Control
from densiflow.models.alerts.engine import AlertEngine, Judged, Published
from densiflow.models.alerts.explanations import Ending
from densiflow.models.alerts.state import Member
from densiflow.models.arrays import Ints
from densiflow.models.assets import Tags
from densiflow.models.lag import is_superseded
from densiflow.models.records import AlertKind, GroupRecord, RejectedRecord, utc
from densiflow.models.rules import Profile, Rules
from densiflow.models.similarity.gathering import Gathering, Roster
from densiflow.models.similarity.members import Members
from densiflow.models.similarity.neighbours import Chunk, similarity_round
from densiflow.models.similarity.pacing import RoundPacer
from densiflow.models.similarity.traits import TRAITS, traits_of
from densiflow.models.similarity.verdict import Bounds
from densiflow.models.stages import stored_peers
from densiflow.models.stages.density import SensorBudget
from densiflow.models.stages.sink import Discard, Sink
from densiflow.models.window.digest import STALE, Digest, Digests

Round = Callable[[], Iterator[Chunk]]
"""Scores some groups, on any thread. Similarity records come a chunk at a time, and then the groups' own."""

Baselines = Mapping[str, Member]
"""What the alerts have learnt, by sensor."""

_LAYOUT_KEY = layouts.PREFIX + stored_peers.LAYOUT.key
_SWITCHED_OFF = Ending("muted", "Alerts were switched off.")


class Decisions(msgspec.Struct, array_like=True):
    """Of one tick."""

    unmuted: list[str]
    """The pattern of each mute that expired."""
    judged: Judged | None
    adopted: list[Published] | None = None
    disbanded: bool = False
    """Whether every member left, because the stage is switched off."""


@dataclass(slots=True)
class _Group:
    rows: dict[str, int] = field(default_factory=dict)
    stale: int = 0
    pace: RoundPacer = field(default_factory=RoundPacer)
    roster: Roster | None = None
    time: float = -math.inf
    """Of the digest that came last."""


class PeerStage:
    """The peer groups of one state partition. `now` is the wall clock in seconds, or a replay's clock.

    `load` counts the members of all the stages of a worker, which share its budget for refreshes. A stage
    that is `trusting` learns whatever it sees; its `baselines` can be those that another starts from.
    """

    def __init__(
        self, rules: Rules, load: SensorBudget | None = None,
        *, trusting: bool = False, baselines: Baselines | None = None,
    ) -> None:  # fmt: skip
        self._rules, self._load = rules, load or SensorBudget(sys.maxsize)
        self._members, self._alerts = Members(), AlertEngine(trusting=trusting)
        self._control, self._baselines = Control(self._alerts), baselines or {}
        self._stored_mutes: dict[bytes, bytes] = {}
        self._groups: dict[str, _Group] = {}
        self._news: dict[str, _Group] = {}
        """Groups whose similarity records are out of date."""
        self._settings: list[Profile] = [Profile()]
        """Members know theirs by number; the first is nobody's."""
        self._numbers: dict[Profile, int] = {}
        self._traits, self._periods = np.zeros(1, TRAITS), np.zeros(1)
        """What follows from those, by the same number."""
        self._cuts: dict[tuple[bool, float], int] = {}
        self._left: set[tuple[str, str]] = set()
        self._gathered: list[Gathering] = []
        self._departures = False
        """Since the last rounds were handed out."""
        self._has_layout = False
        """Whether the changelog describes the layout of this release."""
        self._refused: set[tuple[str, str]] = set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)

    def beside(self, rules: Rules) -> "PeerStage":
        """Another stage for the same sensors. Only one of the two reports that a group has no room."""
        other = PeerStage(rules)
        other._refused = self._refused
        return other

    def members(self, group: str) -> Mapping[str, Digest]:
        """The newest digest of each. Raises KeyError for an unknown group."""
        return {sensor: self._members.latest[row].copy() for sensor, row in self._groups[group].rows.items()}

    def has_member(self, group: str, sensor: str) -> bool:
        return group in self._groups and sensor in self._groups[group].rows

    def still_present(self, records: Chunk) -> Chunk:
        """Without those of sensors and groups that have left since they were scored."""
        if not self._departures:
            return records
        if records.kind is GroupRecord:
            return records.select([group in self._groups for group in records.keys])
        return records.select(list(map(self.has_member, records.groups, records.keys)))

    def apply(self, digests: Digests, now: float, sink: Sink) -> None:
        """Digests must come in the order in which each sensor's were made, since each builds on the last."""
        rows = self._rows_of(digests, sink)
        if rows.min() < 0:
            digests, rows = digests.select(rows >= 0), rows[rows >= 0]
        members, records = self._members, digests.rows
        settings = np.array([self._number(profile) for profile in digests.profiles])[records["profile"]]
        for i in (members.settings[rows] != settings).nonzero()[0].tolist():
            self._take_settings(int(rows[i]), int(settings[i]), float(records[i]["time"]), sink)
        self._alerts.take_tags(rows, digests.tags)
        turned_stale = members.hold(rows, digests)
        for i in turned_stale.nonzero()[0].tolist():
            self._groups[digests.groups[i]].stale += int(turned_stale[i])
        closings = Counter(compress(digests.groups, (records["closing"] & ~records["interim"]).tolist()))
        for name, time in dict(zip(digests.groups, records["time"].tolist(), strict=True)).items():
            group = self._news[name] = self._groups[name]
            group.time = time
            group.pace.note(now, closings[name])
        mutes = self._control.ended_spans(rows, digests)
        self._alerts.observe(rows, records, digests.evidence, mutes, now, sink)

    def leave(self, group: str, sensor: str, forgotten: bool, now: float, sink: Sink) -> None:
        """Remove a member and resolve its alerts. Only a forgotten sensor loses its similarity record."""
        self._refused.discard((group, sensor))
        if forgotten:
            sink.tombstone("similarity", sensor)
        if not self.has_member(group, sensor):
            return
        peers = self._groups[group]
        row, peers.roster = peers.rows.pop(sensor), None
        latest = self._members.latest[row]
        peers.stale -= int(latest["status"] == STALE)
        why = Ending("forgotten", "The sensor was forgotten." if forgotten else "Moved to another group.")
        self._alerts.dismiss(row, float(latest["time"]), why, sink)
        self._members.release(row)
        self._load.used -= 1
        self._left.add((group, sensor))
        self._departures = True
        if peers.rows:
            peers.pace.note(now, closings=0)
            self._news[group] = peers
        else:
            del self._groups[group]
            self._news.pop(group, None)
            sink.tombstone("groups", group)

    def tick(
        self, now: float, sink: Sink, watermark: float, published: list[Published] | None = None
    ) -> Decisions | None:
        """Judge the rounds that are complete or have waited long enough, and end the mutes that are over.

        The digests of all readings before `watermark` have been applied. It is infinite if nothing waits.
        `published` are the firing alerts, if other rules have judged the digests that were applied again.
        """
        if published is not None:
            self._alerts.adopt(published, sink)
        decisions = Decisions(self._control.expired(now), self._alerts.tick(now, sink, watermark), published)
        self._control.expire(decisions.unmuted, self._members.latest, sink)
        if self._rules.densities_alone and self._groups:
            decisions.disbanded = True
            self._disband(sink)
        decided = decisions.unmuted or decisions.judged or decisions.disbanded or published is not None
        return decisions if decided else None

    def redo(self, decisions: Decisions) -> None:
        """Repeat what a tick decided, with no output."""
        if decisions.adopted is not None:
            self._alerts.adopt(decisions.adopted, Discard())
        if decisions.judged:
            self._alerts.redo(decisions.judged, Discard())
        self._control.expire(decisions.unmuted, self._members.latest, Discard())
        if decisions.disbanded:
            self._disband(Discard())

    def withdraw_scores(self, sink: Sink) -> None:
        """Delete the similarity and group records that were published before `neighbours` became 0."""
        for name, group in self._groups.items():
            sink.tombstone("groups", name)
            for sensor in group.rows:
                sink.tombstone("similarity", sensor)

    def obey(self, command: Command, sink: Sink) -> None:
        if isinstance(command, Mute):
            self._control.mute(command, self._members.latest, sink)
        elif isinstance(command, Accept):
            self._control.accept(command, self._members.latest, sink)

    def baselines(self) -> Baselines:
        groups = self._alerts.groups
        return {sensor: groups.members[row] for row, sensor in groups.sensors.items()}

    def settle(self, group: str, sink: Sink, *, for_good: bool = False, interim: bool = False) -> None:
        """A group's input is complete so far: judge what waits and, unless `interim`, make a round due."""
        self._alerts.settle(group, sink, for_good=for_good)
        if group in self._news and not interim:
            self._news[group].pace.due_now = True

    def gather(self, now: float, among: Iterable[str] | None = None, lag_s: float = 0.0) -> None:
        """Set aside the groups that are due, as they stand."""
        if self._rules.neighbours == 0:
            return
        refresh_s, news = self._rules.refresh_interval_s(self._load.used), self._news
        for name in list(news) if among is None else among:
            if group := news.get(name):
                superseded = is_superseded(group.time, float(now), lag_s)
                if group.pace.take(now, len(group.rows) - group.stale, refresh_s, superseded):
                    self._gather(name, news.pop(name))

    def gathered_rounds(self, *, full_only: bool = False) -> list[Round]:
        """Jobs that score what was set aside. Earlier ones must be done with. Members may leave meanwhile."""
        count = len(self._gathered) - (full_only and bool(self._gathered) and not self._gathered[-1].full)
        due, self._gathered = self._gathered[:count], self._gathered[count:]
        self._departures &= not due
        return [partial(similarity_round, gathering, self._rules) for gathering in due]

    def due_rounds(self, now: float, lag_s: float = 0.0) -> list[Round]:
        self.gather(now, lag_s=lag_s)
        return self.gathered_rounds()

    def firing(self) -> Iterable[tuple[str, str, AlertKind]]:
        """The sensor, group and kind of every alert that is firing."""
        return self._alerts.firing()

    def firing_tags(self) -> Mapping[str, Tags]:
        return self._alerts.firing_tags()

    @property
    def unsaved_bytes(self) -> int:
        """About how much `changes` would give."""
        return stored_peers.MEMBER_BYTES * len(self._unsaved_rows())

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The state that changed since the last call; None deletes a key."""
        members, judged = self._members, self._alerts.groups
        items: dict[bytes, bytes | None] = {stored_peers.member_key(*key): None for key in self._left}
        for row in self._unsaved_rows().tolist():
            value = stored_peers.save_member(
                members,
                row,
                self._settings[members.settings[row]],
                judged.save(row),
                self._alerts.tags.get(row),
            )
            items[stored_peers.member_key(members.groups[row], members.sensors[row])] = value
        items.update(map(stored_peers.save_group, judged.changes().items()))
        if items and not self._has_layout:
            items[_LAYOUT_KEY], self._has_layout = stored_peers.LAYOUT.description, True
        if (mutes := stored_peers.save_mutes(self._control.mutes)) != self._stored_mutes:
            items |= dict.fromkeys(self._stored_mutes) | mutes
            self._stored_mutes = mutes
        members.unsaved[:], judged.members["unsaved"], self._left = False, False, set()
        return items.items()

    def restore(self, items: Mapping[bytes, bytes]) -> None:
        """Load a new stage from what `changes` gave."""
        with stored_peers.refusing_damage():
            for (name, sensor), stored in stored_peers.read_members(items):
                row = self._admit(name, sensor)
                stored_peers.load_member(self._members, row, stored)
                self._members.settings[row] = self._number(
                    replace(stored.profile, alerts=bool(stored.alerts))
                )
                self._members.unsaved[row] = False
                if stored.alerts:
                    self._alerts.load(row, sensor, self._members.groups[row], stored.profile, stored.alerts)
                if stored.tags:
                    self._alerts.tags[row] = stored.tags
                group = self._news[name] = self._groups[name]
                group.stale += int(self._members.latest[row]["status"] == STALE)
                group.pace.due_now = True
            for key, stored_group in stored_peers.read_groups(items):
                self._alerts.groups.load(key, stored_group)
            self._control.mutes = stored_peers.read_mutes(items)
            self._stored_mutes = stored_peers.save_mutes(self._control.mutes)
            self._has_layout = _LAYOUT_KEY in items

    def close(self) -> None:
        self._load.used -= sum(len(group.rows) for group in self._groups.values())
        self._groups.clear()

    def _disband(self, sink: Sink) -> None:
        """No digest will come any more, so a member that stayed could never recover or be forgotten."""
        for name, group in list(self._groups.items()):
            for sensor, row in list(group.rows.items()):
                self._alerts.dismiss(row, float(self._members.latest[row]["time"]), _SWITCHED_OFF, sink)
                self.leave(name, sensor, False, 0.0, sink)

    def _rows_of(self, digests: Digests, sink: Sink) -> Ints:
        """Negative for a sensor that its group has no room for."""
        groups = self._groups
        rows = [
            groups[name].rows.get(sensor, -1) if name in groups else -1
            for name, sensor in zip(digests.groups, digests.sensors, strict=True)
        ]
        for i in [i for i, row in enumerate(rows) if row < 0] if -1 in rows else ():
            name, sensor = digests.groups[i], digests.sensors[i]
            if self.has_member(name, sensor):
                rows[i] = groups[name].rows[sensor]
            elif why := self._why_full(name):
                self._refuse(name, sensor, float(digests.rows[i]["time"]), why, sink)
            else:
                rows[i] = self._admit(name, sensor)
        return np.array(rows)

    def _why_full(self, name: str) -> str | None:
        if self._load.used >= self._load.limit:
            return f"the worker's memory allows for {self._load.limit} members of groups"
        if name in self._groups and len(self._groups[name].rows) >= self._rules.max_group:
            return f"the group already has {self._rules.max_group} members"
        return None

    def _admit(self, name: str, sensor: str) -> int:
        name = sys.intern(name)
        group = self._groups.get(name) or self._groups.setdefault(name, _Group())
        group.rows[sensor], group.roster = self._members.take(sensor, name), None
        self._load.used += 1
        return group.rows[sensor]

    def _number(self, profile: Profile) -> int:
        number = self._numbers.setdefault(profile, len(self._settings))
        if number == len(self._settings):
            self._settings.append(profile)
            shape, bounds = profile.shape, Bounds.of(profile.epsilon, profile.delta, profile.tolerance)
            cut = self._cuts.setdefault((shape.timed, shape.step), len(self._cuts))
            self._traits = np.append(self._traits, traits_of(bounds, cut))
            self._periods = np.append(self._periods, shape.period or 0.0)
        return number

    def _take_settings(self, row: int, number: int, time: float, sink: Sink) -> None:
        members, profile = self._members, self._settings[number]
        members.settings[row] = number
        if profile.alerts:
            sensor, is_new = members.sensors[row], row not in self._alerts.groups.sensors
            self._alerts.enrol(row, sensor, members.groups[row], profile, time, sink)
            self._control.cover(row)
            if is_new and sensor in self._baselines:
                seeds.inherit(self._alerts.groups.members[row], self._baselines[sensor], time)
        else:
            self._alerts.dismiss(row, time, _SWITCHED_OFF, sink)

    def _gather(self, name: str, group: _Group) -> None:
        """Sensors are peers if they share a period. The commonest speaks for the group."""
        group.roster = roster = group.roster or Roster.of(group.rows, sorted(group.rows))
        periods = self._periods[self._members.settings[roster.rows]].tolist()
        kinds = {periods[0]: len(periods)} if periods.count(periods[0]) == len(periods) else Counter(periods)
        for period in sorted(kinds):
            if len(kinds) > 1:
                own = compress(group.roster.sensors, (one == period for one in periods))
                roster = Roster.of(group.rows, list(own))
            if not self._gathered or self._gathered[-1].full:
                self._gathered.append(Gathering())
            census = (len(periods), group.stale) if period == max(kinds, key=kinds.__getitem__) else (0, 0)
            self._gathered[-1].add(name, period, census, roster, self._members, self._traits)

    def _unsaved_rows(self) -> Ints:
        unsaved = self._members.unsaved.copy()
        unsaved[np.flatnonzero(self._alerts.groups.members["unsaved"])] = True
        return np.flatnonzero(unsaved)

    def _refuse(self, group: str, sensor: str, time: float, detail: str, sink: Sink) -> None:
        if (group, sensor) not in self._refused:
            self._refused.add((group, sensor))
            sink.publish(
                RejectedRecord(sensor=sensor, group=group, time=utc(time), reason="group_full", detail=detail)
            )
