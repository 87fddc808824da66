"""Requests about offsets: where partitions begin and end, where an epoch ended, and purging."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from faust.types import TP

from densiflow.runtime.driver.brokers import Brokers
from densiflow.runtime.driver.wire import (
    Call,
    Reader,
    RefusedError,
    UnavailableError,
    Versions,
    Writer,
    check,
    newest,
)

_LIST_OFFSETS, _DELETE_RECORDS, _OFFSET_FOR_LEADER_EPOCH = 2, 21, 23
_WITH_EPOCHS = 5
_LATEST, _EARLIEST = -1, -2
_PURGE_TIMEOUT_MS = 20_000
_ENDS_TIMEOUT_S = 3.0


async def end_offsets(brokers: Brokers, partitions: Iterable[TP], *, stable: bool) -> dict[TP, int]:
    """Of the partitions whose leaders answer in time. A `stable` end is at the first open transaction."""
    shares: dict[int, dict[TP, int]] = defaultdict(dict)
    for partition in partitions:
        with suppress(UnavailableError, RefusedError):
            node, shares[node][partition] = brokers.leader(partition)
    ends: dict[TP, int] = {}

    async def ask(node: int) -> None:
        try:
            async with asyncio.timeout(_ENDS_TIMEOUT_S):
                answers = await brokers.ask(node, partial(_list_request, shares[node], _LATEST, stable))
            ends.update({partition: end for partition, (code, end) in answers.items() if not code})
        except TimeoutError:
            brokers.trouble(UnavailableError(f"broker {node} does not answer"))
        except UnavailableError as error:
            brokers.trouble(error)

    await asyncio.gather(*map(ask, shares))
    return ends


async def written_end(brokers: Brokers, partition: TP) -> int:
    """Where the partition ends, open transactions included."""
    return await _list_offset(brokers, partition, _LATEST)


async def first_offset(brokers: Brokers, partition: TP) -> int:
    return await _list_offset(brokers, partition, _EARLIEST)


async def epoch_end(brokers: Brokers, partition: TP, epoch: int) -> int | None:
    """The offset after the last record of that leader epoch. None if the leader knows no such epoch."""
    leader = brokers.leader(partition)

    def request(versions: Versions) -> Call[dict[TP, tuple[int, int]]]:
        version, body = newest(versions, _OFFSET_FOR_LEADER_EPOCH, 2), Writer()
        for wanted in body.partitions({partition: epoch}):
            body.numbers("ii", leader.epoch, wanted)
        return Call(_OFFSET_FOR_LEADER_EPOCH, version, body, read)

    def read(answer: Reader) -> dict[TP, tuple[int, int]]:
        answer.numbers("i")
        return dict(zip([partition], [answer.numbers("h8xq") for _ in answer.topics()], strict=True))

    end = _checked(await brokers.ask(leader.node, request))[partition]
    return end if end >= 0 else None


async def purge(brokers: Brokers, partition: TP, before: int) -> None:
    def request(versions: Versions) -> Call[dict[TP, tuple[int, int]]]:
        version, body = newest(versions, _DELETE_RECORDS, 1, 0), Writer()
        for offset in body.partitions({partition: before}):
            body.numbers("q", offset)
        return Call(_DELETE_RECORDS, version, body.numbers("i", _PURGE_TIMEOUT_MS), read)

    def read(answer: Reader) -> dict[TP, tuple[int, int]]:
        answer.numbers("i")
        return {tp: (code, first) for tp, (first, code) in answer.by_partition("qh").items()}

    _checked(await brokers.ask(brokers.leader(partition).node, request, queued=True))


async def _list_offset(brokers: Brokers, partition: TP, which: int) -> int:
    node, epoch = brokers.leader(partition)
    request = partial(_list_request, {partition: epoch}, which, False)
    return _checked(await brokers.ask(node, request, queued=True))[partition]


def _list_request(
    epochs: Mapping[TP, int], which: int, stable: bool, versions: Versions
) -> Call[dict[TP, tuple[int, int]]]:
    version = newest(versions, _LIST_OFFSETS, _WITH_EPOCHS, 2)
    body = Writer().numbers("ib", -1, stable)
    for epoch in body.partitions(epochs):
        (body.numbers("i", epoch) if version == _WITH_EPOCHS else body).numbers("q", which)

    def read(answer: Reader) -> dict[TP, tuple[int, int]]:
        answer.numbers("i")
        return answer.by_partition("h8xq4x" if version == _WITH_EPOCHS else "h8xq")

    return Call(_LIST_OFFSETS, version, body, read)


def _checked(answers: Mapping[TP, tuple[int, int]]) -> dict[TP, int]:
    for partition, (code, _) in answers.items():
        check(code, partition)
    return {partition: offset for partition, (_, offset) in answers.items()}
