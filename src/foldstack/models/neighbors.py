"""The built-in `knn` model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.model import Model, Resources
from foldstack.models.sklearn_adapter import SklearnAdapter

if TYPE_CHECKING:
    from optuna import Trial

MAX_ROW_COUNT = 30_000


class NeighborsEstimator(SklearnAdapter):
    """Brute-force nearest neighbours on a subsample."""

    supports_sample_weight = False

    def get_max_row_count(self, context: FitContext) -> int:
        """See `SklearnAdapter.get_max_row_count`."""
        return MAX_ROW_COUNT

    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """See `SklearnAdapter.build_estimator`."""
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        params = self.params | {"n_neighbors": min(self.params["n_neighbors"], len(X))}
        if context.target.is_classification:
            return KNeighborsClassifier(algorithm="brute", **params)
        return KNeighborsRegressor(algorithm="brute", **params)


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    pair_count = min(statistics.row_count, MAX_ROW_COUNT) * statistics.prediction_row_count
    return 0.01 + pair_count * (statistics.one_hot_width + 30) * 1e-10


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [{"n_neighbors": 20, "weights": "distance"}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "n_neighbors": trial.suggest_int("n_neighbors", 3, 100, log=True),
        "weights": trial.suggest_categorical("weights", ["uniform", "distance"]),
    }


KNN_MODEL = Model(
    "knn",
    NeighborsEstimator(),
    space=_suggest_params,
    encoding="smooth",
    trials=4,
    initial_params=_get_initial_params,
    resources=Resources(_estimate_fit_seconds, budget_fraction=0.01, max_timed_trials=6),
)
