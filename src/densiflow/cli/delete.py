"""`densiflow delete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, with_settings

if TYPE_CHECKING:
    from densiflow.config.settings import Settings


@with_settings(KAFKA)
def delete(
    settings: "Settings", yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False
) -> None:
    """Delete an app's state, outputs and offsets, after listing them. Source topics are kept."""
    from densiflow.kafka.clients import connect
    from densiflow.kafka.deleting import belongings, delete_app

    admin = connect(settings)
    topics, offsets = belongings(admin, settings)
    typer.echo(f"The app {settings.app} on {settings.broker} has:")
    for topic in topics:
        typer.echo(f"  topic {topic}")
    if offsets:
        typer.echo(f"  the offsets of the group {settings.app}")
    if not yes:
        typer.confirm("Delete these for good?", abort=True)
    delete_app(admin, settings, topics)
    typer.echo(f"Deleted {settings.app}.")
