"""The hop from source partitions to state partitions: packs of readings, and the guard that makes it exact.

A router may send anything twice, but it sends an origin's readings in order and without gaps. Each reading
and each rejection carries a sequence number: its message's offset, then its place within that message. The
highest number applied per origin therefore tells every repeat from every new one. A partition that loses its
tail gives the same offsets to new messages, but under a later leader epoch, so the epoch is compared first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from densiflow.errors import IncompatibleStateError, UnreadableRecordError
from densiflow.models.arrays import Floats, Ints, by_byte, from_bytes, grown
from densiflow.models.jit import jit
from densiflow.models.partitioning import key_partitions
from densiflow.models.readings import Decoded, Origin, Readings, Stream
from densiflow.models.records import RejectedRecord
from densiflow.models.structured import Record, Rows, UInt16, dtype_of

FORMAT = 3
LATER_FORMAT = b"\0densiflow"
"""A later format of a log's records must begin so. Any other record that cannot be read is passed over."""
PACK_READINGS = 4096
PACK_BYTES = 900_000
NO_EPOCH = -1
_PLACE_BITS = 20
_STREAMS_A_SENSOR = 4


class _Row(Record):
    """One reading of a pack."""

    sequence: int
    time: float
    stream: UInt16
    samples: UInt16


ROW = dtype_of(_Row)


class Pack(msgspec.Struct, tag="pack", omit_defaults=True, gc=False):
    """Readings or rejections of one origin for one state partition."""

    origin: Origin
    streams: list[bytes] = []
    """Each is encoded."""
    rows: bytes = b""
    """By byte."""
    values: bytes = b""
    rejected: list[tuple[int, RejectedRecord]] = []
    epoch: int = NO_EPOCH
    prompt: bool = False
    """Its readings need not wait for a release."""


class Due(msgspec.Struct, gc=False):
    """An origin's readings before an offset, and up to a time."""

    origin: Origin
    before: int = 2**63 - 1
    time: float = math.inf


class Release(msgspec.Struct, tag="release", gc=False):
    """Says which readings the watermark has passed. Every state partition gets it."""

    dues: list[Due]


_encode = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Pack | Release).decode
_decode_stream = msgspec.msgpack.Decoder(Stream).decode
_VERSION = bytes([FORMAT])


def encode_record(record: Pack | Release) -> bytes:
    """A byte before it gives its format."""
    return _VERSION + _encode(record)


def read_record(record: bytes) -> Pack | Release:
    if record.startswith(LATER_FORMAT):
        raise IncompatibleStateError("a routed record is of a later format: upgrade this worker")
    if record[:1] != _VERSION:
        raise UnreadableRecordError("it is no pack of readings")
    try:
        decoded: Pack | Release = _decode_record(memoryview(record)[1:])
    except (ValueError, RecursionError) as error:
        raise UnreadableRecordError(f"it is no pack of readings: {error}") from None
    return decoded


