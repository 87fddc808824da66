from hypothesis import given
from hypothesis import strategies as st

from densiflow.formats.codecs.batch import Payloads
from densiflow.formats.codecs.spans import distinct

spans = st.lists(st.sampled_from(b"a\0\n"), max_size=3).map(bytes)


@given(st.lists(spans, max_size=60))
def test_each_distinct_span_is_made_once_in_order_of_first_appearance(values):
    payloads = Payloads(values)
    column = distinct(payloads, *payloads.spans)
    assert column.tolist() == values
    assert column.base.tolist() == list(dict.fromkeys(values))
