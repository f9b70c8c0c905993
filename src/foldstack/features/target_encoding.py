"""Cross-fitted target encoding of category codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import assign_folds
from foldstack.features.levels import compute_offsets, fit_levels, has_repeated_values

INNER_FOLD_COUNT = 8
MAX_ENCODED_TARGETS = 6
SMOOTHING_ROW_COUNT = 10

# Column f sums every inner fold except f. The last column sums all of them.
_FOLD_COMPLEMENTS = np.column_stack([1 - np.eye(INNER_FOLD_COUNT), np.ones(INNER_FOLD_COUNT)])


def select_encoded_targets(targets: Array, is_binary: bool) -> Array:
    """Return the columns of `targets`, of shape (row_count, output_count), that are encoded.

    These are the positive class of a binary target, or else at most `MAX_ENCODED_TARGETS`
    columns, preferring the most frequent classes.
    """
    if is_binary:
        return targets[:, -1:]
    if targets.shape[1] <= MAX_ENCODED_TARGETS:
        return targets
    frequency_order = np.argsort(-targets.sum(axis=0), kind="stable")
    return targets[:, frequency_order[:MAX_ENCODED_TARGETS]]


def compute_smoothed_deviations(sums: Array, counts: Array) -> Array:
    """Return each level's mean target minus the overall mean, shrunk towards 0.

    Args:
        sums: Target sums, with the levels on axis 0.
        counts: Row counts of the same shape.
    """
    overall_mean = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return ((sums - counts * overall_mean) / (counts + SMOOTHING_ROW_COUNT)).astype(np.float32)


@dataclass(frozen=True)
class TrainingLabels:
    """The labels that supervised encoders are fitted on.

    Attributes:
        targets: Shape (row_count, target_count), from `select_encoded_targets`.
        groups: Shape (row_count,). Rows of one group are in the same inner fold.
    """

    targets: Array
    groups: Array

    @cached_property
    def inner_folds(self) -> Array:
        """The inner fold index of each row."""
        return assign_folds(self.groups, INNER_FOLD_COUNT)

    @cached_property
    def is_grouped(self) -> bool:
        """Whether most rows share their group with another row."""
        return has_repeated_values(fit_levels(self.groups)[1])


class TargetEncoder:
    """Replaces each code with the smoothed deviation of its mean target, for each target.

    scikit-learn's TargetEncoder differs: each of its values includes the prior of its inner fold.
    """

    def fit_transform(self, code_columns: Sequence[Array], labels: TrainingLabels) -> Array:
        """Fit, and encode each training row from the other inner folds.

        No row's output depends on its own label or on the labels of its group.

        Returns:
            Shape (column_count * target_count, row_count), ordered by column and then target.
        """
        row_count, target_count = labels.targets.shape
        level_counts = [int(codes.max()) + 2 for codes in code_columns]  # Includes missing.
        self.offsets_ = compute_offsets(level_counts)
        self.deviations_ = np.empty((target_count, sum(level_counts)), np.float32)
        output = np.empty((len(code_columns), target_count, row_count), np.float32)
        for column_index, codes in enumerate(code_columns):
            level_count = level_counts[column_index]
            offset = self.offsets_[column_index, 0]
            cells = (codes.astype(np.int64) + 1) * INNER_FOLD_COUNT + labels.inner_folds
            counts = _sum_out_of_fold(cells, None, level_count)
            for target_index, target in enumerate(labels.targets.T):
                sums = _sum_out_of_fold(cells, target, level_count)
                deviations = compute_smoothed_deviations(sums, counts)
                output[column_index, target_index] = deviations[:, :-1].ravel()[cells]
                self.deviations_[target_index, offset : offset + level_count] = deviations[:, -1]
        return output.reshape(-1, row_count)

    def transform(self, codes: Array) -> Array:
        """Encode `codes`, of shape (column_count, row_count), from all training rows."""
        deviations = self.deviations_.take(codes + (self.offsets_ + 1), axis=1)
        target_count, column_count, row_count = deviations.shape
        return deviations.swapaxes(0, 1).reshape(column_count * target_count, row_count)


def _sum_out_of_fold(cells: Array, values: Array | None, level_count: int) -> Array:
    """Return sums of shape (level_count, INNER_FOLD_COUNT + 1); counts if `values` is None."""
    fold_sums = np.bincount(cells, values, level_count * INNER_FOLD_COUNT)
    return fold_sums.reshape(level_count, INNER_FOLD_COUNT) @ _FOLD_COMPLEMENTS
