"""A sub-window as a few quadruples, one per cluster of values.

A quadruple is (timestamp, count, mean, spread). The timestamp is the sub-window's, so it is not stored here.
`spread` is the population standard deviation, and is 0 exactly when the cluster holds one distinct value.
The live quadruples of a sub-window are sorted by mean. Merging keeps the total count, mean and variance.

Thresholds lie just off round numbers, so that readings on a regular grid never tie with one: rounding, which
depends on the unit, would break the tie.
"""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.sorting import sort_and_count
from densiflow.models.jit import jit, plain, vector_jit
from densiflow.models.structured import Float32, Record, Rows, dtype_of


class Quadruple(NamedTuple):
    timestamp: float
    """Where the sub-window starts: in seconds since the epoch or, in a count window, in readings."""
    count: float  # type: ignore[assignment]
    mean: float
    spread: float


class Cluster(Record):
    """A quadruple as it is stored. Its time is that of its sub-window."""

    mean: float
    count: Float32
    spread: Float32


QUADRUPLE = dtype_of(Cluster)
CLUSTERS = 36

_REACH = 2.21
"""A new value within this many spreads of a cluster's mean joins it."""
_RUNS = 44
"""About how many runs the other new values are grouped into, before clusters are merged."""
_BREAK = 10.01
"""A run ends at a gap this many times the span of the three values on one side of it."""
_CHASM = 1 / 40.01
"""An empty interval of this share of the whole range is bridged only when nothing else is left."""
_OVERSIZE = 0.1249
"""A cluster with a larger share of the readings stops growing."""
_ATOM_PENALTY = 30.0
"""The added loss, per reading, of merging away a value that repeats much more than the others."""
_REPEATED = 1.9
"""A value repeats notably at this many times the typical count, or more where counts are uneven."""
_NOTABLE_OF_ALL, _NOTABLE_OF_NEW, _AMPLE_OF_NEW = 0.0039, 0.0099, 0.029
"""Shares of the readings below which a repeated value is too light to be worth a cluster of its own. The
last is always enough."""
_RUN_SLACK = 0.499
"""A run is full about half a value before its quota, so that it does not overshoot."""
_FEW_RUNS = 1.5 * _RUNS
"""No more distinct values than this are not grouped into runs at all."""
_SHORT_OF_NEXT = 0.999
"""Keeps a cluster's reach just short of the point that divides it from the next."""
_INRUSH, _INRUSH_SLACK = 2.51, 0.0301
"""Readings have moved if a cluster's share of the new ones is this multiple of its old share, plus this."""
_ISOLATED = 400.1
"""Two clusters are apart if their squared distance is this many times their variances: 20 spreads."""
_CHASM_PENALTY = 0.15
"""The added loss, per reading of the sub-window, of merging across a chasm."""
_LOSS_STEPS = 3e4
"""Losses are rounded to this many steps per unit of mean loss, so that the unit cannot break a tie."""
_SHARPNESS = 100
"""In variance: an exact value is taken as a tenth as wide as the closest pair of clusters."""
_FINEST, _COARSEST = 1e-200, 1e100
"""Bounds on the variance of the closest pair, so that no product with it overflows."""
_LOG_BOW = 0.3466
"""Of the parabola that stands in for the logarithm between two powers of 2: it gives the least error."""

# The columns of the work table, whose rows are clusters in order of mean.
_MEAN, _COUNT, _VARIANCE, _ATOM, _ENTROPY = range(5)
_PIECE = 512
_ROW_BITS = 10
_MOST_LOSS = 2e6
_NEVER = 2**31 - 1


@jit
def _place(table: Floats, size: int, mean: float, count: float, variance: float, atom: bool) -> int:
    """Insert a cluster in order of mean; return the new number of rows."""
    row = size
    while row and table[row - 1, _MEAN] > mean:
        for column in range(_ENTROPY):
            table[row, column] = table[row - 1, column]
        row -= 1
    table[row, _MEAN], table[row, _COUNT] = mean, count
    table[row, _VARIANCE], table[row, _ATOM] = max(variance, 0.0), atom
    return size + 1


@vector_jit
def _repetition(counts: Floats) -> tuple[float, float, float]:
    """Of the distinct values' counts: the sum, a typical one, and the level of one that is far above most."""
    total = inverses = 0.0
    least = counts[0]
    for i in range(len(counts)):
        total += counts[i]
        inverses += 1 / counts[i]
        least = counts[i] if counts[i] < least else least
    typical = len(counts) / inverses
    return total, typical, _REPEATED * typical * (typical / least) ** 2


