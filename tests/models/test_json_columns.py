import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densiflow.models.encoded import Encoded, time_column
from densiflow.models.json_columns import Lists, json_rows
from densiflow.models.records import GroupRecord, time_text, utc

numbers = st.floats(allow_nan=False, allow_infinity=False)
items = st.fixed_dictionaries({"name": st.text(), "values": st.lists(numbers, max_size=3)})
rows = st.fixed_dictionaries(
    {
        "count": st.integers(-(2**63), 2**63 - 1),
        "maybe": st.none() | numbers,
        "pair": st.tuples(st.booleans(), st.none() | st.dictionaries(st.text(), st.text(), max_size=2)).map(
            list
        ),
        "items": st.lists(items, max_size=3),
    }
)


def lists_of(cells, column):
    return Lists(np.array(list(map(len, cells)), int), column([item for cell in cells for item in cell]))


def items_column(items):
    return {
        "name": [one["name"] for one in items],
        "values": lists_of([one["values"] for one in items], np.array),
    }


@given(st.lists(rows, max_size=4))
def test_the_lines_read_back_as_the_rows(rows):
    columns = {
        "count": np.array([row["count"] for row in rows], np.int64),
        "maybe": np.array([math.nan if row["maybe"] is None else row["maybe"] for row in rows]),
        "pair": (np.array([row["pair"][0] for row in rows]), [row["pair"][1] for row in rows]),
        "items": lists_of([row["items"] for row in rows], items_column),
    }
    texts = json_rows(columns)
    assert list(map(json.loads, texts)) == rows
    assert b"\n" not in b"".join(texts)


@given(st.floats(-62_135_596_800, 1e11))
def test_a_time_is_written_as_a_single_record_has_it(seconds):
    assert json_rows(time_column(np.array([seconds]))) == [f'"{time_text(utc(seconds))}"'.encode()]


@pytest.mark.parametrize("column", [np.zeros(3), Lists(np.array([1]), [0])])
def test_a_column_of_another_length_is_refused(column):
    with pytest.raises(ValueError, match=r"longer|shorter"):
        json_rows({"a": np.zeros(2), "b": column})


def test_a_column_for_a_field_that_the_record_lacks_is_refused():
    with pytest.raises(TypeError, match="GroupRecord has no field skew"):
        Encoded.of(GroupRecord, [], [], np.empty(0), skew=[])
