"""The fixed-size records that the rules work on. They are part of the stored format."""

import math
from typing import Annotated

import numpy as np

from densiflow.models.arrays import Floats, Floats32
from densiflow.models.jit import plain
from densiflow.models.structured import Float32, Grid, Int32, Record, Rows, UInt8, dtype_of

MEASURES = 4
LEVEL, RISE, FALL, NOISE = map(plain, range(MEASURES))
"""Of a sub-window: its level, how far its readings reach above and below that, and its noise."""

SERIES = 11
(
    PAST, PAST_SUM, WEEK, STEP, ROUGHNESS,
    READING, REACH,
    GAP, GAP_RUN, GAP_SUM, PEER_ROUGHNESS,
) = map(plain, range(SERIES))  # fmt: skip
"""The lines are those of `drift`, `spike` and `peer`. `series.py` says what each series is.

The first name of a line also stands for where its kind begins, as in `range(GAP)`, so a new series goes at
the end of its line. Stored members hold these numbers, and arrays with a row for each.
"""
OF_LEVEL = PAST, PAST_SUM, WEEK, STEP, GAP, GAP_RUN, GAP_SUM
OF_NOISE = ROUGHNESS, PEER_ROUGHNESS
OF_READING = READING, REACH
"""What the series measure. Those of noise hold square roots, and are forgotten when a sensor changes pace."""

UP, DOWN = map(plain, range(2))

KINDS = 6
PEER, DRIFT, SPIKE, LIMIT, STUCK, SILENT = map(plain, range(KINDS))
FIRED, RECOVERED, WORSENED, LASTED, RELEARNT, STEP_ACCEPTED, LEFT_ALONE, NOISE_FORGOTTEN = map(
    plain, range(8)
)
"""What can happen to an alert, besides what an operator does. A spike that has LASTED is a lasting change."""

RECORDS, WEEK_HOURS = 16, 168


class Observation(Record):
    """One member's sub-window, as it waits for its round."""

    position: float  # where the sub-window starts; in a count window, the time of its last reading
    time: float  # of its last reading, as near as is known
    level: float
    measures: Annotated[Floats32, "<f4", (MEASURES - 1,)]  # the others; NaN where there is none
    count: Float32
    grain: Float32
    stride: Float32  # seconds since the member's last position
    delay: Float32  # seconds from the end of its round to the sub-window of the reading that closed that
    next: Int32  # in its queue
    flat: bool  # the value did not change
    votes: bool
    muted: bool


OBSERVATION = dtype_of(Observation, align=True)


class Tail(Record):
    """What is known of one side of one series."""

    records: Annotated[Floats32, "<f4", (RECORDS,)]  # the highest values of blocks, highest first
    limit: Float32  # infinite until there are enough blocks
    block: Float32  # the highest value of the present block,
    waiting: Float32  # and of the one before
    unlearnt: Float32  # the highest gross value of the present departure


TAIL = dtype_of(Tail, align=True)
NEW_TAIL = np.array([(0, math.inf, -math.inf, -math.inf, 0)], TAIL)


class Fit(Record):
    """How one measure of a member follows its group's consensus."""

    weight: float  # the sub-windows that were learnt, up to the memory
    own_mean: float
    own_variance: float
    mean: float  # of the consensus
    variance: float
    covariance: float
    gap: float  # the mean absolute residual,
    gap_covariance: float  # and how that follows the consensus
    vote: float  # the member's last; NaN for none


FIT = dtype_of(Fit, align=True)


class Sum(Record):
    """The cumulative sums of `peer` or `drift`, on either side."""

    daily: float  # the level's residual, averaged over about a day,
    usual: float  # and the mean size of that
    totals: Annotated[Floats32, "<f4", (2,)]


SUM = dtype_of(Sum, align=True)


class Alarm(Record):
    since: float
    ended: float  # when the last one resolved
    score: Float32  # as it was announced
    firing: bool
    critical: bool


