"""A sliding distribution for the Python peers: one KLL sketch a sub-window, in a store of bytes.

A reading rewrites only its open sub-window. Closed ones are written once, in a ring, and read for snapshots.
"""

import struct
from collections.abc import Callable

from datasketches import kll_floats_sketch

from benchmarks.peers.window import SUB_WINDOW_S, SUB_WINDOWS

_HEAD = struct.Struct("<qq")  # the sub-window's index, and the sensor's total
_LEVELS = [step / 64 for step in range(65)]


def add_reading(
    get: Callable[[str], bytes | None],
    put: Callable[[str, bytes], None],
    sensor: str,
    value: float,
    time_s: float,
) -> dict | None:
    """Count a reading. If it opens a sub-window, return a snapshot of the window before it."""
    index, total, snapshot, sketch = int(time_s // SUB_WINDOW_S), 0, None, None
    if stored := get(sensor):
        newest, total = _HEAD.unpack_from(stored)
        if index > newest:
            put(f"{sensor}/{newest % SUB_WINDOWS}", stored)
            snapshot = _snapshot(get, sensor, newest, total)
        else:
            index, sketch = newest, kll_floats_sketch.deserialize(stored[_HEAD.size :])
    if sketch is None:
        sketch = kll_floats_sketch()
    sketch.update(value)
    put(sensor, _HEAD.pack(index, total + 1) + sketch.serialize())
    return snapshot


def _snapshot(get: Callable[[str], bytes | None], sensor: str, newest: int, total: int) -> dict:
    window = kll_floats_sketch()
    for slot in range(SUB_WINDOWS):
        stored = get(f"{sensor}/{slot}")
        if stored and _HEAD.unpack_from(stored)[0] > newest - SUB_WINDOWS:
            window.merge(kll_floats_sketch.deserialize(stored[_HEAD.size :]))
    return {"sensor": sensor, "total": total, "count": window.n, "edges": window.get_quantiles(_LEVELS)}
