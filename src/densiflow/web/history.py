"""A sensor's past densities, as quantiles, in bounded memory."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.density.curves import quantiles_of
from densiflow.models.density.distribution import Density, curve_of
from densiflow.models.encoded import decoded
from densiflow.models.records import DensityRecord

LEVELS = np.concatenate([[0.002, 0.01], np.arange(1, 40) / 40, [0.99, 0.998]])

FRAME = np.dtype(
    [(name, "<f8") for name in ("time", "start", "end", "count", "median")]
    + [("offsets", "<f4", len(LEVELS))]
)
"""One window, with the time of its newest reading and its bounds. A count window's start is NaN. Quantiles
are offsets from the median, so that 1e9 ± 0.001 survives single precision."""
_EVEN_LEVELS = (np.arange(1000) + 0.5) / 1000
"""At which frames are sampled to be joined."""
_AMENDABLE = 2
"""The newest windows wait to be joined, since a window can be written again after the next has been."""


def frame(record: DensityRecord) -> bytes:
    """A circle is cut opposite its mean and unrolled, so that the quantiles ascend."""
    quantiles = np.empty(len(LEVELS))
    quantiles_of(
        curve_of(Density.from_record(record), record.period), record.period or 0.0, LEVELS, quantiles
    )
    start = record.window_start.timestamp() if record.window_start else math.nan
    end = (record.window_end or record.time).timestamp()
    return _packed(record.time.timestamp(), start, end, record.count, quantiles)


def _packed(time: float, start: float, end: float, count: float, quantiles: Floats) -> bytes:
    median = quantiles[len(LEVELS) // 2]
    return np.array((time, start, end, count, median, quantiles - median), FRAME).tobytes()


class WholeWindows:
    """A sensor's history as at most `room` frames, end to end. Each joins as many windows as that needs."""

    def __init__(self, windows: int, room: int) -> None:
        self._stride = max(math.ceil(windows / room), 1)
        self._done = bytearray()
        self._waiting: dict[object, bytes] = {}
        self._period, self._by_time = 0.0, False

    def add(self, record: DensityRecord) -> None:
        """In the order in which they were made. It replaces an earlier record of the same window."""
        self._waiting[record.window_start or record.total - record.count] = frame(record)
        self._period, self._by_time = record.period or 0.0, self._by_time or record.weight == "time"
        if len(self._waiting) == self._stride + _AMENDABLE:
            self._done += self._join_oldest()

    def frames(self) -> bytes:
        """After the last `add`."""
        while self._waiting:
            self._done += self._join_oldest()
        return bytes(self._done)

    def _join_oldest(self) -> bytes:
        oldest = [self._waiting.pop(name) for name in list(self._waiting)[: self._stride]]
        if len(oldest) == 1:
            return oldest[0]
        parts = np.frombuffer(b"".join(oldest), FRAME)
        medians, period = parts["median"], self._period
        if period:
            medians = medians - period * np.rint((medians - medians[0]) / period)
        values = medians[:, None] + [np.interp(_EVEN_LEVELS, LEVELS, offsets) for offsets in parts["offsets"]]
        weights = np.ones(len(parts)) if self._by_time else np.maximum(parts["count"], 1)
        quantiles = np.quantile(
            values.ravel(), LEVELS, weights=weights.repeat(len(_EVEN_LEVELS)), method="inverted_cdf"
        )
        return _packed(
            parts["time"].max(), parts["start"].min(), parts["end"].max(), parts["count"].sum(), quantiles
        )


def merge_frames(frames: bytes, most: int) -> bytes:
    """At most `most` of the frames, evenly picked, in time order. Of equal times the last one given stays."""
    backwards = np.frombuffer(frames, FRAME)[::-1]
    newest_first = np.unique(backwards["time"], return_index=True)[1][::-1]
    if len(newest_first) > most:
        newest_first = newest_first[np.linspace(0, len(newest_first) - 1, most).astype(int)]
    return backwards[newest_first[::-1]].tobytes()


class History:
    """Every `stride`-th snapshot. When they outgrow their room, half of them go and the stride doubles."""

    __slots__ = ("_seen", "_stride", "frames")

    def __init__(self) -> None:
        self.frames = bytearray()
        self._seen = 0
        self._stride = 1

    def add(self, text: bytes) -> bool:
        """A density record. Returns whether it was kept."""
        if kept := self._seen % self._stride == 0:
            self.frames += frame(decoded(DensityRecord, text))
        self._seen += 1
        return kept

    def fit(self, room: int, longest_stride: float) -> None:
        """Keep at most `room` frames: by thinning up to the longest stride, then by dropping the oldest."""
        while len(self.frames) > room * FRAME.itemsize:
            if self._stride < longest_stride:
                self.frames = bytearray(np.frombuffer(self.frames, FRAME)[::2].tobytes())
                self._stride *= 2
            else:
                del self.frames[: FRAME.itemsize]
