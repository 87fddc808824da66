"""Distances between all pairs of a group, ordered so that clusters lie along the diagonal.

Similarity records list only near neighbours, so the picture is worked out from the published densities.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist, squareform

from densiflow.models.arrays import Floats
from densiflow.models.records import DensityRecord
from densiflow.web.history import cdf_corners

# Probability is cut into slices, the thinnest in the tails, where a rare reading can lie far out.
_CUTS = (1 - np.cos(np.linspace(0, np.pi, 385))) / 2
_SHARES = np.diff(_CUTS)
_ARCS = 720


class Matrix(msgspec.Struct):
    sensors: list[str]
    distances: list[float]
    """Wasserstein distances above the diagonal, row by row, to three digits."""
    members: int
    """Size of the group, of which `sensors` may be a sample."""


def distance_matrix(records: Sequence[DensityRecord], members: int) -> Matrix:
    if len(records) < 2:
        return Matrix([record.sensor for record in records], [], members)
    slices = np.array([_slice_means(record) for record in records])
    period = records[0].period
    distances = _on_circle(slices, period) if period else pdist(slices, "cityblock", w=_SHARES)
    order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    if records[order[0]].mean > records[order[-1]].mean:
        order = order[::-1]
    ordered = squareform(squareform(distances)[np.ix_(order, order)])
    return Matrix([records[i].sensor for i in order], [float(f"{d:.3g}") for d in ordered], members)


def _slice_means(record: DensityRecord) -> Floats:
    """The mean of the readings in each slice. Unlike quantiles, these feel a rare far reading."""
    values, shares = cdf_corners(record)
    centre = record.quantiles["0.5"]
    values = values - centre
    areas = np.cumsum([0.0, *(np.diff(shares) * (values[:-1] + values[1:]) / 2)])
    corner = np.searchsorted(shares, _CUTS, side="right") - 1
    below = areas[corner] + (_CUTS - shares[corner]) * (values[corner] + np.interp(_CUTS, shares, values)) / 2
    return np.asarray(centre + np.diff(below) / _SHARES)


def _on_circle(slices: Floats, period: float) -> Floats:
    """On a circle the distance is the area between two distribution functions, less their median gap."""
    arcs = np.rint(slices * _ARCS / period).astype(int) % _ARCS
    cdfs = np.array([np.bincount(row, _SHARES, _ARCS).cumsum() for row in arcs])
    gaps = (cdfs[i + 1 :] - cdfs[i] for i in range(len(cdfs) - 1))
    return np.concatenate([period * np.abs(g - np.median(g, 1, keepdims=True)).mean(1) for g in gaps])
