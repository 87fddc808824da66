"""Which workers are running, and with what settings. Each says so in APP.workers every few seconds."""

import hashlib
import os
import socket
import time
import uuid
from collections.abc import Mapping

import msgspec
from confluent_kafka import Message

from densiflow.config.settings import Settings
from densiflow.models.rules import Shape

EVERY_S = 2.0
SILENCE_S = 3 * EVERY_S
"""A worker that has said nothing for this long is taken to be gone."""
PROGRESS_KEY = b"progress"
"""Under this key, workers tell each other how far they have routed their source partitions."""

_OWN_CHOICE = {
    "broker", "security", "kafka", "compression", "http", "memory", "carry_over", "partitions", "checkpoint",
    "group_timeout", "stall_timeout", "metrics_sensors", "metrics_limit",
}  # fmt: skip
"""Settings that bear on no result, and so may differ between the workers of an app."""


class Presence(msgspec.Struct):
    """The value of a record, whose key is the worker's own. A tombstone says that it has stopped."""

    host: str
    pid: int
    shapes: dict[str, Shape]
    settings: dict[str, str]
    """A hash of each, which for a secret tells only whether it is set."""

    def __str__(self) -> str:
        return f"the worker with process id {self.pid} on {self.host!r}"

    def differences(self, other: "Presence") -> list[str]:
        return [name for name, value in self.settings.items() if other.settings.get(name, value) != value]


def presence_of(settings: Settings) -> tuple[bytes, Presence]:
    """A new key, and what this process says under it."""
    values = settings.model_dump(exclude=_OWN_CHOICE, warnings=False)
    hashes = {name: _hash(value) for name, value in values.items() if not name.startswith("registry_")}
    shapes = {name: profile.shape for name, profile in settings.profiles().items()}
    return uuid.uuid4().hex.encode(), Presence(socket.gethostname(), os.getpid(), shapes, hashes)


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=str, order="sorted")).hexdigest()[:8]


class Roster:
    """Fed the topic's records in order."""

    def __init__(self) -> None:
        self._heard: dict[bytes, tuple[Presence, float]] = {}

    def add(self, message: Message, *, fresh: bool) -> Presence | None:
        """A `fresh` record was written just now, whatever its writer's clock says."""
        key, now_s = message.key() or b"", time.time()
        self._heard.pop(key, None)
        try:
            presence = msgspec.json.decode(message.value() or b"", type=Presence)
        except (ValueError, RecursionError):
            return None
        self._heard[key] = presence, now_s if fresh else min(now_s, message.timestamp()[1] / 1000)
        return presence

    def known(self) -> Mapping[bytes, Presence]:
        """Those that have not said that they stopped. Some may have been killed."""
        return {key: presence for key, (presence, _) in self._heard.items()}

    def running(self) -> int:
        """Any thread may ask."""
        return sum(time.time() - heard_s < SILENCE_S for _, heard_s in self._heard.copy().values())
