"""The verdicts on real sensors that stand side by side: `python -m benchmarks.side_by_side DATA`.

It replays the motes' temperatures in DATA/wsn_labelled as one group, with a window of 10 minutes. Motes 1
and 2 stand together, as do 3 and 4. Windows that are warming, or that hold a labelled event, are left out.
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from densiflow.models.readings import Decoded, Readings, Stream
from densiflow.models.records import DensityRecord, SimilarityRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.replay import Pipeline

STEP_S, WINDOW_S, FAR_APART = 5, 600.0, 1.5
TOGETHER = [{"1", "2"}, {"3", "4"}]


def verdicts(path, tolerance):
    """The neighbour of each pair that stands together, and of each whose means are far apart."""
    with path.open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["reading"]))
    motes, steps, values, labels = (
        np.array([float(row[column]) for row in rows])
        for column in ("mote_id", "reading", "temperature", "label")
    )
    times, latest, found = steps * STEP_S, {}, defaultdict(list)

    def is_healthy(density):
        now = density.time.timestamp()
        own = (motes == int(density.sensor)) & (times > now - WINDOW_S) & (times <= now)
        return density.status == "live" and not labels[own].any()

    def note(record):
        if isinstance(record, DensityRecord):
            latest.setdefault(record.sensor, {})[record.time] = (record.mean, is_healthy(record))
        elif isinstance(record, SimilarityRecord):
            for peer in record.neighbours:
                (mean, healthy), theirs = (
                    latest[record.sensor][record.time],
                    latest[peer.sensor].get(record.time),
                )
                if healthy and theirs and theirs[1] and record.sensor < peer.sensor:
                    found["together"] += [peer] * ({record.sensor, peer.sensor} in TOGETHER)
                    found["apart"] += [peer] * (abs(mean - theirs[0]) >= FAR_APART)

    pipeline = Pipeline(Rules({"": Profile(Shape(WINDOW_S), tolerance=tolerance)}), note)
    streams = [Stream(str(number), "motes") for number in range(5)]
    pipeline.feed(Decoded(Readings(streams, motes.astype(np.int64), times, np.arange(len(rows)), values)))
    pipeline.finish()
    return found["together"], found["apart"]


def shares(peers):
    found = Counter(peer.verdict for peer in peers)
    percentages = (f"{100 * found[one] / len(peers):.0f}" for one in ("different", "unknown", "similar"))
    return f"{' / '.join(percentages)} of {len(peers):,}"


def main():
    print("| File | Tolerance | Side by side | Their median distance | 1.5 °C apart |\n|---|---|--:|--:|--:|")
    for name in ("singlehop", "multihop"):
        for tolerance in (0.75, None):
            together, apart = verdicts(Path(sys.argv[1]) / "wsn_labelled" / f"{name}.csv", tolerance)
            distance = np.median([peer.wasserstein for peer in together])
            cells = name, tolerance or "none", shares(together), f"{distance:.2f} °C", shares(apart)
            print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
