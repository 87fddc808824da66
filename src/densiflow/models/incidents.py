"""Incidents: the alerts of one asset that overlap, or follow each other closely."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from densiflow.models import assets
from densiflow.models.records import SCHEMA, AlertKind, AlertRecord, Time


class IncidentRecord(msgspec.Struct, kw_only=True, gc=False):
    """It is on no topic: whoever has the alerts works it out."""

    schema: int = SCHEMA
    asset: str
    """The machine or device whose sensors alerted."""
    id: str
    """It stays the same as later alerts join."""
    state: Literal["firing", "resolved"]
    """`firing` while any of its alerts is."""
    severity: Literal["warning", "critical"]
    """The highest that any of its alerts has had."""
    since: Time
    """When its first alert fired."""
    until: Time | None
    """When its last alert resolved. None while it is firing."""
    alerts: int
    """How many alerts it has."""
    sensors: list[str]
    """In the order in which they first alerted. Alerts of the same moment stand in order of their score."""
    kinds: list[AlertKind]
    """The kinds of its alerts, in order of onset."""
    reason: str
    """The reason of its first alert."""


@dataclass
class _Span:
    first: AlertRecord
    since: datetime
    until: datetime | None = None
    critical: bool = False


def asset_of(alert: AlertRecord) -> str:
    """An alert of an earlier release names none."""
    return alert.asset or assets.asset_of(alert.sensor, alert.group)


def incidents(alerts: Iterable[AlertRecord], gap_s: float) -> list[IncidentRecord]:
    """In order of onset. An alert joins an incident unless it fires more than `gap_s` after that has ended.

    Each sensor's records must come in their order; how sensors are interleaved makes no difference.
    """
    by_asset: dict[str, list[list[_Span]]] = defaultdict(list)
    reach_s: dict[str, float] = {}
    for span in sorted(_spans(alerts), key=lambda span: (span.since, -span.first.score, span.first.sensor)):
        asset = asset_of(span.first)
        if asset not in reach_s or span.since.timestamp() > reach_s[asset] + gap_s:
            by_asset[asset].append([])
        by_asset[asset][-1].append(span)
        end_s = span.until.timestamp() if span.until else float("inf")
        reach_s[asset] = max(reach_s.get(asset, end_s), end_s)
    found = (_incident(asset, spans) for asset, runs in by_asset.items() for spans in runs)
    return sorted(found, key=lambda incident: (incident.since, incident.asset))


def _spans(alerts: Iterable[AlertRecord]) -> list[_Span]:
    """An end whose beginning has expired from its topic still says when that was."""
    spans: list[_Span] = []
    firing: dict[tuple[str, str, str], _Span] = {}
    for alert in alerts:
        if (key := (alert.sensor, alert.group, alert.kind)) not in firing:
            firing[key] = _Span(alert, alert.since or alert.time)
            spans.append(firing[key])
        span = firing[key]
        span.critical |= alert.severity == "critical"
        if alert.state == "resolved":
            span.until = max(alert.time, span.since)
            del firing[key]
    return spans


def _incident(asset: str, spans: list[_Span]) -> IncidentRecord:
    since, ends = spans[0].since, [span.until for span in spans if span.until]
    is_over = len(ends) == len(spans)
    return IncidentRecord(
        asset=asset,
        id=hashlib.blake2b(f"{asset} {since.timestamp():.3f}".encode(), digest_size=8).hexdigest(),
        state="resolved" if is_over else "firing",
        severity="critical" if any(span.critical for span in spans) else "warning",
        since=since,
        until=max(ends) if is_over else None,
        alerts=len(spans),
        sensors=list(dict.fromkeys(span.first.sensor for span in spans)),
        kinds=list(dict.fromkeys(span.first.kind for span in spans)),
        reason=spans[0].first.reason,
    )