ALARM = dtype_of(Alarm, align=True)


class Departure(Record):
    """What a `peer`, `drift` or `spike` alert is about, from its first rare sub-window to its recovery."""

    began: float
    shown: float  # when it last showed,
    unseen_s: Float32  # and how much has been judged since
    value: float  # of the sub-window by which it is held,
    expected: float  # and what was expected then
    record: Float32  # the highest of its series then
    size: Float32
    usual: Float32  # the statistic up to which its series was ordinary then
    score: Float32
    abnormal: Int32  # sub-windows in which it showed
    health: Int32  # sub-windows that count towards recovery
    worse: Int32  # sub-windows in a row
    series: UInt8
    side: UInt8
    open: bool


DEPARTURE = dtype_of(Departure, align=True)


class StoredMember(Record):
    """What a checkpoint keeps of a sensor that the alerts judge.

    A field starts at 0 unless NEW_MEMBER says otherwise. One that is learnt belongs from `stride` to just
    before `alarms`, the part that `seeds.inherit` copies, and `restart` in `baseline.py` or `peer.py` must
    make it start afresh.
    """

    first_position: float
    position: float  # its last
    open: float  # where its next observation will be, as far as is known
    silent_since: float  # NaN while it reports
    newest_total: int  # with the next two, the place of its newest digest
    newest_rank: int
    newest_news_s: float
    observed: int
    muted_from: float  # in event time
    muted_until: float
    unmuted_at: float  # from this time, or total, on its window holds no muted reading
    voted_at: float  # the position of the round of its last votes,
    voted_until: float  # and until when they stand in for new ones
    compared_at: float  # the position at which it last had a peer
    # Its runs of equal readings, as seen at the end of each round:
    longest: float  # of those that have ended, slowly forgotten
    longest_rest: float
    repeats: float  # the share of its other runs that were longer than one
    rests: Annotated[Floats, "<f8", (2,)]  # the low and the high value at which it has come to rest
    run_value: float
    run: int
    total: int
    low: float  # the range of its readings
    high: float
    # Its ways:
    stride: float
    count: float  # its readings in a sub-window,
    pace: float  # and the same since its pace last changed
    grain: float  # the least distance between two of its values
    odd_pace: int  # sub-windows in a row with far more or fewer readings
    # Its baseline:
    born: float  # where that began
    age: int  # in sub-windows
    reviewed: bool  # its first readings are known to be good, or have since been judged
    mean_level: float
    anchor: float  # the mean level from which the records are measured
    mean_residual: float  # the mean size of the level less its mean
    mean_noise: float
    level_weight: Float32  # the sub-windows that the mean level has learnt,
    noise_weight: Float32  # and the mean noise
    last_level: float
    origin: float  # of `hours`
    hour: float  # the present one, counted from 1970,
    hour_level: float  # its mean level so far,
    hour_weight: float  # and the sub-windows in that
    hours: Annotated[Floats32, "<f4", (WEEK_HOURS,)]  # the mean level of each hour of the week; NaN for none
    earlier_level: float  # a normal that it has left; NaN for none
    earlier_reach: float
    drifted_s: float  # time in `drift`, within the memory
    departures: float  # from its own past, within about a week
    covered: Float32  # the highest score of a reading since a `drift` or `peer` alert fired
    # Its peers:
    last_expected: float  # the level that they implied in its last sub-window; NaN for none
    strayings: float  # its departures from them, within about a week
    fits: Annotated[Rows[Fit], FIT, (MEASURES,)]
    # Its series:
    tails: Annotated[Grid[Tail], TAIL, (SERIES, 2)]
    sums: Annotated[Rows[Sum], SUM, (DRIFT + 1,)]
    blocks: Annotated[Floats32, "<f4", (SERIES,)]
    recent: Annotated[Floats32, "<f4", (SERIES, 2)]  # the last two statistics, of which a run is made
    alarms: Annotated[Rows[Alarm], ALARM, (KINDS,)]
    departure: Annotated[Rows[Departure], DEPARTURE, (SPIKE + 1,)]
    prompt: bool  # it has readings in most sub-windows, so a gap is most likely a delay
    resting: bool  # the present run is at a limit of the sensor's range: dry, dark, off or saturated
    muted: bool  # by the wall clock


