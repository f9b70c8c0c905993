"""Detect test predictions that are far from the distribution of the OOF predictions.

A feature that leaks the target, or that is computed differently for test rows, produces a good CV
score and a poor test score. The thresholds are high, so that moderate trend, drift, sampling
variance and the lower variance of fold averages are not reported.
"""

from __future__ import annotations

import numpy as np

from foldstack.arrays import Array

# A shift is reported only if its p-value under the OOF distribution is below this threshold.
MAX_P_VALUE = 1e-6
MIN_TEST_ROW_COUNT = 10

SINGLE_LABEL_FRACTION = 0.99
# An OOF row contradicts a label if another class is more probable by this margin.
CONTRADICTION_MARGIN = 0.2
MIN_CONTRADICTION_FRACTION = 0.1
MAX_TOTAL_VARIATION = 0.5

# Test predictions are near-constant below this fraction of the OOF standard deviation.
MIN_STD_RATIO = 0.1
MIN_PROBABILITY_STD = 0.02
TREND_QUANTILES = (0.1, 0.9)
# Consecutive rows differ by about 1.1 standard deviations if there is no trend.
MAX_TREND_STEP_RATIO = 0.3
MAX_RANGE_MULTIPLE = 3


def describe_prediction_shift(
    oof_predictions: Array, test_predictions: Array, is_classification: bool
) -> str | None:
    """Describe how the test predictions deviate from the OOF predictions, if they do.

    Args:
        oof_predictions: Shape (train_row_count, output_count), in the train table's order.
            Rows that contain NaN were never validated, and are ignored.
        test_predictions: Shape (test_row_count, output_count).
        is_classification: Whether the columns are the class probabilities of one target.

    Returns:
        A message for the user, or None if the distributions are compatible.
    """
    oof = np.asarray(oof_predictions, float)
    oof = oof[~np.isnan(oof).any(axis=1)]
    test = np.asarray(test_predictions, float)
    if len(test) < MIN_TEST_ROW_COUNT or len(oof) < MIN_TEST_ROW_COUNT:
        return None
    if is_classification:
        description = _describe_class_shift(oof, test)
    else:
        descriptions = (_describe_numeric_shift(oof[:, i], test[:, i]) for i in range(oof.shape[1]))
        description = next(filter(None, descriptions), None)
    if description is None:
        return None
    return (
        f"The test predictions are far from the OOF predictions: {description}. "
        "Check for a feature that leaks the target or differs between train and test."
    )


def _describe_class_shift(oof: Array, test: Array) -> str | None:
    label_counts = np.bincount(test.argmax(axis=1))
    label = label_counts.argmax()
    test_fraction = label_counts[label] / len(test)
    contradiction_fraction = np.mean(oof.max(axis=1) - oof[:, label] > CONTRADICTION_MARGIN)
    if (
        test_fraction >= SINGLE_LABEL_FRACTION
        and contradiction_fraction >= MIN_CONTRADICTION_FRACTION
        and _is_absence_significant(contradiction_fraction, int(label_counts[label]))
    ):
        oof_fraction = np.mean(oof.argmax(axis=1) == label)
        return (
            f"one class is predicted for {test_fraction:.0%} of the test rows "
            f"and {oof_fraction:.0%} of the OOF rows"
        )

    total_variation = np.abs(oof.mean(axis=0) - test.mean(axis=0)).sum() / 2
    # The Bretagnolle-Huber-Carol bound on the distance that results from sampling variance.
    log_p_value = oof.shape[1] * np.log(2) - 2 * min(len(oof), len(test)) * total_variation**2
    if total_variation > MAX_TOTAL_VARIATION and log_p_value < np.log(MAX_P_VALUE):
        return f"{total_variation:.0%} of the predicted probability moves to other classes"

    column = oof.std(axis=0).argmax()
    oof_values, test_values = oof[:, column], test[:, column]
    if oof_values.std() > MIN_PROBABILITY_STD and _is_near_constant(oof_values, test_values):
        return _describe_low_variance(oof_values, test_values)
    return None


def _describe_numeric_shift(oof_values: Array, test_values: Array) -> str | None:
    low, high = oof_values.min(), oof_values.max()
    if np.isclose(low, high, rtol=1e-9, atol=0):
        return None
    median = np.median(test_values)
    if max(low - median, median - high) > MAX_RANGE_MULTIPLE * (high - low):
        return f"their median is {median:.6g}, and the OOF range is {low:.6g} to {high:.6g}"
    if _is_near_constant(oof_values, test_values) and not _is_end_of_trend(oof_values, test_values):
        return _describe_low_variance(oof_values, test_values)
    return None


def _is_near_constant(oof_values: Array, test_values: Array) -> bool:
    if test_values.std() >= MIN_STD_RATIO * oof_values.std():
        return False
    # A small test table may lack the rare rows that make the OOF predictions vary.
    distances = np.abs(oof_values - test_values.mean())
    distant_fraction = np.mean(distances > oof_values.std())
    return _is_absence_significant(distant_fraction, len(test_values))


def _is_end_of_trend(oof_values: Array, test_values: Array) -> bool:
    """Whether `oof_values` follow a trend in row order, and `test_values` are at one end of it."""
    low, high = np.quantile(oof_values, TREND_QUANTILES)
    tolerance = MIN_STD_RATIO * oof_values.std()
    is_at_end = not low + tolerance < np.median(test_values) < high - tolerance
    mean_step = np.abs(np.diff(oof_values)).mean()
    return bool(is_at_end and mean_step < MAX_TREND_STEP_RATIO * oof_values.std())


def _is_absence_significant(oof_fraction: float, test_row_count: int) -> bool:
    """Whether zero occurrences in `test_row_count` rows are improbable at rate `oof_fraction`."""
    return bool((1 - oof_fraction) ** test_row_count < MAX_P_VALUE)


def _describe_low_variance(oof_values: Array, test_values: Array) -> str:
    return (
        f"they are nearly constant, with a standard deviation of {test_values.std():.3g} "
        f"against {oof_values.std():.3g}"
    )
