"""Where readings are in the input, and how each source, quantity, group or sensor is treated."""

import json
import math
import re
from collections import Counter
from dataclasses import fields
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    PrivateAttr,
    model_validator,
)
from pydantic_settings import NoDecode

from densiflow.config.units import Names, Seconds, Span, SpanSetting, as_list
from densiflow.models.rules import Duplicates, Estimator, Kernel, Profile, Shape, Weight

Format = Literal[
    "json", "connect", "influx", "senml", "text", "double", "float", "int16", "int32", "int64",
    "avro", "json-schema", "protobuf", "sparkplug",
]  # fmt: skip
TimeUnit = Literal["s", "ms", "us", "ns"]

NONE = "none"
"""As a file's `time`, `quantity`, `unit` or `status`, it says that no column has that role."""
REGISTRY_FORMATS = ("avro", "json-schema", "protobuf")
BARE_FORMATS = ("text", "double", "float", "int16", "int32", "int64")

MOST_LABELS = 16
_TAKEN_LABELS = (
    "alertname", "app", "asset", "group", "id", "instance", "job", "kind", "sensor", "severity",
)  # fmt: skip
"""Alerts have these already, in Alertmanager or in Prometheus."""

FORMAT_DEFAULTS: dict[str, dict[str, Any]] = {
    "influx": {"sensor": "series", "value": ["fields.*"], "time": "timestamp"},
    "senml": {"sensor": "name", "quantity": "quantity", "time_unit": "s"},
    "sparkplug": {"sensor": "device", "quantity": "name", "time_unit": "ms", "status": ["status"]},
}


def _parse_range(value: object) -> object:
    """`[low, high]`, "low..high" or "low,high"; an end that is left out is open."""
    if not isinstance(value, str):
        return value
    ends = re.split(r"\.\.|[,:]", value)
    if len(ends) != 2 or "..." in value:
        raise ValueError(f"{value!r} is not LOW..HIGH, such as -40..85 or 0..")
    return ends[0].strip() or -math.inf, ends[1].strip() or math.inf