class Router:
    """Cuts decoded batches into packs. A sensor's state partition is that of its name as a key."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._streams: Sequence[Stream] = ()
        self._encoded: list[bytes] = []
        self._homes = np.empty(0, np.int64)
        """Each known stream's state partition."""
        self._scratch = np.empty(0, np.int64)

    def route(
        self, origin: Origin, decoded: Decoded, epoch: int = NO_EPOCH, *, prompt: bool = False
    ) -> Iterator[tuple[int, bytes]]:
        """(state partition, record) pairs. The batch must hold whole messages of one leader epoch."""
        if decoded.rejected:
            offsets = np.array([record.offset for record in decoded.rejected], np.int64)
            order = np.argsort(offsets, kind="stable")
            numbered = zip(_sequence(offsets[order]).tolist(), order.tolist(), strict=True)
            rejected = [(number, decoded.rejected[i]) for number, i in numbered]
            for record in _pack_rejected(origin, rejected, epoch):
                yield origin.partition % self._partitions, record
        readings = decoded.supply
        if not len(readings):
            return
        self._learn(readings.streams)
        samples = np.ones(len(readings), np.int64) if readings.samples is None else readings.samples
        sequence, first_sample = _sequence(readings.offset), np.cumsum(samples) - samples
        batch = _Numbered(readings.stream, sequence, readings.time, samples, first_sample, readings.value)
        empty = Pack(origin, epoch=epoch, prompt=prompt)
        order, bounds = _by_partition(readings.stream, self._homes, self._partitions)
        for partition in np.flatnonzero(np.diff(bounds)).tolist():
            for first in range(bounds[partition], bounds[partition + 1], PACK_READINGS):
                chosen = order[first : min(first + PACK_READINGS, bounds[partition + 1])]
                for record in self._pack(empty, batch, chosen):
                    yield partition, record

    def _learn(self, streams: Sequence[Stream]) -> None:
        if streams is not self._streams:
            self._streams, self._encoded = streams, []
        if new := streams[len(self._encoded) :]:
            self._homes, part = grown(self._homes, len(streams)), slice(len(self._encoded), len(streams))
            self._homes[part] = key_partitions([one.sensor.encode() for one in new], self._partitions)
            self._encoded += map(_encode, new)
            if len(self._scratch) < len(self._homes):
                self._scratch = np.full(len(self._homes), -1)

    def _pack(self, empty: Pack, batch: "_Numbered", chosen: Ints) -> Iterator[bytes]:
        rows = np.empty(len(chosen), ROW)
        distinct, values = _gather(chosen, batch, self._scratch, rows)
        streams = list(map(self._encoded.__getitem__, distinct.tolist()))
        record = encode_record(replace(empty, streams=streams, rows=by_byte(rows), values=values.tobytes()))
        if len(record) <= PACK_BYTES or len(chosen) == 1:
            yield record
        else:
            for half in np.array_split(chosen, 2):
                yield from self._pack(empty, batch, half)


class _Numbered(NamedTuple):
    """A batch's readings, and last of all their values."""

    stream: Ints
    sequence: Ints
    time: Floats
    samples: Ints
    first_sample: Ints
    value: Floats


def _pack_rejected(origin: Origin, rejected: list[tuple[int, RejectedRecord]], epoch: int) -> Iterator[bytes]:
    first = size = 0
    for i, entry in enumerate(rejected):
        size += len(_encode(entry))
        if size > PACK_BYTES // 2 or i == len(rejected) - 1:
            yield encode_record(Pack(origin, rejected=rejected[first : i + 1], epoch=epoch))
            first, size = i + 1, 0


@dataclass(frozen=True)
class Admitted:
    """What was new in a pack."""

    readings: Readings
    rejected: list[RejectedRecord]
    repeats: int


class _Applied(msgspec.Struct, array_like=True, gc=False):
    """The last sequence numbers applied from an origin, and the leader epoch of each."""

    origin: Origin
    reading: int = -1
    rejection: int = -1
    reading_epoch: int = NO_EPOCH
    rejection_epoch: int = NO_EPOCH


def _repeats_end(last: int, last_epoch: int, epoch: int) -> int:
    """The highest sequence number that is a repeat in a pack of `epoch`."""
    if epoch == last_epoch or NO_EPOCH in (epoch, last_epoch):
        return last
    return -1 if epoch > last_epoch else np.iinfo(np.int64).max


