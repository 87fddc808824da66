"""The newest picture of each member of a stage: its last digest, its curve and its sub-windows."""

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records, grown
from densiflow.models.jit import jit
from densiflow.models.ragged import Ragged, new_ragged, peek, put_row
from densiflow.models.structured import Rows
from densiflow.models.window.digest import DIGEST, STALE, Digest, Digests
from densiflow.models.window.summaries import SUB_WINDOW, SubWindow

NO_CURVE, NO_SUMMARIES = np.empty((0, 2)), np.empty(0, SUB_WINDOW)


@jit
def _hold(
    latest: Rows[Digest], curves: Ragged[Floats], summaries: Ragged[Rows[SubWindow]],
    rows: Ints, digests: Rows[Digest], corners: Floats, new: Rows[SubWindow],
) -> Ints:  # fmt: skip
    """An array in a list is replaced and never changed, so a round in another thread may keep it."""
    turned_stale = np.empty(len(rows), np.int64)
    corner = summary = 0
    for i in range(len(rows)):
        row, digest = rows[i], digests[i]
        turned_stale[i] = int(digest.status == STALE) - int(latest[row].status == STALE)
        latest[row] = digest
        curves[row] = corners[corner : corner + digest.corners].copy()
        old, first, stop = peek(summaries, row), 0, 0
        for held in old:
            first += held.index < digest.oldest
            stop += held.index < digest.changed_from
        kept = max(stop - first, 0)
        merged = np.empty(kept + digest.summaries, SUB_WINDOW)
        for k in range(len(merged)):
            merged[k] = old[first + k] if k < kept else new[summary + k - kept]
        summaries[row] = merged
        corner, summary = corner + digest.corners, summary + digest.summaries
    return turned_stale


class Members:
    """A member is known by its row."""

    def __init__(self) -> None:
        self.latest: Records = np.zeros(0, DIGEST)
        self.curves, self.summaries = new_ragged(NO_CURVE), new_ragged(NO_SUMMARIES)
        self.settings: Ints = np.zeros(0, np.int64)
        """The stage's number for the settings of its last digest; 0 before that."""
        self.unsaved = np.zeros(0, np.bool_)
        self.sensors: list[str] = []
        self.groups: list[str] = []
        self._free: list[int] = []

    def take(self, sensor: str, group: str) -> int:
        if self._free:
            row = self._free.pop()
            self.sensors[row], self.groups[row] = sensor, group
            return row
        row = len(self.sensors)
        self.sensors.append(sensor)
        self.groups.append(group)
        self.latest, self.settings = grown(self.latest, row + 1), grown(self.settings, row + 1)
        self.unsaved = grown(self.unsaved, row + 1)
        self.put(row, NO_CURVE, NO_SUMMARIES)
        return row

    def put(self, row: int, curve: Floats, summaries: Records) -> None:
        put_row(self.curves, row, curve)
        put_row(self.summaries, row, summaries)

    def release(self, row: int) -> None:
        self.latest[row] = self.settings[row] = self.unsaved[row] = 0
        self.sensors[row] = self.groups[row] = ""
        self.put(row, NO_CURVE, NO_SUMMARIES)
        self._free.append(row)

    def hold(self, rows: Ints, digests: Digests) -> Ints:
        """Returns 1 for each digest that turns its member stale, and -1 for each that ends that."""
        self.unsaved[rows] = True
        return _hold(
            self.latest,
            self.curves,
            self.summaries,
            rows,
            digests.rows,
            digests.corners,
            digests.summaries,
        )
