"""Groups that are due, as they stood, to be scored together: most of a small round's cost is fixed."""

from typing import NamedTuple

import msgspec
import numpy as np

from densiflow.models.arrays import Ints, Records
from densiflow.models.jit import jit
from densiflow.models.ragged import extend, new_ragged
from densiflow.models.similarity.members import NO_CURVE, NO_SUMMARIES, Members
from densiflow.models.similarity.traits import GROUP, TRAITS, Peers, Traits, take_from_digest
from densiflow.models.structured import Rows
from densiflow.models.window.digest import Digest

_ENOUGH_SENSORS = 2000


class Roster(NamedTuple):
    """Members in order of name."""

    sensors: list[str]
    rows: Ints
    name_bytes: Ints
    """What each takes in a JSON array."""

    @classmethod
    def of(cls, rows: dict[str, int], sensors: list[str]) -> "Roster":
        sizes = [len(msgspec.json.encode(sensor)) + 1 for sensor in sensors]
        return cls(sensors, np.array([rows[sensor] for sensor in sensors]), np.array(sizes))


class Gathering:
    def __init__(self) -> None:
        self.groups: list[str] = []
        self.sensors: list[str] = []
        self._ranges: list[tuple[int, int, int, int, float]] = []
        self._traits: list[Records] = []
        self._curves, self._summaries = new_ragged(NO_CURVE), new_ragged(NO_SUMMARIES)

    @property
    def full(self) -> bool:
        return len(self.sensors) >= _ENOUGH_SENSORS

    def add(
        self,
        group: str,
        period: float,
        census: tuple[int, int],
        roster: Roster,
        members: Members,
        traits: Records,
    ) -> None:
        """`traits` has what follows from settings, by their number."""
        rows, first = roster.rows, len(self.sensors)
        self.groups.append(group)
        self.sensors += roster.sensors
        self._ranges.append((first, len(self.sensors), *census, period))
        self._traits.append(_traits_of(members.latest, members.settings, traits, rows, roster.name_bytes))
        extend(self._curves, members.curves, rows)
        extend(self._summaries, members.summaries, rows)

    def arrays(self) -> tuple[Records, Peers]:
        """A GROUP for each of `groups`, and their peers."""
        # Given records, numpy would compare the fields of every pair.
        self._traits = [np.concatenate([part.view(np.uint8) for part in self._traits]).view(TRAITS)]
        return np.array(self._ranges, GROUP), Peers(self._traits[0], self._curves, self._summaries)


@jit
def _traits_of(
    latest: Rows[Digest], settings: Ints, of_settings: Rows[Traits], rows: Ints, name_bytes: Ints
) -> Records:
    traits = np.empty(len(rows), TRAITS)
    for i in range(len(rows)):
        traits[i] = of_settings[settings[rows[i]]]
        take_from_digest(traits[i], latest[rows[i]])
        traits[i].name_bytes = name_bytes[i]
    return traits
