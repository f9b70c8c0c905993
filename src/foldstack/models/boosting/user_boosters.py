"""Boosters with a user's own parameters, as pasted from a notebook.

They run through each library's scikit-learn interface, which accepts every parameter alias, and
they keep the library's defaults. foldstack controls only the round count, the threads, the
device and the logging.
"""

import re
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.models.boosting import catboost as catboost_model
from foldstack.models.boosting import lightgbm as lightgbm_model
from foldstack.models.boosting import xgboost as xgboost_model
from foldstack.models.boosting.aliases import merge_params
from foldstack.models.boosting.schedule import select_objective
from foldstack.models.boosting.user_categories import find_numeric_categories
from foldstack.models.boosting.user_params import (
    BoosterParams,
    normalize_params,
    parse_booster_params,
)
from foldstack.models.context import FitContext, Params
from foldstack.models.early_stopping import LossMonitor
from foldstack.models.estimator import Estimator, convert_to_probabilities

CLASSIFICATION_OBJECTIVE = re.compile(r"binary|multi(?!rmse)|softmax|ova|ovr|logloss|entropy|focal")
# Each pair trains the same model, but only the second returns one target's probabilities.
EQUIVALENT_OBJECTIVES = {
    "multi:softmax": "multi:softprob",
    "binary:logitraw": "binary:logistic",
    "MultiLogloss": "Logloss",
    "MultiCrossEntropy": "CrossEntropy",
}
# The closest CPU equivalents of CatBoost's GPU-only bootstrap type and score functions.
CATBOOST_CPU_VALUES = {"Poisson": "Bernoulli", "NewtonL2": "L2", "NewtonCosine": "Cosine"}
# CatBoost supports these only on a CPU.
CATBOOST_COLUMN_SAMPLING_NAMES = ("rsm", "colsample_bylevel")
MULTICLASS_OBJECTIVE = re.compile(r"multi|softmax|ova|ovr")
RESERVED_NAME_CHARACTERS = r'[\[\]{}<>,:"\s]'


class UserBooster(Estimator):
    """A booster on a DataFrame, with native categorical columns and missing values."""

    # Pasted penalties and objectives such as Tweedie refer to the target's own scale.
    standardizes_target = False
    library: str
    objectives: dict[str, str]
    # The library's round count, which applies without early stopping.
    default_round_count = 100
    metric_parameter = "eval_metric"

    def set_params(self, **params: Any) -> Self:
        """Merge `params` into the current parameters, replacing their aliases."""
        self.params = merge_params(self.library, self.params, params)
        return self

    def export_params(self) -> Params:
        """See `Estimator.export_params`."""
        return normalize_params(self.params)

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        params = parse_booster_params(self.library, self.params, context)
        self.target_ = context.target
        self.thread_count_ = context.thread_count
        objective = params.objective or select_objective(self.objectives, context.target)
        if isinstance(objective, str):
            objective = EQUIVALENT_OBJECTIVES.get(objective, objective)
        self.objective_ = objective
        is_class_objective = callable(objective) or CLASSIFICATION_OBJECTIVE.search(
            str(objective).lower()
        )
        self.is_classifier_ = context.target.is_classification and bool(is_class_objective)
        self.categories_ = find_numeric_categories(
            X, params.categorical_columns, context.categorical_count
        )
        monitor = context.monitor
        if monitor is not None:
            monitor.X = self._prepare_frame(monitor.X)
        frame = self._prepare_frame(X)
        self.booster_ = self._fit_booster(frame, y, sample_weight, params, objective, context)
        if monitor and self.metric_parameter in params.options and _lacks_signal(monitor):
            # The user's metric cannot select a round, so the objective's own metric does.
            monitor.losses.clear()
            monitor.best_index = 0
            metric_options = (self.metric_parameter, "maximize")
            options = {
                name: value for name, value in params.options.items() if name not in metric_options
            }
            params = replace(params, options=options)
            self.booster_ = self._fit_booster(frame, y, sample_weight, params, objective, context)
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        predictions = self._predict_frame(self._prepare_frame(X))
        if not self.target_.is_classification:
            return self.target_.from_user_shape(predictions)
        if self.target_.kind == "multiclass" and not self.is_classifier_:
            predictions = _interpolate_classes(predictions, self.target_.output_count)
        return convert_to_probabilities(predictions, self.target_)

    @abstractmethod
    def _fit_booster(
        self,
        frame: pd.DataFrame,
        y: Array,
        sample_weight: Array | None,
        params: BoosterParams,
        objective: Any,
        context: FitContext,
    ) -> Any:
        """Return the library's fitted scikit-learn estimator."""

    def _predict_frame(self, frame: pd.DataFrame, **options: Any) -> Array:
        method = self.booster_.predict_proba if self.is_classifier_ else self.booster_.predict
        return np.asarray(method(frame, **options))

    def _get_class_count_options(self) -> Params:
        """Return `num_class` for a multiclass objective; the wrappers omit it for two classes."""
        is_named = self.is_classifier_ and isinstance(self.objective_, str)
        is_multiclass = is_named and MULTICLASS_OBJECTIVE.match(self.objective_)
        return {"num_class": self.target_.output_count} if is_multiclass else {}

    def _prepare_frame(self, X: Any) -> pd.DataFrame:
        """Convert the declared categorical columns, and replace reserved characters in names."""
        frame = pd.DataFrame(X).copy(deep=False)
        for name, categories in self.categories_.items():
            codes = categories.get_indexer(frame[name])
            frame[name] = pd.Categorical.from_codes(codes, pd.RangeIndex(len(categories)))
        names = frame.columns.astype(str).str.replace(RESERVED_NAME_CHARACTERS, "_", regex=True)
        if names.has_duplicates:
            names = pd.Index([f"{name}_{index}" for index, name in enumerate(names)])
        return frame.set_axis(names, axis=1)


