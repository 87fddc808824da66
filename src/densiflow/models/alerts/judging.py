"""One member's sub-window through the rules: compare, decide, and learn."""

import math
from typing import NamedTuple

from densiflow.models.alerts import baseline, life_cycle, peer, tails
from densiflow.models.alerts.constants import DAY_S, WEEK_S, Constants
from densiflow.models.alerts.measures import memory, note_ways, reading_range
from densiflow.models.alerts.series import check_all, is_sum, kind_of, set_limits
from densiflow.models.alerts.state import (
    DOWN,
    DRIFT,
    GAP,
    LEVEL,
    MEASURES,
    NOISE,
    OF_NOISE,
    OF_READING,
    PAST,
    PEER,
    REACH,
    READING,
    RECORDS,
    SERIES,
    SPIKE,
    STEP,
    UP,
    Check,
    Comparison,
    Member,
    Observation,
    Round,
    Verdict,
)
from densiflow.models.jit import jit
from densiflow.models.structured import Grid, Rows


class Judging(NamedTuple):
    """How sub-windows are judged, and room to do it in."""

    constants: Constants
    trusted: bool
    """If so, they are learnt whatever they are, and raise nothing."""
    by_peers: Rows[Comparison]
    """One for each measure."""
    checks: Grid[Check]
    """One for each series and side."""


@jit
def _learn_series(member: Member, trusted: bool, checks: Grid[Check], constants: Constants) -> None:
    """What raises nothing is learnt in full. So is the first change of a sensor that has been constant."""
    trusted |= not reading_range(member, math.inf)
    for series in range(SERIES if member.fits[LEVEL].weight >= constants.run else GAP):
        departure = member.departure[kind_of(series)]
        for side in (UP, DOWN):
            check, tail = checks[series, side], member.tails[series, side]
            value = abs(check.statistic) if series == STEP else check.statistic  # What goes up comes down.
            is_young = tail.limit == math.inf
            if math.isnan(value) or (departure.open and is_young):
                continue
            if is_sum(series) and departure.open and departure.series != series:
                tail.block = tail.waiting = 0.0
                continue
            if is_young and series >= GAP:
                value = min(value, constants.clearly * constants.agreement)
            innocent = check.explained or not (check.score or departure.open)
            tails.note(tail, value, trusted or innocent or is_sum(series), constants)


@jit
def _review(member: Member, position: float, constants: Constants) -> None:
    """A new sensor learns its first readings unjudged, so its highest records are later judged by the others.

    Any sooner, a spike that belongs to its day or its week would not yet have recurred.
    """
    is_due = position - member.born > constants.review * DAY_S and member.blocks[READING] >= RECORDS
    if member.reviewed or not is_due:
        return
    member.reviewed = True
    for series in OF_READING:
        for tail in member.tails[series]:
            highest, tail.records[0] = tail.records[0], tail.records[1]
            set_limits(member, series, constants)
            if highest <= constants.gross * tail.limit:
                tail.records[0] = highest
        set_limits(member, series, constants)


@jit
def _end_block(member: Member, constants: Constants) -> None:
    """A sum's record is the peak of a whole excursion."""
    kept = math.exp(-constants.run * member.stride / DAY_S / constants.forgetting)
    baseline.move_anchor(member)
    learnt = 0  # A bit for each series: the limits of one depend on the records of others.
    for series in range(SERIES):
        some = False
        for side in (UP, DOWN):
            tail = member.tails[series, side]
            if is_sum(series) and member.sums[kind_of(series)].totals[side]:
                tail.block = max(tail.block, tail.waiting)
            else:
                some |= tails.end_block(tail, member.blocks[series], kept)
        member.blocks[series] += some
        learnt |= some << series
    for series in range(SERIES):
        if learnt >> series & 1:
            set_limits(member, series, constants)


@jit
def _note_habit(member: Member, observation: Observation, was_departing: bool, constants: Constants) -> None:
    """What a sensor does often, or for much of its life, is its way. That is learnt when it is next over."""
    span_s = min(observation.position - member.born, memory(member, constants) * member.stride)
    member.drifted_s *= 1 - 1 / memory(member, constants)
    member.drifted_s += member.stride * (member.departure[DRIFT].open and not member.departure[DRIFT].health)
    member.departures *= max(1 - member.stride / WEEK_S, 0.0)
    if not was_departing or member.departure[DRIFT].open or member.departure[SPIKE].open:
        return
    member.departures += 1
    often = member.departures > constants.repeats
    habit = often or member.drifted_s > max(
        constants.habit * span_s, constants.step_hold * member.stride / constants.clearly
    )
    for series in range(GAP):
        for tail in member.tails[series]:
            if habit and tail.unlearnt:
                tails.insert(tail, tail.unlearnt, member.blocks[series])
            tail.unlearnt = 0.0
    for series in range(GAP if habit else 0):
        set_limits(member, series, constants)


