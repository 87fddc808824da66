"""From overlapping clusters to stretches without gaps, and from a stretch to a raw histogram.

Each cluster is spread over an interval `lows[i]`..`highs[i]` around its mean. Clusters are in order of mean.
"""

import math

from densiflow.models import lanes
from densiflow.models.arrays import TINY, TRACE, Floats, Ints
from densiflow.models.jit import jit, plain
from densiflow.models.lanes import Lanes, sum_of
from densiflow.models.scratch import Scratch, floats, ints

MAX_STRETCHES = 64

_WITNESSES = 7.5
"""Up to how many readings beside an empty interval say how close together readings are there."""
_SURPRISE = 1e5
"""An empty interval is a gap if evenly scattered readings would leave it once in this many."""
_LEAST_SURPRISE = 0.7 * math.log(_SURPRISE) ** 3
"""n³ × (_SURPRISE ** (1 / n) - 1) is never less, since eˣ - 1 > 0.7 x³."""
_LEAST_GAP = 40.01
"""In mean spacings. In a tail, spacings grow too fast for the rule above."""
_SEVERAL = 1.5
"""A count above this is more than one reading, and so has a spacing."""
_CLEARLY_LESS = 0.999
"""Keeps rounding from choosing between two equal gaps."""
_MARGIN, _LOPSIDED = 1.5, 3
"""A stretch ends this many spacings past its last reading. A spacing counts up to this many times that
across the gap, so that a sparse side does not fill it."""
_HEAVY_CELLS = 3.01
"""Two clusters that hold this many cells' worth of readings get an edge between them."""
_CLIFF_WIDTHS, _CLIFF_COUNT = 2.01, 9.5
"""A first cluster of more readings than this, this many widths from the left end, gets an empty cell."""
_SLIVER = 1000
"""No cell is narrower than one part in this many of a cluster."""
_MOST_NEED, _LEAST_NEED = 5.0, 0.7
"""A reading's claim on cells, beside the typical and the average one: tails must not starve the middle."""
_NEARER = 0.4987
"""A cell ends before the next if it is then nearer to its quota. Just off a half, so that no grid ties."""


@jit
def _may_be_gaps(widths: Lanes, counts: Floats, near: Lanes, far: Floats, first: int, way: int) -> Lanes:
    """Above 0 where `_spacing` may allow a gap on that side. It is far cheaper, and seldom so."""
    steps, excess = lanes.spread(-1.0), lanes.spread(-1.0)
    for i in range(first, first + way * math.ceil(_WITNESSES), way):
        steps = steps + lanes.load(counts, i, 0.0)
        span, square = abs(lanes.load(far, i, math.nan) - near), steps * steps
        least = span * lanes.greatest(_LEAST_GAP * square, _LEAST_SURPRISE)
        excess = lanes.greatest(widths * steps * square - least, excess)
        if not lanes.any_less(steps, _WITNESSES - 1):
            break
    return (excess >= 0.0) + (steps < _WITNESSES - 1)


@jit
def _spacing(counts: Floats, near: float, far: Floats, first: int, way: int) -> tuple[float, float]:
    """The readings' spacing from `near` on, going one way, and the least width of a gap beside them."""
    spacing = least_gap = math.inf
    count, i = 0.0, first
    while 0 <= i < len(counts) and count < _WITNESSES:
        count += counts[i]
        if count > _SEVERAL:
            span = abs(far[i] - near)
            gap = span * max(_SURPRISE ** (1 / (count - 1)) - 1, _LEAST_GAP / (count - 1))
            if gap < least_gap * _CLEARLY_LESS:
                spacing, least_gap = span / (count - 1), gap
        i += way
    return spacing, least_gap


@jit
def stretches(counts: Floats, lows: Floats, highs: Floats, scratch: Scratch) -> tuple[Ints, Floats, Floats]:
    """Cut the clusters at gaps. Stretch s is clusters starts[s]:starts[s + 1], from lefts[s] to rights[s]."""
    size = len(counts)
    reach_up, reach_down = floats(scratch, size), floats(scratch, size)
    up, down = -math.inf, math.inf
    for i in range(size):
        up, down = max(up, highs[i]), min(down, lows[size - 1 - i])
        reach_up[i], reach_down[size - 1 - i] = up, down
    starts, lefts, rights = ints(scratch, size + 1), floats(scratch, size), floats(scratch, size)
    chances, caution = floats(scratch, size), 1.0
    for i in range(0, size, lanes.WIDTH):
        ends, begins = lanes.load(reach_up, i - 1, math.nan), lanes.load(reach_down, i, math.nan)
        either = _may_be_gaps(begins - ends, counts, ends, reach_down, i - 1, plain(-1))
        lanes.store(chances, i, either + _may_be_gaps(begins - ends, counts, begins, reach_up, i, plain(1)))
    while True:
        starts[0], lefts[0], found = 0, down, 1
        for i in range(1, size):
            if not chances[i]:
                continue
            end, start = reach_up[i - 1], reach_down[i]
            # No gap is narrower than this, and few empty intervals are wider.
            close = 2 * min(end - reach_down[max(i - 2, 0)], reach_up[min(i + 1, size - 1)] - start)
            if start - end > close or (start > end and max(counts[i - 1], counts[i]) > _SEVERAL):
                below, gap_below = _spacing(counts, end, reach_down, i - 1, plain(-1))
                above, gap_above = _spacing(counts, start, reach_up, i, plain(1))
                if start - end > caution * min(gap_below, gap_above):
                    rights[found - 1] = end + _MARGIN * min(below, _LOPSIDED * above)
                    starts[found], lefts[found] = i, start - _MARGIN * min(above, _LOPSIDED * below)
                    found += 1
        if found <= MAX_STRETCHES:
            starts[found], rights[found - 1] = size, up
            return starts[: found + 1], lefts, rights
        caution *= 2


