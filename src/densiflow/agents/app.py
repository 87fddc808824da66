"""Putting a worker together and running it."""

import asyncio
import gc
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka.admin import AdminClient

from densiflow.agents.density import add_density_agent
from densiflow.agents.route import add_route_agent
from densiflow.agents.similarity import add_similarity_agent
from densiflow.config.settings import Settings
from densiflow.formats.decoder import Decoder
from densiflow.local.kernels import load_kernels
from densiflow.runtime.app import BatchApp
from densiflow.runtime.clients import connect
from densiflow.runtime.health import Health
from densiflow.runtime.memory import tune_allocators
from densiflow.runtime.shard import Context
from densiflow.runtime.topics import ensure_topics
from densiflow.runtime.worker import Worker
from densiflow.web.metrics import Metrics
from densiflow.web.server import serve

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Threads of Faust and of Kafka's clients may be left when it returns."""
    tune_allocators()
    rules, decoder = settings.rules(live=True), Decoder(settings)
    metrics, health = Metrics(settings), Health(settings.stall_timeout)
    metrics.ready.set_function(lambda: health.ready)
    metrics.healthy.set_function(lambda: not health.stalled())
    address = serve(settings.http, metrics.registry, health)
    admin = connect(settings)
    context = Context(rules, ensure_topics(admin, settings), metrics)
    log.info("connected to %s; metrics at http://%s/metrics", settings.broker, address)
    load_kernels(rules, lambda: log.info("compiling the numeric kernels; later starts skip this"))

    gc.freeze()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    # Every partition of each table may be waiting on Kafka at once.
    loop.set_default_executor(ThreadPoolExecutor(4 * context.topics.partitions + 32))
    loop.run_until_complete(_run(settings, context, decoder, admin, health))


async def _run(
    settings: Settings, context: Context, decoder: Decoder, admin: AdminClient, health: Health
) -> None:
    worker = Worker(BatchApp(settings), context, admin, health)
    add_route_agent(worker, decoder)
    add_density_agent(worker)
    add_similarity_agent(worker)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, worker.stopping.set)
    await worker.run()
