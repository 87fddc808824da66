"""A sensor's stored state: one changelog record, whose first byte gives its format.

Its fields are stored by name, and its head under a layout. Only a change to `segments` is a new format.
"""

from collections.abc import Mapping

import msgspec

from densiflow.errors import IncompatibleStateError
from densiflow.models import layouts
from densiflow.models.assets import Tags
from densiflow.models.rules import Shape
from densiflow.models.window.sensor import Reading, Sensor
from densiflow.models.window.sensor_arrays import NEW_HEAD, STORED_HEAD_BYTES

FORMAT = 3
PREFIX = b"s"
"""A key is this and the sensor's name."""
LAYOUT = layouts.Layout(head=layouts.leading(NEW_HEAD, STORED_HEAD_BYTES))


class StoredSensor(msgspec.Struct, omit_defaults=True, gc=False):
    shape: Shape
    group: str
    profile: str
    layout: bytes
    head: bytes
    block: bytes
    held: list[Reading] = []
    tags: Tags | None = None


_VERSION = bytes([FORMAT])
_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(StoredSensor)
_AFRESH = "start afresh under a new --app"


def save(sensor: Sensor, group: str, profile: str, tags: Tags | None) -> bytes:
    head, block = sensor.arrays.stored(sensor.row)
    return encode(StoredSensor(sensor.shape, group, profile, LAYOUT.key, head, block, sensor.held, tags))


def encode(stored: StoredSensor) -> bytes:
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


def load(sensor: Sensor, name: str, stored: StoredSensor, items: Mapping[bytes, bytes]) -> None:
    """Fill the sensor's new row. `items` has the description of its layout."""
    try:
        description = items[layouts.PREFIX + stored.layout]
        head = stored.head.ljust(LAYOUT.stored_type("head", description).itemsize, b"\0")
        sensor.arrays.put_stored(sensor.row, LAYOUT.convert("head", head, description), stored.block)
    except (KeyError, ValueError) as error:
        raise damaged(name) from error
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
