"""The built-in `random_forest` and `extra_trees` models."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.model import Model, Resources
from foldstack.models.sklearn_adapter import SklearnAdapter

if TYPE_CHECKING:
    from optuna import Trial

TREE_COUNT = 120
MAX_ROW_COUNT = 50_000
# Each leaf stores one value for each class, so rows times classes bounds the memory.
MAX_LEAF_VALUES = 10**6


class RandomForestEstimator(SklearnAdapter):
    """A random forest on a subsample."""

    class_prefix = "RandomForest"

    def get_max_row_count(self, context: FitContext) -> int:
        """See `SklearnAdapter.get_max_row_count`."""
        return min(MAX_ROW_COUNT, MAX_LEAF_VALUES // context.target.output_count)

    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """See `SklearnAdapter.build_estimator`."""
        from sklearn import ensemble

        class_suffix = "Classifier" if context.target.is_classification else "Regressor"
        forest_class = getattr(ensemble, self.class_prefix + class_suffix)
        defaults = {"n_estimators": TREE_COUNT, "random_state": context.seed}
        return forest_class(**defaults | self.params)


class ExtraTreesEstimator(RandomForestEstimator):
    """Extremely randomized trees on a subsample."""

    class_prefix = "ExtraTrees"


def _estimate_forest_seconds(statistics: DatasetStatistics) -> float:
    cell_count = min(statistics.row_count, MAX_ROW_COUNT) * (statistics.one_hot_width + 10)
    training_seconds = cell_count * 5e-8 * statistics.tree_count**0.3
    return TREE_COUNT * (6e-4 + training_seconds + statistics.prediction_row_count * 1e-7)


def _estimate_extra_trees_seconds(statistics: DatasetStatistics) -> float:
    return _estimate_forest_seconds(replace(statistics, row_count=statistics.row_count // 2))


def _get_forest_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [{"min_samples_leaf": 3, "max_features": 0.33}]


def _get_extra_trees_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [{"min_samples_leaf": 2, "max_features": 0.5}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 20, log=True),
        "max_features": trial.suggest_float("max_features", 0.1, 0.9),
    }


RANDOM_FOREST_MODEL = Model(
    "random_forest",
    RandomForestEstimator(),
    space=_suggest_params,
    encoding="dense",
    trials=3,
    initial_params=_get_forest_initial_params,
    resources=Resources(_estimate_forest_seconds, budget_fraction=0.02, max_timed_trials=6),
)
EXTRA_TREES_MODEL = Model(
    "extra_trees",
    ExtraTreesEstimator(),
    space=_suggest_params,
    encoding="dense",
    trials=3,
    initial_params=_get_extra_trees_initial_params,
    resources=Resources(_estimate_extra_trees_seconds, budget_fraction=0.08, max_timed_trials=6),
)
