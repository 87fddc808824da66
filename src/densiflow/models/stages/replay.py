"""Both stages wired together in memory, on event time: the core as `replay` runs it."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from densiflow.models.arrays import Ints
from densiflow.models.encoded import Encoded
from densiflow.models.limits import CLOCK_AHEAD_S
from densiflow.models.readings import Decoded, Origin, Readings
from densiflow.models.records import DensityRecord, HistoryRecord, OutputRecord
from densiflow.models.rules import Keep, Profile, Rules
from densiflow.models.stages.density import NOT_VOUCHED, VOUCHED, DensityStage, SensorBudget
from densiflow.models.stages.keeping import SparingStage
from densiflow.models.stages.peers import Baselines, PeerStage
from densiflow.models.stages.sink import Discard
from densiflow.models.window.digest import Digests
from densiflow.models.window.time_checks import LEAP_S

FILES = Origin("files")
_LEAP_WITNESSES = 16
"""Readings in a row that must leap before the clock follows."""
_COUNT_BEAT_S = 60.0
"""The beat under a count window, which has no sub-window of time: the least silence that it learns."""
_BEATS_A_SILENCE = 4
"""So that a set `silence` is noticed at most a quarter late."""


@dataclass
class _Round:
    """A group's present round. Each group ends its rounds at its own cadence."""

    closed: set[str] = field(default_factory=set)
    """The sensors that have closed it."""
    number: float = -math.inf
    interim: bool = True
    """They have closed only a sub-window."""


Output = Callable[[OutputRecord], object]
OutputAll = Callable[[Encoded[Any]], object]


class _Wiring:
    """The sink of both stages. A round ends just before a digest that closes a later one."""

    def __init__(self, peers: PeerStage, output: Output, output_all: OutputAll | None) -> None:
        self.now = 0.0
        self._output, self._output_all = output, output_all
        self._peers = peers
        self.on_history: OutputAll | None = None
        self.publishes_history = True
        self.scores: _Wiring | None = None
        """Of a peer stage that scores the kept densities, if not all are kept."""
        self._rounds: dict[str, _Round] = {}
        self._waiting: list[Digests] = []
        """Until one of their groups ends a round, so that no record's place depends on where batches end."""
        self._waiting_groups: set[str] = set()
        self._densities: Encoded[DensityRecord] | None = None
        self._sent = self._reached = 0
        """Of those. An alert follows the densities before it, and no others."""

    def publish(self, record: OutputRecord) -> None:
        self._send_densities()
        self._output(record)

    def publish_all(self, records: Encoded[Any]) -> None:
        self._send_densities()
        if records.kind is HistoryRecord and self.on_history:
            self.on_history(records)
            if not self.publishes_history:
                return
        if self._output_all:
            self._output_all(records)
        else:
            for record in records:
                self._output(record)

    def snapshots(self, records: Encoded[DensityRecord], digests: Digests) -> None:
        self._densities = records
        self.take(digests)
        self._send_densities()
        self._densities = None

    def take(self, digests: Digests) -> None:
        timed = [profile.shape.timed for profile in digests.profiles]
        columns = (digests.rows[name].tolist() for name in ("closing", "interim", "round", "profile"))
        shown = np.cumsum(~digests.rows["interim"]).tolist()
        self._sent = self._reached = first = 0
        for i, (sensor, group, closing, interim, number, profile) in enumerate(
            zip(digests.sensors, digests.groups, *columns, strict=True)
        ):
            own = self._rounds.get(group) or self._rounds.setdefault(group, _Round())
            if closing:
                later = (number, interim) > (own.number, own.interim) and timed[profile]
                if own.closed and (later or sensor in own.closed):
                    self._reached = shown[i]
                    if group in self._waiting_groups:
                        self._waiting.append(digests.part(first, i))
                        self._deliver()
                        first = i
                    self._end_round(group)
                own.number = max(own.number, number) if own.closed else number
                own.interim &= interim
                own.closed.add(sensor)
            self._waiting_groups.add(group)
        self._waiting.append(digests.part(first, len(digests)))
        self._reached = shown[-1]

    def _send_densities(self) -> None:
        if self._densities and self._sent < self._reached:
            part, self._sent = self._densities.part(self._sent, self._reached), self._reached
            self.publish_all(part)

    def leave(self, group: str, sensor: str, forgotten: bool) -> None:
        self._deliver()
        self._peers.leave(group, sensor, forgotten, self.now, self)
        if self.scores:
            self.scores.leave(group, sensor, forgotten)

    def tombstone(self, output: str, sensor: str) -> None:
        """There is nothing to compact."""

    def end_rounds(self, *, begun_only: bool) -> None:
        self._deliver()
        for group, own in self._rounds.items():
            if own.closed or not begun_only:
                own.interim &= begun_only
                self._end_round(group)
        if self.scores:
            self.scores.end_rounds(begun_only=begun_only)

    def _deliver(self) -> None:
        for digests in filter(len, self._waiting):
            self._peers.apply(digests, self.now, self)
        self._waiting, self._waiting_groups = [], set()

    def _end_round(self, group: str) -> None:
        own = self._rounds[group]
        interim, own.interim, own.closed = own.interim, True, set()
        self._peers.settle(group, self, interim=interim)
        if not interim:
            self._peers.gather(self.now, among=[group])
            self.score(full_only=True)

    def score(self, *, full_only: bool) -> None:
        for job in self._peers.gathered_rounds(full_only=full_only):
            for records in job():
                self.publish_all(records)


