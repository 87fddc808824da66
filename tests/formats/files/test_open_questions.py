"""What a table says of its times, units and quality is used, and what it leaves open stops the run."""

import json

import pytest

from densiflow.errors import DensiflowError
from tests.formats.files.reading import at, read
from tests.formats.files.test_exports import T, summary

NOON = "2024-05-13 12:00"


@pytest.mark.parametrize(
    ("lines", "time"),
    [
        (["Time (UTC),value", f"{NOON},1"], "12:00"),
        (["Date/Time (GMT+00:00),value", f"{NOON},1"], "12:00"),
        (["# Time zone: Etc/UTC", "time,offset,value", f"{NOON},+00:00,1"], "12:00"),
        (["time (UTC+2),value", "2024-05-13T12:00Z,1"], "12:00"),
        (["date,time,value", "2024-05-13,12:00:00+02:00,1"], "10:00"),
        (["Date,Time,AM/PM,value", "05/13/2024,01:00:00,PM,1"], "13:00"),
        (["date,hour,minute,value", "2024-05-13,1,30,1"], "01:30"),
        (["Datum,value", "2024051310,1"], "10:00"),
        (["TIMESTAMP_START,TA", "202405131030,1"], "10:30"),
        (["itemid,clock,value", f"7,{T:.0f},1"], "10:00"),
    ],
)
def test_a_time_is_read_as_the_file_says(write, lines, time):
    assert read(write(lines)).times == [at(f"2024-05-13T{time}")]


def test_an_epoch_time_that_looks_like_a_date_stays_one_once_it_has_passed(write, monkeypatch):
    monkeypatch.setattr("tests.formats.files.reading.NOW", 2.1e9)
    assert read(write(["time,value", "2024051310,1"])).times == [2024051310]


@pytest.mark.parametrize(
    "lines",
    [
        ["Time (UTC−05:00),value", f"{NOON},1"],
        ["Time [Europe/Berlin],value", f"{NOON},1"],
        ["time (PDT),value", f"{NOON},1"],
        ["time,temp", "GMT+2,C", f"{NOON},1"],
        ["# Time zone: Etc/GMT+5", "time,value", f"{NOON},1"],
        ["time,offset,value", f"{NOON},+02:00,1"],
        ["# Time zone: UTC+5.5", "time,value", f"{NOON},1"],
        ["# Time zone: (UTC+01:00) Amsterdam, Berlin", "time,value", f"{NOON},1"],
        ["Time (Eastern Time),value", f"{NOON},1"],
        ["time_cet,value", f"{NOON},1"],
        ["LocalTime,value", f"{NOON},1"],
        ["time,tz_cd,value", f"{NOON},EDT,1"],
        ["time,utc_offset,value", f"{NOON},-120,1"],
        ["time,timezone,value", *[f"{NOON},UTC,1"] * 300, f"{NOON},America/Chicago,1"],
    ],
)
def test_a_zone_other_than_utc_stops_the_run(write, lines):
    with pytest.raises(DensiflowError, match="--timezone"):
        read(write(lines))
    assert read(write(lines), timezone="+02:00").times[0] == T


@pytest.mark.parametrize(
    ("lines", "advice", "flags"),
    [
        (["date,start,end,value", "2024-05-13,01:30,01:45,1"], "--time date,start", {"time": "date,start"}),
        (
            ["date,time,value", "2024-05-13,130,1"],
            "--time with both columns, and --time-format",
            {"time": "date,time", "time_format": "%Y-%m-%d %H%M"},
        ),
        (["time,value", "240513013000,1"], "--time-format", {"time_format": "%y%m%d%H%M%S"}),
    ],
)
def test_a_time_that_is_left_open_names_flags_that_work(write, lines, advice, flags):
    with pytest.raises(DensiflowError, match=advice):
        read(write(lines))
    assert read(write(lines), **flags).times == [at("2024-05-13T01:30")]


