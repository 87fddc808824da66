"""A group's record: the density of all its readings, its clusters and its odd ones."""

import math

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.density.curves import quantiles_of
from densiflow.models.density.digits import rounded, significant
from densiflow.models.density.distribution import Density
from densiflow.models.density.pooling import published_histogram
from densiflow.models.density.sorting import order_of
from densiflow.models.encoded import Encoded, time_column
from densiflow.models.jit import jit, plain
from densiflow.models.json_columns import Column, Lists
from densiflow.models.ragged import Ragged, end_to_end, get_row, new_ragged, peek
from densiflow.models.records import QUANTILE_LABELS, GroupRecord
from densiflow.models.similarity.clusters import MOST_CLUSTERS, ODD, find_clusters
from densiflow.models.similarity.gathering import Gathering
from densiflow.models.similarity.pooled import pooled_curve, pooled_moments, set_weights
from densiflow.models.similarity.scores import DISTANCE_DIGITS, score
from densiflow.models.similarity.search import scratch_for
from densiflow.models.similarity.traits import PeerGroup, Peers, Traits
from densiflow.models.structured import Record, Rows, dtype_of
from densiflow.models.window.digest import STALE
from densiflow.models.window.updates import wrap

NAMED = 100
"""The most members of a cluster, and the most odd ones, that a record names."""
_NAME_BYTES = 40_000
"""For all the names of a record, so that it fits the least message size that a worker accepts."""
_DRAWS, _CLUSTER_DRAWS = plain(1024), plain(512)
_ERROR, _CLUSTER_ERROR = 0.002, 0.005
"""How far a published CDF may be from the mixture's. It bounds the bins and atoms."""
_ENOUGH_TO_DRAW = 1000
"""A histogram of fewer readings is jagged, and gives way to the mixture of their sensors' densities."""
_LEVELS, _MEDIAN = np.array(list(map(float, QUANTILE_LABELS))), np.array([0.5])
_QUANTILE_PARTS = 1e5


class _Figures(Record):
    """The numbers of a group's record."""

    time: float
    window_start: float
    window_end: float
    mean: float
    stddev: float
    min: float
    max: float
    pooled: int
    count: int
    clusters: int
    odd_count: int


_FIGURES = dtype_of(_Figures)
# The arrays that a group and a cluster each add to a list. Both begin with their density.
_QUANTILES, _EDGES, _MASS, _ATOM_VALUES, _ATOM_MASSES, _NAMED = range(6)
_MEDIANS, _DISTANCES, _OF_GROUP = range(6, 9)
_SIZE, _OF_CLUSTER = range(6, 8)


def describe_groups(
    gathering: Gathering, groups: Records, peers: Peers, sketches: Floats
) -> tuple[Encoded[GroupRecord], Ints]:
    """The records, and each peer's cluster or ODD."""
    names = [
        name for name, sensors in zip(gathering.groups, groups["sensors"].tolist(), strict=True) if sensors
    ]
    groups, labels = groups[groups["sensors"] > 0], np.full(len(peers.traits), ODD)
    figures, wholes, clusters = (
        np.zeros(len(groups), _FIGURES),
        new_ragged(np.empty(0)),
        new_ragged(np.empty(0)),
    )
    _describe(groups, peers, sketches, labels, figures, wholes, clusters)
    for i in np.flatnonzero(groups["period"]).tolist():
        edges, mass, values, masses = (
            get_row(wholes, i * _OF_GROUP + part) for part in range(_EDGES, _NAMED)
        )
        density = Density(edges, mass, values, masses, period=groups["period"][i])
        figures["mean"][i], figures["stddev"][i] = density.mean(), min(density.std(), groups["period"][i])
    quantiles, density_fields, (odd_counts, odd) = _columns(wholes, _OF_GROUP, gathering.sensors)
    _, cluster_fields, members = _columns(clusters, _OF_CLUSTER, gathering.sensors)
    sizes = end_to_end(clusters, _SIZE, _OF_CLUSTER)[1].astype(np.int64)
    medians, distances = (end_to_end(wholes, part, _OF_GROUP)[1] for part in (_MEDIANS, _DISTANCES))
    shown = np.where((groups["stale"] < groups["sensors"])[:, None], quantiles, math.nan)
    return Encoded.of(
        GroupRecord,
        names,
        names,
        np.column_stack([groups["sensors"], figures["clusters"], figures["odd_count"], shown]),
        time=time_column(figures["time"]),
        window_start=time_column(figures["window_start"]),
        window_end=time_column(figures["window_end"]),
        sensors=groups["sensors"],
        stale=groups["stale"],
        period=np.where(groups["period"], groups["period"], math.nan),
        clusters=Lists(figures["clusters"], {"size": sizes, "members": members, **cluster_fields}),
        odd_ones=Lists(odd_counts, {"sensor": odd, "median": medians, "wasserstein": distances}),
        **{name: figures[name] for name in ("pooled", "count", "mean", "stddev", "min", "max", "odd_count")},
        **density_fields,
    ), labels


