"""The built-in `catboost` model."""

from __future__ import annotations

import functools
import math
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError, describe_exception
from foldstack.features.table import MAX_ONE_HOT_LEVELS
from foldstack.models.boosting.schedule import (
    SMALL_ROW_COUNT,
    BoosterSchedule,
    compute_stopping_rounds,
    scale_to_device,
    select_objective,
)
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.early_stopping import MAX_ROUNDS, LossMonitor
from foldstack.models.estimator import Estimator
from foldstack.models.model import Model

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {
    "binary": "Logloss",
    "multiclass": "MultiClass",
    "regression": "RMSE",
    "absolute": "MAE",
}
FIXED_PARAMS = {
    "boosting_type": "Plain",
    "leaf_estimation_iterations": 1,
    # Target statistics are several times slower than one-hot splits.
    "one_hot_max_size": MAX_ONE_HOT_LEVELS,
    "max_ctr_complexity": 2,
}
RUNTIME_OPTIONS = {"allow_writing_files": False, "verbose": False, "use_best_model": False}
# CatBoost's loss curves are noisier than those of the other boosters.
STOPPING_ROUNDS_FACTOR = 3
# CatBoost reserves this fraction of the memory that a fit may use, whatever the table's size.
GPU_MEMORY_FRACTION = 0.8
PROBE_MEMORY_FRACTION = 0.05

_gpu_lock = threading.Lock()


@dataclass
class MonitorCallback:
    """A CatBoost callback that reports the evaluation metric to a `LossMonitor`."""

    monitor: LossMonitor
    stopping_rounds: float
    metric_name: str
    is_maximized: bool = False
    exponent: int = 1

    def after_iteration(self, info: Any) -> bool:
        """Return whether training should continue. CatBoost requires this method name."""
        loss = self.convert_to_loss(self.select_history(info.metrics)[-1])
        return not self.monitor.should_stop(loss, self.stopping_rounds)

    def select_history(self, metrics: dict[str, dict[str, list[float]]]) -> list[float]:
        """Return the evaluation metric's value after each round, from CatBoost's `metrics`."""
        # CatBoost may rewrite the options that follow the colon in a metric's name.
        histories = {
            name.partition(":")[0]: values for name, values in metrics["validation"].items()
        }
        return histories[self.metric_name.partition(":")[0]]

    def convert_to_loss(self, value: float) -> float:
        """Return the monitor's loss for a `value` of the metric."""
        return -value if self.is_maximized else value**self.exponent


def get_device_options(context: FitContext) -> Params:
    """Return the CatBoost options that select the device of `context`."""
    if context.device == "cpu":
        return {}
    return {"task_type": "GPU", "gpu_ram_part": GPU_MEMORY_FRACTION * context.gpu_memory_fraction}


def lock_device(context: FitContext) -> AbstractContextManager[object]:
    """CatBoost allows one GPU fit in a process, and a Dask worker may run several threads."""
    return _gpu_lock if context.device == "cuda" else nullcontext()


@functools.cache
def check_catboost_gpu() -> None:
    """Raise `FoldstackError` if a minimal CatBoost fit fails on the GPU."""
    import catboost

    options = {"task_type": "GPU", "gpu_ram_part": PROBE_MEMORY_FRACTION, "iterations": 1}
    try:
        with _gpu_lock:
            catboost.CatBoost(RUNTIME_OPTIONS | options).fit([[0], [1]], [0, 1])
    except catboost.CatBoostError as error:
        if "out of memory" in str(error).lower():
            raise
        raise FoldstackError(f"CatBoost cannot use this GPU. {describe_exception(error)}") from None


def fit_with_monitor(
    booster: Any, train_pool: Any, eval_pool: Any, callback: MonitorCallback
) -> Any:
    """Fit `booster` with early stopping, and record its losses in `callback.monitor`."""
    params = booster.get_params()
    if params.get("task_type") != "GPU":
        return booster.fit(train_pool, eval_set=eval_pool, callbacks=[callback])
    # A GPU fit accepts no callback, so CatBoost stops by itself and ignores the monitor's timeout.
    monitor = callback.monitor
    monitor.start_time = time.monotonic()
    booster.set_params(iterations=min(params["iterations"], monitor.max_rounds), metric_period=1)
    stopping_rounds = math.ceil(min(callback.stopping_rounds, monitor.max_rounds))
    booster.fit(train_pool, eval_set=eval_pool, early_stopping_rounds=stopping_rounds)
    history = callback.select_history(booster.get_evals_result())
    monitor.losses.extend(map(callback.convert_to_loss, history))
    return booster


