"""The alerts on Beijing's air quality and on NAB: `python -m benchmarks.alerts DATA`.

DATA holds `beijing_air/` (a CSV file for each station) and `nab/` (windows.json and its series).
"""

import argparse
import csv
import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.special import kolmogorov

from densiflow.models.arrays import Floats
from densiflow.models.readings import Decoded, Readings, Stream
from densiflow.models.records import AlertRecord, OutputRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.replay import Pipeline
from testkit.fleets import replayed

START_S = datetime(2016, 1, 1, tzinfo=UTC).timestamp()
WINDOW_H, EVERY_H, FAULT_H = 72, 12, 5 * 72
AIR = Profile(Shape(WINDOW_H * 3600.0, sub_windows=12), every=EVERY_H * 3600.0)
FAULTS = ("offset", "gain", "stuck", "noise")
KS_LEVEL = 0.01

Alert = tuple[int, int, AlertRecord]
"""The sensor's row, the column at which it came, and the record."""


def alerts_of(values: Floats, step_s: float, profile: Profile, groups: Sequence[str]) -> list[Alert]:
    """Replay one row of evenly spaced readings for each sensor, NaN where there is none."""
    alerts = []

    def keep(record: OutputRecord) -> None:
        if isinstance(record, AlertRecord):
            alerts.append((int(record.sensor), round((record.time.timestamp() - START_S) / step_s), record))

    columns, rows = map(np.ascontiguousarray, np.nonzero(np.isfinite(values.T)))
    streams = [Stream(str(row), group) for row, group in enumerate(groups)]
    times = START_S + columns * float(step_s)
    pipeline = Pipeline(Rules({"": profile}, neighbours=1), keep)
    pipeline.feed(Decoded(Readings(streams, rows, times, np.arange(len(rows)), values[rows, columns])))
    pipeline.finish()
    return alerts


def ks_p_value(a: Floats, b: Floats) -> float:
    """Of the two-sided, two-sample test, by its asymptotic distribution."""
    a, b, both = np.sort(a), np.sort(b), np.sort(np.concatenate([a, b]))
    gap = np.abs(a.searchsorted(both, "right") / len(a) - b.searchsorted(both, "right") / len(b)).max()
    return float(kolmogorov(gap * math.sqrt(len(a) * len(b) / len(both))))


def ks_onsets(values: Floats) -> list[tuple[int, int]]:
    """Where a KS test of a station's window against its peers' pooled windows begins to reject."""
    onsets, rejecting = [], set()
    for end in range(WINDOW_H, values.shape[1] + 1, EVERY_H):
        windows = [row[np.isfinite(row)] for row in values[:, end - WINDOW_H : end]]
        for row, own in enumerate(windows):
            peers = np.concatenate(windows[:row] + windows[row + 1 :])
            if len(own) < 2 or len(peers) < 2:
                continue
            if ks_p_value(own, peers) >= KS_LEVEL:
                rejecting.discard(row)
            elif row not in rejecting:
                rejecting.add(row)
                onsets.append((row, end))
    return onsets


def inject(values: Floats, fault: str, starts: Sequence[int], random: np.random.Generator) -> Floats:
    """Give each station the fault from its own start. The standard deviation is that of its whole series."""
    faulty = values.copy()
    for series, start in zip(faulty, starts, strict=True):
        deviation, part = np.nanstd(series), series[start : start + FAULT_H]
        if fault == "offset":
            part += deviation
        elif fault == "gain":
            part *= 2
        elif fault == "stuck":
            part[:] = series[:start][np.isfinite(series[:start])][-1]
        else:
            part += random.normal(0, deviation, len(part))
    return faulty


def caught(onsets: Sequence[tuple[int, int]], starts: Sequence[int]) -> set[int]:
    return {row for row, at in onsets if starts[row] <= at <= starts[row] + 2 * WINDOW_H}


def ended_early(alerts: Sequence[Alert], row: int, start: int) -> bool:
    """Whether the station's last alert resolved while its fault went on."""
    firing = set()
    for sensor, at, record in alerts:
        if sensor == row and at < start + FAULT_H:
            firing ^= {record.kind}
            if at > start + WINDOW_H and not firing:
                return True
    return False


def read_stations(folder: Path, quantity: str) -> Floats:
    """A row of hourly readings for each."""
    tables = (csv.DictReader(path.read_text().splitlines()) for path in sorted(folder.glob("*.csv")))
    return np.array(
        [[math.nan if row[quantity] == "NA" else float(row[quantity]) for row in one] for one in tables]
    )