class OffsetGuard:
    """Opens one state partition's packs and drops what was applied before. It is part of that state."""

    def __init__(self, stored: bytes | None = None) -> None:
        kept = msgspec.msgpack.decode(stored, type=list[_Applied]) if stored else []
        self._applied = {applied.origin: applied for applied in kept}
        self.streams = KnownStreams()

    def encode(self) -> bytes:
        return _encode(list(self._applied.values()))

    def is_cluttered(self, sensors: int) -> bool:
        """Whether it remembers far more names than so many sensors have."""
        return len(self.streams) > _STREAMS_A_SENSOR * sensors + PACK_READINGS

    def forget_streams(self) -> None:
        self.streams = KnownStreams()

    def admit(self, pack: Pack) -> Admitted:
        origin = pack.origin
        applied = self._applied.get(origin) or self._applied.setdefault(origin, _Applied(origin))
        last_rejection = _repeats_end(applied.rejection, applied.rejection_epoch, pack.epoch)
        rejected = [rejection for number, rejection in pack.rejected if number > last_rejection]
        if rejected:
            applied.rejection, applied.rejection_epoch = pack.rejected[-1][0], pack.epoch

        rows = from_bytes(pack.rows, ROW)
        last_reading = _repeats_end(applied.reading, applied.reading_epoch, pack.epoch)
        repeats = int(rows["sequence"].searchsorted(last_reading, "right"))
        new = rows[repeats:]
        if len(new):
            applied.reading, applied.reading_epoch = int(new["sequence"][-1]), pack.epoch
        value = np.frombuffer(pack.values)[rows["samples"][:repeats].sum() :].copy()
        readings = Readings(
            self.streams,
            self.streams.numbers(pack.streams)[new["stream"]],
            new["time"].copy(),
            new["sequence"] >> _PLACE_BITS,
            value,
            new["samples"].astype(np.int64) if len(value) > len(new) else None,
        )
        return Admitted(readings, rejected, repeats + len(pack.rejected) - len(rejected))


class KnownStreams(Sequence[Stream]):
    """Numbered as they first come. They stay encoded, since one is seldom read after its first reading."""

    def __init__(self) -> None:
        self.encoded: list[bytes] = []
        self._numbers: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: Any) -> Any:
        return _decode_stream(self.encoded[index])

    def numbers(self, encoded: list[bytes]) -> Ints:
        numbers = np.fromiter(map(self._numbers.get, encoded, repeat(-1)), np.int64, len(encoded))
        for place in np.flatnonzero(numbers < 0).tolist():
            numbers[place] = self._numbers.setdefault(encoded[place], len(self))
            if len(self._numbers) > len(self):
                self.encoded.append(encoded[place])
        return numbers


@jit
def _sequence(offset: Ints) -> Ints:
    sequence = np.empty(len(offset), np.int64)
    for i in range(len(offset)):
        sequence[i] = sequence[i - 1] + 1 if i and offset[i] == offset[i - 1] else offset[i] << _PLACE_BITS
    return sequence


@jit
def _by_partition(stream: Ints, homes: Ints, partitions: int) -> tuple[Ints, Ints]:
    """A stable counting sort: the readings' order, and where each partition starts in it."""
    bounds = np.zeros(partitions + 2, np.int64)
    for i in range(len(stream)):
        bounds[homes[stream[i]] + 2] += 1
    for partition in range(partitions):
        bounds[partition + 2] += bounds[partition + 1]
    order = np.empty(len(stream), np.int64)
    for i in range(len(stream)):
        slot = homes[stream[i]] + 1
        order[bounds[slot]] = i
        bounds[slot] += 1
    return order, bounds[:-1]


@jit
def _gather(chosen: Ints, batch: _Numbered, scratch: Ints, rows: Rows[_Row]) -> tuple[Ints, Floats]:
    """Fill `rows`; return the streams they number, and their values. `scratch` is all -1 before and after."""
    stream, sequence, time, samples, first_sample, value = batch
    distinct = np.empty(len(chosen), np.int64)
    found = size = 0
    for row, i in enumerate(chosen):
        if scratch[stream[i]] < 0:
            scratch[stream[i]] = found
            distinct[found] = stream[i]
            found += 1
        rows[row].sequence = sequence[i]
        rows[row].time = time[i]
        rows[row].stream = scratch[stream[i]]
        rows[row].samples = samples[i]
        size += samples[i]
    values = np.empty(size, np.float64)
    size = 0
    for i in chosen:
        scratch[stream[i]] = -1
        for sample in range(samples[i]):
            values[size] = value[first_sample[i] + sample]
            size += 1
    return distinct[:found], values
