"""A sensor's stored state: one changelog record, whose first byte gives its format.

Arrays are stored as their little-endian bytes, so a change to a stored field of HEAD, or to `segments`, is a
new format.
"""

import msgspec

from densiflow.errors import IncompatibleStateError
from densiflow.models.rules import Estimator, Shape
from densiflow.models.window.sensor import Detour, Reading, Sensor

FORMAT = 2
PREFIX = b"s"
"""A key is this and the sensor's name."""

StoredShape = tuple[float, bool, int, Estimator, float | None]


class StoredSensor(msgspec.Struct, array_like=True, gc=False):
    shape: StoredShape
    group: str
    profile: str
    held: list[Reading]
    head: bytes
    clocks: bytes
    block: bytes
    detour: Detour | None = None


_VERSION = bytes([FORMAT])
_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(StoredSensor)
_AFRESH = "start afresh under a new --app"


def save(sensor: Sensor, group: str, profile: str) -> bytes:
    shape, arrays, row = sensor.shape, sensor.arrays, sensor.row
    stored = StoredSensor(
        (shape.size, shape.timed, shape.sub_windows, shape.estimator, shape.period),
        group,
        profile,
        sensor.held,
        *arrays.stored(row),
        sensor.detour,
    )
    return _VERSION + _ENCODER.encode(stored)


def read(name: str, value: bytes) -> StoredSensor:
    if value[:1] != _VERSION:
        raise IncompatibleStateError(
            f"The stored state of sensor {name!r} is in format {int.from_bytes(value[:1])}, and this release "
            f"reads formats up to {FORMAT}. Go back to the release that wrote it, or {_AFRESH}."
        )
    try:
        return _DECODER.decode(memoryview(value)[1:])
    except msgspec.DecodeError as error:
        raise damaged(name) from error


def load(sensor: Sensor, name: str, stored: StoredSensor) -> None:
    """Fill the sensor's new row."""
    try:
        sensor.arrays.put_stored(sensor.row, stored.head, stored.clocks, stored.block)
    except ValueError as error:
        raise damaged(name) from error
    sensor.detour = stored.detour
    if stored.held or stored.detour:
        sensor.hold(stored.held)


def shape_differences(before: Shape, wanted: Shape) -> str:
    old, new = _settings(before), _settings(wanted)
    return ", ".join(f"{key} {old[key]} (now {new[key]})" for key in old if old[key] != new[key])


def check_shape(owner: str, stored: Shape, wanted: Shape) -> None:
    if stored != wanted:
        raise IncompatibleStateError(
            f"The stored state of {owner} was written with {shape_differences(stored, wanted)}. "
            f"Restore the old setting; or stop all workers and start them with --carry-over; or {_AFRESH}."
        )


def damaged(name: str) -> IncompatibleStateError:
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
