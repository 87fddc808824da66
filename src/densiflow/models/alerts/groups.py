"""The members of a stage and their groups, as arrays that compiled code can judge."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.queues import Fleet, Pool, drop_from, refill
from densiflow.models.alerts.rounds import Due, clocks_of, judge_groups
from densiflow.models.alerts.state import (
    GROUP,
    MEMBER,
    NEW_MEMBER,
    OBSERVATION,
    ROUND,
    STORED_GROUP_BYTES,
    STORED_MEMBER_BYTES,
    Verdict,
)
from densiflow.models.arrays import Floats, Ints, Records, grown
from densiflow.models.ragged import get_row, new_ragged, put_row
from densiflow.models.rules import Profile
from densiflow.models.structured import Rows

_NO_ROWS, _NO_ROUNDS = np.zeros(0, np.int64), np.zeros(0, ROUND)


class Design(NamedTuple):
    """What windows must share to be comparable."""

    timed: bool
    size: float
    step: float
    period: float

    @classmethod
    def of(cls, profile: Profile) -> "Design":
        shape = profile.shape
        return cls(shape.timed, float(shape.size), shape.step, float(shape.period or 0))


GroupKey = tuple[str, Design]


class StoredAlerts(msgspec.Struct, gc=False):
    """Of one member."""

    member: bytes
    queue: bytes


class StoredGroup(msgspec.Struct, gc=False):
    group: bytes
    rounds: bytes


class Groups:
    """A member is known by its row in the stage, and a group by a number above 0."""

    def __init__(self) -> None:
        self.members: Records = np.zeros(0, MEMBER)
        self.records: Records = np.zeros(1, GROUP)
        self.pool = Pool()
        self.numbers: dict[str, dict[Design, int]] = {}
        self.keys: dict[int, GroupKey] = {}
        self.sensors: dict[int, str] = {}
        self._by_sensor: dict[str, list[int]] = {}
        self._rows_of: dict[int, dict[int, None]] = {}
        self._outdated: set[int] = set()
        """Groups whose rosters are."""
        self._rosters, self._pasts = new_ragged(_NO_ROWS), new_ragged(_NO_ROUNDS)
        self._free: list[int] = []
        self._gone: set[GroupKey] = set()
        self._reset(0)

    @property
    def fleet(self) -> Fleet:
        return Fleet(self.members, self.records, self.pool.entries, self.pool.free)

    def key_of(self, row: int) -> GroupKey | None:
        return self.keys[self.members[row]["group"]] if row in self.sensors else None

    def number_of(self, key: GroupKey) -> int | None:
        return self.numbers.get(key[0], {}).get(key[1])

    @property
    def rows(self) -> dict[str, list[int]]:
        """By sensor, which has two while it moves between groups. Only commands need it."""
        if not self._by_sensor:
            for row, sensor in self.sensors.items():
                self._by_sensor.setdefault(sensor, []).append(row)
        return self._by_sensor

    def size(self, number: int) -> int:
        return len(self._rows_of[number])

    def join(self, row: int, sensor: str, key: GroupKey, stored: StoredAlerts | None) -> int:
        number = self.number_of(key) or self._add(key)
        self.members = grown(self.members, row + 1)
        self.members[row], self.sensors[row], self._rows_of[number][row] = NEW_MEMBER[0], sensor, None
        self.members[row]["group"], self._by_sensor = number, {}
        self._outdated.add(number)
        if stored:
            self.members[row : row + 1].view(np.uint8).data[:STORED_MEMBER_BYTES] = stored.member
        if stored and stored.queue:
            queue = np.frombuffer(bytearray(stored.queue), OBSERVATION)
            self.pool.reserve(len(queue))
            refill(self.fleet, self.members[row], queue)
        return number

    def part(self, row: int) -> None:
        member = self.members[row]
        number = int(member["group"])
        drop_from(self.fleet, member, -math.inf)
        member["group"], member["unsaved"], self.records[number]["changed"] = 0, False, True
        del self.sensors[row], self._rows_of[number][row]
        self._by_sensor = {}
        self._outdated.add(number)
        if not self._rows_of[number]:
            name, design = key = self.keys.pop(number)
            del self._rows_of[number], self.numbers[name][design]
            if not self.numbers[name]:
                del self.numbers[name]
            self._reset(number)
            self._outdated.discard(number)
            self._free.append(number)
            self._gone.add(key)

    def clocks(self, numbers: Ints) -> Floats:
        self._update_rosters()
        return clocks_of(self.fleet, self._rosters, numbers)

    def judge(self, due: Due, trusted: bool, constants: Constants) -> Rows[Verdict]:
        self._update_rosters()
        return judge_groups(self.fleet, self._rosters, self._pasts, due, trusted, constants)

    def save(self, row: int) -> StoredAlerts | None:
        if row not in self.sensors:
            return None
        member = self.members[row]
        queue = self.pool.queue_of(member).tobytes() if member["queued"] else b""
        return StoredAlerts(self.members[row : row + 1].view(np.uint8)[:STORED_MEMBER_BYTES].tobytes(), queue)

    def changes(self) -> dict[GroupKey, StoredGroup | None]:
        """Since the last call. None for a group that has lost its last member."""
        changed: dict[GroupKey, StoredGroup | None] = dict.fromkeys(self._gone)
        for number in np.flatnonzero(self.records["unsaved"]).tolist():
            record, past = self.records[number].tobytes()[:STORED_GROUP_BYTES], get_row(self._pasts, number)
            changed[self.keys[number]] = StoredGroup(record, past.tobytes())
        self.records["unsaved"], self._gone = False, set()
        return changed

    def load(self, key: GroupKey, stored: StoredGroup) -> None:
        """Call it once the members are loaded."""
        if (number := self.number_of(key)) is None:
            self._gone.add(key)
        else:
            self.records[number : number + 1].view(np.uint8).data[:STORED_GROUP_BYTES] = stored.group
            put_row(self._pasts, number, np.frombuffer(bytearray(stored.rounds), ROUND))

    def _add(self, key: GroupKey) -> int:
        number = self._free.pop() if self._free else len(self.keys) + 1
        name, design = self.keys[number] = key
        self.numbers.setdefault(name, {})[design], self._rows_of[number] = number, {}
        self.records = grown(self.records, number + 1)
        self._reset(number)
        group = self.records[number]
        group["size"], group["period"], group["voted_at"] = design.size, design.period, -math.inf
        group["step"] = design.step * design.timed
        return number

    def _reset(self, number: int) -> None:
        self.records[number] = 0
        put_row(self._rosters, number, _NO_ROWS)
        put_row(self._pasts, number, _NO_ROUNDS)

    def _update_rosters(self) -> None:
        """By name, so that the order of a round's alerts does not depend on who came first."""
        for number in self._outdated:
            rows = sorted(self._rows_of[number], key=self.sensors.__getitem__)
            put_row(self._rosters, number, np.array(rows, np.int64))
        self._outdated.clear()
