"""Pending windows to density records and digests, all at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from densiflow.models import encoded
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.assets import Tags, asset_of, labels_in
from densiflow.models.density.curves import quantiles_of
from densiflow.models.density.distribution import Density, curve_of
from densiflow.models.density.quadruples import Quadruple
from densiflow.models.density.single import single_density
from densiflow.models.density.sorting import room_to_sort, sort_and_count_in
from densiflow.models.encoded import ABOVE, BELOW, QUANTILES, TIME, Encoded, time_column
from densiflow.models.jit import borrowed, jit, plain
from densiflow.models.json_columns import Lists
from densiflow.models.limits import YEAR_1_S, YEAR_9999_END_S
from densiflow.models.ragged import Ragged, get_row, new_ragged, peek, put_row
from densiflow.models.records import QUANTILE_LABELS, DensityRecord
from densiflow.models.rules import Profile
from densiflow.models.scratch import Scratch, clear, floats, new_scratch
from densiflow.models.structured import Rows
from densiflow.models.window.dependence import batch_inflation, held_samples, step_inflation
from densiflow.models.window.digest import DIGEST, LIVE, MASS_UNITS, STALE, STATUSES, WARMING, Digest, Digests
from densiflow.models.window.estimates import (
    QUANTILE_LEVELS,
    Estimate,
    Pooled,
    curve_of_estimate,
    estimate_clustered,
    estimated_quantiles,
    round_estimate,
    single_rows,
)
from densiflow.models.window.evidence import EVIDENCE, gather_evidence
from densiflow.models.window.movement import Published, note_published, shares_beyond
from densiflow.models.window.segments import (
    COUNT,
    HIGH,
    LOW,
    SAMPLES,
    age_of,
    copy_words,
    end_of,
    estimate_of,
    first_under,
    quadruples_in,
)
from densiflow.models.window.sensor_arrays import Head, ProfileRow, ring_of
from densiflow.models.window.statistics import exact_quantiles, mean_and_stddev, pool_readings
from densiflow.models.window.summaries import LEVELS, SUB_WINDOW, SubWindow, summarise, summarise_single
from densiflow.models.window.updates import round_at

_LEAST_SAMPLES = 8
"""A timed window with fewer values is `warming`, however long it has run."""
_REFILLED = 0.8
"""Bursts more than a window apart never span one. Such a window is full at this share of its last count."""
_SINGLE_SAMPLES = 1e9
"""The `single` estimator's masses are rounded as if for this many, which keeps its kernels' far tails."""
_HELD_SAMPLES = 1000.0
"""Times held are no sample, and have no noise to smooth. They are drawn as if from at least this many."""
_SHARE_DIGITS = 12
_STATUSES, _WEIGHTS = np.array(STATUSES, object), np.array(["readings", "time"], object)

# The columns of a snapshot's figures. They end with its gauges.
_MEAN, _STDDEV, _BINS, _ATOMS, _WEIGHT, _TIME = range(6)
_COUNT, _BELOW, _ABOVE, _QUANTILES = (_TIME + gauge for gauge in (encoded.COUNT, BELOW, ABOVE, QUANTILES))
_FIGURES = _QUANTILES + len(QUANTILE_LABELS)


class Windows(NamedTuple):
    """Pending windows, each with its sensor, group and tags. `tags` is empty if none has any."""

    heads: Records
    blocks: Ragged[Floats]
    sensors: list[str]
    groups: list[str]
    tags: list[Tags | None]
    profiles: Sequence[Profile]
    profile_rows: Records
    """These two are by the numbers that the heads have."""


class _Made(NamedTuple):
    """A row of each for a window."""

    digests: Rows[Digest]
    figures: Floats


@jit
def _status(head: Head, profile: ProfileRow, digest: Digest) -> int:
    if head.stale:
        return STALE
    if not profile.timed:
        return LIVE if head.total >= profile.size else WARMING
    spans = head.open - head.began >= profile.ring - 1
    if head.by_time:
        return LIVE if spans else WARMING
    refilled = 0 < _REFILLED * head.before_gap <= digest.count
    return LIVE if digest.samples >= _LEAST_SAMPLES and (spans or refilled) else WARMING


@jit
def _describe(head: Head, profile: ProfileRow, moments: Floats, steps: float, digest: Digest) -> None:
    """Fill in the scalars of a digest."""
    position = head.newest if profile.timed else float(head.total)
    digest.round = int(head.round if head.closing else round_at(profile, position))
    digest.time, digest.total = head.newest, head.earlier + head.total
    digest.count, digest.samples = math.floor(moments[COUNT] + 0.5), moments[SAMPLES]
    digest.minimum, digest.maximum = moments[LOW], moments[HIGH]
    digest.last, digest.run, digest.roughness = head.last, head.run, steps / moments[COUNT]
    if head.by_time:
        digest.count, digest.roughness = max(math.floor(steps + 0.5), 1), head.mean_step
        digest.samples, digest.timed_weight = digest.count, True
    digest.silence_s, digest.news_s, digest.profile = head.patience_s, head.news_s, head.profile
    digest.closing, digest.interim = bool(head.closing), bool(head.interim)
    digest.oldest, digest.changed_from = head.open - profile.ring + 1, head.changed_from
    digest.window_start, digest.window_end = math.nan, head.newest
    if profile.timed:
        digest.window_start = max(digest.oldest * profile.size / profile.ring, YEAR_1_S)
        digest.window_end = min((head.open + 1) * profile.size / profile.ring, YEAR_9999_END_S)
    digest.status = _status(head, profile, digest)


@jit
def _packed(estimate: Estimate, figures: Floats) -> Floats:
    edges, mass, atom_values, _ = estimate
    figures[_BINS], figures[_ATOMS] = len(mass), len(atom_values)
    numbers, at = np.empty(len(edges) + len(mass) + 2 * len(atom_values)), 0
    for part in estimate:
        copy_words(part, numbers[at:])
        at += len(part)
    return numbers


@jit
def _estimate(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], made: _Made, scratch: Scratch,
    outline: bool,
) -> tuple[Ragged[Floats], Ragged[Floats]]:  # fmt: skip
    """Fill in each window's digest row and figures. Returns the packed densities and the curves.

    Those two are left empty in an `outline`, and under the `single` estimator.
    """
    (rows, figures), scratch = made, borrowed(scratch)
    numbers, curves = new_ragged(np.empty(0)), new_ragged(np.empty((0, 2)))
    for i in range(len(heads)):
        clear(scratch)
        head, block, own = heads[i], peek(blocks, i), borrowed(figures)[i]
        profile, size = profiles[head.profile], head.size
        moments, steps, clusters, values, weights = pool_readings(block, size, profile, scratch)
        _describe(head, profile, moments, steps, rows[i])
        period, quantiles = profile.period, own[_QUANTILES:]
        own[_MEAN], own[_STDDEV] = mean_and_stddev(moments, period)
        rows[i].stddev = own[_STDDEV]
        own[_BELOW] = own[_ABOVE] = 0.0
        if moments[LOW] < profile.low or moments[HIGH] > profile.high:
            own[_BELOW], own[_ABOVE] = shares_beyond(block, size, profile, moments[SAMPLES])
        rows[i].below, rows[i].above = own[_BELOW], own[_ABOVE]
        own[_BELOW] = own[_BELOW] if math.isfinite(profile.low) else math.nan
        own[_ABOVE] = own[_ABOVE] if math.isfinite(profile.high) else math.nan
        own[_COUNT], own[_WEIGHT], samples = rows[i].count, rows[i].count, moments[SAMPLES]
        scale = samples / moments[COUNT] if samples > moments[COUNT] + 0.5 else 1.0
        most, to_readings = samples, 1.0
        if head.by_time:
            own[_COUNT], own[_WEIGHT] = math.floor(steps + 0.5), moments[COUNT]
            most, to_readings = (
                held_samples(block, size, profile.ring, moments),
                rows[i].count / moments[COUNT],
            )
            samples = max(samples, _HELD_SAMPLES)
            scale = samples / moments[COUNT]
        batches = 1.0 if period else batch_inflation(block, size, profile.ring, moments, to_readings)
        rows[i].effective = max(round(min(rows[i].samples / batches, most)), 1)
        if outline or profile.single:
            numbers.append(np.empty(0))
            curves.append(np.empty((0, 2)))
            continue
        distinct, counts = sort_and_count_in(floats(scratch, room_to_sort(len(values))), values, weights)
        pooled = Pooled(moments, clusters, distinct, counts)
        estimate = estimate_clustered(block, size, profile.ring, pooled, scale, scratch)
        round_estimate(estimate, moments[LOW], moments[HIGH], samples)
        curve = curve_of_estimate(estimate)
        if clusters or head.by_time or moments[SAMPLES] != moments[COUNT]:
            estimated_quantiles(curve, estimate[2], period, quantiles)
        else:
            exact_quantiles(distinct, counts, moments[COUNT], own[_MEAN], period, QUANTILE_LEVELS, quantiles)
        numbers.append(_packed(estimate, own))
        curves.append(curve)
    return numbers, curves


@jit
def _summarise(
    block: Floats, head: Head, profile: ProfileRow, scale: float, summaries: Rows[SubWindow]
) -> int:
    """Summarise the changed sub-windows. Returns how many."""
    at, made = plain(0), 0
    while at < head.size:
        index = head.open - age_of(block, at)
        if index >= head.changed_from:
            summaries[made].index = index
            if profile.single:
                summarise_single(estimate_of(block, at), scale, summaries[made])
            else:
                summarise(quadruples_in(block, at), profile.period, scale, summaries[made])
            made += 1
        at = end_of(block, at)
    return made


@jit
def _allow_for_steps(digest: Digest, curve: Floats, period: float) -> None:
    """Steps are between the means of uncertain readings, and then say nothing beside the density."""
    count, certain = float(digest.count), digest.samples == digest.count
    digest.step_inflation = step_inflation(curve, period, digest.roughness, count) if certain else 1.0
    digest.effective = min(digest.effective, max(round(digest.samples / digest.step_inflation), 1))


@jit
def _gather(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], estimated: _Made,
    numbers: Ragged[Floats], curves: Ragged[Floats], published: Rows[Published],
) -> tuple[Floats, Floats, Records]:  # fmt: skip
    """All packed densities, curves and summaries, end to end. Notes what each sensor has `published`."""
    rows, figures = estimated
    words = corner_count = most = 0
    for i in range(len(heads)):
        words, corner_count = words + len(peek(numbers, i)), corner_count + len(peek(curves, i))
        most += min(max(heads[i].open + 1 - heads[i].changed_from, 0), profiles[heads[i].profile].ring)
    flat, corners, summaries = np.empty(words), np.empty((corner_count, 2)), np.empty(most, SUB_WINDOW)
    words = corner_count = made = 0
    for i in range(len(heads)):
        head, curve, digest, profile = heads[i], peek(curves, i), rows[i], profiles[heads[i].profile]
        copy_words(peek(numbers, i), flat[words:])
        for k in range(len(curve)):
            corners[corner_count + k, 0] = curve[k, 0]
            corners[corner_count + k, 1] = np.rint(curve[k, 1] * MASS_UNITS) / MASS_UNITS
        digest.corners = len(curve)
        _allow_for_steps(digest, curve, profile.period)
        scale = digest.samples / figures[i, _WEIGHT]
        digest.summaries = _summarise(peek(blocks, i), head, profile, scale, summaries[made:])
        words, corner_count, made = (
            words + len(peek(numbers, i)),
            corner_count + len(curve),
            made + digest.summaries,
        )
        if len(published) and not head.interim:
            own = published[head.row]
            quantiles_of(curve, 0.0, LEVELS, own.probes[:])
            note_published(peek(blocks, i), head, profile, own)
    return flat, corners, summaries[:made]


@jit
def _evidence(
    heads: Rows[Head], blocks: Ragged[Floats], profiles: Rows[ProfileRow], rows: Rows[Digest]
) -> Records:
    most = made = 0
    for head in heads:
        if head.closing:
            most += min(max(head.open + 1 - head.reported_to, 0), profiles[head.profile].ring)
    evidence = np.empty(most, EVIDENCE)
    for i in range(len(heads)):
        if heads[i].closing:
            rows[i].evidence = gather_evidence(
                peek(blocks, i), heads[i], profiles[heads[i].profile], evidence[made:]
            )
            made += rows[i].evidence
    return evidence[:made]


def make_snapshots(
    windows: Windows, published: Records, kind: type[DensityRecord] = DensityRecord
) -> tuple[Encoded[DensityRecord], Digests]:
    """`published` is updated unless it is empty."""
    heads, blocks, sensors, groups, tags, profiles, profile_records = windows
    rows, figures = np.zeros(len(heads), DIGEST), np.empty((len(heads), _FIGURES))
    made = _Made(rows, figures)
    numbers, curves = _estimate(heads, blocks, profile_records, made, new_scratch(), False)
    numbering = rows["profile"].tolist()
    used = {number: place for place, number in enumerate(dict.fromkeys(numbering))}
    if any(profiles[number].shape.estimator == "single" for number in used):
        for i in np.flatnonzero(profile_records["single"][rows["profile"]]).tolist():
            packed, curve = _single(get_row(blocks, i), heads[i], profiles[numbering[i]], rows[i], figures[i])
            put_row(numbers, i, packed)
            put_row(curves, i, curve)
    flat, corners, summaries = _gather(heads, blocks, profile_records, made, numbers, curves, published)
    evidence = _evidence(heads, blocks, profile_records, rows)
    rows["profile"] = [used[number] for number in numbering]
    digests = Digests(
        sensors, groups, [profiles[number] for number in used], rows, corners, summaries, evidence, tags
    )
    return _records(kind, digests, figures, flat), digests


def make_outlines(windows: Windows) -> Digests:
    """Digests with all that the alerts read, but with no curve and no summaries."""
    heads, blocks, sensors, groups, tags, profiles, profile_records = windows
    rows, figures = np.zeros(len(heads), DIGEST), np.empty((len(heads), _FIGURES))
    _estimate(heads, blocks, profile_records, _Made(rows, figures), new_scratch(), True)
    evidence = _evidence(heads, blocks, profile_records, rows)
    used, rows["profile"] = np.unique(rows["profile"], return_inverse=True)
    own, corners, summaries = [profiles[number] for number in used], np.empty((0, 2)), np.empty(0, SUB_WINDOW)
    return Digests(sensors, groups, own, rows, corners, summaries, evidence, tags)


def _single(
    block: Floats, head: Head, profile: Profile, row: Digest, figures: Floats
) -> tuple[Floats, Floats]:
    """The packed density and the curve of the published method."""
    density = single_density(single_rows(block, head.size, ring_of(profile.shape)), profile.kernel)
    estimate = density.edges.copy(), density.mass.copy(), density.atom_values, density.atom_masses
    round_estimate(estimate, row.minimum, row.maximum, _SINGLE_SAMPLES)
    curve = curve_of(Density(*estimate), profile.shape.period)
    estimated_quantiles(curve, density.atom_values, float(profile.shape.period or 0), figures[_QUANTILES:])
    return _packed(estimate, figures), curve


def _records(
    kind: type[DensityRecord], digests: Digests, figures: Floats, parts: Floats
) -> Encoded[DensityRecord]:
    """Each keyword of `Encoded.of` is a field of the record, with a value for every window."""
    rows, numbers = digests.rows, digests.rows["profile"]
    bins, atoms = figures[:, _BINS : _ATOMS + 1].T.astype(np.int64)
    edges, mass, atom_values, atom_masses = _unpacked(parts, bins, atoms)
    gauges = figures[:, _TIME:]
    beyond: list[dict[str, float] | None] = [None] * len(rows)
    gauges[:, TIME] = np.where(rows["status"] == STALE, math.nan, rows["time"])
    if any(profile.limits for profile in digests.profiles):
        gauges[:, BELOW : ABOVE + 1] = gauges[:, BELOW : ABOVE + 1].round(_SHARE_DIGITS)
        beyond = list(map(_beyond, *gauges[:, BELOW : ABOVE + 1].T.tolist()))
    tags = digests.tags or [None] * len(rows)
    return Encoded.of(
        kind,
        digests.sensors,
        digests.groups,
        gauges,
        asset=list(map(asset_of, digests.sensors, digests.groups, tags)),
        labels=list(map(labels_in, tags)),
        time=time_column(rows["time"]),
        status=_STATUSES[rows["status"]].tolist(),
        total=rows["total"],
        count=figures[:, _COUNT].astype(np.int64),
        mean=figures[:, _MEAN],
        stddev=figures[:, _STDDEV],
        min=rows["minimum"],
        max=rows["maximum"],
        quantiles=dict(zip(QUANTILE_LABELS, figures[:, _QUANTILES:].T.copy(), strict=True)),
        edges=Lists(bins + 1, edges),
        mass=Lists(bins, mass),
        atoms=Lists(atoms, (atom_values, atom_masses)),
        period=np.array([profile.shape.period or math.nan for profile in digests.profiles], float)[numbers],
        effective_samples=rows["effective"],
        window_start=time_column(rows["window_start"]),
        window_end=time_column(rows["window_end"]),
        weight=_WEIGHTS[rows["timed_weight"].view(np.uint8)].tolist(),
        beyond=beyond,
        limits=np.array([_limits(profile) for profile in digests.profiles], object)[numbers].tolist(),
    )


@jit
def _unpacked(packed: Floats, bins: Ints, atoms: Ints) -> Estimate:
    """The same part of every density, end to end."""
    all_bins = all_atoms = 0
    for i in range(len(bins)):
        all_bins, all_atoms = all_bins + bins[i], all_atoms + atoms[i]
    parts = np.empty(all_bins + len(bins)), np.empty(all_bins), np.empty(all_atoms), np.empty(all_atoms)
    for number in range(4):
        at = filled = 0
        part = parts[number]
        for i in range(len(bins)):
            for other, size in enumerate((bins[i] + 1, bins[i], atoms[i], atoms[i])):
                for k in range(size if other == number else 0):
                    part[filled + k] = packed[at + k]
                at, filled = at + size, filled + size * (other == number)
    return parts


def _beyond(below: float, above: float) -> dict[str, float] | None:
    return {end: share for end, share in (("low", below), ("high", above)) if not math.isnan(share)} or None


def _limits(profile: Profile) -> dict[str, float] | None:
    ends = zip(("low", "high"), profile.limits or (), strict=False)
    return {end: value for end, value in ends if math.isfinite(value)} or None


def quadruples_of(block: Floats, head: Head, profile: ProfileRow) -> list[Quadruple]:
    """Of a pending window: oldest sub-window first, and within one in order of mean."""
    found, at = [], first_under(block, profile.ring)
    while at < head.size:
        start = float((head.open - age_of(block, at)) * profile.size / profile.ring)
        if profile.single:
            count, mean, variance, _ = estimate_of(block, at).tolist()
            found.append(Quadruple(start, count, mean, math.sqrt(variance)))
        else:
            found += [
                Quadruple(start, n, mean, spread) for mean, n, spread in quadruples_in(block, at).tolist()
            ]
        at = end_of(block, at)
    return found
