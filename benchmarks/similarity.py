"""Similarity on simulated sensors: python -m benchmarks.similarity [PART...]"""

import argparse
import statistics
import time
import tracemalloc
from collections import Counter

import numpy as np
from scipy.spatial.distance import pdist

from densiflow.models.rules import Rules
from testkit.digests import holding, similarity_round
from testkit.sensors import DIFFERENT, FLEETS, SHAPES, STEEP, autoregressive, fleet, snapshots
from testkit.similarity_rates import pass_rates, recall_of

SIZES = [(50, 50), (500, 500), (10_000, 10_000), (50, 10_000)]


def calibration(options):
    print(f"\nPercent similar, of {options.trials} pairs: windows / sub-windows / KDEs")
    table("Pair", *(f"{a:,} and {b:,}" for a, b in SIZES))
    pairs = {f"both {name}": (draw, draw) for name, draw in (SHAPES | STEEP).items()}
    pairs |= {f"normal and {name}": (SHAPES["normal"], draw) for name, draw in DIFFERENT.items()}
    for name, draws in pairs.items():
        rates = [pass_rates(*draws, sizes, options.trials) for sizes in SIZES]
        row(name, *(" / ".join(f"{100 * rate:.0f}" for rate in cell) for cell in rates))


def dependence(options):
    print(f"\nPercent different / unknown / similar, of {options.trials} pairs of draws of one AR(1) process")
    sizes, rng = (100, 1000, 10_000), np.random.default_rng(1)
    table("φ", *(f"{size:,} readings" for size in sizes))
    for correlation in (0, 0.9, 0.99):
        cells = []
        for size in sizes:
            pairs = ([autoregressive(rng, correlation, size) for _ in "ab"] for _ in range(options.trials))
            rounds = (similarity_round(snapshots(pair, size).digests, Rules()) for pair in pairs)
            found = Counter(records[0].neighbours[0].verdict for records in rounds)
            cells.append(
                " / ".join(
                    f"{100 * found[one] / options.trials:.0f}" for one in ("different", "unknown", "similar")
                )
            )
        row(str(correlation), *cells)


def recall(options):
    print(f"\nTrue 10 nearest listed, for 200 of 2,000 sensors with {options.readings:,} readings each")
    table("Fleet", "Recall")
    for name in FLEETS:
        row(name, f"{recall_of(fleet(name, 2000, options.readings).digests, 200):.2%}")


def cpu_s(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def speed(options):
    print("\nCPU time of a whole round, and of pdist on 256-bin histograms; medians of 3")
    table("Fleet", "Sensors", "Round", "pdist", "Ratio", "Round's peak memory")
    for name, sensors in [*((name, 2000) for name in FLEETS), ("varied", 10_000), ("near-identical", 10_000)]:
        digests = fleet(name, sensors, options.readings).digests
        histograms = np.random.default_rng(0).dirichlet(np.ones(256), sensors)
        score_round = holding(digests, Rules())
        score_round()
        runs = [(cpu_s(score_round), cpu_s(pdist, histograms)) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        tracemalloc.start()
        score_round()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        times = f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms", f"{ours / theirs:.2f}"
        row(name, f"{sensors:,}", *times, f"{peak / 1e6:.0f} MB")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def table(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def main():
    parts = {"calibration": calibration, "dependence": dependence, "recall": recall, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--trials", type=int, default=200, help="pairs for each calibration figure")
    parser.add_argument("--readings", type=int, default=10_000, help="readings in a fleet member's window")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
