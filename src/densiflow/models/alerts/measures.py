"""What is measured of a sub-window, and the ways of a sensor that bear on how.

The level is the mean, without the highest and the lowest reading where there are enough, so that one wild
reading is a spike and nothing else. Noise is the mean step from one reading to the next. It is taken as its
square root, whose distribution is nearly symmetric.
"""

import math

import numpy as np

from densiflow.models.alerts.constants import DAY_S, Constants
from densiflow.models.alerts.state import (
    DOWN,
    FALL,
    LEVEL,
    NOISE,
    PAST,
    READING,
    RISE,
    UP,
    Member,
    Observation,
)
from densiflow.models.jit import jit
from densiflow.models.window.evidence import Evidence

_LEAST_MEMORY = 100.0
"""Sub-windows, for windows of weeks."""
FOR_TRIMMING = 4
"""The fewest readings."""


@jit
def describe(evidence: Evidence, by_time: bool, observation: Observation) -> None:
    """A sensor that reports on change shows no noise."""
    count = observation.count = 0.0 if by_time else evidence.count
    trimmed = (np.float64(evidence.high) + evidence.low) / (2 - count) if count >= FOR_TRIMMING else 0.0
    observation.level = evidence.mean + trimmed
    observation.flat = evidence.stddev == 0 and (evidence.count if by_time else evidence.noise) == 0
    observation.measures[RISE - 1], observation.measures[FALL - 1] = (
        evidence.high - trimmed,
        trimmed - evidence.low,
    )
    observation.measures[NOISE - 1] = math.nan if by_time else math.sqrt(evidence.noise)
    observation.grain = evidence.grain if evidence.stddev else evidence.noise * evidence.count


@jit
def measure_of(observation: Observation, measure: int) -> float:
    return float(observation.level if measure == LEVEL else observation.measures[measure - 1])


@jit
def memory(member: Member, constants: Constants) -> float:
    """In sub-windows."""
    return float(max(constants.memory * DAY_S / member.stride, _LEAST_MEMORY))


@jit
def reading_range(member: Member, widest: float) -> float:
    """Of the readings that were learnt. Spikes make it at most `widest` times that of level and noise."""
    readings, levels = member.tails[READING], member.tails[PAST]
    whole = max(readings[UP].records[0], 0.0) + max(readings[DOWN].records[0], 0.0)
    body = max(levels[UP].records[0], 0.0) + max(levels[DOWN].records[0], 0.0)
    body += member.mean_noise**2 if member.noise_weight else 0.0
    return float(min(whole, widest * body) if body > 0 else whole)


@jit
def note_ways(member: Member, observation: Observation, constants: Constants) -> bool:
    """Returns whether the sensor has changed its pace, and with it the step from one reading to the next."""
    if observation.grain > 0:
        member.grain = min(member.grain, observation.grain)
    stride, share = max(float(observation.stride), 1e-9), 1 / min(member.age + 1, _LEAST_MEMORY)
    if not member.stride:
        member.stride, member.count = stride, observation.count
    if member.age < constants.run:  # The first may span a gap.
        member.stride = min(member.stride, stride)
    if not member.pace:
        member.pace = observation.count
    member.stride += share * (min(stride, constants.clearly * member.stride) - member.stride)
    member.odd_pace = member.odd_pace + 1 if _has_odd_pace(member, observation, constants) else 0
    changed = member.odd_pace >= constants.run
    member.pace += (1.0 if changed else share) * (observation.count - member.pace)
    member.count += share * (observation.count - member.count)
    return bool(changed)


@jit
def _has_odd_pace(member: Member, observation: Observation, constants: Constants) -> bool:
    rate, usual = observation.count / max(observation.stride, member.stride), member.pace / member.stride
    return bool(max(rate, usual) > constants.clearly * min(rate, usual))


@jit
def thinness(member: Member, observation: Observation) -> float:
    """How many times less certain than usual a mean is, for want of readings."""
    return math.sqrt(max(member.count / max(observation.count, 1.0), 1.0))
