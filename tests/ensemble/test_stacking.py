"""Ensemble selection and its nested-CV estimate, on synthetic predictions."""

import pickle
from functools import partial

import numpy as np
import pytest
from ensemble.builders import make_binary_labels, make_case, make_probabilities, predict_final
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from foldstack import FoldstackError
from foldstack.ensemble.meta_folds import build_meta_splits
from foldstack.ensemble.meta_learners import CustomMetaLearner
from foldstack.ensemble.selection import EnsembleSelector
from foldstack.ensemble.spec import METHODS, EnsembleSpec
from foldstack.ensemble.stacking import count_changed_rows


class ColumnRegressor:
    """Adapts a scikit-learn regressor to the `fit_estimator` interface."""

    def __init__(self, estimator_type, params, features, y, sample_weight):
        self.estimator = estimator_type(**params).fit(features, y, sample_weight)

    def predict(self, features):
        return self.estimator.predict(features)[:, None]


def make_regression(row_count, candidate_count=3):
    generator = np.random.default_rng(0)
    y = generator.normal(size=row_count)
    return y, y + generator.normal(size=(candidate_count, row_count))


def test_selection_among_noise_has_no_optimistic_bias():
    case = make_case(make_binary_labels(300), "roc_auc")
    scores = []
    for seed in range(4):
        candidates = np.random.default_rng(seed).uniform(0.3, 0.7, (60, 300))
        evaluation = case.make_stacker(candidates).evaluate("auto")
        scores.append(evaluation.stage_scores["meta-learner"].score)
    assert np.mean(scores) < 0.54  # On the rows that selected the members it is about 0.7.


def test_auto_selects_the_stack_when_methods_tie():
    y = make_binary_labels(5000)
    evaluation = make_case(y, "roc_auc").make_stacker(make_probabilities(y, 1)).evaluate("auto")
    assert evaluation.spec.method == "stack"
    assert set(evaluation.fold_methods) == {"stack"}
    assert evaluation.stage_scores["meta-learner"].score == evaluation.method_scores["stack"].score


@pytest.mark.parametrize("method", METHODS)
def test_forced_method_has_the_score_of_its_stage(method):
    y, candidates = make_regression(60)
    evaluation = make_case(y, "rmse", folds=3).make_stacker(candidates).evaluate(method)
    expected = np.sqrt(np.mean((evaluation.oof_predictions[:, 0] - y) ** 2))
    assert evaluation.spec.method == method
    assert evaluation.stage_scores["meta-learner"].score == evaluation.method_scores[method].score
    assert evaluation.method_scores[method].score == pytest.approx(expected)


def test_selection_and_fitting_ignore_validation_labels():
    y = make_binary_labels(300)
    case = make_case(y, "f1")
    predictions = case.expand_predictions(make_probabilities(y, 5))
    split = build_meta_splits(case.splits, np.arange(300))[0]
    flipped_y = y.copy()
    flipped_y[split.validation_indices] ^= 1

    def fit_on_training_rows(labels):
        selector = EnsembleSelector(
            case.scorer.target, labels, None, case.splits, predictions, list("abcde"), None, 0
        )
        specs = selector.select_specs(split.train_indices)
        return specs, selector.fit_combiner(specs["stack"], split.train_indices).weights.tolist()

    assert fit_on_training_rows(flipped_y) == fit_on_training_rows(y)


def test_auto_never_overrides_a_custom_meta_learner():
    y, candidates = make_regression(600)
    learner = CustomMetaLearner("constant", partial(ColumnRegressor, DummyRegressor))
    stacker = make_case(y, "rmse").make_stacker(candidates, meta_learner=learner)
    evaluation = stacker.evaluate("auto")
    scores = evaluation.method_scores
    assert scores["mean"].score < 0.7 * scores["stack"].score
    assert evaluation.spec.method == "stack"
    assert evaluation.stage_scores["meta-learner"].score == scores["stack"].score


def test_custom_meta_learner_is_tuned_and_requires_every_member():
    def suggest_alpha(trial):
        return {"alpha": trial.suggest_categorical("alpha", [1, 1e9])}

    y, candidates = make_regression(200)
    learner = CustomMetaLearner("ridge", partial(ColumnRegressor, Ridge), suggest_alpha)
    case = make_case(y, "rmse", folds=3)
    stacker = case.make_stacker(candidates, meta_learner=learner)
    spec = stacker.evaluate("stack").spec
    stack = stacker.fit(spec, {})
    assert spec.params == {"alpha": 1}
    assert stack.weights is None
    assert stack.required_members == [0, 1, 2]
    expected = Ridge(1).fit(candidates.T, y).predict(candidates.T)
    actual = predict_final(stack, case.expand_predictions(candidates))
    np.testing.assert_allclose(actual[:, 0], expected)


