"""What an application has written, as counted on the broker's disk and in its own checkpoints."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path


class DiskUse:
    """Each segment counts at its largest, since they get purged and compacted. So ask often."""

    def __init__(self, logs: Path | None, app: str, folder: Path | None = None) -> None:
        """The files in `folder`/checkpoints count as one more topic, APP-checkpoints."""
        self._logs, self._app, self._folder = logs, app, folder
        self._segments: dict[tuple[str, str, str], int] = {}

    def by_topic(self) -> Counter[str]:
        for path in self._logs.glob(f"*{self._app}*/*.log*") if self._logs else ():
            self._note(
                (path.parent.name.rpartition("-")[0], path.parent.name, path.name.partition(".")[0]), path
            )
        for parent, _, names in os.walk(self._folder / "checkpoints") if self._folder else ():
            for name in names:
                if not name.startswith("."):  # It is being written, and will be renamed.
                    self._note((f"{self._app}-checkpoints", parent, name), Path(parent, name))
        sizes: Counter[str] = Counter()
        for (topic, _, _), size in self._segments.items():
            sizes[topic] += size
        return sizes

    def _note(self, segment: tuple[str, str, str], path: Path) -> None:
        with suppress(FileNotFoundError):
            self._segments[segment] = max(self._segments.get(segment, 0), path.stat().st_size)
