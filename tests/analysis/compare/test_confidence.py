import math

import numpy as np
import pytest

from truelap.analysis.compare.confidence import (
    Estimate,
    is_clear,
    min_samples,
    running_median,
    student_t,
    unpaired_ratio,
    verdict,
)


def test_looking_after_every_sample_keeps_the_risk_where_a_fixed_interval_loses_it():
    sizes, risk = np.arange(1, 1001), 0.05
    # On the samples 1, 2, ..., n the interval's lower end is its own rank.
    rank = np.array([running_median(range(1, size + 1), risk).low or 0 for size in sizes])
    below = np.random.default_rng(0).integers(2, size=(4000, len(sizes))).cumsum(axis=1)
    fewer = np.minimum(below, sizes - below)
    assert 0.01 < (fewer < rank).any(axis=1).mean() <= risk
    assert (fewer < sizes / 2 - 1.96 * np.sqrt(sizes) / 2).any(axis=1).mean() > 0.3


@pytest.mark.parametrize(("risk", "size"), [(0.05, 7), (0.01, 10), (0.001, 13)])
def test_the_fewest_samples_are_the_first_to_give_an_interval(risk, size):
    assert min_samples(risk) == size
    assert running_median(range(1, size), risk).low is None
    first = running_median(range(1, size + 1), risk)
    assert (first.low, first.high) == (1, size)


@pytest.mark.parametrize(
    ("risk", "freedom", "published"),
    [(0.05, 2, 4.303), (0.05, 5, 2.571), (0.01, 9, 3.250), (0.001, 18, 3.922)],
)
def test_students_t_agrees_with_the_tables(risk, freedom, published):
    assert student_t(risk, freedom) == pytest.approx(published, abs=0.002)


def test_an_unpaired_interval_holds_when_neighbouring_times_move_together():
    noise = np.random.default_rng(0).normal(size=(400, 2, 400))
    for at in range(1, 400):
        noise[..., at] += 0.8 * noise[..., at - 1]
    ratios = [unpaired_ratio(old, 1.1 * new, 0.05, np.mean) for old, new in 100 + noise]
    assert 0.9 < np.mean([ratio.low <= 1.1 <= ratio.high for ratio in ratios]) < 0.99


@pytest.mark.parametrize(
    ("ratio", "word", "clear"),
    [
        (Estimate(1.01, 1.005, 1.015), "same", True),
        (Estimate(1.1, 1.05, 1.2), "slower", True),
        (Estimate(1.05, 1.01, 1.1), "slower", False),
        (Estimate(0.5, 0.4, 0.6), "faster", True),
        (Estimate(1.015, 1.001, 1.03), "unsure", False),
        (Estimate(1.3, 0.9, 1.5), "unsure", False),
        (Estimate(math.e), "unsure", False),
    ],
)
def test_a_difference_must_be_real_and_beyond_the_threshold(ratio, word, clear):
    assert (verdict(ratio, 0.02), is_clear(ratio, 0.02)) == (word, clear)
