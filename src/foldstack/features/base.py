"""The preprocessor interface, and the assembly of blocks into a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from foldstack.arrays import Array
from foldstack.features.column_encoder import ColumnEncoder, EncodedColumns
from foldstack.features.table import FeatureTable
from foldstack.features.target_encoding import TrainingLabels, select_encoded_targets

# Rows are processed in batches, so that intermediates and transposed copies fit in the CPU cache.
BATCH_CELL_COUNT = 2**18
MIN_BATCH_ROW_COUNT = 512


class Preprocessor(ABC):
    """Converts a `FeatureTable` to the input of an estimator. Fitted instances are picklable.

    Attributes:
        categorical_count_: The number of leading output columns that contain category codes.
    """

    categorical_count_ = 0

    def fit_transform(
        self,
        table: FeatureTable,
        targets: Array,
        groups: Array,
        *,
        is_binary: bool,
        total_row_count: int | None = None,
    ) -> Any:
        """Fit on the training rows and encode them.

        Target encodings are cross-fitted, so the result differs from `transform(table)`.

        Args:
            table: The training rows.
            targets: Shape (row_count, output_count): class indicators or standardized numbers.
            groups: Shape (row_count,). No row is encoded with the labels of its own group.
            is_binary: Whether `targets` contains the two classes of a binary target.
            total_row_count: The training, validation and test rows that will be in memory
                together. It limits the width of very large matrices. Defaults to the training rows.

        Returns:
            An array, sparse matrix or DataFrame with one row for each row of `table`.
        """
        labels = TrainingLabels(select_encoded_targets(targets, is_binary), groups)
        return self._fit_transform(table, labels, total_row_count or table.row_count)

    @abstractmethod
    def transform(self, table: FeatureTable) -> Any:
        """Encode each row of `table`, which has the columns and levels of the fitted table."""

    @abstractmethod
    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> Any: ...


class MatrixPreprocessor(Preprocessor):
    """A preprocessor whose output is a row-major array. Subclasses supply its blocks."""

    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> Array:
        self.column_encoder_ = ColumnEncoder()
        blocks = self._fit_blocks(
            self.column_encoder_.fit_transform(table, labels), labels, total_row_count
        )
        self.column_count_ = sum(len(block) for block in blocks)
        self.dtype_ = self._select_dtype(self.column_count_ * table.row_count)
        if not self.column_count_:
            return create_constant_matrix(table.row_count, self.dtype_)
        matrix = np.empty((table.row_count, self.column_count_), self.dtype_)
        for batch in self._split_rows(table.row_count):
            _write_blocks([block[:, batch] for block in blocks], matrix[batch])
        return matrix

    def transform(self, table: FeatureTable) -> Array:
        """Return an array of shape (row_count, width)."""
        if not self.column_count_:
            return create_constant_matrix(table.row_count, self.dtype_)
        matrix = np.empty((table.row_count, self.column_count_), self.dtype_)
        for batch in self._split_rows(table.row_count):
            values = [column.values[batch] for column in table.columns]
            blocks = self._transform_blocks(self.column_encoder_.transform(values))
            _write_blocks(blocks, matrix[batch])
        return matrix

    def _split_rows(self, row_count: int) -> list[slice]:
        batch_size = max(BATCH_CELL_COUNT // self.column_count_, MIN_BATCH_ROW_COUNT)
        return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]

    def _select_dtype(self, cell_count: int) -> DTypeLike:
        return np.float32

    @abstractmethod
    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        """Fit on the training rows and return their blocks. It may overwrite `columns`."""

    @abstractmethod
    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        """Return the blocks of new rows. It may overwrite `columns`."""


def create_constant_matrix(row_count: int, dtype: DTypeLike = np.float32) -> Array:
    """Return one column of zeros, because estimators reject a matrix without columns."""
    return np.zeros((row_count, 1), dtype)


def _write_blocks(blocks: Sequence[Array], matrix: Array) -> None:
    matrix[:] = np.concatenate(blocks, dtype=matrix.dtype).T
