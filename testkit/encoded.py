"""Single records in the form in which the stages give many."""

import math

import numpy as np

from densiflow.models.encoded import Encoded
from densiflow.models.json_columns import json_rows
from densiflow.models.records import DensityRecord, GroupRecord, SimilarityRecord, key_of


def encoded(record):
    if isinstance(record, DensityRecord):
        time = math.nan if record.status == "stale" else record.time.timestamp()
        shares = [(record.beyond or {}).get(end, math.nan) for end in ("low", "high")]
        gauges = [time, record.count, *shares, *record.quantiles.values()]
    elif isinstance(record, GroupRecord):
        quantiles = [
            value if record.stale < record.sensors else math.nan for value in record.quantiles.values()
        ]
        gauges = [record.sensors, len(record.clusters), record.odd_count, *quantiles]
    else:
        nearest = record.neighbours[0].wasserstein if record.neighbours else None
        gauges = [math.nan if figure is None else figure for figure in (nearest, record.gap, record.ratio)]
    return Encoded(type(record), [key_of(record)], [record.group], np.array([gauges]), json_rows([record]))


def observe(metrics, partition, record):
    if isinstance(record, DensityRecord | SimilarityRecord | GroupRecord):
        metrics.observe_all(partition, encoded(record))
    else:
        metrics.observe(partition, record)
