"""The stored state of peer groups: a record for each member, one for each group's rounds, and the mutes.

A value starts with a byte that gives its format. Fields are stored by name, and arrays under a layout.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import msgspec
import numpy as np

from densiflow.errors import IncompatibleStateError
from densiflow.models import layouts
from densiflow.models.alerts import state
from densiflow.models.alerts.commands import Mute
from densiflow.models.alerts.groups import GroupKey, StoredAlerts, StoredGroup
from densiflow.models.alerts.mutes import Mutes
from densiflow.models.assets import Tags
from densiflow.models.ragged import get_row
from densiflow.models.rules import Profile
from densiflow.models.similarity.members import Members
from densiflow.models.window.digest import DIGEST
from densiflow.models.window.summaries import SUB_WINDOW

FORMAT = 3
MEMBER_BYTES = 5200
"""About what a member with 20 sub-windows takes."""

LAYOUT = layouts.Layout(
    digest=np.zeros(1, DIGEST),
    summary=np.zeros(1, SUB_WINDOW),
    member=layouts.leading(state.NEW_MEMBER, state.STORED_MEMBER_BYTES),
    observation=np.zeros(1, state.OBSERVATION),
    group=layouts.leading(np.zeros(1, state.GROUP), state.STORED_GROUP_BYTES),
    round=np.zeros(1, state.ROUND),
)

MEMBER, GROUP, MUTES, ENDED_MUTES = b"m", b"g", b"u", b"e"
"""Begin the keys."""
_MUTES_A_RECORD = 200
"""With the longest patterns, these are just under a megabyte."""
_VERSION = bytes([FORMAT])
_AFRESH = "start afresh under a new --app"


class StoredMember(msgspec.Struct, omit_defaults=True, gc=False):
    profile: Profile
    layout: bytes
    digest: bytes
    curve: bytes
    summaries: bytes
    alerts: StoredAlerts | None
    tags: Tags | None = None


class StoredRounds(msgspec.Struct, gc=False):
    layout: bytes
    group: StoredGroup


_encode = msgspec.msgpack.Encoder().encode
_decode_member = msgspec.msgpack.Decoder(StoredMember).decode
_decode_member_key = msgspec.msgpack.Decoder(tuple[str, str]).decode


def encode(value: object) -> bytes:
    return _VERSION + _encode(value)


def member_key(group: str, sensor: str) -> bytes:
    return MEMBER + _encode((group, sensor))


def save_member(
    members: Members, row: int, profile: Profile, alerts: StoredAlerts | None, tags: Tags | None
) -> bytes:
    arrays = members.latest[row], get_row(members.curves, row), get_row(members.summaries, row)
    digest, curve, summaries = (array.tobytes() for array in arrays)
    return encode(StoredMember(profile, LAYOUT.key, digest, curve, summaries, alerts, tags))


def load_member(members: Members, row: int, stored: StoredMember) -> None:
    members.latest[row : row + 1] = np.frombuffer(stored.digest, DIGEST)
    curve = np.frombuffer(bytearray(stored.curve)).reshape(-1, 2)
    members.put(row, curve, np.frombuffer(bytearray(stored.summaries), SUB_WINDOW))


def save_group(item: tuple[GroupKey, StoredGroup | None]) -> tuple[bytes, bytes | None]:
    key, group = item
    return GROUP + _encode(key), None if group is None else encode(StoredRounds(LAYOUT.key, group))


def save_mutes(mutes: Mutes) -> dict[bytes, bytes]:
    """The first record of each kind has the bare prefix as its key."""
    items = {}
    for prefix, own in ((MUTES, mutes.in_force()), (ENDED_MUTES, list(mutes.ended))):
        for at in range(0, len(own), _MUTES_A_RECORD):
            key = prefix + (at.to_bytes(4) if at else b"")
            items[key] = encode(own[at : at + _MUTES_A_RECORD])
    return items


def read_members(items: Mapping[bytes, bytes]) -> Iterator[tuple[tuple[str, str], StoredMember]]:
    """The group and name of each, and its state in the present layout."""
    for key, value in _records(items, MEMBER):
        stored = _decode_member(value)
        convert = _converter(items, stored.layout)
        stored.digest, stored.summaries = (
            convert("digest", stored.digest),
            convert("summary", stored.summaries),
        )
        if alerts := stored.alerts:
            alerts.member, alerts.queue = (
                convert("member", alerts.member),
                convert("observation", alerts.queue),
            )
        yield _decode_member_key(key), stored


def read_groups(items: Mapping[bytes, bytes]) -> Iterator[tuple[GroupKey, StoredGroup]]:
    for key, value in _records(items, GROUP):
        stored = msgspec.msgpack.decode(value, type=StoredRounds)
        convert = _converter(items, stored.layout)
        group = StoredGroup(convert("group", stored.group.group), convert("round", stored.group.rounds))
        yield msgspec.msgpack.decode(key, type=GroupKey), group


def _converter(items: Mapping[bytes, bytes], layout: bytes) -> Callable[[str, bytes], bytes]:
    description = items[layouts.PREFIX + layout]
    return lambda kind, data: LAYOUT.convert(kind, data, description)


def read_mutes(items: Mapping[bytes, bytes]) -> Mutes:
    def read(prefix: bytes) -> Iterator[Mute]:
        for _, value in sorted(_records(items, prefix)):
            yield from msgspec.msgpack.decode(value, type=list[Mute])

    return Mutes(read(MUTES), read(ENDED_MUTES))


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError) as error:
        raise IncompatibleStateError(
            f"The stored peer groups are damaged. Restore the changelog topic, or {_AFRESH}."
        ) from error


def _records(items: Mapping[bytes, bytes], prefix: bytes) -> Iterator[tuple[bytes, memoryview]]:
    for key, value in items.items():
        if key.startswith(prefix):
            if (version := int.from_bytes(value[:1])) != FORMAT:
                raise IncompatibleStateError(
                    f"The stored peer groups are in format {version}, and this release reads formats up to "
                    f"{FORMAT}. Go back to the release that wrote them, or {_AFRESH}."
                )
            yield key[1:], memoryview(value)[1:]
