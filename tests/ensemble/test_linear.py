"""The linear meta-learner and greedy selection, against SciPy and scikit-learn."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from foldstack.data.target import RegressionTarget, create_classification_target
from foldstack.ensemble.greedy import MAX_MEMBER_COUNT, compute_greedy_weights
from foldstack.ensemble.linear import LinearMetaLearner

BINARY_TARGET = create_classification_target("y", ("0", "1"))
REGRESSION_TARGET = RegressionTarget("y")


def test_linear_meta_learner_without_penalty_equals_logistic_regression():
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(3, 4000))
    y = (generator.random(4000) < expit([0.9, 0.5, 0.3] @ logits + 0.4)).astype(int)
    learner = LinearMetaLearner(BINARY_TARGET, np.ones(3) / 3, 0).fit(logits[..., None], y, None)
    oracle = LogisticRegression().fit(logits.T, y)
    np.testing.assert_allclose(learner.weights, oracle.coef_[0], atol=0.01)
    expected = oracle.predict_proba(logits.T)
    np.testing.assert_allclose(learner.predict(logits[..., None]), expected, atol=0.01)


def test_linear_meta_learner_interpolates_between_nnls_and_the_prior():
    inputs = np.random.default_rng(0).normal(size=(3, 2000))
    y = [1.0, 0.5, -0.5] @ inputs
    prior = np.array([0.2, 0.3, 0.5])

    def fit_weights(strength):
        learner = LinearMetaLearner(REGRESSION_TARGET, prior, strength)
        return learner.fit(inputs[..., None], y, None).weights

    np.testing.assert_allclose(fit_weights(0), nnls(inputs.T, y)[0], atol=0.01)
    regularized_weights = fit_weights(1e9)
    np.testing.assert_allclose(regularized_weights / regularized_weights.sum(), prior, atol=0.01)


def test_linear_meta_learner_accepts_an_exact_member_under_absolute_loss():
    y = np.array([-1e6, 0, 1e6, 0])
    scores = y[None, :, None]
    target = RegressionTarget("y", is_absolute=True)
    learner = LinearMetaLearner(target, np.ones(1), 300).fit(scores, y, None)
    np.testing.assert_array_equal(learner.predict(scores)[:, 0], y)


def test_greedy_weights_are_proportional_to_precision():
    residuals = np.random.default_rng(0).normal(size=(3, 5000)) * [[1], [2], [50]]
    weights = compute_greedy_weights(REGRESSION_TARGET, residuals, None)
    np.testing.assert_allclose(weights, [0.8, 0.2, 0], atol=0.05)


def test_greedy_weights_respect_the_member_limit():
    residuals = np.random.default_rng(0).normal(size=(40, 5000))
    weights = compute_greedy_weights(REGRESSION_TARGET, residuals, None)
    assert np.count_nonzero(weights) == MAX_MEMBER_COUNT


def test_greedy_weights_ignore_rows_of_zero_weight():
    residuals = np.array([[0.0, 9.0], [1.0, 0.0]])
    weights = compute_greedy_weights(REGRESSION_TARGET, residuals, np.array([1, 0]))
    assert weights.tolist() == [1, 0]
