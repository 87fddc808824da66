"""What a round knows of the sensors of a group."""

from typing import NamedTuple

import numpy as np
from numba import literal_unroll

from densiflow.models.arrays import Floats, Records
from densiflow.models.jit import jit
from densiflow.models.ragged import Ragged, peek
from densiflow.models.similarity.paired import Paired, paired_sub_windows
from densiflow.models.similarity.verdict import Bounds, Sample
from densiflow.models.structured import Record, Rows, dtype_of
from densiflow.models.window.digest import Digest
from densiflow.models.window.summaries import SubWindow


class _FromDigest(Record):
    count: float
    effective: float
    step_inflation: float
    stddev: float
    minimum: float
    maximum: float
    time: float
    window_start: float
    window_end: float
    status: float
    timed_weight: float


class Traits(_FromDigest):
    """Of a peer."""

    weight: float  # its part in the group's pooled density, set when that is made
    mean: float  # set as the round begins, as is the next
    spread: float
    name_bytes: float
    epsilon: float  # with the next two, its Bounds
    delta: float
    tolerance: float
    cut: int  # equal for two whose windows are cut into the same sub-windows


class PeerGroup(Record):
    """Those of a group's sensors that share a period, as a range of the peers."""

    first: int
    stop: int
    sensors: int  # in the whole group, or 0 if its record is of those with another period
    stale: int  # likewise
    period: float


FROM_DIGEST = tuple(_FromDigest.__annotations__)
TRAITS, GROUP = dtype_of(Traits), dtype_of(PeerGroup)


class Peers(NamedTuple):
    """Of one or more groups, and in each in order of name."""

    traits: Rows[Traits]
    curves: Ragged[Floats]
    summaries: Ragged[Rows[SubWindow]]


def traits_of(bounds: Bounds, cut: int) -> Records:
    """One row, with what follows from settings alone."""
    return np.array([(*[0] * len(FROM_DIGEST), 0, 0, 0, 0, *bounds, cut)], TRAITS)


@jit
def take_from_digest(traits: Traits, digest: Digest) -> None:
    for name in literal_unroll(FROM_DIGEST):
        traits[name] = digest[name]


@jit
def sample_of(traits: Traits) -> Sample:
    inflation = max(traits.count / traits.effective, 1.0)
    return Sample(traits.effective, inflation, traits.stddev, traits.spread)


@jit
def bounds_of(traits: Traits) -> Bounds:
    return Bounds(traits.epsilon, traits.delta, traits.tolerance)


@jit
def paired_scratch(summaries: Ragged[Rows[SubWindow]], least: int) -> Floats:
    """Room for `paired_peers` to work on any two of them."""
    for row in range(len(summaries)):
        least = max(least, len(peek(summaries, row)))
    return np.empty((2, least))


@jit
def paired_peers(
    a: Traits, b: Traits, of_a: Rows[SubWindow], of_b: Rows[SubWindow], period: float, scratch: Floats
) -> Paired:
    """From their traits and their summaries. Windows that are cut differently share no sub-window."""
    return paired_sub_windows(of_a[: len(of_a) if a.cut == b.cut else 0], of_b, period, scratch)
