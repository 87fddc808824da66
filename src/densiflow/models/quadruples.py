"""A sub-window as a few quadruples, one per cluster of values.

A quadruple is (timestamp, count, mean, spread). The timestamp is the sub-window's, so it is not stored here.
`spread` is the population standard deviation, and is 0 exactly when the cluster holds one distinct value.
The live quadruples of a sub-window are sorted by mean. Merging keeps the total count, mean and variance.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats, Records
from densiflow.models.jit import kernel

QUADRUPLE = np.dtype([("mean", "<f8"), ("count", "<f4"), ("spread", "<f4")])
CLUSTERS = 36

_HEAVY = 1 / 12
"""A cluster with a larger share of the readings is split before any other, however narrow it is."""
_PINS = 8
"""How many repeated values can claim a cluster of their own ahead of the splitting."""
_MARGIN = 1.0001
"""A candidate must win by this factor, so that rounding, which depends on the unit, never breaks a tie."""
_LEAST_SPREAD = float(np.finfo(np.float32).tiny)

# Rows of the work table, whose columns are the items to be clustered, in order of value.
_MEAN, _COUNT, _VARIANCE, _FRESH = range(4)


@kernel
def _distinct(values: Floats, weights: Floats, table: Floats) -> int:
    """Put the distinct values, in order, and their counts into `table`; return how many there are.

    A value's place is the number of smaller ones. That is quadratic, but has no branch and vectorises,
    so that it beats a comparison sort on the few hundred values it is given.
    """
    size = len(values)
    for i in range(size):
        table[_COUNT, i] = 0.0
    for i in range(0, size, 4):
        a, b = values[i], values[min(i + 1, size - 1)]
        c, d = values[min(i + 2, size - 1)], values[min(i + 3, size - 1)]
        below_a = below_b = below_c = below_d = 0
        for j in range(size):
            below_a += values[j] < a
            below_b += values[j] < b
            below_c += values[j] < c
            below_d += values[j] < d
        places = (below_a, below_b, below_c, below_d)
        for k in range(min(4, size - i)):
            table[_MEAN, places[k]] = values[i + k]
            table[_COUNT, places[k]] += weights[i + k] if len(weights) else 1.0
    kept = 0
    for i in range(size):
        count = table[_COUNT, i]
        table[_MEAN, kept], table[_COUNT, kept], table[_VARIANCE, kept] = table[_MEAN, i], count, 0.0
        kept += count > 0
    return kept


@kernel
def _interleave(quadruples: Records, used: int, keep: float, new: Floats, size: int, items: Floats) -> int:
    """Merge the old quadruples and the new items into `items`, in order. Equal exact values become one."""
    old = taken = filled = 0
    while old < used or taken < size:
        limit = quadruples[old]["mean"] if old < used else math.inf
        while taken < size and new[_MEAN, taken] < limit:
            items[_MEAN, filled], items[_VARIANCE, filled] = new[_MEAN, taken], new[_VARIANCE, taken]
            items[_COUNT, filled] = items[_FRESH, filled] = new[_COUNT, taken]
            taken += 1
            filled += 1
        if old < used:
            spread, fresh = np.float64(quadruples[old]["spread"]), 0.0
            if taken < size and new[_MEAN, taken] == limit and spread == 0 and new[_VARIANCE, taken] == 0:
                fresh = new[_COUNT, taken]
                taken += 1
            items[_MEAN, filled], items[_VARIANCE, filled] = limit, spread * spread
            items[_COUNT, filled], items[_FRESH, filled] = keep * quadruples[old]["count"] + fresh, fresh
            filled += items[_COUNT, filled] > 1e-30
            old += 1
    return filled


@kernel
def _best_cut(items: Floats, start: int, stop: int, heavy: float) -> tuple[int, float]:
    """The least-squares cut of items[start:stop], and the priority of making it (0 if there is no cut).

    Heavy clusters go first, and are cut within their middle half: a long tail would otherwise use up every
    cluster, one outlier at a time. The others go by count³ × the spread that the cut removes.
    """
    means, counts = items[_MEAN, start:stop], items[_COUNT, start:stop]
    if len(means) < 2:
        return stop, 0.0
    origin = means[0]
    total = moment = 0.0
    for i in range(len(means)):
        total += counts[i]
        moment += counts[i] * (means[i] - origin)
    centre = moment / total
    least = 0.2499 * total if total > heavy else 0.0
    cut, best = 1, -1.0
    left = excess = 0.0
    for i in range(len(means) - 1):
        left += counts[i]
        excess += counts[i] * (means[i] - origin - centre)
        if left > least and total - left > least:
            gain = excess * excess / (left * (total - left))
            if gain > best * _MARGIN:
                cut, best = i + 1, gain
    if best >= 0 and total > heavy:
        return start + cut, 1e200 * total
    if best < 0:
        return start + cut, 0.0
    return start + cut, total * total * total * math.sqrt(best) + 1e-300


@kernel
def _compress(items: Floats, size: int, quadruples: Records) -> int:
    """Group the items into at most CLUSTERS runs, by repeated splitting, and store each as a quadruple."""
    total = 0.0
    for i in range(size):
        total += items[_COUNT, i]
    heavy = total * _HEAVY * _MARGIN
    stops = np.empty(size + 1, np.int64)
    starts, cuts = np.empty(CLUSTERS, np.int64), np.empty(CLUSTERS, np.int64)
    priorities = np.empty(CLUSTERS)
    if size <= CLUSTERS:
        for i in range(size):
            stops[i] = i + 1
    else:
        starts[0], stops[0] = 0, size
        cuts[0], priorities[0] = _best_cut(items, starts[0], size, heavy)
        for runs in range(1, CLUSTERS):
            chosen, best = 0, 0.0
            for run in range(runs):
                if priorities[run] > best:
                    chosen, best = run, priorities[run] * _MARGIN
            if best == 0:
                break
            start, cut = starts[chosen], cuts[chosen]
            starts[runs], stops[cut], stops[start] = cut, stops[start], cut
            cuts[chosen], priorities[chosen] = _best_cut(items, start, cut, heavy)
            cuts[runs], priorities[runs] = _best_cut(items, cut, stops[cut], heavy)
    used = start = 0
    while start < size:
        origin = items[_MEAN, start]
        count = moment = squares = 0.0
        for i in range(start, stops[start]):
            count += items[_COUNT, i]
            moment += items[_COUNT, i] * (items[_MEAN, i] - origin)
        shift = moment / count
        for i in range(start, stops[start]):
            distance = items[_MEAN, i] - origin - shift
            squares += items[_COUNT, i] * (items[_VARIANCE, i] + distance * distance)
        quadruples[used]["mean"] = origin + shift
        quadruples[used]["count"] = count
        quadruples[used]["spread"] = math.sqrt(squares / count)
        used += 1
        start = stops[start]
    return used


@kernel
def absorb(quadruples: Records, used: int, values: Floats, weights: Floats) -> int:
    """Merge up to a few hundred values into a sub-window's quadruples; return how many are now in use.

    Empty `weights` means that every value counts 1.
    """
    new, items = np.empty((3, len(values))), np.empty((4, len(values) + used))
    size = _interleave(quadruples, used, 1.0, new, _distinct(values, weights, new), items)
    return _compress(items, size, quadruples)


@kernel
def remember(history: Records, used: int, expired: Records, expired_used: int, keep: float) -> int:
    """Fold an expired sub-window into `history`, whose counts are first scaled by `keep`."""
    new, items = np.empty((3, expired_used)), np.empty((4, expired_used + used))
    for i in range(expired_used):
        spread = np.float64(expired[i]["spread"])
        new[_MEAN, i], new[_COUNT, i], new[_VARIANCE, i] = expired[i]["mean"], expired[i]["count"], spread**2
    return _compress(items, _interleave(history, used, keep, new, expired_used, items), history)
