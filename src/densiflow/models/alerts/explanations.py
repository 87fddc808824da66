"""Alerts in plain words, with the sensor's own numbers."""

import hashlib
import math
from typing import NamedTuple

from densiflow.models.alerts import state
from densiflow.models.alerts.state import (
    DRIFT,
    FIRED,
    LIMIT,
    PEER,
    RECOVERED,
    SILENT,
    SPIKE,
    STUCK,
    Member,
    Verdict,
)
from densiflow.models.records import AlertKind, AlertRecord, Measure, Resolution, utc
from densiflow.models.window.digest import Digest


class Ending(NamedTuple):
    resolution: Resolution
    reason: str


KIND_NAMES: tuple[AlertKind, ...] = ("peer", "drift", "spike", "limit", "stuck", "silent")
_MEASURE_OF_KIND: dict[int, Measure] = {SPIKE: "reading", LIMIT: "share", STUCK: "run", SILENT: "silence"}
_SERIES_OF: dict[Measure, tuple[int, ...]] = {
    "level": state.OF_LEVEL,
    "noise": state.OF_NOISE,
    "reading": state.OF_READING,
}
_MEASURES = {int(series): measure for measure, own in _SERIES_OF.items() for series in own}
_MEASURE_OF_SERIES = [_MEASURES[series] for series in range(state.SERIES)]
"""A series that is missing from `_SERIES_OF` fails here, on import, and not when it first fires."""
_AGAINST = {state.STEP: "a moment ago", state.WEEK: "usual at this hour of the week"}
_ENDINGS = {
    state.WORSENED: Ending("replaced", "It has grown worse, and a new alert replaces this one."),
    state.LASTED: Ending("replaced", "The change has lasted, and a new alert replaces this one."),
    state.RELEARNT: Ending(
        "accepted", "The change has lasted for so long that it is taken as the new normal."
    ),
    state.STEP_ACCEPTED: Ending(
        "accepted", "The level has held since its step, and is taken as the new normal."
    ),
    state.NOISE_FORGOTTEN: Ending("forgotten", "What is usual for its noise is being learnt afresh."),
    state.LEFT_ALONE: Ending("forgotten", "It has had no peer to be compared with for a week."),
}
_LEAST_PERCENT, _TIMES_FROM, _MOST_TIMES = 3.0, 2.0, 50.0
_DIGITS, _OFFSET_DIGITS = 6, 5


def figure(value: float, precision: float = 0.0) -> str:
    """Three significant digits, or as many more as it takes to show a difference of `precision`."""
    digits = 3
    if value and math.isfinite(value):
        size = math.floor(math.log10(abs(value)))
        needed = size - math.floor(math.log10(precision)) + 2 if 0 < precision < math.inf else 0
        digits = min(max(digits, needed, size + 1 if size < 6 else 0), 15)
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{figure(seconds / length)} {unit}"
    return f"{figure(seconds)} s"


def record(
    sensor: str, group: str, period: float, paired: bool, member: Member, verdict: Verdict, digest: Digest
) -> AlertRecord:
    """`digest` is the one that raised a `limit`, `stuck` or `silent`."""
    kind, series, change = verdict.kind, verdict.series, verdict.change
    value, expected = float(verdict.value), float(verdict.expected)
    measure: Measure = _MEASURE_OF_KIND.get(kind) or _MEASURE_OF_SERIES[series]
    if measure == "noise":
        value, expected = value**2, max(expected, 0.0) ** 2
    elif measure == "level" and period:
        value, expected = value % period, expected % period
    elif measure in ("level", "reading") and change == FIRED:  # Both rest on offsets in single precision.
        digits = _OFFSET_DIGITS - math.ceil(math.log10(abs(value - expected) or 1.0))
        value, expected = round(value, digits) + 0.0, round(expected, digits) + 0.0
    if change == FIRED:
        alert = ended(sensor, group, verdict, Ending("recovered", ""))
        alert.state, alert.resolution, alert.score = "firing", None, float(f"{verdict.score:.3g}")
        if kind in (PEER, DRIFT):
            peers = "its only peer" if paired else "its peers"
            against = peers if kind == PEER else _AGAINST.get(series, "usual")
            alert.reason = _departure(measure, value, expected, period, against)
        elif kind == SPIKE:
            alert.reason = _spike(value, expected, series)
        elif kind == LIMIT:
            alert.reason = _limit(member, digest, value, expected)
        else:
            alert.reason = _stuck(digest, float(verdict.usual_run)) if kind == STUCK else _silent(digest)
    elif change == RECOVERED:
        alert = ended(sensor, group, verdict, Ending("recovered", _recovery(verdict, value, digest)))
    else:
        alert = ended(sensor, group, verdict, _ENDINGS[change])
    alert.measure, alert.value, alert.expected = measure, _number(value, expected), _number(expected, value)
    return alert


