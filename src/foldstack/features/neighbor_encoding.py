"""Nearest-neighbor target encodings: on a pair of coordinates, and on all important numbers."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from foldstack.arrays import Array
from foldstack.features.numeric import MedianImputer, RobustNormalizer, Standardizer, Whitener
from foldstack.features.ranking import ColumnRanking
from foldstack.features.target_encoding import TrainingLabels

# The sample size for detecting a signal. With fewer training rows, local means are noise.
DETECTION_ROW_COUNT = 2000
MIN_DISTINCT_VALUES = 96

# A neighbor's weight decreases linearly with its rank and reaches 0 at these ranks.
RANK_BANDWIDTHS = (5, 18)
MAX_PAIR_COUNT = 2
MIN_DISTINCT_POINT_FRACTION = 0.8
MIN_PAIR_CORRELATION = 0.1

# A k-d tree degrades to a linear scan in more dimensions, or is too slow on more rows.
MAX_RETRIEVAL_COLUMNS = 10
MAX_RETRIEVAL_ROWS = 200_000
MIN_RETRIEVAL_COLUMNS = 3
MIN_RETRIEVAL_ROWS = 5000
MIN_RETRIEVAL_CORRELATION = 0.4
RETRIEVAL_NEIGHBOR_COUNTS = (1, 2, 4, 12)
# A returned neighbor may be this much farther than the true one, which speeds up the search.
RETRIEVAL_TOLERANCE = 1.0
DISTANCE_WEIGHT_EXPONENT = -3
MIN_DISTANCE = 1e-3


class Neighbors(NamedTuple):
    """The nearest training rows of each query row, nearest first; NaN where there are too few.

    Attributes:
        distances: Shape (row_count, neighbor_count).
        targets: Shape (target_count, row_count, neighbor_count).
    """

    distances: Array
    targets: Array


class NeighborIndex:
    """Finds the `neighbor_count` nearest training rows, within the relative `tolerance`."""

    def __init__(self, neighbor_count: int, tolerance: float = 0.0) -> None:
        self.neighbor_count = neighbor_count
        self.tolerance = tolerance

    def fit(self, points: Array, targets: Array) -> None:
        """Index `points` and their `targets`, of shape (row_count, target_count)."""
        from scipy.spatial import KDTree

        self.tree_ = KDTree(points, balanced_tree=False)
        # SciPy reports a missing neighbor as the index after the last row.
        padded_targets = np.vstack([targets, np.full(targets.shape[1], np.nan)])
        self.targets_ = np.ascontiguousarray(padded_targets.T, np.float32)

    def query(self, points: Array) -> Neighbors:
        """Return the neighbors of `points` among all indexed rows."""
        distances, indices = self.tree_.query(points, self.neighbor_count, eps=self.tolerance)
        distances[np.isinf(distances)] = np.nan
        return Neighbors(distances.astype(np.float32), self.targets_[:, indices])

    def fit_query(self, points: Array, labels: TrainingLabels) -> Neighbors:
        """Index the training rows, and return each one's neighbors in the other inner folds."""
        distances = np.empty((len(points), self.neighbor_count), np.float32)
        targets = np.empty((labels.targets.shape[1], *distances.shape), np.float32)
        for fold_index in np.unique(labels.inner_folds):
            is_query = labels.inner_folds == fold_index
            self.fit(points[~is_query], labels.targets[~is_query])
            distances[is_query], targets[:, is_query] = self.query(points[is_query])
        self.fit(points, labels.targets)
        return Neighbors(distances, targets)


class SpatialEncoder:
    """The weighted mean target of the nearest training rows, at each of `RANK_BANDWIDTHS`."""

    def __init__(self, column_indices: list[int]) -> None:
        self.column_indices = column_indices

    def fit_transform(self, numbers: Array, labels: TrainingLabels) -> Array:
        """Fit, and encode each training row from its neighbors in the other inner folds."""
        self.imputer_ = MedianImputer()
        self.scaler_ = Standardizer()
        self.index_ = NeighborIndex(max(RANK_BANDWIDTHS) - 1)
        imputed = self.imputer_.fit_transform(numbers[self.column_indices])
        points = self.scaler_.fit_transform(imputed).T
        return self._average_targets(self.index_.fit_query(points, labels))

    def transform(self, numbers: Array) -> Array:
        """Return a block of shape (bandwidth_count * target_count, row_count)."""
        points = self.scaler_.transform(self.imputer_.transform(numbers[self.column_indices])).T
        return self._average_targets(self.index_.query(points))

    def _average_targets(self, neighbors: Neighbors) -> Array:
        means = []
        for bandwidth in RANK_BANDWIDTHS:
            weights = np.arange(bandwidth - 1, 0, -1, dtype=np.float32)
            weighted_targets = neighbors.targets[..., : len(weights)] * weights
            means.append(weighted_targets.sum(axis=-1) / weights.sum())
        return np.concatenate(means)


