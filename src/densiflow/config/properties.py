"""The table `[kafka]`: librdkafka's own properties, for every client of every command."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SecretStr

from densiflow.models.patterns import matching

_GUARANTEE = "densiflow sets it, so that every reading counts once"
_REFUSED = {
    "bootstrap.servers": "set broker instead",
    "metadata.broker.list": "set broker instead",
    "compression.codec": "set compression instead",
    "compression.type": "set compression instead",
    "session.timeout.ms": "set group_timeout instead",
    "max.poll.interval.ms": "set stall_timeout instead",
    "enable.ssl.certificate.verification": "the broker's certificate is always verified",
    "ssl.endpoint.identification.algorithm": "the broker's host name is always verified",
} | dict.fromkeys(
    [
        "acks", "request.required.acks", "enable.idempotence", "enable.gapless.guarantee", "transactional.id",
        "retries", "message.send.max.retries", "message.timeout.ms", "delivery.timeout.ms", "partitioner",
        "delivery.report.only.error", "queue.buffering.max.*", "queuing.strategy", "isolation.level",
        "group.*", "partition.assignment.strategy", "auto.offset.reset", "enable.auto.*", "auto.commit.*",
        "enable.partition.eof", "check.crcs", "allow.auto.create.topics", "topic.acks",
        "topic.request.required.acks", "max.in.flight*",
        "topic.message.timeout.ms", "topic.delivery.timeout.ms", "topic.partitioner", "topic.auto.*",
        "topic.enable.auto.*", "topic.queuing.strategy", "default.topic.config*", "logger",
    ],
    _GUARANTEE,
)  # fmt: skip


def _checked(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    properties = dict(_flattened(table))
    for pattern, reason in _REFUSED.items():
        for name in matching(pattern, properties):
            raise ValueError(f"{name} cannot be set here: {reason}")
    return properties


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | SecretStr]]:
    """TOML reads `client.rack` as a table within a table, and a variable spells it CLIENT_RACK."""
    for key, value in table.items():
        name = prefix + key.replace("_", ".")
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        elif isinstance(value, bool):
            yield name, str(value).lower()
        else:
            yield name, value if isinstance(value, SecretStr) else str(value)


Properties = Annotated[dict[str, SecretStr], BeforeValidator(_checked)]
"""Any of them may be a secret."""
