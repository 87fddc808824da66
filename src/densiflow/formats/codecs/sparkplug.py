"""Sparkplug B. The record's key, or a header, is the MQTT topic: spBv1.0/GROUP/TYPE/NODE[/DEVICE]."""

import re
import zlib
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from densiflow.formats.codecs.batch import MessageBatch, Parsed
from densiflow.formats.codecs.births import Birth, Births, in_force
from densiflow.formats.fields.columns import Column
from densiflow.formats.fields.paths import Message
from densiflow.models.limits import MESSAGE_BYTES, SAMPLES_PER_MESSAGE
from densiflow.models.rejections import Refusal, shown

_TOPIC = re.compile(rb"spBv1\.0/([^/]+)/[ND](BIRTH|DATA|DEATH|CMD)/([^/]+(?:/[^/]+)?)")
_FIELDS = {
    "Payload": "timestamp 1 uint64, metrics 2 Metric*, uuid 4 bytes, body 5 bytes",
    "Metric": "name 1 bytes, alias 2 uint64, timestamp 3 uint64, datatype 4 uint32, is_null 7 bool, "
    "properties 9 Properties, int_value 10 uint32, long_value 11 uint64, float_value 12 float, "
    "double_value 13 double, boolean_value 14 bool",
    "Properties": "keys 1 bytes*, values 2 Property*",
    "Property": "int_value 3 uint32",
}
"""What is read of Eclipse Tahu's sparkplug_b.proto. A star marks a repeated field."""
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
"""By data type. Signed integers travel in unsigned fields, as two's complement."""
_NUMERIC_TYPES = range(1, 12)
"""The last is Boolean."""
_GOOD_QUALITY = 192
_NAMESPACE = b"spBv1.0/"
_COMPRESSED = b"SPBV1.0_COMPRESSED"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_BOOKKEEPING = ("bdSeq", "Node Control/", "Device Control/", "Properties/")


@cache
def payload_type() -> Any:
    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="sparkplug.proto"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field, kind = described.field.add(name=name, number=int(number), label=label), kind.rstrip("*")
            if kind in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


def mqtt_topic(message: Message) -> bytes | None:
    """The key or else, whatever its name, the header that holds a Sparkplug topic."""
    if (message.key or b"").startswith(_NAMESPACE):
        return message.key
    headers = (value for _, value in message.headers or ())
    return next((value for value in headers if value and value.startswith(_NAMESPACE)), message.key)


def _payload(data: bytes) -> Any:
    """A compressed payload has the real one as its body."""
    try:
        payload = payload_type().FromString(data)
        if payload.uuid != _COMPRESSED:
            return payload
        inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
        data = inflater.decompress(payload.body, MESSAGE_BYTES + 1)
        if len(data) > MESSAGE_BYTES:
            raise Refusal("too_large", f"decompressed, the message has more than {MESSAGE_BYTES} bytes")
        if not inflater.eof:
            raise Refusal("malformed", "the compressed payload is cut short")
        return payload_type().FromString(data)
    except (DecodeError, zlib.error):
        raise Refusal("malformed", "not a Sparkplug B payload") from None


def _open(key: bytes | None, data: bytes) -> tuple[str, bytes, Any] | None:
    """The device, the kind of message and its payload; None for the kinds that say nothing of sensors."""
    if not (match := _TOPIC.fullmatch(key or b"")):
        if (key or b"").startswith((b"spBv1.0/STATE/", b"STATE/")):
            return None
        raise Refusal(
            "malformed",
            f"the key is {shown(key)}, and neither it nor a header is a topic such as "
            "spBv1.0/GROUP/DDATA/NODE/DEVICE",
        )
    if match[2] == b"CMD" or not data:
        return None
    payload = _payload(data)
    if len(payload.metrics) > SAMPLES_PER_MESSAGE:
        raise Refusal("too_many_samples", f"more than {SAMPLES_PER_MESSAGE} metrics")
    return (match[1] + b"/" + match[3]).decode(errors="backslashreplace"), match[2], payload


def birth_in(key: bytes | None, data: bytes | None, record_s: float) -> Birth | None:
    try:
        opened = _open(key, data or b"") if key and b"BIRTH/" in key else None
    except Refusal:
        return None
    if not opened or opened[1] != b"BIRTH":
        return None
    device, _, payload = opened
    named = [(metric.name.decode(errors="replace"), metric) for metric in payload.metrics if metric.name]
    aliases = {metric.alias: name for name, metric in named if metric.HasField("alias")}
    types = {name: one.datatype for name, one in named}
    return Birth(device, record_s, payload.timestamp, aliases, types, _session(payload))


