"""Unread records of the internal topics, and the journal. One of another format is returned as it is."""

from itertools import pairwise

import msgspec
import numpy as np

from densiflow.errors import UnreadableRecordError
from densiflow.models.arrays import by_byte
from densiflow.models.migrations import layout_2, peers_1
from densiflow.models.readings import Origin
from densiflow.models.records import RejectedRecord
from densiflow.models.rules import Profile, Rules
from densiflow.models.stages import route
from densiflow.models.window import digest

_DESIGN_2 = 5


class _Pack(msgspec.Struct, array_like=True, gc=False):
    """Format 1 had its rows one after another. Format 2 had its streams end to end, with their sizes."""

    origin: Origin
    streams: bytes | list[bytes] = b""
    rows: bytes = b""
    values: bytes = b""
    rejected: list[tuple[int, RejectedRecord]] = []
    epoch: int = route.NO_EPOCH
    stream_sizes: bytes = b""


def upgrade_pack(record: bytes) -> bytes:
    """Its readings wait for no watermark, since no router will release them."""
    if record[:1] not in (b"\1", b"\2"):
        return record
    try:
        old = msgspec.msgpack.decode(memoryview(record)[1:], type=_Pack)
        if isinstance(old.streams, list):
            streams, rows = old.streams, by_byte(np.frombuffer(old.rows, route.ROW))
        else:
            ends = np.frombuffer(old.stream_sizes, "<u4").cumsum().tolist()
            streams, rows = [old.streams[start:end] for start, end in pairwise([0, *ends])], old.rows
    except (ValueError, RecursionError) as error:
        raise UnreadableRecordError(f"it is no pack of readings: {error}") from None
    return route.encode_record(
        route.Pack(old.origin, streams, rows, old.values, old.rejected, old.epoch, True)
    )


def upgrade_digests(record: bytes, rules: Rules) -> bytes:
    data = memoryview(record)[1:]
    try:
        if record[:1] == b"\1":
            return peers_1.migrate_digest(data, rules).encode()
        if record[:1] == b"\2":
            kind = tuple[list[str], list[str], list[Profile], bytes, bytes, bytes, bytes]
            return digest.Stored(*msgspec.msgpack.decode(data, type=kind), layout_2.DESCRIPTION).encode()
    except (ValueError, RecursionError) as error:
        raise UnreadableRecordError(f"it is no digest: {error}") from None
    return record


def upgrade_decision(decision: bytes) -> bytes:
    """Of the journal of the peer groups. In format 2 a group's design had its cadence as the fourth part."""
    orders, decided = msgspec.msgpack.decode(decision)
    held, clocks = decided[1][:2] if decided and decided[1] else ((), ())
    designs = [design for _, design in (*held, *(key for key, _ in clocks)) if len(design) == _DESIGN_2]
    for design in designs:
        del design[3]
    return msgspec.msgpack.encode((orders, decided)) if designs else decision
