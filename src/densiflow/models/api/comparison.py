"""Compare two sample sets, two densities or two uncertain streams."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from densiflow.errors import InputError
from densiflow.models.api.kde_pair import KdePair
from densiflow.models.api.uncertain import ALPHA, UncertainObject, check_alpha, sorted_samples
from densiflow.models.arrays import Floats
from densiflow.models.density.curves import wind
from densiflow.models.density.distribution import Density, curve_of
from densiflow.models.records import DensityRecord, Verdict
from densiflow.models.similarity.paired import paired_means
from densiflow.models.similarity.scores import STEP_PARTS, score
from densiflow.models.similarity.standing import circular_mean_of
from densiflow.models.similarity.verdict import (
    APART,
    SIMILAR,
    VERDICTS,
    Bounds,
    Chance,
    Sample,
    negligible_distance,
    spread_of,
    verdict,
    windows_verdict,
    within_chance,
)

Method = Literal["deterministic", "monte-carlo"]
Samples = ArrayLike | UncertainObject
DensityLike = Density | DensityRecord | Mapping[str, Any] | bytes | str

DRAWS = 40_000
MIN_DRAWS, MAX_DRAWS = 100, 10_000_000
MAX_TURNS = 1_000
"""How often a density may go round its circle."""
_COUNTLESS = 1e18
"""The sample size of a density that states none: chance then excuses nothing."""


@dataclass(frozen=True)
class Comparison:
    """The scores of a pair. Swapping the pair changes nothing."""

    relative_error: float
    """|∫(f - g)| over the overlap of the supports, in [0, 1]; 1 if there is none."""
    absolute_error: float
    """∫|f - g|, in [0, 2]; 2 if the supports do not overlap."""
    wasserstein: float
    """The mean distance that mass must move, in the unit of the values."""
    similar: bool
    """Whether the verdict is `similar`."""
    relative_stderr: float | None = None
    """Standard error of `relative_error` under Monte Carlo; otherwise None."""
    absolute_stderr: float | None = None
    verdict: Verdict = field(kw_only=True)
    """`similar`, `different`, or `unknown` if there are too few readings to show a large difference."""


@dataclass(frozen=True)
class StreamComparison:
    aligned_share: float | None
    """The share of `positions` that are not different; None if there are none."""
    positions: dict[int, Comparison]
    """The positions at which both streams have an object, counted from 0."""


def compare(
    a: Samples | DensityLike,
    b: Samples | DensityLike,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    tolerance: float | None = None,
    period: float | None = None,
    paired: tuple[ArrayLike, ArrayLike] | None = None,
    alpha: float = ALPHA,
    method: Method = "deterministic",
    draws: int = DRAWS,
    seed: int = 0,
) -> Comparison:
    """Compare two sample sets, through the paper's KDE, or two densities, exactly as a worker does.

    A pair is `different` if its distance is neither negligible, which `tolerance` may define, nor within
    chance. `delta` replaces that test with a bound on the absolute error, and `epsilon` adds one on the
    relative error. `paired` has each side's means over the same stretches of time, in order, by which two
    that move together are told apart. `period` makes the values angles; densities bring their own. `alpha`,
    the mass that a support interval may leave out, and `method`, with its `draws` and `seed`, are for sample
    sets. Bad input raises a ValueError.

    >>> compare([358.0], [2.0], period=360).wasserstein
    4.0
    """
    _check_options(epsilon, delta, tolerance, period, alpha, method, draws, seed)
    bounds = Bounds.of(epsilon, delta, tolerance)
    if isinstance(a, _DENSITY_LIKE) and isinstance(b, _DENSITY_LIKE):
        if method != "deterministic":
            raise InputError("Densities are compared exactly; Monte Carlo is for sample sets.")
        one, other = _density(a), _density(b)
        period = shared_period(one, other, period)
        return compare_densities(one, other, bounds, period, _differ_as_pair(paired, period))
    if isinstance(a, _DENSITY_LIKE) or isinstance(b, _DENSITY_LIKE):
        raise InputError("Give two sample sets or two densities. A Window turns samples into a density.")
    first, second = (sorted_samples(x.samples if isinstance(x, UncertainObject) else x) for x in (a, b))
    pair = KdePair(first, second, alpha, period)
    relative, absolute, *stderrs = (
        pair.errors() if method == "deterministic" else pair.simulated_errors(draws, seed)
    )
    by_chance = bool(pair.overlap) and _samples_within_chance(first, second, period)
    chance = Chance(
        not _differ_as_pair(paired, period) and by_chance, (float(len(first)), float(len(second)))
    )
    wasserstein = float(_score(*pair.curves(), period)[2])
    # A KDE can smooth a difference away. Only a tolerance is about the distance that is published.
    steps = _steps(first, period), _steps(second, period)
    distance = _score(*steps, period)[2] if tolerance is None else wasserstein
    spreads = [_spread(curve, float(period or 0)) for curve in steps]
    found = verdict(
        relative, absolute, distance, negligible_distance(spreads[0], spreads[1], bounds), chance, bounds
    )
    return Comparison(relative, absolute, wasserstein, found == SIMILAR, *stderrs, verdict=VERDICTS[found])


def compare_streams(
    a: Iterable[Samples | None],
    b: Iterable[Samples | None],
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    tolerance: float | None = None,
    period: float | None = None,
    alpha: float = ALPHA,
    method: Method = "deterministic",
    draws: int = DRAWS,
    seed: int = 0,
) -> StreamComparison:
    """Compare two uncertain streams at each position that both have, with the options of `compare`.

    A stream is a sequence of sample sets, with None where one is missing.
    """
    _check_options(epsilon, delta, tolerance, period, alpha, method, draws, seed)
    if any(isinstance(stream, Mapping | str | bytes) or not np.iterable(stream) for stream in (a, b)):
        raise InputError("A stream must be a sequence of sample sets.")
    options: dict[str, Any] = {"epsilon": epsilon, "delta": delta, "period": period, "alpha": alpha}
    options["tolerance"] = tolerance
    positions = {}
    for position, (first, second) in enumerate(zip(a, b, strict=False)):
        if first is not None and second is not None:
            try:
                positions[position] = compare(first, second, method=method, draws=draws, seed=seed, **options)
            except InputError as error:
                raise InputError(f"Position {position}: {error}") from error
    aligned = sum(comparison.verdict != "different" for comparison in positions.values())
    return StreamComparison(aligned / len(positions) if positions else None, positions)


_DENSITY_LIKE = (Density, DensityRecord, Mapping, bytes, str)


def _density(snapshot: DensityLike) -> Density:
    return snapshot if isinstance(snapshot, Density) else Density.from_record(snapshot)


def shared_period(a: Density, b: Density, period: float | None = None) -> float | None:
    periods = {a.period or period, b.period or period, period or a.period}
    if len(periods) > 1:
        raise InputError(f"The periods disagree: {a.period} and {b.period}, with period={period}.")
    period = periods.pop()
    _check_period(period)
    return period


def compare_densities(
    a: Density, b: Density, bounds: Bounds, period: float | None, differ_as_pair: bool
) -> Comparison:
    if min(a.samples or 0, b.samples or 0) < 0:
        raise InputError("A density has a negative sample size.")
    if period and max(np.ptp(a.edges), np.ptp(b.edges)) > MAX_TURNS * period:
        raise InputError(f"A density spans more than {MAX_TURNS} periods of {period}.")
    curves = curve_of(a, period), curve_of(b, period)
    scores, turn = _score(*curves, period), float(period or 0)
    apart = scores[0] >= APART  # Only then do the deviations matter, which cost more than all the rest.
    one, other = (
        Sample(
            float(x.samples or _COUNTLESS),
            float(x.inflation),
            x.std() if apart else 0.0,
            _spread(curve, turn),
        )
        for x, curve in zip((a, b), curves, strict=True)
    )
    found = windows_verdict(scores, one, other, differ_as_pair, turn, bounds)
    relative, absolute, wasserstein = map(float, scores[:3])
    return Comparison(relative, absolute, wasserstein, found == SIMILAR, verdict=VERDICTS[found])


def _differ_as_pair(paired: tuple[ArrayLike, ArrayLike] | None, period: float | None) -> bool:
    """A stretch that either side lacks is left out."""
    if paired is None:
        return False
    try:
        first, second = np.array(paired, float).reshape(2, len(paired[0]))  # type: ignore[arg-type]
    except (ValueError, TypeError, LookupError):
        raise InputError("paired must be two sequences of numbers, of one length.") from None
    both = np.isfinite(first) & np.isfinite(second)
    return paired_means(first[both], second[both], float(period or 0)).differ


def _spread(curve: Floats, period: float) -> float:
    return spread_of(curve, period, circular_mean_of(curve, period) if period else 0.0)


def _steps(samples: Floats, period: float | None) -> Floats:
    """The curve of the samples' own CDF."""
    values = np.sort(wind(samples, period)) if period else samples
    values, counts = np.unique(values, return_counts=True)
    shares = np.append(0, counts.cumsum()).repeat(2)[1:-1] / len(samples)
    return np.column_stack([values.repeat(2), shares])


