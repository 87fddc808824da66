"""Baselines that are given, not learnt: from a span of history, from another run, or from an older format."""

import math

import numpy as np

from densiflow.models.alerts import peer
from densiflow.models.alerts.constants import FITTED
from densiflow.models.alerts.series import set_limits
from densiflow.models.alerts.state import (
    GAP,
    GAP_RUN,
    GAP_SUM,
    LEVEL,
    MEMBER,
    NEW_TAIL,
    NOISE,
    PAST,
    PAST_SUM,
    PEER,
    READING,
    RECORDS,
    SERIES,
    STEP,
    Member,
)
from densiflow.models.jit import plain

WORTH = 240.0
"""A given mean weighs as much as this many sub-windows."""
MEAN_SIZE = math.sqrt(2 / math.pi)
"""Of a standard normal value."""
HIGHEST_SIGMAS = 3.0
"""About the highest of that many normal values."""
_RECORDS = np.linspace(1.0, 0.6, RECORDS)
"""And the others' share of that."""
_NAMES = list(MEMBER.names or ())
_LEARNT = _NAMES[_NAMES.index("stride") : _NAMES.index("alarms")]


def seed(member: Member, series: int, above: float, below: float) -> None:
    """Give a series records up to these. Its limits follow with its next block, or with `renew_limits`."""
    member["tails"][series], member["blocks"][series] = NEW_TAIL[0], WORTH / FITTED.run
    member["tails"][series]["records"] = np.outer([above, below], _RECORDS)


def seed_fit(member: Member, measure: int, mean: float, offset: float, scale: float, swing: float) -> None:
    """At a gain of 1. `scale` is the standard deviation of the gap, and `swing` that of the consensus."""
    fit = member["fits"][measure]
    fit["weight"], fit["own_mean"], fit["mean"] = WORTH, mean, mean - offset
    fit["variance"] = fit["covariance"] = swing**2
    fit["own_variance"], fit["gap"], fit["gap_covariance"] = swing**2 + scale**2, MEAN_SIZE * scale, 0
    if measure == LEVEL:
        member["sums"][PEER]["usual"] = fit["gap"]
        for series in (GAP, GAP_RUN):
            seed(member, series, HIGHEST_SIGMAS / MEAN_SIZE, HIGHEST_SIGMAS / MEAN_SIZE)


def renew_limits(member: Member) -> None:
    """After its records have changed."""
    member["sensitivity"] = member["sensitivity"] or 1.0  # It is not stored, and is set again on loading.
    for series in range(SERIES if member["stride"] else 0):
        set_limits(member, plain(series), FITTED)


def move_level(member: Member, mean: float, stddev: float, consensus: float | None) -> None:
    """To that of readings with this mean and standard deviation, while the peers stood at `consensus`."""
    if member["blocks"][PAST] < FITTED.first_blocks:
        for series in (PAST, STEP, READING):
            seed(member, series, HIGHEST_SIGMAS * stddev, HIGHEST_SIGMAS * stddev)
    member["anchor"], member["level_weight"] = mean, max(member["level_weight"], WORTH)
    member["mean_level"], member["hours"], member["earlier_level"] = mean, math.nan, math.nan
    member["last_level"] = member["last_expected"] = math.nan
    fit = member["fits"][LEVEL]
    if consensus is not None and member["blocks"][GAP] >= FITTED.first_blocks:
        fit["own_mean"] = mean - peer.gain(fit, 0.0, FITTED) * (consensus - fit["mean"])
    elif consensus is not None:
        seed_fit(member, LEVEL, mean, mean - consensus, stddev, stddev)
    renew_limits(member)


def change_steps(member: Member, step_s: float) -> None:
    """For sub-windows of another length, or of a count if `step_s` is 0.

    A level and a reading mean the same in any, but a shorter sub-window's level scatters more.
    """
    scatter = math.sqrt(max(member["stride"] / step_s, 1.0)) if step_s else 1.0
    member["tails"]["records"][[PAST, GAP, GAP_RUN]] *= scatter
    afresh = np.setdiff1d(range(SERIES), [PAST, PAST_SUM, READING, GAP, GAP_RUN, GAP_SUM])
    member["tails"][afresh], member["blocks"][afresh] = NEW_TAIL[0], 0
    member["fits"][LEVEL + 1 : NOISE] = 0
    longer = step_s / member["stride"] if step_s and member["stride"] else 1.0
    member["count"] *= longer
    member["level_weight"] /= longer
    member["noise_weight"] /= longer
    member["fits"]["weight"] /= longer
    member["stride"], member["pace"] = step_s or member["stride"], 0
    renew_limits(member)


def inherit(member: Member, teacher: Member, position: float) -> None:
    """Take on all that another run learnt of the same sensor. Its life goes on from `position`."""
    for field in _LEARNT:
        member[field] = teacher[field]
    member["born"], member["longest"] = position - (teacher["position"] - teacher["born"]), teacher["longest"]
    member["last_level"], member["recent"], member["sums"]["totals"] = math.nan, 0, 0
