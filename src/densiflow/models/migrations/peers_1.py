"""Reading the digests and the members of peer groups that were written in format 1.

A digest was one record, with all its sub-windows, and named its profile. The alerts judged whole windows, so
their baselines become the starting points of those for level and noise, and the others are learnt afresh.
"""

import math

import msgspec
import numpy as np

from densiflow.models.alerts import seeds, state
from densiflow.models.alerts.groups import StoredAlerts
from densiflow.models.alerts.intake import rank
from densiflow.models.alerts.rounds import ESTABLISHED
from densiflow.models.alerts.state import (
    DRIFT,
    LEVEL,
    NEW_MEMBER,
    NOISE,
    PEER,
    SILENT,
    STORED_MEMBER_BYTES,
    STUCK,
    Member,
)
from densiflow.models.arrays import Floats, Records
from densiflow.models.migrations.alerts_2 import hold
from densiflow.models.records import Status
from densiflow.models.rules import Profile, Rules
from densiflow.models.window.digest import DIGEST, MASS_UNITS, STATUSES, Digests
from densiflow.models.window.evidence import EVIDENCE
from densiflow.models.window.sensor_arrays import EVERYTHING
from densiflow.models.window.summaries import QUANTILES, SUB_WINDOW, set_quantiles

_SCALARS = (
    "round",
    "time",
    "total",
    "count",
    "samples",
    "minimum",
    "maximum",
    "last",
    "run",
    "roughness",
    "silence_s",
)
_RUNS = ("longest", "run", "total", "resting", None, None, "low", "high")
_QUANTILES = (np.float64, QUANTILES)
_BASELINE = np.dtype(
    [
        *((name, "<f8") for name in ("rounds", "count", "spread", "roughness", "grain", "surge")),
        ("recent", *_QUANTILES),
        ("texture", "<f8", 3),
        ("offset", *_QUANTILES),
        ("texture_offset", "<f8"),
        ("level_rounds", "<f8", 2),
        ("level_square", "<f8", 2),
        ("noise", "<f8", 4),
    ]
)
_WATCH = np.dtype(
    [
        ("before", "<f8", 3 + QUANTILES),
        ("holding", "<f8"),
        ("held", *_QUANTILES),
        ("blamed", "<f8"),
        ("firing", "<f8", 2),
        ("after", "<f8", 12),
    ]
)
_LEAST_SIGMAS = 2.0
"""The least size of a fault that is firing."""


class _Digest(msgspec.Struct, array_like=True, gc=False):
    format: int
    sensor: str
    group: str
    profile: str
    round: int
    closing: bool
    time: float
    status: Status
    total: int
    count: int
    samples: int
    mean: float
    stddev: float
    minimum: float
    maximum: float
    period: float | None
    last: float
    run: int
    roughness: float
    silence_s: float
    curve: bytes
    quantiles: bytes
    history: bytes
    summaries: bytes


class _Alerts(msgspec.Struct, array_like=True, gc=False):
    baselines: bytes
    watch: bytes
    queue: list[tuple[float, float, bytes]]
    position: float
    runs: tuple[float, int, int, bool, bool, int, float, float]
    silent_since: float | None


def migrate_digest(data: bytes | memoryview, rules: Rules) -> Digests:
    old = msgspec.msgpack.decode(data, type=_Digest)
    profile, rows = rules.profile(old.profile), np.zeros(1, DIGEST)
    curve, columns = (
        np.frombuffer(bytearray(old.curve)).reshape(-1, 2),
        np.frombuffer(bytearray(old.summaries)),
    )
    curve[:, 1] = np.rint(curve[:, 1] * MASS_UNITS) / MASS_UNITS
    columns = columns.reshape(-1, 3 + QUANTILES)
    summaries = np.zeros(len(columns), SUB_WINDOW)
    summaries["index"], summaries["size"], summaries["stddev"] = columns[:, :3].T
    for summary, quantiles in zip(summaries, columns[:, 3:], strict=True):
        set_quantiles(summary, quantiles)
        summary["mean"] = summary["offsets"].mean()
    (row,) = rows
    for field in _SCALARS:
        row[field] = getattr(old, field)
    row["status"], row["corners"], row["summaries"] = STATUSES.index(old.status), len(curve), len(summaries)
    row["window_start"] = row["window_end"] = math.nan
    row["effective"], row["step_inflation"], row["stddev"] = old.samples, 1, old.stddev
    # A timed round ends within a cadence of its newest reading, unless an earlier --every numbered it.
    renumbered = profile.shape.timed and abs(old.round - old.time / profile.cadence) > 2
    row["closing"], row["oldest"], row["changed_from"] = (
        old.closing and not renumbered,
        EVERYTHING,
        EVERYTHING,
    )
    evidence = _evidence(row, summaries, profile)
    row["evidence"] = len(evidence)
    return Digests([old.sensor], [old.group], [profile], rows, curve, summaries, evidence)


