"""Frequency-ranked integer codes for the distinct values of columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.arrays import Array

MISSING_CODE = -1
MAX_DISTINCT_FRACTION = 0.9
MIN_REPEATED_FRACTION = 0.5


class Levels(NamedTuple):
    """The distinct training values of one column, in ascending order, and the code of each."""

    values: Array
    codes: Array


def fit_levels(values: Array) -> tuple[Levels, Array]:
    """Number the distinct `values` from 0 in order of decreasing frequency.

    Returns:
        The levels, and the int32 code of each row; `MISSING_CODE` for NaN.
    """
    value_indices, distinct_values = pd.factorize(values, sort=True)
    counts = np.bincount(value_indices + 1, minlength=len(distinct_values) + 1)[1:]
    codes = _rank_by_frequency(counts)
    row_codes = np.append(codes, np.int32(MISSING_CODE))[value_indices]
    return Levels(distinct_values, codes), row_codes


def fit_category_codes(values: Array, level_count: int) -> tuple[Array, Array]:
    """Like `fit_levels` for a categorical column, whose values need no hashing or searching.

    Returns:
        A lookup table from `shift_level_indices(values)` to codes, and the code of each row.
    """
    indices = shift_level_indices(values)
    counts = np.bincount(indices, minlength=level_count + 1)
    counts[0] = 0
    code_lookup = np.where(counts > 0, _rank_by_frequency(counts), MISSING_CODE)
    return code_lookup, code_lookup[indices]


def shift_level_indices(values: Array) -> Array:
    """Return the values of categorical columns plus 1 as integers, with 0 for NaN."""
    return np.fmax(values + 1, 0).astype(np.intp)


def _rank_by_frequency(counts: Array) -> Array:
    ranks = np.empty(len(counts), np.int32)
    ranks[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    return ranks


def is_constant(values: Array) -> bool:
    """Return whether `values` are all equal or all missing."""
    return bool((values == values[0]).all() or np.isnan(values).all())


def is_identifier(codes: Array) -> bool:
    """Return whether nearly every row with a code has a unique level."""
    return bool(codes.max() >= MAX_DISTINCT_FRACTION * np.count_nonzero(codes != MISSING_CODE))


def has_repeated_values(codes: Array) -> bool:
    """Return whether most rows share their level with another row."""
    row_level_sizes = np.bincount(codes + 1)[codes + 1]
    return bool(np.mean(row_level_sizes > 1) > MIN_REPEATED_FRACTION)


def compute_offsets(lengths: Sequence[int]) -> Array:
    """Return the start index of each array in a concatenation, with shape (array_count, 1)."""
    return np.cumsum([0, *lengths])[:-1, None]


class LevelEncoder:
    """Maps the values of several columns to the codes that `fit_levels` assigned."""

    def __init__(self, column_levels: Sequence[Levels]) -> None:
        # Each column ends with NaN, which sorts last and equals nothing, so that every search
        # result is a valid index.
        self._column_values = [np.r_[levels.values, [np.nan]] for levels in column_levels]
        column_codes = [np.r_[levels.codes, [MISSING_CODE]] for levels in column_levels]
        self._values = np.concatenate([[], *self._column_values])
        self._codes = np.concatenate([[], *column_codes]).astype(np.int32)
        self._offsets = compute_offsets([len(values) for values in self._column_values])

    def transform(self, block: Array) -> Array:
        """Encode a block of shape (column_count, row_count).

        Returns:
            Codes of the same shape; `MISSING_CODE` for missing and unseen values.
        """
        indices = np.empty(block.shape, np.intp)
        for column_index, values in enumerate(self._column_values):
            indices[column_index] = values.searchsorted(block[column_index])
        indices += self._offsets
        return np.where(self._values[indices] == block, self._codes[indices], MISSING_CODE)
