"""The fixed-size records that the rules work on. They are part of the stored format."""

import math
from typing import Any

import numpy as np

from densiflow.models.jit import plain

LEVEL, NOISE, SPREAD, SKEW, FLATNESS = map(plain, range(5))
MEASURES = 5
"""What is measured of each sub-window. `measures` says how."""

OWN = plain(MEASURES)
JUMP, DAY, WEEK = map(plain, range(OWN + MEASURES, OWN + MEASURES + 3))
TESTS = int(WEEK) + 1
"""Test m holds measure m against the peers, and test OWN + m against the sensor's whole past. The last three
hold its level against that of a moment ago, of this hour of the day, and of this hour of the week."""

PEER, DRIFT, SPIKE, LIMIT, STUCK, SILENT = map(plain, range(6))
KINDS = 6
FIRED, RESOLVED, WORSENED, SETTLED, LEFT_ALONE = map(plain, range(5))
"""What can happen to an alert. One that has settled has become the baseline."""

ONE, SOME, MOST = map(plain, range(3))
"""How many of a sub-window's readings a spike takes in: one, four, or all but three."""

LAGS, RECORDS, EPISODES, WEEK_HOURS = 7, 16, 4, 168


def _record(*fields: str | tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype([(field, "<f8") if isinstance(field, str) else field for field in fields], align=True)


OBSERVATION = _record(
    "position",  # where the sub-window starts; in a count window, the time of its last reading
    "time",  # of its last reading, as near as is known
    "level",
    ("others", "<f4", (MEASURES - 1,)),  # the other measures; NaN where there is none
    ("extremes", "<f4", (2, 2)),  # how far one reading, and a stretch, lie above and below the level
    ("last", "<f4"),  # the last reading, from the level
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

BASELINE = _record(
    ("weight", "<f4"),  # of all that was learnt, up to the memory
    ("varied", "<f4"),  # the part of that in which the value changed
    "mean",
    "square",  # the mean square residual
    "lag",  # the mean product of a residual and the last but one
    ("recent", "<f4", (3,)),  # the last three residuals
    ("peaks", "<f4", (2,)),  # the largest that has lasted three sub-windows, above and below
    ("turns", "<f4"),  # the lasting excursions that have ended
    ("pending", "<f4"),  # the same, of the present excursion
    ("cusum", "<f4"),  # signed; 1 raises an alert
)
"""What is usual for one test."""

FIT = _record(
    "mean",
    "variance",
    "own_variance",  # of the member's measure
    "covariance",
    "last",
    "vote",  # the member's last; NaN for none
    ("move", "<f4"),  # its mean absolute change
    ("size", "<f4"),  # the mean absolute residual,
    "size_covariance",  # and how that follows the consensus
)
"""Of the group's consensus on one measure, as one member has seen it."""

ALARM = _record(
    "since",
    "ended",  # when the last one resolved
    ("health", "<f4"),  # the evidence for it, in sub-windows
    ("hold", "<f4"),  # how many times the usual health this one needs
    ("age", "<i4"),
    ("settled", "i1"),  # the sign of the fault's size, if the last one has
    ("test", "u1"),
    ("firing", "?"),
    ("critical", "?"),
)

FAULT = _record(
    "size",  # its residual of late,
    "expected",  # and what was expected meanwhile
    "announced_size",
    "announced_expected",
    "score",  # of late
    "announced_score",
    ("alone", "<i4"),  # sub-windows in a row with no peer
    ("worse", "<i4"),  # sub-windows in a row
)
"""What a `peer` or `drift` alert is about."""

CYCLE = _record(
    "origin",  # of `hours`
    "hour",  # the present one, counted from 1970
    ("seen", "<f8", (2,)),  # the lowest and highest level so far in that
    ("bands", "<f8", (2, 2)),  # those of earlier days, and of earlier weeks; NaN for none
    "least_high",  # the lowest of the highest levels of this hour on earlier days
    ("hours", "<u2", (WEEK_HOURS, 2)),  # bfloat16
    ("episodes", "<f8", (EPISODES, 2)),  # the position and the size of early departures
    ("scheduled", "<i4"),  # for so many more sub-windows, one of those is taken to recur
)

EXTREMES = _record(
    "origin",
    "seen",
    "centre",
    "variance",  # of the readings
    ("shaped", "<f4"),  # sub-windows that had a shape,
    ("readings", "<f4"),  # their mean number of readings,
    "heaviness",  # and how heavy their tails were
    ("records", "<f4", (2, RECORDS)),  # the highest readings of sub-windows, and the lowest, negated
    ("stretches", "<f8", (2, 2, 3)),  # of SOME and MOST, on each side: the record, mean and variance
    ("found", "<f8", (3,)),  # a spike that waits to be told from a lasting change: value, limit and score
    ("waited", "<i4"),
    ("burst", "<i4"),  # sub-windows in a row with one
)

_STORED = (
    "first_position",
    "position",  # its last
    "born",  # where its own baselines began
    "open",  # where its next observation will be, as far as is known
    "silent_since",  # NaN while it reports
    ("newest_total", "<i8"),  # with the next, the `rank` of its newest digest
    ("newest_rank", "<i8"),
    ("newest_news_s", "<f8"),
    ("observed", "<i8"),
    "muted_from",  # in event time
    "muted_until",
    "unmuted_at",  # from this time, or total, on its window holds no muted reading
    # Its runs of equal readings, as seen at the end of each round:
    "longest",  # of those that have ended, slowly forgotten
    "longest_rest",
    ("rests", "<f8", (2,)),  # the low and the high value at which it has come to rest
    "run_value",
    "repeats",  # the share of its other runs that were longer than one
    ("run", "<i8"),
    ("total", "<i8"),
    "low",  # the range of its readings
    "high",
    # Its ways:
    "stride",
    "log_chances",  # of half a year's sub-windows, which is what one side of a residual has
    "count",
    ("rates", "<f8", (2,)),  # readings a second: of late, and usually
    "grain",  # the least distance between two of its values
    "flat_share",
    ("levels", "<f8", (LAGS,)),  # the last few, newest first
    ("opening", "<f8", (2, 2)),  # the range of its first few sub-windows, and that of the next
    ("age", "<i8"),  # sub-windows since it was born
    "voted_at",  # the position of the round of its last votes,
    "voted_until",  # and until when they stand in for new ones
    ("baselines", BASELINE, (TESTS,)),
    ("fits", FIT, (MEASURES,)),
    ("alarms", ALARM, (KINDS,)),
    ("faults", FAULT, (DRIFT + 1,)),
    ("extremes", EXTREMES),
    ("cycle", CYCLE),
    ("prompt", "?"),  # it has readings in most sub-windows, so a gap is most likely a delay
    ("resting", "?"),  # the present run is at a limit of the sensor's range: dry, dark, off or saturated
    ("muted", "?"),  # by the wall clock
)
MEMBER = _record(
    *_STORED,
    "tolerance",
    "sensitivity",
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
    "low": math.inf, "high": -math.inf, "grain": math.inf, "levels": math.nan, "voted_at": -math.inf,
    "voted_until": -math.inf, "born": math.nan, "rests": math.nan, "repeats": 1, "unmuted_at": -math.inf,
}.items():  # fmt: skip
    NEW_MEMBER[_field] = _value

CONSENSUS = _record(
    ("middle", "<f8", (3,)),  # the median vote, between the votes that stand next to it
    ("discord", "<f4"),  # the voters' median distance from it, over their usual distance
    ("scale", "<f4"),  # that usual distance
    ("voters", "<i4"),
    ("flat", "?"),  # most of them did not change
)
ROUND = _record("position", "end", ("measures", CONSENSUS, (MEASURES,)))
"""What a group as a whole did in one sub-window."""

CHECK = _record(
    "value",
    "expected",
    "residual",  # NaN if there is nothing to compare
    "scale",  # the root mean square that the residual should have now,
    "stretch",  # and how many times its usual one that is
    "limit",
    "unit",  # of the cumulative sum
    "consensus",
)
"""One test of one observation."""

VERDICT = _record(
    "time",
    "since",
    "value",
    "expected",
    "score",
    ("row", "<i4"),
    ("kind", "u1"),
    ("change", "u1"),
    ("test", "u1"),
    ("critical", "?"),
)
"""What has happened to an alert, with the numbers for its reason."""
