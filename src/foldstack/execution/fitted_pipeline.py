"""The fitted state of one fit task: an encoder and a predictor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.exceptions import FoldstackError
from foldstack.features.extra_statistics import ExtraStatistics
from foldstack.features.preprocessors import Preprocessor
from foldstack.features.table import FeatureTable
from foldstack.models.estimator import Predictor


@dataclass(frozen=True)
class FittedEncoder:
    """Converts a feature table to the matrix that a model was trained on."""

    encoding: str
    extra_statistics: ExtraStatistics | None
    preprocessor: Preprocessor

    def add_extra_statistics(self, table: FeatureTable) -> FeatureTable:
        """Append the target statistics of the extra table, if the model uses them."""
        return table if self.extra_statistics is None else self.extra_statistics.transform(table)

    def transform(self, table: FeatureTable) -> Any:
        """Return the matrix for `table`, or None if it has no rows."""
        if table.row_count == 0:
            return None
        return self.preprocessor.transform(self.add_extra_statistics(table))


@dataclass(frozen=True)
class FittedPipeline:
    """One model fitted on one split.

    Attributes:
        encoder: Produces the input of `predict_encoded`.
        predictor: Predicts on the training scale.
        target: The dataset's target.
        modifies_input: Whether `predictor` may write to its input.
    """

    encoder: FittedEncoder
    predictor: Predictor
    target: Target
    modifies_input: bool

    def predict_encoded(self, matrix: Any) -> Array:
        """Return predictions of shape (row_count, output_count), on the original scale.

        Raises:
            FoldstackError: The predictor returned another shape.
        """
        if matrix is None:
            return np.empty((0, self.target.output_count), self.target.dtype)
        predictions = self.predictor.predict(matrix.copy() if self.modifies_input else matrix)
        expected_shape = (matrix.shape[0], self.target.output_count)
        if predictions.shape != expected_shape:
            raise FoldstackError(
                f"The predictions have shape {predictions.shape}; expected {expected_shape}."
            )
        return self.target.inverse_transform(predictions).astype(self.target.dtype)
