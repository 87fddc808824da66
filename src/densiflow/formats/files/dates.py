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

from dateutil import parser

from densiflow.formats.files.doubts import Doubt
from densiflow.models.limits import CLOCK_AHEAD_S
from densiflow.models.records import utc

_PARTS = re.compile(
    r"(?:[a-z]{3,9},?\s+)??(?!\d\d?[-/]\d\d?\s)"
    r"(\d{8}(?=\s)|(\d{1,4}|[a-z]{3,9})[-/.\s]\s?(\d\d?|[a-z]{3,9})[-/.,\s]\s?(\d{1,4}))"
    r"(?:(?:[t_]|(?<=\d{4}):|,?\s+)(\d\d?)"
    r"(?:(?::|\.(?=\d[\d.]))([0-5]?\d)(?:[:.]((?:[0-5]?\d|60)(?:[.,]\d+)?))?)?"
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
_WEEK = timedelta(days=7)
_CHANGES_PER_PROOF = 4
"""One change of date in so many must show the order. Fewer may do so by chance."""
UNORDERED = re.compile(
    r"\s*(?:[a-z]{3,9},?\s+)?(\d\d?)[-/.\s]\s?(\d\d?|[a-z]{3,9}(?=\W+\d\d(?!\d)))[-/.,\s]\s?(\d{1,4})", re.I
)
"""A date whose spelling does not say which number is which, such as 01/02/2024 or 14-Mar-25."""
EPOCH_NUMBER = re.compile(r"1\d{9}(\d{3}){0,3}([.,]\d+)?")
PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2}(?:(?<=\d{14})[.,]\d+)?)?")
PACKED_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_YEAR_LAST = re.compile(r"[0-3]?\d[0-3]\d(19|20)\d\d")
_MONTH = re.compile(r"([a-z]{3,9})[-/ ](\d\d){1,2}", re.I)
CLOCK = re.compile(r"\d{1,2}(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d)\s*([ap]\.?\s?m\.?|z|[+-]\d\d:\d\d)?", re.I)


@lru_cache(maxsize=4096)
def is_date(text: str) -> bool:
    return any(parse_date(without_abbreviation(text)[0], order) for order in _ORDERS)


def is_bare_date(text: str) -> bool:
    """Whether it is a day in digits alone, such as 20250314 or 14032025, or a month such as Jan-20."""
    month = _MONTH.fullmatch(text)
    return bool(_WORDS.month(month[1]) if month else PACKED_DAY.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def lies_far_from(day: datetime, text: str) -> bool:
    """Whether it is a date that no order of its fields, and no zone, brings to that day."""
    dates = [date for order in _ORDERS if (date := parse_date(text + " 0" * text.isdecimal(), order))]
    return bool(dates) and all(abs(date.toordinal() - day.toordinal()) > 1 for date in dates)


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
    changes: dict[tuple[str, ...], tuple[str, str]] = {}
    first, before, has_clock = "", None, False
    for match in filter(None, map(UNORDERED.match, texts)):
        if (fields := match.groups()) not in orders:
            orders[fields] = _fitting_orders(fields, utc(now + CLOCK_AHEAD_S).year)
            first = first or match.string.strip()
        if before and before.groups() == fields:
            has_clock |= before.string != match.string
        elif before and len(changes) < _ENOUGH_PROOFS:
            changes.setdefault(before.groups() + fields, (before.string, match.string))
        before = match
        rows[fits := orders[fields]] += 1
        if len(fits) == 1 and rows[fits] >= _ENOUGH_PROOFS:
            break
    misfits = {order: sum(n for fits, n in rows.items() if fits and order not in fits) for order in _ORDERS}
    # Days that run into each other are not one day of each year.
    # Beside a month's name the year seldom comes first, so daily or weekly rows are proof enough.
    named = any(month.isalpha() for _, month, _ in orders)
    proofs = sum(_lie_within(_WEEK if named else _OVERNIGHT, pair) for pair in changes.values())
    run_on = (named or has_clock) and 0 < len(changes) <= _CHANGES_PER_PROOF * proofs
    if misfits["dmy"] <= misfits["ymd"] < rows.total() and run_on:
        del misfits["ymd"]
    best, second, *_ = sorted(misfits, key=misfits.__getitem__)
    # A single row proves little against very many: it may be mistyped.
    if misfits[second] > 5 * misfits[best] + (rows.total() > 100) or not any(rows):
        return best
    raise Doubt(
        f"the file does not show whether the day (d), the month (m) or the year (y) comes first in {first}",
        ({"date_order": order} for order in _ORDERS if not (named and order == "mdy")),
    )


def _fitting_orders(fields: tuple[str, ...], this_year: int) -> tuple[str, ...]:
    """A year that is yet to come is not put first."""
    first, third, named = int(fields[0]), int(fields[2]), not fields[1].isdecimal()
    second = (_WORDS.month(fields[1]) or 0) if named else int(fields[1])
    dates = {
        "dmy": (_year(fields[2]), second, first),
        "mdy": (0 if named else _year(fields[2]), first, second),
        "ymd": (_year(fields[0]) if _year(fields[0]) <= this_year else 0, second, third),
    }
    return tuple(one for one, (year, month, day) in dates.items() if year and 0 < month < 13 and 0 < day < 32)


def _lie_within(step: timedelta, texts: tuple[str, str]) -> bool:
    """Whether the times of two neighbouring rows do, if they are read with the day first."""
    one, other = (parse_date(without_abbreviation(text)[0], "dmy") for text in texts)
    return bool(one and other and abs(one.replace(tzinfo=None) - other.replace(tzinfo=None)) <= step)
