"""Count encoding of category codes."""

from collections.abc import Sequence

import numpy as np

from foldstack.arrays import Array
from foldstack.features.column_encoder import stack_columns
from foldstack.features.levels import compute_offsets

# With more rows for each level, a target encoding is reliable, and the count adds little to it.
MAX_ROWS_PER_LEVEL = 50


class CountEncoder:
    """Replaces a code with the number of other training rows that have it.

    Only the columns whose levels have few rows are encoded.
    """

    def fit_transform(self, code_columns: Sequence[Array], row_count: int) -> Array:
        """Fit, and return the float32 block of the training rows."""
        self.column_indices_ = [
            index
            for index, codes in enumerate(code_columns)
            if codes.max() * MAX_ROWS_PER_LEVEL > row_count
        ]
        selected_columns = [code_columns[index] for index in self.column_indices_]
        level_counts = [np.bincount(codes + 1) for codes in selected_columns]
        self.counts_ = np.concatenate([[], *level_counts]).astype(np.float32)
        self.offsets_ = compute_offsets([len(counts) for counts in level_counts])
        # A missing value shares its code with the unseen levels, whose count is 0.
        self.counts_[self.offsets_] = 0
        counts = self._look_up_counts(stack_columns(selected_columns, row_count, np.int32))
        return np.maximum(counts - 1, 0)

    def transform(self, codes: Array) -> Array:
        """Encode `codes`, of shape (column_count, row_count)."""
        return self._look_up_counts(codes[self.column_indices_])

    def _look_up_counts(self, codes: Array) -> Array:
        return self.counts_[codes + (self.offsets_ + 1)]
