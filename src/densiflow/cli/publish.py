"""`densiflow publish`."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import FILES, KAFKA, MAPPING, Flags, flag, with_settings
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings
    from densiflow.models.readings import Decoded

TARGET: Flags = {
    "topic": flag("Kafka", "TOPIC", "Where the readings go. Default: sensors.readings."),
    "partitions": flag("Kafka", "N", "Partitions of the topic, if it must be created. Default: 1."),
    "window": flag("Input", "SPAN", "The worker's window; no time closer than this is wild. Default: 1h."),
}


class _Skipped:
    """What the files hold besides readings."""

    def __init__(self) -> None:
        self._empty = 0
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def watch(self, batches: "Iterable[Decoded]") -> "Iterator[Decoded]":
        for batch in batches:
            self._empty += batch.empty
            for record in batch.rejected:
                self._reasons[record.reason] += 1
                self._examples.setdefault(record.reason, f"{record.file}, row {record.row}: {record.detail}")
            yield batch

    def __str__(self) -> str:
        lines = [
            f"  {n:,} {reason}, first in {self._examples[reason]}"
            for reason, n in self._reasons.most_common()
        ]
        return "\n".join([f"Skipped {self._reasons.total():,} rejected and {self._empty:,} empty.", *lines])


@with_settings(KAFKA, TARGET, MAPPING, FILES)
def publish(
    settings: "Settings",
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="CSV, TSV, JSON Lines or Parquet.")],
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="Follow the readings' times, X times as fast (1: real time)."),
    ] = None,
    rate: Annotated[float | None, typer.Option(metavar="N", help="Send at most N readings a second.")] = None,
) -> None:
    """Send the readings of files to a topic, in time order, as the JSON that a worker reads by default."""
    from rich.console import Console
    from rich.progress import Progress

    from densiflow.cli.lines import printable
    from densiflow.formats.files import read_files
    from densiflow.runtime.clients import connect
    from densiflow.runtime.sending import Pace, ensure_source, send

    if not all(bound is None or bound >= 1e-3 for bound in (speed, rate)):
        raise DensiflowError("--speed and --rate must be at least 0.001")
    if len(settings.topic) != 1:
        raise DensiflowError("publish sends to one topic; name it with --topic")
    topic, errors = settings.topic[0], Console(stderr=True)
    admin, skipped, stop = connect(settings), _Skipped(), threading.Event()
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Reading", total=None)
        with read_files(files, settings, time.time()) as recording:
            for note in recording.notes:
                errors.out(printable(note), highlight=False)
            ensure_source(admin, settings, topic)
            progress.update(task, description="Sending", total=recording.rows)
            handlers = {
                kind: signal.signal(kind, lambda *_: stop.set()) for kind in (signal.SIGINT, signal.SIGTERM)
            }
            try:
                batches, pace = skipped.watch(recording), Pace(speed, rate)
                sent = send(
                    batches, settings, topic, pace, stop, lambda n: progress.update(task, completed=n)
                )
            finally:
                for kind, handler in handlers.items():
                    signal.signal(kind, handler)
    typer.echo(f"{'Stopped. ' * stop.is_set()}Sent {sent:,} readings to {topic}.")
    typer.echo("\n".join(map(printable, str(skipped).split("\n"))))
    if stop.is_set():
        raise typer.Exit(130)
    if not sent:
        raise DensiflowError("the files hold no reading to send")
