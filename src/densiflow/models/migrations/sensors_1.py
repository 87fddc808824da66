"""Reading a sensor that was stored in format 1.

That had three records: a core with the head, a buffer, the open sub-window and history, and two halves of a
ring of closed sub-windows. Every sub-window had room for 36 quadruples.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.migrations.sensors_2 import HeldReading, StoredShape, stored_sensor
from densiflow.models.rules import Profile, Shape
from densiflow.models.window.checkpoint import StoredSensor
from densiflow.models.window.segments import SINGLE_CLUSTERS, append, description, find
from densiflow.models.window.sensor_arrays import NEW_HEAD, Head, profile_records, ring_of

VERSION = b"\1"
HALVES = (b"a", b"b")
"""A half's key is one of these and the sensor's name."""

_HEAD = np.dtype(
    [
        ("began", "<i8"), ("before_gap", "<f8"), ("arrival_gap_s", "<f8"), ("watched_s", "<f8"),
        ("total", "<i8"), ("open", "<i8"), ("newest", "<f8"), ("last", "<f8"), ("run", "<i8"),
        ("steps", "<f8"), ("gap_s", "<f8"), ("heard_s", "<f8"), ("filled", "<i2"), ("tagged", "u1"),
        ("stale", "u1"),
    ]
)  # fmt: skip
_TAG = np.dtype([("extra_samples", "<u2"), ("age", "<u2")])
_MOMENTS = ("count", "samples", "mean", "squares", "low", "high")
_SLOT = np.dtype(
    [(name, "<i8" if name in ("samples", "used") else "<f8") for name in (*_MOMENTS, "steps", "used")]
)
_CLUSTERED_WORDS, _SINGLE_WORDS = 72, 3


class _Core(msgspec.Struct, array_like=True, gc=False):
    shape: StoredShape
    group: str
    profile: str
    earlier: int
    held: list[HeldReading]
    head: bytes
    clocks: bytes
    values: bytes
    tags: bytes
    slots: bytes


def migrate(name: str, value: bytes, items: Mapping[bytes, bytes]) -> StoredSensor:
    """`value` is the sensor's core, and `items` has its halves."""
    core = msgspec.msgpack.decode(value[1:], type=_Core)
    halves = [items.get(prefix + name.encode(), VERSION)[1:] for prefix in HALVES]
    (old,), (head,), shape = np.frombuffer(core.head, _HEAD), NEW_HEAD.copy(), Shape(*core.shape)
    for field in set(_HEAD.names or ()) - {"filled", "tagged"}:
        head[field] = old[field]
    block = _segments(shape, int(old["open"]), core.slots, halves)
    head["earlier"], head["size"], head["reported_to"] = core.earlier, len(block), head["open"]
    head["holding"], head["seen_s"] = head["last"], head["newest"]
    if head["total"]:
        block = _with_buffer(block, head, shape, core)
    return stored_sensor(shape, core.group, core.profile, core.held, head, block)


def _segments(shape: Shape, newest: int, changing: bytes, halves: list[bytes]) -> Floats:
    """Sub-window i was in slot i % ring, and history, which is passed over, in slot `ring`."""
    ring, single = ring_of(shape), shape.estimator == "single"
    opened, middle = newest % ring, (ring + 1) // 2
    slots, estimates = (
        np.zeros(ring + 1, _SLOT),
        np.zeros((ring + 1, _SINGLE_WORDS if single else _CLUSTERED_WORDS)),
    )
    parts = [(changing, [(opened, opened + 1), (ring, ring + 1)])]
    for data, (start, stop) in zip(halves, [(0, middle), (middle, ring)], strict=True):
        parts += [
            (data, [(start, opened), (opened + 1, stop)] if start <= opened < stop else [(start, stop)])
        ]
    for data, runs in parts:
        views = [
            array[start:stop].reshape(-1).view(np.uint8)
            for start, stop in runs
            for array in (slots, estimates)
        ]
        if data and len(data) != sum(map(len, views)):
            raise ValueError("wrong length")
        for view in views if data else ():
            view[:], data = np.frombuffer(data[: len(view)], np.uint8), data[len(view) :]
    words = [np.empty(0)]
    for age in range(ring - 1, -1, -1):
        place = (newest - age) % ring
        slot, estimate = slots[place], estimates[place]
        clusters = SINGLE_CLUSTERS * bool(estimate[0]) if single else int(slot["used"])
        if clusters:
            header = [description(age, clusters, 0, False), slot["steps"]]
            header += [slot[name] for name in _MOMENTS]
            words += [np.array(header, np.float64), np.append(estimate, 0.0)[: 2 * clusters]]
    return np.concatenate(words)


def _with_buffer(block: Floats, head: Head, shape: Shape, core: _Core) -> Floats:
    values, (profile,) = np.frombuffer(core.values), profile_records([Profile(shape)])
    tags = np.frombuffer(core.tags, _TAG) if core.tags else np.zeros(len(values), _TAG)
    block, _ = find(block, head, 0)
    for value, (extra_samples, age) in zip(values.tolist(), tags.tolist(), strict=True):
        if age < profile["ring"]:
            block, at = find(block, head, age)
            block = append(block, head, profile, at, value, 1 / (1 + extra_samples))
    return block
