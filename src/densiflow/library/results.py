"""Output records as data frames, with a column for each field."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import inspect

from densiflow.errors import InputError
from densiflow.models.density.distribution import Density
from densiflow.models.encoded import Encoded
from densiflow.models.records import OUTPUTS, QUANTILE_LABELS, RankRecord
from densiflow.models.similarity.ranking import Ranking

_PANDAS_TYPES = {inspect.IntType: "int64", inspect.FloatType: "float64"}


class Results:
    """Each output is a frame of the library that gave the readings, made when it is first asked for."""

    def __init__(self, records: Iterable[object], library: str, notes: list[str], ranking: Ranking) -> None:
        self.notes = notes
        """What was assumed, such as which column has the time."""
        self._library, self._ranking = library, ranking
        self._records: dict[type, list[Any]] = {kind: [] for kind in OUTPUTS.values()}
        """In runs, most of them still encoded."""
        for some in records:
            kind, run = (some.kind, some) if isinstance(some, Encoded) else (type(some), [some])
            self._records[kind].append(run)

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
        return self._frame_of(RankRecord, self._ranking.records())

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
        return self._frame_of(OUTPUTS[output], list(chain.from_iterable(self._records[OUTPUTS[output]])))

    def _frame_of(self, record_type: type, records: list[Any]) -> Any:
        layout = inspect.type_info(record_type)
        assert isinstance(layout, inspect.StructType)
        columns = [(one.name, one.type, list(map(attrgetter(one.name), records))) for one in layout.fields]
        if self._library == "pandas":
            import pandas as pd

            return pd.DataFrame({name: _pandas_series(kind, cells) for name, kind, cells in columns})
        import polars as pl

        return pl.DataFrame({name: _polars_series(kind, cells) for name, kind, cells in columns})


def _present(kind: inspect.Type) -> inspect.Type:
    """The type, less None."""
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def _pandas_series(kind: inspect.Type, cells: list[Any]) -> Any:
    """An optional number has a nullable type, so that a row's `to_dict` gives None, as its JSON does."""
    import pandas as pd

    present = _present(kind)
    if isinstance(present, inspect.DateTimeType):
        return pd.Series(cells, dtype="datetime64[us, UTC]")
    if number := _PANDAS_TYPES.get(type(present)):
        return pd.Series(cells, dtype=number if present is kind else number.capitalize())
    if isinstance(present, inspect.StrType | inspect.LiteralType):
        return pd.Series(cells, dtype="string")
    nested = isinstance(present, inspect.ListType) and isinstance(present.item_type, inspect.StructType)
    return pd.Series(msgspec.to_builtins(cells) if nested else cells, dtype=object)


def _polars_series(kind: inspect.Type, cells: list[Any]) -> Any:
    import polars as pl

    dtype = _polars_type(kind)
    if not dtype.is_nested() or not cells:
        return pl.Series(cells, dtype=dtype)
    # Many times as fast as polars' own walk through Python's lists.
    return pl.Series(list(map(msgspec.json.encode, cells))).cast(str).str.json_decode(dtype)


def _polars_type(kind: inspect.Type) -> Any:
    import polars as pl

    match _present(kind):
        case inspect.StructType(fields=fields):
            return pl.Struct({field.name: _polars_type(field.type) for field in fields})
        case inspect.DictType(key_type=keys, value_type=value):
            names = keys.values if isinstance(keys, inspect.LiteralType) else QUANTILE_LABELS
            return pl.Struct(dict.fromkeys(map(str, names), _polars_type(value)))
        case inspect.ListType(item_type=item) | inspect.TupleType(item_types=(item, *_)):
            return pl.List(_polars_type(item))
        case inspect.DateTimeType():
            return pl.Datetime("us", "UTC")
        case other:
            plain = {inspect.IntType: pl.Int64, inspect.FloatType: pl.Float64, inspect.BoolType: pl.Boolean}
            return (plain | {inspect.BytesType: pl.Binary}).get(type(other), pl.String)()
