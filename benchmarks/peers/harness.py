"""One run of one peer, measured in the same way for all.

1. The peer starts, counts the warm-up, and goes idle. None of that is measured.
2. The measured readings are sent. For a backlog, the peer is frozen while they pile up.
3. The clock stops at their last snapshot. CPU runs on until the peer is idle.
4. Every sensor must have a snapshot with exactly the readings it was sent.
5. SIGTERM. Its CPU and bytes count, so that no peer's state goes unwritten because the run was short.
"""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.peers.disk import DiskUse
from benchmarks.peers.job import PARTITIONS, Job, Phase, send, sensor_number, total_of
from benchmarks.peers.launch import Peer
from benchmarks.peers.processes import Idleness, Process

_LONGEST_FREEZE_S = 4.0  # well within every peer's group timeout
_SAMPLE_EVERY_S = 0.25
_PATIENCE_S = 300.0


@dataclass(frozen=True)
class Result:
    """NaN stands for what does not apply, or could not be seen."""

    readings: float
    cpu_us: float
    rate: float
    memory_mb: float
    written_bytes: float
    readings_a_snapshot: float
    delay_s: float
    delay_p99_s: float


@dataclass(frozen=True)
class Cluster:
    """`logs` is the broker's `log.dirs`, where the bytes written are counted."""

    address: str
    logs: Path | None


def measure(peer: Peer, job: Job, cluster: Cluster, workers: int = 1) -> Result:
    """Raises RuntimeError if the peer fails, or does not count every reading exactly once."""
    phases = job.warm_up, job.measured, job.remainder
    with ExitStack() as stack:
        app = stack.enter_context(new_app(cluster.address))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = peer.command(cluster.address, app, str(folder / "state"))
        processes = [
            stack.enter_context(closing(Process(command, folder / f"{number}.log")))
            for number in range(workers)
        ]
        run = _Run(peer, cluster, app, processes, folder / "state")
        return stack.enter_context(closing(run)).measure(job, *phases)


@contextmanager
def new_app(broker: str) -> Iterator[str]:
    """A new application's name, with its input and output topics. All its topics are deleted afterwards."""
    app, admin = f"bench-{uuid.uuid4().hex[:12]}", AdminClient({"bootstrap.servers": broker})
    new = [NewTopic(f"{app}.{name}", PARTITIONS) for name in ("input", "density")]
    for answer in admin.create_topics(new).values():
        answer.result()
    try:
        yield app
    finally:
        wait(
            admin.delete_topics(
                [name for name in admin.list_topics(timeout=30).topics if app in name]
            ).values()
        )


