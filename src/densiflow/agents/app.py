"""Putting a worker together and running it."""

import asyncio
import gc
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import uvloop

from densiflow.agents.commands import Commands
from densiflow.agents.density import add_density_agent
from densiflow.agents.route import add_route_agent
from densiflow.agents.similarity import add_similarity_agent
from densiflow.agents.timers import add_timers
from densiflow.agents.webhook import Webhook
from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.formats.messages.decoder import Decoder
from densiflow.kafka.clients import connect
from densiflow.kafka.firing import list_earlier_alerts
from densiflow.kafka.setup import ensure_topics
from densiflow.kafka.topics import Topics
from densiflow.local.kernels import load_kernels
from densiflow.monitoring.health import Health
from densiflow.monitoring.http_port import serve
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.bare_names import keep_bare_names
from densiflow.runtime.birth_log import BirthLog
from densiflow.runtime.client.connection import Connection
from densiflow.runtime.memory import tune_allocators, within_budget
from densiflow.runtime.worker import Worker
from densiflow.webhook.receiver import Receiver

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Threads may be left when it returns."""
    tune_allocators()
    rules = within_budget(settings.rules(live=True), settings.memory)
    decoder, clock = Decoder(settings, BirthLog(settings), rules.max_sensors), Clock()
    receiver = Receiver(settings) if settings.webhook else None
    metrics, health = Metrics(settings), Health(settings.stall_timeout, clock)
    metrics.ready.set_function(lambda: not health.not_ready())
    metrics.stalled_seconds.set_function(health.stalled_s)
    metrics.healthy.set_function(lambda: not health.stalled())
    address = serve(settings.http, metrics.registry, health)
    topics, sources = _prepare_topics(settings)
    log.info("connected to %s; metrics at http://%s/metrics", settings.broker, address)
    if rules.densities_alone:
        log.info("with neighbours = 0 and alerts = false, only densities and history are made")
    if receiver and not topics.second_stage:
        log.warning("the webhook will get nothing, because alerts are off")
    webhook = Webhook(settings, receiver) if receiver and topics.second_stage else None
    formats = {source.format for source in settings.active_sources()}
    load_kernels(rules, lambda: log.info("compiling the numeric kernels; later starts skip this"), formats)

    async def run() -> None:
        worker = Worker(Connection(settings, health, metrics, clock), rules, topics, sources)
        add_route_agent(worker, settings, decoder)
        commands = Commands()
        worker.follow(topics.commands(), commands.add)
        add_density_agent(worker, commands)
        if topics.second_stage:
            add_similarity_agent(worker, settings, commands)
        add_timers(worker)
        if webhook:
            webhook.add_to(worker)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, worker.stopping.set)
        await worker.run()

    gc.collect()  # It ends the admin client, with its threads.
    gc.freeze()
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    # Threads start only when needed. Other work must not queue behind the groups being scored.
    loop.set_default_executor(ThreadPoolExecutor(topics.partitions + 16))
    loop.run_until_complete(run())


def _prepare_topics(settings: Settings) -> tuple[Topics, list[str]]:
    topics, sources = ensure_topics(admin := connect(settings), settings)
    keep_bare_names(topics, settings)
    if topics.second_stage:
        list_earlier_alerts(admin, settings)
    return topics, sources
