"""Standard errors and significance tests are compared with independent oracles."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

from foldstack.config import Settings
from foldstack.data.splits import create_splits
from foldstack.data.target import (
    RegressionTarget,
    create_classification_target,
    create_multi_target,
)
from foldstack.evaluation import scorer as scorer_module
from foldstack.evaluation.metrics import find_metric
from foldstack.evaluation.scorer import Scorer

ROW_COUNT = 400
SIMULATION_COUNT = 1000
GROUPS = np.arange(ROW_COUNT) // 10
BINARY_TARGET = create_classification_target("y", ("0", "1"))


def make_splits(split_type="plain", split_values=None):
    split_by = None if split_values is None else "key"
    settings = Settings(split=split_type, split_by=split_by, folds=5)
    values = None if split_values is None else pd.Series(split_values)
    return create_splits(settings, np.zeros(ROW_COUNT, int), split_values=values)


def make_scorer(metric_name, y, splits, sample_weight=None):
    metric = find_metric(metric_name)
    target = RegressionTarget("y") if metric.needs == "number" else BINARY_TARGET
    return Scorer(metric, target, y, sample_weight, splits)


def test_gain_of_a_mean_metric_equals_the_paired_t_interval():
    y, old_pred, new_pred = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    scorer = make_scorer("mae", y, make_splits())
    old, new = scorer.estimate_score(old_pred[:, None]), scorer.estimate_score(new_pred[:, None])
    assert old.standard_error == pytest.approx(stats.sem(abs(y - old_pred)))
    gain = scorer.estimate_gain(new, old)
    interval = stats.ttest_rel(abs(y - old_pred), abs(y - new_pred)).confidence_interval()
    assert (gain.value - gain.margin, gain.value + gain.margin) == pytest.approx(interval)


def test_standard_error_counts_each_group_once():
    generator = np.random.default_rng(0)
    y = generator.normal(size=ROW_COUNT) + 3 * generator.normal(size=ROW_COUNT)[GROUPS]
    scorer = make_scorer("mae", y, make_splits("group", GROUPS))
    expected = stats.sem(pd.Series(abs(y)).groupby(GROUPS).mean())
    assert scorer.estimate_score(np.zeros((ROW_COUNT, 1))).standard_error == pytest.approx(expected)


@pytest.mark.parametrize("max_jackknife_rows", [0, ROW_COUNT])
def test_jackknife_equals_the_formula_on_unequal_weighted_groups(max_jackknife_rows, monkeypatch):
    monkeypatch.setattr(scorer_module, "MAX_JACKKNIFE_ROWS", max_jackknife_rows)
    generator = np.random.default_rng(0)
    sample_weight = generator.uniform(0, 2, ROW_COUNT)
    y, y_pred = generator.integers(2, size=(2, ROW_COUNT))
    splits = make_splits("group", np.sqrt(np.arange(ROW_COUNT)).astype(int))
    # f1_micro equals accuracy here, but only accuracy has per-row terms.
    formula, jackknife = (
        make_scorer(name, y, splits, sample_weight).estimate_score(np.eye(2)[y_pred])
        for name in ("accuracy", "f1_micro")
    )
    assert jackknife.standard_error == pytest.approx(formula.standard_error)


@pytest.mark.parametrize(
    ("name", "oracle", "tolerance"),
    [
        ("roc_auc", metrics.roc_auc_score, 0.15),
        ("gini", lambda y_true, y_pred: 2 * metrics.roc_auc_score(y_true, y_pred) - 1, 0.15),
        ("log_loss", metrics.log_loss, 0.15),
        ("rmse", metrics.root_mean_squared_error, 0.15),
        # A standard error from 20 blocks has a relative error of about 1/6.
        ("f1", lambda y_true, y_pred: metrics.f1_score(y_true, y_pred > 0.5), 0.4),
        ("r2", metrics.r2_score, 0.4),
    ],
)
def test_standard_error_agrees_with_the_bootstrap(name, oracle, tolerance):
    generator = np.random.default_rng(1)
    probabilities = special.expit(generator.normal(-1, 2, ROW_COUNT))
    y = (generator.random(ROW_COUNT) < probabilities).astype(int)
    scorer = make_scorer(name, y, make_splits())
    estimate = scorer.estimate_score(scorer.target.from_user_shape(probabilities))
    resamples = generator.integers(ROW_COUNT, size=(200, ROW_COUNT))
    bootstrap_scores = [oracle(y[indices], probabilities[indices]) for indices in resamples]
    assert estimate.score == pytest.approx(oracle(y, probabilities))
    assert estimate.standard_error == pytest.approx(np.std(bootstrap_scores), rel=tolerance)


def generate_errors(generator, split_type):
    """Return prediction errors that are independent, correlated by group, or autocorrelated."""
    errors = generator.normal(size=ROW_COUNT)
    if split_type == "group":
        return 0.4 * errors + generator.normal(size=ROW_COUNT)[GROUPS]
    if split_type == "time":
        return np.convolve(generator.normal(size=ROW_COUNT + 7), np.full(8, 8**-0.5), "valid")
    return errors


def simulate_gains(metric_name, split_type, error_ratio):
    """Compare pairs of models; the old one's errors are `error_ratio` times the new one's."""
    split_values = {"plain": None, "group": GROUPS, "time": np.arange(ROW_COUNT)}[split_type]
    splits = make_splits(split_type, split_values)
    generator = np.random.default_rng(0)
    gains = []
    for _ in range(SIMULATION_COUNT):
        signal = generator.normal(size=ROW_COUNT)
        y = signal + generator.normal(size=ROW_COUNT)
        predictions = [
            signal + scale * generate_errors(generator, split_type) for scale in (error_ratio, 1)
        ]
        if metric_name != "rmse":
            y, predictions = (y > 0).astype(int), special.expit(predictions)
        scorer = make_scorer(metric_name, y, splits)
        old, new = (scorer.estimate_score(scorer.target.from_user_shape(p)) for p in predictions)
        gains.append(scorer.estimate_gain(new, old))
    return gains


@pytest.mark.parametrize(
    ("metric_name", "split_type", "error_ratio"),
    [("accuracy", "plain", 7.0), ("rmse", "group", 1.93), ("rmse", "time", 2.03)],
)
def test_significance_has_few_false_positives_and_high_power(metric_name, split_type, error_ratio):
    null_gains = simulate_gains(metric_name, split_type, error_ratio=1)
    assert np.mean([gain.is_significant for gain in null_gains]) <= 0.08
    gains = simulate_gains(metric_name, split_type, error_ratio)
    values = [gain.value for gain in gains]
    # The effect size is four standard deviations of the simulated gains.
    assert np.mean(values) / np.std(values) == pytest.approx(4, abs=0.2)
    assert np.mean([gain.is_significant and gain.value > 0 for gain in gains]) >= 0.9


def test_gain_over_the_same_predictions_is_not_significant():
    scorer = make_scorer("rmse", np.random.default_rng(0).normal(size=ROW_COUNT), make_splits())
    estimate = scorer.estimate_score(np.zeros((ROW_COUNT, 1)))
    assert not scorer.estimate_gain(estimate, estimate).is_significant


def test_fold_scores_cover_each_validation_fold():
    y, y_pred = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    splits = make_splits()
    expected = [abs(y - y_pred)[indices].mean() for _, indices in splits.split()]
    assert make_scorer("mae", y, splits).compute_fold_scores(y_pred[:, None]) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("roc_auc", metrics.roc_auc_score),
        ("f1", lambda y_true, y_pred: metrics.f1_score(y_true, y_pred > 0.5, average="macro")),
    ],
)
def test_multilabel_score_is_the_mean_over_targets(name, oracle):
    generator = np.random.default_rng(0)
    probabilities = generator.random((ROW_COUNT, 3))
    y = (generator.random((ROW_COUNT, 3)) < probabilities).astype(int)
    target = create_multi_target([BINARY_TARGET] * 3)
    scorer = Scorer(find_metric(name), target, y, None, make_splits())
    estimate = scorer.estimate_score(probabilities)
    assert estimate.score == pytest.approx(oracle(y, probabilities))
    assert estimate.sample_scores.mean() == pytest.approx(estimate.score)
    assert estimate.standard_error > 0
