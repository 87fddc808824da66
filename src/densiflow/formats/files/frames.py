"""A data frame of pandas or polars as readings, by the rules for a table in a file."""

import os
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from densiflow.config.unused_tables import notes_of_unused
from densiflow.errors import DensiflowError
from densiflow.formats.fields.series import columns_of, is_float, library_of, texts_of
from densiflow.formats.files.cells import CHUNK_CELLS, Chunk, Table
from densiflow.formats.files.recording import Recording
from densiflow.formats.files.tables import TableContent

_FEWEST_ROWS = 2048
"""In a chunk. Taking a slice of a series costs as much as spelling some hundred cells."""


class FrameTable(Table):
    """Cells are spelled as text, like Parquet's, so that a frame and its CSV cannot differ in meaning.

    A row's number is its position, from 0.
    """

    def __init__(self, frame: Any, *, decimal_comma: bool) -> None:
        named = columns_of(frame)
        if not named:
            raise DensiflowError("the frame has no columns")
        self.columns, self._series = [name for name, _ in named], [series for _, series in named]
        self._decimal_comma = decimal_comma

    def sample(self, rows: int) -> list[list[str]]:
        return [self.texts(at, range(rows)) for at in range(len(self.columns))]

    def chunks(self) -> Iterator[Chunk]:
        rows, step = range(len(self._series[0])), max(CHUNK_CELLS // len(self.columns), _FEWEST_ROWS)
        for start in rows[::step]:
            lines = _Rows(self, some := rows[start : start + step])
            yield Chunk(some, lines.column, lines)

    def texts(self, position: int, rows: range) -> list[str]:
        series = self._series[position]
        texts = texts_of((series.iloc if library_of(series) == "pandas" else series)[rows.start : rows.stop])
        return (
            [text.replace(".", ",") for text in texts] if self._decimal_comma and is_float(series) else texts
        )


class _Rows(Sequence[str]):
    """Some rows, each as a line of text. A column is spelled only if it is read."""

    def __init__(self, table: FrameTable, rows: range) -> None:
        self.column = cache(partial(table.texts, rows=rows))
        self._count, self._width = len(rows), len(table.columns)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: Any) -> Any:
        return ",".join(self.column(position)[at] for position in range(self._width))


class FrameRecording(Recording):
    def load_frame(self, frame: Any) -> None:
        """Where no column names the sensor, a series is called by its name, and a frame `frame`."""
        name = "frame" if hasattr(type(frame), "columns") or frame.name in (None, "") else str(frame.name)
        path, nowhere = Path("frame"), Path(os.devnull)
        source = self._settings.source_for_file(path)
        content = TableContent(FrameTable(frame, decimal_comma=source.decimal == "comma"), name)
        self.notes = self._add_file(content, path, 0)
        self._reject_wild([path], [nowhere])
        self.notes += self._part_units() + notes_of_unused(self._settings, self._used_tables)
