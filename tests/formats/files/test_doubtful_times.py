"""Times that have several readings, or that leave a date unused, stop the run, and the advice reads them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.formats.files.reading import NOW, advice, at, read, stop

START = datetime(2025, 3, 14, 6, tzinfo=UTC)


def every(count, start=START, **step):
    return [start + n * timedelta(**step) for n in range(count)]


def table(header, spelling, times):
    return [header, *(f"{time:{spelling}},{n % 7}.5" for n, time in enumerate(times))]


def seconds(times):
    return [time.timestamp() for time in times]


def advised_times(path, **flags):
    return [read(path, **flags | choice).times for choice in advice(stop(path, **flags))]


@pytest.mark.parametrize(
    ("spelling", "times"),
    [
        ("%y/%m/%d %H:%M", every(1500, datetime(2023, 1, 1, tzinfo=UTC), hours=7)),
        ("%y/%m/%d %H:%M", [datetime(2024, 3, 14, 23, tzinfo=UTC), datetime(2025, 3, 14, tzinfo=UTC)]),
        ("%y-%b-%d %H:%M", every(200, minutes=30)),
        ("%y %b %d", every(5, START.replace(hour=0), days=1)),
    ],
)
def test_a_short_year_may_come_first(write, spelling, times):
    path = write(table("time,temp", spelling, times))
    assert advice(stop(path)) == [{"date_order": "dmy"}, {"date_order": "ymd"}]
    assert read(path, date_order="ymd").times == seconds(times)


@pytest.mark.parametrize("step", [{"hours": 4}, {"days": 1}, {"days": -1}, {"days": 7}])
def test_neighbouring_rows_show_that_the_day_precedes_a_months_name(write, step):
    times = every(8, START.replace(day=10), **step)[: 3 if step == {"days": 7} else 8]
    assert read(write(table("time,temp", "%d-%b-%y %H:%M", times))).times == sorted(seconds(times))


@pytest.mark.parametrize("hours", [["6.0", "6.5"], ["6.00", "6.25"], ["6,5", "6,75"]])
@pytest.mark.parametrize(("header", "day"), [("Date", "2025-03-14"), ("Year;Month;Day", "2025;3;14")])
def test_a_fraction_of_an_hour_is_no_minute(write, header, day, hours):
    path = write([f"{header};Hour;Temp", *(f"{day};{hour};{n}" for n, hour in enumerate(hours))])
    expected = [at("2025-03-14T00:00") + 3600 * float(hour.replace(",", ".")) for hour in hours]
    assert advised_times(path)[0] == expected
    assert read(path, time_step="1h", timezone="+02:00").times == [time - 7200 for time in expected]


def test_a_clock_may_have_a_point(write):
    expected = [at("2025-03-14T06:30")]
    assert read(write(["Aika;Temp", "14.3.2025 6.30;1"])).times == expected
    assert expected in advised_times(write(["Date;Hour;Temp", "14.3.2025;6.30;1"]))
    assert advised_times(write(["time;Temp", "14.3.2025 6.5;1"])) == [expected]


MONTHS = [datetime(2020 + n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in range(14)]


@pytest.mark.parametrize("flags", [{}, {"value": ["Temp"]}])
@pytest.mark.parametrize(
    ("header", "spelling", "times"),
    [
        ("Date,Time", "%Y%m%d,%H%M%S", every(2, hours=25)),
        ("Date,Time", "%Y%m%d,%H%M%S", every(60, minutes=30)),
        ("Date", "%d%m%Y", every(90, MONTHS[0], days=1)),
        ("Fecha", "%m%d%Y", every(90, MONTHS[0], days=1)),
        ("Date,Time", "%Y-%m-%d,1899-12-30 %H:%M:%S", every(2, hours=25)),
        ("Date,Time", "%m/%d/%Y,12/30/1899 %I:%M %p", every(60, minutes=30)),
        ("Date,Time", "%Y-%m-%d,2025-06-01 %H:%M", every(3, hours=25)),
        ("Datum,Uhrzeit", "%d.%m.%Y,30.12.1899 %H:%M", every(60, minutes=30)),
        ("Date,Time", "%Y-%m-%d 00:00:00,%H:%M:%S", every(60, minutes=30)),
        ("Month", "%b-%y", MONTHS),
        ("Year,Month", "%Y,%m", MONTHS),
        ("Year,Month", "%Y,%m", MONTHS[:12]),
        ("Year,DOY,Hour", "%Y,%j,%H", every(60, hours=1)),
    ],
)
def test_all_advice_uses_the_date(write, header, spelling, times, flags):
    found = advised_times(write(table(f"{header},Temp", spelling, times)), **flags)
    assert found == [seconds(times)]


def test_a_date_in_digits_is_no_count_of_seconds(write):
    times = every(90, MONTHS[0], days=1)
    assert advised_times(write(table("Date,Temp", "%d%m%Y", times)), time="Date") == [seconds(times)]


def test_the_waiver_leaves_the_dates_unused(write):
    path = write(table("Date,Time,Temp", "%Y-%m-%d,1899-12-30 %H:%M", [START]))
    assert read(path, **stop(path).waiver).times == [at("1899-12-30T06:00")]
    path = write(table("Year,Month,Temp", "%Y,%m", MONTHS))
    assert set(read(path, value=["Temp"], **stop(path).waiver).times) == {NOW}


@pytest.mark.parametrize(("name", "cell"), [("installed", "2019-05-20"), ("date", "2025-03-13")])
def test_other_dates_may_stand_beside_the_times_of_one_day(write, name, cell):
    times = every(5, minutes=1)
    assert read(write(table(f"time,{name},temp", f"%Y-%m-%d %H:%M,{cell}", times))).times == seconds(times)


@pytest.mark.parametrize("zone", ["EDT", "America/New_York", "UTC-4", "Eastern Daylight Time"])
def test_a_column_of_zones_is_told_by_its_cells(write, zone):
    path = write(["Date,Time,Zone,Temp", f"2025-03-14,02:00,{zone},1"])
    assert "--timezone" in str(stop(path))
    result = read(path, timezone="America/New_York")
    assert result.times == [START.timestamp()]
    assert "--sensor Zone" not in result.notes


@pytest.mark.parametrize("zone", ["Kitchen", "West", "Central", "WET", "UTC"])
def test_a_zone_may_be_a_room(write, zone):
    assert read(write(["time,zone,temp", f"2025-03-14 06:00,{zone},1"])).times == [START.timestamp()]


@pytest.mark.parametrize("name", ["temp", "value"])
def test_quoted_numbers_in_lines_may_have_a_decimal_comma(write, name):
    lines = [json.dumps({"time": NOW - 99 + n, "sensor": "a", name: f"{n},5"}) for n in range(12)]
    path = write(lines, "data.jsonl")
    assert advice(stop(path)) == [{"decimal": "comma"}]
    assert read(path, decimal="comma").values == [n + 0.5 for n in range(12)]


@pytest.mark.parametrize("mark", ";\t|")
def test_without_a_header_the_separator_leaves_the_date_whole(write, mark):
    result = read(write([f"14.03.2025 06:0{n}{mark}2{n},1" for n in range(3)]))
    assert (result.times, result.values) == (seconds(every(3, minutes=1)), [20.1, 21.1, 22.1])


def test_a_date_without_a_year_does_not_take_the_hour_for_one(write):
    assert "--time-format" in str(stop(write(table("time,temp", "%m-%d %H", every(30, hours=1)))))
