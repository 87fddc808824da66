"""Re-savings of a table give the clean file's readings, and a bad row costs only itself."""

import gzip
import os
import re
import threading
from types import SimpleNamespace

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densiflow.errors import DensiflowError
from densiflow.formats.files import cells
from densiflow.formats.files.cells import Delimited
from tests.formats.files.reading import at, read

CLEAN = """time,sensor,value
2024-01-31T10:00:00,007,1234.5
2024-01-31T10:01:00,Küche,-2.25
2024-01-31T10:02:00,007,3.0
"""
T = at("2024-01-31T10:00")
READINGS = [("007", T, 1234.5), ("Küche", T + 60, -2.25), ("007", T + 120, 3.0)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

RESAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank lines": CLEAN.replace("\n", "\n\n  \n") + ",,\n",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "minus sign": CLEAN.replace("-2.25", "−2.25"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "minus as brackets": CLEAN.replace("-2.25", "(2.25)"),
    "full-width digits": CLEAN.replace("3.0", "３．０"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded": CLEAN.replace(",", " , "),
    "padded and quoted": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "capitals": CLEAN.replace("time,sensor,value", "TIME,Sensor,VALUE "),
    "title": "Export, all sensors\n\n" + CLEAN,
    "details": "Sensor,all\nTime,12:00\nSite,A,north\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN.replace("\n", ",\n").replace("value,", "value"),
    "trailing separator in header": CLEAN.replace("value", "value,"),
    "note over two lines": CLEAN.replace("\n", ',"a\nb"\n').replace('"a\nb"', "note", 1),
    "other names": CLEAN.replace("time,sensor,value", "Timestamp,Device ID,temp"),
    "header repeated": CLEAN.replace("-2.25\n", "-2.25\ntime,sensor,value\n"),
    "line of units": CLEAN.replace("value\n", "value\nUTC,-,kPa\n"),
    "spaces": CLEAN.replace(",", "   "),
    "longer rows": CLEAN.replace("1234.5", "1234.5,,"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("kind", RESAVED)
def test_resaved(write, kind):
    result = read(write(RESAVED[kind]))
    assert (result.readings, result.rejected, result.empty) == (READINGS, [], 0)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_needs_its_flag(write, encoding):
    path = write(CLEAN.replace("value", "µg").encode(encoding))
    with pytest.raises(DensiflowError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).readings == READINGS


def test_every_cell_is_accounted_for(write):
    cells = ["1", "", "NA", "NaN", "inf", "null", "true", "n/a", "1e308", "1_0", "-127", "99", "#DIV/0!", "2"]
    path = write(["time,sensor,value", *(f"{T + n},a,{cell}" for n, cell in enumerate(cells))])
    result = read(path, error_codes=["-127"], range="..50")
    assert (result.values, result.empty) == ([1, 1, 2], 2)
    assert [record.reason for record in result.rejected] == [
        *["not_finite"] * 2,
        *["not_a_number"] * 2,
        *["magnitude", "not_a_number", "error_code", "out_of_range", "not_a_number"],
    ]
    last = result.rejected[-1]
    assert (last.file, last.row, last.sensor) == (str(path), 14, "a")
    assert last.original == f"{T + 12},a,#DIV/0!".encode()


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'1,"a,1', "malformed"),
        (b"1,a", "malformed"),
        (b"1,a,1,5", "malformed"),
        (b"1,a," + b"1" * 200_000, "malformed"),
        (b"1,,1", "no_sensor"),
        (b"1,\xff,1", "bad_name"),
        (b"\xff,a,1", "bad_time"),
        (b"1,a,\xff", "not_a_number"),
        (b",a,1", "bad_time"),
        (b"nan,a,1", "bad_time"),
        (b"when,sensor,1", "bad_time"),
    ],
    ids=lambda value: str(value[:20]),
)
@pytest.mark.parametrize("place", [0, 255, 599])
def test_a_bad_row_costs_only_itself(write, monkeypatch, bad, reason, place):
    monkeypatch.setattr(cells, "CHUNK_CELLS", 1)
    rows = [f"{T + n},a,{n}".encode() for n in range(599)]
    rows.insert(place, bad)
    result = read(write(b"\n".join([b"time,sensor,value", *rows])))
    assert result.values == list(range(599))
    assert result.faults == [(place + 2, reason)]
    assert result.rejected[0].original == bad[:65_536]


