"""How `check` prints readings, rejections and suggested settings."""

import json
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from densiflow.cli.options import FILES, MAPPING, TOPICS
from densiflow.formats.files.doubts import as_flags
from densiflow.formats.suggest.rising import RisingValues
from densiflow.models.arrays import Floats
from densiflow.models.assets import asset_of, labels_in
from densiflow.models.readings import Decoded, Stream
from densiflow.models.records import RejectedRecord, utc
from densiflow.models.rejections import RejectionTally
from densiflow.models.rules import Rules
from densiflow.terminal import counted, printable

_FAR = 10
"""An error code lies so many times the range of the other values away from them."""
_LARGER = 3
"""It is also so many times as large as any of them, which the 0 of a machine at rest is not."""


@dataclass
class _Seen:
    group: str
    readings: int = 0
    samples: int = 0
    total: float = 0.0
    ends: Floats = field(default_factory=lambda: np.empty(0))
    """The two lowest and the two highest distinct values, in order."""

    def add_ends(self, values: Floats) -> None:
        self.ends = np.delete(np.union1d(self.ends, values), slice(2, -2))

    def far_values(self) -> list[float]:
        """The lowest and the highest value, if it is far from all the rest and much larger in size."""
        if len(self.ends) < 3:
            return []
        low, high = self.ends[1], self.ends[-2]
        pairs = (self.ends[0], low), (self.ends[-1], high)
        return [
            float(end)
            for end, neighbour in pairs
            if abs(end - neighbour) > _FAR * (high - low) and abs(end) > _LARGER * max(abs(low), abs(high))
        ]


class Findings:
    """A tally of decoded batches, in memory that does not grow with their number."""

    def __init__(self, rules: Rules, show: int) -> None:
        self.readings = self.empty = 0
        self._show = show
        self.streams: set[Stream] = set()
        self._first: list[tuple[Stream, str, str]] = []
        self._sensors: dict[str, _Seen] = {}
        self._rejected, self._rising = RejectionTally(), RisingValues(rules)

    def add(self, decoded: Decoded) -> None:
        readings = decoded.readings
        self.readings += len(readings)
        self.empty += decoded.empty
        self._rejected.add(decoded.rejected)
        self._rising.add(readings)
        samples = np.ones(len(readings), np.int64) if readings.samples is None else readings.samples
        starts = samples.cumsum() - samples
        for at in range(min(len(readings), self._show - len(self._first))):
            stream, value = readings.streams[readings.stream[at]], f"{readings.value[starts[at]]:.15g}"
            value += f" and {samples[at] - 1} more samples" if samples[at] > 1 else ""
            time = utc(readings.time[at]).isoformat().replace("+00:00", "Z")
            self._first.append((stream, time, value))
        owners = readings.stream.repeat(samples)
        numbers, counts = np.unique(readings.stream, return_counts=True)
        order = owners.argsort(kind="stable")
        parts = np.split(readings.value[order], np.searchsorted(owners[order], numbers[1:]))
        for number, count, values in zip(numbers.tolist(), counts.tolist(), parts, strict=False):
            self.streams.add(stream := readings.streams[number])
            seen = self._sensors.setdefault(stream.sensor, _Seen(stream.group))
            seen.group = stream.group if stream.named_group else seen.group
            seen.readings += count
            seen.samples += len(values)
            seen.total += values.sum()
            seen.add_ends(values)

    def take_back(self, rejected: list[RejectedRecord]) -> None:
        """Count as rejected some readings that were added before. The tables still show them as decoded."""
        self.readings -= len(rejected)
        self._rejected.add(rejected)

    def print(self) -> None:
        groups = {seen.group for seen in self._sensors.values()}
        say(
            f"{counted(self.readings, 'reading')} of {counted(len(self._sensors), 'sensor')} in "
            f"{counted(len(groups), 'group')}; {len(self._rejected):,} rejected; {self.empty:,} empty"
        )
        self._print_first()
        if self.readings > self._show:
            rows = [
                (
                    name,
                    s.group,
                    f"{s.readings:,}",
                    *(f"{x:.7g}" for x in (s.ends[0], s.total / s.samples, s.ends[-1])),
                )
                for name, s in sorted(self._sensors.items())[: self._show]
            ]
            _print_table(["sensor", "group", "readings", "min", "mean", "max"], rows)
        rejections = [(first.reason, f"{n:,}", _example(first)) for n, first in self._rejected.by_reason()]
        _print_table(["rejected as", "count", "first example"], rejections)
        if far := sorted({value for seen in self._sensors.values() for value in seen.far_values()}):
            codes = ",".join(f"{value:.15g}" for value in far[:5])
            say()
            say(f"Some values lie far from all the rest. If they mark errors, add --error-codes={codes}.")
        if note := self._rising.note():
            say()
            say(note)

    def _print_first(self) -> None:
        tagged = any(stream.tags for stream in self.streams)
        rows = [
            (stream.sensor, stream.group, time, value, *(_tag_cells(stream) if tagged else ()))
            for stream, time, value in self._first
        ]
        _print_table(["sensor", "group", "time", "value", *["asset", "labels"] * tagged], rows)


def _tag_cells(stream: Stream) -> tuple[str, str]:
    labels = ", ".join(f"{name}={value}" for name, value in labels_in(stream.tags).items())
    return asset_of(stream.sensor, stream.group, stream.tags), labels


def say(text: str = "") -> None:
    print(printable(text))


def print_settings(source: dict[str, Any]) -> None:
    """As a table for the settings file and, where they can say the same, as flags."""
    say("[[sources]]")
    for key, value in source.items():
        say(f"{key} = {value if isinstance(value, date) else json.dumps(value, ensure_ascii=False)}")
    flags = {key: value for key, value in source.items() if key != "files"}
    if flags.keys() <= {*TOPICS, *MAPPING, *FILES}:
        say()
        say(f"# As flags: {as_flags(flags)}")
    say()


def _example(record: RejectedRecord) -> str:
    if record.file:
        where = f"{record.file}, row {record.row}"
    else:
        where = f"partition {record.partition}, offset {record.offset}"
    detail = f"{record.sensor}: {record.detail}" if record.sensor else record.detail
    original = (record.original or b"")[:120].decode(errors="backslashreplace").strip()
    return f"{detail} ({where}) {original}"


def _print_table(heads: list[str], rows: list[Any]) -> None:
    if not rows:
        return
    table = Table(*(Column(head, overflow="fold") for head in heads), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    say()
    (console if console.is_terminal else Console(width=200)).print(table)
