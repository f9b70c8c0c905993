"""Arithmetic on pairs of numeric columns, and a search for the pairs that explain residuals."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from foldstack.arrays import Array
from foldstack.features.ranking import ColumnRanking

MIN_OPERAND_DISTINCT_VALUES = 4
OPERAND_SAMPLE_ROWS = 2000
MAX_RATIO = 1e30
# Every pair of this many most important operands is used, without a test.
MAIN_OPERAND_COUNT = 7
MAX_SUM_OPERAND_COUNT = 5  # Only the most important operands get products and sums.

MAX_OPERAND_COUNT = 100
# Bounds the tested features times their rows, and so the time, to about 0.2 s.
MAX_TESTED_CELLS = 1.6e7
ROW_INDEX_BITS = 13
MAX_TESTED_ROWS = 2**ROW_INDEX_BITS
MIN_TESTED_ROWS = 500
BIN_COUNT = 16
# Without an effect, the statistic is at most chi-squared, with `BIN_COUNT` degrees of freedom.
MIN_STATISTIC = 38
# The fraction of a bin's expected sum of squares that is added to its observed one.
VARIANCE_PRIOR_FRACTION = 0.2
MAX_SELECTED_FEATURES = 16
# Otherwise one informative operand would be selected with every other operand.
MAX_FEATURES_PER_OPERAND = 3

Operation = Callable[[Array, Array], Array]


class PairFeature(NamedTuple):
    """An operation, and the indices of the numeric columns that are its operands."""

    operation: Operation
    left_index: int
    right_index: int


def _compute_ratios(numerators: Array, denominators: Array) -> Array:
    ratios = numerators / np.where(denominators == 0, np.nan, denominators)
    return ratios.clip(-MAX_RATIO, MAX_RATIO, out=ratios)


BASIC_OPERATIONS: tuple[Operation, ...] = (_compute_ratios, np.subtract)
OPERATIONS: tuple[Operation, ...] = (*BASIC_OPERATIONS, np.multiply, np.add)


class PairArithmetic:
    """Computes `features`: ratios, differences, products and sums."""

    BATCH_ROW_COUNT = 2048

    def __init__(self, features: Sequence[PairFeature]) -> None:
        self._feature_count = len(features)
        operand_indices = np.array([feature[1:] for feature in features], np.intp).reshape(-1, 2)
        self._steps: list[tuple[Operation, Array, Array, Array]] = []
        for operation in OPERATIONS:
            indices = np.flatnonzero([feature.operation is operation for feature in features])
            left_indices, right_indices = operand_indices[indices].T
            self._steps.append((operation, indices, left_indices, right_indices))

    def transform(self, numbers: Array) -> Array:
        """Return a float32 block of the features."""
        output = np.empty((self._feature_count, numbers.shape[1]), np.float32)
        for start in range(0, numbers.shape[1], self.BATCH_ROW_COUNT):
            batch = slice(start, start + self.BATCH_ROW_COUNT)
            for operation, output_indices, left_indices, right_indices in self._steps:
                left, right = numbers[left_indices, batch], numbers[right_indices, batch]
                output[output_indices, batch] = operation(left, right)
        return output


def select_operands(numbers: Array, ranking: Sequence[int]) -> list[int]:
    """Return the indices of the most important numeric columns that are not nearly binary."""
    indices = (
        index
        for index in ranking
        if index < len(numbers)
        and len(np.unique(numbers[index, :OPERAND_SAMPLE_ROWS])) >= MIN_OPERAND_DISTINCT_VALUES
    )
    return list(islice(indices, MAX_OPERAND_COUNT))


def select_pair_features(
    numbers: Array, operand_indices: Sequence[int], ranking: ColumnRanking
) -> list[PairFeature]:
    """Return the features of the main operands, then those that explain the residuals."""
    features = []
    main_indices = operand_indices[:MAIN_OPERAND_COUNT]
    # The most important pairs come first, because a size limit may exclude the others.
    for first, second in sorted(combinations(range(len(main_indices)), 2), key=sum):
        for operation in OPERATIONS if second < MAX_SUM_OPERAND_COUNT else BASIC_OPERATIONS:
            features.append(PairFeature(operation, main_indices[first], main_indices[second]))
    if ranking.residuals.shape[1] < MIN_TESTED_ROWS or len(operand_indices) <= MAIN_OPERAND_COUNT:
        return features
    return features + _select_significant(_test_other_pairs(numbers, operand_indices, ranking))


def _test_other_pairs(
    numbers: Array, operand_indices: Sequence[int], ranking: ColumnRanking
) -> dict[PairFeature, float]:
    """Return the statistic of the ratio and the difference of each pair that is not a main pair."""
    # Ties are binned in row order, which may follow the target unless it is shuffled.
    generator = np.random.default_rng(0)
    row_indices = generator.permutation(ranking.residuals.shape[1])[:MAX_TESTED_ROWS]
    operand_indices = operand_indices[: int((MAX_TESTED_CELLS / len(row_indices)) ** 0.5)]
    operands = numbers[:, ranking.sample_slice][np.ix_(operand_indices, row_indices)]
    residuals = ranking.residuals[:, row_indices].astype(np.float32)
    residuals -= residuals.mean(axis=1, keepdims=True)
    statistics = {}
    for rank in range(MAIN_OPERAND_COUNT, len(operand_indices)):
        for operation in BASIC_OPERATIONS:
            candidates = operation(operands[:rank], operands[rank])
            values = _compute_statistics(candidates, residuals)
            for left_index, statistic in zip(operand_indices, values, strict=False):
                statistics[PairFeature(operation, left_index, operand_indices[rank])] = statistic
    return statistics


def _compute_statistics(candidates: Array, residuals: Array) -> Array:
    """Return how far the mean residual is from 0 in the quantile bins of each candidate.

    Args:
        candidates: Shape (candidate_count, row_count).
        residuals: Shape (target_count, row_count). The result is the maximum over the targets.
    """
    row_count = candidates.shape[1]
    order = _compute_approximate_order(candidates)
    bin_starts = np.arange(BIN_COUNT) * row_count // BIN_COUNT
    statistics = []
    for target_residuals in residuals:
        ordered = target_residuals.take(order)
        prior = VARIANCE_PRIOR_FRACTION * target_residuals.var() * row_count / BIN_COUNT
        sums = np.add.reduceat(ordered, bin_starts, axis=1)
        variances = np.add.reduceat(np.square(ordered), bin_starts, axis=1) + prior
        statistics.append((sums**2 / np.maximum(variances, np.finfo(np.float32).tiny)).sum(axis=1))
    return np.max(statistics, axis=0)


def _compute_approximate_order(values: Array) -> Array:
    """Like `argsort` of each row to three significant digits, and several times faster.

    The low bits of each float are replaced by its index, so an integer sort orders the indices.
    """
    bits = values.astype(np.float32).view(np.int32)
    # A negative float's bits increase with its magnitude, so they are inverted.
    keys = bits ^ ((bits >> 31) & np.iinfo(np.int32).max)
    index_mask = MAX_TESTED_ROWS - 1
    keys &= ~index_mask
    keys |= np.arange(values.shape[1], dtype=np.int32)
    keys.sort(axis=1)
    return keys & index_mask


def _select_significant(statistics: dict[PairFeature, float]) -> list[PairFeature]:
    features: list[PairFeature] = []
    operand_counts: Counter[int] = Counter()
    for feature in sorted(statistics, key=statistics.__getitem__, reverse=True):
        if statistics[feature] < MIN_STATISTIC or len(features) == MAX_SELECTED_FEATURES:
            break
        operand_indices = feature.left_index, feature.right_index
        if all(operand_counts[index] < MAX_FEATURES_PER_OPERAND for index in operand_indices):
            features.append(feature)
            operand_counts.update(operand_indices)
    return features
