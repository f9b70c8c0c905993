"""Run the user's feature functions and fold transformers, seeded and with aligned rows."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError, wrap_user_errors
from foldstack.features.alignment import align_rows, call_and_align, is_correlated
from foldstack.features.seeding import clone_with_seed, seed_global_generators

# Label-free features are shared by runs with different `seed` settings.
FUNCTION_SEED = 0


def apply_function(function: Callable[..., Any], frame: pd.DataFrame) -> pd.DataFrame:
    """Return the output of a feature function, in the row order of `frame`.

    Raises:
        FoldstackError: The function fails, or its rows cannot be matched to those of `frame`.
    """
    description = f"The feature function `{getattr(function, '__name__', 'features')}`"

    def call_function(rows: pd.DataFrame) -> pd.DataFrame:
        with wrap_user_errors(description), seed_global_generators(FUNCTION_SEED):
            # Copy-on-write protects `rows` from assignments to a shallow copy.
            output = function(rows.copy(deep=False))
        if not isinstance(output, pd.DataFrame):
            raise FoldstackError(
                f"{description} must return a DataFrame, not {type(output).__name__}."
            )
        return output

    return call_and_align(call_function, frame, description)


class FoldTransformer:
    """A seeded copy of a user's transformer, whose outputs are aligned with its inputs.

    Every method raises `FoldstackError` if the transformer fails or its rows cannot be aligned.
    """

    def __init__(self, transformer: Any, seed: int) -> None:
        self.seed = seed
        self.description = f"The fold transformer {type(transformer).__name__}"
        with wrap_user_errors(self.description):
            self.transformer = clone_with_seed(transformer, seed)
            supports_frames = hasattr(self.transformer, "get_feature_names_out")
            if supports_frames and hasattr(self.transformer, "set_output"):
                self.transformer.set_output(transform="pandas")

    @property
    def overrides_fit_transform(self) -> bool:
        """Whether `fit_transform` can differ from `fit` followed by `transform`."""
        from sklearn.base import TransformerMixin

        method = getattr(type(self.transformer), "fit_transform", TransformerMixin.fit_transform)
        return inspect.unwrap(method) is not inspect.unwrap(TransformerMixin.fit_transform)

    def fit(self, frame: pd.DataFrame, y: Array | None) -> Self:
        """Fit on `frame` and its labels `y`."""
        # A scikit-learn pipeline fits its steps differently in `fit` and `fit_transform`.
        method_name = "fit_transform" if self.overrides_fit_transform else "fit"
        self._call_method(method_name, frame, _convert_labels(y, frame))
        return self

    def fit_transform(self, frame: pd.DataFrame, y: Array) -> pd.DataFrame:
        """Fit on `frame` and its labels `y`, and return the transformer's output for it."""
        if not self.overrides_fit_transform:
            return self.fit(frame, y).transform(frame)

        def is_order_preserved(output: pd.DataFrame, permuted_names: list[str]) -> bool:
            # Inner folds depend on the row order, so a shuffled input would be inconclusive.
            return not permuted_names and is_correlated(output, self.transform(frame))

        output = self._call_method("fit_transform", frame, _convert_labels(y, frame))
        return align_rows(frame, output, self.description, is_order_preserved)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the fitted transformer's output, in the row order of `frame`."""
        return call_and_align(
            lambda rows: self._call_method("transform", rows), frame, self.description
        )

    def _call_method(self, name: str, frame: pd.DataFrame, *arguments: Any) -> Any:
        with wrap_user_errors(self.description), seed_global_generators(self.seed):
            return getattr(self.transformer, name)(frame.copy(), *arguments)


def _convert_labels(y: Array | None, frame: pd.DataFrame) -> pd.Series | pd.DataFrame | None:
    if y is None:
        return None
    return pd.Series(y, frame.index) if y.ndim == 1 else pd.DataFrame(y, frame.index)
