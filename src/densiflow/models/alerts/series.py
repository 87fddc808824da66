"""The series to which the test is applied. Each has a number for every sub-window, on either side.

| Kind    | Series         | Is                                                        |
|---------|----------------|-----------------------------------------------------------|
| `drift` | PAST           | the level less its mean, as a run                         |
|         | PAST_SUM       | the cumulative sum of that, in a sensor that is steady    |
|         | WEEK           | the level less what this hour of the week has had         |
|         | STEP           | the level less the one before                             |
|         | ROUGHNESS      | the noise less its mean, as a run                         |
| `spike` | READING        | the highest or lowest reading less the mean level         |
|         | REACH          | that reading less its level, or the one before if nearer  |
| `peer`  | GAP            | the level less what the peers imply, in usual gaps        |
|         | GAP_RUN        | the same, as a run                                        |
|         | GAP_SUM        | its cumulative sum                                        |
|         | PEER_ROUGHNESS | the gap of the noise, as a run                            |

A *run* is the least of three sub-windows in a row, so that no single reading makes it rare.

`_check_own` or `_check_peers` must `_put` both sides of every series. One that is left out never fires.
"""

import math

from densiflow.models.alerts import baseline, sums, tails
from densiflow.models.alerts.constants import DAY_S, WEEK_S, Constants
from densiflow.models.alerts.measures import FOR_TRIMMING, measure_of, reading_range, thinness
from densiflow.models.alerts.state import (
    DOWN,
    DRIFT,
    FALL,
    GAP,
    GAP_RUN,
    GAP_SUM,
    LEVEL,
    NOISE,
    OF_NOISE,
    PAST,
    PAST_SUM,
    PEER,
    PEER_ROUGHNESS,
    REACH,
    READING,
    RISE,
    ROUGHNESS,
    SERIES,
    SPIKE,
    STEP,
    UP,
    WEEK,
    Check,
    Comparison,
    Member,
    Observation,
)
from densiflow.models.jit import jit, plain
from densiflow.models.structured import Grid, Rows

_SUB_WINDOW_S = DAY_S / 20
"""That of a window of a day, at which the rarities are stated."""
_LEAST_LIMIT, _PRECISION = 1e-37, 1e-9
"""The second is a share of the level. A smaller change may be rounding."""
_HIGHEST_SCORE = 1e6


@jit
def of_kind(kind: int) -> tuple[int, int]:
    """The first of its series, and the one after its last."""
    return (PAST, READING) if kind == DRIFT else (READING, GAP) if kind == SPIKE else (GAP, plain(SERIES))


@jit
def kind_of(series: int) -> int:
    return DRIFT if series < READING else SPIKE if series < GAP else PEER


@jit
def is_of_noise(series: int) -> bool:
    return series in OF_NOISE


@jit
def is_run(series: int) -> bool:
    return series in (PAST, ROUGHNESS, GAP_RUN, PEER_ROUGHNESS)


@jit
def is_sum(series: int) -> bool:
    return series in (PAST_SUM, GAP_SUM)


@jit
def _put(check: Check, side: int, value: float, expected: float, scale: float) -> None:
    """The statistic is the residual over `scale`. With any NaN, the side is neither judged nor learnt."""
    check.value, check.expected, check.scale = value, expected, scale
    check.residual = value - expected if side == UP else expected - value
    check.statistic, check.explained = check.residual / scale, False


@jit
def _explain(check: Check, gap: float, by_peers: Comparison, constants: Constants) -> None:
    """The peers have moved with the sensor if they leave only this gap."""
    agrees = by_peers.follows and abs(gap) < constants.agreement * by_peers.scale
    check.explained = agrees or abs(gap) < constants.explained * abs(check.residual)


