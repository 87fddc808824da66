"""The fixed-size records that the rules work on. They are part of the stored format."""

import math
from typing import Any

import numpy as np

from densiflow.models.jit import plain

LEVEL, RISE, FALL, NOISE = map(plain, range(4))
MEASURES = 4
"""Of a sub-window: its level, how far its readings reach above and below that, and its noise."""

(
    PAST, PAST_SUM, WEEK, STEP, ROUGHNESS,
    READING, REACH,
    GAP, GAP_RUN, GAP_SUM, PEER_ROUGHNESS,
) = map(plain, range(11))  # fmt: skip
SERIES = 11
"""The lines are those of `drift`, `spike` and `peer`. `series.py` says what each series is."""

UP, DOWN = map(plain, range(2))

PEER, DRIFT, SPIKE, LIMIT, STUCK, SILENT = map(plain, range(6))
KINDS = 6
FIRED, RECOVERED, WORSENED, LASTED, RELEARNT, STEP_ACCEPTED, LEFT_ALONE, NOISE_FORGOTTEN = map(
    plain, range(8)
)
"""What can happen to an alert, besides what an operator does. A spike that has LASTED is a lasting change."""

RECORDS, WEEK_HOURS = 16, 168


def _record(*fields: str | tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype([(field, "<f8") if isinstance(field, str) else field for field in fields], align=True)


OBSERVATION = _record(
    "position",  # where the sub-window starts; in a count window, the time of its last reading
    "time",  # of its last reading, as near as is known
    "level",
    ("measures", "<f4", (MEASURES - 1,)),  # the others; NaN where there is none
    ("count", "<f4"),
    ("grain", "<f4"),
    ("stride", "<f4"),  # seconds since the member's last position
    ("delay", "<f4"),  # seconds from the end of its round to the sub-window of the reading that closed that
    ("next", "<i4"),  # in its queue
    ("flat", "?"),  # the value did not change
    ("votes", "?"),
    ("muted", "?"),
)
"""One member's sub-window, as it waits for its round."""

TAIL = _record(
    ("records", "<f4", (RECORDS,)),  # the highest values of blocks, highest first
    ("limit", "<f4"),  # infinite until there are enough blocks
    ("block", "<f4"),  # the highest value of the present block,
    ("waiting", "<f4"),  # and of the one before
    ("unlearnt", "<f4"),  # the highest gross value of the present departure
)
"""What is known of one side of one series."""
NEW_TAIL = np.array([(0, math.inf, -math.inf, -math.inf, 0)], TAIL)

FIT = _record(
    "weight",  # the sub-windows that were learnt, up to the memory
    "own_mean",
    "own_variance",
    "mean",  # of the consensus
    "variance",
    "covariance",
    "gap",  # the mean absolute residual,
    "gap_covariance",  # and how that follows the consensus
    "vote",  # the member's last; NaN for none
)
"""How one measure of a member follows its group's consensus."""

SUM = _record(
    "daily",  # the level's residual, averaged over about a day,
    "usual",  # and the mean size of that
    ("totals", "<f4", (2,)),
)
"""The cumulative sums of `peer` or `drift`, on either side."""

ALARM = _record(
    "since",
    "ended",  # when the last one resolved
    ("score", "<f4"),  # as it was announced
    ("firing", "?"),
    ("critical", "?"),
)

DEPARTURE = _record(
    "began",
    "shown",  # when it last showed,
    ("unseen_s", "<f4"),  # and how much has been judged since
    "value",  # of the sub-window by which it is held,
    "expected",  # and what was expected then
    ("record", "<f4"),  # the highest of its series then
    ("size", "<f4"),
    ("usual", "<f4"),  # the statistic up to which its series was ordinary then
    ("score", "<f4"),
    ("abnormal", "<i4"),  # sub-windows in which it showed
    ("health", "<i4"),  # sub-windows that count towards recovery
    ("worse", "<i4"),  # sub-windows in a row
    ("series", "u1"),
    ("side", "u1"),
    ("open", "?"),
)
"""What a `peer`, `drift` or `spike` alert is about, from its first rare sub-window to its recovery."""

_STORED = (
    "first_position",
    "position",  # its last
    "open",  # where its next observation will be, as far as is known
    "silent_since",  # NaN while it reports
    ("newest_total", "<i8"),  # with the next two, the place of its newest digest
    ("newest_rank", "<i8"),
    "newest_news_s",
    ("observed", "<i8"),
    "muted_from",  # in event time
    "muted_until",
    "unmuted_at",  # from this time, or total, on its window holds no muted reading
    "voted_at",  # the position of the round of its last votes,
    "voted_until",  # and until when they stand in for new ones
    "compared_at",  # the position at which it last had a peer
    # Its runs of equal readings, as seen at the end of each round:
    "longest",  # of those that have ended, slowly forgotten
    "longest_rest",
    "repeats",  # the share of its other runs that were longer than one
    ("rests", "<f8", (2,)),  # the low and the high value at which it has come to rest
    "run_value",
    ("run", "<i8"),
    ("total", "<i8"),
    "low",  # the range of its readings
    "high",
    # Its ways:
    "stride",
    "count",  # its readings in a sub-window,
    "pace",  # and the same since its pace last changed
    "grain",  # the least distance between two of its values
    ("odd_pace", "<i8"),  # sub-windows in a row with far more or fewer readings
    # Its baseline:
    "born",  # where that began
    ("age", "<i8"),  # in sub-windows
    "mean_level",
    "anchor",  # the mean level from which the records are measured
    "mean_residual",  # the mean size of the level less its mean
    "mean_noise",
    ("weights", "<f4", (2,)),  # of those two
    "last_level",
    "origin",  # of `hours`
    "hour",  # the present one, counted from 1970,
    "hour_level",  # its mean level so far,
    "hour_weight",  # and the sub-windows in that
    ("hours", "<f4", (WEEK_HOURS,)),  # the mean level of each hour of the week; NaN for none
    "earlier_level",  # a normal that it has left; NaN for none
    "earlier_reach",
    "drifted_s",  # time in `drift`, within the memory
    "departures",  # from its own past, within about a week
    ("covered", "<f4"),  # the highest score of a reading since a `drift` or `peer` alert fired
    # Its peers:
    "last_expected",  # the level that they implied in its last sub-window; NaN for none
    "strayings",  # its departures from them, within about a week
    ("fits", FIT, (MEASURES,)),
    # Its series:
    ("tails", TAIL, (SERIES, 2)),
    ("sums", SUM, (DRIFT + 1,)),
    ("blocks", "<f4", (SERIES,)),
    ("recent", "<f4", (SERIES, 2)),  # the last two statistics, of which a run is made
    ("alarms", ALARM, (KINDS,)),
    ("departure", DEPARTURE, (SPIKE + 1,)),
    ("prompt", "?"),  # it has readings in most sub-windows, so a gap is most likely a delay
    ("resting", "?"),  # the present run is at a limit of the sensor's range: dry, dark, off or saturated
    ("muted", "?"),  # by the wall clock
)
MEMBER = _record(
    *_STORED,
    "tolerance",
    "sensitivity",
    "relearn_s",
    "limit_share",
    ("limits", "<f8", (2,)),
    ("group", "<i4"),  # 0 for a sensor that is not judged
    ("queued", "<i4"),  # its observations that wait for their round,
    ("first", "<i4"),  # and where the oldest and the newest of those are
    ("last", "<i4"),
    ("unsaved", "?"),
)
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

CONSENSUS = _record(
    ("middle", "<f8", (2,)),  # the two middle votes, which are one if the number of votes is odd
    ("voters", "<i8"),
)
ROUND = _record("position", "end", ("consensus", CONSENSUS, (MEASURES,)))
"""What a group as a whole did in one sub-window."""

COMPARISON = _record(
    "consensus",
    "expected",
    "residual",  # NaN if the member has no peer
    "usual",  # the size that the residual usually has at this consensus,
    "scale",  # and that with the doubt of the fit
    ("follows", "?"),
)
"""One measure of one observation, against the peers."""

CHECK = _record(
    "value",
    "expected",
    "residual",  # positive towards the side; NaN if there is nothing to compare
    "scale",  # the residual that makes a statistic of 1
    "statistic",
    "score",  # the statistic over its limit; 0 if the residual is within the tolerance
    ("explained", "?"),
)
"""One side of one series, for one observation."""

VERDICT = _record(
    "time",
    "since",
    "value",
    "expected",
    "score",
    ("row", "<i4"),
    ("kind", "u1"),
    ("change", "u1"),
    ("series", "u1"),
    ("critical", "?"),
)
"""What has happened to an alert, with the numbers for its reason."""
