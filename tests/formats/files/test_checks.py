"""A failed check stops the run, its advice works, and its waiver gets past it."""

import gzip
import json

import numpy as np
import pytest

from densiflow.errors import DensiflowError
from densiflow.formats.files import text
from densiflow.models.records import utc
from tests.formats.files.reading import NOW, advice, at, read, stop
from tests.formats.files.test_exports import EXPORTS, summary

DAY = at("2025-06-17T00:00")


@pytest.mark.parametrize(
    ("name", "flags", "count", "first", "step_s"),
    [
        ("clock-column-dropped.csv", {}, 96, DAY, 1800),
        ("interval-times.csv", {}, 30, DAY, 900),
        ("date-and-hour.txt", {"value": ["T"], "time": "YYYYMMDD,HH"}, 72, DAY + 3600, 3600),
        ("date-and-hour.txt", {"value": ["T"]}, 72, DAY + 3600, 3600),
        ("local-am-pm.csv", {}, 48, DAY, 1800),
        ("zone-name-and-offset.jsonl", {}, 30, DAY - 7200, 900),
        ("compact-fraction.csv", {}, 30, DAY + 0.25, 60),
    ],
)
def test_times_of_one_sensor(name, flags, count, first, step_s):
    result = read(EXPORTS / name, **flags)
    assert (result.times, len(result.groups)) == ([first + step_s * n for n in range(count)], 1)
    assert name != "date-and-hour.txt" or np.mean(result.values) == 111.5


@pytest.mark.parametrize(
    ("name", "flags", "count", "first", "step_s"),
    [
        ("tick-times.csv", {}, 48, DAY, 1800),
        ("from-to-advice.csv", {}, 288, DAY, 900),
        ("from-to-advice.csv", {"time": "From date"}, 288, DAY, 900),
    ],
)
def test_the_first_advice_gives_the_times(name, flags, count, first, step_s):
    result = read(EXPORTS / name, **flags | advice(stop(EXPORTS / name, **flags))[0])
    assert result.times == pytest.approx([first + step_s * n for n in range(count)], abs=1e-4, rel=0)
    assert len(result.groups) == 1


def test_advice_that_fails_a_check_is_not_given():
    times = [flags["time"] for flags in advice(stop(EXPORTS / "from-to-advice.csv"))]
    assert times == ["From date,From time", "To date,To time"]


def test_a_clock_without_am_and_pm():
    doubt = stop(EXPORTS / "twelve-hour-unmarked.csv", time="time")
    assert "12 hours" in str(doubt) and not advice(doubt)
    assert len(read(EXPORTS / "twelve-hour-unmarked.csv", **doubt.waiver).readings) == 96


def rows(header, row, count=40):
    return [header, *map(row, range(count))]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (rows("quand,value", lambda n: f"17 juin 2025 10:{n:02},{n}"), "no time was found"),
        (rows("Time (s),value", lambda n: f"{n / 4},{n}"), "no time was found"),
        (rows("time,value", lambda n: f"{DAY + n % 20},{n}"), "repeat with other values"),
        (rows("time,value", lambda n: f"2025-06-{17 + n // 10},{n}"), "repeat with other values"),
        (rows("time,device,value", lambda n: f"{DAY + n},10:{n % 5}0,{n}"), "look like times"),
        (rows("time,level,interval", lambda n: f"{DAY + n},0x{n:X},60"), "always 60"),
        (rows("time,value", lambda n: f"{DAY + n if n % 3 else 'soon'},{n}"), "14 of 40 .* bad_time"),
        (rows("time,value", lambda n: f"{DAY + n},{n if n % 3 else 'open'}"), "14 of 40 .* not_a_number"),
        (rows("time,value", lambda n: f"{803_433_600 + n},{n}"), "lies in 1995"),
        (rows("time,value", lambda n: f"{2_460_843 + n / 48},{n}"), "another unit"),
        (rows("Month,value", lambda n: f"{2015 + n // 12}-{n % 12 + 1:02},{n}"), "no time was found"),
        (rows("time,value", lambda n: f"2025-06-{10 + n // 4} {12 - n % 2 * 6}:00,{n}"), "the times of"),
        (rows("time,unit,value", lambda n: f"{DAY + n},{('lb', 'kg')[n % 2]},{n}"), "sensors or units"),
    ],
)
def test_each_check_names_its_cause_and_a_flag_that_gets_past_it(write, lines, cause):
    path = write(lines)
    with pytest.raises(DensiflowError, match=f"{cause}.* To read the input as it is, add --") as raised:
        read(path)
    result = read(path, **raised.value.waiver)
    assert len(result.readings) + len(result.rejected) == 40
    for flags in advice(raised.value):
        assert read(path, **flags).readings


