"""Compiled helpers for codecs that read a whole batch from one buffer."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from densiflow.formats.codecs.batch import Payloads
from densiflow.formats.fields.columns import Column, Taken, packed
from densiflow.models.arrays import Bytes, Ints
from densiflow.models.jit import jit

_RECENT = 8
"""Frames, tags and the names of fields take few values, and comparing costs less than looking one up."""


def distinct(
    payloads: Payloads, start: Ints, end: Ints, convert: Callable[[bytes], Any] | None = None
) -> Taken:
    """The spans as a column, with each distinct one made into a Python object once."""
    joined, numbers = payloads.joined, defaultdict[bytes, int](count().__next__)
    firsts, which = _repeats(payloads.buffer, np.ascontiguousarray(start), np.ascontiguousarray(end))
    spans = zip(start[firsts].tolist(), end[firsts].tolist(), strict=True)
    codes = packed([numbers[joined[a:b]] for a, b in spans], np.int64)
    return Taken(Column(list(map(convert, numbers) if convert else numbers)), codes[which])


@jit
def _repeats(buffer: Bytes, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The spans that repeat none of the last few new ones, and for each span, which of those it equals."""
    firsts, which, found = np.empty(len(start), np.int64), np.empty(len(start), np.int64), 0
    for i in range(len(start)):
        which[i] = found
        for recent in range(max(found - _RECENT, 0), found):
            other, left = firsts[recent], end[i] - start[i]
            same = left == end[other] - start[other]
            while same and left > 0:
                left -= 1
                same = buffer[start[i] + left] == buffer[start[other] + left]
            if same:
                which[i] = recent
                break
        if which[i] == found:
            firsts[found], found = i, found + 1
    return firsts[:found], which


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


@jit
def varint(buffer: Bytes, at: int, end: int) -> tuple[int, int]:
    """A base-128 number and where it ends. That is beyond `end` if it is cut off or exceeds 64 bits."""
    number = np.int64(0)
    for shift in range(0, 64, 7):
        if at >= end or (shift == 63 and buffer[at] > 1):
            break
        number |= (np.int64(buffer[at]) & 127) << shift
        at += 1
        if buffer[at - 1] < 128:
            return int(number), at
    return 0, end + 1


@jit
def little_endian(buffer: Bytes, at: int, end: int, size: int) -> tuple[int, int]:
    """The bits of `size` bytes and where they end, which is beyond `end` if they are cut off."""
    bits = np.int64(0)
    for byte in range(size if at + size <= end else 0):
        bits |= np.int64(buffer[at + byte]) << (8 * byte)
    return int(bits), at + size
