"""The constraints that groups, time and duplicate rows put on every split."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.data.duplicates import find_duplicate_groups, find_extra_duplicate_keys
from foldstack.data.splitters import SMALL_TABLE_FOLD_COUNT
from foldstack.exceptions import FoldstackError, format_count

logger = logging.getLogger(__name__)

# Duplicates are grouped by default only if this many groups remain for each fold.
MIN_GROUPS_PER_FOLD = 2


@dataclass(frozen=True)
class RowGroups:
    """The group assignment of the labelled rows (the train rows, then the extra rows).

    Attributes:
        groups: Shape (labelled_row_count,). Rows of one group share a fold at every level. In a
            time split the groups are periods in ascending order, with undated rows last.
        train_row_count: The number of train rows.
        exclusion_keys: Arrays like `groups`. An extra row is excluded from a split if it shares
            any key with a validation row.
        is_time_ordered: Whether the groups are periods.
    """

    groups: Array
    train_row_count: int
    exclusion_keys: tuple[Array, ...] = ()
    is_time_ordered: bool = False

    @property
    def train_groups(self) -> Array:
        """The groups of the train rows."""
        return self.groups[: self.train_row_count]

    def select_extra_rows(self, validation_indices: Array) -> Array:
        """Return the indices of the extra rows that may train a model for these validation rows."""
        indices = np.arange(self.train_row_count, len(self.groups))
        if self.is_time_ordered:
            indices = indices[self.groups[indices] < self.groups[validation_indices].min()]
        for keys in self.exclusion_keys:
            indices = indices[~np.isin(keys[indices], keys[validation_indices])]
        return indices


def build_row_groups(
    settings: Settings,
    train: pd.DataFrame,
    extra: pd.DataFrame | None,
    test: pd.DataFrame,
    split_values: pd.Series | None,
) -> RowGroups:
    """Group the labelled rows by their `split_by` value and by duplication.

    Args:
        settings: Supplies `split`, `folds` and `group_duplicates`.
        train: The train rows, without the target and the id.
        extra: The extra rows, with the same columns, or None.
        test: The test rows, with the same columns; it may be empty.
        split_values: The `split_by` column of the labelled rows, or None.

    Raises:
        FoldstackError: `split` and `split_by` are inconsistent.
    """
    _validate_split_values(settings.split, settings.split_by, split_values)
    exclusion_keys = []
    if (
        extra is not None
        and (duplicate_keys := find_extra_duplicate_keys(train, extra, test)) is not None
    ):
        train_keys, extra_keys = np.split(duplicate_keys, [len(train)])
        duplicate_rows = format_count(int(np.isin(extra_keys, train_keys).sum()), "extra row")
        logger.info(f"Excluding {duplicate_rows} from the folds that validate an equal train row.")
        exclusion_keys.append(duplicate_keys)
    if split_values is not None and settings.split == "time":
        periods = pd.factorize(split_values, sort=True, use_na_sentinel=False)[0]
        if undated_count := int(split_values.isna().sum()):
            logger.info(
                f"{undated_count:,} rows have no {settings.split_by!r} value, so they train only "
                "the final fit on all rows."
            )
        return RowGroups(periods, len(train), tuple(exclusion_keys), is_time_ordered=True)

    groups = np.arange(len(train) + (0 if extra is None else len(extra)))
    grouping_keys = list(exclusion_keys)
    if split_values is not None:
        value_keys = _encode_split_values(split_values, len(train))
        exclusion_keys.append(value_keys)
        # A fold column does not define groups within a fold.
        if settings.split != "column":
            groups = value_keys.copy()
            grouping_keys.append(value_keys)
    if settings.group_duplicates is not False:
        groups[: len(train)] = _group_duplicates(settings, train, test, groups[: len(train)])
    for keys in grouping_keys:
        _join_train_groups(groups, keys, len(train))
    return RowGroups(groups, len(train), tuple(exclusion_keys))


def _validate_split_values(
    split_type: str, column_name: str | None, split_values: pd.Series | None
) -> None:
    if split_values is None:
        if split_type in ("group", "time", "column"):
            raise FoldstackError(
                f'`split = "{split_type}"` needs `split_by`, the name of a column.'
            )
    elif split_type in ("stratified", "plain"):
        raise FoldstackError('With `split_by`, set `split` to "group", "time" or "column".')
    elif split_type == "time" and split_values.dtype.kind not in "iufM":
        raise FoldstackError(
            f"For time-ordered folds, the `split_by` column {column_name!r} must contain dates "
            "or numbers."
        )


def _encode_split_values(values: pd.Series, train_row_count: int) -> Array:
    """Encode `values` as integers: train levels in ascending order, then extra-only levels."""
    train_keys, train_levels = pd.factorize(
        values.iloc[:train_row_count], sort=True, use_na_sentinel=False
    )
    extra_values = values.iloc[train_row_count:]
    extra_keys = train_levels.get_indexer(extra_values)
    new_keys = train_row_count + pd.factorize(extra_values)[0]
    extra_keys = np.where(extra_keys < 0, new_keys, extra_keys)
    # An extra row without a value is a singleton group.
    unique_keys = len(values) + np.arange(len(extra_values))
    return np.r_[train_keys, np.where(extra_values.isna(), unique_keys, extra_keys)]


def _group_duplicates(
    settings: Settings, train: pd.DataFrame, test: pd.DataFrame, groups: Array
) -> Array:
    """Return `groups`, merged wherever they share duplicate rows."""
    is_forced = settings.group_duplicates is True
    duplicate_groups = find_duplicate_groups(train, test, force=is_forced)
    if duplicate_groups is None:
        return groups
    merged_groups = _merge_groups(groups, duplicate_groups)
    group_count = merged_groups.max() + 1
    if group_count == groups.max() + 1:
        return groups
    summary = (
        f"{len(train) - duplicate_groups.max() - 1:,} of {len(train):,} train rows repeat an "
        "earlier row."
    )
    if settings.split == "column":
        logger.info(
            f"{summary} Duplicates across {settings.split_by!r} folds inflate the CV score."
        )
        return groups
    min_group_count = MIN_GROUPS_PER_FOLD * (settings.folds or SMALL_TABLE_FOLD_COUNT)
    if group_count < min_group_count and not is_forced:
        logger.info(f"{summary} Too few distinct rows remain to group the duplicates.")
        return groups
    logger.info(f"{summary} Duplicates share a fold; `group_duplicates = false` disables this.")
    return merged_groups


def _merge_groups(first: Array, second: Array) -> Array:
    """Return the finest grouping that keeps each group of `first` and `second` intact."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row_count = len(first)
    edges = (first, row_count + second)
    graph = coo_array((np.ones(row_count), edges), shape=(2 * row_count, 2 * row_count))
    components = connected_components(graph, directed=False)[1]
    return pd.factorize(components[first])[0]


def _join_train_groups(groups: Array, keys: Array, train_row_count: int) -> None:
    """Move each extra row into the group of a train row with its key, in place."""
    train_keys, first_indices = np.unique(keys[:train_row_count], return_index=True)
    key_indices = pd.Index(train_keys).get_indexer(keys[train_row_count:])
    is_matched = key_indices >= 0
    groups[train_row_count:][is_matched] = groups[first_indices[key_indices[is_matched]]]
