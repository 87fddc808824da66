"""What fields and columns are usually called. Every guess at a role, for files and topics, starts here."""

import re
import unicodedata


def _words(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in patterns]


SENSOR = _words(
    r"(sensor|device|station|mote|node|meter|probe|host)_?(id|name)?",
    r"(entity|item|tag|series|point)_?(id|name)|series",
)
"""In falling order of certainty, as are the lists below."""
KEY = _words(
    r"(dev|machine|asset|pump|unit|thing)_?(id|name|no|number)|machine|asset|thing",
    r"id|uuid|mac|serial|dev_?eui|.+_(id|name)",
    r"name|source|origin|tags?|topic|location|site|room|channel|instance",
)
"""These name a sensor only where their values show it."""
TIME = _words(
    r"time|time_?stamp|date_?time|ts|epoch|unix_?time",
    r"t|clock|.*(time|stamp|epoch|date|datum).*|.*_(at|ts|seen)",
)
GROUP = _words(r"group")
HOST = _words(r"host(_?name)?")
VALUE = _words(r"value", r"val|v")
COUNTER = _words(r"|n[or]\.?|record|row|index|seq|sequence|unnamed:_\d+")
NUMBERING = _words(r"(.*_)?(id|no|seq|sequence|cnt|index|port|version|year|month|day|hour|minute|second)")
"""Numbers that a suggestion does not take for measurements."""
QUANTITY = _words(r"quantity|metric(_name)?|variable|param(eter)?|measurand|field")
KIND = _words(r"(sensor_|reading_|data_)?(type|kind)|measurement|signal|property|key")
"""These name a quantity only where one sensor has several."""
UNIT = _words(r"units?|uom|unit_of_measure(ment)?|eng_?units?")
QUALITY = _words(
    r"data_?integrity|(data_?)?quality(_?(code|flag))?|status_?code|qc(_?flag)?|(is_)?valid|validity",
    r"status|flag|(is_)?good",
)
VALIDITY = _words(r"(.*[._])?(valid|validity|good)")
"""Columns of quality in which true and 1 are good."""
ZONE = _words(r".*time_?zone.*|tz(_.*)?|(utc|gmt)_?offset.*")
CALENDAR = _words(r"(week_?)?day(_.*)?|dow|month|season|shift")
DATE = _words(r"year|yr|yyyy", r"month", r"doy|day_?of_?year|j(ulian)?_?day", r"day", r"hour", r"date|datum")
"""A date, or a part of one that tells of a time even where the other parts are missing."""
TIME_PARTS = _words(
    r"year|yr|yy|yyyy", r"month|mo|mm", r"day|dy|dd", r"hour|hr|hh", r"minute|min|mn|mm", r"second|sec|ss"
)


def name_key(name: str) -> str:
    """Column names match whatever their letter case, padding and Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def spaced(name: str) -> str:
    """With a space between the words of camelCase."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def word(name: str) -> str:
    """A name in snake case, without the marks that some exports put before it."""
    return re.sub(r"[ /-]+", "_", name_key(spaced(name))).lstrip("_@#")


def rank(name: str, vocabulary: list[re.Pattern[str]]) -> int | None:
    """The number of the first pattern that the name fits."""
    spelled = word(name)
    return next((number for number, pattern in enumerate(vocabulary) if pattern.fullmatch(spelled)), None)
