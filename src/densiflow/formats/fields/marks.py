"""The tests that `where`, `unless` and `status` make of a field."""

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from densiflow.formats.fields.columns import MISSING, Column, to_array
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.values import plain_number
from densiflow.models.limits import NAME_CHARS
from densiflow.models.rejections import shown

GOOD_WORDS = re.compile(r"good.*|ok|valid|true", re.I)
BAD_WORDS = re.compile(r"(bad|uncertain|questionable|suspect|invalid|error|fail|stale).*|false", re.I)
NOT_GOOD_FROM = 1 << 30
"""The top two bits of an OPC UA status code are its severity, and 00 is Good (Part 4, StatusCode)."""


@lru_cache(maxsize=64)
def matcher(*patterns: str) -> Memo:
    """Whether a field fits any of the patterns. One that is absent or null fits none."""
    return Memo(partial(_matches, [_spelled(pattern) for pattern in patterns]))


def _matches(patterns: Sequence[str], value: object) -> bool:
    text = _spelled(value)
    return value is not MISSING and value is not None and any(fnmatchcase(text, one) for one in patterns)


def _spelled(value: object) -> str:
    """One spelling for what JSON, data frames and spreadsheets each write their own way."""
    if isinstance(value, bytes):
        value = value[:NAME_CHARS].decode(errors="replace")
    text = value[:NAME_CHARS].strip() if isinstance(value, str) else shown(value).lower()
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0$", r"\1", text)


def is_not_good(status: object) -> bool:
    """Of an OPC UA status in any of its JSON forms, or a word such as Good. To have none is good."""
    if type(status) is dict:
        status = status.get("Code", status.get("Symbol"))
    if status is MISSING or status is None or not (text := _spelled(status)):
        return False
    return not (0 <= status_code(text) < NOT_GOOD_FROM or GOOD_WORDS.fullmatch(text))


def status_code(text: str) -> float:
    """NaN if it is none."""
    return int(text, 16) if re.fullmatch(r"0x[0-9a-fA-F]{1,8}", text) else plain_number(text)


def admitted(where: Mapping[str, list[str]], get: Callable[[str], Column], size: int) -> NDArray[np.bool_]:
    wanted = np.ones(size, np.bool_)
    for path, patterns in where.items():
        wanted &= to_array(matcher(*patterns).over(get(path)), np.bool_)
    return wanted
