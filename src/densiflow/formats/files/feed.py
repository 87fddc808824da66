"""Data frames that come one after another, read as the rows of one table.

The first is a recording like any other: what is guessed is guessed from it, and it is checked. Later ones are
only mapped and sorted by time, so a frame of a few rows costs little and cannot be read in another way.
"""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import NONE
from densiflow.errors import DensiflowError
from densiflow.formats.fields.series import library_of
from densiflow.formats.fields.streams import in_unit
from densiflow.formats.files.cells import Chunk, Table
from densiflow.formats.files.frames import FrameRecording, FrameTable
from densiflow.formats.files.quality import MOST_CODES
from densiflow.formats.files.reader import FileReader
from densiflow.formats.files.tables import TableContent
from densiflow.formats.messages.mapping import Accepted, Outcome
from densiflow.models.readings import Decoded, Stream

_KEPT_ROWS = 10_000
"""Of the first frame. The reader of later frames makes the same guesses from them."""
_Kind = tuple[str, str]
_CLOCK_STATE = "_order", "_passes"
"""What a TimeColumn learns as it reads: the order of dates, and who has been through a repeated hour."""


class _First(FrameRecording):
    def _add_readings(self, reader: FileReader, path: Path, index: int) -> list[str]:
        notes = super()._add_readings(reader, path, index)
        assert isinstance(reader.content, TableContent)
        self.stem, self.clock = reader.content.stem, _clock_state(reader)
        return notes

    def names(self) -> dict[tuple[Stream, _Kind], Stream]:
        """Each stream's name once those of different units have been parted."""
        return dict(zip(self._numbers, self._streams, strict=True))


def _clock_state(reader: FileReader) -> dict[str, object]:
    return {name: getattr(reader._clock, name) for name in _CLOCK_STATE}


class _Piece(FrameTable):
    def __init__(self, frame: Any, columns: list[str] | None, decimal_comma: bool) -> None:
        super().__init__(frame, decimal_comma=decimal_comma)
        if columns and self.columns != columns:
            if sorted(self.columns) != sorted(columns):
                raise DensiflowError(f"the frame has the columns {self.columns}, and the first had {columns}")
            self._series = [self._series[self.columns.index(name)] for name in columns]
            self.columns = columns
        self.rows = range(len(self._series[0]))


class _Pieces(Table):
    def __init__(self, pieces: list[_Piece]) -> None:
        self.pieces, self.columns = pieces, pieces[0].columns

    def chunks(self) -> Iterator[Chunk]:
        return (chunk for piece in self.pieces for chunk in piece.chunks())


class _Later(FileReader):
    def __init__(self, kept: list[_Piece], stem: str, settings: Settings, now: float) -> None:
        self._pieces, source = _Pieces(kept), settings.source_for_file(Path("frame"))
        super().__init__(TableContent(self._pieces, stem), settings, source, now)
        marks = [] if NONE in source.status else self._roles.quality_columns()
        self.codes = {at: {cell for piece in kept for cell in piece.texts(at, piece.rows)} for at in marks}
        """What each column of quality has held. Only these are known to be good or bad."""
        self.numbers: list[int] = []
        """Each of its streams' place among those of all frames."""

    def read(self, piece: _Piece, now: float, clock: dict[str, object]) -> Outcome:
        """Positions are the piece's rows. `clock` is updated."""
        self._pieces.pieces, whole = [piece], Outcome()
        vars(self._clock).update(clock, _now=now)
        for out, rows in self.content.outcomes(self._roles, self._mapping, self._clock):
            whole.accepted += (part._replace(position=rows[part.position]) for part in out.accepted)
            whole.rejected += out.rejected
        clock.update(_clock_state(self))
        return whole

    def new_streams(self) -> list[tuple[Stream, _Kind]]:
        return [
            (self._table.streams[at], self.kind(at))
            for at in range(len(self.numbers), len(self._table.streams))
        ]


