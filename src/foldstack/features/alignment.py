"""Match the rows that user code returns to the rows that it was given.

A default index (0, 1, 2, ...) is inconclusive, because `reset_index` and `merge` produce one after
reordering the rows. The evidence used instead is, in order: the input's own index object, the input
columns that the output retains, and the response of the code to a modified input.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError, format_values
from foldstack.features.comparison import (
    are_values_close,
    are_values_equal,
    compute_correlation,
    hash_rows,
    hash_values,
)

# A column with fewer values apart from its mode can match a shuffled column by chance.
MIN_DISTINCTIVE_VALUE_COUNT = 10
# Unrelated columns have a correlation within this many standard errors of 0.
CORRELATION_Z_SCORE = 4
SUFFICIENT_CORRELATION = 0.5

FrameFunction = Callable[[pd.DataFrame], Any]
# Takes the output in its presumed order, and the retained columns that contradict that order.
OrderCheck = Callable[[pd.DataFrame, list[str]], bool]


def call_and_align(function: FrameFunction, frame: pd.DataFrame, description: str) -> pd.DataFrame:
    """Return `function(frame)` in the row order of `frame`, under its index.

    `function` is called up to twice more if its output does not identify the rows.

    Raises:
        FoldstackError: The returned rows cannot be matched to those of `frame`.
    """

    def is_order_preserved(output: pd.DataFrame, permuted_names: list[str]) -> bool:
        if _is_equivariant(function, frame, output, permuted_names):
            return True
        return not permuted_names and _preserves_index(function, frame)

    return align_rows(frame, function(frame), description, is_order_preserved)


def align_rows(
    frame: pd.DataFrame, output: Any, description: str, is_order_preserved: OrderCheck
) -> pd.DataFrame:
    """Return `output` as a DataFrame in the row order of `frame`, under its index.

    Args:
        frame: The input of the user code, with a unique, ascending integer index.
        output: The DataFrame, Series, array or sparse matrix that it returned.
        description: Names the user code in error messages.
        is_order_preserved: Consulted if neither the index nor the retained columns are conclusive.

    Raises:
        FoldstackError: The row count differs, a column name repeats, or the order is unknown.
    """
    output = _convert_to_frame(output)
    _validate_shape(output, len(frame), description)
    has_input_index = output.index.is_(frame.index)
    output = _order_by_index(output, frame.index)
    retained, permuted_names = _find_retained_columns(frame, output)
    output = output.set_axis(frame.index)
    if has_input_index:
        # A column may be shuffled intentionally, provided that the others identify the rows.
        unchanged = retained.drop(columns=permuted_names)
        if not permuted_names or pd.Index(hash_rows(unchanged)).is_unique:
            return output

    row_indices = _match_rows(frame[retained.columns], retained, output)
    if row_indices is not None and not permuted_names:
        return output
    # Arithmetic such as `1 - flag` can permute a numeric column without moving any row.
    has_text_key = any(values.dtype == "str" and values.is_unique for _, values in retained.items())
    is_conclusive = row_indices is not None and has_text_key
    if not is_conclusive and is_order_preserved(output, permuted_names):
        return output
    if row_indices is None:
        raise FoldstackError(
            f"{description} may have reordered the rows, and neither the index nor the columns "
            "that it returned identify them. Return a DataFrame with the index of the input "
            "(`reset_index`, `ignore_index` and `merge` discard it), or keep the id column."
        )
    return output.iloc[row_indices].set_axis(frame.index)


def is_correlated(output: pd.DataFrame, reference: pd.DataFrame) -> bool:
    """Return whether `output` agrees with `reference` by position more than chance allows."""
    if _has_matching_column(output, reference):
        return True
    threshold = min(CORRELATION_Z_SCORE / np.sqrt(len(output)), SUFFICIENT_CORRELATION)
    return any(
        abs(compute_correlation(output[name], reference[name])) >= threshold
        for name in output
        if name in reference and _is_distinctive(output[name])
    )


def _convert_to_frame(output: Any) -> pd.DataFrame:
    frame = pd.DataFrame(output.toarray() if hasattr(output, "toarray") else output)
    return frame.set_axis([str(name) for name in frame.columns], axis="columns")


def _validate_shape(output: pd.DataFrame, row_count: int, description: str) -> None:
    if len(output) != row_count:
        raise FoldstackError(
            f"{description} must return the rows that it was given: "
            f"it returned {len(output):,} rows for {row_count:,}."
        )
    if output.columns.has_duplicates:
        duplicate_names = format_values(output.columns[output.columns.duplicated()])
        raise FoldstackError(f"{description} returned several columns named {duplicate_names}.")


def _has_labels(output: pd.DataFrame, index: pd.Index) -> bool:
    # `groupby.apply` prepends the group keys to the index.
    labels = output.index.get_level_values(-1)
    return bool(labels.dtype.kind in "iu" and labels.sort_values().equals(index))


def _order_by_index(output: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    if output.index.equals(index) or not _has_labels(output, index):
        return output
    return output.iloc[output.index.get_level_values(-1).argsort()]


def _find_retained_columns(
    frame: pd.DataFrame, output: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Return the output columns with an input column's values, and the permuted names."""
    candidates = {
        name: output.index.get_level_values(level).to_series()
        for level, name in enumerate(output.index.names)
    }
    candidates.update(output.items())
    retained = {}
    permuted_names = []
    for name in frame.columns.intersection(list(candidates), sort=False):
        values = candidates[name].set_axis(frame.index)
        if are_values_equal(frame[name], values):
            retained[name] = frame[name]
        elif hash_values(frame[name]).sum() == hash_values(values).sum():
            retained[name] = values
            permuted_names.append(name)
    return pd.DataFrame(retained, frame.index, copy=False), permuted_names


