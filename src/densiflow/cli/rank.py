"""`densiflow rank`."""

from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, with_settings
from densiflow.cli.show import ZONE, From, To
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings

_AT_EACH_END = 15


@with_settings(KAFKA, ZONE)
def rank(
    settings: "Settings",
    group: Annotated[str | None, typer.Argument(help="Its whole name. Default: every group.")] = None,
    start: From = None,
    end: To = None,
    everyone: Annotated[bool, typer.Option("--all", help="List the middle of a large group too.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print every member as a line of JSON.")] = False,
) -> None:
    """List a group's members from history, from the lowest mean to the highest."""
    import msgspec

    from densiflow.cli.ranking_text import ranking_lines
    from densiflow.cli.spans import parse_when
    from densiflow.formats.fields.times import zone_of
    from densiflow.kafka.tailing import tail_topic
    from densiflow.models.records import to_json
    from densiflow.models.similarity.ranking import Ranking, read_window
    from densiflow.terminal import printable

    when = parse_when(settings, None, start, end)
    ranking, groups = Ranking(*when or ()), set()
    for batch in tail_topic(settings, "history", new=False, follow=False, warn=_warn):
        for message in batch:
            try:
                window = read_window(message.value() or b"")
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                place = f"{message.topic()}[{message.partition()}] offset {message.offset()}"
                _warn(
                    printable(f"passed over the message at {place}, which is not a history record: {error}")
                )
                continue
            groups.add(window.group)
            if group in (None, window.group):
                ranking.add(window)
    if groups and group is not None and group not in groups:
        raise DensiflowError(
            f"history has no group {group!r}; it has {', '.join(map(repr, sorted(groups)[:10]))}"
        )
    if not (records := ranking.records()):
        raise DensiflowError(f"history has no whole window {'in that span' if groups else 'yet'}")
    if json:
        typer.echo(b"\n".join(map(to_json, records)))
    else:
        lines = ranking_lines(records, zone_of(settings.timezone), len(records) if everyone else _AT_EACH_END)
        typer.echo("\n".join(lines))


def _warn(text: str) -> None:
    typer.echo(f"densiflow: {text}", err=True)
