"""`densiflow replay`: the worker's results from files, with no broker."""

import atexit
import gc
import math
import sys
import time
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import FILES, INCIDENTS, MAPPING, WINDOWS, with_settings
from densiflow.cli.signals import unwinding_on_signals
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings


class OutFormat(StrEnum):
    jsonl = "jsonl"
    parquet = "parquet"


class Kept(StrEnum):
    windows = "windows"
    rounds = "rounds"
    last = "last"


def _alerts_option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Alerts")


@with_settings(WINDOWS, MAPPING, FILES, INCIDENTS)
def replay(
    settings: "Settings",
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="CSV, JSON Lines, Parquet, Excel.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the results go. Earlier ones are replaced.")
    ],
    out_format: Annotated[
        OutFormat, typer.Option(help="JSON Lines as on the topics, or flat Parquet tables.")
    ] = OutFormat.jsonl,
    keep: Annotated[
        Kept, typer.Option(help="Densities and neighbours of each window, of each round, or only the last.")
    ] = Kept.windows,
    baseline: Annotated[
        list[Path] | None, _alerts_option("FILE", "Known-good readings to learn from first.")
    ] = None,
    baseline_from: Annotated[str | None, _alerts_option("TIME", "Learn first from this time on.")] = None,
    baseline_to: Annotated[str | None, _alerts_option("TIME", "Learn first up to this time.")] = None,
    truth: Annotated[
        Path | None, _alerts_option("FILE", "Known faults (sensor, from, to) to score the alerts against.")
    ] = None,
) -> None:
    """Turn files into densities, neighbours, alerts and a report, with no broker."""
    from rich.console import Console
    from rich.progress import Progress

    from densiflow.cli.replay.results import Results
    from densiflow.cli.replay.summary import Summary
    from densiflow.cli.spans import parse_when
    from densiflow.formats.files import read_files
    from densiflow.library.backtests import Backtester
    from densiflow.library.known_faults import faults_in_file
    from densiflow.library.pipeline import RowPipeline
    from densiflow.local.kernels import load_kernels

    atexit.register(gc.freeze)  # Its files are closed by then, so the exit need not collect garbage.
    now, rules, errors = time.time(), settings.rules(live=False), Console(stderr=True)
    span, backtester = parse_when(settings, None, baseline_from, baseline_to), None
    if truth:
        faults = faults_in_file(truth, settings, settings.source_for_file(files[0]), now)
        backtester = Backtester(faults, rules, span.end_s if span else math.inf)
    summary = Summary(rules, settings.incident_gap_s, out_format, backtester)
    results = Results(out, files, summary, out_format)
    progress = Progress(console=errors, transient=True, disable=not errors.is_terminal)
    with unwinding_on_signals() as check_signals, progress:
        task = progress.add_task("Reading", total=None)
        with read_files(files, settings, now) as recording, results:
            progress.update(task, description="Loading the kernels")
            load_kernels(rules, lambda: errors.print("Compiling the numeric kernels. Later runs skip this."))
            progress.update(task, description="Learning the baselines")
            with read_files(baseline, settings, now) if baseline else nullcontext(span and recording) as good:
                pipeline = RowPipeline(
                    rules,
                    now,
                    output=results.add,
                    output_all=results.add_all,
                    on_history=summary.note_history,
                    good=good,
                    span=span or (),
                    keep=keep.value,
                )
            progress.update(task, description="Replaying", total=recording.rows)
            for decoded in recording:
                check_signals()
                summary.note_input(decoded)
                pipeline.feed(decoded)
                progress.advance(task, len(decoded.readings) + len(decoded.rejected) + decoded.empty)
            pipeline.finish()
            progress.update(task, description="Writing the report")
            summary.conclude(recording.rows, recording.notes, settings.timezone)
    summary.show(Console(width=None if sys.stdout.isatty() else 200))
    if not summary.accepted:
        raise DensiflowError(summary.why_nothing(out))
    typer.echo(f"\nResults are in {out}. Open {out / 'report.html'} in a browser.")
