"""Reading a sensor that was stored in format 2.

Its window held either readings or, if it was weighed by time, holds. Two kinds of segment had plain words: a
list of long gaps, and a log from which a window could return after a jump. The last whole window stayed for a
quarter of the next.
"""

import math

import msgspec
import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.migrations import layout_2
from densiflow.models.readings import Origin
from densiflow.models.rules import Estimator, Profile, Shape
from densiflow.models.window import history
from densiflow.models.window.checkpoint import LAYOUT, StoredSensor
from densiflow.models.window.on_change import PROOF
from densiflow.models.window.segments import HOLDS, STEPS, age_of, end_of, grow_older, scale, weight_of
from densiflow.models.window.sensor import Reading
from densiflow.models.window.sensor_arrays import (
    HEAD,
    KEPT,
    REACH,
    STORED_HEAD_BYTES,
    Head,
    ProfileRow,
    profile_records,
)

StoredShape = tuple[float, bool, int, Estimator, float | None]
_PLAIN_WORDS, _GRACE = 4096, 4
"""The least age of a segment of plain words; and the part of a window for which the last one stayed."""


class HeldReading(msgspec.Struct, array_like=True, gc=False):
    origin: Origin
    offset: int | None
    time: float
    samples: list[float]


class _Detour(msgspec.Struct, array_like=True, gc=False):
    parked: msgspec.Raw
    deferred: list[HeldReading]


class _Sensor(msgspec.Struct, array_like=True, gc=False):
    shape: StoredShape
    group: str
    profile: str
    held: list[HeldReading]
    head: bytes
    clocks: bytes
    block: bytes
    detour: _Detour | None = None


def migrate(value: bytes) -> StoredSensor:
    """Readings that waited for any reason are held."""
    old = msgspec.msgpack.decode(memoryview(value)[1:], type=_Sensor)
    kind, shape = LAYOUT.stored_type("head", layout_2.DESCRIPTION), Shape(*old.shape)
    (before,) = np.frombuffer(data := old.head.ljust(kind.itemsize, b"\0"), kind)
    converted = LAYOUT.convert("head", data, layout_2.DESCRIPTION)
    (head,) = np.frombuffer(bytearray(converted.ljust(HEAD.itemsize, b"\0")), HEAD)
    (profile,), block = profile_records([Profile(shape)]), np.frombuffer(bytearray(old.block))
    if len(block) != head["size"]:
        raise ValueError("wrong length")
    segments = [one for one in _segments(block) if age_of(one, 0) < _PLAIN_WORDS]
    if head["by_time"]:
        readings = [_as_readings(one, head, profile) for one in segments if one[STEPS] or not age_of(one, 0)]
        for segment in segments:
            grow_older(segment, 0, HOLDS)
        segments, head["has_holds"] = segments + readings, 1
    head["size"], head["open_at"] = sum(map(len, segments)), sum(map(len, segments[:-1]))
    head["deadband_evidence"] = PROOF * head["on_change"]
    head["last_gap_s"], head["last_step"], head["least_step"] = before[["pace_s", "step", "threshold"]].item()
    head["heartbeats"], head["mean_step"] = before["beats"] + before["caps"], head["mean_step"] or math.ulp(0)
    if shape.timed and head["size"]:
        _take_history(head, before, shape)
    held = [*old.held, *(old.detour.deferred if old.detour else ())]
    return stored_sensor(shape, old.group, old.profile, held, head, np.concatenate([block[:0], *segments]))


def stored_sensor(
    shape: Shape, group: str, profile: str, held: list[HeldReading], head: Head, block: Floats
) -> StoredSensor:
    readings = [Reading(*msgspec.structs.astuple(one)) for one in sorted(held, key=lambda one: one.time)]
    words = block[: head["size"]].tobytes()
    return StoredSensor(
        shape, group, profile, LAYOUT.key, head.tobytes()[:STORED_HEAD_BYTES], words, readings
    )


def _segments(block: Floats) -> list[Floats]:
    starts = [0]
    while starts[-1] < len(block):
        starts.append(end_of(block, starts[-1]))
    return np.split(block, starts[1:])[:-1]


def _as_readings(segment: Floats, head: Head, profile: ProfileRow) -> Floats:
    """The readings themselves are gone. Their number is known, and is shared out as the holds are."""
    count, own = segment[STEPS], head.copy()
    own["size"] = len(segment)
    readings = scale(segment.copy(), own, profile, 0, max(count, 1.0) / weight_of(segment, 0))
    readings[STEPS] = count * head["mean_step"]
    return readings[: own["size"]]


def _take_history(head: Head, before: np.void, shape: Shape) -> None:
    """Every window since the first reading is taken to have been written, but for those of the last gap."""
    present, place = divmod(int(head["open"]), shape.sub_windows)
    first, gap_from, gap_to = (before[name] // shape.size for name in ("first_s", "gap_from_s", "gap_to_s"))
    windows = np.arange(present - REACH + 1, present)
    filled = np.zeros(REACH, bool)
    filled[windows % REACH] = (windows >= first) & ~((gap_from < windows) & (windows < gap_to))
    head["filled"], head["irregular_until"] = np.packbits(filled, bitorder="little"), present - KEPT
    if place * _GRACE < shape.sub_windows and before["ended_s"] // shape.size == present - 1:
        head["kept_count"], head["kept"][0], head["kept_newest"][0] = 1, present - 1, before["ended_s"]
        head["late_window"] = present - 1
    head["amended"] &= history.place_of(head, present - 1) >= 0
