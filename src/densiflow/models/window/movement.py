"""Whether a window has moved away from its published density."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Floats32
from densiflow.models.density.quadruples import QUADRUPLE
from densiflow.models.jit import jit, plain
from densiflow.models.lanes import Lanes, any_less, greatest, least, load, spread, store
from densiflow.models.limits import MAGNITUDE
from densiflow.models.structured import Record, dtype_of
from densiflow.models.window.segments import (
    HEADER,
    HIGH,
    HOLDS,
    LOW,
    MOMENTS,
    clusters_of,
    end_of,
    first_under,
    is_weighted,
    readings_at,
)
from densiflow.models.window.sensor_arrays import NOTHING, Head, ProfileRow
from densiflow.models.window.summaries import QUANTILES

MOVED = 0.02 * (1 - 1 / QUANTILES)
"""A CDF that is off by 0.02 is off by this much at the nearest probe."""
_BEYOND = 2 * MAGNITUDE
"""Stands in for an open end."""


class Published(Record):
    """What is kept of a sensor's last published density."""

    low: float
    high: float
    open: int  # while this is the open sub-window, the next two hold for the others
    closed_total: float
    closed_below: Annotated[Floats32, "<f4", (QUANTILES,)]
    probes: Annotated[Floats, "<f8", (QUANTILES,)]  # the published quantiles
    shares: Annotated[Floats32, "<f4", (QUANTILES,)]  # of the readings, up to each probe


PUBLISHED = dtype_of(Published)


class _Counts(NamedTuple):
    """Of some of a window's readings."""

    below: Lanes
    """The weight up to each probe."""
    total: float
    low: float
    high: float


@jit
def _below_cluster(mean: float, stddev: float, probes: Lanes) -> Lanes:
    """A cluster is taken as a uniform of its variance."""
    if not stddev:
        return mean <= probes
    return least(greatest(0.5 + (probes - mean) * (1 / (2 * math.sqrt(3.0) * stddev)), 0.0), 1.0)


@jit
def _count(block: Floats, at: int, stop: int, profile: ProfileRow, probes: Lanes) -> _Counts:
    """Of the segments between two places."""
    below, total, low, high = spread(0.0), 0.0, math.inf, -math.inf
    while at < stop:
        first, end = readings_at(block, at), end_of(block, at)
        if clusters_of(block, at):
            low, high = min(low, block[at + HEADER + LOW]), max(high, block[at + HEADER + HIGH])
            estimate = block[at + HEADER + MOMENTS : first]
            if profile.single:
                below = below + estimate[0] * _below_cluster(estimate[1], math.sqrt(estimate[2]), probes)
                total += estimate[0]
            else:
                for cluster in estimate.view(QUADRUPLE):
                    below = below + cluster.count * _below_cluster(
                        cluster.mean, np.float64(cluster.spread), probes
                    )
                    total += cluster.count
        weighted = is_weighted(block, at)
        for place in range(first, end, 1 + weighted):
            value, weight = block[np.uint64(place)], block[np.uint64(place + 1)] if weighted else 1.0
            below, total = below + weight * (value <= probes), total + weight
            low, high = value if value < low else low, value if value > high else high
        at = end
    return _Counts(below, total, low, high)


@jit
def shares_beyond(block: Floats, size: int, profile: ProfileRow, samples: float) -> tuple[float, float]:
    """The shares of a window below and above its limits."""
    ends = np.empty(2)
    ends[0], ends[1] = max(np.nextafter(profile.low, -math.inf), -_BEYOND), min(profile.high, _BEYOND)
    counts = _count(block, first_under(block, profile.ring), size, profile, load(ends, 0, 0.0))
    store(ends, 0, counts.below / counts.total)
    # A cluster is drawn short of its extremes, or past them.
    below = (ends[0] or 1 / samples) if counts.low < profile.low else 0.0
    above = (1 - ends[1] if ends[1] < 1 else 1 / samples) if counts.high > profile.high else 0.0
    return 1.0 if counts.high < profile.low else below, 1.0 if counts.low > profile.high else above


@jit
def _count_window(
    block: Floats, head: Head, profile: ProfileRow, published: Published, again: bool
) -> _Counts:
    """Its closed sub-windows are counted only if `again`. Otherwise their extremes are left out."""
    probes, low, high = load(published.probes, 0, 0.0), math.inf, -math.inf
    if again:
        below, published.closed_total, low, high = _count(
            block, first_under(block, profile.ring), head.open_at, profile, probes
        )
        store(published.closed_below, 0, below)
        published.open = head.open
    own = _count(block, head.open_at, head.size, profile, probes)
    below, total = own.below + load(published.closed_below, 0, 0.0), own.total + published.closed_total
    return _Counts(below, total, min(low, own.low), max(high, own.high))


@jit
def note_published(block: Floats, head: Head, profile: ProfileRow, published: Published) -> None:
    """Of a pending copy. Its probes must be filled in. Of several on one atom, the first moves below it."""
    probes, before = published.probes, math.nan
    for k in range(QUANTILES - 1):
        first, before = probes[k] != before, probes[k]
        if first and probes[k] == probes[k + 1]:
            probes[k] = np.nextafter(probes[k], -math.inf)
    below, total, published.low, published.high = _count_window(
        block, head, profile, published, head.size > 0
    )
    store(published.shares, 0, below / total)
    published.open = NOTHING  # The copy may be settled otherwise than the window.


@jit
def has_moved(block: Floats, head: Head, profile: ProfileRow, published: Published) -> bool:
    """Whether its CDF is off by more than MOVED, or it has a new extreme."""
    if head.by_time:
        start, stop = first_under(block, HOLDS + profile.ring), first_under(block, plain(HOLDS))
        below, total, low, high = _count(block, start, stop, profile, load(published.probes, 0, 0.0))
        published.open = NOTHING
    else:
        again = head.open != published.open or head.changed_from < head.open
        below, total, low, high = _count_window(block, head, profile, published, again)
    off = abs(below / total - load(published.shares, 0, 0.0))
    return bool(any_less(MOVED, off) or low < published.low or high > published.high)
