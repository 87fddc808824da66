"""What a report holds of a backtest."""

from collections.abc import Collection, Sequence
from itertools import islice

import msgspec

from densiflow.models.backtest import Outcome, State
from densiflow.models.patterns import matching

FAULTS = 2000
MARKED_SENSORS = 100_000
"""Shared among the patterns."""
_URGENCY: list[State] = ["no_sensor", "missed", "outside", "caught", "unscored"]


class KnownFault(msgspec.Struct):
    """Times are epoch seconds."""

    pattern: str
    start: float
    end: float
    state: State
    caught_by: str | None
    caught_at: float | None


class KnownFaults(msgspec.Struct):
    score: str
    count: int
    faults: list[KnownFault]
    """Up to FAULTS of them. Those that need a look come first."""
    sensors: list[tuple[str, list[str]]]
    """Each pattern, with the sensors on which its faults are marked."""


def known_faults(outcomes: Sequence[Outcome], score: str, sensors: Collection[str]) -> KnownFaults:
    faults = [
        KnownFault(*fault, state, alert.sensor if alert else None, alert.start if alert else None)
        for fault, state, alert in sorted(outcomes, key=lambda one: _URGENCY.index(one.state))[:FAULTS]
    ]
    patterns = dict.fromkeys(fault.pattern for fault in faults)
    marked = [(one, [*islice(matching(one, sensors), MARKED_SENSORS // len(patterns))]) for one in patterns]
    return KnownFaults(score, len(outcomes), faults, marked)
