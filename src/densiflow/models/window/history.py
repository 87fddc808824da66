"""Which whole windows can still take a late reading, so that their history records can be written again.

A window that has ended is *kept* for a while. As its sub-windows expire they are merged into its first, so it
takes one segment. A sensor keeps the last window, and up to KEPT of them if it has lately been *irregular*:
its readings came by several partitions, or late, or after a gap. A window that is no longer kept is closed.
One that never had a reading is empty, and is kept anew when a late reading falls in it.

Windows are numbered from the epoch.
"""

from densiflow.models.arrays import Floats
from densiflow.models.jit import jit, plain
from densiflow.models.window.segments import HOLDS, age_of, drop, end_of, merge
from densiflow.models.window.sensor_arrays import KEPT, REACH, Head, ProfileRow


@jit
def place_of(head: Head, window: int) -> int:
    """Among the kept windows, or -1."""
    for place in range(head.kept_count):
        if head.kept[place] == window:
            return place
    return -1


@jit
def _has_readings(head: Head, window: int) -> bool:
    return bool(head.filled[window % REACH // 8] >> window % 8 & 1)


@jit
def _mark_filled(head: Head, window: int) -> None:
    head.filled[window % REACH // 8] |= 1 << window % 8


@jit
def note_irregular(head: Head, profile: ProfileRow) -> None:
    head.irregular_until = head.open // profile.ring + KEPT


@jit
def is_open(head: Head, profile: ProfileRow, window: int) -> bool:
    """Whether a window that has ended is kept or empty."""
    if not profile.history or head.open // profile.ring - window >= REACH:
        return False
    return place_of(head, window) >= 0 or not _has_readings(head, window)


@jit
def _release(head: Head, place: int) -> None:
    last = head.kept_count = head.kept_count - 1
    head.kept[place], head.kept_newest[place] = head.kept[last], head.kept_newest[last]
    head.kept_uploaded[place] = head.kept_uploaded[last]
    head.kept[last], head.kept_newest[last], head.kept_uploaded[last] = 0, 0.0, 0


@jit
def _keep(head: Head, present: int, window: int, newest: float) -> None:
    """If there is no room, close the window that is least likely to get more.

    That is the farthest from where readings fall now. One just before a gap is spared if it can be, since
    an upload that comes newest first ends there.
    """
    if head.kept_count == KEPT:
        worst, worst_cost = 0, -1
        for place in range(KEPT):
            other = head.kept[place]
            distance = min(present - 1 - other, abs(other - head.late_window))
            cost = distance + REACH * _has_readings(head, other + 1) if distance else 0
            worst, worst_cost = (place, cost) if cost > worst_cost else (worst, worst_cost)
        _release(head, worst)
    head.kept[head.kept_count], head.kept_newest[head.kept_count] = window, newest
    head.kept_count += 1


@jit
def end_window(head: Head, profile: ProfileRow, following: int, had_readings: bool) -> None:
    """The open window ends, and the `following` one begins."""
    ended = head.open // profile.ring
    for window in range(max(ended + 1, following - REACH + 1), following + 1):
        head.filled[window % REACH // 8] &= 0xFF ^ 1 << window % 8
    if following > ended + 1:
        head.irregular_until = following + KEPT
    for place in range(head.kept_count - 1, -1, -1):
        if following > head.irregular_until or following - head.kept[place] >= REACH:
            _release(head, place)
    if following - ended < REACH:
        if had_readings:
            _mark_filled(head, ended)
        _keep(head, following, ended, head.newest)


@jit
def rewind(head: Head, profile: ProfileRow) -> None:
    """The open sub-window has gone back, so the windows from its own on have not ended."""
    present = head.open // profile.ring
    for place in range(head.kept_count - 1, -1, -1):
        if head.kept[place] >= present:
            _release(head, place)
    note_irregular(head, profile)


@jit
def is_uploaded(head: Head, window: int) -> bool:
    """Whether a kept window had no reading until late ones came."""
    place = place_of(head, window)
    return place >= 0 and bool(head.kept_uploaded[place])


@jit
def expire(block: Floats, head: Head, profile: ProfileRow) -> Floats:
    """Merge each expired sub-window into its window's first, or drop it if that window is not kept."""
    at, ring = plain(0), profile.ring
    while at < head.size:
        age = age_of(block, at)
        index = head.open - age % HOLDS
        if age % HOLDS < ring:
            at = end_of(block, at)
        elif place_of(head, index // ring) < 0:
            block = drop(block, head, at)
        elif index % ring:
            block, at = merge(block, head, profile, at, age + index % ring)
        else:
            at = end_of(block, at)
    return block


@jit
def amend(block: Floats, head: Head, profile: ProfileRow, window: int, time: float) -> Floats:
    """Note a late reading in a window that `is_open`. Any other that is amended must have been recorded."""
    head.amended = head.unrecorded = 1
    head.late_window, place = window, place_of(head, window)
    note_irregular(head, profile)
    if place < 0:
        _keep(head, head.open // profile.ring, window, time)
        block, place = expire(block, head, profile), place_of(head, window)
    head.kept_newest[place] = max(time, head.kept_newest[place])
    head.kept_uploaded[place] |= not _has_readings(head, window)
    _mark_filled(head, window)
    return block
