"""Decoding in a line, and a Schema Registry stand-in on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import numpy as np
from google.protobuf import descriptor_pb2, text_format

from densiflow.config.settings import load_settings
from densiflow.formats.decoder import Decoder
from densiflow.formats.paths import Record
from densiflow.models.readings import Origin
from densiflow.models.reasons import REASONS
from densiflow.models.records import utc

PAYLOADS = Path(__file__).parent / "payloads"
EXAMPLES = Path(__file__).parents[2] / "config"
MANIFEST = {entry["file"]: entry for entry in json.loads((PAYLOADS / "manifest.json").read_text())}
SETTINGS = {
    "telegraf.json": ("telegraf", "telegraf"),
    "telegraf_batch.json": ("telegraf", "telegraf"),
    "influx.lp": ("influx", "telegraf"),
    "senml.json": ("senml", "senml"),
    "senml_relative.json": ("senml", "senml"),
    "connect_envelope.json": ("connect", "coldroom"),
    "connect_decimal.json": ("connect", "coldroom"),
    "connect_mqtt_bytes.json": ("connect", "mqtt"),
    "confluent_avro.bin": ("schema-registry", "coldroom.avro"),
    "confluent_avro_header_guid.bin": ("schema-registry", "coldroom.avro"),
    "confluent_jsonschema.bin": ("schema-registry", "coldroom.json"),
    "confluent_protobuf.bin": ("schema-registry", "coldroom.protobuf"),
    "confluent_protobuf_zero.bin": ("schema-registry", "coldroom.protobuf"),
    "zigbee2mqtt.json": ("zigbee2mqtt", "zigbee"),
    "tasmota.json": ("tasmota", "tasmota"),
    "tasmota_unsynced.json": ("tasmota", "tasmota"),
    "things_stack.json": ("things-stack", "lorawan"),
    "opcua_pubsub.json": ("opcua", "opcua"),
    "bare_text.txt": ("bare-numbers", "numbers.text"),
    "bare_double.bin": ("bare-numbers", "numbers.binary-1"),
}
"""Each sample's example settings, and a topic of those."""
RECORD_S = 1_748_779_260.0
NOW = RECORD_S + 1000


def message(value, key=None, headers=(), offset=0):
    value = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    key = key.encode() if isinstance(key, str) else key
    return Record(value, key, offset, int(RECORD_S * 1000), list(headers))


def sample(name):
    entry = MANIFEST[name]
    headers = [(key, bytes.fromhex(value)) for key, value in entry.get("headers_hex", {}).items()]
    return message((PAYLOADS / name).read_bytes(), entry["kafka_key"], headers)


def decode(*values, topic="t", file=None, **flags):
    """Each value is a Record, bytes, None, or something to send as JSON."""
    messages = [value if isinstance(value, Record) else message(value) for value in values]
    for offset, one in enumerate(messages):
        one.offset = offset
    return Decoder(load_settings(file, flags)).decode(Origin(topic, 3), messages, NOW)


def rows(decoded):
    """(sensor, value, time) of each reading."""
    readings = decoded.readings
    assert readings.samples is None
    return list(zip([one.sensor for one in streams(decoded)], readings.value, readings.time, strict=True))


def streams(decoded):
    return [decoded.readings.streams[number] for number in decoded.readings.stream]


def reasons(decoded):
    return [record.reason for record in decoded.rejected]


def outcome(decoder, topic, batches):
    """Everything that became of the batches, as plain values."""
    readings, rejected, empty = [], [], 0
    for batch in batches:
        decoded = decoder.decode(Origin(topic), batch, NOW)
        found = decoded.readings
        samples = np.ones(len(found), int) if found.samples is None else found.samples
        assert samples.sum() == len(found.value) and (np.abs(found.value) <= 1e30).all()
        assert len(found) + len(decoded.rejected) + decoded.empty >= len(batch)
        assert {record.reason for record in decoded.rejected} <= REASONS.keys()
        parts = np.split(found.value, samples.cumsum())[:-1]
        for stream, time, offset, part in zip(found.stream, found.time, found.offset, parts, strict=True):
            assert utc(time)
            readings.append((msgspec.json.encode(found.streams[stream]), time, offset, part.tolist()))
        rejected += map(msgspec.json.encode, decoded.rejected)
        empty += decoded.empty
    return readings, rejected, empty


def proto(text):
    """A registry's entry for a FileDescriptorProto in text form."""
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    serialized = base64.b64encode(file.SerializeToString()).decode()
    return {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";', "serialized": serialized}


AVRO = {"schema": (PAYLOADS / "confluent_avro.avsc").read_text()}
SCHEMAS = {
    "/schemas/types": ["AVRO", "JSON", "PROTOBUF"],
    "/schemas/ids/41": AVRO,
    "/schemas/guids/11111111-2222-4333-8444-555555555555": AVRO,
    "/schemas/ids/42": {"schemaType": "JSON", "schema": '{"type": "object"}'},
    "/schemas/ids/43": proto("""
        syntax: "proto3"
        message_type { name: "Reading"
            field { name: "probe" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
            field { name: "temp_c" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
            field { name: "ts_ms" number: 3 type: TYPE_INT64 label: LABEL_OPTIONAL } }"""),
}


class StandIn(ThreadingHTTPServer):
    """Answers from `schemas`, or with `status` if that is set. Keeps the paths and logins it was sent."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.status, self.asked, self.logins = dict(SCHEMAS), None, [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.asked.append(url.path)
        self.server.logins.append(base64.b64decode(self.headers.get("Authorization", "")[6:]).decode())
        status, answer = 200, self.server.schemas.get(url.path)
        if self.server.status:
            status, answer = self.server.status, {"error_code": self.server.status, "message": "no"}
        elif answer is None:
            status, answer = 404, {"error_code": 40403, "message": "Schema not found"}
        elif "serialized" in answer:
            answer = dict(answer)
            serialized = answer.pop("serialized")
            answer["schema"] = serialized if "format=serialized" in url.query else answer["schema"]
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
