"""Output records as data frames, with a column for each field."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache, cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import inspect

from densiflow.errors import InputError
from densiflow.models.backtest import Backtest
from densiflow.models.density.distribution import Density
from densiflow.models.encoded import Encoded
from densiflow.models.incidents import IncidentRecord
from densiflow.models.records import OUTPUTS, QUANTILE_LABELS, RankRecord, RejectedRecord
from densiflow.models.similarity.ranking import Ranking

KINDS: dict[str, type] = OUTPUTS | {"ranking": RankRecord, "incidents": IncidentRecord}
"""What a replay gives."""
_PANDAS_TYPES = {inspect.IntType: "int64", inspect.FloatType: "float64"}


class Results:
    """Each output is a frame of the library that gave the readings, made when it is first asked for."""

    def __init__(
        self, records: Iterable[object], windows: list[Encoded[Any]], library: str, notes: list[str]
    ) -> None:
        """`windows` are the whole ones, which are there even if history is off."""
        self.notes = notes
        """What was assumed, such as which column has the time."""
        self.backtest: Backtest | None = None
        """The alerts against the known faults, if `replay` was given a `truth`."""
        self._library, self._windows = library, windows
        self._records: dict[type, list[Any]] = {kind: [] for kind in KINDS.values()}
        """In runs, most of them still encoded."""
        for some in records:
            kind, run = (some.kind, some) if isinstance(some, Encoded) else (type(some), [some])
            self._records[kind].append(run)
        self._records[RejectedRecord].sort(key=lambda run: run[0].row or 0)

    @cached_property
    def density(self) -> Any:
        return self._frame("density")

    @cached_property
    def history(self) -> Any:
        return self._frame("history")

    @cached_property
    def similarity(self) -> Any:
        return self._frame("similarity")

    @cached_property
    def groups(self) -> Any:
        return self._frame("groups")

    @cached_property
    def alerts(self) -> Any:
        return self._frame("alerts")

    @cached_property
    def rejected(self) -> Any:
        return self._frame("rejected")

    @cached_property
    def ranking(self) -> Any:
        ranking = Ranking()
        for windows in self._windows:
            ranking.add_all(windows)
        return self._frame_of(RankRecord, ranking.records())

    @cached_property
    def incidents(self) -> Any:
        return self._frame("incidents")

    def last(self, sensor: str) -> Density:
        """The sensor's density after its last reading."""
        for run in reversed(self._records[OUTPUTS["density"]]):
            if sensor in run.keys:
                return Density.from_record(run[-1 - run.keys[::-1].index(sensor)])
        raise InputError(f"There is no sensor called {sensor!r}.")

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{name}: {sum(map(len, self._records[kind])):,}" for name, kind in OUTPUTS.items()
        )
        return "\n".join([f"<Results with rows of {counts}>", *self.notes])

    def _frame(self, output: str) -> Any:
        return self._frame_of(KINDS[output], list(chain.from_iterable(self._records[KINDS[output]])))

    def _frame_of(self, record_type: type, records: list[Any]) -> Any:
        if records:
            return _new_frame(self._library, record_type, records)
        return copy(_empty_frame(self._library, record_type))


def _new_frame(library: str, record_type: type, records: Sequence[Any] = ()) -> Any:
    columns = [
        (one.name, one.type, list(map(attrgetter(one.name), records))) for one in fields_of(record_type)
    ]
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame({name: _pandas_series(kind, cells) for name, kind, cells in columns})
    import polars as pl

    return pl.DataFrame({name: _polars_series(kind, cells) for name, kind, cells in columns})


_empty_frame = cache(_new_frame)
"""Most feeds of a Monitor bring no alert, and making a frame costs as much as hundreds of readings."""


def fields_of(record_type: type) -> tuple[inspect.Field, ...]:
    layout = inspect.type_info(record_type)
    assert isinstance(layout, inspect.StructType)
    return layout.fields


def present(kind: inspect.Type) -> inspect.Type:
    """The type, less None."""
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def has_free_keys(kind: inspect.Type) -> bool:
    """Whether it is an object of texts whose names the user chooses, as `labels` is."""
    return isinstance(kind, inspect.DictType) and isinstance(kind.value_type, inspect.StrType)


def keys_of(mapping: inspect.DictType) -> list[str]:
    keys = mapping.key_type
    return list(map(str, keys.values if isinstance(keys, inspect.LiteralType) else QUANTILE_LABELS))


def _pandas_series(kind: inspect.Type, cells: list[Any]) -> Any:
    """An optional number has a nullable type, so that a row's `to_dict` gives None, as its JSON does."""
    import pandas as pd

    own = present(kind)
    if isinstance(own, inspect.DateTimeType):
        return pd.Series(cells, dtype="datetime64[us, UTC]")
    if number := _PANDAS_TYPES.get(type(own)):
        return pd.Series(cells, dtype=number if own is kind else number.capitalize())
    if isinstance(own, inspect.StrType | inspect.LiteralType):
        return pd.Series(cells, dtype="string")
    nested = isinstance(own, inspect.ListType) and isinstance(own.item_type, inspect.StructType)
    return pd.Series(msgspec.to_builtins(cells) if nested else cells, dtype=object)


def _polars_series(kind: inspect.Type, cells: list[Any]) -> Any:
    import polars as pl

    if has_free_keys(kind):  # It has no maps. This is how it reads those of Parquet.
        cells = [[{"key": key, "value": value} for key, value in cell.items()] for cell in cells]
    dtype = _polars_type(kind)
    if not dtype.is_nested() or not cells:
        return pl.Series(cells, dtype=dtype)
    # Many times as fast as polars' own walk through Python's lists.
    return pl.Series(list(map(msgspec.json.encode, cells))).cast(str).str.json_decode(dtype)


def _polars_type(kind: inspect.Type) -> Any:
    import polars as pl

    match present(kind):
        case inspect.StructType(fields=fields):
            return pl.Struct({field.name: _polars_type(field.type) for field in fields})
        case mapping if has_free_keys(mapping):
            return pl.List(pl.Struct({"key": pl.String, "value": pl.String}))
        case inspect.DictType(value_type=value) as mapping:
            return pl.Struct(dict.fromkeys(keys_of(mapping), _polars_type(value)))
        case inspect.ListType(item_type=item) | inspect.TupleType(item_types=(item, *_)):
            return pl.List(_polars_type(item))
        case inspect.DateTimeType():
            return pl.Datetime("us", "UTC")
        case other:
            plain = {inspect.IntType: pl.Int64, inspect.FloatType: pl.Float64, inspect.BoolType: pl.Boolean}
            return (plain | {inspect.BytesType: pl.Binary}).get(type(other), pl.String)()
