"""Divide the train rows into training and validation rows, for each `split` setting."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.exceptions import FoldstackError

SMALL_TABLE_ROW_COUNT = 5000
SMALL_TABLE_FOLD_COUNT = 8
LARGE_TABLE_FOLD_COUNT = 5
MAX_FOLD_COUNT = 100
REPEAT_SEED_STEP = 7919
ALWAYS_TRAIN_MARKER = -1
# The meta-learner is not scored on the first window, and a standard error needs two more.
MIN_WINDOW_COUNT = 3
MIN_WINDOW_ROW_COUNT = 20
# A leap day must not reduce the window count.
WINDOW_COUNT_TOLERANCE = 0.02


class Split(NamedTuple):
    """Indices into the labelled rows: the train rows, then the extra rows."""

    train_indices: Array
    validation_indices: Array


def split_by_column(fold_labels: pd.Series) -> list[Split]:
    """Return one split for each label. Rows labelled -1 or missing are always training rows.

    Raises:
        FoldstackError: There are too few or too many labels.
    """
    fold_labels = fold_labels.mask(fold_labels.isin([ALWAYS_TRAIN_MARKER]))
    fold_indices, labels = pd.factorize(fold_labels, sort=True)
    if not 0 < len(labels) <= MAX_FOLD_COUNT or (fold_indices == 0).all():
        raise FoldstackError(
            f"The `split_by` fold column has {len(labels)} values; it needs 2 to {MAX_FOLD_COUNT}."
        )
    return [_split_by_mask(fold_indices == fold_index) for fold_index in range(len(labels))]


def split_by_time(
    periods: Array, is_dated: Array, fold_count: int | None, horizon: int | None
) -> list[Split]:
    """Return consecutive validation windows, each trained on all earlier periods.

    Args:
        periods: Each train row's period, numbered in ascending order.
        is_dated: Whether each row has a period. The others are in no split.
        fold_count: The number of windows, or None for the default.
        horizon: The number of periods that a window should span, or None for equal windows.

    Raises:
        FoldstackError: There are too few periods.
    """
    distinct_periods = np.unique(periods[is_dated])
    period_count = len(distinct_periods)
    window_count = _resolve_fold_count(fold_count, len(periods), period_count, period_count - 1)
    window_size = period_count // (window_count + 1)
    if horizon is not None:
        min_window_size = MIN_WINDOW_ROW_COUNT * period_count // int(is_dated.sum())
        horizon = max(horizon, min(min_window_size, window_size))
        available_count = int(period_count / horizon + WINDOW_COUNT_TOLERANCE) - 1
        if fold_count is None:
            window_count = min(window_count, max(available_count, MIN_WINDOW_COUNT))
        is_shortened = window_count > available_count
        window_size = period_count // (window_count + 1) if is_shortened else horizon

    splits = []
    for start in range(period_count - window_count * window_size, period_count, window_size):
        window = distinct_periods[start : start + window_size]
        train_indices = np.flatnonzero(periods < window[0])
        splits.append(Split(train_indices, np.flatnonzero(np.isin(periods, window))))
    return splits


def split_randomly(settings: Settings, strata: Array, groups: Array) -> list[Split]:
    """Return the stratified, unstratified, group or holdout splits of every repeat.

    Args:
        settings: The split settings.
        strata: Each train row's class, or 0 for every row.
        groups: Each train row's group, zero-based.

    Raises:
        FoldstackError: There are too few rows or groups.
    """
    first_indices = np.unique(groups, return_index=True)[1]
    group_count = len(first_indices)
    fold_count = _resolve_fold_count(settings.folds, len(strata), group_count, group_count)
    splits = []
    for repeat in range(settings.repeats):
        seed = settings.seed + REPEAT_SEED_STEP * repeat
        if settings.split_by:
            splits += _split_groups(settings, groups, fold_count, seed)
            continue
        # The first row of each duplicate group represents it, which preserves stratification.
        for _, validation_groups in _split_rows(settings, strata[first_indices], fold_count, seed):
            splits.append(_split_by_mask(np.isin(groups, validation_groups)))
    return splits


def _resolve_fold_count(
    fold_count: int | None, row_count: int, group_count: int, max_fold_count: int
) -> int:
    if fold_count is None:
        is_small = row_count < SMALL_TABLE_ROW_COUNT
        default_count = SMALL_TABLE_FOLD_COUNT if is_small else LARGE_TABLE_FOLD_COUNT
        fold_count = min(default_count, max_fold_count)
    if not 2 <= fold_count <= max_fold_count:
        raise FoldstackError(
            f"{group_count} rows, groups or dates are too few for {max(fold_count, 2)} folds."
        )
    return fold_count


def _split_groups(settings: Settings, groups: Array, fold_count: int, seed: int) -> list[Split]:
    from sklearn.model_selection import GroupKFold, GroupShuffleSplit

    if settings.split == "holdout":
        splitter = GroupShuffleSplit(1, test_size=settings.holdout, random_state=seed)
    else:
        random_state = seed if settings.shuffle else None
        splitter = GroupKFold(fold_count, shuffle=settings.shuffle, random_state=random_state)
    return [Split(*indices) for indices in splitter.split(groups, groups=groups)]


def _split_rows(settings: Settings, strata: Array, fold_count: int, seed: int) -> list[Split]:
    from sklearn.model_selection import KFold, StratifiedKFold

    random_state = seed if settings.shuffle else None
    if settings.split == "holdout":
        return [_split_holdout(strata, settings.holdout, random_state)]
    can_stratify = strata.any() and np.bincount(strata).max() >= fold_count
    splitter_type = StratifiedKFold if settings.split == "stratified" and can_stratify else KFold
    splitter = splitter_type(fold_count, shuffle=settings.shuffle, random_state=random_state)
    with warnings.catch_warnings():
        # The models handle a class that is missing from a fold.
        warnings.filterwarnings("ignore", "The least populated class")
        return [Split(*indices) for indices in splitter.split(strata, strata)]


def _split_holdout(strata: Array, fraction: float, random_state: int | None) -> Split:
    row_count = len(strata)
    if random_state is None:
        return _split_by_mask(np.arange(row_count) >= round(row_count * (1 - fraction)))
    # Evenly spaced rows of a list sorted by class are stratified, however rare a class is.
    order = np.lexsort((np.random.default_rng(random_state).random(row_count), strata))
    cumulative_counts = np.floor(np.arange(row_count + 1) * fraction + 0.5)
    is_validation = np.diff(cumulative_counts) > 0
    return Split(order[~is_validation], order[is_validation])


def _split_by_mask(is_validation: Array) -> Split:
    return Split(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))
