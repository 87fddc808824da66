"""A published density: a histogram with uneven bins, plus point masses."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from densiflow.errors import InputError
from densiflow.models.arrays import Floats
from densiflow.models.density.curves import quantiles_of, trace, wind
from densiflow.models.density.drawing import draw
from densiflow.models.density.pooling import histogram_of, pool
from densiflow.models.ragged import new_ragged, put_row
from densiflow.models.records import SCHEMA, DensityRecord

MAX_BINS = 256
MAX_ATOMS = 128
_MASS_TOLERANCE = 1e-4
"""How far from 1 the masses of a record may sum, as after rounding by another program."""
_MERGED_CORNERS = 8192
"""A merged density is exact up to this many edges in all. Beyond that, its CDF is within 0.001."""

Seed = int | np.random.Generator | None


def _increases(points: list[float]) -> bool:
    """Strictly, and within the finite numbers."""
    return all(map(operator.lt, [-math.inf, *points], [*points, math.inf]))


def _plain(cell: Any) -> Any:
    """A data frame holds numpy's numbers and arrays, and has NaN or NA where JSON has null."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, list):
        return [item if type(item) is float else _plain(item) for item in cell]
    missing = type(cell).__name__ == "NAType" or (isinstance(cell, float) and math.isnan(cell))
    return None if missing else cell


class _Published(msgspec.Struct):
    """The fields of a density record that make up the density."""

    edges: list[float]
    mass: list[float]
    atoms: list[tuple[float, float]] = []
    schema: int = SCHEMA
    count: int | None = None
    effective_samples: int | None = None
    period: float | None = None
    weight: str = "readings"
    window_start: Any = None
    window_end: Any = None

    def seconds(self) -> float | None:
        """The bounds are text in JSON; in a data frame they are its own datetimes, or its NaT."""
        try:
            start, end = (
                at if isinstance(at, datetime) else msgspec.convert(at, datetime)
                for at in (self.window_start, self.window_end)
            )
        except msgspec.ValidationError:
            return None
        seconds = (end - start).total_seconds()
        return seconds if seconds > 0 else None


