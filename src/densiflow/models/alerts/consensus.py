"""What a group did in one sub-window: for each measure, the median of its members' votes.

A median sides with the majority. But where half of the voters have left their own past, and the median would
accuse the others, it is the majority that has failed, and the others alone are heard.
"""

import math
from typing import NamedTuple

from densiflow.models.alerts import baseline, peer
from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.measures import measure_of
from densiflow.models.alerts.state import (
    DOWN,
    DRIFT,
    GAP_RUN,
    LEVEL,
    MEASURES,
    PAST,
    PEER,
    STEP,
    UP,
    WEEK,
    Comparison,
    Consensus,
    Member,
    Observation,
    Round,
)
from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import jit, plain
from densiflow.models.structured import Rows
from densiflow.models.window.evidence import offset_of

QUORUM = 3
"""With fewer new votes, those of slower members' last readings count too."""


class Poll(NamedTuple):
    """A round's voters."""

    members: Rows[Member]
    queue: Rows[Observation]
    rows: Ints
    places: Ints
    """Of their observations in the queue; negative for a vote of an earlier round."""
    votes: Floats
    """Room to work in."""


@jit
def median(values: Floats) -> float:
    """The lower one, by Hoare's selection. The smaller values end up before it, and the larger after."""
    low, high, rank = 0, len(values) - 1, (len(values) - 1) // 2
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = i if j < rank else low, j if rank < i else high
    return float(values[rank])


@jit
def _set_middle(votes: Floats, period: float, consensus: Consensus) -> None:
    """Angles are taken on the turn of their circular mean."""
    if period:
        east = north = 0.0
        for vote in votes:
            east, north = (
                east + math.cos(math.tau * vote / period),
                north + math.sin(math.tau * vote / period),
            )
        centre = math.atan2(north, east) / math.tau * period
        for i in range(len(votes)):
            votes[i] = centre + offset_of(votes[i], centre, period)
    consensus.voters, lower = len(votes), median(votes)
    upper = lower if len(votes) % 2 else math.inf
    for i in range(len(votes) // 2, len(votes)):
        upper = min(upper, votes[i])
    consensus.middle[0], consensus.middle[1] = lower, upper


@jit
def _cast(poll: Poll, heard: int, measure: int, period: float, stand_ins: int, constants: Constants) -> int:
    """Members that know their offsets vote. The others do only to start a group, or they would shift it.

    Those that have left their peers vote only if all have, or none could ever recover.
    """
    members, rows, places, votes = poll.members, poll.rows[:heard], poll.places, poll.votes
    calibrated = sound = stand_ins
    for row in rows:
        calibrated += members[row].fits[measure].weight > 0
        sound += members[row].fits[measure].weight > 0 and not members[row].departure[PEER].open
    count = 0
    for i in range(len(rows)):
        fit = members[rows[i]].fits[measure]
        if places[i] >= 0:
            barred = (sound and members[rows[i]].departure[PEER].open) or (calibrated and not fit.weight)
            value = measure_of(poll.queue[places[i]], measure)
            fit.vote = math.nan if barred else peer.vote(fit, value, period, constants)
        votes[count] = fit.vote
        count += not math.isnan(fit.vote)
    return count


@jit
def _has_left_its_past(member: Member, observation: Observation, period: float) -> bool:
    level = baseline.level_of(member, observation, period)
    hourly = baseline.at_this_hour(member, observation.position, level)
    left = member.departure[DRIFT].open
    for series, expected in ((PAST, member.mean_level), (WEEK, hourly), (STEP, member.last_level)):
        left |= abs(level - expected) > member.tails[series, UP if level > expected else DOWN].limit
    return bool(left)


@jit
def _witnesses(
    poll: Poll, period: float, consensus: Consensus, constants: Constants, found: Comparison
) -> int:
    """If the majority has failed, put the other voters first and count them. Else 0."""
    members, queue, rows, places, _ = poll
    moved = voters = accused = 0
    for i in range(len(rows)):
        member = members[rows[i]]
        if places[i] >= 0 and not math.isnan(member.fits[LEVEL].vote):
            moved, voters = moved + _has_left_its_past(member, queue[places[i]], period), voters + 1
    if not voters > moved >= voters / 2:
        return 0
    calm = 0
    for i in range(len(rows)):
        member, vote = members[rows[i]], members[rows[i]].fits[LEVEL].vote
        if places[i] >= 0 and not (math.isnan(vote) or _has_left_its_past(member, queue[places[i]], period)):
            peer.compare(member, queue[places[i]], LEVEL, consensus, vote, period, constants, found)
            side = UP if found.residual > 0 else DOWN
            accused += abs(found.residual) / found.usual > member.tails[GAP_RUN, side].limit
            rows[i], rows[calm], places[i], places[calm] = rows[calm], rows[i], places[calm], places[i]
            calm += 1
    return calm if 2 * accused > calm else 0


@jit
def hold_vote(poll: Poll, period: float, constants: Constants, found: Comparison, round_: Round) -> None:
    """One or two earlier voters, whose votes the round still has, count too. `found` is room to work in."""
    heard, votes = len(poll.rows), poll.votes
    for measure in range(MEASURES):
        circle, consensus = period if measure == LEVEL else 0.0, round_.consensus[measure]
        earlier = consensus.voters
        count = _cast(poll, heard, measure, circle, earlier, constants)
        if count and earlier < max(count, QUORUM):
            for k in range(earlier if earlier < QUORUM else 0):
                votes[count], count = consensus.middle[k], count + 1
            _set_middle(votes[:count], circle, consensus)
            calm = 0
            if measure == LEVEL and not earlier:
                calm = _witnesses(poll, period, consensus, constants, found)
            if calm:
                heard = calm
                count = _cast(poll, heard, measure, circle, plain(0), constants)
                _set_middle(votes[:count], circle, consensus)
        for row in poll.rows[heard if count and earlier < max(count, QUORUM) else 0 :]:
            poll.members[row].fits[measure].vote = math.nan
