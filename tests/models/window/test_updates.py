"""What a window holds, seen through its published snapshots."""

import numpy as np
import pytest
from scipy import stats

from densiflow.config.settings import Settings
from densiflow.models.density.distribution import Density
from densiflow.models.readings import Stream
from densiflow.models.rules import Profile
from tests.models.window.rig import Rig, T, counted, timed

ESTIMATORS = pytest.mark.parametrize("estimator", ["clustered", "single"])


def z(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def published(values, size=10_000, **shape):
    rig = Rig(counted(size, **shape), every=1e9)
    rig.send(T + np.arange(len(values)), values)
    return rig.snapshot()


def assert_describes(record, values):
    assert (record.count, record.min, record.max) == (len(values), values.min(), values.max())
    assert record.mean == pytest.approx(values.mean(), rel=1e-14, abs=1e-12 * values.std())
    assert record.stddev == pytest.approx((values - values[0]).std(), rel=1e-5)
    assert sum(record.mass) + sum(mass for _, mass in record.atoms) == pytest.approx(1)


@ESTIMATORS
@pytest.mark.parametrize(
    "values", [[1e-310, 2e-310], 0.1 ** np.arange(270.0, 330.0), [1e-280, np.nextafter(1e-280, 1)]]
)
def test_a_signal_that_has_decayed_to_nearly_nothing_keeps_its_mass(estimator, values):
    density = Density.from_record(published(np.array(values), estimator=estimator))
    assert density.cdf(1e-260) - density.cdf(-1e-260) == pytest.approx(1)


@ESTIMATORS
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (0, 1e-9), (0, 1e9), (1e9, 1e-3)])
def test_statistics_are_exact_for_the_readings_in_the_window(estimator, offset, scale):
    values = offset + scale * z(25_300)
    record = published(values, estimator=estimator)
    assert record.total == 25_300
    assert_describes(record, values[-9800:])


