"""`densiflow view`."""

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import INCIDENTS, KAFKA, with_settings
from densiflow.web import PAGE_ADDRESS

if TYPE_CHECKING:
    from densiflow.config.settings import Settings


@with_settings(KAFKA, INCIDENTS)
def view(
    settings: "Settings",
    http: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to serve the page.")] = PAGE_ADDRESS,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Host name the page is reached by, besides localhost; may repeat."),
    ] = None,
) -> None:
    """Serve a live page of every worker's sensors: densities, peers and alerts."""
    from densiflow.kafka.clients import connect
    from densiflow.web.follower import Follower
    from densiflow.web.live import serve_page

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    follower = Follower(settings)
    with suppress(KeyboardInterrupt), serve_page(follower, http, allow_host or ()) as url:
        connect(settings)
        with follower:
            print(f"The sensors of {settings.app} are at {url} (Ctrl-C stops)", flush=True)
            while True:
                time.sleep(3600)
