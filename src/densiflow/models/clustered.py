"""The default estimator: a density from the clustered quadruples of a window's sub-windows."""

import numpy as np

from densiflow.models.arrays import Ints, Records
from densiflow.models.density import MAX_ATOMS, Density


def clustered_density(quadruples: Records, used: Ints, low: float, high: float, samples: int) -> Density:
    """The density of a window that holds at least one reading."""
    live = quadruples[np.arange(quadruples.shape[1]) < used[:, None]]
    count, mean, spread = live["count"].astype(float), live["mean"], live["spread"].astype(float)
    total = count.sum()
    if not high > low:
        return Density(np.array([low]), np.empty(0), np.array([low]), np.ones(1))
    values, which = np.unique(mean[spread == 0], return_inverse=True)
    masses = np.bincount(which, count[spread == 0]).astype(float)
    keep = masses > max(1.5, total / MAX_ATOMS)
    rest = ~((spread == 0) & np.isin(mean, values[keep]))
    if not rest.any():
        return Density(np.array([low]), np.empty(0), values, masses / total)
    count, mean, spread = count[rest], mean[rest], spread[rest]
    inner = np.quantile(mean, np.linspace(0, 1, min(64, 2 + int(samples**0.5)))[1:-1])
    edges = np.unique(np.concatenate(([low, high], inner.clip(low, high))))
    cdf = np.clip(0.5 + (edges[:, None] - mean) / (3.46 * spread + 1e-9 * (high - low)), 0, 1) @ count
    cdf[0], cdf[-1] = 0, count.sum()
    return Density(edges, np.diff(cdf).clip(0) / total, values[keep], masses[keep] / total)