class FrameFeed:
    """It can be pickled. Rows are numbered from 0, on through all the frames."""

    def __init__(self, settings: Settings) -> None:
        self.notes: list[str] = []
        self._settings, self._rows = settings, 0
        self._comma = settings.source_for_file(Path("frame")).decimal == "comma"
        self._kept: list[_Piece] = []
        self._reader: _Later | None = None
        self._streams: list[Stream] = []
        self._numbers: dict[tuple[Stream, _Kind], int] = {}
        self._units: dict[tuple[str, str], set[str]] = {}
        """Those that each sensor and each group has had."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_reader": None}

    def read(self, frame: Any, now: float) -> Iterator[Decoded]:
        """Raises a DensiflowError before the first batch, or not at all."""
        frame = (
            frame.collect() if library_of(frame) == "polars" and hasattr(type(frame), "collect") else frame
        )
        if len(frame) and self._kept:
            yield self._read_later(frame, now)
        elif len(frame):
            with _First(self._settings, now) as first:
                first.load_frame(frame)
                self.notes, self._stem, self._clock = first.notes, first.stem, first.clock
                self._kept = [_Piece(deepcopy(frame.head(_KEPT_ROWS)), None, self._comma)]
                for key, stream in first.names().items():
                    self._add(key, stream)
                yield from first
        self._rows += len(frame)

    def _read_later(self, frame: Any, now: float) -> Decoded:
        piece = _Piece(frame, self._kept[0].columns, self._comma)
        reader = self._reader = self._reader or _Later(self._kept, self._stem, self._settings, now)
        if rows := _with_new_codes(piece, reader.codes):
            shown = frame.iloc[rows] if library_of(frame) == "pandas" else frame[rows]
            kept = [*self._kept, _Piece(shown, piece.columns, self._comma)]
            reader = self._reader = _Later(kept, self._stem, self._settings, now)
            self._kept = kept
        out = reader.read(piece, now, self._clock)
        reader.numbers += [self._number(key) for key in reader.new_streams()]
        rejected = [record for _, record in out.rejected]
        for record in rejected:
            record.row = self._rows + (record.row or 0)
        found = out.in_order()
        time = np.where(np.isnan(found.time), now, found.time)
        order = time.argsort(kind="stable")
        stream = np.array(reader.numbers, np.int64)[found.stream]
        samples = None if found.samples is None else found.samples[order]
        by_time = Outcome(
            [Accepted(found.position[order], stream[order], time[order], found.value[order], samples)]
        )
        return Decoded.of(by_time.readings(self._streams, self._rows + np.arange(len(frame))), rejected)

    def _number(self, key: tuple[Stream, _Kind]) -> int:
        """A stream in a new unit is kept apart from the earlier ones, which keep their names."""
        if key not in self._numbers:
            stream, (_, unit) = key
            sensor, group = (self._units.get(name, set()) - {unit} for name in _owners(stream))
            self._add(key, in_unit(stream, unit, rename=bool(sensor)) if sensor or group else stream)
        return self._numbers[key]

    def _add(self, key: tuple[Stream, _Kind], named: Stream) -> None:
        self._numbers[key] = len(self._streams)
        self._streams.append(named)
        stream, (_, unit) = key
        for name in _owners(stream) if unit else ():
            self._units.setdefault(name, set()).add(unit)


def _owners(stream: Stream) -> list[tuple[str, str]]:
    return [("sensor", stream.sensor), ("group", stream.group)]


def _with_new_codes(piece: _Piece, codes: dict[int, set[str]]) -> list[int]:
    """A row for each value that a column of quality has not held before."""
    rows: set[int] = set()
    for at, seen in codes.items():
        if len(seen) <= MOST_CODES:
            cells = dict(zip(piece.texts(at, piece.rows), piece.rows, strict=True))
            rows.update(row for cell, row in cells.items() if cell not in seen)
    return sorted(rows)
