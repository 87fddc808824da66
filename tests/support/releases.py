"""Earlier releases, run from the repository's history. A test that uses one has the mark `history`."""

import io
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from densiflow.local.jars import cache_folder
from testkit.workers import Worker, wait_for

RELEASES = {1: "9cd693a", 2: "74dc743"}
"""The commit that was released with each format of stored state. The Makefile names them too."""

_ROOT = Path(__file__).parents[2]
_COMPILING_S = 500


def environment_of(commit):
    """The variables under which `python -m densiflow` is that release. Its kernels are kept for next time."""
    folder = cache_folder() / f"release-{commit}"
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as sources:
        sources.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}


@contextmanager
def released_worker(environment, *arguments, **settings):
    """A `Worker` that is ready."""
    with Worker(*arguments, env=environment, **settings) as worker:
        wait_for(lambda: worker.get("/readyz")[0] == 200 or not worker.running, "the release", _COMPILING_S)
        yield worker.ready()
