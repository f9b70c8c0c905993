"""The built-in linear models: `linear`, and `splines`, which is additive."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from foldstack.arrays import Array
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.model import Model, Resources
from foldstack.models.sklearn_adapter import SklearnAdapter

if TYPE_CHECKING:
    from optuna import Trial

LARGE_CLASS_COUNT = 10
BASIS_COLUMNS_PER_NUMBER = 10
MAX_BASIS_COLUMNS = 400


class LinearEstimator(SklearnAdapter):
    """Logistic regression or ridge regression. `C` is the inverse of the L2 penalty."""

    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """See `SklearnAdapter.build_estimator`."""
        from sklearn.linear_model import LogisticRegression, Ridge

        l2_penalty = 1 / self.params["C"]
        if context.target.is_classification:
            return LogisticRegression(alpha=l2_penalty, max_iter=200, tol=3e-4)
        return Ridge(alpha=l2_penalty)

    def predict(self, X: Any) -> Array:
        """Predict in float64, because a float32 product's rounding depends on the row's index."""
        return super().predict(X.astype(float))


def _estimate_linear_seconds(statistics: DatasetStatistics) -> float:
    row_seconds = statistics.one_hot_width * 4e-8 + 1e-6
    return 0.01 + statistics.row_count * row_seconds * statistics.tree_count**0.7


def _estimate_splines_seconds(statistics: DatasetStatistics) -> float:
    numeric_count = statistics.column_count - statistics.categorical_count
    basis_width = min(BASIS_COLUMNS_PER_NUMBER * numeric_count, MAX_BASIS_COLUMNS)
    width = statistics.one_hot_width + basis_width
    return _estimate_linear_seconds(replace(statistics, one_hot_width=width))


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    if statistics.tree_count < LARGE_CLASS_COUNT:
        return [{"C": 0.3}, {"C": 0.03}]
    return [{"C": 10.0}, {"C": 1.0}]


def _suggest_params(trial: Trial) -> Params:
    return {"C": trial.suggest_float("C", 0.003, 100, log=True)}


LINEAR_MODEL = Model(
    "linear",
    LinearEstimator(),
    space=_suggest_params,
    encoding="smooth",
    trials=4,
    initial_params=_get_initial_params,
    resources=Resources(_estimate_linear_seconds, budget_fraction=0.05, max_timed_trials=6),
)
SPLINES_MODEL = replace(
    LINEAR_MODEL,
    name="splines",
    encoding="splines",
    resources=Resources(_estimate_splines_seconds, budget_fraction=0.1, max_timed_trials=6),
)
