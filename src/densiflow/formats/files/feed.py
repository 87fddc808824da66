"""Data frames that come one after another, read as the rows of one table.

The first is a recording like any other: what is guessed is guessed from it, and it is checked. Later ones are
only mapped and sorted by time, so a frame of a few rows costs little and cannot be read in another way.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import NONE
from densiflow.formats.fields.series import library_of
from densiflow.formats.files.cells import Chunk, Table
from densiflow.formats.files.frames import FrameTable
from densiflow.formats.files.quality import MOST_CODES
from densiflow.formats.files.reader import FileReader
from densiflow.formats.files.recording import Recording
from densiflow.formats.files.tables import TableContent
from densiflow.models.readings import Decoded, joined, select

_KEPT_ROWS = 10_000
"""Of the first frame. The reader of later frames makes the same guesses from them."""
_PATH = Path("frame")


class _Frames(Table):
    def __init__(self, tables: list[FrameTable]) -> None:
        self._tables, self.columns = tables, tables[0].columns

    def chunks(self) -> Iterator[Chunk]:
        return (chunk for table in self._tables for chunk in table.chunks())


class FrameFeed:
    """It can be pickled. Rows are numbered from 0, on through all the frames."""

    def __init__(self, settings: Settings) -> None:
        self.notes: list[str] = []
        self._settings, self._source, self._rows = settings, settings.source_for_file(_PATH), 0
        self._kept: list[FrameTable] = []
        self._reader: FileReader | None = None
        self._codes: dict[int, set[str]] = {}
        """What each column of quality has held. Only these are known to be good or bad."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_reader": None, "_content": None}

    def read(self, frame: Any, now: float) -> Iterator[Decoded]:
        """Raises a DensiflowError before the first batch, or not at all."""
        if library_of(frame) == "polars" and hasattr(type(frame), "collect"):
            frame = frame.collect()
        if len(frame):
            yield from [self._read_later(frame, now)] if self._kept else self._read_first(frame, now)
        self._rows += len(frame)

    def _table(self, frame: Any) -> FrameTable:
        columns = self._kept[0].columns if self._kept else None
        return FrameTable(frame, decimal_comma=self._source.decimal == "comma", columns=columns)

    def _read_first(self, frame: Any, now: float) -> Iterator[Decoded]:
        """Where no column names the sensor, a series is called by its name, and a frame `frame`."""
        unnamed = hasattr(type(frame), "columns") or frame.name in (None, "")
        self._stem = _PATH.name if unnamed else str(frame.name)
        with Recording(self._settings, now) as first:
            reader = first.add(_PATH, lambda: TableContent(self._table(frame), self._stem))
            assert reader
            first.finish()
            self.notes, self._peers, self._learnt = (
                [*first.noted, *first.notes],
                first.peers,
                reader.clock.learnt,
            )
            self._kept = [self._table(deepcopy(frame.head(_KEPT_ROWS)))]
            yield from first

    def _open(self, kept: list[FrameTable], now: float) -> FileReader:
        content = TableContent(_Frames(kept), self._stem)
        reader = FileReader(content, self._settings, self._source, now)
        marks = [] if NONE in self._source.status else reader.roles.quality_columns()
        self._codes = {at: {cell for one in kept for cell in one.texts(at, one.rows)} for at in marks}
        self._reader, self._content, self._kept = reader, content, kept
        return reader

    def _read_later(self, frame: Any, now: float) -> Decoded:
        table, reader = self._table(frame), self._reader or self._open(self._kept, now)
        if rows := _with_new_codes(table, self._codes):
            shown = frame.iloc[rows] if library_of(frame) == "pandas" else frame[rows]
            reader = self._open([*self._kept, self._table(shown)], now)
        self._content.table, reader.clock.learnt, reader.clock.now = table, self._learnt, now
        batches = list(reader.unchecked())
        rejected = [record for batch in batches for record in batch.rejected]
        for record in rejected:
            record.row = self._rows + (record.row or 0)
        found = joined([batch.supply for batch in batches])
        stream, time = reader.numbers(self._peers)[found.stream], np.nan_to_num(found.time, nan=now)
        self._peers.part()
        found = replace(
            found, streams=self._peers.streams, stream=stream, time=time, offset=self._rows + found.offset
        )
        return Decoded.of(select(found, time.argsort(kind="stable")), rejected)


def _with_new_codes(table: FrameTable, codes: dict[int, set[str]]) -> list[int]:
    """A row for each value that a column of quality has not held before."""
    rows: set[int] = set()
    for at, seen in codes.items():
        if len(seen) <= MOST_CODES:
            cells = dict(zip(table.texts(at, table.rows), table.rows, strict=True))
            rows.update(row for cell, row in cells.items() if cell not in seen)
    return sorted(rows)
