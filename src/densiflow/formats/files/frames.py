"""A data frame of pandas or polars as a table."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from densiflow.errors import DensiflowError
from densiflow.formats.fields.series import columns_of, is_float, library_of, texts_of
from densiflow.formats.files.cells import CHUNK_CELLS, Chunk, Table

_FEWEST_ROWS = 2048
"""In a chunk. Taking a slice of a series costs as much as spelling some hundred cells."""


class FrameTable(Table):
    """Cells are spelled as text, like Parquet's, so that a frame and its CSV cannot differ in meaning.

    A row's number is its position, from 0.
    """

    def __init__(self, frame: Any, *, decimal_comma: bool, columns: list[str] | None = None) -> None:
        """`columns` are those of an earlier frame, which this one may have in any order."""
        named = columns_of(frame)
        if not (own := [name for name, _ in named]):
            raise DensiflowError("the frame has no columns")
        if columns and own != columns:
            if sorted(own) != sorted(columns):
                raise DensiflowError(f"the frame has the columns {own}, and the first had {columns}")
            named = [named[own.index(name)] for name in columns]
        self.columns, self._series = columns or own, [series for _, series in named]
        self.rows, self._decimal_comma = range(len(self._series[0])), decimal_comma

    def sample(self, rows: int) -> list[list[str]]:
        return [self.texts(at, range(rows)) for at in range(len(self.columns))]

    def chunks(self) -> Iterator[Chunk]:
        rows, step = self.rows, max(CHUNK_CELLS // len(self.columns), _FEWEST_ROWS)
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
