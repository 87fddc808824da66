"""The JSON records on the output topics and in `replay`'s files.

A new field needs a default, or the records that earlier releases left on the topics can no longer be read.
Its docstring becomes its line in the reference.

Density, similarity and group records are written without these classes, from a column for each field: see
the calls of `Encoded.of` in `window/snapshots.py`, `similarity/neighbours.py` and `similarity/groups.py`.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Protocol

import msgspec

SCHEMA = 1

Status = Literal["warming", "live", "stale"]
AlertKind = Literal["peer", "drift", "spike", "limit", "stuck", "silent"]
Verdict = Literal["similar", "different", "unknown"]
Resolution = Literal["recovered", "accepted", "muted", "forgotten", "replaced"]
Measure = Literal["level", "noise", "spread", "skew", "flatness", "reading", "share", "run", "silence"]
QUANTILE_LABELS = ("0.01", "0.05", "0.25", "0.5", "0.75", "0.95", "0.99")
Time = Annotated[datetime, msgspec.Meta(tz=True)]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_encode = msgspec.json.Encoder().encode


def utc(epoch_s: float) -> datetime:
    return _EPOCH + timedelta(seconds=epoch_s)


def time_text(time: datetime) -> str:
    """The one form of times in records. Java's SimpleDateFormat, which Kafka Connect uses, reads every
    fraction as a count of milliseconds, so a fraction has exactly three digits."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_json(record: msgspec.Struct) -> bytes:
    fields = msgspec.structs.asdict(record)
    return _encode({name: time_text(v) if isinstance(v, datetime) else v for name, v in fields.items()})


class DensityRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor's window. `time` is that of its newest reading; `mass` and the masses of `atoms` sum to 1."""

    schema: int = SCHEMA
    sensor: str
    group: str
    time: Time
    status: Status
    """Whether the window is still filling, is full, or has had no readings for too long; see
    [Status](windows.md#status)."""
    total: int
    """How many readings the sensor has ever had accepted."""
    count: int
    """How many readings are in the window."""
    mean: float
    """The mean of those readings."""
    stddev: float
    """Their standard deviation, with the divisor n."""
    min: float
    """The least of them."""
    max: float
    """The greatest of them."""
    quantiles: dict[str, float]
    """Keyed `"0.01"`, `"0.05"`, `"0.25"`, `"0.5"`, `"0.75"`, `"0.95"` and `"0.99"`, in that order."""
    edges: list[float]
    """The bins' edges: increasing, not evenly spaced, and one more than there are bins."""
    mass: list[float]
    """The probability of each bin, spread evenly over it. There are at most 256; a bin of mass 0 is a gap."""
    atoms: list[tuple[float, float]]
    """Point masses, as `[value, mass]` pairs in order of value."""
    period: float | None = None
    """What angles wrap at. None if the values are not angles."""
    effective_samples: int | None = None
    """How many [independent values](similarity.md#readings-that-follow-each-other) the window is worth."""
    window_start: Time | None = None
    """The start of a timed window. None for a count window."""
    window_end: Time | None = None
    """The window's end. Peers in one round have the same bounds."""
    weight: Literal["readings", "time"] = "readings"
    """Whether each reading counts once, or for as long as its value held."""
    beyond: dict[Literal["low", "high"], float] | None = None
    """The share of the window past each of `limits`, keyed `low` and `high`. None if no limit is set."""
    limits: dict[Literal["low", "high"], float] | None = None
    """Those limits, with the same keys."""
    asset: str = ""
    """The [machine or device](incidents.md#the-asset) that the sensor belongs to."""
    labels: dict[str, str] = {}
    """The sensor's [labels](incidents.md#labels), by name."""


class HistoryRecord(DensityRecord, kw_only=True, gc=False):
    """One of the windows that lie end to end. It replaces an earlier record of the same window."""


class Neighbour(msgspec.Struct, gc=False):
    sensor: str
    """The peer's name."""
    relative_error: float
    """The difference in mass where the two supports overlap: 0 to 1, and 1 if they do not overlap."""
    absolute_error: float
    """The integral of the absolute difference of the two densities: 0 to 2."""
    wasserstein: float
    """The Wasserstein-1 distance between the two windows, in the sensors' unit."""
    similar: bool
    """Whether the verdict is `similar`."""
    aligned_share: float | None
    """The share of [common sub-windows](similarity.md#aligned-share) in which the two are not different. None
    if they have none in common."""
    offset: float | None = None
    """How much higher the peer reads over those sub-windows. None if there are none."""
    correlation: float | None = None
    """Pearson's r of the two sensors' means in those sub-windows. None if there are fewer than three, or if
    either sensor's means are all equal."""
    verdict: Verdict | None = None
    """[Whether the two differ](similarity.md#the-verdict). None in a record of an earlier release."""


class SimilarityRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor's nearest peers, most similar first."""

    schema: int = SCHEMA
    sensor: str
    group: str
    time: Time
    neighbours: list[Neighbour]
    """The nearest peers, in order of `wasserstein`. The setting `neighbours` says how many."""
    window_start: Time | None = None
    """As in the density record that was scored."""
    window_end: Time | None = None
    """As in the density record that was scored."""
    cluster: int | None = None
    """The sensor's place, from 0, in the `clusters` of its group's record. None if it is in no cluster."""
    gap: float | None = None
    """The sensor's mean less the median of its group's means. None if it is stale or has no peer."""
    ratio: float | None = None
    """Its mean over that median. None likewise, and where a ratio would mean nothing."""


