"""Spellings of time, the order of delivery, and wild times."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from densiflow.errors import DensiflowError
from densiflow.formats.files import cells, spool
from tests.formats.files.reading import NOW, at, read

T = at("2024-01-31T13:05")
DAY, YEAR = 86_400, 365 * 86_400


@pytest.mark.parametrize(
    "text",
    [
        *["2024-01-31T13:05:00Z", "2024-01-31 14:05:00+01:00", "2024-01-31 13:05", "2024/1/31 13:05:00,000"],
        *[
            "31/01/2024 13:05",
            "1/31/2024 1:05 PM",
            "31.01.2024 13:05:00",
            "31.01.24 13:05",
            "31-Jan-24 13:05",
        ],
        *["31 Jan 2024 13:05", "January 31, 2024 1:05 pm", "Wed, 31 Jan 2024 08:05:00 -0500"],
        *["2024-01-31 13:05:00 UTC", "20240131130500", "202401311305", "20240131T130500"],
        *["1706706300", "1706706300000", "1706706300000000000", "1706706300,0"],
    ],
)
def test_spellings(write, text):
    assert read(write(["time;value", f"{text};1"])).times == [T]


@pytest.mark.parametrize(
    ("header", "cells", "flags"),
    [
        ("Date,Time", "31/01/2024,13:05", {}),
        ("day,clock", "2024-01-31,1:05 PM", {}),
        ("year,month,day,hour,minute", "2024,1,31,13,5", {}),
        ("m,d,y,h,min", "1,31,2024,13,5", {"time": "y,m,d,h,min"}),
        ("y,doy,hm", "2024,31,1305", {"time": "y,doy,hm", "time_format": "%Y %j %H%M"}),
        ("time", "2024-01-31 08:05", {"timezone": "America/New_York"}),
        ("n", "60", {"time": "n", "time_step": "5s", "time_start": "2024-01-31T13:00"}),
    ],
)
def test_split_times_zones_and_counters(write, header, cells, flags):
    assert read(write([f"{header},value", f"{cells},1"]), **flags).times == [T]


def test_day_or_month_first(write, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_CELLS", 1)
    rows = ["time,value", *["01/02/2024 00:00,1"] * 600]
    with pytest.raises(DensiflowError, match=r"01/02/2024.*--date-order"):
        read(write(rows))
    assert read(write(rows), date_order="dmy").times[0] == at("2024-02-01T00:00")
    assert read(write([*rows, *["01/13/2024 00:00,1"] * 2])).times[0] == at("2024-01-02T00:00")
    with pytest.raises(DensiflowError, match="--date-order"):
        read(write([*rows, *["01/13/2024 00:00,1"] * 3, "13/01/2024 00:00,1"]))


def test_spreadsheet_days_are_not_taken_for_seconds(write):
    path = write(["time,value", "45322.5,1"])
    with pytest.raises(DensiflowError, match="--time-step 1d --time-start 1899-12-30"):
        read(path)
    assert read(path, time_step="1d", time_start="1899-12-30").times == [at("2024-01-31T12:00")]


def test_the_hour_that_comes_twice_keeps_its_order(write):
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    rows = [f"2024-10-27 {clock}:00,{sensor},{n}" for sensor in "ab" for n, clock in enumerate(clocks)]
    result = read(write(["time,sensor,value", *rows]), timezone="Europe/Berlin")
    assert result.readings == [(s, at("2024-10-26T23:30") + 1800 * n, n) for n in range(6) for s in "ab"]


def test_without_times_sensors_take_turns(write):
    result = read(write(["sensor,value", "a,1", "a,2", "a,3", "b,4", "b,5"]))
    assert (result.values, set(result.times)) == ([1, 4, 2, 5, 3], {NOW})
    assert "no time" in result.notes


@given(st.lists(st.lists(st.integers(0, 12), max_size=40), min_size=1, max_size=5))
def test_order_is_that_of_a_stable_sort(tmp_path_factory, files):
    folder, paths, expected = tmp_path_factory.mktemp("order"), [], []
    for number, times in enumerate(files):
        readings = [("ab"[n % 2], T + time, 100 * number + n) for n, time in enumerate(times)]
        paths.append(folder / f"{number}.csv")
        paths[-1].write_text("sensor,time,value\n" + "".join(f"{s},{t},{v}\n" for s, t, v in readings))
        expected += readings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "BLOCK", 3)
        patch.setattr(spool, "BATCH", 5)
        assert read(*paths, allow=["disorder"]).readings == sorted(expected, key=lambda reading: reading[1])


def series(times, sensor="a"):
    return [f"{sensor},{time},1" for time in times]


@pytest.mark.parametrize("count", [2, 10, 1000])
@pytest.mark.parametrize("place", ["first", "amid", "last"])
def test_lone_wild_times_are_rejected(write, count, place):
    good = [T + n for n in range(count)]
    cut = {"first": 0, "amid": count // 2, "last": count}[place]
    result = read(write(["sensor,time,value", *series([*good[:cut], T + YEAR, 0, *good[cut:]])]))
    assert result.times == good
    assert result.faults == [(cut + 2, "time_jump"), (cut + 3, "unset_clock")]
    assert {record.original for record in result.rejected} == {f"a,{T + YEAR},1".encode(), b"a,0,1"}


def test_several_wild_times_amid_the_rows(write):
    times = [T + 60 * n for n in range(500)]
    times[100], times[200], times[300], times[400] = T + YEAR, T + YEAR + 5, T + 3 * DAY, NOW + YEAR
    result = read(write(["sensor,time,value", *series(times)]))
    assert result.faults == [*((row, "time_jump") for row in (102, 202, 302)), (402, "future")]


@pytest.mark.parametrize(
    "times",
    [
        [*range(100), 3 * DAY],
        [-3 * DAY, *range(100)],
        [*range(100), YEAR, YEAR + 1],
        [*range(100), YEAR, *range(2 * YEAR, 2 * YEAR + 100)],
        [*range(YEAR + 3, YEAR, -1), *range(100, 0, -1)],
        [n * 90 * DAY for n in range(8)],
        [0, YEAR],
    ],
)
def test_real_gaps_are_kept(write, times):
    assert read(write(["sensor,time,value", *series(T + t for t in times)])).times == sorted(
        T + t for t in times
    )


def test_a_shuffled_file_keeps_its_gaps(write):
    times = [T + t for t in (*range(100), *range(YEAR, YEAR + 50))]
    assert read(write(["sensor,time,value", *series(random.Random(1).sample(times, 150))])).times == times


def test_a_sensor_may_return_once_while_others_run(write):
    rows = series([*(T + n for n in range(50)), T + 90 * DAY]) + series((T + n * DAY for n in range(99)), "b")
    assert read(write(["sensor,time,value", *rows])).rejected == []
