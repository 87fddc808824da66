"""What `check` does with topics, saved messages and files."""

import contextlib
import glob
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from densiflow.cli.check.report import Findings, print_settings, say
from densiflow.config.settings import Settings
from densiflow.config.sources import Source
from densiflow.config.unused_tables import Tables, notes_of_unused
from densiflow.errors import DensiflowError
from densiflow.formats.codecs.batch import MessageBatch
from densiflow.formats.fields.paths import Record
from densiflow.formats.fields.streams import notes_of_missing_tags
from densiflow.formats.files import DEFAULT_GROUP, read_files
from densiflow.formats.files.checks import Checks
from densiflow.formats.files.doubts import Doubt
from densiflow.formats.files.message_lines import LineContent
from densiflow.formats.files.opening import open_content
from densiflow.formats.files.text import as_bytes
from densiflow.formats.messages.decoder import Decoder
from densiflow.formats.suggest.suggestion import suggest
from densiflow.kafka.recent import recent_messages, source_partitions
from densiflow.models.readings import Origin
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.sink import KeepRejections
from densiflow.terminal import counted

_MAPPING = {"sensor", "value", "each", "quantity", "wide"}


def try_topics(settings: Settings, limit: int, show: int) -> bool:
    """Whether there are messages, and each topic's give readings or, lacking a mapping, a suggestion."""
    results, used = [], set[Tables]()
    for topic, partitions in source_partitions(settings).items():
        found = recent_messages(settings, topic, partitions, limit)
        if count := sum(map(len, found.values())):
            say(f"{topic}: {counted(count, 'recent message')}")
            results.append(_try_messages(settings, topic, found, show, used))
        else:
            say(f"{topic}: {'no messages' if partitions else 'no such topic'}")
        say()
    _say_unused(settings, used)
    return bool(results) and all(results)


def try_saved_messages(settings: Settings, files: Sequence[Path], key: str | None, show: int) -> bool:
    try:
        values = [file.read_bytes() for file in files]
    except OSError as error:
        raise DensiflowError(f"cannot read {error.filename}: {error.strerror}") from None
    messages = [Record(value, as_bytes(key) if key else None, at) for at, value in enumerate(values)]
    topics = settings.topic if "topic" in settings.model_fields_set else settings.topics()
    if not topics:
        raise DensiflowError("say with --topic which topic these messages are from")
    say(f"{counted(len(messages), 'message')}, as if from {topics[0]}")
    used: set[Tables] = set()
    passed = _try_messages(settings, topics[0], {0: messages}, show, used)
    _say_unused(settings, used)
    return passed


def _say_unused(settings: Settings, used: set[Tables]) -> None:
    for note in notes_of_unused(settings, used, " in these messages") if used else ():
        say(note)


def _try_messages(
    settings: Settings, topic: str, found: Mapping[int, list[Record]], show: int, used: set[Tables]
) -> bool:
    now, decoder, rules = time.time(), Decoder(settings), settings.rules(live=False)
    findings = Findings(rules, show)
    windows, turned_away = DensityStage(rules, SensorBudget(rules.max_sensors)), KeepRejections()
    source, timeless = settings.source_for_topic(topic), True
    checks = {partition: Checks(source, {}) for partition in found}
    for partition, messages in found.items():
        decoded = decoder.decode(Origin(topic, partition), messages, now)
        findings.add(decoded)
        checks[partition].add(decoded)
        timeless &= set(decoded.readings.time.tolist()) <= set(
            MessageBatch(Origin(topic), messages, now).record_s.tolist()
        )
        if len(decoded.readings):
            windows.apply(decoded.readings, Origin(topic, partition), now, turned_away)
    used |= decoder.used_tables
    findings.take_back(turned_away.rejected)
    findings.print()
    for note in notes_of_missing_tags(source, findings.streams):
        say()
        say(note)
    passed, messages = (
        all(map(_passes, checks.values())) and findings.readings > 0,
        [m for some in found.values() for m in some],
    )
    if findings.readings and source.time not in ("@record_time", "time") and timeless:
        say()
        say(f"No message has a time at {source.time}, so every reading takes its record's time.")
    if not passed or not source.model_fields_set & _MAPPING:
        suggestion = suggest(settings, topic, messages, now)
        better = Findings(rules, show)
        if suggestion.decoded:
            better.add(suggestion.decoded)
        news = suggestion.notes or (timeless and "time" in suggestion.source)
        if better.readings > findings.readings + len(turned_away.rejected) or (better.readings and news):
            _offer({"topic": topic, **suggestion.source}, better, suggestion.notes)
            return passed or not source.model_fields_set & _MAPPING
        if not findings.readings:
            say()
            say(" ".join(suggestion.notes))
    return passed


def _passes(checks: Checks) -> bool:
    try:
        checks.run()
    except Doubt as doubt:
        say()
        say(f"A check fails: {doubt}")
        return False
    return True


def try_files(settings: Settings, files: Sequence[Path], show: int) -> bool:
    now, failure = time.time(), None
    try:
        findings, notes = _read(settings, files, now, show)
    except DensiflowError as error:
        failure = error
    else:
        for note in notes:
            say(note)
        findings.print()
        if findings.readings:
            return True
    source = settings.source_for_file(files[0])
    if files[0].is_file() and not source.model_fields_set & _MAPPING:
        with contextlib.suppress(DensiflowError):
            if guess := _guess_file(settings, files[0], failure, now):
                guess = {"files": list(dict.fromkeys(glob.escape(file.name) for file in files)), **guess}
                better, notes = _read(
                    settings.model_copy(update={"sources": [Source(**guess)]}), files, now, show
                )
                if better.readings:
                    say(str(failure or ""))
                    _offer(guess, better, notes)
                    return True
    if failure:
        raise failure
    return False


def _read(settings: Settings, files: Sequence[Path], now: float, show: int) -> tuple[Findings, list[str]]:
    findings = Findings(settings.rules(live=False), show)
    with read_files(files, settings, now) as recording:
        for decoded in recording:
            findings.add(decoded)
        return findings, recording.notes


def _guess_file(settings: Settings, file: Path, failure: Exception | None, now: float) -> dict[str, Any]:
    """For messages, what `suggest` finds; for a table, all its candidates for the value."""
    doubt = failure if isinstance(failure, Doubt) else Doubt("")
    # A suggestion would make the same doubtful guess, and pass for having named it, unless it opens a list.
    doubtful = doubt.waiver and "allow" not in doubt.waiver
    content = open_content(file, file, settings, now)
    if isinstance(content, LineContent):
        source = suggest(settings, DEFAULT_GROUP, content.sample(), now).source
        return source if "each" in source or not doubtful else {}
    if doubtful:
        return {}
    # Line protocol can pass for a table.
    if content and settings.format == "json" and any("=" in name for name in content.names.names):
        return _guess_file(settings.model_copy(update={"format": "influx"}), file, None, now)
    values = [remedy for remedy in doubt.remedies if "value" in remedy]
    ways = [remedy for remedy in values if remedy["value"] == values[0]["value"]]
    return dict(ways[0]) if len(ways) == 1 else {}


def _offer(source: dict[str, Any], findings: Findings, notes: list[str]) -> None:
    say()
    say("Suggested settings:")
    say()
    print_settings(source)
    for note in notes:
        say(note)
    say("With those:")
    findings.print()