@pytest.mark.parametrize(
    ("header", "spelling", "time_format"),
    [
        ("time", "{0:%d.%m.%Y %H:%M}-{1:%H:%M}", "%d.%m.%Y %H:%M*"),
        ("time", "{0:%Y-%m-%d %H:%M}-23:59", "%Y-%m-%d %H:%M*"),
        ("time", "{0:%Y-%m-%d_%H-%M-%S}", "%Y-%m-%d_%H-%M-%S"),
        ("MTU", "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}", "%d.%m.%Y %H:%M*"),
        ("Datum,Zeit", "{0:%d.%m.%Y,%H:%M} Uhr", "%d.%m.%Y %H:%M Uhr"),
        ("Date,Heure", "{0:%d/%m/%Y,%Hh%M}", "%d/%m/%Y %Hh%M"),
        ("time", "{0:%Y-%m-%dT%H:%M:%S}+00:00[Europe/London]", "%Y-%m-%dT%H:%M:%S%z*"),
    ],
)
def test_a_spelling_that_is_not_known_names_the_flag_that_reads_it(write, header, spelling, time_format):
    times = [DAY + 1800 * n for n in range(96)]
    path = write([f"{header},value", *(f"{spelling.format(utc(t), utc(t + 1800))},{t}" for t in times)])
    assert "--time-format" in str(stop(path))
    assert read(path, time=header, time_format=time_format).times == times


def test_advice_joins_a_column_of_am_and_pm_to_the_time(write):
    path = write(rows("time,half,value", lambda n: f"{utc(DAY + 1800 * n):%Y-%m-%d %I:%M,%p},{n}", 96))
    (flags,) = advice(stop(path))
    assert read(path, **flags).times == [DAY + 1800 * n for n in range(96)]


def test_gaps_and_rules_of_the_user_are_no_sign_of_a_wrong_mapping(write):
    path = write(rows("time,value", lambda n: f"{DAY + n},{(n, 'n/a', -99)[n % 3]}"))
    assert len(read(path, error_codes=["-99"]).readings) == 14


def test_time_none(write):
    assert read(write(["time,value", f"{DAY},1"]), time="none").times == [NOW]


@pytest.mark.parametrize(("gap", "flags"), [("-", {}), ("offline", {}), ("offline", {"wide": True})])
def test_columns_that_begin_late_are_candidates_for_the_value(write, gap, flags):
    path = write(
        rows("time;pressure;temp;note", lambda n: f"{DAY + n:.0f};{n};{n if n > 210 else gap};", 900)
    )
    assert advice(stop(path, **flags))[0] == {"value": ["pressure", "temp"]}


def test_a_polling_interval_is_not_taken_for_the_value():
    path, right = EXPORTS / "suggests-metadata.jsonl", {"value": ["values.0"], "quantity": "type_instance"}
    assert "'values.0', 'interval'" in str(stop(path)) and right in advice(stop(path))
    assert summary(read(path, **right)) == {"gw1/inlet": (30, 21), "gw1/cpu": (30, 71)}


def test_a_header_above_rows_with_a_spare_separator():
    result = read(EXPORTS / "header-not-found.csv", value=["00:00-01:00"])
    assert (result.readings[0], len(result.readings)) == (("header-not-found", DAY, 0.1), 10)


