"""The files that `replay` writes."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Self

from densiflow.cli.replay.parquet import table_names, write_tables
from densiflow.cli.replay.summary import Summary
from densiflow.errors import DensiflowError
from densiflow.library.results import KINDS
from densiflow.models.encoded import Encoded
from densiflow.models.records import AlertRecord, HistoryRecord, OutputRecord, RejectedRecord, to_json
from densiflow.web.html_report import Report

_NAMES = {kind: name for name, kind in KINDS.items()}


class Results:
    """A file for each output, for the ranking and for the incidents, and the report. They replace earlier
    ones only on a clean exit, by which time the summary must be concluded."""

    def __init__(self, folder: Path, inputs: Sequence[Path], summary: Summary, suffix: str) -> None:
        self._folder, self._inputs, self._summary = folder, inputs, summary
        self._parquet = suffix == "parquet"
        self._files: dict[type, BinaryIO] = {}
        self._report, self._open = Report(), ExitStack()
        names = [*_NAMES.values()]
        if self._parquet:
            names = [table for kind, name in _NAMES.items() for table in table_names(name, kind)]
        written = {(folder / f"{name}.{suffix}").resolve() for name in names}
        if clash := written & {path.resolve() for path in inputs}:
            raise DensiflowError(f"the results would overwrite the input {min(clash)}: choose another --out")

    def __enter__(self) -> Self:
        with self._writing():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._draft = Path(
                self._open.enter_context(TemporaryDirectory(prefix=".partial-", dir=self._folder))
            )
            self._files = {kind: self._open.enter_context(self._lines(kind).open("wb")) for kind in _NAMES}
        return self

    def _lines(self, kind: type) -> Path:
        return self._draft / f"{_NAMES[kind]}.jsonl"

    def add(self, record: OutputRecord) -> None:
        if isinstance(record, RejectedRecord) and not record.file and len(self._inputs) == 1:
            record.file = str(self._inputs[0])
        with self._writing():
            self._files[type(record)].write(to_json(record) + b"\n")
        if isinstance(record, AlertRecord):
            self._report.add_alert(record)
        if isinstance(record, AlertRecord | RejectedRecord):
            self._summary.note_output(record)

    def add_all(self, records: Encoded[Any]) -> None:
        with self._writing():
            self._files[records.kind].write(records.lines)
        self._report.add_all(records)
        self._summary.note_all(records)

    def __exit__(self, failure: object, *_: object) -> None:
        with self._writing(), self._open:
            if failure is None:
                ranking, about = self._summary.ranking, self._summary.about(self._inputs)
                incidents = self._summary.incidents
                for record in (*ranking, *incidents):
                    self._files[type(record)].write(to_json(record) + b"\n")
                for file in self._files.values():
                    file.close()
                with self._lines(HistoryRecord).open("rb") as history:
                    self._report.write(self._draft / "report.html", about, ranking, history, incidents)
                for kind in _NAMES if self._parquet else ():
                    write_tables(self._lines(kind), kind)
                    self._lines(kind).unlink()
                self._publish()

    def _publish(self) -> None:
        """A signal in the middle would leave results of two runs side by side."""
        handlers = {kind: signal.signal(kind, signal.SIG_IGN) for kind in (signal.SIGINT, signal.SIGTERM)}
        try:
            for path in list(self._draft.iterdir()):
                path.replace(self._folder / path.name)
        finally:
            for kind, handler in handlers.items():
                signal.signal(kind, handler)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DensiflowError(f"cannot write to {self._folder}: {error.strerror or error}") from None
