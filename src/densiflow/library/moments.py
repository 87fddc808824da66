"""A time as the flags spell it."""

import time

from densiflow.config.sources import Source
from densiflow.config.units import parse_span
from densiflow.errors import DensiflowError
from densiflow.formats.fields.times import TimeReader
from densiflow.models.rejections import Refusal

_LEAST_EPOCH = 1e8
"""A smaller number is more likely a year, or a date without its dashes."""


def parse_time(text: str, timezone: str) -> float:
    now_s, words = time.time(), text.strip().lower()
    if words == "now":
        return now_s
    try:
        ago = parse_span(words.removeprefix("-").removesuffix("ago"))
        if ago.timed and ago.size < now_s:
            return now_s - ago.size
    except ValueError:
        pass
    try:
        if not (words.replace(".", "", 1).isdecimal() and float(words) < _LEAST_EPOCH):
            return TimeReader(Source(timezone=timezone)).read(text, now_s)
    except Refusal:
        pass
    raise DensiflowError(
        f"{text!r} is not a time: write 2026-03-10, 2026-03-10T14:30, epoch seconds, or 2d for two days ago"
    )
