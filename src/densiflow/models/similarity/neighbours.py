"""A similarity round: every sensor's nearest peers, with their scores."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from densiflow.models.arrays import Floats, Ints
from densiflow.models.density.digits import significant
from densiflow.models.encoded import Encoded, time_column
from densiflow.models.jit import borrowed, jit, plain
from densiflow.models.json_columns import Column, Lists
from densiflow.models.ragged import peek, select_rows
from densiflow.models.records import GroupRecord, SimilarityRecord
from densiflow.models.rules import Rules
from densiflow.models.similarity.alignment import Pairing, aligned_share, largest_size
from densiflow.models.similarity.clusters import MOST_CLUSTERS
from densiflow.models.similarity.gathering import Gathering
from densiflow.models.similarity.groups import describe_groups
from densiflow.models.similarity.scores import DISTANCE_DIGITS
from densiflow.models.similarity.search import (
    ABSOLUTE,
    FALL,
    FIELDS,
    PEER,
    RELATIVE,
    RISE,
    WASSERSTEIN,
    nearest,
    slot_of,
)
from densiflow.models.similarity.sketches import BLOCKS, sketch
from densiflow.models.similarity.standing import RATIO_DIGITS, circular_mean_of, mean_of, standing
from densiflow.models.similarity.traits import (
    PeerGroup,
    Peers,
    Traits,
    bounds_of,
    paired_peers,
    paired_scratch,
    sample_of,
)
from densiflow.models.similarity.verdict import (
    SIMILAR,
    VERDICTS,
    negligible_distance,
    spread_of,
    wandering_reach,
    windows_verdict,
)
from densiflow.models.structured import Rows
from densiflow.models.window.digest import STALE
from densiflow.models.window.summaries import QUANTILES

_ERROR_PARTS = 1e4
"""Steps per unit of a published error or share."""
_VERDICT, _SHARE, _OFFSET, _CORRELATION, _JUDGED = range(5)
"""What is added to the scores of a pair, and how many figures that is."""
_VERDICTS = np.array(VERDICTS, object)
_CHUNK_NEIGHBOURS = 10_000
"""Records are made a chunk at a time, so that those of a large group never all exist at once."""

_CLUSTERS = np.array([*range(MOST_CLUSTERS), None])
"""By label. ODD is the last."""

Chunk = Encoded[SimilarityRecord] | Encoded[GroupRecord]


def similarity_round(gathering: Gathering, rules: Rules) -> Iterator[Chunk]:
    """A record for each sensor, then one for each group. It scores at once, with the GIL released.

    It is thread-safe. The sensors' records are made as they are asked for.
    """
    groups, peers = gathering.arrays()
    sizes, count = groups["stop"] - groups["first"], len(peers.traits)
    listed = np.minimum(sizes - 1, count if rules.neighbours is None else rules.neighbours).repeat(sizes)
    starts = np.append(0, listed.cumsum())
    sketches, found = np.zeros((count, BLOCKS)), np.full((starts[-1], FIELDS), -1.0)
    verdicts = np.empty((starts[-1], _JUDGED))
    _find(groups, peers, starts, sketches, found, verdicts)
    gaps, ratios = _standings(groups, peers.traits)
    described, labels = describe_groups(gathering, groups, peers, sketches)
    names, owners = np.array(gathering.sensors, object), np.array(gathering.groups, object).repeat(sizes)

    def records(part: slice) -> Encoded[SimilarityRecord]:
        pairs, traits = slice(starts[part.start], starts[part.stop]), peers.traits[part]
        least = np.full((len(traits), 1), math.nan)
        least[listed[part] > 0, 0] = found[starts[part][listed[part] > 0], WASSERSTEIN]
        return Encoded.of(
            SimilarityRecord,
            gathering.sensors[part],
            owners[part].tolist(),
            np.column_stack([least, gaps[part], ratios[part]]),
            time=time_column(traits["time"]),
            neighbours=Lists(listed[part], _neighbours(names, found[pairs].T, verdicts[pairs].T)),
            window_start=time_column(traits["window_start"]),
            window_end=time_column(traits["window_end"]),
            cluster=_CLUSTERS[labels[part]].tolist(),
            gap=gaps[part],
            ratio=ratios[part],
        )

    size = _CHUNK_NEIGHBOURS // (int(listed.max()) + 1) + 1
    chunks = (records(slice(start, min(start + size, count))) for start in range(0, count, size))
    return chain(chunks, [described] if described else [])


def _neighbours(sensors: NDArray[np.object_], found: Floats, verdicts: Floats) -> dict[str, Column]:
    verdict, share, offset, correlation = verdicts
    return {
        "sensor": sensors[found[PEER].astype(np.int64)].tolist(),
        "relative_error": found[RELATIVE],
        "absolute_error": found[ABSOLUTE],
        "wasserstein": found[WASSERSTEIN],
        "similar": verdict == SIMILAR,
        "aligned_share": share,
        "offset": offset,
        "correlation": correlation,
        "verdict": _VERDICTS[verdict.astype(np.int64)].tolist(),
    }


@jit
def _standings(groups: Rows[PeerGroup], traits: Rows[Traits]) -> tuple[Floats, Floats]:
    """The gap and the ratio of each peer. A stale one's window is of another time, and has no part."""
    count = len(traits)
    gaps, ratios, rows = np.full(count, math.nan), np.full(count, math.nan), np.empty(count, np.int64)
    means, lows, highs = np.empty(count), np.empty(count), np.empty(count)
    for group in groups:
        live, period = 0, group.period
        for row in range(group.first, group.stop):
            own = traits[row]
            rows[live], means[live], lows[live], highs[live] = (
                row,
                own.mean,
                own.minimum,
                own.maximum,
            )
            live += own.status != STALE
        gap, ratio = standing(means[:live], lows[:live], highs[:live], period)
        for i in range(live):
            gaps[rows[i]], ratios[rows[i]] = (
                significant(gap[i], DISTANCE_DIGITS) + 0.0,
                significant(ratio[i], RATIO_DIGITS),
            )
    return gaps, ratios


