"""Expanding a DataFrame column into numeric and categorical columns, without using labels."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from foldstack.arrays import Array
from foldstack.data.dates import convert_to_dates, detect_numeric_date_unit
from foldstack.data.text import MAX_EXACT_INTEGER, convert_to_text
from foldstack.features.extractors import Extractor, Parts, TopicExtractor, fit_extractors
from foldstack.features.table import MAX_ONE_HOT_LEVELS, Column
from foldstack.features.value_encoders import SECONDS_PER_DAY, DateEncoder, NumberEncoder

# Above this row count, numbers are stored as float32 to halve their memory.
LARGE_TABLE_ROW_COUNT = 100_000
# Integers that all exceed this value and that recur are likely to be codes.
MIN_CODE_VALUE = 2**24
MIN_ROWS_PER_CODE = 4
MIN_DISTINCT_DATE_COUNT = 8
# The part that contains the column's own values, and has the column's own name.
MAIN_PART = ""
# These parts are kept even if they are constant, as they show which cells are missing.
REQUIRED_PARTS = (MAIN_PART, "count", "days")


class ColumnExpander:
    """Converts one column to the columns that preprocessors accept.

    A number stays a number, and also yields calendar fields if it is a Unix time or YYYYMMDD date,
    or a category if it is a code. A date yields the elapsed days and calendar fields. Text yields a
    category; with many levels, also their counts and the dates, numbers, tags or topics in them.

    Args:
        column_type: "number" and "category" suppress those derived columns; "category" also
            applies to numbers. "text" always yields topics. None infers the type.
    """

    def __init__(self, column_type: str | None = None) -> None:
        self.column_type = column_type

    def fit_transform(self, values: pd.Series) -> list[Column]:
        """Fit on `values`, whose name is the source of the returned columns."""
        self._name = str(values.name)
        self._dtype = np.float32 if len(values) > LARGE_TABLE_ROW_COUNT else np.float64
        values = values.infer_objects()
        self._splitter = self._create_splitter(values)
        parts = self._splitter.split(values)
        self._encoders: dict[str, NumberEncoder | pd.Index] = {}
        for name, part in parts.items():
            if name not in REQUIRED_PARTS and _is_constant(part):
                continue
            if isinstance(part, pd.Categorical):
                self._encoders[name] = part.categories.astype(object)
            else:
                self._encoders[name] = NumberEncoder().fit(part)
        return self._encode_parts(parts, values)

    def transform(self, values: pd.Series) -> list[Column]:
        """Return the fitted columns for new `values`. Unseen levels get NaN codes."""
        is_category_only = isinstance(self._splitter, _TextSplitter) and len(self._encoders) == 1
        if is_category_only and values.dtype == "str" and self.column_type != "text":
            return [self._encode_category(values)]
        values = values.infer_objects()
        return self._encode_parts(self._splitter.split(values), values)

    def _encode_category(self, values: pd.Series) -> Column:
        """Look up the codes of `values` directly, which is several times faster for a few rows."""
        levels = np.asarray(self._encoders[MAIN_PART])
        indices = pc.index_in(pa.array(values.array), pa.array(levels, pa.large_string()))
        return Column(self._name, self._name, np.array(indices, np.float32), levels)

    def _create_splitter(self, values: pd.Series) -> _Splitter:
        if self.column_type not in ("category", "text"):
            if values.dtype.kind == "M":
                return _DateSplitter(values)
            if values.dtype.kind == "m" or types.is_numeric_dtype(values):
                return _NumberSplitter(values, derives_parts=self.column_type is None)
        return _TextSplitter(values, self.column_type)

    def _encode_parts(self, parts: _RowParts, values: pd.Series) -> list[Column]:
        columns = []
        for part_name, encoder in self._encoders.items():
            name = self._name if part_name == MAIN_PART else f"{self._name} ({part_name})"
            part = parts.get(part_name)
            if isinstance(encoder, NumberEncoder):
                numbers = np.full(len(values), np.nan) if part is None else encoder.transform(part)
                numbers = numbers.astype(self._dtype, copy=False)
                origin = self._get_origin(encoder) if part_name == "days" else None
                columns.append(Column(name, self._name, numbers, origin=origin))
            else:
                codes = _encode_levels(part, encoder, len(values))
                texts = self._get_texts(values) if part_name == MAIN_PART else None
                columns.append(Column(name, self._name, codes, encoder.to_numpy(), texts=texts))
        return columns

    def _get_origin(self, encoder: NumberEncoder) -> float | None:
        if not isinstance(self._splitter, _DateSplitter):
            return None
        wall_clock_time = self._splitter.encoder.origin.tz_localize(None)
        return wall_clock_time.timestamp() / SECONDS_PER_DAY + encoder.offset_

    def _get_texts(self, values: pd.Series) -> Array | None:
        if not (isinstance(self._splitter, _TextSplitter) and self._splitter.is_free_text):
            return None
        return values.astype("str").to_numpy(object, na_value="")


_RowParts = dict[str, Array | pd.Categorical]


class _DateSplitter:
    def __init__(self, values: pd.Series) -> None:
        self.encoder = DateEncoder(values.min())

    def split(self, values: pd.Series) -> _RowParts:
        if values.isna().all():
            return {}
        return {**self.encoder.transform(values)}


class _NumberSplitter:
    def __init__(self, values: pd.Series, *, derives_parts: bool) -> None:
        self._integer_offset = 0
        self._date_unit: str | None = None
        self._is_code = False
        numbers = self._convert_to_floats(values)
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return
        is_rounded = values.dtype.kind in "iu" and np.abs(numbers).max() >= MAX_EXACT_INTEGER
        if is_rounded:
            self._integer_offset = int(values.min())
        if derives_parts and (is_rounded or numbers.min() > MIN_CODE_VALUE):
            distinct_count = values.nunique()
            if distinct_count >= MIN_DISTINCT_DATE_COUNT:
                self._date_unit = detect_numeric_date_unit(numbers)
            has_repeated_values = distinct_count * MIN_ROWS_PER_CODE <= len(numbers)
            self._is_code = has_repeated_values and bool((numbers % 1 == 0).all())

    def split(self, values: pd.Series) -> _RowParts:
        numbers = self._convert_to_floats(values)
        parts: _RowParts = {MAIN_PART: numbers}
        if self._date_unit:
            dates = convert_to_dates(numbers + self._integer_offset, self._date_unit)
            parts |= DateEncoder(pd.Timestamp(0)).transform(dates)
            del parts["days"]
        if self._is_code:
            parts["code"] = _convert_to_categorical(values)
        return parts

    def _convert_to_floats(self, values: pd.Series) -> Array:
        if values.dtype.kind == "m":
            values = values.dt.total_seconds()
        if self._integer_offset and values.dtype.kind in "iu":
            # Python integers neither round nor overflow.
            return (values.astype(object) - self._integer_offset).to_numpy(float, na_value=np.nan)
        return values.to_numpy(float, na_value=np.nan) - self._integer_offset


class _TextSplitter:
    def __init__(self, values: pd.Series, column_type: str | None) -> None:
        counts = _convert_to_categorical(values).value_counts()
        levels = pd.Series(counts.index.astype("str"))
        has_many_levels = len(levels) > MAX_ONE_HOT_LEVELS
        self._counts = counts.set_axis(levels) if has_many_levels else None
        self.extractors: list[Extractor] = []
        if column_type == "text" and levels.str.strip().any():
            self.extractors = [TopicExtractor.fit(levels)]
        elif has_many_levels and column_type != "category":
            self.extractors = fit_extractors(levels)
        self.is_free_text = any(
            isinstance(extractor, TopicExtractor) for extractor in self.extractors
        )

    def split(self, values: pd.Series) -> _RowParts:
        categorical = _convert_to_categorical(values)
        parts: _RowParts = {MAIN_PART: categorical}
        if categorical.categories.empty or (self._counts is None and not self.extractors):
            return parts
        levels = pd.Series(categorical.categories)
        level_parts: Parts = {}
        if self._counts is not None:
            # An unseen level occurs once, as it would if its row had been among the fitted rows.
            level_parts["count"] = self._counts.reindex(levels, fill_value=1).to_numpy(float)
        for extractor in self.extractors:
            level_parts |= extractor.transform(levels)
        for name, part in level_parts.items():
            if isinstance(part, pd.Series):
                parts[name] = pd.Categorical(part).take(categorical.codes, allow_fill=True)
            else:
                parts[name] = np.append(part, np.nan)[categorical.codes]
        return parts


_Splitter = _DateSplitter | _NumberSplitter | _TextSplitter


def _convert_to_categorical(values: pd.Series) -> pd.Categorical:
    """Return `values` as sorted string levels."""
    if values.dtype.kind == "f":
        # 1.0 is the level "1", whichever other values are present.
        text = convert_to_text(values).str.removesuffix(".0").mask(values.isna())
    else:
        text = values.astype("str")
    codes, levels = pd.factorize(text, sort=True)
    return pd.Categorical.from_codes(codes, levels, validate=False)


def _is_constant(part: Array | pd.Categorical) -> bool:
    if isinstance(part, pd.Categorical):
        return len(part.categories) <= 1
    return not np.fmin.reduce(part) < np.fmax.reduce(part)


def _encode_levels(part: pd.Categorical | None, levels: pd.Index, row_count: int) -> Array:
    if part is None:
        return np.full(row_count, np.nan, np.float32)
    codes = np.append(levels.get_indexer(part.categories.astype(object)), -1)
    return np.where(codes < 0, np.nan, codes).astype(np.float32)[part.codes]
