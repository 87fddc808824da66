"""Files in the shapes that real tools export, with invented values. Nothing is lost, pooled or shifted."""

import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from densiflow.errors import DensiflowError
from tests.formats.files.reading import advice, at, read, stop

EXPORTS = Path(__file__).parent / "exports"
T = at("2024-05-13T10:00")
PROMETHEUS = {"each": "data.result.values", "sensor": "metric.instance", "value": ["1"], "time": "0"}


def summary(result):
    values = defaultdict(list)
    for sensor, _, value in result.readings:
        values[sensor].append(value)
    return {sensor: (len(some), round(np.mean(some), 2)) for sensor, some in values.items()}


@pytest.mark.parametrize(
    ("name", "flags", "sensors", "rejected"),
    [
        ("log.csv", {}, {"a": (100, 14)}, {}),
        ("flux.csv", {}, {"s1/temperature": (30, 20), "s2/temperature": (10, 30)}, {}),
        ("joined.csv", {"value": ["temp"]}, {"joined": (20, 20)}, {}),
        ("plain.csv", {}, {"plain": (12, 16)}, {}),
        ("plain.csv", {"time": "#1", "value": ["#2"]}, {"plain": (12, 16)}, {}),
        ("grafana.csv", {}, {"a": (10, 5.5), "b": (10, 104.5)}, {}),
        ("influx1.csv", {}, {"room=hall": (10, 20.45), "room=attic": (10, 30.45)}, {}),
        (
            "history.csv",
            {},
            {"sensor.hall_temperature": (9, 21.47), "sensor.attic_temperature": (9, 31.47)},
            {"not_a_number": 2},
        ),
        ("air.csv", {}, {"air": (10, 15)}, {}),
        ("buoy.txt", {"value": ["WSPD"]}, {"buoy": (10, 3)}, {}),
        ("toa5.dat", {}, {"toa5": (10, 14.5)}, {}),
        ("panel.csv", {"wide": True}, {"hall": (30, 22.45), "attic": (30, 20.45)}, {}),
        ("book.xlsx", {}, {"a": (10, 4.5)}, {}),
        ("nbsp.csv", {}, {"boiler north": (8, 1233.93), "boiler south": (8, 21.12)}, {}),
        ("lines.jsonl", {}, {"pump two": (6, 3.45), "pump one": (5, 1234.49)}, {"no_sensor": 1}),
        ("quality.csv", {}, {"FT-101": (32, 49.91)}, {"bad_quality": 8}),
        ("unit.csv", {}, {"room/°C": (20, 19.99), "room/°F": (20, 67.93)}, {}),
        ("senml.jsonl", {"format": "senml"}, {"dev1:power": (20, 1500), "dev1:power/kW": (20, 1.5)}, {}),
        ("range.json", PROMETHEUS, {"n1": (10, 14.5), "n2": (10, 24.5)}, {}),
    ],
)
def test_export(name, flags, sensors, rejected):
    result = read(EXPORTS / name, **flags)
    assert (summary(result), Counter(record.reason for record in result.rejected)) == (sensors, rejected)


def test_annotated_csv_keeps_fields_apart():
    result = read(EXPORTS / "query.csv")
    expected = {f"{sensor}/{field}": 10 for sensor in ("s1", "s2") for field in ("humidity", "temperature")}
    assert (Counter(sensor for sensor, _, _ in result.readings), result.rejected) == (expected, [])


@pytest.mark.parametrize(
    ("name", "flags", "first"),
    [
        ("year-first.csv", {"date_order": "ymd"}, "2024-07-20T00:00"),
        ("zone-in-header.csv", {"timezone": "-07:00"}, "2024-05-13T20:00"),
        ("edt.csv", {"timezone": "America/New_York"}, "2024-05-13T14:00"),
        ("edt.csv", {"timezone": "-04:00"}, "2024-05-13T14:00"),
        ("air.csv", {}, "2024-05-14T10:00"),
        ("buoy.txt", {"value": ["WSPD"]}, "2024-05-13T01:00"),
        ("book.xlsx", {}, "2024-05-13T10:00"),
        ("serial.csv", {"wide": True, "time_step": "1d", "time_start": "1899-12-30"}, "2024-03-10T00:00"),
    ],
)
def test_first_time(name, flags, first):
    assert read(EXPORTS / name, **flags).times[0] == at(first)