@dataclass(frozen=True, slots=True, eq=False)
class Density:
    """A distribution with the methods of a frozen one from `scipy.stats`.

    Bin i spreads `mass[i]` evenly from `edges[i]` to `edges[i + 1]`. Edges and atom values increase strictly,
    and all masses together sum to 1. A density of atoms alone has one edge and no bin. The constructor trusts
    its arrays, which must not be changed afterwards; `from_record` checks.

    >>> density = Density.from_record({"edges": [0, 2], "mass": [0.5], "atoms": [[3, 0.5]]})
    >>> float(density.cdf(1)), float(density.quantile(0.9)), density.mean()
    (0.25, 3.0, 2.0)
    """

    edges: Floats
    mass: Floats
    atom_values: Floats
    atom_masses: Floats
    samples: int | None = None
    """How many independent values it is worth, if known."""
    period: float | None = None
    inflation: float = 1.0
    """How many of its readings are worth one, because they follow each other closely."""
    seconds: float | None = None
    """The length of its window, if that is timed."""
    by_time: bool = False
    """Whether each reading counts for as long as its value held."""

    @classmethod
    def from_record(cls, record: DensityRecord | Mapping[str, Any] | bytes | str) -> Self:
        """Load a record of the density topic: decoded, as its JSON, or as a row of a data frame."""
        try:
            if isinstance(record, bytes | str):
                fields = msgspec.json.decode(record, type=_Published)
            elif isinstance(record, Mapping) or hasattr(record, "to_dict"):  # Or a row of pandas.
                row: Any = record
                given = ((name, row[name]) for name in _Published.__struct_fields__ if name in row)
                fields = msgspec.convert({name: _plain(cell) for name, cell in given}, _Published)
            else:
                fields = msgspec.convert(record, _Published, from_attributes=True)
        except msgspec.DecodeError as error:
            raise InputError(f"Not a density record: {error}") from error
        if fields.schema != SCHEMA:
            raise InputError(f"The record has schema {fields.schema}; this release reads {SCHEMA}.")
        atoms = sorted(fields.atoms)
        values, masses = (
            np.array([at for at, _ in atoms], float),
            np.array([mass for _, mass in atoms], float),
        )
        edges, mass = np.array(fields.edges or values[:1], float), np.array(fields.mass, float)
        if len(edges) != len(mass) + 1:
            raise InputError("Not a density record: it needs one more edge than it has bins.")
        if not (_increases(fields.edges) and _increases(values.tolist())):
            raise InputError("Not a density record: edges and atoms must be finite and increasing.")
        every = [*fields.mass, *masses.tolist()]
        if min(every, default=0) < 0 or not abs(sum(every) - 1) < _MASS_TOLERANCE:
            raise InputError("Not a density record: masses must not be negative, and must sum to 1.")
        samples = fields.effective_samples or fields.count
        inflation = max((fields.count or 0) / samples, 1.0) if samples else 1.0
        timing = fields.seconds(), fields.weight == "time"
        return cls(edges, mass, values, masses, samples, fields.period, inflation, *timing)

    @classmethod
    def merge(cls, densities: "Iterable[Density]", weights: ArrayLike | None = None) -> Self:
        """The density of the readings of several windows together.

        Each weighs as much as it has readings, or all the same if any does not say. If any is weighted by
        time, each weighs as much as its window is long. `weights` replaces both rules.

        >>> night = Density.from_record({"edges": [0, 1], "mass": [1], "count": 30})
        >>> day = Density.from_record({"edges": [5, 6], "mass": [1], "count": 10})
        >>> float(Density.merge([night, day]).cdf(3))
        0.75
        """
        parts = list(densities)
        if not parts or not all(isinstance(part, Density) for part in parts):
            raise InputError(
                "merge needs a list of one or more densities; Density.from_record loads a record."
            )
        if len({part.period or None for part in parts}) > 1:
            raise InputError("Densities with different periods cannot be merged.")
        counts = np.array([(part.samples or 0) * part.inflation for part in parts])
        by_time = any(part.by_time for part in parts)
        if weights is None and by_time and (weights := time_weights(parts)) is None:
            raise InputError(
                "To merge by time, each record needs window_start and window_end; or give weights."
            )
        if weights is None:
            weights = counts if counts.all() else np.ones(len(parts))
        shares = np.array(weights, float)
        if shares.shape != counts.shape or not (shares.min() >= 0 and 0 < shares.sum() < math.inf):
            raise InputError("merge needs one finite weight for each density, none negative and not all 0.")
        curves, period = new_ragged(np.empty((0, 2))), parts[0].period
        for row, part in enumerate(compress(parts, shares)):
            put_row(curves, row, curve_of(part, period))
        histogram = histogram_of(pool(curves, shares[shares > 0], _MERGED_CORNERS), 0.0)
        lengths = [part.seconds or 0.0 for part in compress(parts, shares)]
        seconds = sum(lengths) if all(lengths) else None
        if not counts.all():
            return cls(*histogram, period=period, seconds=seconds, by_time=by_time)
        worth = np.array([part.samples for part in parts], float)
        samples = max(round(1 / ((shares / shares.sum()) ** 2 / worth).sum()), 1)
        inflation = max(float(counts[shares > 0].sum()) / samples, 1.0)
        return cls(*histogram, samples, period, inflation, seconds, by_time)

    def pdf(self, x: ArrayLike) -> Floats:
        """The density of the continuous part. Atoms have none: see `pmf`."""
        x = np.asarray(x, dtype=float)
        heights = np.concatenate(([0.0], self.mass / np.diff(self.edges), [0.0]))
        bins = np.searchsorted(self.edges, x, side="right") - (x == self.edges[-1])
        return np.where(np.isnan(x), np.nan, heights[bins])[()]

    def pmf(self, x: ArrayLike) -> Floats:
        """The probability of exactly x."""
        x = np.asarray(x, dtype=float)
        atom = np.searchsorted(self.atom_values, x)
        return np.where(
            np.append(self.atom_values, np.nan)[atom] == x, np.append(self.atom_masses, 0)[atom], 0
        )[()]

    def cdf(self, x: ArrayLike) -> Floats:
        """The probability of x or less."""
        x = np.asarray(x, dtype=float)
        in_bins, in_atoms = np.append(0, self.mass).cumsum(), np.append(0, self.atom_masses).cumsum()
        below = np.interp(x, self.edges, in_bins) + in_atoms[np.searchsorted(self.atom_values, x, "right")]
        return np.where(np.isnan(x), np.nan, below / float(in_bins[-1] + in_atoms[-1]))[()]

    def sf(self, x: ArrayLike) -> Floats:
        """The probability of more than x."""
        return 1 - self.cdf(x)

    def ppf(self, q: ArrayLike) -> Floats:
        """The least x whose `cdf` reaches q; NaN for q outside [0, 1]."""
        q = np.asarray(q, dtype=float)
        valid = (q >= 0) & (q <= 1)
        levels = np.where(valid, q, 0).ravel()
        order, ascending, found = levels.argsort(), np.empty(len(levels)), np.empty(len(levels))
        quantiles_of(curve_of(self), 0.0, levels[order], ascending)
        found[order] = ascending
        return np.where(valid, found.reshape(q.shape), np.nan)[()]

    quantile = ppf

    def isf(self, q: ArrayLike) -> Floats:
        """The x that is exceeded with probability q."""
        return self.ppf(1 - np.asarray(q, dtype=float))

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Floats:
        """Random draws."""
        return self.ppf(np.random.default_rng(random_state).random(size))

    def sample(self, shape: int | tuple[int, ...] = (), rng: Seed = None) -> Floats:
        """Random draws, under the names of scipy's newer distributions."""
        return self.rvs(shape, rng)

    def support(self) -> tuple[float, float]:
        return self.interval(1.0)

    def interval(self, confidence: float) -> tuple[float, float]:
        """The range around the median that holds this share of the mass."""
        low, high = self.ppf([(1 - confidence) / 2, (1 + confidence) / 2])
        return float(low), float(high)

    def median(self) -> float:
        """With a period, that of the circle cut opposite its mean."""
        if not self.period:
            return float(self.ppf(0.5))
        median = np.empty(1)
        quantiles_of(curve_of(self, self.period), float(self.period), np.full(1, 0.5), median)
        return float(wind(median, self.period)[0])

    def mean(self) -> float:
        """With a period, the circular mean."""
        if self.period:
            return float(
                wind(np.angle([self._resultant(self.period)]) / math.tau * self.period, self.period)[0]
            )
        origin = self.edges[0]
        centres, masses = self._parts(origin)
        return float(origin + np.average(centres, weights=masses))

    def var(self) -> float:
        """With a period, the square of the circular standard deviation."""
        if self.period:
            length = min(abs(self._resultant(self.period)), 1.0)
            return -2 * math.log(length) * (self.period / math.tau) ** 2 + 0.0 if length else math.inf
        centres, masses = self._parts(self.mean())
        return float(masses @ centres**2 + self.mass @ np.diff(self.edges) ** 2 / 12)

    def std(self) -> float:
        return float(np.sqrt(self.var()))

    def _repr_svg_(self) -> str:
        return draw(self.edges, self.mass, self.atom_values, self.atom_masses)

    def _resultant(self, period: float) -> complex:
        """The mean of the angles as points on the unit circle."""
        centres, masses = self._parts(0.0)
        shrunk = np.append(np.sinc(np.diff(self.edges) / period), np.ones(len(self.atom_values)))
        return complex(np.average(shrunk * np.exp(1j * math.tau * centres / period), weights=masses))

    def _parts(self, origin: float) -> tuple[Floats, Floats]:
        """The centre, measured from `origin`, and the mass of every bin and atom."""
        edges = self.edges - origin
        centres = np.concatenate(((edges[:-1] + edges[1:]) / 2, self.atom_values - origin))
        return centres, np.concatenate((self.mass, self.atom_masses))


