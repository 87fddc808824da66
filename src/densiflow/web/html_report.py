"""`replay`'s self-contained report.html."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple

from densiflow.models.encoded import Encoded, decoded
from densiflow.models.incidents import IncidentRecord
from densiflow.models.records import AlertRecord, DensityRecord, Neighbour, RankRecord
from densiflow.models.similarity.ranking import read_window
from densiflow.web.history import WholeWindows
from densiflow.web.known_faults import KnownFaults
from densiflow.web.page import render_page
from densiflow.web.store import MATRIX_SENSORS, SENSOR_FRAMES, Detail, Row, Store, shown_incidents

SENSORS = 20_000
FULL_SENSORS = 500
"""Sensors that keep their exact bins. The others are drawn from their quantiles."""
FRAMES = 15_000
"""Past snapshots shared among the full sensors; as many again are shared among the others, and as many
whole windows among the full sensors."""
MATRIX_CELLS = 300_000
PEERS = 4
GROUPS = 300
"""Those at the top of the list keep their record."""


_RANK_FIELDS = "sensor", "gap", "ratio", "gap_margin", "ratio_margin", "since"


class About(msgspec.Struct, kw_only=True):
    """What a report says of its input."""

    files: list[str] = []
    period: tuple[float, float] | None = None
    """The times of the first and the last reading, in epoch seconds."""
    windows: list[str] = []
    zone: str = "UTC"
    """In which times without an offset were read."""
    counts: str = ""
    notes: list[str] = []
    unheard: dict[str, str] = {}
    """The group of each sensor whose readings were all rejected."""
    truth: KnownFaults | None = None


class Report:
    """Memory and file size are bounded, however many records are added."""

    def __init__(self) -> None:
        self._store = Store(SENSORS)

    def add_alert(self, record: AlertRecord) -> None:
        self._store.add(record)

    def add_all(self, records: Encoded[Any]) -> None:
        if records.kind is DensityRecord:
            for sensor, group, text in zip(records.keys, records.groups, records.texts, strict=True):
                self._store.add_text(DensityRecord, sensor, group, text)
        else:
            for key, row in {key: row for row, key in enumerate(records.keys)}.items():
                self._store.add_text(records.kind, key, records.groups[row], records.texts[row])

    def write(
        self,
        path: Path,
        about: About,
        ranking: Sequence[RankRecord],
        history: Iterable[bytes],
        incidents: Sequence[IncidentRecord] = (),
    ) -> None:
        """`history` is the JSON of every whole window, in the order in which they were made."""
        rows, fleet = self._store.rows(), self._store.fleet()
        unheard = [Row(sensor, group, "rejected") for sensor, group in about.unheard.items()]
        full, shown = self._full_sensors(rows), {(row.sensor, row.group) for row in rows}
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            groups[row.group].append(row)
        size = MATRIX_SENSORS
        while sum(min(len(members), size) ** 2 for members in groups.values()) > 2 * MATRIX_CELLS:
            size -= 1
        # Lists of pairs, not objects: a sensor may be called "__proto__".
        report = {
            "about": msgspec.structs.replace(about, unheard={}),
            "fleet": fleet | {"rows": [*rows, *unheard]} | shown_incidents(incidents),
            "details": [
                *self._details(rows, full),
                *((row.sensor, Detail(None, [], [], b"")) for row in unheard),
            ],
            "windows": _whole_windows(full, ranking, history),
            "rankFields": _RANK_FIELDS,
            "ranking": [
                attrgetter(*_RANK_FIELDS)(one) for one in ranking if (one.sensor, one.group) in shown
            ],
            "groups": [(group, self._store.group(group)) for group in list(groups)[:GROUPS]],
            "neighbourFields": Neighbour.__struct_fields__,
            "matrices": [(group, self._store.matrix(rows, size=size)) for group, rows in groups.items()],
        }
        path.write_bytes(render_page(report))

    def _full_sensors(self, rows: list[Row]) -> set[str]:
        """The sensors at the top of the list, and the peers drawn with them, get the most detail."""
        full: set[str] = set()
        for row in rows:
            if len(full) >= FULL_SENSORS:
                break
            full.update([row.sensor], (peer.sensor for peer in self._store.neighbours(row.sensor)[:PEERS]))
        return full

    def _details(self, rows: list[Row], full: set[str]) -> list[tuple[str, object]]:
        details: list[tuple[str, object]] = []
        for row in rows:
            sharing = len(full) if row.sensor in full else len(rows)
            detail = self._store.detail(row.sensor, max(1, FRAMES // sharing))
            if detail and detail.density and row.sensor not in full:
                detail.density.edges, detail.density.mass, detail.density.atoms = [], [], []
                detail.density.quantiles = detail.density.quantiles if detail.density.period else {}
                detail.neighbours = detail.neighbours[:PEERS]
            details.append((row.sensor, detail and _compact(detail)))
        return details


def _whole_windows(
    sensors: set[str], ranking: Sequence[RankRecord], history: Iterable[bytes]
) -> list[tuple[str, bytes]]:
    counts: Counter[str] = Counter()
    for record in ranking:
        counts[record.sensor] += record.windows
    whole = {
        name: WholeWindows(counts[name], min(SENSOR_FRAMES, FRAMES // len(sensors)))
        for name in sorted(sensors)
    }
    for text in history:
        if own := whole.get(read_window(text).sensor):
            own.add(decoded(DensityRecord, text))
    return [(name, own.frames()) for name, own in whole.items()]


def _compact(detail: Detail) -> dict[str, object]:
    """With each neighbour as a list of values: the names of its fields are most of its size."""
    return asdict(detail) | {"neighbours": [astuple(peer) for peer in detail.neighbours]}
