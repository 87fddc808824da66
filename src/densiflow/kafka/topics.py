"""The application's topics: their names and settings, and which others it reads."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from densiflow.config.settings import DEFAULT_HISTORY_S, Settings

DEFAULT_PARTITIONS = 8
RECORD_BYTES = 8 << 20
LEAST_BATCH_BYTES, BATCH_BYTES = 120_000, 900_000
"""Before compression. The first fits any topic that a worker accepts, and the second any internal one. A
reader gets no less than a batch, and one of megabytes never passes a consumer's quota."""

_LARGE = {"max.message.bytes": str(RECORD_BYTES)}
# Only closed segments are compacted or purged. Small ones keep a restart short.
_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": "600000"}
_COMPACTED = {**_LARGE, **_SEGMENTS, "cleanup.policy": "compact"}
_EVENTS = {**_LARGE, "cleanup.policy": "delete"}
# Workers purge these logs up to each checkpoint, so Kafka must never expire them.
_LOG = {**_EVENTS, **_SEGMENTS, "retention.ms": "-1", "retention.bytes": "-1"}
_FLEETING = {**_EVENTS, **_SEGMENTS, "retention.ms": "600000"}
_HISTORY_SEGMENTS = 30
"""Kafka expires whole segments, so history is kept this much longer: one part in so many."""


def _history(history_s: float) -> dict[str, str]:
    kept_ms = math.ceil(history_s * 1000)
    segment_ms = max(kept_ms // _HISTORY_SEGMENTS, int(_SEGMENTS["segment.ms"]))
    return {**_EVENTS, "retention.ms": str(kept_ms), "retention.bytes": "-1", "segment.ms": str(segment_ms)}


@dataclass(frozen=True)
class Topics:
    app: str
    partitions: int = DEFAULT_PARTITIONS
    history_s: float | None = DEFAULT_HISTORY_S
    batch_bytes: int = field(default=LEAST_BATCH_BYTES, compare=False)
    """The size of batch that all of them take."""
    second_stage: bool = True
    """Whether the app has the topics of the similarity agent: its log, its changelog and its outputs."""

    @property
    def stages(self) -> tuple[str, ...]:
        return ("density", "similarity") if self.second_stage else ("density",)

    def output(self, name: str) -> str:
        return f"{self.app}.{name}"

    def log(self, stage: str) -> str:
        """The internal topic that feeds the density or the similarity stage."""
        return f"{self.app}-{'readings' if stage == 'density' else 'digests'}"

    def changelog(self, stage: str) -> str:
        return f"{self.app}-{stage}-changelog"

    def logs(self) -> list[str]:
        return [self.log(stage) for stage in self.stages]

    def changelogs(self) -> list[str]:
        """An app is known by these."""
        return [self.changelog(stage) for stage in self.stages]

    def commands(self) -> str:
        """Operators' commands, all in its first partition."""
        return f"{self.app}-commands"

    def firing(self) -> str:
        return self.output("firing")

    def workers(self) -> str:
        """Where running workers make themselves known, all in its first partition."""
        return self.output("workers")

    def births(self) -> str:
        """Made only by a worker that reads Sparkplug B."""
        return f"{self.app}-births"

    def partition_of(self, key: str) -> int:
        """Where Kafka's Java client would put that key."""
        # It loads numba, which `tail` can do without.
        from densiflow.models.partitioning import key_partitions

        return int(key_partitions([key.encode()], self.partitions)[0])

    def internal(self) -> dict[str, Mapping[str, str]]:
        return dict.fromkeys(self.logs(), _LOG) | dict.fromkeys(self.changelogs(), _COMPACTED)

    def outputs(self) -> dict[str, Mapping[str, str]]:
        configs = {"density": _COMPACTED, "rejected": _EVENTS}
        if self.second_stage:
            # Alerts are few, and one that has been firing for weeks must still be there to read.
            alerts = {**_EVENTS, "retention.ms": "-1"}
            configs |= {"similarity": _COMPACTED, "groups": _COMPACTED, "alerts": alerts}
        if self.history_s:
            configs["history"] = _history(self.history_s)
        return {self.output(name): config for name, config in configs.items()}

    def own(self) -> dict[str, Mapping[str, str]]:
        """The app's topics, with the settings that they are made with."""
        others = {self.commands(): {**_EVENTS, "retention.ms": "-1"}, self.workers(): _FLEETING}
        firing = {self.firing(): _COMPACTED} if self.second_stage else {}
        return self.internal() | self.outputs() | firing | others

    def for_sparkplug(self) -> dict[str, Mapping[str, str]]:
        return {self.births(): {**_LARGE, "cleanup.policy": "compact"}}

    def reserved(self) -> set[str]:
        """Every name that a topic of the app can have."""
        return {*Topics(self.app).own(), self.births()}


def foreign_topics(app: str, existing: Collection[str]) -> list[str]:
    """Those that are neither Kafka's nor any app's own. An app is recognised by its density changelog."""
    suffix = Topics("").changelog("density")
    apps = {app, *(name.removesuffix(suffix) for name in existing if name.endswith(suffix))}
    own = {name for one in apps for name in Topics(one).reserved()}
    return sorted(name for name in existing if name not in own and not name.startswith("__"))


def select_sources(settings: Settings, existing: Collection[str]) -> list[str]:
    """The topics that the settings name, and the foreign ones that match a pattern."""
    patterns = settings.topic_patterns()
    foreign = foreign_topics(settings.app, existing)
    matched = [name for name in foreign if any(re.fullmatch(pattern, name) for pattern in patterns)]
    return sorted({*settings.topics(), *matched})
