"""The peers: how each is installed and started, and how much input it can take in a few seconds."""

import functools
import hashlib
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from densiflow.local.jars import cache_folder

_QUIX_PACKAGES = ("quixstreams==3.28.1", "datasketches==5.2.0")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_STREAMS_COMMIT_MS = 1000
"""As often as densiflow commits its output. The default under exactly-once, 100 ms, costs more."""
_FLINK_COMMIT_MS = 10_000
"""Flink commits its output with a checkpoint, and each checkpoint writes the whole state."""


@dataclass(frozen=True)
class Peer:
    """`command(broker, app, folder)` reads APP.input. With `snapshots` it writes them to APP.density."""

    title: str
    command: Callable[[str, str, str], list[str]]
    most_readings: int = sys.maxsize
    snapshots: bool = True
    started: str = ""
    """What it prints once it runs, if it joins no consumer group."""


def _densiflow(broker: str, app: str, folder: str) -> list[str]:
    flags = ["--broker", broker, "--app", app, "--topic", f"{app}.input"]
    return [sys.executable, "-m", "densiflow", "worker", *flags]


def _densities_alone(*arguments: str) -> list[str]:
    return [*_densiflow(*arguments), "--neighbours", "0", "--no-alerts"]


def _bare(broker: str, app: str, folder: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.peers.bare", broker, app]


def _faust(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.peers.faust_agent", *arguments]


def _quix(*arguments: str) -> list[str]:
    return [_quix_python(), "-m", "benchmarks.peers.quix_app", *arguments]


def _java(project: str, commit_ms: int, broker: str, app: str, folder: str) -> list[str]:
    arguments = [broker, app, folder, f"{app}.input", str(commit_ms)]
    flags = ["-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *flags, "-cp", _class_path(project), "SlidingSketches", *arguments]


@functools.cache
def _quix_python() -> str:
    """Quix Streams pins another confluent-kafka than densiflow's, so it has a venv of its own."""
    folder = cache_folder() / "peers" / "quix"
    python = str(folder / "bin" / "python")
    if not Path(python).exists():
        venv.create(folder, symlinks=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
    subprocess.run([*install, *_QUIX_PACKAGES], check=True)
    return python


@functools.cache
def _class_path(name: str) -> str:
    """The project is built in the cache folder, and again only when its source has changed."""
    project = Path(__file__).parent / name
    source = b"".join(path.read_bytes() for path in [project / "pom.xml", *sorted(project.rglob("*.java"))])
    folder = cache_folder() / "peers" / f"{name}-{hashlib.sha256(source).hexdigest()[:12]}"
    if not (folder / "target/classes/SlidingSketches.class").exists():
        shutil.copytree(project, folder, dirs_exist_ok=True)
        subprocess.run(["mvn", "--batch-mode", "--quiet", _COPY_JARS, "compile"], cwd=folder, check=True)
    return f"{folder}/target/classes:{folder}/target/dependency/*"


PEERS = {
    "densiflow": Peer("densiflow", _densiflow),
    "alone": Peer("densiflow, densities alone", _densities_alone),
    "bare": Peer("Bare loop", _bare, snapshots=False),
    "streams": Peer("Kafka Streams", functools.partial(_java, "kafka_streams", _STREAMS_COMMIT_MS)),
    "flink": Peer(
        "Flink", functools.partial(_java, "flink", _FLINK_COMMIT_MS), started="The job has started."
    ),
    "quix": Peer("Quix Streams", _quix, most_readings=500_000),
    "faust": Peer("Idiomatic Faust", _faust, most_readings=40_000),
}
