"""Conversion of integer-coded categorical columns to category codes."""

import numpy as np

from foldstack.arrays import Array
from foldstack.features.column_encoder import EncodedColumns, stack_columns
from foldstack.features.levels import LevelEncoder, fit_levels
from foldstack.features.ranking import find_code_columns, rank_columns

# A few such columns among many numbers are usually quantities with a nonlinear effect.
MIN_CODE_FRACTION = 0.5


class IntegerCodeEncoder:
    """Moves the columns that `find_code_columns` selects from the numbers to the codes."""

    def fit_transform(self, columns: EncodedColumns, targets: Array) -> EncodedColumns:
        """Fit on the training rows and convert them."""
        numbers = columns.numbers
        self.column_indices_: list[int] = []
        if len(numbers):
            code_indices = find_code_columns(numbers, rank_columns(columns, targets))
            if len(code_indices) > max(MIN_CODE_FRACTION * len(numbers), 1):
                self.column_indices_ = code_indices
        fitted_levels = [fit_levels(numbers[index]) for index in self.column_indices_]
        self.encoder_ = LevelEncoder([levels for levels, _ in fitted_levels])
        codes = stack_columns([codes for _, codes in fitted_levels], len(targets), np.int32)
        return self._replace_numbers(columns, codes)

    def transform(self, columns: EncodedColumns) -> EncodedColumns:
        """Convert new rows. An unseen value gets `MISSING_CODE`."""
        codes = self.encoder_.transform(columns.numbers[self.column_indices_])
        return self._replace_numbers(columns, codes)

    def _replace_numbers(self, columns: EncodedColumns, codes: Array) -> EncodedColumns:
        return columns._replace(
            numbers=np.delete(columns.numbers, self.column_indices_, axis=0),
            codes=np.concatenate([columns.codes, codes]),
        )
