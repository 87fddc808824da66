"""The changelogs. Each function changes `stored` in place, and returns what must be written again."""

from collections.abc import Iterator

import msgspec

from densiflow.models import layouts
from densiflow.models.alerts.groups import Design
from densiflow.models.migrations import alerts_2, layout_2, peers_1, sensors_1, sensors_2
from densiflow.models.rules import Profile, Rules
from densiflow.models.stages import stored_peers
from densiflow.models.window import checkpoint

_GROUP_1 = b"p"
"""Format 1 kept medians of whole windows for late members. Sub-windows cannot be held against those."""


class Rewrites:
    """Changelog records that migration has made or deleted."""

    def __init__(self, stored: dict[bytes, bytes], changed: dict[bytes, bytes | None]) -> None:
        self._changed, self.size = changed, sum(len(value or b"") for value in changed.values())
        for key, value in changed.items():
            if value is None:
                del stored[key]
            else:
                stored[key] = value

    def take(self) -> Iterator[tuple[bytes, bytes | None]]:
        """They go before the checkpoint's own records, which may replace them."""
        changed, self._changed, self.size = self._changed, {}, 0
        return iter(changed.items())


def upgrade_sensors(stored: dict[bytes, bytes]) -> Rewrites:
    changed: dict[bytes, bytes | None] = {}
    for key, value in stored.items():
        if key.startswith(sensors_1.HALVES):
            changed[key] = None
        elif key.startswith(checkpoint.PREFIX) and value[:1] in (b"\1", b"\2"):
            name = key[1:].decode()
            try:
                sensor = sensors_1.migrate(name, value, stored) if value[0] == 1 else sensors_2.migrate(value)
            except ValueError as error:
                raise checkpoint.damaged(name) from error
            changed[key] = checkpoint.encode(sensor)
    return Rewrites(stored, changed and changed | _described(checkpoint.LAYOUT.description))


def upgrade_groups(stored: dict[bytes, bytes], rules: Rules) -> Rewrites:
    changed: dict[bytes, bytes | None] = {}
    with stored_peers.refusing_damage():
        for key, value in stored.items():
            if key.startswith(_GROUP_1):
                changed[key] = None
            elif value[:1] in (b"\1", b"\2") and (record := _record(key, value, rules)) is not None:
                changed |= {key: None, _key(key): stored_peers.encode(record)}
    return Rewrites(stored, changed and changed | _described(stored_peers.LAYOUT.description))


def _described(description: bytes) -> dict[bytes, bytes | None]:
    return {layouts.PREFIX + layouts.key_of(description): description}


def _key(key: bytes) -> bytes:
    """Groups were also told apart by their cadence."""
    if not key.startswith(stored_peers.GROUP):
        return key
    name, (timed, size, step, _, period) = msgspec.msgpack.decode(
        key[1:], type=tuple[str, tuple[bool, float, float, float, float]]
    )
    return stored_peers.save_group(((name, Design(timed, size, step, period)), None))[0]


def _record(key: bytes, value: bytes, rules: Rules) -> object:
    data, layout = memoryview(value)[1:], stored_peers.LAYOUT
    if key.startswith(stored_peers.MEMBER) and value[0] == 1:
        digests, alerts = peers_1.migrate_member(data, rules)
        digest, curve, summaries = (
            one.tobytes() for one in (digests.rows, digests.corners, digests.summaries)
        )
        return stored_peers.StoredMember(digests.profiles[0], layout.key, digest, curve, summaries, alerts)
    if key.startswith(stored_peers.MEMBER):
        kind = tuple[Profile, bytes, bytes, bytes, tuple[bytes, bytes] | None]
        profile, digest, curve, summaries, judged = msgspec.msgpack.decode(data, type=kind)
        digest = layout.convert("digest", digest, layout_2.DESCRIPTION)
        summaries = layout.convert("summary", summaries, layout_2.DESCRIPTION)
        alerts = alerts_2.migrate_member(*judged) if judged else None
        return stored_peers.StoredMember(profile, layout.key, digest, curve, summaries, alerts)
    if key.startswith(stored_peers.GROUP):
        group = alerts_2.migrate_group(*msgspec.msgpack.decode(data, type=tuple[bytes, bytes]))
        return stored_peers.StoredRounds(layout.key, group)
    if key.startswith((stored_peers.MUTES, stored_peers.ENDED_MUTES)):
        return msgspec.Raw(bytes(data))
    return None
