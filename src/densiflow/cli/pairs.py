"""What `compare` makes of two records: the verdict, and a sentence."""

import math
from contextlib import suppress

import numpy as np

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.lookup import read_history
from densiflow.models.api.comparison import Comparison, compare_densities, shared_period
from densiflow.models.density.distribution import Density
from densiflow.models.density.spans import SpanRecord
from densiflow.models.similarity.paired import Paired, paired_means, turned
from densiflow.models.similarity.standing import keeps_to_side
from densiflow.models.similarity.verdict import Bounds

_PAIRED_WINDOWS = 20
"""A shorter span is lengthened backwards to this many windows, to learn how the two sensors move."""
_ENDINGS = {
    "similar": "The two are similar.",
    "different": "The two are different.",
    "unknown": "There are too few independent readings to tell whether the two differ.",
}


def paired_history(settings: Settings, a: SpanRecord, b: SpanRecord) -> Paired:
    """Of the whole windows that two sensors share. There are none at different times, or without history."""
    means: list[dict[object, float]] = [{}, {}]
    if a.sensor != b.sensor and a.window_start and a.window_end and b.window_start and b.window_end:
        start_s, end_s = (
            max(a.window_start, b.window_start).timestamp(),
            min(a.window_end, b.window_end).timestamp(),
        )
        reach_s = _PAIRED_WINDOWS * (a.window_end - a.window_start).total_seconds() / a.windows
        with suppress(DensiflowError):
            for own, record in zip(means, (a, b) if start_s < end_s else (), strict=False):
                for window in read_history(settings, record.sensor, min(start_s, end_s - reach_s), end_s):
                    own[window.window_start, window.window_end] = window.mean
    shared = [window for window in means[0] if window in means[1]]
    first, second = (np.array([own[window] for window in shared], float) for own in means)
    return paired_means(first, second, float(a.period or 0))


def judge(a: SpanRecord, b: SpanRecord, paired: Paired, bounds: Bounds) -> Comparison:
    one, other = Density.from_record(a), Density.from_record(b)
    return compare_densities(one, other, bounds, shared_period(one, other), _differ_as_pair(a, b, paired))


def sentence(a: SpanRecord, b: SpanRecord, scores: Comparison, paired: Paired, bounds: Bounds) -> str:
    """Such as "pump-7 is 10% lower than pump-8, and moves with it. The two are different." """
    first, second = (a.sensor, b.sensor) if a.sensor != b.sensor else (f"{a.sensor} at A", "at B")
    gap, clauses = _gap(a, b), []
    if not gap:
        level = f"has the same mean as {second}"
    else:
        has_ratio = not a.period and keeps_to_side(min(a.min, b.min), max(a.max, b.max), b.mean)
        than = f"{'higher' if gap > 0 else 'lower'} than {second}"
        if has_ratio:
            level = f"is {_rounded(100 * abs(gap / b.mean))}% {than}"
        else:
            level = f"is {than} by {_rounded(abs(gap))}"
    # The means then tell the smaller part of the difference.
    if scores.verdict != "similar" and abs(gap) < abs(a.stddev - b.stddev) / 2:
        clauses.append(f"has a standard deviation of {_rounded(a.stddev)} against {_rounded(b.stddev)}")
    if math.isfinite(paired.margin):
        clauses.append("moves with it")
    ending = _ENDINGS[scores.verdict]
    if gap and scores.verdict == "similar":
        ending = _why_similar(scores, _differ_as_pair(a, b, paired), bounds)
    return f"{', and '.join([f'{first} {level}', *clauses])}. {ending}"


def _why_similar(scores: Comparison, differ_as_pair: bool, bounds: Bounds) -> str:
    """Beside a gap, the bare verdict would seem to deny it. The cases are in the order of `verdict`."""
    if bounds.delta >= 0:
        return "Their densities agree to within delta."
    if scores.wasserstein <= bounds.tolerance:
        return "That is within the tolerance."
    size = "more than chance, but small" if differ_as_pair else "small"
    return f"That is {size} beside the range of their readings."


def _differ_as_pair(a: SpanRecord, b: SpanRecord, paired: Paired) -> bool:
    """History says how far the means of one window differ by chance, and several windows narrow that."""
    return abs(_gap(a, b)) * math.sqrt(min(a.windows, b.windows, paired.worth)) > paired.margin


def _gap(a: SpanRecord, b: SpanRecord) -> float:
    return turned(a.mean - b.mean, float(a.period or 0))


def _rounded(size: float) -> str:
    return f"{size:,.0f}" if 10 <= size < 1e9 else f"{size:.2g}"
