"""`view`'s HTTP API: the documents that the page asks for. Each error is `{"error": TEXT}`."""

import asyncio
import math

import msgspec
from aiohttp import web

from densiflow.config.sources import Source
from densiflow.errors import DensiflowError
from densiflow.formats.fields.times import TimeReader
from densiflow.kafka.lookup import read_history
from densiflow.models.density.spans import merge_records
from densiflow.models.records import HistoryRecord
from densiflow.models.rejections import Refusal
from densiflow.web.follower import Follower
from densiflow.web.history import WholeWindows
from densiflow.web.store import SENSOR_FRAMES, shown_incidents

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_READERS = 3
"""Of the history topic, at once."""


def answer(document: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(document)
    return web.Response(body=body, status=status, content_type="application/json", headers=HEADERS)


class Api:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._readers = asyncio.Semaphore(_READERS)

    def routes(self) -> list[web.RouteDef]:
        handlers = (
            self.status,
            self.fleet,
            self.sensor,
            self.group,
            self.matrix,
            self.history,
            self.span,
            self.frames,
        )
        return [web.get(f"/api/{handler.__name__}", handler) for handler in handlers]

    async def status(self, _: web.Request) -> web.Response:
        status = self._follower.status()
        return answer(status, 200 if status.current else 503)

    async def fleet(self, _: web.Request) -> web.Response:
        with self._follower.lock:
            store, status = self._follower.store, self._follower.status()
            incidents = shown_incidents(store.incidents(self._follower.settings.incident_gap_s))
            return answer(store.fleet(self._follower.mutes.in_force()) | incidents | {"status": status})

    async def sensor(self, request: web.Request) -> web.Response:
        # The manifest of release 0.1 probes this path for liveness, with no parameter.
        if not request.query and request.headers.get("User-Agent", "").startswith("kube-probe/"):
            return answer(None)
        name = _parameter(request, "sensor")
        with self._follower.lock:
            if detail := self._follower.store.detail(name):
                return answer(detail)
        raise self._unknown("sensor", name)

    async def group(self, request: web.Request) -> web.Response:
        name = _parameter(request, "group")
        with self._follower.lock:
            if record := self._follower.store.group(name):
                return answer(record)
        raise self._unknown("group", name)

    async def matrix(self, request: web.Request) -> web.Response:
        group = _parameter(request, "group")
        with self._follower.lock:
            store = self._follower.store
            members = [row for row in store.rows() if row.group == group]
            if members:
                return answer(store.matrix(members, request.query.get("sensor", "")))
        raise self._unknown("group", group)

    async def history(self, request: web.Request) -> web.Response:
        return answer(await self._windows(request))

    async def span(self, request: web.Request) -> web.Response:
        return answer(await asyncio.to_thread(merge_records, await self._windows(request)))

    async def frames(self, request: web.Request) -> web.Response:
        """History as the time panel takes it."""
        windows = await self._windows(request)
        return answer({"frames": await asyncio.to_thread(_whole_frames, windows)})

    async def _windows(self, request: web.Request) -> list[HistoryRecord]:
        name, settings = _parameter(request, "sensor"), self._follower.settings
        start_s, end_s = _time(request, "from", -math.inf), _time(request, "to", math.inf)
        if start_s > end_s:
            raise web.HTTPBadRequest(text="to is before from.")
        if (status := self._follower.status()).state in ("no_kafka", "waiting"):
            raise web.HTTPServiceUnavailable(text=status.message)
        if not self._follower.has_history:
            raise web.HTTPNotFound(text=f"The app {settings.app} keeps no history.")
        try:
            async with self._readers:
                windows = await asyncio.to_thread(read_history, settings, name, start_s, end_s)
        except DensiflowError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        if not windows:
            raise web.HTTPNotFound(text=f"History has no whole window of {name!r} in that span.")
        return windows

    def _unknown(self, kind: str, name: str) -> web.HTTPError:
        """Until the topics have been read, it may yet come."""
        if self._follower.behind:
            return web.HTTPServiceUnavailable(text=self._follower.status().message)
        return web.HTTPNotFound(text=f"There is no {kind} called {name!r}.")


def _whole_frames(windows: list[HistoryRecord]) -> bytes:
    whole = WholeWindows(len(windows), SENSOR_FRAMES)
    for window in windows:
        whole.add(window)
    return whole.frames()


def _parameter(request: web.Request, name: str) -> str:
    if name not in request.query:
        raise web.HTTPBadRequest(text=f"The parameter {name} is missing.")
    return request.query[name]


def _time(request: web.Request, name: str, default_s: float) -> float:
    try:
        return TimeReader(Source()).read(request.query[name], 0.0) if name in request.query else default_s
    except Refusal:
        raise web.HTTPBadRequest(text=f"{name} is neither ISO 8601 nor an epoch number.") from None
