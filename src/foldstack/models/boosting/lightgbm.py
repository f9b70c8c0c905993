"""The built-in LightGBM models: `lightgbm` and `engineered`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.boosting.schedule import (
    LARGE_ROW_COUNT,
    SMALL_ROW_COUNT,
    BoosterSchedule,
    compute_size_factor,
    compute_stopping_rounds,
    select_objective,
)
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.early_stopping import MAX_ROUNDS
from foldstack.models.estimator import Estimator
from foldstack.models.model import Model

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {"binary": "binary", "multiclass": "multiclass", "regression": "l2", "absolute": "l1"}
FIXED_PARAMS = {"bagging_freq": 1, "min_data_per_group": 20, "cat_smooth": 20}
RUNTIME_OPTIONS = {
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "enable_bundle": False,
}
# The "engineered" preprocessor adds about this many columns.
ENGINEERED_COLUMN_COUNT = 50
MAX_INITIAL_LEAVES = 255
MAX_MIN_DATA_IN_LEAF = 80


class LightGBMEstimator(Estimator):
    """LightGBM through its native interface, which lets trials share the binned dataset."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        import lightgbm

        self.target_ = context.target
        self.thread_count_ = context.thread_count
        if "lightgbm" not in context.cache:
            context.cache["lightgbm"] = _build_dataset(X, y, sample_weight, context)
        train_set = context.cache["lightgbm"]
        params = dict(self.params)
        round_count = params.pop("rounds", MAX_ROUNDS)
        class_count = len(context.target.classes)
        options = {
            **train_set.get_params(),
            **RUNTIME_OPTIONS,
            **FIXED_PARAMS,
            "num_threads": context.thread_count,
            "objective": select_objective(OBJECTIVES, context.target),
            "num_class": class_count if class_count > 2 else 1,
            "seed": context.seed,
            **params,
        }
        self.booster_ = lightgbm.Booster(options, train_set)
        monitor = context.monitor
        if monitor is not None:
            # Without `params`, LightGBM resets its thread count to every core.
            eval_set = train_set.create_valid(
                monitor.X, monitor.y, monitor.sample_weight, params=train_set.params
            )
            self.booster_.add_valid(eval_set, "validation")
        stopping_rounds = compute_stopping_rounds(params["learning_rate"])
        for _ in range(round_count):
            self.booster_.update()
            if monitor and monitor.should_stop(self.booster_.eval_valid()[0][2], stopping_rounds):
                break
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        predictions = self.booster_.predict(X, num_threads=self.thread_count_)
        return self.target_.from_user_shape(np.asarray(predictions))

    def export_params(self) -> Params:
        """See `Estimator.export_params`."""
        return self.params | FIXED_PARAMS


def _build_dataset(X: Array, y: Array, sample_weight: Array | None, context: FitContext) -> Any:
    import lightgbm

    options = RUNTIME_OPTIONS | {
        "num_threads": context.thread_count,
        "data_random_seed": 0,
        "max_bin": 255 if len(y) > SMALL_ROW_COUNT else 63,
    }
    categorical_indices = list(range(context.categorical_count))
    dataset = lightgbm.Dataset(
        X, y, weight=sample_weight, categorical_feature=categorical_indices, params=options
    )
    return dataset.construct()


def estimate_round_seconds(statistics: DatasetStatistics) -> float:
    """Return the approximate core-seconds of one LightGBM round."""
    training_seconds = statistics.row_count * (statistics.column_count + 10) * 1.6e-9
    prediction_seconds = statistics.prediction_row_count * 4e-8
    # More rows produce larger trees, and no longer fit in the processor's cache.
    size_penalty = compute_size_factor(statistics) ** 0.7
    row_seconds = (training_seconds + prediction_seconds) * size_penalty
    return (row_seconds + statistics.column_count * 6e-6 + 1e-4) * statistics.tree_count


def _estimate_engineered_round_seconds(statistics: DatasetStatistics) -> float:
    column_count = statistics.column_count + ENGINEERED_COLUMN_COUNT
    return estimate_round_seconds(replace(statistics, column_count=column_count))


LIGHTGBM_SCHEDULE = BoosterSchedule(estimate_round_seconds, budget_fraction=0.12)
ENGINEERED_SCHEDULE = BoosterSchedule(_estimate_engineered_round_seconds, budget_fraction=0.25)


