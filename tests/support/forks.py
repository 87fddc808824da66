"""Workers and commands forked from a process that has loaded the program, which saves seconds each."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from contextlib import suppress

from testkit.workers import Worker

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded"])


class ForkedWorker(Worker):
    def _spawn(self, module, arguments, env):
        process = _Fork(target=_run, args=(module, arguments, env, self._log.name), daemon=True)
        process.start()
        return process


def run_command(arguments, env, folder):
    """`densiflow ARGUMENTS` in a folder. Gives its exit status and all that it printed."""
    with tempfile.NamedTemporaryFile("r") as log:
        process = _Fork(target=_run, args=("densiflow", arguments, env, log.name, folder), daemon=True)
        process.start()
        try:
            return process.wait(60), log.read()
        finally:
            process.kill()


class _Fork(_FORKS.Process):
    """With the methods of `subprocess.Popen` that `Worker` calls."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        assert self.exitcode is not None, f"the worker still runs after {timeout} s"
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run(module, arguments, env, log_path, folder="."):
    os.chdir(folder)
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ.update(env)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")
