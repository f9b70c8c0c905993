"""The base class of estimators that use early stopping, native categories or a device."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.models.context import FitContext, Params

# A subsample keeps at least this many rows of each class.
MIN_SAMPLED_CLASS_ROWS = 5
MIN_PROBABILITY = 1e-12


class Predictor(Protocol):
    """A fitted model."""

    def predict(self, X: Any) -> Array:
        """Return predictions of shape (row_count, output_count)."""
        ...


class Estimator(ABC):
    """An estimator that receives a `FitContext`. Every built-in model uses this class.

    foldstack copies the estimator, applies a trial's parameters with `set_params`, and fits the
    copy. Every class of `context.target` is present in `y`.

    Attributes:
        params: The parameters. With early stopping, `params["rounds"]` is the round count,
            unless `context.monitor` is set.
        supports_sample_weight: Whether `fit` uses `sample_weight`.
        supports_multi_target: Whether one fit predicts several targets. Otherwise each target
            is fitted separately.
        standardizes_target: Whether a regression target is scaled to mean 0 and variance 1.
        modifies_input: Whether `fit` or `predict` may write to `X`, which prevents caching it.
        min_class_rows: Classes with fewer training rows are excluded from the fit.
        required_packages: The optional distributions that `fit` imports. Their versions enter
            the cache key.
        uses_pretrained_weights: Whether `fit` reads `context.weights_directory`, whose files
            then enter the cache key.
    """

    supports_sample_weight = True
    supports_multi_target = False
    standardizes_target = True
    modifies_input = False
    min_class_rows = 1
    required_packages: tuple[str, ...] = ()
    uses_pretrained_weights = False

    def __init__(self, **params: Any):
        self.params: Params = params

    def set_params(self, **params: Any) -> Self:
        """Merge `params` into the current parameters."""
        self.params = self.params | params
        return self

    @abstractmethod
    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """Fit on `X` of shape (row_count, column_count) and `y`, class codes or numbers."""

    @abstractmethod
    def predict(self, X: Any) -> Array:
        """Return shape (row_count, output_count): class probabilities, or one value per target."""

    def check_gpu_support(self) -> None:  # noqa: B027
        """Raise `FoldstackError` if the library in this worker cannot use its GPU."""

    def export_params(self) -> Params:
        """Return the parameters in the form that `Model(params=...)` accepts."""
        return self.params


def subsample_rows(
    X: Any, y: Array, sample_weight: Array | None, max_row_count: int, context: FitContext
) -> tuple[Any, Array, Array | None]:
    """Return about `max_row_count` random rows, including rows of every class."""
    if len(y) <= max_row_count:
        return X, y, sample_weight
    order = np.random.default_rng(context.seed).permutation(len(y))
    class_codes = range(len(context.target.classes))
    class_samples = [order[y[order] == code][:MIN_SAMPLED_CLASS_ROWS] for code in class_codes]
    row_indices = np.unique(np.concatenate([order[:max_row_count], *class_samples]))
    return X[row_indices], y[row_indices], select_weights(sample_weight, row_indices)


def convert_to_probabilities(values: Array, target: Target) -> Array:
    """Clip and normalize a regressor's predictions of the class indicators."""
    return target.normalize(np.clip(target.from_user_shape(values), MIN_PROBABILITY, 1))


def select_weights(sample_weight: Array | None, row_indices: Array) -> Array | None:
    """Index `sample_weight`, which may be None."""
    return None if sample_weight is None else sample_weight[row_indices]
