"""Prevent a fold transformer from leaking a training row's label into that row's features.

The decision is made for each output column, from the transformer's behaviour. A column is
cross-fitted if it depends on the labels and `fit_transform` returns the same values as `transform`.
With grouped rows, it is cross-fitted either way, because the transformer's own inner folds ignore
the groups. All other columns keep the values of the fit on all training rows.
"""

from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.splits import assign_folds
from foldstack.exceptions import FoldstackError
from foldstack.features.comparison import (
    are_values_close,
    compute_correlation,
    contains_values,
    convert_to_floats,
)
from foldstack.features.transformers import FoldTransformer

INNER_FOLD_COUNT = 5
# Below this correlation, two fits use one column name for different features.
MIN_FIT_CORRELATION = 0.5
# The correlation of two encodings with at most this many levels is too noisy to use.
MAX_COARSE_LEVEL_COUNT = 20


def cross_fit_transformer(
    transformer: Any,
    frame: pd.DataFrame,
    y: Array,
    groups: Array,
    seed: int,
    *,
    is_time_ordered: bool = False,
) -> tuple[FoldTransformer, pd.DataFrame]:
    """Fit a copy of `transformer` and compute leakage-free features for its training rows.

    Args:
        transformer: The user's unfitted transformer, which is not modified.
        frame: The training rows.
        y: Their labels.
        groups: Shape (row_count,). Rows of one group share an inner fold.
        seed: Replaces every unset seed of the transformer.
        is_time_ordered: Whether the groups are periods. A transformer's own `fit_transform` may
            then depend on their order, and is kept.

    Returns:
        The transformer fitted on all of `frame`, and the features of `frame`.

    Raises:
        FoldstackError: The transformer fails, or its rows cannot be aligned.
    """
    fitted = FoldTransformer(transformer, seed)
    output = fitted.fit_transform(frame, y)
    derived_names = [name for name in output if not contains_values(frame, output[name])]
    names = derived_names
    in_sample_output = output
    if names and fitted.overrides_fit_transform:
        in_sample_output = fitted.transform(frame)
        has_groups = not is_time_ordered and len(np.unique(groups)) < len(groups)
        names = [name for name in names if name in in_sample_output]
        if not has_groups:
            names = _find_equal_columns(output[names], in_sample_output)
    if names:
        # Withholding the labels tests the whole transformer; shuffling them tests each column.
        shuffled_y = np.random.default_rng(seed).permutation(y)
        probe_y = None if len(derived_names) == 1 else shuffled_y
        names = _find_label_dependent_columns(
            transformer, frame, probe_y, in_sample_output[names], seed
        )
    if names and len(frame) > 1:
        oof_columns = _compute_oof_columns(
            transformer, frame, y, groups, in_sample_output[names], seed
        )
        output[names] = oof_columns
    return fitted, output


def _find_equal_columns(output: pd.DataFrame, reference: pd.DataFrame) -> list[str]:
    return [
        name
        for name in output
        if name in reference and are_values_close(output[name], reference[name])
    ]


def _find_label_dependent_columns(
    transformer: Any, frame: pd.DataFrame, probe_y: Array | None, output: pd.DataFrame, seed: int
) -> list[str]:
    """Return the columns of `output` that a fit on `probe_y` does not reproduce."""
    try:
        reference = FoldTransformer(transformer, seed).fit(frame, probe_y).transform(frame)
    except FoldstackError:
        return list(output)
    changed = output.drop(columns=_find_equal_columns(output, reference))
    return [name for name in changed if not contains_values(reference, changed[name])]


def _compute_oof_columns(
    transformer: Any, frame: pd.DataFrame, y: Array, groups: Array, output: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """Recompute `output`, each row with a transformer that was fitted without its label."""
    if (groups == groups[0]).all():
        groups = np.arange(len(frame))
    fold_indices = assign_folds(groups, INNER_FOLD_COUNT)
    fold_outputs = []
    for fold_index in np.unique(fold_indices):
        is_training = fold_indices != fold_index
        inner_output = _transform_with_inner_fit(transformer, frame, y, is_training, seed)
        columns = {
            name: _select_inner_column(output[name], inner_output.get(name), is_training)
            for name in output
        }
        fold_outputs.append(pd.DataFrame(columns)[~is_training])
    return pd.concat(fold_outputs).reindex(frame.index)


def _transform_with_inner_fit(
    transformer: Any, frame: pd.DataFrame, y: Array, is_training: Array, seed: int
) -> pd.DataFrame:
    """Transform every row of `frame`, using only the labels where `is_training` is set."""
    try:
        inner_fit = FoldTransformer(transformer, seed).fit(frame[is_training], y[is_training])
        return inner_fit.transform(frame)
    except FoldstackError:
        # A step such as OneHotEncoder rejects categories that it was not fitted on. Fit on every
        # row instead, with labels sampled from the training rows in place of the others.
        masked_y = y.copy()
        generator = np.random.default_rng(seed)
        masked_y[~is_training] = generator.choice(y[is_training], (~is_training).sum())
        return FoldTransformer(transformer, seed).fit(frame, masked_y).transform(frame)


def _select_inner_column(
    full_values: pd.Series, inner_values: pd.Series | None, is_training: Array
) -> pd.Series:
    """Return `inner_values` if they are the same feature as `full_values`, else the latter.

    A selector or a projection can omit a column in an inner fit, or reuse its name for another one.
    """
    if inner_values is None:
        return full_values
    if _is_coarse_encoding(full_values):
        return inner_values
    correlation = compute_correlation(full_values[is_training], inner_values[is_training])
    if abs(correlation) < MIN_FIT_CORRELATION:
        return full_values
    if correlation < 0:  # The sign of a projection is arbitrary.
        offset = full_values[is_training].mean() + inner_values[is_training].mean()
        return offset - inner_values
    return inner_values


def _is_coarse_encoding(values: pd.Series) -> bool:
    """Return whether `values` have few levels and are fractional, unlike indicators and codes."""
    floats = convert_to_floats(values)
    if floats is None:
        return False
    levels = np.unique(floats[np.isfinite(floats)])
    return bool(len(levels) <= MAX_COARSE_LEVEL_COUNT and (levels % 1).any())
