"""Records as flat Parquet tables, with the types of their fields, however few records there are.

An object of numbers becomes a column for each, and a list of objects becomes a table of its own.
"""

import glob
from collections.abc import Iterator
from pathlib import Path

from msgspec import inspect

from densiflow.errors import DensiflowError
from densiflow.library.results import fields_of, has_free_keys, keys_of, present

_SQL_TYPES = {
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.BoolType: "BOOLEAN",
    inspect.DateTimeType: "TIMESTAMPTZ",
}
_KEY = ("sensor", "group", "time", "window_start", "window_end")
"""What an item of a list takes over from its record."""
_LOCAL = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
_Fields = tuple[inspect.Field, ...]


def table_names(output: str, kind: type) -> list[str]:
    return [name for name, _ in _queries(output, fields_of(kind))]


def write_tables(lines: Path, kind: type) -> None:
    """Beside a file of JSON Lines."""
    import duckdb

    types = ", ".join(f"'{field.name}': '{_sql_type(field.type)}'" for field in fields_of(kind))
    records = f"FROM read_json($lines, format = 'nd', hive_partitioning = false, columns = {{{types}}})"
    try:
        with duckdb.connect(config={**_LOCAL, "temp_directory": ""}) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            for name, query in _queries(lines.stem, fields_of(kind)):
                options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 20_000"
                paths = {"lines": glob.escape(str(lines)), "table": str(lines.with_name(f"{name}.parquet"))}
                database.execute(f"COPY (WITH records AS ({records}) {query}) TO $table ({options})", paths)
    except duckdb.Error as error:
        raise DensiflowError(f"cannot write {lines.stem}.parquet: {str(error).splitlines()[0]}") from None


def _items_of(field: inspect.Field) -> _Fields:
    """The fields of a list's objects. Any other field has none."""
    match field.type:
        case inspect.ListType(item_type=inspect.StructType(fields=fields)):
            return fields
    return ()


def _queries(output: str, fields: _Fields) -> Iterator[tuple[str, str]]:
    yield output, f"SELECT {', '.join(_columns(fields, ''))} FROM records"
    key = [f'"{field.name}"' for field in fields if field.name in _KEY]
    for field in filter(_items_of, fields):
        columns = [*key, "place", *_columns(_items_of(field), "item.", peer='"sensor"' in key)]
        items = f"unnest({field.name}) AS item, unnest(range(len({field.name}))) AS place"
        yield field.name, f"SELECT {', '.join(columns)} FROM (SELECT {', '.join(key)}, {items} FROM records)"


def _columns(fields: _Fields, within: str, *, peer: bool = False) -> Iterator[str]:
    for field in fields:
        value, kind = f'{within}"{field.name}"', present(field.type)
        if isinstance(kind, inspect.DictType) and not has_free_keys(kind):
            for key in keys_of(kind):
                name = f"q{100 * float(key):02.0f}" if field.name == "quantiles" else f"{field.name}_{key}"
                yield f'{value}."{key}" AS {name}'
        elif not _items_of(field):
            value = f"from_base64({value})" if isinstance(kind, inspect.BytesType) else value
            yield f'{value} AS "{"peer" if peer and field.name == "sensor" else field.name}"'


def _sql_type(kind: inspect.Type) -> str:
    match kind := present(kind):
        case inspect.StructType(fields=fields):
            parts = {field.name: field.type for field in fields}
        case mapping if has_free_keys(mapping):
            return "MAP(VARCHAR, VARCHAR)"
        case inspect.DictType(value_type=value):
            parts = dict.fromkeys(keys_of(kind), value)
        case inspect.ListType(item_type=item) | inspect.TupleType(item_types=(item, *_)):
            return f"{_sql_type(item)}[]"
        case _:
            return _SQL_TYPES.get(type(kind), "VARCHAR")
    return "STRUCT({})".format(", ".join(f'"{name}" {_sql_type(part)}' for name, part in parts.items()))