class RetrievalEncoder:
    """The targets and distances of the nearest training rows, in decorrelated coordinates.

    The distances let a booster learn when a neighbor is near enough for its target to apply.
    """

    def __init__(self, column_indices: list[int]) -> None:
        self.column_indices = column_indices

    def fit_points(self, numbers: Array) -> Array:
        """Fit the coordinates, and return them with shape (row_count, column_count)."""
        self.imputer_ = MedianImputer()
        self.normalizer_ = RobustNormalizer()
        self.whitener_ = Whitener()
        imputed = self.imputer_.fit_transform(numbers[self.column_indices])
        return self.whitener_.fit_transform(self.normalizer_.fit_transform(imputed)).T

    def fit_transform(self, numbers: Array, labels: TrainingLabels) -> Array:
        """Fit, and encode each training row from its neighbors in the other inner folds."""
        points = self.fit_points(numbers)
        self.index_ = NeighborIndex(max(RETRIEVAL_NEIGHBOR_COUNTS), RETRIEVAL_TOLERANCE)
        return self._build_block(points, self.index_.fit_query(points, labels))

    def transform(self, numbers: Array) -> Array:
        """Return the block of new rows."""
        imputed = self.imputer_.transform(numbers[self.column_indices])
        points = self.whitener_.transform(self.normalizer_.transform(imputed)).T
        return self._build_block(points, self.index_.query(points))

    def _build_block(self, points: Array, neighbors: Neighbors) -> Array:
        distances = neighbors.distances + MIN_DISTANCE
        weights = distances**DISTANCE_WEIGHT_EXPONENT
        relative_distances = distances[:, :2] / distances[:, -1:]
        blocks = [points.T, distances[:, :1].T, relative_distances.T]
        for count in RETRIEVAL_NEIGHBOR_COUNTS:
            targets, nearest_weights = neighbors.targets[..., :count], weights[:, :count]
            blocks.append((targets * nearest_weights).sum(axis=-1) / nearest_weights.sum(axis=-1))
        blocks.append(neighbors.targets.std(axis=-1))
        return np.concatenate(blocks)


NeighborEncoder = SpatialEncoder | RetrievalEncoder


def select_neighbor_encoders(
    numbers: Array, pair_indices: Sequence[int], ranking: ColumnRanking
) -> list[NeighborEncoder]:
    """Return an unfitted encoder for each space in which neighbors have correlated residuals.

    Args:
        numbers: A block of shape (column_count, row_count).
        pair_indices: The columns that may form a pair of coordinates.
        ranking: The ranking and residuals of the same rows.
    """
    row_count = numbers.shape[1]
    if row_count < DETECTION_ROW_COUNT:
        return []
    sampled_numbers = numbers[:, ranking.sample_slice]
    encoders: list[NeighborEncoder] = [
        SpatialEncoder(pair)
        for pair in _find_spatial_pairs(sampled_numbers, pair_indices, ranking.residuals)
    ]
    numeric_indices = [index for index in ranking.indices if index < len(numbers)]
    column_indices = _select_continuous(sampled_numbers, numeric_indices)[:MAX_RETRIEVAL_COLUMNS]
    is_size_supported = MIN_RETRIEVAL_ROWS <= row_count <= MAX_RETRIEVAL_ROWS
    if is_size_supported and len(column_indices) >= MIN_RETRIEVAL_COLUMNS:
        encoder = RetrievalEncoder(column_indices)
        points = encoder.fit_points(sampled_numbers)
        if _compute_neighbor_correlation(points, ranking.residuals) > MIN_RETRIEVAL_CORRELATION:
            encoders.append(encoder)
    return encoders


def _select_detection_rows(row_count: int) -> Array:
    """Return evenly spaced row indices, because the rows may be sorted."""
    return np.linspace(0, row_count - 1, DETECTION_ROW_COUNT).astype(int)


def _select_continuous(numbers: Array, column_indices: Sequence[int]) -> list[int]:
    row_indices = _select_detection_rows(numbers.shape[1])
    return [
        index
        for index in column_indices
        if len(np.unique(numbers[index, row_indices])) > MIN_DISTINCT_VALUES
    ]


def _find_spatial_pairs(
    numbers: Array, candidate_indices: Sequence[int], residuals: Array
) -> list[list[int]]:
    column_indices = _select_continuous(numbers, candidate_indices)
    imputed = MedianImputer().fit_transform(numbers[column_indices])
    row_indices = _select_detection_rows(numbers.shape[1])
    coordinates = Standardizer().fit_transform(imputed)[:, row_indices]
    correlations = {}
    for first, second in combinations(range(len(column_indices)), 2):
        points = coordinates[[first, second]].T
        distinct_count = len(np.unique(points @ [1, 1j]))
        # Where many rows share a point, target encoding is more accurate and a k-d tree is slow.
        if distinct_count <= MIN_DISTINCT_POINT_FRACTION * DETECTION_ROW_COUNT:
            continue
        correlation = _compute_neighbor_correlation(points, residuals[:, row_indices])
        if correlation > MIN_PAIR_CORRELATION:
            correlations[column_indices[first], column_indices[second]] = correlation
    ranked_pairs = sorted(correlations, key=lambda pair: -correlations[pair])
    return [list(pair) for pair in ranked_pairs[:MAX_PAIR_COUNT]]


def _compute_neighbor_correlation(points: Array, residuals: Array) -> float:
    """Correlate the residuals of rows and of their nearest neighbors; mean over the targets."""
    from scipy.spatial import KDTree

    row_indices = _select_detection_rows(len(points))
    nearest_two = KDTree(points, balanced_tree=False).query(points[row_indices], 2)[1]
    # Among identical points, a row need not be its own first neighbor.
    is_self = nearest_two[:, 0] == row_indices
    neighbor_indices = np.where(is_self, nearest_two[:, 1], nearest_two[:, 0])
    correlations = [
        np.corrcoef(values[row_indices], values[neighbor_indices])[0, 1] for values in residuals
    ]
    return float(np.mean(correlations))
