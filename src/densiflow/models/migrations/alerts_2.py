"""What the alerts knew in format 2, which had a mean and a variance for each of 13 tests, and no records.

The means, the fits to the peers and the hours of the week are kept. Records are made from the largest
residuals that had lasted. A firing alert is held by the series that is nearest to its test.
"""

import math

import numpy as np

from densiflow.models.alerts import seeds, state
from densiflow.models.alerts.constants import WEEK_S
from densiflow.models.alerts.groups import StoredAlerts, StoredGroup
from densiflow.models.alerts.state import DRIFT, LEVEL, NOISE, PEER, SPIKE, Member
from densiflow.models.arrays import Records
from densiflow.models.migrations import layout_2
from densiflow.models.stages.stored_peers import LAYOUT

_LEVEL, _NOISE, _SKEW, _OWN, _JUMP = 0, 1, 3, 5, 10
"""Test m held measure m against the peers, and test _OWN + m against the past. After _JUMP came the hours."""
_MATURE = 10
_KEPT = (
    "first_position", "position", "born", "open", "silent_since", "newest_total", "newest_rank", "observed",
    "muted_from", "muted_until", "unmuted_at", "longest", "longest_rest", "repeats", "rests", "run_value",
    "run", "total", "low", "high", "stride", "count", "grain", "age", "voted_at", "voted_until",
    "prompt", "resting", "muted",
)  # fmt: skip


def _read(kind: str, data: bytes) -> Records:
    return np.frombuffer(data, LAYOUT.stored_type(kind, layout_2.DESCRIPTION))


def hold(member: Member, kind: int, series: int, expected: float, size: float) -> None:
    """Go on with an alert that is firing. It is not known how bad it was, so nothing counts as worse."""
    departure = member["departure"][kind]
    departure["open"], departure["series"], departure["side"] = (
        True,
        series,
        state.DOWN if size < 0 else state.UP,
    )
    departure["expected"], departure["value"], departure["size"] = expected, expected + size, abs(size)
    departure["began"], departure["score"], member["covered"] = member["position"], math.inf, math.inf
    member["compared_at"] = departure["shown"] = member["position"]


def migrate_member(stored: bytes, queue: bytes) -> StoredAlerts:
    (old,), members = _read("member", stored), state.NEW_MEMBER.copy()
    (member,) = members
    for field in _KEPT:
        member[field] = old[field]
    for field in ("since", "ended", "firing", "critical"):
        member["alarms"][field] = old["alarms"][field]
    _take_own(member, old)
    _take_fits(member, old)
    _take_faults(member, old)
    seeds.renew_limits(member)
    return StoredAlerts(members.view(np.uint8)[: state.STORED_MEMBER_BYTES].tobytes(), _migrate_queue(queue))


def _highest(baseline: np.void) -> list[float]:
    """The residual above and below."""
    return list(np.maximum(baseline["peaks"], seeds.HIGHEST_SIGMAS * math.sqrt(baseline["square"])))


def _take_own(member: Member, old: np.void) -> None:
    level, noise, jump = old["baselines"][[_OWN + _LEVEL, _OWN + _NOISE, _JUMP]]
    member["mean_level"], member["mean_noise"] = level["mean"], noise["mean"]
    member["anchor"], member["sums"][DRIFT]["usual"] = level["mean"], math.sqrt(level["square"])
    member["mean_residual"] = seeds.MEAN_SIZE * math.sqrt(level["square"])
    member["level_weight"], member["noise_weight"] = level["weight"], noise["weight"]
    member["last_level"] = old["levels"][0]
    if level["varied"] >= _MATURE:
        (above, below), extremes = _highest(level), old["extremes"]
        beyond = extremes["records"].max(axis=1) + np.array([1, -1]) * (extremes["origin"] - level["mean"])
        spread = seeds.HIGHEST_SIGMAS * noise["mean"] ** 2
        readings = np.fmax(beyond if extremes["seen"] else math.nan, [above + spread, below + spread])
        seeds.seed(member, state.PAST, above, below)
        seeds.seed(member, state.STEP, *[max(*_highest(jump), above, below)] * 2)
        seeds.seed(member, state.READING, *readings)
        seeds.seed(member, state.REACH, *[readings.max()] * 2)
    if noise["varied"] >= _MATURE:
        seeds.seed(member, state.ROUGHNESS, *_highest(noise))
    if old["cycle"]["hour"]:
        low, high = (old["cycle"]["hours"].astype(np.uint32) << 16).view(np.float32).T  # They were bfloat16.
        member["origin"], member["hours"][low <= high] = (
            old["cycle"]["origin"],
            (low[low <= high] + high[low <= high]) / 2,
        )


