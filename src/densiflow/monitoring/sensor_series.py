"""Per-sensor series, capped, with alerting sensors first.

One thread updates; scrapes run on others. A scrape works on copies of the dictionaries, whose values never
change in place.
"""

import fnmatch
import heapq
import math
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import get_args

import msgspec
import numpy as np
from prometheus_client.core import GaugeHistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from densiflow.models.assets import Tags, asset_of, labels_in
from densiflow.models.density.distribution import Density
from densiflow.models.encoded import ABOVE, BELOW, QUANTILES, TIME, Encoded, R, decoded
from densiflow.models.records import (
    QUANTILE_LABELS,
    AlertKind,
    AlertRecord,
    DensityRecord,
    SimilarityRecord,
)
from densiflow.monitoring import catalogue
from densiflow.monitoring.buckets import Grid, grid_for
from densiflow.monitoring.gauge_table import GaugeTable
from densiflow.monitoring.series import gauge, labels_of

KINDS: tuple[str, ...] = get_args(AlertKind)
_OF_PEERS = catalogue.NEAREST, catalogue.GAP, catalogue.RATIO
"""In the order of a similarity record's gauges."""


class _Firing(msgspec.Struct, gc=False):
    partition: int
    group: str
    kinds: frozenset[str]
    tags: Tags | None


class SensorSeries(Collector):
    """Exports at most `limit` sensors: alerting ones, then those that match `patterns`, in order of name."""

    def __init__(self, patterns: Sequence[str], limit: int) -> None:
        self._selects = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
        self._limit = limit
        self._windows, self._peers = GaugeTable(QUANTILES + len(QUANTILE_LABELS)), GaugeTable(len(_OF_PEERS))
        self._firing: dict[str, _Firing] = {}
        self._alerting: frozenset[str] = frozenset()
        # Whole records are large, so they are kept only for sensors that stand a chance of being exported:
        # those that rank no later than the cut-off.
        self._records: dict[str, bytes] = {}
        self._cutoff: tuple[bool, str] | None = None
        self._grids: dict[str, Grid] = {}
        self._scraping = threading.Lock()

    def observe(self, partition: int, record: AlertRecord) -> None:
        tags = Tags(record.asset, tuple(record.labels.items()))
        self._set_alert(partition, record.sensor, record.group, record.kind, record.state == "firing", tags)

    def observe_all(self, partition: int, records: Encoded[R]) -> None:
        if records.kind is SimilarityRecord:
            self._peers.put(partition, records.keys, records.groups, records.gauges)
        elif records.kind is DensityRecord:
            self._windows.put(partition, records.keys, records.groups, records.gauges)
            self._keep_records(records)
            if (stale := np.isnan(records.gauges[:, TIME])).any():
                for sensor, is_stale in dict(zip(records.keys, stale.tolist(), strict=True)).items():
                    if is_stale:
                        self.forget("density", sensor)

    def forget(self, output: str, sensor: str) -> None:
        if output == "density":
            self._windows.drop(sensor)
            if self._records.pop(sensor, None):
                self._cutoff = None
        elif output == "similarity":
            self._peers.drop(sensor)
        elif output == "alerts":
            self._firing.pop(sensor, None)

    def set_firing(
        self, partition: int, firing: Iterable[tuple[str, str, str]], tags: Mapping[str, Tags]
    ) -> None:
        self._firing = {sensor: own for sensor, own in self._firing.items() if own.partition != partition}
        for sensor, group, kind in firing:
            self._set_alert(partition, sensor, group, kind, True, tags.get(sensor))

    def set_alerting(self, sensors: Collection[str]) -> None:
        alerting = frozenset(sensors)
        if self._alerting - alerting:
            self._cutoff = None
        self._alerting = alerting

    def drop_partition(self, partition: int) -> None:
        for output, table in (("density", self._windows), ("similarity", self._peers)):
            for sensor in table.names(partition):
                self.forget(output, sensor)
        self.set_firing(partition, (), {})

    def _keep_records(self, records: Encoded[R]) -> None:
        kept, alerting, firing, cutoff = self._records, self._alerting, self._firing, self._cutoff
        last = cutoff and (cutoff[1] if cutoff[0] else "")
        for row, sensor in enumerate(records.keys):
            if sensor in kept or (
                (last is None or sensor <= last or sensor in alerting or sensor in firing)
                and self._wanted(sensor)
            ):
                kept[sensor] = records.texts[row]
        if len(kept) > 2 * self._limit:
            first = heapq.nsmallest(self._limit, kept, key=self._rank)
            self._records = {sensor: kept[sensor] for sensor in first}
            self._cutoff = self._rank(first[-1]) if first else (False, "")

    def _set_alert(
        self, partition: int, sensor: str, group: str, kind: str, firing: bool, tags: Tags | None
    ) -> None:
        before = self._firing[sensor].kinds if sensor in self._firing else frozenset()
        if kinds := before | {kind} if firing else before - {kind}:
            self._firing[sensor] = _Firing(partition, group, kinds, tags)
        elif self._firing.pop(sensor, None):
            self._cutoff = None

    def _rank(self, sensor: str) -> tuple[bool, str]:
        return sensor not in self._alerting and sensor not in self._firing, sensor

    def _wanted(self, sensor: str) -> bool:
        return sensor in self._alerting or sensor in self._firing or bool(self._selects(sensor))

    def collect(self) -> Iterable[Family]:
        windows, peers, firing = self._windows, self._peers, self._firing.copy()
        known = {*windows.names(), *peers.names()}
        alerting = firing.keys() | (known & self._alerting)
        others = list(filter(self._selects, known - alerting))
        # Only this worker can export the alerts it raised, so they go before other workers' alerting sensors.
        chosen = heapq.nsmallest(self._limit, alerting, key=lambda name: (name not in firing, name))
        chosen += heapq.nsmallest(self._limit - len(chosen), others)

        totals, omitted = gauge(catalogue.ALERTS_FIRING), gauge(catalogue.SENSORS_OMITTED)
        counts = Counter(kind for own in firing.values() for kind in own.kinds)
        for kind in KINDS:
            totals.add_metric([kind], counts[kind])
        omitted.add_metric([], len(alerting) + len(others) - len(chosen))
        return [
            totals,
            omitted,
            *_window_series(chosen, windows),
            self._distributions(chosen),
            *_peer_series(chosen, peers, firing),
            _alert_info(chosen, firing),
        ]

    def _distributions(self, chosen: list[str]) -> Family:
        metric = catalogue.DISTRIBUTION
        family = GaugeHistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
        with self._scraping:
            before, self._grids = self._grids, {}
            for record in map(partial(decoded, DensityRecord), filter(None, map(self._records.get, chosen))):
                grid = self._grids[record.sensor] = grid_for(record, before.get(record.sensor))
                # OpenMetrics wants whole counts, and a negative bound wherever the sum is negative.
                bounds = (
                    np.append(record.min, grid.bounds) if record.mean < 0 <= grid.bounds[0] else grid.bounds
                )
                counts = (record.count * Density.from_record(record).cdf(bounds)).round()
                buckets = list(zip(map(repr, bounds.tolist()), counts.tolist(), strict=True))
                labels = labels_of(record.sensor, record.group)
                family.add_metric(labels, [*buckets, ("+Inf", record.count)], record.mean * record.count)
        return family


