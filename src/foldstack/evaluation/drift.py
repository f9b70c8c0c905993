"""Distances between the train and test distributions of one column. NaN means missing."""

import warnings

import numpy as np

from foldstack.arrays import Array

SIGNIFICANCE_LEVEL = 0.01


def compute_ks_distance(train_values: Array, test_values: Array) -> float:
    """Return the Kolmogorov-Smirnov distance, from 0 to 1. NaN sorts above every number."""
    from scipy.stats import ks_2samp

    train_sample = np.where(np.isnan(train_values), np.inf, train_values)
    test_sample = np.where(np.isnan(test_values), np.inf, test_values)
    with warnings.catch_warnings():
        # The p-value, which is not used, is undefined for very small samples.
        warnings.simplefilter("ignore", RuntimeWarning)
        return float(ks_2samp(train_sample, test_sample, method="asymp").statistic)


def compute_unseen_level_excess(train_codes: Array, test_codes: Array) -> float:
    """Return the fraction of test rows with a level absent from train, minus its expected value.

    Without a shift, the expected value is the fraction of train rows whose level occurs once (the
    Good-Turing estimate).
    """
    is_unseen = ~np.isin(test_codes, train_codes) & ~np.isnan(test_codes)
    level_counts = np.unique(train_codes, return_counts=True, equal_nan=True)[1]
    expected_fraction = np.count_nonzero(level_counts == 1) / len(train_codes)
    return max(0.0, float(is_unseen.mean() - expected_fraction))


def compute_critical_distance(train_row_count: int, test_row_count: int, test_count: int) -> float:
    """Return the KS distance that is significant after a Bonferroni correction.

    Args:
        train_row_count: The size of the train sample.
        test_row_count: The size of the test sample.
        test_count: The number of hypothesis tests, one per compared column.
    """
    tail_probability = SIGNIFICANCE_LEVEL / 2 / max(test_count, 1)
    inverse_sample_size = 1 / train_row_count + 1 / test_row_count
    return float(np.sqrt(-np.log(tail_probability) / 2 * inverse_sample_size))
