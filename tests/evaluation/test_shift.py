"""Only test predictions that are far from the OOF distribution are reported."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from foldstack.evaluation.shift import describe_prediction_shift

OOF_ROW_COUNT = 2000


def sample_normal(row_count, mean=0.0, std=1.0, seed=1):
    return np.random.default_rng(seed).normal(mean, std, (row_count, 1))


def to_probabilities(logits):
    return np.hstack([expit(-logits), expit(logits)])


def make_trend(start, stop, row_count, seed):
    return np.linspace(start, stop, row_count)[:, None] + sample_normal(row_count, seed=seed)


NORMAL_OOF = sample_normal(OOF_ROW_COUNT, seed=0)
TREND_OOF = make_trend(0, 100, OOF_ROW_COUNT, seed=0)
RARE_LEAK_OOF = np.where(np.arange(OOF_ROW_COUNT) % 50, -8.0, 8.0)[:, None]


@pytest.mark.parametrize(
    ("oof_logits", "test_logits", "is_shifted"),
    [
        pytest.param(2 * NORMAL_OOF, sample_normal(500, 0, 2), False, id="same"),
        pytest.param(2 * NORMAL_OOF, sample_normal(500, 1.5, 2), False, id="drift"),
        pytest.param(2 * NORMAL_OOF, sample_normal(500, 0, 0.6), False, id="fold-average"),
        pytest.param(2 * NORMAL_OOF, sample_normal(12, -4, 0.1), False, id="small-test"),
        pytest.param(NORMAL_OOF - 3, sample_normal(500, -3, 0.5), False, id="imbalanced"),
        pytest.param(NORMAL_OOF / 50, sample_normal(500, 0.01, 1e-4), False, id="no-signal"),
        pytest.param(RARE_LEAK_OOF, np.full((100, 1), -8.0), False, id="rare-class-small-test"),
        pytest.param(RARE_LEAK_OOF, np.full((5000, 1), -8.0), True, id="rare-class-leak"),
        pytest.param(2 * NORMAL_OOF, sample_normal(500, -3, 1), True, id="single-label"),
        pytest.param(2 * NORMAL_OOF, sample_normal(500, 0, 0.01), True, id="near-constant"),
        pytest.param(NORMAL_OOF - 3, sample_normal(500, 2, 2), True, id="reversed-classes"),
    ],
)
def test_binary_shift(oof_logits, test_logits, is_shifted):
    oof, test = to_probabilities(oof_logits), to_probabilities(test_logits)
    assert (describe_prediction_shift(oof, test, True) is not None) == is_shifted


@pytest.mark.parametrize(
    ("oof", "test", "is_shifted"),
    [
        pytest.param(NORMAL_OOF, sample_normal(500), False, id="same"),
        pytest.param(NORMAL_OOF, sample_normal(500, 2), False, id="drift"),
        pytest.param(NORMAL_OOF, sample_normal(500, 0, 0.3), False, id="fold-average"),
        pytest.param(NORMAL_OOF, np.zeros((12, 1)), False, id="small-test"),
        pytest.param(TREND_OOF, make_trend(100, 200, 500, 1), False, id="extrapolated-trend"),
        pytest.param(TREND_OOF, sample_normal(500, 99), False, id="clipped-trend"),
        pytest.param(np.ones((50, 1)), np.full((50, 1), 1.1), False, id="constant-model"),
        pytest.param(TREND_OOF, sample_normal(500, 50), True, id="constant-inside-trend"),
        pytest.param(NORMAL_OOF, sample_normal(500, 0, 0.01), True, id="near-constant"),
        pytest.param(NORMAL_OOF, sample_normal(500, -3, 0.01), True, id="constant-at-minimum"),
        pytest.param(NORMAL_OOF, sample_normal(500, 100), True, id="other-scale"),
    ],
)
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-6)])
def test_regression_shift(oof, test, is_shifted, offset, scale):
    message = describe_prediction_shift(oof * scale + offset, test * scale + offset, False)
    assert (message is not None) == is_shifted


def test_multiclass_shift_ignores_rows_that_were_never_validated():
    generator = np.random.default_rng(0)
    oof, test = softmax(generator.normal(0, 2, (2, 500, 4)), axis=2)
    oof[:100] = np.nan
    assert describe_prediction_shift(oof, test, True) is None
    single_label = softmax(np.log(test) + np.array([20, 0, 0, 0]), axis=1)
    assert "100% of the test rows" in describe_prediction_shift(oof, single_label, True)
