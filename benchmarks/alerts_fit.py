"""Fit the alerts' constants, and score each source without it: `python -m benchmarks.alerts_fit DATA`.

DATA holds `corpus/`, with a folder for each labelled source, and `beijing_air/`. Candidates are drawn at
random from RANGES, and the fit is the geometric mean of the best tenth. A candidate's merit is its mean F1,
less a penalty for each of the bounds that it misses. For each source the fit is then repeated without it, and
that source alone is scored. The same constants measure what each rule is worth.
"""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import alerts as air
from benchmarks.alert_trials import Recording, Trial, recordings
from densiflow.models.alerts import state
from densiflow.models.alerts.constants import FITTED, Constants
from densiflow.models.backtest import Score
from densiflow.models.rules import Shape
from testkit.fleets import DAY_S, HOUR_S, MONDAY_S, healthy_fleet

RANGES = {
    "rarity": (3.0, 5.0), "peer_rarity": (3.0, 6.5), "chances": (0.3, 0.9), "heaviest_tail": (0.15, 0.45),
    "margin": (0.15, 0.6), "least_change": (0.05, 0.2), "least_gap": (2.5, 7.0),
    "least_single_gap": (7.0, 16.0), "least_sum": (2.0, 4.0), "allowance": (0.8, 1.5),
    "forgetting": (400.0, 2500.0), "gross": (1.05, 1.8), "explained": (0.65, 0.92), "doubt": (0.1, 0.35),
}  # fmt: skip
"""The other constants are set by what they mean."""

SERIES = "PAST PAST_SUM WEEK STEP ROUGHNESS READING REACH GAP GAP_RUN GAP_SUM PEER_ROUGHNESS"
WITHOUT = {name: {"left_out": float(1 << getattr(state, name))} for name in SERIES.split()} | {
    "heavy tails": {"heaviest_tail": 0.0},
    "chances": {"chances": 0.0},
    "margin": {"margin": 0.0},
    "least change": {"least_change": 0.0},
    "setting gross values aside": {"gross": math.inf},
    "habits": {"habit": math.inf, "repeats": math.inf},
    "starting again": {"wild": math.inf},
    "accepting steps": {"step_hold": math.inf},
    "peers' explanation": {"explained": 0.0},
    "doubt": {"doubt": 0.0},
}
"""Each switches one rule off."""


class Checks(NamedTuple):
    """What the labelled sources cannot tell. The rates are alerts a sensor-year."""

    hourly_rate: float
    """Of the four noisiest kinds of simulated sensor, at a window of an hour."""
    daily_rate: float
    """Of heavy-tailed ones, at a window of a day."""
    air_rate: float
    """Of Beijing's noisiest quantity."""
    air_caught: float
    inverters_caught: float
    simulated_caught: float

    @property
    def penalty(self) -> float:
        rates = 0.01 * max(self.hourly_rate - 3.2, 0) + 0.1 * max(self.daily_rate - 0.85, 0)
        missed = 0.3 * (max(0.9 - self.air_caught, 0) + 1 - self.inverters_caught)
        return rates + 0.1 * max(self.air_rate - 0.9, 0) + missed + 0.1 * (1 - self.simulated_caught)


