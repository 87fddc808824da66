"""Paths into a payload, and to the record's key, headers and topic.

tags.probe      a field of a field; a list's items are numbered from 0; `.` is the item itself
DS18B20-*       every field that matches (in `each`, and as the last field of a value)
a|b             the first of these that is there
{site}/{id}     text with paths in it
@key  @key.id  @topic  @header.NAME  @record_time  @name (the field that `each` matched last)
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from densiflow.formats.fields.columns import MISSING, Column, Constant, opened, packed
from densiflow.formats.fields.memo import Memo, name_test
from densiflow.formats.fields.streams import to_name
from densiflow.models.arrays import Ints
from densiflow.models.limits import NESTING

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_FEW_NUMBERS = 4
"""A list of up to so many numbers may hold a value for each quantity, as collectd's do."""


class Message(Protocol):
    """A Kafka record. `timestamp` is in milliseconds."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int | None: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]] | None: ...


class Record(msgspec.Struct, gc=False):
    """A Message that holds its own fields."""

    value: bytes | None
    key: bytes | None = None
    offset: int = 0
    timestamp: int | None = None
    headers: Sequence[tuple[str, bytes | None]] | None = None


class Scope(NamedTuple):
    nodes: Column
    holds_items: bool = False
    """Whether a wildcard went through its fields, which then say nothing of each other."""


@dataclass
class Places:
    """The items that hold readings, with what encloses them."""

    position: Ints
    """Of each item's message in its batch."""
    scopes: list[Scope]
    """Innermost first."""
    name: Column
    """Of the field that `each` matched last. It is absent if the documents are themselves the items."""

    def get(self, path: str, record: Callable[[str], Column], *, outward: bool = True) -> Column:
        """`record` gives a part of every message, such as @key. `outward` looks in enclosing scopes too."""
        if len(self.scopes) == 1 and path.isidentifier():
            return self.scopes[0].nodes.child(path)
        if "{" in path and PLACEHOLDER.search(path):
            parts = [self.get(part, record) for part in PLACEHOLDER.findall(path)]
            return _template(path).over(*parts)
        if "|" in path:
            options = (self.get(part.strip(), record, outward=outward) for part in path.split("|"))
            return first_present(options, blank=True)
        if path == "@name":
            return self.name
        if is_record_path(path):
            return record(path).take(self.position)
        fields = [] if path == "." else path.split(".")
        if not outward or len(self.scopes) == 1:
            return follow(self.scopes[0].nodes, fields)
        return first_present(follow(scope.nodes, fields) for scope in self.scopes)

    def inside(self, owner: Ints, nodes: Column, name: Column | None, *, wildcard: bool) -> "Places":
        """One level down. Without a `name`, `nodes` are the items of lists, and take those lists' place."""
        outer = [Scope(scope.nodes.take(owner), scope.holds_items) for scope in self.scopes]
        if name is None:
            return Places(self.position[owner], [Scope(nodes), *outer[1:]], self.name.take(owner))
        name = first_present(iter([name, self.name.take(owner)]))
        return Places(self.position[owner], [Scope(nodes), Scope(outer[0].nodes, wildcard), *outer[1:]], name)


def is_record_path(path: str) -> bool:
    return path in ("@key", "@topic", "@record_time", "@name") or path.startswith(("@key.", "@header."))


def plain_paths(path: str) -> list[str]:
    """The paths into the payload that a path with alternatives or text in it is made of."""
    options = (part.strip() for whole in PLACEHOLDER.findall(path) or [path] for part in whole.split("|"))
    return [option for option in options if not is_record_path(option)]


def follow(nodes: Column, fields: Sequence[str]) -> Column:
    """What lies at `fields`. A field's own name may hold dots, as in `fields.PM2.5`."""
    if not fields or nodes.absent:
        return nodes
    if len(fields) == 1:
        return nodes.child(fields[0])
    cuts = range(1, len(fields) + 1)
    return first_present(follow(nodes.child(".".join(fields[:cut])), fields[cut:]) for cut in cuts)


