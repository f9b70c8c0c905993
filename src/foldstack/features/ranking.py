"""Rank a fold's columns with a small booster, and test its residuals for remaining signal."""

from dataclasses import dataclass

import numpy as np

from foldstack.arrays import Array
from foldstack.features.column_encoder import EncodedColumns
from foldstack.features.levels import fit_levels, has_repeated_values
from foldstack.features.table import MAX_ONE_HOT_LEVELS

MAX_RESIDUAL_ROWS = 40_000
MAX_RANKING_ROWS = 8000
MAX_RANKING_TARGETS = 3
RANKING_ROUND_COUNT = 20
RANKING_PARAMS = {
    "num_leaves": 12,
    "learning_rate": 0.25,
    "feature_fraction": 0.5,
    "max_bin": 32,
    "verbose": -1,
    "num_threads": 1,
    "force_col_wise": True,
}

MAX_CODE_CANDIDATES = 40
# Without an effect of the levels, the z-score is approximately standard normal.
MIN_CODE_Z_SCORE = 5
# Added to a level's row count, so that a level with few rows has a lower weight.
LEVEL_PRIOR_ROW_COUNT = 5


@dataclass(frozen=True)
class ColumnRanking:
    """The result of `rank_columns`.

    Attributes:
        indices: Indices into the numbers followed by the codes, by decreasing split gain.
        sample_slice: The training rows that have residuals.
        residuals: The booster's errors, of shape (target_count, sample_row_count).
    """

    indices: list[int]
    sample_slice: slice
    residuals: Array


def rank_columns(columns: EncodedColumns, targets: Array) -> ColumnRanking:
    """Fit a small booster on `targets`, of shape (row_count, target_count), and rank `columns`."""
    import lightgbm

    sample = slice(None, None, len(targets) // MAX_RESIDUAL_ROWS + 1)
    matrix = np.column_stack([*columns.numbers[:, sample], *columns.codes[:, sample]])
    stride = len(matrix) // MAX_RANKING_ROWS + 1
    gains = np.zeros(matrix.shape[1])
    residuals = []
    for target in targets[sample].T[:MAX_RANKING_TARGETS]:
        # LightGBM warns about strided views.
        dataset = lightgbm.Dataset(matrix[::stride].copy(), target[::stride].copy())
        booster = lightgbm.train(RANKING_PARAMS, dataset, RANKING_ROUND_COUNT)
        gains += booster.feature_importance("gain")
        residuals.append(target - booster.predict(matrix, num_threads=1))
    return ColumnRanking(np.argsort(-gains, kind="stable").tolist(), sample, np.array(residuals))


def find_code_columns(numbers: Array, ranking: ColumnRanking) -> list[int]:
    """Return the indices of the integer columns that act as categories with many levels.

    In such a column, rows with equal values have similar residuals, which the order of the values
    did not explain.
    """
    numeric_indices = [index for index in ranking.indices if index < len(numbers)]
    code_indices = []
    for index in numeric_indices[:MAX_CODE_CANDIDATES]:
        values = numbers[index, ranking.sample_slice]
        if np.any(values % 1 > 0):
            continue
        codes = fit_levels(values)[1]
        if codes.max() < MAX_ONE_HOT_LEVELS or not has_repeated_values(codes):
            continue
        z_scores = [_compute_level_z_score(codes, residuals) for residuals in ranking.residuals]
        if max(z_scores) > MIN_CODE_Z_SCORE:
            code_indices.append(index)
    return code_indices


def _compute_level_z_score(codes: Array, residuals: Array) -> float:
    """Return the standardized sum of the residual products of all row pairs within a level."""
    level_indices = codes + 1
    centered = residuals - residuals.mean()
    weights = 1 / (np.bincount(level_indices) + LEVEL_PRIOR_ROW_COUNT)

    def sum_pair_products(values: Array) -> Array:
        return np.bincount(level_indices, values) ** 2 - np.bincount(level_indices, values**2)

    variance = 2 * weights**2 @ sum_pair_products(centered**2)
    if variance <= 0:
        return 0.0
    return float(weights @ sum_pair_products(centered) / np.sqrt(variance))
