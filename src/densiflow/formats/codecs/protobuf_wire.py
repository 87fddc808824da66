"""Protobuf messages of scalars and such messages, by the batch. Anything unusual is left to the library."""

from functools import partial
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from densiflow.formats.codecs.batch import Payloads
from densiflow.formats.codecs.spans import as_text, distinct, little_endian, varint
from densiflow.formats.fields.columns import MISSING, Column, Fields, Instants, Numbers, spread
from densiflow.formats.fields.memo import Memo
from densiflow.models.arrays import Bytes, Ints
from densiflow.models.jit import jit

_VARINT, _EIGHT_BYTES, _SPAN, _FOUR_BYTES = 0, 1, 2, 5
_TYPES = {
    Field.TYPE_DOUBLE: (_EIGHT_BYTES, "f8"),
    Field.TYPE_FLOAT: (_FOUR_BYTES, "f4"),
    Field.TYPE_INT64: (_VARINT, "i8"),
    Field.TYPE_UINT64: (_VARINT, "u8"),
    Field.TYPE_INT32: (_VARINT, "i4"),
    Field.TYPE_UINT32: (_VARINT, "u4"),
    Field.TYPE_SINT64: (_VARINT, "u8"),
    Field.TYPE_SINT32: (_VARINT, "u4"),
    Field.TYPE_FIXED64: (_EIGHT_BYTES, "u8"),
    Field.TYPE_FIXED32: (_FOUR_BYTES, "u4"),
    Field.TYPE_SFIXED64: (_EIGHT_BYTES, "i8"),
    Field.TYPE_SFIXED32: (_FOUR_BYTES, "i4"),
    Field.TYPE_BOOL: (_VARINT, "i8"),
    Field.TYPE_ENUM: (_VARINT, "i4"),
    **dict.fromkeys([Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE], (_SPAN, "i8")),
}
"""Each type's wire type, and how its bits are read."""
_ABSENT = -1
_DEEPEST = 3
"""Levels that are read here. It also ends a recursive type."""


def is_flat(descriptor: Any, depth: int = 1) -> bool:
    return (
        depth <= _DEEPEST
        and descriptor.full_name != "confluent.type.Decimal"
        and all(len(oneof.fields) == 1 for oneof in descriptor.oneofs)
        and all(
            field.type in _TYPES
            and not (
                field.is_repeated or field.is_required or (field.enum_type and field.enum_type.is_closed)
            )
            and (not field.message_type or is_flat(field.message_type, depth + 1))
            for field in descriptor.fields
        )
    )


def read_flat(descriptor: Any, payloads: Payloads, start: Ints, end: Ints) -> tuple[Ints, Column]:
    """Which of the messages it reads, and what they hold."""
    fields = list(descriptor.fields)
    tags = np.array([field.number << 3 | _TYPES[field.type][0] for field in fields], np.int64)
    sound, cells, ends, wide = _scan(
        payloads.buffer, np.ascontiguousarray(start), np.ascontiguousarray(end), tags
    )
    for number, field in enumerate(fields):
        if field.type == Field.TYPE_STRING and len(rows := np.flatnonzero(wide[number] & sound)):
            texts = distinct(payloads, cells[number, rows], ends[number, rows], _is_utf8)
            sound[rows] = texts.tolist()
        elif field.message_type:
            rows = np.flatnonzero(sound & (ends[number] != _ABSENT))
            read, _ = read_flat(field.message_type, payloads, cells[number, rows], ends[number, rows])
            sound[np.delete(rows, read)] = False
    cells, ends = cells[:, sound], ends[:, sound]
    makers = {
        field.name: partial(_column, field, payloads, cells[n], ends[n]) for n, field in enumerate(fields)
    }
    column: Column = Fields(cells.shape[1], makers)
    if descriptor.full_name == "google.protobuf.Timestamp":
        column = Instants(
            column.child("seconds").numbers() * 1e6 + column.child("nanos").numbers() // 1000, False
        )
    elif descriptor.file.name == "google/protobuf/wrappers.proto":
        column = column.child("value")
    return np.flatnonzero(sound), column


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _column(field: Any, payloads: Payloads, bits: Ints, ends: Ints) -> Column:
    """A field without presence that is not on the wire has its default, as its bits are 0."""
    present = (ends != _ABSENT) | (not field.has_presence)
    (wire, kind), bits, ends = _TYPES[field.type], bits[present], ends[present].clip(0)
    numbers = bits.astype(f"u{kind[1]}").view(kind)
    column: Column = Numbers(numbers)
    if field.message_type:
        column = read_flat(field.message_type, payloads, bits, ends)[1]
    elif wire == _SPAN:
        column = distinct(payloads, bits, ends, as_text if field.type == Field.TYPE_STRING else None)
    elif field.type in (Field.TYPE_SINT32, Field.TYPE_SINT64):
        column = Numbers((numbers >> 1).astype(np.int64) ^ -(numbers & 1).astype(np.int64))
    elif field.type == Field.TYPE_BOOL:
        column = Column((numbers != 0).tolist())
    elif field.enum_type:
        names = field.enum_type.values_by_number
        column = Memo(lambda number: names[number].name if number in names else number).over(column)
    return spread(column, present, MISSING)


def warm_up() -> None:
    none = np.empty(0, np.int64)
    _scan(Payloads([]).buffer, none, none, none)


@jit
def _scan(buffer: Bytes, start: Ints, end: Ints, tags: Ints) -> tuple[Any, Ints, Ints, Any]:
    """Which messages have only these fields, once each; and by field its bits or start, its end, and
    whether it has bytes beyond ASCII."""
    shape = len(tags), len(start)
    cells, ends, wide = np.zeros(shape, np.int64), np.full(shape, _ABSENT), np.zeros(shape, np.bool_)
    sound = np.empty(len(start), np.bool_)
    for row in range(len(start)):
        at, stop, field = start[row], end[row], 0
        while at < stop:
            tag, after = varint(buffer, at, stop)
            while field < len(tags) and tags[field] != tag:
                field += 1
            if field == len(tags) or ends[field, row] != _ABSENT or after - at > 5:
                break
            if tag & 7 == _VARINT or tag & 7 == _SPAN:
                bits, at = varint(buffer, after, stop)
            else:
                bits, at = little_endian(buffer, after, stop, 8 if tag & 7 == _EIGHT_BYTES else 4)
            if tag & 7 == _SPAN:
                bits, at = at, (at + bits if 0 <= bits <= stop - at and at - after <= 5 else stop + 1)
                for byte in range(bits, at if at <= stop else bits):
                    wide[field, row] |= buffer[byte] > 127
            cells[field, row], ends[field, row], field = bits, at, 0
        sound[row] = at == stop
    return sound, cells, ends, wide
