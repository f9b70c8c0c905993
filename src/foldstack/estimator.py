"""foldstack as scikit-learn estimators."""

import tempfile
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from time import monotonic
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from foldstack.arrays import Array
from foldstack.config import SEED_LIMIT
from foldstack.data.labelled_rows import MIN_TRAIN_ROW_COUNT
from foldstack.evaluation.metrics import Metric, find_metric
from foldstack.exceptions import FoldstackError
from foldstack.models.model import Model
from foldstack.pipeline.project import open_project, separate_code_arguments
from foldstack.pipeline.training import TrainOptions, train_models
from foldstack.result import Result

TARGET_COLUMN = "foldstack target"
WEIGHT_COLUMN = "foldstack weight"


class _FoldStackEstimator(BaseEstimator):
    """The search and the ensemble, in a temporary directory that `fit` removes."""

    _default_metric: str

    def __init__(
        self,
        *,
        time: float | None = None,
        trials: int | None = None,
        models: Sequence[str | Model] | None = None,
        metric: str | Metric | None = None,
        folds: int | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ):
        self.time = time
        self.trials = trials
        self.models = models
        self.metric = metric
        self.folds = folds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search the base models and fit the ensemble.

        Args:
            X: A DataFrame or an array of shape (row_count, column_count). It may contain missing
                values, categories, dates and text.
            y: Shape (row_count,).
            sample_weight: Shape (row_count,), or None.

        Raises:
            ValueError: The data or a parameter is invalid, or no model could be fitted.
        """
        start_time = monotonic()
        table = self._validate_features(X, reset=True)
        if len(table) < MIN_TRAIN_ROW_COUNT:
            raise ValueError(f"X has n_samples={len(table)}; the minimum is {MIN_TRAIN_ROW_COUNT}.")
        table[TARGET_COLUMN] = self._encode_target(_validate_target(y, table))
        settings, code = separate_code_arguments(self.metric or self._default_metric, self.models)
        self._validate_metric(settings["metric"], code.get("metric"))
        seed = _convert_to_seed(self.random_state)
        settings |= {"target": TARGET_COLUMN, "folds": self.folds, "seed": seed}
        if sample_weight is not None:
            table[WEIGHT_COLUMN] = _validate_weights(sample_weight, table)
            settings["weight"] = WEIGHT_COLUMN
        options = TrainOptions(
            overrides={"time": self.time, "trials": self.trials},
            job_count=self.n_jobs if self.n_jobs and self.n_jobs > 0 else None,
            # Only a worker process can be stopped at a deadline.
            is_in_process=self.n_jobs == 1 and self.time is None,
            keeps_ensemble=True,
            start_time=start_time,
        )
        with tempfile.TemporaryDirectory(prefix="foldstack-") as output_directory:
            try:
                project = open_project(
                    None, Path(output_directory), settings, code, {"train": table}
                )
                run = train_models(project, options)
            except FoldstackError as error:
                raise ValueError(str(error)) from error
        assert run.ensemble is not None
        self.ensemble_ = run.ensemble
        self.cv_score_ = run.record.cv_score
        self.leaderboard_ = Result(run).leaderboard
        oof_predictions = run.oof_predictions
        self.oof_predictions_ = oof_predictions if run.target.classes else oof_predictions[:, 0]
        return self

    def _encode_target(self, y: Array) -> Array:
        raise NotImplementedError

    def _validate_metric(self, name: str, user_metric: Metric | None) -> None:
        """The metric determines the target type, so it must agree with the estimator's."""
        try:
            is_regression_metric = find_metric(name, user_metric).needs == "number"
        except FoldstackError as error:
            raise ValueError(str(error)) from error
        if is_regression_metric != is_regressor(self):
            metric_type = "regression" if is_regression_metric else "classification"
            raise ValueError(f"{type(self).__name__} cannot use the {metric_type} metric {name!r}.")

    def _validate_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame whose columns are named as in `fit`."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        default_names = [f"x{index}" for index in range(X.shape[1])]
        names = getattr(self, "feature_names_in_", default_names)
        return pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True).infer_objects()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.non_deterministic = self.time is not None
        return tags


class FoldStackClassifier(ClassifierMixin, _FoldStackEstimator):
    """A tuned stack of classifiers.

    Args:
        time: The time budget of `fit`, in seconds.
        trials: Trials for each model, instead of `time`.
        models: The only models to train: built-in names and `Model` objects.
        metric: A metric's name or a `Metric`; by default, "log_loss".
        folds: The fold count; by default, it depends on the row count.
        n_jobs: The maximum worker count; by default, one for each core.
        random_state: The seed of the folds and the models.

    Attributes:
        classes_: The sorted labels.
        oof_predictions_: The ensemble's OOF probabilities, of shape (row_count, class_count).
        leaderboard_: A DataFrame of each model's CV score and ensemble weight.
        cv_score_: The nested-CV estimate of the metric.
        ensemble_: The `FittedEnsemble`.
    """

    _default_metric = "log_loss"

    def predict(self, X: Any) -> Array:
        """Return labels of shape (row_count,)."""
        frame = self._validate_features(X, reset=False)
        return self.classes_[self.ensemble_.compute_predictions(frame).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (row_count, class_count), in the order of `classes_`."""
        frame = self._validate_features(X, reset=False)
        return self.ensemble_.predict_proba(frame)

    def _encode_target(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes


class FoldStackRegressor(RegressorMixin, _FoldStackEstimator):
    """A tuned stack of regressors.

    Args:
        time: The time budget of `fit`, in seconds.
        trials: Trials for each model, instead of `time`.
        models: The only models to train: built-in names and `Model` objects.
        metric: A metric's name or a `Metric`; by default, "rmse".
        folds: The fold count; by default, it depends on the row count.
        n_jobs: The maximum worker count; by default, one for each core.
        random_state: The seed of the folds and the models.

    Attributes:
        oof_predictions_: The ensemble's OOF predictions, of shape (row_count,).
        leaderboard_: A DataFrame of each model's CV score and ensemble weight.
        cv_score_: The nested-CV estimate of the metric.
        ensemble_: The `FittedEnsemble`.
    """

    _default_metric = "rmse"

    def predict(self, X: Any) -> Array:
        """Return numbers of shape (row_count,)."""
        frame = self._validate_features(X, reset=False)
        return self.ensemble_.predict(frame)

    def _encode_target(self, y: Array) -> Array:
        return y.astype(float)


def _convert_to_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, Integral):
        return int(random_state) % SEED_LIMIT
    return int(check_random_state(random_state).randint(SEED_LIMIT))


def _validate_target(y: Any, table: pd.DataFrame) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    check_consistent_length(table, y)
    return y


def _validate_weights(sample_weight: Any, table: pd.DataFrame) -> Array:
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (len(table),):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(len(table),)}.")
    return weights
