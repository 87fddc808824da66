"""Where routed readings wait for the watermark, and are then put in order of time.

A sensor with one origin keeps the order in which its readings came, since that is what shows a wrong clock.
Those of several origins are put in order of time, but one whose clock ran ahead stays among its neighbours.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from densiflow.models.arrays import Bools, Floats, Ints
from densiflow.models.jit import jit
from densiflow.models.readings import Origin, Origins, Readings, joined, select
from densiflow.models.stages.route import Due, KnownStreams
from densiflow.models.window.time_checks import MOST_HELD
from densiflow.models.window.updates import UNSET_FROM_S, UNSET_UNTIL_S

_WITNESSES = 2 * MOST_HELD + 1
"""The median of so many readings in a row is not moved by a clock that is wrong for a while."""


class Released(NamedTuple):
    readings: Readings
    origins: Origins
    vouched: Bools


class _StoredQueue(msgspec.Struct):
    origin: Origin
    streams: list[bytes]
    stream: bytes
    time: bytes
    offset: bytes
    value: bytes
    samples: bytes | None


class ReorderBuffer:
    """All its readings number their streams in one list."""

    def __init__(self) -> None:
        self._queues: dict[Origin, list[Readings]] = {}

    def __len__(self) -> int:
        """The number of values, of which an uncertain reading has several."""
        return sum(len(part.value) for queue in self._queues.values() for part in queue)

    def add(self, origin: Origin, readings: Readings) -> None:
        if len(readings):
            self._queues.setdefault(origin, []).append(readings)

    def keep_only(self, kept: Callable[[Origin, Readings], Readings]) -> None:
        queues, self._queues = self._queues, {}
        for origin, queue in queues.items():
            self.add(origin, kept(origin, joined(queue)))

    def oldest(self) -> set[tuple[Origin, int]]:
        """The offset of each origin's first reading."""
        return {(origin, int(queue[0].offset[0])) for origin, queue in self._queues.items()}

    def release(self, dues: Sequence[Due]) -> Released | None:
        """Take out the readings that are due, with any of the same sensors that are earlier."""
        if not any(due.origin in self._queues for due in dues):
            return None
        origins, queues = list(self._queues), list(map(joined, self._queues.values()))
        scratch = np.empty(len(queues[0].streams))
        due_to, keys = np.full(len(scratch), -math.inf), []
        for origin, queue in zip(origins, queues, strict=True):
            keys.append(order_keys(queue, scratch))
            due_at = np.maximum(keys[-1], _supply_before(queue.time))
            for due in dues:
                if due.origin == origin:
                    is_due = (queue.offset < due.before) & (due_at <= due.time)
                    _raise_due(queue.stream, keys[-1], is_due, due_to)
        self._queues, parts, vouched = {}, [], []
        for place, (origin, queue) in enumerate(zip(origins, queues, strict=True)):
            chosen = keys[place] <= due_to[queue.stream]
            self.add(origin, select(queue, ~chosen))
            parts.append(select(queue, chosen))
            vouched.append(vouched_for(queue, keys[place])[chosen])
            keys[place] = _merge_keys(queue.stream, queue.time, keys[place], scratch)[chosen]
        readings, numbers = joined(parts), np.arange(len(parts)).repeat(list(map(len, parts)))
        if not len(readings):
            return None
        is_vouched, spread = np.concatenate(vouched), _is_spread(readings.stream, numbers, scratch)
        if len(places := np.flatnonzero(spread)):
            order = np.arange(len(readings))
            order[places] = places[np.argsort(np.concatenate(keys)[places], kind="stable")]
            readings, numbers, is_vouched = select(readings, order), numbers[order], is_vouched[order]
        return Released(readings, Origins(origins, numbers), is_vouched)

    def encode(self, streams: KnownStreams) -> bytes:
        stored = []
        for origin, queue in self._queues.items():
            one = joined(queue)
            distinct, stream = np.unique(one.stream, return_inverse=True)
            names = [streams.encoded[number] for number in distinct.tolist()]
            columns = [column.tobytes() for column in (stream, one.time, one.offset, one.value)]
            samples = None if one.samples is None else one.samples.tobytes()
            stored.append(_StoredQueue(origin, names, *columns, samples=samples))  # type: ignore[misc]
        return msgspec.msgpack.encode(stored) if stored else b""

    def decode(self, data: bytes, streams: KnownStreams) -> None:
        """Replace what waits. `streams` learns their names."""

        def ints(column: bytes) -> Ints:
            return np.frombuffer(bytearray(column), np.int64)

        self._queues = {}
        for one in msgspec.msgpack.decode(data, type=list[_StoredQueue]) if data else ():
            stream = streams.numbers(one.streams)[ints(one.stream)]
            time, value = np.frombuffer(bytearray(one.time)), np.frombuffer(bytearray(one.value))
            samples = None if one.samples is None else ints(one.samples)
            self.add(one.origin, Readings(streams, stream, time, ints(one.offset), value, samples))


