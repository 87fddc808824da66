"""`densiflow mute`, `accept` and `forget`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, with_settings
from densiflow.cli.show import ZONE
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings
    from densiflow.models.alerts.commands import Command

_PATTERN = typer.Argument(help="A sensor's name, in which * is any text and ? one character.")
Pattern = Annotated[str, _PATTERN]
_SOON = "Workers carry it out within seconds, or when they next start."
_NO_MATCH = "No sensor matches {} now."
_SENT = "The command was sent all the same, for a sensor that workers have not yet published."


def _send(settings: "Settings", commands: Sequence["Command"]) -> None:
    """Sends none if workers would pass over one."""
    import msgspec

    from densiflow.kafka.commands import send_commands
    from densiflow.models.alerts.commands import read_command

    try:
        for command in commands:
            read_command(msgspec.json.encode(command))
    except ValueError as error:
        raise DensiflowError(f"cannot send that command: {error}") from None
    send_commands(settings, commands)


def _matches_nothing(settings: "Settings", pattern: str) -> bool:
    """False if that cannot be told, which must not keep a command from being sent."""
    from densiflow.kafka.clients import connect
    from densiflow.kafka.sensor_search import any_sensor_matches

    admin = connect(settings)
    try:
        return not any_sensor_matches(settings, admin, pattern)
    except DensiflowError as error:
        typer.echo(f"Whether a sensor matches is not known: {error}.", err=True)
        return False


@with_settings(KAFKA)
def mute(
    settings: "Settings",
    pattern: Annotated[str | None, _PATTERN] = None,
    duration: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 30m or 2d.")] = "1h",
    lift: Annotated[bool, typer.Option("--lift", help="End the mutes of this very pattern.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="Show the mutes that are in force.")] = False,
) -> None:
    """Silence sensors' alerts for a time. Their readings still count, but teach the alerts nothing."""
    from densiflow.config.units import parse_seconds
    from densiflow.models.alerts.commands import Mute
    from densiflow.models.records import utc

    if listing and not (pattern or lift):
        _list_mutes(settings)
        return
    if listing or pattern is None:
        raise DensiflowError("give the pattern of the sensors to mute, or --list alone")
    now = time.time()
    try:
        until = now if lift else now + parse_seconds(duration)
        said = "Unmuted" if lift else f"Muted until {utc(until):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError) as error:
        raise DensiflowError(f"--for: {error}") from None
    _send(settings, [Mute(pattern, now, until)])
    typer.echo(f"{said}: {pattern}. {_SOON}")
    if _matches_nothing(settings, pattern):
        typer.echo(
            _NO_MATCH.format(pattern) + " The mute also covers sensors that appear later." * (not lift)
        )


def _list_mutes(settings: "Settings") -> None:
    from confluent_kafka import KafkaException

    from densiflow.kafka.clients import connect
    from densiflow.kafka.scanning import read_all
    from densiflow.kafka.tailing import partitions_of
    from densiflow.kafka.topics import Topics
    from densiflow.models.records import utc
    from densiflow.terminal import printable
    from densiflow.web.mutes import SentMutes

    topic, mutes = Topics(settings.app).commands(), SentMutes()
    try:
        partitions_of(connect(settings), topic)
        for message in read_all(settings, topic):
            mutes.add(message.value())
    except KafkaException as error:
        raise DensiflowError(f"cannot read {topic}: {error.args[0].str()}") from None
    lines = [f"Until {utc(one.until):%Y-%m-%d %H:%M:%S} UTC  {one.pattern}" for one in mutes.in_force()]
    typer.echo("\n".join(map(printable, lines)) or "Nothing is muted.")


@with_settings(KAFKA, ZONE)
def accept(
    settings: "Settings",
    pattern: Pattern,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Start of a good span.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Its end.")] = None,
) -> None:
    """Make the present, or a span of history, the baseline of sensors' alerts."""
    from densiflow.cli.spans import parse_when
    from densiflow.kafka.commands import read_pasts
    from densiflow.models.alerts.commands import Accept
    from densiflow.models.patterns import matching
    from densiflow.terminal import counted

    if (span := parse_when(settings, None, start, end)) is None:
        _send(settings, [Accept(pattern)])
        if _matches_nothing(settings, pattern):
            typer.echo(f"{_NO_MATCH.format(pattern)} {_SENT}")
        else:
            typer.echo(f"Accepted the present: {pattern}. {_SOON}")
        return
    pasts = read_pasts(settings, *span, warn=lambda text: typer.echo(text, err=True))
    if not (commands := [Accept(sensor, pasts[sensor]) for sensor in matching(pattern, pasts)]):
        raise DensiflowError(
            f"no sensor that matches {pattern!r} has a whole window of history in that span (angles are left "
            "out); `densiflow show SENSOR --from TIME` shows what there is"
        )
    _send(settings, commands)
    typer.echo(f"Accepted that span for {counted(len(commands), 'sensor')}. {_SOON}")


@with_settings(KAFKA)
def forget(
    settings: "Settings",
    pattern: Pattern,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask about a pattern with * or ?.")] = False,
) -> None:
    """Delete sensors' windows, totals and baselines, and resolve their alerts."""
    from densiflow.models.alerts.commands import Forget
    from densiflow.models.patterns import is_plain

    if not (yes or is_plain(pattern)):
        typer.confirm(f"Forget every sensor of {settings.app} that matches {pattern}?", abort=True)
    unmatched = _matches_nothing(settings, pattern)  # Afterwards, none would match.
    _send(settings, [Forget(pattern)])
    typer.echo(f"{_NO_MATCH.format(pattern)} {_SENT}" if unmatched else f"Forgot {pattern}. {_SOON}")
