"""A stable sort by time that keeps its readings on disk.

Each added batch is sorted and written in blocks. Reading takes the blocks in order of their first reading,
and lets go of whatever comes before the next block. Memory therefore depends on how far batches overlap in
time, and for time-ordered input not on its size.
"""

import os
from array import array
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from densiflow.models.arrays import Floats, Records

ENTRY = np.dtype(
    [
        ("time", "f8"),
        ("arrival", "i8"),
        ("value", "f8"),  # Of an uncertain reading: where its samples start in the second file.
        ("row", "i8"),
        ("file", "i4"),
        ("stream", "i4"),
        ("samples", "i8"),
    ]
)
BLOCK = 1024
BATCH = 32_768


class Spool:
    """Add everything first; then read, as often as needed."""

    def __init__(self, entries: BinaryIO, samples: BinaryIO) -> None:
        self._entries, self._samples = entries, samples
        self._first_times = array("d")
        self._first_arrivals = array("q")
        self._bounds = array("q", [0])

    def add(self, entries: Records, values: Floats) -> None:
        """Fills in `arrival` and `value`. `values` has the entries' samples side by side."""
        start = self._bounds[-1]
        entries["arrival"] = np.arange(start, start + len(entries))
        if len(values) == len(entries):
            entries["value"] = values
        else:
            first = np.cumsum(entries["samples"]) - entries["samples"]
            stored = self._samples.seek(0, os.SEEK_END) // 8
            entries["value"] = np.where(entries["samples"] == 1, values[first], stored + first)
            self._samples.write(values.tobytes())
        entries = entries.take(np.argsort(entries["time"], kind="stable"))
        self._entries.write(entries.tobytes())
        self._first_times.extend(entries["time"][::BLOCK])
        self._first_arrivals.extend(entries["arrival"][::BLOCK])
        self._bounds.extend(start + min(at + BLOCK, len(entries)) for at in range(0, len(entries), BLOCK))

    def __iter__(self) -> Iterator[Records]:
        """Batches of entries by time; equal times come in the order of their arrival."""
        held: list[Records] = []
        count, enough = 0, BATCH
        for block in np.lexsort((self._first_arrivals, self._first_times)):
            if count >= enough:
                entries = _in_order(held)
                time, arrival = self._first_times[block], self._first_arrivals[block]
                ties = (entries["time"] == time) & (entries["arrival"] < arrival)
                ready = int(np.count_nonzero((entries["time"] < time) | ties))
                yield from _batches(entries[:ready])
                held, count = [entries[ready:]], len(entries) - ready
                enough = count + max(count, BATCH)
            self._entries.seek(self._bounds[block] * ENTRY.itemsize)
            size = self._bounds[block + 1] - self._bounds[block]
            held.append(np.frombuffer(self._entries.read(size * ENTRY.itemsize), ENTRY))
            count += size
        if held:
            yield from _batches(_in_order(held))

    def values(self, entries: Records) -> Floats:
        """The samples of these entries, side by side."""
        values: Floats = np.repeat(entries["value"], entries["samples"])
        ends = np.cumsum(entries["samples"])
        for at in np.flatnonzero(entries["samples"] > 1):
            size = int(entries["samples"][at])
            self._samples.seek(int(entries["value"][at]) * 8)
            values[ends[at] - size : ends[at]] = np.frombuffer(self._samples.read(size * 8))
        return values


def _in_order(parts: list[Records]) -> Records:
    entries = np.frombuffer(b"".join(part.tobytes() for part in parts), ENTRY)
    return entries.take(np.lexsort((entries["arrival"], entries["time"])))


def _batches(entries: Records) -> Iterator[Records]:
    return (entries[at : at + BATCH] for at in range(0, len(entries), BATCH))