def order_keys(readings: Readings, scratch: Floats) -> Floats:
    """Each reading's time, changed where need be so that a sensor's never fall. `scratch` is by stream."""
    return _keys(readings.stream, readings.time, _median(readings.time[:_WITNESSES]), scratch)


def vouched_for(readings: Readings, keys: Floats) -> Bools:
    """Whether the supply has gone on past each reading's time, with no earlier reading of its sensor.

    If its sensor's next reading is earlier, either this one has a wrong clock or that one begins an upload.
    This one is believed if the supply stood nearer to it than half the step back.
    """
    times = readings.time
    reached = _median(times[-_WITNESSES:]) if len(readings) >= _WITNESSES else -math.inf
    vouched = (keys >= times) & (times <= reached)
    steps = _steps_back(readings.stream, times, np.empty(len(readings.streams)))
    if steps.any():
        vouched |= 2 * np.abs(times - _supply_before(keys)) < steps
    return vouched


def _supply_before(times: Floats) -> Floats:
    """For each reading, about the time that its supply had reached. A clock that is behind waits for that."""
    whole = len(times) - len(times) % _WITNESSES
    medians = np.sort(times[:whole].reshape(-1, _WITNESSES))[:, _WITNESSES // 2]
    return np.append(-math.inf, medians).repeat(_WITNESSES)[: len(times)]


def _median(times: Floats) -> float:
    return float(np.sort(times)[len(times) // 2])


@jit
def _keys(streams: Ints, times: Floats, floor: float, scratch: Floats) -> Floats:
    """A time that is ahead goes back to its successor's. One before `floor` follows its predecessor."""
    keys = np.empty(len(times))
    for stream in streams:
        scratch[stream] = math.inf
    for i in range(len(times) - 1, -1, -1):
        keys[i] = min(times[i], scratch[streams[i]])
        if times[i] >= floor:
            scratch[streams[i]] = keys[i]
    for stream in streams:
        scratch[stream] = -math.inf
    for i in range(len(times)):
        keys[i] = scratch[streams[i]] = max(keys[i], scratch[streams[i]])
    return keys


@jit
def _steps_back(streams: Ints, times: Floats, scratch: Floats) -> Floats:
    """How much earlier the next reading of each one's sensor is, or 0. An unset clock tells nothing."""
    steps = np.empty(len(times))
    for stream in streams:
        scratch[stream] = math.inf
    for i in range(len(times) - 1, -1, -1):
        steps[i] = max(times[i] - scratch[streams[i]], 0.0)
        if not UNSET_FROM_S <= times[i] < UNSET_UNTIL_S:
            scratch[streams[i]] = times[i]
    return steps


@jit
def _merge_keys(streams: Ints, times: Floats, keys: Floats, scratch: Floats) -> Floats:
    """A reading that is earlier than its predecessor, as in an upload, is merged by its own time."""
    merged = keys.copy()
    for stream in streams:
        scratch[stream] = -math.inf
    for i in range(len(times)):
        if times[i] < max(keys[i], scratch[streams[i]]):
            merged[i] = times[i]
        scratch[streams[i]] = times[i]
    return merged


@jit
def _raise_due(streams: Ints, keys: Floats, is_due: Bools, due_to: Floats) -> None:
    for i in range(len(streams)):
        if is_due[i]:
            due_to[streams[i]] = max(keys[i], due_to[streams[i]])


@jit
def _is_spread(streams: Ints, origins: Ints, scratch: Floats) -> Bools:
    """Whether each reading's stream has several origins."""
    for i in range(len(streams)):
        scratch[streams[i]] = origins[i]
    for i in range(len(streams)):
        if scratch[streams[i]] != origins[i]:
            scratch[streams[i]] = -1
    spread = np.empty(len(streams), np.bool_)
    for i in range(len(streams)):
        spread[i] = scratch[streams[i]] < 0
    return spread
