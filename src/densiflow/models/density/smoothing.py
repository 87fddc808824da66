"""Smoothing a histogram by penalised likelihood, with a bandwidth that each place chooses for itself.

The log-densities θ of the cells minimise

    Σ (width × exp θ - count × θ)  +  ½ Σ b⁶ (D θ)²

where D takes third differences. Normal, exponential and uniform shapes have none, so smoothing does not
bias them. `b`, the bandwidth in cells, is learnt between Newton steps.
"""

import math

from densiflow.models.arrays import TRACE, Floats
from densiflow.models.jit import jit, plain
from densiflow.models.scratch import Scratch, floats, table

_STEPS = 6
_FIRST_BANDWIDTH, _LEAST_BANDWIDTH, _MOST_BANDWIDTH = 1.5, 0.3, 20.0
_CAUTION = 1.5
"""Roughness is believed when it exceeds this many times the degrees of freedom that it takes."""
_SLIVER = 1e-6
"""The least share of a difference's span that one of its three gaps counts as: weights stay finite."""
_MOST_RATIO = 16.0
"""Its fourth root is the most that a bandwidth grows in a step: twofold."""
_PRIOR = 0.1
"""Readings added to each cell at the start, so that an empty one has a logarithm."""
_LONGEST_STEP = 2.0
"""Of a log-density in one Newton step, which would overshoot in nearly empty cells."""


@jit
def _third_differences(edges: Floats, expected: Floats, weights: Floats) -> None:
    """The four weights of each divided third difference, scaled so that Poisson noise in all is equal."""
    for j in range(len(weights)):
        p, q, r = edges[j + 2] - edges[j], edges[j + 3] - edges[j + 1], edges[j + 4] - edges[j + 2]
        span = p + q + r
        p, q, r = max(p / span, _SLIVER), max(q / span, _SLIVER), max(r / span, _SLIVER)
        weights[j, 0], weights[j, 1] = -1 / (p * (p + q) * (p + q + r)), 1 / (p * q * (q + r))
        weights[j, 2], weights[j, 3] = -1 / ((p + q) * q * r), 1 / ((p + q + r) * (q + r) * r)
        noise = 0.0
        for k in range(4):
            noise += weights[j, k] * weights[j, k] / expected[j + k]
        scale = math.sqrt(20 / noise)  # 1² + 3² + 3² + 1², as on an even grid
        for k in range(4):
            weights[j, k] *= scale


@jit
def _solve(band: Floats, x: Floats) -> None:
    """Solve A y = x in place, for a positive definite A with A[j, j + k] = band[j, k], k < 4.

    Both arrays end with three spare rows.
    """
    size = len(x) - 3
    for j in range(size):
        inverse, u1, u2, u3, value = 1 / band[j, 0], band[j, 1], band[j, 2], band[j, 3], x[j]
        l1, l2, l3 = u1 * inverse, u2 * inverse, u3 * inverse
        band[j + 1, 0] -= l1 * u1
        band[j + 1, 1] -= l1 * u2
        band[j + 1, 2] -= l1 * u3
        band[j + 2, 0] -= l2 * u2
        band[j + 2, 1] -= l2 * u3
        band[j + 3, 0] -= l3 * u3
        x[j + 1] -= l1 * value
        x[j + 2] -= l2 * value
        x[j + 3] -= l3 * value
        x[j], band[j, 1], band[j, 2], band[j, 3] = value * inverse, l1, l2, l3
    y1 = y2 = y3 = 0.0
    for j in range(size - 1, -1, -1):
        x[j] -= band[j, 3] * y3 + band[j, 2] * y2 + band[j, 1] * y1
        y1, y2, y3 = x[j], y1, y2


@jit
def _adapt(bandwidths: Floats, weights: Floats, logs: Floats, work: Floats) -> None:
    """Widen the bandwidth where the fit is no rougher than noise makes it, and narrow it elsewhere.

    A fit of bandwidth b spends 1 / 3b degrees of freedom a cell. At the bandwidth of greatest marginal
    likelihood the penalty equals them. Both sides are summed over a few bandwidths around each place.
    """
    size = len(bandwidths)
    freedom = roughness = 0.0
    for j in range(size):
        b, difference = bandwidths[j], 0.0
        for k in range(4):
            difference += weights[j, k] * logs[j + k]
        own_freedom, own_roughness = _CAUTION / (3 * b), (b * b * b * difference) ** 2
        decay = 1 - 1 / (3 + 2 * b)
        freedom, roughness = freedom * decay + own_freedom, roughness * decay + own_roughness
        work[j, 0], work[j, 1], work[j, 2] = decay, own_freedom, own_roughness
        work[j, 3], work[j, 4] = freedom, roughness
    freedom = roughness = 0.0
    for j in range(size - 1, -1, -1):
        freedom, roughness = freedom * work[j, 0], roughness * work[j, 0]
        ratio = min((freedom + work[j, 3]) / (roughness + work[j, 4] + TRACE), _MOST_RATIO)
        bandwidths[j] = min(
            max(bandwidths[j] * math.sqrt(math.sqrt(ratio)), _LEAST_BANDWIDTH), _MOST_BANDWIDTH
        )
        freedom, roughness = freedom + work[j, 1], roughness + work[j, 2]


@jit
def smooth(edges: Floats, counts: Floats, trust: float, scratch: Scratch) -> Floats:
    """Positive numbers in proportion to the cells' fitted masses. A reading weighs `trust` as evidence."""
    size = len(counts)
    expected, logs = floats(scratch, size), floats(scratch, size)
    for j in range(size):
        expected[j] = trust * counts[j] + _PRIOR
        logs[j] = math.log(expected[j]) - math.log(edges[j + 1] - edges[j])
    if size < 4:
        return expected
    bandwidths, weights = floats(scratch, size - 3), table(scratch, size - 3, plain(4))
    for j in range(size - 3):
        bandwidths[j] = _FIRST_BANDWIDTH
    _third_differences(edges, expected, weights)
    band, target = table(scratch, size + 3, plain(4)), floats(scratch, size + 3)
    work = table(scratch, size - 3, plain(5))
    for step in range(_STEPS):
        if step:
            _adapt(bandwidths, weights, target, work)
        for j in range(size + 3):
            band[j, 0] = band[j, 1] = band[j, 2] = band[j, 3] = target[j] = 0.0
        for j in range(size):
            band[j, 0], target[j] = expected[j], expected[j] * (logs[j] - 1) + trust * counts[j]
        for j in range(size - 3):
            stiffness = (bandwidths[j] * bandwidths[j] * bandwidths[j]) ** 2
            for k in range(4):
                for other in range(k, 4):
                    band[j + k, other - k] += stiffness * weights[j, k] * weights[j, other]
        _solve(band, target)
        for j in range(size):
            change = min(max(target[j] - logs[j], -_LONGEST_STEP), _LONGEST_STEP)
            logs[j] += change
            expected[j] *= math.exp(change)
    return expected
