"""Apache Kafka's jars: fetched once from a Maven repository, and checked against pinned sums at every start.

`kafka-jars.sha256` lists them in the format of `sha256sum`, by their path in the repository. The release is
4.2 because 4.3.2 can drop a transaction's commit marker while a partition has no leader, as after a crash of
the only node (KAFKA-20734).
"""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.resources import files
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from densiflow.errors import DensiflowError

MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"
MIRROR_VARIABLE = "DENSIFLOW_MAVEN_MIRROR"
_CONNECTIONS = 6
_TIMEOUT_S = 20


def cache_folder() -> Path:
    return user_cache_path("densiflow")


def kafka_jars(mirror: str | None = None) -> list[Path]:
    """The broker's class path. Touches the network only if a jar is missing or damaged."""
    lines = files(__package__).joinpath("kafka-jars.sha256").read_text(encoding="ascii").splitlines()
    sums = {path: digest for digest, path in map(str.split, lines)}
    return fetch(sums, cache_folder() / "jars", mirror or os.environ.get(MIRROR_VARIABLE) or MAVEN_CENTRAL)


def fetch(sums: Mapping[str, str], folder: Path, repository: str) -> list[Path]:
    """Bring each repository path of `sums` into `folder`. Several processes may do so at once."""
    targets = {path: folder / PurePosixPath(path).name for path in sums}
    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        downloads = [
            pool.submit(_download, f"{repository.rstrip('/')}/{path}", target, sums[path])
            for path, target in targets.items()
            if not (target.exists() and _sha256(target) == sums[path])
        ]
        if downloads:
            label, console = "Fetching Apache Kafka (once)", Console(stderr=True)
            for download in track(as_completed(downloads), label, len(downloads), console=console):
                download.result()
    except OSError as error:
        raise _refusal(f"cannot use the cache folder {folder}: {error}") from None
    finally:
        pool.shutdown(cancel_futures=True)
    return list(targets.values())


def _download(url: str, target: Path, expected: str) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch, target.name)
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise _refusal(f"{url}: {getattr(error, 'reason', error)}") from None
        if _sha256(partial) != expected:
            raise _refusal(f"{url} does not match its pinned SHA-256 sum")
        partial.replace(target)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refusal(cause: str) -> DensiflowError:
    return DensiflowError(
        f"cannot fetch Apache Kafka: {cause}. Set {MIRROR_VARIABLE} to a Maven repository that you can "
        "reach, or run `densiflow replay FILE --out DIR`, which gives the same results with no broker."
    )