def _session(payload: Any) -> int | None:
    sessions = (one.long_value or one.int_value for one in payload.metrics if one.name == b"bdSeq")
    return next(sessions, None)


def _deceased(
    births: Births, topic: str, device: str, death: Any, record_s: float
) -> list[dict[str, object]]:
    """The metrics that a death takes offline. A node's takes those of its devices too.

    A node's death is its MQTT will, written when it connected. So the record gives its time, and it may come
    after the birth of the next connection, which has another `bdSeq`.
    """
    devices, time = [device], death.timestamp or None
    if device.count("/") == 1:
        birth, session = in_force(births.of(topic, device), 2**64, record_s), _session(death)
        if birth and None not in (session, birth.session) and session != birth.session:
            return []
        devices, time = births.under(topic, device), None
    return [
        {"device": one, "name": name, "value": 0, "time": time, "status": None, "offline": True}
        for one in devices
        if (birth := in_force(births.of(topic, one), 2**64, record_s))
        for name, kind in birth.types.items()
        if _is_measurement(name, kind)
    ]


def _is_measurement(name: str, kind: int) -> bool:
    return (not kind or kind in _NUMERIC_TYPES) and not name.startswith(_BOOKKEEPING)


def parse_sparkplug(births: Births, batch: MessageBatch) -> Parsed:
    """Gives numeric and boolean metrics with `device`, `name`, `value`, `time` and `status`.

    Those of a death have `offline` too, and their value means nothing.
    """
    births.catch_up(batch.origin)
    topics = batch.keys().tolist()
    if not all(topic and topic.startswith(_NAMESPACE) for topic in set(topics)):
        topics = list(map(mqtt_topic, batch.messages))
    messages = list(zip(topics, batch.payloads.values, batch.record_s.tolist(), strict=True))
    for message in messages:
        if birth := birth_in(*message):
            births.learn(batch.topic, birth)
    parsed, position, metrics, unborn = Parsed(), list[int](), list[dict[str, object]](), set()
    for at, (key, data, record_s) in enumerate(messages):
        try:
            opened = _open(key, data)
        except Refusal as refusal:
            parsed.refused.append((at, refusal.detached()))
            continue
        if not opened:
            continue
        device, kind, payload = opened
        if kind == b"DEATH":
            gone = _deceased(births, batch.topic, device, payload, record_s)
            position += [at] * len(gone)
            metrics += gone
            continue
        birth = in_force(births.of(batch.topic, device), payload.timestamp or 2**64, record_s)
        for metric in payload.metrics:
            found = _metric(device, metric, payload.timestamp, birth)
            if isinstance(found, Refusal):
                parsed.refused.append((at, found))
                unborn.add(device)
            elif found:
                position.append(at)
                metrics.append(found)
            else:
                parsed.empty.append(at)
    births.wait_for(batch.origin, unborn, batch.now)
    parsed.add(position, Column(metrics))
    return parsed


def _metric(
    device: str, metric: Any, sent_ms: int, birth: Birth | None
) -> dict[str, object] | Refusal | None:
    """None for one that is null or no measurement. A historical one counts, at its own time."""
    name = metric.name.decode(errors="replace") or (
        birth and metric.HasField("alias") and birth.aliases.get(metric.alias)
    )
    if not name:
        return Refusal("no_birth", f"no birth of {shown(device)} names the alias {metric.alias}")
    kind = metric.datatype or (birth.types.get(name, 0) if birth else 0)
    fields = ("double_value", "float_value", "int_value", "long_value", "boolean_value")
    value = next((getattr(metric, field) for field in fields if metric.HasField(field)), None)
    if metric.is_null or value is None or not _is_measurement(name, kind):
        return None
    if type(value) is int and not kind:
        return Refusal("no_birth", f"no birth of {shown(device)} says whether {shown(name)} has a sign")
    if type(value) is int and (bits := _SIGNED_BITS.get(kind)):
        value = (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    status = None
    if metric.HasField("properties"):
        quality = dict(zip(metric.properties.keys, metric.properties.values, strict=False)).get(b"Quality")
        status = f"Bad ({quality.int_value})" if quality and quality.int_value != _GOOD_QUALITY else None
    time = metric.timestamp or sent_ms or None
    return {"device": device, "name": name, "value": value, "time": time, "status": status}
