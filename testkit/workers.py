"""Real worker processes for tests."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from densiflow.local.kafka import free_port

QUICK = {"refresh": "1s", "checkpoint": "2s", "group_timeout": "4s", "partitions": "2"}


def wait_for(condition, what="the condition", timeout_s=60):
    """Poll until `condition()` is true, and return its value. `what` may be a function."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.1)
    return value


class Worker:
    """`densiflow worker` with short timeouts. `settings` become DENSIFLOW_* variables."""

    def __init__(self, broker, app, *flags, module="densiflow", env=None, **settings):
        self.http = f"127.0.0.1:{free_port()}"
        variables = {f"DENSIFLOW_{k.upper()}": str(v) for k, v in (QUICK | settings).items() if v is not None}
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        arguments = ["worker", "--broker", broker, "--app", app, "--http", self.http, *map(str, flags)]
        self.process = self._spawn(module, arguments, os.environ | variables | (env or {}))

    def _spawn(self, module, arguments, env):
        command, root = [sys.executable, "-m", module, *arguments], Path(__file__).parents[1]
        return subprocess.Popen(command, env=env, cwd=root, stdout=self._log, stderr=subprocess.STDOUT)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.kill()
        if kind:
            print(self.log)
        self._log.close()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    @property
    def running(self):
        return self.process.poll() is None

    def get(self, path):
        """(status, body); status 0 if nothing answers."""
        try:
            with urllib.request.urlopen(f"http://{self.http}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def metric(self, name, **labels):
        """The sum of the matching samples."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def ready(self):
        def answered():
            assert self.running, f"the worker exited with status {self.process.poll()}:\n{self.log}"
            return self.get("/readyz")[0] == 200

        wait_for(answered, lambda: f"/readyz:\n{self.log}", timeout_s=240)
        return self

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
