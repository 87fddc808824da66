"""Files with one message a line: JSON Lines, and the other text formats of topics."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice, repeat

from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.errors import DensiflowError
from densiflow.formats.codecs.batch import MessageBatch
from densiflow.formats.codecs.births import Births
from densiflow.formats.codecs.json_and_numbers import parse_json
from densiflow.formats.codecs.parsers import codec_for
from densiflow.formats.fields.columns import Column
from densiflow.formats.fields.paths import Message, Record
from densiflow.formats.files.column_names import SAMPLE_ROWS, fields_of
from densiflow.formats.files.column_roles import Roles
from densiflow.formats.files.numbers import MARKS, number
from densiflow.formats.files.text import TextFile, as_bytes
from densiflow.formats.messages.documents import Documents, projection, with_originals
from densiflow.formats.messages.mapping import Items, Mapping, Outcome, Times
from densiflow.models.arrays import Ints
from densiflow.models.limits import MESSAGE_BYTES
from densiflow.models.readings import Origin
from densiflow.models.rejections import Refusal

DEFAULT_GROUP = "all"
_BATCH_LINES = 8192
_BATCH_BYTES = 4 << 20


class LineContent:
    """A line means what the same bytes mean on a topic. The file's name stands in for the key."""

    def __init__(self, file: TextFile, settings: Settings, source: Source, stem: str, now: float) -> None:
        self.notes: list[str] = []
        self.remarks: list[str] = []
        self.units: list[str] = []
        self._file, self._settings, self._now = file, settings, now
        self._key: bytes | None = as_bytes(stem)
        self._whole: str | None = None
        first = next(self._lines())[1]
        if b"\0" in first:
            raise DensiflowError(file.encoding_advice)
        if source.format in ("json", "connect", "senml") and _parsed(first) is None:
            self._whole = self._one_document(first.strip())
        lines = self._telling_lines() if source.format == "json" else []
        self.names = fields_of(list(map(_parsed, lines)), source.each)
        if source.sensor == "sensor" and "sensor" in self.names.names:
            self._key = None  # A line without the name that the others have is nobody's.

    def _telling_lines(self) -> list[bytes]:
        """The first lines, and one for each other number of fields: a quality may be written only if bad."""
        first = [line for _, line in islice(self._lines(), SAMPLE_ROWS)]
        by_fields = {line.count('":'): line for line in self._texts()}
        known = {line.count(b'":') for line in first}
        return first + [as_bytes(line) for n, line in by_fields.items() if n not in known][:SAMPLE_ROWS]

    def _one_document(self, first: bytes) -> str | None:
        """The file as one line, if it is one message spread over several."""
        whole = ""
        for line in self._file.lines():
            whole += line
            if len(whole) > MESSAGE_BYTES:
                array = first.startswith(b"[") and (len(first) > MESSAGE_BYTES or first.endswith(b","))
                if array or first in (b"[", b"{"):
                    raise DensiflowError(
                        "this is one large JSON document, not JSON Lines. `jq -c '.[]'` converts an array."
                    )
                return None
        return None if _parsed(as_bytes(whole)) is None else whole.replace("\n", " ")

    def _texts(self) -> Iterator[str]:
        return iter([self._whole]) if self._whole else self._file.lines()

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        return ((row, as_bytes(line)) for row, line in enumerate(self._texts(), 1) if not line.isspace())

    def _batches(self) -> Iterator[MessageBatch]:
        source, size, row = self._texts(), SAMPLE_ROWS, 1
        while lines := list(islice(source, size)):
            data = as_bytes("".join(lines))
            records = list(map(Record, data.split(b"\n"), repeat(self._key), count(row)))
            if any(map(str.isspace, lines)):
                records = [record for record, line in zip(records, lines, strict=True) if not line.isspace()]
            if records:
                yield MessageBatch(Origin(DEFAULT_GROUP), records, self._now)
            row += len(lines)
            size = min(_BATCH_LINES, 1 + _BATCH_BYTES * len(lines) // (1 + len(data)))

    def sample(self) -> Sequence[Message]:
        return next(self._batches()).messages

    def _documents(self, source: Source, also: Collection[str] = ()) -> Documents:
        json = projection(self._settings, source, [*also, source.time])
        convert = partial(_quoted_numbers, mark) if (mark := MARKS[source.decimal]) else None
        return Documents(source, codec_for(source.format, json, None, Births()), convert)

    def items(self, source: Source, also: Collection[str] = ()) -> Iterator[Items]:
        documents = self._documents(source, also)
        return (items for batch in self._batches() for items in documents.items(batch))

    def outcomes(
        self, roles: Roles, mapping: Mapping, times: Callable[[Items], Times]
    ) -> Iterator[tuple[Outcome, Ints]]:
        documents = self._documents(roles.source)
        for batch in self._batches():
            out = documents.read(batch, mapping, times)
            for position, record in with_originals(out, batch.messages):
                record.row = batch.messages[position].offset
            yield out, batch.offsets()

    def originals(self, rows: Collection[int]) -> dict[int, bytes]:
        return {row: line for row, line in self._lines() if row in rows}


def _quoted_numbers(decimal: str, column: Column) -> Column:
    pairs = ((one, number(one, decimal) if type(one) is str else None) for one in column.tolist())
    return Column([one if found is None else found for one, found in pairs])


def _parsed(data: bytes) -> object:
    with suppress(Refusal):
        return parse_json(data) if len(data) <= MESSAGE_BYTES else None
    return None
