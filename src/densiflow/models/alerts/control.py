"""Carrying out operators' commands on the alerts."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np

from densiflow.models.alerts import baseline, peer, seeds
from densiflow.models.alerts.commands import Accept, Mute, Past
from densiflow.models.alerts.engine import AlertEngine
from densiflow.models.alerts.explanations import Ending
from densiflow.models.alerts.mutes import Mutes
from densiflow.models.alerts.series import is_of_noise
from densiflow.models.alerts.state import DRIFT, LEVEL, NOISE, PEER, SPIKE, STUCK, Member
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.jit import plain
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
        why = Ending("muted", f"Muted until {utc(mute.until):%Y-%m-%d %H:%M:%S} UTC.")
        for row in self._rows(mute.pattern):
            self._engine.resolve(row, float(latest[row]["time"]), why, sink)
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
                own, by_peers = alarms["firing"][[DRIFT, SPIKE]].any(), alarms[PEER]["firing"]
                if own or not by_peers:
                    baseline.restart(member)
                if by_peers or not own:
                    peer.restart(member)
            if alarms[STUCK]["firing"]:
                member["resting"], value = True, member["run_value"]
                member["rests"][int(value > (member["low"] + member["high"]) / 2)] = value
            member["unsaved"] = True
            what = "A past span" if accept.past else "The present"
            why = Ending("accepted", f"{what} was accepted as the baseline.")
            self._engine.resolve(row, float(latest[row]["time"]), why, sink, (PEER, DRIFT, SPIKE, STUCK))

    def _accept_past(self, member: Member, past: Past) -> None:
        """History tells the level. Noise that is at fault is learnt afresh."""
        groups, constants = self._engine.groups, self._engine.constants
        votes = [
            peer.vote(other["fits"][LEVEL], float(mean), 0.0, constants)
            for sensor, mean in past.peers.items()
            for other in map(groups.members.__getitem__, groups.rows.get(sensor, ()))
            if other["group"] == member["group"]
        ]
        if any(one["open"] and is_of_noise(plain(one["series"])) for one in member["departure"]):
            member["noise_weight"] = member["fits"][NOISE] = 0
        seeds.move_level(member, past.mean, past.stddev, statistics.median(votes) if votes else None)

    def _rows(self, pattern: str) -> Iterator[int]:
        """In order of name."""
        rows = self._engine.groups.rows
        return (row for sensor in sorted(matching(pattern, rows)) for row in sorted(rows[sensor]))
