"""Answers that are kept by name, since names repeat from batch to batch."""

import fnmatch
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from densiflow.formats.fields.columns import MISSING, Column, Constant, Taken
from densiflow.models.limits import NAME_CHARS
from densiflow.models.rejections import Refusal

_REMEMBERED_KEYS = 1 << 21
"""Bounds a memo's memory. It is twice the sensors that a worker holds by default."""
_KEY_CHARS = 4 * NAME_CHARS
_ENTRY_BYTES = 100


class Memo(dict[Any, Any]):
    """A function of one name or a tuple of names, whose answers are kept. A Refusal is given, not raised."""

    all_bytes: ClassVar[int] = 0
    """About what the memos of this process take. Each source has several, and some are shared."""
    _all: ClassVar["WeakValueDictionary[int, Memo]"] = WeakValueDictionary()

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self._bytes, Memo._all[id(self)] = function, 0, self
        self.holds_flags = False
        """Whether it has a key that a dict would take for true or false."""

    def __del__(self) -> None:
        type(self).all_bytes -= self._bytes

    @staticmethod
    def clear_all() -> None:
        for memo in list(Memo._all.values()):
            memo.clear()
        Memo.all_bytes = 0

    def clear(self) -> None:
        super().clear()
        Memo.all_bytes, self._bytes = Memo.all_bytes - self._bytes, 0

    def weigh(self, names: Iterable[object]) -> None:
        """Count the memory of names that it holds, and as much again for what is made of them."""
        size = _ENTRY_BYTES + 2 * sum(map(sys.getsizeof, names))
        Memo.all_bytes, self._bytes = Memo.all_bytes + size, self._bytes + size

    def __missing__(self, key: Any) -> Any:
        answer = self.call(key)
        parts = key if type(key) is tuple else (key,)
        if all(map(_is_name, parts)) and not isinstance(answer, Refusal):
            if len(self) >= _REMEMBERED_KEYS:
                self.clear()
            self[key] = answer
            self.weigh(parts)
            self.holds_flags |= 0 in parts or 1 in parts
        return answer

    def call(self, key: Any) -> Any:
        try:
            return self.function(key)
        except Refusal as refusal:
            return refusal.detached()

    def over(self, *columns: Column) -> Column:
        """The answer for each entry of a column, or for each tuple of several."""
        if isinstance(first := columns[0], Taken):
            if len(columns) == 1:
                return self.over(first.base).take(first.at)
            bases = [one.base for one in columns if isinstance(one, Taken) and one.at is first.at]
            if len(bases) == len(columns) and len(set(map(len, bases))) == 1:
                return self.over(*bases).take(first.at)
        lists = [column.tolist() for column in columns]
        if len(lists) == 1 and _is_one_text(texts := lists[0]):
            return Constant(self[texts[0]], len(texts))
        with suppress(TypeError):  # An object or a list is no key.
            answers = list(map(self.__getitem__, lists[0] if len(lists) == 1 else zip(*lists, strict=True)))
            if not (self.holds_flags and any(bool in set(map(type, values)) for values in lists)):
                return Column(answers)
        return Column(list(map(self._answer, *lists)))

    def _answer(self, *parts: object) -> Any:
        key = parts[0] if len(parts) == 1 else parts
        return self[key] if {bool, dict, list}.isdisjoint(map(type, parts)) else self.call(key)


def _is_one_text(values: list[Any]) -> bool:
    """Comparing texts costs less than hashing them."""
    if len(values) < 2 or type(values[0]) is not str or values[0] != values[1] or values[0] != values[-1]:
        return False
    return values.count(values[0]) == len(values)


def _is_name(value: Any) -> bool:
    if type(value) in (str, bytes):
        return len(value) <= _KEY_CHARS
    return value is None or value is MISSING or (type(value) in (int, float) and abs(value) < 1e100)


def name_test(pattern: str) -> Callable[[Any], Any]:
    """Whether a field's name fits a pattern with wildcards."""
    return Memo(partial(_fits, re.compile(fnmatch.translate(pattern)))).__getitem__


def _fits(pattern: re.Pattern[str], name: object) -> bool:
    return type(name) is str and bool(pattern.match(name))
