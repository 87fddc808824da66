"""`[derived]` and `when`, in messages and in files."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densiflow.config.expressions import Expression
from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.formats.files import read_files
from densiflow.formats.messages.decoder import Decoder
from testkit.messages import EXAMPLES, NOW, decode, message, outcome, rows, streams
from testkit.traffic import field, sparkplug

T = 1_748_779_200
POWER = {"power": "volts * amps"}
NAN = float("nan")


def found(decoded):
    return [(sensor, value) for sensor, value, _ in rows(decoded)]


def faults(*batches):
    return [(one.sensor, one.reason, one.detail) for batch in batches for one in batch.rejected]


def read(path, **flags):
    with read_files([path], load_settings(None, flags), NOW) as recording:
        batches = list(recording)
    return (
        sorted(pair for one in batches for pair in found(one)),
        faults(*batches),
        sum(b.empty for b in batches),
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b - 2 ** a / 4", [-0.25, 5, -4.125, NAN]),
        ("b / a", [NAN, 1.5, -4, NAN]),
        ("1 / (1 / a)", [NAN, 2, -1, NAN]),
        ("b / a if a else -1", [-1, 1.5, -4, NAN]),
        ("a > 0 and b / a > 1", [0, 1, 0, NAN]),
        ("a == 0 or not b / a > 1", [1, 0, 1, NAN]),
        ("b > 4 or a > 0", [0, 1, 0, 1]),
        ("-1 < a <= 2", [1, 1, 0, NAN]),
        ("sqrt(a + 2) * 0 + max(a, b) + a ** 0", [2, 4, 5, NAN]),
        ("log(a)", [NAN, np.log(2), NAN, NAN]),
        ("a + 9 ** 9 ** 9 ** 9", [NAN] * 4),
    ],
)
def test_an_unknown_number_spreads_as_null_does_in_sql(text, expected):
    result = Expression(text)({"a": np.array([0, 2, -1, NAN]), "b": np.array([1.0, 3, 4, 5])})
    np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (
            {"derived": {"power": "volts * * amps"}},
            "derived.power: 'volts * * amps' cannot be read at character 9",
        ),
        ({"sources": [{"topic": "t", "when": "rpm >"}]}, "sources.1.when: 'rpm >' cannot be read at its end"),
        ({"when": "rpm = 100"}, "at character 5"),
        ({"when": "a + open('x')"}, "at character 5: the functions are abs,"),
        ({"when": "__import__('os').getpid()"}, "at character 1"),
        ({"when": "(1).real + a"}, "'(1).real' at character 1"),
        ({"when": "[x for x in a]"}, "at character 1"),
        ({"when": "`é f` ^ 2"}, "an expression has numbers"),
        ({"when": "state == 'run'"}, "at character 10: put a field's name in backticks"),
        ({"when": "min(a)"}, "min takes two numbers"),
        ({"when": "a #1"}, "has a # at character 3"),
        ({"when": "1 > 0"}, "names no field"),
        ({"when": "-" * 900 + "a"}, "nested too deeply"),
        ({"derived": {"when": "rpm > 1"}}, "stands above the [derived] table"),
        ({"derived": ["volts*amps"]}, "is not NAME=EXPRESSION"),
        ({"derived": {"a": "b"}, "value": ["a"]}, "value and derived both name a"),
    ],
)
def test_a_wrong_expression_stops_at_the_start_and_names_its_place(settings, said):
    with pytest.raises(DensiflowError, match=re.escape(said)):
        load_settings(None, settings)


def test_a_bad_field_costs_only_the_readings_that_need_it():
    sent = [{"volts": 230, "amps": 2}, {"volts": "230", "amps": 0}, {"volts": 5}, {"volts": -999, "amps": 1}]
    derived = POWER | {"ohms": "volts / amps", "kw": "power / 1000"}
    decoded = decode(
        *({"sensor": "m"} | one for one in sent), derived=derived, value="volts", error_codes=[-999]
    )
    assert found(decoded) == [
        *[("m/volts", 230), ("m/power", 460), ("m/ohms", 115), ("m/kw", 0.46)],
        *[("m/volts", 230), ("m/power", 0), ("m/kw", 0), ("m/volts", 5)],
    ]
    zero = "volts / amps divides by zero, or is otherwise undefined, for volts = 230, amps = 0"
    assert faults(decoded) == [
        ("m/ohms", "not_finite", zero),
        *((f"m/{name}", "no_value", "no value at amps") for name in derived),
        ("m/volts", "error_code", "the value -999 is an error code"),
        *((f"m/{name}", "error_code", "volts: the value -999 is an error code") for name in derived),
    ]


def test_a_derived_quantity_has_its_own_table_and_replaces_a_field_of_its_name():
    tables = {"temp": {"range": "..50"}, "rh": {"range": "0..100"}}
    sent = [{"sensor": "m", "temp": temp, "rh": rh} for temp, rh in [(21, 40), (21, 140)]]
    decoded = decode(*sent, value="*", derived={"temp": "temp - rh / 40"}, quantities=tables)
    assert found(decoded) == [("m/rh", 40), ("m/temp", 20)]
    assert [one.group for one in streams(decoded)] == ["t/rh", "t/temp"]
    assert faults(decoded)[1] == ("m/temp", "out_of_range", "rh: the value 140 is above 100")


def test_when_leaves_out_and_counts_and_keeps_the_sensors_name():
    sent = [{"sensor": "m", "value": 3, "rpm": rpm, "on": True} for rpm in (1500, 0, None, 101)]
    decoded = decode(*sent, when="on and rpm > 100", range="0..10")
    assert (found(decoded), decoded.empty) == ([("m", 3), ("m", 3)], 1)
    assert faults(decoded) == [("m", "no_value", "no value at rpm")]
    sparse = decode(*sent, when="rpm > 100", sparse=True)
    assert (len(sparse.readings), sparse.rejected, sparse.empty) == (2, [], 2)


def test_an_item_finds_fields_in_what_encloses_it():
    sent = [
        {"sensor": "m", "drive": {"rpm": rpm}, "gain": 2, "at": [{"g": 1}, {"g": 4}, {}]} for rpm in (0, 900)
    ]
    decoded = decode(*sent, each="at", derived={"accel": "g * gain"}, when="drive.rpm > 100")
    assert found(decoded) == [("m/accel", 2), ("m/accel", 8)]


def test_line_protocol_and_bare_numbers():
    line = b"m,site=a volts=230,amps=2i"
    decoded = decode(line, format="influx", derived={"power": "fields.volts * fields.amps"})
    assert [(name.rpartition("/")[2], value) for name, value in found(decoded)] == [
        ("volts", 230), ("amps", 2), ("power", 460),
    ]  # fmt: skip
    assert found(decode(message(b"100", "m"), format="text", derived={"f": "value * 1.8 + 32"})) == [
        ("m/f", 212)
    ]


def test_where_items_name_their_quantity_an_expression_names_those():
    def metrics(**values):
        parts = (field(1, name.encode()) + field(4, 10) + field(13, one) for name, one in values.items())
        key, value = sparkplug("DDATA", T, *parts)
        return message(value, key)

    sent = metrics(volts=230.0, temp=20.0, amps=2.0), metrics(temp=21.0), metrics(amps=3.0)
    decoded = decode(*sent, format="sparkplug", derived=POWER)
    assert [pair for pair in found(decoded) if "power" in pair[0]] == [("g/n/d/power", 460)]
    assert faults(decoded) == [("g/n/d/power", "no_value", "no value at volts")]
    assert len(decoded.readings) == 6

    pack = [{"bn": "a/", "bt": T, "n": "volts", "u": "V", "v": 230}, {"n": "amps", "u": "A", "v": 2}]
    pack += [{"n": "amps", "u": "A", "t": 5, "v": 3}, {"n": "volts", "u": "V", "t": 5, "v": 200}]
    pack += [{"bn": "b/", "n": "volts", "u": "V", "v": 12}, {"n": "amps", "u": "A", "t": 1, "v": 0}]
    decoded = decode(pack, format="senml", derived=POWER, when="amps > 0")
    assert [row for row in rows(decoded) if "power" in row[0]] == [
        ("a/power", 460, T),
        ("a/power", 600, T + 5),
    ]
    assert (len(decoded.readings), decoded.empty) == (6, 2)


def test_a_value_with_a_bad_status_gives_no_derived_one():
    def sent(status):
        payload = {"volts": {"Value": 230, "StatusCode": status}, "amps": {"Value": 2}}
        return {"PublisherId": "p", "Messages": [{"DataSetWriterId": 3, "Payload": payload}]}

    decoded = decode(sent(0), sent(1 << 31), topic="opcua", file=EXAMPLES / "opcua.toml", derived=POWER)
    assert [pair for pair in found(decoded) if "power" in pair[0]] == [("p/3/power", 460)]
    assert faults(decoded)[1] == ("p/3/power", "bad_quality", "volts is marked as bad by StatusCode")


def test_a_table_gives_what_the_same_lines_do_with_its_decimal_mark_and_its_quality(write):
    cells = [("1.230,5", "2", "Good", "900"), ("230", "", "Good", "900"), ("230", "1", "Good", "0")]
    lines = ["time;sensor;Volts;Current (A);Volts_quality;rpm"]
    lines += [f"{T + at};m;{';'.join(row)}" for at, row in enumerate([*cells, ("9", "9", "Bad", "900")])]
    flags = {"derived": ["power=volts * `Current (A)`"], "when": "rpm > 100"}
    expected = [("m/power", "no_value", "no value at Current (A)")]
    expected += [("m/power", "bad_quality", "volts: Volts_quality is 'Bad'")]
    assert read(write(lines), **flags) == ([("m/power", 2461)], expected, 1)
    readings, rejected, empty = read(write(lines), value=["volts"], **flags)
    assert (readings, empty) == ([("m/power", 2461), ("m/volts", 230), ("m/volts", 1230.5)], 2)
    assert [one for one in rejected if one[0] == "m/power"] == expected
    document = {"time": T, "sensor": "m", "volts": 1230.5, "Current (A)": 2, "rpm": 900}
    assert read(write([json.dumps(document)], "a.jsonl"), **flags) == ([("m/power", 2461)], [], 0)
    with pytest.raises(DensiflowError, match=r"no column 'amps', which derived\.power names"):
        read(write(lines), derived=POWER)


def test_a_wide_table(write):
    path = write(["time,a,b", f"{T},5,3", f"{T + 1},0,1"])
    assert read(path, wide=True, when="a > 0") == ([("a", 5), ("b", 3)], [], 2)
    assert read(path, wide=True, when="a > 0", derived={"c": "a - b"}) == (
        [("a", 5), ("b", 3), ("c", 2)],
        [],
        3,
    )


cell = st.sampled_from([0, 2, 3.5, "4", "x", None, True, [1, 2], {}, 1e300])


@given(
    st.lists(st.dictionaries(st.sampled_from(["volts", "amps", "rpm", "x"]), cell), min_size=1, max_size=6)
)
def test_a_messages_result_does_not_depend_on_its_batch(documents):
    sent = [message({"sensor": "m"} | one, offset=at) for at, one in enumerate(documents)]
    for flags in ({}, {"value": "*"}, {"each": "*", "quantity": "@name", "value": "."}):
        settings = load_settings(None, {"derived": {"ohms": "volts / amps"}, "when": "rpm > 1", **flags})
        assert outcome(Decoder(settings), "t", [sent]) == outcome(
            Decoder(settings), "t", [[one] for one in sent]
        )
