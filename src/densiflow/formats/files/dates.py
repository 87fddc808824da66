"""Dates as people and spreadsheets spell them, to datetimes.

dateutil reads the words: months, weekdays, AM and PM, and zones. It is slow, so the digits of the clock are
taken out first, and it sees each distinct remainder once. It would guess the order of day and month row by
row, so the fields of a date are put in order here, as the whole file shows.
"""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import pairwise

from dateutil import parser

from densiflow.formats.files.doubts import Doubt
from densiflow.models.limits import CLOCK_AHEAD_S
from densiflow.models.records import utc

_PARTS = re.compile(
    r"(?:[a-z]{3,9},?\s+)??"
    r"(\d{8}(?=\s)|(\d{1,4}|[a-z]{3,9})[-/.\s]\s?(\d\d?|[a-z]{3,9})[-/.,\s]\s?(\d{1,4}))"
    r"(?:(?:[t_]|(?<=\d{4}):|,?\s+)(\d\d?)(?:[:.]([0-5]?\d)(?:[:.]((?:[0-5]?\d|60)(?:[.,]\d+)?))?)?"
    r"(?![\d:.])([^/]{0,60})(?:/(?:\d{4}-\d\d-\d\dT|P).*)?)?",
    re.I,
)
"""After any weekday: the date and its three fields; the hour, minute and second; and what follows them.

Of an interval in ISO 8601, only the start is taken.
"""
_NAME_BEFORE_OFFSET = re.compile(r"\b[A-Z]{3,5}\s*(?=[-+]\d)")
"""dateutil would take GMT+2 for two hours behind UTC, as POSIX does."""
_HALF_DAY = re.compile(r"\b([AP])\.?\s?M\b\.?")
_WORDS = parser.parserinfo()
_NO_YEAR = datetime(4, 1, 1)
_LOWEST_OFFSET = timedelta(hours=-12)
_DASHED_CLOCK = re.compile(r"\d[ T_]\d\d?(-\d\d){1,2}$")
_TIME_LIKE = re.compile(
    r"\D{0,12}((?<![A-Za-z:])\d\d?[:h][0-5]\d(?!(:\w\w){3})"
    r"|\d{4}[-/.年]\d\d?[-/.月]\d|\d\d?\W+\w+\W+(19|20)\d\d\b)"
    r"|(19|20)\d\d[-/](0\d|1[0-2])$"
)
"""A time of day, but no address such as N7:10 or a MAC; a date with its year first or last; or a month."""
_ABBREVIATED = re.compile(r"(.{1,60}:\d\d.{0,14}?) (?![AP]M$|UTC$|GMT$)([A-Z]{3,5})")
_ORDERS = ("dmy", "mdy", "ymd")
_ENOUGH_PROOFS = 1000
_OVERNIGHT = timedelta(hours=6)
"""The longest step from one day to the next that shows readings to run on through midnight."""
UNORDERED = re.compile(r"\s*(?:[a-z]{3,9},?\s+)?(\d\d?)[-/.\s]\s?(\d\d?)[-/.,\s]\s?(\d{1,4})", re.I)
"""A date in which neither a leading year nor a month's name says which number is which."""
EPOCH_NUMBER = re.compile(r"1\d{9}(\d{3}){0,3}([.,]\d+)?")
PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2}(?:(?<=\d{14})[.,]\d+)?)?")
PACKED_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
CLOCK = re.compile(r"\d{1,2}(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d)\s*([ap]\.?\s?m\.?|z|[+-]\d\d:\d\d)?", re.I)


@lru_cache(maxsize=4096)
def is_date(text: str) -> bool:
    return any(parse_date(without_abbreviation(text)[0], order) for order in _ORDERS)


def looks_like_time(text: str) -> bool:
    """Whether it holds a date or a time of day, even if neither can be read."""
    return is_date(text) or bool(_TIME_LIKE.match(text))


def have_false_offsets(texts: list[str], dates: list[datetime]) -> bool:
    """Whether what follows a dash is a part of the clock, as in 10-15-00, or ends a range: 10:00-10:15."""
    if any(map(_DASHED_CLOCK.search, texts)):
        return True
    pairs = [(timedelta(hours=one.hour, minutes=one.minute), one.utcoffset() or timedelta()) for one in dates]
    offsets, lengths = {offset for _, offset in pairs}, {(clock + offset).seconds for clock, offset in pairs}
    return (len(offsets) > 2 and len(lengths) == 1) or any(offset < _LOWEST_OFFSET for offset in offsets)


def without_abbreviation(text: str) -> tuple[str, str]:
    """A time, and the name of a zone that follows it, such as EDT."""
    match = text.rstrip()[-1:].isupper() and _ABBREVIATED.fullmatch(text.strip())
    return (match[1], match[2]) if match else (text, "")


