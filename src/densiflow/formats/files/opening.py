"""Which reader a file needs."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.formats.files.cells import Delimited, Parquet
from densiflow.formats.files.message_lines import LineContent
from densiflow.formats.files.tables import TableContent
from densiflow.formats.files.text import TextFile

_TABLES = (".csv", ".tsv", ".tab")
_MESSAGES = (".jsonl", ".ndjson", ".json")
_TEXT_FORMATS = ("json", "connect", "influx", "senml", "text")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".ods")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHERS = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".avro", ".feather")


def stem_of(path: Path) -> str:
    """The sensor's name where nothing else gives one."""
    return "stdin" if str(path) == "-" else _unzipped(path).stem


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """The file, or a copy of what a pipe or standard input (`-`) holds."""
    if path.is_dir():
        raise DensiflowError(f"this is a folder. Name its files, as in {path / '*.csv'}")
    if str(path) != "-" and path.is_file():
        yield path
        return
    with (
        tempfile.NamedTemporaryFile() as copy,
        sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe,
    ):
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Path(copy.name)


def open_content(
    path: Path, stored: Path, settings: Settings, now: float
) -> TableContent | LineContent | None:
    """What is in the file named `path`, whose bytes are at `stored`; None if it is blank."""
    source, stem, suffix = settings.source_for_file(path), stem_of(path), _unzipped(path).suffix.lower()
    if suffix in _OTHERS:
        raise DensiflowError(
            f"{suffix} files are not read. Use CSV, JSON Lines, Parquet or a workbook, or gzip."
        )
    with stored.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1" or suffix == ".parquet":
        return TableContent(Parquet(str(stored.absolute())), stem)
    names = [source.sensor, source.group, *source.time.split(","), *source.number_paths().values()]
    # Loggers also give the name .xls to plain text.
    if magic in _WORKBOOK_MAGIC or suffix in _WORKBOOKS:
        from densiflow.formats.files.workbook import Sheet

        sheet = Sheet(stored, source.sheet)
        return TableContent(Delimited(sheet, ",", names), stem) if any(sheet.lines()) else None
    text = TextFile(stored, source.encoding, gzipped=magic.startswith(b"\x1f\x8b"))
    first = next((line.strip() for line in text.lines() if line.strip()), None)
    if first is None:
        return None
    if suffix in _TABLES or not (
        suffix in _MESSAGES or source.format != "json" or first.startswith(("{", "[{"))
    ):
        return TableContent(Delimited(text, source.separator, names), stem)
    if source.format not in _TEXT_FORMATS:
        raise DensiflowError(f"the format {source.format} is binary, and is read from topics only")
    return LineContent(text, settings, source, stem, now)
