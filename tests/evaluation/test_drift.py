"""Distances between train and test columns."""

import numpy as np
import pytest
from scipy.stats import kstwobign

from foldstack.evaluation.drift import (
    compute_critical_distance,
    compute_ks_distance,
    compute_unseen_level_excess,
)


@pytest.mark.parametrize(
    ("train_values", "test_values", "expected"),
    [
        ([1, 2, 3, 4], [3, 4, 5, 6], 0.5),
        ([1, 1, 1, 1], [1, 1, 1, np.nan], 0.25),
        ([np.nan], [np.nan], 0),
        ([1], [2], 1),
    ],
)
def test_ks_distance_is_the_largest_cdf_difference(train_values, test_values, expected):
    assert compute_ks_distance(np.array(train_values), np.array(test_values)) == expected


def test_unseen_level_excess_ignores_unique_codes():
    codes = np.arange(100.0)
    assert compute_unseen_level_excess(codes, codes + 100) == 0
    assert compute_unseen_level_excess(codes % 10, codes % 20) == 0.5


def test_critical_distance_matches_the_kolmogorov_distribution():
    expected = kstwobign.isf(0.01 / 5) * np.sqrt(1 / 400 + 1 / 100)
    assert compute_critical_distance(400, 100, 5) == pytest.approx(expected, rel=1e-4)
