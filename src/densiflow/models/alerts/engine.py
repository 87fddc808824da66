"""The alerts of all the groups of one state partition.

They follow from the digests, in their order, and from what `tick` decided between them. It returns those
decisions, so that a new owner can repeat everything in silence.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from densiflow.models.alerts import explanations, intake, life_cycle
from densiflow.models.alerts.constants import FITTED, Constants
from densiflow.models.alerts.explanations import Ending
from densiflow.models.alerts.groups import Design, GroupKey, Groups, StoredAlerts
from densiflow.models.alerts.pacing import Waits
from densiflow.models.alerts.rounds import DEEPEST, NO_CLOCK, Due
from densiflow.models.alerts.seeds import change_steps
from densiflow.models.alerts.state import KINDS, RECOVERED, SPIKE, VERDICT, Verdict
from densiflow.models.arrays import Floats, Ints, Records, grown
from densiflow.models.assets import Tags, asset_of, labels_in
from densiflow.models.jit import plain
from densiflow.models.records import AlertKind, AlertRecord, Publisher
from densiflow.models.rules import Profile
from densiflow.models.structured import typed
from densiflow.models.window.digest import DIGEST, Digest
from densiflow.models.window.evidence import EVIDENCE

SPARE_OBSERVATIONS, OBSERVATIONS_A_MEMBER = 250_000, 4
"""How many may wait in a stage."""
_NO_DIGEST: Digest = np.zeros(1, DIGEST)[0]


class Judged(msgspec.Struct, array_like=True):
    """Every group was judged as far as it could be with no clock, except these; or else up to a watermark."""

    held: list[GroupKey]
    clocks: list[tuple[GroupKey, float]]
    watermark: float = -math.inf


class Published(msgspec.Struct, array_like=True):
    """An alert that readers know to be firing."""

    sensor: str
    group: str
    kind: AlertKind
    since: float
    critical: bool


class AlertEngine:
    """Decides when each group is judged, and publishes. A member is known by its row in the stage.

    An engine that is `trusting` learns all that it sees, and raises no `peer`, `drift` or `spike`.
    """

    def __init__(self, *, trusting: bool = False, constants: Constants = FITTED) -> None:
        self.groups, self._waits, self._trusting, self.constants = Groups(), Waits(), trusting, constants
        self.tags: dict[int, Tags] = {}
        """Of the members that have any."""

    def take_tags(self, rows: Ints, tags: Sequence[Tags | None]) -> None:
        """Those of digests. A member keeps its own while it is alerting, so an alert ends as it began."""
        if tags or self.tags:
            for row, new in zip(rows.tolist(), tags or [None] * len(rows), strict=True):
                if new == self.tags.get(row) or row not in self.groups.sensors:
                    continue
                if not self.groups.members[row]["alarms"]["firing"].any():
                    self.tags.pop(row, None)
                    self.tags.update({row: new} if new else {})

    def enrol(
        self, row: int, sensor: str, group: str, profile: Profile, time: float, sink: Publisher
    ) -> None:
        """Judge a member under this profile from now on. Its alerts and level outlast a changed window."""
        groups, design, before = self.groups, Design.of(profile), self.groups.key_of(row)
        if before == (group, design):
            self._set(row, profile)
            return
        if before and before[1].period != design.period:
            self.dismiss(row, time, Ending("forgotten", "The sensor's period was changed."), sink)
        if stored := groups.save(row):
            groups.part(row)
        same_steps = before and (before[1].timed, before[1].step) == (design.timed, design.step)
        self.load(
            row,
            sensor,
            group,
            profile,
            stored and StoredAlerts(stored.member, stored.queue if same_steps else b""),
        )
        if stored and not same_steps:
            change_steps(groups.members[row], design.step * design.timed)

    def load(self, row: int, sensor: str, group: str, profile: Profile, stored: StoredAlerts | None) -> None:
        key = group, Design.of(profile)
        is_new = self.groups.number_of(key) is None
        number = self.groups.join(row, sensor, key, stored)
        if is_new:
            self._waits.end(np.array([number]))
        if stored and stored.queue:  # The last owner may have been holding it.
            self.groups.records[number]["joined"] = True
        self._set(row, profile)

    def dismiss(self, row: int, time: float, ending: Ending, sink: Publisher) -> None:
        """Stop judging a member, and resolve its alerts."""
        if row in self.groups.sensors:
            self.resolve(row, time, ending, sink)
            self.groups.part(row)
            self.tags.pop(row, None)

    def resolve(
        self, row: int, time: float, ending: Ending, sink: Publisher, kinds: Iterable[int] = range(KINDS)
    ) -> None:
        """End alerts whatever the readings say."""
        groups, (verdict,) = self.groups, np.zeros(1, VERDICT)
        member = groups.members[row]
        member["departure"]["open"], member["sums"]["totals"], member["recent"] = False, 0, 0
        member["unsaved"] = True
        for kind in kinds:
            if member["alarms"][kind]["firing"]:
                life_cycle.end(member, plain(kind), RECOVERED, time, verdict)
                group = groups.keys[member["group"]][0]
                sink.publish(
                    self._tagged(row, explanations.ended(groups.sensors[row], group, verdict, ending))
                )

    def adopt(self, published: list[Published], sink: Publisher) -> None:
        """Make the alerts agree with those that other rules published for the same digests.

        One that only they raised is ended. One that only these rules raise is announced with the next news.
        """
        groups, listed = self.groups, {(one.sensor, one.group, one.kind): one for one in published}
        alarms = groups.members["alarms"]
        raised = alarms["firing"].copy()
        raised[:, : SPIKE + 1] |= groups.members["departure"]["open"]
        for row, kind in np.argwhere(raised).tolist():
            if key := groups.key_of(row):
                alarm, groups.members[row]["unsaved"] = alarms[row, kind], True
                if one := listed.pop((groups.sensors[row], key[0], explanations.KIND_NAMES[kind]), None):
                    is_same = abs(one.since - alarm["since"]) < life_cycle.TICK_S
                    alarm["since"], alarm["critical"] = alarm["since"] if is_same else one.since, one.critical
                alarm["firing"] = one is not None
        ending = Ending("forgotten", "The rules of this release do not bear it out.")
        for one in listed.values():
            time = max(
                (groups.members[row]["position"] for row in groups.rows.get(one.sensor, ())), default=0
            )
            verdict: Verdict = np.zeros(1, VERDICT)[0]
            verdict.since, verdict.time, verdict.critical = one.since, max(time, one.since), one.critical
            verdict.kind = explanations.KIND_NAMES.index(one.kind)
            sink.publish(explanations.ended(one.sensor, one.group, verdict, ending))

    def observe(
        self, rows: Ints, digests: Records, evidence: Records, mutes: Floats, now: float, sink: Publisher
    ) -> None:
        """Take in digests. Their rounds wait for `tick` or `settle`, unless there is no room for that."""
        groups, pool = self.groups, self.groups.pool
        if not groups.sensors:
            return
        pool.reserve(len(evidence))
        groups.members = grown(groups.members, int(rows.max(initial=0)) + 1)
        verdicts = intake.observe(groups.fleet, rows, digests, evidence, mutes, float(now), self.constants)
        for verdict in typed(verdicts, VERDICT):
            self._publish(int(rows[verdict.row]), verdict, typed(digests, DIGEST)[verdict.row], sink)
        room, deepest = SPARE_OBSERVATIONS + OBSERVATIONS_A_MEMBER * len(groups.sensors), DEEPEST
        while len(pool) > min(deepest, room):
            too_deep = np.flatnonzero(groups.records["longest"] > deepest)
            self._judge(too_deep, np.full(len(too_deep), NO_CLOCK), sink, deepest)
            if len(pool) <= room:
                break
            deepest = int(groups.records["longest"].max()) * 3 // 4

    def recall(self, rows: Ints, latest: Records, sink: Publisher) -> None:
        """Look at these members' newest digests again, for a silence that was not reported."""
        self.groups.members["newest_rank"][rows], latest["evidence"], latest["closing"] = -1, 0, False
        self.observe(rows, latest, np.zeros(0, EVIDENCE), np.zeros((0, 3)), 0.0, sink)

    def tick(self, now: float, sink: Publisher, watermark: float) -> Judged | None:
        """Judge the rounds that are complete, and those that the watermark has passed."""
        groups, waits, before = self.groups, self._waits, len(self.groups.pool)
        if not before:
            return None
        records, waiting = groups.records, np.flatnonzero(groups.records["queued"])
        waits.hold(np.flatnonzero(records["joined"]), now)
        records["joined"] = False
        caught_up = watermark == math.inf
        unread, overdue = waits.review(waiting if caught_up else waiting[:0], now)
        passed = NO_CLOCK if caught_up else watermark
        clocks, held = waits.release(overdue), waits.held(waiting)
        self._judge_all(held, overdue, np.array(clocks), passed, sink)
        unread = unread[records["queued"][unread] > 0]
        waits.note_clocks(unread, groups.clocks(unread), now)
        waits.end(waiting[records["queued"][waiting] == 0])
        if len(groups.pool) == before:
            return None
        keys = groups.keys
        return Judged(
            [keys[n] for n in held.tolist()],
            [(keys[n], c) for n, c in zip(overdue.tolist(), clocks, strict=True)],
            passed,
        )

    def redo(self, judged: Judged, sink: Publisher) -> None:
        number_of = self.groups.number_of
        held = [number for key in judged.held if (number := number_of(key))]
        clocks = {number: clock for key, clock in judged.clocks if (number := number_of(key))}
        self._judge_all(
            np.array(held, np.int64),
            np.array([*clocks], np.int64),
            np.array([*clocks.values()]),
            judged.watermark,
            sink,
        )

    def settle(self, group: str, sink: Publisher, *, for_good: bool = False) -> None:
        """The group's input is complete so far, or `for_good`."""
        groups = self.groups
        for number in groups.numbers.get(group, {}).values():
            record, numbers, before = groups.records[number], np.array([number]), math.inf
            while 0 < record["queued"] < before:
                before = record["queued"]
                self._judge(numbers, np.array([math.inf]) if for_good else groups.clocks(numbers), sink)

    def firing(self) -> Iterator[tuple[str, str, AlertKind]]:
        groups = self.groups
        for row, kind in np.argwhere(groups.members["alarms"]["firing"]).tolist():
            if key := groups.key_of(row):
                yield groups.sensors[row], key[0], explanations.KIND_NAMES[kind]

    def firing_tags(self) -> dict[str, Tags]:
        """By sensor, of those that are alerting and have any."""
        rows = np.flatnonzero(self.groups.members["alarms"]["firing"].any(axis=1)).tolist()
        return {self.groups.sensors[row]: self.tags[row] for row in rows if row in self.tags}

    def _tagged(self, row: int, alert: AlertRecord) -> AlertRecord:
        tags = self.tags.get(row)
        alert.asset, alert.labels = asset_of(alert.sensor, alert.group, tags), labels_in(tags)
        return alert

    def _set(self, row: int, profile: Profile) -> None:
        member = self.groups.members[row]
        member["tolerance"], member["sensitivity"] = profile.tolerance or 0.0, profile.sensitivity
        member["relearn_s"] = profile.relearn_s
        member["limit_share"], member["limits"] = profile.limit_share, profile.limits or (-math.inf, math.inf)

    def _judge_all(
        self, held: Ints, overdue: Ints, clocks: Floats, watermark: float, sink: Publisher
    ) -> None:
        records, in_backlog = self.groups.records, watermark > NO_CLOCK
        due = (records["changed"] | in_backlog) & (records["queued"] > 0)
        all_clocks, limits = np.full(len(records), NO_CLOCK), np.full(len(records), math.inf)
        if in_backlog:
            all_clocks[due] = np.minimum(self.groups.clocks(np.flatnonzero(due)), watermark)
        due[held] &= in_backlog
        due[overdue], all_clocks[overdue], limits[held] = True, clocks, watermark
        self._judge(np.flatnonzero(due), all_clocks[due], sink, limits=limits[due])

    def _judge(
        self,
        numbers: Ints,
        clocks: Floats,
        sink: Publisher,
        deepest: int = DEEPEST,
        limits: Floats | None = None,
    ) -> None:
        if len(numbers):
            limits = np.full(len(numbers), math.inf) if limits is None else limits
            verdicts = self.groups.judge(
                Due(numbers, clocks, limits, deepest), self._trusting, self.constants
            )
            for verdict in typed(verdicts, VERDICT):
                self._publish(verdict.row, verdict, _NO_DIGEST, sink)

    def _publish(self, row: int, verdict: Verdict, digest: Digest, sink: Publisher) -> None:
        groups = self.groups
        member = groups.fleet.members[row]
        group, design = groups.keys[member.group]
        paired = groups.size(member.group) == 2
        alert = explanations.record(
            groups.sensors[row], group, design.period, paired, member, verdict, digest
        )
        sink.publish(self._tagged(row, alert))
