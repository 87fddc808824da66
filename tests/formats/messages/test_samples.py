"""Every sample payload, through the example settings that are shipped for it."""

import base64

import numpy as np
import pytest

from densiflow.config.settings import load_settings
from testkit.messages import (
    EXAMPLES,
    MANIFEST,
    RECORD_S,
    SETTINGS,
    decode,
    message,
    reasons,
    rows,
    sample,
    streams,
)
from testkit.traffic import TRAFFIC, readings, traffic


def like(name, *messages, **flags):
    example, topic = SETTINGS[name]
    return decode(*messages or [sample(name)], topic=topic, file=EXAMPLES / f"{example}.toml", **flags)


@pytest.mark.parametrize("name", [name for name in MANIFEST if not name.startswith("sparkplug")])
def test_sample_gives_its_readings(name, registry):
    decoded = like(name, registry_url=registry.url)
    untimed_s = RECORD_S - 30 if name == "senml_relative.json" else RECORD_S
    expected = [
        (one["sensor"], one["value"], one["epoch_s"] or untimed_s) for one in MANIFEST[name]["expect"]
    ]
    assert rows(decoded) == [
        (sensor, value, pytest.approx(time, abs=1e-6)) for sensor, value, time in expected
    ]
    assert reasons(decoded) == (["not_finite", "bad_quality"] if name == "opcua_pubsub.json" else [])


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.toml")), ids=lambda file: file.name)
def test_example_loads(file):
    assert "" in load_settings(file).rules(live=True).profiles


def test_opcua_fields_are_not_peers_and_bad_status_is_counted():
    decoded = like("opcua_pubsub.json")
    assert [stream.group for stream in streams(decoded)] == ["opcua/OvenTemp", "opcua/Strokes"]
    assert [record.sensor for record in decoded.rejected] == ["line-4/3/Flow", "line-4/3/Torque"]


def test_opcua_encodings_and_keep_alives():
    payload = {"A": 1, "B": {"Type": 11, "Body": 2}, "C": {"Value": {"Type": 11, "Body": 3}}}
    data = {"PublisherId": 9, "Messages": [{"DataSetWriterId": 1, "Timestamp": 50, "Payload": payload}]}
    alive = {"PublisherId": 9, "Messages": [{"DataSetWriterId": 1, "MessageType": "ua-keepalive"}]}
    decoded = like("opcua_pubsub.json", data, alive)
    assert rows(decoded) == [("9/1/A", 1, 50), ("9/1/B", 2, 50), ("9/1/C", 3, 50)]
    assert (reasons(decoded), decoded.empty) == ([], 1)


def test_zigbee_topics_that_are_not_sensors_are_passed_over():
    decoded = like(
        "zigbee2mqtt.json",
        message(b"online", "zigbee2mqtt/bridge/state"),
        message(b"online", "zigbee2mqtt/office/window/availability"),
        message({"temperature": 21}, "zigbee2mqtt/valve/set"),
        message({"action": "single"}, "zigbee2mqtt/button"),
    )
    assert (rows(decoded), reasons(decoded), decoded.empty) == ([], [], 4)


def test_sparkplug_is_no_json():
    assert reasons(decode(sample("sparkplug_dbirth.bin"), sample("sparkplug_ddata.bin"))) == ["malformed"] * 2


def test_connect_keys_are_opened():
    assert rows(like("connect_envelope.json", sensor="x"))[0][0] == "p7"
    decoded = decode(sample("connect_decimal.json"), format="connect", sensor="@key", value="temp_c")
    assert rows(decoded) == [("p7", -18.25, RECORD_S)]


