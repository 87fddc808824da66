"""Lines of a text file."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from densiflow.errors import DensiflowError

_BLOCK_CHARS = 1 << 16
_LINE_CHARS = 1 << 26
"""The longest line that is held in memory."""


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    gzipped: bool

    def lines(self) -> Iterator[str]:
        """Bytes that are not of the encoding stay as surrogates, and cost their own row at most."""
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        opener = gzip.open if self.gzipped else open
        try:
            with opener(self.path, "rt", encoding=self.encoding, errors="surrogateescape") as text:
                block = text.read(_BLOCK_CHARS).removeprefix("\ufeff")
                while block:
                    if len(rest := text.readline(_LINE_CHARS)) == _LINE_CHARS:
                        raise DensiflowError(
                            f"a line has more than {_LINE_CHARS:,} characters. Put each row or message on "
                            "a line of its own; `jq -c '.[]'` does so for a JSON array."
                        )
                    yield _split(block + rest)
                    block = text.read(_BLOCK_CHARS)
        except UnicodeError:
            raise DensiflowError(self.encoding_advice) from None
        except (OSError, EOFError, zlib.error) as error:
            raise DensiflowError(f"cannot be read: {error}") from None

    @property
    def encoding_advice(self) -> str:
        return f"not {self.encoding} text. Name its encoding, as in --encoding cp1252 or --encoding utf-16."


def _split(text: str) -> list[str]:
    """`splitlines` is much the faster, but it also splits at form feeds and the like."""
    if text.isascii() and not any(map(text.__contains__, "\v\f\x1c\x1d\x1e")):
        return text.splitlines(keepends=True)
    return io.StringIO(text).readlines()


def as_bytes(line: str) -> bytes:
    return line.removesuffix("\n").encode(errors="surrogateescape")