@pytest.mark.parametrize(
    ("name", "flags", "flag"),
    [
        ("year-first.csv", {}, "--date-order ymd"),
        ("zone-in-header.csv", {}, "--timezone"),
        ("edt.csv", {}, "--timezone"),
        ("edt.csv", {"timezone": "Europe/Berlin"}, "--timezone"),
        ("serial.csv", {"wide": True}, "--time-step"),
    ],
)
def test_what_is_open_names_its_flag(name, flags, flag):
    with pytest.raises(DensiflowError, match=flag):
        read(EXPORTS / name, **flags)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "clocks", [["01:00", "02:00", "02:00", "03:00"], ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]]
)
def test_the_repeated_hour_in_either_order_and_format(write, clocks, direction):
    rows = [(f"2024-10-27 {clock}:00", n) for n, clock in enumerate(clocks)][::direction]
    table = write(["time,value", *(f"{time},{n}" for time, n in rows)])
    lines = write([f'{{"time": "{time}", "value": {n}}}' for time, n in rows], "data.jsonl")
    for path in (table, lines):
        result = read(path, timezone="Europe/Berlin")
        assert result.values == list(range(len(clocks))) and len(set(np.diff(result.times))) == 1


@pytest.mark.parametrize(
    ("days", "first"),
    [
        (["20/07/24", "28/07/24"], "2024-07-20"),
        (["98-07-20", "98-07-21"], "1998-07-20"),
        (["20.07.24", "28.07.24"], "2024-07-20"),
        (["20.07.24"], None),
        (["24-07-20", "24-07-21"], None),
        (["24.07.20", "24.07.21"], None),
        (["07/20/24", "07/21/24"], "2024-07-20"),
        (["24/07/20"], None),
        (["01/01/24", "01/02/24", "01/03/24"], None),
    ],
)
def test_short_years(write, days, first):
    path = write(["time,value", *(f"{day} 00:00,1" for day in days)])
    if first:
        assert read(path).times[0] == at(f"{first}T00:00")
    else:
        with pytest.raises(DensiflowError, match="--date-order"):
            read(path)


