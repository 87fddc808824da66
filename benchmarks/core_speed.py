"""The core's speed as two ratios in one run: python -m benchmarks.core_speed

Updates are set against DataSketches' KLL sketch, and snapshots against scipy's `gaussian_kde`. Rivals take
turns, and the median CPU time of each is reported.
"""

import time
from statistics import median

import numpy as np
from datasketches import kll_doubles_sketch
from scipy.stats import gaussian_kde

from densiflow import Window

WINDOW, BATCH, BATCHES, ROUNDS = 10_000, 10_000, 20, 15


def race(*jobs):
    """The median CPU seconds of each (function, calls a round)."""
    taken = [[] for _ in jobs]
    for _ in range(ROUNDS + 1):
        for seconds, (job, calls) in zip(taken, jobs, strict=True):
            start = time.thread_time()
            for _ in range(calls):
                job()
            seconds.append((time.thread_time() - start) / calls)
    return [median(seconds[1:]) for seconds in taken]


def main():
    batches = np.random.default_rng(0).normal(size=(BATCHES, BATCH))
    window, sketch = Window(WINDOW), kll_doubles_sketch(200)

    def feed(update):
        for batch in batches:
            update(batch)

    ours, theirs = race((lambda: feed(window.feed), 1), (lambda: feed(sketch.update), 1))
    print(f"Update, batches of {BATCH:,}, ns a reading: densiflow {ours / batches.size * 1e9:.1f}, ", end="")
    print(f"KLL {theirs / batches.size * 1e9:.1f}; ratio {ours / theirs:.2f}")

    readings = batches[-1]
    grid = np.linspace(readings.min(), readings.max(), 256)
    ours, theirs = race((window.snapshot, 50), (lambda: gaussian_kde(readings)(grid), 1))
    print(f"Snapshot of {WINDOW:,} readings, µs: densiflow {ours * 1e6:.0f}, ", end="")
    print(f"gaussian_kde {theirs * 1e6:.0f}; {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    main()
