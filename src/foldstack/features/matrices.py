"""The preprocessors that produce arrays.

scikit-learn's SimpleImputer, OneHotEncoder and StandardScaler are not used: on the Adult table
they take 3 times as long to fit, and 30 times as long to transform one row.
"""

import numpy as np
from numpy.typing import DTypeLike

from foldstack.arrays import Array
from foldstack.features.base import MatrixPreprocessor, Preprocessor, create_constant_matrix
from foldstack.features.code_encoding import IntegerCodeEncoder
from foldstack.features.column_encoder import EncodedColumns, IndicatorEncoder
from foldstack.features.engineered import FeatureEngineer
from foldstack.features.levels import MISSING_CODE
from foldstack.features.numeric import MedianImputer, RampEncoder, RobustNormalizer, Standardizer
from foldstack.features.table import MAX_ONE_HOT_LEVELS, FeatureTable
from foldstack.features.target_encoding import TrainingLabels

MAX_FLOAT64_CELLS = 10**7
MAX_NATIVE_LEVELS = 64
RAMP_COUNT_EXPONENT = 0.3  # of the training row count
MAX_RAMP_COUNT = 400
MAX_RAMP_CELLS = 4e7


class DensePreprocessor(MatrixPreprocessor):
    """Imputed numbers, target encodings and indicators, without scaling: for forests."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        self.indicator_encoder_ = IndicatorEncoder()
        self.imputer_ = MedianImputer()
        indicators = self.indicator_encoder_.fit_transform(columns)
        return [self.imputer_.fit_transform(columns.numbers), columns.target_encodings, indicators]

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        indicators = self.indicator_encoder_.transform(columns)
        return [self.imputer_.transform(columns.numbers), columns.target_encodings, indicators]


class ScaledPreprocessor(DensePreprocessor):
    """The dense matrix with every column standardized: for any scikit-learn estimator."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        blocks = super()._fit_blocks(columns, labels, total_row_count)
        self.scalers_ = [Standardizer() for _ in blocks]
        return list(map(Standardizer.fit_transform, self.scalers_, blocks))

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        return list(map(Standardizer.transform, self.scalers_, super()._transform_blocks(columns)))

    def _select_dtype(self, cell_count: int) -> DTypeLike:
        return np.float64 if cell_count < MAX_FLOAT64_CELLS else np.float32


class SmoothPreprocessor(DensePreprocessor):
    """Numbers with reduced skew and outliers, and indicators: for distances and networks."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        *numeric_blocks, indicators = super()._fit_blocks(columns, labels, total_row_count)
        numeric_count = max(sum(len(block) for block in numeric_blocks), 1)
        interval_count = self._count_intervals(len(labels.targets), total_row_count, numeric_count)
        self.normalizers_ = [RobustNormalizer() for _ in numeric_blocks]
        self.ramp_encoders_ = [RampEncoder(interval_count) for _ in numeric_blocks]
        if interval_count < 2:
            self.ramp_encoders_ = []
        return [
            *map(RobustNormalizer.fit_transform, self.normalizers_, numeric_blocks),
            indicators,
            *map(RampEncoder.fit_transform, self.ramp_encoders_, numeric_blocks),
        ]

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        *numeric_blocks, indicators = super()._transform_blocks(columns)
        return [
            *map(RobustNormalizer.transform, self.normalizers_, numeric_blocks),
            indicators,
            *map(RampEncoder.transform, self.ramp_encoders_, numeric_blocks),
        ]

    def _count_intervals(self, row_count: int, total_row_count: int, numeric_count: int) -> int:
        """Return the number of spline intervals for each numeric column."""
        return 0


class SplinePreprocessor(SmoothPreprocessor):
    """The smooth matrix and a piecewise-linear basis of each number: for additive models."""

    def _count_intervals(self, row_count: int, total_row_count: int, numeric_count: int) -> int:
        max_ramp_count = min(MAX_RAMP_COUNT, MAX_RAMP_CELLS / total_row_count)
        return int(min(row_count**RAMP_COUNT_EXPONENT, max_ramp_count / numeric_count))


class NativePreprocessor(MatrixPreprocessor):
    """Category codes, numbers and target encodings, with NaN where missing: for boosters."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        self.categorical_count_ = len(columns.codes)
        return self._get_native_blocks(columns)

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        return self._get_native_blocks(columns)

    def _get_native_blocks(self, columns: EncodedColumns) -> list[Array]:
        codes = columns.codes.astype(np.float32)
        is_omitted = (columns.codes == MISSING_CODE) | (columns.codes >= MAX_NATIVE_LEVELS)
        codes[is_omitted] = np.nan
        return [codes, columns.numbers, columns.target_encodings]


class CodePreprocessor(MatrixPreprocessor):
    """The codes of all levels, integer columns that act as categories included, then numbers.

    It is for a model that computes its own target statistics. Those ignore groups, so grouped rows
    get only the most frequent levels, and cross-fitted target encodings.
    """

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        self.code_encoder_ = None
        if not labels.is_grouped:
            self.code_encoder_ = IntegerCodeEncoder()
            columns = self.code_encoder_.fit_transform(columns, labels.targets)
        self.categorical_count_ = len(columns.codes)
        return self._get_code_blocks(columns)

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        if self.code_encoder_ is not None:
            columns = self.code_encoder_.transform(columns)
        return self._get_code_blocks(columns)

    def _get_code_blocks(self, columns: EncodedColumns) -> list[Array]:
        if self.code_encoder_ is not None:
            return [columns.codes, columns.numbers]
        # `MISSING_CODE` is one of the levels.
        codes = np.where(columns.codes < MAX_ONE_HOT_LEVELS - 1, columns.codes, MISSING_CODE)
        return [codes, columns.numbers, columns.target_encodings]


class EngineeredPreprocessor(NativePreprocessor):
    """The native matrix followed by engineered features."""

    def _fit_blocks(
        self, columns: EncodedColumns, labels: TrainingLabels, total_row_count: int
    ) -> list[Array]:
        self.engineer_ = FeatureEngineer()
        engineered_blocks = []
        if len(columns.numbers) or len(columns.codes):
            engineered_blocks = self.engineer_.fit_transform(columns, labels, total_row_count)
        return super()._fit_blocks(columns, labels, total_row_count) + engineered_blocks

    def _transform_blocks(self, columns: EncodedColumns) -> list[Array]:
        return super()._transform_blocks(columns) + self.engineer_.transform(columns)


class ConstantPreprocessor(Preprocessor):
    """One column of zeros: for models that ignore the features."""

    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> Array:
        return self.transform(table)

    def transform(self, table: FeatureTable) -> Array:
        """Return zeros of shape (row_count, 1)."""
        return create_constant_matrix(table.row_count)
