"""What an operator can tell the workers. Each is one JSON record on the commands topic."""

import msgspec

from densiflow.models.limits import MAGNITUDE, NAME_CHARS, YEAR_9999_END_S

_PATTERN_CHARS = 4 * NAME_CHARS
_PEERS = 64


class Mute(msgspec.Struct, tag="mute", tag_field="command"):
    """Times are in seconds since 1970. One that does not end after its start lifts those of its pattern."""

    pattern: str
    start: float
    until: float


class Past(msgspec.Struct):
    """A sensor's readings over a span."""

    mean: float
    stddev: float
    peers: dict[str, float] = {}
    """The means of a few of its peers."""


class Accept(msgspec.Struct, tag="accept", tag_field="command"):
    """With no `past`, the baseline is learnt afresh from now on."""

    pattern: str
    past: Past | None = None


class Forget(msgspec.Struct, tag="forget", tag_field="command"):
    pattern: str


Command = Mute | Accept | Forget


def read_command(value: bytes) -> Command:
    """Anyone may have written the record. Raises ValueError unless workers can carry it out and store it."""
    try:
        command: Command = msgspec.json.decode(value, type=Command)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if len(command.pattern) > _PATTERN_CHARS:
        raise ValueError(f"the pattern has more than {_PATTERN_CHARS} characters")
    if isinstance(command, Mute):
        if not all(0 <= time <= YEAR_9999_END_S for time in (command.start, command.until)):
            raise ValueError("the times of a mute must be seconds since 1970, up to the year 9999")
    elif isinstance(command, Accept) and command.past:
        _check_past(command.past)
    return command


def _check_past(past: Past) -> None:
    if len(past.peers) > _PEERS or any(len(peer) > _PATTERN_CHARS for peer in past.peers):
        raise ValueError(f"it may name {_PEERS} peers, of up to {_PATTERN_CHARS} characters each")
    if not all(abs(mean) <= MAGNITUDE for mean in (past.mean, *past.peers.values())):
        raise ValueError(f"a mean lies beyond ±{MAGNITUDE:g}")
    if not 0 <= past.stddev <= MAGNITUDE:
        raise ValueError(f"the standard deviation must lie between 0 and {MAGNITUDE:g}")
