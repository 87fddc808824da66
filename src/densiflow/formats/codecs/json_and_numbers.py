"""JSON, and bare numbers."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from densiflow.formats.codecs.batch import MessageBatch, Parsed, Payloads
from densiflow.formats.fields.columns import MISSING, Column, Fields, Numbers
from densiflow.formats.fields.values import parse_number
from densiflow.models.arrays import Bytes, Ints
from densiflow.models.jit import jit
from densiflow.models.rejections import Refusal, shown

BINARY = {"double": ">f8", "float": ">f4", "int16": ">i2", "int32": ">i4", "int64": ">i8"}
"""Big-endian, as Kafka's own serializers write them."""
_MOST_FIELDS = 6
"""In a path that structs serve. Any dot may be part of a name, so each doubles the ways to read it."""
_OPEN, _CLOSE, _NEWLINE = b"{}\n"


def parse_json(data: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(data)
    # Producers write NaN and Infinity. Reading those here spoils one reading, and not the whole message.
    try:
        return _LENIENT(data.decode(errors="surrogateescape").removeprefix("\ufeff"))
    except ValueError as error:
        raise Refusal("malformed", f"not JSON: {error}") from None
    except RecursionError:
        raise Refusal("too_deep", "nested too deeply to be parsed") from None


_LENIENT = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 400 else float(text)).decode


@jit
def _are_lines(text: Bytes, count: int) -> bool:
    """Whether it has that many lines, with } before each break and { after it.

    JSON allows such a break neither in a string nor in an object or list, so no document can span it.
    """
    breaks, seams = np.int32(0), np.int32(0)
    for at in range(len(text) - 2):
        broken = text[at + 1] == np.uint8(_NEWLINE)
        seam = broken & (text[at] == np.uint8(_CLOSE)) & (text[at + 2] == np.uint8(_OPEN))
        breaks, seams = np.int32(breaks + broken), np.int32(seams + seam)
    return bool(breaks == seams == count - 1 and len(text) > 0 and text[0] == _OPEN and text[-1] == _CLOSE)


def decode_all(payloads: Payloads, decoder: msgspec.json.Decoder[Any]) -> tuple[Ints, list[Any], list[int]]:
    """The positions that `decoder` reads, what it makes of them, and the other positions."""
    count = len(payloads)
    rows: list[Any] = []
    failed: list[int] = []
    if _are_lines(payloads.buffer, count):
        with suppress(ValueError, RecursionError):
            rows = decoder.decode_lines(payloads.buffer.data)
    rows, values = (rows, []) if len(rows) == count else ([], payloads.values)
    decoded = map(decoder.decode, values)
    while len(rows) + len(failed) < count:
        try:
            rows.extend(decoded)  # Keeps what it got before an error; `decoded` goes on after it.
        except (ValueError, RecursionError):
            failed.append(len(rows) + len(failed))
    return np.delete(np.arange(count), failed) if failed else np.arange(count), rows, failed


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    whole: bool = False
    """Whether it is needed as it is, and not only some of its fields."""
    stepped: bool = False
    """Whether `each` goes through it."""
    kind: Any = Any
    """Its type, if it is needed whole."""

    def add(self, fields: Sequence[str], kind: Any) -> None:
        self.kind = (
            Any if fields or self.children or self.stepped or (self.whole and self.kind != kind) else kind
        )
        plain = 0 < len(fields) <= _MOST_FIELDS and fields[0] and "*" not in fields[0]
        self.whole |= not plain or fields[0].isdecimal()
        for cut in range(1, len(fields) + 1) if not self.whole else ():
            child = self.children.setdefault(".".join(fields[:cut]), _Node())
            child.whole |= child.stepped
            child.add(fields[cut:], kind)

    def struct(self, **marks: object) -> Any:
        """A type whose `getters` give an instance's fields by their names."""
        names = {f"f{number}": name for number, name in enumerate(self.children)}
        if self.whole or not all(
            name.isprintable() and not set(name) & set('"\\') for name in names.values()
        ):
            return Any
        fields = []
        for attribute, name in names.items():
            kind = self.children[name].struct()
            if kind is Any:
                fields.append((attribute, self.children[name].kind, MISSING))
            elif self.children[name].stepped:
                fields.append((attribute, GenericAlias(list, kind) | kind, MISSING))
            else:
                fields.append((attribute, kind, kind()))
        namespace = {"getters": {name: attrgetter(attribute) for attribute, name in names.items()}, **marks}
        return msgspec.defstruct("Node", fields, rename=names, namespace=namespace, frozen=True, gc=False)


class Projection:
    """Reads JSON into structs that hold only what some paths can reach, which is twice as fast as dicts."""

    def __init__(self, paths: Sequence[str], each: str | None, times: Sequence[str] = ()) -> None:
        """At the paths of `times`, whole numbers are read as floats, which cost less to make and to pack."""
        scopes = [_Node()]
        for name in each.split(".") if each else ():
            scopes[-1].whole |= "*" in name or name.isdecimal()
            scopes.append(scopes[-1].children.setdefault(name, _Node(stepped=True)))
        for scope in scopes:
            for path in paths:
                scope.add(path.split("."), float | str | None if path in times else Any)
        self._decoder = msgspec.json.Decoder(scopes[0].struct(alone=True))

    def parse(self, batch: MessageBatch) -> Parsed:
        self.add(parsed := Parsed(), np.arange(len(batch.messages)), batch.payloads)
        parsed.whole = not parsed.refused
        return parsed

    def add(self, parsed: Parsed, position: Ints, payloads: Payloads) -> None:
        read, rows, failed = decode_all(payloads, self._decoder)
        parsed.add(position[read] if failed else position, Column(rows))
        if failed:
            rest = {int(position[at]): payloads.values[at] for at in failed}
            parsed.add_singly(rest, lambda at: parse_json(rest[at]))


def parse_text(batch: MessageBatch) -> Parsed:
    parsed, values = Parsed(), batch.payloads
    read, numbers, failed = decode_all(batch.payloads, msgspec.json.Decoder(float))
    parsed.add(read, Fields(len(read), {"value": lambda: Column(numbers)}))
    parsed.add_singly((at for at in failed if values[at]), lambda at: _spelled(values[at]))
    return parsed


def _spelled(data: bytes) -> object:
    text = data.decode("utf-8-sig", "replace").strip().strip('"')
    number = parse_number(text)
    return {"value": text if number is None else number}


def parse_binary(kind: str, batch: MessageBatch) -> Parsed:
    payloads, size, parsed = batch.payloads, np.dtype(BINARY[kind]).itemsize, Parsed()
    sizes = payloads.sizes
    numbers = payloads.buffer[payloads.spans[0][sizes == size, None] + np.arange(size)].view(BINARY[kind])[
        :, 0
    ]
    parsed.add(np.flatnonzero(sizes == size), Fields(len(numbers), {"value": lambda: Numbers(numbers)}))
    for at in np.flatnonzero(sizes != size).tolist():
        detail = f"{shown(payloads[at])} has {sizes[at]} bytes; a {kind} has {size}"
        parsed.refused.append((at, Refusal("malformed", detail)))
    return parsed
