"""Infer a new competition's settings from its tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.config import apply_overrides, validate_settings
from foldstack.data.dataset import load_dataset
from foldstack.data.periods import find_time_column
from foldstack.data.splits import build_splits
from foldstack.evaluation.metrics import Metric


@dataclass(frozen=True)
class DataSummary:
    """The inferred layout of the tables.

    Attributes:
        train_row_count: The number of labelled train rows.
        extra_row_count: The number of rows of the extra table.
        test_row_count: The number of rows to predict.
        id_columns: Empty if the test rows are identified by their order.
        target_columns: The columns to predict.
        target_kind: For example "binary" or "multilabel".
        classes: The labels of a single classification target.
        metric_name: The metric's canonical name.
        submission_description: The content of the submission's prediction columns.
        time_column: The column whose test values follow its train values, if there is one.
        train_only_columns: The columns that are not features, since the test table lacks them.
    """

    train_row_count: int
    extra_row_count: int
    test_row_count: int
    id_columns: tuple[str, ...]
    target_columns: tuple[str, ...]
    target_kind: str
    classes: tuple[str, ...]
    metric_name: str
    submission_description: str
    time_column: str | None
    train_only_columns: tuple[str, ...]


def inspect_tables(
    table_paths: Mapping[str, Path], values: Mapping[str, Any], metric: Metric
) -> tuple[dict[str, Any], DataSummary]:
    """Load and split the tables as training would.

    Args:
        table_paths: The path of each role's table.
        values: The settings that the user specified.
        metric: The competition's metric.

    Returns:
        `values` with the inferred settings added, and a summary of the tables.

    Raises:
        FoldstackError: The tables are invalid, or ambiguous without a further setting.
    """
    dataset = load_dataset(table_paths, validate_settings(values), metric.requirements)
    layout = dataset.layout
    inferred_values: dict[str, Any] = {
        "metric": metric.name,
        "target": _format_columns(layout.target_columns),
        "id": _format_columns(layout.id_format.columns),
        "train_only": layout.train_only_columns,
    }
    time_column = None if "split" in values else find_time_column(dataset.train, dataset.test)
    if time_column:
        inferred_values |= {"split": "time", "split_by": time_column}
    values = apply_overrides(values, inferred_values)

    labelled_frame = pd.concat([dataset.train, dataset.extra], ignore_index=True)
    build_splits(validate_settings(values), dataset, labelled_frame, dataset.test)

    assert dataset.submission_format is not None, "find_tables requires a test table"
    summary = DataSummary(
        train_row_count=dataset.train_row_count,
        extra_row_count=len(labelled_frame) - dataset.train_row_count,
        test_row_count=len(dataset.test),
        id_columns=layout.id_format.columns,
        target_columns=layout.target_columns,
        target_kind=dataset.target.kind,
        classes=dataset.target.classes,
        metric_name=metric.name,
        submission_description=dataset.submission_format.describe(),
        time_column=time_column,
        train_only_columns=tuple(layout.train_only_columns),
    )
    return values, summary


def _format_columns(names: tuple[str, ...]) -> str | list[str] | None:
    """Return the value of a setting that takes one column or a list."""
    return names[0] if len(names) == 1 else list(names) or None
