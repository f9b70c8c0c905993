"""The built-in `kernel` model: kernel ridge regression that learns its distance metric.

After each fit, the metric is scaled along the directions in which the fitted function changes
most. Radhakrishnan, Beaglehole, Pandit and Belkin call this a recursive feature machine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.estimator import Estimator, subsample_rows
from foldstack.models.model import Model, Resources

if TYPE_CHECKING:
    from optuna import Trial

MAX_ROW_COUNT = 5000
# On a larger table, the subsample is too small a fraction to improve the ensemble.
MAX_DEFAULT_ROW_COUNT = 20 * MAX_ROW_COUNT
METRIC_LEARNING_ROW_COUNT = 1500
METRIC_LEARNING_OUTPUT_COUNT = 10
PREDICTION_BATCH_SIZE = 1024
# Distances below this threshold are rounding error between identical rows.
MIN_DISTANCE = 2e-3
KERNEL_DIAGONAL = 1.002
CALIBRATION_L2_PENALTY = 0.1


class KernelEstimator(Estimator):
    """Laplace kernel ridge regression, calibrated by logistic regression for classes."""

    supports_multi_target = True

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        X, y, sample_weight = subsample_rows(X, y, sample_weight, MAX_ROW_COUNT, context)
        self.target_ = target = context.target
        self.center_ = X.mean(axis=0)
        X = X - self.center_
        outputs = target.drop_redundant_column(target.encode_as_predictions(y))
        self.output_mean_ = outputs.mean(axis=0)
        self.output_scale_ = outputs.std() or 1
        outputs = ((outputs - self.output_mean_) / self.output_scale_).astype(np.float32)
        weight = np.ones(len(X)) if sample_weight is None else np.maximum(sample_weight, 1e-6)
        noise = (self.params["ridge"] / weight).astype(np.float32)

        self.projection_ = self._learn_projection(X, outputs, noise, context.seed)
        self.anchors_ = _project_rows(X, self.projection_)
        kernel = _apply_laplace_kernel(_compute_distances(self.anchors_, self.anchors_))
        cholesky_factor, self.coefficients_ = _solve_ridge(kernel, outputs, noise)
        self.calibrators_ = []
        if target.is_classification:
            scores = _predict_leave_one_out(cholesky_factor, self.coefficients_, outputs)
            self.calibrators_ = [
                _fit_calibrator(scores, labels, sample_weight) for labels in target.split_labels(y)
            ]
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        batch_scores = []
        for start in range(0, len(X), PREDICTION_BATCH_SIZE):
            batch = X[start : start + PREDICTION_BATCH_SIZE] - self.center_
            distances = _compute_distances(_project_rows(batch, self.projection_), self.anchors_)
            batch_scores.append(_apply_laplace_kernel(distances) @ self.coefficients_)
        scores = np.concatenate(batch_scores)
        if self.calibrators_:
            probabilities = [calibrator.predict_proba(scores) for calibrator in self.calibrators_]
            return self.target_.join_predictions(probabilities)
        return scores * self.output_scale_ + self.output_mean_

    def _learn_projection(self, X: Array, outputs: Array, noise: Array, seed: int) -> Array:
        """Return column scales of shape (column_count,), or a square matrix if `rotate` is set."""
        bandwidth = self.params["bandwidth"]
        projection = _normalize_projection(np.ones(X.shape[1], np.float32), X, bandwidth)
        indices = np.random.default_rng(seed).permutation(len(X))[:METRIC_LEARNING_ROW_COUNT]
        for _ in range(self.params["steps"]):
            outer_product = _compute_gradient_outer_product(
                X[indices], projection, outputs[indices], noise[indices]
            )
            root = _compute_matrix_root(outer_product, self.params["rotate"])
            projection = _normalize_projection(root, X, bandwidth)
        return projection


def _fit_calibrator(scores: Array, labels: Array, sample_weight: Array | None) -> Any:
    from sklearn.linear_model import LogisticRegression

    if (labels == labels[0]).all():
        # One of several targets can lack a class. A row of weight 0 keeps both output columns.
        weights = np.ones(len(labels)) if sample_weight is None else sample_weight
        scores = np.vstack([scores, scores[:1]])
        labels = np.append(labels, 1 - labels[0])
        sample_weight = np.append(weights, 0)
    return LogisticRegression(alpha=CALIBRATION_L2_PENALTY).fit(scores, labels, sample_weight)


def _project_rows(X: Array, projection: Array) -> Array:
    return X * projection if projection.ndim == 1 else X @ projection


def _normalize_projection(projection: Array, X: Array, bandwidth: float) -> Array:
    """Scale `projection` so that the typical distance between two rows is 1 / `bandwidth`."""
    typical_distance = np.sqrt(2 * _project_rows(X, projection).var(axis=0).sum())
    return (projection / (bandwidth * typical_distance or 1)).astype(np.float32)


def _compute_matrix_root(matrix: Array, is_full: bool) -> Array:
    if not is_full:
        return np.sqrt(np.diag(matrix))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix + 0.1 * np.diag(np.diag(matrix)))
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def _compute_distances(first_rows: Array, second_rows: Array) -> Array:
    """Return Euclidean distances. scikit-learn's function is slower, as it upcasts to float64."""
    squares = first_rows @ (-2 * second_rows.T)
    squares += np.square(first_rows).sum(axis=1)[:, None]
    squares += np.square(second_rows).sum(axis=1)
    np.maximum(squares, 0, out=squares)
    return np.sqrt(squares, out=squares)