def _build_initial_params(statistics: DatasetStatistics, learning_rate: float) -> list[Params]:
    row_count = statistics.row_count
    # A low `feature_fraction` decorrelates the trees; more rows support more interactions.
    feature_fraction = 4 * compute_size_factor(statistics) / statistics.column_count
    # With many categorical columns and few rows, some grouping of levels always overfits.
    can_group_levels = row_count > 100 * statistics.categorical_count
    # Each of several labels usually has few positive rows, which support only small trees.
    rows_per_target = row_count / statistics.target_count
    default = {
        "learning_rate": learning_rate,
        "num_leaves": int(min(max(rows_per_target**0.5 / 4, 8), 64)),
        "min_data_in_leaf": 4 if row_count < SMALL_ROW_COUNT else 10,
        "feature_fraction": float(np.clip(feature_fraction, 0.15, 0.7)),
        "bagging_fraction": 0.8,
        "lambda_l2": 1.0,
        "extra_trees": False,
        "max_cat_to_onehot": 8 if can_group_levels else 100,
    }
    high_rate = default | {"learning_rate": learning_rate * 1.4, "min_data_in_leaf": 4}
    return [
        default,
        high_rate | {"extra_trees": True, "feature_fraction": 0.8},
        default | {"feature_fraction": 0.6, "min_data_in_leaf": 20},
        high_rate | {"feature_fraction": 0.5, "num_leaves": 5},
    ]


def _get_lightgbm_initial_params(statistics: DatasetStatistics) -> list[Params]:
    learning_rate = LIGHTGBM_SCHEDULE.select_learning_rate(statistics)
    default, *other_params = _build_initial_params(statistics, learning_rate)
    return [default | _get_large_tree_params(statistics), *other_params]


def _get_large_tree_params(statistics: DatasetStatistics) -> Params:
    """Return larger, more regularized trees from `LARGE_ROW_COUNT` rows per target."""
    rows_per_target = statistics.row_count / statistics.target_count
    if rows_per_target < LARGE_ROW_COUNT:
        return {}
    return {
        "num_leaves": int(min(rows_per_target**0.5 / 3.5, MAX_INITIAL_LEAVES)),
        "min_data_in_leaf": int(min(rows_per_target**0.5 / 12, MAX_MIN_DATA_IN_LEAF)),
        "feature_fraction": 0.5,
        "bagging_fraction": 1.0,
        "lambda_l2": 10.0,
        "max_cat_to_onehot": 100,
    }


def _get_engineered_initial_params(statistics: DatasetStatistics) -> list[Params]:
    learning_rate = ENGINEERED_SCHEDULE.select_learning_rate(statistics)
    default, extra_trees, *other_params = _build_initial_params(statistics, learning_rate)
    default |= {"feature_fraction": 0.18, "min_data_in_leaf": 10}
    if large_tree_params := _get_large_tree_params(statistics):
        default |= large_tree_params | {"feature_fraction": 0.3}
    return [
        default,
        extra_trees | {"feature_fraction": 0.3},
        *(params | {"feature_fraction": 0.12} for params in other_params),
    ]


def _suggest_params(
    trial: Trial, statistics: DatasetStatistics, schedule: BoosterSchedule
) -> Params:
    max_leaves = int(max(statistics.row_count**0.5, 16))
    return {
        "learning_rate": schedule.suggest_learning_rate(trial, statistics),
        "num_leaves": trial.suggest_int("num_leaves", 3, max_leaves, log=True),
        "min_data_in_leaf": trial.suggest_int(
            "min_data_in_leaf", 2, MAX_MIN_DATA_IN_LEAF, log=True
        ),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.1, 1),
        "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
        "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 30, log=True),
        "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        "max_cat_to_onehot": trial.suggest_categorical("max_cat_to_onehot", [8, 100]),
    }


def _suggest_lightgbm_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return _suggest_params(trial, statistics, LIGHTGBM_SCHEDULE)


def _suggest_engineered_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return _suggest_params(trial, statistics, ENGINEERED_SCHEDULE)


LIGHTGBM_MODEL = Model(
    "lightgbm",
    LightGBMEstimator(),
    space=_suggest_lightgbm_params,
    encoding="native",
    trials=32,
    initial_params=_get_lightgbm_initial_params,
    early_stopping=LIGHTGBM_SCHEDULE.build_early_stopping(),
    resources=LIGHTGBM_SCHEDULE.build_resources(is_primary=True),
)
ENGINEERED_MODEL = Model(
    "engineered",
    LightGBMEstimator(),
    space=_suggest_engineered_params,
    encoding="engineered",
    trials=16,
    initial_params=_get_engineered_initial_params,
    early_stopping=ENGINEERED_SCHEDULE.build_early_stopping(),
    resources=ENGINEERED_SCHEDULE.build_resources(is_primary=True),
)
