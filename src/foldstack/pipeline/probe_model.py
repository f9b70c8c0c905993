"""A small untuned LightGBM regressor that ranks columns for diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.features.table import Column

ROUND_COUNT = 40
MAX_LEAF_ROW_COUNT = 20
LEAF_ROW_FRACTION = 0.1
PARAMS = {
    "num_leaves": 15,
    "max_bin": 63,
    "feature_fraction": 0.7,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


def build_matrix(columns: Sequence[Column]) -> Array:
    """Return the values of `columns`, of shape (row_count, len(columns))."""
    return np.column_stack([column.values for column in columns])


def fit_probe_model(columns: Sequence[Column], matrix: Array, y: Array) -> Any:
    """Return a LightGBM booster fitted on some rows of `build_matrix(columns)`."""
    import lightgbm

    categorical_indices = [
        index for index, column in enumerate(columns) if column.levels is not None
    ]
    standardized_y = (y - y.mean()) / (y.std() or 1)
    dataset = lightgbm.Dataset(matrix, standardized_y, categorical_feature=categorical_indices)
    leaf_row_count = min(MAX_LEAF_ROW_COUNT, int(len(y) * LEAF_ROW_FRACTION) + 1)
    return lightgbm.train(PARAMS | {"min_data_in_leaf": leaf_row_count}, dataset, ROUND_COUNT)


def compute_gain_fractions(columns: Sequence[Column], split_gains: Array) -> dict[str, float]:
    """Return each source column's fraction of `split_gains`, largest first."""
    fractions = pd.Series(split_gains / (split_gains.sum() or 1))
    source_fractions = fractions.groupby([column.source for column in columns], sort=False).sum()
    return source_fractions.sort_values(ascending=False, kind="stable").to_dict()