def ended(sensor: str, group: str, verdict: Verdict, ending: Ending) -> AlertRecord:
    since, kind = float(verdict.since), KIND_NAMES[verdict.kind]
    return AlertRecord(
        sensor=sensor,
        group=group,
        time=utc(float(verdict.time)),
        kind=kind,
        state="resolved",
        score=0.0,
        reason=ending.reason,
        id=hashlib.blake2b(repr((sensor, group, kind, since)).encode(), digest_size=8).hexdigest(),
        severity="critical" if verdict.critical else "warning",
        since=utc(since),
        resolution=ending.resolution,
    )


def _number(value: float, other: float) -> float | None:
    """With enough digits to tell it from the other."""
    if not math.isfinite(value):
        return None
    apart = abs(value - other) if math.isfinite(other) and value != other else abs(value)
    return float(figure(value, apart / 10 ** (_DIGITS - 3)))


def _pair(value: float, expected: float) -> tuple[str, str]:
    apart = abs(value - expected)
    return figure(value, apart), figure(expected, apart)


def _how_much(value: float, expected: float, period: float) -> str:
    """Worked out from the figures as they are shown, so that the sentence adds up."""
    value, expected = map(float, _pair(value, expected))
    apart = (value - expected + period / 2) % period - period / 2 if period else value - expected
    direction = "more than" if apart > 0 else "less than"
    if period or not 0 <= value < _MOST_TIMES * expected or abs(apart) < expected * _LEAST_PERCENT / 100:
        return f"{figure(abs(apart))} {direction}"
    if value >= _TIMES_FROM * expected:
        return f"{value / expected:.2g} times as much as"
    return f"{100 * abs(apart) / expected:.0f}% {direction}"


def _departure(measure: Measure, value: float, expected: float, period: float, against: str) -> str:
    """The reason for a `peer` or `drift`. A measure other than level and noise needs its own sentence."""
    now, should = _pair(value, expected)
    if measure == "level":
        return f"Reads {_how_much(value, expected, period)} {against}: {now} where {should} is expected."
    return (
        f"{'Noisier' if value > expected else 'Smoother'} than {against}: changes by {now} from one "
        f"reading to the next where {should} is expected."
    )


def _spike(value: float, expected: float, series: int) -> str:
    now, before = _pair(value, expected)
    if series == state.REACH:
        return f"Spiked to {now} from about {before}."
    return f"Spiked to {now}; it normally goes no {'higher' if value > expected else 'lower'} than {before}."


def _recovery(verdict: Verdict, value: float, digest: Digest) -> str:
    kind = verdict.kind
    if kind in (PEER, DRIFT):
        return f"Back {'in line with its peers' if kind == PEER else 'to normal'}."
    if kind == SPIKE:
        return f"No more spikes: reads about {figure(value)}."
    if kind == LIMIT:
        return f"Back within its limits: {100 * value:.3g}% of the window is past them."
    if kind == STUCK:
        return f"Changing again: the newest reading is {digest.last:.12g}."
    return _heard(digest, float(verdict.time) - value)


def _limit(member: Member, digest: Digest, share: float, allowed: float) -> str:
    sides = zip(("below", "above"), member.limits.tolist(), strict=True)
    where = " or ".join(f"{side} {limit:.12g}" for side, limit in sides if digest[side] > 0)
    return f"{100 * share:.3g}% of the window is {where}, where {100 * allowed:.3g}% is allowed."


def _stuck(digest: Digest, longest: float) -> str:
    usual = "it rarely repeats a value" if longest < 2 else f"its longest usual run is about {round(longest)}"
    return f"Stuck at {digest.last:.12g} for {digest.run} readings in a row; {usual}."


def _silent(digest: Digest) -> str:
    if silence_s := digest.silence_s:
        cause = f"No reading for more than {duration(silence_s)}. The last"
    else:
        cause = "Its device has gone offline. The last reading"
    return f"{cause} was {digest.last:.12g}, at {utc(digest.time):%Y-%m-%d %H:%M:%S} UTC."


def _heard(digest: Digest, since: float) -> str:
    return f"Reporting again after being silent since {utc(since):%Y-%m-%d %H:%M:%S} UTC: " + (
        "it is idle." if digest.news_s > digest.time else f"the newest reading is {digest.last:.12g}."
    )
