"""Names, peer groups and profiles of streams: the same for messages and for files."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain

import numpy as np
from msgspec.structs import replace

from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.config.unused_tables import Tables
from densiflow.formats.fields.columns import MISSING
from densiflow.formats.fields.published import Published
from densiflow.formats.fields.values import Screen
from densiflow.models.assets import Tags
from densiflow.models.limits import NAME_CHARS
from densiflow.models.readings import Lookup, Stream
from densiflow.models.rejections import Refusal, shown

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSEEN = re.compile("[\u200b\u2060\ufeff]")
_ODD_SPACES = re.compile(" *+[\u00a0\u2007\u202f][ \u00a0\u2007\u202f]*+")
"""No-break spaces, which look like any other."""

_STREAM_BYTES = 200


def undecodable(text: str) -> bool:
    """Whether it has bytes that were not of its encoding."""
    return not text.isascii() and bool(_SURROGATE.search(text))


def to_name(value: object, what: str) -> str:
    """Text or a number as a name, in NFC and without padding; "" for null. `what` is for the refusal."""
    if isinstance(value, Refusal):
        raise Refusal(value.reason, value.detail)
    if isinstance(value, str | bytes) and len(value) > 4 * NAME_CHARS:
        raise Refusal("bad_name", f"the {what} is longer than {NAME_CHARS} characters")
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        name = value.strip("\0").strip()
        if not name.isascii():
            name = unicodedata.normalize("NFC", _ODD_SPACES.sub(" ", _UNSEEN.sub("", name)).strip())
    elif value is None or value is MISSING:
        return ""
    elif (type(value) is int or type(value) is float) and abs(value) < 1e100:
        name = str(int(value) if value == int(value) else value)
    else:
        raise Refusal("bad_name", f"the {what} is {shown(value)}")
    if len(name) > NAME_CHARS:
        raise Refusal("bad_name", f"the {what} is longer than {NAME_CHARS} characters")
    if undecodable(name):
        raise Refusal("bad_name", f"the {what} is not UTF-8 text: {shown(name)}")
    return name


def to_tags(asset: object, labels: Mapping[str, object]) -> Tags | None:
    """A label that is absent or empty is left out. Raises Refusal."""

    def text(value: object, what: str) -> str:
        return str(value).lower() if type(value) is bool else to_name(value, what)

    pairs = [(name, text(value, f"label {name}")) for name, value in labels.items()]
    tags = Tags(to_name(asset, "asset"), tuple((name, sys.intern(value)) for name, value in pairs if value))
    return tags if tags.asset or tags.labels else None


def notes_of_missing_tags(source: Source, streams: Iterable[Stream]) -> list[str]:
    """The asset and the labels that none of the streams has, as a misspelt path leaves them."""
    if not source.tag_paths() or not (found := {stream.tags or Tags() for stream in streams}):
        return []
    names = {name for tags in found for name, _ in tags.labels}
    missing = [f"the label {name} at {path}" for name, path in source.labels.items() if name not in names]
    if source.asset and not any(tags.asset for tags in found):
        missing.insert(0, f"an asset at {source.asset}")
    return [f"no reading has {' or '.join(missing)}"] if missing else []


class Naming:
    """Makes the streams of one source.

    With several quantities in the settings, the quantity is appended to both sensor and group (`p7/temp` in
    `pumps/temp`), so that one device's quantities are different streams and never each other's peers.
    """

    def __init__(
        self, settings: Settings, source: Source, default_group: str, used: set[Tables] | None = None
    ) -> None:
        """`source` comes from `settings.source_for_...`. The tables that streams get are added to `used`."""
        self._used = set() if used is None else used
        # SenML names hold their quantity already.
        self._named_apart = source.format == "senml"
        self._several = settings.only_quantity(source) is None
        self._settings = settings
        self._source = source
        self._default_group = default_group
        self._pattern = re.compile(source.sensor_pattern) if source.sensor_pattern else None
        self._treat = cache(self._profile_and_screen)

    def stream(
        self, sensor: object, quantity: object, group: object = None, said: Published | None = None
    ) -> tuple[Stream, Screen] | None:
        """The stream and its valid values; None if `sensor_pattern` leaves the sensor out. Raises Refusal."""
        name = to_name(sensor, "sensor")
        if name and self._pattern:
            if not (match := self._pattern.fullmatch(name)):
                return None
            name = "/".join(filter(None, match.groups())) if match.groups() else name
        if not name:
            raise Refusal("no_sensor", f"no sensor name at {self._source.sensor}")
        kind = to_name(quantity, "quantity")
        named_group = to_name(group, "group")
        peers = named_group or self._default_group
        lookup = Lookup(said.quantity, said.group or peers) if said else Lookup(kind, peers)
        # Only names that have a table reach the cache, so input cannot make it grow.
        both = f"{lookup.group}/{lookup.quantity}" in self._settings.groups
        tables = (
            lookup.quantity if both or lookup.quantity in self._settings.quantities else None,
            lookup.group if both or lookup.group in self._settings.groups else None,
        )
        bare = self._settings.bare_quantity
        if (self._several or bare) and kind and kind != bare:
            name = name if self._named_apart else to_name(f"{name}/{kind}", "sensor")
            peers = f"{peers}/{kind}"
        profile, screen = self._treat(*tables, self._settings.sensor_table(name))
        is_named = bool(named_group) and (not said or said.named_group)
        return Stream(name, peers, is_named, profile, lookup=lookup), screen

    def _profile_and_screen(
        self, quantity: str | None, group: str | None, pattern: str | None
    ) -> tuple[str, Screen]:
        self._used.add(tables := (quantity, group, pattern))
        profile, treatment = self._settings.treatment(self._source, *tables)
        return profile, Screen.of(treatment)


def in_unit(stream: Stream, unit: str, *, rename: bool = True) -> Stream:
    """The stream as a peer of those in the same unit only. `rename` parts it from its own other units."""
    sensor = f"{stream.sensor}/{unit}" if rename else stream.sensor
    return replace(stream, sensor=sensor, group=f"{stream.group}/{unit}") if unit else stream


class StreamTable:
    """Streams by number. It only grows: its owner replaces it when it is too large."""

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.units: list[str] = []
        self.bytes = 0
        """About what the streams take, here and encoded in a router."""
        self.screens: list[Screen] = []
        """The distinct ones."""
        self.screen_of = np.zeros(1, np.int64)
        """By stream, an index into `screens`. It has room to spare."""
        self._numbers: dict[tuple[Screen, str], dict[Stream, int]] = defaultdict(dict)

    def number(self, stream: Stream, screen: Screen, unit: str) -> int:
        number = self._numbers[screen, unit].setdefault(stream, len(self.streams))
        if number == len(self.streams):
            self.streams.append(stream)
            self.units.append(unit)
            self.bytes += _STREAM_BYTES + 2 * (sys.getsizeof(stream.sensor) + sys.getsizeof(stream.group))
            if tags := stream.tags:
                self.bytes += _STREAM_BYTES + 2 * sum(map(sys.getsizeof, [tags.asset, *chain(*tags.labels)]))
            if screen not in self.screens:
                self.screens.append(screen)
            if number == len(self.screen_of):
                self.screen_of = np.resize(self.screen_of, 2 * number)
            self.screen_of[number] = self.screens.index(screen)
        return number
