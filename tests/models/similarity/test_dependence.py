"""Similarity of sensors whose readings follow each other closely. All are simulated."""

import numpy as np
import pytest
from scipy import stats

from densiflow import Density, compare
from densiflow.models.rules import Rules
from testkit.digests import similarity_round
from testkit.sensors import autoregressive, snapshots


def neighbour(a, b, window=None, period=None, **settings):
    made = snapshots([a, b], window or len(a), period=period)
    return similarity_round(made.digests, Rules(), **settings)[0].neighbours[0], made.records


def shares(correlation, readings, shift=0.0, pairs=60):
    """Of the pairs that are similar, of those that are different, and of aligned sub-windows."""
    rng, peers, agreed = np.random.default_rng(readings), [], []
    for _ in range(pairs):
        series = [autoregressive(rng, correlation, readings) + x for x in (0, shift)]
        peer, records = neighbour(*series)
        means = [one.reshape(20, -1).mean(axis=1) for one in series]
        peers.append((peer.similar, peer.verdict == "different", peer.aligned_share))
        agreed.append(peer.verdict == compare(*records, paired=means).verdict)
    assert np.mean(agreed) >= 0.98
    return tuple(np.mean(peers, axis=0))


@pytest.mark.parametrize("readings", [100, 1000, 10_000])
@pytest.mark.parametrize("correlation", [0, 0.9, 0.99])
def test_two_draws_of_one_process_are_not_different_and_are_similar_if_long_enough(correlation, readings):
    similar, different, aligned = shares(correlation, readings, pairs=200 if readings == 100 else 40)
    assert different <= 0.1 and aligned >= 0.85
    assert similar >= 0.9 if readings * (1 - correlation) / (1 + correlation) >= 50 else similar < 0.3


def test_draws_well_apart_are_different():
    assert shares(0.95, 3000, shift=1.5)[1] >= 0.9
    assert shares(0.99, 100, shift=20, pairs=10) == (0, 1, 0)


def test_a_sensor_that_has_jumped_is_not_excused_as_dependent():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    a[300:] += 5
    peer, _ = neighbour(a, b)
    assert (peer.similar, peer.aligned_share) == (False, 0.75)


@pytest.mark.parametrize(("correlation", "noise"), [(0, 0), (0.5, 0), (0.9, 0), (0.99, 2)])
def test_the_effective_size_is_that_of_the_mean(correlation, noise):
    rng = np.random.default_rng(0)
    series = [autoregressive(rng, correlation, 10_000) + noise * rng.normal(size=10_000) for _ in range(15)]
    inflation = ((1 + correlation) / (1 - correlation) + noise**2) / (1 + noise**2)
    found = np.median([record.effective_samples for record in snapshots(series, 10_000).records])
    assert found == pytest.approx(10_000 / inflation, rel=0.5 if correlation else 0)


@pytest.mark.parametrize(("tolerance", "similar"), [(None, False), (0.2, False), (0.4, True)])
def test_sensors_closer_than_the_tolerance_are_similar(tolerance, similar):
    a, b = np.random.default_rng(0).normal([[20], [20.3]], 0.01, (2, 400))
    peer, records = neighbour(a, b, tolerance=tolerance)
    assert (peer.similar, peer.aligned_share) == (similar, similar)
    assert (
        compare(*records, tolerance=tolerance).similar
        == compare(a, b, tolerance=tolerance).similar
        == similar
    )
    assert not neighbour(a, b, tolerance=tolerance, delta=1.0)[0].similar


@pytest.mark.parametrize("readings", [200, 10_000])
def test_offset_and_correlation_are_those_of_the_sub_windows_means(readings):
    rng = np.random.default_rng(0)
    a, unrelated = (1e6 + autoregressive(rng, 0.999, readings) for _ in range(2))
    for b in a + 0.3 + 0.01 * rng.normal(size=readings), unrelated:
        peer, _ = neighbour(a, b)
        means = [series.reshape(20, -1).mean(axis=1) for series in (a, b)]
        assert peer.offset == pytest.approx(b.mean() - a.mean(), rel=1e-3)
        assert peer.correlation == pytest.approx(stats.pearsonr(*means).statistic, abs=1e-3)
    constant, _ = neighbour(a, np.full(readings, 1e6))
    assert constant.correlation is None and constant.offset == pytest.approx(1e6 - a.mean(), rel=1e-3)


def test_the_offset_of_angles_takes_the_short_way_round():
    swing = 10 * np.sin(np.arange(400) / 40)
    peer, _ = neighbour(swing % 360, (swing - 4) % 360, period=360.0)
    assert (peer.offset, peer.correlation) == pytest.approx((-4, 1), abs=1e-3)


def test_records_of_uncertain_readings_compare_as_in_a_worker():
    a, b = np.random.default_rng(0).normal([[[0]], [[0.4]]], 1, (2, 20, 200))
    peer, records = neighbour(a, b)
    assert (peer.similar, compare(*records).similar) == (False, False)


def test_values_that_differ_by_single_precision_are_one_atom():
    readings = np.random.default_rng(0).choice([21.1, 21.2, 21.7], 400)
    for values in readings, np.full(400, 21.1):
        peer, _ = neighbour(values, values.astype(np.float32).astype(float))
        assert (peer.similar, peer.relative_error, peer.absolute_error, peer.aligned_share) == (True, 0, 0, 1)
    assert neighbour(readings, readings + 0.001)[0].absolute_error == 2


@pytest.mark.parametrize("centre", [0, 100, 358])
def test_a_density_of_angles_has_circular_moments(centre):
    angles = np.random.default_rng(0).normal(centre, 5, 2000) % 360
    density = Density.from_record(snapshots([angles], 2000, period=360.0).records[0])
    for found in density.mean(), density.median():
        assert 0 <= found < 360 and (found - stats.circmean(angles, 360) + 180) % 360 == pytest.approx(
            180, abs=0.3
        )
    assert density.std() == pytest.approx(stats.circstd(angles, 360), rel=0.03)