def _apply_laplace_kernel(distances: Array) -> Array:
    """Overwrite `distances` with the kernel values."""
    np.negative(distances, out=distances)
    return np.exp(distances, out=distances)


def _solve_ridge(kernel: Array, outputs: Array, noise: Array) -> tuple[Array, Array]:
    """Return the Cholesky factor, which overwrites `kernel`, and the dual coefficients."""
    from scipy.linalg import cho_factor, cho_solve

    np.fill_diagonal(kernel, KERNEL_DIAGONAL + noise)
    factorization = cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return factorization[0], cho_solve(factorization, outputs, check_finite=False)


def _predict_leave_one_out(cholesky_factor: Array, coefficients: Array, outputs: Array) -> Array:
    """Return each row's prediction from the other rows, which has a closed form."""
    from scipy.linalg.lapack import strtri

    inverse_factor = np.tril(strtri(cholesky_factor, lower=True, overwrite_c=True)[0])
    inverse_diagonal = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
    return outputs - coefficients / inverse_diagonal[:, None]


def _compute_gradient_outer_product(
    X: Array, projection: Array, outputs: Array, noise: Array
) -> Array:
    """Fit on `X`, and sum the outer products of the fitted function's gradients."""
    points = _project_rows(X, projection)
    distances = _compute_distances(points, points)
    kernel = _apply_laplace_kernel(distances.copy())
    slopes = np.where(distances > MIN_DISTANCE, kernel / np.maximum(distances, MIN_DISTANCE), 0)
    _, coefficients = _solve_ridge(kernel, outputs, noise)
    outer_product = np.zeros((X.shape[1], X.shape[1]))
    for column in coefficients.T[:METRIC_LEARNING_OUTPUT_COUNT]:
        gradients = slopes @ (column[:, None] * points) - (slopes @ column)[:, None] * points
        gradients = _project_rows(gradients, projection.T)
        outer_product += gradients.T @ gradients
    return outer_product


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    row_count = min(statistics.row_count, MAX_ROW_COUNT)
    kernel_entry_count = row_count * (2 * row_count + statistics.prediction_row_count)
    kernel_seconds = kernel_entry_count * (statistics.one_hot_width + 150) * 4e-11
    return 0.03 + row_count**3 * 1.2e-11 + kernel_seconds


def _is_applicable(statistics: DatasetStatistics) -> bool:
    return statistics.row_count <= MAX_DEFAULT_ROW_COUNT


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {"bandwidth": 3.0, "ridge": 0.05, "steps": 2, "rotate": False}
    return [default, default | {"rotate": True, "steps": 1}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "bandwidth": trial.suggest_float("bandwidth", 0.7, 10, log=True),
        "ridge": trial.suggest_float("ridge", 0.0003, 1, log=True),
        "steps": trial.suggest_int("steps", 0, 3),
        "rotate": trial.suggest_categorical("rotate", [False, True]),
    }


KERNEL_MODEL = Model(
    "kernel",
    KernelEstimator(),
    space=_suggest_params,
    encoding="smooth",
    trials=12,
    initial_params=_get_initial_params,
    resources=Resources(
        _estimate_fit_seconds,
        budget_fraction=0.12,
        max_timed_trials=16,
        is_primary=True,
        is_applicable=_is_applicable,
    ),
)
