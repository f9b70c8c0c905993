"""The preprocessor for forecasting: series keys, the other features, and the date."""

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.features.base import Preprocessor
from foldstack.features.column_encoder import stack_columns
from foldstack.features.levels import LevelEncoder, Levels, fit_levels
from foldstack.features.matrices import NativePreprocessor
from foldstack.features.table import Column, FeatureTable
from foldstack.features.target_encoding import TrainingLabels

# A column is a series key if more than this fraction of its levels occur at a typical timestamp.
MIN_KEY_COVERAGE = 0.5


class CalendarPreprocessor(Preprocessor):
    """Produces, in this order: key codes, the series code, native features, and the day number.

    A key, such as a store or a product, identifies series that are observed at the same times. It
    may be numeric. A series is a combination of keys. The `categorical_count_` leading codes are
    -1 where unseen. The day number counts from 1970-01-01.
    """

    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> Array:
        self.date_index_ = _find_date_index(table, labels.groups)
        date_column = table.columns[self.date_index_]
        self.last_day_ = np.nanmax(_compute_day_numbers(date_column))
        time_codes = fit_levels(date_column.values)[1]
        # Trees cannot extrapolate the day count or the year, so the trend replaces them.
        omitted_names = {date_column.name, f"{date_column.source} (year)"}
        self.key_indices_: list[int] = []
        self.feature_indices_: list[int] = []
        key_levels = []
        for index, column in enumerate(table.columns):
            if column.name in omitted_names:
                continue
            is_derived = column.name != column.source
            levels = None if is_derived else _fit_key_levels(column.values, time_codes)
            if levels is None:
                self.feature_indices_.append(index)
            else:
                self.key_indices_.append(index)
                key_levels.append(levels)
        self.categorical_count_ = len(key_levels) + 1
        self.key_encoder_ = LevelEncoder(key_levels)
        self.strides_ = np.cumprod([1.0, *(len(levels.values) + 1 for levels in key_levels)])[:-1]
        series_levels = fit_levels(self._combine_keys(self._encode_keys(table)))[0]
        self.series_encoder_ = LevelEncoder([series_levels])
        self.native_ = NativePreprocessor()
        features = self.native_._fit_transform(
            self._select_features(table), labels, total_row_count
        )
        return self._build_matrix(table, features)

    def transform(self, table: FeatureTable) -> Array:
        """Return a float32 array. A missing date becomes the last training date."""
        return self._build_matrix(table, self.native_.transform(self._select_features(table)))

    def _select_features(self, table: FeatureTable) -> FeatureTable:
        columns = tuple(table.columns[index] for index in self.feature_indices_)
        return FeatureTable(columns, table.row_count)

    def _encode_keys(self, table: FeatureTable) -> Array:
        key_columns = [table.columns[index].values for index in self.key_indices_]
        return self.key_encoder_.transform(stack_columns(key_columns, table.row_count, float))

    def _combine_keys(self, key_codes: Array) -> Array:
        return ((key_codes + 1) * self.strides_[:, None]).sum(axis=0)

    def _build_matrix(self, table: FeatureTable, features: Array) -> Array:
        key_codes = self._encode_keys(table)
        series_codes = self.series_encoder_.transform(self._combine_keys(key_codes)[None])
        days = np.nan_to_num(
            _compute_day_numbers(table.columns[self.date_index_]), nan=self.last_day_
        )
        return np.hstack([key_codes.T, series_codes.T, features, days[:, None]], dtype=np.float32)


def _compute_day_numbers(date_column: Column) -> Array:
    assert date_column.origin is not None
    # The rounding keeps midnight from moving to the previous day through float32 error.
    return np.floor((date_column.values.astype(float) + date_column.origin).round(3))


def _find_date_index(table: FeatureTable, groups: Array) -> int:
    """Return the index of the date column that follows the order of `groups` most closely.

    The groups of time-ordered splits are the ranks of the times.
    """
    indices = [
        index
        for index, column in enumerate(table.columns)
        if column.origin is not None and not np.isnan(column.values).all()
    ]
    if not indices:
        raise FoldstackError('The encoding "calendar" needs a date column, and there is none.')
    if len(indices) == 1:
        return indices[0]
    dates = pd.DataFrame({index: table.columns[index].values for index in indices})
    return dates.rank().corrwith(pd.Series(groups)).fillna(-1).idxmax()


def _fit_key_levels(values: Array, time_codes: Array) -> Levels | None:
    """Return the levels of `values` if they are a series key."""
    levels, codes = fit_levels(values)
    level_count = len(levels.values)
    pair_count = len(pd.unique(time_codes.astype(np.int64) * (level_count + 1) + codes))
    possible_count = level_count * (int(time_codes.max()) + 1)
    return levels if level_count > 1 and pair_count > MIN_KEY_COVERAGE * possible_count else None
