"""Alerts in plain words, with the sensor's own numbers."""

import hashlib
import math
from typing import Any

from densiflow.models.alerts.state import (
    DAY,
    FIRED,
    JUMP,
    LEFT_ALONE,
    LEVEL,
    LIMIT,
    MEASURES,
    MOST,
    NOISE,
    ONE,
    PEER,
    SETTLED,
    SILENT,
    SKEW,
    SPIKE,
    SPREAD,
    STUCK,
    WEEK,
    WORSENED,
)
from densiflow.models.records import AlertKind, AlertRecord, Measure, utc
from densiflow.models.window.evidence import STRETCH

KIND_NAMES: tuple[AlertKind, ...] = ("peer", "drift", "spike", "limit", "stuck", "silent")
_MEASURES: tuple[Measure, ...] = ("level", "noise", "spread", "skew", "flatness")
_MEASURE_OF: dict[int, Measure] = {SPIKE: "reading", LIMIT: "share", STUCK: "run", SILENT: "silence"}
_AGAINST = {JUMP: "a moment ago", DAY: "usual at this hour", WEEK: "usual at this hour of the week"}
_LEAST_PERCENT, _TIMES_FROM, _MOST_TIMES = 3.0, 2.0, 50.0
_DIGITS, _SPIKE_DIGITS = 6, 5


def figure(value: float, precision: float = 0.0) -> str:
    """Three significant digits, or as many more as it takes to show a difference of `precision`."""
    digits = 3
    if value and math.isfinite(value):
        size = math.floor(math.log10(abs(value)))
        needed = size - math.floor(math.log10(precision)) + 2 if precision else 0
        digits = min(max(digits, needed, size + 1 if size < 6 else 0), 15)
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{figure(seconds / length)} {unit}"
    return f"{figure(seconds)} s"


def record(
    sensor: str, group: str, period: float, paired: bool, member: Any, verdict: Any, digest: Any
) -> AlertRecord:
    """`digest` is the one that raised a `limit`, `stuck` or `silent`."""
    kind, test, firing = int(verdict["kind"]), int(verdict["test"]), bool(verdict["change"] == FIRED)
    value, expected = float(verdict["value"]), float(verdict["expected"])
    measure = test % MEASURES if test < JUMP else LEVEL
    if kind < SPIKE and measure in (NOISE, SPREAD):
        value, expected = value**2, max(expected, 0.0) ** 2
    elif kind < SPIKE and measure == LEVEL and period:
        value, expected = value % period, expected % period
    elif kind == SPIKE and firing:  # Extremes are kept in single precision, as distances from the level.
        places = _SPIKE_DIGITS - math.ceil(math.log10(abs(value - expected)))
        value, expected = round(value, places) + 0.0, round(expected, places) + 0.0
    if kind < SPIKE:
        reason = _departure(verdict, measure, value, expected, period, paired)
    elif kind == SPIKE:
        reason = _spike(value, expected, test) if firing else f"No more spikes: reads about {figure(value)}."
    elif kind == LIMIT:
        reason = _limit(member, digest, value, expected, firing)
    elif kind == STUCK:
        reason = _stuck(digest, float(member["longest"])) if firing else _unstuck(digest)
    else:
        reason = _silent(digest) if firing else _heard(digest, float(verdict["time"]) - value)
    alert = ended(sensor, group, kind, verdict, float(verdict["time"]), reason)
    alert.measure = _MEASURE_OF.get(kind) or _MEASURES[measure]
    alert.value, alert.expected = _number(value, expected), _number(expected, value)
    if firing:
        alert.state, alert.score = "firing", float(f"{verdict['score']:.3g}")
    return alert


