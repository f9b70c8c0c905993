"""Detect label encodings in a feature function's output, and keep their codes stable.

An encoder such as `pandas.factorize` numbers the levels that it receives, so other rows shift the
codes on which the models were trained.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.features.transformers import apply_function

# The approximate size of a probe, in addition to one row for each code.
PROBE_ROW_COUNT = 1000
# Above this number of codes for each row, the encoded quantity counts as continuous.
MAX_CATEGORICAL_CODE_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class LabelCodes:
    """A label-encoded column, as the training run computed it.

    Attributes:
        name: The column's name.
        codes: The code of each train, extra and test row; NaN where it is missing.
        values: The column's value for each code, in the column's dtype.
        is_ordinal: Whether the codes rank a quantity. An unseen value then gets the midpoint of
            the adjacent codes; otherwise it becomes missing.
    """

    name: Hashable
    codes: Array
    values: pd.Series
    is_ordinal: bool

    def restore_values(
        self, column: pd.Series, known_indices: Array, training_indices: Array
    ) -> pd.Series:
        """Return `column` with the training run's codes, or unchanged if it is no relabelling.

        Args:
            column: The same column, computed on other rows.
            known_indices: The rows of `column` that the training run had too.
            training_indices: The index in `codes` of each of those rows.
        """
        current = _convert_to_codes(column)
        pairs = pd.DataFrame({"new": current[known_indices], "old": self.codes[training_indices]})
        pairs = pairs.dropna().drop_duplicates().sort_values("new")
        if pairs.empty or not (pairs["new"].is_unique and pairs["old"].is_unique):
            return column
        new_codes, old_codes = pairs["new"].to_numpy(), pairs["old"].to_numpy()
        restored = pd.Series(old_codes, new_codes).reindex(current).to_numpy()
        if np.array_equal(restored, current, equal_nan=True):
            return column
        if self.is_ordinal:
            midpoints = np.append(self.values.index[self.values.index >= 0][0] - 1, old_codes) + 0.5
            is_unseen = np.isnan(restored) & (current >= 0)
            if is_unseen.any():
                estimates = midpoints[np.searchsorted(new_codes, current)]
                return pd.Series(np.where(is_unseen, estimates, restored), column.index)
        return self.values.reindex(restored).set_axis(column.index)


def find_label_codes(
    function: Callable[..., Any], rows: pd.DataFrame, output: pd.DataFrame
) -> list[LabelCodes]:
    """Return the columns of `output`, which is `function` of `rows`, that are label encodings.

    Such a column has consecutive integers, and removing one code's rows decrements every higher
    code, while repeating a row changes none. Counts, group statistics, row numbers and row-wise
    integers do not behave so.
    """
    encodings = []
    for name, column in output.items():
        if column.dtype.kind not in "iufO" or (name in rows and column.equals(rows[name])):
            continue
        codes = _convert_to_codes(column)
        levels, first_indices = np.unique(codes, return_index=True)
        valid_levels = levels[levels >= 0]  # pandas encodes a missing value as -1.
        if len(valid_levels) <= 1 or valid_levels[0] not in (0, 1):
            continue
        if (np.diff(valid_levels) != 1).any():
            continue
        # An inner code, if there is one: an offset from the minimum also shifts without the lowest.
        removed_code = valid_levels[(len(valid_levels) - 1) // 2]
        if _is_renumbered(function, rows, name, codes, first_indices, removed_code):
            is_present = ~np.isnan(levels)
            values = column.iloc[first_indices[is_present]].set_axis(pd.Index(levels[is_present]))
            is_ordinal = _is_ordinal(rows, column, first_indices[levels >= 0])
            encodings.append(LabelCodes(name, codes, values, is_ordinal))
    return encodings


def _convert_to_codes(column: pd.Series) -> Array:
    """Return floats, also for codes that were cast to strings or categories; otherwise NaN."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)
    text = column.astype("str")
    return text.where(text.str.fullmatch(r"-?[0-9]+(\.0)?")).astype(float).to_numpy()


def _is_renumbered(
    function: Callable[..., Any],
    rows: pd.DataFrame,
    name: Hashable,
    codes: Array,
    first_indices: Array,
    removed_code: float,
) -> bool:
    """Return whether column `name` closes the gap that the rows of `removed_code` leave.

    It must also give a repeated row the same code, unlike a row number or an average rank.
    """
    # A function can fail on a sample, so the second attempt has all rows.
    for step in dict.fromkeys((len(rows) // PROBE_ROW_COUNT + 1, 1)):
        indices = np.union1d(first_indices, np.arange(0, len(rows), step))
        indices = indices[codes[indices] != removed_code]
        expected = codes - (codes > removed_code)
        is_match = _compare_probe(function, rows, name, expected, indices)
        if is_match is None:
            continue
        if not is_match:
            return False
        is_match = _compare_probe(function, rows, name, expected, np.append(indices, indices[0]))
        # A function may require unique ids. A column with repeated codes is no row number then.
        return len(first_indices) < len(rows) if is_match is None else is_match
    return False


def _compare_probe(
    function: Callable[..., Any],
    rows: pd.DataFrame,
    name: Hashable,
    expected: Array,
    indices: Array,
) -> bool | None:
    """Return whether the rows at `indices` get their `expected` codes; None if `function` fails."""
    try:
        output = apply_function(function, rows.iloc[indices].reset_index(drop=True))
    except FoldstackError:
        return None
    return name in output and np.array_equal(
        _convert_to_codes(output[name]), expected[indices], equal_nan=True
    )


def _is_ordinal(rows: pd.DataFrame, column: pd.Series, level_indices: Array) -> bool:
    """Return whether `column` ranks a quantity. `level_indices` has a row for each sorted code."""
    if column.dtype.kind not in "iuf":
        return False
    is_dense_rank = column.dtype.kind == "f" and column.min() == 1
    if is_dense_rank or len(level_indices) > MAX_CATEGORICAL_CODE_FRACTION * len(rows):
        return True
    for _, source in rows.items():
        if source.dtype.kind not in "iufmM" or source.nunique() != len(level_indices):
            continue
        levels = source.iloc[level_indices]
        is_monotonic = levels.is_monotonic_increasing or levels.is_monotonic_decreasing
        if is_monotonic and source.groupby(column).nunique().max() == 1:
            return True
    return False
