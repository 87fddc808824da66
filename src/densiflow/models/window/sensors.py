"""The windows of many sensors, by name: counting into them, copying them for snapshots, storing them."""

import math
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from densiflow.models import layouts
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.assets import Tags
from densiflow.models.jit import jit
from densiflow.models.ragged import Ragged
from densiflow.models.rules import Rules
from densiflow.models.structured import Rows
from densiflow.models.window import checkpoint, duplicates
from densiflow.models.window.pending import Pending
from densiflow.models.window.sensor import Reading, Sensor, origin_id
from densiflow.models.window.sensor_arrays import EVERYTHING, Head, ProfileRow, SensorArrays, profile_records
from densiflow.models.window.time_checks import conclude
from densiflow.models.window.updates import rewind
from densiflow.models.window.walk import Batch, Options, walk

CARRIED = "\0"
"""Parts the name of a profile from the earlier shape that a sensor still has."""
NO_STARTS = np.empty(0, np.int64)
_FIRST = np.zeros(1, np.int64)
_VOUCHED = np.ones(1, bool)
_EMPTY_BYTES = 1150
"""About what a stored sensor takes besides its block."""


@jit
def _rewind(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], row: int, time: float
) -> None:
    blocks[row] = rewind(blocks[row], heads[row], profiles[heads[row].profile], time)


