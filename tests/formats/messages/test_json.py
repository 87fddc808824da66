"""The default input, paths, names, times and limits."""

import sys
from datetime import UTC, datetime

import pytest

from densiflow.config.settings import load_settings
from densiflow.formats.fields.paths import Record
from densiflow.formats.messages.decoder import Decoder
from densiflow.models import limits
from densiflow.models.readings import Origin, Stream
from densiflow.models.records import SimilarityRecord
from densiflow.models.stages.replay import Pipeline
from testkit.messages import NOW, RECORD_S, decode, message, reasons, rows, streams

NOON_S = 1_748_779_200
GOOD = {"sensor": "a", "value": 1.5, "time": NOON_S}


def test_default_input_and_its_fallbacks():
    decoded = decode(GOOD | {"group": "pumps"}, message({"value": 2}, "k"), {"sensor": 7, "value": " 3 "})
    assert rows(decoded) == [("a", 1.5, NOON_S), ("k", 2, RECORD_S), ("7", 3, RECORD_S)]
    assert streams(decoded)[:2] == [Stream("a", "pumps", True), Stream("k", "t", False)]


@pytest.mark.parametrize("timestamp", [None, -1, 2**62])
def test_a_record_without_a_time_is_from_now(timestamp):
    assert rows(decode(Record(b'{"value": 1}', b"k", timestamp=timestamp))) == [("k", 1, NOW)]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("NaN", "not_finite"),
        ("-Infinity", "not_finite"),
        ('"nan"', "not_finite"),
        ("1e999", "not_finite"),
        ("9" * 5000, "not_finite"),
        ("null", "no_value"),
        ("[]", "no_value"),
        ('"ajar"', "not_a_number"),
        ('"n/a"', "not_a_number"),
        ('"1_000"', "not_a_number"),
        ('"\\ud800"', "not_a_number"),
        ("[1, [2]]", "not_a_number"),
        ("1e308", "magnitude"),
        ("9" * 350, "magnitude"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_value_is_rejected_with_all_that_is_known(value, reason):
    bad = f'{{"sensor": "b", "group": "g", "time": {NOON_S}, "value": {value}}}'.encode()
    decoded = decode(GOOD, bad, GOOD)
    assert decoded.readings.offset.tolist() == [0, 2]
    (record,) = decoded.rejected
    assert (record.reason, record.sensor, record.group, record.time.timestamp()) == (reason, "b", "g", NOON_S)
    assert (record.topic, record.partition, record.offset, record.original) == ("t", 3, 1, bad)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (None, "no_value"),
        (b"", "no_value"),
        (b"not JSON", "malformed"),
        (b"\xff\xfe", "malformed"),
        (b'{"sensor": "a", "value": 1} {"sensor": "a", "value": 1}', "malformed"),
        (b"42", "no_value"),
        ({"value": 1}, "no_sensor"),
        ({"sensor": " ", "value": 1}, "no_sensor"),
        (GOOD | {"sensor": True}, "bad_name"),
        (GOOD | {"sensor": "\ud800"}, "bad_name"),
        (GOOD | {"group": {}}, "bad_name"),
        (message({"value": 1}, b"\xff"), "bad_name"),
        (GOOD | {"time": "yesterday"}, "bad_time"),
        (GOOD | {"time": "2025-02-29T00:00:00Z"}, "bad_time"),
        (GOOD | {"time": "0001-01-01T00:00:00+23:00"}, "bad_time"),
        (GOOD | {"time": 1e30}, "bad_time"),
        (GOOD | {"time": True}, "bad_time"),
    ],
)
def test_good_bad_good(bad, reason):
    decoded = decode(GOOD, bad, GOOD)
    assert (decoded.readings.offset.tolist(), reasons(decoded)) == ([0, 2], [reason])


def test_uncertain_readings_keep_their_place():
    readings = decode(GOOD, GOOD | {"value": [2, 3, 4]}, GOOD | {"value": 5}).readings
    assert (readings.samples.tolist(), readings.value.tolist()) == ([1, 3, 1], [1.5, 2, 3, 4, 5])


def test_a_bad_reading_spoils_no_other_of_its_message():
    decoded = decode([GOOD, GOOD | {"value": float("nan")}, GOOD | {"sensor": "\ud800"}, GOOD])
    assert (len(decoded.readings), reasons(decoded)) == (2, ["not_finite", "bad_name"])


