"""The search for ratios and differences outside the most important columns."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from foldstack.features import pair_arithmetic
from foldstack.features.pair_arithmetic import PairArithmetic, select_pair_features
from foldstack.features.ranking import ColumnRanking

COLUMN_COUNT = 20
ROW_COUNT = 2000
MAIN_FEATURE_COUNT = 62


def select_tested_features(numbers, residuals):
    indices = list(range(COLUMN_COUNT))
    ranking = ColumnRanking(indices, slice(None), residuals[None])
    return select_pair_features(numbers, indices, ranking)[MAIN_FEATURE_COUNT:]


def test_difference_of_unimportant_columns_is_selected():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(COLUMN_COUNT, ROW_COUNT))
    difference = generator.normal(0, 0.01, ROW_COUNT)
    numbers[17] = numbers[12] - difference
    residuals = np.sign(difference) + generator.normal(size=ROW_COUNT)
    features = select_tested_features(numbers, residuals)
    np.testing.assert_allclose(PairArithmetic(features).transform(numbers)[0], difference, 1e-5)


def test_ties_in_rows_sorted_by_residual_select_nothing():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(COLUMN_COUNT, ROW_COUNT))
    numbers *= generator.random(numbers.shape) < 0.1
    assert select_tested_features(numbers, np.sort(generator.normal(size=ROW_COUNT))) == []


@given(arrays(np.float32, (2, 30), elements=st.floats(-1e6, 1e6, width=32)))
def test_approximate_order_sorts_to_three_digits(values):
    order = pair_arithmetic._compute_approximate_order(values)
    assert (np.sort(order) == np.arange(30)).all()
    actual = np.take_along_axis(values, order, axis=1)
    np.testing.assert_allclose(actual, np.sort(values), rtol=2e-3, atol=1e-37)
