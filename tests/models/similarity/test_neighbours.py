"""Similarity rounds, on digests from the real estimator."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densiflow import compare
from densiflow.models.records import utc
from densiflow.models.rules import Profile, Rules, Shape
from testkit.digests import changed, digest_of, holding, similarity_round
from testkit.sensors import FLEETS, fleet, snapshots
from testkit.similarity_rates import recall_of
from tests.models.similarity.oracle import histogram, random_histogram


@pytest.fixture(scope="module")
def group():
    return fleet("varied", 60, 400)


def names(record):
    return [neighbour.sensor for neighbour in record.neighbours]


@pytest.mark.parametrize("name", FLEETS)
def test_the_true_ten_nearest_are_listed(name):
    assert recall_of(fleet(name, 300, 400).digests, 50) >= 0.99


def test_a_group_of_2000_lists_its_true_ten_nearest():
    assert recall_of(fleet("near-identical", 2000, 100).digests, 50) >= 0.99


@given(st.integers(0, 2**32), st.sampled_from([None, 1.0]), st.integers(1, 6))
def test_the_search_finds_the_distances_that_all_pairs_give(seed, period, listed):
    rng = np.random.default_rng(seed)
    digests = [digest_of(i, random_histogram(rng, rng.choice([1, 1e-6])), period=period) for i in range(25)]
    some, every = (similarity_round(digests, Rules(neighbours=n)) for n in (listed, None))
    for short, full in zip(some, every, strict=True):
        distances = [neighbour.wasserstein for neighbour in full.neighbours]
        assert distances == sorted(distances)
        assert len({*names(full), full.sensor}) == 25
        assert [neighbour.wasserstein for neighbour in short.neighbours] == pytest.approx(distances[:listed])


def test_published_scores_are_those_of_the_published_densities(group):
    records = {record.sensor: msgspec.json.encode(record) for record in group.records}
    for record in similarity_round(group.digests, Rules(neighbours=3)):
        for neighbour in record.neighbours:
            expected = compare(records[record.sensor], records[neighbour.sensor])
            assert msgspec.structs.astuple(neighbour)[1:5] == pytest.approx(
                astuple(expected)[:4], rel=5e-4, abs=5.1e-5
            )


@pytest.mark.parametrize("name", ["mixed scales", "angles"])
@pytest.mark.parametrize("delta", [None, 0.4])
def test_a_pair_has_the_same_scores_from_either_side(name, delta):
    digests, rules = fleet(name, 20, 400).digests, Rules(neighbours=None)
    alone = similarity_round(digests, rules, delta=delta)
    pairs = {(r.sensor, n.sensor): msgspec.structs.astuple(n)[1:] for r in alone for n in r.neighbours}
    assert len(pairs) == 20 * 19
    for (a, b), (*scores, offset, correlation, verdict) in pairs.items():
        assert (*scores, -offset, correlation, verdict) == pairs[b, a]


def test_order_and_threads_make_no_difference(group):
    whole, score_round = similarity_round(group.digests, Rules()), holding(group.digests[::-1], Rules())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: score_round(), range(8))) == [whole] * 8


def test_a_lone_sensor_has_an_empty_list(group):
    (record,) = similarity_round([changed(group.digests[0], time=60.0)], Rules())
    assert (record.sensor, record.group, record.time, record.neighbours) == ("00000", "fleet", utc(60), [])
    assert similarity_round([], Rules()) == []


def test_only_sensors_of_one_group_and_period_are_peers(group):
    a, b, c, d = group.digests[:4]
    records = similarity_round(
        [a, b, changed(c, group="other"), changed(d, profile=Profile(Shape(period=360.0)))], Rules()
    )
    assert [names(record) for record in records] == [[b.sensor], [a.sensor], [], []]


def test_identical_sensors_list_others_at_distance_zero():
    digests = [digest_of(i, histogram(atoms=[(21.5, 1)])) for i in range(500)]
    for record in similarity_round(digests, Rules()):
        assert len(set(names(record)) - {record.sensor}) == 10
        assert {(n.wasserstein, n.absolute_error, n.similar) for n in record.neighbours} == {(0, 0, True)}


def test_explicit_bounds_override_the_default():
    rng = np.random.default_rng(0)
    same, apart = (snapshots([rng.normal(size=4000), rng.normal(x, 1, 4000)], 4000).digests for x in (0, 1.5))

    def verdicts(digests, **bounds):
        neighbour = similarity_round(digests, Rules(), **bounds)[0].neighbours[0]
        return neighbour.similar, round(neighbour.aligned_share)

    assert (verdicts(same), verdicts(apart)) == ((True, 1), (False, 0))
    assert verdicts(same, delta=0.001) == verdicts(apart, epsilon=0, delta=2) == (False, 0)
    assert verdicts(apart, epsilon=0.9, delta=1.5) == (True, 1)
