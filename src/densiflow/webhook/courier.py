"""Sends what is owed: each sensor's records in order, and the sensors in turn.

The sensor whose next record has failed least goes first, so a record that keeps failing holds up only its own
sensor. Nothing is given up for a failure of the receiver. A refusal of the content is no proof against the
record either, since a wrong format is a 400 for every one. A record is given up only when it is refused again
just after the receiver has taken another.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter

from densiflow.clock import Clock
from densiflow.webhook.notices import Notice, Notices
from densiflow.webhook.receiver import Failure, Receiver

log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 10.0
_COMPLAIN_EVERY_S = 60.0
_NOT_OURS = Failure("the partition may have another owner")


class Courier:
    """`owns` is asked before each request, so that a worker that was frozen does not undo its successor's."""

    def __init__(
        self, notices: Notices, receiver: Receiver, clock: Clock, owns: Callable[[], Awaitable[bool]]
    ) -> None:
        self._notices, self._receiver, self._clock, self._owns = notices, receiver, clock, owns
        self._retry_at = self._repeat_at = 0.0
        self._pause_s = _FIRST_PAUSE_S
        self._to_repeat: list[Notice] = []
        self._took_last = False
        self._complained_at: float | None = None

    @property
    def busy(self) -> bool:
        return self._delivery_is_due() or bool(self._to_repeat)

    async def step(self) -> None:
        """At most one request of news and then one of repeats, so that news never waits for many repeats."""
        if self._delivery_is_due():
            await self._deliver(self._next_batch())
        if self._receiver.repeat_s and self._notices.complete:
            await self._repeat(self._receiver.repeat_s)

    def _delivery_is_due(self) -> bool:
        return bool(self._notices.owed) and self._clock.monotonic() >= self._retry_at

    def _next_batch(self) -> list[Notice]:
        """A record that was refused goes alone, which shows whether it was the cause."""
        turns = sorted(self._notices.next_of_each_sensor(), key=attrgetter("failures"))
        if turns[0].refused:
            return turns[:1]
        return [notice for notice in turns if not notice.refused][: self._receiver.batch]

    async def _deliver(self, batch: list[Notice]) -> None:
        first, took_another = batch[0], self._took_last
        if self._receiver.joins_ends:
            batch += [notice.end for notice in batch if notice.end]
        if not (failure := await self._send(batch)):
            self._notices.settle(batch, delivered=True)
            self._pause_s = _FIRST_PAUSE_S
            return
        for notice in batch:
            notice.failures += 1
        if failure.refused and not first.refused:
            for notice in batch:
                notice.refused = True
        elif failure.refused and took_another:
            log.error(
                "webhook: giving up on the %s alert of %r (partition %d, offset %d): %s to it alone",
                first.alert.kind, first.alert.sensor, first.partition, first.offset, failure.cause,
            )  # fmt: skip
            self._notices.settle(batch, delivered=False)
        else:
            self._retry_at = self._clock.monotonic() + self._pause_s
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    async def _repeat(self, every_s: float) -> None:
        """A repeat that fails is made good by the next round."""
        if self._to_repeat or self._clock.monotonic() >= self._repeat_at:
            self._to_repeat = self._to_repeat or self._notices.firing()
            size = self._receiver.batch
            batch, self._to_repeat = self._to_repeat[:size], self._to_repeat[size:]
            if still_firing := list(filter(self._notices.is_firing, batch)):
                await self._send(still_firing)
            self._repeat_at = self._clock.monotonic() + every_s

    async def _send(self, notices: Sequence[Notice]) -> Failure | None:
        if not await self._owns():
            return _NOT_OURS
        failure, now = await self._receiver.send(notices), self._clock.monotonic()
        self._took_last = not failure
        if failure and (self._complained_at is None or now > self._complained_at + _COMPLAIN_EVERY_S):
            log.warning("webhook: %s; alerts wait, and are tried again", failure.cause)
            self._complained_at = now
        elif not failure and self._complained_at is not None:
            log.info("webhook: the receiver takes alerts again")
            self._complained_at = None
        return failure
