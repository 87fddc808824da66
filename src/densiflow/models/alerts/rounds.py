"""Bringing a group's sub-windows into step, so that its alerts do not depend on how its data arrived.

Who votes in a round is settled by event time alone: a member that has reported before, and whose next reading
came about as soon as the group's usually do. A round can be judged at once if every such member has passed
it. Otherwise it needs the group's *clock*, which is how far most members have come, and that can be trusted
only up to the watermark. An observation that comes after its round is held against what the
group did then.
"""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.alerts.consensus import QUORUM, Poll, hold_vote, median
from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.judging import Judging, judge
from densiflow.models.alerts.life_cycle import MOST_VERDICTS
from densiflow.models.alerts.queues import Fleet, pop
from densiflow.models.alerts.state import (
    CHECK,
    COMPARISON,
    LEVEL,
    MEASURES,
    ROUND,
    SERIES,
    VERDICT,
    Group,
    Member,
    Observation,
    Round,
    Verdict,
)
from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import jit, plain
from densiflow.models.ragged import Ragged
from densiflow.models.structured import R, Rows

ESTABLISHED = 2
"""Observations after which a member votes and is waited for. One-off names never get there."""
NO_CLOCK = -math.inf
_NEARLY_ALL, _LEAST_LENGTH_S = 0.999, 1e-6
_ROUND_STRIDES = 0.75
"""A round of count windows lasts a little less than a stride, so that few have two observations in it."""
_KEPT_A_MEMBER, _FEWEST_KEPT, _MOST_KEPT, DEEPEST = 8, 16, 256, 8192
"""Rounds kept for late members. History sent in bulk is kept deeper at first, for the next sensor's."""


class Due(NamedTuple):
    """Groups whose rounds are to be judged, as far as their clocks allow, and up to their limits in time."""

    numbers: Ints
    clocks: Floats
    limits: Floats
    deepest: int
    """More rounds are judged while a queue is longer than this."""


@jit
def _front(members: Rows[Member], rows: Ints, queue: Rows[Observation]) -> int:
    """The place of the oldest observation that waits, or -1."""
    found = -1
    for row in rows:
        if members[row].queued and (found < 0 or queue[members[row].first].position < queue[found].position):
            found = members[row].first
    return int(found)


@jit
def _clock_of(members: Rows[Member], rows: Ints, queue: Rows[Observation]) -> float:
    """How far most members have come. A slow one counts only if it has reached the oldest waiting round."""
    front, reached, count = _front(members, rows, queue), np.empty(len(rows)), 0
    if front < 0:
        return NO_CLOCK
    alone = NO_CLOCK
    for row in rows:
        member, reached[count] = members[row], members[row].open
        live = member.observed >= ESTABLISHED and math.isnan(member.silent_since)
        alone = math.inf if member.observed >= ESTABLISHED and not live else alone
        count += live and (member.prompt or member.open >= queue[front].position)
    return median(reached[:count]) if count else alone


@jit
def clocks_of(fleet: Fleet, rosters: Ragged[Ints], numbers: Ints) -> Floats:
    clocks = np.empty(len(numbers))
    for g in range(len(numbers)):
        clocks[g] = _clock_of(fleet.members, rosters[numbers[g]], fleet.entries)
    return clocks


@jit
def _allowance(group: Group, position: float) -> float:
    """The longest delay of an observation that votes. A group with no votes for long allows as long."""
    return float(max(2 * (group.usual_delay + group.step), position - group.voted_at)) if group.step else 0.0


@jit
def _must_wait(members: Rows[Member], rows: Ints, group: Group, round_: Round, clock: float) -> bool:
    for row in rows:
        member = members[row]
        if member.observed >= ESTABLISHED and not member.queued and member.open < round_.end:
            may_vote = member.open >= round_.position and math.isnan(member.silent_since)
            if clock < round_.end + (_allowance(group, round_.position) if may_vote else 0.0):
                return True
    return False


@jit
def _is_muted(member: Member, observation: Observation) -> bool:
    overlaps = member.muted_from <= observation.time and observation.position < member.muted_until
    return bool(observation.muted or member.muted or overlaps)


