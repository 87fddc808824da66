"""`densiflow show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, Flags, flag, with_settings

if TYPE_CHECKING:
    from densiflow.config.settings import Settings

ZONE: Flags = {
    "timezone": flag("Times", "ZONE", "Of times shown, and given without an offset. Default: UTC.")
}


def _time_option(name: str, text: str) -> object:
    return typer.Option(name, metavar="TIME", help=text, rich_help_panel="Times")


At = Annotated[
    str | None,
    _time_option("--at", "The window that holds this time: 2026-03-10T14:30, or 2d for two days ago."),
]
From = Annotated[str | None, _time_option("--from", "Take the windows from this time on.")]
To = Annotated[str | None, _time_option("--to", "Take the windows up to this time.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@with_settings(KAFKA, ZONE)
def show(
    settings: "Settings",
    sensor: Annotated[str, typer.Argument(help="Its whole name.")],
    at: At = None,
    start: From = None,
    end: To = None,
    json: Json = False,
) -> None:
    """Print a sensor's density: now, at a moment, or over a span of its history."""
    from densiflow.cli.spans import figures, heading, histogram, parse_when, record_for
    from densiflow.models.records import to_json

    record = record_for(settings, sensor, parse_when(settings, at, start, end))
    if json:
        typer.echo(to_json(record))
    else:
        typer.echo(
            "\n".join([heading(record, settings), "", *figures(record), "", *histogram(record)]).rstrip()
        )
