"""Resolve the categorical columns that pasted booster parameters declare."""

from typing import Any

import numpy as np
import pandas as pd

from foldstack.exceptions import FoldstackError


def find_numeric_categories(
    X: Any, declaration: Any, categorical_count: int
) -> dict[Any, pd.Index]:
    """Return the levels of the numeric columns of `X` that are declared categorical.

    Args:
        X: The training matrix or DataFrame.
        declaration: The value of `cat_features` or `categorical_feature`, or None.
        categorical_count: The number of leading columns that the preprocessor encoded as codes.

    Raises:
        FoldstackError: A column index is out of range, or selects a DataFrame's numeric column.
    """
    frame = pd.DataFrame(X)
    names = list(frame.columns[:categorical_count])
    for column in _parse_declaration(declaration):
        is_matrix_index = not isinstance(X, pd.DataFrame) and column in frame
        if isinstance(column, str) or is_matrix_index:
            names.append(column)
        # Columns are added and dropped before the fit, so an index may select another column.
        elif not 0 <= column < frame.shape[1] or frame.dtypes.iloc[column] != "category":
            raise FoldstackError(
                f"`cat_features` or `categorical_feature` contains the column index {column}, but "
                "foldstack's column order may differ from the table's. List the columns by name."
            )
    return {
        name: pd.Index(frame[name].dropna().unique()).sort_values()
        for name in names
        if name in frame and frame[name].dtype != "category"
    }


def _parse_declaration(declaration: Any) -> list[Any]:
    """Return names and indices. LightGBM also accepts the strings "name:a,b" and "0,1"."""
    if declaration is None:
        return []
    if isinstance(declaration, int | np.integer):
        return [declaration]
    if not isinstance(declaration, str):
        return list(declaration)
    if declaration in ("auto", ""):
        return []
    items = [item.strip() for item in declaration.removeprefix("name:").split(",")]
    has_names = declaration.startswith("name:")
    return [int(item) if item.isdecimal() and not has_names else item for item in items]
