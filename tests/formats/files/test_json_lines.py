"""A line means what the same bytes mean on a topic."""

import gzip
import json
import sys
from types import SimpleNamespace

import pytest

from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin
from tests.formats.files.reading import NOW, read

T = 1_706_706_300


def lines(*documents):
    return [document if isinstance(document, str) else json.dumps(document) for document in documents]


def test_lines_equal_messages(write):
    values = [1.5, [1, 2, 4], "2.5", None, True, "n/a", 1e308, [], 3]
    texts = lines(*({"sensor": "a", "time": T + n, "value": v} for n, v in enumerate(values)), "{oops")
    messages = [
        SimpleNamespace(offset=n, timestamp=0, key=None, value=text.encode(), headers=[])
        for n, text in enumerate(texts, 1)
    ]
    decoded = Decoder(load_settings()).decode(Origin("t"), messages, NOW)
    result = read(write(texts, "a.jsonl"))
    assert result.values == [1.5, [1, 2, 4], 2.5, 1, 3]
    assert result.times == decoded.readings.time.tolist()
    assert [(r.row, r.reason, r.original) for r in result.rejected] == [
        (r.offset, r.reason, r.original) for r in decoded.rejected
    ]
    assert {(r.topic, r.offset) for r in result.rejected} == {(None, None)}


def test_samples_stay_with_their_reading_through_the_sort(write):
    first = write(lines({"time": T + 2, "value": [1, 2]}, {"time": T, "value": 3}), "a.jsonl")
    second = write(lines({"time": T + 1, "value": [4, 5, 6]}), "b.ndjson")
    assert read(first, second).readings == [("a", T, 3), ("b", T + 1, [4, 5, 6]), ("a", T + 2, [1, 2])]


def test_paths_gzip_bom_and_blank_lines(write):
    text = (
        "\ufeff\r\n" + json.dumps({"tags": {"id": 7}, "timestamp": T * 1000, "f": {"t": 1, "rh": 2}}) + "\r\n"
    )
    result = read(
        write(gzip.compress(text.encode(), mtime=0), "export"), sensor="tags.id", value=["f.t", "f.rh"]
    )
    assert (result.readings, result.rejected) == ([("7/t", T, 1), ("7/rh", T, 2)], [])
    assert "--time timestamp" in result.notes


def test_other_text_formats(write):
    result = read(write([f"air,room=a temp=1.5 {T}000000000"], "a.lp"), format="influx")
    assert result.readings == [("air,room=a/temp", T, 1.5)]


def test_lines_without_a_time_or_with_a_wild_one(write):
    times = [{"time": T}, {}, {"time": T + 4e7}, {"time": NOW + 4e7}, {"time": T + 1}]
    texts = lines(*({"value": [1, 2]} | time for time in times))
    result = read(write(texts, "a.jsonl"))
    assert (result.times, result.faults) == ([T, T + 1], [(2, "bad_time"), (3, "time_jump"), (4, "future")])
    assert {record.original.decode() for record in result.rejected} == set(texts[1:4])
    assert read(write(lines({"value": 1}, {"value": 2}), "b.jsonl")).readings == [
        ("b", NOW, 1),
        ("b", NOW, 2),
    ]


def test_a_counter_as_time(write):
    assert read(write(lines({"n": 3, "value": 1}), "a.jsonl"), time="n", time_step="5s").times == [15]


def test_one_json_array(write):
    documents = [{"time": T + n, "value": n} for n in range(40_000)]
    assert read(write(json.dumps(documents[:3], indent=1), "a.json")).values == [0, 1, 2]
    for indent in (1, None):
        with pytest.raises(DensiflowError, match="not JSON Lines"):
            read(write(json.dumps(documents, indent=indent), "a.json"))


def test_the_default_names_match_in_any_letter_case(write):
    line = '{"Sensor": "a", "TIME": 1700000000, "Value": 2.5, "Group": "pumps"}'
    result = read(write([line], "data.jsonl"))
    assert (result.readings, result.groups) == ([("a", 1_700_000_000, 2.5)], {"a": "pumps"})


def test_no_depth_of_nesting_costs_more_than_its_line(write):
    depths = range(sys.getrecursionlimit() - 150, sys.getrecursionlimit())
    deep = [f'{{"value": 1, "x": {"[" * depth}{"]" * depth}}}' for depth in depths]
    result = read(write(['{"value": 1}', *deep], "a.jsonl"))
    assert len(result.readings) > 1 and {record.reason for record in result.rejected} == {"too_deep"}
