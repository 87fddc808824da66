"""What a table's timer has decided since the last checkpoint, such as that a sensor is stale.

Each decision is committed to the changelog with its output, repeated by a new owner at the same place in the
log, and deleted by the next checkpoint. A long one takes several records.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

PREFIX = b"\0journal"
_PIECE_BYTES = 500_000

Change = tuple[bytes, bytes | None]
"""A changelog record. None deletes the key."""


class _Piece(msgspec.Struct, array_like=True):
    position: int
    data: bytes
    continued: bool = False


class _Decision(NamedTuple):
    position: int
    data: bytes
    keys: list[bytes]


class Journal:
    def __init__(self, stored: dict[bytes, bytes]) -> None:
        """It takes its own records out of `stored`."""
        self._to_redo, self._done = deque[_Decision](), list[bytes]()
        self._unwritten: list[Change] = []
        self._last, keys, parts = 0, [], []
        for key in sorted(key for key in stored if key.startswith(PREFIX)):
            piece, self._last = msgspec.msgpack.decode(stored.pop(key), type=_Piece), int.from_bytes(key[-8:])
            keys.append(key)
            parts.append(piece.data)
            if not piece.continued:
                self._to_redo.append(_Decision(piece.position, b"".join(parts), keys))
                keys, parts = [], []

    def add(self, position: int, decision: bytes) -> None:
        for start in range(0, len(decision), _PIECE_BYTES):
            stop, self._last = start + _PIECE_BYTES, self._last + 1
            piece = _Piece(position, decision[start:stop], continued=stop < len(decision))
            self._done.append(PREFIX + self._last.to_bytes(8))
            self._unwritten.append((self._done[-1], msgspec.msgpack.encode(piece)))

    def to_redo(self, position: float) -> Iterator[bytes]:
        """The earlier owners' decisions that were made before the record at this offset was applied."""
        while self._to_redo and self._to_redo[0].position <= position:
            decision = self._to_redo.popleft()
            self._done += decision.keys
            yield decision.data

    def changes(self, *, checkpoint: bool) -> list[Change]:
        """The records that are not yet written and, with a checkpoint, the deletion of all that it covers."""
        changes, self._unwritten = self._unwritten, []
        if checkpoint:
            changes, self._done = [(key, None) for key in self._done], []
        return changes
