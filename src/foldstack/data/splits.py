"""The cross-validation splits, which every model and both levels share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.data.periods import count_horizon_periods, find_time_column
from foldstack.data.row_groups import RowGroups, build_row_groups
from foldstack.data.splitters import Split, split_by_column, split_by_time, split_randomly
from foldstack.data.text import match_name
from foldstack.exceptions import FoldstackError, build_unknown_name_error

if TYPE_CHECKING:
    from foldstack.data.dataset import Dataset

__all__ = [
    "CVSplits",
    "Split",
    "assign_folds",
    "build_splits",
    "create_splits",
    "find_time_column",
]

META_FOLD_COUNT = 5
MIN_META_FOLD_COUNT = 3
# Pruning uses this many validation rows, or this many folds if that is fewer.
SCREENING_ROW_COUNT = 3000
MAX_SCREENING_FOLD_COUNT = 3
# Round counts from a few small folds are noisy, so early stopping pools up to this many rows.
STOPPING_ROW_COUNT = 1000
MAX_STOPPING_FOLD_COUNT = 10
# A stopping-only split validates one of this many inner folds of a fold's training rows.
STOPPING_INNER_FOLD_COUNT = 6
REFIT_SPLIT_TYPES = frozenset({"time", "column", "holdout"})


@dataclass(frozen=True)
class CVSplits:
    """The splits of the labelled rows. It is also a scikit-learn splitter over the folds.

    Attributes:
        splits: The folds of every repeat, then possibly a split used only for early stopping, and
            last the refit split, which trains on every labelled row and validates none.
        fold_count: The number of `splits` that are folds.
        screening_fold_count: The number of folds that a trial completes before pruning.
        stopping_indices: The splits that determine a booster's round count.
        requires_refit: Whether the test rows must be predicted by the refit split, because some
            train rows are in the training rows of few folds or none.
        fold_indices: Shape (train_row_count,). Each row's fold in the first repeat, or -1 if the
            row is never validated.
        groups: Shape (labelled_row_count,). Rows of one group share every inner fold.
        is_time_ordered: Whether `groups` are periods, numbered in ascending order.
    """

    splits: list[Split]
    fold_count: int
    screening_fold_count: int
    stopping_indices: list[int]
    requires_refit: bool
    fold_indices: Array
    groups: Array
    is_time_ordered: bool

    @property
    def refit_index(self) -> int:
        """The index of the split that trains on every labelled row."""
        return len(self.splits) - 1

    @cached_property
    def meta_fold_indices(self) -> Array:
        """Each train row's meta-learner fold: `fold_indices`, merged into at most five."""
        meta_folds = self.fold_indices.copy()
        row_indices = np.flatnonzero(meta_folds >= 0)
        fold_count = meta_folds.max() + 1
        if fold_count >= MIN_META_FOLD_COUNT:
            merged_count = min(fold_count, META_FOLD_COUNT)
            meta_folds[row_indices] = meta_folds[row_indices] * merged_count // fold_count
        else:
            groups = self.groups[row_indices]
            meta_folds[row_indices] = assign_folds(groups, META_FOLD_COUNT, self.is_time_ordered)
        return meta_folds

    @cached_property
    def scored_indices(self) -> Array:
        """The rows of every CV score. In time order, the first meta fold has no prediction."""
        first_scored_fold = 1 if self.is_time_ordered else 0
        return np.flatnonzero(self.meta_fold_indices >= first_scored_fold)

    def split(self, X: object = None, y: object = None, groups: object = None) -> Iterator[Split]:
        """Yield the training and validation indices of each fold. The arguments are ignored."""
        yield from self.splits[: self.fold_count]

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """Return `fold_count`. The arguments are ignored."""
        return self.fold_count


def assign_folds(groups: Array, fold_count: int, is_ordered: bool = False) -> Array:
    """Return a fold index for each row, keeping groups together and ignoring labels.

    Args:
        groups: Each row's group.
        fold_count: The number of folds, which is reduced if there are fewer groups.
        is_ordered: Assign consecutive ranges of groups instead of shuffling them.
    """
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(distinct_groups)
    ranks = np.arange(group_count)
    if not is_ordered:
        ranks = np.random.default_rng(0).permutation(group_count)
    group_folds = ranks * min(fold_count, group_count) // group_count
    return group_folds[group_indices]


def build_splits(
    settings: Settings, dataset: Dataset, labelled_frame: pd.DataFrame, test_frame: pd.DataFrame
) -> CVSplits:
    """Build the splits of a dataset.

    Args:
        settings: The split settings.
        dataset: Supplies the labels, and the input columns in which duplicates are detected.
        labelled_frame: The train and extra rows after the shared feature function, which may have
            added the `split_by` column.
        test_frame: The test rows after that function.

    Raises:
        FoldstackError: The split settings conflict with each other or with the data.
    """
    split_values, test_values = dataset.split_values, None
    if settings.split_by is not None:
        if split_values is not None:
            test_values = dataset.test.get(match_name(settings.split_by, dataset.test.columns))
        elif settings.split_by in labelled_frame:
            split_values = labelled_frame[settings.split_by]
            test_values = test_frame[settings.split_by]
        else:
            raise build_unknown_name_error(
                "`split_by` column", settings.split_by, labelled_frame.columns
            )

    names = [
        name
        for name, values in dataset.train.items()
        if name != dataset.id_column or values.dtype.kind == "M"
    ]
    extra = None if dataset.extra is None else dataset.extra[names]
    row_groups = build_row_groups(
        settings, dataset.train[names], extra, dataset.test[names], split_values
    )
    strata = _compute_strata(dataset.y[: dataset.train_row_count], dataset.target.kind)
    return create_splits(settings, strata, row_groups, split_values, test_values)


