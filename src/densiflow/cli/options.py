"""Flags that several commands share, and their way into Settings."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from densiflow.errors import DensiflowError

Flags = Mapping[str, Any]
"""Setting name to its annotated flag. An absent flag is None, so that variables and the file show through."""

_MAIN, _PAPERS = "Main settings", "The papers' methods"
"""The first panel of settings in --help, and the last."""


def flag(panel: str, metavar: str, text: str, *, repeat: bool = False) -> Any:
    option = typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False)
    return Annotated[list[str] | None, option] if repeat else Annotated[str | None, option]


KAFKA: Flags = {
    "broker": flag(_MAIN, "HOST:PORT", "Bootstrap brokers. Default: 127.0.0.1:9092."),
    "app": flag(_MAIN, "ID", "Consumer group, and prefix of the output topics. Default: densiflow."),
}
TOPICS: Flags = {
    "topic": flag(_MAIN, "TOPIC", "Topic of readings. Default: sensors.readings.", repeat=True),
    "topic_pattern": flag("Kafka", "REGEX", "Read every topic whose whole name matches."),
    "registry_url": flag("Kafka", "URL", "Schema Registry, for avro, json-schema and protobuf."),
}
WINDOWS: Flags = {
    "window": flag(_MAIN, "SPAN", "Event time (1h, 7d) or a number of readings (10000). Default: 1h."),
    "sub_windows": flag("Windows", "N", "Sub-windows in a window, the open one included. Default: 20."),
    "every": flag("Windows", "SPAN", "How often to publish and compare. Default: one sub-window."),
    "estimator": flag(_PAPERS, "NAME", "clustered (default), or single for the published method."),
    "kernel": flag(_PAPERS, "NAME", "For the single estimator: normal (default) or uniform."),
    "period": flag("Windows", "P", "Values are angles that wrap at P, such as 360."),
    "weight": flag("Windows", "NAME", "time (as long as a value held), readings, or auto (default)."),
    "counter": Annotated[
        bool | None,
        typer.Option(
            "--counter", help="Values are running totals: use their rate.", rich_help_panel="Windows"
        ),
    ],
    "duplicates": flag("Windows", "NAME", "reject (default) or keep a repeat of a reading's time and value."),
    "alerts": Annotated[
        bool | None,
        typer.Option(
            "--alerts/--no-alerts",
            help="Whether alerts are raised. Default: yes.",
            rich_help_panel="Alerts",
            show_default=False,
        ),
    ],
    "silence": flag("Alerts", "DURATION", "How long silence is normal. Default: learnt per sensor."),
    "tolerance": flag(_MAIN, "X", "A change smaller than X, in the sensor's unit, raises no alert."),
    "sensitivity": flag("Alerts", "X", "low, normal (default), high, or a factor from 0.1 to 4."),
    "relearn": flag("Alerts", "DURATION", "After this a drift is the new normal; or never. Default: 7d."),
    "limits": flag(
        _MAIN, "LOW..HIGH", "Alert on values outside these; they still count. ..80 is open below."
    ),
    "limit_share": flag("Alerts", "SHARE", "How much of a window may be past the limits. Default: 5%."),
    "neighbours": flag(
        "Similarity", "N|all", "Most similar peers listed per sensor; 0 for none. Default: 10."
    ),
    "epsilon": flag(_PAPERS, "E", "Largest relative error of similar sensors. Default: no bound."),
    "delta": flag(_PAPERS, "D", "Largest absolute error of similar sensors. Default: by sample size."),
}
MAPPING: Flags = {
    "format": flag(
        "Input",
        "NAME",
        "json (default), connect, influx, senml, avro, json-schema, protobuf, sparkplug, text, double, "
        "float, int16, int32 or int64.",
    ),
    "each": flag("Input", "PATH", "Where a message holds several readings."),
    "sensor": flag(_MAIN, "PATH", "Column or path of the sensor's name. Default: sensor."),
    "value": flag(_MAIN, "PATH", "Column or path of the value; may repeat. Default: value.", repeat=True),
    "time": flag(_MAIN, "PATH", "Column or path of the time. Default: time."),
    "group": flag(_MAIN, "PATH", "Column or path of the peer group. Default: group."),
    "quantity": flag("Input", "PATH", "Column or path that says which quantity a value is."),
    "unit": flag("Input", "PATH", "Column or path of the value's unit. Units are kept apart."),
    "asset": flag("Input", "PATH", "Column or path of the machine that the sensor belongs to."),
    "labels": flag(
        "Input", "[NAME=]PATH", "Column or path of a label, such as site; may repeat.", repeat=True
    ),
    "where": flag("Input", "PATH=PATTERN", "Read only what matches; may repeat.", repeat=True),
    "derived": flag("Input", "NAME=EXPR", "Work out a quantity: 'power=volts*amps'.", repeat=True),
    "when": flag("Input", "EXPR", "Read only while this holds, such as 'rpm > 100'."),
    "unless": flag("Input", "PATH=PATTERN", "Reject what is marked so; may repeat.", repeat=True),
    "status": flag("Input", "PATH", "Column or path of a status that must be good, or none.", repeat=True),
    "time_unit": flag("Input", "s|ms|us|ns", "Unit of epoch times. Default: told by their size."),
    "time_format": flag("Input", "FORMAT", "How times are spelled, such as '%d/%m/%Y %H:%M'."),
    "timezone": flag("Input", "ZONE", "Zone of times without an offset (Europe/Berlin). Default: UTC."),
    "range": flag("Input", "LOW..HIGH", "Reject values outside this as impossible. 0.. is open above."),
    "states": flag("Input", "WORD=X", "Numbers for words, such as open=1,closed=0.", repeat=True),
    "error_codes": flag("Input", "X,Y", "Reject these values, such as -127,85.", repeat=True),
}
FILES: Flags = {
    "wide": Annotated[
        bool | None,
        typer.Option(
            "--wide", help="Each value column is a sensor, and all are peers.", rich_help_panel="Files"
        ),
    ],
    "time_step": flag(
        "Files", "DURATION", "The time column is a counter; one step is this long, such as 5s."
    ),
    "time_start": flag("Files", "TIME", "When that counter was 0. Default: 1970-01-01."),
    "date_order": flag(
        "Files", "dmy|mdy|ymd", "Order in dates such as 01/02/2024. Default: told by the file."
    ),
    "decimal": flag("Files", "point|comma", "Decimal mark. Default: told by the file."),
    "separator": flag(
        "Files", "CHAR", "Between cells: a character, tab or space. Default: told by the file."
    ),
    "allow": flag("Files", "disorder|rejections", "Read on although that check fails.", repeat=True),
    "sheet": flag("Files", "NAME", "Of a workbook. Default: its only sheet with cells."),
    "encoding": flag("Files", "NAME", "Of text files, such as cp1252 or utf-16. Default: utf-8."),
}
INCIDENTS: Flags = {
    "incident_gap": flag("Alerts", "DURATION", "Alerts this close are one incident. Default: window / 4."),
}

_CONFIG = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="Settings file (TOML).")]


def with_settings(*groups: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of `groups` and `-c`, and pass it the Settings as its first argument."""
    shared = {name: annotation for group in groups for name, annotation in group.items()}
    shared = {name: shared[name] for name in sorted(shared, key=lambda name: _place(shared[name]))}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            from densiflow.config.settings import load_settings

            _check_text(arguments.values())
            flags = {name: value for name in shared if (value := arguments.pop(name)) is not None}
            command(load_settings(config, flags), **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in {"config": _CONFIG, **shared}.items()
        ]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return run

    return decorate


def _place(annotation: Any) -> int:
    """--help shows the panels in the order of their first flags."""
    _, option = get_args(annotation)
    return {_MAIN: -1, _PAPERS: 1}.get(option.rich_help_panel, 0)


def _check_text(arguments: Iterable[object]) -> None:
    """A path may hold any bytes, but names and settings are UTF-8 in Kafka and in the results."""
    for argument in arguments:
        if isinstance(argument, list):
            _check_text(argument)
        elif isinstance(argument, str):
            try:
                argument.encode()
            except UnicodeEncodeError:
                raise DensiflowError(f"the argument {os.fsencode(argument)!r} is not UTF-8") from None
