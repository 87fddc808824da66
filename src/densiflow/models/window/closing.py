"""The ends of rounds and of whole windows, at which a window is copied to be published."""

import math

import numpy as np

from densiflow.models.arrays import Floats
from densiflow.models.jit import jit, plain
from densiflow.models.window.holds import hold, position_of
from densiflow.models.window.pending import Copies, copy_whole, copy_window, last_of
from densiflow.models.window.segments import EXACT_WORDS, settle
from densiflow.models.window.sensor_arrays import Head, ProfileRow
from densiflow.models.window.updates import round_at

_SLIVER = 1e-3
"""A round that ends within this share of a sub-window's end has, but for rounding, ended with it."""
_MOST_HELD_WINDOWS = 10_000
"""Bounds the history records that one reading can make."""


@jit
def _start_of(profile: ProfileRow, number: float) -> float:
    """Where a timed round starts, in sub-windows."""
    if profile.rounds == profile.ring and profile.per == profile.size:
        return number
    position = position_of(profile, number * profile.per / profile.rounds)
    return float(np.rint(position) if abs(position - np.rint(position)) < _SLIVER else position)


@jit
def close(
    block: Floats, head: Head, profile: ProfileRow, number: float, following: int, copies: Copies
) -> Floats:
    """End the round before that of this number. Nothing more will come before sub-window `following`.

    The copy ends where the round does, unless that would leave it empty.
    """
    head.closed_by, last = following, head.open
    if following > last:
        block = settle(block, head, profile, plain(EXACT_WORDS))  # The next reading would, so do it once.
    if not copies.quiet:
        if profile.timed and last < _start_of(profile, number) <= last + profile.ring:
            last = math.ceil(_start_of(profile, number)) - 1
        copy = copy_window(block, head, profile, last, copies)
        copy.closing, copy.round = 1, number
    head.reported_to = following
    return block


@jit
def close_interim(block: Floats, head: Head, profile: ProfileRow, following: int, copies: Copies) -> Floats:
    """Tell the alerts of sub-windows that have ended within a round, so that `every` does not delay them."""
    if not profile.interim or following <= head.reported_to:
        return block
    flags, number = (head.unpublished, head.unchecked), round_at(profile, head.newest)
    number = number if profile.timed else round_at(profile, float(head.total))
    block = close(block, head, profile, number, following, copies)
    if not copies.quiet:
        last_of(copies).interim = 1
    head.unpublished, head.unchecked = flags
    return block


@jit
def record(block: Floats, head: Head, profile: ProfileRow, following: int, copies: Copies) -> None:
    """Add to history the amended window, and the open one if it ends before sub-window `following`."""
    ends = following // profile.ring > head.open // profile.ring
    if not copies.quiet:
        copy_whole(block, head, profile, ends, copies)
    head.amended = head.unrecorded = 0


@jit
def _hold_and_record(
    block: Floats, head: Head, profile: ProfileRow, value: float, end: float, copies: Copies
) -> Floats:
    """Let a value hold up to a position. The whole windows that it holds through share one copy."""
    ring, last = profile.ring, math.ceil(end) - 1
    if profile.history and not head.size:
        block = hold(block, head, profile, value, min(end, math.floor(head.held_to) + 1.0))
    if profile.history and last > head.open and end > head.held_to:
        record(block, head, profile, head.open, copies)
        present = head.open // ring
        if last // ring > present:
            block = hold(block, head, profile, value, float((present + 1) * ring))
            record(block, head, profile, last, copies)
        if last // ring > present + 1 and last // ring * ring > head.held_to:
            whole = last // ring - max(present + 1, math.floor(head.held_to) // ring)
            block = hold(block, head, profile, value, float(last // ring * ring))
            record(block, head, profile, last, copies)
            if not copies.quiet:
                last_of(copies).whole = min(whole, _MOST_HELD_WINDOWS)
    return hold(block, head, profile, value, end)


@jit
def hold_until(
    block: Floats, head: Head, profile: ProfileRow, value: float, time: float, copies: Copies
) -> Floats:
    """Let a value hold up to the next reading. Of the rounds that end meanwhile the last is published, and
    the first too if the last has lost sub-windows that no round has shown."""
    position, last = position_of(profile, time), round_at(profile, time)
    number = round_at(profile, head.newest) + 1 if head.total else math.inf
    if number < last and _start_of(profile, last) - profile.ring <= max(head.reported_to, head.began):
        number = last
    while number <= last:
        end = min(_start_of(profile, number), position)
        block = _hold_and_record(block, head, profile, value, end, copies)
        block = close(block, head, profile, number, math.floor(end), copies)
        number = last if number < last else math.inf
    return _hold_and_record(block, head, profile, value, position, copies)
