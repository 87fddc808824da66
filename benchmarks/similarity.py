"""Similarity on simulated sensors: python -m benchmarks.similarity [calibration] [recall] [speed]"""

import argparse
import statistics
import time
import tracemalloc

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks.similarity_data import DIFFERENT, FLEETS, SHAPES, STEEP, fleet, snapshots
from densiflow import compare
from densiflow.models.neighbours import similarity_round
from densiflow.models.rules import Rules
from densiflow.models.scores import score

SIZES = [(50, 50), (500, 500), (10_000, 10_000), (50, 10_000)]


def pass_rates(first, second, sizes, trials, seed=0):
    """How often a pair is similar: as windows, as sub-windows (mean aligned_share), and as KDEs."""
    rng = np.random.default_rng(seed)
    series = [draw(rng, n) for _ in range(trials) for draw, n in zip((first, second), sizes, strict=True)]
    digests = [snapshots(series[side::2], sizes[side]).digests for side in (0, 1)]
    pairs = [similarity_round(pair, Rules())[0].neighbours[0] for pair in zip(*digests, strict=True)]
    kdes = [compare(a, b).similar for a, b in zip(series[::2], series[1::2], strict=True)]
    return np.mean([p.similar for p in pairs]), np.mean([p.aligned_share for p in pairs]), np.mean(kdes)


def calibration(options):
    print(f"\nPercent similar, of {options.trials} pairs: windows / sub-windows / KDEs")
    table("Pair", *(f"{a:,} and {b:,}" for a, b in SIZES))
    pairs = {f"both {name}": (draw, draw) for name, draw in (SHAPES | STEEP).items()}
    pairs |= {f"normal and {name}": (SHAPES["normal"], draw) for name, draw in DIFFERENT.items()}
    for name, draws in pairs.items():
        rates = [pass_rates(*draws, sizes, options.trials) for sizes in SIZES]
        row(name, *(" / ".join(f"{100 * rate:.0f}" for rate in cell) for cell in rates))


def recall_of(digests, queries):
    """The share of the true ten nearest, found by scoring every peer, that is listed. Ties count."""
    curves = {digest.sensor: digest.curve.copy() for digest in digests}
    period, scratch = digests[0].period or 0.0, np.empty((2, 2 * max(map(len, curves.values())) + 1))
    hits = []
    for record in similarity_round(digests, Rules())[:queries]:
        own = curves[record.sensor]
        true = {
            name: score(own, curve, period, scratch)[2] for name, curve in curves.items() if curve is not own
        }
        tenth = sorted(true.values())[9]
        hits += [true[name] <= tenth for name in {neighbour.sensor for neighbour in record.neighbours}]
    return sum(hits) / (10 * queries)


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
        similarity_round(digests[:30], Rules())
        runs = [(cpu_s(similarity_round, digests, Rules()), cpu_s(pdist, histograms)) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        tracemalloc.start()
        similarity_round(digests, Rules())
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
    parts = {"calibration": calibration, "recall": recall, "speed": speed}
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
