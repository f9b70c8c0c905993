"""Choosing and fitting the parser of one column, from its cells in every table."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.data import numbers
from foldstack.data.dates import CENTURY, DateFormat, detect_numeric_date_unit, match_dates
from foldstack.data.parsers import (
    INTEGER_PATTERN,
    OTHER_TOKENS,
    CategoryParser,
    ColumnParser,
    DateParser,
    IdParser,
    NumberParser,
    ParsedColumn,
    TypedDateParser,
    convert_to_integers,
)
from foldstack.data.text import (
    MAX_EXACT_INTEGER,
    MAX_NORMALIZED_LEVEL_COUNT,
    compute_normalized_keys,
    convert_to_text,
    is_non_missing,
    is_text,
    mask_missing,
)
from foldstack.exceptions import FoldstackError, format_values

logger = logging.getLogger(__name__)

# A column with unparsed tokens is still typed as numbers or dates if its parsed values reach this
# distinct count and this row fraction, and the distinct token count is within the tolerance.
MIN_DISTINCT_VALUE_COUNT = 30
MIN_VALUE_ROW_FRACTION = 0.25
MIN_TOLERATED_TOKEN_COUNT = 2
TOLERATED_TOKENS_PER_VALUE = 0.01
MAX_INDICATOR_COUNT = 16
MIN_VALID_DATE_FRACTION = 0.9
MIN_COMPARED_CELL_COUNT = 10
PLAIN_NUMBER_PATTERN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"

Columns = Mapping[str, pd.Series]
FittedColumn = tuple[ColumnParser, dict[str, ParsedColumn]]


@dataclass(frozen=True)
class ParserFactory:
    """Fits parsers to columns, each of which is a mapping from a table's role to its cells.

    Attributes:
        decimal_marks: The decimal mark of each table, by role; None where it is unknown.
        day_first: The field order for dates that do not determine it.
    """

    decimal_marks: Mapping[str, str | None]
    day_first: bool | None

    def fit(self, columns: Columns, column_type: str | None = None) -> FittedColumn:
        """Return the fitted parser and each table's parsed column.

        Args:
            columns: The cells of one column, by role.
            column_type: "number", "category", "text" or "date"; None infers it.

        Raises:
            FoldstackError: The cells are ambiguous, differ in type between the tables, or cannot
                be of `column_type`.
        """
        if column_type:
            return self._parse_columns(self._create_requested_parser(columns, column_type), columns)
        if typed_parser := _create_typed_parser(columns):
            return self._parse_columns(typed_parser, columns)
        if float_columns := self._cast_columns_to_floats(columns):
            return NumberParser(default_decimal_mark="."), float_columns
        counts = _count_levels(columns)
        parser = (
            self._infer_number_parser(columns, counts)
            or self._infer_date_parser(counts)
            or _create_category_parser(counts)
        )
        return self._parse_columns(parser, columns)

    def fit_id(self, columns: Columns, *, allow_dates: bool) -> FittedColumn:
        """Like `fit`, for identifiers, which stay text unless they are dates."""
        date_parser = self._infer_date_parser(_count_levels(columns)) if allow_dates else None
        return self._parse_columns(date_parser or IdParser(), columns)

    def _parse_columns(self, parser: ColumnParser, columns: Columns) -> FittedColumn:
        parsed = {
            role: parser.parse(values, self.decimal_marks[role]) for role, values in columns.items()
        }
        unparsed_tokens = [
            column.unparsed_tokens
            for column in parsed.values()
            if column.unparsed_tokens is not None
        ]
        if unparsed_tokens:
            distinct_tokens = pd.concat(unparsed_tokens).value_counts().index.tolist()
            parser.indicator_tokens = distinct_tokens[:MAX_INDICATOR_COUNT]
            if len(distinct_tokens) > MAX_INDICATOR_COUNT:
                parser.indicator_tokens[-1] = OTHER_TOKENS
            logger.info(
                f"Column {_get_name(columns)!r} contains {parser.column_type}s; its unparsed "
                f"tokens, {format_values(distinct_tokens)}, get indicator columns."
            )
        return parser, parsed

    def _cast_columns_to_floats(self, columns: Columns) -> dict[str, ParsedColumn] | None:
        if "," in self.decimal_marks.values():
            return None
        parsed = {}
        for role, values in columns.items():
            floats = numbers.cast_to_floats(values)
            if floats is None:
                return None
            parsed[role] = ParsedColumn(floats)
        return parsed

    def _infer_number_parser(self, columns: Columns, counts: pd.Series) -> NumberParser | None:
        if not counts.index.str.fullmatch(numbers.CANDIDATE_PATTERN, case=False).any():
            return None
        parser = NumberParser()
        normalized_tables = {}
        for role, values in columns.items():
            levels = convert_to_text(values).drop_duplicates()
            if numbers.has_significant_zeros(pa.array(levels.tolist(), pa.large_string())):
                return None
            decimal_mark = self.decimal_marks[role] if is_text(values) else "."
            normalized, decimal_mark = numbers.normalize_numbers(levels, decimal_mark)
            parser.default_decimal_mark = parser.default_decimal_mark or decimal_mark
            normalized_tables[role] = normalized.set_axis(levels)
        normalized = pd.concat(normalized_tables.values()).dropna()
        if not _is_token_count_tolerated(counts, counts.index.isin(normalized.index)):
            _check_type_consistency(columns, normalized_tables)
            return None
        is_large = normalized.astype(float).abs() >= MAX_EXACT_INTEGER
        if is_large.any() and normalized.str.fullmatch(INTEGER_PATTERN).all():
            if convert_to_integers(normalized).isna().any():
                return None
            parser.is_exact_integer = True
        return parser

    def _infer_date_parser(self, counts: pd.Series) -> DateParser | None:
        levels = pd.Series(counts.index, name=counts.name)
        is_date = match_dates(levels)
        if not is_date.any() or not _is_token_count_tolerated(counts, is_date.to_numpy()):
            return None
        return self._create_date_parser(levels[is_date])

    def _create_date_parser(self, levels: pd.Series) -> DateParser | None:
        date_format = DateFormat.infer(levels, self.day_first)
        if date_format is None:
            return None
        sample = levels.iloc[:: len(levels) // numbers.SAMPLE_ROW_COUNT + 1]
        if date_format.parse(sample).notna().mean() <= MIN_VALID_DATE_FRACTION:
            return None
        if first_year := date_format.first_year:
            logger.info(
                f"The two-digit years in column {levels.name!r} are read as "
                f"{first_year} to {first_year + CENTURY - 1}."
            )
        return DateParser(date_format=date_format)

    def _create_requested_parser(self, columns: Columns, column_type: str) -> ColumnParser:
        counts = _count_levels(columns)
        if column_type == "text":
            return CategoryParser("text", levels_by_number=_index_levels_by_number(counts))
        if column_type == "category":
            parser = _create_category_parser(counts)
            parser.merges_integers = True
            return parser
        levels = pd.Series(counts.index, name=counts.name)
        levels = levels[is_non_missing(levels)]
        requested_parser: ColumnParser | None = None
        if column_type == "number":
            requested_parser = self._infer_number_parser(columns, counts)
            if requested_parser is None and (levels.empty or levels.str.contains(r"\d").any()):
                requested_parser = NumberParser(default_decimal_mark=".", ignores_units=True)
        elif (is_date := match_dates(levels)).any():
            requested_parser = self._create_date_parser(levels[is_date])
        elif len(values := pd.to_numeric(levels, errors="coerce").dropna()):
            unit = detect_numeric_date_unit(values.to_numpy())
            requested_parser = DateParser(numeric_unit=unit) if unit else None
        if requested_parser is None:
            raise FoldstackError(
                f"`column_types` sets {counts.name!r} to {column_type!r}, but that column contains "
                f"{format_values(levels) or 'no values'}."
            )
        return requested_parser


def _get_name(columns: Columns) -> str:
    return str(next(iter(columns.values())).name)


def _count_levels(columns: Columns) -> pd.Series:
    """Return the row count of each distinct string, in order of first appearance."""
    text = pd.concat(map(convert_to_text, columns.values()), ignore_index=True)
    return text.value_counts(sort=False).rename(_get_name(columns))


def _create_typed_parser(columns: Columns) -> ColumnParser | None:
    """Return a parser for a column that has the same kind of non-text dtype in every table."""
    if any(map(is_text, columns.values())):
        return None
    kinds = {values.dtype.kind for values in columns.values()}
    if kinds <= set("biuf"):
        has_large_integers = any(
            values.dtype.kind in "iu" and (values.abs() >= MAX_EXACT_INTEGER).any()
            for values in columns.values()
        )
        if has_large_integers:
            return None
        return NumberParser(default_decimal_mark=".", keeps_numeric_dtype=True)
    if kinds == {"M"}:
        return TypedDateParser(time_zone=next(iter(columns.values())).dt.tz)
    if len(kinds) == 1:
        return ColumnParser("number" if kinds == {"m"} else "category")
    return None


def _create_category_parser(counts: pd.Series) -> CategoryParser:
    levels_by_number = _index_levels_by_number(counts)
    if len(counts) > MAX_NORMALIZED_LEVEL_COUNT:
        return CategoryParser(levels_by_number=levels_by_number)
    levels = pd.Series(counts.sort_values(ascending=False, kind="stable").index)
    levels = mask_missing(levels).dropna()
    keys = compute_normalized_keys(levels).drop_duplicates()
    canonical_levels = dict(zip(keys, levels[keys.index], strict=True))
    return CategoryParser(canonical_levels=canonical_levels, levels_by_number=levels_by_number)


def _index_levels_by_number(counts: pd.Series) -> dict[float, str]:
    """Return the levels in `counts` by numeric value, without values that several levels have."""
    levels = pd.Series(counts.index, dtype="str")
    levels = levels[levels.str.fullmatch(PLAIN_NUMBER_PATTERN)]
    values = levels.astype(float).drop_duplicates(keep=False)
    values = values[values.abs() < MAX_EXACT_INTEGER]
    return dict(zip(values.tolist(), levels[values.index].tolist(), strict=True))


def _is_token_count_tolerated(counts: pd.Series, is_value: np.ndarray) -> bool:
    """Return whether the unparsed tokens in `counts` are within a typed column's tolerance."""
    other_counts = counts[~is_value]
    token_counts = other_counts[is_non_missing(pd.Series(other_counts.index)).to_numpy()]
    if token_counts.empty:
        return True
    value_count = is_value.sum()
    value_row_count = counts[is_value].sum()
    tolerated_count = max(MIN_TOLERATED_TOKEN_COUNT, value_count * TOLERATED_TOKENS_PER_VALUE)
    return bool(
        value_count >= MIN_DISTINCT_VALUE_COUNT
        and len(token_counts) <= tolerated_count
        and value_row_count >= MIN_VALUE_ROW_FRACTION * (value_row_count + token_counts.sum())
    )


def _check_type_consistency(columns: Columns, normalized_tables: Mapping[str, pd.Series]) -> None:
    """Raise if one table contains only numbers and another none, as they would share no level."""
    examples = {}
    for role, values in columns.items():
        text = convert_to_text(values)
        text = text[is_non_missing(text)]
        if len(text) >= MIN_COMPARED_CELL_COUNT:
            number_fraction = text.isin(normalized_tables[role].dropna().index).mean()
            examples[number_fraction] = f"{text.iloc[0]!r} in the {role} table"
    if 0 in examples and 1 in examples:
        raise FoldstackError(
            f"Column {_get_name(columns)!r} has inconsistent types: {examples[1]} is numeric, "
            f"but {examples[0]} is not. Use one format in both tables, or list the column under "
            "`drop` in competition.toml."
        )
