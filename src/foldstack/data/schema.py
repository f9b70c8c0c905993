"""The fitted column types of a dataset, which parse both training tables and new rows."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldstack.data.inference import MIN_COMPARED_CELL_COUNT, ParserFactory
from foldstack.data.numbers import detect_decimal_mark
from foldstack.data.parsers import INDICATOR_NAME_PATTERN, ColumnParser, ParsedColumn
from foldstack.data.text import match_name, rename_like
from foldstack.exceptions import FoldstackError, build_unknown_name_error, format_values

logger = logging.getLogger(__name__)

MAX_LISTED_COLUMNS = 10


class Schema:
    """Infers each column's type and converts raw cells to it.

    Unparsed tokens in a column of numbers or dates get 0/1 indicator columns, named like
    "limit (text: unlimited)", after the requested columns.

    Args:
        decimal: The decimal mark, "." or ",". None detects it in each table.
        day_first: The field order for dates that do not determine it.
        column_types: "number", "category", "text" or "date" by column name, to override inference.
        id_column: A column that stays text unless it contains dates.

    Attributes:
        column_types_: The type of each fitted column.
        decimal_marks_: The decimal mark of each fitted table, by role; None where it is unknown.
    """

    def __init__(
        self,
        decimal: str | None = None,
        day_first: bool | None = None,
        column_types: Mapping[str, str] | None = None,
        id_column: str | None = None,
    ) -> None:
        self.decimal = decimal
        self.day_first = day_first
        self.column_types = dict(column_types or {})
        self.id_column = id_column

    def fit_transform(
        self, tables: Mapping[str, pd.DataFrame], columns: Sequence[str]
    ) -> dict[str, pd.DataFrame]:
        """Fit on all `tables` together, and return their parsed `columns` by role.

        A table that lacks a column gets missing values. Each result has a RangeIndex.

        Raises:
            FoldstackError: A column is ambiguous, differs in type between the tables, or does not
                match its entry in `column_types`; or such an entry names no column.
        """
        self.decimal_marks_ = {
            role: self._find_decimal_mark(table) for role, table in tables.items()
        }
        factory = ParserFactory(self.decimal_marks_, self.day_first)
        requested_types = self._match_column_types(tables.values())
        self.parsers_: dict[str, ColumnParser] = {}
        parsed_columns = {}
        for name in columns:
            cells = {role: _get_column(table, name) for role, table in tables.items()}
            if name == self.id_column:
                is_in_train = name in next(iter(tables.values()))
                fitted = factory.fit_id(cells, allow_dates=is_in_train)
            else:
                fitted = factory.fit(cells, requested_types.get(name))
            self.parsers_[name], parsed_columns[name] = fitted
        self.column_types_ = {name: parser.column_type for name, parser in self.parsers_.items()}
        return {
            role: self._build_frame(
                {name: by_role[role] for name, by_role in parsed_columns.items()}, len(table)
            )
            for role, table in tables.items()
        }

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Parse new rows into the fitted columns, with a RangeIndex.

        Args:
            frame: Raw strings or typed values. Column order, letter case in column names and
                other columns are ignored. The id column may be absent unless it contains dates.

        Raises:
            FoldstackError: A column is absent, or contains no value of its fitted type.
        """
        frame = rename_like(frame, self.parsers_)
        absent_names = [name for name in self.parsers_ if name not in frame]
        if self.id_column in absent_names and self.column_types_[self.id_column] != "date":
            absent_names.remove(self.id_column)
        if absent_names:
            raise FoldstackError(
                f"The table lacks the column {format_values(absent_names, MAX_LISTED_COLUMNS)}, "
                "which the model was trained on."
            )
        decimal_mark = self._find_decimal_mark(frame)
        parsed_columns = {}
        for name, parser in self.parsers_.items():
            cells = parser.restore_text(_get_column(frame, name))
            parsed_columns[name] = parser.parse(cells, decimal_mark)
            _check_unseen_tokens(name, parser, parsed_columns[name])
        return self._build_frame(parsed_columns, len(frame))

    def _find_decimal_mark(self, frame: pd.DataFrame) -> str | None:
        return self.decimal or detect_decimal_mark(frame)

    def _match_column_types(self, tables: Collection[pd.DataFrame]) -> dict[str, str]:
        names = {name for table in tables for name in table.columns}
        requested_types = {}
        for name, column_type in self.column_types.items():
            matched_name = match_name(name, names)
            if matched_name is None:
                raise build_unknown_name_error("`column_types` column", name, names)
            requested_types[matched_name] = column_type
        return requested_types

    def _build_frame(self, columns: Mapping[str, ParsedColumn], row_count: int) -> pd.DataFrame:
        arrays: dict[str, Any] = {name: column.values for name, column in columns.items()}
        for name, column in columns.items():
            arrays |= self.parsers_[name].encode_unparsed_tokens(name, column)
        return pd.DataFrame(arrays, pd.RangeIndex(row_count))


def parse_column(values: pd.Series, decimal: str | None, day_first: bool | None) -> pd.Series:
    """Parse one column as numbers, dates or text, and keep its index and name.

    Unparsed tokens among numbers or dates, censored values included, become missing values.

    Raises:
        FoldstackError: The cells are ambiguous under `decimal` and `day_first`.
    """
    column = ParserFactory({"": decimal}, day_first).fit({"": values})[1][""]
    parsed = pd.Series(column.values, values.index, name=values.name, copy=True)
    return (
        parsed
        if column.unparsed_tokens is None
        else parsed.mask(column.unparsed_tokens.notna().to_numpy())
    )


def find_orphan_indicators(names: Collection[str], hidden_names: Collection[str]) -> set[str]:
    """Return the token indicators among `names` whose source column is absent or hidden."""
    matches = filter(None, map(INDICATOR_NAME_PATTERN.fullmatch, names))
    return {match[0] for match in matches if match[1] not in names or match[1] in hidden_names}


def _get_column(table: pd.DataFrame, name: str) -> pd.Series:
    return table[name] if name in table else pd.Series(np.nan, table.index, name=name)


def _check_unseen_tokens(name: str, parser: ColumnParser, column: ParsedColumn) -> None:
    if column.unparsed_tokens is None:
        return
    unseen_tokens = column.unparsed_tokens[~column.unparsed_tokens.isin(parser.indicator_tokens)]
    if unseen_tokens.count() == 0:
        return
    message = f"Column {name!r} contained {parser.column_type}s in training, but has "
    message += format_values(unseen_tokens.dropna().unique())
    if unseen_tokens.count() >= MIN_COMPARED_CELL_COUNT and pd.isna(column.values).all():
        raise FoldstackError(f"{message}. Use the train table's format.")
    logger.info(f"{message}.")
