"""What peer groups learn of their members' snapshots, many at a time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from densiflow.errors import IncompatibleStateError
from densiflow.models.arrays import Floats, Ints, Records, by_byte, from_bytes
from densiflow.models.assets import Tags
from densiflow.models.layouts import Layout
from densiflow.models.records import Status
from densiflow.models.rules import Profile
from densiflow.models.structured import Float32, Int16, Record, UInt8, dtype_of
from densiflow.models.window.evidence import EVIDENCE
from densiflow.models.window.summaries import SUB_WINDOW

STATUSES: tuple[Status, ...] = get_args(Status)
WARMING, LIVE, STALE = map(STATUSES.index, ("warming", "live", "stale"))
MASS_UNITS = 2.0**31
"""A curve's cumulative masses are whole multiples of one part in this many."""


class Digest(Record):
    round: int  # index of the last cadence boundary reached
    time: float
    window_start: float  # NaN in a count window
    window_end: float
    total: int
    count: int  # at least 1: a value that only held counts as that
    samples: int  # values in the window: more than `count` if readings are uncertain
    effective: int  # how many independent values those are worth
    step_inflation: Float32  # how many consecutive readings are worth one
    stddev: float
    minimum: float
    maximum: float
    last: float  # the newest reading
    run: int  # how many readings in a row, up to the newest, are equal
    roughness: float  # the mean absolute step between consecutive readings
    below: Float32  # the shares of the window past the limits
    above: Float32
    silence_s: float  # the silence after which the sensor is stale; 0 if it is known to be offline
    news_s: float  # time of the last news that came in place of a reading; 0 for none
    oldest: int  # earlier summaries still hold from this sub-window on,
    changed_from: int  # and up to this one
    corners: Int16  # rows of its curve
    summaries: Int16
    evidence: Int16
    profile: Int16
    status: UInt8
    timed_weight: bool  # values are weighed by how long they held
    closing: bool  # true for the one snapshot made at a boundary
    interim: bool  # that boundary is only a sub-window's, so no density record goes with it


DIGEST = dtype_of(Digest)
_PARTS = "corners", "summaries", "evidence"
_CORNER = np.dtype([("value", "<f8"), ("mass", "<u4")])
LAYOUT = Layout(digest=np.zeros(1, DIGEST), summary=np.zeros(1, SUB_WINDOW), evidence=np.zeros(1, EVIDENCE))
VERSION = b"\3"
"""The first byte of a record of digests."""


class Stored(msgspec.Struct, omit_defaults=True, gc=False):
    """Its arrays are by byte."""

    sensors: list[str]
    groups: list[str]
    profiles: list[Profile]
    rows: bytes
    corners: bytes
    summaries: bytes
    evidence: bytes
    layout: bytes
    tags: list[Tags | None] = []

    def encode(self) -> bytes:
        return VERSION + _encode(self)

    def array(self, kind: str, data: bytes) -> Records:
        return LAYOUT.converted(kind, from_bytes(data, LAYOUT.stored_type(kind, self.layout)))


@dataclass(frozen=True, eq=False)
class Digests:
    """One of `sensors`, `groups` and `rows` for each snapshot, in order. A sensor may have several.

    A digest has the whole published density, as the corners of its CDF, but only those summaries of
    sub-windows that have changed since the sensor's last one. One that closes a round has the evidence of the
    sub-windows that ended in it. It brings the sensor's settings, so that what a group makes of it does not
    depend on the worker that reads it.
    """

    sensors: list[str]
    groups: list[str]
    profiles: list[Profile]
    rows: Records
    corners: Floats
    summaries: Records
    evidence: Records
    tags: list[Tags | None] = field(default_factory=list)
    """One for each snapshot, or empty if no sensor has any."""

    def __len__(self) -> int:
        return len(self.sensors)

    def select(self, chosen: NDArray[np.bool_]) -> "Digests":
        places: Ints = chosen.nonzero()[0]
        if len(places) == len(self):
            return self
        numbers = places.tolist()
        return Digests(
            [self.sensors[i] for i in numbers],
            [self.groups[i] for i in numbers],
            self.profiles,
            self.rows.take(places),
            self.corners.compress(chosen.repeat(self.rows["corners"]), axis=0),
            self.summaries.compress(chosen.repeat(self.rows["summaries"])),
            self.evidence.compress(chosen.repeat(self.rows["evidence"])),
            self.tags and [self.tags[i] for i in numbers],
        )

    def part(self, start: int, stop: int) -> "Digests":
        ends = self._ends
        corners, summaries, evidence = map(slice, ends[start], ends[stop])
        own = slice(start, stop)
        return Digests(
            self.sensors[own], self.groups[own], self.profiles, self.rows[own],
            self.corners[corners], self.summaries[summaries], self.evidence[evidence], self.tags[own],
        )  # fmt: skip

    @cached_property
    def _ends(self) -> Ints:
        """Where each digest's corners, summaries and evidence start, and then where the last end."""
        ends = np.zeros((len(self) + 1, len(_PARTS)), np.int64)
        ends[1:] = np.column_stack([self.rows[part] for part in _PARTS]).cumsum(axis=0)
        return ends

    def encode(self) -> bytes:
        corners = np.empty(len(self.corners), _CORNER)
        corners["value"], corners["mass"] = self.corners[:, 0], self.corners[:, 1] * MASS_UNITS
        arrays = by_byte(self.rows), by_byte(corners), by_byte(self.summaries), by_byte(self.evidence)
        tags = self.tags if any(self.tags) else []
        return Stored(self.sensors, self.groups, self.profiles, *arrays, LAYOUT.description, tags).encode()

    @classmethod
    def decode(cls, record: bytes) -> Self:
        try:
            stored = _decode(memoryview(record)[1:])
            sensors, groups, profiles = stored.sensors, stored.groups, stored.profiles
            rows, corners = stored.array("digest", stored.rows), from_bytes(stored.corners, _CORNER)
            summaries, evidence = (
                stored.array("summary", stored.summaries),
                stored.array("evidence", stored.evidence),
            )
            sizes = len(rows), len(rows), *(rows[part].sum() for part in _PARTS)
            if sizes != (len(sensors), len(groups), len(corners), len(summaries), len(evidence)):
                raise ValueError("its parts differ in length")
            if len(stored.tags) not in (0, len(rows)):
                raise ValueError("its tags do not match its sensors")
        except ValueError as error:
            raise IncompatibleStateError(f"A record of digests is damaged: {error}") from error
        curves = np.empty((len(corners), 2))
        curves[:, 0], curves[:, 1] = corners["value"], corners["mass"] / MASS_UNITS
        return cls(sensors, groups, profiles, rows, curves, summaries, evidence, stored.tags)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Stored).decode