@jit
def _check_own(
    member: Member,
    observation: Observation,
    level: float,
    by_peers: Rows[Comparison],
    constants: Constants,
    checks: Grid[Check],
) -> None:
    """The series of `drift` and `spike`. One with no `_explain` fires even if the whole group has moved."""
    thin, noise = (
        thinness(member, observation),
        math.nan if member.odd_pace else measure_of(observation, NOISE),
    )
    hourly = baseline.at_this_hour(member, observation.position, level)
    hourly = hourly if observation.position - member.born > WEEK_S else math.nan
    before = member.last_level if observation.stride < constants.clearly * member.stride else math.nan
    mean, gap = member.mean_level, by_peers[LEVEL].residual
    for side in (UP, DOWN):
        for series, expected in ((PAST, mean), (PAST_SUM, mean), (WEEK, hourly), (STEP, before)):
            _put(checks[series, side], side, level, expected, thin)
            _explain(checks[series, side], gap, by_peers[LEVEL], constants)
        judged = side == UP or not observation.flat  # The lack of any noise is a matter for `stuck`.
        _put(checks[ROUGHNESS, side], side, noise if judged else math.nan, member.mean_noise, thin)
        _explain(checks[ROUGHNESS, side], by_peers[NOISE].residual, by_peers[NOISE], constants)
        measure, sign = (RISE, 1.0) if side == UP else (FALL, -1.0)
        reading, reach_gap = level + sign * measure_of(observation, measure), by_peers[measure].residual
        _put(checks[READING, side], side, reading, mean, 1.0)
        _explain(checks[READING, side], gap + sign * reach_gap, by_peers[LEVEL], constants)
        # Where the level steps within a sub-window, the readings before the step are no spike.
        _put(checks[REACH, side], side, reading, before if sign * before > sign * level else level, 1.0)
        _explain(checks[REACH, side], reach_gap, by_peers[measure], constants)
        checks[REACH, side].explained &= abs(reach_gap) < by_peers[measure].expected + by_peers[measure].scale


@jit
def _check_peers(member: Member, by_peers: Rows[Comparison], checks: Grid[Check]) -> None:
    level, noise = by_peers[LEVEL], by_peers[NOISE]
    value = level.expected + level.residual
    for side in (UP, DOWN):
        for series in (GAP, GAP_RUN):
            _put(checks[series, side], side, value, level.expected, level.scale)
        _put(checks[GAP_SUM, side], side, value, level.expected, level.usual)
        rough = math.nan if member.odd_pace else noise.expected + noise.residual
        _put(checks[PEER_ROUGHNESS, side], side, rough, noise.expected, noise.scale)


@jit
def _wanders(member: Member) -> bool:
    """Whether the sensor's level has gone farther than any of its steps."""
    levels, steps = member.tails[PAST], member.tails[STEP]
    span = levels[UP].records[0] + levels[DOWN].records[0]
    return bool(span > steps[UP].records[0] + steps[DOWN].records[0])


@jit
def _add_to_sum(member: Member, series: int, side: int, check: Check, constants: Constants) -> float:
    """A sum begins once a week is known, and goes little past its limit, so that it can soon come back."""
    own = member.sums[kind_of(series)]
    if series == GAP_SUM:
        weight, usual_now, usual, least = member.fits[LEVEL].weight, check.scale, member.fits[LEVEL].gap, 0.0
    else:
        weight, usual_now, usual = member.level_weight, member.mean_residual, member.mean_residual
        least = _least_lead(member, PAST, constants)
        if not own.totals[side] and _wanders(member):
            weight = 0.0
    step = sums.step_of(
        own, 0.0 if check.explained else check.residual, usual_now, usual, least, member.stride, constants
    )
    total = min(
        max(own.totals[side] + step, 0.0), member.tails[series, side].limit * (1 + constants.resolution)
    )
    own.totals[side] = total if weight * member.stride > WEEK_S else 0.0
    return float(own.totals[side])


