"""The `densiflow` command."""

import gc
import os
import sys
from importlib.metadata import version
from tempfile import gettempdir
from typing import Annotated

import typer

from densiflow.cli.broker import broker
from densiflow.cli.check import check
from densiflow.cli.compare import compare
from densiflow.cli.control import accept, forget, mute
from densiflow.cli.delete import delete
from densiflow.cli.demo import demo
from densiflow.cli.incidents import incidents
from densiflow.cli.publish import publish
from densiflow.cli.rank import rank
from densiflow.cli.replay import replay
from densiflow.cli.show import show
from densiflow.cli.tail import tail
from densiflow.cli.view import view
from densiflow.cli.worker import worker
from densiflow.disks import NO_ROOM
from densiflow.errors import DensiflowError

app = typer.Typer(
    help="Live probability densities, peer similarity and change alerts for sensor streams on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"densiflow {version('densiflow')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")


@app.callback()
def _root(_: Annotated[bool, _VERSION] = False) -> None:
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
app.command()(incidents)
app.command()(view)
app.command()(mute)
app.command()(accept)
app.command()(forget)
app.command()(delete)


def main() -> None:
    gc.set_threshold(100_000)  # Imports make many objects that last, and looking through them is wasted.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and no command needs them.
    try:
        app()
    except DensiflowError as error:
        sys.exit(f"densiflow: {error}")
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        sys.exit(
            f"densiflow: cannot write a working file: {error.strerror}. Temporary files go to {gettempdir()} "
            "(TMPDIR names another folder), and compiled kernels to numba's cache (NUMBA_CACHE_DIR does)"
        )