@jit
def _covered(quadruples: Rows[Cluster], used: int, k: int, values: Floats, taken: int) -> tuple[int, int]:
    """The range of the values from `taken` on that cluster k reaches."""
    mean, spread = quadruples[k].mean, np.float64(quadruples[k].spread)
    reach, first = _REACH * spread, taken
    while first < len(values) and values[first] < mean - reach:
        first += 1
    if k + 1 < used and spread > 0:
        above = quadruples[k + 1]
        reach = min(reach, (above.mean - mean) * (_SHORT_OF_NEXT * spread / (spread + above.spread)))
    last = first
    while last < len(values) and values[last] <= mean + reach:
        last += 1
    return first, last


class _Breaks(NamedTuple):
    """What ends a run of values."""

    stands_out: float
    """A value with a greater count is an atom."""
    full: float
    """The weight of a whole run."""
    chasm: float
    """The widest gap within one."""


@jit
def _place_runs(
    table: Floats, rows: int, values: Floats, counts: Floats, start: int, end: int, breaks: _Breaks
) -> int:
    """Insert values[start:end], which no cluster takes, as runs."""
    size, taken, (stands_out, full, chasm) = len(values), start, breaks
    while taken < end:
        origin, weight, moment, squares = values[taken], counts[taken], 0.0, 0.0
        atom = weight > stands_out
        stop = taken if atom or size <= _FEW_RUNS else min(end, size - 2)
        taken += 1
        while 2 < taken < stop and weight < full and counts[taken] <= stands_out:
            span = min(values[taken - 1] - values[taken - 3], values[taken + 2] - values[taken])
            if values[taken] - values[taken - 1] > min(_BREAK * span, chasm):
                break
            distance = values[taken] - origin
            weight += counts[taken]
            moment += counts[taken] * distance
            squares += counts[taken] * distance * distance
            taken += 1
        shift = moment / weight
        rows = _place(table, rows, origin + shift, weight, squares / weight - shift * shift, atom)
    return rows