def ended(sensor: str, group: str, kind: int, alarm: Any, time: float, why: str) -> AlertRecord:
    since = float(alarm["since"])
    return AlertRecord(
        sensor=sensor,
        group=group,
        time=utc(time),
        kind=KIND_NAMES[kind],
        state="resolved",
        score=0.0,
        reason=why,
        id=hashlib.blake2b(
            repr((sensor, group, KIND_NAMES[kind], since)).encode(), digest_size=8
        ).hexdigest(),
        severity="critical" if alarm["critical"] else "warning",
        since=utc(since),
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


def _departure(verdict: Any, measure: int, value: float, expected: float, period: float, paired: bool) -> str:
    by_peers = verdict["kind"] == PEER
    if verdict["change"] == WORSENED:
        return "It has grown worse, and a new alert replaces this one."
    if verdict["change"] == LEFT_ALONE:
        return "It has had no peer to be compared with for long."
    if verdict["change"] == SETTLED and verdict["test"] == JUMP:
        return "It has kept within its usual range since the step, so that is now the baseline."
    if verdict["change"] == SETTLED:
        return "The change has lasted and is not far beyond its usual variation, so it is now the baseline."
    if verdict["change"] != FIRED:
        return f"Back {'in line with its peers' if by_peers else 'to normal'}."
    now, should = _pair(value, expected)
    against = "its peers" if by_peers else _AGAINST.get(int(verdict["test"]), "usual")
    against = "its only peer" if by_peers and paired else against
    if measure == LEVEL:
        return f"Reads {_how_much(value, expected, period)} {against}: {now} where {should} is expected."
    if measure == NOISE:
        return (
            f"{'Noisier' if value > expected else 'Smoother'} than {against}: changes by {now} from one "
            f"reading to the next where {should} is expected."
        )
    if measure == SPREAD:
        more = "more" if value > expected else "less"
        return f"Varies {more} than {against}: a standard deviation of {now} where {should} is expected."
    if measure == SKEW:
        shape = f"Leans further {'up' if value > expected else 'down'}"
    else:
        shape = "Is flatter, or more split in two," if value > expected else "Has longer tails"
    return f"{shape} than {against}: a {_MEASURES[measure]} of {value:.2f} where {expected:.2f} is expected."


def _spike(value: float, record: float, span: int) -> str:
    now, before = _pair(value, record)
    beyond, farthest = ("more", "highest") if value > record else ("less", "lowest")
    if span == ONE:
        return f"Spiked to {now}; its {farthest} before was {before}."
    readings = "most readings" if span == MOST else f"{STRETCH} readings"
    return (
        f"Spiked to {now} or {beyond} in {readings} of a sub-window; its {farthest} for so long was {before}."
    )


def _limit(member: Any, digest: Any, share: float, allowed: float, firing: bool) -> str:
    if not firing:
        return f"Back within its limits: {100 * share:.3g}% of the window is past them."
    sides = zip(("below", "above"), member["limits"].tolist(), strict=True)
    where = " or ".join(f"{side} {limit:.12g}" for side, limit in sides if digest[side] > 0)
    return f"{100 * share:.3g}% of the window is {where}, where {100 * allowed:.3g}% is allowed."


def _stuck(digest: Any, longest: float) -> str:
    usual = "it rarely repeats a value" if longest < 2 else f"its longest usual run is about {round(longest)}"
    return f"Stuck at {digest['last']:.12g} for {digest['run']} readings in a row; {usual}."


def _unstuck(digest: Any) -> str:
    return f"Changing again: the newest reading is {digest['last']:.12g}."


def _silent(digest: Any) -> str:
    if silence_s := digest["silence_s"]:
        cause = f"No reading for more than {duration(silence_s)}. The last"
    else:
        cause = "Its device has gone offline. The last reading"
    return f"{cause} was {digest['last']:.12g}, at {utc(digest['time']):%Y-%m-%d %H:%M:%S} UTC."


def _heard(digest: Any, since: float) -> str:
    return (
        f"Reporting again after being silent since {utc(since):%Y-%m-%d %H:%M:%S} UTC: "
        f"the newest reading is {digest['last']:.12g}."
    )