def _check_range(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError(f"the low end, {ends[0]:g}, must be below the high end, {ends[1]:g}")
    return ends


def _parse_sensitivity(value: object) -> object:
    return {"low": 0.5, "normal": 1.0, "high": 1.5}.get(str(value).strip().lower(), value)


def _parse_share(value: object) -> object:
    """A fraction, or text such as 5%."""
    return (
        float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value
    )


def _as_codes(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    return [code for part in parts for code in (part.split(",") if isinstance(part, str) else [part])]


def _as_values(value: object) -> object:
    return [f"{name}={path}" for name, path in value.items()] if isinstance(value, dict) else as_list(value)


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        if not re.fullmatch(r"[+-]([01]\d|2[0-3]):[0-5]\d", name):
            raise ValueError(f"{name!r} is not a time zone, such as Europe/Berlin, UTC or +02:00") from None
    return name


def _check_time_format(spelling: str) -> str:
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling)
    except (ValueError, re.error):
        raise ValueError(f"{spelling!r} is not a strptime format, such as '%d/%m/%Y %H:%M'") from None
    return spelling


def _as_conditions(value: object) -> object:
    """A table of paths, each with one pattern or a list; or, as flags give it, a list of PATH=PATTERN."""
    if isinstance(value, dict):
        listed = {path: some if isinstance(some, list) else [some] for path, some in value.items()}
        return {
            path: [str(one).lower() if type(one) is bool else str(one) for one in some]
            for path, some in listed.items()
        }
    if isinstance(value, str) and value.startswith("{"):
        return _as_conditions(json.loads(value))
    conditions: dict[str, list[str]] = {}
    for entry in value if isinstance(value, list) else [value]:
        path, equals, pattern = str(entry).partition("=")
        if not (path and equals):
            raise ValueError(f"{entry!r} is not PATH=PATTERN, such as quality=Bad*")
        conditions.setdefault(path, []).append(pattern)
    return conditions


def _as_states(value: object) -> object:
    """A table of words and their numbers; or, as flags give it, WORD=NUMBER with commas between."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        entries = ",".join(map(str, value if isinstance(value, list) else [value])).split(",")
        if wrong := [entry for entry in entries if "=" not in entry]:
            raise ValueError(f"{wrong[0]!r} is not WORD=NUMBER, such as open=1")
        pairs = [entry.rpartition("=")[::2] for entry in entries]
    states = {str(word).strip().casefold(): number for word, number in pairs}
    if len(states) < len(pairs):
        raise ValueError("it names one word twice; case makes no difference")
    if wrong := [word for word in states if re.fullmatch(r"([+-]?\d+\.?\d*)?", word)]:
        raise ValueError(f"{wrong[0]!r} is no word: a number stands for itself")
    return states


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _check_topics(topics: list[str]) -> list[str]:
    for topic in topics:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
            raise ValueError(f"{topic!r} is not a topic's name; for a regular expression use topic_pattern")
    return topics


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding, such as utf-8, utf-16 or cp1252") from None
    return name


def _parse_separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"{text!r} is not one character that can separate cells, tab or space")
    return separator


def _check_expression(text: str) -> str:
    from densiflow.config.expressions import Expression

    return Expression(text).text


def _as_derived(value: object) -> object:
    """A table of names and expressions; or, as flags give it, a list of NAME=EXPRESSION."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith("{") else [value]
    if isinstance(value, list):
        if wrong := [entry for entry in value if not re.match(r"[^=<>!]+=[^=]", str(entry))]:
            raise ValueError(f"{wrong[0]!r} is not NAME=EXPRESSION, such as 'power=volts*amps'")
        value = {name.strip(): text for name, _, text in (entry.partition("=") for entry in value)}
    for name in value if isinstance(value, dict) else ():
        if name == "when":
            raise ValueError("when is a setting of its own, and stands above the [derived] table")
        if not re.fullmatch(r"[\w.-]+", str(name)):
            raise ValueError(f"{name!r} is no name for a quantity: use letters, digits, dots and dashes")
    return value


def _as_labels(value: object) -> object:
    """A table of names and paths; or a list of NAME=PATH and of paths, which give their last field's name."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith(("{", "[")) else value.split(",")
    if not isinstance(value, list):
        return value
    parts = [str(entry).strip().partition("=") for entry in value]
    labels = {name if path else name.rpartition(".")[2]: path or name for name, _, path in parts}
    if len(labels) < len(parts):
        raise ValueError("it names one label twice; write NAME=PATH")
    return labels


def check_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > MOST_LABELS:
        raise ValueError(f"there are {len(labels)} labels, and the most is {MOST_LABELS}")
    for name in labels:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            raise ValueError(
                f"{name!r} is no name for a label: write NAME=PATH, where the name is a letter and then "
                "up to 63 ASCII letters, digits and underscores"
            )
        if name in _TAKEN_LABELS:
            raise ValueError(f"every alert has a label {name} already; write NAME=PATH, with another name")
    return dict(sorted(labels.items()))


def operand_name(path: str) -> str:
    """Under which a field is read for the expressions. No quantity in the settings can have it."""
    return f"`{path}`"


def _lower(value: object) -> object:
    return value.strip().lower().replace("µ", "u") if isinstance(value, str) else value


TopicNames = Annotated[Names, AfterValidator(_check_topics)]
_Range = Annotated[tuple[float, float], BeforeValidator(_parse_range), AfterValidator(_check_range)]
_Regex = Annotated[str, AfterValidator(_check_regex)]
_Path = Annotated[str, Field(min_length=1)]
_Expression = Annotated[str, AfterValidator(_check_expression)]
_Conditions = Annotated[dict[str, list[str]], NoDecode, BeforeValidator(_as_conditions)]


class Treatment(BaseModel, extra="forbid", hide_input_in_errors=True):
    """What can differ between sources, quantities, groups and sensors. What one leaves unset, it inherits."""

    window: SpanSetting = Span(3600.0, timed=True)
    """How much of a sensor's past its density covers: a duration in event time, or a number of readings."""
    sub_windows: int = Field(20, ge=2, le=1000)
    """The steps in which the window slides. The sub-window that is still filling is one of them."""
    every: Annotated[SpanSetting | None, NoDecode] = None
    """How often a sensor is published and compared with its peers, in the window's unit. Default: one
    sub-window."""
    estimator: Estimator = "clustered"
    """How the [density](density.md) is estimated. `single` is the paper's method, as published."""
    kernel: Kernel = "normal"
    """The kernel of the `single` estimator."""
    range: Annotated[_Range | None, NoDecode] = None
    """The values that can be true, as `[low, high]` or `"0.."`. Others are [rejected](#range-or-limits)."""
    error_codes: Annotated[list[FiniteFloat], NoDecode, BeforeValidator(_as_codes)] = []
    """Values to reject, such as `[-127, 85]`."""
    unless: _Conditions = {}
    """A table of paths, each with what [marks a value as bad](formats.md#quality)."""
    states: Annotated[dict[str, FiniteFloat], NoDecode, BeforeValidator(_as_states)] = {}
    """Numbers for words, such as `{ open = 1, closed = 0 }`. [Booleans and on/off](formats.md#states) need
    none."""
    period: FiniteFloat | None = Field(None, gt=0)
    """Values are angles that wrap at this, such as 360."""
    weight: Weight = "auto"
    """`time` weighs a value by [how long it held](windows.md#sensors-that-report-on-change), `readings`
    counts each once, and `auto` chooses for each sensor."""
    counter: bool = False
    """Values are a running total, and the window holds its [rate](windows.md#counters)."""
    duplicates: Duplicates = "reject"
    """What to do with a reading that [repeats a recent one](windows.md#duplicates)."""
    silence: Seconds | None = None
    """How long a sensor may send nothing before it is called silent. Default: learnt for each sensor."""
    tolerance: FiniteFloat | None = Field(None, ge=0)
    """A difference too small to matter, in the sensor's unit. A smaller change raises no alert, and sensors
    that are this close are similar."""
    epsilon: float | None = Field(None, ge=0, le=1)
    """The paper's ε: the largest [relative error](similarity.md#scores) of similar sensors. Default: no
    bound."""
    delta: float | None = Field(None, ge=0, le=2)
    """The paper's δ: the largest [absolute error](similarity.md#scores) of similar sensors. Default: by
    sample size."""
    alerts: bool = True
    """`false` switches [alerts](alerts.md) off, and resolves those that are firing."""
    sensitivity: Annotated[float, BeforeValidator(_parse_sensitivity), Field(ge=0.1, le=4)] = 1.0
    """How readily alerts fire: `low`, `normal`, `high`, or a factor from 0.1 to 4. Default: `normal`."""
    relearn: Seconds | Literal["never"] = 7 * 86_400.0
    """How long a `drift` lasts before it is taken as the new normal, or `never`. Default: `7d`."""
    limits: Annotated[_Range | None, NoDecode] = None
    """The values that are acceptable, as `[low, high]` or `"..80"`. Others still count, and can
    [raise an alert](#range-or-limits)."""
    limit_share: Annotated[float, BeforeValidator(_parse_share), Field(ge=0, lt=1)] = 0.05
    """How much of a window may be past `limits` before an alert fires. Default: `5%`."""

    def overlaid(self, layer: "Treatment") -> Self:
        """A copy with everything that `layer` sets. A window of another unit inherits no cadence."""
        update = {name: getattr(layer, name) for name in layer.model_fields_set}
        if self.every and "window" in update and layer.window.timed != self.every.timed:
            update.setdefault("every", None)
        return self.model_copy(update=update)

    def shapes_profile(self) -> bool:
        """Whether this layer sets anything that the core must know."""
        return bool(
            self.model_fields_set
            & Treatment.model_fields.keys() - {"range", "error_codes", "unless", "states"}
        )

    def profile(self) -> Profile:
        if self.every and self.every.timed != self.window.timed:
            raise ValueError("every and window must both be durations, or both be numbers of readings")
        shape = Shape(self.window.size, self.window.timed, self.sub_windows, self.estimator, self.period)
        every = self.every.size if self.every else None
        if self.limits and self.period:
            raise ValueError("limits cannot be set for angles, which have a period")
        if self.counter and self.period:
            raise ValueError("a counter has no period: its wraps are found without one")
        same = {field.name for field in fields(Profile)} - {"shape", "every", "silence_s", "relearn_s"}
        return Profile(
            shape,
            every,
            silence_s=self.silence,
            relearn_s=math.inf if self.relearn == "never" else self.relearn,
            **{name: getattr(self, name) for name in same},
        )


class Source(Treatment):
    """One `[[sources]]` table. The top level has the same fields, as every source's defaults."""

    topic: TopicNames = []
    """The topics that this source is for."""
    topic_pattern: _Regex | None = None
    """A regular expression that a topic's whole name must match. It never matches a topic of a densiflow
    app."""
    files: Names = []
    """In a source: patterns of the files that it is for. A lone source without them is for every file."""

    format: Annotated[Format, BeforeValidator(_lower)] = "json"
    """The [format](formats.md) of the messages."""
    each: _Path | None = None
    """The path of the items, in a message that holds several readings."""
    where: _Conditions = {}
    """A table of paths, each with what it must hold for a message to be read."""
    sensor: _Path = "sensor"
    """The path or column of the sensor's name."""
    sensor_pattern: _Regex | None = None
    """A regular expression that selects sensors. What its brackets capture becomes the name."""
    value: Annotated[list[_Path], NoDecode, BeforeValidator(_as_values), Field(min_length=1)] = ["value"]
    """The path or column of the value, a list of them, or a table of quantities and their paths."""
    derived: Annotated[dict[str, _Expression], NoDecode, BeforeValidator(_as_derived)] = {}
    """A table of [quantities to work out](derived.md) from the fields of one message or row, such as
    `power = "volts * amps"`."""
    when: _Expression | None = None
    """An [expression](derived.md#when) such as `rpm > 100`. A message or row for which it is false is left
    out."""
    quantity: _Path | None = None
    """The path or column of the text that says which quantity a value is."""
    group: _Path = "group"
    """The path or column of the peer group: the sensors that are compared with each other."""
    unit: _Path | None = None
    """The path or column of the value's unit. Readings in different units are kept apart."""
    asset: _Path | None = None
    """The path or column of the [machine](incidents.md#the-asset) that a sensor belongs to. Default: the
    device whose quantities share a name."""
    labels: Annotated[
        dict[str, _Path], NoDecode, BeforeValidator(_as_labels), AfterValidator(check_labels)
    ] = {}
    """The paths or columns of up to 16 [labels](incidents.md#labels), as a list or as a table by name."""
    status: Names = []
    """The paths or columns of a [status](formats.md#quality) that must be good."""
    sparse: bool = False
    """A message without a value is taken as empty, and is not rejected."""

    time: _Path = "time"
    """The path or column of the time."""
    time_unit: Annotated[TimeUnit | None, BeforeValidator(_lower)] = None
    """The unit of epoch times. Default: told by their size."""
    time_format: Annotated[str, AfterValidator(_check_time_format)] | None = None
    """How times are spelled, in the notation of `strptime`. Default: ISO 8601."""
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    """The zone of times that have no offset: a name such as `Europe/Berlin`, or `+02:00`."""
    trust_time_from: date | None = None
    """A date. An earlier time in a message is replaced by the Kafka record's timestamp."""

    # Files only
    wide: bool = False
    """Each column of values is a sensor, and all of them are peers."""
    sheet: str | None = None
    """The sheet of a workbook. Default: the only one with cells."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] = "utf-8"
    """The encoding of text files."""
    separator: Annotated[str, AfterValidator(_parse_separator)] | None = None
    """What separates cells: a character, `tab` or `space`. Default: told by the file."""
    decimal: Annotated[Literal["point", "comma"] | None, BeforeValidator(_lower)] = None
    """The decimal mark. Default: told by the file."""
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, BeforeValidator(_lower)] = None
    """The order of day, month and year in a date such as 01/02/2024. Default: told by the file."""
    time_step: Seconds | None = None
    """The time column is a counter, and one step of it is this long."""
    time_start: Annotated[str, BeforeValidator(str)] | None = None
    """When that counter was 0. Default: 1970-01-01."""
    allow: Annotated[list[Literal["disorder", "rejections"]], NoDecode, BeforeValidator(as_list)] = []
    """The [checks](files.md#guesses-and-checks) that may fail without stopping the run."""

    _quantities: dict[str, Treatment] = PrivateAttr({})
    """The settings' `[quantities]` tables."""

    @model_validator(mode="after")
    def _check_quantities(self) -> Self:
        if len(self.value_paths()) < len(self.value):
            raise ValueError("value names one quantity twice")
        return self

    @property
    def label(self) -> str:
        """Names the source in messages and in its profiles."""
        return (self.topic or self.files or [self.topic_pattern or ""])[0]

    @property
    def names_quantities(self) -> bool:
        """Whether a message has an item for each quantity. Its expressions then name those, not fields."""
        return self.format in ("senml", "sparkplug") or bool(self.each and self.quantity not in (None, NONE))

    def tag_paths(self) -> list[str]:
        """That of the asset, if it is set, and then those of the labels."""
        return [*filter(None, [self.asset]), *self.labels.values()]

    @property
    def is_default_form(self) -> bool:
        """Whether it reads the messages that `publish` sends."""
        return (self.format, self.sensor, self.value, self.each) == ("json", "sensor", ["value"], None)

    def operands(self) -> dict[str, str]:
        """What the expressions read, each with the first setting that names it. A name that an earlier line
        of `derived` defines is not among them."""
        if not (self.derived or self.when):
            return {}
        from densiflow.config.expressions import names_in

        texts = {f"derived.{name}": text for name, text in self.derived.items()} | {"when": self.when}
        found: dict[str, str] = {}
        for line, (setting, text) in enumerate(texts.items()):
            for name in names_in(text) if text else ():
                if name not in list(self.derived)[:line]:
                    found.setdefault(name, setting)
        return found

    def value_name(self, path: str) -> str | None:
        """The quantity that the field at this path is read as, if it is one."""
        for name, own in self.value_paths().items():
            if fnmatchcase(path, own) if "*" in own else own == path:
                return path[own.rfind(".") + 1 :] if "*" in own else name
        return None

    def treatment_of_operand(self, path: str) -> Treatment:
        """The source's `range` is meant for its values, and not for any other field."""
        name = path if self.names_quantities else self.value_name(path)
        treatment = self if name else self.model_copy(update={"range": None})
        own = self._quantities.get(name or path.rpartition(".")[2])
        return treatment.overlaid(own) if own else treatment

    def quantity_names(self) -> list[str]:
        return [*self.value_paths(), *self.derived]

    def number_paths(self) -> dict[str, str]:
        """Every path at which numbers are read: those of `value`, and the fields that expressions name."""
        fields = {} if self.names_quantities else self.operands()
        return self.value_paths() | {operand_name(path): path for path in fields}

    def value_paths(self) -> dict[str, str]:
        """Each quantity's name and path. Unless `name=path` gives one, the name is the path's last field."""
        names, paths = [], []
        for entry in self.value:
            named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
            paths.append(named[2] if named else entry)
            last_field = re.split(r"\.(?=[^\W\d]|\*)", entry.split("|")[0])[-1]
            names.append(named[1] if named else last_field)
        uses = Counter(names)
        return {
            name if uses[name] == 1 or entry != path else path: path
            for name, path, entry in zip(names, paths, self.value, strict=True)
        }

    def finds_quantities(self) -> bool:
        """Whether the input itself, or `derived`, says which quantities there are."""
        named = bool(self.derived) or self.quantity not in (None, NONE)
        return named or any("*" in path for path in self.value)
