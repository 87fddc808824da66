"""The paper's method, on sample sets."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from densiflow.models.api.comparison import compare, compare_streams
from densiflow.models.api.uncertain import UncertainObject
from tests.models.similarity.oracle import kde_scores

rng = np.random.default_rng(0)
NORMAL, UNIFORM, EXPONENTIAL = rng.normal(size=50), rng.random(50), rng.exponential(0.5, 50)
PAPER = [(NORMAL, UNIFORM), (NORMAL, EXPONENTIAL), (UNIFORM, EXPONENTIAL)]
HARD = [
    (NORMAL, NORMAL + 0.001),
    (NORMAL, UNIFORM * 1e-6),
    (np.append(20 + 0.1 * NORMAL, 65535), 20 + 0.1 * UNIFORM),
    (rng.standard_cauchy(300), rng.standard_cauchy(40)),
    (np.array([0.0, 1.0]), np.array([0.5, 0.7, 3.0])),
]
sample_sets = st.lists(st.floats(-1e30, 1e30) | st.integers(-3, 3), min_size=1, max_size=12)


def scores(a, b, **options):
    return astuple(compare(a, b, **options))[:3]


def test_the_kde_has_the_papers_bandwidth():
    reading, x = UncertainObject(NORMAL), np.linspace(-4, 4, 9)
    kde = stats.gaussian_kde(NORMAL, 1.06 * 50**-0.2)
    assert reading.pdf(x) == pytest.approx(kde(x))
    assert reading.cdf(x) == pytest.approx([kde.integrate_box_1d(-np.inf, end) for end in x])


@pytest.mark.parametrize("alpha", [0.001, 0.01, 0.2])
def test_the_support_leaves_out_at_most_alpha(alpha):
    reading = UncertainObject(EXPONENTIAL, alpha)
    margin = reading.bandwidth * stats.norm.ppf(alpha / 2)
    assert reading.support == pytest.approx((EXPONENTIAL.min() + margin, EXPONENTIAL.max() - margin))
    assert 1 - alpha <= np.diff(reading.cdf(reading.support))[0] < 1


@pytest.mark.parametrize(("a", "b"), PAPER + HARD)
def test_scores_agree_with_quadrature(a, b):
    relative, absolute, wasserstein = kde_scores(a, b)
    assert scores(a, b) == (
        pytest.approx(relative, abs=1e-6),
        pytest.approx(absolute, abs=1e-5),
        pytest.approx(wasserstein, rel=1e-3),
    )


@pytest.mark.parametrize(("a", "b"), PAPER + HARD[1:3])
def test_monte_carlo_is_within_half_a_percent_at_40000_draws(a, b):
    simulated = scores(a, b, method="monte-carlo", draws=40_000)
    assert simulated == pytest.approx(scores(a, b), rel=0.005)


@pytest.mark.parametrize("period", [None, 3.0])
def test_the_standard_error_is_the_spread_over_seeds(period):
    runs = [
        compare(NORMAL, UNIFORM, method="monte-carlo", draws=400, seed=s, period=period) for s in range(100)
    ]
    relative, absolute, _, _, relative_stderr, absolute_stderr = np.array(
        [astuple(run)[:6] for run in runs]
    ).T
    exact = scores(NORMAL, UNIFORM, period=period)
    for estimates, stderrs, truth in (
        (relative, relative_stderr, exact[0]),
        (absolute, absolute_stderr, exact[1]),
    ):
        assert np.std((estimates - truth) / stderrs) == pytest.approx(1, abs=0.25)
        assert abs(estimates.mean() - truth) < 0.4 * stderrs.mean()


def test_a_seed_repeats_and_is_symmetric():
    first = compare(NORMAL, UNIFORM, method="monte-carlo", draws=500, seed=7)
    assert first == compare(UNIFORM, NORMAL, method="monte-carlo", draws=500, seed=7)
    assert first != compare(NORMAL, UNIFORM, method="monte-carlo", draws=500, seed=8)


@pytest.mark.parametrize("method", ["deterministic", "monte-carlo"])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([21.5] * 50, [21.5], (0, 0, 0, True)),
        ([0.1] * 7, 0.1, (0, 0, 0, True)),
        ([21.5] * 50, [22.0] * 50, (1, 2, 0.5, False)),
        ([1], [3], (1, 2, 2, False)),
        (NORMAL, NORMAL + 100, (1, 2, 100, False)),
    ],
)
def test_degenerate_and_disjoint_samples(a, b, expected, method):
    assert astuple(compare(a, b, method=method))[:4] == pytest.approx(expected)


def test_an_atom_inside_a_kde_shares_no_mass_with_it():
    h = UncertainObject([-1, 1]).bandwidth
    assert scores([0] * 9, [-1, 1]) == pytest.approx((1, 2, stats.foldnorm(1 / h, scale=h).mean()), rel=1e-3)


@given(sample_sets, sample_sets, st.sampled_from([None, 360]))
def test_any_pair_is_symmetric_finite_and_in_range(a, b, period):
    result = compare(a, b, period=period)
    assert result == compare(b[::-1], a, period=period)
    assert 0 <= result.relative_error <= 1
    assert 0 <= result.absolute_error <= 2
    assert 0 <= result.wasserstein < np.inf
    assert astuple(compare(a, a, period=period))[:4] == (0, 0, 0, True)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (0.001, 1e9), (1.8, 32), (1e-200, 0)])
def test_unit_and_offset_make_no_difference(scale, offset):
    relative, absolute, wasserstein = scores(NORMAL * scale + offset, UNIFORM * scale + offset)
    assert (relative, absolute, wasserstein / scale) == pytest.approx(scores(NORMAL, UNIFORM), abs=1e-4)


@pytest.mark.parametrize("turn", [0, 179, 358, -721])
def test_narrow_angles_score_as_on_the_line(turn):
    a, b = (3 * NORMAL + turn) % 360, (3 * EXPONENTIAL + turn) % 360
    assert scores(a, b, period=360) == pytest.approx(scores(3 * NORMAL, 3 * EXPONENTIAL), rel=1e-6)


def test_wide_angles_wrap_around_the_circle():
    a, b = np.linspace(10, 300, 20), np.linspace(100, 380, 15)
    x = np.linspace(0, 360, 7200, endpoint=False)
    f, g = (
        sum(stats.gaussian_kde(s, 1.06 * len(s) ** -0.2)(x + 360 * t) for t in range(-3, 4)) for s in (a, b)
    )
    gap = np.cumsum(f - g) * 0.05
    expected = 0, np.abs(f - g).sum() * 0.05, np.abs(gap - np.median(gap)).sum() * 0.05
    assert scores(a, b, period=360) == pytest.approx(expected, rel=1e-3, abs=1e-9)


def test_aligned_share_counts_the_positions_both_streams_have():
    a = [NORMAL, NORMAL, None, UNIFORM, [5.0], NORMAL]
    b = [NORMAL, NORMAL + 9, UNIFORM, UncertainObject(UNIFORM), 5.0]
    result = compare_streams(a, iter(b))
    assert {at: pair.similar for at, pair in result.positions.items()} == {
        0: True,
        1: False,
        3: True,
        4: True,
    }
    assert result.aligned_share == 0.75
    assert compare_streams(a, b, epsilon=1, delta=2).aligned_share == 1
    assert compare_streams([NORMAL, None], [None, NORMAL]).aligned_share is None
