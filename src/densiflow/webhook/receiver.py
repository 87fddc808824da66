"""Requests to the receiver. Any part of its URL may be a secret, so no error of a library is ever shown."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.webhook import alertmanager
from densiflow.webhook.notices import Notice

_TIMEOUT_S = 10.0
_BATCH = 64
_ABOUT_CONTENT = (400, 413, 422)


class Failure(NamedTuple):
    cause: str
    refused: bool = False
    """Whether the answer blames the request's content."""


class Receiver:
    def __init__(self, settings: Settings) -> None:
        self._app, self._alertmanager = settings.app, settings.webhook_format == "alertmanager"
        self._page_url = settings.page_url
        self.batch = _BATCH if self._alertmanager else 1
        self.joins_ends = self._alertmanager
        """Whether an alert that has already ended must go in one request with its end."""
        self.repeat_s = alertmanager.REPEAT_S if self._alertmanager else None
        self._url, self._headers = _url(settings), {"Content-Type": "application/json"}
        if self._alertmanager and self._url.path == "/":
            self._url = self._url.with_path(alertmanager.PATH).with_query(self._url.query)
        if token := settings.webhook_token and settings.webhook_token.get_secret_value().strip():
            if not (token.isascii() and token.isprintable()):
                raise DensiflowError("wrong setting: webhook_token must be one line of ASCII")
            if self._url.user or self._url.password:
                raise DensiflowError("wrong setting: give webhook_token or a login in webhook, not both")
            self._headers["Authorization"] = f"Bearer {token}"
        self._session: aiohttp.ClientSession | None = None

    async def send(self, notices: Sequence[Notice]) -> Failure | None:
        """At most `batch` alerts. A redirect is a failure: it would take the token elsewhere."""
        body = self._body(notices)
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S))
        try:
            request = self._session.post(self._url, data=body, headers=self._headers, allow_redirects=False)
            async with request as response:
                status = response.status
        except aiohttp.ClientSSLError:
            return Failure("TLS failed, or its certificate is not trusted")
        except aiohttp.ClientConnectorError as error:
            known = error.errno and error.errno > 0 and not isinstance(error, aiohttp.ClientConnectorDNSError)
            return Failure(os.strerror(error.errno or 0) if known else "its host is not found")
        except TimeoutError:
            return Failure(f"no answer in {_TIMEOUT_S:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Failure(type(error).__name__)
        return None if 200 <= status < 300 else Failure(f"HTTP {status}", status in _ABOUT_CONTENT)

    def _body(self, notices: Sequence[Notice]) -> bytes:
        if self._alertmanager:
            return alertmanager.body(notices, self._app, self._page_url, datetime.now(UTC))
        value, link = notices[0].value, notices[0].link(self._page_url)
        return msgspec.json.encode(msgspec.json.decode(value) | {"link": link}) if link else value

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _url(settings: Settings) -> URL:
    try:
        url = URL(settings.webhook.get_secret_value().strip() if settings.webhook else "")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise DensiflowError("wrong setting: webhook must be a URL that begins with http:// or https://")
