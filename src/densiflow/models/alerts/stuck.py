"""The `stuck` rule: one value, repeated for much longer than this sensor ever repeats one.

Many sensors come to rest at an end of their range: dry, dark, off or saturated. Those runs say nothing of
others, unless the sensor often repeats other values too.
"""

import math

from densiflow.models.alerts.constants import DAY_S, Constants
from densiflow.models.alerts.state import STUCK, Member
from densiflow.models.jit import jit
from densiflow.models.structured import Rows
from densiflow.models.window.digest import Digest
from densiflow.models.window.evidence import Evidence


@jit
def has_changed(member: Member, digest: Digest, evidence: Rows[Evidence]) -> bool:
    """Whether the run seen last was broken before this digest. A new window starts its count again."""
    changed = digest.last != member.run_value
    if digest.run < member.run + digest.total - member.total:
        for one in evidence:
            changed |= one.stddev > 0 or one.noise > 0
    return bool(changed)


@jit
def _longest(member: Member, constants: Constants) -> float:
    """Its longest usual run. Rests count only if it repeats other values too."""
    return float(max(member.longest, member.longest_rest if member.repeats > constants.habit else 0.0))


@jit
def _limit(member: Member, count: int, constants: Constants) -> float:
    return float(max(constants.stuck_run, count / 4, constants.stuck_margin * _longest(member, constants)))


@jit
def _end_of(member: Member, value: float, beyond: float, constants: Constants) -> int:
    """0 or 1 for a value at the low or the high end of the range, or that many ranges beyond it. Else -1."""
    reach = member.high - member.low
    if member.low - beyond * reach <= value <= member.low + constants.resolution * reach:
        return 0
    return 1 if member.high - constants.resolution * reach <= value <= member.high + beyond * reach else -1


@jit
def _at_rest(member: Member, digest: Digest, constants: Constants) -> bool:
    """At a value at which it has rested before. In its first day, at either end, or not far beyond."""
    value = digest.last
    if value in (member.rests[0], member.rests[1]):
        return True
    if digest.minimum < value < digest.maximum:
        return False
    if not member.low < member.high or digest.total <= digest.count:  # Its first window shows no range.
        return True
    return bool(digest.time - member.first_position < DAY_S and _end_of(member, value, 1.0, constants) >= 0)


@jit
def _learn_run(member: Member, count: int, constants: Constants) -> None:
    """From one that has ended. One that alerted is learnt too, unless it was gross."""
    end, limit = (
        _end_of(member, member.run_value, constants.resolution, constants),
        _limit(member, count, constants),
    )
    if member.run > constants.stuck_run / constants.stuck_margin and (member.resting or end >= 0):
        side = end if end >= 0 else int(member.run_value > member.high)
        member.rests[side], member.longest_rest = member.run_value, max(member.longest_rest, member.run)
    elif not member.alarms[STUCK].firing:
        member.longest = max(member.longest, member.run)
        member.repeats += ((member.run > 1) - member.repeats) / constants.stuck_memory
    elif member.run < constants.clearly * limit:
        member.longest = constants.clearly * limit / constants.stuck_margin


@jit
def stuck_score(member: Member, digest: Digest, changed: bool, muted: bool, constants: Constants) -> float:
    """Take in a closing digest. Returns its run over the limit; 0 if any run is normal here."""
    count, stuck = digest.count, member.alarms[STUCK].firing
    if changed or not member.total:
        if not muted:
            _learn_run(member, count, constants)
        member.resting = _at_rest(member, digest, constants)
    member.longest *= math.exp(-min(max(digest.time - member.open, 0.0) / DAY_S / constants.forgetting, 1.0))
    member.run, member.run_value, member.total = digest.run, digest.last, digest.total
    if not (stuck or muted or (digest.run > 1 and not member.resting and member.low < math.inf)):
        member.low, member.high = min(member.low, digest.minimum), max(member.high, digest.maximum)
    enough = max(count / 2, constants.stuck_run)
    if not stuck and (
        member.resting or _longest(member, constants) >= enough or digest.total - digest.run < enough
    ):
        return 0.0
    return float(digest.run / _limit(member, count, constants))
