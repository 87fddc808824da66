"""Observations that wait for their round: a queue for each member, all in one pool."""

from typing import NamedTuple

import numpy as np

from densiflow.models.alerts.state import OBSERVATION, Group, Member, Observation
from densiflow.models.arrays import Ints, Records, grown
from densiflow.models.jit import jit
from densiflow.models.structured import Rows


class Fleet(NamedTuple):
    """A stage's members, their groups, and the pool of their queues, as compiled code takes them."""

    members: Rows[Member]
    groups: Rows[Group]
    entries: Rows[Observation]
    free: Ints


class Pool:
    """`free` is a stack of unused entries, whose height is its first number."""

    def __init__(self) -> None:
        self.entries: Records = np.zeros(0, OBSERVATION)
        self.free: Ints = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return len(self.entries) - int(self.free[0])

    def reserve(self, count: int) -> None:
        if count > self.free[0]:
            before, self.entries = len(self.entries), grown(self.entries, len(self) + count)
            unused = np.append(self.free[1 : 1 + self.free[0]], np.arange(before, len(self.entries)))
            self.free = np.zeros(1 + len(self.entries), np.int64)
            self.free[0], self.free[1 : 1 + len(unused)] = len(unused), unused

    def queue_of(self, member: Member) -> Records:
        """A copy, oldest first, without its links."""
        queue = np.zeros(member.queued, OBSERVATION)
        _copy(self.entries, int(member.first), queue)
        return queue


@jit
def _copy(entries: Rows[Observation], at: int, queue: Rows[Observation]) -> None:
    for i in range(len(queue)):
        queue[i], at = entries[at], entries[at].next
        queue[i].next = 0


@jit
def push(fleet: Fleet, member: Member) -> int:
    """Returns the place of the new entry, for the caller to fill in."""
    free, group = fleet.free, fleet.groups[member.group]
    at = free[free[0]]
    free[0] -= 1
    if member.queued:
        fleet.entries[member.last].next = at
    else:
        member.first = at
    member.last = at
    member.queued += 1
    group.queued += 1
    group.longest, group.changed = max(group.longest, member.queued), True
    return int(at)


@jit
def pop(fleet: Fleet, member: Member) -> int:
    """Returns the place of the oldest entry, which stays as it is until the next `push`."""
    free, at = fleet.free, member.first
    free[0] += 1
    free[free[0]], member.first = at, fleet.entries[at].next
    member.queued -= 1
    fleet.groups[member.group].queued -= 1
    return int(at)


@jit
def drop_from(fleet: Fleet, member: Member, position: float) -> None:
    """Drop the entries at or after a position."""
    for _ in range(member.queued):
        if fleet.entries[pop(fleet, member)].position < position:
            push(fleet, member)


@jit
def refill(fleet: Fleet, member: Member, queue: Rows[Observation]) -> None:
    for entry in queue:
        fleet.entries[push(fleet, member)] = entry
