"""Adapters from the scikit-learn estimator interface to `Estimator`."""

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.boosting.aliases import CANONICAL_NAMES, get_library_name, match_aliases
from foldstack.models.context import FitContext, Params
from foldstack.models.estimator import Estimator, convert_to_probabilities, subsample_rows


class SklearnAdapter(Estimator):
    """Fits the scikit-learn estimator that `build_estimator` returns.

    For a classification target, a regressor is fitted on the class indicators.
    """

    @abstractmethod
    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """Return an unfitted scikit-learn estimator for the training matrix `X`."""

    def get_max_row_count(self, context: FitContext) -> int | None:
        """Return the size of the training subsample, or None to use every row."""
        return None

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        max_row_count = self.get_max_row_count(context)
        if max_row_count is not None:
            X, y, sample_weight = subsample_rows(X, y, sample_weight, max_row_count, context)
        self.target_ = context.target
        self.estimator_ = self.build_estimator(X, context)
        self.is_regressor_ = is_regressor(self.estimator_)
        if self.is_regressor_:
            y = self.target_.to_user_shape(self.target_.encode_as_predictions(y))
        fit_options = {}
        if sample_weight is not None and (name := find_weight_parameter(self.estimator_)):
            fit_options[name] = sample_weight
        self.estimator_.fit(X, y, **fit_options)
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        target, estimator = self.target_, self.estimator_
        if not target.is_classification:
            return target.from_user_shape(np.asarray(estimator.predict(X)))
        if self.is_regressor_:
            return convert_to_probabilities(np.asarray(estimator.predict(X)), target)
        if hasattr(estimator, "predict_proba"):
            return target.from_user_shape(np.asarray(estimator.predict_proba(X)))
        if hasattr(estimator, "decision_function"):
            scores = np.reshape(estimator.decision_function(X), (X.shape[0], -1))
            return target.apply_inverse_link(scores)
        return target.encode_as_predictions(np.ravel(estimator.predict(X)).astype(int))


class UserEstimator(SklearnAdapter):
    """A user's scikit-learn estimator, made reproducible and limited to its thread quota."""

    # Parameters such as Lasso's `alpha` or a Poisson loss refer to the target's own scale.
    standardizes_target = False
    modifies_input = True

    def __init__(self, estimator: Any, params: Params | None = None):
        super().__init__()
        self.params = dict(params or {})
        self.estimator = estimator
        self.supports_sample_weight = find_weight_parameter(estimator) is not None

    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """Return a copy of the user's estimator with the trial's parameters."""
        estimator = copy.deepcopy(self.estimator)
        params = self.params
        if (library := get_library_name(estimator)) in CANONICAL_NAMES:
            params = match_aliases(library, estimator.get_params(), params)
        if params:
            estimator.set_params(**params)
        if overrides := _get_runtime_overrides(estimator, context):
            estimator.set_params(**overrides)
        return estimator


def _get_runtime_overrides(estimator: Any, context: FitContext) -> Params:
    """Return values for unset `random_state` parameters, and the thread quota for `n_jobs`."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    overrides: Params = {}
    for name, value in params.items():
        leaf_name = name.rpartition("__")[2]
        if leaf_name == "random_state" and value is None:
            overrides[name] = context.seed
        elif leaf_name in ("random_state", "random_seed") and isinstance(value, int):
            if context.seed_index:
                overrides[name] = value + context.seed_index
        elif leaf_name == "n_jobs" and value is not None:
            overrides[name] = context.thread_count
    library = get_library_name(estimator)
    if library == "catboost":
        overrides |= {"allow_writing_files": False, "thread_count": context.thread_count}
        if context.seed_index and params.keys().isdisjoint({"random_state", "random_seed"}):
            overrides["random_seed"] = context.seed
    elif library == "lightgbm":
        overrides["n_jobs"] = context.thread_count
        overrides["force_col_wise"] = not params.get("force_row_wise")
    return overrides


def is_regressor(estimator: Any) -> bool:
    """Like `sklearn.base.is_regressor`, but false for an object without estimator tags."""
    if not hasattr(estimator, "__sklearn_tags__"):
        return False
    return estimator.__sklearn_tags__().estimator_type == "regressor"


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the argument of `estimator.fit` that takes sample weights, if there is one."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):
        step_name, final_step = estimator.steps[-1]
        parameter_name = find_weight_parameter(final_step)
        return None if parameter_name is None else f"{step_name}__{parameter_name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
