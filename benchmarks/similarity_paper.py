"""The experiments of Chi, Huang and Li (2017), on simulated samples: python -m benchmarks.similarity_paper"""

import argparse
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.similarity import row, table
from densiflow import UncertainObject, compare

DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "exponential": lambda rng, n: rng.exponential(0.5, n),
}
DRAWS = [100, 400, 2500, 10_000, 40_000]
SIZES = [10, 50, 500, 10_000]
SEEDS = 40


def plain_absolute_error(f, g, draws, seed):
    """Independent uniform draws over both KDEs."""
    low = min(each.samples[0] - 5 * each.bandwidth for each in (f, g))
    high = max(each.samples[-1] + 5 * each.bandwidth for each in (f, g))
    x = np.random.default_rng(seed).uniform(low, high, draws)
    return (high - low) * np.abs(f.pdf(x) - g.pdf(x)).mean()


def simulation_errors(first, second, draws, seed):
    """Percent error of plain draws and of densiflow's on the absolute error, and of its on the relative."""
    rng = np.random.default_rng(seed)
    f, g = (UncertainObject(DISTRIBUTIONS[name](rng, 50)) for name in (first, second))
    exact, simulated = compare(f, g), compare(f, g, method="monte-carlo", draws=draws, seed=seed)
    estimates = [plain_absolute_error(f, g, draws, seed), simulated.absolute_error, simulated.relative_error]
    return 100 * np.abs(np.divide(estimates, [exact.absolute_error] * 2 + [exact.relative_error]) - 1)


def monte_carlo(axes):
    print(f"\nError at 40,000 draws, mean (worst) of {SEEDS} seeds")
    table("Pair", "Absolute error, plain draws", "Absolute error, densiflow", "Relative error, densiflow")
    for number, pair in enumerate(combinations(DISTRIBUTIONS, 2)):
        errors = np.array(
            [[simulation_errors(*pair, draws, seed) for seed in range(SEEDS)] for draws in DRAWS]
        )
        axes.loglog(DRAWS, errors[:, :, 0].mean(axis=1), "--", color=f"C{number}")
        axes.loglog(DRAWS, errors[:, :, 1].mean(axis=1), color=f"C{number}", label=" and ".join(pair))
        row(" and ".join(pair), *(f"{last.mean():.2g}% ({last.max():.2g}%)" for last in errors[-1].T))
    axes.axhline(0.5, color="grey", linewidth=0.8)
    axes.annotate("0.5%", (DRAWS[2], 0.5), xytext=(0, 2), textcoords="offset points", color="grey")
    axes.set(xlabel="Draws", ylabel="Mean error of the absolute error (%)")
    axes.set_title("Plain draws (dashed) and densiflow's stratified ones", fontsize="medium")
    axes.legend(frameon=False, loc="lower left")


def sample_sizes(left, right):
    print(f"\nRelative / absolute error, median of {SEEDS} seeds")
    table("Pair", *(f"l = {size:,}" for size in SIZES))
    for pair in [*combinations(DISTRIBUTIONS, 2), ("normal", "normal")]:
        rng, medians = np.random.default_rng(0), []
        for size in SIZES:
            runs = [compare(*(DISTRIBUTIONS[name](rng, size) for name in pair)) for _ in range(SEEDS)]
            medians.append(np.median([(run.relative_error, run.absolute_error) for run in runs], axis=0))
        for axes, errors in zip((left, right), np.transpose(medians), strict=True):
            axes.semilogx(SIZES, errors, "o-", markersize=3, label=" and ".join(pair))
        row(" and ".join(pair), *(f"{relative:.2f} / {absolute:.2f}" for relative, absolute in medians))
    left.set(xlabel="Samples in each object", ylabel="Relative error", ylim=(-0.02, 1))
    right.set(xlabel="Samples in each object", ylabel="Absolute error", ylim=(-0.04, 2))
    left.legend(frameon=False, loc="upper left")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/img"), help="folder for the plots")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplots(figsize=(5.5, 3.4), layout="constrained")
    monte_carlo(axes)
    figure.savefig(out / "similarity-monte-carlo.png", dpi=110)
    figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.2), layout="constrained")
    sample_sizes(*axes)
    figure.savefig(out / "similarity-sample-size.png", dpi=110)


if __name__ == "__main__":
    main()
