"""Finds the rows that overlapping exports have twice.

Sorted by time, those stand side by side, as the readings of a sensor with coarse times do. Only the order of
the files tells them apart: there, a sensor with coarse times has equal ones in a row.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from densiflow.formats.files.spool import ENTRY
from densiflow.models.arrays import Records, grown

_STEPS = np.dtype([("last", "f8"), ("seen", "?"), ("back", "i8"), ("tied", "i8"), ("on", "i8")])
_MOSTLY = 3
"""Rows are in order if so many times as many of their steps go one way as the other."""


class Overlaps:
    def __init__(self) -> None:
        self._steps = np.zeros(0, _STEPS)

    def add(self, entries: Records) -> None:
        """Take entries in the order of their files and rows."""
        if not len(entries):
            return
        order = entries["stream"].argsort(kind="stable")
        streams, first = np.unique(entries["stream"][order], return_index=True)
        steps = self._steps = grown(self._steps, int(streams[-1]) + 1)
        times = entries["time"][order]
        before = np.roll(times, 1)
        before[first] = np.where(steps["seen"][streams], steps["last"][streams], np.nan)
        for name, found in ("back", times < before), ("tied", times == before), ("on", times > before):
            steps[name][streams] += np.add.reduceat(found, first, dtype=np.int64)
        steps["seen"][streams], steps["last"][streams] = True, times[np.append(first[1:], len(times)) - 1]

    def mark(
        self, batches: Iterable[Records], wanted: Callable[[int], bool]
    ) -> Iterator[tuple[Records, NDArray[np.bool_]]]:
        """Batches in order of time, with the entries of `wanted` streams that repeat another."""
        fewer, more = np.sort([self._steps["back"], self._steps["on"]], axis=0)
        judged = (self._steps["tied"] == 0) & (fewer > 0) & (more >= _MOSTLY * fewer)
        judged[judged] = list(map(wanted, np.flatnonzero(judged).tolist()))
        latest = np.empty(0, ENTRY)
        for entries in batches:
            repeats = np.zeros(len(entries), np.bool_)
            judged = grown(judged, int(entries["stream"].max(initial=0)) + 1)  # A stream may have news alone.
            if len(at := np.flatnonzero(judged[entries["stream"]] & (entries["samples"] == 1))):
                both = np.append(latest, entries[at])
                order = np.lexsort((both["value"], both["stream"], both["time"]))
                keys = both[["time", "stream", "value"]][order]
                again = order[1:][keys[1:] == keys[:-1]] - len(latest)
                repeats[at[again[again >= 0]]] = True
                latest = both[both["time"] == both["time"][-1]]
            yield entries, repeats