def _lacks_signal(monitor: LossMonitor) -> bool:
    """Return whether the loss curve is empty, constant or NaN."""
    losses = np.array(monitor.losses)
    is_constant = len(losses) > 1 and (losses == losses[0]).all()
    return bool(is_constant or np.isnan(losses).all())


def _interpolate_classes(predictions: Array, class_count: int) -> Array:
    """Distribute each predicted class code linearly over the two adjacent classes."""
    codes = np.clip(predictions.reshape(-1, 1), 0, class_count - 1)
    return np.maximum(1 - np.abs(codes - np.arange(class_count)), 0)


class UserLightGBM(UserBooster):
    """LightGBM with a user's parameters."""

    library = "lightgbm"
    objectives = lightgbm_model.OBJECTIVES
    metric_parameter = "metric"

    def _fit_booster(
        self,
        frame: pd.DataFrame,
        y: Array,
        sample_weight: Array | None,
        params: BoosterParams,
        objective: Any,
        context: FitContext,
    ) -> Any:
        import lightgbm

        options = {"force_col_wise": not params.options.get("force_row_wise"), **params.options}
        options |= self._get_class_count_options()
        booster_class = lightgbm.LGBMClassifier if self.is_classifier_ else lightgbm.LGBMRegressor
        booster = booster_class(
            objective=objective,
            n_estimators=params.round_count,
            random_state=params.seed,
            n_jobs=context.thread_count,
            verbose=-1,
            **options,
        )
        monitor = context.monitor
        if monitor is None:
            return booster.fit(frame, y, sample_weight)

        def report_loss(environment: Any) -> None:
            results = environment.evaluation_result_list
            if not results:  # `metric` is "None" or a name that LightGBM lacks.
                raise lightgbm.callback.EarlyStopException(environment.iteration, results)
            _, _, value, is_maximized, *_ = results[0]
            if monitor.should_stop(-value if is_maximized else value, params.stopping_rounds):
                raise lightgbm.callback.EarlyStopException(environment.iteration, results)

        return booster.fit(
            frame,
            y,
            sample_weight,
            eval_X=monitor.X,
            eval_y=monitor.y,
            eval_sample_weight=_wrap_weights(monitor),
            callbacks=[report_loss],
        )

    def _predict_frame(self, frame: pd.DataFrame, **options: Any) -> Array:
        if not (self.is_classifier_ and callable(self.objective_)):
            return super()._predict_frame(frame)
        # LightGBM applies no link function to the scores of a custom objective.
        scores = super()._predict_frame(frame, raw_score=True)
        return self.target_.apply_inverse_link(scores.reshape(len(frame), -1))


