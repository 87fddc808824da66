"""The time, as an argument, so that a test can run a protocol without waiting."""

import asyncio
import time
from contextlib import suppress


class Clock:
    """The system's."""

    def time(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: asyncio.Event, seconds: float) -> None:
        """Until the event is set, but no longer than that."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
