"""The life of an alert of any kind: when it fires, is replaced, and ends.

Every change goes through `fire` or `end`. `limit`, `stuck` and `silent` simply follow their condition. The
other three kinds follow a *departure*, which opens with the first rare sub-window of one of their series:

1. It is announced at once if a sub-window is longer than `wait`. Otherwise a spike waits until it is over,
   and any other departure for one sub-window, in case the peers follow. While a spike is open the others
   wait too. If one of them shows in `run` sub-windows it is lasting, and replaces the spike. The spike does
   not recover while that is undecided.
2. It is held against what was usual when it opened. Only a sub-window in which the fault would show counts:
   a dead inverter is not mended by dusk.
3. If it grows `critical` times worse, a new alert replaces the old.
4. It has recovered after `run` healthy sub-windows, or twice as many if it has lasted for `step_hold`, and
   not while any of its series is rare. It also has after a week of sub-windows in which it has not shown.
5. A `drift` that lasts for `relearn` is accepted, and the sensor learns afresh. A return to the level that it
   left raises nothing.
"""

import math
from typing import NamedTuple

from densiflow.models.alerts import baseline, tails
from densiflow.models.alerts.constants import WEEK_S, Constants
from densiflow.models.alerts.series import is_of_noise, is_run, is_sum, kind_of, of_kind
from densiflow.models.alerts.state import (
    DOWN,
    DRIFT,
    FIRED,
    GAP,
    GAP_SUM,
    LASTED,
    LEFT_ALONE,
    LIMIT,
    NOISE,
    NOISE_FORGOTTEN,
    PAST,
    PEER,
    REACH,
    READING,
    RECOVERED,
    RELEARNT,
    SPIKE,
    STEP,
    STEP_ACCEPTED,
    UP,
    WEEK,
    WORSENED,
    Alarm,
    Check,
    Departure,
    Member,
    Observation,
    Verdict,
)
from densiflow.models.jit import jit, plain
from densiflow.models.structured import Grid, Rows

MOST_VERDICTS = 10
"""For one observation or digest."""
NOTHING = plain(-1)
TICK_S = 1e-3
"""The precision of times in records. An alert's `id` follows from when it fired."""


@jit
def _tell(alarm: Alarm, kind: int, change: int, time: float, verdict: Verdict) -> int:
    verdict.kind, verdict.change, verdict.time, verdict.score = kind, change, time, alarm.score
    verdict.since, verdict.critical = alarm.since, alarm.critical
    return 1


@jit
def fire(member: Member, kind: int, time: float, score: float, constants: Constants, verdict: Verdict) -> int:
    """Returns the number of verdicts, as do the others. An alert never begins before the last has ended."""
    alarm = member.alarms[kind]
    alarm.since = max(time, alarm.ended, alarm.since + TICK_S if alarm.ended > -math.inf else time)
    alarm.firing, alarm.score, alarm.critical = True, score, score >= constants.critical
    return _tell(alarm, kind, FIRED, alarm.since, verdict)


@jit
def end(member: Member, kind: int, change: int, time: float, verdict: Verdict) -> int:
    alarm = member.alarms[kind]
    if not alarm.firing:
        return 0
    alarm.firing, alarm.ended = False, max(time, alarm.since)
    return _tell(alarm, kind, change, alarm.ended, verdict)


class Condition(NamedTuple):
    """Whether a sensor is silent, stuck or past its limits, and the figures that an alert would give."""

    holds: bool
    time: float
    value: float
    expected: float


@jit
def follow(
    member: Member, kind: int, condition: Condition, constants: Constants, verdicts: Rows[Verdict]
) -> int:
    """For a kind that has a plain condition. A `limit` alert is replaced when it becomes critical."""
    alarm, made, (holds, time, value, expected) = member.alarms[kind], 0, condition
    score = max(value / expected, 1.0) if expected > 0 else 1.0
    if not holds:
        made += end(member, kind, RECOVERED, time, verdicts[made])
    elif kind == LIMIT and score >= constants.critical and not alarm.critical:
        made += end(member, kind, WORSENED, time, verdicts[made])
    if holds and not alarm.firing:
        made += fire(member, kind, time, score, constants, verdicts[made])
    for verdict in verdicts[:made]:
        verdict.value, verdict.expected = value, expected
    return made


