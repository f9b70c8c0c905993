"""Post-processing of the final predictions by the user's `adjust` function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.exceptions import FoldstackError, wrap_user_errors


@dataclass(frozen=True)
class Predictions:
    """The type of both arguments of `adjust(known, new)`.

    Predictions have shape (row_count,) for regression and for binary classification, where they
    are the positive class's probability. Otherwise they have a column per class or per target.

    Attributes:
        final: The ensemble's predictions.
        models: The predictions of each model's best trial and of each import, by name.
        rows: The table that `features` returned, for these rows.
        y: The numbers or class codes; None for the rows to predict.
        weight: The sample weights; None if there are none, and for the rows to predict.
    """

    final: Array
    models: Mapping[str, Array]
    rows: pd.DataFrame
    y: Array | None = None
    weight: Array | None = None


PostprocessFunction = Callable[[Predictions, Predictions], Any]


class AccessTrackingMapping(Mapping[str, Array]):
    """Returns copies of predictions in the user's shape, and adds each key read to a set."""

    def __init__(self, target: Target, predictions: Mapping[str, Array], accessed_names: set[str]):
        self._target = target
        self._predictions = predictions
        self._accessed_names = accessed_names

    def __getitem__(self, name: str) -> Array:
        predictions = self._predictions[name]
        self._accessed_names.add(name)
        return self._target.to_user_shape(predictions).astype(float)

    def __iter__(self) -> Iterator[str]:
        return iter(self._predictions)

    def __len__(self) -> int:
        return len(self._predictions)


@dataclass(frozen=True)
class Postprocessor:
    """The user's `adjust` function with the labelled rows that it may fit on.

    Attributes:
        function: The user's `adjust`.
        target: The dataset's target.
        known: The OOF predictions of the labelled rows, of shape (row_count, output_count).
        accessed_names: Receives the name of each model whose predictions `function` reads.
    """

    function: PostprocessFunction
    target: Target
    known: Predictions
    accessed_names: set[str]

    def transform(
        self, predictions: Array, named_predictions: Mapping[str, Array], frame: pd.DataFrame
    ) -> Array:
        """Return the post-processed `predictions`, of shape (row_count, output_count).

        Args:
            predictions: The ensemble's predictions for the new rows.
            named_predictions: The models' predictions for the new rows, in the same shape.
            frame: The label-free features of the new rows.

        Raises:
            FoldstackError: `function` raised an exception or returned invalid predictions.
        """
        # The first fold in time order has no known rows.
        if len(predictions) == 0 or len(self.known.final) == 0:
            return predictions
        known = self._copy_in_user_shape(self.known)
        new = self._copy_in_user_shape(Predictions(predictions, named_predictions, frame))
        with wrap_user_errors("`adjust`"):
            result = np.asarray(self.function(known, new), float)
        if result.shape != new.final.shape or not np.isfinite(result).all():
            raise FoldstackError(
                "`adjust` must return finite numbers, in the shape of `new.final`."
            )
        result = self.target.from_user_shape(result)
        if self.target.is_classification and not self._has_valid_probabilities(result):
            raise FoldstackError("`adjust` must return probabilities, from 0 to 1.")
        return result

    def _copy_in_user_shape(self, predictions: Predictions) -> Predictions:
        """Copy every field, because `function` may modify its arguments."""
        return Predictions(
            final=self.target.to_user_shape(predictions.final).copy(),
            models=AccessTrackingMapping(self.target, predictions.models, self.accessed_names),
            rows=predictions.rows.copy(deep=False),
            y=None if predictions.y is None else predictions.y.copy(),
            weight=None if predictions.weight is None else predictions.weight.copy(),
        )

    def _has_valid_probabilities(self, predictions: Array) -> bool:
        return all(
            probabilities.min() >= 0 and probabilities.sum(axis=1).min() > 0
            for probabilities in self.target.split_predictions(predictions)
        )