def test_a_broken_connect_decimal_is_not_read_as_digits():
    field = {"field": "value", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    envelope = {"schema": {"type": "struct", "fields": [field]}, "payload": {"value": "1234"}}
    assert reasons(decode(message(envelope, "a"), format="connect")) == ["not_a_number"]


def test_influx_without_a_mapping_reads_every_number_and_boolean():
    decoded = decode(sample("influx.lp"), format="influx")
    series = "coldroom,host=gw-3,probe=p7,site=Dock B, north"
    assert [row[:2] for row in rows(decoded)] == [
        (f"{series}/temp_c", 3.62),
        (f"{series}/rssi", -61),
        (f"{series}/boots", 12),
        (f"{series}/door_open", 0),
        ("coldroom,host=gw-3,probe=p8/temp_c", -0.15),
    ]


def test_influx_bad_line_costs_only_itself():
    lines = b'# note\r\nm,id=a v=1 5\r\nnonsense\n\nm,id=b s="two\nlines",v=2i 6\n'
    lines += b'm,id=c v="x"\nm,id=e v=t\nm,id=d v=4'
    decoded = decode(lines, format="influx", sensor="tags.id", value="fields.v")
    assert rows(decoded) == [("a", 1, 5), ("b", 2, 6), ("e", 1, RECORD_S), ("d", 4, RECORD_S)]
    assert reasons(decoded) == ["malformed", "not_a_number"]


def test_senml_label_that_must_be_understood():
    assert reasons(decode([{"n": "a", "v": 1}, {"n": "b", "v": 1, "x_": 1}], format="senml")) == ["malformed"]


def test_senml_quantities_are_not_peers():
    pack = [
        {"bn": "urn:dev:1:", "n": "volt", "v": 1},
        {"n": "amp", "v": 2},
        {"bn": "urn:dev:2", "u": "Cel", "v": 3},
    ]
    assert [stream.group for stream in streams(decode(pack, format="senml"))] == ["t/volt", "t/amp", "t/Cel"]


@pytest.mark.parametrize(
    ("kind", "data"),
    [("float", "c0000000"), ("int16", "fffe"), ("int32", "fffffffe"), ("int64", "fffffffffffffffe")],
)
def test_binary_numbers(kind, data):
    decoded = decode(message(bytes.fromhex(data), "a"), message(b"123", "a"), format=kind)
    assert (rows(decoded), reasons(decoded)) == ([("a", -2, RECORD_S)], ["malformed"])


@pytest.mark.parametrize("status", [0x80000000, {"Code": 0x40000000}, {"Symbol": "BadTimeout"}, "Uncertain"])
def test_opcua_status_of_a_value_or_of_its_message(status):
    good = {"Value": 1, "Status": {"Code": 0x00960000}}
    payload = {"A": {"Value": 2, "StatusCode": status}, "B": good, "Status": {"Value": 0x80000000}, "C": 3}
    messages = [
        {"DataSetWriterId": 1, "Payload": payload},
        {"DataSetWriterId": 2, "Status": status, "Payload": {"B": good}},
    ]
    decoded = like("opcua_pubsub.json", {"PublisherId": "p", "Messages": messages})
    assert [row[0] for row in rows(decoded)] == ["p/1/B", "p/1/Status", "p/1/C"]
    assert [(r.sensor, r.reason) for r in decoded.rejected] == [
        ("p/1/A", "bad_quality"),
        ("p/2/B", "bad_quality"),
    ]


def test_senml_units_under_one_name_packed_or_resolved():
    name, units = "urn:dev:ow:10e2073a01080063", ["%RH", "lon", "lat"]
    packed = [{"bn": name, "bu": "%RH", "v": 0}, {"u": "lon", "v": 1}, {"u": "lat", "v": 2}]
    found = streams(decode(packed, format="senml"))
    assert found == streams(decode(*([{"n": name, "u": unit, "v": 1}] for unit in units), format="senml"))
    assert [(one.sensor, one.group) for one in found] == [(f"{name}/{unit}", f"t/{unit}") for unit in units]
    forms = (
        [{"bn": f"{name}:", "n": "voltage", "u": "V", "v": 1}],
        [{"n": f"{name}:voltage", "u": "V", "v": 1}],
    )
    assert {one.group for one in streams(decode(*forms, format="senml"))} == {"t/voltage"}


def test_one_device_id_in_two_applications():
    uplink = sample("things_stack.json").value
    decoded = like("things_stack.json", uplink, uplink.replace(b"orchard", b"vineyard"))
    assert [row[0] for row in rows(decoded)] == ["orchard/soil-12", "vineyard/soil-12"]


def enveloped(**fields):
    """Each field is the schema's entry and the value."""
    schema = {"type": "struct", "fields": [{"field": name, **kind} for name, (kind, _) in fields.items()]}
    return message({"schema": schema, "payload": {"value": 1} | {k: v for k, (_, v) in fields.items()}}, "a")


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("io.debezium.time.Timestamp", 1_748_786_400_000, 1_748_779_200),
        ("io.debezium.time.MicroTimestamp", 1_748_786_400_000_000, 1_748_779_200),
        ("io.debezium.time.Date", 20_240, 1_748_728_800),
        ("org.apache.kafka.connect.data.Timestamp", 1_748_779_200_000, 1_748_779_200),
    ],
)
def test_connect_times_with_and_without_a_zone(name, count, expected):
    decoded = decode(enveloped(time=({"name": name}, count)), format="connect", timezone="Europe/Berlin")
    assert rows(decoded) == [("a", 1, expected)]


