"""Confluent-framed messages, against a stand-in registry."""

import io
import json
import logging
import struct
from decimal import Decimal

import fastavro
import pytest

from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError, TemporaryError
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin
from testkit.messages import NOW, RECORD_S, decode, message, reasons, rows, sample
from testkit.registry import StandIn, proto

MAPPING = {"format": "avro", "sensor": "probe", "value": "temp_c"}
AVRO = sample("confluent_avro.bin")


def framed(schema_id, body):
    return struct.pack(">bI", 0, schema_id) + body


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def avro(schema, value):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return body.getvalue()


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
def test_an_outage_rejects_nothing(registry, status):
    decoder = Decoder(load_settings(None, MAPPING | {"registry_url": registry.url}))
    registry.status = status
    with pytest.raises(TemporaryError, match=f"HTTP {status}"):
        decoder.decode(Origin("t"), [AVRO], NOW)
    registry.status = None
    assert decoder.blocking
    assert rows(decoder.decode(Origin("t"), [AVRO], NOW)) == [("p7", 3.62, RECORD_S)]
    registry.status = status
    assert len(decoder.decode(Origin("t"), [AVRO], NOW).readings) == 1


def test_a_registry_that_has_stopped():
    with StandIn() as stopped:
        pass
    with pytest.raises(TemporaryError, match="cannot reach"):
        decode(AVRO, registry_url=stopped.url, **MAPPING)


def test_bad_messages_are_rejected_and_an_unknown_id_is_asked_for_once(registry):
    bad = [
        framed(7, b"x"),
        framed(7, b"y"),
        b"{}",
        AVRO.value[:-3],
        AVRO.value + b"x",
        framed(43, b"\x02\x08"),
    ]
    decoded = decode(*bad, AVRO.value, registry_url=registry.url, **MAPPING)
    assert (reasons(decoded), len(decoded.readings)) == (["unknown_schema"] * 2 + ["malformed"] * 4, 1)
    assert registry.asked.count("/schemas/ids/7") == 1


@pytest.mark.parametrize("in_url", [True, False])
def test_credentials_reach_the_registry_and_nothing_else(registry, caplog, in_url):
    caplog.set_level(logging.DEBUG)
    login = {"registry_url": registry.url, "registry_user": "me", "registry_password": "hunter2"}
    login = {"registry_url": registry.url.replace("//", "//me:hunter2@")} if in_url else login
    registry.status = 401
    with pytest.raises(TemporaryError, match="refuses the credentials") as caught:
        decode(AVRO, **login, **MAPPING)
    assert registry.logins == ["me:hunter2"]
    assert registry.url in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value) + repr(load_settings(None, login))


@pytest.mark.parametrize(
    "url", ["me:hunter2@127.0.0.1", "http://me:hunter2/x@127.0.0.1", "http://me:hunter2"]
)
def test_a_wrong_address_is_not_repeated(url):
    with pytest.raises(DensiflowError, match="registry_url") as caught:
        Decoder(load_settings(None, MAPPING | {"registry_url": url}))
    assert "hunter2" not in str(caught.value)


def test_a_schema_cannot_make_the_worker_fetch_another_address(registry):
    with StandIn() as other:
        registry.schemas["/schemas/ids/1"] = {"schemaType": "JSON", "schema": json.dumps({"$ref": other.url})}
        reference = {"name": other.url, "subject": other.url, "version": 1}
        registry.schemas["/schemas/ids/2"] = {"schema": '"x"', "references": [reference]}
        messages = framed(1, b'{"probe": "a", "temp_c": 1}'), framed(2, b"")
        decoded = decode(*messages, registry_url=registry.url, **MAPPING)
    assert (len(decoded.readings), reasons(decoded), other.asked) == (1, ["unknown_schema"], [])


def test_avro_references_decimals_and_framed_keys(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    inner = record("Inner", temp=decimal)
    registry.schemas["/subjects/inner/versions/1"] = {"schema": json.dumps(inner), "id": 9}
    registry.schemas["/schemas/ids/1"] = {
        "schema": json.dumps(record("Outer", inner="Inner")),
        "references": [{"name": "Inner", "subject": "inner", "version": 1}],
    }
    registry.schemas["/schemas/ids/2"] = {"schema": '"string"'}
    value = framed(1, avro(inner, {"temp": Decimal("-18.25")}))
    messages = message(value, framed(2, avro("string", "p7"))), message(value, "p8")
    decoded = decode(*messages, registry_url=registry.url, format="avro", value="inner.temp")
    assert rows(decoded) == [("p7", -18.25, RECORD_S), ("p8", -18.25, RECORD_S)]


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        (record("Link", next=["null", "Link"]), b"\x02" * 500_000),
        ({"type": "array", "items": "null"}, avro("long", 2**60)),
        ("no such type", b""),
    ],
    ids=["recursive", "endless", "invalid"],
)
def test_avro_schemas_that_do_not_bound_the_work(registry, schema, body):
    registry.schemas["/schemas/ids/1"] = {"schema": json.dumps(schema)}
    assert reasons(decode(framed(1, body), registry_url=registry.url, **MAPPING)) == ["unknown_schema"]