class UserXGBoost(UserBooster):
    """XGBoost with a user's parameters."""

    library = "xgboost"
    objectives = xgboost_model.OBJECTIVES
    # XGBoost's own rule, and scikit-learn's naming convention for a callable.
    MAXIMIZED_METRIC = re.compile(r"^(auc|pre|map(?!e)|ndcg)|_score$")

    def check_gpu_support(self) -> None:
        """See `Estimator.check_gpu_support`."""
        xgboost_model.check_xgboost_gpu()

    def _fit_booster(
        self,
        frame: pd.DataFrame,
        y: Array,
        sample_weight: Array | None,
        params: BoosterParams,
        objective: Any,
        context: FitContext,
    ) -> Any:
        import xgboost

        options = params.options | {"enable_categorical": True} | self._get_class_count_options()
        maximize = options.pop("maximize", None)
        if options.get("tree_method") == "exact" and (frame.dtypes == "category").any():
            raise FoldstackError(
                'XGBoost\'s tree_method="exact" does not support categorical columns. '
                'Remove `tree_method`, or set encoding="dense" in the Model.'
            )
        booster_class = xgboost.XGBClassifier if self.is_classifier_ else xgboost.XGBRegressor
        booster = booster_class(
            objective=objective,
            n_estimators=params.round_count,
            random_state=params.seed,
            n_jobs=context.thread_count,
            device=context.device,
            verbosity=0,
            **options,
        )
        monitor = context.monitor
        if monitor is None:
            return booster.fit(frame, y, sample_weight=sample_weight)
        maximized_metric = self.MAXIMIZED_METRIC

        class LossReporter(xgboost.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                assert monitor is not None
                # XGBoost's own early stopping also uses the last metric.
                metric_name, values = list(evals_log["validation_0"].items())[-1]
                is_maximized = (
                    maximized_metric.search(metric_name) if maximize is None else maximize
                )
                loss = -values[-1] if is_maximized else values[-1]
                return monitor.should_stop(loss, params.stopping_rounds)

        return booster.set_params(callbacks=[LossReporter()]).fit(
            frame,
            y,
            sample_weight=sample_weight,
            eval_set=[(monitor.X, monitor.y)],
            sample_weight_eval_set=_wrap_weights(monitor),
            verbose=False,
        )


class UserCatBoost(UserBooster):
    """CatBoost with a user's parameters and its own categorical statistics."""

    library = "catboost"
    objectives = catboost_model.OBJECTIVES
    default_round_count = 1000
    # CatBoost otherwise derives the rate from the round count, which early stopping changes.
    DEFAULT_LEARNING_RATE = 0.05

    def check_gpu_support(self) -> None:
        """See `Estimator.check_gpu_support`."""
        catboost_model.check_catboost_gpu()

    def _fit_booster(
        self,
        frame: pd.DataFrame,
        y: Array,
        sample_weight: Array | None,
        params: BoosterParams,
        objective: Any,
        context: FitContext,
    ) -> Any:
        import catboost

        options: Params = params.options | catboost_model.RUNTIME_OPTIONS
        if not params.is_stopping_disabled:
            options.setdefault("learning_rate", self.DEFAULT_LEARNING_RATE)
        monitor = context.monitor
        if context.device == "cuda":
            options |= catboost_model.get_device_options(context)
            for name in CATBOOST_COLUMN_SAMPLING_NAMES:
                options.pop(name, None)
            # A GPU's default bootstrap rejects `subsample`, and MVS supports only one output.
            bootstrap_type = options.get("bootstrap_type", "MVS" if "subsample" in options else "")
            if bootstrap_type == "MVS":
                options["bootstrap_type"] = "Bernoulli"
                options.pop("mvs_reg", None)
        else:
            for name in options.keys() & {"bootstrap_type", "score_function"}:
                options[name] = CATBOOST_CPU_VALUES.get(options[name], options[name])
        if isinstance(metric := options.get("eval_metric"), str):
            options["eval_metric"] = EQUIVALENT_OBJECTIVES.get(metric, metric)
        booster_class = (
            catboost.CatBoostClassifier if self.is_classifier_ else catboost.CatBoostRegressor
        )
        booster = booster_class(
            loss_function=objective,
            iterations=params.round_count,
            random_seed=params.seed,
            thread_count=context.thread_count,
            **options,
        )
        train_pool = self._build_pool(frame, y, sample_weight)
        if monitor is None:
            with catboost_model.lock_device(context):
                return booster.fit(train_pool)
        metric = options.get("eval_metric", objective)
        if isinstance(metric, str):
            metric_name, is_maximized = metric, catboost.core.is_maximizable_metric(metric)
        else:
            metric_name, is_maximized = type(metric).__name__, metric.is_max_optimal()
        callback = catboost_model.MonitorCallback(
            monitor, params.stopping_rounds, metric_name, is_maximized
        )
        eval_pool = self._build_pool(monitor.X, monitor.y, monitor.sample_weight)
        with catboost_model.lock_device(context):
            return catboost_model.fit_with_monitor(booster, train_pool, eval_pool, callback)

    def _predict_frame(self, frame: pd.DataFrame, **options: Any) -> Array:
        predictions = super()._predict_frame(frame, thread_count=self.thread_count_)
        # That objective's second column is the variance.
        return predictions[:, 0] if self.objective_ == "RMSEWithUncertainty" else predictions

    def _prepare_frame(self, X: Any) -> pd.DataFrame:
        """CatBoost rejects missing categories, so they become the integer code -1."""
        frame = super()._prepare_frame(X)
        self.categorical_names_ = list(frame.select_dtypes("category"))
        return frame.assign(**{name: frame[name].cat.codes for name in self.categorical_names_})

    def _build_pool(self, frame: pd.DataFrame, y: Array, sample_weight: Array | None) -> Any:
        import catboost

        return catboost.Pool(
            frame,
            y,
            weight=sample_weight,
            cat_features=self.categorical_names_,
            thread_count=self.thread_count_,
        )


def _wrap_weights(monitor: LossMonitor) -> list[Any] | None:
    return None if monitor.sample_weight is None else [monitor.sample_weight]


USER_BOOSTERS: dict[str, type[UserBooster]] = {
    "lightgbm": UserLightGBM,
    "xgboost": UserXGBoost,
    "catboost": UserCatBoost,
}