@jit
def _gather(rows: Ints, group: Group, round_: Round, poll: Poll) -> int:
    """List the round's new voters in the poll, and say how many they are."""
    members, queue, voters, places, delays = poll
    count, allowance = 0, _allowance(group, round_.position)
    for row in rows:
        member = members[row]
        if member.queued and queue[member.first].position < round_.end and member.voted_at != round_.position:
            observation = queue[member.first]
            if (
                observation.votes
                and observation.delay <= allowance - group.step
                and not _is_muted(member, observation)
            ):
                voters[count], places[count], delays[count] = row, member.first, observation.delay
                wait = group.step + observation.delay if group.step else observation.stride / _ROUND_STRIDES
                member.voted_at, member.voted_until = round_.position, observation.position + wait
                count += 1
    if not count:
        return 0
    if round_.position > group.voted_at or not round_.consensus[LEVEL].voters:
        group.usual_delay = max(median(delays[:count]), 0.9 * group.usual_delay)
        group.voted_at = round_.position
    if count < QUORUM and not round_.consensus[LEVEL].voters:
        for row in rows:
            if members[row].voted_at < round_.position < members[row].voted_until:
                voters[count], places[count] = row, -1
                count += 1
    return count


@jit
def _place_of(rounds: Rows[Round], position: float) -> int:
    """Of the first round that ends after a position."""
    low, high = 0, len(rounds)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if rounds[middle].end > position else (middle + 1, high)
    return low


@jit
def _with_room(array: Rows[R], used: int, more: int) -> Rows[R]:
    if used + more <= len(array):
        return array
    longer = np.empty(2 * (used + more), array.dtype)
    for i in range(used):
        longer[i] = array[i]
    return longer


@jit
def _begin(round_: Round, group: Group, first: Observation, next_position: float) -> None:
    length = group.step * _NEARLY_ALL or max(_ROUND_STRIDES * first.stride, _LEAST_LENGTH_S)
    round_.position, round_.end = first.position, min(first.position + length, next_position)
    for measure in range(MEASURES):
        round_.consensus[measure].voters = 0


@jit
def _judge_round(
    fleet: Fleet,
    rows: Ints,
    group: Group,
    round_: Round,
    judging: Judging,
    verdicts: Rows[Verdict],
    made: int,
) -> tuple[Rows[Verdict], int]:
    """Take the round's observations from their queues. Returns the verdicts, and how many they now are."""
    group.longest, group.unsaved, queue = 0, True, fleet.entries
    for row in rows:
        member = fleet.members[row]
        if member.queued and queue[member.first].position < round_.end:
            observation, member.unsaved = queue[pop(fleet, member)], True
            if observation.stride and not _is_muted(member, observation):
                verdicts = _with_room(verdicts, made, plain(MOST_VERDICTS + 1))
                for _ in range(judge(member, observation, round_, group.period, judging, verdicts[made:])):
                    verdicts[made].row = row
                    made += 1
        group.longest = max(group.longest, member.queued)
    return verdicts, made


@jit
def judge_groups(
    fleet: Fleet,
    rosters: Ragged[Ints],
    pasts: Ragged[Rows[Round]],
    due: Due,
    trusted: bool,
    constants: Constants,
) -> Rows[Verdict]:
    """`rosters` has each group's members, and `pasts` its last rounds."""
    verdicts: Rows[Verdict] = np.empty(0, VERDICT)
    members, queue, made, fresh = fleet.members, fleet.entries, plain(0), np.zeros(1, ROUND)
    judging = Judging(constants, trusted, np.zeros(MEASURES, COMPARISON), np.zeros((SERIES, 2), CHECK))
    for g, number in enumerate(due.numbers):
        group, rows, past = fleet.groups[number], rosters[number], pasts[number]
        voters, places = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
        votes = np.empty(len(rows) + QUORUM)
        kept = before = len(past)
        while group.queued:
            first = queue[_front(members, rows, queue)]
            at = _place_of(past[:kept], first.position)
            is_new = at == kept or past[at].position > first.position
            round_ = fresh[0] if is_new else past[at]
            if is_new:
                _begin(round_, group, first, past[at].position if at < kept else math.inf)
                waits = round_.end > due.limits[g] or _must_wait(members, rows, group, round_, due.clocks[g])
                if waits and group.longest <= due.deepest:
                    break
            count = _gather(rows, group, round_, Poll(members, queue, voters, places, votes))
            if count:
                poll = Poll(members, queue, voters[:count], places[:count], votes)
                hold_vote(poll, group.period, constants, judging.by_peers[0], round_)
            verdicts, made = _judge_round(fleet, rows, group, round_, judging, verdicts, made)
            if count and is_new:
                past = _with_room(past, kept, plain(1))
                for later in range(kept, at, -1):
                    past[later] = past[later - 1]
                past[at], kept = round_, kept + 1
        group.changed = False
        if kept > before:
            usual = min(max(_KEPT_A_MEMBER * len(rows), _FEWEST_KEPT), _MOST_KEPT)
            pasts[number] = past[max(min(kept - usual, 2), kept - DEEPEST, 0) : kept].copy()
    return verdicts[:made]
