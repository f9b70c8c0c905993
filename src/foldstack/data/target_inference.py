"""Build the `Target` that a metric implies for the label columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.data.label_encoding import encode_classes, encode_numbers
from foldstack.data.target import (
    MetricRequirements,
    RegressionTarget,
    Target,
    create_classification_target,
    create_multi_target,
)
from foldstack.exceptions import FoldstackError, format_values


def infer_target(
    labels: pd.DataFrame,
    requirements: MetricRequirements,
    settings: Settings,
    output_columns: Sequence[str],
) -> tuple[Target, Array]:
    """Return the target type and the encoded labels.

    Args:
        labels: Strings, of shape (row_count, target_count).
        requirements: The metric's requirements.
        settings: `decimal` must be the train table's decimal mark.
        output_columns: The submission's prediction columns. Empty if there is no submission.

    Returns:
        The target, and numbers or class codes of shape (row_count,), or (row_count, target_count)
        for several targets.

    Raises:
        FoldstackError: The labels conflict with the metric, or their meaning is ambiguous.
    """
    if requirements.needs == "number":
        targets, columns = _infer_regression(labels, requirements, settings.decimal)
    else:
        targets, columns = _infer_classification(labels, requirements, settings, output_columns)
    if len(targets) == 1:
        return targets[0], columns[0]
    multiclass_names = [target.name for target in targets if target.kind == "multiclass"]
    if multiclass_names:
        raise FoldstackError(
            "Several targets must be all binary or all numeric, but "
            f"{format_values(multiclass_names)} has more than two classes. For numeric targets, "
            "choose a metric such as rmse."
        )
    if requirements.top_k:
        raise FoldstackError(f"{requirements.metric_name} needs one target, not {len(targets)}.")
    return create_multi_target(targets), np.column_stack(columns)


def _infer_regression(
    labels: pd.DataFrame, requirements: MetricRequirements, decimal: str | None
) -> tuple[list[Target], list[Array]]:
    columns = [encode_numbers(labels[name], requirements, decimal) for name in labels]
    is_non_negative = all(y.min() >= 0 for y in columns)
    is_log = requirements.train_on in ("log", "log_absolute") and is_non_negative
    is_absolute = requirements.train_on in ("absolute", "log_absolute", "relative")
    targets: list[Target] = [
        RegressionTarget(name, is_log=is_log, is_absolute=is_absolute) for name in labels
    ]
    return targets, columns


def _infer_classification(
    labels: pd.DataFrame,
    requirements: MetricRequirements,
    settings: Settings,
    output_columns: Sequence[str],
) -> tuple[list[Target], list[Array]]:
    targets = []
    columns = []
    for name in labels:
        # Each of several targets is submitted under its own name.
        headers = [name] if labels.shape[1] > 1 and output_columns else output_columns
        classes, codes = encode_classes(
            labels[name], requirements, settings.positive, settings.label_order, headers
        )
        targets.append(create_classification_target(name, classes))
        columns.append(codes)
    return targets, columns