class RankRecord(msgspec.Struct, kw_only=True, gc=False):
    """A sensor against its group over many windows. It is on no topic: `rank` and `replay` work it out."""

    schema: int = SCHEMA
    sensor: str
    group: str
    gap: float | None = None
    """As in a similarity record, but over all the windows. None if the sensor never had a peer."""
    ratio: float | None = None
    """As in a similarity record, but over all the windows. None if the sensor never had a peer."""
    gap_margin: float | None = None
    """Half the 95% confidence interval. None for fewer than three windows."""
    ratio_margin: float | None = None
    """Half the 95% confidence interval. None for fewer than three windows."""
    since: Time | None = None
    """When the difference began. None if it is within its margin, or has ended."""
    count: int
    """How many readings the figures rest on."""
    windows: int
    """How many whole windows hold those readings."""
    window_start: Time
    """The start of the first of those windows. A count window stands at its end."""
    window_end: Time
    """The end of the last."""


class Cluster(msgspec.Struct, kw_only=True, gc=False):
    """Sensors that behave alike, and the density of all their readings."""

    size: int
    """How many sensors it has."""
    members: list[str]
    """The names of up to 100 of them, the most typical first."""
    quantiles: dict[str, float]
    """As in a density record, for all their readings."""
    edges: list[float]
    """As in a density record, for all their readings."""
    mass: list[float]
    """As in a density record, for all their readings."""
    atoms: list[tuple[float, float]]
    """As in a density record, for all their readings."""


class OddOne(msgspec.Struct, kw_only=True, gc=False):
    """A sensor that belongs to no cluster."""

    sensor: str
    """Its name."""
    median: float
    """The median of its window."""
    wasserstein: float
    """Its distance from the most typical member of the nearest cluster, or from another odd one if the group
    has no cluster."""


class GroupRecord(msgspec.Struct, kw_only=True, gc=False):
    """A peer group in one round: the readings in its members' windows, taken together."""

    schema: int = SCHEMA
    group: str
    time: Time
    """The time of the group's newest reading."""
    window_start: Time | None = None
    """The bounds of the window that most members have."""
    window_end: Time | None = None
    """The bounds of the window that most members have."""
    sensors: int
    """How many members the group has."""
    pooled: int
    """How many of them the other fields [describe](groups.md#the-pooled-density)."""
    stale: int
    """How many members are stale."""
    count: int
    """As in a density record, for all the pooled readings."""
    mean: float
    """As in a density record, for all the pooled readings."""
    stddev: float
    """As in a density record, for all the pooled readings."""
    min: float
    """As in a density record, for all the pooled readings."""
    max: float
    """As in a density record, for all the pooled readings."""
    quantiles: dict[str, float]
    """As in a density record, for all the pooled readings."""
    edges: list[float]
    """As in a density record, for all the pooled readings."""
    mass: list[float]
    """As in a density record, for all the pooled readings."""
    atoms: list[tuple[float, float]]
    """As in a density record, for all the pooled readings."""
    period: float | None = None
    """As in a density record, for all the pooled readings."""
    clusters: list[Cluster]
    """Up to 20 clusters, the largest first."""
    odd_count: int
    """How many of the pooled members are in no cluster."""
    odd_ones: list[OddOne]
    """Up to 100 of those, the farthest first."""


class AlertRecord(msgspec.Struct, kw_only=True, gc=False):
    schema: int = SCHEMA
    sensor: str
    group: str
    time: Time
    kind: AlertKind
    """What [kind of alert](alerts.md) it is."""
    state: Literal["firing", "resolved"]
    """Whether the alert begins or ends with this record."""
    score: float
    """How strong the evidence is; higher is stronger."""
    reason: str
    """What happened, in words, with the sensor's own numbers."""
    id: str = ""
    """The same in the record that fires and in the one that resolves it."""
    severity: Literal["warning", "critical"] = "warning"
    """`critical` if the evidence is far past what it takes to fire."""
    since: Time | None = None
    """When the alert fired."""
    measure: Measure | None = None
    """What `value` and `expected` measure. Only earlier releases wrote `spread`, `skew` and `flatness`."""
    value: float | None = None
    """The figure that the reason reports. None if it has none."""
    expected: float | None = None
    """The figure that was expected in its place. None if there is none."""
    asset: str = ""
    """The [machine or device](incidents.md#the-asset) that the sensor belonged to when the alert fired."""
    labels: dict[str, str] = {}
    """The [labels](incidents.md#labels) that it had then, by name."""
    resolution: Resolution | None = None
    """[Why it ended](alerts.md#how-an-alert-ends). None while it is firing."""


class RejectedRecord(msgspec.Struct, kw_only=True, gc=False):
    """Input that did not count. It came from a topic, partition and offset, or from a file and row."""

    schema: int = SCHEMA
    sensor: str | None = None
    group: str | None = None
    time: Time | None = None
    reason: str
    """One word from a [fixed list](formats.md#rejections). It is also the label in metrics."""
    detail: str
    """What was wrong with this input."""
    topic: str | None = None
    """Where a worker read it. None in a replay."""
    partition: int | None = None
    """Where a worker read it. None in a replay."""
    offset: int | None = None
    """Where a worker read it. None in a replay."""
    file: str | None = None
    """Where `replay` read it. None from a worker."""
    row: int | None = None
    """Where `replay` read it. None from a worker."""
    original: bytes | None = None
    """The message or row in base64, cut at 64 KiB."""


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