@jit
def _rank(series: int) -> int:
    """A change of level changes all else, so it is named first."""
    return 2 if is_of_noise(series) or series == REACH else int(series == STEP)


@jit
def _rarest(checks: Grid[Check], kind: int, least: float) -> tuple[int, int]:
    """The series and the side to name, of those whose score is over `least`; or NOTHING."""
    found, found_side = NOTHING, UP
    first, stop = of_kind(kind)
    for series in range(first, stop):
        for side in (UP, DOWN):
            check = checks[series, side]
            if check.score > least and not check.explained:
                place, best = (-_rank(series), check.score), (-_rank(found), checks[found, found_side].score)
                if found == NOTHING or place > best:
                    found, found_side = series, side
    return found, found_side


@jit
def _highest_score(checks: Grid[Check], kind: int) -> float:
    highest, (first, stop) = 0.0, of_kind(kind)
    for series in range(first, stop):
        highest = max(highest, checks[series, UP].score, checks[series, DOWN].score)
    return highest


@jit
def _hold_by(member: Member, departure: Departure, series: int, side: int, check: Check) -> None:
    departure.series, departure.side, departure.health = series, side, 0
    departure.value, departure.expected = check.value, check.expected
    tail = member.tails[series, side]
    departure.record = tail.records[0]
    departure.size = check.statistic * check.scale if is_run(series) else check.residual
    usual = tail.limit if kind_of(series) == SPIKE else tails.usual(tail, member.blocks[series])
    departure.usual = 0.0 if is_sum(series) else usual


@jit
def _weigh(member: Member, departure: Departure, checks: Grid[Check], constants: Constants) -> bool:
    """Count a sub-window, if it can be judged, for recovery or against it. True if the fault showed."""
    series, side = departure.series, departure.side
    check, limit = checks[series, side], member.tails[series, side].limit
    expected = departure.expected if series == STEP else check.expected
    residual = check.value - expected if side == UP else expected - check.value
    if math.isnan(residual):
        return False
    if series == GAP_SUM:
        departure.health = 0 if member.sums[PEER].totals[side] else int(constants.run)
        return not departure.health
    # The fault may be an offset, a loss in proportion, or a value that stays.
    would_show = min(departure.size, abs(expected - departure.value))
    if departure.expected:
        would_show = min(would_show, departure.size * abs(expected / departure.expected))
    explained = check.explained
    if series == STEP:  # Its check is of the newest step, and not of this one.
        explained = abs(checks[GAP, UP].residual) < constants.explained * residual
    if residual > max(would_show / constants.clearly, departure.usual * check.scale) and not explained:
        departure.health, size = 0, check.statistic * check.scale if is_run(series) else residual
        if size > constants.clearly * departure.size:
            departure.value, departure.expected, departure.size = check.value, expected, size
        return True
    # Where the group has never been before, it has followed the sensor and not gone to rest.
    is_new = series >= GAP and checks[GAP, UP].scale > constants.clearly * checks[GAP_SUM, UP].scale
    visible = would_show > min(departure.size / constants.clearly, limit * check.scale)
    departure.health += visible or is_new or series == REACH
    return False


@jit
def _announce(member: Member, kind: int, time: float, constants: Constants, verdict: Verdict) -> int:
    """An hour is named only if it differs from the others."""
    departure = member.departure[kind]
    verdict.series, verdict.value, verdict.expected = departure.series, departure.value, departure.expected
    if departure.series == READING:
        verdict.expected += departure.record if departure.side == UP else -departure.record
    if departure.series == WEEK and abs(departure.expected - member.mean_level) < member.mean_residual / 2:
        verdict.series = PAST
    return fire(member, kind, time, departure.score, constants, verdict)


@jit
def _resolve(
    member: Member, kind: int, change: int, time: float, checks: Grid[Check], verdict: Verdict
) -> int:
    departure = member.departure[kind]
    check = checks[PAST if kind == SPIKE else departure.series, departure.side]
    verdict.series, verdict.value, verdict.expected = departure.series, check.value, check.expected
    return end(member, kind, change, time, verdict)


