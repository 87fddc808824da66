"""The one rule that calls a pair `similar`, `different` or `unknown`.

A negligible difference is similar. A larger one is different if chance cannot explain it. If chance can, the
pair is similar only where there were readings enough to show a large difference, and unknown otherwise.

In these kernels a `period` of 0 means the real line.
"""

import math
from typing import NamedTuple, get_args

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.curves import mass_below, quantiles_of
from densiflow.models.jit import jit
from densiflow.models.records import Verdict

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
SIMILAR, DIFFERENT, UNKNOWN = map(VERDICTS.index, ("similar", "different", "unknown"))
NOT_GIVEN = -1.0

_TAIL = 0.05
"""A spread is the width without this share at either end, so a few wild readings cannot stretch it."""
NEGLIGIBLE = 1 / 13
"""Of the spread. For a normal distribution it is a quarter of the standard deviation."""
ENOUGH_READINGS = 30.0
"""Independent readings a side, at which a gap of 0.4 between CDFs is beyond chance. A shift of one standard
deviation leaves about that."""

KOLMOGOROV_1_PERCENT = 1.628
KUIPER_1_PERCENT = 2.001
_KUIPER_TERMS, _KOLMOGOROV_TERMS = (0.155, 0.24), (0.12, 0.11)
"""Stephens' corrections for small samples: a statistic is scaled by √n + a + b / √n."""
ESTIMATOR_NOISE = 0.02
"""A gap between CDFs, either way, that estimation can cause however many readings there are."""
WANDERING = 5.0
"""In the two windows' joint standard deviation. It covers most pairs of 100 AR(1) readings at φ = 0.99."""
_FEW_READINGS = 10.0
"""A wandering window that is worth fewer says too little of its own worth for its gaps to be tested."""
APART = 1.0 - 1e-9
"""The relative error of supports that do not overlap, which no sample is small enough to excuse."""


class Bounds(NamedTuple):
    """The settings of the verdict, each NOT_GIVEN or at least 0."""

    epsilon: float
    delta: float
    tolerance: float

    @classmethod
    def of(cls, epsilon: float | None, delta: float | None, tolerance: float | None) -> "Bounds":
        return cls(*(NOT_GIVEN if given is None else float(given) for given in (epsilon, delta, tolerance)))


class Sample(NamedTuple):
    """What the verdict needs to know of one window."""

    effective: float
    """How many independent values it is worth."""
    inflation: float
    """How many of its readings are worth one."""
    stddev: float
    spread: float


class Chance(NamedTuple):
    """What a test made of a difference."""

    explains: bool
    sizes: tuple[float, float]
    """The independent readings on each side."""


@jit
def verdict(
    relative: float, absolute: float, wasserstein: float, negligible: float, chance: Chance, bounds: Bounds
) -> int:
    """The paper's ε and δ come first, if they are given."""
    if 0.0 <= bounds.epsilon < relative:
        return DIFFERENT
    if bounds.delta >= 0.0:
        return SIMILAR if absolute <= bounds.delta else DIFFERENT
    if wasserstein <= negligible:
        return SIMILAR
    if not chance.explains:
        return DIFFERENT
    size_a, size_b = chance.sizes
    return SIMILAR if 2 * size_a * size_b / (size_a + size_b) >= ENOUGH_READINGS else UNKNOWN


@jit
def negligible_distance(spread_a: float, spread_b: float, bounds: Bounds) -> float:
    """With a tolerance, the user has said what is negligible."""
    return bounds.tolerance if bounds.tolerance >= 0.0 else NEGLIGIBLE * (spread_a + spread_b) / 2


@jit
def spread_of(curve: Floats, period: float, centre: float) -> float:
    """A circle is cut opposite `centre`, its circular mean."""
    start, levels, ends = (
        mass_below(curve, (centre + period / 2) % period) if period else 0.0,
        np.empty(2),
        np.empty(2),
    )
    low, high = (start + _TAIL) % 1.0, (start + 1 - _TAIL) % 1.0
    levels[0], levels[1] = min(low, high), max(low, high)
    quantiles_of(curve, 0.0, levels, ends)
    return float(ends[1] - ends[0] if low < high else period - (ends[1] - ends[0]))


@jit
def within_chance(rise: float, fall: float, size_a: float, size_b: float, period: float) -> bool:
    """Whether two samples of these sizes from one distribution could leave such gaps between their CDFs.

    rise + fall is the largest relative error over any interval (Kuiper's statistic), and the larger of the
    two is that over any half line (Kolmogorov's). Neither depends on the distribution's shape.
    """
    root = math.sqrt(size_a * size_b / (size_a + size_b))
    interval = KUIPER_1_PERCENT / (root + _KUIPER_TERMS[0] + _KUIPER_TERMS[1] / root)
    half_line = KOLMOGOROV_1_PERCENT / (root + _KOLMOGOROV_TERMS[0] + _KOLMOGOROV_TERMS[1] / root)
    both, larger, noise = rise + fall, max(rise, fall), ESTIMATOR_NOISE * ESTIMATOR_NOISE
    return both * both <= interval * interval + 4 * noise and (
        period > 0.0 or larger * larger <= half_line * half_line + noise
    )


@jit
def wandering_reach(a: Sample, b: Sample, bounds: Bounds) -> float:
    """How far apart two windows of one process may lie although they do not overlap.

    A slow process shows little of its range in one window. With a tolerance, the user has said how far.
    """
    wander = min(a.inflation, b.inflation) > 1 and bounds.tolerance < 0
    return WANDERING * math.hypot(a.stddev, b.stddev) if wander else 0.0


@jit
def windows_verdict(
    scores: tuple[float, float, float, float, float], a: Sample, b: Sample, differ_as_pair: bool,
    period: float, bounds: Bounds,
) -> int:  # fmt: skip
    """From what `score` gives, and what the paired test found.

    One process has one autocorrelation, so the lesser of the two serves for both: a sensor that has jumped
    looks dependent, and is not excused for that.
    """
    relative, absolute, wasserstein, rise, fall = scores
    shared = min(a.inflation, b.inflation)
    size_a, size_b = a.effective * a.inflation / shared, b.effective * b.inflation / shared
    by_chance = within_chance(rise, fall, size_a, size_b, period)
    within_reach = wasserstein < wandering_reach(a, b, bounds)
    if within_reach and min(size_a, size_b) < _FEW_READINGS:
        by_chance = True
    by_chance &= not differ_as_pair and (relative < APART or within_reach)
    negligible = negligible_distance(a.spread, b.spread, bounds)
    return verdict(relative, absolute, wasserstein, negligible, Chance(by_chance, (size_a, size_b)), bounds)
