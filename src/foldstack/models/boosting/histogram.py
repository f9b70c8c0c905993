"""The built-in `gradient_boosting` model: scikit-learn's histogram booster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from foldstack.arrays import Array
from foldstack.models.boosting.schedule import (
    SMALL_ROW_COUNT,
    BoosterSchedule,
    compute_stopping_rounds,
    select_objective,
)
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.estimator import Estimator
from foldstack.models.model import Model

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {"regression": "squared_error", "absolute": "absolute_error"}
MAX_STOPPING_ROUNDS = 200


class HistogramBoostingEstimator(Estimator):
    """`HistGradientBoostingClassifier` or `HistGradientBoostingRegressor`."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        self.target_ = context.target
        monitor = context.monitor
        params = dict(self.params)
        round_count = params.pop("rounds", MAX_STOPPING_ROUNDS)
        options = params | {
            "max_iter": round_count,
            "random_state": context.seed,
            "early_stopping": monitor is not None,
            "n_iter_no_change": int(compute_stopping_rounds(params["learning_rate"])),
        }
        if context.target.is_classification:
            self.booster_ = HistGradientBoostingClassifier(**options)
        else:
            loss = select_objective(OBJECTIVES, context.target)
            self.booster_ = HistGradientBoostingRegressor(loss=loss, **options)
        if monitor is None:
            self.booster_.fit(X, y, sample_weight)
            return self
        # scikit-learn has no callback: it stops early itself, and the loss curve is copied.
        self.booster_.fit(
            X,
            y,
            sample_weight,
            X_val=monitor.X,
            y_val=monitor.y,
            sample_weight_val=monitor.sample_weight,
        )
        monitor.losses.extend(-self.booster_.validation_score_[1:])
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        if self.target_.is_classification:
            return self.booster_.predict_proba(X)
        return self.target_.from_user_shape(self.booster_.predict(X))


def _estimate_round_seconds(statistics: DatasetStatistics) -> float:
    row_seconds = statistics.row_count * (statistics.one_hot_width + 20) * 3e-9
    return (row_seconds + statistics.one_hot_width * 2e-5 + 8e-4) * statistics.tree_count


SCHEDULE = BoosterSchedule(_estimate_round_seconds, budget_fraction=0.02)


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {
        "learning_rate": SCHEDULE.select_learning_rate(statistics),
        "max_leaf_nodes": 8 if statistics.row_count < SMALL_ROW_COUNT else 31,
        "min_samples_leaf": 20,
        "max_features": 0.5,
    }
    return [default]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return {
        "learning_rate": SCHEDULE.suggest_learning_rate(trial, statistics),
        "max_leaf_nodes": trial.suggest_int("max_leaf_nodes", 3, 48, log=True),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 3, 60, log=True),
        "max_features": trial.suggest_float("max_features", 0.2, 1),
    }


GRADIENT_BOOSTING_MODEL = Model(
    "gradient_boosting",
    HistogramBoostingEstimator(),
    space=_suggest_params,
    encoding="dense",
    trials=3,
    initial_params=_get_initial_params,
    early_stopping=SCHEDULE.build_early_stopping(),
    resources=SCHEDULE.build_resources(),
)
