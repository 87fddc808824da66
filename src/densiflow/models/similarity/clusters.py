"""Which sensors of a group behave alike.

Each sensor is a point, made from its sketch. The edges of the points' minimum spanning tree are taken
shortest first, and each joins two clusters unless they are apart: the gap between them is wide beside their
own scatter, and their most typical members are `different`. So neither chance nor an even spread of
calibrations divides a group. Of a large group only landmarks are joined so, and the rest go with the nearest.

A few members say little of how a cluster scatters, so the gap is hard to show in a small group. There, a
member is still odd if the others differ negligibly, and it is `different` even from the nearest of them.
"""

import math
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.density.pooling import GOLDEN
from densiflow.models.density.sorting import order_of
from densiflow.models.jit import jit, plain, vector_jit
from densiflow.models.ragged import select_rows
from densiflow.models.similarity.scores import score
from densiflow.models.similarity.search import scratch_for
from densiflow.models.similarity.traits import (
    TRAITS,
    Peers,
    bounds_of,
    paired_peers,
    paired_scratch,
    sample_of,
)
from densiflow.models.similarity.verdict import DIFFERENT, Sample, negligible_distance, windows_verdict

MOST_CLUSTERS = 20
ODD = -1

_DIMENSIONS = 16
_TAIL_BLOCKS = 8
"""Of a sketch, at either end: 1.6% of the mass, where a few wild readings would outweigh all the others."""
_LANDMARKS, _MORE_LANDMARKS = 192, 64
_PASSES = 3
"""Each after the first adds landmarks from among the sensors left over, in which a rare kind may hide."""
_SEPARATION, _FEW = 2.4, 2.0
"""Centres are apart at this many times the sum of two standard deviations, and at 1 + _FEW / n times that
among n points. The halves of a uniform spread are at 1.7, and those of a normal one at 1.3."""
_TOO_FEW_TO_SCATTER = 4
_MOST_BOOST = 4.0
"""A cluster's typical member is nearer to the truth than any one sample: as if this many times larger."""
_LEAST_SIZE, _PAIR_AMONG = 3, 20
"""Fewer are odd ones. In a group of up to _PAIR_AMONG, two are a cluster."""


class _Sensors(NamedTuple):
    points: Floats
    peers: Peers
    period: float
    scratch: Floats
    paired_scratch: Floats


class _Forest(NamedTuple):
    """Clusters of landmarks. A cluster is known by its first landmark, from which `following` leads on."""

    landmarks: Ints
    root: Ints
    following: Ints
    size: Ints
    centre: Floats
    squares: Floats


@jit
def find_clusters(peers: Peers, sketches: Floats, rows: Ints, period: float) -> tuple[Ints, Floats]:
    """For each of those peers: its cluster, numbered from the largest, or ODD; and a figure that grows with
    its distance from its cluster's centre."""
    count = len(rows)
    if count == 1:
        return np.zeros(1, np.int64), np.zeros(1)
    curves, traits = select_rows(peers.curves, rows), np.empty(count, TRAITS)
    for i in range(count):
        traits[i] = peers.traits[rows[i]]
    points = _points(sketches, rows, 0 if period else _TAIL_BLOCKS)
    own, landmarks = Peers(traits, curves, select_rows(peers.summaries, rows)), np.empty(count, np.int64)
    sensors = _Sensors(points, own, period, scratch_for(curves), paired_scratch(own.summaries, plain(0)))
    used, roots, atypical = 0, np.full(count, ODD), np.zeros(count)
    for _ in range(_PASSES):
        more = _add_landmarks(landmarks, used, roots)
        if not more:
            break
        used += more
        roots, atypical = _cluster(sensors, landmarks[:used])
    _drop_strays(sensors, landmarks[:used], roots, atypical)
    return _numbered(roots, used), atypical


@jit
def _add_landmarks(landmarks: Ints, used: int, roots: Ints) -> int:
    """From among the sensors in no cluster. Returns how many."""
    taken, free = np.zeros(len(roots), np.int64), np.empty(len(roots), np.int64)
    for sensor in landmarks[:used]:
        taken[sensor] = 1
    left = count = 0
    for sensor in range(len(roots)):
        free[count] = sensor
        left, count = left + (roots[sensor] == ODD), count + (roots[sensor] == ODD and not taken[sensor])
    more = min(count, _MORE_LANDMARKS * (left >= _LEAST_SIZE) if used else _LANDMARKS)
    for k in range(more):
        # One from each run, but not at a fixed stride, which could keep step with a pattern in the names.
        first, stop = k * count // more, (k + 1) * count // more
        landmarks[used + k] = free[first + int(k * k * GOLDEN % 1.0 * (stop - first))]
    return more


@jit
def _numbered(roots: Ints, landmarks: int) -> Ints:
    shortfalls, numbers = np.zeros(landmarks), np.full(landmarks, ODD)
    for root in roots:
        shortfalls[root] -= root != ODD
    for number, root in enumerate(order_of(shortfalls)[:MOST_CLUSTERS]):
        numbers[root] = number if -shortfalls[root] >= _LEAST_SIZE - (len(roots) <= _PAIR_AMONG) else ODD
    for i in range(len(roots)):
        roots[i] = ODD if roots[i] == ODD else numbers[roots[i]]
    return roots


