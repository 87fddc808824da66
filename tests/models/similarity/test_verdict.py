"""The verdict, and `gap` and `ratio`, on simulated sensors that share their weather."""

import numpy as np
import pytest
from scipy import stats

from densiflow import InputError, compare
from densiflow.models.rules import Rules
from densiflow.models.similarity.paired import paired_means
from testkit.digests import changed, similarity_round
from testkit.groups import group_of
from testkit.sensors import autoregressive, snapshots


def inverters(gains, seed=0, readings=100):
    """One day of sun through clouds, with nothing at night."""
    rng = np.random.default_rng(seed)
    sun = np.maximum(-np.cos(np.arange(readings) / readings * 2 * np.pi), 0)
    light = 1000 * sun * np.exp(0.2 * autoregressive(rng, 0.9, readings))
    return [gain * light * rng.normal(1, 0.03, readings) for gain in gains]


def round_of(series, period=None, **settings):
    digests = snapshots(series, len(series[0]), period=period).digests
    return similarity_round(digests, Rules(neighbours=None), **settings)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sensors", [5, 22])
def test_an_inverter_at_half_output_is_different_and_odd_and_the_others_are_similar(sensors, seed):
    series = inverters([0.5, *np.linspace(0.9, 1.05, sensors - 1)], seed)
    halved, *healthy = round_of(series)
    assert {(peer.verdict, peer.similar) for peer in halved.neighbours} == {("different", False)}
    assert max(peer.aligned_share for peer in halved.neighbours) < 0.8
    others = [peer for record in healthy for peer in record.neighbours if peer.sensor != halved.sensor]
    assert {(peer.verdict, peer.similar) for peer in others} == {("similar", True)}
    assert group_of(series)[1] == [None, *[0] * (sensors - 1)]


def test_densities_alone_cannot_tell_and_their_paired_means_can():
    series = inverters([0.5, 1])
    records, means = snapshots(series, 100).records, [one.reshape(20, -1).mean(axis=1) for one in series]
    assert (compare(*records).verdict, compare(*records).similar) == ("unknown", False)
    means[0][3] = np.nan
    assert compare(*records, paired=means).verdict == "different"
    with pytest.raises(InputError, match="one length"):
        compare(*records, paired=([1, 2], [1]))


def test_a_negligible_difference_is_similar_however_many_readings_and_a_tolerance_says_what_is_negligible():
    a, b = np.random.default_rng(0).normal([[0], [0.15]], 1, (2, 20_000))
    for tolerance, verdict in (None, "similar"), (0.05, "different"), (0.2, "similar"):
        assert round_of([a, b], tolerance=tolerance)[0].neighbours[0].verdict == verdict
        assert compare(a, b, tolerance=tolerance).verdict == verdict


def test_a_few_readings_are_unknown_unless_delta_decides():
    a, b = [1.0, 2, 3, 4, 5], [2.0, 3, 4, 5, 6]
    verdicts = [compare(a, b, delta=delta).verdict for delta in (None, 1.0, 0.1)]
    assert verdicts == ["unknown", "similar", "different"]


def test_the_paired_test_is_bradley_and_blackwoods():
    rng, outcomes = np.random.default_rng(0), set()
    for shift in np.linspace(0, 0.4, 40):
        x, y = rng.normal(size=20) + rng.normal([[0], [shift]], 0.15, (2, 20))
        found, line = paired_means(x.copy(), y.copy(), 0.0), stats.linregress(x + y, y - x)
        fitted = line.intercept + line.slope * (x + y)
        ratio = np.mean(fitted**2) * found.worth / 2 / (np.sum((y - x - fitted) ** 2) / 18)
        assert found.differ == (stats.f.sf(ratio, 2, found.worth - 1) < 0.01)
        outcomes.add(found.differ)
    assert outcomes == {False, True}


@pytest.mark.parametrize("sign", [1, -1])
def test_gap_and_ratio_are_against_the_median_of_the_means(sign):
    series = sign * np.array(inverters([0.5, 0.9, 1, 1.1]))
    means, records = series.mean(axis=1), round_of(series)
    assert [record.gap for record in records] == pytest.approx(means - np.median(means), rel=1e-3)
    assert [record.ratio for record in records] == pytest.approx(means / np.median(means), rel=1e-5)


def test_a_ratio_is_null_where_it_means_nothing():
    noise = np.random.default_rng(0).normal(size=(3, 100))
    assert [record.ratio for record in round_of(noise + 0.5)] == [None] * 3
    assert [record.ratio for record in round_of(np.zeros((3, 100)))] == [None] * 3
    assert [record.ratio is None for record in round_of(noise + np.array([[1], [9], [10]]))] == [
        True,
        False,
        False,
    ]
    angles = round_of((noise + np.array([[-10], [-2], [10]])) % 360, period=360.0)
    assert [record.gap for record in angles] == pytest.approx([-8, 0, 12], abs=0.5)
    assert [record.ratio for record in angles] == [None] * 3


def test_a_stale_or_lone_sensor_has_no_gap_and_moves_no_median():
    a, b, c = snapshots([np.full(20, level) for level in (1.0, 3.0, 50.0)], 20).digests
    assert [one.gap for one in similarity_round([a, b, changed(c, status="stale")], Rules())] == [-1, 1, None]
    assert [(one.gap, one.ratio) for one in similarity_round([a], Rules())] == [(None, None)]


@pytest.mark.parametrize("centre", [0, 20, 180, 345])
def test_what_is_negligible_on_a_circle_does_not_depend_on_where_north_is(centre):
    angles = centre + 20 * stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    assert [compare(angles, angles + turn, period=360).verdict for turn in (4.5, 5.5)] == [
        "similar",
        "different",
    ]


def test_inverters_that_draw_a_little_power_at_night_have_a_ratio():
    series = np.array(inverters([0.5, 1, 1.1])) - 3
    means = series.mean(axis=1)
    assert [record.ratio for record in round_of(series)] == pytest.approx(means / means[1], rel=1e-5)


def test_the_offset_of_two_vanes_holds_when_the_wind_goes_all_round():
    rng = np.random.default_rng(0)
    for _ in range(50):
        wind = rng.uniform(0, 360, 20)
        x, y = wind + rng.normal([[0], [15]], 5, (2, 20))
        assert paired_means(x % 360, y % 360, 360.0).offset == pytest.approx(np.mean(y - x))


@pytest.mark.parametrize("wildest", [30, 1e9])
def test_one_wild_stretch_in_common_is_not_moving_together(wildest):
    pairs = np.random.default_rng(0).normal(size=(200, 2, 20))
    pairs[:, :, 7] = wildest, 3 * wildest
    found = [paired_means(x, y, 0.0) for x, y in pairs]
    assert min(one.correlation for one in found) > 0.9
    assert np.mean([one.differ for one in found]) <= 0.06