@jit
def deposit(
    means: Floats, counts: Floats, lows: Floats, highs: Floats, left: float, right: float, most: float,
    scratch: Scratch,
) -> tuple[Floats, Floats]:  # fmt: skip
    """The edges and counts of a histogram of about `most` cells or fewer, each a few clusters wide."""
    size = len(means)
    stride = 1 + int((size - 1) / most)
    heavy = _HEAVY_CELLS * sum_of(counts) / most
    edges, homes = floats(scratch, size + 2), ints(scratch, size)
    edges[0], edges[1], due = left, lows[0], stride
    cliff = lows[0] - left > _CLIFF_WIDTHS * (highs[0] - lows[0]) and counts[0] > max(heavy, _CLIFF_COUNT)
    cells = 2 if cliff else 1
    for i in range(size):
        homes[i] = cells - 1
        due -= 1
        if i < size - 1 and (due == 0 or counts[i] + counts[i + 1] > heavy):
            edge = (highs[i] + lows[i + 1]) / 2 if stride == 1 else (means[i] + means[i + 1]) / 2
            edges[cells], due = min(max(edge, means[i]), means[i + 1]), stride
            sliver = (highs[i] - lows[i]) * (1 / _SLIVER)
            cells += edges[cells - 1] + sliver < edges[cells] < right - sliver
    edges[cells] = right
    held = floats(scratch, cells)
    for cell in range(cells):
        held[cell] = 0.0
    for i in range(size):
        low, narrowness, cell, done = lows[i], 1 / (highs[i] - lows[i]), homes[i], 0.0
        while edges[cell] > low:
            cell -= 1
        # The density within the interval slopes as much as keeps its mean.
        tilt = min(max(6 * (means[i] - low) * narrowness - 3, -1.0), 1.0)
        while edges[cell + 1] < highs[i]:
            share = max((edges[cell + 1] - low) * narrowness, 0.0)
            share += tilt * share * (share - 1)
            held[cell] += counts[i] * (share - done)
            cell, done = cell + 1, share
        held[cell] += counts[i] * (1 - done)
    return edges[: cells + 1], held


@jit
def coarsen(edges: Floats, counts: Floats, wanted: float, scratch: Scratch) -> int:
    """Join neighbouring cells, in place, into about `wanted`; return how many there are.

    Each gets an equal share of count^¾ × width^¼, within limits, so that tails and valleys, where a count
    is spread thin, are not left to one wide cell.
    """
    size = len(counts)
    needs, total, sums = floats(scratch, size), sum_of(counts), lanes.spread(0.0)
    for i in range(0, size, lanes.WIDTH):
        own = lanes.load(counts, i, 0.0)
        around = own + lanes.load(counts, i - 1, 0.0) + lanes.load(counts, i + 1, 0.0) + TRACE
        widths = lanes.load(edges, i + 2, edges[size]) - lanes.load(edges, i - 1, edges[0])
        each = lanes.root(lanes.root(lanes.greatest(widths, TINY) / around))
        lanes.store(needs, i, each)
        sums = sums + own / each
    typical, sums = lanes.total(sums) / total, lanes.spread(0.0)
    for i in range(0, size, lanes.WIDTH):
        each = lanes.least(lanes.load(needs, i, 0.0) * typical, _MOST_NEED)
        lanes.store(needs, i, each)
        sums = sums + each * lanes.load(counts, i, 0.0)
    least = _LEAST_NEED * lanes.total(sums) / total
    for i in range(size):
        needs[i] = counts[i] * max(needs[i], least)
    quota = sum_of(needs) / wanted
    cells, need, count, due = 0, 0.0, 0.0, quota
    for i in range(size):
        need += needs[i]
        count += counts[i]
        if i == size - 1 or need + _NEARER * needs[i + 1] > due:
            counts[cells], edges[cells + 1] = count, edges[i + 1]
            cells, count, due = cells + 1, 0.0, max(due + quota, need + 0.5 * quota)
    return cells
