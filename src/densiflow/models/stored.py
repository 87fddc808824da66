"""A sensor's stored state, in three values so that a checkpoint rewrites little.

The core changes with every reading: counters, clocks, the buffer, the open sub-window and history. The other two
hold the closed sub-windows of one half of the ring each, and change when a sub-window there closes or expires.
Arrays are stored as their little-endian bytes, so a change to a dtype in `tables` is a new format.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from densiflow.errors import IncompatibleStateError
from densiflow.models.rules import Estimator, Shape
from densiflow.models.tables import STORED_HEAD_BYTES, Rows
from densiflow.models.timing import Reading, Sensor

FORMAT = 1
CORE, HALVES = b"s", (b"a", b"b")
"""A key is one of these and the sensor's name."""


class Core(msgspec.Struct, array_like=True, gc=False):
    """Stored after one byte that gives the format, as are the halves."""

    shape: tuple[float, bool, int, Estimator, float | None]
    group: str
    profile: str
    earlier: int
    held: list[Reading]
    head: bytes
    clocks: bytes
    values: bytes
    tags: bytes
    open: bytes
    history: bytes


_VERSION = bytes([FORMAT])
_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(Core)
_AFRESH = "start afresh under a new --app"


def keys_of(name: str) -> list[bytes]:
    return [prefix + name.encode() for prefix in (CORE, *HALVES)]


def save(sensor: Sensor) -> Iterator[tuple[bytes, bytes]]:
    """The core, and the halves that have changed since they were last saved."""
    rows, row, head, shape = sensor.table.rows, sensor.row, sensor.head, sensor.table.shape
    filled, opened, name = int(head["filled"]), int(head["open"]) % rows.ring, sensor.name.encode()
    core = Core(
        (shape.size, shape.timed, shape.sub_windows, shape.estimator, shape.period),
        sensor.group,
        sensor.profile,
        sensor.earlier,
        sensor.held,
        head=head.tobytes()[:STORED_HEAD_BYTES],
        clocks=rows.clocks[row].tobytes().rstrip(b"\0"),
        values=rows.values[row, :filled].tobytes(),
        tags=rows.tags[row, :filled].tobytes() if head["tagged"] else b"",
        open=b"".join(_parts(rows, row, (opened, opened + 1))),
        history=b"".join(_parts(rows, row, (rows.ring, rows.ring + 1))),
    )
    yield CORE + name, _VERSION + _ENCODER.encode(core)
    for half, prefix in enumerate(HALVES):
        if head["unsaved_halves"] >> half & 1:
            yield prefix + name, b"".join([_VERSION, *_parts(rows, row, *_closed(rows.ring, half, opened))])
    head["unsaved"] = head["unsaved_halves"] = 0


def read_core(name: str, value: bytes) -> Core:
    try:
        return _DECODER.decode(_payload(name, value))
    except msgspec.DecodeError as error:
        raise _damaged(name) from error


def check_shape(name: str, core: Core, wanted: Shape) -> None:
    stored = Shape(*core.shape)
    if stored != wanted:
        old, new = _settings(stored), _settings(wanted)
        differences = ", ".join(f"{key} {old[key]} (now {new[key]})" for key in old if old[key] != new[key])
        raise IncompatibleStateError(
            f"The stored state of sensor {name!r} was written with {differences}. "
            f"Restore the old setting, or {_AFRESH}."
        )


def load(sensor: Sensor, core: Core, items: Mapping[bytes, bytes]) -> None:
    """Fill the sensor's new row."""
    rows, row, name = sensor.table.rows, sensor.row, sensor.name
    try:
        _bytes(rows.heads[row : row + 1])[:STORED_HEAD_BYTES] = core.head
        for array, data in ((rows.clocks, core.clocks), (rows.values, core.values), (rows.tags, core.tags)):
            _bytes(array[row])[: len(data)] = data
        opened = int(sensor.head["open"]) % rows.ring
        _fill(_parts(rows, row, (opened, opened + 1)), memoryview(core.open))
        _fill(_parts(rows, row, (rows.ring, rows.ring + 1)), memoryview(core.history))
        for half, prefix in enumerate(HALVES):
            if value := items.get(prefix + name.encode()):
                _fill(_parts(rows, row, *_closed(rows.ring, half, opened)), _payload(name, value))
    except ValueError as error:
        raise _damaged(name) from error
    sensor.earlier = core.earlier
    if core.held:
        sensor.hold(core.held)


def _closed(ring: int, half: int, opened: int) -> list[tuple[int, int]]:
    """The runs of slots in one half of the ring, without the open one."""
    middle = (ring + 1) // 2
    start, stop = (middle, ring) if half else (0, middle)
    return [(start, opened), (opened + 1, stop)] if start <= opened < stop else [(start, stop)]


def _parts(rows: Rows, row: int, *runs: tuple[int, int]) -> list[memoryview]:
    arrays = rows.slots, rows.singles if rows.singles.shape[2] else rows.quadruples
    return [_bytes(array[row, start:stop]) for start, stop in runs if stop > start for array in arrays]


def _bytes(array: NDArray[Any]) -> memoryview:
    return np.frombuffer(array, np.uint8).data


def _fill(parts: list[memoryview], data: memoryview) -> None:
    if len(data) != sum(map(len, parts)):
        raise ValueError("wrong length")
    for part in parts:
        part[:], data = data[: len(part)], data[len(part) :]


def _payload(name: str, value: bytes) -> memoryview:
    if value[:1] != _VERSION:
        raise IncompatibleStateError(
            f"The stored state of sensor {name!r} is in format {int.from_bytes(value[:1])}, and this release "
            f"reads format {FORMAT}. Go back to the release that wrote it, or {_AFRESH}."
        )
    return memoryview(value)[1:]


def _damaged(name: str) -> IncompatibleStateError:
    return IncompatibleStateError(
        f"The stored state of sensor {name!r} is damaged. Restore the changelog topic, or {_AFRESH}."
    )


def _settings(shape: Shape) -> dict[str, str]:
    return {
        "--window": f"{shape.size:.15g}{'s' if shape.timed else ''}",
        "--sub-windows": str(shape.sub_windows),
        "--estimator": shape.estimator,
        "period": f"{shape.period:.15g}" if shape.period else "none",
    }
