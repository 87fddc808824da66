"""When a peer group's next similarity round is due."""

from dataclasses import dataclass

QUIET_S = 3.0
"""A group that has had no digest for this long is published without waiting for the refresh.

A live fleet's digests come in transactions that are a second or so apart, and those gaps must not count.
"""
FIRST_S = 2.0
"""The longest wait for a group's first round."""
SPACING_S = 10.0
"""Mean distance between rounds made because of quiet, if there is no refresh to take it from."""
BURST = 3
"""How many such rounds may follow each other more closely."""
STRAGGLERS_S = 10.0
"""Once most members have closed a round, it waits this long after the last for the rest."""


@dataclass(slots=True)
class RoundPacer:
    """A group's unpublished news. Times are the wall clock's."""

    due_now: bool = False
    closings: int = 0
    last_closing: float = 0.0
    oldest: float | None = None
    newest: float = 0.0
    published: bool = False
    spent_until: float = float("-inf")

    def note(self, now: float, closings: int) -> None:
        self.closings += closings
        self.last_closing, self.newest = now if closings else self.last_closing, now
        if self.oldest is None:
            self.oldest = now

    def take(self, now: float, active: int, refresh_s: float | None, superseded: bool) -> bool:
        """Whether a round is due among `active` members. If so, the news counts as published.

        While the news is `superseded` by a backlog, only the wait for a refresh makes one due.
        """
        most = 2 * self.closings > active and now - self.last_closing >= STRAGGLERS_S
        closed = not superseded and (self.closings >= max(active, 1) or most)
        if not (self.due_now or closed or self._waited(now, refresh_s, superseded)):
            return False
        self.due_now, self.closings, self.oldest, self.published = False, 0, None, True
        return True

    def _waited(self, now: float, refresh_s: float | None, superseded: bool) -> bool:
        if self.oldest is None:
            return False
        waited_s = now - self.oldest
        if not self.published and waited_s >= FIRST_S:
            return True
        spacing_s = refresh_s or SPACING_S
        quiet = now - self.newest >= QUIET_S and now >= self.spent_until - (BURST - 1) * spacing_s
        if (quiet and not superseded) or (refresh_s is not None and waited_s >= refresh_s):
            self.spent_until = max(self.spent_until, now) + spacing_s
            return True
        return False