@pytest.mark.parametrize(
    "spelled",
    [
        NOON_S + 0.25,
        NOON_S * 1000 + 250,
        NOON_S * 10**6 + 250_000,
        NOON_S * 10**9 + 250_000_000,
        "1748779200250",
        "2025-06-01T12:00:00.25Z",
        "2025-06-01t12:00:00.250000000z",
        "2025-06-01 14:00:00.25+02:00",
        "2025-06-01T06:30:00.25-0530",
        "2025-06-01T12:00:00.25",
        "20250601T120000,25Z",
    ],
)
def test_time_spellings(spelled):
    assert rows(decode(GOOD | {"time": spelled}))[0][2] == pytest.approx(NOON_S + 0.25, abs=1e-6)


def test_small_times_are_seconds_unless_a_unit_is_set():
    assert rows(decode(GOOD | {"time": 100}))[0][2] == 100
    assert rows(decode(GOOD | {"time": 100}, time_unit="ms"))[0][2] == 0.1


def test_local_times():
    for flags in ({"timezone": "Europe/Berlin"}, {"timezone": "+02:00"}):
        assert rows(decode(GOOD | {"time": "2025-06-01T14:00:00"}, **flags))[0][2] == NOON_S
    assert rows(decode(GOOD | {"time": "01/06/2025 12:00"}, time_format="%d/%m/%Y %H:%M"))[0][2] == NOON_S


@pytest.mark.parametrize("hour", [0, 1])
def test_the_record_tells_which_repeated_hour_is_meant(hour):
    meant_s = datetime(2025, 10, 26, hour, 30, tzinfo=UTC).timestamp()
    record = message(GOOD | {"time": "2025-10-26T02:30:00"})
    record.timestamp = int(meant_s + 2) * 1000
    assert rows(decode(record, timezone="Europe/Berlin"))[0][2] == meant_s


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("@key.id", "k"),
        ("@header.device", "h"),
        ("@topic", "t"),
        ("ids.1", "y"),
        ("a.b.c", "dotted"),
        ("missing|ids.0", "x"),
        ("{@topic}:{ids.0}", "t:x"),
    ],
)
def test_paths(path, name):
    record = message(
        {"ids": ["x", "y"], "a": {"b.c": "dotted"}, "value": 1}, b'{"id": "k"}', [("device", b"h")]
    )
    assert rows(decode(record, sensor=path))[0][0] == name


def test_a_named_sensor_path_never_falls_back_on_the_key():
    assert reasons(decode(message({"value": 1}, "gateway"), sensor="probe")) == ["no_sensor"]


def test_quantities_are_different_streams_and_never_peers():
    both = {"sensor": "p7", "f": {"temp": 1, "PM2.5": 2}}
    decoded = decode(both, both | {"group": "g", "f": {"temp": 3}}, value=["f.temp", "f.PM2.5"])
    assert streams(decoded) == [
        Stream("p7/temp", "t/temp"),
        Stream("p7/PM2.5", "t/PM2.5"),
        Stream("p7/temp", "g/temp", True),
    ]
    assert streams(decode(GOOD | {"metric": "rh"}, quantity="metric")) == [Stream("a/rh", "t/rh")]


def test_quantities_of_different_sources_do_not_share_a_name():
    sources = [{"topic": "t", "value": "temp"}, {"topic": "u", "value": "rh"}]
    assert rows(decode({"sensor": "p7", "temp": 1}, sources=sources))[0][0] == "p7/temp"


def test_error_codes_are_rejected_only_where_the_settings_name_them():
    messages = [GOOD | {"value": value, "group": group} for group in "ab" for value in (-127, 85, 20)]
    assert reasons(decode(*messages)) == []
    decoded = decode(*messages, groups={"b": {"error_codes": [-127, 85]}})
    assert [(record.offset, record.reason) for record in decoded.rejected] == [
        (3, "error_code"),
        (4, "error_code"),
    ]
    assert reasons(decode(*messages, range="-55..85")) == ["out_of_range"] * 2
    assert reasons(decode(GOOD | {"value": -999.9000244140625}, error_codes="-999.9")) == ["error_code"]


def padded(size):
    return b'{"sensor": "a", "value": 1}'.ljust(size)