@pytest.mark.parametrize(("value", "suffix"), [("payload.temp", ""), ("payload.*", "/temp")])
def test_json_held_as_text(value, suffix):
    result = read(EXPORTS / "json-in-string.jsonl", sensor="clientid", time="timestamp", value=[value])
    assert summary(result) == {f"d1{suffix}": (30, 21), f"d2{suffix}": (30, 41)}


def test_each_goes_into_json_held_as_text(write):
    line = {"time": DAY, "payload": json.dumps([{"sensor": "a", "value": 1}, {"sensor": "b", "value": 2}])}
    assert read(write([json.dumps(line)], "a.jsonl"), each="payload").readings == [
        ("a", DAY, 1),
        ("b", DAY, 2),
    ]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_column_named_unit_may_name_machines(write, grouped):
    lines = [f"{DAY + 300 * n},freezer-{unit},{n / 7}" for n in range(300) for unit in (1, 2)]
    path = write(["logged_at,unit,celsius", *sorted(lines, key=lambda line: line.split(",")[grouped])])
    assert read(path, **advice(stop(path))[0]).groups == {"freezer-1": "all", "freezer-2": "all"}
    assert read(path, sensor="unit").groups == {"freezer-1": "all", "freezer-2": "all"}


@pytest.mark.parametrize("names", ["sensor", "name", "parameter"])
def test_a_unit_for_each_sensor_is_no_machine(write, names):
    pairs = ("light", "lux"), ("noise", "dB")
    lines = [f"{DAY + n},{name},{n},{unit}" for n in range(20) for name, unit in pairs]
    result = read(write([f"time,{names},value,unit", *lines]))
    assert [sensor.removeprefix("data/") for sensor in result.groups] == ["light", "noise"]


@pytest.mark.parametrize(
    ("header", "sensors"),
    [
        ("id,unit", ["a", "b"]),
        ("id,group", ["a", "b"]),
        ("id,metric", ["a/°C", "b/%"]),
        ("type,unit", ["data/a", "data/b"]),
    ],
)
def test_names_are_taken_although_another_column_already_parts_the_rows(write, header, sensors):
    lines = [f"{DAY + n},{cells},{n}" for n in range(20) for cells in ("a,°C", "b,%")]
    assert list(read(write([f"time,{header},value", *lines])).groups) == sensors


def test_a_value_that_never_changes_is_read_if_there_is_no_other_column(write):
    assert read(write(rows("time,rain", lambda n: f"{DAY + n},0"))).values == [0] * 40


@pytest.mark.parametrize("held", ["20.1 C", [20.1] * 5, [{"celsius": 20.1}]], ids=str)
def test_the_only_plain_number_of_a_line_is_not_taken_beside_other_numbers(write, held):
    path = write([json.dumps({"time": DAY + n, "temp": held, "rssi": -n}) for n in range(20)], "a.jsonl")
    doubt = stop(path)
    assert "'rssi' may not be the value, since 'temp' holds" in str(doubt)
    assert read(path, **doubt.waiver).values == [-n for n in range(20)]
    assert advice(doubt) == ([{"value": ["temp"]}] if held == [20.1] * 5 else [])


def test_names_and_lists_of_words_are_no_other_numbers(write):
    lines = [json.dumps({"time": DAY + n, "room": "3B", "flags": ["new"], "temp": n}) for n in range(20)]
    assert read(write(lines, "a.jsonl")).values == list(range(20))


def test_a_wide_column_of_text_is_left_out_with_a_note(write):
    path = write(rows("time,north,south", lambda n: f"{DAY + n},{n},offline"))
    assert "leaving out the columns of text 'south'" in read(path, wide=True).notes
    assert "leaving out" not in read(path, wide=True, value=["north"]).notes


@pytest.mark.parametrize("cell", [str, lambda n: f"{n} W"], ids=["plain", "with units"])
def test_headings_with_an_equals_sign_get_advice_that_works(write, cell):
    path = write(rows("time,host=a,host=b", lambda n: f"{DAY + n},{cell(n)},{cell(2 * n)}"))
    assert all(len(read(path, **flags).readings) == 80 for flags in advice(stop(path)))
    assert cell is not str or advice(stop(path)) == [{"value": ["*"]}, {"wide": True}]


