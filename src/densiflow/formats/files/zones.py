"""The time zone that a file states in a heading, a title line or a column."""

import re
from collections.abc import Sequence
from zoneinfo import available_timezones

from densiflow.formats.fields.vocabulary import word
from densiflow.formats.files.doubts import Doubt

_ABBREVIATION = re.compile(
    r"\b(?:[ecmp][sd]t|a[kecw]?[sd]t|[cewm]es?[tz]|[bhijkn]st|nz[sd]t|sast|msk|sgt|hkt"
    r"|local|lst|eastern|central|mountain|pacific)\b"
)
"""Several zones share some of these, and none says when its clocks change."""
_OFFSET = re.compile(
    r"(?:(?<![A-Za-z])(?:UTC|GMT)\s*|^|(?<=[(\[]))([+-])(\d\d(?=\d\d)|\d\d?(?!\d)):?([0-5]\d)?(?!\.?\d)", re.I
)
OFFSET_CELL = re.compile(r"[+-][01]\d:[0-5]\d")
_UTC = re.compile(r"(?<![A-Za-z])(?:UTC|GMT)(?![A-Za-z])", re.I)
_NAME = re.compile(r"[A-Z][A-Za-z]+(?:/[A-Za-z_]+(?:-[A-Za-z]+)*(?:[+-]\d+)?)+")
_WINDOWS_NAME = re.compile(r"\((?:UTC|GMT)[^)]*\) [A-Z][a-z]")
"""As in (UTC+01:00) Amsterdam. Its offset is that of winter."""
_ABOUT_ZONE = re.compile(r"time[ _]?zone|\btz\b|utc[ _]?offset|times? (?:are|is|in)\b", re.I)


def stated_zone(headings: Sequence[str], remarks: Sequence[str], cells: Sequence[str]) -> str | None:
    """As the `timezone` setting. Raises a Doubt if the file speaks of a zone and leaves it open."""
    found: dict[str | None, str] = {}
    for text in [*cells, *(line for line in remarks if _ABOUT_ZONE.search(line))]:
        found[_zone_in(text)] = text
    for text in headings:
        zone = _zone_in(text)
        if zone or _UTC.search(text) or _ABBREVIATION.search(word(text).replace("_", " ")):
            found[zone] = text
    zones = found.keys() - {None}
    if len(zones) == 1 and (None not in found or found[None] not in cells):
        return zones.pop()
    if found:
        said = " and ".join(repr(text.strip()[:60]) for text in list(found.values())[:2])
        raise Doubt(
            f"the file says {said} of its times, and so needs their zone, of which this is only an example",
            [{"timezone": "Europe/Berlin"}],
        )
    return None


def _zone_in(text: str) -> str | None:
    if name := next((name for name in _NAME.findall(text) if name in available_timezones()), None):
        return str(name)
    text = re.sub("[−–]", "-", text)
    if _WINDOWS_NAME.search(text):
        return None
    if (offset := _OFFSET.search(text)) and int(offset[2]) <= 14:
        return f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    return "UTC" if _UTC.search(text) and not re.search(r"offset|(utc|gmt)\s*[+-]\s*\d", text, re.I) else None