def test_series_side_by_side_do_not_take_the_first_ones_times(write):
    path = write(["time,a,time.1,b", f"2024-05-13 10:00,1,{NOON},2"])
    with pytest.raises(DensiflowError, match=r"'time\.1' may hold the times"):
        read(path, wide=True)
    assert read(path, wide=True, time="time.1", value=["b"]).readings == [("b", T + 7200, 2)]
    assert read(path, wide=True, time="#1").times == [T, T]


@pytest.mark.parametrize("heading", ["No.", "Unnamed: 0", "RECORD"])
def test_row_numbers_are_no_sensor(write, heading):
    path = write([f"{heading},time,a,NO", *(f"{n},{T + n},1,{n * n}" for n in range(5))])
    assert set(read(path, wide=True).groups) == {"a", "NO"}


@pytest.mark.parametrize("blank", ["NaN", "n/a", "-", "null"])
def test_a_sensor_that_starts_late_is_not_left_out(write, blank):
    result = read(
        write(["time,a,b", *(f"{T + n},1,{2 if n >= 300 else blank}" for n in range(310))]), wide=True
    )
    assert (summary(result), len(result.rejected)) == ({"a": (310, 1), "b": (10, 2)}, 300)


@pytest.mark.parametrize("header", [["time,a,b,c", ",Deg C,°C,°F"], ["time,a (°C),b [℃],c (°F)"]])
def test_units_in_the_header_part_peers(write, header):
    groups = read(write([*header, f"{NOON},20,21,68"]), wide=True).groups
    assert list(groups.values()) == ["all/°C", "all/°C", "all/°F"]


def test_units_in_the_headers_of_two_files_part_one_sensor(write):
    files = [write(["time,sensor,temp", f",,{unit}", f"{NOON},a,1"], f"{unit}.csv") for unit in ("°C", "°F")]
    assert set(read(*files).groups) == set(read(*files, value=["temp"]).groups) == {"a/°C", "a/°F"}


@pytest.mark.parametrize(("heading", "blanks"), [("Einheit", 0), ("unit", 300)])
def test_a_column_of_units_is_known_by_its_name_or_its_cells(write, heading, blanks):
    units = [""] * blanks + ["°C", "°C", "°F", "°F"]
    path = write([f"time,sensor,value,{heading}", *(f"{T + n},a,1,{unit}" for n, unit in enumerate(units))])
    assert set(read(path).groups) >= {"a/°C", "a/°F"}


@pytest.mark.parametrize("heading", ["param", "key"])
def test_quantities_one_after_another_are_kept_apart(write, heading):
    path = write([f"time,sensor,{heading},value", *(f"{T + n},a,{x},1" for n, x in enumerate("xxxxyyyy"))])
    assert set(read(path).groups) == {"a/x", "a/y"}


@pytest.mark.parametrize(
    ("heading", "marks"),
    [
        ("valid", "101"),
        ("valid", "000"),
        ("Validity", "101"),
        ("is_valid", "101"),
        ("Good", ["True", "False"]),
    ],
)
def test_zero_and_false_are_not_valid(write, heading, marks):
    result = read(write([f"time,value,{heading}", *(f"{T + n},{n},{mark}" for n, mark in enumerate(marks))]))
    assert result.values == [n for n, mark in enumerate(marks) if mark in ("1", "True")]


def test_a_quality_that_lines_have_only_when_it_is_bad(write):
    lines = [{"time": T + n, "value": 1} | ({"quality": "Bad"} if n == 300 else {}) for n in range(400)]
    assert read(write(list(map(json.dumps, lines)), "a.jsonl")).faults == [(301, "bad_quality")]


def test_the_items_of_each_have_units_and_quality_too(write):
    items = [
        {"value": 1, "unit": unit, "quality": mark} for unit, mark in [("C", "ok"), ("F", "ok"), ("F", "Bad")]
    ]
    result = read(write([json.dumps({"device": "a", "ts": T, "r": items})], "d.jsonl"), each="r")
    assert (result.readings, result.faults) == ([("a/C", T, 1), ("a/F", T, 1)], [(1, "bad_quality")])
