"""Why input is rejected: the whole set of words that `reason` and its metric label can hold."""

from collections import Counter
from collections.abc import Iterable

from densiflow.models.records import RejectedRecord

REASONS = {
    "too_large": "The message is larger than the limit.",
    "too_deep": "The message is nested deeper than the limit.",
    "too_many_samples": "The message holds more values than the limit.",
    "malformed": "The message, line or row is not in the source's format.",
    "unknown_schema": "The registry has no schema of that id, or the schema cannot be used.",
    "no_sensor": "Nothing names the sensor.",
    "bad_name": "A sensor, group or quantity is not text or a number, or is longer than the limit.",
    "no_value": "The value is missing or null.",
    "not_a_number": "The value is an object, or text that is no number or known state.",
    "not_finite": "The value is NaN or infinite.",
    "magnitude": "The value's magnitude is beyond the limit.",
    "out_of_range": "The value is outside the configured range.",
    "error_code": "The value is one of the configured error codes.",
    "bad_quality": "The value is marked as bad or uncertain, by its status or as `unless` says.",
    "no_birth": "No Sparkplug birth message says which metric the alias stands for.",
    "bad_time": "The time cannot be read, or lies outside the years 1 to 9999.",
    "duplicate": "The reading repeats a recent one's time and value.",
    "late": "The reading is older than its sensor's window.",
    "future": "The reading's time is too far ahead.",
    "time_jump": "The reading's time is far ahead of its sensor's other readings, and none follows it there.",
    "unset_clock": "The reading's time is in 1970, among present-day ones.",
    "too_many_sensors": "The worker already holds as many sensors as it may.",
    "group_full": "The group is full: the sensor keeps its density, but gets no neighbours or alerts.",
}


_SHOWN_CHARS, _SHOWN_BITS = 80, 200
"""A quotation fits a line, and so does a number of this many bits."""


class Refusal(Exception):
    """Input that cannot count. Whoever knows where it came from makes a RejectedRecord of it."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail

    def detached(self) -> "Refusal":
        """A copy to keep. A caught refusal, and the error behind it, hold frames and so a whole batch."""
        return Refusal(self.reason, self.detail)


class RejectionTally:
    """How many were rejected for each reason, and the first of them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, RejectedRecord] = {}

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, records: Iterable[RejectedRecord]) -> None:
        for record in records:
            self._counts[record.reason] += 1
            self._first.setdefault(record.reason, record)

    @property
    def first(self) -> RejectedRecord | None:
        return next(iter(self._first.values()), None)

    def by_reason(self) -> list[tuple[int, RejectedRecord]]:
        """The count and the first example of each reason, the most common first."""
        return [(count, self._first[reason]) for reason, count in self._counts.most_common()]


def shown(value: object) -> str:
    """Users' input as a short quotation that is always valid UTF-8."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > _SHOWN_BITS:
        return "a huge number"
    text = repr(value[: _SHOWN_CHARS + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _SHOWN_CHARS else text[: _SHOWN_CHARS - 3] + "..."
