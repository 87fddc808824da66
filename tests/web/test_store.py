import itertools

import numpy as np
import pytest
from scipy.spatial.distance import squareform
from scipy.stats import wasserstein_distance

from densiflow.models.records import utc
from densiflow.web import store as limits
from densiflow.web.history import FRAME, LEVELS, WholeWindows, frame
from densiflow.web.matrix import distance_matrix
from densiflow.web.store import Store
from tests.support.records import START, Z, alert, density, renamed, similarity


def filled(records, capacity=1000, **options):
    store = Store(capacity, **options)
    for record in records:
        store.add(record)
    return store


def times(store, name):
    return np.frombuffer(store.detail(name).frames, FRAME)["time"] - START


def quantiles(record):
    [packed] = np.frombuffer(frame(record), FRAME)
    return packed["median"] + packed["offsets"].astype(float)


@pytest.mark.parametrize(
    "samples", [Z, 1e9 + Z / 1000, np.maximum(Z, 0), np.append(Z, [0.1] * 500), [3.0] * 9 + [400.0] * 2]
)
def test_a_frame_holds_the_readings_quantiles(samples):
    expected = np.quantile(samples, LEVELS, method="inverted_cdf")
    found = quantiles(density("a", samples, bins=2000))
    assert np.abs(found - expected)[2:-2].max() < 0.02 * np.std(samples)


def test_an_angle_around_north_is_one_narrow_band():
    record = density("vane", np.tile([358.0, 359, 0, 1, 2], 9), period=360.0)
    record.mean = 0.0
    assert np.ptp(quantiles(record)) == 4


def test_matrix_distances_are_wasserstein_even_with_atoms_and_a_rare_outlier():
    samples = {"a": Z, "b": 2 * Z + 1, "c": np.maximum(Z, 0), "d": [0.0] * 95 + [400.0] * 5, "e": [7.0]}
    records = [density(name, 1e9 + np.array(values), bins=256) for name, values in samples.items()]
    rare = renamed(density("", 1e9 + Z, bins=256), "f", atoms=[(1e9 + 65535, 1 / 2000)])
    rare.mass = [mass * 1999 / 2000 for mass in rare.mass]
    samples["f"] = np.append(Z, 65535)
    matrix = distance_matrix([*records, rare], 6)
    exact = [
        wasserstein_distance(samples[a], samples[b]) for a, b in itertools.combinations(matrix.sensors, 2)
    ]
    assert matrix.distances == pytest.approx(exact, rel=0.01)


def test_matrix_distances_go_round_the_circle():
    records = [density(str(angle), [angle], period=360.0) for angle in (358, 2)]
    assert distance_matrix(records, 2).distances == pytest.approx([4], abs=0.5)


def test_the_matrix_puts_clusters_side_by_side_even_with_equal_medians():
    rng = np.random.default_rng(0)
    store = filled(density(f"{i}-{i % 3}", 3 ** (i % 3) * rng.standard_normal(2000)) for i in range(24))
    matrix = store.matrix(store.rows())
    assert len(list(itertools.groupby(name[-1] for name in matrix.sensors))) == 3
    assert squareform(matrix.distances).shape == (24, 24)


def test_a_large_groups_matrix_keeps_the_chosen_its_neighbours_and_the_firing():
    store = filled([*(density(str(i), [i]) for i in range(300)), alert("101"), similarity("7", {"8": 1})])
    matrix = store.matrix(store.rows(), "7", size=10)
    assert (len(matrix.sensors), matrix.members) == (10, 300)
    assert {"7", "8", "101", "0", "299"} <= set(matrix.sensors)


def test_history_is_thinned_over_the_whole_run_and_keeps_the_moment_of_an_alert(monkeypatch):
    monkeypatch.setattr(limits, "SENSOR_FRAMES", 16)
    records = [density("a", [1.0], at=i) for i in range(1000)]
    records.insert(334, alert("a", at=333))
    assert times(filled(records), "a").tolist() == sorted([*range(0, 1000, 64), 333, 999])
    recent = times(filled(records, longest_stride=4), "a").tolist()
    assert recent == [333, *range(936, 1000, 4), 999]


def test_a_growing_fleet_takes_room_from_sensors_that_have_gone_quiet(monkeypatch):
    monkeypatch.setattr(limits, "FLEET_FRAMES", 400)
    store = filled(density(str(name), [1.0], at=i) for name in range(40) for i in range(100))
    assert sum(len(times(store, row.sensor)) - 1 for row in store.rows()) <= 1.25 * 400


def test_alerts_come_first_count_once_and_resolve():
    store = filled([density("a"), density("z"), alert("z"), alert("z"), alert("z", "stuck", at=5)])
    assert [(row.sensor, row.firing, row.alerts) for row in store.rows()] == [
        ("z", ("peer", "stuck"), 2),
        ("a", (), 0),
    ]
    store.add(alert("z", state="resolved", at=9))
    assert [(e.kind, e.end) for e in store.episodes("z")] == [("peer", START + 9), ("stuck", None)]


def test_old_alerts_go_but_never_one_that_is_firing():
    flapping = (alert("a", "drift", state, at=i) for i in range(200) for state in ("firing", "resolved"))
    store = filled([alert("a", "stuck"), *flapping])
    assert len(store.episodes("a")) == limits.SENSOR_EPISODES
    assert store.rows()[0].firing == ("stuck",)


def test_a_full_store_says_so_and_makes_room_for_an_alert():
    store = filled([*map(density, "abcd"), alert("z")], capacity=3)
    assert store.full
    assert [row.sensor for row in store.rows()] == ["z", "a", "b"]


def test_a_forgotten_sensor_leaves_and_its_old_alerts_do_not_bring_it_back():
    store = filled([density("a")])
    store.remove("density", "a")
    store.add(alert("a"))
    store.add(alert("a", state="resolved"))
    assert store.rows() == []


def test_an_old_tombstone_read_late_does_not_hide_an_alert():
    store = filled([density("a"), alert("a")])
    store.remove("density", "a")
    assert [row.firing for row in store.rows()] == [("peer",)]
    assert store.matrix(store.rows()).sensors == []
    store.add(alert("a", state="resolved"))
    assert store.rows() == []


def test_whole_windows_are_joined_to_fit_and_an_amended_one_counts_once():
    parts = [Z[: 200 * (1 + hour)] + hour for hour in range(6)]
    whole = WholeWindows(len(parts), room=2)
    for hour in (0, 1, 2, 2, 3, 2, 4, 5):
        bounds = {"window_start": utc(3600 * hour), "window_end": utc(3600 * (hour + 1))}
        whole.add(renamed(density("", parts[hour]), "a", **bounds))
    for joined, first in zip(np.frombuffer(whole.frames(), FRAME), (0, 3), strict=True):
        readings = np.concatenate(parts[first : first + 3])
        assert joined[["start", "end", "count"]].item() == (3600 * first, 3600 * (first + 3), len(readings))
        shares = [np.mean(readings <= value) for value in joined["median"] + joined["offsets"]]
        assert shares == pytest.approx(LEVELS, abs=0.015)