@jit
def _note_straying(member: Member, was_straying: bool, constants: Constants) -> None:
    """A sensor that keeps leaving its peers may have followed them only by chance."""
    member.strayings *= max(1 - member.stride / WEEK_S, 0.0)
    member.strayings += was_straying and not member.departure[PEER].open
    if member.strayings > constants.repeats:
        peer.restart(member)


@jit
def _wakes(member: Member, observation: Observation, level: float) -> bool:
    """Whether a new sensor changes for the first time, as a solar panel does at its first dawn."""
    is_new = observation.position - member.born < DAY_S and member.blocks[READING] > 0
    return bool(is_new and not reading_range(member, math.inf) and level != member.mean_level)


@jit
def _began_wildly(member: Member, constants: Constants) -> bool:
    """Whether a sensor's first level, or an early reading, lies far from the block that is ending."""
    spread = 0.0
    for side in (UP, DOWN):
        spread += max(member.tails[REACH, side].block, 0.0) + max(member.tails[STEP, side].block, 0.0)
    off = max(abs(member.last_level - member.origin), reading_range(member, math.inf) / constants.clearly**2)
    return bool(_is_new(member, PAST, constants) and 0 < constants.wild * spread < off)


@jit
def _is_new(member: Member, series: int, constants: Constants) -> bool:
    """Whether the last blocks that it took in unjudged are still being learnt."""
    return bool(member.blocks[series] <= constants.first_blocks + 2)


@jit
def _start_again(member: Member, constants: Constants) -> None:
    baseline.restart(member)
    if _is_new(member, GAP, constants) or not member.fits[LEVEL].variance:
        peer.restart(member)


@jit
def judge(
    member: Member,
    observation: Observation,
    round_: Round,
    period: float,
    judging: Judging,
    verdicts: Rows[Verdict],
) -> int:
    """Returns the number of verdicts."""
    constants, trusted, by_peers, checks = judging
    if note_ways(member, observation, constants):
        for series in OF_NOISE:
            baseline.forget_series(member, series, series + 1)
        peer.forget_fit(member.fits[NOISE])
        member.noise_weight = 0
    made = life_cycle.forget_noise(member, observation.time, verdicts)
    for series in range(0 if member.age else SERIES):  # It may have been given records.
        set_limits(member, series, constants)
    departing = member.departure[DRIFT].open or member.departure[SPIKE].open
    if not departing and _wakes(member, observation, baseline.level_of(member, observation, period)):
        _start_again(member, constants)
    baseline.begin(member, observation)
    level = baseline.level_of(member, observation, period)
    for measure in range(MEASURES):
        vote = member.fits[measure].vote if member.voted_at == round_.position else math.nan
        circle, consensus = period if measure == LEVEL else 0.0, round_.consensus[measure]
        peer.compare(member, observation, measure, consensus, vote, circle, constants, by_peers[measure])
    check_all(member, observation, level, period, by_peers, constants, checks)
    if not math.isnan(by_peers[LEVEL].residual):
        member.compared_at = observation.position
    straying = member.alarms[PEER].firing
    made += 0 if trusted else life_cycle.decide(member, observation, checks, constants, verdicts[made:])
    if math.isnan(member.born):
        return made
    member.reviewed |= trusted
    _learn_series(member, trusted, checks, constants)
    _note_habit(member, observation, departing, constants)
    baseline.learn_hour(member, observation.position, math.nan if member.departure[DRIFT].open else level)
    if not member.departure[DRIFT].open:
        baseline.learn(member, observation, level, constants)
    for measure in range(0 if member.departure[PEER].open or member.departure[DRIFT].open else MEASURES):
        if not math.isnan(by_peers[measure].residual):
            peer.learn(member, measure, by_peers[measure], constants)
    _note_straying(member, straying, constants)
    member.last_level = member.last_level if member.departure[SPIKE].open else level
    member.last_expected, member.age = by_peers[LEVEL].expected, member.age + 1
    if not member.age % int(constants.run):
        if not (member.departure[DRIFT].open or member.departure[PEER].open) and _began_wildly(
            member, constants
        ):
            _start_again(member, constants)
        _end_block(member, constants)
        _review(member, observation.position, constants)
    return made
