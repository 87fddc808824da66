"""Text for a terminal: users' own, counts, and output records as one readable line each."""

import sys
from datetime import tzinfo

from densiflow.models.incidents import IncidentRecord
from densiflow.models.records import (
    AlertRecord,
    DensityRecord,
    GroupRecord,
    OutputRecord,
    RejectedRecord,
    SimilarityRecord,
    key_of,
)

_NAMES_SHOWN, _ONSETS_SHOWN = 3, 6


def printable(text: str) -> str:
    """Users' text on one line, without anything that a terminal would obey or cannot show."""
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def place_and_detail(record: RejectedRecord) -> str:
    """Of a rejection from a file."""
    place = ", ".join(filter(None, [record.file, None if record.row is None else f"row {record.row}"]))
    return f"{place}: {record.detail}" if place else record.detail


def incident_lines(incident: IncidentRecord, zone: tzinfo) -> list[str]:
    since, until = (
        at and f"{at.astimezone(zone):%Y-%m-%d %H:%M:%S}" for at in (incident.since, incident.until)
    )
    sensors = incident.sensors
    more = f" and {len(sensors) - _ONSETS_SHOWN:,} more" * (len(sensors) > _ONSETS_SHOWN)
    lines = [
        f"{since}  {incident.asset}  {incident.severity}, {f'until {until}' if until else 'still firing'}: "
        f"{counted(incident.alerts, 'alert')} on {', '.join(sensors[:_ONSETS_SHOWN])}{more}",
        f"    First {sensors[0]}  {incident.kinds[0]}: {incident.reason}",
    ]
    return list(map(printable, lines))


def line(record: OutputRecord) -> str:
    when = f"{record.time:%Y-%m-%d %H:%M:%S}" if record.time else "-"
    return printable(f"{when:19}  {key_of(record) or '-':16}  {_what(record)}")


def _what(record: OutputRecord) -> str:
    if isinstance(record, DensityRecord):
        return (
            f"{record.status:7}  count {record.count:,}  mean {record.mean:.6g}  stddev {record.stddev:.3g}  "
            f"from {record.min:.6g} to {record.max:.6g}"
        )
    if isinstance(record, SimilarityRecord):
        peers = [
            f"{peer.sensor} ({'similar, ' * peer.similar}wasserstein {peer.wasserstein:.3g})"
            for peer in record.neighbours[:_NAMES_SHOWN]
        ]
        return f"nearest: {', '.join(peers)}" if peers else "no peers"
    if isinstance(record, GroupRecord):
        sizes = ", ".join(f"{cluster.size:,}" for cluster in record.clusters) or "none"
        odd = ", ".join(one.sensor for one in record.odd_ones[:_NAMES_SHOWN])
        return (
            f"sensors {record.sensors:,}  median {record.quantiles['0.5']:.6g}  clusters {sizes}  "
            f"odd {record.odd_count:,}" + f" ({odd})" * bool(odd)
        )
    if isinstance(record, AlertRecord):
        return f"{record.kind} {record.state}: {record.reason}"
    place = f"{record.topic}[{record.partition}] offset {record.offset}"
    return f"{record.reason}: {record.detail}" + f" ({place})" * bool(record.topic)
