"""The built-in `xgboost` model."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.models.boosting.schedule import (
    SMALL_ROW_COUNT,
    BoosterSchedule,
    compute_stopping_rounds,
    scale_to_device,
    select_objective,
)
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.early_stopping import MAX_ROUNDS
from foldstack.models.estimator import Estimator
from foldstack.models.model import Model

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "absolute": "reg:absoluteerror",
}
FIXED_PARAMS = {"max_cat_to_onehot": 8}


class XGBoostEstimator(Estimator):
    """XGBoost through its native interface, with native categorical columns."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        import xgboost

        self.target_ = context.target
        self.thread_count_ = context.thread_count
        numeric_count = X.shape[1] - context.categorical_count
        self.feature_types_ = ["c"] * context.categorical_count + ["q"] * numeric_count
        params = dict(self.params)
        round_count = params.pop("rounds", MAX_ROUNDS)
        options = {
            **params,
            **FIXED_PARAMS,
            "objective": select_objective(OBJECTIVES, context.target),
            "seed": context.seed,
            "device": context.device,
            "nthread": context.thread_count,
            "verbosity": 0,
        }
        if context.target.kind == "multiclass":
            options["num_class"] = context.target.output_count
        monitor = context.monitor
        matrices = [self._build_matrix(X, y, sample_weight)]
        if monitor is not None:
            matrices.append(self._build_matrix(monitor.X, monitor.y, monitor.sample_weight))
        self.booster_ = xgboost.Booster(options, matrices)
        stopping_rounds = compute_stopping_rounds(params["learning_rate"])
        for round_index in range(round_count):
            self.booster_.update(matrices[0], round_index)
            if monitor is not None:
                loss = float(self.booster_.eval(matrices[1]).rpartition(":")[2])
                if monitor.should_stop(loss, stopping_rounds):
                    break
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        return self.target_.from_user_shape(self.booster_.predict(self._build_matrix(X)))

    def check_gpu_support(self) -> None:
        """See `Estimator.check_gpu_support`."""
        check_xgboost_gpu()

    def export_params(self) -> Params:
        """See `Estimator.export_params`."""
        return self.params | FIXED_PARAMS

    def _build_matrix(
        self, X: Array, y: Array | None = None, sample_weight: Array | None = None
    ) -> Any:
        import xgboost

        return xgboost.DMatrix(
            X,
            y,
            weight=sample_weight,
            feature_types=self.feature_types_,
            enable_categorical=True,
            nthread=self.thread_count_,
        )


@functools.cache
def check_xgboost_gpu() -> None:
    """Raise `FoldstackError` if XGBoost would fall back to the CPU, which it only warns about."""
    import xgboost

    if not xgboost.build_info()["USE_CUDA"]:
        raise FoldstackError(
            "This build of XGBoost has no CUDA. In foldstack's directory, run `make cuda`."
        )
    booster = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.zeros((1, 1)), [0]), 1)
    if json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu":
        raise FoldstackError("XGBoost cannot use this GPU. Check the version of its CUDA driver.")


def _estimate_round_seconds(statistics: DatasetStatistics) -> float:
    row_seconds = statistics.row_count * (statistics.column_count + 20) * 1.6e-9
    tree_seconds = row_seconds + statistics.column_count * 1e-5 + 2e-4
    return scale_to_device(tree_seconds * statistics.tree_count, statistics)


SCHEDULE = BoosterSchedule(_estimate_round_seconds, budget_fraction=0.04)


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {
        "learning_rate": SCHEDULE.select_learning_rate(statistics),
        "max_depth": 4 if statistics.row_count < SMALL_ROW_COUNT else 6,
        "min_child_weight": 1.0,
        "subsample": 0.8,
        "colsample_bynode": 0.5,
        "reg_lambda": 1.0,
    }
    return [default]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return {
        "learning_rate": SCHEDULE.suggest_learning_rate(trial, statistics),
        "max_depth": trial.suggest_int("max_depth", 2, 9),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.1, 20, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "colsample_bynode": trial.suggest_float("colsample_bynode", 0.1, 1),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.01, 30, log=True),
    }


XGBOOST_MODEL = Model(
    "xgboost",
    XGBoostEstimator(),
    space=_suggest_params,
    encoding="native",
    trials=32,
    initial_params=_get_initial_params,
    early_stopping=SCHEDULE.build_early_stopping(),
    resources=SCHEDULE.build_resources(uses_gpu=True),
)
