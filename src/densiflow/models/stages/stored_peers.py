"""The stored state of peer groups: a record for each member, one for each group's rounds, and the mutes.

A value starts with a byte that gives its format.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec
import numpy as np

from densiflow.errors import IncompatibleStateError
from densiflow.models.alerts.commands import Mute
from densiflow.models.alerts.groups import GroupKey, StoredAlerts, StoredGroup
from densiflow.models.alerts.mutes import Mutes
from densiflow.models.ragged import get_row
from densiflow.models.rules import Profile, Rules
from densiflow.models.similarity.members import Members
from densiflow.models.stages import peers_format_1
from densiflow.models.window.digest import DIGEST
from densiflow.models.window.summaries import SUB_WINDOW

FORMAT = 2
MEMBER_BYTES = 5200
"""About what a member with 20 sub-windows takes."""

_MUTES, _ENDED_MUTES = b"u", b"e"
_MUTES_A_RECORD = 200
"""With the longest patterns, these are just under a megabyte."""
_VERSION, _MEMBER, _GROUP, _GROUP_1 = bytes([FORMAT]), b"m", b"g", b"p"
_AFRESH = "start afresh under a new --app"


class StoredMember(msgspec.Struct, array_like=True, gc=False):
    profile: Profile
    digest: bytes
    curve: bytes
    summaries: bytes
    alerts: StoredAlerts | None


_encode = msgspec.msgpack.Encoder().encode
_decode_member = msgspec.msgpack.Decoder(StoredMember).decode
_decode_member_key = msgspec.msgpack.Decoder(tuple[str, str]).decode


def member_key(group: str, sensor: str) -> bytes:
    return _MEMBER + _encode((group, sensor))


def save_member(members: Members, row: int, profile: Profile, alerts: StoredAlerts | None) -> bytes:
    arrays = members.latest[row], get_row(members.curves, row), get_row(members.summaries, row)
    digest, curve, summaries = (array.tobytes() for array in arrays)
    return _VERSION + _encode(StoredMember(profile, digest, curve, summaries, alerts))


def load_member(members: Members, row: int, stored: StoredMember) -> None:
    members.latest[row : row + 1] = np.frombuffer(stored.digest, DIGEST)
    curve = np.frombuffer(bytearray(stored.curve)).reshape(-1, 2)
    members.put(row, curve, np.frombuffer(bytearray(stored.summaries), SUB_WINDOW))


def save_group(item: tuple[GroupKey, StoredGroup | None]) -> tuple[bytes, bytes | None]:
    key, group = item
    return _GROUP + _encode(key), None if group is None else _VERSION + _encode(group)


def save_mutes(mutes: Mutes) -> dict[bytes, bytes]:
    """The first record of each kind has the bare prefix as its key."""
    items = {}
    for prefix, own in ((_MUTES, mutes.in_force()), (_ENDED_MUTES, list(mutes.ended))):
        for at in range(0, len(own), _MUTES_A_RECORD):
            key = prefix + (at.to_bytes(4) if at else b"")
            items[key] = _VERSION + _encode(own[at : at + _MUTES_A_RECORD])
    return items


def read_members(
    items: Mapping[bytes, bytes], rules: Rules
) -> Iterator[tuple[tuple[str, str], StoredMember, bool]]:
    """The group and name of each, its state, and whether that was migrated."""
    for key, version, value in _records(items, _MEMBER):
        if version == FORMAT:
            yield _decode_member_key(key), _decode_member(value), False
        else:
            digests, alerts = peers_format_1.migrate_member(value, rules)
            arrays = (array.tobytes() for array in (digests.rows, digests.corners, digests.summaries))
            digest, curve, summaries = arrays
            yield (
                _decode_member_key(key),
                StoredMember(digests.profiles[0], digest, curve, summaries, alerts),
                True,
            )


def read_groups(items: Mapping[bytes, bytes]) -> Iterator[tuple[GroupKey, StoredGroup]]:
    for key, _, value in _records(items, _GROUP):
        yield msgspec.msgpack.decode(key, type=GroupKey), msgspec.msgpack.decode(value, type=StoredGroup)


def read_mutes(items: Mapping[bytes, bytes]) -> Mutes:
    def read(prefix: bytes) -> Iterator[Mute]:
        for _, _, value in sorted(_records(items, prefix)):
            yield from msgspec.msgpack.decode(value, type=list[Mute])

    return Mutes(read(_MUTES), read(_ENDED_MUTES))


def outdated_keys(items: Mapping[bytes, bytes]) -> list[bytes]:
    """Format 1 kept medians of whole windows for late members. Sub-windows cannot be held against those."""
    return [key for key in items if key.startswith(_GROUP_1)]


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise IncompatibleStateError(
            f"The stored peer groups are damaged. Restore the changelog topic, or {_AFRESH}."
        ) from error


def _records(items: Mapping[bytes, bytes], prefix: bytes) -> Iterator[tuple[bytes, int, memoryview]]:
    for key, value in items.items():
        if key.startswith(prefix):
            if (version := int.from_bytes(value[:1])) not in range(1, FORMAT + 1):
                raise IncompatibleStateError(
                    f"The stored peer groups are in format {version}, and this release reads formats up to "
                    f"{FORMAT}. Go back to the release that wrote them, or {_AFRESH}."
                )
            yield key[1:], version, memoryview(value)[1:]
