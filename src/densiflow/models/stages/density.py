"""The density stage: the windows of one state partition's sensors."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final

import msgspec
import numpy as np
from msgspec.structs import replace

from densiflow.models.arrays import Bools, Floats, Ints, Records, grown
from densiflow.models.assets import Tags
from densiflow.models.density.quadruples import Quadruple
from densiflow.models.encoded import Encoded
from densiflow.models.lag import CAUGHT_UP_S
from densiflow.models.limits import CLOCK_AHEAD_S, ORIGINAL_BYTES
from densiflow.models.ragged import Ragged, get_row, select_rows
from densiflow.models.readings import OFFLINE, Origin, Origins, Readings, Stream
from densiflow.models.records import DensityRecord, HistoryRecord, RejectedRecord, to_json, utc
from densiflow.models.rejections import Refusal
from densiflow.models.rules import Rules
from densiflow.models.stages.sink import Discard, Sink
from densiflow.models.window import staleness
from densiflow.models.window.digest import Digests
from densiflow.models.window.idleness import turns_long_idle
from densiflow.models.window.links import Links
from densiflow.models.window.listening import Listening
from densiflow.models.window.movement import PUBLISHED
from densiflow.models.window.pending import CAPACITY, MOST_A_SENSOR, Pending
from densiflow.models.window.sensor import Reading, Sensor, origin_id
from densiflow.models.window.sensor_arrays import NOTHING
from densiflow.models.window.sensors import CARRIED, NO_STARTS, Sensors
from densiflow.models.window.snapshots import Windows, make_snapshots, quadruples_of
from densiflow.models.window.time_checks import Decisions, check_time, conclude, refuse, was_set_back
from densiflow.models.window.walk import Batch, Options, walk

_FUTURE = Refusal("future", "more than a day ahead of this machine's clock")
_DUPLICATE = Refusal("duplicate", "the same time and value as a recent reading")
_HISTORY_BATCH = CAPACITY // MOST_A_SENSOR
_PLAIN: Final = ("C", "W")
"""A strided or read-only array would have `walk` compiled once more."""

VOUCHED, NOT_VOUCHED = np.ones(1, bool), np.zeros(1, bool)
"""For all of a batch's readings."""

_CROWDED_S, _ONE_OFF_S, _FULLEST = 600.0, 60.0, 0.9
"""For this long after a refusal, names heard only once, at least this long ago, go until the rest fit."""

Silences = tuple[list[str], list[str]]
"""What a tick has decided: the sensors that turned stale, and those that were forgotten."""


@dataclass
class SensorBudget:
    """How many sensors the stages of one worker may hold together."""

    limit: int
    used: int = 0
    refused_at: float = -math.inf
    """When a new sensor last found no room."""