def parse_date(text: str, order: str) -> datetime | None:
    """`order` (dmy, mdy or ymd) applies where the text is `UNORDERED`."""
    if not (match := _PARTS.fullmatch(text.strip())):
        return None
    date, first, second, third, hour, minute, seconds, rest = match.groups("")
    hours, rest_s = int(hour or 0), 60 * int(minute or 0) + float(seconds.replace(",", ".") or 0)
    # Loggers write the end of a day as 24:00.
    if (hours, rest_s) > (24, 0):
        return None
    stand_in = 12 if hours >= 12 else 1
    start = _parsed(
        (first, second, third) if first else (date[:4], date[4:6], date[6:]), order, stand_in, rest
    )
    if not start or (hours > 12 and start.hour != 12) or start.year == datetime.max.year:
        return None
    return start + timedelta(0, 3600 * (hours - stand_in) + rest_s)


@lru_cache(maxsize=4096)
def _parsed(fields: tuple[str, str, str], order: str, hour: int, rest: str) -> datetime | None:
    """That hour of the date. `rest` may say that it is in the morning or afternoon, and give a zone."""
    first, second, _ = fields
    if first.isalpha() and second.isalpha():  # A weekday and a month, as where the year comes last of all.
        return _spelled(" ".join(fields), hour, rest)
    if first.isalpha():
        order = "mdy"
    elif len(first) > 2:
        order = "ymd"
    elif second.isalpha() and order == "mdy":
        order = "dmy"
    year, month, day = fields[order.index("y")], fields[order.index("m")], fields[order.index("d")]
    if not (clock := _spelled("2000-01-01", hour, rest)):
        return None
    number = int(month) if month.isdecimal() else _WORDS.month(month) or 0
    try:
        return datetime(_year(year), number, int(day), clock.hour, 0, 0, 0, clock.tzinfo)
    except ValueError:
        return None


def _year(digits: str) -> int:
    """0 if they are no year."""
    return int(digits) if len(digits) == 4 else 1969 + (int(digits) - 69) % 100 if len(digits) == 2 else 0


@lru_cache(maxsize=4096)
def _spelled(date: str, hour: int, rest: str) -> datetime | None:
    text = f"{date} {hour}:00 " + _NAME_BEFORE_OFFSET.sub("", _HALF_DAY.sub(r"\1M", rest.upper()))
    try:
        found: datetime = parser.parse(text, default=_NO_YEAR, tzinfos=_zone)
    except (ValueError, OverflowError):
        return None
    # dateutil would also take stray digits, such as a second clock, for a part of the time.
    return (
        found if found.year != _NO_YEAR.year and found.hour % 12 == hour % 12 and not found.minute else None
    )


def _zone(name: str | None, offset_s: int | None) -> timezone | None:
    if offset_s is None and name:
        raise ValueError(f"{name} is no offset")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))


def find_order(texts: Iterable[str], now: float) -> str:
    """The order that a column's dates prove; else a Doubt."""
    rows: Counter[tuple[str, ...]] = Counter()
    orders: dict[tuple[str, ...], tuple[str, ...]] = {}
    first: list[str] = []
    last: dict[tuple[str, ...], str] = {}
    for match in filter(None, map(UNORDERED.match, texts)):
        if (fields := match.groups()) not in orders:
            orders[fields] = _fitting_orders(fields, utc(now + CLOCK_AHEAD_S).year)
            first.append(match.string.strip())
        last[fields] = match.string
        rows[fits := orders[fields]] += 1
        if len(fits) == 1 and rows[fits] >= _ENOUGH_PROOFS:
            break
    misfits = {order: sum(n for fits, n in rows.items() if fits and order not in fits) for order in _ORDERS}
    # Days that run into each other are not one day of each year.
    if misfits["dmy"] <= misfits["ymd"] < rows.total() and _pass_midnight([*first, *last.values()]):
        del misfits["ymd"]
    best, second, *_ = sorted(misfits, key=misfits.__getitem__)
    # A single row proves little against very many: it may be mistyped.
    if misfits[second] > 5 * misfits[best] + (rows.total() > 100) or not any(rows):
        return best
    raise Doubt(
        f"the file does not show whether the day (d), the month (m) or the year (y) comes first "
        f"in {first[0]}",
        ({"date_order": order} for order in _ORDERS),
    )


def _fitting_orders(fields: tuple[str, ...], this_year: int) -> tuple[str, ...]:
    """A year that is yet to come is not put first."""
    first, second, third = map(int, fields)
    dates = {
        "dmy": (_year(fields[2]), second, first),
        "mdy": (_year(fields[2]), first, second),
        "ymd": (_year(fields[0]) if _year(fields[0]) <= this_year else 0, second, third),
    }
    return tuple(one for one, (year, month, day) in dates.items() if year and 0 < month < 13 and 0 < day < 32)


def _pass_midnight(texts: list[str]) -> bool:
    """Whether, read with the day first, one of these times is late on a day and another early on the next."""
    dates = (parse_date(without_abbreviation(text)[0], "dmy") for text in texts)
    times = sorted(date.replace(tzinfo=None) for date in dates if date)
    return any(one.day != other.day and other - one <= _OVERNIGHT for one, other in pairwise(times))
