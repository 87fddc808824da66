"""Whether a file says that its times are in another zone than UTC."""

import re
from collections.abc import Iterable, Sequence

from densiflow.formats.fields.vocabulary import spaced
from densiflow.formats.files.doubts import Doubt

_REGION = r"africa|america|(ant)?arctica?|asia|atlantic|australia|brazil|canada|chile|europe|indian|mexico|us"
_ABBREVIATION = r"[ecmp][sd]t|a[kecw]?[sd]t|[cewm]es?[tz]|[bhijkn]st|nz[sd]t|sast|msk|sgt|hkt"
_ZONE_CELL = re.compile(
    rf"[+-][01]\d:[0-5]\d|(UTC|GMT) ?([-+][\d:.]+)?|(?!WET$)(?=[A-Z]+$)(?i:{_ABBREVIATION})"
    rf"|(?=[A-Z])(?i:{_REGION})/[A-Z][A-Za-z_/-]+|.+ (Standard|Daylight) Time"
)
"""Stricter than `_OTHER_ZONE`, since a room may be called West or Central, and a state WET."""
_ABOUT_ZONE = re.compile(r"time[ _]?zone|\btz\b|utc[ _]?offset|times? (?:are|is|in)\b", re.I)
_UTC = re.compile(r"(?<![a-z])(utc|gmt)(?![a-z])|^[-+]00:?00$", re.I)
_OTHER_ZONE = re.compile(
    r"(utc|gmt|^|[(\[])\s*[-+−–]0*[1-9]|utc[ _]?offset|(utc|gmt)[^)]*\) [a-z]"
    rf"|\b({_REGION})/|(?<![a-z])(local|{_ABBREVIATION}|lst|eastern|central|mountain|pacific)(?![a-z])",
    re.I,
)
"""An offset, a name such as Europe/Berlin or (UTC) London, an abbreviation, or a word such as local."""


def holds_zones(cells: Sequence[str]) -> bool:
    """Whether over nine in ten of a column's cells name a time zone."""
    return 10 * sum(bool(_ZONE_CELL.fullmatch(cell)) for cell in cells) > 9 * len(cells)


def check_zone(headings: Iterable[str], remarks: Iterable[str], cells: Iterable[str]) -> None:
    """Takes the time's headings, the lines around the header, and the cells of a column of zones."""
    stated = [*cells, *filter(_ABOUT_ZONE.search, remarks)]
    said = [text for text in stated if not _UTC.search(text)]
    if said := said + [text for text in (*stated, *headings) if _OTHER_ZONE.search(spaced(text))]:
        raise Doubt(
            f"the file says {said[0].strip()[:60]!r} of its times. Give their zone, as in "
            "--timezone Europe/Berlin or --timezone=-07:00",
            waiver={"timezone": "UTC"},
        )
