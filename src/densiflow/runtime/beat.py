"""How long a worker lets messages gather between two turns."""

from densiflow.clock import Clock
from densiflow.models.window.staleness import SHORTEST_TICK_S

_WORTHWHILE_MESSAGES = 4000
"""With this many, the fixed cost of a beat is about that of its messages."""
_MEASURED_OVER_S = 2.0


class Beat:
    """A turn costs every partition's timer and a transaction, however few messages it brings.

    So the beat is doubled, up to `longest_s`, while they are few.
    """

    def __init__(self, longest_s: float, clock: Clock) -> None:
        self.longest_s, self._clock = longest_s, clock
        self._seconds, self._messages, self._since = SHORTEST_TICK_S, 0, clock.monotonic()

    def count(self, messages: int) -> None:
        self._messages += messages

    def seconds(self) -> float:
        now = self._clock.monotonic()
        if now - self._since >= _MEASURED_OVER_S:
            rate, seconds = self._messages / (now - self._since), SHORTEST_TICK_S
            while rate * seconds < _WORTHWHILE_MESSAGES and 2 * seconds <= self.longest_s:
                seconds *= 2
            self._seconds, self._messages, self._since = seconds, 0, now
        return self._seconds
