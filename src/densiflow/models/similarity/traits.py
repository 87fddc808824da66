"""What a round knows of the sensors of a group."""

from typing import NamedTuple

import numpy as np
from numba import literal_unroll

from densiflow.models.arrays import Floats, Records
from densiflow.models.jit import jit, lean_jit
from densiflow.models.ragged import Ragged, peek
from densiflow.models.similarity.paired import Paired, paired_sub_windows
from densiflow.models.similarity.verdict import Bounds, Sample

FROM_DIGEST = (
    *("count", "effective", "step_inflation", "stddev", "minimum", "maximum"),
    *("time", "window_start", "window_end", "status", "timed_weight"),
)
TRAITS = np.dtype(
    [(name, "<f8") for name in (*FROM_DIGEST, "weight", "mean", "spread", "name_bytes", *Bounds._fields)]
    + [("cut", "<i8")]
)
"""Of a peer. `cut` is equal for two whose windows are cut into the same sub-windows.

`weight` is its part in the group's pooled density, and is set when that is made. `mean` and `spread`
are set as the round begins.
"""


GROUP = np.dtype([(name, "<i8") for name in ("first", "stop", "sensors", "stale")] + [("period", "<f8")])
"""Those of a group's sensors that share a period, as a range of the peers. `sensors` and `stale` count the
whole group, or are 0 if its record is of those with another period."""


class Peers(NamedTuple):
    """Of one or more groups, and in each in order of name."""

    traits: Records
    curves: Ragged
    summaries: Ragged


def traits_of(bounds: Bounds, cut: int) -> Records:
    """One row, with what follows from settings alone."""
    return np.array([(*[0] * len(FROM_DIGEST), 0, 0, 0, 0, *bounds, cut)], TRAITS)


@jit
def take_from_digest(traits: np.void, digest: np.void) -> None:
    for name in literal_unroll(FROM_DIGEST):
        traits[name] = digest[name]


@lean_jit
def sample_of(traits: np.void) -> Sample:
    inflation = max(traits["count"] / traits["effective"], 1.0)
    return Sample(traits["effective"], inflation, traits["stddev"], traits["spread"])


@lean_jit
def bounds_of(traits: np.void) -> Bounds:
    return Bounds(traits["epsilon"], traits["delta"], traits["tolerance"])


@jit
def paired_scratch(summaries: Ragged, least: int) -> Floats:
    """Room for `paired_peers` to work on any two of them."""
    for row in range(len(summaries)):
        least = max(least, len(peek(summaries, row)))
    return np.empty((2, least))


@lean_jit
def paired_peers(
    a: np.void, b: np.void, of_a: Records, of_b: Records, period: float, scratch: Floats
) -> Paired:
    """From their traits and their summaries. Windows that are cut differently share no sub-window."""
    return paired_sub_windows(of_a[: len(of_a) if a["cut"] == b["cut"] else 0], of_b, period, scratch)
