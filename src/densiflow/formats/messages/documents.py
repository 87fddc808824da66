"""Batches of payloads, from a topic or from a file's lines, as items for the mapping."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.formats.codecs.batch import Codec, MessageBatch, Parsed
from densiflow.formats.codecs.json_and_numbers import Projection, parse_json
from densiflow.formats.fields import published
from densiflow.formats.fields.columns import MISSING, Column, Constant
from densiflow.formats.fields.memo import Memo, name_test
from densiflow.formats.fields.paths import Message, Places, follow, places, plain_paths
from densiflow.formats.fields.values import Screen
from densiflow.formats.messages.mapping import Items, Mapping, Outcome, Times, Values, name_paths
from densiflow.models.limits import MESSAGE_BYTES, ORIGINAL_BYTES
from densiflow.models.records import RejectedRecord
from densiflow.models.rejections import Refusal


def projection(settings: Settings, source: Source, also: Collection[str] = ()) -> Projection:
    """The fields that the source's paths can reach. Those of `also` are needed as they are written."""
    layers = [source, *settings.quantities.values(), *settings.groups.values()]
    named = [*_role_paths(source), *source.number_paths().values(), *also]
    named += [published.FIELD] * source.is_default_form
    paths = _plain(named + [path for layer in layers for path in layer.unless])
    return Projection(paths, source.each, [source.time] if paths.count(source.time) == 1 else [])


def _role_paths(source: Source) -> list[str | None]:
    return [*name_paths(source), source.time, *source.status, *source.where, *source.tag_paths()]


def _plain(paths: list[str | None]) -> list[str]:
    return [part for path in paths if path for part in plain_paths(path)]


