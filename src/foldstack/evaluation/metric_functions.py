"""Score functions of the built-in metrics. Classes are integer codes.

A `compute_*_terms` function returns each row's contribution to the score, up to an additive
constant, with shape (row_count,). Standard errors are computed from these terms.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import rank_classes

TermFunction = Callable[[Array, Array, Array], Array]


def call_sklearn_metric(function_name: str, *args: Any, **options: Any) -> float:
    """Call a function of `sklearn.metrics`, which is slow to import, by name."""
    from sklearn import metrics

    return float(getattr(metrics, function_name)(*args, **options))


def average_terms(
    compute_terms: TermFunction, y_true: Array, y_pred: Array, sample_weight: Array | None = None
) -> float:
    """Return the weighted mean of `compute_terms`."""
    terms = compute_terms(y_true, y_pred, _fill_weights(sample_weight, len(y_true)))
    return float(np.average(terms, weights=sample_weight))


def compute_accuracy_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return 1 for each correct label and 0 for the others."""
    return 1.0 * (y_true == y_pred)


def compute_quadratic_kappa(y_true: Array, y_pred: Array, **options: Any) -> float:
    """Return Cohen's kappa with quadratic weights."""
    # Listing every code preserves the distances when a class is absent from these rows.
    codes = np.arange(max(y_true.max(), y_pred.max()) + 1)
    return call_sklearn_metric(
        "cohen_kappa_score", y_true, y_pred, labels=codes, weights="quadratic", **options
    )


def compute_log_loss(y_true: Array, probabilities: Array, **options: Any) -> float:
    """Return the cross-entropy."""
    codes = range(2 if probabilities.ndim == 1 else probabilities.shape[1])
    return call_sklearn_metric("log_loss", y_true, probabilities, labels=codes, **options)


def compute_log_loss_terms(y_true: Array, probabilities: Array, sample_weight: Array) -> Array:
    """Return the negative log-probability of each true class."""
    true_class_probabilities = _expand_binary(probabilities)[np.arange(len(y_true)), y_true]
    return -np.log(np.maximum(true_class_probabilities, np.finfo(float).eps))


def compute_brier_terms(y_true: Array, probabilities: Array, sample_weight: Array) -> Array:
    """Return the squared error of the positive class's probability, or the sum over classes."""
    if probabilities.ndim == 1:
        return np.square(probabilities - y_true)
    return np.square(probabilities - np.eye(probabilities.shape[1])[y_true]).sum(axis=1)


def compute_auc(y_true: Array, probabilities: Array, **options: Any) -> float:
    """Return the ROC AUC; for more than two classes, the one-versus-rest mean."""
    if probabilities.ndim == 1:
        return call_sklearn_metric("roc_auc_score", y_true, probabilities, **options)
    class_scores = [
        compute_auc(y_true == code, probabilities[:, code], **options) for code in np.unique(y_true)
    ]
    return float(np.mean(class_scores))


def compute_auc_terms(y_true: Array, probabilities: Array, sample_weight: Array) -> Array:
    """Return DeLong's placement values, centred and scaled by the class frequencies."""
    if probabilities.ndim > 1:
        class_terms = [
            compute_auc_terms(y_true == code, probabilities[:, code], sample_weight)
            for code in np.unique(y_true)
        ]
        return np.mean(class_terms, axis=0)
    dense_ranks = np.unique(probabilities, return_inverse=True)[1]
    terms = np.empty(len(y_true))
    for code in (1, 0):
        is_member = y_true == code
        member_weight = sample_weight[is_member]
        fraction_below = _compute_midranks(dense_ranks, sample_weight * ~is_member)[is_member]
        placements = fraction_below if code == 1 else 1 - fraction_below
        centred_placements = placements - (placements * member_weight).sum() / member_weight.sum()
        terms[is_member] = centred_placements * sample_weight.sum() / member_weight.sum()
    return terms


