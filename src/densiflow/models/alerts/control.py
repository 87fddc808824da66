"""Carrying out operators' commands on the alerts."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np

from densiflow.models.alerts import seeds
from densiflow.models.alerts.commands import Accept, Mute, Past
from densiflow.models.alerts.drift import measure_in
from densiflow.models.alerts.engine import AlertEngine
from densiflow.models.alerts.judging import drop_evidence, relearn
from densiflow.models.alerts.mutes import Mutes
from densiflow.models.alerts.peer import vote
from densiflow.models.alerts.state import DAY, DRIFT, LEVEL, OWN, PEER, SPIKE, STUCK
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.patterns import matching
from densiflow.models.records import Publisher, utc
from densiflow.models.window.digest import Digests


class Control:
    """A mute covers what is judged while it is in force, and any reading whose own time lies in its span.

    `latest` is the newest digest of each row.
    """

    def __init__(self, engine: AlertEngine) -> None:
        self._engine = engine
        self.mutes = Mutes()

    def mute(self, mute: Mute, latest: Records, sink: Publisher) -> None:
        if mute.until <= mute.start:
            self._end(mute.pattern, self.mutes.count(mute.pattern), mute.start, latest, sink)
            return
        self.mutes.add(mute)
        why = f"Muted until {utc(mute.until):%Y-%m-%d %H:%M:%S} UTC."
        for row in self._rows(mute.pattern):
            self._engine.resolve(row, float(latest[row]["time"]), why, sink)
            drop_evidence(self._engine.groups.members[row])
            self.cover(row)

    def expired(self, now: float) -> list[str]:
        """The pattern of each mute that is over."""
        return [mute.pattern for mute in self.mutes.in_force() if mute.until <= now]

    def expire(self, patterns: list[str], latest: Records, sink: Publisher) -> None:
        for pattern, count in Counter(patterns).items():
            self._end(pattern, count, math.inf, latest, sink)

    def ended_spans(self, rows: Ints, digests: Digests) -> Floats:
        """The ended mutes that may cover a part of these digests, by the digest's place."""
        if not (self.mutes.ended and len(rows)):
            return np.zeros((0, 3))
        times, members = digests.rows["time"], self._engine.groups.members
        known = rows[rows < len(members)]
        positions = members["position"][known][members["group"][known] > 0]
        return self.mutes.ended_spans(digests.sensors, positions.min(initial=times.min()), times.max())

    def _end(self, pattern: str, count: int, time: float, latest: Records, sink: Publisher) -> None:
        """A sensor that fell silent meanwhile is reported now."""
        if not self.mutes.end(pattern, count, time):
            return
        members, rows = self._engine.groups.members, np.fromiter(self._rows(pattern), np.int64)
        members["muted_until"][rows], members["muted"][rows] = (
            np.minimum(members["muted_until"][rows], time),
            False,
        )
        members["unsaved"][rows] = True
        for row in rows.tolist():
            self.cover(row)
        self._engine.recall(rows, latest[rows], sink)

    def cover(self, row: int) -> None:
        """Put a member under the mutes in force that match it."""
        groups = self._engine.groups
        if mute := self.mutes.latest_of(groups.sensors[row]):
            member = groups.members[row]
            member["muted_from"], member["muted_until"] = mute.start, mute.until
            member["muted"] = member["unsaved"] = True

    def accept(self, accept: Accept, latest: Records, sink: Publisher) -> None:
        """With no past span, each rule that fires learns afresh; both do, if neither fires."""
        for row in self._rows(accept.pattern):
            member = self._engine.groups.members[row]
            alarms = member["alarms"]
            if accept.past:
                self._accept_past(member, accept.past)
            else:
                firing = {
                    PEER if kind == PEER else DRIFT for kind in (PEER, DRIFT, SPIKE) if alarms[kind]["firing"]
                }
                for kind in firing or (PEER, DRIFT):
                    relearn(member, kind)
            if alarms[STUCK]["firing"]:
                member["resting"], value = True, member["run_value"]
                member["rests"][int(value > (member["low"] + member["high"]) / 2)] = value
            member["unsaved"] = True
            why = f"{'A past span' if accept.past else 'The present'} was accepted as the baseline."
            self._engine.resolve(row, float(latest[row]["time"]), why, sink, (PEER, DRIFT, SPIKE, STUCK))

    def _accept_past(self, member: np.void, past: Past) -> None:
        """History tells the level. Other measures at fault, the cycle and the records start afresh."""
        groups, baselines = self._engine.groups, member["baselines"]
        votes = [
            vote(peer["baselines"][LEVEL], peer["fits"][LEVEL], mean, 0.0)
            for sensor, mean in past.peers.items()
            for peer in map(groups.members.__getitem__, groups.rows.get(sensor, ()))
            if peer["group"] == member["group"]
        ]
        kept = baselines[OWN:DAY].copy()
        relearn(member, DRIFT)
        baselines[OWN:DAY] = kept
        for alarm in member["alarms"][[PEER, DRIFT]]:
            if alarm["firing"] and (measure := measure_in(int(alarm["test"]))) != LEVEL:
                baselines[[measure, OWN + measure]] = member["fits"][measure] = 0
        seeds.move_level(member, past.mean, past.stddev, statistics.median(votes) if votes else None)
        drop_evidence(member)

    def _rows(self, pattern: str) -> Iterator[int]:
        """In order of name."""
        rows = self._engine.groups.rows
        return (row for sensor in sorted(matching(pattern, rows)) for row in sorted(rows[sensor]))
