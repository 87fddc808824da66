"""What the alerts make of each digest as it comes: `silent`, `stuck`, `limit`, and observations to queue."""

import math

import numpy as np

from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.life_cycle import Condition, follow
from densiflow.models.alerts.measures import describe
from densiflow.models.alerts.queues import Fleet, drop_from, push
from densiflow.models.alerts.rounds import ESTABLISHED
from densiflow.models.alerts.state import LIMIT, SILENT, STUCK, VERDICT, Group, Member, Verdict
from densiflow.models.alerts.stuck import has_changed, stuck_score
from densiflow.models.arrays import Floats, Ints
from densiflow.models.jit import jit
from densiflow.models.structured import Rows
from densiflow.models.window.digest import STALE, Digest
from densiflow.models.window.evidence import Evidence
from densiflow.models.window.idleness import is_long_idle

_LEAST_STRIDE_S = 1e-5
"""Keeps a member's positions increasing when its readings share a time."""
_PROMPT_STEPS = 3.5
_LIVE_STRIDES, _LIVE_S = 3, 5.0
"""An observation that is older than these together may be history, of which other sensors' is on its way."""


@jit
def rank(digest: Digest) -> int:
    """Orders a sensor's digests of one total and news: a refresh comes first, and a stale one last."""
    return int(2 * (digest.status == STALE) + digest.closing)


@jit
def _judge_silence(
    member: Member, group: Group, digest: Digest, constants: Constants, verdicts: Rows[Verdict]
) -> int:
    since, stale = member.silent_since, digest.status == STALE
    heard = max(digest.time, digest.news_s) if digest.news_s else digest.time
    member.silent_since = heard if stale or is_long_idle(digest.news_s, digest.time, group.step) else math.nan
    silence_s = digest.silence_s if stale else heard - since
    time, allowed_s = (heard + silence_s, silence_s) if stale else (heard, math.nan)
    holds = stale and not member.muted
    return follow(member, SILENT, Condition(holds, time, silence_s, allowed_s), constants, verdicts)


@jit
def _judge_run(
    member: Member,
    digest: Digest,
    evidence: Rows[Evidence],
    muted: bool,
    constants: Constants,
    verdicts: Rows[Verdict],
) -> int:
    changed = has_changed(member, digest, evidence)
    score, run = stuck_score(member, digest, changed, muted, constants), float(digest.run)
    stuck = not changed if member.alarms[STUCK].firing else score >= 1 and not (muted or digest.timed_weight)
    limit, verdicts[0].usual_run = run / score if score else math.nan, member.longest
    return follow(member, STUCK, Condition(stuck, digest.time, run, limit), constants, verdicts)


@jit
def _judge_limits(
    member: Member, group: Group, digest: Digest, muted: bool, constants: Constants, verdicts: Rows[Verdict]
) -> int:
    """A window that is not yet full counts the rest as within limits. A share at its limit must not flap."""
    filled = (digest.time - member.first_position) / group.size if group.step else digest.count / group.size
    share, allowed = (
        (digest.below + digest.above) * min(filled, 1.0) * (member.observed > 0),
        member.limit_share,
    )
    past = share > allowed / (constants.clearly if member.alarms[LIMIT].firing else 1.0) * (1 + 1e-6)
    now = digest.time if group.step else digest.total
    member.unmuted_at = now + group.size if muted else member.unmuted_at
    holds = past and now >= member.unmuted_at
    return follow(member, LIMIT, Condition(holds, digest.time, share, allowed), constants, verdicts)


@jit
def _touches(mutes: Floats, first: float, last: float) -> bool:
    touches = False
    for i in range(len(mutes)):
        touches |= mutes[i, 1] <= last and first < mutes[i, 2]
    return touches


@jit
def _enqueue(
    fleet: Fleet, member: Member, digest: Digest, evidence: Rows[Evidence], mutes: Floats, now: float
) -> None:
    group = fleet.groups[member.group]
    step = group.step
    for one in evidence:
        position = one.index * step if step else max(digest.time, member.position + _LEAST_STRIDE_S)
        if position <= member.position:  # The sensor's clock had run ahead, and is back.
            drop_from(fleet, member, position)
        observation = fleet.entries[push(fleet, member)]
        describe(one, digest.timed_weight, observation)
        observation.position = position
        observation.time = min(position + step, digest.time) if step else digest.time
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
    fleet: Fleet,
    rows: Ints,
    digests: Rows[Digest],
    evidence: Rows[Evidence],
    mutes: Floats,
    now: float,
    constants: Constants,
) -> Rows[Verdict]:
    """Take in the digests of the members in `rows`. The pool must have room for all the evidence.

    The `row` of a verdict is the place of its digest. A window shown with a held reading can be followed by
    an older one, which may still close a round. `mutes` are those that have ended, as rows of a digest's
    place, a start and an end, in order.
    """
    verdicts: Rows[Verdict] = np.empty(4 * len(rows) + 1, VERDICT)
    made = end = 0
    firsts = np.zeros(len(rows) + 1, np.int64)
    for k in range(len(mutes)):
        firsts[int(mutes[k, 0]) + 1] += 1
    for i in range(len(rows)):
        member, digest, before = fleet.members[rows[i]], digests[i], made
        start, end = end, end + digest.evidence
        firsts[i + 1] += firsts[i]
        if not member.group:
            continue
        group = fleet.groups[member.group]
        ended = mutes[firsts[i] : firsts[i + 1]]
        muted = member.muted or member.muted_from <= digest.time < member.muted_until
        muted |= _touches(ended, digest.time, digest.time)
        place = digest.total, digest.news_s, rank(digest)
        if place > (member.newest_total, member.newest_news_s, member.newest_rank):
            member.newest_total, member.newest_news_s, member.newest_rank = place
            made += _judge_silence(member, group, digest, constants, verdicts[made:])
        if digest.closing and digest.total > member.total:
            made += _judge_run(member, digest, evidence[start:end], muted, constants, verdicts[made:])
            _enqueue(fleet, member, digest, evidence[start:end], ended, now)
            made += _judge_limits(member, group, digest, muted, constants, verdicts[made:])
        for k in range(before, made):
            verdicts[k].row = i
    return verdicts[:made]
