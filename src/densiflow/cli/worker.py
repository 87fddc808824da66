"""`densiflow worker`."""

import logging
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, MAPPING, TOPICS, WINDOWS, Flags, flag, with_settings
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.config.settings import Settings

WORKER: Flags = {
    "http": flag(
        "Worker", "HOST:PORT", "For /metrics, /healthz, /readyz. Default: 127.0.0.1:8321, or a free port."
    ),
    "refresh": flag(
        "Worker", "DURATION", "Publish a sensor with new readings at least this often. Default: by change."
    ),
    "retention": flag("Worker", "DURATION", "Forget a sensor after this much silence. Default: 30d."),
    "webhook": flag("Worker", "URL", "Deliver alerts there. Give a secret URL as DENSIFLOW_WEBHOOK instead."),
    "webhook_format": flag("Worker", "NAME", "alertmanager (default) or json."),
    "page_url": flag("Worker", "URL", "Where people reach `densiflow view`; the webhook links to it."),
    "memory": flag("Worker", "SIZE", "Keep within this much, such as 4Gi. Default: the container's limit."),
    "carry_over": Annotated[
        bool | None,
        typer.Option(
            "--carry-over", help="Take over state stored under another window.", rich_help_panel="Worker"
        ),
    ],
    "partitions": flag(
        "Worker", "N", "State partitions of a new app: the most workers it can use. Default: 8."
    ),
}

_SILENT = logging.CRITICAL + 1


@with_settings(KAFKA, TOPICS, WINDOWS, MAPPING, WORKER)
def worker(
    settings: "Settings",
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also log what Faust and the Kafka clients do.")
    ] = False,
) -> None:
    """Run one stream worker. Start more with the same --app to share the load."""
    logging.basicConfig(
        level=logging.INFO if verbose else _SILENT, format="%(asctime)s %(levelname)s %(message)s"
    )
    logging.getLogger("densiflow").setLevel(logging.INFO)
    from densiflow.runtime.environment import hide_faust_variables

    hide_faust_variables()
    from densiflow.agents.app import run_worker
    from densiflow.runtime.transport import FAUST_LOGGERS

    for library in ("densiflow.librdkafka", *FAUST_LOGGERS):
        logging.getLogger(library).setLevel(logging.getLogger().level)
    logging.getLogger("densiflow.librdkafka").disabled = not verbose

    status = 1
    try:
        run_worker(settings)
        status = 0
    except KeyboardInterrupt:
        status = 130
    except DensiflowError as error:
        print(f"densiflow: {error}", file=sys.stderr)
    except Exception:
        logging.getLogger("densiflow").exception(
            "the worker failed; its partitions will be restored from Kafka"
        )
    # A normal exit would wait for threads that are blocked on a broker that has gone.
    sys.stderr.flush()
    os._exit(status)
