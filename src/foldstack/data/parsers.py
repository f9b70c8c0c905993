"""Fitted parsers, each of which converts the raw cells of one column to one type.

A column becomes numbers or dates only if its distinct values stay distinct: unparsed tokens
get indicator columns, and large integers keep an integer dtype. Any other column stays text, from
which the feature expansion extracts numbers, dates and tags.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from foldstack.arrays import Array
from foldstack.data.dates import DateFormat, convert_to_dates
from foldstack.data.numbers import EMBEDDED_PATTERN, cast_to_floats, normalize_numbers
from foldstack.data.text import (
    compute_normalized_keys,
    convert_to_text,
    factorize_text,
    is_non_missing,
    is_text,
    mask_missing,
)

# A censored value such as "<20" or "80+", whose bound is its best numeric estimate.
BOUND_PATTERN = r"^(?:[<>≤≥]=? ?(.+)|(.*\d)\+)$"
INTEGER_PATTERN = r"[-+]?\d+(\.0*)?"
OTHER_TOKENS = "other words"
INDICATOR_NAME_PATTERN = re.compile(r"(.*?) \(text: .*\)", re.DOTALL)


class ParsedColumn(NamedTuple):
    """A column's values, and the non-missing cells that failed to parse (NaN elsewhere)."""

    values: Any
    unparsed_tokens: pd.Series | None = None


@dataclass
class ColumnParser:
    """The base parser, which keeps the values of a typed column.

    Attributes:
        column_type: "number", "category", "text" or "date".
        indicator_tokens: The unparsed tokens that have an indicator column each.
    """

    column_type: str
    indicator_tokens: list[str] = field(default_factory=list, kw_only=True)

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`, from a table whose numbers use `decimal_mark`."""
        return ParsedColumn(values.array)

    def restore_text(self, values: pd.Series) -> pd.Series:
        """Undo a CSV reader's conversion of new `values` to numbers, where parsing needs text."""
        return values

    def encode_unparsed_tokens(self, name: str, column: ParsedColumn) -> dict[str, Array]:
        """Return the 0/1 indicator columns of `self.indicator_tokens`, by name."""
        if not self.indicator_tokens:
            return {}
        codes = np.full(len(column.values), -1)
        if column.unparsed_tokens is not None:
            codes = pd.Index(self.indicator_tokens).get_indexer(column.unparsed_tokens)
            if OTHER_TOKENS in self.indicator_tokens:
                is_other = (codes < 0) & column.unparsed_tokens.notna()
                codes[is_other] = self.indicator_tokens.index(OTHER_TOKENS)
        return {
            f"{name} (text: {token})": (codes == code).astype(float)
            for code, token in enumerate(self.indicator_tokens)
        }


@dataclass
class NumberParser(ColumnParser):
    """Parses numbers.

    Attributes:
        default_decimal_mark: The fallback if neither the cells nor their table determine the mark.
        is_exact_integer: Whether to return Int64, as float64 would round the values.
        keeps_numeric_dtype: Whether numeric input is returned in its own dtype.
        ignores_units: Whether the first number in any cell is that cell's value.
    """

    column_type: str = "number"
    default_decimal_mark: str | None = None
    is_exact_integer: bool = False
    keeps_numeric_dtype: bool = False
    ignores_units: bool = False

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`, from a table whose numbers use `decimal_mark`."""
        if values.dtype.kind in "biuf" and not self.is_exact_integer:
            if self.keeps_numeric_dtype:
                return ParsedColumn(values.array)
            return ParsedColumn(values.to_numpy(float, na_value=np.nan))
        mark = (decimal_mark or self.default_decimal_mark) if is_text(values) else "."
        if mark != "," and not self.is_exact_integer:
            numbers = cast_to_floats(values)
            if numbers is not None:
                return ParsedColumn(numbers)
        codes, levels = factorize_text(values)
        normalized, mark = normalize_numbers(levels, mark)
        is_unparsed = normalized.isna() & is_non_missing(levels)
        if is_unparsed.any():
            pattern = f"({EMBEDDED_PATTERN})" if self.ignores_units else BOUND_PATTERN
            estimates = levels[is_unparsed].str.extract(pattern).bfill(axis=1)[0].dropna()
            normalized = normalized.fillna(normalize_numbers(estimates.astype("str"), mark)[0])
        if self.ignores_units:
            is_unparsed &= normalized.isna()
        if self.is_exact_integer:
            level_values = convert_to_integers(normalized)
        else:
            level_values = normalized.astype(float).to_numpy()
        return ParsedColumn(
            level_values.take(codes), _select_unparsed_tokens(levels, is_unparsed, codes)
        )


@dataclass
class DateParser(ColumnParser):
    """Parses dates.

    Attributes:
        date_format: The format of dates that are text.
        numeric_unit: For dates that are stored as numbers, the unit for `convert_to_dates`.
    """

    column_type: str = "date"
    date_format: DateFormat = field(default_factory=DateFormat)
    numeric_unit: str | None = None

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`, from a table whose numbers use `decimal_mark`."""
        if values.dtype.kind == "M":
            return ParsedColumn(pd.to_datetime(values, utc=True).dt.tz_localize(None).array)
        if self.numeric_unit:
            numbers, unparsed_tokens = NumberParser().parse(values, decimal_mark)
            return ParsedColumn(convert_to_dates(numbers, self.numeric_unit).array, unparsed_tokens)
        codes, levels = factorize_text(values)
        dates = self.date_format.parse(levels)
        is_unparsed = dates.isna() & is_non_missing(levels)
        return ParsedColumn(
            dates.array.take(codes), _select_unparsed_tokens(levels, is_unparsed, codes)
        )