@pytest.mark.parametrize("time", [{}, {"time": DAY}])
@pytest.mark.parametrize("prefix", ["N7:1", "fc:ab:de:10:22:3", "10:22:33:44:55:0"])
def test_addresses_are_no_times(write, prefix, time):
    lines = [json.dumps({**time, "id": f"{prefix}{n % 2}", "value": n}) for n in range(20)]
    assert list(read(write(lines, "a.jsonl")).groups) == [f"{prefix}0", f"{prefix}1"]


def test_ids_that_look_like_dates_are_not_pooled(write):
    path = write(rows("time,id,value", lambda n: f"{DAY + n // 2},1/2/1{n % 2},{n}"))
    assert list(read(path, **advice(stop(path))[0]).groups) == ["1/2/10", "1/2/11"]


def test_several_units_of_a_sensor_are_no_machines_if_one_is_common(write):
    kinds = "light,lux", "heat,°C"
    path = write(rows("time,sensor,type,unit,value", lambda n: f"{DAY + n // 2},a,{kinds[n % 2]},{n}"))
    assert list(read(path).groups) == ["a/lux", "a/°C"]


def test_a_number_is_not_offered_as_the_hour_of_a_time_that_has_one(write):
    path = write(rows("date,time,nr2,value", lambda n: f"2025-06-17,10:{n // 2:02}:00,{n % 2},{n}"))
    assert advice(stop(path)) == [{"sensor": "nr2"}, {"quantity": "nr2"}]


def test_seconds_from_zero_are_not_a_spreadsheets_days(write):
    assert read(write(rows("time,value", lambda n: f"{2000 * n},{n}"))).times == [2000 * n for n in range(40)]


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("heading", ["gps_time", "GPSTime", "Time (GPS)", "gps_seconds"])
def test_numbers_under_a_name_that_says_gps_stop_the_run(write, heading, scale):
    path = write(rows(f"{heading},value", lambda n: f"{(1_167_264_018 + n) * scale},{n}"))
    assert read(path, **advice(stop(path))[0]).times[0] == pytest.approx(
        at("2017-01-01T00:00"), abs=1e-3, rel=0
    )
    assert read(path, time=heading, **stop(path, time=heading).waiver).times[0] == 1_167_264_018


def test_a_field_whose_path_says_gps_stops_the_run(write):
    path = write([json.dumps({"gps": {"time": 1_167_264_018}, "value": 1})], "a.jsonl")
    (flags,) = advice(stop(path, time="gps.time"))
    assert read(path, time="gps.time", **flags).times == [at("2017-01-01T00:00")]


def test_unix_times_from_a_gps_receiver_are_read_if_gps_seconds_would_be_in_the_future(write):
    assert read(write(["gps_time,value", f"{DAY},1"])).times == [DAY]


def test_gps_seconds_with_the_documented_flags(write):
    path = write(["time,value", "1167264018,1"])
    assert read(path, time_step="1s", time_start="1980-01-05T23:59:42Z").times == [at("2017-01-01T00:00")]


@pytest.mark.parametrize("spelling", ["%b %d %H:%M:%S", "%Y-%m-%d %H-%M-%S", "%Y/%m/%d %H-%M"])
def test_no_part_of_a_clock_is_taken_for_a_year_or_an_offset(write, spelling):
    path = write(rows("time,value", lambda n: f"{utc(DAY + 15 * n):{spelling}},{n}"))
    assert "--time-format" in str(stop(path))


def test_an_endless_line_is_refused(write, monkeypatch):
    monkeypatch.setattr(text, "_LINE_CHARS", 1000)
    with pytest.raises(DensiflowError, match="a line has more than 1,000 characters"):
        read(write(gzip.compress(b"sensor,time,value\na,1700000000,1\n" + b"7" * 100_000), "a.csv.gz"))
