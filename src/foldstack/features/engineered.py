"""Generic engineered features: functions of two columns that trees approximate poorly."""

from collections.abc import Sequence
from itertools import combinations
from math import ceil

import numpy as np

from foldstack.arrays import Array
from foldstack.features.column_encoder import EncodedColumns
from foldstack.features.count_encoding import CountEncoder
from foldstack.features.levels import LevelEncoder, Levels, fit_levels, has_repeated_values
from foldstack.features.neighbor_encoding import select_neighbor_encoders
from foldstack.features.pair_arithmetic import (
    MAIN_OPERAND_COUNT,
    PairArithmetic,
    select_operands,
    select_pair_features,
)
from foldstack.features.ranking import find_code_columns, rank_columns
from foldstack.features.target_encoding import TargetEncoder, TrainingLabels

MAX_ENGINEERED_CELLS = 8e7  # 320 MB of float32

MAX_CANDIDATE_COLUMNS = 40
MAX_ENCODED_COLUMNS = 16
MAX_CROSSED_COLUMNS = 7
MAX_CROSSED_COLUMNS_MULTI_OUTPUT = 5
MIN_ROWS_PER_LEVEL = 5
MIN_ROWS_PER_CROSSED_LEVEL = 3


class FeatureEngineer:
    """Arithmetic, target encodings and neighbor encodings of the most important columns."""

    def fit_transform(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        """Fit on the training rows and return their blocks.

        Args:
            columns: The training rows, with at least one column.
            labels: Their labels.
            total_row_count: The row count that `MAX_ENGINEERED_CELLS` applies to.
        """
        numbers = columns.numbers
        ranking = rank_columns(columns, labels.targets)
        operand_indices = select_operands(numbers, ranking.indices)
        max_count = int(MAX_ENGINEERED_CELLS / total_row_count) // 2
        pair_features = select_pair_features(numbers, operand_indices, ranking)
        self.arithmetic_ = PairArithmetic(pair_features[:max_count])
        # The residuals of a group are correlated, which `find_code_columns` would misattribute.
        code_indices = [] if labels.is_grouped else find_code_columns(numbers, ranking)
        self.interaction_encoder_ = InteractionEncoder(max_count, code_indices)
        self.neighbor_encoders_ = select_neighbor_encoders(
            numbers, operand_indices[:MAIN_OPERAND_COUNT], ranking
        )
        # Neighbor blocks are computed first because their intermediates are the largest.
        neighbor_blocks = [
            encoder.fit_transform(numbers, labels) for encoder in self.neighbor_encoders_
        ]
        interactions = self.interaction_encoder_.fit_transform(columns, ranking.indices, labels)
        return [self.arithmetic_.transform(numbers), interactions, *neighbor_blocks]

    def transform(self, columns: EncodedColumns) -> list[Array]:
        """Return the blocks of new rows."""
        return [
            self.arithmetic_.transform(columns.numbers),
            self.interaction_encoder_.transform(columns),
            *(encoder.transform(columns.numbers) for encoder in self.neighbor_encoders_),
        ]


class InteractionEncoder:
    """Target encodings of columns whose values repeat, numeric ones too, alone and in pairs.

    `CountEncoder` also encodes them, unless the rows are grouped.

    Args:
        max_count: The maximum number of output columns.
        code_column_indices: The numeric columns that act as categories. These need fewer repeats.
    """

    def __init__(self, max_count: int, code_column_indices: Sequence[int]) -> None:
        self.max_count = max_count
        self.code_column_indices = code_column_indices

    def fit_transform(
        self, columns: EncodedColumns, ranking: Sequence[int], labels: TrainingLabels
    ) -> Array:
        """Fit, and return the cross-fitted block of the training rows.

        Args:
            columns: The training rows.
            ranking: Indices into the numbers followed by the codes, by decreasing importance.
            labels: The training labels.
        """
        target_count = labels.targets.shape[1]
        code_columns, is_categorical = self._fit_columns(columns, ranking)
        # Target encoding a two-level column adds no information for trees.
        self.single_indices_ = np.flatnonzero([codes.max() > 1 for codes in code_columns])
        crossed_count = (
            MAX_CROSSED_COLUMNS if target_count == 1 else MAX_CROSSED_COLUMNS_MULTI_OUTPUT
        )
        encoded_columns = [code_columns[index] for index in self.single_indices_]
        encoded_columns += self._fit_pairs(code_columns[:crossed_count], is_categorical)
        self.encoded_count_ = ceil(self.max_count / target_count)
        encoded_columns = encoded_columns[: self.encoded_count_]
        self.target_encoder_ = TargetEncoder()
        self.count_encoder_ = CountEncoder()
        # A training row's count would include its own group, unlike the count of a new row.
        counted_columns = [] if labels.is_grouped else encoded_columns
        blocks = [
            self.target_encoder_.fit_transform(encoded_columns, labels),
            self.count_encoder_.fit_transform(counted_columns, len(labels.targets)),
        ]
        return np.concatenate(blocks)[: self.max_count]

    def transform(self, columns: EncodedColumns) -> Array:
        """Return the block of new rows."""
        numeric_codes = self.numeric_encoder_.transform(columns.numbers[self.numeric_indices_])
        codes = np.concatenate([columns.codes, numeric_codes])[self.code_indices_]
        keys = _combine_codes(codes[self.left_indices_], codes[self.right_indices_], self.strides_)
        encoded = np.concatenate([codes[self.single_indices_], self.pair_encoder_.transform(keys)])
        encoded = encoded[: self.encoded_count_]
        blocks = [self.target_encoder_.transform(encoded), self.count_encoder_.transform(encoded)]
        return np.concatenate(blocks)[: self.max_count]

    def _fit_columns(
        self, columns: EncodedColumns, ranking: Sequence[int]
    ) -> tuple[list[Array], list[bool]]:
        """Select the most important columns whose values repeat.

        Returns:
            Their codes, and whether each one is or acts as a category.
        """
        numeric_count, row_count = columns.numbers.shape
        self.numeric_indices_: list[int] = []
        self.code_indices_: list[int] = []  # Into `columns.codes` followed by the numeric codes.
        numeric_levels: list[Levels] = []
        code_columns = []
        categorical_flags = []
        for index in ranking[:MAX_CANDIDATE_COLUMNS]:
            if index < numeric_count:
                levels, codes = fit_levels(columns.numbers[index])
            else:
                codes = columns.codes[index - numeric_count]
            is_categorical = index >= numeric_count or index in self.code_column_indices
            has_large_levels = codes.max() < row_count / MIN_ROWS_PER_LEVEL
            if not (has_large_levels or (is_categorical and has_repeated_values(codes))):
                continue
            if index < numeric_count:
                self.code_indices_.append(len(columns.codes) + len(numeric_levels))
                self.numeric_indices_.append(index)
                numeric_levels.append(levels)
            else:
                self.code_indices_.append(index - numeric_count)
            code_columns.append(codes)
            categorical_flags.append(is_categorical)
            if len(code_columns) == MAX_ENCODED_COLUMNS:
                break
        self.numeric_encoder_ = LevelEncoder(numeric_levels)
        return code_columns, categorical_flags

    def _fit_pairs(
        self, code_columns: Sequence[Array], is_categorical: Sequence[bool]
    ) -> list[Array]:
        """Select the pairs of `code_columns` whose values repeat, and return their codes."""
        self.left_indices_: list[int] = []
        self.right_indices_: list[int] = []
        strides = []
        pair_levels = []
        pair_columns = []
        for left, right in combinations(range(len(code_columns)), 2):
            stride = code_columns[right].max() + 2
            keys = _combine_codes(code_columns[left], code_columns[right], stride)
            levels, codes = fit_levels(keys)
            has_large_levels = codes.max() < len(codes) / MIN_ROWS_PER_CROSSED_LEVEL
            is_category_pair = is_categorical[left] or is_categorical[right]
            if has_large_levels or (is_category_pair and has_repeated_values(codes)):
                self.left_indices_.append(left)
                self.right_indices_.append(right)
                strides.append(stride)
                pair_levels.append(levels)
                pair_columns.append(codes)
        self.strides_ = np.array(strides, float)[:, None]
        self.pair_encoder_ = LevelEncoder(pair_levels)
        return pair_columns


def _combine_codes(left_codes: Array, right_codes: Array, stride: Array) -> Array:
    """Return one float key for each pair of codes, missing ones included."""
    return (left_codes + 1.0) * stride + right_codes
