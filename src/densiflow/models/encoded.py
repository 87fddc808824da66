"""Many records of one kind, which are JSON from the start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np

from densiflow.models.arrays import Floats, Ints
from densiflow.models.json_columns import Column, json_rows
from densiflow.models.records import SCHEMA, DensityRecord, GroupRecord, SimilarityRecord

R = TypeVar("R", DensityRecord, SimilarityRecord, GroupRecord)

TIME, COUNT, BELOW, ABOVE, QUANTILES = range(5)
"""The `gauges` of a density, the last being the first of several. A stale one's time is NaN, and so is the
share past a limit that is not set. A similarity record has the distance of its nearest peer, its gap
and its ratio. A group has its sensors, clusters and odd ones, and then its quantiles, which are NaN if all
are stale."""


@dataclass(frozen=True, eq=False)
class Encoded(Generic[R]):
    """Indexing and iterating decode records."""

    kind: type[R]
    keys: list[str]
    """What each is about: a sensor, or a group."""
    groups: list[str]
    gauges: Floats
    texts: list[bytes]

    @classmethod
    def of(
        cls, kind: type[R], keys: list[str], groups: list[str], gauges: Floats, /, **fields: Column
    ) -> Self:
        """From a column for each other field of the kind."""
        if unknown := fields.keys() - kind.__struct_fields__:
            raise TypeError(f"{kind.__name__} has no field {min(unknown)}")
        fields |= {"schema": np.full(len(keys), SCHEMA), "sensor": keys, "group": groups}
        in_order = {name: fields[name] for name in kind.__struct_fields__}
        return cls(kind, keys, groups, gauges, json_rows(in_order))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: int) -> R:
        return decoded(self.kind, self.texts[row])

    def __iter__(self) -> Iterator[R]:
        return map(_decoder(self.kind).decode, self.texts)

    @property
    def lines(self) -> bytes:
        return b"\n".join([*self.texts, b""])

    def part(self, start: int, stop: int) -> Self:
        own = slice(start, stop)
        return type(self)(self.kind, self.keys[own], self.groups[own], self.gauges[own], self.texts[own])

    def select(self, chosen: Sequence[bool]) -> Self:
        return type(self)(
            self.kind,
            list(compress(self.keys, chosen)),
            list(compress(self.groups, chosen)),
            self.gauges[np.array(chosen, bool)],
            list(compress(self.texts, chosen)),
        )


def decoded(kind: type[R], text: bytes) -> R:
    record: R = _decoder(kind).decode(text)
    return record


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def time_column(seconds: Floats) -> list[str | None]:
    """NaN is none. Peers share their bounds, and often their times, so each is spelled once."""
    distinct, which = np.unique(seconds, return_inverse=True)
    known = distinct[~np.isnan(distinct)]
    part, whole = np.modf(known)  # Rounded as `utc` does.
    micro: Ints = whole.astype(np.int64) * 1_000_000 + np.rint(part * 1e6).astype(np.int64)
    texts = [*np.datetime_as_string(micro.view("M8[us]"), "ms", "UTC").tolist(), None]
    return list(map(texts.__getitem__, which.tolist()))
