"""Records that are stored by field name.

An array is stored as its bytes, and beside it stands the *layout* that wrote it: the names, types and places
of its fields. A release with other fields converts what it reads, so a field can be added, removed or moved
with no new format. A new field starts as in a new record.
"""

import ast
import zlib
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.lib.recfunctions import assign_fields_by_name

from densiflow.models.arrays import Records

PREFIX = b"l"
"""In a changelog, this and a layout's `key` give its description."""


def leading(new: Records, size: int) -> Records:
    """The fields in the first `size` bytes of one record."""
    fields = {name: field for name, field in (new.dtype.fields or {}).items() if field[1] < size}
    formats, offsets = ([field[part] for field in fields.values()] for part in range(2))
    dtype: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    return np.frombuffer(new.tobytes()[:size], np.dtype(dtype))


class Layout:
    """Of several kinds of record, each given by a name and one new record."""

    def __init__(self, **kinds: Records) -> None:
        self._new = kinds

    @cached_property
    def description(self) -> bytes:
        """Each type as numpy's own files have it, compressed."""
        kinds = {kind: dtype_to_descr(new.dtype) for kind, new in self._new.items()}
        return zlib.compress(repr(kinds).encode())

    @cached_property
    def key(self) -> bytes:
        return key_of(self.description)

    def stored_type(self, kind: str, description: bytes) -> np.dtype[Any]:
        return self._new[kind].dtype if description == self.description else _types(description)[kind]

    def convert(self, kind: str, data: bytes, description: bytes) -> bytes:
        """Records of the layout that is described, in this one. Raises ValueError if they do not fit."""
        if description == self.description:
            return data
        return self.converted(kind, np.frombuffer(data, self.stored_type(kind, description))).tobytes()

    def converted(self, kind: str, old: Records) -> Records:
        if old.dtype == (dtype := self._new[kind].dtype):
            return old
        new = np.frombuffer(bytearray(self._new[kind].tobytes() * len(old)), dtype)
        assign_fields_by_name(new, old, zero_unassigned=False)
        return new


def key_of(description: bytes) -> bytes:
    return zlib.crc32(description).to_bytes(4)


@lru_cache(maxsize=16)
def _types(description: bytes) -> dict[str, np.dtype[Any]]:
    try:
        kinds = ast.literal_eval(zlib.decompress(description).decode())
        return {kind: descr_to_dtype(descr) for kind, descr in kinds.items()}
    except (zlib.error, SyntaxError, TypeError, AttributeError) as error:
        raise ValueError("the layout is damaged") from error