@pytest.mark.parametrize(("size", "sub_windows"), [(10_000, 20), (103, 20), (7, 20), (1, 20), (1000, 800)])
def test_a_count_window_is_exactly_full_at_every_round(size, sub_windows):
    rig, values = Rig(counted(size, sub_windows=sub_windows)), z(size + min(size, 2000) // 2 + 3)
    rig.send(T + np.arange(size), values[:size], quiet=size == 1000)
    assert_describes(rig.snapshot(), values[:size])
    assert rig.statuses[-1] == "live"
    assert set(rig.statuses[:-2]) <= {"warming"}
    rig.densities.clear()
    rig.send(
        T + np.arange(size, len(values))[: 60_000 // sub_windows], values[size:][: 60_000 // sub_windows]
    )
    assert rig.densities
    for record in rig.densities:
        assert_describes(record, values[record.total - size : record.total])


def rounds_of(rig):
    """The digests that have a density record."""
    digests = [digest for digest in rig.digests if not digest.interim]
    assert len(digests) == len(rig.densities)
    return digests


def test_a_timed_round_closes_before_the_first_reading_beyond_it():
    rig = Rig(timed(60, sub_windows=6), every=20)
    rig.send(T + 7 + np.arange(100), sensor="a")
    rig.send(T + 15 + np.arange(100), sensor="b")
    closed = [(d.sensor, d.round - T / 20, d.time - T, d.count, d.closing) for d in rounds_of(rig)]
    assert closed[:5] == [("a", n, 20 * n - 1, min(20 * n - 7, 60), True) for n in range(1, 6)]
    assert closed[5:] == [("b", n, 20 * n - 1, min(20 * n - 15, 60), True) for n in range(1, 6)]


def test_a_count_round_closes_on_the_reading_that_completes_it():
    rig = Rig(counted(100), every=30)
    rig.send(T + np.arange(90))
    assert [(digest.round, digest.total) for digest in rounds_of(rig)] == [(1, 30), (2, 60), (3, 90)]
    assert [digest.total for digest in rig.digests] == list(range(5, 95, 5)), (
        "the alerts hear of each sub-window"
    )


def test_a_timed_window_warms_until_it_spans_its_size_and_again_after_a_gap():
    rig = Rig(timed(60))
    for start, stop, status in [
        (0, 50, "warming"),
        (50, 60, "live"),
        (500, 520, "warming"),
        (520, 570, "live"),
    ]:
        rig.send(T + np.arange(start, stop))
        assert rig.snapshot().status == status


def test_bursts_more_than_a_window_apart_become_live():
    rig = Rig(timed(60))
    rig.send(T + np.arange(50) / 100)
    assert rig.snapshot().status == "warming"
    rig.send(T + 600 + np.arange(50) / 100)
    assert rig.snapshot().status == "live"


@ESTIMATORS
def test_an_uncertain_reading_counts_once(estimator):
    readings = [(10 * i + z(size, i)).tolist() for i, size in enumerate([3, 700, 1, 50, 7])] + [4.0]
    values = np.hstack(readings)
    weights = np.hstack([np.full(np.size(reading), 1 / np.size(reading)) for reading in readings])
    rig = Rig(timed(60, estimator=estimator))
    rig.send([T] * 6, readings)
    record, mean = rig.snapshot(), np.average(values, weights=weights)
    assert (record.total, record.count, rig.digests[-1].samples) == (6, 6, len(values))
    assert record.mean == pytest.approx(mean)
    assert record.stddev**2 == pytest.approx(np.average((values - mean) ** 2, weights=weights))
    assert Density.from_record(record).mean() == pytest.approx(mean, abs=0.5)


def test_single_merges_an_expired_quadruple_as_the_paper_does():
    old, oldest, newest = 5 * z(100, 1), 100 + z(100, 2), np.array([500.0])
    record = published(np.concatenate([old, oldest, newest]), 200, sub_windows=2, estimator="single")
    joined = np.append(oldest, old.mean())
    kernel = stats.norm(joined.mean(), np.sqrt(joined.var() + old.var() / 101))
    points = kernel.ppf([0.05, 0.3, 0.5, 0.9])
    assert Density.from_record(record).cdf(points) == pytest.approx(kernel.cdf(points) * 101 / 102, abs=1e-3)
    assert_describes(record, np.append(oldest, newest))


def test_expired_readings_leave_nothing_in_the_state():
    rigs = Rig(counted(200)), Rig(counted(200))
    for rig, expired in zip(rigs, (z(1000), 50 + 9 * z(1000, 1)), strict=True):
        rig.send(np.full(1400, T), np.concatenate([[0], expired, z(399, 2)]))
        rig.checkpoint()
    assert rigs[0].store == rigs[1].store


def test_a_digest_tells_of_steps_and_runs():
    values = np.append(z(700), np.full(300, 2.5))
    rig = Rig(counted(1000))
    rig.send(T + np.arange(1000), values)
    digest = rig.digests[-1]
    assert (digest.last, digest.run) == (2.5, 300)
    assert digest.roughness == pytest.approx(np.abs(np.diff(values)).sum() / 1000)
    assert [d.summaries["index"].tolist() for d in rig.digests] == [[index] for index in range(20)]


def test_angles_are_wrapped_and_summarised_on_the_circle():
    angles = -1 + 5 * z(5000)
    record = published(angles, period=360.0)
    assert 0 <= record.min <= record.max < 360
    assert record.mean == pytest.approx(stats.circmean(angles, 360))
    assert record.stddev == pytest.approx(stats.circstd(angles, 360))
    wanted = np.quantile(angles, [0.05, 0.5, 0.75]) % 360
    assert [record.quantiles[level] for level in ("0.05", "0.5", "0.75")] == pytest.approx(wanted, abs=0.5)
    assert published(np.array([360.0, -1e-20, 720.0]), period=360.0).atoms == [(0, 1)]


@pytest.mark.parametrize("period", [None, 360.0])
@pytest.mark.parametrize("count", [1, 2, 10, 250, 1500])
def test_a_window_that_keeps_its_readings_publishes_their_own_quantiles(count, period):
    for values in 20 * z(count), (2 * z(count)).round():
        record = published(values, max(count, 20), period=period)
        wanted = np.quantile(values, [float(level) for level in record.quantiles])
        apart = np.array(list(record.quantiles.values())) - wanted
        assert (apart + 180) % 360 - 180 == pytest.approx(0, abs=1e-4)


def test_published_numbers_have_few_digits():
    record = published((45 + 2 * z(360)).round(3), 360)
    assert max(len(repr(number)) for number in [*record.edges, *record.mass, *record.quantiles.values()]) <= 9
    assert sum(record.mass) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("count", [1, 50])
def test_a_constant_is_one_atom(count):
    record = published(np.full(count, 21.5))
    assert (record.atoms, record.mass, record.mean, record.stddev) == ([(21.5, 1)], [], 21.5, 0)
    assert set(record.quantiles.values()) == {21.5}


def test_an_outlier_leaves_the_peak_sharp_and_keeps_its_mass():
    values = 20 + 0.1 * z(9999)
    density = Density.from_record(published(np.insert(values, 5000, 65535)))
    assert density.cdf(20.05) - density.cdf(19.95) == pytest.approx(
        np.mean(abs(values - 20) < 0.05), abs=0.015
    )
    assert density.sf(60_000) == pytest.approx(1e-4, rel=0.01)


def test_zeros_and_a_few_peaks_are_atoms():
    record = published(np.random.default_rng(0).permutation([0.0] * 95 + [400.0] * 5))
    assert record.atoms == [(0, pytest.approx(0.95)), (400, pytest.approx(0.05))]
    assert min(record.edges) >= 0


def test_neighbouring_floats_give_increasing_edges():
    record = published(np.array([7.4] * 10 + [np.nextafter(7.4, 8)] * 10))
    assert len(record.mass) <= 256
    assert (np.diff(record.edges) > 0).all()
    assert Density.from_record(record).cdf(7.4) == pytest.approx(0.5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-9), (0, 1e9), (1e9, 1e-3)])