@jit
def _close(member: Member, kind: int, change: int, time: float, checks: Grid[Check], verdict: Verdict) -> int:
    """What led up to the end of a departure is no evidence for the next."""
    member.departure[kind].open = False
    first, stop = of_kind(kind)
    member.recent[first:stop] = 0
    if kind != SPIKE:
        member.sums[kind].totals[:] = 0
    return _resolve(member, kind, change, time, checks, verdict)


@jit
def _may_last(member: Member) -> bool:
    """Whether a `drift` or `peer` departure still shows, and waits to be announced."""
    for kind in (DRIFT, PEER):
        departure = member.departure[kind]
        if departure.open and not (departure.health or member.alarms[kind].firing):
            return True
    return False


@jit
def _track(member: Member, kind: int, time: float, checks: Grid[Check], constants: Constants) -> int:
    """Open a departure or follow it. Returns RECOVERED, WORSENED or NOTHING."""
    departure = member.departure[kind]
    series, side = _rarest(
        checks, kind, max(constants.clearly * member.covered, 1.0) if kind == SPIKE else 1.0
    )
    check = checks[series, side]
    if not departure.open:
        if series != NOTHING:
            departure.open, departure.began, departure.score = True, time, check.score
            departure.abnormal, departure.worse, departure.shown = 1, 0, time
            _hold_by(member, departure, series, side, check)
        return NOTHING
    worst, worst_side = _rarest(checks, kind, constants.critical * departure.score)
    departure.worse = departure.worse + 1 if worst != NOTHING and member.alarms[kind].firing else 0
    if _weigh(member, departure, checks, constants):
        departure.abnormal, departure.shown = departure.abnormal + 1, time
    if departure.worse >= constants.run:
        departure.score, departure.worse = checks[worst, worst_side].score, 0
        _hold_by(member, departure, worst, worst_side, checks[worst, worst_side])
        return WORSENED
    if series == NOTHING:
        has_lasted = departure.abnormal >= constants.step_hold and departure.series != GAP_SUM
        is_healthy = departure.health >= constants.run * (1 + has_lasted)
        return RECOVERED if is_healthy and not (kind == SPIKE and _may_last(member)) else NOTHING
    young = not member.alarms[kind].firing
    stronger = young and _rank(series) == _rank(departure.series) and check.score > departure.score
    outranks = _rank(series) < _rank(departure.series) and (young or not is_of_noise(departure.series))
    if stronger or outranks or departure.health >= constants.run:
        expected = departure.expected
        _hold_by(member, departure, series, side, check)
        if stronger and series == STEP:  # A step within a sub-window comes in two parts.
            departure.expected, departure.size = expected, abs(check.value - expected)
    if young or departure.abnormal <= constants.run:  # Its runs are not known before.
        departure.score = max(departure.score, _highest_score(checks, kind))
    return NOTHING


@jit
def _ending(member: Member, kind: int, observation: Observation, constants: Constants) -> int:
    """Of a departure that has not recovered."""
    departure = member.departure[kind]
    if kind == PEER and observation.position - member.compared_at > WEEK_S:
        return LEFT_ALONE
    if departure.shown < observation.time:
        departure.unseen_s += member.stride * (kind != PEER or observation.position == member.compared_at)
        return RECOVERED if departure.unseen_s > WEEK_S else NOTHING
    departure.unseen_s = 0.0
    if kind != PEER and observation.time - departure.began >= member.relearn_s:
        return RELEARNT
    is_step = departure.series == STEP or not member.mean_residual  # A constant has no scale for a change.
    long_step = kind == DRIFT and is_step and departure.abnormal >= constants.step_hold
    return STEP_ACCEPTED if long_step and member.relearn_s < math.inf else NOTHING


@jit
def _has_returned(member: Member, checks: Grid[Check]) -> bool:
    """Whether the sensor has just left its level for an earlier normal."""
    series, level = _rarest(checks, DRIFT, 1.0)[0], checks[PAST, UP].value
    if member.departure[DRIFT].open and member.alarms[DRIFT].firing:
        return False
    return (
        series != NOTHING and _rank(series) < 2 and abs(level - member.earlier_level) < member.earlier_reach
    )