def healthy(kind: str, window_s: int, step_s: int, days: int, sensors: int, random) -> Trial:
    """Half are alone, and half in groups of four."""
    groups = np.array([n if n < sensors // 2 else n // 4 * 4 for n in range(sensors)])
    times = MONDAY_S + HOUR_S * int(random.integers(168)) + step_s * np.arange(days * DAY_S // step_s)
    return Trial(times, healthy_fleet(kind, random, groups, times).T.copy(), groups, Shape(float(window_s)))


def simulated_faults(random) -> Trial:
    """On the 21st day, each of these lone sensors has another fault. The last begins with error codes."""
    times = MONDAY_S + 120 * np.arange(25 * 720)
    days, values = (times - MONDAY_S) / DAY_S - 20, random.standard_normal((len(times), 9))
    values[:, 0] += 2.5 * (days > 0)
    values[:, 1] += 1.5 * days.clip(0)
    values[:, 2] *= 1 + 2 * (days > 0)
    values[days.searchsorted(0.5), 3] += 30
    values[:, 4] += 40 * ((days % 1 > 0.25) & (days % 1 < 0.7) | (days > 0.05) & (days < 0.15))
    values[:, 5:7] += 30 * np.sin(days * math.tau / 5)[:, None]
    values[:, 5] += 15 * (days > 0.1)
    values[days.searchsorted(0.1), 6] += 30
    values[:, 7] *= np.where(days > 0, 0.15, 1)
    values[:, 8] += 5 * (days > 0) - 999 * (days < -19.99)
    faults = [(str(sensor), MONDAY_S + 20 * DAY_S, times[-1]) for sensor in range(9)]
    return Trial(times, values, range(9), Shape(4.0 * HOUR_S), faults)


def beijing(folder: Path, quantity: str, fault: str | None, random) -> Trial:
    values, faults = air.read_stations(folder, quantity), []
    times = air.START_S + HOUR_S * np.arange(values.shape[1])
    if fault:
        starts = air.fault_starts(*values.shape, random)
        values = air.inject(values, fault, starts, random)
        faults = [(str(n), times[at], times[at + 2 * air.WINDOW_H]) for n, at in enumerate(starts)]
    return Trial(times, values.T.copy(), [0] * len(values), air.AIR.shape, faults)


def inverters(plant: Recording) -> list[Trial]:
    """The trips in full sun that the recording has; and a loss of 10% in three inverters."""
    median = np.median(plant.values, axis=1, keepdims=True)
    at, tripped = np.nonzero((plant.values == 0) & (median > median.max() / 2))
    trials = [plant.trial([(str(n), time, time) for n, time in zip(tripped, plant.times[at], strict=True)])]
    start_s, losers = plant.times[0] + 13 * DAY_S, (2, 6, 14)
    values = plant.values.copy()
    values[np.ix_(plant.times >= start_s, losers)] *= 0.9
    return [
        *trials,
        replace(plant, values=values).trial([(str(n), start_s, start_s + 2.8 * DAY_S) for n in losers]),
    ]


class Suite:
    def __init__(self, data: Path):
        random, folders = (
            np.random.default_rng(1),
            sorted(path.parent for path in data.glob("corpus/*/meta.json")),
        )
        self.sources = {folder.name: [one.trial() for one in recordings(folder)] for folder in folders}
        kinds = "heavy-tailed", "skewed", "shifts", "rounded"
        self.hourly = [healthy(kind, HOUR_S, 60, 60, 8, random) for kind in kinds]
        self.daily = healthy("heavy-tailed", DAY_S, 300, 365, 24, random)
        self.simulated = simulated_faults(random)
        quantities = "TEMP", "PM2.5", "O3"
        self.air = [beijing(data / "beijing_air", one, None, random) for one in quantities]
        self.faulty_air = [
            beijing(data / "beijing_air", one, fault, random) for one in quantities for fault in air.FAULTS
        ]
        self.inverters = inverters(next(recordings(data / "corpus/solar_inverters")))

    def score(self, source: str, constants: Constants, **settings) -> Score:
        return sum((trial.score(constants, **settings) for trial in self.sources[source]), Score())

    def checks(self, constants: Constants, **settings) -> Checks:
        def caught(trials: list[Trial]) -> float:
            scores = [trial.score(constants, **settings) for trial in trials]
            return float(np.mean([score.caught / score.faults for score in scores]))

        return Checks(
            float(np.mean([trial.rate(constants, **settings) for trial in self.hourly])),
            self.daily.rate(constants, **settings),
            max(trial.rate(constants, **settings) for trial in self.air),
            caught(self.faulty_air),
            caught(self.inverters),
            caught([self.simulated]),
        )


def means(scores) -> tuple[float, float]:
    """Of F1, and of the time in alert."""
    scores = list(scores)
    return float(np.nanmean([one.f1 for one in scores])), float(np.mean([one.in_alert for one in scores]))


def fit(
    candidates: list[Constants], results: list[tuple[dict, Checks]], without: str | None = None
) -> Constants:
    merits = []
    for scores, checks in results:
        f1, in_alert = means(score for source, score in scores.items() if source != without)
        merits.append(f1 - 4 * max(in_alert - 0.025, 0) - checks.penalty)
    best = [candidates[at] for at in np.argsort(merits)[-math.ceil(len(merits) / 10) :]]
    fitted = {name: np.exp(np.log([getattr(one, name) for one in best]).mean()) for name in RANGES}
    return FITTED._replace(**{name: float(f"{value:.2g}") for name, value in fitted.items()})


def row(name: str, scores: dict[str, Score], checks: Checks) -> str:
    total, (f1, in_alert) = sum(scores.values(), Score()), means(scores.values())
    rates, shares = (f"{rate:.1f}" for rate in checks[:3]), (f"{share:.0%}" for share in checks[3:])
    cells = name, f"{f1:.3f}", f"{in_alert:.1%}", str(total.caught), str(total.false), *rates, *shares
    return "| " + " | ".join(cells) + " |"


def report(suite: Suite, count: int, pool: ThreadPoolExecutor) -> None:
    def measure(by_source: dict[str, Constants], constants: Constants, **settings):
        scores = {source: suite.score(source, own, **settings) for source, own in by_source.items()}
        return scores, suite.checks(constants, **settings)

    random = np.random.default_rng(0)
    candidates = [
        FITTED._replace(**{name: math.exp(random.uniform(*np.log(ends))) for name, ends in RANGES.items()})
        for _ in range(count)
    ]
    results = list(pool.map(lambda one: measure(dict.fromkeys(suite.sources, one), one), candidates))
    fitted, folds = (
        fit(candidates, results),
        {source: fit(candidates, results, source) for source in suite.sources},
    )
    print("Fitted:", {name: getattr(fitted, name) for name in RANGES})
    print("| Source | Faults | Caught | False | F1 | In alert | F1, fitted on all |")
    for source, constants in folds.items():
        one, tuned = suite.score(source, constants), suite.score(source, fitted)
        counts = f"{one.faults} | {one.caught} | {one.false}"
        print(f"| {source} | {counts} | {one.f1:.2f} | {one.in_alert:.1%} | {tuned.f1:.2f} |")
    print("| | F1 | In alert | Caught | False |", " | ".join(Checks._fields), "|")
    print(row("Fitted on all", *measure(dict.fromkeys(folds, fitted), fitted)))

    def without(rule: str) -> str:
        changed = {source: constants._replace(**WITHOUT[rule]) for source, constants in folds.items()}
        return row(f"Without {rule}", *measure(changed, fitted._replace(**WITHOUT[rule])))

    def at(sensitivity: float) -> str:
        return row(f"Sensitivity {sensitivity}", *measure(folds, fitted, sensitivity=sensitivity))

    print(*pool.map(at, (0.5, 1.0, 1.5)), *pool.map(without, WITHOUT), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--candidates", type=int, default=120)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(2) as pool:
        report(Suite(arguments.data), arguments.candidates, pool)


if __name__ == "__main__":
    main()