class Sensors:
    """A sensor is known by its row. `names` and `groups` are indexed by that."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self.profiles = rules, list(rules.profiles.values())
        self.arrays = SensorArrays(self._records())
        self.pending = Pending()
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.groups: list[str] = []
        self.profile_names: list[str] = []
        """As the streams gave them: the rules may no longer have one."""
        self.in_use: Counter[str] = Counter()
        """How many sensors have each of those."""
        self.held: dict[int, list[Reading]] = {}
        self.tags: dict[int, Tags] = {}
        """Of the sensors that have any."""
        self._numbers = {name: number for number, name in enumerate(rules.profiles)}
        self._scratch = SensorArrays(self.arrays.profiles)
        self._scratch.take(0)
        self._deleted: set[bytes] = set()
        self._has_layout = False
        """Whether the changelog describes the layout of this release."""

    def view(self, row: int) -> Sensor:
        """If its held readings change, hand it to `keep_held`."""
        shape = self.profiles[self.arrays.heads[row]["profile"]].shape
        return Sensor(self.arrays, row, shape, self.held.get(row, []))

    def keep_held(self, sensor: Sensor) -> None:
        if sensor.held:
            self.held[sensor.row] = sensor.held
        else:
            self.held.pop(sensor.row, None)

    def is_duplicate(self, row: int, reading: Reading, now: float) -> bool:
        if reading.time > (heads := self.arrays.heads)["seen_s"][row]:
            return False
        samples = np.array(reading.samples, np.float64)
        return duplicates.repeats(heads, self.arrays.profiles, row, reading.time, samples, now)

    def admit(self, name: str, group: str, profile: str) -> int:
        row = self.rows[name] = self.arrays.take(self._number(profile))
        place = slice(row, row + 1)
        self.names[place], self.groups[place] = [name], [sys.intern(group)]
        self.profile_names[place] = [sys.intern(profile)]
        self.in_use[profile] += 1
        return row

    def start_afresh(self, row: int) -> None:
        """Empty the window. `total` and what tells duplicates carry on."""
        before, head = self.arrays.heads[row].copy(), self.arrays.heads[row]
        self.arrays.clear(row, int(before["profile"]))
        head["earlier"] = before["earlier"] + before["total"]
        for name in ("heard_s", *duplicates.FIELDS):
            head[name] = before[name]

    def rewind(self, row: int, time: float) -> None:
        arrays = self.arrays
        _rewind(arrays.heads, arrays.blocks, arrays.profiles, row, time)

    def move(self, row: int, group: str, profile: str) -> None:
        head = self.arrays.heads[row]
        head["profile"], head["changed_from"] = self._number(profile), EVERYTHING
        self.in_use[profile] += 1
        self.in_use -= Counter([self.profile_names[row]])
        self.groups[row], self.profile_names[row] = sys.intern(group), sys.intern(profile)

    def tag(self, row: int, tags: Tags | None) -> None:
        if tags:
            self.tags[row] = tags
        else:
            self.tags.pop(row, None)

    def remove(self, row: int) -> None:
        self._deleted.add(checkpoint.PREFIX + self.names[row].encode())
        del self.rows[self.names[row]]
        self.names[row] = self.groups[row] = ""
        self.in_use -= Counter([self.profile_names[row]])
        self.held.pop(row, None)
        self.tag(row, None)
        self.arrays.release(row)

    def count(self, sensor: Sensor, reading: Reading, now: float, *, quiet: bool) -> bool:
        """Add a reading whose time has been accepted, unless it is a duplicate. Pending must have room."""
        samples = np.array(reading.samples, np.float64)
        starts = NO_STARTS if len(samples) == 1 else np.array([0, len(samples)])
        links, origins = np.array([sensor.row]), np.array([origin_id(reading.origin)])
        batch = Batch(links, _FIRST, np.array([reading.time]), samples, starts, origins, _VOUCHED)
        return walk(sensor.arrays, self.pending, batch, Options(now, math.inf, quiet, trusted=True)) > 0

    def copy(self, rows: Ints) -> None:
        """Make windows pending as they stand, with their held readings counted. See `Pending.add`."""
        holding = self.arrays.heads["has_held"][rows] != 0
        self.pending.add(self.arrays, rows[~holding])
        for row in rows[holding].tolist():
            head = self.arrays.heads[row]
            # The held readings may yet be refuted, so neither this digest nor the next builds on another.
            head["changed_from"], head["unpublished"], head["unchecked"] = EVERYTHING, 0, 0
            self._conclude_in_scratch(row)["stale"], head["unrecorded"] = head["stale"], 0
            self.pending.add(self._scratch, _FIRST)

    def copy_unfinished(self, rows: Ints) -> None:
        """Make their unfinished history pending. There must be room for MOST_A_SENSOR copies of each."""
        self.pending.add(self.arrays, rows, whole=True)
        for row in rows[self.arrays.heads["has_held"][rows] != 0].tolist():
            if self._conclude_in_scratch(row)["total"] > self.arrays.heads["total"][row]:
                self.pending.add(self._scratch, _FIRST, whole=True)

    def _conclude_in_scratch(self, row: int) -> Head:
        """Copy a sensor, and count its held readings there. Returns the copy's head."""
        sensor = self.view(row)
        self._scratch.copy_from(self.arrays, row)
        copy = Sensor(self._scratch, 0, sensor.shape, sensor.held)
        for reading, refusal in conclude(copy):
            if not refusal:
                self.count(copy, reading, 0.0, quiet=True)
        return copy.head

    @property
    def unsaved_bytes(self) -> int:
        sizes = self.arrays.heads["size"][self.arrays.heads["unsaved"] != 0]
        return int(8 * sizes.sum()) + _EMPTY_BYTES * len(sizes)

    def changes(self) -> dict[bytes, bytes | None]:
        """The state that has changed since the last call. None deletes a key."""
        items: dict[bytes, bytes | None] = dict.fromkeys(self._deleted)
        for row in np.flatnonzero(self.arrays.heads["unsaved"]).tolist():
            sensor = self.view(row)
            value = checkpoint.save(sensor, self.groups[row], self.profile_names[row], self.tags.get(row))
            items[checkpoint.PREFIX + self.names[row].encode()] = value
        if items and not self._has_layout:
            items[layouts.PREFIX + checkpoint.LAYOUT.key], self._has_layout = (
                checkpoint.LAYOUT.description,
                True,
            )
        self.arrays.heads["unsaved"], self._deleted = 0, set()
        return items

    def restore(self, items: Mapping[bytes, bytes]) -> None:
        """Raises IncompatibleStateError for a later format, or another Shape that is not carried over."""
        self._has_layout = layouts.PREFIX + checkpoint.LAYOUT.key in items
        for key, value in items.items():
            if key.startswith(checkpoint.PREFIX):
                stored = checkpoint.read(name := key[1:].decode(), value)
                profile = self._stored_profile(name, stored)
                sensor = self.view(self.admit(name, stored.group, profile))
                checkpoint.load(sensor, name, stored, items)
                self.keep_held(sensor)
                self.tag(sensor.row, stored.tags)
                sensor.head["unpublished"], sensor.head["unsaved"] = 1, profile != stored.profile

    def _stored_profile(self, sensor: str, stored: checkpoint.StoredSensor) -> str:
        """A window that is carried over keeps its shape, as a profile of its own, until its next reading."""
        name, shape = stored.profile.partition(CARRIED)[0], stored.shape
        profile = self._rules.profile(name)
        if shape == profile.shape:
            return name
        if not (self._rules.carry_over or CARRIED in stored.profile):
            checkpoint.check_shape(f"sensor {sensor!r}", shape, profile.shape)
        name += f"{CARRIED}{shape}"
        if name not in self._numbers:
            self._numbers[name] = len(self.profiles)
            self.profiles.append(replace(profile, shape=shape, every=None))
            self.arrays.profiles = self._scratch.profiles = self._records()
        return name

    def _records(self) -> Records:
        return profile_records(self.profiles, history=self._rules.history_s is not None)

    def _number(self, profile: str) -> int:
        return self._numbers.get(profile, self._numbers[""])
