"""A window's block: one segment of float64 words for each sub-window that has readings.

    description, steps, [six moments, quadruples of two words each], readings

A sub-window keeps its readings as they came, as quadruples of one, while they take less room than its
summary would. Past that they are compressed into clusters, and its exact moments are kept beside those. A
reading is one word, or two (value, weight) in a segment that has an uncertain reading.

Segments stand in order of falling age, so the open sub-window, of age 0, is last. Expired sub-windows may
stay for the sake of `history`. The segments of `holds` come first, at ages above HOLDS. A function that may
replace the block returns it.
"""

import math

import numpy as np

from densiflow.models.arrays import Floats, Records
from densiflow.models.density.quadruples import CLUSTERS, QUADRUPLE, absorb
from densiflow.models.density.single import add_reading
from densiflow.models.density.sorting import sort_and_count
from densiflow.models.jit import jit, plain
from densiflow.models.window.sensor_arrays import Head, ProfileRow

STEPS, HEADER = 1, 2
COUNT, SAMPLES, MEAN, SQUARES, LOW, HIGH = range(6)
"""The moments. With a period, MEAN is the sum of cosines and SQUARES that of sines."""
MOMENTS = 6
SINGLE_CLUSTERS = 2
"""The room of the `single` estimator's count, mean and variance, in quadruples."""
BUFFER = 256
"""Readings that a segment takes before they are compressed."""
EXACT_WORDS = MOMENTS + 2 * CLUSTERS
"""A sub-window that ends with no more than this keeps its readings: their summary would be as large."""

HOLDS = 1 << 21
"""Above the age of any sub-window, also of one that is kept for history."""

# A description is a whole number: the readings, then these.
_WEIGHTED, _CLUSTER, _AGE = 1 << 10, 1 << 11, 1 << 17
_SLACK = 16
"""A block grows by one part in this many, and by this many words."""


@jit
def description(age: int, clusters: int, readings: int, weighted: bool) -> float:
    return float(age * _AGE + clusters * _CLUSTER + weighted * _WEIGHTED + readings)


@jit
def age_of(block: Floats, at: int) -> int:
    return int(block[at]) // _AGE


@jit
def clusters_of(block: Floats, at: int) -> int:
    return int(block[at]) % _AGE // _CLUSTER


@jit
def readings_of(block: Floats, at: int) -> int:
    """Those that are not compressed. Each sample of an uncertain reading is one."""
    return int(block[at]) % _WEIGHTED


@jit
def is_weighted(block: Floats, at: int) -> bool:
    return int(block[at]) & _WEIGHTED != 0


@jit
def readings_at(block: Floats, at: int) -> int:
    clusters = clusters_of(block, at)
    return at + HEADER + (MOMENTS + 2 * clusters if clusters else 0)


@jit
def end_of(block: Floats, at: int) -> int:
    return readings_at(block, at) + readings_of(block, at) * (1 + is_weighted(block, at))


@jit
def first_under(block: Floats, age: int) -> int:
    """Where the segments that are younger than an age above 0 start."""
    at = plain(0)
    while age_of(block, at) >= age:
        at = end_of(block, at)
    return at


@jit
def ends_with(block: Floats, at: int, value: float) -> bool:
    """Whether a segment's last reading has that value, and a weight."""
    return is_weighted(block, at) and bool(block[end_of(block, at) - 2] == value)


@jit
def grow_older(block: Floats, at: int, by: int) -> None:
    block[at] += by * _AGE


@jit
def estimate_of(block: Floats, at: int) -> Floats:
    """The words of the quadruples, or of the `single` estimator's row."""
    return block[at + HEADER + MOMENTS : at + HEADER + MOMENTS + 2 * clusters_of(block, at)]