class CatBoostEstimator(Estimator):
    """CatBoost on a numeric matrix whose leading columns may be category codes."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        import catboost

        self.target_ = context.target
        self.thread_count_ = context.thread_count
        self.categorical_count_ = context.categorical_count
        params = dict(self.params)
        round_count = params.pop("rounds", MAX_ROUNDS)
        options = {
            **params,
            **FIXED_PARAMS,
            **RUNTIME_OPTIONS,
            **get_device_options(context),
            "iterations": round_count,
            "loss_function": select_objective(OBJECTIVES, context.target),
            "random_seed": context.seed,
            "thread_count": context.thread_count,
            "border_count": 254 if len(y) > SMALL_ROW_COUNT else 64,
        }
        self.booster_ = catboost.CatBoost(options)
        train_pool = self._build_pool(X, y, sample_weight)
        monitor = context.monitor
        if monitor is None:
            with lock_device(context):
                self.booster_.fit(train_pool)
            return self
        stopping_rounds = STOPPING_ROUNDS_FACTOR * compute_stopping_rounds(params["learning_rate"])
        loss_name = options["loss_function"]
        # The other built-in models report the mean squared error, and losses are compared.
        exponent = 2 if loss_name == "RMSE" else 1
        callback = MonitorCallback(monitor, stopping_rounds, loss_name, exponent=exponent)
        eval_pool = self._build_pool(monitor.X, monitor.y, monitor.sample_weight)
        with lock_device(context):
            fit_with_monitor(self.booster_, train_pool, eval_pool, callback)
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        prediction_type = "Probability" if self.target_.is_classification else "RawFormulaVal"
        pool = self._build_pool(X)
        predictions = self.booster_.predict(pool, prediction_type, thread_count=self.thread_count_)
        return self.target_.from_user_shape(predictions)

    def check_gpu_support(self) -> None:
        """See `Estimator.check_gpu_support`."""
        check_catboost_gpu()

    def export_params(self) -> Params:
        """See `Estimator.export_params`."""
        return self.params | FIXED_PARAMS

    def _build_pool(
        self, X: Array, y: Array | None = None, sample_weight: Array | None = None
    ) -> Any:
        import catboost

        categorical_count = self.categorical_count_
        data: Array | pd.DataFrame = X
        if categorical_count:  # CatBoost rejects categories in a float array.
            blocks = [
                pd.DataFrame(X[:, :categorical_count].astype(np.int32)),
                pd.DataFrame(X[:, categorical_count:]),
            ]
            data = pd.concat(blocks, axis=1, ignore_index=True)
        return catboost.Pool(
            data,
            y,
            list(range(categorical_count)),
            weight=sample_weight,
            thread_count=self.thread_count_,
        )


def _estimate_round_seconds(statistics: DatasetStatistics) -> float:
    row_seconds = statistics.row_count * (statistics.column_count + 30) * 1.5e-9
    tree_seconds = row_seconds + statistics.column_count * 4e-5 + 2e-4
    return scale_to_device(1.5 * tree_seconds * statistics.tree_count, statistics)


SCHEDULE = BoosterSchedule(_estimate_round_seconds, budget_fraction=0.3, rate_factor=2.0)


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {
        "learning_rate": SCHEDULE.select_learning_rate(statistics),
        "depth": 6,
        "l2_leaf_reg": 3.0,
        "random_strength": 1.0,
    }
    if statistics.device == "cpu":  # A GPU fit does not support column sampling.
        default["rsm"] = 1.0 if statistics.one_hot_width < 20 else 0.4
    return [default, default | {"depth": 4 if statistics.row_count < SMALL_ROW_COUNT else 8}]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    params = {
        "learning_rate": SCHEDULE.suggest_learning_rate(trial, statistics),
        "depth": trial.suggest_int("depth", 3, 8),
        "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 0.5, 20, log=True),
        "random_strength": trial.suggest_float("random_strength", 0.1, 5, log=True),
    }
    if statistics.device == "cpu":
        params["rsm"] = trial.suggest_float("rsm", 0.2, 1)
    return params


CATBOOST_MODEL = Model(
    "catboost",
    CatBoostEstimator(),
    space=_suggest_params,
    encoding="codes",
    trials=3,
    initial_params=_get_initial_params,
    early_stopping=SCHEDULE.build_early_stopping(),
    resources=SCHEDULE.build_resources(is_primary=True, uses_gpu=True),
)