def time_weights(densities: Sequence[Density]) -> Floats | None:
    """The lengths of their windows, if all are timed and any is weighted by time.

    One is enough: a sensor's first windows count its readings, until it is seen to report on change.
    """
    seconds = np.array([density.seconds or 0.0 for density in densities])
    return seconds if seconds.all() and any(density.by_time for density in densities) else None


def curve_of(density: Density, period: float | None = None, start: float = 0.0) -> Floats:
    """The curve of a density; with a period, wound onto the circle [start, start + period]."""
    curve = _curve(density)
    if period:
        end, (before, last) = start + period, curve[-2:, 0]
        if curve[0, 0] < start or last > end or before == end:
            return _curve(wound(density, period, start))
    return curve


def _curve(density: Density) -> Floats:
    parts = density.edges, density.mass, density.atom_values, density.atom_masses
    curve = np.empty((len(density.edges) + 2 * len(density.atom_values), 2))
    edges, mass, atom_values, atom_masses = (np.array(part, dtype=np.float64) for part in parts)
    return curve[: trace(edges, mass, atom_values, atom_masses, curve)]


def wound(density: Density, period: float, start: float) -> Density:
    edges = np.unique(np.append(wind(density.edges, period, start), (start, start + period)))
    below = np.append(0.0, density.mass).cumsum()
    first, last = (math.floor((edge - start) / period) for edge in density.edges[[0, -1]])
    mass = np.zeros(len(edges) - 1)
    for turn in range(first, last + 1):
        mass += np.diff(np.interp(edges + turn * period, density.edges, below)).clip(0)
    values, which = np.unique(wind(density.atom_values, period, start), return_inverse=True)
    return Density(edges, mass, values, np.bincount(which, density.atom_masses).astype(np.float64))
