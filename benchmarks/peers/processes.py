"""A peer's processes, watched from outside."""

import os
import subprocess
import time
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from densiflow.local.kafka import HOST, free_port

_IDLE_SHARE = 0.25
_IDLE_SPAN_S = 0.5


class Process:
    """One process of a peer, with no DENSIFLOW_* setting but a free port for densiflow's metrics."""

    def __init__(self, command: list[str], log: Path) -> None:
        self.log = log
        self._http = f"{HOST}:{free_port()}"
        env = {name: value for name, value in os.environ.items() if not name.startswith("DENSIFLOW_")}
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                cwd=Path(__file__).parents[2],
                env={**env, "DENSIFLOW_HTTP": self._http},
                stdout=output,
                stderr=output,
            )
        self.root = psutil.Process(self._child.pid)
        self._final_cpu_s = 0.0

    @property
    def running(self) -> bool:
        if self._child.returncode is None:
            pid, status, usage = os.wait4(self._child.pid, os.WNOHANG)
            if pid:
                self._child.returncode = os.waitstatus_to_exitcode(status)
                self._final_cpu_s = usage.ru_utime + usage.ru_stime
        return self._child.returncode is None

    def cpu_s(self) -> float:
        """User and system time so far, of all threads and children. It stays readable after the exit."""
        return sum(sum(each.cpu_times()[:4]) for each in self._tree()) if self.running else self._final_cpu_s

    def resident_bytes(self) -> int:
        return sum(each.memory_info().rss for each in self._tree())

    def has_partitions(self) -> bool:
        """Whether this densiflow worker is ready, and has a share of the work."""
        try:
            with urllib.request.urlopen(f"http://{self._http}/metrics", timeout=10) as response:
                families = list(text_string_to_metric_families(response.read().decode()))
        except OSError:
            return False
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return bool(values["densiflow_ready"] and values["densiflow_partitions"])

    def close(self) -> None:
        self._child.kill()
        self._child.wait()

    def _tree(self) -> list[psutil.Process]:
        return [self.root, *self.root.children(recursive=True)]


class Idleness:
    """Tells when work that trails the snapshots, such as a similarity round or compiling, has died down."""

    def __init__(self, processes: list[Process]) -> None:
        self._processes = processes
        self._since, self._cpu_s = time.monotonic(), self._total_cpu_s()

    def __call__(self) -> bool:
        span_s = time.monotonic() - self._since
        if span_s < _IDLE_SPAN_S:
            return False
        before_s, self._cpu_s, self._since = self._cpu_s, self._total_cpu_s(), time.monotonic()
        return self._cpu_s - before_s < _IDLE_SHARE * span_s * len(self._processes)

    def _total_cpu_s(self) -> float:
        return sum(process.cpu_s() for process in self._processes)
