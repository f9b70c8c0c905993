"""Find the duplicate rows that would inflate the CV score.

A validation row with a duplicate among the training rows leaks its label. That is a bias only
if the test rows have such duplicates at a lower rate than the train rows.
"""

import numpy as np
import pandas as pd

from foldstack.arrays import Array

# Fewer duplicated rows than this fraction do not change the folds.
MIN_DUPLICATE_RATE = 0.01
# The test duplicate rate is similar if it is at least this fraction of the train duplicate rate.
SIMILAR_RATE_RATIO = 0.7


def find_duplicate_groups(
    train: pd.DataFrame, test: pd.DataFrame, *, force: bool = False
) -> Array | None:
    """Return a group index for each train row, shared by duplicates.

    Args:
        train: The train rows, without the target and the id.
        test: The test rows, with the same columns; it may be empty.
        force: Group duplicates even if they would not inflate the CV score.

    Returns:
        Shape (train_row_count,), zero-based; or None if no rows need grouping.
    """
    names = _select_key_columns(train)
    if not names or not (force or _has_biasing_duplicates(train[names], test[names])):
        return None
    groups, distinct_hashes = pd.factorize(_hash_rows(train[names])[0])
    return groups if len(distinct_hashes) < len(train) else None


def find_extra_duplicate_keys(
    train: pd.DataFrame, extra: pd.DataFrame, test: pd.DataFrame
) -> Array | None:
    """Return a key for each train and extra row, shared by an extra row and its duplicates.

    Rows are compared on the columns that `extra` has values for. The result is None if no extra
    row duplicates a train row, or if the matches are chance collisions among few distinct rows.
    """
    names = [name for name in _select_key_columns(train) if extra[name].notna().any()]
    if not names:
        return None
    train, extra, test = train[names], extra[names], test[names]
    train_hashes, extra_hashes, test_hashes = _hash_rows(train, extra, test)
    duplicate_rate = _compute_match_rate(train_hashes, extra_hashes)
    if duplicate_rate == 0:
        return None
    if len(test):
        chance_match_rate = min(
            _compute_match_rate(test_hashes, extra_hashes),
            _compute_match_rate(test_hashes, train_hashes),
        )
    else:
        chance_match_rate = _estimate_chance_match_rate(train)
    if chance_match_rate >= SIMILAR_RATE_RATIO * duplicate_rate:
        return None
    return pd.factorize(np.r_[train_hashes, extra_hashes])[0]


def _select_key_columns(train: pd.DataFrame) -> list[str]:
    """Return every column except row counters, in which even duplicates differ."""
    return [
        name
        for name, values in train.items()
        if values.dtype.kind not in "iuf" or not (values.diff().iloc[1:] == 1).all()
    ]


def _has_biasing_duplicates(train: pd.DataFrame, test: pd.DataFrame) -> bool:
    # Numeric columns hash faster than strings, and usually show that duplicates are rare.
    for columns in (train.select_dtypes("number"), train):
        if not columns.empty:
            duplicate_rate = _compute_duplicate_rate(columns)
            if duplicate_rate < MIN_DUPLICATE_RATE:
                return False
    if len(test):
        test_rate = _compute_match_rate(*_hash_rows(test, train))
    else:
        test_rate = _estimate_chance_match_rate(train)
    return test_rate < SIMILAR_RATE_RATIO * duplicate_rate


def _estimate_chance_match_rate(train: pd.DataFrame) -> float:
    """Estimate the probability that a new row equals a train row, assuming independent columns."""
    generator = np.random.default_rng(0)
    distinct_rows = train.drop_duplicates()
    sampled_columns = {
        name: values.array.take(generator.integers(len(distinct_rows), size=len(train)))
        for name, values in distinct_rows.items()
    }
    return _compute_match_rate(*_hash_rows(pd.DataFrame(sampled_columns), distinct_rows))


def _hash_rows(*frames: pd.DataFrame) -> list[Array]:
    """Return the row hashes of each frame, computed with common dtypes."""
    combined = pd.concat([frame for frame in frames if len(frame)], ignore_index=True)
    hashes = pd.util.hash_pandas_object(combined, index=False).to_numpy()
    return np.split(hashes, np.cumsum([len(frame) for frame in frames[:-1]], dtype=int))


def _compute_duplicate_rate(frame: pd.DataFrame) -> float:
    return float(pd.Index(_hash_rows(frame)[0]).duplicated(keep=False).mean())


def _compute_match_rate(hashes: Array, reference_hashes: Array) -> float:
    return float(pd.Index(hashes).isin(reference_hashes).mean())
