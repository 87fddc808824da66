"""Nearest curves by Wasserstein-1, without scoring every pair.

Curves stand in order of their sketches' sums, which differ by no more than the curves do. The search for one
curve works outwards from its place, and ends where that difference alone rules out the rest. A peer is scored
exactly only while its bounds leave it a chance, so the result is that of scoring all pairs.
"""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.density.sorting import order_of
from densiflow.models.jit import borrowed, jit, vector_jit
from densiflow.models.lanes import sum_of
from densiflow.models.ragged import Ragged, new_ragged, peek, put_row
from densiflow.models.similarity.scores import score
from densiflow.models.similarity.sketches import COARSE_BLOCKS

EXTRA_SCORES = 400
"""Most peers scored for one sensor beyond those it lists, should the bounds tell nothing apart."""
REACH = 20_000
"""Most places that the search goes either way, should the sums tell nothing apart."""
_STRIDE = 64
"""Places whose coarse bounds are worked out at once."""

WASSERSTEIN, PEER, RELATIVE, ABSOLUTE, RISE, FALL = range(6)
FIELDS = 6


class _Index(NamedTuple):
    """A group's curves by place."""

    order: Ints
    """The curve at each place."""
    sums: Floats
    fine: Floats
    """The sketches, by curve."""
    coarse: Floats
    bounds: Floats
    """The least that each can be from the curve whose peers are sought."""


class _Scoring(NamedTuple):
    period: float
    found: Floats
    scratch: Floats


def all_distances(curves: list[Floats], period: float) -> Floats:
    """The Wasserstein distance of every pair, in the order of scipy's `pdist`."""
    ragged = new_ragged(curves[0])
    for row, curve in enumerate(curves):
        put_row(ragged, row, curve)
    return _score_all(ragged, period)


@jit
def scratch_for(curves: Ragged[Floats]) -> Floats:
    """Room for `score` to work on any two of the curves."""
    longest = 0
    for row in range(len(curves)):
        longest = max(longest, len(peek(curves, row)))
    return np.empty((2, 2 * longest + 1))