@jit
def _find(
    groups: Rows[PeerGroup], peers: Peers, starts: Ints, sketches: Floats, found: Floats, verdicts: Floats
) -> None:
    """A sensor's neighbours are the rows of `found` and `verdicts` from its start to the next."""
    scratch = paired_scratch(peers.summaries, plain(QUANTILES))
    for group in groups:
        first, stop, period = group.first, group.stop, group.period
        for row in range(first, stop):
            own_traits, curve = peers.traits[row], peek(peers.curves, row)
            own_traits.mean = (
                circular_mean_of(curve, period) if period else mean_of(curve, peek(peers.summaries, row))
            )
            own_traits.spread = spread_of(curve, period, own_traits.mean)
        if stop - first > 1:
            curves, pairs = (
                select_rows(peers.curves, np.arange(first, stop)),
                slice(starts[first], starts[stop]),
            )
            sketch(curves, period, sketches[first:stop])
            own = found[pairs].reshape((stop - first, starts[first + 1] - starts[first], FIELDS))
            order = nearest(curves, sketches[first:stop], period, own)
            _fill_verdicts(own, order, first, peers, period, verdicts[pairs], scratch)


@jit
def _fill_verdicts(
    found: Floats, order: Ints, first: int, peers: Peers, period: float, verdicts: Floats, scratch: Floats
) -> None:
    """Round a group's scores, and add `verdict`, `aligned_share`, `offset` and `correlation`; NaN for none.

    In `order`, peers stand close, so their summaries are still in the processor's cache. Most pairs are each
    other's neighbours, and are judged only once.
    """
    found, largest = borrowed(found), np.empty(len(found))
    traits, summaries, listed, done = peers.traits, peers.summaries, found.shape[1], np.zeros(len(found))
    for a in range(len(found)):
        largest[a] = largest_size(peek(summaries, first + a))
    for a in order:
        own, own_summaries, done[a] = traits[first + a], peek(summaries, first + a), 1.0
        bounds = bounds_of(own)
        for slot, entry in enumerate(found[a]):
            b, pair = int(entry[PEER]), a * listed + slot
            peer, distance, entry[PEER] = traits[first + b], entry[WASSERSTEIN], first + b
            back = slot_of(found, b, first + a) if done[b] and bounds_of(peer) == bounds else -1
            if back >= 0:
                for field in range(_JUDGED):
                    verdicts[pair, field] = verdicts[b * listed + back, field]
                verdicts[pair, _OFFSET] = 0.0 - verdicts[pair, _OFFSET]
            else:
                one, other, share = sample_of(own), sample_of(peer), math.nan
                scores = entry[RELATIVE], entry[ABSOLUTE], distance, entry[RISE], entry[FALL]
                peer_summaries = peek(summaries, first + b)
                paired = paired_peers(own, peer, own_summaries, peer_summaries, period, scratch)
                if own.cut == peer.cut:
                    pairing = Pairing(
                        period,
                        1 / min(own.step_inflation, peer.step_inflation),
                        wandering_reach(one, other, bounds),
                        (largest[a], largest[b]),
                        negligible_distance(one.spread, other.spread, bounds),
                        paired.margin,
                    )
                    share = aligned_share(own_summaries, peer_summaries, pairing, bounds, scratch)
                verdicts[pair, _VERDICT] = windows_verdict(scores, one, other, paired.differ, period, bounds)
                verdicts[pair, _SHARE] = _rounded_share(share)
                verdicts[pair, _OFFSET] = significant(paired.offset, DISTANCE_DIGITS) + 0.0
                verdicts[pair, _CORRELATION] = _rounded_share(paired.correlation)
            entry[WASSERSTEIN] = significant(distance, DISTANCE_DIGITS)
            entry[RELATIVE], entry[ABSOLUTE] = (
                _rounded_share(entry[RELATIVE]),
                _rounded_share(entry[ABSOLUTE]),
            )


@jit
def _rounded_share(share: float) -> float:
    return float(np.rint(share * _ERROR_PARTS) / _ERROR_PARTS) + 0.0
