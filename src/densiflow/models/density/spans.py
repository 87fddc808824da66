"""Consecutive windows of one sensor as one record."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict

from densiflow.models.density.curves import quantiles_of, wind
from densiflow.models.density.distribution import Density, curve_of, time_weights
from densiflow.models.density.pooling import published_histogram
from densiflow.models.records import QUANTILE_LABELS, DensityRecord

_ERROR = 0.0005
"""How far the record's CDF may be from that of the merged densities."""
_AS_IN_THE_LAST = (
    "schema", "sensor", "group", "time", "status", "total", "period", "window_end", "limits", "asset",
    "labels",
)  # fmt: skip
"""Every other field of a density record must be worked out for the whole span."""


class SpanRecord(DensityRecord, kw_only=True, gc=False):
    windows: int
    """How many were merged. `window_start` is that of the first, and `window_end` that of the last."""


def merge_records(records: Sequence[DensityRecord]) -> SpanRecord:
    """Of one or more, the oldest first. Windows weigh as their readings do: by number, or by time."""
    last, period = records[-1], records[-1].period
    if len(records) == 1:
        return SpanRecord(**asdict(last), windows=1)
    densities = list(map(Density.from_record, records))
    seconds = time_weights(densities)
    weights = np.array([max(record.count, 1) for record in records]) if seconds is None else seconds
    merged = Density.merge(densities, weights)
    curve, quantiles = curve_of(merged, period), np.empty(len(QUANTILE_LABELS))
    quantiles_of(curve, float(period or 0), np.array(QUANTILE_LABELS, float), quantiles)
    edges, mass, atom_values, atom_masses = (part.tolist() for part in published_histogram(curve, _ERROR))
    if period:
        mean, stddev, quantiles = merged.mean(), min(merged.std(), period), wind(quantiles, period)
    else:
        means, stddevs = np.array([(record.mean, record.stddev) for record in records]).T
        mean = float(np.average(means, weights=weights))
        stddev = float(np.average(stddevs**2 + (means - mean) ** 2, weights=weights) ** 0.5)
    shares = [record.beyond or {} for record in records]
    beyond = {
        end: float(np.average([share[end] for share in shares], weights=weights))
        for end in shares[-1]
        if all(end in share for share in shares)
    }
    fields: dict[str, Any] = {name: getattr(last, name) for name in _AS_IN_THE_LAST} | {
        "window_start": records[0].window_start,
        "count": sum(record.count for record in records),
        "mean": mean,
        "stddev": stddev,
        "min": min(record.min for record in records),
        "max": max(record.max for record in records),
        "quantiles": dict(zip(QUANTILE_LABELS, quantiles.tolist(), strict=True)),
        "edges": edges,
        "mass": mass,
        "atoms": list(zip(atom_values, atom_masses, strict=True)),
        "effective_samples": merged.samples,
        "weight": "readings" if seconds is None else "time",
        "beyond": beyond or None,
    }
    return SpanRecord(
        **{name: fields[name] for name in DensityRecord.__struct_fields__}, windows=len(records)
    )