class _Run:
    def __init__(
        self, peer: Peer, cluster: Cluster, app: str, processes: list[Process], folder: Path
    ) -> None:
        self._peer, self._cluster, self._app, self._processes = peer, cluster, app, processes
        self._sender = ThreadPoolExecutor(1)
        self._sending = self._sender.submit(bool)
        self._readings_sent = 0
        self._arrivals: dict[int, dict[int, float]] = {}  # total, then sensor, to when that snapshot was read
        self._snapshots = 0
        self._disk = DiskUse(cluster.logs, app, folder)
        self._peak_bytes = 0
        self._sampled_at = 0.0
        config = {"group.id": f"{app}-watch", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
        self._output = Consumer({"bootstrap.servers": cluster.address, "fetch.wait.max.ms": 20, **config})
        self._output.assign(
            [TopicPartition(f"{app}.density", n, OFFSET_BEGINNING) for n in range(PARTITIONS)]
        )

    def close(self) -> None:
        self._sender.shutdown()
        self._output.close()

    def measure(self, job: Job, warm_up: Phase, measured: Phase, remainder: Phase) -> Result:
        if len(self._processes) > 1:
            self._until(
                lambda: all(process.has_partitions() for process in self._processes), "share the work"
            )
        self._send(warm_up)
        self._finish(warm_up)
        before, snapshots_before = self._spent(), self._snapshots

        if job.rate:
            sent_at = self._send(measured, job.chunk_readings / job.rate)
            released_at = time.monotonic()
        else:
            with self._frozen():
                sent_at = self._send(measured)
                wait([self._sending], _LONGEST_FREEZE_S)
            released_at = time.monotonic()
        elapsed_s = self._finish(measured) - released_at
        spent, snapshots = self._spent() - before, self._snapshots - snapshots_before
        delays_s = [
            arrived_at - max(released_at, sent_at[chunk])
            for total, arrivals in self._arrivals.items()
            for sensor, arrived_at in arrivals.items()
            if (chunk := job.trigger(sensor, total)) is not None
        ]

        if remainder.readings:
            self._send(remainder)
            self._finish(remainder)
        before = self._spent()
        self._stop()
        cpu_s, written_bytes = spent + self._spent() - before
        return Result(
            measured.readings,
            cpu_s / measured.readings * 1e6,
            measured.readings / elapsed_s,
            self._peak_bytes / 1e6,
            written_bytes / measured.readings if self._cluster.logs else np.nan,
            measured.readings / snapshots if snapshots else np.nan,
            *np.quantile(delays_s or [np.nan], [0.5, 0.99]),
        )

    def _send(self, phase: Phase, interval_s: float = 0.0) -> list[float]:
        sent_at: list[float] = []
        self._readings_sent += phase.readings
        topic = f"{self._app}.input"
        self._sending = self._sender.submit(send, self._cluster.address, topic, phase, interval_s, sent_at)
        return sent_at

    def _finish(self, phase: Phase) -> float:
        """Wait until the phase has counted and the peer is idle. Returns when it had counted."""
        self._until(lambda: self._has_counted(phase), f"count {phase.total} readings of every sensor")
        counted_at = time.monotonic()
        self._sending.result()
        self._until(Idleness(self._processes), "go idle")
        return counted_at

    def _has_counted(self, phase: Phase) -> bool:
        if not self._peer.snapshots:
            return self._processes[0].log.read_text().split()[-1:] == [str(self._readings_sent)]
        # One more than the phase's total is a refresh after its last reading.
        if max(self._arrivals, default=0) > phase.total + 1:
            raise self._failure("counted readings twice")
        return len(self._arrivals.get(phase.total, ())) >= phase.sensors.stop

    def _until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if self._sending.done():
                self._sending.result()
            if not all(process.running for process in self._processes) or time.monotonic() > deadline:
                raise self._failure(f"did not {what}")
            for message in self._output.consume(2000, timeout=0.02):
                if not message.error() and message.value():
                    total = total_of(message.value())
                    self._arrivals.setdefault(total, {}).setdefault(
                        sensor_number(message.key()), time.monotonic()
                    )
                    self._snapshots += 1
            if time.monotonic() - self._sampled_at > _SAMPLE_EVERY_S:
                self._peak_bytes = max(self._peak_bytes, sum(p.resident_bytes() for p in self._processes))
                self._written_bytes()
                self._sampled_at = time.monotonic()

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        for process in self._processes:
            process.root.suspend()
        yield
        for process in self._processes:
            process.root.resume()

    def _stop(self) -> None:
        for process in self._processes:
            process.root.terminate()
        deadline = time.monotonic() + _PATIENCE_S
        while any(process.running for process in self._processes):
            if time.monotonic() > deadline:
                raise self._failure("did not stop")
            self._written_bytes()
            time.sleep(0.05)

    def _spent(self) -> np.ndarray:
        """CPU seconds and bytes written so far."""
        return np.array([sum(process.cpu_s() for process in self._processes), self._written_bytes()])

    def _written_bytes(self) -> int:
        by_topic = self._disk.by_topic()
        return sum(size for topic, size in by_topic.items() if topic != f"{self._app}.input")

    def _failure(self, what: str) -> RuntimeError:
        logs = "\n".join(process.log.read_text()[-4000:] for process in self._processes)
        return RuntimeError(f"{self._peer.title} {what}. Its output ended with:\n{logs}")
