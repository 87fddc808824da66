"""Settings for a topic, guessed from some of its messages and then tried on them."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import BARE_FORMATS, REGISTRY_FORMATS, Format, Source
from densiflow.formats.codecs.batch import MessageBatch
from densiflow.formats.codecs.births import Births
from densiflow.formats.codecs.connect import is_envelope
from densiflow.formats.codecs.influx import LineProtocol
from densiflow.formats.codecs.json_and_numbers import Projection, parse_json
from densiflow.formats.codecs.parsers import codec_for
from densiflow.formats.codecs.registry import Registry, is_framed
from densiflow.formats.codecs.sparkplug import mqtt_topic
from densiflow.formats.fields.paths import Message, Record
from densiflow.formats.fields.values import parse_number
from densiflow.formats.files.checks import Checks
from densiflow.formats.files.doubts import Doubt
from densiflow.formats.messages.decoder import Decoder
from densiflow.formats.suggest.layouts import guess_documents
from densiflow.models.readings import Decoded, Origin
from densiflow.models.rejections import Refusal

_SAMPLE = 100
_YEAR_S = 366 * 86_400


@dataclass
class Suggestion:
    source: dict[str, Any] = field(default_factory=dict)
    """The keys of a [[sources]] table; empty if nothing was found that gives readings."""
    decoded: Decoded | None = None
    """What those make of the messages."""
    notes: list[str] = field(default_factory=list)


def suggest(settings: Settings, topic: str, messages: Sequence[Message], now: float) -> Suggestion:
    """A format that the settings give is kept. May raise TemporaryError."""
    sample = [message for message in messages if message.value and len(message.value) < 1 << 17]
    sample = sample[:: len(sample) // _SAMPLE + 1]
    given = settings.source_for_topic(topic)
    kinds = Counter(filter(None, map(_format_of, sample)))
    kind = (
        given.format
        if "format" in given.model_fields_set
        else max(kinds, key=kinds.__getitem__, default=None)
    )
    if not kind:
        return Suggestion(notes=["These messages are in no format that densiflow recognises."] * bool(sample))
    registry = None
    if kind in REGISTRY_FORMATS:
        if not settings.registry_url:
            return Suggestion(notes=["These messages have Schema Registry framing: add --registry-url URL."])
        registry = Registry(settings)
        for message in sample[:5]:
            with contextlib.suppress(Refusal):
                kind = registry.format_of(topic, message)
    source: dict[str, Any] = {"format": kind} if kind != "json" else {}
    if kind not in (*BARE_FORMATS, "senml", "sparkplug"):
        source |= guess_documents(
            _documents(kind, registry, MessageBatch(Origin(topic), sample, now)), any(m.key for m in sample)
        )
    if kind == "influx":
        source = {key: value for key, value in source.items() if key != "time"}
    if source.get("sensor") == "@key" and all((m.key or b"").startswith(b"zigbee2mqtt/") for m in sample):
        source["sensor_pattern"] = r"zigbee2mqtt/(?!bridge/|.*/(?:availability|set|get)$)(.+)"
    return _try(settings, topic, source, messages, now)


def _format_of(message: Message) -> Format | None:
    data = message.value or b""
    if (mqtt_topic(message) or b"").startswith(b"spBv1.0/"):
        return "sparkplug"
    if is_framed(message):
        return "avro"
    if parse_number(data.decode("latin-1").strip().strip('"')) is not None:
        return "text"
    with contextlib.suppress(Refusal):
        document = parse_json(data)
        first = document[0] if type(document) is list and document else None
        if type(first) is dict and ("bn" in first or {"n", "v"} <= first.keys()):
            return "senml"
        return "connect" if is_envelope(document) else "json"
    if LineProtocol().parse(MessageBatch(Origin(""), [message], 0.0)).parts:
        return "influx"
    whole = data[0] in (0, 255)  # As a float, such bytes would be nearly zero or not a number.
    by_size: dict[int, Format] = {
        8: "int64" if whole else "double",
        4: "int32" if whole else "float",
        2: "int16",
    }
    return by_size.get(len(data)) if any(data) and not data.decode("latin-1").isalnum() else None


def _documents(kind: Format, registry: Registry | None, batch: MessageBatch) -> list[Any]:
    parsed = codec_for(kind, Projection(["."], None), registry, Births()).parse(batch)
    return [document for _, column in parsed.parts for document in column.tolist()]


def _try(
    settings: Settings, topic: str, source: dict[str, Any], messages: Sequence[Message], now: float
) -> Suggestion:
    def decode(**changes: Any) -> Decoded:
        alone = settings.model_copy(update={"sources": [Source(topic=[topic], **source | changes)]})
        return Decoder(alone).decode(Origin(topic), numbered, now)

    numbered = [Record(m.value, m.key, number, m.timestamp, m.headers) for number, m in enumerate(messages)]
    source = {key: value for key, value in source.items() if value != Source.model_fields[key].default}
    readings = decode().readings
    if source.get("format") == "sparkplug" and not len(readings):
        return Suggestion(
            notes=["These are Sparkplug B messages: add --format sparkplug. Aliases need births."]
        )
    if not len(readings):
        return Suggestion(notes=["No mapping was found that gives readings. Name --sensor and --value."])
    notes = []
    if source.get("format") in BARE_FORMATS[1:] and settings.source_for_topic(topic).format == "json":
        notes.append("Bytes do not say which kind of number they are: confirm the format with the producer.")
    local = decode(timezone="+01:00").readings.time != readings.time
    if (local & (readings.time < _YEAR_S)).any():
        source["trust_time_from"] = date(2001, 1, 1)
        notes.append("Some times are in 1970, from a clock that was not set. Those take the record's time.")
    if local.any() and "timezone" not in settings.model_fields_set:
        notes.append("The times have no offset. Set timezone to the devices' zone, such as Europe/Berlin.")
        recorded = MessageBatch(Origin(topic), messages, now).record_s[readings.offset[local]]
        if zone := _offset_text(float(np.median(readings.time[local] - recorded))):
            source["timezone"] = zone
    guessed = {"sensor": source["sensor"]} if "sensor" in source else {}
    checks = Checks(Source(allow=settings.allow), guessed)
    checks.add(decoded := decode())
    try:
        checks.run()
    except Doubt as doubt:
        return Suggestion(notes=[f"With the likeliest mapping, {doubt.cause}. Name --sensor and --value."])
    return Suggestion(source, decoded, notes)


def _offset_text(ahead_s: float) -> str | None:
    """The zone of clocks that are this far ahead of the records' times, if that is what it looks like."""
    minutes = 15 * round(ahead_s / 900)
    if not 0 < abs(minutes) <= 14 * 60 or abs(ahead_s - 60 * minutes) > 120:
        return None
    return f"{'+' if minutes > 0 else '-'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
