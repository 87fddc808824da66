"""Sparkplug B: births, aliases, and the kinds of metric."""

import gzip
import zlib

import pytest

from densiflow.config.settings import load_settings
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin
from testkit.messages import MANIFEST, NOW, decode, message, reasons, rows, sample
from testkit.traffic import field, sparkplug

T = 1_748_779_200
INT8, INT32, INT64, UINT32, DOUBLE, DATE_TIME = 1, 3, 4, 7, 10, 13


def birth(time, *names):
    metrics = (field(1, name) + field(2, alias) + field(4, DOUBLE) for alias, name in enumerate(names))
    return sent("DBIRTH", time, *metrics)


def sent(kind, time, *metrics):
    key, value = sparkplug(kind, time, *metrics)
    record = message(value, key)
    record.timestamp = time * 1000
    return record


def test_the_samples():
    names = ["sparkplug_dbirth.bin", "sparkplug_ddata.bin"]
    decoded = decode(*map(sample, names), format="sparkplug")
    expected = [one for name in names for one in MANIFEST[name]["expect"]]
    assert [(sensor, round(value, 4), time) for sensor, value, time in rows(decoded)] == [
        (f"depot/gw-3/coldroom/{one['sensor']}", one["value"], one["epoch_s"]) for one in expected
    ]


def test_data_takes_the_birth_that_it_follows_whichever_is_read_first():
    decoder = Decoder(load_settings(None, {"format": "sparkplug"}))
    for time, names in [(T, (b"a", b"b")), (T + 100, (b"b", b"a")), (T + 200, (b"a", b"b"))]:
        decoder.decode(Origin("t", 0), [birth(time, *names)], NOW)
    data = [sent("DDATA", T + after, field(2, 0) + field(13, 1.0)) for after in (-50, 99, 101, 201)]
    decoded = decoder.decode(Origin("t", 1), data, NOW)
    assert ([row[0] for row in rows(decoded)], reasons(decoded)) == (
        ["g/n/d/a", "g/n/d/b", "g/n/d/a"],
        ["no_birth"],
    )


def test_a_node_that_restarts_with_its_clock_unset():
    again, data = birth(5, b"new"), sent("DDATA", T + 200, field(2, 0) + field(13, 1.0))
    again.timestamp = (T + 100) * 1000
    assert rows(decode(birth(T, b"old"), again, data, format="sparkplug")) == [("g/n/d/new", 1, T + 200)]


@pytest.mark.parametrize("back_s", [5, 300])
def test_a_node_whose_clock_steps_back_after_its_birth(back_s):
    again, data = birth(T + back_s, b"temp"), sent("DDATA", T + 1, field(2, 0) + field(13, 1.0))
    again.timestamp = T * 1000
    decoded = decode(birth(T - 86_400, b"pressure"), again, data, format="sparkplug")
    assert rows(decoded) == [("g/n/d/temp", 1, T + 1)]


def test_data_that_a_bridge_delivers_just_ahead_of_its_birth():
    late, data = birth(T, b"temp"), sent("DDATA", T + 1, field(2, 0) + field(13, 1.0))
    late.timestamp = (T + 2) * 1000
    decoded = decode(birth(T - 86_400, b"pressure"), data, late, format="sparkplug")
    assert rows(decoded) == [("g/n/d/temp", 1, T + 1)]


def test_the_topic_in_a_header():
    records = [birth(T, b"temp"), sent("DDATA", T + 1, field(2, 0) + field(13, 1.0))]
    for record in records:
        record.key, record.headers = None, [("qos", b"1"), ("mqtt-topic", record.key)]
    assert rows(decode(*records, format="sparkplug")) == [("g/n/d/temp", 1, T + 1)]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compressed_payloads(compress):
    def wrapped(record, body):
        record.value = field(4, b"SPBV1.0_COMPRESSED") + field(5, body)
        return record

    records = [birth(T, b"temp"), sent("DDATA", T + 1, field(2, 0) + field(13, 1.0))]
    records = [wrapped(record, compress(record.value)) for record in records]
    bodies = [compress(bytes(2 << 20)), compress(b"\x08\x01")[:-4], b"junk"]
    decoded = decode(*records, *(wrapped(sent("DDATA", T), body) for body in bodies), format="sparkplug")
    assert rows(decoded) == [("g/n/d/temp", 1, T + 1)]
    assert reasons(decoded) == ["too_large", "malformed", "malformed"]


def test_signs_come_from_the_birth():
    kinds = [
        (INT8, 10, 2**8 - 2),
        (INT8, 10, 2**32 - 2),
        (INT32, 10, 2**32 - 2),
        (INT64, 11, 2**64 - 2),
        (UINT32, 10, 2**32 - 2),
    ]
    born = sent(
        "DBIRTH", T, *(field(1, b"m%d" % n) + field(2, n) + field(4, k[0]) for n, k in enumerate(kinds))
    )
    data = sent("DDATA", T, *(field(2, n) + field(*kind[1:]) for n, kind in enumerate(kinds)))
    assert [row[1] for row in rows(decode(born, data, format="sparkplug"))] == [-2, -2, -2, -2, 2**32 - 2]
    assert reasons(decode(sent("DDATA", T, field(1, b"m") + field(10, 5)), format="sparkplug")) == [
        "no_birth"
    ]


def test_historical_null_bad_and_other_metrics():
    def quality(code):
        return field(9, field(1, b"Quality") + field(2, field(1, INT32) + field(3, code)))

    named = field(1, b"m") + field(4, DOUBLE)
    metrics = [
        named + field(3, (T - 600) * 1000) + field(5, 1) + field(13, 1.0),
        named + field(7, 1),
        named + quality(500) + field(13, 2.0),
        named + quality(192) + field(13, 3.0),
        field(1, b"bdSeq") + field(4, INT64) + field(11, 7),
        field(1, b"started") + field(4, DATE_TIME) + field(11, T * 1000),
    ]
    others = (
        sent("DCMD", T, named + field(13, 9.0)),
        message(b"{}", "spBv1.0/STATE/host"),
        message(b"\x08", "k"),
    )
    decoded = decode(sent("DDATA", T, *metrics), *others, format="sparkplug")
    assert rows(decoded) == [("g/n/d/m", 1, T - 600), ("g/n/d/m", 3, T)]
    assert (reasons(decoded), decoded.empty) == (["bad_quality", "malformed"], 5)


def test_a_boolean_metric_counts():
    metrics = (field(1, name) + field(4, 11) + field(14, 1) for name in (b"door", b"Node Control/Rebirth"))
    assert rows(decode(sent("DBIRTH", T, *metrics), format="sparkplug")) == [("g/n/d/door", 1, T)]
