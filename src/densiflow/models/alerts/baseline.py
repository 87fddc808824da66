"""What a sensor's own past leads one to expect: its mean level and noise, and its level at this hour."""

import math

from densiflow.models.alerts import sums, tails
from densiflow.models.alerts.constants import HOUR_S, Constants
from densiflow.models.alerts.measures import measure_of, memory
from densiflow.models.alerts.state import (
    DOWN,
    DRIFT,
    GAP,
    NOISE,
    PAST,
    READING,
    ROUGHNESS,
    UP,
    WEEK_HOURS,
    Member,
    Observation,
)
from densiflow.models.jit import jit
from densiflow.models.window.evidence import offset_of


@jit
def forget_series(member: Member, first: int, stop: int) -> None:
    for series in range(first, stop):
        member.blocks[series] = 0
        for side in range(2):
            tails.clear(member.tails[series, side])
            member.recent[series, side] = 0


@jit
def restart(member: Member) -> None:
    """Forget the sensor's own past. What is known of its peers stays."""
    forget_series(member, PAST, GAP)
    sums.clear(member.sums[DRIFT])
    member.level_weight = member.noise_weight = 0
    member.hours[:] = math.nan
    member.born = member.last_level = math.nan
    member.reviewed = False
    member.age, member.hour_weight, member.drifted_s, member.departures = 0, 0.0, 0.0, 0.0


@jit
def begin(member: Member, observation: Observation) -> None:
    """A mean that has learnt nothing is the first value that comes."""
    if math.isnan(member.born):
        member.born, member.origin = observation.position, observation.level
    if not member.level_weight:
        member.mean_level = member.anchor = observation.level
    if not member.noise_weight:
        member.mean_noise = measure_of(observation, NOISE)


@jit
def level_of(member: Member, observation: Observation, period: float) -> float:
    """An angle is taken on the turn of the sensor's mean."""
    if not period:
        return float(observation.level)
    return float(member.mean_level + offset_of(observation.level, member.mean_level, period))


@jit
def levels_at(member: Member, position: float) -> tuple[float, float]:
    """The lowest and the highest level that this hour of the week has had; NaN if it has had none.

    The hour on either side counts too, for clocks that change and shifts that start late.
    """
    hour = math.floor(position / HOUR_S)
    low = high = member.hours[hour % WEEK_HOURS]
    for near in (member.hours[(hour - 1) % WEEK_HOURS], member.hours[(hour + 1) % WEEK_HOURS]):
        low, high = near if near < low else low, near if near > high else high
    return float(member.origin + low), float(member.origin + high)


@jit
def at_this_hour(member: Member, position: float, level: float) -> float:
    """The nearest level that this hour of the week has had; NaN if it has had none."""
    low, high = levels_at(member, position)
    return math.nan if math.isnan(low) else min(max(level, low), high)


@jit
def _within_limits(member: Member, series: int, residual: float) -> float:
    """So that one wild sub-window moves no mean."""
    return float(min(max(residual, -member.tails[series, DOWN].limit), member.tails[series, UP].limit))


@jit
def learn(member: Member, observation: Observation, level: float, constants: Constants) -> None:
    longest, noise = memory(member, constants), measure_of(observation, NOISE)
    member.level_weight = min(member.level_weight + 1, longest)
    residual, share = _within_limits(member, PAST, level - member.mean_level), 1 / member.level_weight
    member.mean_level += share * residual
    member.mean_residual += share * (abs(residual) - member.mean_residual)
    sums.learn(member.sums[DRIFT], residual, share, member.stride)
    if not math.isnan(noise):
        member.noise_weight = min(member.noise_weight + 1, longest)
        member.mean_noise += (
            _within_limits(member, ROUGHNESS, noise - member.mean_noise) / member.noise_weight
        )


@jit
def move_anchor(member: Member) -> None:
    """A level or a reading that has been seen stays usual when the mean moves away from it."""
    moved, member.anchor = member.mean_level - member.anchor, member.mean_level
    for series in (PAST, READING):
        tails.shift(member.tails[series, UP], -moved)
        tails.shift(member.tails[series, DOWN], moved)


@jit
def learn_hour(member: Member, position: float, level: float) -> None:
    """A level of NaN keeps the whole hour from being learnt. Each week counts as much as all before it."""
    hour = math.floor(position / HOUR_S)
    if hour != member.hour or not member.hour_weight:
        slot, new = int(member.hour) % WEEK_HOURS, member.hour_level - member.origin
        if member.hour_weight and not math.isnan(new):
            member.hours[slot] = new if math.isnan(member.hours[slot]) else (member.hours[slot] + new) / 2
        member.hour, member.hour_weight, member.hour_level = hour, 0.0, 0.0
    member.hour_weight += 1
    member.hour_level += (level - member.hour_level) / member.hour_weight