@pytest.mark.parametrize(
    ("make", "limit", "reason"),
    [
        (padded, limits.MESSAGE_BYTES, "too_large"),
        (lambda n: GOOD | {"value": [1] * n}, limits.SAMPLES_PER_MESSAGE, "too_many_samples"),
        (lambda n: [{"sensor": "a", "value": 1}] * n, limits.SAMPLES_PER_MESSAGE, "too_many_samples"),
        (lambda n: GOOD | {"sensor": "é" * n}, limits.NAME_CHARS, "bad_name"),
        (lambda n: GOOD | {"group": "g" * n}, limits.NAME_CHARS, "bad_name"),
        (lambda n: GOOD | {"value": -n}, int(limits.MAGNITUDE), None),
    ],
)
def test_limit_is_allowed_and_one_more_is_refused(make, limit, reason):
    decoded = decode(GOOD, make(limit), make(limit + 1 if reason else 2 * limit))
    assert set(decoded.readings.offset) == {0, 1}
    assert reasons(decoded) == [reason or "magnitude"]
    assert len(decoded.rejected[0].original) <= limits.ORIGINAL_BYTES


@pytest.mark.parametrize("kind", ["json", "connect", "senml"])
def test_no_depth_of_nesting_costs_more_than_its_message(kind):
    def forms(depth):
        deep = b"[" * depth + b"]" * depth
        schema = b'{"type": "array", "items": ' * depth + b"{}" + b"}" * depth
        return b'{"value": %s}' % deep, b'[{"v": %s}]' % deep, b'{"schema": %s, "payload": 1}' % schema

    depths = [*range(sys.getrecursionlimit() - 150, sys.getrecursionlimit()), 30_000]
    messages = [form for depth in depths for form in forms(depth)]
    decoded = decode(*messages, format=kind)
    assert [record.offset for record in decoded.rejected] == list(range(len(messages)))
    assert reasons(decoded)[-3:] == ["too_deep"] * 3


def test_many_rejections_of_one_message_do_not_each_repeat_it():
    decoded = decode([GOOD | {"value": None}] * 5000)
    assert len(decoded.rejected) == 5000
    assert sum(len(record.original) for record in decoded.rejected) <= 2 * limits.ORIGINAL_BYTES


def test_names_are_forgotten_once_there_are_too_many():
    decoder, lists = Decoder(load_settings(None, {"max_sensors": 10})), []
    for batch in range(50):
        messages = [message(GOOD | {"sensor": f"{batch}-{n}"}, offset=n) for n in range(5)]
        decoded = decoder.decode(Origin("t"), messages, NOW)
        assert [row[0] for row in rows(decoded)] == [f"{batch}-{n}" for n in range(5)]
        lists.append(decoded.readings.streams)
    assert max(map(len, lists)) <= 45


def test_long_batches_and_gaps_in_offsets():
    messages = [
        message(GOOD | {"value": n} if n < 2000 or n > 4200 else None, offset=2 * n) for n in range(5000)
    ]
    readings = Decoder(load_settings()).decode(Origin("t"), messages, NOW).readings
    assert len(readings) == 2799
    assert (readings.offset == 2 * readings.value).all()
    assert len(Decoder(load_settings()).decode(Origin("t"), [], NOW).readings) == 0


def test_wind_directions_are_four_apart_when_a_period_is_set():
    def distance(**flags):
        messages = [{"sensor": str(at), "value": at + step / 10} for step in range(-9, 10) for at in (358, 2)]
        records = []
        pipeline = Pipeline(load_settings(None, flags).rules(live=False), records.append)
        pipeline.feed(decode(*messages * 5, **flags))
        pipeline.finish()
        return [one for one in records if isinstance(one, SimilarityRecord)][-1].neighbours[0].wasserstein

    assert distance(groups={"t": {"period": 360}}) == pytest.approx(4, abs=0.01)
    assert distance() == pytest.approx(356, abs=0.01)


@pytest.mark.parametrize(
    "halves",
    [
        (b'{"sensor": "a", "value": 3, "x": [{}', b"{}]}"),
        (b'{"sensor": "a", "value": 3, "x": "}', b'{"}'),
        (b'{"sensor": "a",', b'"value": 3}'),
        (b"{", b""),
    ],
)
@pytest.mark.parametrize("between", [b"", b"\n"])
def test_halves_of_a_document_and_a_double_one_do_not_make_up_for_each_other(halves, between):
    one = b'{"sensor": "a", "value": 1}'
    decoded = decode(one, *halves, one + between + one, one)
    assert decoded.readings.offset.tolist() == [0, 4]
    assert [record.offset for record in decoded.rejected] == [1, 2, 3]


def test_a_time_that_is_also_a_name_keeps_its_digits():
    time = NOON_S * 10**9 + 1
    assert rows(decode({"time": time, "value": 1}, sensor="time")) == [(str(time), 1, NOON_S)]
