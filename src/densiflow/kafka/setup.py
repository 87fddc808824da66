"""Making the application's topics, and the checks on ones that exist."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, TopicDescription

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError, IncompatibleStateError
from densiflow.kafka.admin import alter, create, describe, topic_names, topic_settings, was_written
from densiflow.kafka.topics import BATCH_BYTES, DEFAULT_PARTITIONS, RECORD_BYTES, Topics, select_sources

log = logging.getLogger(__name__)

_LEAST_INTERNAL_BYTES = 1_000_000
"""Routed readings are cut into records of up to 900 kB."""
_LEAST_OUTPUT_BYTES = 128 << 10
"""A rejection repeats up to 64 KiB of its message, in Base64."""
_CLEAN_UP = ("cleanup.policy", "retention.ms", "retention.bytes")


class Problem(NamedTuple):
    text: str
    fatal: bool = True


def ensure_topics(admin: AdminClient, settings: Settings) -> tuple[Topics, list[str]]:
    """Create what is missing; refuse what could lose state or stop a partition. Gives the sources too."""
    try:
        wanted = wanted_topics(admin, settings)
        found = describe(admin, wanted)
        refuse_foreign_logs(admin, settings, found)
        topics = stored_topics(settings, found)
        if missing := {name: config for name, config in wanted.items() if name not in found}:
            log.info("creating topics %s", ", ".join(sorted(missing)))
            create(admin, missing, topics.partitions)
            topics = stored_topics(settings, describe(admin, wanted, expected=True))
        actual = topic_settings(admin, topics.own())
        _apply_history(admin, settings, topics, actual)
        for problem in problems(topics, actual):
            if problem.fatal:
                raise DensiflowError(problem.text)
            log.warning(problem.text)
        limit = min(int(has.get("max.message.bytes", _LEAST_OUTPUT_BYTES)) for has in actual.values())
        topics = replace(topics, batch_bytes=min(BATCH_BYTES, limit * 9 // 10))
        return topics, select_sources(settings, topic_names(admin) if settings.topic_patterns() else [])
    except KafkaException as error:
        raise DensiflowError(f"cannot set up the topics of {settings.app}: {error.args[0].str()}") from None


def _apply_history(
    admin: AdminClient, settings: Settings, topics: Topics, actual: Mapping[str, dict[str, str]]
) -> None:
    """Only a `history` that is given shortens what the topic keeps. A refusal is left to `problems`."""
    name = topics.output("history")
    if not (has := actual.get(name)) or "retention.ms" not in has:
        return
    wanted = topics.own()[name]["retention.ms"]
    if has["retention.ms"] == wanted or (_keeps(has, wanted) and "history" not in settings.model_fields_set):
        return
    try:
        alter(admin, name, {"retention.ms": wanted})
    except KafkaException as error:
        log.warning("cannot set retention.ms=%s on %s: %s", wanted, name, error.args[0].str())
    else:
        log.info("changed retention.ms of %s from %s to %s", name, has["retention.ms"], wanted)
        has["retention.ms"] = wanted


def _keeps(has: Mapping[str, str], least_ms: str) -> bool:
    kept_ms = int(has["retention.ms"])
    return kept_ms < 0 or 0 <= int(least_ms) <= kept_ms


def wanted_topics(admin: AdminClient, settings: Settings) -> dict[str, Mapping[str, str]]:
    """The app's own topics and the sources that it names, with the settings to make them with."""
    if both := set(settings.topics()) & Topics(settings.app).reserved():
        raise DensiflowError(f"{min(both)} is one of this application's own topics, so it cannot be a source")
    stored = describe(admin, [Topics(settings.app).changelog("similarity")])
    own = _named_topics(settings, stored).own()
    if any(source.format == "sparkplug" for source in settings.active_sources()):
        own |= Topics(settings.app).for_sparkplug()
    return own | {source: {} for source in settings.topics()}


def _named_topics(settings: Settings, existing: Collection[str]) -> Topics:
    """A second stage that has stored state stays when it is switched off, to end its alerts and records."""
    has_state = Topics(settings.app).changelog("similarity") in existing
    second_stage = has_state or not settings.rules(live=True).densities_alone
    return Topics(settings.app, history_s=settings.history_s, second_stage=second_stage)


def refuse_foreign_logs(
    admin: AdminClient, settings: Settings, found: Mapping[str, TopicDescription]
) -> None:
    """A worker would purge such a topic, and once the changelogs are made, `delete` would remove it."""
    topics = Topics(settings.app)
    if found.keys() & topics.changelogs():
        return
    for name in topics.logs():
        if name in found and was_written(admin, found[name]):
            raise DensiflowError(
                f"the app {settings.app} needs the name {name} for an internal topic. A topic of that name "
                "has been written to, but the app has no changelog, so it is left as it is: use another --app"
            )


def stored_topics(settings: Settings, found: Mapping[str, TopicDescription]) -> Topics:
    """With as many partitions as the internal topics have, or will have."""
    counts = {name: len(found[name].partitions) for name in Topics(settings.app).internal() if name in found}
    partitions = settings.partitions or next(iter(counts.values()), DEFAULT_PARTITIONS)
    for name, count in counts.items():
        if count != partitions:
            raise IncompatibleStateError(
                f"{name} has {count} partitions, not {partitions}, and stored state cannot be repartitioned: "
                f"run with --partitions {count}, or start afresh under a new --app"
            )
    return replace(_named_topics(settings, found), partitions=partitions)


def problems(topics: Topics, actual: Mapping[str, Mapping[str, str]]) -> Iterator[Problem]:
    """In the settings of the app's topics. A setting that the cluster does not show is not judged."""
    for name, has in actual.items():
        yield from _problems_of(topics, name, has)


def _problems_of(topics: Topics, name: str, has: Mapping[str, str]) -> Iterator[Problem]:
    def advice(key: str, value: object) -> str:
        return f"because {name} has {key}={has[key]}: set {key}={value} on that topic"

    wanted, internal = topics.own()[name], name in topics.internal()
    for key in _CLEAN_UP:
        if (value := wanted.get(key)) and has.get(key, value) != value:
            if key == "retention.ms" and _keeps(has, value):
                continue
            if internal:
                yield Problem(f"state could be lost, {advice(key, value)}")
            elif name == topics.output("rejected"):
                yield Problem(f"Kafka would refuse a rejection that names no sensor, {advice(key, value)}")
            elif name == topics.commands() and key == "cleanup.policy":
                yield Problem(
                    f"Kafka would refuse `mute`, `accept` and `forget`, {advice(key, value)}", False
                )
            else:
                yield Problem(f"a record that is still needed may be removed, {advice(key, value)}", False)
    least = _LEAST_INTERNAL_BYTES if internal else _LEAST_OUTPUT_BYTES
    if int(has.get("max.message.bytes", least)) < least:
        yield Problem(
            f"a record of {least:,} bytes would not fit, {advice('max.message.bytes', RECORD_BYTES)}"
        )
    if internal and has.get("unclean.leader.election.enable") == "true":
        yield Problem(f"state could be lost, {advice('unclean.leader.election.enable', 'false')}", False)