def with_originals(out: Outcome, messages: Sequence[Message]) -> list[tuple[int, RejectedRecord]]:
    """The rejections. A message's first one repeats it; the others share one more such allowance."""
    for position, pairs in groupby(out.rejected, lambda pair: pair[0]):
        records = [record for _, record in pairs]
        original = (messages[position].value or b"")[:ORIGINAL_BYTES]
        share = original[: ORIGINAL_BYTES // len(records)]
        for record in records:
            record.original = original if record is records[0] else share
    return out.rejected


class Documents:
    """Reads the batches of one source."""

    def __init__(
        self, source: Source, codec: Codec, convert: Callable[[Column], Column] | None = None
    ) -> None:
        """`convert` reads the values that a file spells in its own way."""
        self.source, self._codec, self.convert = source, codec, convert
        self.number_paths = source.number_paths()
        self._rows = any(path.isdecimal() for path in source.number_paths().values())
        self._taken = set(_plain([*_role_paths(source), *source.unless]))
        self.is_state = Screen.of(source).is_state
        self._parsed_key = Memo(lambda key: parse_json(key) if key and isinstance(key, bytes) else key)
        self._wanted: dict[str, Memo] = {}

    def read(self, batch: MessageBatch, mapping: Mapping, times: Callable[[Items], Times]) -> Outcome:
        """Each message gives at least one reading, rejection or empty. Raises only TemporaryError."""
        parsed, out = self._parse(batch), Outcome()
        seen = np.zeros(len(batch.messages), np.bool_)
        for position, refusal in self._not_left_out(batch, parsed.refused, mapping):
            seen[position] = True
            out.refuse(position, refusal)
        for items in self._items(batch, parsed):
            seen[items.position] = True
            mapping.read(items, times, out)
        if parsed.empty:
            seen[parsed.empty] = True
        out.empty += len(parsed.empty) + len(seen) - int(np.count_nonzero(seen))
        out.rejected.sort(key=itemgetter(0))
        return out

    def items(self, batch: MessageBatch) -> Iterator[Items]:
        return self._items(batch, self._parse(batch))

    def _parse(self, batch: MessageBatch) -> Parsed:
        parsed = self._codec.parse(batch)
        if parsed.whole:
            return parsed
        read = np.zeros(len(batch.messages), np.bool_)
        for position, _ in parsed.parts:
            read[position] = True
        payloads, messages, unread = batch.payloads, batch.messages, (~read).nonzero()[0].tolist()
        if sizes := {at: len(messages[at].value or b"") for at in unread if not payloads[at]}:
            parsed.refused = [pair for pair in parsed.refused if pair[0] not in sizes]
            for at, size in sizes.items():
                if size:
                    detail = f"the message has {size} bytes; the limit is {MESSAGE_BYTES}"
                    parsed.refused.append((at, Refusal("too_large", detail)))
            parsed.add([at for at, size in sizes.items() if not size], None)
        return parsed

    def _items(self, batch: MessageBatch, parsed: Parsed) -> Iterator[Items]:
        record = Memo(partial(self._record, batch)).__getitem__
        for position, documents in parsed.parts:
            for found in places(position, documents, self.source.each, rows=self._rows):
                if len(found.position):
                    yield _Items(self, found, record)

    def _not_left_out(
        self, batch: MessageBatch, refused: list[tuple[int, Refusal]], mapping: Mapping
    ) -> list[tuple[int, Refusal]]:
        """`sensor_pattern` may exclude an unreadable message by its key, header or topic alone."""
        if not (refused and self.source.sensor_pattern):
            return refused
        position = np.array([position for position, _ in refused])
        (found,) = places(position, Constant(None, len(position)), None)
        sensors = mapping.names(_Items(self, found, partial(self._record, batch)))[0].tolist()
        return [
            pair for pair, sensor in zip(refused, sensors, strict=True) if not mapping.is_left_out(sensor)
        ]

    def _record(self, batch: MessageBatch, path: str) -> Column:
        place, _, rest = path.partition(".")
        if place == "@header":
            return Column([v.decode(errors="surrogateescape") if v else MISSING for v in batch.header(rest)])
        if place != "@key":
            return Constant(batch.topic if place == "@topic" else None, len(batch.messages))
        if not rest:
            return self._codec.keys(batch)
        found = follow(keys := self._parsed_key.over(self._codec.keys(batch)), rest.split("."))
        if Refusal in set(map(type, keys.tolist())):
            pairs = zip(keys.tolist(), found.tolist(), strict=True)
            return Column([key if type(key) is Refusal else value for key, value in pairs])
        return found

    def wanted(self, path: str) -> Callable[[str], object]:
        """Which fields a value's path with a wildcard stands for: not those that have another use."""
        if path not in self._wanted:
            pattern = path.rpartition(".")[2]
            fits, parent = name_test(pattern), path.removesuffix(pattern)
            self._wanted[path] = Memo(lambda name: fits(name) and parent + name not in self._taken)
        return self._wanted[path].__getitem__


class _Items:
    width = 1

    def __init__(self, documents: Documents, found: Places, record: Callable[[str], Column]) -> None:
        self._documents, self._found, self._record = documents, found, record
        self.position, self.optional = found.position, not found.name.absent

    def get(self, path: str) -> Column:
        return self._found.get(path, self._record)

    def statuses(self, path: str) -> list[Column]:
        """A status applies to all that it encloses, so one further out is not hidden by one further in."""
        scopes = [scope for scope in self._found.scopes if not scope.holds_items]
        return [Places(self.position, [one], self._found.name).get(path, self._record) for one in scopes]

    def values(self) -> list[Values]:
        found = []
        for name, path in self._documents.number_paths.items():
            parent, _, last = path.rpartition(".")
            column = self._found.get((parent or ".") if "*" in last else path, self._record, outward=False)
            if "*" in last:
                item, names, values = column.numeric_fields(
                    self._documents.wanted(path), self._documents.is_state
                )
                found.append(Values(names, values, item))
            else:
                convert = self._documents.convert
                found.append(Values(Constant(name, len(column)), convert(column) if convert else column))
        return found
