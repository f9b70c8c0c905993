"""Compare the values of columns by position, regardless of their names and indexes."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from foldstack.arrays import Array

# A difference below this fraction of a column's standard deviation is rounding error.
ROUNDING_TOLERANCE = 1e-4
RELATIVE_TOLERANCE = 1e-12
# Most pairs of different columns differ within this many leading rows.
PREVIEW_ROW_COUNT = 16


def hash_values(values: pd.Series) -> Array:
    """Return one 64-bit hash for each value."""
    try:
        return pd.util.hash_pandas_object(values, index=False).to_numpy()
    except TypeError:  # Cells such as lists are not hashable.
        return hash_values(values.map(repr))


def hash_rows(frame: pd.DataFrame) -> Array:
    """Return one 64-bit hash for each row; all are equal if `frame` has no columns."""
    if frame.columns.empty:
        return np.zeros(len(frame), np.uint64)
    hashes = pd.DataFrame({name: hash_values(values) for name, values in frame.items()})
    return pd.util.hash_pandas_object(hashes, index=False).to_numpy()


def convert_to_floats(values: pd.Series) -> Array | None:
    """Return numeric `values` as floats, or None if they are not numeric."""
    values = values.infer_objects()
    return values.to_numpy(float, na_value=np.nan) if is_numeric_dtype(values) else None


def are_values_equal(first: pd.Series, second: pd.Series) -> bool:
    """Return whether two columns of equal length contain the same values, in any dtypes."""
    if first.dtype == second.dtype and not isinstance(first.dtype, pd.CategoricalDtype):
        return bool(first.array.equals(second.array))
    for row_slice in (slice(PREVIEW_ROW_COUNT), slice(None)):
        first_values = first.iloc[row_slice].astype(object).to_numpy(na_value=None)
        second_values = second.iloc[row_slice].astype(object).to_numpy(na_value=None)
        if not np.array_equal(first_values, second_values):
            return False
    return True


def are_values_close(first: pd.Series, second: pd.Series) -> bool:
    """Return whether two columns of equal length are equal up to rounding error."""
    first_floats, second_floats = convert_to_floats(first), convert_to_floats(second)
    if first_floats is None or second_floats is None:
        return are_values_equal(first, second)
    finite_values = first_floats[np.isfinite(first_floats)]
    tolerance = ROUNDING_TOLERANCE * finite_values.std() if len(finite_values) else 0
    return np.allclose(first_floats, second_floats, RELATIVE_TOLERANCE, tolerance, equal_nan=True)


def contains_values(frame: pd.DataFrame, values: pd.Series) -> bool:
    """Return whether any column of `frame` equals `values`."""
    if values.name in frame and are_values_equal(frame[values.name], values):
        return True
    preview = values.iloc[:PREVIEW_ROW_COUNT]
    return any(
        are_values_equal(column.iloc[:PREVIEW_ROW_COUNT], preview)
        and are_values_equal(column, values)
        for _, column in frame.items()
    )


def compute_correlation(first: pd.Series, second: pd.Series) -> float:
    """Return the Pearson correlation over the finite rows, or NaN where it is undefined."""
    first_floats, second_floats = convert_to_floats(first), convert_to_floats(second)
    if first_floats is None or second_floats is None:
        return np.nan
    is_finite = np.isfinite(first_floats) & np.isfinite(second_floats)
    pair = np.array([first_floats[is_finite], second_floats[is_finite]])
    if not is_finite.any() or not np.ptp(pair, axis=1).all():
        return np.nan
    return float(np.corrcoef(pair)[0, 1])
