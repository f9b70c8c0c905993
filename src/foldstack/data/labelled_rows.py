"""Select the train and extra rows that have a usable label."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.data.labels import (
    find_missing_markers,
    map_to_train_labels,
    parse_numeric_labels,
)
from foldstack.data.target import MetricRequirements
from foldstack.data.text import convert_to_text, is_non_missing
from foldstack.exceptions import FoldstackError, format_count, format_values

logger = logging.getLogger(__name__)

MIN_TRAIN_ROW_COUNT = 6


def select_labelled_rows(
    tables: Mapping[str, pd.DataFrame],
    target_columns: Sequence[str],
    sample_outputs: pd.DataFrame,
    requirements: MetricRequirements,
    settings: Settings,
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Remove the rows whose label is missing, or is zero under a relative error, and log them.

    Args:
        tables: The raw "train" table and optionally the "extra" table.
        target_columns: A row is removed if its label in any of these columns is unusable.
        sample_outputs: The sample's output columns; no columns if there is no sample.
        requirements: The metric's requirements.
        settings: `decimal` must be the train table's decimal mark.

    Returns:
        The remaining rows by role, with their original index labels, and their labels as strings,
        of shape (labelled_row_count, target_count).

    Raises:
        FoldstackError: The extra table lacks a target, or too few train rows remain.
    """
    selected_tables = dict(tables)
    for name in target_columns:
        selected_tables = _remove_unusable_rows(
            selected_tables,
            name,
            sample_outputs,
            requirements,
            settings.label_order,
            settings.decimal,
        )
    train_row_count = len(selected_tables["train"])
    if train_row_count < MIN_TRAIN_ROW_COUNT:
        raise FoldstackError(
            f"The train table has {format_count(train_row_count, 'labelled row')}; "
            f"the minimum is {MIN_TRAIN_ROW_COUNT}."
        )
    labels = {name: _concatenate_labels(selected_tables, name) for name in target_columns}
    if train_row_count < len(tables["train"]) and requirements.needs == "label":
        labels = {name: _restore_integers(text, sample_outputs) for name, text in labels.items()}
    return selected_tables, pd.DataFrame(labels)


def _remove_unusable_rows(
    tables: Mapping[str, pd.DataFrame],
    name: str,
    sample_outputs: pd.DataFrame,
    requirements: MetricRequirements,
    label_order: list[str] | None,
    decimal_mark: str | None,
) -> dict[str, pd.DataFrame]:
    if any(name not in table for table in tables.values()):
        raise FoldstackError(f"The extra table has no target column {name!r}.")
    labels_by_role = {role: convert_to_text(table[name]) for role, table in tables.items()}
    all_labels = pd.concat(labels_by_role.values(), ignore_index=True)
    if requirements.needs == "number":
        missing_markers = all_labels[~is_non_missing(all_labels)].unique().tolist()
    else:
        missing_markers = find_missing_markers(all_labels, sample_outputs, label_order)

    selected_tables = {}
    for role, labels in labels_by_role.items():
        is_missing = labels.isin(missing_markers).to_numpy()
        reason = f"{name!r} is missing ({format_values(labels[is_missing].unique())})"
        table = _remove_rows(tables[role], is_missing, role, reason)
        if requirements.train_on in ("relative", "relative_squared") and len(table) > 0:
            metric_name = requirements.metric_name
            numbers = parse_numeric_labels(labels[~is_missing], decimal_mark, metric_name)
            reason = f"{name!r} is zero, for which {metric_name} is undefined"
            table = _remove_rows(table, np.equal(numbers, 0), role, reason)
        selected_tables[role] = table
    return selected_tables


def _remove_rows(table: pd.DataFrame, is_removed: Array, role: str, reason: str) -> pd.DataFrame:
    if not is_removed.any():
        return table
    logger.info(f"Excluding {format_count(int(is_removed.sum()), f'{role} row')} where {reason}.")
    return table[~is_removed]


def _concatenate_labels(tables: Mapping[str, pd.DataFrame], name: str) -> pd.Series:
    label_columns = [convert_to_text(tables["train"][name])]
    if "extra" in tables:
        label_columns.append(
            map_to_train_labels(convert_to_text(tables["extra"][name]), label_columns[0])
        )
    return pd.concat(label_columns, ignore_index=True)


def _restore_integers(labels: pd.Series, sample_outputs: pd.DataFrame) -> pd.Series:
    """Remove the ".0" that pandas writes in an integer column with missing values."""
    sample_labels = convert_to_text(pd.Series(sample_outputs.to_numpy(object).ravel()))
    has_integer_sample = len(sample_labels) > 0 and sample_labels.str.fullmatch(r"-?\d+").all()
    if has_integer_sample and labels.str.fullmatch(r"-?\d+\.0").all():
        return labels.str.removesuffix(".0")
    return labels
