"""Which of the values in a file's quality column mark a reading as bad."""

import glob

from densiflow.formats.fields.marks import BAD_WORDS, GOOD_WORDS, NOT_GOOD_FROM, status_code
from densiflow.formats.fields.vocabulary import VALIDITY, rank
from densiflow.formats.files.doubts import Doubt

MOST_CODES = 32
"""A column with more distinct values measures something, as an index of air quality does."""
_OPC_DA_GOOD = range(192, 220)


def bad_marks(column: str, seen: set[str], *, sure: bool) -> list[str]:
    """Unless its name makes it `sure` that the column is about quality, only plain words count."""
    if rank(column, VALIDITY) is not None and set(map(str.lower, seen)) <= {"true", "false", *"01" * sure}:
        return sorted(text for text in seen if text.lower() in ("false", "0"))
    bad = {text for text in seen if BAD_WORDS.fullmatch(text) and (sure or text.lower() != "false")}
    if not sure or (len(seen) > MOST_CODES and not bad):
        return sorted(bad)
    codes = {text: status_code(text) for text in seen}
    if any(code in _OPC_DA_GOOD for code in codes.values()):
        return sorted(text for text, code in codes.items() if code not in _OPC_DA_GOOD)
    bad |= {text for text, code in codes.items() if code >= NOT_GOOD_FROM}
    unknown = [text for text in seen - bad if codes[text] != 0 and not GOOD_WORDS.fullmatch(text)]
    if unknown and len(seen) > 1:
        raise Doubt(
            f"the column {column!r} holds {', '.join(sorted(seen)[:8])}, and the file does not show which "
            "are bad. Name each bad one",
            ({"unless": [f"{column}={glob.escape(code)}"]} for code in sorted(unknown)),
            {"status": ["none"]},
        )
    return sorted(bad)
