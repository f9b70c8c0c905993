"""The preprocessor that produces a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.features.base import Preprocessor
from foldstack.features.levels import MISSING_CODE, shift_level_indices
from foldstack.features.table import FeatureTable
from foldstack.features.target_encoding import TrainingLabels


class FramePreprocessor(Preprocessor):
    """Produces a DataFrame of unchanged numbers, and categoricals of the training levels."""

    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> pd.DataFrame:
        self.categoricals_: dict[str, tuple[Array, pd.CategoricalDtype]] = {}
        for column in table.columns:
            if column.levels is None:
                continue
            indices = shift_level_indices(column.values)
            counts = np.bincount(indices, minlength=len(column.levels) + 1)
            is_seen = counts[1:] > 0
            codes = np.where(is_seen, is_seen.cumsum() - 1, MISSING_CODE)
            code_lookup = np.concatenate([[MISSING_CODE], codes], dtype=np.int32)
            dtype = pd.CategoricalDtype(column.levels[is_seen])
            self.categoricals_[column.name] = (code_lookup, dtype)
        return self.transform(table)

    def transform(self, table: FeatureTable) -> pd.DataFrame:
        """Return a DataFrame with a RangeIndex. Unseen levels are missing values."""
        columns: dict[str, Any] = {column.name: column.values for column in table.columns}
        for name, (code_lookup, dtype) in self.categoricals_.items():
            codes = code_lookup[shift_level_indices(columns[name])]
            columns[name] = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        return pd.DataFrame(columns)