@jit
def _points(sketches: Floats, rows: Ints, skipped: int) -> Floats:
    points, each = np.zeros((len(rows), _DIMENSIONS)), (sketches.shape[1] - 2 * skipped) // _DIMENSIONS
    for sensor in range(len(rows)):
        for axis in range(_DIMENSIONS):
            for k in range(each):
                points[sensor, axis] += sketches[rows[sensor], skipped + axis * each + k]
    return points


@jit
def _cluster(sensors: _Sensors, landmarks: Ints) -> tuple[Ints, Floats]:
    """For each sensor, the first landmark of its cluster or ODD, and its squared distance from the centre."""
    count = len(landmarks)
    centre = np.empty((count, _DIMENSIONS))
    for i in range(count):
        for axis in range(_DIMENSIONS):
            centre[i, axis] = sensors.points[landmarks[i], axis]
    ends, lengths = _spanning_tree(centre)
    forest = _Forest(
        landmarks, np.arange(count), np.full(count, -1), np.full(count, 1), centre, np.zeros(count)
    )
    usual = lengths[(len(lengths) - 1) // 2] if len(lengths) > 1 else 0.0
    tried = np.zeros(len(lengths), np.int64)
    joined = True
    while joined:
        joined = False
        for edge in range(len(lengths)):
            a, b = forest.root[ends[edge, 0]], forest.root[ends[edge, 1]]
            if a != b and tried[edge] != forest.size[a] + forest.size[b]:
                tried[edge] = forest.size[a] + forest.size[b]
                if not (
                    _have_a_gap(sensors.points, forest, a, b, usual)
                    and _clusters_differ(sensors, forest, a, b)
                ):
                    _join(forest, min(a, b), max(a, b))
                    joined = True
    return _assign(sensors, forest)


@jit
def _spanning_tree(points: Floats) -> tuple[Ints, Floats]:
    """Prim's. The ends and the squared length of each edge, the shortest first."""
    edges = len(points) - 1
    ends, lengths = np.empty((edges, 2), np.int64), np.empty(edges)
    outside, via, reach, newest = (
        np.arange(1, edges + 1),
        np.zeros(edges, np.int64),
        np.full(edges, math.inf),
        0,
    )
    for edge in range(edges):
        best, last = 0, edges - edge - 1
        for k in range(last + 1):
            distance = _squared(points, newest, points, outside[k])
            if distance < reach[k]:
                reach[k], via[k] = distance, newest
            if reach[k] < reach[best]:
                best = k
        place, newest = edge, outside[best]
        while place and lengths[place - 1] > reach[best]:
            ends[place, 0], ends[place, 1], lengths[place] = (
                ends[place - 1, 0],
                ends[place - 1, 1],
                lengths[place - 1],
            )
            place -= 1
        ends[place, 0], ends[place, 1], lengths[place] = via[best], newest, reach[best]
        outside[best], via[best], reach[best] = outside[last], via[last], reach[last]
    return ends, lengths


@jit
def _have_a_gap(points: Floats, forest: _Forest, a: int, b: int, usual: float) -> bool:
    """Along the line between their centres. A small cluster is taken to scatter as the two do together."""
    size_a, size_b = forest.size[a], forest.size[b]
    distance, both = _squared(forest.centre, a, forest.centre, b), size_a + size_b
    prior = (forest.squares[a] + forest.squares[b]) / max(both - 2, 1)
    prior = max(prior, usual) if both <= _TOO_FEW_TO_SCATTER else prior
    limit = distance / (_SEPARATION * (1 + _FEW / both)) ** 2
    if limit <= (math.sqrt(prior / size_a) + math.sqrt(prior / size_b)) ** 2:
        return False
    stddev_a = math.sqrt((_squares_along(points, forest, a, b) / distance + prior) / size_a)
    stddev_b = math.sqrt((_squares_along(points, forest, b, a) / distance + prior) / size_b)
    return bool(limit > (stddev_a + stddev_b) ** 2)


@jit
def _squares_along(points: Floats, forest: _Forest, own: int, other: int) -> float:
    squares, member = 0.0, own
    while member >= 0:
        along = 0.0
        for axis in range(_DIMENSIONS):
            step = points[forest.landmarks[member], axis] - forest.centre[own, axis]
            along += step * (forest.centre[other, axis] - forest.centre[own, axis])
        squares, member = squares + along * along, forest.following[member]
    return squares


@jit
def _clusters_differ(sensors: _Sensors, forest: _Forest, a: int, b: int) -> bool:
    boost = min(max(min(forest.size[a], forest.size[b]) / 2, 1.0), _MOST_BOOST)
    return _differ(sensors, _typical(sensors.points, forest, a), _typical(sensors.points, forest, b), boost)


@jit
def _typical(points: Floats, forest: _Forest, cluster: int) -> int:
    """The sensor nearest to the centre."""
    least, typical, member = math.inf, 0, cluster
    while member >= 0:
        distance = _squared(points, forest.landmarks[member], forest.centre, cluster)
        if distance < least:
            least, typical = distance, forest.landmarks[member]
        member = forest.following[member]
    return typical


@jit
def _differ(sensors: _Sensors, a: int, b: int, boost: float) -> bool:
    peers, period = sensors.peers, sensors.period
    one, other = sample_of(peers.traits[a]), sample_of(peers.traits[b])
    paired = paired_peers(
        peers.traits[a],
        peers.traits[b],
        peers.summaries[a],
        peers.summaries[b],
        period,
        sensors.paired_scratch,
    )
    found = windows_verdict(
        score(peers.curves[a], peers.curves[b], period, sensors.scratch),
        Sample(one.effective * boost, one.inflation, one.stddev, one.spread),
        Sample(other.effective * boost, other.inflation, other.stddev, other.spread),
        paired.differ,
        period,
        bounds_of(peers.traits[a]),
    )
    return found == DIFFERENT


@jit
def _join(forest: _Forest, a: int, b: int) -> None:
    share = forest.size[b] / (forest.size[a] + forest.size[b])
    forest.squares[a] += (
        forest.squares[b] + _squared(forest.centre, a, forest.centre, b) * forest.size[a] * share
    )
    for axis in range(_DIMENSIONS):
        forest.centre[a, axis] += (forest.centre[b, axis] - forest.centre[a, axis]) * share
    forest.size[a] += forest.size[b]
    forest.root[b], last = a, b
    while forest.following[last] >= 0:
        last = forest.following[last]
        forest.root[last] = a
    forest.following[last], forest.following[a] = forest.following[a], b


@jit
def _assign(sensors: _Sensors, forest: _Forest) -> tuple[Ints, Floats]:
    """A sensor that is in no cluster yet joins that of the nearest landmark in one, unless it is apart."""
    points, landmarks = sensors.points, forest.landmarks
    roots, atypical = np.full(len(points), ODD), np.zeros(len(points))
    typical, placed, count, clusters = np.full(len(landmarks), ODD), np.empty(len(landmarks), np.int64), 0, 0
    for i in range(len(landmarks)):
        if forest.size[forest.root[i]] >= _LEAST_SIZE - (len(points) <= _PAIR_AMONG):
            roots[landmarks[i]], placed[count] = forest.root[i], landmarks[i]
            count += 1
            if forest.root[i] == i:
                typical[i] = _typical(sensors.points, forest, i)
                clusters += 1
    for sensor in range(len(points) if count else 0):
        root, settled = roots[sensor], roots[sensor] != ODD
        if not settled:
            root = roots[placed[_nearest(points, sensor, placed[:count]) if clusters > 1 else 0]]
        atypical[sensor] = _squared(points, sensor, forest.centre, root)
        reach = (2 * _SEPARATION) ** 2 * forest.squares[root] / (forest.size[root] - 1)
        if settled or atypical[sensor] <= reach or not _differ(sensors, sensor, typical[root], 1.0):
            roots[sensor] = root
    return roots, atypical


@jit
def _drop_strays(sensors: _Sensors, landmarks: Ints, roots: Ints, atypical: Floats) -> None:
    """Make ODD the landmarks that are `different` from the most typical member of a close cluster, and from
    their nearest. A cluster is close if most of it is within a negligible distance of that member."""
    traits, points, members = sensors.peers.traits, sensors.points, np.empty(len(landmarks), np.int64)
    for root in range(len(landmarks)):
        size, typical = 0, landmarks[root]
        for sensor in landmarks[: len(landmarks) if roots[typical] == root else 0]:
            if roots[sensor] == root:
                members[size], size = sensor, size + 1
                typical = sensor if atypical[sensor] < atypical[typical] else typical
        spread, far = traits[typical].spread, 0
        negligible = negligible_distance(spread, spread, bounds_of(traits[typical]))
        for k in range(size):
            if _distance(points, members[k], typical) > negligible:
                members[far], members[k], far = members[k], members[far], far + 1
        for k in range(far if size - far >= max(far, _LEAST_SIZE) else 0):
            members[0], members[k] = members[k], members[0]
            sensor, others = members[0], members[1:size]
            nearest = others[_nearest(points, sensor, others)]
            if _differ(sensors, sensor, nearest, 1.0) and _differ(sensors, sensor, typical, 1.0):
                roots[sensor] = ODD


@jit
def _distance(points: Floats, a: int, b: int) -> float:
    """A lower bound on the Wasserstein distance."""
    total = 0.0
    for axis in range(_DIMENSIONS):
        total += abs(points[a, axis] - points[b, axis])
    return total


@jit
def _nearest(points: Floats, sensor: int, others: Ints) -> int:
    least, nearest = math.inf, 0
    for k in range(len(others)):
        distance = _squared(points, sensor, points, others[k])
        if distance < least:
            least, nearest = distance, k
    return nearest


@vector_jit
def _squared(a: Floats, row_a: int, b: Floats, row_b: int) -> float:
    total = 0.0
    for axis in range(_DIMENSIONS):
        total += (a[row_a, axis] - b[row_b, axis]) ** 2
    return total