@pytest.mark.parametrize("clocks", [[""], [" 00:00"], [" 09:00", " 12:00", " 15:00"]])
@pytest.mark.parametrize("mark", "/.")
def test_dates_that_may_be_daily_or_yearly_stop_the_run(write, mark, clocks):
    days = [day.replace("/", mark) for day in ("20/07/24", "21/07/24")]
    path = write(["time,value", *(f"{day}{clock},1" for day in days for clock in clocks)])
    firsts = [read(path, **flags).times[0] // 86_400 * 86_400 for flags in advice(stop(path))]
    assert firsts == [at("2024-07-20T00:00"), at("2020-07-24T00:00")]


@pytest.mark.parametrize("direction", [1, -1])
def test_days_that_run_through_midnight_are_not_years(write, direction):
    rows = [f"{20 + n // 24}/07/24 {n % 24}:00,1" for n in range(12, 36)][::direction]
    assert read(write(["time,value", *rows])).times[0] == at("2024-07-20T12:00")


@pytest.mark.parametrize("time", [lambda n: f"{T + 60 * n:.0f}", lambda n: f"2024-05-13 10:0{n}"])
@pytest.mark.parametrize("heading", ["timestamp", "Zeit"])
def test_a_row_of_words_is_no_header(write, time, heading):
    rows = [f"{time(n)},{'NA,ERR' if n == 3 else '1,2'},21.36" for n in range(6)]
    result = read(write([f"{heading},101,102,103", *rows]), wide=True, time=heading)
    assert summary(result) == {"101": (5, 1), "102": (5, 2), "103": (6, 21.36)}
    assert (result.faults, result.empty) == ([(5, "not_a_number")], 1)


def test_row_names_as_r_writes_them_are_no_decimal_comma(write):
    rows = [f'"{n}","2024-05-13 10:0{n}:00","a",{n}.5' for n in range(1, 4)]
    assert summary(read(write(['"time","sensor","value"', *rows]))) == {"a": (3, 2.5)}
    commas = read(write(["time,sensor,value", *(f"2024-05-13 10:0{n}:00,a,{n},5" for n in range(3))]))
    assert commas.faults == [(row, "malformed") for row in (2, 3, 4)]


def test_a_later_header_may_bring_other_sensors(write):
    rows = ["time,a,b", *(f"{T + n},1,2" for n in range(70_000)), "Time,c,A", f"{T - 1},3,1"]
    assert summary(read(write(rows), wide=True)) == {"a": (70_001, 1), "b": (70_000, 2), "c": (1, 3)}


def test_rows_above_the_header_are_rejected(write):
    result = read(write(["2024-05-13 09:59,a,1", "time,sensor,value", "2024-05-13 10:00,a,2"]))
    assert (result.values, result.faults) == ([2], [(1, "malformed")])


@pytest.mark.parametrize("count", [4, 120_000])
def test_a_key_is_found_however_far_down_it_changes(write, count):
    rows = [f"{T + n},{place},{value}" for place, value in (("north", 1), ("south", 2)) for n in range(count)]
    path = write(["time,Ort,value", *rows])
    with pytest.raises(DensiflowError, match="--sensor Ort, or --quantity Ort"):
        read(path)
    assert summary(read(path, sensor="Ort")) == {"north": (count, 1), "south": (count, 2)}


def test_a_second_key_parts_a_sensor(write):
    rows = [(T + n, kind, value) for n in range(4) for kind, value in (("temp", 1), ("rh", 2))]
    table = write(["time,sensor,kind,value", *(f"{time},a,{kind},{value}" for time, kind, value in rows)])
    lines = write(
        [f'{{"time": {t}, "sensor": "a", "kind": "{k}", "value": {v}}}' for t, k, v in rows], "a.jsonl"
    )
    for path in (table, lines):
        assert read(path).groups == {"a/temp": "all/temp", "a/rh": "all/rh"}
        assert summary(read(path, quantity="none")) == {"a": (8, 1.5)}


@pytest.mark.parametrize(("labels", "step"), [("12", 2), ("xy", 1)])
def test_a_doubtful_key_stops_the_run(write, labels, step):
    path = write(["time,nr2,value", *(f"{T + n // step},{labels[n % 2]},{n % 2}" for n in range(20))])
    with pytest.raises(DensiflowError, match=r"--sensor nr2, .*--quantity none"):
        read(path)
    assert summary(read(path, sensor="nr2")) == {labels[0]: (10, 0), labels[1]: (10, 1)}


def test_remarks_and_counters_are_no_keys(write):
    rows = [f"{T + n // 2},{n},{'rain' if n % 40 < 9 else 'dry'},1" for n in range(200)]
    assert summary(read(write(["time,seq,weather,value", *rows]))) == {"data": (200, 1)}


def test_units_are_never_pooled(write):
    cells = ["900 W", "1.2 kW", "800 W"]
    assert summary(read(write(["time,power", *(f"{T + n},{cell}" for n, cell in enumerate(cells))]))) == {
        "data/W": (2, 850),
        "data/kW": (1, 1.2),
    }
    files = [
        write([f"time,{column}", f"{T},1"], f"{name}.csv")
        for name, column in zip("abc", ["°C", "°C", "°F"], strict=True)
    ]
    groups = read(*files).groups
    assert groups["a"] == groups["b"] != groups["c"]
    assert read(write(["time,sensor,value,unit", f"{T},a,1,°C"])).groups == {"a": "all"}


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("Quality", "192", "0"),
        ("StatusCode", "0", "2150694912"),
        ("StatusCode", "0x00000000", "0x40000000"),
        ("quality", "GoodLocalOverride", "UncertainLastUsableValue"),
        ("valid", "True", "False"),
        ("status", "ok", "error"),
    ],
)
def test_quality_is_heeded_by_default(write, heading, good, bad):
    path = write([f"time,flow,{heading}", *(f"{T + n},{n},{bad if n == 300 else good}" for n in range(301))])
    result = read(path)
    assert (len(result.values), result.faults) == (300, [(302, "bad_quality")])
    assert len(read(path, status=["none"], value=["flow"]).values) == 301


def test_unknown_quality_codes_stop_the_run(write):
    path = write(["time,value,quality", f"{T},1,A", f"{T + 1},2,P"])
    with pytest.raises(DensiflowError, match="--unless quality=P"):
        read(path)
    assert read(path, unless=["quality=P"]).values == [1]


def test_a_workbook_with_several_sheets_asks_which(tmp_path):
    path = tmp_path / "two.xlsx"
    with zipfile.ZipFile(EXPORTS / "book.xlsx") as one, zipfile.ZipFile(path, "w") as two:
        for name in one.namelist():
            data = one.read(name)
            if name == "xl/workbook.xml":
                sheet = data[data.index(b"<sheet ") : data.index(b"</sheets>")]
                data = data.replace(sheet, sheet + sheet.replace(b'name="Sheet"', b'name="Copy"'))
            two.writestr(name, data)
    with pytest.raises(DensiflowError, match=r"'Sheet', 'Copy'\. Choose one with --sheet"):
        read(path)
    assert summary(read(path, sheet="Copy")) == {"a": (10, 4.5)}