def test_rows_over_several_lines_cross_chunks(write, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_CELLS", 1)
    result = read(write(["time,value,note", *(f'{T + n},{n},"a\nb\nc"' for n in range(300)), f"{T},x,"]))
    assert (result.values, result.faults) == (list(range(300)), [(902, "not_a_number")])


@pytest.mark.parametrize(("separator", "cell"), [(";", "1.234"), (";", "1,234"), (",", '"1,234"')])
def test_an_ambiguous_number_names_its_flag(write, separator, cell):
    path = write([f"time{separator}value", f"{T:.0f}{separator}{cell}"])
    with pytest.raises(DensiflowError, match=r"data.csv: row 2: 1.234.*--decimal"):
        read(path)
    assert {read(path, decimal=mark).values[0] for mark in ("point", "comma")} == {1.234, 1234}


def test_a_later_row_settles_the_decimal_mark(write, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_CELLS", 1)
    assert read(write(["a;value", *["x;1,234"] * 600, "x;0,5"])).values[0] == 1.234


def test_one_stray_comma_does_not_rescale_a_file(write):
    with pytest.raises(DensiflowError, match="--decimal"):
        read(write(["a,value", *["x,20.125"] * 50, 'x,"20,5"']))
    assert read(write(["a,value", "x,20.125", 'x,"no, sorry"'])).values == [20.125]


def test_parquet_means_what_csv_means(write, tmp_path):
    folder = tmp_path / "sensor=other" / "it's [a]*"
    folder.mkdir(parents=True)
    rows = duckdb.sql(
        "SELECT * FROM (VALUES (TIMESTAMPTZ '2024-01-31 11:00:00+01', 'a', 3.62::FLOAT, [1.5, 2.5]), "
        "(TIMESTAMPTZ '2024-01-31 10:00:00.25+00', 'b', NULL, [4.0]), (NULL, 'c', 1, NULL)) "
        'rows(Time, sensor, "x""; --", samples)'
    )
    rows.write_parquet(str(tmp_path / "made.parquet"))
    path = (tmp_path / "made.parquet").rename(folder / "d[0]?.parquet")
    result = read(path, value=['x"; --'])
    assert (result.readings, result.empty, result.faults) == ([("a", T, 3.62)], 1, [(3, "bad_time")])
    assert read(path, value=["samples"]).readings == [("a", T, [1.5, 2.5]), ("b", T + 0.25, 4.0)]


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()])
    writer.start()
    assert read(pipe).readings == READINGS
    writer.join()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "ended before"),
        ("a.parquet", b"PAR1 and no more", "Parquet"),
        ("a.xlsx", b"PK", "workbook"),
        ("a.zip", b"PK", "not read"),
        ("a.csv", "1,2\n3,4\n", "--value '#1' --value '#2'"),
        ("a.csv", "time,value,value\n1,2,3\n", "'#2' or '#3'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(write, name, content, message):
    with pytest.raises(DensiflowError, match=f"{name}: .*{message}"):
        read(write(content, name))


def test_missing_files_folders_and_empty_files(write, tmp_path):
    with pytest.raises(DensiflowError, match="gone: No such file"):
        read(tmp_path / "gone")
    with pytest.raises(DensiflowError, match="folder"):
        read(tmp_path)
    result = read(write("", "none.csv"), write("time,value\n", "head.csv"), write(CLEAN))
    assert result.readings == READINGS
    assert "none.csv: the file is empty" in result.notes and "head.csv: the file has no rows" in result.notes


@given(
    st.lists(st.lists(st.sampled_from(["", " ", "a", " b", "1", "2.5"]), min_size=2, max_size=4), max_size=6)
)
def test_rows_are_split_alike_with_and_without_quotes(rows):
    def chunks(last):
        lines = ["time,sensor,value\n", *(",".join(row) + "\n" for row in rows), last]
        table = Delimited(SimpleNamespace(lines=lambda: iter(lines)), ",", ["time", "sensor", "value"])
        return [(list(one.rows), one.side_by_side([0, 1, 2]), list(one.broken)) for one in table.chunks()]

    assert chunks("1,a,2\n") == chunks('1,"a",2\n')