@jit
def _sweep(quadruples: Rows[Cluster], used: int, values: Floats, counts: Floats, table: Floats) -> int:
    """Fill the table with the old clusters, grown by the new values they cover, and runs of the others.

    A cluster takes no values if it is oversized, or if far more arrive than its share so far predicts:
    the readings have then moved, and need clusters of their own.
    """
    size, old = len(values), 0.0
    for k in range(used):
        old += quadruples[k].count
    new, typical, repeated = _repetition(counts)
    notable = max(_NOTABLE_OF_ALL * (old + new), _NOTABLE_OF_NEW * new)
    stands_out = max(repeated, min(notable, _AMPLE_OF_NEW * new))
    full, chasm = ((size - 1) // _RUNS + _RUN_SLACK) * typical, (values[size - 1] - values[0]) * 2 * _CHASM
    breaks = _Breaks(stands_out, full, chasm)
    rows = taken = plain(0)
    for k in range(used):
        mean = quadruples[k].mean
        count, spread = float(np.float64(quadruples[k].count)), float(np.float64(quadruples[k].spread))
        first, last = _covered(quadruples, used, k, values, taken)
        arriving = 0.0
        for i in range(first, last):
            arriving += counts[i]
        moved = arriving > new * (_INRUSH * count / old + _INRUSH_SLACK)
        if spread > 0 and (count > _OVERSIZE * old or moved):
            first = last
        rows = _place_runs(table, rows, values, counts, taken, first, breaks)
        moment, squares = 0.0, count * spread * spread
        for i in range(first, last):
            atom = spread > 0 and counts[i] > stands_out
            if atom:
                rows = _place(table, rows, values[i], counts[i], 0.0, atom)
            else:
                distance = values[i] - mean
                count += counts[i]
                moment += counts[i] * distance
                squares += counts[i] * distance * distance
        taken, shift = last, moment / count
        atom = spread == 0 and (count > max(repeated, notable) or arriving > stands_out)
        rows = _place(table, rows, mean + shift, count, squares / count - shift * shift, atom)
    return _place_runs(table, rows, values, counts, taken, size, breaks)


@jit
def _merged(table: Floats, a: int, b: int) -> tuple[float, float, float]:
    """The mean, count and variance of two clusters together."""
    count = table[a, _COUNT] + table[b, _COUNT]
    share_a, share_b = table[a, _COUNT] / count, table[b, _COUNT] / count
    distance = table[b, _MEAN] - table[a, _MEAN]
    variance = share_a * (table[a, _VARIANCE] + share_b * distance * distance) + share_b * table[b, _VARIANCE]
    return min(table[a, _MEAN] + share_b * distance, table[b, _MEAN]), count, variance


@jit
def _log(ratio: float) -> float:
    """The logarithm to within 0.006, from the number's own exponent and a parabola through its mantissa."""
    bits = np.float64(ratio).view(np.int64)
    mantissa = (bits & ((1 << 52) - 1)) * 2.0**-52
    return float((bits * 2.0**-52 - 1023 + _LOG_BOW * mantissa * (1 - mantissa)) * math.log(2))


@jit
def _merge_key(table: Floats, a: int, b: int, zoom: float, total: float, chasm: float) -> int:
    """The loss of merging two clusters, rounded, with row `a` in the low bits: ties go to the first row.

    The loss is the rise in the sum of count × log variance. It has no unit, so a narrow mode gets as many
    clusters as a wide one of equal mass, and it is large across a gap.
    """
    _, count, variance = _merged(table, a, b)
    loss = count * _log(variance * zoom + 1) - table[a, _ENTROPY] - table[b, _ENTROPY]
    if count > _OVERSIZE * total:
        loss += count
    distance = table[b, _MEAN] - table[a, _MEAN]
    apart = distance * distance > _ISOLATED * (table[a, _VARIANCE] + table[b, _VARIANCE])
    loss += _CHASM_PENALTY * total * (apart & (distance > chasm))
    return int(min(max(loss * (_LOSS_STEPS / total), 0.0), _MOST_LOSS) + 0.5) << _ROW_BITS | a


@jit
def _compress(table: Floats, size: int, quadruples: Rows[Cluster]) -> int:
    """Merge the neighbours that lose least until CLUSTERS are left, and store those as quadruples."""
    before, after, keys = np.empty(size + 1, np.int64), np.empty(size, np.int64), np.empty(size, np.int32)
    total, finest = 0.0, _COARSEST
    for i in range(size):
        before[i], after[i], keys[i] = i - 1, i + 1, _NEVER
        total += table[i, _COUNT]
        if i:
            pair = (
                (table[i, _MEAN] - table[i - 1, _MEAN]) ** 2 + table[i, _VARIANCE] + table[i - 1, _VARIANCE]
            )
            finest = min(finest, pair if pair > 0 else finest)
    if size > CLUSTERS:
        chasm = (table[size - 1, _MEAN] - table[0, _MEAN]) * _CHASM
        zoom = _SHARPNESS / (finest + _FINEST)
        for i in range(size):
            entropy = _log(table[i, _VARIANCE] * zoom + 1) - _ATOM_PENALTY * table[i, _ATOM]
            if table[i, _VARIANCE] == 0 and 0 < i < size - 1:  # and wider where values are sparse
                room = min(table[i, _MEAN] - table[i - 1, _MEAN], table[i + 1, _MEAN] - table[i, _MEAN])
                entropy += _log(room * room * zoom / _SHARPNESS + 1) / 2
            table[i, _ENTROPY] = table[i, _COUNT] * entropy
            if i:
                keys[i - 1] = _merge_key(table, i - 1, i, zoom, total, chasm)
        for _ in range(size - CLUSTERS):
            least = np.int32(_NEVER)
            for i in range(size):
                least = min(least, keys[i])
            a = int(least) & ((1 << _ROW_BITS) - 1)
            b = after[a]
            table[a, _MEAN], table[a, _COUNT], table[a, _VARIANCE] = _merged(table, a, b)
            table[a, _ENTROPY] = table[a, _COUNT] * _log(table[a, _VARIANCE] * zoom + 1)
            after[a], before[after[b]], keys[b] = after[b], a, _NEVER
            keys[a] = _merge_key(table, a, after[a], zoom, total, chasm) if after[a] < size else _NEVER
            if a:
                keys[before[a]] = _merge_key(table, before[a], a, zoom, total, chasm)
    used = row = 0
    while row < size:
        quadruples[used].mean, quadruples[used].count = table[row, _MEAN], table[row, _COUNT]
        quadruples[used].spread = math.sqrt(table[row, _VARIANCE])
        used, row = used + 1, after[row]
    return used


@jit
def absorb(quadruples: Rows[Cluster], used: int, values: Floats, weights: Floats) -> int:
    """Merge finite values into a sub-window's quadruples; return how many of these are now in use.

    Weights are positive; empty `weights` means that every value counts 1.
    """
    table = np.empty((min(len(values), _PIECE) + CLUSTERS, _ENTROPY + 1))
    for start in range(0, len(values), _PIECE):
        distinct, counts = sort_and_count(values[start : start + _PIECE], weights[start : start + _PIECE])
        used = _compress(table, _sweep(quadruples, used, distinct, counts, table), quadruples)
    return used