def fault_starts(stations: int, hours: int, random: np.random.Generator) -> list[int]:
    """One station at a time, from the second month on."""
    turn_h = (hours - 720) // stations
    return (
        720 + random.permutation(stations) * turn_h + random.integers(0, turn_h - FAULT_H, stations)
    ).tolist()


def beijing(folder: Path, quantities: Sequence[str], faults: Sequence[str], seed: int) -> None:
    count, hours = read_stations(folder, quantities[0]).shape
    years = count * hours / 8766
    totals = np.zeros(4, int)

    def changes(values: Floats) -> list[Alert]:
        return [a for a in alerts_of(values, 3600, AIR, [""] * count) if a[2].kind != "silent"]

    def onsets(alerts: Sequence[Alert]) -> list[tuple[int, int]]:
        return [(row, at) for row, at, record in alerts if record.state == "firing"]

    for quantity in quantities:
        random = np.random.default_rng([seed, *quantity.encode()])
        values = read_stations(folder, quantity)
        ours, theirs = len(onsets(changes(values))), len(ks_onsets(values))
        print(
            f"{quantity}, untouched: {ours / years:.2f} alerts a sensor-year (KS test {theirs / years:.1f})"
        )
        for fault in faults:
            starts = fault_starts(count, hours, random)
            faulty = inject(values, fault, starts, random)
            alerts = changes(faulty)
            found = caught(onsets(alerts), starts)
            early = sum(ended_early(alerts, row, starts[row]) for row in found)
            by_ks = len(caught(ks_onsets(faulty), starts))
            totals += (len(found), count, by_ks, early)
            print(
                f"  {fault}: caught {len(found)} of {count} (KS test {by_ks}); resolved early {early}",
                flush=True,
            )
    if faults:
        found, tried, by_ks, early = totals
        print(f"Caught {found} of {tried} (KS test {by_ks}); resolved early {early}")


def nab_score(rows: int, detections: Sequence[int], windows: Sequence[tuple[int, int]]) -> float:
    """The raw score of one series under the standard profile of the Numenta Anomaly Benchmark.

    A window earns up to 1 for its first detection, more for an early one, and -1 for none. Any other
    detection costs 0.11, or less just after a window. The first 15% of the rows, at most 750, do not count.
    """

    def sigmoid(position: float) -> float:
        return -1.0 if position >= 3 else 2 / (1 + math.exp(5 * position)) - 1

    counted, score = sorted({row for row in detections if row >= min(int(0.15 * rows), 750)}), 0.0
    for first, last in windows:
        inside = [row for row in counted if first <= row <= last]
        score += sigmoid((inside[0] - last - 1) / (last - first + 1)) / sigmoid(-1) if inside else -1
    for row in counted:
        if not any(first <= row <= last for first, last in windows):
            past = [(row - last) / (last - first) for first, last in windows if last < row]
            score += 0.11 * sigmoid(past[-1] if past else 3)
    return score


def nab(folder: Path) -> None:
    """Each series alone, with `--window 1d`. An alert of any kind but `silent` is a detection."""
    labels, totals = json.loads((folder / "windows.json").read_text()), np.zeros((2, 2))
    for number, name in enumerate(sorted(labels)):
        stamps, values = zip(*list(csv.reader((folder / name).read_text().splitlines()))[1:], strict=True)
        times, order = np.array(stamps, "M8[s]").astype(float), np.arange(len(stamps))
        readings = Readings([Stream(name, "")], 0 * order, times, order, np.array(values, float))
        alerts = replayed(readings, Profile(Shape(86_400.0)))
        fired = [
            alert.time.timestamp() for alert in alerts if alert.state == "firing" and alert.kind != "silent"
        ]
        windows = times.searchsorted(np.array(labels[name], "M8[us]").astype("M8[s]").astype(float)).tolist()
        totals[number % 2] += nab_score(len(times), times.searchsorted(fired).tolist(), windows), len(windows)
    for half, (raw, windows) in zip(
        ("odd series", "even series", "all"), (*totals, totals.sum(0)), strict=True
    ):
        print(f"NAB, {half}: {100 * (raw + windows) / (2 * windows):.1f} over {windows:.0f} windows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quantities", nargs="*", default=["TEMP", "PM2.5", "O3"])
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=FAULTS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    nab(arguments.data / "nab")
    beijing(arguments.data / "beijing_air", arguments.quantities, arguments.faults, arguments.seed)


if __name__ == "__main__":
    main()