def _match_rows(
    input_keys: pd.DataFrame, output_keys: pd.DataFrame, output: pd.DataFrame
) -> Array | None:
    """Return the output position of each input row, or None if the keys do not determine it."""
    input_hashes, output_hashes = hash_rows(input_keys), hash_rows(output_keys)
    input_order = np.argsort(input_hashes, kind="stable")
    output_order = np.argsort(output_hashes, kind="stable")
    if not np.array_equal(input_hashes[input_order], output_hashes[output_order]):
        return None
    # Rows that share a key are interchangeable only if their outputs are equal too.
    key_count = len(pd.unique(output_hashes))
    if key_count < len(output) and len(pd.unique(output_hashes + hash_rows(output))) > key_count:
        return None
    return output_order[np.argsort(input_order)]


def _call_probe(function: FrameFunction, frame: pd.DataFrame) -> pd.DataFrame | None:
    """Return the output for a modified input, or None if `function` does not support it."""
    try:
        output = _convert_to_frame(function(frame))
        _validate_shape(output, len(frame), "The probe")
    except FoldstackError:
        return None
    return output


def _preserves_index(function: FrameFunction, frame: pd.DataFrame) -> bool:
    shifted_index = frame.index + len(frame)
    output = _call_probe(function, frame.set_axis(shifted_index))
    return output is not None and _has_labels(output, shifted_index)


def _is_equivariant(
    function: FrameFunction, frame: pd.DataFrame, output: pd.DataFrame, required_names: list[str]
) -> bool:
    """Return whether shuffling the input rows shuffles the output rows in the same way."""
    # A single cycle moves every row, even in a two-row table.
    cycle = np.random.default_rng(0).permutation(len(frame))
    permutation = np.roll(cycle, 1)[np.argsort(cycle)]
    shuffled_output = _call_probe(function, frame.iloc[permutation].set_axis(frame.index))
    if shuffled_output is None:
        return False
    shuffled_output = _order_by_index(shuffled_output, frame.index)
    expected = output.iloc[permutation]
    if required_names:
        return all(_is_column_close(name, expected, shuffled_output) for name in required_names)
    return _has_matching_column(expected, shuffled_output)


def _has_matching_column(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Return whether all columns match, or one that is unlikely to match by chance."""
    matching_names = [name for name in first if _is_column_close(name, first, second)]
    if len(matching_names) == len(first.columns):
        return True
    return any(_is_distinctive(first[name]) for name in matching_names)


def _is_column_close(name: str, first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return name in first and name in second and are_values_close(first[name], second[name])


def _is_distinctive(values: pd.Series) -> bool:
    mode_count = np.unique(hash_values(values), return_counts=True)[1].max()
    return bool(len(values) - mode_count >= MIN_DISTINCTIVE_VALUE_COUNT)
