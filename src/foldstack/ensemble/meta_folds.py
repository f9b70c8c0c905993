"""The subsets of rows that level 2 is fitted and validated on."""

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits, Split, assign_folds

INNER_FOLD_COUNT = 3
MIN_SUBSAMPLE_ROW_COUNT = 400


def build_meta_splits(
    splits: CVSplits, row_indices: Array, max_fold_count: int | None = None
) -> list[Split]:
    """Split `row_indices` by meta-fold, keeping groups together and respecting time order.

    Args:
        splits: The base models' splits.
        row_indices: Rows that have OOF predictions.
        max_fold_count: If set, adjacent meta-folds are merged down to this count.

    Returns:
        The splits that have training rows, which excludes the first fold in time order.
    """
    fold_indices = splits.meta_fold_indices[row_indices]
    if fold_indices.min() == fold_indices.max():
        groups = splits.groups[row_indices]
        fold_indices = assign_folds(groups, INNER_FOLD_COUNT, splits.is_time_ordered)
    elif max_fold_count is not None:
        fold_indices = assign_folds(fold_indices, max_fold_count, is_ordered=True)

    meta_splits = []
    for fold_index in np.unique(fold_indices):
        is_validation = fold_indices == fold_index
        is_training = fold_indices < fold_index if splits.is_time_ordered else ~is_validation
        if is_training.any():
            meta_splits.append(Split(row_indices[is_training], row_indices[is_validation]))
    return meta_splits


def select_last_fold(splits: CVSplits, row_indices: Array) -> Array:
    """Return the `row_indices` in the last base fold, which is the holdout set of a blend."""
    fold_indices = splits.fold_indices[row_indices]
    return row_indices[fold_indices == fold_indices.max()]


def subsample_rows(row_indices: Array, max_row_count: int) -> Array:
    """Return a sorted, seeded sample of at least `MIN_SUBSAMPLE_ROW_COUNT` rows, or all rows."""
    sample_size = max(max_row_count, MIN_SUBSAMPLE_ROW_COUNT)
    if len(row_indices) <= sample_size:
        return row_indices
    return np.sort(np.random.default_rng(0).choice(row_indices, sample_size, replace=False))
