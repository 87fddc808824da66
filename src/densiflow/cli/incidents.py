"""`densiflow incidents`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import INCIDENTS, KAFKA, with_settings
from densiflow.cli.show import ZONE
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings
    from densiflow.models.records import AlertRecord


@with_settings(KAFKA, INCIDENTS, ZONE)
def incidents(
    settings: "Settings",
    file: Annotated[
        Path | None, typer.Argument(help="An alerts.jsonl of replay. Default: the app's alerts topic.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Leave out those that ended before this.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="Only those that began before this.")
    ] = None,
    firing: Annotated[bool, typer.Option("--firing", help="Only those that have not ended.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print each as a line of JSON.")] = False,
) -> None:
    """List each asset's alerts as incidents, with their sensors in order of onset."""
    from densiflow.cli.spans import parse_when
    from densiflow.formats.fields.times import zone_of
    from densiflow.models.incidents import incidents
    from densiflow.models.records import to_json
    from densiflow.terminal import incident_lines

    when = parse_when(settings, None, start, end)
    found = incidents(_in_file(file) if file else _in_kafka(settings), settings.incident_gap_s)
    found = [one for one in found if not (firing and one.until)]
    if when:
        found = [one for one in found if one.since.timestamp() < when.end_s]
        found = [one for one in found if not one.until or one.until.timestamp() >= when.start_s]
    for one in found:
        typer.echo(to_json(one) if json else "\n".join(incident_lines(one, zone_of(settings.timezone))))
    if not (found or json):
        typer.echo("No incidents.")


def _in_file(file: Path) -> "Iterator[AlertRecord]":
    import msgspec

    from densiflow.models.records import AlertRecord

    try:
        with file.open(encoding="utf-8-sig") as lines:
            yield from (msgspec.json.decode(line, type=AlertRecord) for line in lines if line.strip())
    except OSError as error:
        raise DensiflowError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DensiflowError(
            f"{file} is not a file of alerts, such as replay's alerts.jsonl: {error}"
        ) from None


def _in_kafka(settings: "Settings") -> "Iterator[AlertRecord]":
    """With the alerts that are still firing, but so old that their topic has lost them."""
    import msgspec
    from confluent_kafka import KafkaException

    from densiflow.kafka.firing import read_firing
    from densiflow.kafka.tailing import tail_topic
    from densiflow.models.records import AlertRecord

    seen = set()
    for batch in tail_topic(settings, "alerts", new=False, follow=False, warn=_warn):
        for message in batch:
            try:
                alert = msgspec.json.decode(message.value() or b"", type=AlertRecord)
            except (ValueError, RecursionError):
                _warn(f"{message.topic()}[{message.partition()}] offset {message.offset()} is no alert")
            else:
                seen.add(alert.id)
                yield alert
    try:
        yield from (alert for alert, _ in read_firing(settings, wait=False) if alert.id not in seen)
    except KafkaException as error:
        _warn(f"alerts older than their topic keeps are left out: {error.args[0].str()}")


def _warn(text: str) -> None:
    typer.echo(f"densiflow: {text}", err=True)
