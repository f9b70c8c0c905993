"""The built-in meta-learner: a linear model on the link scale, with non-negative weights."""

from typing import Self

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target

MAX_NEWTON_STEPS = 12
MAX_STEP_HALVINGS = 6
MAX_NNLS_ITERATIONS = 1000
MAX_LOSS_RATIO = 1.01
RELATIVE_TOLERANCE = 2e-4
# The penalty of one unit of strength, relative to the mean curvature that one row contributes.
PENALTY_SCALE = 0.1
# The penalty floor and the jitter keep the Hessian positive definite for collinear members.
MIN_PENALTY_SCALE = 1e-300
RELATIVE_JITTER = 1e-12
# The intercept is the difference of two non-negative coefficients.
INTERCEPT_COLUMN_COUNT = 2


class LinearMetaLearner:
    """Non-negative linear or logistic regression for one target, regularized towards a prior.

    The sum of the weights is almost unpenalized: it only scales the scores, which few rows
    suffice to estimate. The inputs are centered and the penalty is relative to the curvature of
    the loss, so the weights do not depend on the target's offset or scale.

    Args:
        target: A single target.
        prior_weights: Shape (member_count,).
        strength: The regularization strength, as a count of pseudo-observations.
    """

    def __init__(self, target: Target, prior_weights: Array, strength: float):
        self.target = target
        self.prior_weights = prior_weights
        self.strength = strength

    @property
    def weights(self) -> Array:
        """The fitted weight of each member."""
        return self.coefficients_[:-INTERCEPT_COLUMN_COUNT]

    def fit(self, scores: Array, y: Array, sample_weight: Array | None) -> Self:
        """Minimize the target's loss with Newton's method.

        Args:
            scores: Link-scale predictions of shape (member_count, row_count, score_count).
            y: Class codes or transformed numbers, of shape (row_count,).
            sample_weight: Shape (row_count,), or None for equal weights.
        """
        if sample_weight is None:
            sample_weight = np.ones(len(y))
        encoded_y = self.target.encode_as_predictions(y)
        mean_prediction = np.average(encoded_y, axis=0, weights=sample_weight)
        self.baseline_scores_ = self.target.apply_link(mean_prediction[None]).astype(float)
        if self.baseline_scores_.shape[1] > 1:
            # A multiclass intercept is a multiple of the log class frequencies.
            self.intercept_scores_ = self.baseline_scores_
        else:
            score_deviation = (scores - self.baseline_scores_).std()
            self.intercept_scores_ = np.full((1, 1), score_deviation or 1)
        self.coefficients_ = self._minimize_loss(self._build_design(scores), y, sample_weight)
        return self

    def predict(self, scores: Array) -> Array:
        """Return predictions of shape (row_count, output_count) for `scores` shaped as in `fit`."""
        return self._predict_design(self._build_design(scores), self.coefficients_)

    def _build_design(self, scores: Array) -> Array:
        intercepts = np.array([self.intercept_scores_, -self.intercept_scores_])
        intercept_columns = np.broadcast_to(intercepts, (len(intercepts), *scores.shape[1:]))
        return np.concatenate([scores - self.baseline_scores_, intercept_columns])

    def _predict_design(self, design: Array, coefficients: Array) -> Array:
        scores = np.tensordot(coefficients, design, 1) + self.baseline_scores_
        return self.target.apply_inverse_link(scores)

    def _minimize_loss(self, design: Array, y: Array, sample_weight: Array) -> Array:
        target = self.target
        prior = np.concatenate([self.prior_weights, np.zeros(INTERCEPT_COLUMN_COUNT)])
        coefficients = prior
        y_pred = self._predict_design(design, coefficients)
        loss = target.compute_loss(y_pred, y, sample_weight)
        if loss == 0:  # The reweighted Hessian of an absolute loss overflows at zero residuals.
            return coefficients

        gradient, hessian = target.compute_gradient_and_hessian(design, y_pred, y, sample_weight)
        l2_penalty = self._build_l2_penalty(hessian, sample_weight.sum())
        for _ in range(MAX_NEWTON_STEPS):
            right_hand_side = hessian @ coefficients - gradient + l2_penalty @ prior
            step = _solve_nonnegative(hessian + l2_penalty, right_hand_side) - coefficients
            # A Newton step can overshoot where a member's probabilities are near 0 or 1.
            for _ in range(MAX_STEP_HALVINGS):
                y_pred = self._predict_design(design, coefficients + step)
                new_loss = target.compute_loss(y_pred, y, sample_weight)
                if new_loss <= loss * MAX_LOSS_RATIO:
                    break
                step /= 2
            coefficients = coefficients + step
            if new_loss == 0 or abs(loss - new_loss) <= RELATIVE_TOLERANCE * abs(new_loss):
                break
            loss = new_loss
            gradient, hessian = target.compute_gradient_and_hessian(
                design, y_pred, y, sample_weight
            )
        return coefficients

    def _build_l2_penalty(self, hessian: Array, total_weight: float) -> Array:
        member_count = len(self.prior_weights)
        # Maps weights to their difference from the prior scaled to the same sum.
        deviation = np.eye(member_count) - np.outer(self.prior_weights, np.ones(member_count))
        penalty = np.eye(member_count + INTERCEPT_COLUMN_COUNT)
        penalty[:member_count, :member_count] += self.strength * deviation.T @ deviation
        penalty[member_count:, member_count:] *= 1 + self.strength
        row_curvature = np.diag(hessian)[:member_count].mean() / total_weight
        return penalty * (row_curvature * PENALTY_SCALE + MIN_PENALTY_SCALE)


def _solve_nonnegative(matrix: Array, right_hand_side: Array) -> Array:
    """Minimize `x @ matrix @ x / 2 - right_hand_side @ x` subject to `x >= 0`."""
    from scipy.optimize import nnls

    jitter = np.eye(len(matrix)) * (np.trace(matrix) * RELATIVE_JITTER)
    lower_factor = np.linalg.cholesky(matrix + jitter)
    observations = np.linalg.solve(lower_factor, right_hand_side)
    return nnls(lower_factor.T, observations, maxiter=MAX_NNLS_ITERATIONS)[0]
