"""The JSON records on the output topics and in `replay`'s files."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Protocol

import msgspec

SCHEMA = 1

Status = Literal["warming", "live", "stale"]
AlertKind = Literal["peer", "drift", "spike", "limit", "stuck", "silent"]
Verdict = Literal["similar", "different", "unknown"]
Measure = Literal["level", "noise", "spread", "skew", "flatness", "reading", "share", "run", "silence"]
QUANTILE_LABELS = ("0.01", "0.05", "0.25", "0.5", "0.75", "0.95", "0.99")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def utc(epoch_s: float) -> datetime:
    return _EPOCH + timedelta(seconds=epoch_s)


class DensityRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor's window. `time` is that of its newest reading; `mass` and the masses of `atoms` sum to 1."""

    schema: int = SCHEMA
    sensor: str
    group: str
    time: datetime
    status: Status
    total: int
    count: int
    mean: float
    stddev: float
    min: float
    max: float
    quantiles: dict[str, float]
    """Keyed by QUANTILE_LABELS, in that order."""
    edges: list[float]
    mass: list[float]
    atoms: list[tuple[float, float]]
    period: float | None = None
    effective_samples: int | None = None
    """How many independent values the window is worth."""
    window_start: datetime | None = None
    window_end: datetime | None = None
    """The bounds of a timed window, equal for peers in one round. A count window has only an end."""
    weight: Literal["readings", "time"] = "readings"
    """Whether each reading counts once, or for as long as its value held."""
    beyond: dict[Literal["low", "high"], float] | None = None
    """The share of the window past each of `limits`."""
    limits: dict[Literal["low", "high"], float] | None = None


class HistoryRecord(DensityRecord, kw_only=True, gc=False):
    """One of the windows that lie end to end. It replaces an earlier record of the same window."""


class Neighbour(msgspec.Struct, gc=False):
    sensor: str
    relative_error: float
    absolute_error: float
    wasserstein: float
    similar: bool
    """Whether the verdict is `similar`."""
    aligned_share: float | None
    """None if the two sensors have no sub-window in common."""
    offset: float | None = None
    """How much higher the peer reads, over the sub-windows in common."""
    correlation: float | None = None
    """Of their means over those. None if they are fewer than three, or either sensor's are all equal."""
    verdict: Verdict | None = None
    """`unknown` if the windows could not have shown a large difference. None from an earlier release."""


class SimilarityRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor's nearest peers, most similar first."""

    schema: int = SCHEMA
    sensor: str
    group: str
    time: datetime
    neighbours: list[Neighbour]
    window_start: datetime | None = None
    window_end: datetime | None = None
    """As in the density record that was scored."""
    cluster: int | None = None
    """Its place in the `clusters` of its group's record for the round. None if it is in none of them."""
    gap: float | None = None
    """Its mean less the median of its group's means. None if it is stale or alone."""
    ratio: float | None = None
    """Its mean over that median. None also for angles, and for readings on both sides of zero."""


class RankRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor against its group over many windows. It is on no topic: `rank` and `replay` work it out."""

    schema: int = SCHEMA
    sensor: str
    group: str
    gap: float | None = None
    ratio: float | None = None
    gap_margin: float | None = None
    ratio_margin: float | None = None
    """Half the 95% confidence interval of each. None for fewer than three windows."""
    since: datetime | None = None
    """When the difference began. None if it is within its margin, or has ended."""
    count: int
    windows: int
    window_start: datetime
    window_end: datetime


class Cluster(msgspec.Struct, kw_only=True, gc=False):
    """Sensors that behave alike, and the density of all their readings."""

    size: int
    members: list[str]
    """Up to 100 of them, the most typical first."""
    quantiles: dict[str, float]
    edges: list[float]
    mass: list[float]
    atoms: list[tuple[float, float]]


class OddOne(msgspec.Struct, kw_only=True, gc=False):
    """A sensor that belongs to no cluster."""

    sensor: str
    median: float
    wasserstein: float
    """Its distance from the most typical member of the nearest cluster."""


class GroupRecord(msgspec.Struct, kw_only=True, gc=False):
    """A peer group in one round: the readings in its members' windows, taken together."""

    schema: int = SCHEMA
    group: str
    time: datetime
    """That of the newest reading."""
    window_start: datetime | None = None
    window_end: datetime | None = None
    """The bounds of the window that most members have."""
    sensors: int
    """All its members."""
    pooled: int
    """Those that the other fields describe. Stale members are left out, unless all are stale."""
    stale: int
    count: int
    mean: float
    stddev: float
    min: float
    max: float
    quantiles: dict[str, float]
    edges: list[float]
    mass: list[float]
    atoms: list[tuple[float, float]]
    period: float | None = None
    clusters: list[Cluster]
    """Up to 20, the largest first."""
    odd_count: int
    """How many of the pooled members are in no cluster."""
    odd_ones: list[OddOne]
    """Up to 100 of those, the farthest first."""


class AlertRecord(msgspec.Struct, kw_only=True, gc=False):
    schema: int = SCHEMA
    sensor: str
    group: str
    time: datetime
    kind: AlertKind
    state: Literal["firing", "resolved"]
    score: float
    reason: str
    id: str = ""
    """The same in the record that fires and in the one that resolves it."""
    severity: Literal["warning", "critical"] = "warning"
    since: datetime | None = None
    """When the alert fired."""
    measure: Measure | None = None
    """What `value` and `expected` are of."""
    value: float | None = None
    expected: float | None = None


class RejectedRecord(msgspec.Struct, kw_only=True, gc=False):
    """Input that did not count. It came from a topic, partition and offset, or from a file and row."""

    schema: int = SCHEMA
    sensor: str | None = None
    group: str | None = None
    time: datetime | None = None
    reason: str
    """One of a small fixed set of words; also the label in metrics."""
    detail: str
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    file: str | None = None
    row: int | None = None
    original: bytes | None = None
    """Base64 in JSON."""


OutputRecord = DensityRecord | HistoryRecord | SimilarityRecord | GroupRecord | AlertRecord | RejectedRecord


def key_of(record: OutputRecord) -> str | None:
    """What a record is about, which is its key in Kafka."""
    return record.group if isinstance(record, GroupRecord) else record.sensor


class Publisher(Protocol):
    def publish(self, record: OutputRecord) -> None:
        """Write a record to the output that its type names."""


OUTPUTS: dict[str, type[Any]] = {
    "density": DensityRecord,
    "history": HistoryRecord,
    "similarity": SimilarityRecord,
    "groups": GroupRecord,
    "alerts": AlertRecord,
    "rejected": RejectedRecord,
}
