"""Encode one column of labels as numbers or class codes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.labels import merge_label_variants, order_classes, parse_numeric_labels
from foldstack.data.positive_class import find_positive_class, match_positive_setting
from foldstack.data.target import MetricRequirements
from foldstack.exceptions import FoldstackError

# Relative errors are weighted as if no target were below the mean magnitude divided by this.
MAX_MAGNITUDE_RATIO = 1000


def encode_numbers(
    labels: pd.Series, requirements: MetricRequirements, decimal: str | None
) -> Array:
    """Return the values of a regression target.

    Raises:
        FoldstackError: A label is outside the metric's domain, or all labels are equal.
    """
    metric_name = requirements.metric_name
    y = parse_numeric_labels(labels, decimal, metric_name)
    if metric_name in ("rmsle", "msle") and y.min() < 0:
        raise FoldstackError(
            f"{metric_name} needs a non-negative target, but {labels.name!r} contains {y.min():g}."
        )
    _check_variation(y, labels)
    return y


def encode_classes(
    labels: pd.Series,
    requirements: MetricRequirements,
    positive: str | None,
    label_order: list[str] | None,
    output_columns: Sequence[str],
) -> tuple[tuple[str, ...], Array]:
    """Return the classes of a classification target, and each row's index in them.

    Args:
        labels: Strings, named after the target column.
        requirements: The metric's requirements.
        positive: The `positive` setting.
        label_order: The `label_order` setting.
        output_columns: The submission's columns for this target. Empty if there is no submission.

    Raises:
        FoldstackError: The classes conflict with the metric or the settings, or their order or the
            positive class is ambiguous.
    """
    labels = merge_label_variants(labels, [*(label_order or []), *output_columns])
    _check_variation(labels.to_numpy(), labels)
    classes = order_classes(labels, label_order, requirements.is_ordinal)
    _check_binary(len(classes), requirements, positive)

    target_name = str(labels.name)
    submits_one_probability = (
        requirements.needs == "probability" and not requirements.top_k and len(output_columns) == 1
    )
    needs_positive_class = submits_one_probability or requirements.requires_binary
    positive_class = classes[-1]
    if positive:
        positive_class = match_positive_setting(positive, classes)
    elif len(classes) == 2 and needs_positive_class and label_order is None:
        output_column = output_columns[0] if len(output_columns) == 1 else target_name
        positive_class = find_positive_class(classes, output_column, target_name)
    classes.sort(key=lambda label: label == positive_class)
    return tuple(classes), pd.Index(classes).get_indexer(labels)


def compute_training_weight(
    y: Array, sample_weight: Array | None, requirements: MetricRequirements
) -> Array | None:
    """Return `sample_weight`, rescaled by the magnitude of `y` if the loss is relative."""
    if requirements.train_on not in ("relative", "relative_squared"):
        return sample_weight
    magnitudes = np.abs(y)
    divisors = np.maximum(magnitudes, magnitudes.mean(axis=0) / MAX_MAGNITUDE_RATIO)
    if requirements.train_on == "relative_squared":
        divisors = np.square(divisors)
    if divisors.ndim > 1:  # Several targets share one weight per row.
        divisors = (divisors / divisors.mean(axis=0)).mean(axis=1)
    weight = (1 if sample_weight is None else sample_weight) / divisors
    return weight / weight.mean()


def _check_variation(values: Array, labels: pd.Series) -> None:
    if (values == values[0]).all():
        raise FoldstackError(
            f"The target {labels.name!r} has one class only, {labels.iloc[0]!r}. "
            "Training needs at least two distinct values."
        )


def _check_binary(class_count: int, requirements: MetricRequirements, positive: str | None) -> None:
    if class_count > 2 and requirements.requires_binary:
        is_f1 = requirements.metric_name == "f1"
        remedy = "Choose f1_macro, f1_micro or f1_weighted" if is_f1 else "Choose another metric"
        raise FoldstackError(
            f"{requirements.metric_name} needs two classes, but there are {class_count}. {remedy}."
        )
    if class_count > 2 and positive:
        raise FoldstackError(
            f"The setting `positive` needs two classes, but there are {class_count}."
        )
