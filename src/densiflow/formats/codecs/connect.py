"""Kafka Connect's JSON envelope: `{"schema": ..., "payload": ...}`."""

import base64
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec

from densiflow.formats.codecs.batch import MessageBatch, Parsed, Payloads
from densiflow.formats.codecs.json_and_numbers import Projection, decode_all, parse_json
from densiflow.formats.codecs.logical import DECIMAL, TIMES, VARIABLE_DECIMAL, decimal, instant
from densiflow.formats.fields.columns import Column
from densiflow.models.limits import NESTING
from densiflow.models.rejections import Refusal

Convert = Callable[[Any], Any]
_MISFITS = (LookupError, TypeError, ValueError, ArithmeticError)


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: msgspec.Raw
    payload: Any


def is_envelope(document: object) -> bool:
    return type(document) is dict and document.keys() == {"schema", "payload"}


class Envelopes:
    """Payloads with their decimals and times converted. JSON without an envelope passes as it is."""

    def __init__(self, json: Projection) -> None:
        self._json, self._decoder = json, msgspec.json.Decoder(_Envelope)
        self._converter = lru_cache(maxsize=64)(lambda schema: _converter(parse_json(schema)))

    def parse(self, batch: MessageBatch) -> Parsed:
        parsed, values = Parsed(), batch.payloads.values
        read, envelopes, failed = decode_all(batch.payloads, self._decoder)
        by_schema = defaultdict(list)
        for at, envelope in enumerate(envelopes):
            by_schema[bytes(envelope.schema)].append(at)
        for schema, members in by_schema.items():
            payloads, position = [envelopes[at].payload for at in members], read[members]
            try:
                payloads = list(map(convert, payloads)) if (convert := self._converter(schema)) else payloads
            except Refusal:
                failed += position.tolist()
                continue
            if (kinds := set(map(type, payloads))) == {dict}:
                parsed.add(position, Column(payloads))
            elif kinds <= {bytes, str}:
                self._json.add(parsed, position, Payloads(list(map(_as_bytes, payloads))))
            else:
                failed += position.tolist()
        parsed.add_singly(sorted(failed), lambda at: _open(values[at]))
        return parsed


def _as_bytes(payload: bytes | str) -> bytes:
    return payload if isinstance(payload, bytes) else payload.encode(errors="replace")


def _open(data: bytes) -> object:
    if not is_envelope(document := parse_json(data)):
        return document
    payload = _payload(document)
    if isinstance(payload, bytes | str):  # A bridge has passed on the device's own message.
        return parse_json(_as_bytes(payload))
    return payload if isinstance(payload, dict | list) else {"value": payload}


def _payload(envelope: Any) -> object:
    convert = _converter(envelope["schema"])
    return convert(envelope["payload"]) if convert else envelope["payload"]


def open_key(key: bytes | None) -> object:
    """The key's payload if it has an envelope, else the key."""
    try:
        if is_envelope(document := parse_json(key or b"")):
            return _payload(document)
    except Refusal:
        return key
    return document if isinstance(document, dict | str) else key


def _converter(schema: Any, depth: int = 0) -> Convert | None:
    """None if values of this schema need no conversion."""
    if depth > NESTING:
        raise Refusal("too_deep", f"the schema is nested more than {NESTING} deep")
    try:
        kind, name = schema.get("type"), schema.get("name")
        if name in TIMES:
            return partial(instant, name)
        if name == VARIABLE_DECIMAL:
            return partial(_guarded, lambda node: decimal(_bytes(node["value"]), int(node["scale"])))
        if name == DECIMAL:
            return partial(_guarded, lambda node: decimal(_bytes(node), int(schema["parameters"]["scale"])))
        if kind == "struct":
            named = [one for one in schema["fields"] if type(one) is dict and type(one.get("field")) is str]
            fields = [(one["field"], convert) for one in named if (convert := _converter(one, depth + 1))]
            return partial(_struct, dict(fields)) if fields else None
        if kind in ("map", "array"):
            inner = _converter(schema.get("values" if kind == "map" else "items"), depth + 1)
            return partial(_members, inner) if inner else None
    except (*_MISFITS, AttributeError):
        return None
    return partial(_guarded, _bytes) if kind == "bytes" else None


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _guarded(convert: Convert, node: Any) -> object:
    """What does not fit its schema is judged later; but not as text, as Base64 can look like a number."""
    try:
        return convert(node)
    except _MISFITS:
        return _as_bytes(node) if type(node) is str else node


def _struct(fields: dict[str, Convert], node: Any) -> object:
    for name in fields.keys() & node.keys() if type(node) is dict else ():
        node[name] = fields[name](node[name])
    return node


def _members(convert: Convert, node: Any) -> object:
    if type(node) is dict:
        return {key: convert(child) for key, child in node.items()}
    return list(map(convert, node)) if type(node) is list else node
