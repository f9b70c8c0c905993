"""Row ids: building them from columns, and aligning two tables by them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.schema import parse_column
from foldstack.data.text import convert_to_text
from foldstack.exceptions import FoldstackError, format_values

KEY_SEPARATOR = "_"
ID_TOKEN_PATTERN = re.compile(r"0*(\d+)|([^\W\d_]+)")


@dataclass(frozen=True)
class IdFormat:
    """The columns that identify a row, and how their values are joined into one id.

    Attributes:
        columns: The column names. Empty if rows are identified by position.
        affixes: The literal text before, between and after the values.
    """

    columns: tuple[str, ...]
    affixes: tuple[str, ...]

    @classmethod
    def from_columns(cls, columns: Sequence[str]) -> Self:
        """Return the format that joins `columns` with underscores."""
        separators = [KEY_SEPARATOR] * (len(columns) - 1)
        return cls(tuple(columns), ("", *separators, ""))

    def is_applicable(self, table: pd.DataFrame) -> bool:
        """Return whether there are id columns and `table` has all of them."""
        return bool(self.columns) and all(name in table for name in self.columns)

    def format_ids(self, table: pd.DataFrame) -> pd.Index:
        """Return each row's id as a string; its index label if `table` lacks the id columns."""
        if not self.is_applicable(table):
            return table.index.astype("str")
        if self.affixes == ("", ""):
            return pd.Index(convert_to_text(table[self.columns[0]]))
        ids = pd.Series(self.affixes[0], table.index, dtype="str")
        for name, suffix in zip(self.columns, self.affixes[1:], strict=True):
            ids = ids + convert_to_text(table[name]) + suffix
        return pd.Index(ids)

    def extract_unique_ids(self, table: pd.DataFrame, role: str) -> pd.Index:
        """Return `format_ids(table)`.

        Raises:
            FoldstackError: An id is duplicated. The message names the table by `role`.
        """
        ids = self.format_ids(table)
        if ids.has_duplicates:
            raise FoldstackError(
                f"The {role} table has duplicate ids in {format_values(self.columns)}: "
                f"{format_values(ids[ids.duplicated()].unique())}. Each row needs a unique id."
            )
        return ids


def normalize_id(value: str) -> str:
    """Return the alphabetic and integer tokens in `value`, each followed by a space.

    Separators, letter case, leading zeros and a trailing ".0" are removed.
    """
    tokens = ID_TOKEN_PATTERN.findall(value.casefold().removesuffix(".0"))
    return "".join(f"{digits or letters} " for digits, letters in tokens)


def is_row_numbering(ids: pd.Series) -> bool:
    """Return whether `ids` are consecutive increasing integers, with any constant affixes."""
    parts = ids.str.removesuffix(".0").str.extract(r"^(.*?)(\d+)(\D*)$")
    if parts[1].isna().any() or parts[0].nunique() > 1 or parts[2].nunique() > 1:
        return False
    return bool((np.diff(parts[1].astype(float)) == 1).all())


def align_ids(
    ids: pd.Index,
    reference_ids: pd.Index,
    table_name: str,
    reference_name: str,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Array:
    """Return the index of each of `ids` in `reference_ids`.

    Args:
        ids: Unique strings.
        reference_ids: The same ids in any order. A spreadsheet may have reformatted either side.
        table_name: The source of `ids`, for error messages.
        reference_name: The source of `reference_ids`, for error messages.
        decimal: The decimal mark of numeric ids.
        day_first: The field order of ids that are dates.

    Raises:
        FoldstackError: Either side has an id that the other lacks.
    """
    indices = reference_ids.get_indexer(ids)
    if (indices < 0).any():
        parsed_ids = parse_column(pd.Series(ids), decimal, day_first)
        parsed_reference = parse_column(pd.Series(reference_ids), decimal, day_first)
        indices = _choose_alignment(indices, pd.Index(parsed_ids), pd.Index(parsed_reference))
    if (indices < 0).any():
        indices = _choose_alignment(indices, ids.map(normalize_id), reference_ids.map(normalize_id))
    if (indices < 0).any():
        raise FoldstackError(
            f"{table_name} has ids that {reference_name} lacks: {format_values(ids[indices < 0])}."
        )
    if len(ids) < len(reference_ids):
        absent_ids = reference_ids.delete(indices)
        raise FoldstackError(
            f"{table_name} lacks ids of {reference_name}: {format_values(absent_ids)}."
        )
    return indices


def _choose_alignment(indices: Array, keys: pd.Index, reference_keys: pd.Index) -> Array:
    """Return the alignment by `keys` if it matches more rows than `indices`, else `indices`."""
    is_comparable = keys.dtype.kind == reference_keys.dtype.kind
    if not (is_comparable and keys.is_unique and reference_keys.is_unique):
        return indices
    key_indices = np.where(keys.isna(), -1, reference_keys.get_indexer(keys))
    return key_indices if (key_indices < 0).sum() < (indices < 0).sum() else indices
