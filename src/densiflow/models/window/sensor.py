"""One sensor as Python sees it, when a reading's time is in doubt."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from densiflow.models.readings import Origin
from densiflow.models.rules import Shape
from densiflow.models.window.sensor_arrays import Head, SensorArrays


class Reading(msgspec.Struct, eq=False, gc=False):
    origin: Origin
    offset: int | None
    time: float
    samples: list[float]
    ahead: bool = False
    """Whether the wall clock had not yet reached its time."""


@lru_cache(maxsize=4096)
def origin_id(origin: Origin) -> int:
    """A positive number that stands for the origin in every process and release."""
    name = f"{origin.topic}\0{origin.partition}\0{origin.topic_id}".encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=7).digest()) + 1


@dataclass(slots=True, eq=False)
class Sensor:
    """A view of one row, with the readings that wait. It is void once the arrays have grown."""

    arrays: SensorArrays
    row: int
    shape: Shape
    held: list[Reading]

    @property
    def head(self) -> Head:
        head: Head = self.arrays.heads[self.row]
        return head

    @property
    def newest(self) -> float:
        """Time of the newest reading counted; minus infinity if there is none."""
        return float(self.head["newest"])

    def hold(self, held: list[Reading]) -> None:
        """Replace the held readings, and have `walk` hand back whatever bears on them."""
        self.held, self.head["has_held"] = held, bool(held)
