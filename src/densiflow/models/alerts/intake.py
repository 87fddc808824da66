"""What the alerts make of each digest as it comes: `silent`, `stuck`, `limit`, and observations to queue."""

import math
from typing import Any

import numpy as np

from densiflow.models.alerts.alarm import tell
from densiflow.models.alerts.limit import RESOLVES_AT, share_past
from densiflow.models.alerts.measures import describe
from densiflow.models.alerts.queues import drop_from, push
from densiflow.models.alerts.rounds import ESTABLISHED
from densiflow.models.alerts.state import FIRED, LIMIT, RESOLVED, SILENT, STUCK, VERDICT
from densiflow.models.alerts.stuck import run_has_ended, stuck_score
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.jit import jit, lean_jit
from densiflow.models.window.digest import STALE
from densiflow.models.window.idleness import is_long_idle

_LEAST_STRIDE_S = 1e-5
"""Keeps a member's positions increasing when its readings share a time."""
_PROMPT_STEPS = 3.5
_LIVE_STRIDES, _LIVE_S = 3, 5.0
"""An observation that is older than these together may be history, of which other sensors' is on its way."""


@lean_jit
def rank(digest: Any) -> int:
    """Orders a sensor's digests of one total and news: a refresh comes first, and a stale one last."""
    return int(2 * (digest.status == STALE) + digest.closing)


@lean_jit
def _say(
    member: Any, kind: int, firing: bool, time: float, value: float, expected: float, verdict: Any
) -> int:
    """Returns 1 if that is news."""
    if firing == member.alarms[kind].firing:
        return 0
    score = max(value / expected, 1.0) if firing and expected else 1.0
    tell(verdict, member.alarms[kind], kind, FIRED if firing else RESOLVED, time, score)
    verdict.value, verdict.expected = value, expected
    return 1


@lean_jit
def _judge_silence(member: Any, group: Any, digest: Any, verdict: Any) -> int:
    since, stale = member.silent_since, digest.status == STALE
    heard = max(digest.time, digest.news_s) if digest.news_s else digest.time
    member.silent_since = heard if stale or is_long_idle(digest.news_s, digest.time, group.step) else math.nan
    if not stale:
        return _say(member, SILENT, stale, heard, heard - since, math.nan, verdict)
    silence = digest.silence_s
    return _say(member, SILENT, not member.muted, heard + silence, silence, silence, verdict)


@lean_jit
def _judge_run(member: Any, digest: Any, muted: bool, verdict: Any) -> int:
    ended = run_has_ended(member, digest)
    score = stuck_score(member, digest, muted)
    stuck = not ended if member.alarms[STUCK].firing else score >= 1 and not (muted or digest.timed_weight)
    run = float(digest.run)
    return _say(member, STUCK, stuck, digest.time, run, run / score if score else math.nan, verdict)


@lean_jit
def _judge_limits(member: Any, group: Any, digest: Any, muted: bool, verdict: Any) -> int:
    share, allowed = share_past(member, group, digest), member.limit_share
    past = share > allowed * (RESOLVES_AT if member.alarms[LIMIT].firing else 1.0) * (1 + 1e-6)
    now = digest.time if group.step else digest.total
    member.unmuted_at = now + group.size if muted else member.unmuted_at
    return _say(member, LIMIT, past and now >= member.unmuted_at, digest.time, share, allowed, verdict)


@lean_jit
def _touches(mutes: Floats, first: float, last: float) -> bool:
    touches = False
    for i in range(len(mutes)):
        touches |= mutes[i, 1] <= last and first < mutes[i, 2]
    return touches


@jit
def _enqueue(
    member: Any, group: Any, entries: Records, free: Ints,
    digest: Any, evidence: Records, mutes: Floats, now: float,
) -> None:  # fmt: skip
    step = group.step
    for one in evidence:
        position = one.index * step if step else max(digest.time, member.position + _LEAST_STRIDE_S)
        if position <= member.position:  # The sensor's clock had run ahead, and is back.
            drop_from(member, group, entries, free, position)
        observation = entries[push(member, group, entries, free)]
        describe(one, digest.timed_weight, observation)
        newest = one.index == evidence[len(evidence) - 1].index
        observation.position = position
        observation.time = min(position + step, digest.time) if step else digest.time
        observation.last = digest.last - one.mean if newest else 0.0
        observation.stride = max(position - member.position, step) if member.observed else 0.0
        observation.delay = (evidence[len(evidence) - 1].next - 1) * step
        member.prompt = not digest.timed_weight and (
            not step or observation.stride + observation.delay < _PROMPT_STEPS * step
        )
        observation.votes = member.observed >= ESTABLISHED
        muted = member.muted or _touches(mutes, position, observation.time)
        observation.muted = muted or member.alarms[STUCK].firing
        member.position, member.open = position, (one.index + one.next) * step if step else position
        if not member.observed:
            member.first_position = position
            group.joined |= now - max(member.open, digest.time) > _LIVE_STRIDES * step + _LIVE_S
        member.observed += 1


@jit
def observe(
    members: Records, groups: Records, entries: Records, free: Ints,
    rows: Ints, digests: Records, evidence: Records, mutes: Floats, now: float,
) -> Records:  # fmt: skip
    """Take in the digests of the members in `rows`. The pool must have room for all the evidence.

    The `row` of a verdict is the place of its digest. A window shown with a held reading can be followed by
    an older one, which may still close a round. `mutes` are those that have ended, as rows of a digest's
    place, a start and an end, in order.
    """
    verdicts, made, end = np.empty(3 * len(rows), VERDICT), 0, 0
    firsts = np.zeros(len(rows) + 1, np.int64)
    for k in range(len(mutes)):
        firsts[int(mutes[k, 0]) + 1] += 1
    for i in range(len(rows)):
        member, digest, before = members[rows[i]], digests[i], made
        start, end = end, end + digest.evidence
        firsts[i + 1] += firsts[i]
        if not member.group:
            continue
        group = groups[member.group]
        ended = mutes[firsts[i] : firsts[i + 1]]
        muted = member.muted or member.muted_from <= digest.time < member.muted_until
        muted |= _touches(ended, digest.time, digest.time)
        place = digest.total, digest.news_s, rank(digest)
        if place > (member.newest_total, member.newest_news_s, member.newest_rank):
            member.newest_total, member.newest_news_s, member.newest_rank = place
            made += _judge_silence(member, group, digest, verdicts[made])
        if digest.closing and digest.total > member.total:
            made += _judge_run(member, digest, muted, verdicts[made])
            _enqueue(member, group, entries, free, digest, evidence[start:end], ended, now)
            made += _judge_limits(member, group, digest, muted, verdicts[made])
        for k in range(before, made):
            verdicts[k].row = i
    return verdicts[:made]