def _evidence(digest: np.void, summaries: Records, profile: Profile) -> Records:
    """Of the sub-windows that its round has ended. Their extremes are taken to be the window's."""
    first, stop = (
        math.floor(r * profile.cadence / profile.shape.step + 1e-9)
        for r in (digest["round"] - 1, digest["round"])
    )
    ended = summaries[digest["closing"] & (summaries["index"] >= first) & (summaries["index"] < stop)]
    evidence = np.zeros(len(ended), EVIDENCE)
    evidence["index"], evidence["count"], evidence["stddev"] = ended["index"], ended["size"], ended["stddev"]
    evidence["mean"], evidence["next"], evidence["noise"] = ended["centre"] + ended["mean"], 1, math.nan
    evidence["low"] = digest["minimum"] - evidence["mean"]
    evidence["high"] = digest["maximum"] - evidence["mean"]
    return evidence


def migrate_member(data: memoryview, rules: Rules) -> tuple[Digests, StoredAlerts | None]:
    encoded, old = msgspec.msgpack.decode(data, type=tuple[bytes, _Alerts | None])
    digests = migrate_digest(encoded, rules)
    if old is None:
        return digests, None
    members, (digest,), shape = NEW_MEMBER.copy(), digests.rows, digests.profiles[0].shape
    (member,) = members
    for field, value in zip(_RUNS, old.runs, strict=True):
        if field:
            member[field] = value
    member["run_value"] = digest["last"]
    member["newest_total"], member["newest_rank"] = digest["total"], rank(digest)
    member["silent_since"] = math.nan if old.silent_since is None else old.silent_since
    alarms = member["alarms"]
    alarms["since"], alarms["firing"][[STUCK, SILENT]] = (
        digest["time"],
        (old.runs[4], old.silent_since is not None),
    )
    if old.position > -math.inf:
        member["observed"], member["open"] = ESTABLISHED, old.position
        member["position"] = old.position - shape.step * shape.timed
        member["first_position"] = member["born"] = old.position - shape.size
        member["stride"] = shape.step * shape.timed
    trusted, (watch,) = np.frombuffer(old.baselines, _BASELINE)[0], np.frombuffer(old.watch, _WATCH)
    alarms["firing"][[PEER, DRIFT]] = watch["firing"]
    if trusted["rounds"] or watch["firing"].any():
        _seed(member, msgspec.msgpack.decode(encoded, type=_Digest), digests.summaries, trusted, watch)
    return digests, StoredAlerts(members.view(np.uint8)[:STORED_MEMBER_BYTES].tobytes(), b"")


def _seed(member: Member, digest: _Digest, summaries: Records, trusted: np.void, watch: np.void) -> None:
    window = np.frombuffer(digest.quantiles)
    past: Floats = watch["held"] if watch["holding"] else np.frombuffer(digest.history or digest.quantiles)
    readings, within = float(np.median(summaries["size"])), float(np.median(summaries["stddev"]))
    level, swing = float(past.mean()), math.sqrt(max(past.var() - within**2, 0.0))
    chance, noise = max(within, trusted["roughness"]) / math.sqrt(readings), math.sqrt(trusted["roughness"])
    noise_scale = noise * (0.5 / math.sqrt(readings) + 0.1)
    scale = math.hypot(chance, swing)
    member["mean_level"], member["mean_noise"] = level, noise
    member["level_weight"] = member["noise_weight"] = seeds.WORTH
    member["anchor"], member["mean_residual"], member["sums"][DRIFT]["usual"] = level, scale, scale
    member["count"], member["age"] = readings, seeds.WORTH
    for series, sigma in (
        (state.PAST, scale), (state.ROUGHNESS, noise_scale),
        (state.READING, math.hypot(within, swing)),
    ):  # fmt: skip
        seeds.seed(member, series, seeds.HIGHEST_SIGMAS * sigma, seeds.HIGHEST_SIGMAS * sigma)
    if trusted["level_rounds"][PEER]:
        gap = math.hypot(chance, math.sqrt(trusted["level_square"][PEER]))
        seeds.seed_fit(member, LEVEL, level, float(trusted["offset"].mean()), gap, swing)
        offset = noise * (1 - math.exp(-trusted["texture_offset"] / 2))
        seeds.seed_fit(member, NOISE, noise, offset, noise_scale, noise_scale)
    seeds.renew_limits(member)
    shifted, rougher = window.mean() - level, math.sqrt(digest.roughness) - noise
    by_noise = abs(rougher) * scale > abs(shifted) * noise_scale
    size, least = (rougher, _LEAST_SIGMAS * noise_scale) if by_noise else (shifted, _LEAST_SIGMAS * scale)
    held_by = (state.PEER_ROUGHNESS, state.ROUGHNESS) if by_noise else (state.GAP, state.PAST)
    for kind in (PEER, DRIFT):
        if member["alarms"][kind]["firing"]:
            hold(
                member,
                kind,
                held_by[kind],
                noise if by_noise else level,
                math.copysign(max(abs(size), least), size),
            )
