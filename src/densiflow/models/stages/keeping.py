"""A density stage for a replay that keeps the densities of only some rounds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from densiflow.models.arrays import Bools, Floats, Ints, Records
from densiflow.models.ragged import Ragged, select_rows
from densiflow.models.rules import Keep, Rules
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.sink import Sink
from densiflow.models.window.digest import Digests
from densiflow.models.window.sensor_arrays import EVERYTHING, NOTHING
from densiflow.models.window.snapshots import make_outlines, make_snapshots

TakeDigests = Callable[[Digests], None]


class SparingStage(DensityStage):
    """It estimates only the densities that are kept. Digests go to `judge` and `score`, not to the sink.

    The alerts need no density, so `judge` gets the outline of every snapshot: a digest with no curve. `score`
    gets the digests of the kept densities. In those, a round is a whole window, and alerts are off.
    """

    def __init__(self, rules: Rules, keep: Keep, judge: TakeDigests, score: TakeDigests) -> None:
        super().__init__(rules, SensorBudget(rules.max_sensors))
        self._keep, self._judge, self._score, self._at_end = keep, judge, score, False
        self._windows: dict[int, int] = {}
        """By row, the number of the whole window that the sensor's present round is in."""

    def publish_all(self, now: float, sink: Sink) -> None:
        """These snapshots are always kept."""
        self.flush(now, sink)
        self._at_end = True
        super().publish_all(now, sink)
        self._at_end = False

    def _hand_over(self, heads: Records, blocks: Ragged[Floats], sink: Sink) -> None:
        sensors, rules = self._sensors, self._rules
        windows = heads["closed_by"] // sensors.arrays.profiles["ring"][heads["profile"]]
        if len(places := np.flatnonzero(self._kept(heads, windows))):
            kept = heads.take(places)
            kept["round"], kept["reported_to"] = windows[places], NOTHING  # Scores need no evidence.
            kept["changed_from"] = NOTHING if rules.neighbours == 0 else EVERYTHING
            records, digests = make_snapshots(self._named(kept, select_rows(blocks, places)), self._published)
            sink.publish_all(records)
            if rules.neighbours != 0:
                unjudged = [replace(profile, alerts=False) for profile in digests.profiles]
                self._score(replace(digests, profiles=unjudged))
        if rules.has_alerts:
            self._judge(make_outlines(self._named(heads, blocks)))

    def _kept(self, heads: Records, windows: Ints) -> Bools:
        """Under `windows`: the last round of each whole window, and a sensor that has turned stale."""
        if self._at_end or self._keep == "last":
            return np.full(len(heads), self._at_end)
        kept: Bools = heads["closing"] == 0
        firsts = heads["began"] // self._sensors.arrays.profiles["ring"][heads["profile"]]
        rounds = np.flatnonzero(heads["closing"] > heads["interim"])
        columns = (column[rounds].tolist() for column in (heads["row"], firsts, windows))
        for place, row, first, window in zip(rounds.tolist(), *columns, strict=True):
            kept[place], self._windows[row] = window != self._windows.get(row, first), window
        return kept
