"""All settings. Flags win over DENSIFLOW_* variables, which win over the TOML file."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from densiflow.config.properties import Properties
from densiflow.config.security import Security
from densiflow.config.sources import (
    BARE_FORMATS,
    FORMAT_DEFAULTS,
    REGISTRY_FORMATS,
    Source,
    TopicNames,
    Treatment,
)
from densiflow.config.units import Addresses, Bytes, Names, Seconds
from densiflow.config.variables import checked_variables
from densiflow.errors import DensiflowError
from densiflow.models.patterns import matching
from densiflow.models.rules import BETWEEN_TABLES, SENSORS_TABLE, Profile, Rules

REFRESH_BUDGET = 40.0
"""Refreshes a second when `refresh` is not set: a fleet of 400 then sees every reading within 10 s."""
DEFAULT_HISTORY_S = 30 * 86_400.0


class Settings(BaseSettings, Source):
    """The fields of Source and Treatment stand at the top level too, as the defaults of every source."""

    model_config = SettingsConfigDict(
        env_prefix="DENSIFLOW_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    # Kafka
    broker: Addresses = "127.0.0.1:9092"
    """The bootstrap brokers, separated by commas."""
    app: str = Field("densiflow", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    """The consumer group, and the prefix of the output topics."""
    topic: TopicNames = ["sensors.readings"]
    """One topic of readings, or a list. The default applies only if no topic or pattern is set anywhere."""
    security: Security = Security()
    """A table of settings for [TLS and SASL](security.md), which every Kafka client uses."""
    kafka: Properties = {}
    """A table of [librdkafka's own properties](#librdkafkas-properties), for every Kafka client."""
    compression: Literal["zstd", "lz4", "snappy", "gzip", "none"] = "zstd"
    """The codec of all that is written to Kafka."""

    # Scores
    neighbours: NonNegativeInt | Literal["all"] = 10
    """How many of its nearest peers are listed for each sensor, or `all`. With 0, no similarity or group
    records are made. With `alerts = false` as well, the whole second stage is skipped."""

    # Input
    sources: list[Source] = []
    """`[[sources]]` tables, each with the settings of the topics or files that it names."""
    bare_quantity: str | None = None
    """Among several quantities, the one whose sensors
    [get no suffix](operations.md#changing-settings-and-upgrading). Default: the app's first."""
    quantities: dict[str, Treatment] = {}
    """`[quantities.NAME]` tables, each for one quantity."""
    groups: dict[str, Treatment] = {}
    """`[groups.NAME]` tables, each for one peer group. `[groups."pumps/temp"]` is for one quantity of it."""
    sensors: dict[str, Treatment] = {}
    """`[sensors."PATTERN"]` tables, for sensors by their published names."""
    registry_url: SecretStr | None = None
    """The Schema Registry. Several, separated by commas, are tried in turn."""
    registry_user: str | None = None
    """The user, for basic authentication with the registry."""
    registry_password: SecretStr | None = None
    """That user's password. It is never shown in logs or errors."""
    registry_ca_file: Path | None = None
    """PEM authorities for an `https` registry that has a private certificate."""
    registry_token: SecretStr | None = None
    """A bearer token, in place of the user and password. It is read once, at the start."""
    registry_cert_file: Path | None = None
    """A PEM client certificate for the registry."""
    registry_key_file: Path | None = None
    """The key of that certificate, if it is not in the same file."""
    registry_key_password: SecretStr | None = None
    """The password of that key, if it is encrypted."""

    # Worker
    http: Addresses | None = None
    """Where the worker serves `/metrics`, `/healthz` and `/readyz`. Default: `127.0.0.1:8321`, or a free port
    if that is taken."""
    refresh: Seconds = 10.0
    """A sensor with new readings is published at least this often, by the wall clock. Default:
    [by change](windows.md#refreshes)."""
    retention: Seconds | None = None
    """A sensor that has been silent for this long is forgotten. Default: `30d`, or twice the longest window
    if that is more."""
    history: Seconds | Literal["off"] = DEFAULT_HISTORY_S
    """How long `APP.history` keeps each window, or `off`. The default never shortens what a topic keeps."""
    webhook: SecretStr | None = None
    """A URL that [gets each alert](webhook.md). It is never shown in logs or errors."""
    webhook_format: Literal["alertmanager", "json"] = "alertmanager"
    """The form in which the webhook gets alerts."""
    webhook_token: SecretStr | None = None
    """A bearer token for the webhook."""
    page_url: str | None = None
    """Where people reach the [live page](view.md). The webhook then links each alert to its sensor there."""
    incident_gap: Seconds | None = None
    """An alert that fires within this time of the end of its asset's last one joins that
    [incident](incidents.md). Default: a quarter of the top level's window, or 15 minutes for a count."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """The number of state partitions, which is the most workers that the app can use. Default: 8, or as many
    as exist."""
    carry_over: bool = False
    """Take over state that was stored under
    [another window](operations.md#changing-settings-and-upgrading)."""
    memory: Bytes | None = None
    """The worker's [memory budget](operations.md#memory), such as `4Gi`. Default: the container's limit."""
    checkpoint: Seconds = 30.0
    """The least interval between [checkpoints](architecture.md#how-a-reading-counts-once)."""
    group_timeout: Seconds = 10.0
    """Kafka's session timeout: how long a dead worker keeps its partitions."""
    stall_timeout: Seconds = 120.0
    """How long work may make no progress before `/healthz` fails."""
    max_skew: Seconds = 300.0
    """How long a source partition that cannot be read [holds back the others](windows.md#watermarks)."""
    max_sensors: PositiveInt = 1_000_000
    """The most sensors that a worker holds. Readings of further ones are rejected as `too_many_sensors`."""
    max_group: PositiveInt = 1_000_000
    """The most members of a peer group. A further one gets densities but no neighbours or alerts, and one
    `group_full` rejection."""
    metrics_sensors: Names = ["*"]
    """Shell patterns for the sensors that get
    [metrics of their own](metrics.md#which-sensors-are-exported)."""
    metrics_limit: int = Field(200, ge=0)
    """The most sensors, and the most groups, whose metrics one worker exports. 0 exports none."""

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """`load_settings` lays in the variables, between the file and the flags."""
        return (sources["init_settings"],)

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for number, source in enumerate(self.sources, 1):
            if not source.label:
                raise ValueError(f"source {number} needs a topic, a topic_pattern or files")
        named = [name for s in self.sources for name in {*s.topic, *s.files, s.topic_pattern} if name]
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"two sources name {twice[0]}; give one source several values instead")
        if self.files:
            raise ValueError("files belongs in a [[sources]] table")
        for source in self.active_sources():
            if source.format in REGISTRY_FORMATS and not self.registry_url:
                raise ValueError(f"the format {source.format} needs registry_url")
            twice = sorted(source.derived.keys() & source.value_paths().keys())
            if twice and not source.names_quantities:
                raise ValueError(f"value and derived both name {twice[0]}; take it out of value")
            if source.format in BARE_FORMATS and set(source.number_paths().values()) != {"value"}:
                raise ValueError(
                    f"the format {source.format} is only a number, so value cannot be a path; "
                    'to name the quantity, write value = "NAME=value"'
                )
        if self.registry_url and not re.match("https?://", self.registry_url.get_secret_value()):
            raise ValueError("registry_url must begin with http:// or https://")
        if self.page_url and not re.fullmatch(r"https?://[^\s#/][^\s#]*", self.page_url):
            raise ValueError("page_url must begin with http:// or https://, and have no # or space")
        if (self.registry_user is None) != (self.registry_password is None):
            raise ValueError("registry_user and registry_password go together")
        if self.registry_token and self.registry_user:
            raise ValueError("give registry_token or registry_user, not both")
        if (self.registry_key_file or self.registry_key_password) and not self.registry_cert_file:
            raise ValueError("registry_key_file and registry_key_password need registry_cert_file")
        self.profiles()
        return self

    @property
    def history_s(self) -> float | None:
        return None if self.history == "off" else self.history

    @property
    def incident_gap_s(self) -> float:
        return self.incident_gap or (self.window.size if self.window.timed else 3600.0) / 4

    def only_quantity(self, *more: Source) -> tuple[str, str] | None:
        """Its name and a path of it, if there is just one. SenML names hold their quantity already."""
        sources = [*more, *(source for source in self.active_sources() if source.format != "senml")]
        paths = {name: path for source in sources for name, path in source.value_paths().items()}
        found = len(paths) == 1 and not any(source.finds_quantities() for source in sources)
        return next(iter(paths.items())) if found else None

    def topics(self) -> list[str]:
        """The topics named anywhere. The default topic is read only if the settings name no other."""
        elsewhere = [topic for source in self.sources for topic in source.topic]
        own = "topic" in self.model_fields_set or not (elsewhere or self.topic_patterns())
        return list(dict.fromkeys((self.topic if own else []) + elsewhere))

    def topic_patterns(self) -> list[str]:
        """Regular expressions, each to be matched against a topic's whole name."""
        return [source.topic_pattern for source in (*self.sources, self) if source.topic_pattern]

    def source_for_topic(self, topic: str) -> Source:
        """The source that names the topic, else the first whose pattern matches, else the top level."""
        named = (s for s in self.sources if topic in s.topic)
        matched = (s for s in self.sources if s.topic_pattern and re.fullmatch(s.topic_pattern, topic))
        return self._complete(next(named, None) or next(matched, None))

    def source_for_file(self, file: Path) -> Source:
        """The first source whose `files` match, else a lone source without `files`, else the top level."""
        matched = (s for s in self.sources if any(map(file.absolute().match, s.files)))
        lone = self.sources[0] if len(self.sources) == 1 and not self.sources[0].files else None
        source = self._complete(next(matched, lone))
        if source.when and source.value == ["value"]:  # A guess could take the column that `when` tests.
            return source.model_copy(update={"value": ["*" if source.wide else "value=value"]})
        return source

    def active_sources(self) -> list[Source]:
        """Every source, with what it inherits; and the top level, if that names input of its own."""
        own = not self.sources or bool(self.model_fields_set & {"topic", "topic_pattern"})
        return [self._complete(source) for source in [*self.sources, *[None] * own]]

    def _complete(self, source: Source | None) -> Source:
        inherited = self.model_fields_set & Source.model_fields.keys() - {"topic", "topic_pattern"}
        complete = Source().model_copy(update={name: getattr(self, name) for name in inherited})
        complete = complete.overlaid(source) if source else complete
        defaults = FORMAT_DEFAULTS.get(complete.format, {})
        if complete.derived and not (complete.names_quantities or complete.wide):
            defaults = {"value": [], **defaults}
        elif complete.derived and complete.wide:
            defaults = {"value": ["*"], **defaults}
        complete._quantities = self.quantities
        unset = defaults.keys() - complete.model_fields_set
        return complete.model_copy(update={name: defaults[name] for name in unset})

    def sensor_table(self, sensor: str) -> str | None:
        """Which of `sensors` applies: the one with that very name, else the first that matches."""
        if sensor in self.sensors:
            return sensor
        return next((pattern for pattern in self.sensors if any(matching(pattern, [sensor]))), None)

    def treatment(
        self, source: Source, quantity: str | None, group: str | None, sensor_table: str | None
    ) -> tuple[str, Treatment]:
        """A stream's profile name and treatment: its source's, under its quantity's, group's and own."""
        own = next((s for s in self.sources if s.label == source.label), None)
        names = [f"source {source.label}"] if own and own.shapes_profile() else []
        layers = {
            f"quantity {quantity}": self.quantities.get(quantity or ""),
            f"group {group}": self.groups.get(group or ""),
            f"group {group}/{quantity}": self.groups.get(f"{group}/{quantity}"),
            f"{SENSORS_TABLE}{sensor_table}": self.sensors.get(sensor_table or ""),
        }
        for name, layer in layers.items():
            if layer:
                source = source.overlaid(layer)
                names += [name] * layer.shapes_profile()
        return BETWEEN_TABLES.join(names), source

    def profiles(self) -> dict[str, Profile]:
        """Every profile that a stream can get. A name says where it is set, and so outlasts a change."""
        profiles = {}
        for source, (quantity, group), sensor_table in product(
            map(self._complete, [None, *self.sources]), self._treated_streams(), [None, *self.sensors]
        ):
            name, treatment = self.treatment(source, quantity, group, sensor_table)
            try:
                profiles[name] = treatment.profile()
            except ValueError as error:
                raise ValueError(f"{name}: {error}".removeprefix(": ")) from None
        return profiles

    def _treated_streams(self) -> Iterator[tuple[str | None, str | None]]:
        """A (quantity, group) for each combination of tables that can apply."""
        yield from product([None, *self.quantities], [None, *self.groups])
        for name in self.groups:
            yield from ((name[cut.end() :], name[: cut.start()]) for cut in re.finditer("/", name))

    def rules(self, *, live: bool) -> Rules:
        """The core's configuration. Only a `live` worker refreshes and forgets by the wall clock."""
        profiles = self.profiles()
        longest_s = max(profile.shape.size if profile.shape.timed else 0.0 for profile in profiles.values())
        return Rules(
            profiles=profiles,
            neighbours=None if self.neighbours == "all" else self.neighbours,
            history_s=self.history_s,
            refresh_s=self.refresh if live else None,
            refresh_budget=REFRESH_BUDGET if live and "refresh" not in self.model_fields_set else None,
            retention_s=(self.retention or max(30 * 86_400.0, 2 * longest_s)) if live else None,
            carry_over=self.carry_over,
            max_sensors=self.max_sensors,
            max_group=self.max_group,
        )


def load_settings(file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Merge the three layers, or raise one DensiflowError that names each wrong setting."""
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise DensiflowError(f"cannot read the settings file {file}: {error}") from None
    try:
        variables = checked_variables(EnvSettingsSource(Settings)(), Settings.model_fields, values)
        return Settings(**_merge(_merge(values, variables), flags or {}))
    except ValidationError as error:
        faults = dict.fromkeys(map(_describe, error.errors()))
        raise DensiflowError("wrong setting: " + "; ".join(faults)) from None
    except SettingsError as error:
        raise DensiflowError(f"wrong variable: {error}") from None


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(under.get(key), Mapping)
        merged[key] = _merge(under[key], value) if nested else value
    return merged


def _describe(error: Mapping[str, Any]) -> str:
    # Sources are counted from 1; what has brackets or dashes is pydantic's name for a member of a union.
    parts = [part + 1 if isinstance(part, int) else part for part in error["loc"]]
    if error["type"] == "extra_forbidden":
        what = _describe_unknown(parts)
    elif parts == ["app"]:
        what = "use ASCII letters, digits, dots, dashes and underscores, as in a topic's name"
    elif parts[:1] == ["neighbours"]:
        parts, what = parts[:1], "give a whole number from 0 up, or all"
    elif parts[:1] == ["history"]:
        parts, what = parts[:1], "give a duration above zero, such as 30d, or off"
    elif parts == ["sources"]:
        what = "each source is a [[sources]] table, with double brackets"
    else:
        parts = [part for part in parts if not re.match(r"literal\[|constrained-", str(part))]
        what = error["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, parts))}: {what}" if parts else what


def _describe_unknown(parts: list[Any]) -> str:
    tables = {"sources": Source, "security": Security}
    tables |= dict.fromkeys(("groups", "quantities", "sensors"), Treatment)
    known = tables.get(parts[0], Settings).model_fields if len(parts) > 1 else Settings.model_fields  # type: ignore[attr-defined]
    if parts[-1] in Settings.model_fields:
        return "this setting does not belong in that table; top-level settings stand above the first table"
    close = difflib.get_close_matches(str(parts[-1]).lower(), known, 1)
    return f"no such setting (did you mean {close[0]}?)" if close else "no such setting"