def _score(a: Floats, b: Floats, period: float | None) -> tuple[float, float, float, float, float]:
    return score(a, b, float(period or 0), np.empty((2, len(a) + len(b) + 1)))


def _samples_within_chance(a: Floats, b: Floats, period: float | None) -> bool:
    """Judged on the samples' own CDFs, since one outlier can set the bandwidth of a whole KDE."""
    if period:
        a, b = np.sort(wind(a, period)), np.sort(wind(b, period))
    steps = np.append(np.diff(a), np.diff(b))
    slack = steps[steps > 0].min() / STEP_PARTS if steps.any() else 0.0
    rise, fall = (
        float(np.max(np.arange(1, len(x) + 1) / len(x) - np.searchsorted(y, x + slack, "right") / len(y)))
        for x, y in ((a, b), (b, a))
    )
    return within_chance(rise, fall, float(len(a)), float(len(b)), float(period or 0))


def _check_options(
    epsilon: float | None,
    delta: float | None,
    tolerance: float | None,
    period: float | None,
    alpha: float,
    method: str,
    draws: int,
    seed: int,
) -> None:
    for name, value in ("epsilon", epsilon), ("delta", delta), ("tolerance", tolerance):
        if value is not None and not (isinstance(value, Real) and value >= 0):
            raise InputError(f"{name} must be a number, 0 or more, not {value!r}.")
    _check_period(period)
    check_alpha(alpha)
    if method not in ("deterministic", "monte-carlo"):
        raise InputError(f'method must be "deterministic" or "monte-carlo", not {method!r}.')
    if not (isinstance(draws, int | np.integer) and MIN_DRAWS <= draws <= MAX_DRAWS):
        raise InputError(f"draws must be a whole number from {MIN_DRAWS} to {MAX_DRAWS:,}, not {draws!r}.")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")


def _check_period(period: float | None) -> None:
    if period is not None and not (isinstance(period, Real) and 0 < period < math.inf):
        raise InputError(f"period must be a positive number, not {period!r}.")
