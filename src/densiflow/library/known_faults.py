"""A table of known faults, from a file or a frame. Its cells and times are read as those of readings are."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.errors import DensiflowError
from densiflow.formats.fields.streams import undecodable
from densiflow.formats.files.cells import Chunk, Table
from densiflow.formats.files.doubts import Doubt
from densiflow.formats.files.frames import FrameTable
from densiflow.formats.files.opening import open_content, rereadable
from densiflow.formats.files.tables import TableContent
from densiflow.formats.files.time_column import TimeColumn
from densiflow.library.moments import parse_time
from densiflow.models.backtest import Fault
from densiflow.models.rejections import shown

_COLUMNS = "sensor", "from", "to"
_LAYOUT: dict[str, object] = {
    "sources": [], "format": "json", "sensor": "sensor", "time": "from,to", "separator": None, "sheet": None,
}  # fmt: skip
"""In place of the settings that describe the layout of the readings' files."""
_SPELLING = {"time_format", "time_unit", "time_step", "time_start"}


def faults_in_file(path: Path, settings: Settings, source: Source, now: float) -> list[Fault]:
    """`source` is that of the readings. Its encoding applies if the file is not UTF-8."""
    try:
        with rereadable(path) as stored:

            def read(encoding: str) -> list[Fault]:
                layout = settings.model_copy(update=_LAYOUT | {"encoding": encoding})
                content = open_content(path, stored, layout, now)
                if not isinstance(content, TableContent):
                    raise DensiflowError("known faults need a table with the columns sensor, from and to")
                return _faults(content.table, source, now)

            try:
                return read("utf-8")
            except DensiflowError as error:
                if source.encoding == "utf-8" or "--encoding" not in str(error):
                    raise
                return read(source.encoding)
    except DensiflowError as error:
        raise DensiflowError(f"{path}: {error}") from None
    except OSError as error:
        raise DensiflowError(f"{path}: {error.strerror or error}") from None


def faults_in_frame(frame: Any, source: Source, now: float) -> list[Fault]:
    try:
        return _faults(FrameTable(frame, decimal_comma=False), source, now)
    except DensiflowError as error:
        raise DensiflowError(f"truth: {error}") from None


def _faults(table: Table, source: Source, now: float) -> list[Fault]:
    rows = list(_rows(table))
    seconds = _seconds([cell for _, _, *times in rows for cell in times], source, now)
    faults = []
    for row, sensor, start, end in rows:
        for column, cell in zip(_COLUMNS, (sensor, start, end), strict=True):
            if not cell:
                raise DensiflowError(f"row {row}: `{column}` is empty")
            if column != "sensor" and cell not in seconds:
                raise DensiflowError(
                    f"row {row}: `{column}` is {shown(cell)}, not a time such as 2026-03-10 14:30"
                )
        if undecodable(sensor):
            raise DensiflowError(f"row {row}: `sensor` is in another encoding; name that with --encoding")
        if seconds[end] < seconds[start]:
            raise DensiflowError(f"row {row}: the fault ends ({end}) before it starts ({start})")
        faults.append(Fault(sensor, seconds[start], seconds[end]))
    return faults


def _rows(table: Table) -> Iterator[tuple[int, str, str, str]]:
    """The number and the three cells of each."""
    content, source = TableContent(table, ""), Source()
    if missing := [name for name in _COLUMNS if not content.names.matches(name)]:
        found = ", ".join(map(shown, filter(None, table.columns[:12]))) or "no header"
        raise DensiflowError(
            f"known faults need the columns sensor, from and to; `{missing[0]}` is missing (found: {found})"
        )
    for chunk in table.chunks():
        for row, _, problem in chunk.broken:
            raise DensiflowError(f"row {row}: {problem}")
        # Among readings, a line of words under the header gives the units.
        if chunk.rows and any(table.units):
            words = ", ".join(filter(None, table.units))
            raise DensiflowError(f"row {chunk.rows[0] - 1}: there is no time in {shown(words)}")
        sensors, starts, ends = (content.column(chunk, name, source).tolist() for name in _COLUMNS)
        yield from (row for row in zip(chunk.rows, sensors, starts, ends, strict=True) if any(row[1:]))


def _seconds(cells: list[str], source: Source, now: float) -> dict[str, float]:
    """Of the cells that are times: spelled as the readings' are, or as any file's, or as a flag's."""
    plain = Source(timezone=source.timezone, date_order=source.date_order)
    found: dict[str, float] = {}
    for spelling in (plain.model_copy(update={name: getattr(source, name) for name in _SPELLING}), plain):
        if unread := [cell for cell in dict.fromkeys(cells) if cell and cell not in found]:
            items = partial(TableContent(_Times(unread), "").items, spelling)
            try:
                seconds, refusals = TimeColumn(spelling, items, now)(next(items()))
            except Doubt as doubt:  # Other remedies would also change how the readings are read.
                raise Doubt(doubt.cause, (one for one in doubt.remedies if "date_order" in one)) from None
            refused = {at for at, refusal in refusals.items() if refusal.reason != "future"}
            found |= {cell: float(seconds[at]) for at, cell in enumerate(unread) if at not in refused}
    for cell in set(cells) - found.keys():
        with suppress(DensiflowError):
            found[cell] = parse_time(cell, source.timezone)
    return found


class _Times(Table):
    """`from` and `to` as one column, so that a date in either shows the order of day and month in both."""

    def __init__(self, cells: list[str]) -> None:
        self.columns, self._cells = ["time"], cells

    def chunks(self) -> Iterator[Chunk]:
        yield Chunk(range(len(self._cells)), lambda _: self._cells, self._cells)
