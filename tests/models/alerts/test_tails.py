"""The one test, against what theory says of it."""

import math

import numpy as np
import pytest
from scipy import stats

from densiflow.models.alerts import tails
from densiflow.models.alerts.state import NEW_TAIL, RECORDS


def learnt(values):
    (tail,) = NEW_TAIL.copy()
    for blocks, value in enumerate(values):
        tails.insert(tail, float(value), float(blocks))
    return tail


@pytest.mark.parametrize("blocks", [3, RECORDS, 500])
def test_the_records_are_the_highest_values(blocks):
    values = np.random.default_rng(blocks).normal(size=blocks).astype(np.float32)
    assert learnt(values)["records"][:blocks].tolist() == sorted(values, reverse=True)[:RECORDS]


@pytest.mark.parametrize("blocks", [6, 200])
@pytest.mark.parametrize("rarity", [1.0, 3.0])
def test_an_exponential_tail_passes_the_limit_as_seldom_as_the_rarity_says(blocks, rarity):
    """With k records above the lowest, that one is passed k + 1 times in blocks + 1, and not k in blocks."""
    samples, k = np.random.default_rng(0).exponential(size=(1500, blocks)), min(blocks, RECORDS) - 1
    limits = [tails.limit_of(learnt(sample), float(blocks), rarity, 0.0) for sample in samples]
    expected = math.exp(-rarity) * (k + 1) / k / (blocks + 1)
    assert stats.expon.sf(limits).mean() == pytest.approx(expected, rel=0.2)


def test_the_limit_of_a_power_tail_is_near_its_quantile():
    blocks, rarity, tail = 4000, 2.0, stats.pareto(3)
    highest = np.sort(tail.rvs((300, blocks), random_state=0))[:, -RECORDS:]
    limits = [
        [tails.limit_of(learnt(one), float(blocks), rarity, index) for one in highest] for index in (0.0, 1.0)
    ]
    as_exponential, by_index = np.median(limits, axis=1) / tail.isf(math.exp(-rarity) / blocks)
    assert as_exponential < 0.8 < by_index < 1.5