def first_present(options: Iterator[Column], *, blank: bool = False) -> Column:
    """Row by row, the first option that is not MISSING nor, with `blank`, null or empty text."""
    found = next(options)
    while found.absent and (following := next(options, None)) is not None:
        found = following
    while not found.absent and (gaps := found.gaps(blank)) and (other := next(options, None)) is not None:
        if not other.absent:
            values, others = list(found.tolist()), other.tolist()
            for at in gaps:
                values[at] = values[at] if others[at] is MISSING else others[at]
            found = Column(values)
    if blank and not found.absent and any(found[at] == "" for at in gaps):
        return Column([None if value == "" else value for value in found.tolist()])
    return found


@lru_cache(maxsize=64)
def _template(path: str) -> Memo:
    return Memo(partial(_fill, path))


def _fill(path: str, parts: Any) -> Any:
    names = [to_name(part, f"part of {path}") for part in (parts if type(parts) is tuple else [parts])]
    rest = iter(names)
    return PLACEHOLDER.sub(lambda _: next(rest), path) if all(names) else MISSING


def places(position: Ints, documents: Column, each: str | None, *, rows: bool = False) -> list[Places]:
    """What `each` leads to; and where that is nothing, the document or its items.

    With `rows`, a list of scalars inside a list is one item, such as [time, value].
    """
    whole = Places(position, [Scope(documents)], Constant(MISSING, len(position)))
    if not each:
        return [_through_lists(whole, once=True)]
    found = Places(np.arange(len(position)), whole.scopes, whole.name)
    for field in each.split("."):
        found = _step(found if field == "*" else _through_lists(found), field)
    found = _through_lists(found, rows=rows)
    barren = np.ones(len(position), np.bool_)
    barren[found.position] = False
    found.position = position[found.position]
    if not barren.all():
        rest = np.flatnonzero(barren)
        whole = whole.inside(rest, documents.take(rest), None, wildcard=False)
    return [some for some in (found, _through_lists(whole, once=True)) if len(some.position)]


def _through_lists(found: Places, *, once: bool = False, rows: bool = False) -> Places:
    nodes = found.scopes[0].nodes
    if not nodes.may_hold_lists():
        return found
    values = nodes.tolist()
    for _ in range(NESTING):
        if list not in set(map(type, values)):
            break
        lists = [value if type(value) is list else [value] for value in values]
        values = list(chain.from_iterable(lists))
        owner = np.arange(len(lists)).repeat(packed(list(map(len, lists)), np.int64))
        found = found.inside(owner, Column(values), None, wildcard=False)
        if once or (values and hasattr(values[0], "getters")):  # Structs have no lists among them.
            break
        if rows and not any(type(v) is list and v and type(v[0]) in (list, dict) for v in values):
            break
    return found


def _step(found: Places, field: str) -> Places:
    """Into the fields of that name or pattern. A lone `*` also goes into the items of a list."""
    nodes = found.scopes[0].nodes
    if "*" not in field:
        children = nodes.child(field)
        values = [] if children.absent else children.tolist()
        owner = packed([at for at, value in enumerate(values) if value is not MISSING], np.int64)
        present = Column([opened(v) if type(v) is str else v for v in values if v is not MISSING])
        return found.inside(owner, present, Constant(field, len(owner)), wildcard=False)
    fits, owners = name_test(field), []
    names: list[Any] = []
    values = []
    for at, node in enumerate(nodes.tolist()):
        if type(node) is dict:
            keys = node if field == "*" else list(filter(fits, node))
            names += keys
            values += map(node.__getitem__, keys)
            owners += [at] * len(keys)
        elif type(node) is list:
            names += [MISSING] * len(node)
            values += node
            owners += [at] * len(node)
    return found.inside(packed(owners, np.int64), Column(values), Column(names), wildcard=True)


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of each scalar that plain paths reach, and of each list that is not a few numbers.

    Of the samples in `value`, it gives the first.
    """
    node = opened(node)
    if type(node) is list and prefix not in ("", "value.") and len(node) <= _FEW_NUMBERS:
        node = {str(at): item for at, item in enumerate(node) if type(item) in (int, float)} or node
    if type(node) is dict:
        for key, child in node.items() if prefix.count(".") < NESTING else ():
            if re.fullmatch(r"[^|*{}=]+", key) and key.isprintable():
                yield from leaves(child, f"{prefix}{key}.")
    elif prefix:
        yield prefix[:-1], node[0] if prefix == "value." and type(node) is list and node else node
