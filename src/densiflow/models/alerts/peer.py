"""What a sensor's peers lead one to expect: each measure at its own offset and gain from their consensus.

The gain is a ridge regression towards 1: peers that have only shown noise are taken to move together, until
they show otherwise. The residual, or *gap*, is counted in its usual size at the present consensus.
"""

import math

from densiflow.models.alerts import sums
from densiflow.models.alerts.baseline import forget_series
from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.measures import measure_of, memory, reading_range, thinness
from densiflow.models.alerts.state import (
    GAP,
    LEVEL,
    MEASURES,
    NOISE,
    PEER,
    SERIES,
    Comparison,
    Consensus,
    Fit,
    Member,
    Observation,
)
from densiflow.models.arrays import TINY
from densiflow.models.jit import jit, plain
from densiflow.models.window.evidence import offset_of

_LEAST_UNEXPLAINED = 1e-12
"""Of the member's variance, so that an exact fit still has a ridge."""
_LEAST_SCALE = 1e-100


@jit
def gain(fit: Fit, period: float, constants: Constants) -> float:
    explained = fit.covariance**2 / (fit.variance + TINY)
    unexplained = max(fit.own_variance - explained, _LEAST_UNEXPLAINED * fit.own_variance)
    ridge = constants.ridge * unexplained + TINY
    return 1.0 if period else float((fit.covariance + ridge) / (fit.variance + ridge))


@jit
def follows(fit: Fit, constants: Constants) -> bool:
    """Whether the consensus explains most of what the member does."""
    return bool(fit.covariance > 0 and fit.gap < constants.follows * math.sqrt(fit.own_variance))


@jit
def vote(fit: Fit, value: float, period: float, constants: Constants) -> float:
    """The consensus that a member's value implies."""
    if not fit.weight:
        return value
    slope = gain(fit, period, constants) if follows(fit, constants) else 1.0
    return float(fit.mean + offset_of(value, fit.own_mean, period) / slope)


@jit
def compare(
    member: Member, observation: Observation, measure: int, consensus: Consensus, own_vote: float,
    period: float, constants: Constants, found: Comparison,
) -> None:  # fmt: skip
    """A member of a pair is held against the other. In a larger group its vote hardly moves the median."""
    fit, value = member.fits[measure], measure_of(observation, measure)
    low, high = consensus.middle[0], consensus.middle[1]
    found.expected = found.residual = found.usual = found.scale = math.nan
    found.follows = follows(fit, constants)
    if consensus.voters - (not math.isnan(own_vote)) < 1 or math.isnan(value):
        return
    others = (low + high) / 2
    if consensus.voters == 2 and not math.isnan(own_vote):
        others = low + high - own_vote
    if not fit.weight:
        fit.own_mean, fit.mean = value, others
    slope, away = gain(fit, period, constants), offset_of(others, fit.mean, period)
    found.consensus = fit.mean + offset_of((low + high) / 2, fit.mean, period)
    found.expected = fit.own_mean + slope * away
    found.residual = offset_of(value, found.expected, period)
    growth = 0.0 if period else fit.gap_covariance / (fit.variance + fit.gap**2 + TINY)
    usual = max(fit.gap + growth * away, fit.gap / constants.clearly) * thinness(member, observation)
    usual *= 1 + constants.run / max(fit.weight, 1.0)  # A young fit has seen few of its own errors.
    unit = reading_range(member, constants.wild)
    unit = math.sqrt(unit) if measure == NOISE else unit
    found.usual = math.sqrt(usual**2 + (constants.resolution * unit) ** 2) + _LEAST_SCALE
    unfamiliar = max(1 - constants.clearly * math.sqrt(fit.variance) / (abs(away) + TINY), 0.0)
    moved = max(abs(slope * away), abs(offset_of(value, fit.own_mean, period)) * unfamiliar**2)
    found.scale = math.sqrt(found.usual**2 + (constants.doubt * unfamiliar * moved) ** 2)


@jit
def learn(member: Member, measure: int, found: Comparison, constants: Constants) -> None:
    fit, residual = member.fits[measure], found.residual
    if member.blocks[GAP] >= constants.first_blocks:
        reach = constants.clearly * constants.agreement * found.scale
        residual = min(max(residual, -reach), reach)
    fit.weight = min(fit.weight + 1, memory(member, constants))
    share, own, away = 1 / fit.weight, found.expected + residual - fit.own_mean, found.consensus - fit.mean
    surplus = abs(residual) - fit.gap
    fit.variance += share * ((1 - share) * away * away - fit.variance)
    fit.own_variance += share * ((1 - share) * own * own - fit.own_variance)
    fit.covariance += share * ((1 - share) * away * own - fit.covariance)
    fit.gap_covariance += share * ((1 - share) * away * surplus - fit.gap_covariance)
    fit.own_mean += share * own
    fit.mean += share * away
    fit.gap += share * surplus
    if measure == LEVEL:
        sums.learn(member.sums[PEER], residual, share, member.stride)


@jit
def forget_fit(fit: Fit) -> None:
    fit.weight = fit.variance = fit.own_variance = fit.covariance = fit.gap = fit.gap_covariance = 0.0


@jit
def restart(member: Member) -> None:
    """Forget how the sensor follows its peers."""
    for measure in range(MEASURES):
        forget_fit(member.fits[measure])
    forget_series(member, GAP, plain(SERIES))
    sums.clear(member.sums[PEER])
    member.strayings = 0.0