def test_protobuf_nested_types_imports_and_absent_fields(registry):
    registry.schemas["/subjects/id/versions/1"] = proto("""syntax: "proto3" package: "x"
        message_type { name: "Id" field { name: "name" number: 1 type: TYPE_STRING } }""")
    registry.schemas["/schemas/ids/1"] = proto("""syntax: "proto3" package: "x"
        dependency: ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto", "id.proto"]
        message_type { name: "First" }
        message_type { name: "Second" nested_type { name: "Reading"
            field { name: "id" number: 1 type_name: ".x.Id" type: TYPE_MESSAGE }
            field { name: "time" number: 2 type_name: ".google.protobuf.Timestamp" type: TYPE_MESSAGE }
            field { name: "value" number: 3 type_name: ".google.protobuf.Int32Value" type: TYPE_MESSAGE } } }
        """) | {"references": [{"name": "id.proto", "subject": "id", "version": 1}]}
    indexes, body = b"\x04\x02\x00", b"\x0a\x03\x0a\x01a" + b"\x12\x02\x08\x64"
    value = b"\x1a\x02\x08\x07"
    in_header = message(body + value, headers=[("__value_schema_id", framed(1, indexes))])
    messages = framed(1, indexes + body + value), in_header, framed(1, indexes + body)
    decoded = decode(*messages, registry_url=registry.url, format="protobuf", sensor="id.name")
    assert (rows(decoded), reasons(decoded)) == ([("a", 7, 100)] * 2, ["no_value"])


def test_a_schema_is_looked_up_in_the_context_of_its_subject(registry):
    own, other = record("R", probe="string", temp_c="double"), record("R", probe="string", temp_c="long")
    registry.schemas["/schemas/ids/1"] = {"schema": json.dumps(other)}
    registry.schemas["/schemas/ids/1", "t-value"] = {"schema": json.dumps(own)}
    decoded = decode(
        framed(1, avro(own, {"probe": "a", "temp_c": 3.5})), registry_url=registry.url, **MAPPING
    )
    assert rows(decoded) == [("a", 3.5, RECORD_S)]


def test_a_forbidden_schema_is_rejected_only_if_others_can_be_read(registry):
    decoder = Decoder(load_settings(None, MAPPING | {"registry_url": registry.url}))
    registry.schemas |= {"/schemas/ids/1": 403, "/schemas/ids/2": 403}
    with pytest.raises(TemporaryError, match="HTTP 403"):
        decoder.decode(Origin("t"), [message(framed(1, b""))], NOW)
    decoded = decoder.decode(Origin("t"), [message(framed(1, b"")), message(AVRO.value, offset=1)], NOW)
    assert (reasons(decoded), len(decoded.readings)) == (["unknown_schema"], 1)
    registry.status = 403
    with pytest.raises(TemporaryError, match="HTTP 403"):
        decoder.decode(Origin("t"), [message(framed(2, b""))], NOW)


def test_avro_that_strict_readers_refuse(registry):
    scaled = record("Scaled", scale="int", value="bytes") | {
        "connect.name": "io.debezium.data.VariableScaleDecimal"
    }
    plain = record("Inner", probe="string", until="long", temp_c=scaled, time="long")
    inner = record(
        "Inner",
        probe="string",
        until={"type": "long", "logicalType": "timestamp-millis"},
        temp_c=scaled,
        time={"type": "long", "connect.name": "io.debezium.time.Timestamp"},
    )
    inner["fields"][0]["default"] = None
    registry.schemas["/subjects/inner/versions/1"] = {"schema": json.dumps(inner), "id": 9}
    references = [{"name": "Inner", "subject": "inner", "version": 1}]
    registry.schemas["/schemas/ids/1"] = {"schema": '["null", "Inner"]', "references": references}
    value = {"probe": "a", "until": 2**62, "temp_c": {"scale": 1, "value": b"\x23"}, "time": 7_200_000}
    decoded = decode(
        framed(1, b"\x02" + avro(plain, value)), registry_url=registry.url, timezone="+01:00", **MAPPING
    )
    assert rows(decoded) == [("a", 3.5, 3600)]


def test_a_reference_is_looked_up_in_its_parents_context(registry):
    def record(name, *fields, refers=None):
        schema = {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields]}
        references = [{"name": refers, "subject": refers.lower(), "version": 1}] if refers else []
        return {"schema": json.dumps(schema), "references": references}

    root = record("R", ("sensor", "string"), ("m", "M"), refers="M")
    registry.schemas |= {
        "/schemas/ids/7": root | {"subject": ":.plant:t-value"},
        "/subjects/%3A.plant%3Am/versions/1": record("M", ("n", "N"), refers="N"),
        "/subjects/%3A.plant%3An/versions/1": record("N", ("temp", "double"), ("rh", "double")),
        "/subjects/m/versions/1": record("M", ("n", "N"), refers="N"),
        "/subjects/n/versions/1": record("N", ("rh", "double"), ("temp", "double")),
    }
    data = b"\0\0\0\0\7\2a" + struct.pack("<dd", 21.5, 60)
    decoded = decode(message(data), format="avro", value="m.n.temp", registry_url=registry.url)
    assert decoded.readings.value.tolist() == [21.5]
