"""Threshold tuning, against a grid search."""

import json

import numpy as np
from ensemble.builders import make_case, predict_final
from scipy.special import expit
from sklearn.metrics import f1_score

from foldstack.ensemble.thresholds import apply_decision, fit_decision

MAX_F1_REGRET = 0.015


def make_calibrated_predictions(shape, mean_logit=-2.5):
    generator = np.random.default_rng(0)
    probabilities = expit(generator.normal(mean_logit, 1.3, shape))
    return (generator.random(shape) < probabilities).astype(int), probabilities


def compute_best_f1(y, probabilities):
    return max(f1_score(y, probabilities > threshold) for threshold in np.linspace(0.05, 0.6, 30))


def test_threshold_is_near_the_optimum_for_f1():
    y, probabilities = make_calibrated_predictions(3000)
    case = make_case(y, "f1")
    decision = case.make_stacker([probabilities]).evaluate("stack").decision
    target = case.scorer.target
    y_pred = apply_decision(target, decision, target.from_user_shape(probabilities)).argmax(axis=1)
    assert f1_score(y, y_pred) > compute_best_f1(y, probabilities) - MAX_F1_REGRET


def test_threshold_is_dropped_for_accuracy_of_calibrated_predictions():
    y, probabilities = make_calibrated_predictions(3000)
    assert make_case(y, "accuracy").make_stacker([probabilities]).evaluate("stack").decision == {}


def test_threshold_is_tuned_for_each_target():
    y, probabilities = make_calibrated_predictions((3000, 2), mean_logit=[-2.5, 0])
    case = make_case(y, "f1", folds=3)
    stacker = case.make_stacker([probabilities])
    evaluation = stacker.evaluate("mean")
    stack = stacker.fit(evaluation.spec, json.loads(json.dumps(evaluation.decision)))
    y_pred = predict_final(stack, [probabilities]) > 0.5
    for index in range(2):
        best_f1 = compute_best_f1(y[:, index], probabilities[:, index])
        assert f1_score(y[:, index], y_pred[:, index]) > best_f1 - MAX_F1_REGRET


def test_cut_points_correct_shrinkage_towards_the_middle_class():
    y = np.resize([0, 1, 2], 600)
    scorer = make_case(y, "quadratic_kappa").scorer
    probabilities = np.array([[0.3, 0.6, 0.1], [0.2, 0.6, 0.2], [0.1, 0.6, 0.3]])[y]
    probabilities += np.random.default_rng(0).uniform(0, 0.02, probabilities.shape)
    decision = fit_decision(scorer, probabilities, np.arange(600))
    y_pred = apply_decision(scorer.target, decision, probabilities).argmax(axis=1)
    assert np.mean(y_pred == y) > 0.98
