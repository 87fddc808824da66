"""What the pages show, gathered from output records in bounded memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from densiflow.models.alerts.commands import Mute
from densiflow.models.encoded import decoded
from densiflow.models.incidents import IncidentRecord, incidents
from densiflow.models.patterns import matching
from densiflow.models.records import (
    AlertRecord,
    DensityRecord,
    GroupRecord,
    Neighbour,
    OutputRecord,
    RejectedRecord,
    SimilarityRecord,
    key_of,
)
from densiflow.web.history import History, frame, merge_frames
from densiflow.web.matrix import Matrix, distance_matrix
from densiflow.web.spread import spread_of

FLEET_FRAMES = 250_000
SENSOR_FRAMES = 720
FLEET_EPISODES = 50_000
SENSOR_EPISODES = 50
INCIDENTS = 50
NEIGHBOURS = 10
MATRIX_SENSORS = 100
_LONG_BYTES = 2500
"""A longer similarity record is cut to the neighbours that are shown."""

_encode = msgspec.json.Encoder().encode
_density, _group = partial(decoded, DensityRecord), partial(decoded, GroupRecord)


class Row(msgspec.Struct, array_like=True, gc=False):
    """A line of the fleet list."""

    sensor: str
    group: str
    status: str = "warming"
    spread: tuple[float, ...] = ()
    """Quantiles 0.05, 0.25, 0.5, 0.75 and 0.95; empty before the first density."""
    firing: tuple[str, ...] = ()
    alerts: int = 0
    """How many have fired, resolved ones included."""
    critical: bool = False
    """Whether one that is firing is."""
    kinds: tuple[str, ...] = ()
    """Of all the alerts that have fired."""
    fired: float | None = None
    """When the newest of those that are firing did, in epoch seconds."""
    period: float | None = None
    gap: float | None = None
    ratio: float | None = None
    """Those of its similarity record."""
    muted: float | None = None
    """Until when, in epoch seconds."""
    labels: tuple[str, ...] = ()
    """For the search, as NAME=VALUE. The asset is among them, unless the sensor's name holds it."""


class _Standing(msgspec.Struct, gc=False):
    gap: float | None = None
    ratio: float | None = None


_standing = msgspec.json.Decoder(_Standing).decode


class Episode(msgspec.Struct, gc=False):
    """An alert, from firing to resolution. Times are epoch seconds."""

    kind: str
    reason: str
    start: float
    end: float | None = None
    severity: str = "warning"
    group: str = ""
    id: str = ""


class Detail(msgspec.Struct):
    density: DensityRecord | None
    neighbours: list[Neighbour]
    episodes: list[Episode]
    frames: bytes


@dataclass(slots=True)
class _Shown:
    row: Row
    density: bytes = b""
    neighbours: bytes = b""
    history: History = field(default_factory=History)
    episodes: list[tuple[Episode, bytes]] = field(default_factory=list)
    """Each with the frame at which it fired, which thinning must not lose."""
    alerts: list[AlertRecord] = field(default_factory=list)
    """The records that began and ended those."""


