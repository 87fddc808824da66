"""What `replay` says when it ends."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from densiflow.cli.ranking_text import ranking_lines
from densiflow.config.units import duration_text
from densiflow.formats.suggest.rising import RisingValues
from densiflow.library.backtests import Backtester, fault_text, score_text, unscored_lines
from densiflow.models.backtest import Backtest
from densiflow.models.encoded import COUNT, Encoded, decoded
from densiflow.models.incidents import IncidentRecord, incidents
from densiflow.models.readings import Decoded
from densiflow.models.records import (
    AlertRecord,
    DensityRecord,
    Neighbour,
    RankRecord,
    RejectedRecord,
    SimilarityRecord,
)
from densiflow.models.rejections import RejectionTally
from densiflow.models.rules import Rules, Shape
from densiflow.models.similarity.ranking import Ranking
from densiflow.terminal import counted, incident_lines, place_and_detail, printable
from densiflow.web.html_report import About
from densiflow.web.known_faults import KnownFaults, known_faults

_LISTED = 20
_RANKED_GROUPS, _AT_EACH_END = 5, 3
_REJECTED_SENSORS = 1000
"""The most that are remembered as having had no reading accepted."""
_FEW_READINGS, _ENOUGH_READINGS = 30, 200
_HOUR_S, _DAY_S = 3600, 86_400
_ROUND_WINDOWS_S = (
    *(1, 10, 60, 600, 1800),
    *(hours * _HOUR_S for hours in (1, 3, 6, 12)),
    *(days * _DAY_S for days in (1, 3, 7, 14, 30, 90, 365, 3650)),
)


@dataclass
class _Outcome:
    first_text: bytes = b""
    """The first whole window, which is there whichever densities are kept."""
    last_text: bytes = b""
    neighbours_text: bytes = b""
    held: int = 0
    """Readings, summed over the whole windows."""
    windows: int = 0
    firing: set[str] = field(default_factory=set)

    @property
    def first(self) -> DensityRecord:
        return decoded(DensityRecord, self.first_text)

    @cached_property
    def last(self) -> DensityRecord:
        """Once the replay has ended."""
        return decoded(DensityRecord, self.last_text)

    @property
    def nearest(self) -> Neighbour | None:
        found = decoded(SimilarityRecord, self.neighbours_text).neighbours if self.neighbours_text else []
        return found[0] if found else None


def _first_lines(lines: list[str]) -> list[str]:
    more = len(lines) - _LISTED
    return lines[:_LISTED] + [f"... and {more:,} more in the report"] * (more > 0)


class Summary:
    """Takes memory for each sensor and, for the ranking, a little for each of its whole windows.
    It keeps every alert, for the incidents."""

    def __init__(
        self, rules: Rules, incident_gap_s: float, suffix: str, backtester: Backtester | None = None
    ) -> None:
        """`suffix` is that of the files which it refers to."""
        self._rules, self._gap_s, self._suffix = rules, incident_gap_s, suffix
        self._sensors: dict[str, _Outcome] = defaultdict(_Outcome)
        self._shapes: dict[str, Shape] = {}
        self._rejected, self._rising = RejectionTally(), RisingValues(rules)
        self._fired: Counter[str] = Counter()
        self._alerts: list[AlertRecord] = []
        self._without_peers = self._empty = self._rows = 0
        self._unheard: dict[str, RejectedRecord] = {}
        """The first rejection of each sensor that has no density so far."""
        self._windows, self._earliest_s = Ranking(), math.inf
        self._notes: list[str] = []
        self._zone: str | None = None
        self._backtester = backtester
        self._backtest: Backtest | None = None
        self.ranking: list[RankRecord] = []
        self.incidents: list[IncidentRecord] = []

    @property
    def accepted(self) -> int:
        return sum(sensor.last.total for sensor in self._sensors.values())

    def note_input(self, batch: Decoded) -> None:
        self._empty += batch.empty
        self._rising.add(batch.readings)
        if self._backtester:
            self._backtester.add(batch.readings)
        self._earliest_s = min(self._earliest_s, float(batch.readings.time.min(initial=math.inf)))
        if not self._shapes:
            self._shapes = {s.sensor: self._rules.profile(s.profile).shape for s in batch.readings.streams}

    def note_history(self, records: Encoded[Any]) -> None:
        self._windows.add_all(records)
        for row, (name, count) in enumerate(
            zip(records.keys, records.gauges[:, COUNT].tolist(), strict=True)
        ):
            sensor = self._sensors[name]
            sensor.first_text = sensor.first_text or records.texts[row]
            sensor.held += int(count)
            sensor.windows += 1
            self._unheard.pop(name, None)

    def note_all(self, records: Encoded[Any]) -> None:
        sensors, newest = self._sensors, {key: row for row, key in enumerate(records.keys)}
        if records.kind is DensityRecord:
            for name, row in newest.items():
                sensors[name].last_text = records.texts[row]
                self._unheard.pop(name, None)
        elif records.kind is SimilarityRecord:
            for name, row in newest.items():
                sensors[name].neighbours_text = records.texts[row]

    def note_output(self, record: AlertRecord | RejectedRecord) -> None:
        if isinstance(record, RejectedRecord):
            if record.reason == "group_full":  # a notice about a sensor: its readings count
                self._without_peers += 1
            else:
                self._rejected.add([record])
                if (
                    record.sensor
                    and record.sensor not in self._sensors
                    and len(self._unheard) < _REJECTED_SENSORS
                ):
                    self._unheard.setdefault(record.sensor, record)
        else:
            self._alerts.append(record)
            if record.state == "firing":
                self._sensors[record.sensor].firing.add(record.kind)
                self._fired[record.kind] += 1
            else:
                self._sensors[record.sensor].firing.discard(record.kind)

    def conclude(self, rows: int, notes: list[str], zone: str | None) -> None:
        """The input has ended. It had that many rows, and its reader assumed what the notes say."""
        self._sensors = {name: sensor for name, sensor in self._sensors.items() if sensor.last_text}
        self._rows, self._notes, self._zone = rows, [*filter(None, [*notes, self._rising.note()])], zone
        self.ranking, self.incidents = self._windows.records(), incidents(self._alerts, self._gap_s)
        if self._backtester:
            self._backtest = self._backtester.result(self._alerts)

    def about(self, files: Sequence[Path]) -> About:
        """What the report says of its input: the same as the terminal does."""
        shapes = dict.fromkeys(self._shapes[name] for name in self._sensors if name in self._shapes)
        first_s = self._earliest_s
        if self.ranking and all(shape.timed for shape in shapes):  # Earlier times were rejected.
            first_s = max(first_s, min(record.window_start for record in self.ranking).timestamp())
        last_s = max((sensor.last.time.timestamp() for sensor in self._sensors.values()), default=None)
        windows = (
            duration_text(one.size) if one.timed else counted(int(one.size), "reading") for one in shapes
        )
        return About(
            files=[file.name for file in files],
            period=None if last_s is None else (first_s, last_s),
            windows=[*dict.fromkeys(windows)],
            zone=self._zone or "UTC",
            counts=self._counts(),
            notes=[*self._rejections(), *self._notes, *self._advice()],
            unheard={name: record.group or "" for name, record in self._unheard.items()},
            truth=self._known_faults(),
        )

    def _known_faults(self) -> KnownFaults | None:
        if self._backtest is None:
            return None
        return known_faults(self._backtest.outcomes, score_text(self._backtest.score), self._sensors)

    def show(self, console: Console) -> None:
        def say(text: str, style: str = "") -> None:
            console.print(Text(printable(text), style), soft_wrap=True)

        for note in self._notes:
            say(f"Note: {note}", "yellow")
        say(self._counts(), "bold")
        for line in self._rejections():
            say(f"  {line}", "yellow")
        if not self._sensors:
            return
        console.print()
        say(f"{counted(len(self._sensors), 'sensor')}, as of the last window of each", "bold")
        console.print(self._table())
        if len(self._sensors) > _LISTED:
            say(f"... and {len(self._sensors) - _LISTED:,} more in the report")
        compared = [*dict.fromkeys(record.group for record in self.ranking if record.gap is not None)]
        if shown := [record for record in self.ranking if record.group in compared[:_RANKED_GROUPS]]:
            console.print()
            for line in ranking_lines(shown, UTC, _AT_EACH_END):
                say(line)
        if len(compared) > _RANKED_GROUPS:
            say(f"... and {counted(len(compared) - _RANKED_GROUPS, 'more group')} in ranking.{self._suffix}")
        console.print()
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._fired.most_common())
        listed = self.incidents[-_LISTED // 2 :]
        heading = (
            f"{counted(self._fired.total(), 'alert')} ({kinds}) in {counted(len(self.incidents), 'incident')}"
        )
        none = "No alerts." if self._rules.has_alerts else "Alerts are off."
        say(
            heading + ("; the latest:" if listed != self.incidents else ":") if kinds else none,
            "bold",
        )
        for line in (line for incident in listed for line in incident_lines(incident, UTC)):
            say(f"  {line}")
        if self._backtest:
            console.print()
            say(f"Known faults: {score_text(self._backtest.score)}", "bold")
            missed = [one.fault for one in self._backtest.outcomes if one.state == "missed"]
            for line in _first_lines([f"Missed: {fault_text(fault)}" for fault in missed]):
                say(f"  {line}")
            for line in _first_lines(unscored_lines(self._backtest)):
                say(f"  {line}", "yellow")
        for advice in self._advice():
            console.print()
            say(advice, "yellow")

    def why_nothing(self, out: Path) -> str:
        if not self._rejected:
            return "the input holds no readings"
        _, first = self._rejected.by_reason()[0]
        reason, example = first.reason, printable(place_and_detail(first))
        return (
            f"no reading was accepted; most were rejected as {reason} ({example}). "
            f"See {out / f'rejected.{self._suffix}'}, and check --value, --sensor and --time: "
            "`densiflow check FILE` suggests them."
        )

    def _counts(self) -> str:
        parts = f"{self.accepted:,} accepted + {len(self._rejected):,} rejected + {self._empty:,} empty"
        return f"{self._rows:,} read = {parts}"

    def _rejections(self) -> list[str]:
        lines = [
            f"{count:,} {first.reason}, such as {place_and_detail(first)}"
            for count, first in self._rejected.by_reason()
        ]
        if self._unheard:
            names = [f"{name} ({first.reason})" for name, first in sorted(self._unheard.items())]
            lines.append(
                f"Every reading was rejected of {', '.join(names[:_LISTED])}"
                + ", ..." * (len(names) > _LISTED)
            )
        return lines

    def _advice(self) -> list[str]:
        lonely = f"{counted(self._without_peers, 'sensor')} got no peers: raise max_group."
        return [*filter(None, [lonely * bool(self._without_peers), self._window_advice()])]

    def _table(self) -> Table:
        table = Table(box=None, header_style="dim", pad_edge=False)
        for heading in ("sensor", "status", "total", "count", "mean", "stddev", "nearest", "distance"):
            text = heading in ("sensor", "status", "nearest")
            table.add_column(heading, justify="left" if text else "right", overflow="fold")
        for sensor in sorted(self._sensors.values(), key=lambda s: (not s.firing, s.last.sensor))[:_LISTED]:
            last, nearest = sensor.last, sensor.nearest
            cells = (
                last.sensor,
                ", ".join([last.status, *sorted(sensor.firing)]),
                *(f"{last.total:,}", f"{last.count:,}", f"{last.mean:.6g}", f"{last.stddev:.3g}"),
                *((nearest.sensor, f"{nearest.wasserstein:.3g}") if nearest else ("-", "-")),
            )
            table.add_row(*(Text(printable(cell)) for cell in cells), style="red" if sensor.firing else None)
        return table

    def _window_advice(self) -> str | None:
        """A longer window, if sensors usually have too few readings in theirs."""
        sampled = (sensor for sensor in self._sensors.values() if sensor.last.weight == "readings")
        thin = [sensor for sensor in sampled if sensor.held < _FEW_READINGS * sensor.windows]
        if not thin:
            return None
        usual = round(statistics.median(sensor.held / sensor.windows for sensor in thin))
        whose = (
            "A window" if len(thin) == len(self._sensors) else f"For {counted(len(thin), 'sensor')}, a window"
        )
        problem = f"{whose} holds about {counted(usual, 'reading')}, too few for a density to mean much."
        short = [s for s in thin if s.last.total >= _FEW_READINGS and s.last.total > s.last.count]
        if not short:
            return f"{problem} The input has hardly more, so a longer window would not help."
        paces_s = [
            (s.last.time - s.first.time).total_seconds() / (s.last.total - s.first.total)
            for s in short
            if self._shapes[s.last.sensor].timed and s.last.time > s.first.time
        ]
        if not paces_s:
            return f"{problem} Try --window {_ENOUGH_READINGS}."
        pace_s = statistics.median(paces_s)
        window_s = next((s for s in _ROUND_WINDOWS_S if s >= _ENOUGH_READINGS * pace_s), _ROUND_WINDOWS_S[-1])
        return f"{problem} Try --window {duration_text(window_s)} (about {window_s / pace_s:,.0f} readings)."