def create_splits(
    settings: Settings,
    strata: Array,
    row_groups: RowGroups | None = None,
    split_values: pd.Series | None = None,
    test_values: pd.Series | None = None,
) -> CVSplits:
    """Create the splits from arrays, without a `Dataset`.

    Args:
        settings: The split settings.
        strata: Each train row's class code, or 0 for every row.
        row_groups: By default there are no extra rows, and only `split_values` group the rows.
        split_values: The `split_by` column of the labelled rows.
        test_values: That column of the test rows, which sets the horizon of a time split.

    Raises:
        FoldstackError: The split settings conflict with each other or with the data.
    """
    if row_groups is None:
        train = pd.DataFrame(index=range(len(strata)))
        row_groups = build_row_groups(settings, train, None, train[:0], split_values)
    folds = _create_folds(settings, strata, row_groups, split_values, test_values)
    fold_count = len(folds)
    fold_indices = np.full(len(strata), -1)
    for fold_index, fold in enumerate(folds[: fold_count // settings.repeats]):
        fold_indices[fold.validation_indices] = fold_index
    if len(np.unique(row_groups.train_groups[fold_indices >= 0])) < 2:
        raise FoldstackError(
            "Too few rows or groups are validated: 2 is the minimum. Increase `holdout`, or assign "
            "more rows to folds."
        )

    fold_size = len(folds[0].validation_indices)
    screening_count = min(
        fold_count, MAX_SCREENING_FOLD_COUNT, ceil(SCREENING_ROW_COUNT / fold_size)
    )
    stopping_count = min(fold_count, MAX_STOPPING_FOLD_COUNT, ceil(STOPPING_ROW_COUNT / fold_size))
    stopping_count = max(stopping_count, screening_count)
    stopping_indices = list(range(fold_count - stopping_count, fold_count))
    splits = [_add_extra_rows(fold, row_groups) for fold in folds]
    if stopping_count == 1:
        # A single fold would select its own round count, which biases its score.
        splits.append(_create_stopping_split(splits[-1], row_groups))
        stopping_indices = [fold_count]
    splits.append(Split(np.arange(len(row_groups.groups)), np.arange(0)))
    return CVSplits(
        splits=splits,
        fold_count=fold_count,
        screening_fold_count=screening_count,
        stopping_indices=stopping_indices,
        requires_refit=settings.split in REFIT_SPLIT_TYPES,
        fold_indices=fold_indices,
        groups=row_groups.groups,
        is_time_ordered=settings.split == "time",
    )


def _compute_strata(y: Array, target_kind: str) -> Array:
    if target_kind == "multilabel":
        return np.unique(y, axis=0, return_inverse=True)[1]
    return y if target_kind in ("binary", "multiclass") else np.zeros(len(y), int)


def _create_folds(
    settings: Settings,
    strata: Array,
    row_groups: RowGroups,
    split_values: pd.Series | None,
    test_values: pd.Series | None,
) -> list[Split]:
    is_deterministic = settings.split in ("time", "column") or not settings.shuffle
    if settings.repeats > 1 and is_deterministic:
        raise FoldstackError("The folds are deterministic, so `repeats` must be 1.")
    if split_values is None or settings.split not in ("time", "column"):
        return split_randomly(settings, strata, row_groups.train_groups)
    train_values = split_values.iloc[: len(strata)]
    if settings.split == "column":
        return split_by_column(train_values)
    horizon = None
    if settings.mirror_horizon and test_values is not None:
        horizon = count_horizon_periods(train_values, test_values)
    is_dated = train_values.notna().to_numpy()
    return split_by_time(row_groups.train_groups, is_dated, settings.folds, horizon)


def _add_extra_rows(split: Split, row_groups: RowGroups) -> Split:
    extra_indices = row_groups.select_extra_rows(split.validation_indices)
    train_indices = np.r_[np.sort(split.train_indices), extra_indices]
    return Split(train_indices, np.sort(split.validation_indices))


def _create_stopping_split(fold: Split, row_groups: RowGroups) -> Split:
    """Split the training rows of `fold` again, without its validation rows."""
    row_indices = fold.train_indices[fold.train_indices < row_groups.train_row_count]
    groups = row_groups.groups[row_indices]
    inner_folds = assign_folds(groups, STOPPING_INNER_FOLD_COUNT, row_groups.is_time_ordered)
    is_validation = inner_folds == inner_folds.max()
    # A single group cannot be divided, so it is both trained on and validated.
    train_indices = row_indices if is_validation.all() else row_indices[~is_validation]
    split = _add_extra_rows(Split(train_indices, row_indices[is_validation]), row_groups)
    return Split(np.intersect1d(split.train_indices, fold.train_indices), split.validation_indices)