@jit
def values_and_weights(block: Floats, at: int) -> tuple[Floats, Floats]:
    """Of the readings that are not compressed. No weights means that each is 1."""
    words = block[readings_at(block, at) : end_of(block, at)]
    if not is_weighted(block, at):
        return words, words[:0]
    values, weights = np.empty(len(words) // 2), np.empty(len(words) // 2)
    for i in range(len(values)):
        values[i], weights[i] = words[2 * i], words[2 * i + 1]
    return values, weights


@jit
def weight_of(block: Floats, at: int) -> float:
    weight, first = block[at + HEADER + COUNT] if clusters_of(block, at) else 0.0, readings_at(block, at)
    for i in range(readings_of(block, at)):
        weight += block[first + 2 * i + 1] if is_weighted(block, at) else 1.0
    return float(weight)


@jit
def quadruples_in(block: Floats, at: int) -> Records:
    """In order of mean, of a segment that has clusters or readings but not both."""
    if clusters_of(block, at):
        return estimate_of(block, at).view(QUADRUPLE)
    values, weights = values_and_weights(block, at)
    distinct, counts = sort_and_count(values, weights)
    quadruples = np.empty(len(distinct), QUADRUPLE)
    for i in range(len(distinct)):
        quadruples[i].mean, quadruples[i].count, quadruples[i].spread = distinct[i], counts[i], 0.0
    return quadruples


@jit
def copy_words(source: Floats, target: Floats) -> None:
    """Upwards, so the target may overlap the source from below."""
    for i in range(len(source)):
        target[i] = source[i]


@jit
def splice(block: Floats, head: Head, at: int, removed: int, added: int) -> Floats:
    """Replace words by room for others."""
    size = head.size
    head.size = size + added - removed
    if at + removed <= head.open_at:
        head.open_at += added - removed
    source = block
    if head.size > len(block) or len(block) > 2 * (head.size + BUFFER):
        block = np.empty(head.size + head.size // _SLACK + _SLACK)
        copy_words(source[:at], block)
    tail, target = source[at + removed : size], block[at + added :]
    if added > removed:
        for i in range(len(tail) - 1, -1, -1):
            target[i] = tail[i]
    else:
        copy_words(tail, target)
    return block


@jit
def find(block: Floats, head: Head, age: int) -> tuple[Floats, int]:
    """Where the segment of that age starts. It is made if there is none."""
    at = plain(0)
    while at < head.size and age_of(block, at) > age:
        at = end_of(block, at)
    if at == head.size or age_of(block, at) < age:
        block = splice(block, head, at, plain(0), plain(HEADER))
        block[at], block[at + STEPS] = float(age * _AGE), 0.0
    if age == 0:
        head.open_at = at
    return block, at


@jit
def drop(block: Floats, head: Head, at: int) -> Floats:
    return splice(block, head, at, end_of(block, at) - at, plain(0))


@jit
def take_weights(block: Floats, head: Head, at: int) -> Floats:
    """Give each of a segment's readings a weight, if they have none."""
    if not is_weighted(block, at):
        first, count = readings_at(block, at), readings_of(block, at)
        block = splice(block, head, first + count, plain(0), count)
        for i in range(count - 1, -1, -1):
            block[first + 2 * i], block[first + 2 * i + 1] = block[first + i], 1.0
        block[at] += _WEIGHTED
    return block


@jit
def append(block: Floats, head: Head, profile: ProfileRow, at: int, value: float, weight: float) -> Floats:
    """Add one value to a segment, and compress that if its buffer is then full."""
    count = readings_of(block, at)
    if weight != 1.0:
        block = take_weights(block, head, at)
    end, width = end_of(block, at), 1 + is_weighted(block, at)
    if end == head.size and end + width <= len(block):
        head.size += width
    else:
        block = splice(block, head, end, plain(0), width)
    block[end + width - 1] = weight
    block[end] = value
    block[at] += 1
    return compress(block, head, profile, at) if count + 1 >= BUFFER else block


@jit
def add_moments(moments: Floats, values: Floats, weights: Floats, period: float) -> None:
    """Chan's update of count, mean and squared deviations, from two passes over the new values."""
    origin = values[0]
    low, high = (moments[LOW], moments[HIGH]) if moments[SAMPLES] else (origin, origin)
    count = shift = squares = 0.0
    for i in range(len(values)):
        weight = weights[i] if len(weights) else 1.0
        count += weight
        shift += weight * (values[i] - origin)
        low, high = values[i] if values[i] < low else low, values[i] if values[i] > high else high
    shift /= count
    if period:
        for i in range(len(values)):
            weight = weights[i] if len(weights) else 1.0
            moments[MEAN] += weight * math.cos(values[i] * (2 * math.pi / period))
            moments[SQUARES] += weight * math.sin(values[i] * (2 * math.pi / period))
    else:
        for i in range(len(values)):
            weight = weights[i] if len(weights) else 1.0
            squares += weight * (values[i] - origin - shift) * (values[i] - origin - shift)
        distance, share = origin - moments[MEAN] + shift, count / (moments[COUNT] + count)
        moments[MEAN] += distance * share
        moments[SQUARES] += squares + distance * distance * share * moments[COUNT]
    moments[COUNT] += count
    moments[SAMPLES] += len(values)
    moments[LOW], moments[HIGH] = low, high


@jit
def merge_moments(moments: Floats, other: Floats, period: float) -> None:
    if not moments[SAMPLES]:
        moments[LOW], moments[HIGH] = other[LOW], other[HIGH]
    if period:
        moments[MEAN] += other[MEAN]
        moments[SQUARES] += other[SQUARES]
    else:
        distance, share = other[MEAN] - moments[MEAN], other[COUNT] / (moments[COUNT] + other[COUNT])
        moments[MEAN] += distance * share
        moments[SQUARES] += other[SQUARES] + distance * distance * share * moments[COUNT]
    moments[COUNT] += other[COUNT]
    moments[SAMPLES] += other[SAMPLES]
    moments[LOW], moments[HIGH] = min(moments[LOW], other[LOW]), max(moments[HIGH], other[HIGH])


@jit
def _summary_of(block: Floats, at: int) -> Floats:
    """A copy of a segment's moments and quadruples, with room for the most that there can be."""
    summary = np.empty(EXACT_WORDS)
    for i in range(EXACT_WORDS):
        summary[i] = 0.0
    copy_words(block[at + HEADER : readings_at(block, at)], summary)
    return summary


@jit
def _put_summary(block: Floats, head: Head, at: int, summary: Floats, clusters: int) -> Floats:
    """Make a summary all that the segment holds."""
    words = MOMENTS + 2 * clusters if clusters else 0
    block = splice(block, head, at + HEADER, end_of(block, at) - at - HEADER, words)
    copy_words(summary[:words], block[at + HEADER :])
    block[at] = float(age_of(block, at) * _AGE + clusters * _CLUSTER)
    return block


@jit
def _absorb(summary: Floats, clusters: int, profile: ProfileRow, values: Floats, weights: Floats) -> int:
    """Merge values into a summary's quadruples, and return how many those then are."""
    if not profile.single:
        return absorb(summary[MOMENTS:].view(QUADRUPLE), clusters, values, weights)
    for i in range(len(values)):
        add_reading(summary[MOMENTS:], values[i], weights[i] if len(weights) else 1.0)
    return SINGLE_CLUSTERS


@jit
def compress(block: Floats, head: Head, profile: ProfileRow, at: int) -> Floats:
    """Merge a segment's readings into its summary."""
    values, weights = values_and_weights(block, at)
    summary = _summary_of(block, at)
    add_moments(summary, values, weights, profile.period)
    clusters = _absorb(summary, clusters_of(block, at), profile, values, weights)
    return _put_summary(block, head, at, summary, clusters)


@jit
def _as_points(segment: Floats, profile: ProfileRow) -> tuple[Floats, Floats]:
    """Each cluster as two values with its mean and spread, and their weights."""
    estimate, moments = estimate_of(segment, plain(0)), segment[HEADER:]
    count = 1 if profile.single else clusters_of(segment, plain(0))
    values, weights = np.empty(2 * count), np.empty(2 * count)
    for k in range(count):
        if profile.single:
            weight, mean, spread = estimate[0], estimate[1], math.sqrt(estimate[2])
        else:
            cluster = estimate.view(QUADRUPLE)[k]
            weight, mean, spread = cluster.count, cluster.mean, cluster.spread
        values[2 * k], values[2 * k + 1] = max(mean - spread, moments[LOW]), min(mean + spread, moments[HIGH])
        weights[2 * k] = weights[2 * k + 1] = weight / 2
    return values, weights


@jit
def merge(block: Floats, head: Head, profile: ProfileRow, at: int, age: int) -> tuple[Floats, int]:
    """Move all that a segment holds to the segment of a greater age. Also returns where that one starts."""
    source = block[at : end_of(block, at)].copy()
    block, into = find(drop(block, head, at), head, age)
    block[into + STEPS] += source[STEPS]
    if clusters_of(source, plain(0)):
        if readings_of(block, into):
            block = compress(block, head, profile, into)
        summary, (values, weights) = _summary_of(block, into), _as_points(source, profile)
        merge_moments(summary, source[HEADER:], profile.period)
        clusters = _absorb(summary, clusters_of(block, into), profile, values, weights)
        block = _put_summary(block, head, into, summary, clusters)
    values, weights = values_and_weights(source, plain(0))
    if len(weights) or is_weighted(block, into) or readings_of(block, into) + len(values) >= BUFFER:
        for i in range(len(values)):
            block = append(block, head, profile, into, values[i], weights[i] if len(weights) else 1.0)
    else:
        end = end_of(block, into)
        block = splice(block, head, end, plain(0), len(values))
        copy_words(values, block[end:])
        block[into] += len(values)
    return block, into


@jit
def scale(block: Floats, head: Head, profile: ProfileRow, at: int, factor: float) -> Floats:
    """Multiply all of a segment's weights."""
    if clusters_of(block, at):
        block[at + HEADER + COUNT] *= factor
        block[at + HEADER + SQUARES] *= factor
        block[at + HEADER + MEAN] *= factor if profile.period else 1.0
        for quadruple in estimate_of(block, at).view(QUADRUPLE):
            quadruple.count *= factor
    if readings_of(block, at):
        block = take_weights(block, head, at)
        for place in range(readings_at(block, at) + 1, end_of(block, at), 2):
            block[place] *= factor
    return block


@jit
def settle(block: Floats, head: Head, profile: ProfileRow, exact_words: int) -> Floats:
    """Compress each sub-window that has over `exact_words` of readings, or is live and has clusters."""
    at = plain(0)
    while at < head.size:
        words, live = end_of(block, at) - readings_at(block, at), age_of(block, at) % HOLDS < profile.ring
        summarised = clusters_of(block, at) > 0 or profile.single
        if words and ((summarised and live) or words > exact_words):
            block = compress(block, head, profile, at)
        at = end_of(block, at)
    return block
