"""The first step of every matrix preprocessor: numbers, category codes and indicators.

The steps exchange blocks: arrays of shape (column_count, row_count). In that layout each column
is contiguous, and one NumPy call transforms all columns, which keeps single-row latency low.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from foldstack.arrays import Array
from foldstack.features.levels import (
    compute_offsets,
    fit_category_codes,
    is_constant,
    is_identifier,
    shift_level_indices,
)
from foldstack.features.table import MAX_ONE_HOT_LEVELS, FeatureTable
from foldstack.features.target_encoding import TargetEncoder, TrainingLabels

MAX_ONE_HOT_CELLS = 4e7
MIN_ONE_HOT_LEVELS = 4
# In a column that is only partly one-hot encoded, a level's minimum frequency is 1 / this value.
RARE_LEVEL_DIVISOR = 300


def count_one_hot_levels(row_count: int, categorical_count: int) -> int:
    """Return the one-hot level count per categorical column, within `MAX_ONE_HOT_CELLS`."""
    max_level_count = MAX_ONE_HOT_CELLS / row_count / max(categorical_count, 1)
    return int(np.clip(max_level_count, MIN_ONE_HOT_LEVELS, MAX_ONE_HOT_LEVELS))


def stack_columns(columns: Sequence[Array], row_count: int, dtype: DTypeLike) -> Array:
    """Copy `columns`, of which there may be none, into a block."""
    return np.array(columns, dtype).reshape(len(columns), row_count)


class EncodedColumns(NamedTuple):
    """The blocks of a table.

    Attributes:
        numbers: The numeric columns; NaN where missing.
        codes: The categorical columns, numbered by frequency; -1 where missing or unseen.
        target_encodings: The target-encoded categoricals, which are not fully one-hot encoded.
    """

    numbers: Array
    codes: Array
    target_encodings: Array


class ColumnEncoder:
    """Converts a table to `EncodedColumns`, omitting constant columns and identifiers."""

    def fit_transform(self, table: FeatureTable, labels: TrainingLabels) -> EncodedColumns:
        """Fit on the training rows in `table` and encode them."""
        self.numeric_indices_: list[int] = []
        self.categorical_indices_: list[int] = []
        code_lookups = []
        code_columns = []
        for index, column in enumerate(table.columns):
            if is_constant(column.values):
                continue
            if column.levels is None:
                self.numeric_indices_.append(index)
                continue
            code_lookup, codes = fit_category_codes(column.values, len(column.levels))
            if not is_identifier(codes):
                self.categorical_indices_.append(index)
                code_lookups.append(code_lookup)
                code_columns.append(codes)
        self.code_lookup_ = np.concatenate([np.empty(0, np.int32), *code_lookups])
        self.offsets_ = compute_offsets([len(code_lookup) for code_lookup in code_lookups])

        one_hot_count = count_one_hot_levels(table.row_count, len(code_columns))
        has_many_levels = [codes.max() >= one_hot_count for codes in code_columns]
        self.target_encoded_indices_ = np.flatnonzero(has_many_levels)
        self.target_encoder_ = TargetEncoder()
        target_encodings = self.target_encoder_.fit_transform(
            [code_columns[index] for index in self.target_encoded_indices_], labels
        )

        numeric_columns = [table.columns[index].values for index in self.numeric_indices_]
        self.dtype_ = np.result_type(np.float32, *{values.dtype for values in numeric_columns})
        return EncodedColumns(
            stack_columns(numeric_columns, table.row_count, self.dtype_),
            stack_columns(code_columns, table.row_count, np.int32),
            target_encodings,
        )

    def transform(self, columns: Sequence[Array]) -> EncodedColumns:
        """Encode new rows, given the values of every column of the fitted table."""
        row_count = len(columns[0])
        numeric_columns = [columns[index] for index in self.numeric_indices_]
        categorical_columns = [columns[index] for index in self.categorical_indices_]
        level_indices = stack_columns(categorical_columns, row_count, np.float32)
        codes = self.code_lookup_[shift_level_indices(level_indices) + self.offsets_]
        return EncodedColumns(
            stack_columns(numeric_columns, row_count, self.dtype_),
            codes,
            self.target_encoder_.transform(codes[self.target_encoded_indices_]),
        )


class IndicatorEncoder:
    """One-hot encodes the frequent levels, and marks where each number is missing."""

    def fit_transform(self, columns: EncodedColumns) -> Array:
        """Choose the indicators from the training rows, and return their boolean block."""
        categorical_count, row_count = columns.codes.shape
        one_hot_count = count_one_hot_levels(row_count, categorical_count)
        source_indices: list[int] = []
        indicated_codes: list[int] = []
        for index, codes in enumerate(columns.codes):
            counts = np.bincount(codes + 1)  # Index 0 counts the missing values.
            is_fully_encoded = len(counts) <= one_hot_count + 1
            min_count = 1 if is_fully_encoded else row_count / RARE_LEVEL_DIVISOR
            frequent_codes = np.flatnonzero(counts[: one_hot_count + 1] >= min_count) - 1
            source_indices += [index] * len(frequent_codes)
            indicated_codes += frequent_codes.tolist()
        self.source_indices_ = np.array(source_indices, np.intp)
        self.codes_ = np.array(indicated_codes, np.int8)[:, None]
        self.incomplete_indices_ = np.flatnonzero(np.isnan(columns.numbers).any(axis=1))
        return self.transform(columns)

    def transform(self, columns: EncodedColumns) -> Array:
        """Return the boolean block of the indicators."""
        # Codes are narrowed first, because each column is repeated once for every level.
        codes = np.minimum(columns.codes, MAX_ONE_HOT_LEVELS).astype(np.int8)
        one_hot = codes[self.source_indices_] == self.codes_
        return np.concatenate([one_hot, np.isnan(columns.numbers[self.incomplete_indices_])])
