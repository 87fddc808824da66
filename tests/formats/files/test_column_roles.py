"""Which column is what."""

from pathlib import Path

import pytest

from densiflow.errors import DensiflowError
from tests.formats.files.reading import NOW, at, read

T = at("2024-01-31T10:00")
WIDE = ["time,north,south,note", f"{T},1,2,ok", f"{T + 1},3,,ok"]
EXAMPLES = Path(__file__).parents[3] / "config"


def test_quantities_are_never_peers(write):
    result = read(write(WIDE, "a.csv"), write(WIDE, "b.CSV.gz"), value=["north", "south"])
    assert result.groups == {f"{s}/{q}": f"all/{q}" for s in "ab" for q in ("north", "south")}
    assert (result.values, result.empty) == ([1, 2, 1, 2, 3, 3], 2)


@pytest.mark.parametrize("flags", [{}, {"value": ["NORTH", "south"]}, {"value": ["*th"]}])
def test_wide_columns_are_peers(write, flags):
    result = read(write(WIDE), wide=True, **flags)
    assert result.readings == [("north", T, 1), ("south", T, 2), ("north", T + 1, 3)]
    assert set(result.groups.values()) == {"all"}


def test_a_long_table_names_its_quantities(write):
    path = write(["time,sensor,metric,value,group", f"{T},a,temp,1,hall", f"{T},a,rh,2,"])
    assert (
        read(path).groups == read(path, quantity="metric").groups == {"a/temp": "hall/temp", "a/rh": "all/rh"}
    )


def test_templates_filters_and_patterns(write):
    path = write(["site,n,ok,value", "x,1,yes,1", "x,2,no,2", "y,1,yes,3", "z,,yes,4"])
    result = read(path, sensor="{site}-{n}", where={"ok": "yes"}, sensor_pattern="x.*")
    assert (result.readings, result.empty, result.faults) == ([("x-1", NOW, 1)], 2, [(5, "no_sensor")])


def test_each_quantity_has_its_own_range(write):
    result = read(write(WIDE), value=["*"], quantities={"north": {"range": [2, 5]}})
    assert (result.values, result.faults) == ([2, 3], [(2, "out_of_range")])


@pytest.mark.parametrize("flags", [{"value": ["east"]}, {"sensor": "id"}, {"time": "when"}, {"group": "g"}])
def test_a_missing_column_lists_the_others(write, flags):
    flag = next(iter(flags))
    with pytest.raises(DensiflowError, match=f"'time', 'north', 'south', 'note'.*--{flag}"):
        read(write(WIDE), **flags)


def test_a_sole_candidate_is_used_and_said(write):
    result = read(write([",power", "2024-01-31 10:00,5"], "roof.csv"))
    assert result.readings == [("roof", T, 5)]
    assert "--time '#1'" in result.notes and "--value power" in result.notes
    with pytest.raises(DensiflowError, match="--time made, or --time sent"):
        read(write(["made,sent,value", "2024-01-31 10:00,2024-01-31 10:05,5"]))


def test_the_logger_example(write):
    logger = write(
        "Unit 4\nDatum;Zeit;Temperatur (°C);Feuchte (%)\n01.02.2024;11:00;1,250;-999\n".encode("cp1252"),
        "logger-4.csv",
    )
    motes = write(["reading,mote,temperature", "2,m1,20.5"], "motes.csv")
    result = read(logger, motes, config=EXAMPLES / "files-loggers.toml")
    assert result.readings == [
        ("logger-4/temperature", at("2024-02-01T10:00"), 1.25),
        ("m1/temperature", at("2024-02-01T12:00:10"), 20.5),
    ]
    assert result.faults == [(3, "error_code")]


def test_the_wide_example(write):
    path = write(["year,month,day,hour,vane_1,vane_2,rain", "2024,1,31,10,358,2,0"])
    assert read(path, config=EXAMPLES / "files-wide.toml").readings == [("vane_1", T, 358), ("vane_2", T, 2)]


def test_numbers_are_taken_as_time_only_where_they_look_like_it(write):
    assert read(write(["t,value", f"{T * 1000:.0f},1"])).times == [T]
    assert read(write(["t,bytes,value", f"21.5,{T},1"])).times == [NOW]
    assert read(write(["when,Ts,value", "2024-01-31 10:00,21.5,1"])).times == [T]


def test_a_name_saved_as_a_float_is_the_same_name(write):
    assert list(read(write(["sensor,value", "7,1", "7.0,1", "7.10,1", "v7.0,1"])).groups) == [
        "7",
        "7.10",
        "v7.0",
    ]


def test_a_blank_line_in_a_single_column_is_an_empty_cell(write):
    result = read(write(["value", "1,5", "", "2"]))
    assert (result.values, result.empty) == ([1.5, 2], 1)
