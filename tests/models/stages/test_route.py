"""Packs and the offset guard, with no broker."""

import numpy as np
import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given
from hypothesis import strategies as st

from densiflow.errors import IncompatibleStateError
from densiflow.models.readings import Decoded, Origin, Readings, Stream
from densiflow.models.records import RejectedRecord
from densiflow.models.stages.route import PACK_BYTES, OffsetGuard, Router, read_record

ORIGIN = Origin("in", 1, "id")
STREAMS = [Stream(f"s{i}", "g") for i in range(5)]

# A message is a list of (stream, number of samples); no samples stands for a rejection.
messages = st.lists(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=4), min_size=1, max_size=30
)


def home(sensor):
    return (murmur2(sensor.encode()) & 0x7FFFFFFF) % 3


def decode(log, start, stop, streams=STREAMS):
    items = [
        (offset, place, *item) for offset in range(start, stop) for place, item in enumerate(log[offset])
    ]
    good = [item for item in items if item[3]]
    offset, place, stream, samples = np.array(good, np.int64).reshape(-1, 4).T.copy()
    value = np.array([o * 100.0 + p * 10 + sample for o, p, _, count in good for sample in range(count)])
    rejected = [
        RejectedRecord(reason="bad", detail=str(p), offset=o) for o, p, _, count in items if not count
    ]
    return Decoded(Readings(streams, stream, offset + place / 10, offset, value, samples), rejected)


def rows(readings):
    samples = np.ones(len(readings), int) if readings.samples is None else readings.samples
    values = np.split(readings.value, np.cumsum(samples))
    columns = zip(readings.stream, readings.time, readings.offset, values, strict=False)
    return [
        (readings.streams[stream].sensor, time, offset, value.tolist())
        for stream, time, offset, value in columns
    ]


@given(messages, st.randoms(use_true_random=False))
def test_whatever_is_sent_again_and_however_it_is_batched_everything_is_admitted_once(log, generator):
    guards = [OffsetGuard() for _ in range(3)]
    admitted, rejected = [[], [], []], []
    reached = 0
    while reached < len(log):
        start = generator.randint(0, reached)
        stop = generator.randint(start + 1, len(log))
        reached = max(reached, stop)
        for partition, pack in Router(3).route(ORIGIN, decode(log, start, stop)):
            guards[partition] = OffsetGuard(guards[partition].encode())
            new = guards[partition].admit(read_record(pack))
            admitted[partition] += rows(new.readings)
            rejected += new.rejected
    whole = decode(log, 0, len(log))
    assert admitted == [[row for row in rows(whole.readings) if home(row[0]) == p] for p in range(3)]
    assert rejected == whole.rejected


def test_one_huge_message_is_split_into_packs_and_loses_nothing():
    streams = [Stream(f"{i:0>256}", "g" * 256) for i in range(9000)]
    decoded = decode([[(i, 1) for i in range(9000)]], 0, 1, streams)
    packs = [pack for _, pack in Router(1).route(ORIGIN, decoded)]
    guard = OffsetGuard()
    assert max(map(len, packs)) <= PACK_BYTES
    assert [row for pack in packs + packs for row in rows(guard.admit(read_record(pack)).readings)] == rows(
        decoded.readings
    )


def test_a_topic_made_again_is_a_new_origin():
    guard, decoded = OffsetGuard(), decode([[(0, 1)]], 0, 1)
    origins = [ORIGIN, ORIGIN, Origin("in", 1, "another id")]
    admitted = [
        guard.admit(read_record(pack)) for origin in origins for _, pack in Router(3).route(origin, decoded)
    ]
    assert [(len(new.readings), new.repeats) for new in admitted] == [(1, 0), (0, 1), (1, 0)]


def test_a_pack_of_a_later_format_is_refused():
    with pytest.raises(IncompatibleStateError, match="later format"):
        read_record(b"\0densiflow 4")