def test_custom_meta_learner_rejects_an_unknown_encoding():
    with pytest.raises(FoldstackError, match="Did you mean 'logits'"):
        CustomMetaLearner("ridge", Ridge, encoding="logit")


@pytest.mark.parametrize("metric_name", ["rmse", "mae"])
@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e-5)])
def test_regression_is_invariant_to_offset_and_scale(metric_name, offset, scale):
    y, candidates = make_regression(200)

    def evaluate_rescaled(offset, scale):
        case = make_case(y * scale + offset, metric_name, folds=3)
        return case.make_stacker(candidates * scale + offset).evaluate("auto")

    expected = evaluate_rescaled(0, 1)
    actual = evaluate_rescaled(offset, scale)
    assert actual.fold_methods == expected.fold_methods
    for method in METHODS:
        expected_score = expected.method_scores[method].score
        assert actual.method_scores[method].score / scale == pytest.approx(expected_score, rel=1e-5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-9)])
def test_changed_row_count_is_invariant_to_offset_and_scale(offset, scale):
    y, _ = make_regression(20)
    before = y[:, None] * scale + offset
    after = before.copy()
    after[:3] += 0.1 * scale
    assert count_changed_rows(make_case(y, "rmse").scorer, before, after) == 3


@pytest.mark.parametrize("metric_name", ["roc_auc", "f1", "mae"])
@pytest.mark.parametrize(
    "settings", [{}, {"split": "holdout"}, {"split": "time", "split_by": "day", "folds": 2}]
)
def test_ten_rows_produce_finite_predictions(metric_name, settings):
    y = np.resize([0, 1], 10)
    case = make_case(y, metric_name, **settings)
    candidates = make_probabilities(y, 2)
    stacker = case.make_stacker(
        candidates, postprocess=lambda _, new: new.models["a"], named_candidates={"a": 0}
    )
    evaluation = stacker.evaluate("auto")
    stack = stacker.fit(evaluation.spec, evaluation.decision)
    assert np.isfinite(evaluation.oof_predictions[case.splits.scored_indices]).all()
    assert np.isfinite(predict_final(stack, case.expand_predictions(candidates))).all()
    assert stack.accessed_names == {"a"}


@pytest.mark.parametrize("metric_name", ["log_loss", "rmse"])
def test_multiple_targets_have_separate_weights(metric_name):
    y = make_binary_labels((1500, 2))
    candidates = make_probabilities(y, 2)
    noise = make_probabilities(make_binary_labels((1500, 2), seed=1), 1, seed=1)[0]
    candidates[0, :, 1] = noise[:, 1]
    candidates[1, :, 0] = noise[:, 0]
    stacker = make_case(y, metric_name, folds=3).make_stacker(candidates)
    evaluation = stacker.evaluate("auto")
    first, second = stacker.fit(evaluation.spec, {}).combiner.learners
    assert first.weights[0] > 5 * first.weights[1]
    assert second.weights[1] > 5 * second.weights[0]
    assert evaluation.oof_predictions.shape == y.shape
    assert all(np.isfinite(estimate.score) for estimate in evaluation.method_scores.values())


@pytest.mark.parametrize("method", METHODS)
def test_fitted_stack_is_picklable_and_row_wise(method):
    y = make_binary_labels(100)
    case = make_case(y, "log_loss")
    candidates = make_probabilities(y, 2)
    stack = case.make_stacker(candidates).fit(EnsembleSpec(method, [0, 1], [0.5, 0.5]), {})
    members = case.expand_predictions(candidates)
    restored = pickle.loads(pickle.dumps(stack))
    expected = stack.combine(members)
    for row_count in (0, 1, 100):
        actual = restored.combine([member[:row_count] for member in members])
        np.testing.assert_allclose(actual, expected[:row_count])


def test_members_of_zero_weight_are_not_required():
    y, candidates = make_regression(2000, candidate_count=2)
    candidates[0] = -y
    case = make_case(y, "rmse")
    stack = case.make_stacker(candidates).fit(EnsembleSpec("stack", [0, 1], [0, 1]), {})
    members = case.expand_predictions(candidates)
    assert stack.required_members == [1]
    expected = stack.combiner.predict(np.array(members))
    np.testing.assert_array_equal(stack.combine([None, members[1]]), expected)
    with pytest.raises(ValueError, match=r"member_predictions\[1\] is required"):
        stack.combine([members[0], None])


def test_time_ordered_ensemble_does_not_fit_the_level_error_of_past_periods():
    generator = np.random.default_rng(0)
    y = generator.normal(size=600)
    case = make_case(y, "rmse", split="time", split_by="day", folds=3)
    level_errors = np.where(case.splits.fold_indices == 0, 2.0, 0.0)
    candidate = y + level_errors + generator.normal(0, 0.1, len(y))
    evaluation = case.make_stacker([candidate]).evaluate("auto")
    assert evaluation.spec.method == "greedy"
    assert evaluation.stage_scores["meta-learner"].score < 0.12