@jit
def _score(member: Member, series: int, judged: bool, constants: Constants, checks: Grid[Check]) -> bool:
    """Complete the statistics of a run or a sum, and hold them against their limits. True if one is rare."""
    recent, rare = member.recent[series], False
    newest = checks[series, UP].residual / checks[series, UP].scale
    for side in (UP, DOWN):
        check, limit, sign = checks[series, side], member.tails[series, side].limit, 1 - 2.0 * side
        check.score, change = 0.0, check.residual
        if math.isnan(check.statistic):
            continue
        if is_sum(series):
            check.statistic = _add_to_sum(member, series, side, check, constants)
        elif is_run(series):
            check.statistic = min(check.statistic, sign * recent[0], sign * recent[1])
            change = check.statistic * check.scale
        if is_of_noise(series):
            change = abs(check.value**2 - max(check.expected, 0.0) ** 2)
        if judged and check.statistic > limit and change > member.tolerance:
            check.score, rare = min(check.statistic / limit, _HIGHEST_SCORE), rare or not check.explained
    if is_run(series):
        recent[0], recent[1] = 0.0 if math.isnan(newest) else newest, recent[0]
    return rare


@jit
def check_all(
    member: Member, observation: Observation, level: float, period: float, by_peers: Rows[Comparison],
    constants: Constants, checks: Grid[Check],
) -> None:  # fmt: skip
    """A sensor that does not follow its peers is judged by them only when it leaves a steady past.

    Angles have no highest reading.
    """
    _check_own(member, observation, level, by_peers, constants, checks)
    _check_peers(member, by_peers, checks)
    moved = constants.gross * abs(by_peers[LEVEL].expected - member.last_expected)
    # The sensor may be the last of its group to move, unless it is in alert and has not moved at all.
    for series in (WEEK, STEP, READING, REACH, GAP):
        if not (series == GAP and member.alarms[PEER].firing and observation.flat):
            for check in checks[series]:
                check.explained |= abs(check.residual) < moved
    left_out = int(constants.left_out) | (1 << READING | 1 << REACH if period else 0)
    departs = member.departure[DRIFT].open
    for series in range(GAP):
        departs |= _score(member, series, not left_out >> series & 1, constants, checks)
    related = by_peers[LEVEL].follows or member.departure[PEER].open or (departs and not _wanders(member))
    for series in range(GAP, SERIES):
        _score(member, series, related and not left_out >> series & 1, constants, checks)
    if not related:
        member.sums[PEER].totals[:] = 0


@jit
def _least_lead(member: Member, series: int, constants: Constants) -> float:
    """How far a limit lies at least beyond the highest record, for records that happen to be alike."""
    if is_sum(series):
        return constants.least_sum
    if series >= GAP:
        return constants.least_gap if is_run(series) else constants.least_single_gap
    grain = member.grain if member.grain < math.inf else 0.0
    if is_of_noise(series):
        return math.sqrt(max(constants.least_change**2 * reading_range(member, constants.wild), grain))
    return float(
        max(
            constants.least_change * reading_range(member, constants.wild),
            grain,
            _PRECISION * abs(member.mean_level),
        )
    )


@jit
def set_limits(member: Member, series: int, constants: Constants) -> None:
    blocks, both = member.blocks[series], member.tails[series]
    if blocks < constants.first_blocks or (series == WEEK and blocks * constants.run * member.stride < DAY_S):
        return
    rarity, heaviest = constants.peer_rarity if series >= GAP else constants.rarity, 0.0
    if not (is_run(series) or is_sum(series)):
        rarity += constants.chances * math.log(_SUB_WINDOW_S / member.stride)
        if kind_of(series) == SPIKE or (series < GAP and member.count < FOR_TRIMMING):
            heaviest = constants.heaviest_tail  # One wild reading is enough to make these rare.
    span = max(both[UP].records[0], 0.0) + max(both[DOWN].records[0], 0.0)
    least = max(constants.margin * span, _least_lead(member, series, constants))
    for side in (UP, DOWN):
        highest = max(both[side].records[0], 0.0)
        lead = max(tails.limit_of(both[side], blocks, rarity, heaviest) - highest, least)
        both[side].limit = max(highest + lead / member.sensitivity, _LEAST_LIMIT)
