"""The `densiflow` command."""

import sys

import typer

from densiflow.cli.broker import broker
from densiflow.cli.check import check
from densiflow.cli.compare import compare
from densiflow.cli.control import accept, forget, mute
from densiflow.cli.delete import delete
from densiflow.cli.demo import demo
from densiflow.cli.publish import publish
from densiflow.cli.rank import rank
from densiflow.cli.replay import replay
from densiflow.cli.show import show
from densiflow.cli.tail import tail
from densiflow.cli.view import view
from densiflow.cli.worker import worker
from densiflow.errors import DensiflowError

app = typer.Typer(
    help="Live probability densities, peer similarity and change alerts for sensor streams on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _root() -> None:
    """Settings come from flags, then DENSIFLOW_* variables, then -c FILE."""


app.command()(demo)
app.command()(worker)
app.command()(replay)
app.command()(broker)
app.command()(check)
app.command()(publish)
app.command()(tail)
app.command()(show)
app.command()(compare)
app.command()(rank)
app.command()(view)
app.command()(mute)
app.command()(accept)
app.command()(forget)
app.command()(delete)


def main() -> None:
    try:
        app()
    except DensiflowError as error:
        sys.exit(f"densiflow: {error}")
