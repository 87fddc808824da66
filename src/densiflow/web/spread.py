"""The five quantiles that stand for a density in a list."""

from itertools import accumulate, pairwise

from densiflow.models.density.distribution import Density
from densiflow.models.records import DensityRecord

_AROUND_HALF = (0.5 - 1e-6, 0.5 + 1e-6)


def spread_of(record: DensityRecord) -> tuple[float, ...]:
    """Quantiles 0.05, 0.25, 0.5, 0.75 and 0.95. Angles are unrolled around the median, so they ascend."""
    spread = [record.quantiles[level] for level in ("0.05", "0.25", "0.5", "0.75", "0.95")]
    median, period = spread[2], record.period
    if period:
        arcs = [*accumulate(((high - low) % period for low, high in pairwise(spread)), initial=0.0)]
        return tuple(median + (arc - arcs[2]) for arc in arcs)
    if record.atoms or 0.0 in record.mass:
        # With half the readings on each side of a gap, a quantile is the gap's end and a median its middle.
        low, high = Density.from_record(record).ppf(_AROUND_HALF).tolist()
        margin = (high - low) / 20
        if margin > 1e-4 * (spread[4] - spread[0]) and not low + margin < median < high - margin:
            spread[2] = (low + high) / 2
    return tuple(spread)
