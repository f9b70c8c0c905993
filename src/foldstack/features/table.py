"""The numeric table that feature sets produce and preprocessors consume."""

from dataclasses import dataclass, replace
from typing import Self

from foldstack.arrays import Array

# A categorical column with more levels than this is not fully one-hot encoded.
MAX_ONE_HOT_LEVELS = 32


@dataclass(frozen=True)
class Column:
    """One numeric or categorical column.

    Attributes:
        name: Unique within its table.
        source: The name of the DataFrame column that it was derived from.
        values: Floats of shape (row_count,); NaN where missing.
        levels: For a categorical column, the labels that `values` index; otherwise None.
        texts: For a free-text column, the string of each row ("" where missing), including
            strings that are not in `levels`; otherwise None.
        origin: For the day count of a date column, the date of the value 0, in days since
            1970-01-01; otherwise None.
    """

    name: str
    source: str
    values: Array
    levels: Array | None = None
    texts: Array | None = None
    origin: float | None = None

    def select_rows(self, row_indices: Array | slice) -> Self:
        """Return a column that contains the rows at `row_indices`."""
        texts = None if self.texts is None else self.texts[row_indices]
        return replace(self, values=self.values[row_indices], texts=texts)


@dataclass(frozen=True)
class FeatureTable:
    """Columns of equal length. Tables of different splits share their unchanged columns."""

    columns: tuple[Column, ...]
    row_count: int

    def select_rows(self, row_indices: Array) -> Self:
        """Return a table that contains a copy of the rows at `row_indices`."""
        columns = (column.select_rows(row_indices) for column in self.columns)
        return type(self)(tuple(columns), len(row_indices))
