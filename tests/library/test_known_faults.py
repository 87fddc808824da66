"""Tables of known faults, as people save them."""

import re

import pandas as pd
import pytest

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.library.known_faults import faults_in_file

NOON = pd.Timestamp("2026-03-13T12:00Z").timestamp()
NOW = NOON + 86_400


def read(path, **options):
    settings = Settings(**options)
    return faults_in_file(path, settings, settings.source_for_file(path), NOW)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "\ufeffSensor;From;To;Note\r\nkühl*;13.03.2026 13:00;13.03.2026 14:00;a, b\r\n;;;\r\n",
            {"timezone": "Europe/Berlin"},
        ),
        ("Faults\n\nto,sensor,from\n2026-03-13T13:00Z,kühl*,3/13/2026 12:00 PM\n", {"separator": ";"}),
        (f"sensor\tfrom\tto\nkühl*\t{NOON:.0f}\t{NOON + 3600:.0f}000\n", {"encoding": "utf-16"}),
        ("sensor,from,to\nkühl*,12h 13 03 26,2026-03-13 13:00\n", {"time_format": "%Hh %d %m %y"}),
        ("sensor,from,to\nkühl*,12,13\n", {"time_step": "1h", "time_start": "2026-03-13"}),
        (
            "sensor,from,to\nkühl*,2026-03-13 12:00,2026-03-13 13:00\n".encode("cp1252"),
            {"encoding": "cp1252"},
        ),
    ],
)
def test_it_reads_what_people_save(write, text, options):
    assert read(write(text), **options) == [("kühl*", NOON, NOON + 3600)]


def test_a_fault_may_go_on_and_there_may_be_none(write):
    lasting, until_now = read(write(["sensor,from,to", "7,2026-03-13,2099-01-01", "b,2020-03-13,now"]))
    assert lasting.sensor == "7" and lasting.end > NOW and until_now.end > until_now.start
    assert read(write(["sensor,from,to"])) == []


GOOD = "a,2026-03-13,2026-03-14"


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ([GOOD, "a,2026-03-13,soon"], "row 3: `to` is"),
        (["a,early,late", GOOD], "row 2: `from` is"),
        (["a,early,late", "a,1700000000,1700000100"], "row 2: there is no time in"),
        ([GOOD, "", "a,2026-03-13,"], "row 4: `to` is empty"),
        ([",2026-03-13,2026-03-14"], "row 2: `sensor` is empty"),
        ([GOOD, GOOD, "a,2026-03-13"], "row 4: cells in the row: 2"),
        (["a,2026-03-14,2026-03-13"], "row 2: the fault ends (2026-03-13) before"),
        (["a,01/02/2026,03/02/2026"], "--date-order dmy"),
    ],
)
def test_a_wrong_row_is_named(write, rows, error):
    with pytest.raises(DensiflowError, match=f"data.csv: .*{re.escape(error)}"):
        read(write(["sensor,from,to", *rows]))


@pytest.mark.parametrize("text", ["", f"sensor,start,end\n{GOOD}\n", f"{GOOD}\n"])
def test_the_columns_must_be_there(write, text):
    with pytest.raises(DensiflowError, match="the columns sensor, from and to"):
        read(write(text))