def _window_series(chosen: list[str], windows: GaugeTable) -> list[Family]:
    quantiles, last_reading, beyond = map(
        gauge, (catalogue.QUANTILE, catalogue.LAST_READING, catalogue.BEYOND)
    )
    for sensor in chosen:
        if window := windows.get(sensor):
            labels, figures = labels_of(sensor, window[0]), window[1]
            last_reading.add_metric(labels, figures[TIME])
            for level, value in zip(QUANTILE_LABELS, figures[QUANTILES:], strict=True):
                quantiles.add_metric([*labels, level], value)
            for limit, share in (("low", figures[BELOW]), ("high", figures[ABOVE])):
                if not math.isnan(share):
                    beyond.add_metric([*labels, limit], share)
    return [quantiles, last_reading, beyond]


def _alert_info(chosen: list[str], firing: dict[str, _Firing]) -> Family:
    family = gauge(catalogue.ALERT_INFO)
    for sensor in chosen:
        if own := firing.get(sensor):
            asset = asset_of(sensor, own.group, own.tags)
            labels = labels_in(own.tags) | {"sensor": sensor, "group": own.group, "asset": asset}
            family.add_sample(family.name, dict(zip(labels, labels_of(*labels.values()), strict=True)), 1)
    return family


def _peer_series(chosen: list[str], peers: GaugeTable, firing: dict[str, _Firing]) -> list[Family]:
    families, alert = list(map(gauge, _OF_PEERS)), gauge(catalogue.ALERT)
    for sensor in chosen:
        own = firing.get(sensor)
        kinds = own.kinds if own else frozenset()
        group, figures = peers.get(sensor) or (None, [])
        if group is not None and "silent" not in kinds:
            for family, figure in zip(families, figures, strict=True):
                if not math.isnan(figure):
                    family.add_metric(labels_of(sensor, group), figure)
        if (group := own.group if own else group) is not None:
            for kind in KINDS:
                alert.add_metric([*labels_of(sensor, group), kind], kind in kinds)
    return [*families, alert]
