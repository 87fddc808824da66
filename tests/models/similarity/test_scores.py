"""Scores of two published densities."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from densiflow.models.api.comparison import compare
from tests.models.similarity.oracle import circular_wasserstein, density_scores, histogram, random_histogram

seeds = st.integers(0, 2**32)


def scores(a, b, **options):
    return astuple(compare(a, b, **options))[:3]


def moved(density, scale=1.0, offset=0.0):
    return replace(
        density, edges=density.edges * scale + offset, atom_values=density.atom_values * scale + offset
    )


@pytest.mark.parametrize("seed", range(40))
def test_scores_agree_with_quadrature_at_any_mix_of_scales(seed):
    rng = np.random.default_rng(seed)
    scale = [1.0, 1.0, 1e-9, 1e9][seed % 4]
    a, b = random_histogram(rng, offset=-0.5), random_histogram(rng, scale, -scale / 2)
    relative, absolute, wasserstein = density_scores(a, b)
    assert scores(a, b) == (
        pytest.approx(relative, abs=1e-6),
        pytest.approx(absolute, abs=1e-6),
        pytest.approx(wasserstein, rel=1e-4),
    )


def test_overlapping_uniforms_have_their_closed_forms():
    assert scores(histogram([0, 4], [1]), histogram([3, 5], [1])) == (0.25, 1.5, 2.0)


@pytest.mark.parametrize("start", [1, 2])
def test_supports_that_share_no_mass_score_the_maximum(start):
    assert scores(histogram([0, 1], [1]), histogram([start, start + 1], [1])) == (1, 2, start)


def test_densities_that_barely_touch_are_not_similar():
    result = compare(histogram([0, 1], [1]), histogram([0.99, 1.99], [1]), epsilon=0.1, delta=0.1)
    assert (result.relative_error, result.absolute_error) == pytest.approx((0, 1.98))
    assert not result.similar


def test_atoms_alone_agree_with_scipy():
    rng = np.random.default_rng(0)
    values, masses = rng.normal(size=(2, 100)), rng.dirichlet(np.ones(100), 2)
    a, b = (histogram(atoms=list(zip(v, m, strict=True))) for v, m in zip(values, masses, strict=True))
    assert compare(a, b).wasserstein == pytest.approx(stats.wasserstein_distance(*values, *masses))


@given(seeds, st.sampled_from([None, 1.0, 0.7]))
def test_scores_are_symmetric_to_the_bit_and_zero_for_equals(seed, period):
    rng = np.random.default_rng(seed)
    a, b = random_histogram(rng), random_histogram(rng, rng.choice([1, 0.3]))
    assert compare(a, b, period=period) == compare(b, a, period=period) == compare(a, b, period=period)
    assert astuple(compare(a, a, period=period))[:4] == (0, 0, 0, True)


@given(seeds, st.sampled_from([(1e-9, 0), (1e9, 0), (2**-10, 1e9), (1.8, 32)]))
def test_unit_and_offset_make_no_difference(seed, change):
    rng = np.random.default_rng(seed)
    a, b = random_histogram(rng), random_histogram(rng)
    relative, absolute, wasserstein = scores(moved(a, *change), moved(b, *change))
    assert (relative, absolute, wasserstein / change[0]) == pytest.approx(scores(a, b), abs=1e-9)


@given(seeds, st.sampled_from([None, 1.0]))
def test_wasserstein_obeys_the_triangle_inequality(seed, period):
    rng = np.random.default_rng(seed)
    a, b, c = (random_histogram(rng) for _ in range(3))
    ab, bc, ac = (compare(*pair, period=period).wasserstein for pair in ((a, b), (b, c), (a, c)))
    assert ac <= ab + bc + 1e-9


@given(seeds, st.integers(-64, 64))
def test_circular_scores_agree_with_a_grid_and_survive_rotation(seed, turn):
    rng = np.random.default_rng(seed)
    a, b = random_histogram(rng, 360), random_histogram(rng, 360)
    _, absolute, wasserstein = scores(moved(a, 1, turn * 11.25), moved(b, 1, turn * 11.25), period=360)
    assert wasserstein == pytest.approx(circular_wasserstein(a.cdf, b.cdf, 0, 360), abs=1e-4)
    assert absolute == pytest.approx(compare(a, b).absolute_error, abs=1e-9)


@pytest.mark.parametrize("turn", [0, 90, 356.5, 358])
def test_a_support_on_the_circle_is_an_arc(turn):
    a, b = histogram([turn, turn + 4], [1]), histogram([turn + 3, turn + 5], [1])
    assert scores(a, b, period=360) == pytest.approx((0.25, 1.5, 2.0))


def test_explicit_bounds_override_the_default():
    a, b = histogram([0, 4], [1], samples=10_000), histogram([3, 5], [1], samples=10_000)
    assert not compare(a, b).similar
    assert compare(a, b, delta=1.5).similar
    assert compare(a, b, epsilon=0.25, delta=1.5).similar
    assert not compare(a, b, epsilon=0.24, delta=1.5).similar
    assert not compare(a, b, epsilon=0.25, delta=1.49).similar
    assert not compare(a, b, epsilon=1).similar


@pytest.mark.parametrize(("steps", "shift", "similar"), [(25, 0, True), (25, 0.06, False), (8, 0, False)])
def test_fine_steps_are_similar_to_their_smooth_drawing(steps, shift, similar):
    atoms = [((step + 0.5) / steps + shift, 1 / steps) for step in range(steps)]
    result = compare(
        histogram(atoms=atoms, samples=10_000), histogram([0, 1], [1], samples=10_000), tolerance=0
    )
    assert (result.absolute_error, result.similar) == (pytest.approx(2), similar)


def test_the_same_gap_passes_for_few_readings_and_fails_for_many():
    def similar(samples):
        return compare(
            histogram([0, 1], [1], samples=samples), histogram([0.1, 1.1], [1], samples=samples)
        ).similar

    assert [similar(50), similar(10_000), similar(None)] == [True, False, False]
