"""A worker's Prometheus metrics."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from densiflow.config.settings import Settings
from densiflow.models.assets import Tags
from densiflow.models.encoded import Encoded
from densiflow.models.records import OUTPUTS, AlertRecord, GroupRecord
from densiflow.models.rejections import REASONS
from densiflow.monitoring import catalogue
from densiflow.monitoring.group_series import GroupSeries
from densiflow.monitoring.sensor_series import SensorSeries

STAGES = ("route", "density", "similarity")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    """Call the methods from one thread; `registry` may be scraped from any."""

    def __init__(self, settings: Settings) -> None:
        self.registry = CollectorRegistry()

        self.messages = self._counter(catalogue.MESSAGES)
        self.empty = self._counter(catalogue.EMPTY)
        self.readings = self._counter(catalogue.READINGS)
        self.rejected = self._counter(catalogue.REJECTED)
        self.duplicates = self._counter(catalogue.DUPLICATES)
        self.published = self._counter(catalogue.PUBLISHED)
        self.rebalances = self._counter(catalogue.REBALANCES)
        self.fenced = self._counter(catalogue.FENCED)
        self.lost_offsets = self._counter(catalogue.LOST_OFFSETS)
        self.throttled = self._counter(catalogue.THROTTLED)
        self.checkpoint_bytes = self._counter(catalogue.CHECKPOINT_BYTES)

        self.lag = self._gauge(catalogue.LAG)
        self.stuck_partitions = self._gauge(catalogue.STUCK_PARTITIONS)
        self._watermark = self._gauge(catalogue.WATERMARK)
        self.sensors = self._gauge(catalogue.SENSORS)
        self.partitions = self._gauge(catalogue.PARTITIONS)
        self.ready = self._gauge(catalogue.READY)
        self.healthy = self._gauge(catalogue.HEALTHY)
        self.stalled_seconds = self._gauge(catalogue.STALLED_SECONDS)
        self.rejected_share = self._gauge(catalogue.REJECTED_SHARE)
        self.decoder_paused = self._gauge(catalogue.DECODER_PAUSED)

        self.checkpoint_seconds = self._histogram(catalogue.CHECKPOINT_SECONDS)
        self.snapshot_seconds = self._histogram(catalogue.SNAPSHOT_SECONDS)
        self.similarity_seconds = self._histogram(catalogue.SIMILARITY_SECONDS)
        self.recovery_seconds = self._histogram(catalogue.RECOVERY_SECONDS)

        for output in OUTPUTS:
            self.published.labels(output)
        for reason in REASONS:
            self.rejected.labels(reason)
        for cause in ("expired", "truncated"):
            self.lost_offsets.labels(cause)
        for stage in STAGES:
            self.lag.labels(stage)
        ProcessCollector(registry=self.registry)
        self._series = SensorSeries(settings.metrics_sensors, settings.metrics_limit)
        self.registry.register(self._series)
        self._groups = GroupSeries(settings.metrics_limit)
        self.registry.register(self._groups)

    def observe(self, partition: int, alert: AlertRecord) -> None:
        """Note an alert that this state partition published."""
        self._series.observe(partition, alert)

    def observe_all(self, partition: int, records: Encoded[Any]) -> None:
        (self._groups if records.kind is GroupRecord else self._series).observe_all(partition, records)

    def forget(self, output: str, key: str) -> None:
        """Drop the series that came from a sensor's or a group's records on that output."""
        if output == "groups":
            self._groups.forget(key)
        else:
            self._series.forget(output, key)

    def set_firing(
        self, partition: int, firing: Iterable[tuple[str, str, str]], tags: Mapping[str, Tags]
    ) -> None:
        """Replace a partition's alerts with these (sensor, group, kind), as after recovery."""
        self._series.set_firing(partition, firing, tags)

    def set_watermark(self, slowest: tuple[tuple[str, int], float] | None) -> None:
        """The topic and number of the slowest partition, and its progress."""
        self._watermark.clear()
        if slowest:
            self._watermark.labels(*slowest[0]).set(slowest[1])

    def set_alerting(self, sensors: Collection[str]) -> None:
        """Name the sensors that are alerting on any worker, so that their densities are exported first."""
        self._series.set_alerting(sensors)

    def drop_partition(self, partition: int) -> None:
        """Drop every series of a partition that this worker no longer owns."""
        self._series.drop_partition(partition)
        self._groups.drop_partition(partition)

    def _counter(self, metric: catalogue.Metric) -> Counter:
        return Counter(metric.name, metric.help, metric.labels, registry=self.registry)

    def _gauge(self, metric: catalogue.Metric) -> Gauge:
        return Gauge(metric.name, metric.help, metric.labels, registry=self.registry)

    def _histogram(self, metric: catalogue.Metric) -> Histogram:
        return Histogram(metric.name, metric.help, metric.labels, registry=self.registry, buckets=_SECONDS)
