"""Following the cluster's topics while a worker runs."""

import logging
from collections.abc import Mapping

from densiflow.errors import DensiflowError
from densiflow.kafka.topics import Topics, select_sources
from densiflow.runtime.client.catalogue import Catalogue, Topic
from densiflow.runtime.client.connection import Connection

log = logging.getLogger(__name__)

_LISTED_A_SECOND, _LONGEST_WAIT_S = 100, 60.0
"""Listing all topics takes time in proportion to their partitions, so a large cluster is listed seldom."""
_MISSES = 3
"""One broker's answer can be out of date, so a topic must be missing this many times running."""


class TopicWatch:
    def __init__(
        self, connection: Connection, catalogue: Catalogue, topics: Topics, sources: list[str]
    ) -> None:
        self.sources: Mapping[str, Topic] = {}
        """The source topics that exist."""
        self.own: Mapping[str, Topic] = {}
        self._settings, self._clock, self._catalogue = connection.settings, connection.clock, catalogue
        self._names, self._misses, self._list_at = sources, dict.fromkeys(topics.own(), 0), 0.0

    async def refresh(self) -> None:
        """Raises DensiflowError once one of the application's own topics is deleted."""
        now = self._clock.monotonic()
        if self._settings.topic_patterns() and now >= self._list_at:
            listed = await self._catalogue.all_topics()
            self._list_at = now + min(sum(listed.values()) / _LISTED_A_SECOND, _LONGEST_WAIT_S)
            if (names := select_sources(self._settings, listed)) != self._names:
                log.info("reading %s", ", ".join(names))
            self._names = names
        found = await self._catalogue.describe([*self._misses, *self._names])
        for name, misses in self._misses.items():
            self._misses[name] = 0 if name in found else misses + 1
            if self._misses[name] >= _MISSES:
                raise DensiflowError(f"the topic {name} was deleted; a restart will make it again, empty")
        self.own = {name: found[name] for name in self._misses if name in found}
        self.sources = {name: found[name] for name in self._names if name in found}