class Member(StoredMember):
    """The fields from `tolerance` on are not stored."""

    tolerance: float
    sensitivity: float
    relearn_s: float
    limit_share: float
    limits: Annotated[Floats, "<f8", (2,)]
    group: Int32  # 0 for a sensor that is not judged
    queued: Int32  # its observations that wait for their round,
    first: Int32  # and where the oldest and the newest of those are
    last: Int32
    unsaved: bool


MEMBER = dtype_of(Member, align=True)
STORED_MEMBER_BYTES: int = MEMBER.fields["tolerance"][1]  # type: ignore[index]

NEW_MEMBER = np.zeros(1, MEMBER)
for _field, _value in {
    "position": -math.inf, "open": -math.inf, "silent_since": math.nan, "newest_total": -1, "longest": 1,
    "low": math.inf, "high": -math.inf, "grain": math.inf, "voted_at": -math.inf, "voted_until": -math.inf,
    "born": math.nan, "rests": math.nan, "unmuted_at": -math.inf, "last_level": math.nan, "hours": math.nan,
    "earlier_level": math.nan, "last_expected": math.nan, "repeats": 1, "tails": NEW_TAIL[0],
}.items():  # fmt: skip
    NEW_MEMBER[_field] = _value
NEW_MEMBER["alarms"]["ended"] = -math.inf


class Group(Record):
    """The members that are judged together. The fields from `step` on are not stored."""

    usual_delay: float
    voted_at: float  # the position of the last round that had votes
    step: float  # a sub-window in seconds; 0 for count windows
    size: float
    period: float
    queued: int
    longest: int  # no queue is longer
    changed: bool  # since it was last judged
    joined: bool  # a member has brought its first observation
    unsaved: bool


GROUP = dtype_of(Group, align=True)
STORED_GROUP_BYTES: int = GROUP.fields["step"][1]  # type: ignore[index]


class Consensus(Record):
    middle: Annotated[Floats, "<f8", (2,)]  # the two middle votes; equal if the number of votes is odd
    voters: int


CONSENSUS = dtype_of(Consensus, align=True)


class Round(Record):
    """What a group as a whole did in one sub-window."""

    position: float
    end: float
    consensus: Annotated[Rows[Consensus], CONSENSUS, (MEASURES,)]


ROUND = dtype_of(Round, align=True)


class Comparison(Record):
    """One measure of one observation, against the peers."""

    consensus: float
    expected: float
    residual: float  # NaN if the member has no peer
    usual: float  # the size that the residual usually has at this consensus,
    scale: float  # and that with the doubt of the fit
    follows: bool


COMPARISON = dtype_of(Comparison, align=True)


class Check(Record):
    """One side of one series, for one observation."""

    value: float
    expected: float
    residual: float  # positive towards the side; NaN if there is nothing to compare
    scale: float  # the residual that makes a statistic of 1
    statistic: float
    score: float  # the statistic over its limit; 0 if the residual is within the tolerance
    explained: bool  # the peers have moved with it, so it opens no departure


CHECK = dtype_of(Check, align=True)


class Verdict(Record):
    """What has happened to an alert, with the numbers for its reason."""

    time: float
    since: float
    value: float
    expected: float
    score: float
    usual_run: float
    """For `stuck`. By the time that a verdict is put in words, its member has seen the rest of the batch."""
    row: Int32
    kind: UInt8
    change: UInt8
    series: UInt8
    critical: bool


VERDICT = dtype_of(Verdict, align=True)