class Store:
    """Holds up to `capacity` sensors; past that, an alerting sensor displaces a quiet one. Not thread-safe.

    History is thinned to cover the whole run, or as much of its end as `longest_stride` allows.
    """

    def __init__(self, capacity: int, longest_stride: float = math.inf) -> None:
        self.full = False
        """Whether a sensor was left out."""
        self._capacity = capacity
        self._longest_stride = longest_stride
        self._sensors: dict[str, _Shown] = {}
        self._groups: dict[str, bytes] = {}
        self._fitted_for = 1
        self._changed: set[str] = set()
        """Their rows are brought up to date only when they are asked for."""
        self._incidents: dict[float, list[IncidentRecord]] = {}
        """By their gap, until the alerts change."""

    def add(self, record: OutputRecord, text: bytes = b"") -> None:
        """`text` is its JSON, where that is at hand."""
        if isinstance(record, AlertRecord):
            self._add_alert(record)
        elif not isinstance(record, RejectedRecord):
            self.add_text(type(record), key_of(record) or "", record.group, text or _encode(record))

    def add_text(self, kind: type, key: str, group: str, text: bytes) -> None:
        """A record as JSON, which is decoded only if it is shown."""
        if kind is DensityRecord and (sensor := self._admit(key, group)):
            sensor.row.group, sensor.density = group, text
            self._changed.add(key)
            if sensor.history.add(text):
                self._fit(sensor)
        elif kind is GroupRecord and (key in self._groups or len(self._groups) < self._capacity):
            self._groups[key] = text
        elif kind is SimilarityRecord and (sensor := self._admit(key, group)):
            if len(text) > _LONG_BYTES:
                record = decoded(SimilarityRecord, text)
                text = _encode(msgspec.structs.replace(record, neighbours=record.neighbours[:NEIGHBOURS]))
            sensor.neighbours = text
            self._changed.add(key)

    def remove(self, output: str, name: str) -> None:
        """Apply a tombstone. Topics are read in no common order, so it never outweighs a firing alert."""
        if output == "groups":
            self._groups.pop(name, None)
        elif not (sensor := self._sensors.get(name)):
            return
        elif output == "similarity":
            sensor.neighbours = b""
            self._changed.add(name)
        elif output == "density" and sensor.row.firing:
            sensor.density, sensor.row.spread = b"", ()
        elif output == "density":
            del self._sensors[name]
            self._incidents.clear()
            self._changed.discard(name)

    def rows(self) -> list[Row]:
        """Critical and firing sensors first, then those that have alerted, then by group and name."""
        while self._changed:
            if (sensor := self._sensors.get(self._changed.pop())) and sensor.density:
                density = _density(sensor.density)
                sensor.row.spread, sensor.row.status = spread_of(density), density.status
                sensor.row.labels = _searchable(density)
                standing = _standing(sensor.neighbours or b"{}")
                sensor.row.period, sensor.row.gap, sensor.row.ratio = (
                    density.period,
                    standing.gap,
                    standing.ratio,
                )
        rows = [sensor.row for sensor in self._sensors.values() if sensor.density or sensor.row.firing]
        return sorted(
            rows, key=lambda row: (not row.critical, not row.firing, not row.alerts, row.group, row.sensor)
        )

    def fleet(self, mutes: Sequence[Mute] = ()) -> dict[str, object]:
        """`mutes` come in order of their ends."""
        rows = self.rows()
        covered = [list(matching(mute.pattern, self._sensors)) for mute in mutes]
        until = {name: mute.until for mute, names in zip(mutes, covered, strict=True) for name in names}
        for row in rows:
            row.muted = until.get(row.sensor)
        return {
            "columns": Row.__struct_fields__,
            "rows": rows,
            "groups": [*self._groups],
            "full": self.full,
            "mutes": [
                {"pattern": mute.pattern, "until": mute.until, "sensors": len(names)}
                for mute, names in zip(mutes, covered, strict=True)
            ],
        }

    def incidents(self, gap_s: float) -> list[IncidentRecord]:
        """Of the alerts that it holds."""
        if gap_s not in self._incidents:
            alerts = (alert for sensor in self._sensors.values() for alert in sensor.alerts)
            self._incidents[gap_s] = incidents(alerts, gap_s)
        return self._incidents[gap_s]

    def group(self, name: str) -> GroupRecord | None:
        return _group(self._groups[name]) if name in self._groups else None

    def neighbours(self, name: str) -> list[Neighbour]:
        sensor = self._sensors.get(name)
        return (
            decoded(SimilarityRecord, sensor.neighbours).neighbours[:NEIGHBOURS]
            if sensor and sensor.neighbours
            else []
        )

    def episodes(self, name: str) -> list[Episode]:
        return [episode for episode, _ in self._sensors[name].episodes]

    def detail(self, name: str, frames: int = 2 * SENSOR_FRAMES) -> Detail | None:
        if not (sensor := self._sensors.get(name)) or not (sensor.density or sensor.row.firing):
            return None
        density = _density(sensor.density) if sensor.density else None
        parts = [bytes(sensor.history.frames), *(pinned for _, pinned in sensor.episodes)]
        merged = merge_frames(b"".join([*parts, frame(density) if density else b""]), frames)
        return Detail(density, self.neighbours(name), self.episodes(name), merged)

    def matrix(self, members: Iterable[Row], focus: str = "", size: int = MATRIX_SENSORS) -> Matrix:
        """Of a large group: `focus`, its neighbours and firing sensors, then an even sample by median."""
        rows = sorted((row for row in members if row.spread), key=lambda row: row.spread[2])
        near = {neighbour.sensor for neighbour in self.neighbours(focus)}
        special = [row for row in rows if row.firing or row.sensor == focus or row.sensor in near]
        special.sort(key=lambda row: (row.sensor != focus, row.sensor not in near))
        names = dict.fromkeys(row.sensor for row in special[: size // 2])
        rest = [row.sensor for row in rows if row.sensor not in names]
        room = min(size - len(names), len(rest))
        names |= dict.fromkeys(rest[i * (len(rest) - 1) // max(room - 1, 1)] for i in range(room))
        return distance_matrix([_density(self._sensors[name].density) for name in sorted(names)], len(rows))

    def _add_alert(self, record: AlertRecord) -> None:
        firing = record.state == "firing"
        if not (sensor := self._admit(record.sensor, record.group, displace=firing)):
            return
        row, time = sensor.row, record.time.timestamp()
        row.labels = row.labels or _searchable(record)
        same = (episode for episode, _ in sensor.episodes if episode.end is None)
        begun = next((one for one in same if (one.kind, one.group) == (record.kind, record.group)), None)
        if firing or begun:
            sensor.alerts.append(record)
            self._incidents.clear()
        if firing and not begun:
            episode = Episode(
                record.kind, record.reason, time, None, record.severity, record.group, record.id
            )
            sensor.episodes.append((episode, frame(_density(sensor.density)) if sensor.density else b""))
            row.alerts, row.kinds = row.alerts + 1, tuple(dict.fromkeys([*row.kinds, record.kind]))
        elif begun and firing and record.severity == "critical":
            begun.severity = record.severity
        elif begun and not firing:
            begun.end = time
        lasting = [episode for episode, _ in sensor.episodes if episode.end is None]
        row.firing = tuple(dict.fromkeys(episode.kind for episode in lasting))
        row.fired = max((episode.start for episode in lasting), default=None)
        row.critical = any(episode.severity == "critical" for episode in lasting)
        self._fit(sensor)

    def _admit(self, name: str, group: str, *, displace: bool = False) -> _Shown | None:
        if sensor := self._sensors.get(name):
            return sensor
        if len(self._sensors) >= self._capacity:
            self.full = True
            quiet = (other for other, held in reversed(self._sensors.items()) if not held.row.firing)
            if not displace or (displaced := next(quiet, None)) is None:
                return None
            del self._sensors[displaced]
        sensor = self._sensors[name] = _Shown(Row(name, group))
        if len(self._sensors) > 1.25 * self._fitted_for:
            self._fitted_for = len(self._sensors)
            for held in self._sensors.values():
                self._fit(held)
        return sensor

    def _fit(self, sensor: _Shown) -> None:
        """Hold a sensor to its share of the fleet's memory."""
        count = len(self._sensors)
        sensor.history.fit(min(SENSOR_FRAMES, FLEET_FRAMES // count), self._longest_stride)
        excess = len(sensor.episodes) - min(SENSOR_EPISODES, max(4, FLEET_EPISODES // count))
        if excess > 0:
            for resolved in [pair for pair in sensor.episodes if pair[0].end is not None][:excess]:
                sensor.episodes.remove(resolved)
                _drop_first(sensor.alerts, resolved[0])


def _searchable(record: DensityRecord | AlertRecord) -> tuple[str, ...]:
    labels = record.labels if record.asset in record.sensor else {"asset": record.asset, **record.labels}
    return tuple(f"{name}={value}" for name, value in labels.items())


def _drop_first(alerts: list[AlertRecord], episode: Episode) -> None:
    """The records of the oldest alert of the episode's kind."""
    for alert in [one for one in alerts if (one.kind, one.group) == (episode.kind, episode.group)]:
        alerts.remove(alert)
        if alert.state == "resolved":
            return


def shown_incidents(found: Sequence[IncidentRecord]) -> dict[str, object]:
    """The fleet's part on incidents: those that are firing, and then the latest."""
    urgent = sorted(found, key=lambda one: (one.state == "firing", one.since), reverse=True)
    return {"incidents": urgent[:INCIDENTS], "incident_count": len(found)}