@jit
def _score_all(curves: Ragged[Floats], period: float) -> Floats:
    scratch, distances, pair = scratch_for(curves), np.empty(len(curves) * (len(curves) - 1) // 2), 0
    for i in range(len(curves)):
        for j in range(i + 1, len(curves)):
            distances[pair] = score(curves[i], curves[j], period, scratch)[2]
            pair += 1
    return distances


@jit
def nearest(curves: Ragged[Floats], fine: Floats, period: float, found: Floats) -> Ints:
    """Fill in FIELDS numbers for each of a curve's nearest peers, the nearest first. `found` must be all -1.

    `fine` holds their sketches. Returns the order of their sums, in which a place is an index.
    """
    fine, found, unordered = borrowed(fine), borrowed(found), np.empty(len(fine))
    for curve in range(len(fine)):
        unordered[curve] = sum_of(fine[curve])
    order, sums = order_of(unordered), np.empty(len(fine))
    for place in range(len(order)):
        sums[place] = unordered[order[place]]
    coarse, scratch = _coarse_sketches(fine, order), scratch_for(curves)
    bounds, waiting = np.empty(len(order)), np.empty(len(order), np.int64)
    index = _Index(order, sums, fine, coarse, bounds)
    scoring = _Scoring(period, found, scratch)
    for place in range(len(order)):
        curve, best = order[place], found[order[place]]
        own, (low, high) = peek(curves, curve), _shortlist(index, place, best)
        for entry in best:
            other = int(entry[PEER])
            bounds[other] = math.inf
            _fill(scoring, own, peek(curves, order[other]), curve, order[other], entry, math.inf)
        worst = _worst(best)
        limit = best[worst, WASSERSTEIN]
        candidates = _candidates(index, place, low, high, limit, waiting)
        for _ in range(min(candidates, EXTRA_SCORES)):
            other = waiting[0]
            for k in range(1, candidates):
                if bounds[waiting[k]] < bounds[other]:
                    other = waiting[k]
            if bounds[other] >= limit:
                break
            bounds[other] = math.inf
            _fill(scoring, own, peek(curves, order[other]), curve, order[other], best[worst], limit)
            worst = _worst(best)
            limit = best[worst, WASSERSTEIN]
        _sort(best)
    return order


@jit
def _coarse_sketches(fine: Floats, order: Ints) -> Floats:
    """One column for each place."""
    coarse, each = np.empty((COARSE_BLOCKS, len(order))), fine.shape[1] // COARSE_BLOCKS
    for place in range(len(order)):
        for block in range(COARSE_BLOCKS):
            total = 0.0
            for k in range(each):
                total += fine[order[place], block * each + k]
            coarse[block, place] = total
    return coarse


@jit
def _next_stride(sums: Floats, place: int, low: int, high: int, limit: float) -> tuple[int, int]:
    """The places beside low..high, on the nearer side, that may lie within the limit; empty if none do."""
    below = sums[place] - sums[low - 1] if low > max(place - REACH, 0) else math.inf
    above = sums[high] - sums[place] if high < min(place + REACH, len(sums)) else math.inf
    if min(below, above) >= limit:
        return high, high
    return (max(low - _STRIDE, 0), low) if below < above else (high, min(high + _STRIDE, len(sums)))


@jit
def _shortlist(index: _Index, place: int, best: Floats) -> tuple[int, int]:
    """Put into `best` the places with the smallest fine bounds. Returns the range that now has `bounds`."""
    order, sums, fine, coarse, bounds = index
    bounds[place] = limit = math.inf
    filled = worst = 0
    low, high = place, place + 1
    start, stop = max(place - len(best), 0), min(place + len(best) + 1, len(order))
    while start < stop:
        _coarse_bounds(coarse, place, start, bounds[start:stop])
        bounds[place] = math.inf
        for other in range(start, stop):
            if bounds[other] < limit:
                bounds[other] = _fine_bound(fine, order[place], order[other])
                if bounds[other] < limit:
                    best[worst, WASSERSTEIN], best[worst, PEER] = bounds[other], other
                    filled += 1
                    worst = filled
                    if filled >= len(best):
                        worst = _worst(best)
                        limit = best[worst, WASSERSTEIN]
        low, high = min(low, start), max(high, stop)
        start, stop = _next_stride(sums, place, low, high, limit)
    return low, high


@jit
def _candidates(index: _Index, place: int, low: int, high: int, limit: float, waiting: Ints) -> int:
    """Put into `waiting` the places whose fine bounds are within the limit. Returns how many."""
    order, sums, fine, coarse, bounds = index
    start, stop = _next_stride(sums, place, low, high, limit)
    while start < stop:
        _coarse_bounds(coarse, place, start, bounds[start:stop])
        low, high = min(low, start), max(high, stop)
        start, stop = _next_stride(sums, place, low, high, limit)
    count = 0
    for other in range(low, high):
        if bounds[np.uint64(other)] < limit:
            bounds[other] = _fine_bound(fine, order[place], order[other])
            waiting[count] = other
            count += bounds[other] < limit
    return count


@jit
def slot_of(found: Floats, curve: int, peer: int) -> int:
    """Where a curve lists that peer; -1 if it does not."""
    for slot in range(found.shape[1]):
        if found[curve, slot, PEER] == peer:
            return slot
    return -1


@jit
def _fill(
    scoring: _Scoring, own: Floats, other: Floats, curve: int, peer: int, entry: Floats, limit: float
) -> None:
    """Put the peer's scores into `entry` if it is nearer than `limit`. Its own list may have them."""
    period, found, scratch = scoring
    slot = slot_of(found, peer, curve)
    if slot >= 0:
        if found[peer, slot, WASSERSTEIN] < limit:
            for field in range(FIELDS):
                entry[field] = found[peer, slot, field]
            entry[PEER], entry[RISE], entry[FALL] = peer, entry[FALL], entry[RISE]
        return
    relative, absolute, wasserstein, rise, fall = score(own, other, period, scratch)
    if wasserstein < limit:
        entry[WASSERSTEIN], entry[PEER], entry[RELATIVE] = wasserstein, peer, relative
        entry[ABSOLUTE], entry[RISE], entry[FALL] = absolute, rise, fall


@jit
def _worst(best: Floats) -> int:
    worst = 0
    for slot in range(1, len(best)):
        if best[slot, WASSERSTEIN] > best[worst, WASSERSTEIN]:
            worst = slot
    return worst


@jit
def _sort(best: Floats) -> None:
    """By distance, then by peer. Shell's method, since `neighbours = all` makes the lists long."""
    gap = len(best)
    while gap > 1:
        gap = (gap + 1) // 3
        for start in range(gap, len(best)):
            i = start
            while i >= gap and (best[i - gap, WASSERSTEIN], best[i - gap, PEER]) > (
                best[i, WASSERSTEIN],
                best[i, PEER],
            ):
                for field in range(FIELDS):
                    best[i, field], best[i - gap, field] = best[i - gap, field], best[i, field]
                i -= gap


@vector_jit
def _coarse_bounds(coarse: Floats, place: int, start: int, bounds: Floats) -> None:
    """Of the places from `start` on."""
    for k in range(len(bounds)):
        bounds[k] = 0.0
    for block in range(COARSE_BLOCKS):
        own, others = coarse[block, place], coarse[block, start:]
        for k in range(len(bounds)):
            bounds[k] += abs(others[k] - own)


@vector_jit
def _fine_bound(fine: Floats, curve: int, other: int) -> float:
    total = 0.0
    for block in range(fine.shape[1]):
        total += abs(fine[curve, block] - fine[other, block])
    return total
