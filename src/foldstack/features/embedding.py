"""The preprocessors for networks that learn an embedding of each category level."""

import numpy as np

from foldstack.arrays import Array
from foldstack.features.base import MatrixPreprocessor
from foldstack.features.column_encoder import EncodedColumns, stack_columns
from foldstack.features.engineered import FeatureEngineer
from foldstack.features.levels import MISSING_CODE, LevelEncoder, fit_levels
from foldstack.features.numeric import MedianImputer
from foldstack.features.target_encoding import TrainingLabels

# Rarer levels share `MISSING_CODE`, because an embedding would memorize their labels.
MIN_ROWS_PER_LEVEL = 10
# A number is also a category if this fraction of its non-missing values are not rare.
MIN_RECURRING_FRACTION = 0.9
MAX_RECURRING_COLUMNS = 30


class EmbeddingPreprocessor(MatrixPreprocessor):
    """Codes of categories and of recurring numbers, then imputed numbers and missing indicators."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        return self._fit_embedding_blocks(columns, [])

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        return self._transform_embedding_blocks(columns, [])

    def _fit_embedding_blocks(
        self, columns: EncodedColumns, derived_blocks: list[Array]
    ) -> list[Array]:
        number_codes = self._fit_recurring_numbers(columns.numbers)
        codes = np.concatenate([columns.codes, number_codes])
        self.categorical_count_ = len(codes)
        self.level_counts_ = np.array([_count_frequent_levels(column) for column in codes])
        self.incomplete_indices_ = np.flatnonzero(np.isnan(columns.numbers).any(axis=1))
        self.imputer_ = MedianImputer()
        self.imputer_.fit_transform(_join_numbers(columns, derived_blocks))
        return self._transform_embedding_blocks(columns, derived_blocks)

    def _transform_embedding_blocks(
        self, columns: EncodedColumns, derived_blocks: list[Array]
    ) -> list[Array]:
        number_codes = self.number_encoder_.transform(columns.numbers[self.recurring_indices_])
        codes = np.concatenate([columns.codes, number_codes])
        codes[codes >= self.level_counts_[:, None]] = MISSING_CODE
        numbers = self.imputer_.transform(_join_numbers(columns, derived_blocks))
        # A derived column may be missing in every training row, and so have no median.
        np.nan_to_num(numbers, copy=False)
        return [codes, numbers, np.isnan(columns.numbers[self.incomplete_indices_])]

    def _fit_recurring_numbers(self, numbers: Array) -> Array:
        """Select the numeric columns that are also categories, and return their codes."""
        self.recurring_indices_: list[int] = []
        column_levels = []
        code_columns = []
        for index, values in enumerate(numbers):
            levels, codes = fit_levels(values)
            recurring_fraction = np.mean(
                codes[codes != MISSING_CODE] < _count_frequent_levels(codes)
            )
            if len(levels.values) > 2 and recurring_fraction >= MIN_RECURRING_FRACTION:
                self.recurring_indices_.append(index)
                column_levels.append(levels)
                code_columns.append(codes)
            if len(code_columns) == MAX_RECURRING_COLUMNS:
                break
        self.number_encoder_ = LevelEncoder(column_levels)
        return stack_columns(code_columns, numbers.shape[1], np.int32)


class EngineeredEmbeddingPreprocessor(EmbeddingPreprocessor):
    """The embedding matrix with engineered features."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        self.engineer_ = FeatureEngineer()
        engineered_blocks = []
        if len(columns.numbers) or len(columns.codes):
            engineered_blocks = self.engineer_.fit_transform(columns, labels, total_row_count)
        return self._fit_embedding_blocks(columns, engineered_blocks)

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        return self._transform_embedding_blocks(columns, self.engineer_.transform(columns))


def _count_frequent_levels(codes: Array) -> int:
    """Codes are ranked by frequency, so the frequent levels are those below the result."""
    return int(np.count_nonzero(np.bincount(codes + 1)[1:] >= MIN_ROWS_PER_LEVEL))


def _join_numbers(columns: EncodedColumns, derived_blocks: list[Array]) -> Array:
    blocks = [columns.numbers, columns.target_encodings, *derived_blocks]
    return np.concatenate(blocks, dtype=np.float32)