class Pipeline:
    """Feed decoded batches in time order, then `finish`. The records do not depend on where batches end.

    Silence is measured by a clock that follows the readings' times, in whole beats. `now` is the wall clock,
    and serves only to reject times in the future. `output_all`, if given, takes the records that come many at
    a time, in place of `output`. `on_history` also takes the whole windows, even if history is off.
    `keep` bears on densities and scores alone.
    """

    def __init__(
        self, rules: Rules, output: Output, now: float | None = None,
        *, output_all: OutputAll | None = None, baselines: Baselines | None = None, trusting: bool = False,
        on_history: OutputAll | None = None, keep: Keep = "rounds",
    ) -> None:  # fmt: skip
        history_s = rules.history_s
        rules = replace(rules, refresh_s=None, refresh_budget=None, retention_s=None)
        rules = replace(rules, history_s=history_s or math.inf) if on_history else rules
        self._wall_s = time.time() if now is None else now
        judging = rules if keep == "rounds" else replace(rules, neighbours=0)
        self.peers = PeerStage(judging, trusting=trusting, baselines=baselines)
        self._sink = _Wiring(self.peers, output, output_all)
        if keep == "rounds":
            self._density = DensityStage(rules, SensorBudget(rules.max_sensors))
        else:
            self._sink.scores = _Wiring(self.peers.beside(rules), output, output_all)
            self._density = SparingStage(rules, keep, self._sink.take, self._sink.scores.take)
        self._sink.on_history, self._sink.publishes_history = on_history, history_s is not None
        self._beat_s = min(map(_beat_s, rules.profiles.values()))
        self._beat_end_s = -math.inf
        self._leaps_s: list[float] = []

    def feed(self, decoded: Decoded, origin: Origin = FILES) -> None:
        for record in decoded.rejected:
            self._sink.publish(record)
        readings = decoded.supply
        times = np.where(readings.time > self._wall_s + CLOCK_AHEAD_S, -math.inf, readings.time)
        highest = np.maximum.accumulate(times)
        starts = None if readings.samples is None else np.append(0, readings.samples.cumsum())
        at = 0
        while at < len(readings):
            if self._beat_end_s <= times[at] < self._beat_end_s + LEAP_S:
                self._begin_beat(times[at], listened=True)
            leaps, stop = times[at] >= self._beat_end_s, at + 1
            if not leaps:
                if highest[at] >= self._beat_end_s:  # a leap that the clock did not follow
                    highest[at:] = np.maximum.accumulate(times[at:])
                stop = at + int(np.searchsorted(highest[at:], self._beat_end_s))
                self._leaps_s.clear()
            part = _part(readings, starts, at, stop)
            vouched = NOT_VOUCHED if leaps else VOUCHED
            self._density.apply(
                part, origin, self._sink.now, self._sink, wall_s=self._wall_s, vouched=vouched, flush=False
            )
            if leaps and times[at] > -math.inf:
                self._note_leap(times[at])
            at = stop

    def feed_all(self, batches: Iterable[Decoded], now: float) -> None:
        """Put out every record that is ready by their end. `now` is the wall clock."""
        self._wall_s = now
        for decoded in batches:
            self.feed(decoded)
        self._density.flush(self._sink.now, self._sink)
        if self._sink.scores:
            self._sink.scores.score(full_only=False)

    def finish(self) -> None:
        """Publish a last snapshot of every sensor and a last similarity round."""
        self._density.conclude(self._sink.now, self._sink)
        self._sink.end_rounds(begun_only=True)
        self._density.publish_all(self._sink.now, self._sink)
        self._sink.end_rounds(begun_only=False)
        (self._sink.scores or self._sink).score(full_only=False)
        for group in self.peers:
            self.peers.settle(group, self._sink, for_good=True)

    def _note_leap(self, time_s: float) -> None:
        """The clock starts, or follows a leap, only after several readings: one wild time silences nobody."""
        self._leaps_s.append(time_s)
        if len(self._leaps_s) == _LEAP_WITNESSES:
            sound_s = statistics.median(self._leaps_s) + LEAP_S
            self._begin_beat(max(leap for leap in self._leaps_s if leap <= sound_s), listened=False)
            self._leaps_s.clear()

    def _begin_beat(self, time_s: float, *, listened: bool) -> None:
        """Readings count as heard at the end of their beat, so that no silence is overstated."""
        self._sink.now = start_s = float(time_s // self._beat_s * self._beat_s)
        self._density.tick(start_s, self._sink, lag_s=0.0 if listened else math.inf)
        self._sink.now = self._beat_end_s = max(start_s + self._beat_s, math.nextafter(time_s, math.inf))


def learn_baselines(
    rules: Rules, batches: Iterable[Decoded], now: float, start_s: float = -math.inf, end_s: float = math.inf
) -> Baselines:
    """What the alerts learn from readings in time order, of which those in the span are known to be good."""
    pipeline = Pipeline(
        replace(rules, neighbours=0, history_s=None),
        Discard().publish,
        now,
        output_all=Discard().publish_all,
        trusting=True,
        keep="last",
    )
    for decoded in batches:
        readings = decoded.readings
        starts = None if readings.samples is None else np.append(0, readings.samples.cumsum())
        first, stop = np.searchsorted(readings.time, [start_s, end_s]).tolist()
        pipeline.feed(Decoded(_part(readings, starts, first, stop)))
    pipeline.finish()
    return pipeline.peers.baselines()


def _part(readings: Readings, starts: Ints | None, start: int, stop: int) -> Readings:
    """`starts` has the place of each reading's first sample, if any has several."""
    part = slice(start, stop)
    values = readings.value[part if starts is None else slice(starts[start], starts[stop])]
    samples = None if readings.samples is None else readings.samples[part]
    stream, offset = readings.stream[part], readings.offset[part]
    return Readings(readings.streams, stream, readings.time[part], offset, values, samples)


def _beat_s(profile: Profile) -> float:
    usual_s = profile.shape.step / 2 if profile.shape.timed else _COUNT_BEAT_S
    return min(usual_s, (profile.silence_s or math.inf) / _BEATS_A_SILENCE)
