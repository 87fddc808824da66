"""The offset guard on a source that loses its tail, and gives the same offsets to new messages."""

import msgspec
import numpy as np

from densiflow.models.readings import Decoded, Origin, Readings, Stream
from densiflow.models.records import RejectedRecord
from densiflow.models.stages.route import NO_EPOCH, OffsetGuard, Router, read_record

ORIGIN = Origin("in", 0, "id")


def admitted(guard, offsets, epoch):
    """Every message gives a reading and a rejection. Returns the offsets that were not taken for repeats."""
    at = np.array(offsets, np.int64)
    readings = Readings([Stream("a", "g")], at * 0, at * 1.0, at, at * 1.0)
    rejected = [RejectedRecord(reason="malformed", detail="", offset=offset) for offset in offsets]
    packs = [
        guard.admit(read_record(pack))
        for _, pack in Router(1).route(ORIGIN, Decoded(readings, rejected), epoch)
    ]
    counted = [offset for pack in packs for offset in pack.readings.offset.tolist()]
    assert counted == [record.offset for pack in packs for record in pack.rejected]
    return counted


def test_offsets_that_come_again_under_a_later_leader_count_once():
    guard = OffsetGuard()
    assert admitted(guard, range(10), epoch=1) == list(range(10))
    assert admitted(guard, [4, 5], epoch=2) == [4, 5]
    guard = OffsetGuard(guard.encode())
    assert admitted(guard, range(10), epoch=1) == []
    assert admitted(guard, [4, 5, 6], epoch=2) == [6]


def test_state_and_packs_without_epochs_are_judged_by_offset():
    guard = OffsetGuard(msgspec.msgpack.encode([(ORIGIN, 5 << 20, 5 << 20)]))
    assert admitted(guard, [2, 3], epoch=1) == []
    assert admitted(guard, [4, 5, 6], epoch=2) == [6]
    assert admitted(guard, [6, 7], epoch=NO_EPOCH) == [7]
