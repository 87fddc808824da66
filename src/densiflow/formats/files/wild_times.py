"""Finds the rows of a file that a worker would reject for their times, before sorting hides them.

A worker rejects a short run of readings that jumps away from a sensor's others, if the sensor then goes on
where it was. Sorted, such a run stands at one end of the sensor's time and looks like a real gap. So a run at
an end is wild if the file has it amid the sensor's other rows. So is a lone leap past all the sensors.
"""

from collections.abc import Callable, Iterator

import numpy as np

from densiflow.formats.files.spool import ENTRY
from densiflow.models.arrays import Bools, Records
from densiflow.models.window.sensor_arrays import REACH
from densiflow.models.window.time_checks import MOST_HELD, leap_s
from densiflow.models.window.updates import PRESENT_S

_KEPT = MOST_HELD + 1
"""Readings remembered at each end of a sensor's time."""


class WildTimes:
    def __init__(self) -> None:
        self._parts: list[Records] = [np.empty(0, ENTRY)]
        self._waiting = 0
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._outermost: set[int] = set()

    def add(self, entries: Records) -> None:
        """Take entries of the current file, in its order."""
        streams, arrivals = entries["stream"], entries["arrival"]
        found, first = np.unique(streams, return_index=True)
        last = len(streams) - 1 - np.unique(streams[::-1], return_index=True)[1]
        for stream, arrival in zip(found.tolist(), arrivals[first].tolist(), strict=True):
            self._first.setdefault(stream, arrival)
        self._last.update(zip(found.tolist(), arrivals[last].tolist(), strict=True))
        self._parts.append(entries)
        self._waiting += len(entries)
        if self._waiting > 4 * len(self._parts[0]):
            self._trim()

    def end_file(self) -> None:
        self._outermost.update(self._first.values(), self._last.values())
        self._first, self._last = {}, {}

    def _trim(self) -> Records:
        """Keep each stream's ends only, by stream and time."""
        entries = np.concatenate(self._parts)
        order = np.lexsort((entries["time"], entries["stream"]))
        stream = entries["stream"][order]
        at = np.arange(len(stream))
        counts = np.bincount(stream)
        end = counts.cumsum()[stream]
        start = end - counts[stream]
        self._parts, self._waiting = [entries.take(order[(at - start < _KEPT) | (end - at <= _KEPT)])], 0
        return self._parts[0]

    def find(self, window_s: Callable[[int], float], now: float) -> Iterator[tuple[np.void, float]]:
        """Each wild entry, and the seconds it lies after (or, below zero, before) its stream's others."""
        entries = self._trim()
        inner = ~np.isin(entries["arrival"], list(self._outermost))
        streams, starts, counts = np.unique(entries["stream"], return_index=True, return_counts=True)
        ends, time = starts + counts, entries["time"]
        sound = np.delete(time, np.append(starts, ends - 1))
        alone = (time < sound.min(initial=np.inf)) | (time > sound.max(initial=-np.inf))
        doubtful = inner | alone
        for stream, start, end in zip(streams.tolist(), starts.tolist(), ends.tolist(), strict=True):
            if end - start > 2 and (doubtful[start] or doubtful[end - 1]):
                own, size = np.arange(start, end), window_s(stream)
                for places, apart_s in (own, REACH * size), (own[::-1], size):
                    yield from _wild(entries[places], inner[places], alone[places[0]], apart_s, now)


def _wild(
    entries: Records, inner: Bools, alone: bool, apart_s: float, now: float
) -> Iterator[tuple[np.void, float]]:
    """Of a sensor's entries from one end inwards. `inner` ones are neither its first nor its last in a file.

    Where the file is in order but for the run, it must be `apart_s` from the rest. Otherwise it must leap.
    """
    time, amid = entries["time"], int(inner.cumprod().sum())
    gaps = np.abs(np.diff(time))
    leap = leap_s(0.0, float(np.sort(gaps)[len(gaps) // 4]))
    for count in range(min(MOST_HELD, len(gaps) // 2, max(amid, int(alone))), 0, -1):
        needed_s = min(apart_s, leap) if amid and apart_s and not inner[count] else leap
        if gaps[count - 1] > needed_s and abs(time[0] - now) >= PRESENT_S:
            yield from ((entry, float(entry["time"] - time[count])) for entry in entries[:count])
            return