class DensityStage:
    """Readings and a clock in; density records, digests and rejections out.

    Compiled code counts the ordinary readings, and copies a window whenever its round closes. It hands back a
    reading of a new stream and one with a doubtful time, and `_handle` deals with that alone.
    """

    def __init__(self, rules: Rules, budget: SensorBudget) -> None:
        self.needs_checkpoint = False
        """State has changed in a way that applying the same readings and ticks again would not repeat."""
        self._rules, self._budget = rules, budget
        self._alone = rules.densities_alone
        """If so, the peer groups are told nothing."""
        self._sensors = Sensors(rules)
        self._links = Links()
        self._published = np.zeros(0, PUBLISHED)
        self._ticked_s, self._listening = -math.inf, Listening({})

    def __iter__(self) -> Iterator[str]:
        return iter(self._sensors.rows)

    def __contains__(self, name: object) -> bool:
        return name in self._sensors.rows

    def __len__(self) -> int:
        return len(self._sensors.rows)

    def apply(
        self, readings: Readings, origin: Origin | Origins, now: float, sink: Sink, quiet: bool = False,
        *, wall_s: float | None = None, vouched: Bools = NOT_VOUCHED, flush: bool = True,
    ) -> None:  # fmt: skip
        """Count the readings. If `quiet`, the state changes alike, but nothing is estimated or put out.

        Silence is measured by `now`. So is a time in the future, unless `wall_s` is given. A reading is
        `vouched` for if its supply has reached its time. Without `flush`, some snapshots may wait for a
        later call, so that more are made at once.
        """
        now, out, sensors = float(now), None if quiet else sink, self._sensors
        wall_s = now if wall_s is None else float(wall_s)
        origins = Origins.of_one(origin) if isinstance(origin, Origin) else origin
        origin_ids = np.array([origin_id(one) for one in origins.known])[origins.numbers]
        links, streams = self._links.of(readings.streams), np.require(readings.stream, np.int64, _PLAIN)
        times, values = (np.require(column, np.float64, _PLAIN) for column in (readings.time, readings.value))
        starts = (
            NO_STARTS if readings.samples is None else np.append(0, readings.samples.cumsum(dtype=np.int64))
        )
        batch = Batch(links, streams, times, values, starts, origin_ids, vouched)
        at, pending, options = 0, sensors.pending, Options(now, wall_s, quiet, trusted=False)
        while at < len(streams):
            self._make_room(now, sink)
            at = walk(sensors.arrays, pending, batch, options, at)
            if at < len(streams) and pending.room:
                samples = values[starts[at] : starts[at + 1]] if len(starts) else values[at : at + 1]
                reading = Reading(
                    origins.at(at), int(readings.offset[at]), float(times[at]), samples.tolist()
                )
                is_vouched = bool(vouched[min(at, len(vouched) - 1)])
                stream = readings.streams[streams[at]]
                if math.isfinite(samples[0]):
                    row = self._handle(stream, reading, is_vouched, wall_s, now, out)
                else:
                    row = self._hear(stream, reading, wall_s, now, out)
                if row is not None:
                    links[streams[at]] = row
                at += 1
        if flush:
            self.flush(now, sink)

    def flush(self, now: float, sink: Sink) -> None:
        """Publish the snapshots that wait."""
        sensors, rules = self._sensors, self._rules
        if sensors.pending.room == CAPACITY:
            return
        heads, blocks = sensors.pending.take()
        if heads["whole"].any():
            whole, rest = np.flatnonzero(heads["whole"]), np.flatnonzero(heads["whole"] == 0)
            self._record(heads.take(whole), select_rows(blocks, whole), sink)
            if not len(rest):
                return
            heads, blocks = heads.take(rest), select_rows(blocks, rest)
        if rules.refresh_budget:
            self._published = grown(self._published, sensors.arrays.rows)
        self._hand_over(heads, blocks, sink)
        live, rows = sensors.arrays.heads, heads["row"][heads["interim"] == 0]
        live["due_s"][rows] = now + (rules.refresh_interval_s(self._budget.used) or 0)
        live["check_s"][rows] = now + staleness.CHECK_EVERY_S

    def tick(
        self, now: float, sink: Sink, *, lag_s: float, tick_s: float = staleness.SHORTEST_TICK_S
    ) -> Silences:
        """Refresh, mark stale and forget. What is too much for one call is left for the next, in `tick_s`."""
        now, rules, sensors = float(now), self._rules, self._sensors
        since_s = max(now - self._ticked_s, 0.0)
        if rules.refresh_s:
            self.flush(now, sink)
        arrays, retention_s = sensors.arrays, float(rules.retention_s or math.inf)
        within_s = staleness.MOVED_WITHIN_S if rules.refresh_budget else rules.refresh_s
        tick = staleness.Tick(now, since_s, float(lag_s), retention_s, float(within_s or -math.inf))
        waiting, stale, forgotten = staleness.review(
            arrays.heads[: arrays.rows], arrays.blocks, arrays.profiles, self._published, tick
        )
        self._listen(now, lag_s)
        if lag_s < CAUGHT_UP_S and not len(forgotten) and now - self._budget.refused_at < _CROWDED_S:
            forgotten = self._one_offs(now)
            waiting, stale = (np.setdiff1d(rows, forgotten, assume_unique=True) for rows in (waiting, stale))
        if not (len(waiting) or len(stale) or len(forgotten)):
            return [], []
        batch = staleness.batch_size(len(self), within_s, tick_s) if within_s else len(self)
        stale, forgotten = stale[:batch], forgotten[:batch]
        silences = [sensors.names[row] for row in stale], [sensors.names[row] for row in forgotten]
        self._record_unfinished(stale, now, sink)
        self._silence(stale, forgotten, sink)
        due = staleness.due_rows(arrays.heads, waiting, now, batch, tick_s)
        self._publish(np.append(stale, due), now, sink)
        return silences

    def forget(self, names: list[str], now: float, sink: Sink) -> None:
        self.flush(now, sink)
        rows = np.array([self._sensors.rows[name] for name in names], np.int64)
        self._silence(rows[:0], rows, sink)

    def redo(self, silences: Silences) -> None:
        """Repeat what a tick decided, with no output."""
        rows = self._sensors.rows
        stale, forgotten = (np.array([rows[n] for n in names if n in rows], np.int64) for names in silences)
        self._silence(stale, forgotten, Discard())

    def conclude(self, now: float, sink: Sink) -> None:
        """The input has ended: count or reject the readings that are still held, and complete history."""
        for row in sorted(self._sensors.held):
            sensor = self._sensors.view(row)
            self._carry_out(conclude(sensor), sensor, float(now), sink)
        self._record_unfinished(np.fromiter(self._sensors.rows.values(), np.int64), now, sink)

    def publish_all(self, now: float, sink: Sink) -> None:
        self._publish(np.fromiter(self._sensors.rows.values(), np.int64), now, sink)

    def quadruples(self, name: str) -> list[Quadruple]:
        """Of the sensor's sub-windows, as its next snapshot would see them. KeyError if it is unknown."""
        sensors, row = self._sensors, self._sensors.rows[name]
        head, waiting, sensors.pending = sensors.arrays.heads[row].copy(), sensors.pending, Pending()
        sensors.copy(np.array([row]))
        (*amended, copy), blocks = sensors.pending.take()
        sensors.arrays.heads[row], sensors.pending = head, waiting
        return quadruples_of(get_row(blocks, len(amended)), copy, sensors.arrays.profiles[copy["profile"]])

    def profiles(self) -> set[str]:
        """Those that the sensors have."""
        return {name.partition(CARRIED)[0] for name in self._sensors.in_use}

    @property
    def unsaved_bytes(self) -> int:
        """About how much `changes` would give."""
        return self._sensors.unsaved_bytes

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The state that has changed since the last call, to be stored atomically. None deletes a key."""
        self.needs_checkpoint = False
        return (self._sensors.changes() | self._listening.changes()).items()

    def restore(self, items: Mapping[bytes, bytes]) -> None:
        """Load a new stage. Raises IncompatibleStateError if the state has another Shape or format."""
        self._sensors.restore(items)
        self._listening = Listening(items)
        self._budget.used += len(self)
        self.needs_checkpoint = self._rules.carry_over

    def close(self) -> None:
        """Give the stage's share of the budget back. The stage must not be used afterwards."""
        self._budget.used -= len(self)
        self._sensors.rows.clear()

    def _listen(self, now: float, lag_s: float) -> None:
        """The first tick has begun every silence anew, so it adds what earlier owners have heard of each."""
        before, self._ticked_s = self._ticked_s, now
        if before == -math.inf:
            heads = self._sensors.arrays.heads
            heads["silent_from_s"] -= self._listening.seconds_between(heads["heard_s"], now)
        elif before < now and lag_s < math.inf and len(self):
            self._listening.add(before, now)

    def _one_offs(self, now: float) -> Ints:
        """Sensors with a single reading that give way to new ones: the stale, and then the youngest.

        Were it the oldest, too large a fleet would lose each sensor just before its next reading.
        """
        heads, budget = self._sensors.arrays.heads, self._budget
        lone = (heads["taken"] > 0) & (heads["total"] + heads["earlier"] + heads["has_held"] <= 1)
        rows = np.flatnonzero(lone & (heads["heard_s"] < now - _ONE_OFF_S))
        rows = rows[np.lexsort((-heads["heard_s"][rows], heads["stale"][rows] == 0))]
        return rows[: max(budget.used - int(budget.limit * _FULLEST), 0)]

    def _handle(
        self, stream: Stream, reading: Reading, vouched: bool, wall_s: float, now: float, sink: Sink | None
    ) -> int | None:
        """Deal with a reading that `walk` has handed back. Returns its sensor's row, unless it is refused."""
        sensors, row = self._sensors, self._sensors.rows.get(stream.sensor)
        refusal = _FUTURE if reading.time > wall_s + CLOCK_AHEAD_S else None
        if row is not None and not refusal and sensors.is_duplicate(row, reading, now):
            refusal, sensors.arrays.heads["unsaved"][row] = _DUPLICATE, 1
        if row is not None and not refusal:
            if CARRIED in (own := sensors.profile_names[row]):
                present = Stream(stream.sensor, sensors.groups[row], True, own.partition(CARRIED)[0])
                self._move(row, present, now, sink)
            if was_set_back(sensors.view(row), reading.time, wall_s):
                self._finish_window(row, now, sink)
                sensors.rewind(row, reading.time)
            refusal = refuse(sensors.view(row), reading)
        if not refusal and row is None and sink is not None and self._budget.used >= self._budget.limit:
            self.needs_checkpoint, self._budget.refused_at = True, now
            refusal = Refusal("too_many_sensors", f"the worker has room for {self._budget.limit} sensors")
        if refusal:
            self._reject(
                stream.sensor,
                stream.group if row is None else sensors.groups[row],
                reading,
                refusal,
                now,
                sink,
            )
            return None
        if row is None:
            row = sensors.admit(stream.sensor, stream.group, stream.profile)
            sensors.tag(row, stream.tags)
            self._budget.used += 1
        elif self._moves(row, stream):
            self._move(row, stream, now, sink)
        self._retag(row, stream.tags, now, sink)
        sensor = sensors.view(row)
        head = sensor.head
        self._carry_out(check_time(sensor, reading, vouched, wall_s), sensor, now, sink)
        head["heard_s"], head["stale"] = now, 0
        head["heard"] = head["unsaved"] = 1
        if sensor.held:
            head["unpublished"] = head["unchecked"] = 1
        return row

    def _hear(
        self, stream: Stream, news: Reading, wall_s: float, now: float, sink: Sink | None
    ) -> int | None:
        """Deal with news, which makes no sensor and moves none. Returns the row, if `walk` may link to it."""
        sensors, row = self._sensors, self._sensors.rows.get(stream.sensor)
        if row is None or news.time > wall_s + CLOCK_AHEAD_S:
            return None
        head, offline = sensors.arrays.heads[row], news.samples[0] == OFFLINE
        turns = offline != bool(head["stale"])
        overtaken = news.time < max(head["newest"], head["news_s"] or -math.inf)
        if (turns and not overtaken) or not (turns or offline):
            tell = turns or turns_long_idle(head, sensors.arrays.profiles[head["profile"]], news.time)
            if offline and sink is not None:
                self._record_unfinished(np.array([row]), now, sink)
            head["heard"] = head["unsaved"] = 1
            head["heard_s"], head["news_s"], head["stale"] = now, news.time, offline
            head["patience_s"] = 0 if offline else head["patience_s"]
            if tell and sink is not None:
                self._publish(np.array([row]), now, sink)
        changes = self._moves(row, stream) or stream.tags != sensors.tags.get(row)
        return None if changes or CARRIED in sensors.profile_names[row] else row

    def _carry_out(self, decisions: Decisions, sensor: Sensor, now: float, sink: Sink | None) -> None:
        sensors = self._sensors
        name, group = sensors.names[sensor.row], sensors.groups[sensor.row]
        for reading, refusal in decisions:
            if refusal:
                self._reject(name, group, reading, refusal, now, sink)
                continue
            if sink is not None:
                self._make_room(now, sink)
            if not sensors.count(sensor, reading, now, quiet=sink is None):
                self._reject(name, group, reading, _DUPLICATE, now, sink)
        sensors.keep_held(sensor)

    def _hand_over(self, heads: Records, blocks: Ragged[Floats], sink: Sink) -> None:
        """Make snapshots of pending windows."""
        if self._rules.neighbours == 0:
            heads["changed_from"] = NOTHING  # Only scores need the summaries of sub-windows.
        if self._alone:
            heads["reported_to"] = NOTHING  # Only alerts need evidence.
        records, digests = make_snapshots(self._named(heads, blocks), self._published)
        if self._alone:
            sink.publish_all(records)
        else:
            sink.snapshots(records.select((heads["interim"] == 0).tolist()), digests)

    def _named(self, heads: Records, blocks: Ragged[Floats]) -> Windows:
        sensors, rows = self._sensors, heads["row"].tolist()
        tags = list(map(sensors.tags.get, rows)) if sensors.tags else []
        names, groups = [sensors.names[row] for row in rows], [sensors.groups[row] for row in rows]
        return Windows(heads, blocks, names, groups, tags, sensors.profiles, sensors.arrays.profiles)

    def _record(self, heads: Records, blocks: Ragged[Floats], sink: Sink) -> None:
        """Publish history. A value that held through several windows has a record for each that is kept."""
        records, digests = make_snapshots(self._named(heads, blocks), self._published[:0], HistoryRecord)
        if heads["whole"].max() > 1:
            records = self._with_held_windows(records, digests, heads["whole"].tolist())
        sink.publish_all(records)

    def _with_held_windows(
        self, records: Encoded[DensityRecord], digests: Digests, windows: list[int]
    ) -> Encoded[DensityRecord]:
        places, texts = [], []
        for place, (start, end) in enumerate(digests.rows[["window_start", "window_end"]].tolist()):
            for back in range(windows[place] - 1, -1, -1):
                if (shift := back * (end - start)) < (self._rules.history_s or 0):
                    bounds = {"window_start": utc(start - shift), "window_end": utc(end - shift)}
                    places.append(place)
                    texts.append(to_json(replace(records[place], **bounds)))
        keys, groups = ([names[place] for place in places] for names in (records.keys, records.groups))
        return Encoded(records.kind, keys, groups, records.gauges[places], texts)

    def _record_unfinished(self, rows: Ints, now: float, sink: Sink) -> None:
        self.flush(now, sink)
        if self._rules.history_s is not None:
            for start in range(0, len(rows), _HISTORY_BATCH):
                self._sensors.copy_unfinished(rows[start : start + _HISTORY_BATCH])
                self.flush(now, sink)

    def _make_room(self, now: float, sink: Sink) -> None:
        if not self._sensors.pending.room:
            self.flush(now, sink)

    def _publish(self, rows: Ints, now: float, sink: Sink) -> None:
        self.flush(now, sink)
        for start in range(0, len(rows), CAPACITY):
            self._sensors.copy(rows[start : start + CAPACITY])
            self.flush(now, sink)

    def _moves(self, row: int, stream: Stream) -> bool:
        """A named group takes the sensor. Within its group, it takes on the stream's profile.

        That changes its window only if it supersedes the old one, or two streams would each empty it in turn.
        """
        if stream.group != self._sensors.groups[row]:
            return stream.named_group
        own, new, rules = self._sensors.profile_names[row], stream.profile, self._rules
        return new != own and (
            rules.profile(new).shape == rules.profile(own).shape or rules.supersedes(new, own)
        )

    def _move(self, row: int, stream: Stream, now: float, sink: Sink | None) -> None:
        """Under another Shape the window starts afresh, and `total` carries on."""
        sensors = self._sensors
        if self._rules.profile(stream.profile).shape != sensors.view(row).shape:
            self._finish_window(row, now, sink)
            sensors.start_afresh(row)
        if sink is not None:
            self.flush(now, sink)
        if sink is not None and stream.group != sensors.groups[row] and not self._alone:
            sink.leave(sensors.groups[row], sensors.names[row], False)
        self._links.cut([row])
        sensors.move(row, stream.group, stream.profile)

    def _retag(self, row: int, tags: Tags | None, now: float, sink: Sink | None) -> None:
        """A sensor has the tags of the last reading to come. The snapshots that wait keep the old ones."""
        if tags != self._sensors.tags.get(row):
            if sink is not None:
                self.flush(now, sink)
            self._links.cut([row])
            self._sensors.tag(row, tags)

    def _finish_window(self, row: int, now: float, sink: Sink | None) -> None:
        sensor = self._sensors.view(row)
        self._carry_out(conclude(sensor), sensor, now, sink)
        if sink is not None:
            self._record_unfinished(np.array([row]), now, sink)

    def _silence(self, stale: Ints, forgotten: Ints, sink: Sink) -> None:
        sensors = self._sensors
        sensors.arrays.heads["stale"][stale] = sensors.arrays.heads["unsaved"][stale] = 1
        if len(forgotten):
            self._links.cut(forgotten.tolist())
        for row in forgotten.tolist():
            sink.tombstone("density", sensors.names[row])
            if not self._alone:
                sink.leave(sensors.groups[row], sensors.names[row], True)
            sensors.remove(row)
        self._budget.used -= len(forgotten)

    def _reject(
        self, sensor: str, group: str, reading: Reading, refusal: Refusal, now: float, sink: Sink | None
    ) -> None:
        if sink is not None:
            self.flush(now, sink)
            sink.publish(_rejection(sensor, group, reading, refusal))


def _rejection(sensor: str, group: str, reading: Reading, refusal: Refusal) -> RejectedRecord:
    """The message stayed with the decoder, so `original` is the reading in the default input format."""
    value = reading.samples[0] if len(reading.samples) == 1 else reading.samples
    original = msgspec.json.encode({"sensor": sensor, "value": value, "time": reading.time})
    return RejectedRecord(
        sensor=sensor,
        group=group,
        time=utc(reading.time),
        reason=refusal.reason,
        detail=refusal.detail,
        topic=reading.origin.topic,
        partition=reading.origin.partition,
        offset=reading.offset,
        original=original[:ORIGINAL_BYTES],
    )
