"""Every metric a worker exports. The code and the tables in docs/metrics.md are both built from this list."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["counter", "gauge", "histogram", "gauge histogram"]


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Kind
    help: str
    labels: tuple[str, ...] = ()

    @property
    def scope(self) -> str:
        return next((label for label in ("sensor", "group") if label in self.labels), "worker")


METRICS: list[Metric] = []


def _metric(name: str, kind: Kind, text: str, *labels: str) -> Metric:
    METRICS.append(Metric(f"densiflow_{name}", kind, text, labels))
    return METRICS[-1]


def _per_sensor(name: str, kind: Kind, text: str, *labels: str) -> Metric:
    return _metric(f"sensor_{name}", kind, text, "sensor", "group", *labels)


MESSAGES = _metric("messages_total", "counter", "Source messages decoded.")
EMPTY = _metric("empty_total", "counter", "Messages and values with no reading, or left out by `when`.")
READINGS = _metric("readings_total", "counter", "Readings applied to sensors' windows.")
REJECTED = _metric("rejected_total", "counter", "Input sent to the rejected topic.", "reason")
DUPLICATES = _metric("duplicates_total", "counter", "Readings skipped because they had already counted.")
PUBLISHED = _metric("published_total", "counter", "Records written to the output topics.", "output")
REBALANCES = _metric("rebalances_total", "counter", "Times this worker's partitions were reassigned.")
FENCED = _metric("fenced_total", "counter", "Writes refused because another worker had taken over.")
LOST_OFFSETS = _metric(
    "lost_offsets_total",
    "counter",
    "Source offsets that Kafka dropped: expired unread, or truncated.",
    "cause",
)
THROTTLED = _metric(
    "throttled_seconds_total", "counter", "Time that brokers held requests back under a quota."
)
CHECKPOINT_BYTES = _metric("checkpoint_bytes_total", "counter", "State written to the changelogs.")

LAG = _metric("lag_records", "gauge", "Records waiting for route, density or similarity.", "stage")
WATERMARK = _metric(
    "watermark_timestamp_seconds",
    "gauge",
    "Event time of the slowest source partition, while any has unread messages.",
    "topic",
    "partition",
)
STUCK_PARTITIONS = _metric("stuck_partitions", "gauge", "Source partitions that are no longer waited for.")
SENSORS = _metric("sensors", "gauge", "Sensors whose windows this worker holds.")
PARTITIONS = _metric("partitions", "gauge", "State partitions this worker owns.")
READY = _metric("ready", "gauge", "1 when /readyz passes.")
HEALTHY = _metric("healthy", "gauge", "1 when /healthz passes.")
STALLED_SECONDS = _metric("stalled_seconds", "gauge", "Longest time that any work has made no progress.")
REJECTED_SHARE = _metric("rejected_share", "gauge", "Share of recent input that was rejected, 0 to 1.")
DECODER_PAUSED = _metric(
    "decoder_paused", "gauge", "1 while decoding waits for a schema registry or a Sparkplug birth."
)
ALERTS_FIRING = _metric("alerts_firing", "gauge", "Alerts now firing, exported by sensor or not.", "kind")
SENSORS_OMITTED = _metric("sensors_omitted", "gauge", "Selected sensors left out because of the cap.")
GROUPS_OMITTED = _metric("groups_omitted", "gauge", "Groups left out because of the cap.")

CHECKPOINT_SECONDS = _metric("checkpoint_seconds", "histogram", "Time to write a checkpoint.")
SNAPSHOT_SECONDS = _metric("snapshot_seconds", "histogram", "Time to make the snapshots that are due.")
SIMILARITY_SECONDS = _metric("similarity_seconds", "histogram", "Time to run a similarity round.")
RECOVERY_SECONDS = _metric("recovery_seconds", "histogram", "Time to restore state after an assignment.")

QUANTILE = _per_sensor("quantile", "gauge", "Quantile q of the window, in the sensor's unit.", "q")
DISTRIBUTION = _per_sensor("distribution", "gauge histogram", "Readings in the window, up to each bound.")
BEYOND = _per_sensor("beyond", "gauge", "Share of the window past the low or high limit, 0 to 1.", "limit")
LAST_READING = _per_sensor("last_reading_timestamp_seconds", "gauge", "Event time of the newest reading.")
NEAREST = _per_sensor("nearest_distance", "gauge", "Wasserstein distance to the nearest peer.")
GAP = _per_sensor("gap", "gauge", "The mean less the median of the group's means.")
RATIO = _per_sensor("ratio", "gauge", "The mean over the median of the group's means.")
ALERT = _per_sensor("alert", "gauge", "1 while an alert of this kind is firing, else 0.", "kind")
ALERT_INFO = _per_sensor("alert_info", "gauge", "1 while alerting. It also has the sensor's labels.", "asset")

GROUP_QUANTILE = _metric("group_quantile", "gauge", "Quantile q of all the members' readings.", "group", "q")
GROUP_SENSORS = _metric("group_sensors", "gauge", "Members of the group.", "group")
GROUP_CLUSTERS = _metric("group_clusters", "gauge", "Clusters of sensors that behave alike.", "group")
GROUP_ODD = _metric("group_odd_sensors", "gauge", "Members that are in no cluster.", "group")


def markdown_table(scope: str) -> str:
    rows = [
        f"| `{metric.name}` | {metric.kind} | {', '.join(metric.labels)} | {metric.help} |"
        for metric in METRICS
        if metric.scope == scope
    ]
    return "\n".join(["| Metric | Type | Labels | Meaning |", "|---|---|---|---|", *rows])
