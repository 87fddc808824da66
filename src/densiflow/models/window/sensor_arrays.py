"""Sensors as rows of arrays, so that compiled code can serve thousands in one call.

A sensor is a fixed-size head, and a block of `segments` of varying length.
"""

import math
from collections.abc import Iterable
from typing import Annotated, get_args

import numpy as np
from numpy.typing import NDArray

from densiflow.models.arrays import Bytes, Floats, Ints, Records, grown
from densiflow.models.ragged import Ragged, get_row, new_ragged, put_row
from densiflow.models.rules import Profile, Shape, Weight
from densiflow.models.structured import Float32, Int16, Int32, Record, UInt8, dtype_of

KEPT, REACH = 8, 1024
"""Whole windows that a sensor keeps for late readings at most, and how far back it knows the empty ones."""
RECENT, STRAGGLERS = 100, 4
"""Readings whose fingerprints a sensor keeps: those that came in order, and others."""
AUTO, BY_TIME = map(get_args(Weight).index, ("auto", "time"))
"""A profile's `weight`. By readings is 0."""
EVERYTHING, NOTHING = -(2**62), 2**62
"""For `changed_from`."""


class StoredHead(Record):
    """What a checkpoint keeps of a sensor, besides its block."""

    earlier: int  # readings of before the window started afresh, and a counter's with no rate
    began: int  # index of the sub-window in which the window last started afresh
    before_gap: float  # readings that it held before that
    arrival_gap_s: float  # as gap_s, by the stage's clock
    watched_s: float  # how long the stage has listened to the sensor, up to its last reading
    total: int
    open: int  # index of the open sub-window
    newest: float  # time of the newest reading
    last: float  # the last value to arrive
    run: int  # how many in a row were equal to it
    steps: float  # distances between consecutive readings since the open sub-window began, summed
    gap_s: float  # longest wait between readings by their own times, slowly forgotten
    heard_s: float  # the stage's clock at the last reading
    size: int  # words of the block in use
    open_at: int  # where the open sub-window's segment starts
    reported_to: int  # the alerts have had the evidence of the sub-windows before this one
    origin: int  # of the last reading
    stale: UInt8
    # For `holds`.
    holding: float  # the value of the newest reading
    held_to: float  # how far values have been weighed by time, in sub-windows
    has_holds: UInt8
    by_time: UInt8  # the holds are what is published
    # For `on_change`.
    on_change: UInt8
    deadband_evidence: float
    rest_evidence: float
    breaks: float
    heartbeats: float
    last_gap_s: float
    last_step: float
    least_step: float
    mean_step: float
    break_s: float  # time of the last break in the rhythm
    # For `history`.
    kept_count: Int16
    kept: Annotated[Ints, "<i8", (KEPT,)]
    kept_newest: Annotated[Floats, "<f8", (KEPT,)]  # time of the newest reading in each of those windows
    kept_uploaded: Annotated[Bytes, "u1", (KEPT,)]  # only late readings are in it
    filled: Annotated[Bytes, "u1", (REACH // 8,)]  # a bit for each window with a reading, modulo REACH
    irregular_until: int  # a window's number
    late_window: int  # that of the last late reading
    amended: UInt8  # that window has had a reading since its history record
    # For `duplicates`.
    seen_s: float  # the latest time
    unique: Int16  # times in a row; below 0 after a tie
    next: UInt8  # places in `recent`
    straggler: UInt8
    recent: Annotated[NDArray[np.uint32], "<u4", (STRAGGLERS + RECENT,)]
    # For `counters`. Zeros at the end are not stored.
    meter: float
    metered_s: float
    fell_from: float
    peak_rate: Float32
    metered: UInt8
    leapt: UInt8
    rises: Int16
    news_s: float  # time of the last news that came in place of a reading; 0 for none


class Head(StoredHead):
    # Every tick reads these of every sensor, so they stand together.
    patience_s: float  # the silence after which the sensor is stale
    silent_from_s: float  # heard_s, moved on by the time that the stage was not listening
    due_s: float  # when unpublished readings must be published
    check_s: float  # when they may next be compared with the published density
    taken: UInt8  # 0 in a free row
    heard: UInt8  # since the last tick
    unpublished: UInt8
    unchecked: UInt8  # has readings that were not compared with the published density
    unrecorded: UInt8  # an amended window has not been published
    unsaved: UInt8
    closing: UInt8  # in a copy that waits to be published: it ends a round
    interim: UInt8  # in such a copy: it ends only a sub-window, and is for the alerts alone
    whole: Int16  # in a copy for history: how many windows, up to this one, it stands for
    round: float  # in one that ends a round: the number of the next
    row: Int32
    profile: Int32
    changed_from: int  # the oldest sub-window that has changed since the last digest
    closed_by: int  # in a copy that ends a round: the sub-window of the next reading
    has_held: UInt8  # readings wait for a decision on their times


HEAD = dtype_of(Head)
STORED_HEAD_BYTES = dtype_of(StoredHead).itemsize


class ProfileRow(Record):
    """A Profile as compiled code reads it."""

    size: float
    ring: int  # sub-windows
    period: float  # 0 for none
    rounds: float  # there are `rounds` rounds in `per` seconds or readings
    per: float
    silence_s: float  # NaN to learn it
    low: float  # the limits; an open end is infinite
    high: float
    weight: UInt8
    counter: bool
    unique: bool  # duplicates are rejected
    interim: bool  # the alerts hear of sub-windows that end within a round
    history: bool
    timed: bool
    single: bool


PROFILE = dtype_of(ProfileRow, align=True)

NEW_HEAD = np.zeros(1, HEAD)
for _field, _value in {
    "taken": 1, "newest": -math.inf, "break_s": -math.inf, "seen_s": -math.inf,
    "due_s": -math.inf, "silent_from_s": math.nan,
    "changed_from": EVERYTHING, "reported_to": EVERYTHING, "irregular_until": EVERYTHING,
}.items():  # fmt: skip
    NEW_HEAD[_field] = _value
_EMPTY = np.empty(0)


def ring_of(shape: Shape) -> int:
    """A count window has no more sub-windows than readings."""
    return shape.sub_windows if shape.timed else min(shape.sub_windows, int(shape.size))


def profile_records(profiles: Iterable[Profile], *, history: bool = False) -> Records:
    rows = []
    for profile in profiles:
        shape, ring = profile.shape, ring_of(profile.shape)
        rounds, per = (1, profile.every) if profile.every else (ring, shape.size)
        silence_s, single = profile.silence_s or math.nan, shape.estimator == "single"
        limits = profile.limits or (-math.inf, math.inf)
        weight = get_args(Weight).index(profile.weight) if shape.timed and not single else 0
        unique, interim = profile.duplicates == "reject", profile.alerts and profile.cadence != shape.step
        flags = weight, profile.counter, unique, interim, history, shape.timed, single
        rows.append((shape.size, ring, shape.period or 0, rounds, per, silence_s, *limits, *flags))
    return np.array(rows, PROFILE)


class SensorArrays:
    """The arrays are replaced as they grow, so no view of one may be kept while a row is added."""

    def __init__(self, profiles: Records) -> None:
        self.profiles = profiles
        self.heads: Records = np.zeros(0, HEAD)
        self.blocks: Ragged[Floats] = new_ragged(_EMPTY)
        self.rows = 0
        """How many have ever been taken."""
        self._free: list[int] = []

    def take(self, profile: int) -> int:
        """A row for a sensor with no readings."""
        row = self._free.pop() if self._free else self.rows
        if row == self.rows:
            self.rows += 1
            self.heads = grown(self.heads, self.rows)
        self.clear(row, profile)
        return row

    def clear(self, row: int, profile: int) -> None:
        self.heads[row] = NEW_HEAD[0]
        head = self.heads[row]
        head["row"], head["profile"] = row, profile
        put_row(self.blocks, row, _EMPTY)

    def release(self, row: int) -> None:
        self.clear(row, 0)
        self.heads[row]["taken"] = 0
        self._free.append(row)

    def block(self, row: int) -> Floats:
        return get_row(self.blocks, row)[: self.heads[row]["size"]]

    def stored(self, row: int) -> tuple[bytes, bytes]:
        """The head, without the zeros at its end, and the block."""
        return self.heads[row].tobytes()[:STORED_HEAD_BYTES].rstrip(b"\0"), self.block(row).tobytes()

    def put_stored(self, row: int, head: bytes, block: bytes) -> None:
        """Raises ValueError if they do not fit."""
        self.heads[row : row + 1].view(np.uint8).data[:STORED_HEAD_BYTES] = head.ljust(
            STORED_HEAD_BYTES, b"\0"
        )
        words = np.frombuffer(bytearray(block))
        if len(words) != self.heads[row]["size"]:
            raise ValueError("wrong length")
        put_row(self.blocks, row, words)

    def copy_from(self, other: "SensorArrays", row: int) -> None:
        """Make row 0 a copy of a row of other arrays."""
        self.heads[0] = other.heads[row]
        put_row(self.blocks, 0, other.block(row))