def _columns(
    parts: Ragged[Floats], stride: int, sensors: list[str]
) -> tuple[Floats, dict[str, Column], Lists]:
    """The quantiles; the fields that a density record has too; and the sensors that are named."""
    (_, quantiles), edges, mass, (atoms, values), (_, masses), (counts, rows) = (
        end_to_end(parts, part, stride) for part in range(_NAMED + 1)
    )
    quantiles = quantiles.reshape(-1, len(_LEVELS))
    fields: dict[str, Column] = {
        "quantiles": dict(zip(QUANTILE_LABELS, quantiles.T, strict=True)),
        "edges": Lists(*edges),
        "mass": Lists(*mass),
        "atoms": Lists(atoms, (values, masses)),
    }
    return quantiles, fields, Lists(counts, [sensors[row] for row in rows.astype(np.int64).tolist()])


@jit
def _describe(
    groups: Rows[PeerGroup],
    peers: Peers,
    sketches: Floats,
    labels: Ints,
    figures: Rows[_Figures],
    wholes: Ragged[Floats],
    clusters: Ragged[Floats],
) -> None:
    scratch = scratch_for(peers.curves)
    for number in range(len(groups)):
        group, own = groups[number], figures[number]
        set_weights(peers.traits[group.first : group.stop])
        rows, period = _pooled_rows(group, peers.traits), group.period
        _sum_up(peers, rows, own)
        found, atypical = find_clusters(peers, sketches, rows, period)
        for i in range(len(rows)):
            labels[rows[i]], own.clusters = found[i], max(own.clusters, found[i] + 1)
        order, allowance = order_of(atypical), _NAME_BYTES // (own.clusters + 1)
        whole, odd = _pool(peers, rows, period, _DRAWS), _labelled(rows, order, found, plain(ODD))
        typical = np.empty(own.clusters, np.int64) if own.clusters else odd[:MOST_CLUSTERS]
        for label in range(own.clusters):
            members = _labelled(rows, order, found, label)
            pooled = whole if len(members) == len(rows) else _pool(peers, members, period, _CLUSTER_DRAWS)
            _add_density(clusters, pooled, _CLUSTER_ERROR)
            clusters.append(_named(peers.traits, members, allowance))
            clusters.append(np.full(1, float(len(members))))
            typical[label] = members[0]
        _add_density(wholes, whole, _ERROR)
        _add_odd_ones(wholes, peers, odd, typical, period, allowance, scratch)
        own.odd_count = len(odd)


@jit
def _pooled_rows(group: PeerGroup, traits: Rows[Traits]) -> Ints:
    """Those that are not stale, unless all are."""
    rows, count = np.arange(group.first, group.stop), 0
    for row in range(group.first, group.stop):
        if traits[row].status != STALE:
            rows[count], count = row, count + 1
    return rows[: count or len(rows)]