def test_decimal_ids_keep_every_digit():
    kind = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "0"}}
    ids = [2**53, 2**53 + 1]
    messages = (enveloped(sensor=(kind, base64.b64encode(one.to_bytes(8)).decode())) for one in ids)
    assert [row[0] for row in rows(decode(*messages, format="connect"))] == list(map(str, ids))


def test_a_wildcard_passes_over_whole_paths_only():
    decoded = decode({"sensor": "a", "data": {"ts": 5, "sensor": 1}}, time="data.ts", value=["data.*"])
    assert rows(decoded) == [("a/sensor", 1, 5)]
    assert [row[0] for row in rows(decode(b"m group=1,series=2", format="influx"))] == ["m/group", "m/series"]


@pytest.mark.parametrize("name", TRAFFIC)
def test_simulated_traffic_is_read_whole_and_damage_costs_only_itself(name, registry):
    example, topic, _ = TRAFFIC[name]
    flags = {"topic": topic, "file": EXAMPLES / f"{example}.toml", "registry_url": registry.url}
    whole, cut = traffic(name, 400), traffic(name, 400, damaged=0.2)
    clean, found = decode(*whole, **flags).readings, decode(*cut, **flags).readings
    assert clean.value.tolist() == [reading.value for reading in readings(400)]
    intact = [one.offset for one, other in zip(whole, cut, strict=True) if one.value == other.value]
    assert (found.value[np.isin(found.offset, intact)] == clean.value[np.isin(clean.offset, intact)]).all()


def test_the_recipes_for_mqtt_bridges():
    wrapped = {
        "clientid": "d1",
        "topic": "plant/d1",
        "timestamp": 1_750_118_400_000,
        "payload": '{"temp": 21}',
    }
    decoded = decode(message(wrapped, "d1"), topic="emqx", file=EXAMPLES / "emqx.toml")
    assert rows(decoded) == [("plant/d1", 21, 1_750_118_400)]
    plain = message({"temp": 21})
    plain.headers = [("mqtt-topic", b"plant/d1")]
    assert rows(decode(plain, topic="mqtt", file=EXAMPLES / "strimzi.toml")) == [("plant/d1", 21, RECORD_S)]


def test_a_faulty_senml_record_costs_itself_and_a_faulty_base_field_its_pack():
    pack = [{"bn": "d:", "bv": 10, "n": 7, "v": 1}, "x", {"n": "a", "v": 2, "new": 0}, {"n": "b", "vs": "on"}]
    decoded = decode(pack, [{"n": "c", "v": 1}, {"bt": "noon"}], format="senml")
    assert (rows(decoded), reasons(decoded), decoded.empty) == ([("d:a", 12, RECORD_S)], ["malformed"] * 3, 1)