def _take_fits(member: Member, old: np.void) -> None:
    for measure, was in ((LEVEL, _LEVEL), (NOISE, _NOISE)):
        fit, before, baseline = member["fits"][measure], old["fits"][was], old["baselines"][was]
        for field in ("mean", "variance", "own_variance", "covariance", "vote"):
            fit[field] = before[field]
        fit["weight"], fit["own_mean"] = baseline["weight"], baseline["mean"]
        fit["gap"], fit["gap_covariance"] = before["size"], before["size_covariance"]
    member["fits"]["vote"][[state.RISE, state.FALL]] = math.nan
    baseline, gap = old["baselines"][_LEVEL], member["fits"][LEVEL]["gap"]
    member["sums"][PEER]["usual"] = gap
    if baseline["varied"] >= _MATURE and gap > 0:
        for series in (state.GAP, state.GAP_RUN):
            seeds.seed(member, series, *np.divide(_highest(baseline), gap))


def _take_faults(member: Member, old: np.void) -> None:
    """An alert on the spread is held by the noise. One on the shape ends, as the noise is learnt afresh."""
    hourly = state.WEEK if old["position"] - old["born"] > WEEK_S else state.PAST
    for kind in (PEER, DRIFT):
        test, fault = int(old["alarms"][kind]["test"]), old["faults"][kind]
        if not old["alarms"][kind]["firing"]:
            continue
        if test in (_LEVEL, _OWN + _LEVEL) or test >= _JUMP:
            series = {_LEVEL: state.GAP, _OWN + _LEVEL: state.PAST, _JUMP: state.STEP}.get(test, hourly)
            hold(member, kind, series, fault["expected"], fault["size"])
        else:
            series = state.PEER_ROUGHNESS if kind == PEER else state.ROUGHNESS
            if test % _OWN >= _SKEW:
                member["noise_weight"] = member["fits"][NOISE] = 0
            share = fault["size"] / max(abs(fault["expected"]), abs(fault["size"]))
            hold(member, kind, series, member["mean_noise"], share * member["mean_noise"])
    if old["alarms"][SPIKE]["firing"]:
        hold(member, SPIKE, state.REACH, 0.0, math.inf)


def _migrate_queue(queue: bytes) -> bytes:
    old = _read("observation", queue)
    new = LAYOUT.converted("observation", old)
    noise = np.where(old["flat"] & (old["count"] > 0), 0, old["others"][:, 0])
    new["measures"] = np.column_stack([old["extremes"][:, 0], noise])
    return new.tobytes()


def migrate_group(group: bytes, rounds: bytes) -> StoredGroup:
    old = _read("round", rounds)
    new = LAYOUT.converted("round", old)
    for measure, was in ((LEVEL, _LEVEL), (NOISE, _NOISE)):
        consensus, before = new["consensus"][:, measure], old["measures"][:, was]
        consensus["voters"] = before["voters"]
        consensus["middle"] = np.where(
            before["voters"][:, None] % 2, before["middle"][:, 1:2], before["middle"][:, ::2]
        )
    return StoredGroup(LAYOUT.convert("group", group, layout_2.DESCRIPTION), new.tobytes())