@jit
def _sum_up(peers: Peers, rows: Ints, figures: _Figures) -> None:
    ends, figures.pooled = np.empty(len(rows)), len(rows)
    figures.time, figures.min, figures.max = -math.inf, math.inf, -math.inf
    for i in range(len(rows)):
        own = peers.traits[rows[i]]
        ends[i], figures.time = own.window_end, max(figures.time, own.time)
        figures.min, figures.max = (
            min(figures.min, own.minimum),
            max(figures.max, own.maximum),
        )
        figures.count += int(own.count)
    usual = peers.traits[rows[order_of(ends)[len(rows) // 2]]]
    figures.window_start, figures.window_end = usual.window_start, usual.window_end
    figures.mean, figures.stddev = pooled_moments(peers, rows)


@jit
def _labelled(rows: Ints, order: Ints, labels: Ints, label: int) -> Ints:
    chosen, count = np.empty(len(rows), np.int64), 0
    for i in order:
        chosen[count] = rows[i]
        count += labels[i] == label
    return chosen[:count]


@jit
def _pool(peers: Peers, rows: Ints, period: float, draws: int) -> tuple[Floats, Floats]:
    """Their quantiles, and the curve that is drawn."""
    count = 0.0
    for row in rows:
        count += peers.traits[row].count
    curve, few = pooled_curve(peers, rows, draws, np.bool_(False)), count < _ENOUGH_TO_DRAW
    return _quantiles(curve, period, _LEVELS), pooled_curve(
        peers, rows, _CLUSTER_DRAWS, few
    ) if few else curve


@jit
def _add_density(parts: Ragged[Floats], pooled: tuple[Floats, Floats], error: float) -> None:
    parts.append(pooled[0])
    for part in published_histogram(pooled[1], error):
        parts.append(part.copy())


@jit
def _named(traits: Rows[Traits], rows: Ints, allowance: int) -> Floats:
    """The first of them, as many as fit."""
    named, size = np.empty(min(len(rows), NAMED)), 1.0
    for i in range(len(named)):
        named[i], size = rows[i], size + traits[rows[i]].name_bytes
        if i and size > allowance:
            return named[:i]
    return named


@jit
def _add_odd_ones(
    parts: Ragged[Floats],
    peers: Peers,
    odd: Ints,
    typical: Ints,
    period: float,
    allowance: int,
    scratch: Floats,
) -> None:
    """The farthest from the nearest other `typical` sensor, with their medians and those distances."""
    nearness, farthest = np.empty(len(odd)), np.empty(len(odd), np.int64)
    for i, own in enumerate(odd):
        least = math.inf
        for other in typical:
            if other != own:
                least = min(
                    least, score(peek(peers.curves, own), peek(peers.curves, other), period, scratch)[2]
                )
        nearness[i] = -significant(least, DISTANCE_DIGITS)
    order = order_of(nearness)
    for i in range(len(odd)):
        farthest[i] = odd[order[i]]
    named = _named(peers.traits, farthest, allowance)
    medians, distances = np.empty(len(named)), np.empty(len(named))
    for i in range(len(named)):
        medians[i], distances[i] = (
            _quantiles(peek(peers.curves, farthest[i]), period, _MEDIAN)[0],
            -nearness[order[i]],
        )
    for part in (named, medians, distances):
        parts.append(part)


@jit
def _quantiles(curve: Floats, period: float, levels: Floats) -> Floats:
    """Each rounded to a step that holds next to no mass, and so not at all at an atom."""
    quantiles, near, around = np.empty(len(levels)), np.empty(3), np.empty(3)
    for i, level in enumerate(levels):
        near[0], near[1], near[2] = level - 1 / _QUANTILE_PARTS, level, level + 1 / _QUANTILE_PARTS
        quantiles_of(curve, period, near, around)
        quantiles[i] = wrap(rounded(around[1], min(around[1] - around[0], around[2] - around[1])), period)
    return quantiles
