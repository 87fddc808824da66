"""Telling a redelivered reading: one that repeats a recent one's time and value.

Where times are coarse, true readings do that too. So a sensor is judged only while its times have been
unique, or if they are finer than a millisecond.
"""

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.jit import jit
from densiflow.models.structured import Rows
from densiflow.models.window.sensor_arrays import RECENT, STRAGGLERS, Head, ProfileRow

FIELDS = ("seen_s", "unique", "recent", "next", "straggler")
"""Those of a head that this module keeps."""
_PROOF, _PROOF_AFTER_TIE = 8, 256
"""Unique times in a row that show a sensor's times to be unique."""
_MICROSECOND_MS = 1e-3
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@jit
def _mixed(state: np.uint64, number: float) -> np.uint64:
    state = (state ^ np.float64(number + 0.0).view(np.uint64)) * _ODD
    return (state ^ state >> _HALF) * _ODD


@jit
def _fingerprint(time: float, value: float) -> np.uint32:
    return np.uint32(_mixed(_mixed(_ODD, time), value) >> _HALF)


@jit
def _needed(time: float) -> int:
    """The unique times in a row after which a tie at this time may be a duplicate."""
    return 0 if abs(time * 1000 - np.rint(time * 1000)) > _MICROSECOND_MS / 2 else _PROOF


@jit
def is_duplicate(head: Head, profile: ProfileRow, time: float, value: float, now: float) -> bool:
    """A time that equals `now` was given on arrival, and says nothing."""
    if time > head.seen_s or time == now or not profile.unique:
        return False
    if head.unique < (_needed(time) if time == head.seen_s else 0):
        return False
    wanted, found = _fingerprint(time, value), False
    for k in range(STRAGGLERS + RECENT):
        found |= head.recent[k] == wanted
    head.unique = _PROOF if found else head.unique
    return found


@jit
def repeats(
    heads: Rows[Head], profiles: Rows[ProfileRow], row: int, time: float, samples: Floats, now: float
) -> bool:
    return is_duplicate(heads[row], profiles[heads[row].profile], time, sum_of(samples), now)


@jit
def sum_of(samples: Floats) -> float:
    """It stands for an uncertain reading's value."""
    total = 0.0
    for sample in samples:
        total += sample
    return total


@jit
def note(head: Head, time: float, value: float) -> None:
    """Remember a reading that counts. Those out of order have places of their own."""
    if time == head.seen_s:
        head.unique = _PROOF - _PROOF_AFTER_TIE
    elif time < head.seen_s:
        head.recent[head.straggler] = _fingerprint(time, value)
        head.straggler = (head.straggler + 1) % STRAGGLERS
    else:
        head.seen_s, head.unique = time, min(head.unique + 1, _PROOF)
        if head.unique >= 0:
            head.recent[STRAGGLERS + head.next] = _fingerprint(time, value)
            head.next = head.next + 1 if head.next + 1 < RECENT else 0


@jit
def before_tie(head: Head, times: Floats) -> int:
    """How many of a run's times, which never fall, come before one that may be a duplicate's."""
    if not len(times) or times[0] < head.seen_s:
        return 0
    if head.unique < _needed(times[0]) and times[-1] == head.seen_s:
        return len(times)
    before, unique = head.seen_s, int(head.unique)
    for i in range(len(times)):
        if times[i] == before and unique >= _needed(before):
            return i
        before, unique = times[i], _PROOF - _PROOF_AFTER_TIE if times[i] == before else unique + 1
    return len(times)


@jit
def note_run(head: Head, times: Floats, values: Floats) -> None:
    """What `note` does for each. Only those that the last RECENT will not replace need a fingerprint."""
    if len(times) and times[-1] == head.seen_s:
        head.unique = _PROOF - _PROOF_AFTER_TIE
        return
    rises = head.unique == _PROOF
    for i in range(len(times)):
        rises &= times[i] > (times[i - 1] if i else head.seen_s)
    if not rises:
        for i in range(len(times)):
            note(head, times[i], values[i])
    elif len(times):
        first = max(len(times) - RECENT, 0)
        place, recent = (head.next + first) % RECENT, head.recent[STRAGGLERS:]
        for i in range(first, len(times)):
            recent[place], place = _fingerprint(times[i], values[i]), place + 1 if place + 1 < RECENT else 0
        head.next, head.seen_s = place, times[-1]
