"""The built-in `text` model: a linear model on TF-IDF features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.linear import LinearEstimator
from foldstack.models.model import Model, Resources

if TYPE_CHECKING:
    from optuna import Trial

# A column that is non-zero in more than this fraction of the rows keeps its scale.
MAX_TERM_DENSITY = 0.9


class TextEstimator(LinearEstimator):
    """A linear model on a CSR matrix whose terms are scaled by their naive Bayes weight.

    The scaling penalizes the terms that distinguish the classes less than the others. It is the
    log-count ratio to the power `ratio_power`, and does not apply to regression.
    """

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        self.term_scales_ = np.ones(X.shape[1], np.float32)
        if context.target.is_classification:
            ratios = _compute_count_ratios(X, context.target.encode_as_predictions(y))
            self.term_scales_[:] = ratios ** self.params["ratio_power"]
        return super().fit(self._scale_terms(X), y, sample_weight, context)

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        return super().predict(self._scale_terms(X))

    def _scale_terms(self, X: Any) -> Any:
        return type(X)((X.data * self.term_scales_[X.indices], X.indices, X.indptr), X.shape)


def _compute_count_ratios(X: Any, class_indicators: Array) -> Array:
    """Return each term's largest absolute log ratio of frequency between a class and the others."""
    is_present = type(X)((np.ones_like(X.data), X.indices, X.indptr), X.shape)
    class_counts = is_present.T @ class_indicators
    total_counts = class_counts.sum(axis=1, keepdims=True)
    in_class, out_of_class = class_counts + 1, total_counts - class_counts + 1
    log_ratios = np.log(in_class / in_class.sum(axis=0))
    log_ratios = log_ratios - np.log(out_of_class / out_of_class.sum(axis=0))
    is_dense = total_counts[:, 0] > MAX_TERM_DENSITY * X.shape[0]
    return np.where(is_dense, 1, np.abs(log_ratios).max(axis=1))


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    row_count = statistics.row_count + statistics.prediction_row_count
    # The trials of a fold share its TF-IDF matrix, so this is a fraction of its cost.
    vectorizer_seconds = row_count * 1e-4
    return 0.05 + vectorizer_seconds + statistics.row_count * 3e-5 * statistics.tree_count


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [{"C": 2.0, "ratio_power": 0.5}, {"C": 6.0, "ratio_power": 0.3}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "C": trial.suggest_float("C", 0.1, 50, log=True),
        "ratio_power": trial.suggest_float("ratio_power", 0, 1),
    }


def _has_text(statistics: DatasetStatistics) -> bool:
    return statistics.has_text


TEXT_MODEL = Model(
    "text",
    TextEstimator(),
    space=_suggest_params,
    encoding="text",
    trials=4,
    initial_params=_get_initial_params,
    resources=Resources(
        _estimate_fit_seconds, max_timed_trials=10, is_primary=True, is_applicable=_has_text
    ),
)