@dataclass
class TypedDateParser(ColumnParser):
    """Keeps datetimes in the time zone that the training tables had."""

    column_type: str = "date"
    time_zone: Any = None

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`, from a table whose numbers use `decimal_mark`."""
        if values.dtype.kind == "M" and values.dt.tz == self.time_zone:
            return ParsedColumn(values.array)
        dates, unparsed_tokens = DateParser().parse(values, decimal_mark)
        return ParsedColumn(dates.tz_localize("UTC").tz_convert(self.time_zone), unparsed_tokens)


@dataclass
class CategoryParser(ColumnParser):
    """Keeps cells as text, with NaN for missing tokens.

    Attributes:
        canonical_levels: The canonical level for each key from `compute_normalized_keys`.
        merges_integers: Whether "1.0" is the level "1".
        levels_by_number: The level, such as "01", for each number that exactly one level denotes.
    """

    column_type: str = "category"
    canonical_levels: dict[str, str] = field(default_factory=dict)
    merges_integers: bool = False
    levels_by_number: dict[float, str] = field(default_factory=dict)

    def restore_text(self, values: pd.Series) -> pd.Series:
        """Replace each numeric cell of `values` that is in `levels_by_number` with its level."""
        if not self.levels_by_number or isinstance(values.dtype, pd.StringDtype):
            return values
        cells = values.astype(object)
        is_number = cells.map(lambda cell: types.is_integer(cell) or types.is_float(cell))
        levels = cells.where(is_number).astype(float).map(self.levels_by_number)
        return convert_to_text(values).mask(levels.notna(), levels.astype("str"))

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`; `decimal_mark` is unused."""
        if self._is_canonical(values):
            return ParsedColumn(values.array)
        codes, levels = factorize_text(values)
        if self.merges_integers:
            levels = levels.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        levels = mask_missing(levels)
        if self.canonical_levels:
            levels = (
                compute_normalized_keys(levels)
                .map(self.canonical_levels)
                .astype("str")
                .fillna(levels)
            )
        return ParsedColumn(levels.array.take(codes))

    def _is_canonical(self, values: pd.Series) -> bool:
        """Return whether parsing would change no cell, which is the common case."""
        if self.merges_integers or not self.canonical_levels or values.dtype != "str":
            return False
        return set(self.canonical_levels.values()).issuperset(values.unique().tolist())


@dataclass
class IdParser(ColumnParser):
    """Keeps identifiers as unparsed strings."""

    column_type: str = "text"

    def parse(self, values: pd.Series, decimal_mark: str | None) -> ParsedColumn:
        """Parse `values`; `decimal_mark` is unused."""
        return ParsedColumn(convert_to_text(values).array)


def convert_to_integers(normalized: pd.Series) -> Any:
    """Return an Int64 array for strings from `normalize_numbers`; NA where there is no int64."""
    limits = np.iinfo(np.int64)
    digits = normalized.where(normalized.str.fullmatch(INTEGER_PATTERN), "")
    integers = (int(cell.partition(".")[0]) if cell else None for cell in digits.tolist())
    return pd.array(
        [None if value is None or abs(value) > limits.max else value for value in integers], "Int64"
    )


def _select_unparsed_tokens(
    levels: pd.Series, is_unparsed: pd.Series, codes: Array
) -> pd.Series | None:
    if not is_unparsed.any():
        return None
    return levels.str.lower().where(is_unparsed).take(codes).reset_index(drop=True)
