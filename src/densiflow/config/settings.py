"""All settings. Flags win over DENSIFLOW_* variables, which win over the TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from densiflow.config.security import Security
from densiflow.config.units import Addresses, Names, Seconds, Span, SpanSetting
from densiflow.errors import DensiflowError
from densiflow.models.rules import Estimator, Kernel, Profile, Rules, Shape


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DENSIFLOW_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    # Kafka
    broker: Addresses = "127.0.0.1:9092"
    app: str = Field("densiflow", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    topic: Names = ["sensors.readings"]
    security: Security = Security()

    # Windows and scores
    window: SpanSetting = Span(3600.0, timed=True)
    sub_windows: int = Field(20, ge=2, le=1000)
    every: SpanSetting | None = None
    estimator: Estimator = "clustered"
    kernel: Kernel = "normal"
    neighbours: PositiveInt | Literal["all"] = 10
    epsilon: float | None = Field(None, ge=0, le=1)
    delta: float | None = Field(None, ge=0, le=2)
    alerts: bool = True

    # Where readings are
    sensor: str = "sensor"
    value: Names = ["value"]
    time: str = "time"
    group: str = "group"

    # Worker
    http: Addresses | None = None
    refresh: Seconds = 10.0
    retention: Seconds | None = None
    partitions: int | None = Field(None, ge=1, le=1024)
    checkpoint: Seconds = 30.0
    group_timeout: Seconds = 10.0
    stall_timeout: Seconds = 120.0
    max_sensors: PositiveInt = 200_000
    max_group: PositiveInt = 20_000

    @model_validator(mode="after")
    def _check_cadence(self) -> Self:
        if self.every and self.every.timed != self.window.timed:
            raise ValueError("every and window must both be durations, or both be numbers of readings")
        return self

    def rules(self, *, live: bool) -> Rules:
        """The core's configuration. Only a `live` worker refreshes and forgets by the wall clock."""
        shape = Shape(self.window.size, self.window.timed, self.sub_windows, self.estimator)
        profiles = {"": Profile(shape, self.every.size if self.every else None, self.kernel)}
        longest_s = max(profile.shape.size if profile.shape.timed else 0.0 for profile in profiles.values())
        return Rules(
            profiles=profiles,
            neighbours=None if self.neighbours == "all" else self.neighbours,
            epsilon=self.epsilon,
            delta=self.delta,
            alerts=self.alerts,
            refresh_s=self.refresh if live else None,
            retention_s=(self.retention or max(30 * 86_400.0, 2 * longest_s)) if live else None,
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
        # pydantic-settings lays the variables under what it is given, key by key, so they are given again.
        return Settings(**_merge(_merge(values, EnvSettingsSource(Settings)()), flags or {}))
    except ValidationError as error:
        raise DensiflowError("wrong setting: " + "; ".join(map(_describe, error.errors()))) from None


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(under.get(key), Mapping)
        merged[key] = _merge(under[key], value) if nested else value
    return merged


def _describe(error: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in error["loc"])
    what = (
        "no such setting"
        if error["type"] == "extra_forbidden"
        else error["msg"].removeprefix("Value error, ")
    )
    return f"{where}: {what}" if where else what
