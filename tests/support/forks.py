"""Workers and commands forked from a process that has loaded the program, which saves seconds each."""

import faulthandler
import multiprocessing
import os
import runpy
import sys
import tempfile
from contextlib import suppress
from subprocess import CompletedProcess

from testkit.workers import Worker

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded"])


class ForkedWorker(Worker):
    def _spawn(self, module, arguments, env):
        return _fork(module, arguments, env, self._log.name, self._log.name, ".")


def run_command(*arguments, env=None, folder=".", timeout_s=120):
    """`densiflow ARGUMENTS` with no input, as `subprocess.run` would give it. `env` adds variables."""
    arguments, env = list(map(str, arguments)), os.environ | (env or {})
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = _fork("densiflow", arguments, env, stdout.name, stderr.name, folder)
        try:
            return CompletedProcess(arguments, process.wait(timeout_s), stdout.read(), stderr.read())
        finally:
            process.kill()


class _Fork(_FORKS.Process):
    """With the methods of `subprocess.Popen` that `Worker` calls."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        assert self.exitcode is not None, f"the process still runs after {timeout} s"
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _fork(*arguments):
    process = _Fork(target=_run, args=arguments, daemon=True)
    process.start()
    return process


def _run(module, arguments, env, stdout_path, stderr_path, folder):
    os.chdir(folder)
    for stream, path in enumerate((stdout_path, stderr_path), 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), stream)
    faulthandler.enable()  # A crash in compiled code would leave no trace in the log.
    os.environ.clear()  # The parent has the variables of whichever test started it.
    os.environ.update(env)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")
