"""A TCP relay on loopback that can go silent, as a broken network does."""

import asyncio
import re
import threading
from contextlib import suppress

from densiflow.local.kafka import HOST

_CLIENT_ID_AT = 12
"""In a Kafka request, after its size, key, version and correlation id."""


class Relay:
    """While `cut`, nothing passes and no connection is closed. What was held back arrives afterwards."""

    def __init__(self, target=None):
        self.target, self._loop = target, asyncio.new_event_loop()
        self._cut_off, self._mended, self._refusing, self._open = None, asyncio.Event(), False, set()
        self._deaf = False
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0))
        self.address = f"{HOST}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def cut(self, clients=".*"):
        """For the clients whose id matches."""
        self._loop.call_soon_threadsafe(self._set, clients)

    def lose_answers(self):
        """Requests still reach the broker, until `mend`."""
        self._deaf = True

    def mend(self):
        self._deaf = False
        self._loop.call_soon_threadsafe(self._set, None)

    def refuse(self, refusing):
        """Close every connection, now and as it comes."""
        self._loop.call_soon_threadsafe(self._refuse, refusing)

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    def _set(self, clients):
        self._cut_off = clients
        (self._mended.clear if clients else self._mended.set)()

    def _refuse(self, refusing):
        self._refusing = refusing
        for to_client in list(self._open) * refusing:
            to_client.close()

    async def _serve(self, from_client, to_client):
        if self._refusing:
            to_client.close()
            return
        self._open.add(to_client)
        with suppress(OSError, EOFError):
            from_broker, to_broker = await asyncio.open_connection(*self.target.split(":"))
            try:
                header = await from_client.readexactly(_CLIENT_ID_AT + 2)
                name = await from_client.readexactly(max(0, int.from_bytes(header[-2:], signed=True)))
                to_broker.write(header + name)  # The broker waits for the rest.
                await asyncio.gather(
                    self._pass(name.decode(), from_client, to_broker),
                    self._pass(name.decode(), from_broker, to_client, answers=True),
                )
            finally:
                to_broker.close()
        self._open.discard(to_client)
        to_client.close()

    async def _pass(self, client, reader, writer, answers=False):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                while self._cut_off and re.fullmatch(self._cut_off, client):
                    await self._mended.wait()
                writer.write(b"" if answers and self._deaf else data)
                await writer.drain()
        writer.close()