def compute_gini(y_true: Array, probabilities: Array, **options: Any) -> float:
    """Return the normalised Gini coefficient, 2 * AUC - 1."""
    return 2 * compute_auc(y_true, probabilities, **options) - 1


def compute_gini_terms(y_true: Array, probabilities: Array, sample_weight: Array) -> Array:
    """Return the terms of `compute_gini`."""
    return 2 * compute_auc_terms(y_true, probabilities, sample_weight)


def compute_map_terms(
    top_k: int, y_true: Array, probabilities: Array, sample_weight: Array
) -> Array:
    """Return the reciprocal rank of each true class, or 0 if it is not among the `top_k`."""
    is_correct = rank_classes(_expand_binary(probabilities), top_k) == y_true[:, None]
    return is_correct @ (1 / np.arange(1, is_correct.shape[1] + 1))


def compute_mae_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the absolute errors."""
    return np.abs(y_true - y_pred)


def compute_mse_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the squared errors."""
    return np.square(y_true - y_pred)


def compute_rmse_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the squared errors, scaled by the derivative of the square root (delta method)."""
    squared_errors = np.square(y_true - y_pred)
    rmse = np.sqrt(np.average(squared_errors, weights=sample_weight))
    return squared_errors / (2 * rmse or 1)


def compute_msle_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the squared errors of log(1 + y). Negative predictions are clipped to 0."""
    return np.square(np.log1p(y_true) - np.log1p(np.maximum(y_pred, 0)))


def compute_rmsle(y_true: Array, y_pred: Array, **options: Any) -> float:
    """Return the RMSE of log(1 + y). Negative predictions are clipped to 0."""
    clipped = np.maximum(y_pred, 0)
    return call_sklearn_metric("root_mean_squared_log_error", y_true, clipped, **options)


def compute_rmsle_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the terms of `compute_rmsle`."""
    return compute_rmse_terms(np.log1p(y_true), np.log1p(np.maximum(y_pred, 0)), sample_weight)


def compute_rmspe(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the root mean squared relative error, as a fraction. `y_true` must be non-zero."""
    return float(np.sqrt(np.average(np.square(1 - y_pred / y_true), weights=sample_weight)))


def compute_rmspe_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the terms of `compute_rmspe`."""
    return compute_rmse_terms(np.ones(len(y_true)), y_pred / y_true, sample_weight)


def compute_smape_terms(y_true: Array, y_pred: Array, sample_weight: Array) -> Array:
    """Return the symmetric absolute percentage errors, from 0 to 200."""
    magnitudes = np.abs(y_true) + np.abs(y_pred)
    return 200 * np.abs(y_true - y_pred) / np.where(magnitudes, magnitudes, 1)


def compute_pearson(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the linear correlation, or 0 if either input is constant."""
    if np.ptp(y_true) == 0 or np.ptp(y_pred) == 0:
        return 0.0
    covariance = np.cov(y_true, y_pred, aweights=sample_weight, ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal()).prod())


def compute_spearman(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the rank correlation. Tied values have their mean rank."""
    weights = _fill_weights(sample_weight, len(y_true))
    true_ranks, predicted_ranks = (
        _compute_midranks(np.unique(values, return_inverse=True)[1], weights)
        for values in (y_true, y_pred)
    )
    return compute_pearson(true_ranks, predicted_ranks, sample_weight)


def _compute_midranks(dense_ranks: Array, weights: Array) -> Array:
    """Return the fraction of the total weight below each row, counting ties as half."""
    rank_weights = np.bincount(dense_ranks, weights)
    return ((rank_weights.cumsum() - rank_weights / 2) / rank_weights.sum())[dense_ranks]


def _expand_binary(probabilities: Array) -> Array:
    if probabilities.ndim > 1:
        return probabilities
    return np.column_stack([1 - probabilities, probabilities])


def _fill_weights(sample_weight: Array | None, row_count: int) -> Array:
    return np.ones(row_count) if sample_weight is None else sample_weight
