"""Which mutes are in force, and which have ended but still cover the readings of a backlog."""

from bisect import insort
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from densiflow.models.alerts.commands import Mute
from densiflow.models.arrays import Floats
from densiflow.models.patterns import is_plain, matching

_ENDED_KEPT = 256


class Mutes:
    """A pattern can have several, and each holds for its own span."""

    def __init__(self, in_force: Iterable[Mute] = (), ended: Iterable[Mute] = ()) -> None:
        self.ended = deque(ended, _ENDED_KEPT)
        self._by_pattern: dict[str, list[Mute]] = {}
        """Those in force. The first to end stands first."""
        self._wildcards: set[str] = set()
        for mute in in_force:
            self.add(mute)

    def in_force(self) -> list[Mute]:
        return [mute for own in self._by_pattern.values() for mute in own]

    def add(self, mute: Mute) -> None:
        insort(self._by_pattern.setdefault(mute.pattern, []), mute, key=attrgetter("until"))
        if not is_plain(mute.pattern):
            self._wildcards.add(mute.pattern)

    def count(self, pattern: str) -> int:
        return len(self._by_pattern.get(pattern, ()))

    def end(self, pattern: str, count: int, time: float) -> bool:
        """End so many of the pattern's first mutes, at that time if it is earlier. False if it has none."""
        if not (own := self._by_pattern.get(pattern)):
            return False
        self.ended.extend(Mute(pattern, mute.start, min(mute.until, time)) for mute in own[:count])
        del own[:count]
        if not own:
            del self._by_pattern[pattern]
            self._wildcards.discard(pattern)
        return True

    def latest_of(self, sensor: str) -> Mute | None:
        """Of those in force that match it, the one that ends last."""
        patterns = [sensor, *(pattern for pattern in self._wildcards if list(matching(pattern, [sensor])))]
        lasts = (self._by_pattern[pattern][-1] for pattern in patterns if pattern in self._by_pattern)
        return max(lasts, key=attrgetter("until", "start"), default=None)

    def ended_spans(self, sensors: Sequence[str], first: float, last: float) -> Floats:
        """The ended mutes that touch those times, as sorted rows of a place in `sensors`, start and end."""
        touching = [mute for mute in self.ended if mute.start <= last and first < mute.until]
        places = defaultdict(list)
        for place, sensor in enumerate(sensors if touching else ()):
            places[sensor].append(place)
        spans = [
            (place, mute.start, mute.until)
            for mute in touching
            for sensor in matching(mute.pattern, places)
            for place in places[sensor]
        ]
        return np.array(sorted(spans), np.float64).reshape(-1, 3)