@jit
def _advance(
    member: Member,
    kind: int,
    observation: Observation,
    checks: Grid[Check],
    constants: Constants,
    verdict: Verdict,
) -> int:
    """Follow a departure through a sub-window, and end its alert if that is due."""
    departure, time = member.departure[kind], observation.time
    followed = constants.clearly * abs(checks[GAP, UP].expected - member.last_expected) > departure.size
    if departure.open and departure.abnormal == 1 and followed and not member.alarms[kind].firing:
        return _close(
            member, kind, RECOVERED, time, checks, verdict
        )  # It was the first of its group to move.
    change = _track(member, kind, time, checks, constants)
    if change == WORSENED:
        return _resolve(member, kind, change, time, checks, verdict)
    if departure.open and change == NOTHING:
        change = _ending(member, kind, observation, constants)
    if change == NOTHING:
        return 0
    if change in (RELEARNT, STEP_ACCEPTED):
        if _rank(departure.series) < 2:
            member.earlier_level, member.earlier_reach = (
                departure.expected,
                departure.size / constants.clearly,
            )
        if change == RELEARNT or departure.series != STEP:
            baseline.restart(member)
    return _close(member, kind, change, time, checks, verdict)


@jit
def _announce_due(
    member: Member, time: float, checks: Grid[Check], constants: Constants, verdicts: Rows[Verdict]
) -> int:
    made, spike, lasting = 0, member.departure[SPIKE], False
    for kind in (DRIFT, PEER):
        departure = member.departure[kind]
        if not departure.open or member.alarms[kind].firing:
            continue
        lasts = is_run(departure.series) or is_sum(departure.series) or departure.abnormal >= constants.run
        has_peers = not math.isnan(checks[GAP, UP].expected)
        waits = has_peers and time == departure.began and member.stride <= constants.wait
        if lasts or not (waits or spike.open or departure.health > 1):
            made, lasting = made + _announce(member, kind, time, constants, verdicts[made]), lasting or lasts
    if spike.open and lasting:
        member.covered = max(member.covered, spike.score)
        made += _close(member, SPIKE, LASTED, time, checks, verdicts[made])
    is_over = spike.health and not _may_last(member)
    has_waited = is_over or time - spike.began + member.stride > constants.wait
    if spike.open and has_waited and not member.alarms[SPIKE].firing:
        made += _announce(member, SPIKE, time, constants, verdicts[made])
    return made


@jit
def forget_noise(member: Member, time: float, verdicts: Rows[Verdict]) -> int:
    """End the alerts about a noise that is no longer known."""
    made = 0
    for kind in (DRIFT, PEER):
        weight = member.noise_weight if kind == DRIFT else member.fits[NOISE].weight
        if not weight and member.departure[kind].open and is_of_noise(member.departure[kind].series):
            member.departure[kind].open, verdict = False, verdicts[made]
            verdict.series, verdict.value, verdict.expected = (
                member.departure[kind].series,
                math.nan,
                math.nan,
            )
            made += end(member, kind, NOISE_FORGOTTEN, time, verdict)
    return made


@jit
def decide(
    member: Member,
    observation: Observation,
    checks: Grid[Check],
    constants: Constants,
    verdicts: Rows[Verdict],
) -> int:
    """For `peer`, `drift` and `spike`, after a sub-window. The sensor's own baseline may start afresh."""
    time, made = observation.time, 0
    if _has_returned(member, checks):
        member.earlier_level, member.departure[DRIFT].open = math.nan, False
        made += _close(member, SPIKE, RECOVERED, time, checks, verdicts[made])
        baseline.restart(member)
        for series in range(GAP):
            checks[series, UP].score = checks[series, DOWN].score = 0.0
    if member.covered:  # The readings of a sub-window in which a fault ends reach far.
        checks[REACH, UP].score = checks[REACH, DOWN].score = 0.0
    for kind in (SPIKE, DRIFT, PEER):
        made += _advance(member, kind, observation, checks, constants, verdicts[made])
    made += _announce_due(member, time, checks, constants, verdicts[made:])
    if not (member.alarms[DRIFT].firing or member.alarms[PEER].firing):
        member.covered = 0.0
    elif not member.departure[SPIKE].open:
        member.covered = max(member.covered, checks[READING, UP].score, checks[READING, DOWN].score, 1.0)
    return made