@pytest.mark.parametrize("name", ["a", "sensor-1", "probe"])
def test_without_a_header_no_row_is_taken_for_one(write, name):
    path = write([f"{name},{T + n:.0f},{n}.5" for n in range(10)])
    assert summary(read(path, sensor="#1", time="#2", value=["#3"])) == {name: (10, 5)}


def test_a_first_column_of_times_is_no_sensor_under_any_name(write):
    path = write(["Zeit,a", *(f"{T + n:.0f},1" for n in range(5))])
    result = read(path, wide=True, **advice(stop(path, wide=True))[0])
    assert (summary(result), result.times[0]) == ({"a": (5, 1)}, T)
    with pytest.raises(DensiflowError, match="--time-step"):
        read(write(["Datum,a", *(f"4536{n}.5,1" for n in range(5))]), wide=True)


def test_a_clock_with_a_point_is_joined_to_its_date(write):
    path = write(["Date;Time;T", "13/05/2024;10.00;1,5"])
    assert read(path, **advice(stop(path))[0]).times == [T]


def test_a_zone_in_the_cells(write):
    assert read(write(["time,temp", "2024-05-13 12:00 GMT+2,1"])).times == [T]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["time,temp (C)"], ["time,temp (F)"], "--value"),
        (["Zeit,temp"], ["Zeit,rh"], "--value"),
        (["time,temp", "UTC,C"], ["time,temp", "UTC,F"], "changes from C to F"),
    ],
)
def test_a_later_header_that_measures_something_else_stops_the_run(write, first, second, message):
    with pytest.raises(DensiflowError, match=message):
        read(write([*first, "2024-05-13 10:00,20", *second, "2024-05-13 10:01,68"]))
    same = read(write([*first, "2024-05-13 10:00,20", *first, "2024-05-13 10:01,21"]))
    assert (same.values, same.rejected) == ([20, 21], [])


def test_keys_whose_rows_never_share_a_time(write):
    def table(column, labels):
        return write([f"time,sensor,{column},value", *(f"{T + n},a,{x},1" for n, x in enumerate(labels))])

    assert set(read(table("type", "xxyxyyyx")).groups) == {"a/x", "a/y"}
    with pytest.raises(DensiflowError, match="'site' take turns"):
        read(table("site", "xxyxyyyx"))
    assert set(read(table("site", "xxxxyyyy")).groups) == {"a"}
    assert set(
        read(write(["time,id,value", *(f"{T + n},{x},1" for n, x in enumerate("11211122"))])).groups
    ) == {"1", "2"}


def test_a_depth_that_tells_rows_apart_stops_the_run(write):
    with pytest.raises(DensiflowError, match="--sensor depth"):
        read(write(["time,depth,value", *(f"{T + n},{depth},1" for n in range(9) for depth in (0.5, 1.5))]))


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 0)])
def test_a_quality_column_of_one_value_spares_the_others(write, good, bad):
    path = write(["time,a,a Quality,b,b Quality", f"{T},1,{good},2,{good}", f"{T + 1},3,{bad},4,{good}"])
    result = read(path, wide=True)
    assert (result.values, [(r.sensor, r.reason) for r in result.rejected]) == (
        [1, 2, 4],
        [("a", "bad_quality")],
    )
    assert (read(path, value=["a"]).values, read(path, value=["b"]).values) == ([1], [2, 4])


def test_nested_quality_and_units_in_lines(write):
    marks = [("Good", "C"), ("Bad", "C"), ("Good", "F")]
    lines = [
        f'{{"value": 1, "meta": {{"quality": "{quality}", "unit": "{unit}"}}}}' for quality, unit in marks
    ]
    result = read(write(lines, "a.jsonl"))
    assert (list(result.groups), result.faults) == (["a/C", "a/F"], [(2, "bad_quality")])


def test_the_repeated_hour_of_sensors_that_a_key_tells_apart(write):
    rows = [f"2024-10-27 0{hour}:00,{place},{n}" for n, hour in enumerate("1223") for place in "xy"]
    result = read(write(["time,room,value", *rows]), timezone="Europe/Berlin")
    assert result.readings == [(s, at("2024-10-26T23:00") + 3600 * n, n) for n in range(4) for s in "xy"]


@pytest.mark.parametrize(("usual", "fault"), [("0", "1"), ("normal", "anomaly")])
def test_a_label_of_faults_is_no_sensor(write, usual, fault):
    rows = (f"{T + n},{n},{fault if 20 <= n < 30 else usual}" for n in range(60))
    assert summary(read(write(["time,value,label", *rows], "river.csv"))).keys() == {"river"}