def test_unit_and_offset_do_not_change_the_shape(offset, scale):
    points = np.linspace(-3, 3, 25)
    plain, moved = (
        Density.from_record(published(values)) for values in (z(10_000), offset + scale * z(10_000))
    )
    assert moved.cdf(offset + scale * points) == pytest.approx(plain.cdf(points), abs=0.003)


def test_an_expired_outlier_leaves_no_trace():
    values = z(1050)
    with_it, without = (published(np.append(first, values[1:]), 1000) for first in (1e9, 0.0))
    assert with_it == without
    assert_describes(with_it, values[50:])


def test_a_named_group_moves_the_sensor_and_a_default_one_does_not():
    rig = Rig(timed(60))
    streams = [
        Stream("s", "default"),
        Stream("s", "pumps", True),
        Stream("s", "default"),
        Stream("s", "fans", True),
    ]
    for stream, group in zip(streams, ["default", "pumps", "pumps", "fans"], strict=True):
        rig.send([T, T], sensor=stream)
        assert rig.snapshot().group == group
    assert rig.left == [("default", "s", False), ("pumps", "s", False)]
    assert rig.snapshot().count == 8


def test_two_sources_of_one_sensor_do_not_take_turns_to_empty_its_window():
    sources = [{"topic": "plain"}, {"topic": "short", "window": 20}, {"topic": "long", "window": 400}]
    settings = Settings(sources=sources, groups={"g": {"window": 40}})
    plain, short, long = (
        Stream("s", "g", profile=settings.treatment(source, None, None, None)[0])
        for source in settings.sources
    )
    rig = Rig(profiles=settings.profiles())
    rig.send([T] * 60, range(60), sensor=[plain, short, long] * 20)
    assert (rig.snapshot().total, rig.snapshot().count, rig.snapshot().min) == (60, 20, 40)
    rig.send([T], [60], sensor=Stream("s", "g", profile="source short, group g"))
    rig.send([T], [61], sensor=short)
    assert (rig.snapshot().total, rig.snapshot().count) == (62, 2)


@pytest.mark.parametrize(("table", "count"), [({"window": 20}, 20), ({"range": "0..1000"}, 60)])
def test_a_sensors_table_that_displaces_another_brings_its_window(table, count):
    settings = Settings(topic="in", window=400, sensors={"s*": {"window": 40}, "s": table})
    old, new = (
        Stream("s", "g", profile=settings.treatment(settings, None, None, name)[0]) for name in ("s*", "s")
    )
    rig = Rig(profiles=settings.profiles())
    rig.send([T] * 120, range(120), sensor=[old] * 60 + [new] * 60)
    assert (rig.snapshot().total, rig.snapshot().count) == (120, count)


def test_a_move_to_a_group_with_another_window_keeps_the_total():
    rig = Rig(profiles={"": Profile(timed(60)), "short": Profile(counted(10))})
    here, there = Stream("s", "here", True), Stream("s", "there", True, "short")
    rig.send([T] * 3, sensor=here)
    rig.checkpoint()
    rig.send([T] * 4, [5, 6, 7, 8], sensor=[here, there, Stream("s", "default"), there])
    rig.checkpoint()
    rig.restart()
    record = rig.snapshot()
    assert (record.group, record.total, record.count, record.mean) == ("there", 7, 3, 7)
