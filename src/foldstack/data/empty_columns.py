"""Detect columns that have values in the train table but not in the test table."""

import numpy as np
import pandas as pd

from foldstack.data.text import convert_to_text, is_non_missing

PROBE_ROW_COUNT = 20
MAX_PROBE_FILL_RATE = 0.25
# A test column is empty if its fill rate is at most this multiple of the train column's.
MAX_RELATIVE_FILL_RATE = 0.02
# A sparse column can be empty in a small test table by chance.
MAX_CHANCE_PROBABILITY = 0.001


def find_empty_test_columns(train: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    """Return the shared columns that have values in `train` and (almost) all missing in `test`."""
    probe_indices = np.unique(np.linspace(0, len(test) - 1, PROBE_ROW_COUNT).astype(int))
    probe_cells = test.iloc[probe_indices].to_numpy(object)
    is_cell_filled = is_non_missing(convert_to_text(pd.Series(probe_cells.ravel()))).to_numpy()
    probe_fill_rates = is_cell_filled.reshape(probe_cells.shape).mean(axis=0)
    candidates = test.columns[probe_fill_rates <= MAX_PROBE_FILL_RATE]
    return [name for name in candidates if name in train and _is_empty(train[name], test[name])]


def _is_empty(train_values: pd.Series, test_values: pd.Series) -> bool:
    train_fill_rate = _compute_fill_rate(train_values)
    if (1 - train_fill_rate) ** len(test_values) > MAX_CHANCE_PROBABILITY:
        return False
    return _compute_fill_rate(test_values) <= MAX_RELATIVE_FILL_RATE * train_fill_rate


def _compute_fill_rate(values: pd.Series) -> float:
    return float(is_non_missing(convert_to_text(values)).mean())
