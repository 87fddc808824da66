"""What a group did in one sub-window: for each measure, the median of its members' votes.

A median sides with the majority. But where half of the voters have left their own past, and the median would
accuse the others, it is the majority that has failed, and the others alone are heard.

A member *rests* when it repeats one value at an end of its range, as when it is dark or off. To stay at rest
through an hour that has had no rest is to leave one's past too. At an hour that has had both, such as dawn, a
resting majority may have failed or the others may have, so the round has no consensus.
"""

import math
from typing import NamedTuple

from densiflow.models.alerts import baseline, peer
from densiflow.models.alerts.constants import DAY_S, Constants
from densiflow.models.alerts.measures import measure_of, reading_range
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
def _missed(
    member: Member, observation: Observation, level: float, constants: Constants
) -> tuple[bool, bool]:
    """For a member that stays at rest: whether this hour has had other levels, and whether only those.

    In its first week, the day before stands in for the same day of the last week.
    """
    if not (observation.flat and level == member.last_level):
        return False, False
    lead = constants.least_change * reading_range(member, constants.wild)
    side = UP if level > member.mean_level else DOWN
    if abs(level - member.mean_level) < member.tails[PAST, side].records[0] - lead:
        return False, False
    low, high = baseline.levels_at(member, observation.position)
    if math.isnan(low):
        low, high = baseline.levels_at(member, observation.position - DAY_S)
    least = constants.resolution * reading_range(member, constants.wild)
    return max(high - level, level - low) > least, max(low - level, level - high) > lead


@jit
def _has_left_its_past(member: Member, observation: Observation, period: float, constants: Constants) -> bool:
    level = baseline.level_of(member, observation, period)
    hourly = baseline.at_this_hour(member, observation.position, level)
    left = member.departure[DRIFT].open or _missed(member, observation, level, constants)[1]
    for series, expected in ((PAST, member.mean_level), (WEEK, hourly), (STEP, member.last_level)):
        left |= abs(level - expected) > member.tails[series, UP if level > expected else DOWN].limit
    return bool(left)


@jit
def _witnesses(
    poll: Poll, period: float, consensus: Consensus, constants: Constants, found: Comparison
) -> int:
    """How many voters are to be heard: all, none, or those that have not failed, which are then put first."""
    members, queue, rows, places, _ = poll
    moved = idle = voters = accused = calm = 0
    for i in range(len(rows)):
        member = members[rows[i]]
        if places[i] >= 0 and not math.isnan(member.fits[LEVEL].vote):
            observation, voters = queue[places[i]], voters + 1
            moved += _has_left_its_past(member, observation, period, constants)
            idle += _missed(member, observation, baseline.level_of(member, observation, period), constants)[0]
    for i in range(len(rows) if voters > moved >= voters / 2 else 0):
        member, vote = members[rows[i]], members[rows[i]].fits[LEVEL].vote
        if places[i] < 0 or math.isnan(vote):
            continue
        if not _has_left_its_past(member, queue[places[i]], period, constants):
            peer.compare(member, queue[places[i]], LEVEL, consensus, vote, period, constants, found)
            side = UP if found.residual > 0 else DOWN
            accused += abs(found.residual) / found.usual > member.tails[GAP_RUN, side].limit
            rows[i], rows[calm], places[i], places[calm] = rows[calm], rows[i], places[calm], places[i]
            calm += 1
    if 2 * accused > calm:
        return calm
    return 0 if voters > idle >= voters / 2 else len(rows)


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
            if measure == LEVEL and not earlier:
                heard = _witnesses(poll, period, consensus, constants, found)
                if heard < len(poll.rows):
                    consensus.voters, count = 0, _cast(poll, heard, measure, circle, plain(0), constants)
                    if count:
                        _set_middle(votes[:count], circle, consensus)
        for row in poll.rows[heard if count and earlier < max(count, QUORUM) else 0 :]:
            poll.members[row].fits[measure].vote = math.nan
