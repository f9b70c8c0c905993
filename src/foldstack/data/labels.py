"""Labels as text: missing values, variant normalization and the order of the classes."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.schema import parse_column
from foldstack.data.text import compute_normalized_keys, convert_to_text, is_non_missing, match_name
from foldstack.exceptions import FoldstackError, format_values

logger = logging.getLogger(__name__)

MAX_CLASS_COUNT = 1000
# A target with more distinct values may be a quantity, whose values need not recur.
MAX_DISCRETE_LABEL_COUNT = 20
BOOLEAN_TOKENS = frozenset({"true", "false", "yes", "no", "t", "f", "y", "n"})
REGION_CODE_PATTERN = re.compile(r"[A-Z]{2,5}")
WORD_PATTERN = re.compile(r"^no$|(?=[a-z]{3})([aeiou]+[^\W\daeiou_]|[^\W\daeiou_]+[aeiouy])|[\W_]")
LABEL_ORDER_HINT = "`label_order` in competition.toml (for `new`, --label-order A,B,C)"


def find_class_columns(classes: Sequence[str], columns: Sequence[str]) -> list[str] | None:
    """Return the column for each class, or None. All `columns` may share a prefix."""
    for prefix_length in range(len(columns[0]) if columns else 0):
        if not all(column.startswith(columns[0][:prefix_length]) for column in columns):
            break
        columns_by_stem = {column[prefix_length:]: column for column in columns}
        stems = [
            match_name(label, columns_by_stem)
            or match_name(label.removesuffix(".0"), columns_by_stem)
            for label in classes
        ]
        if all(stems) and len(set(stems)) == len(classes):
            return [columns_by_stem[stem] for stem in stems if stem]
    return None


def find_missing_markers(
    labels: pd.Series, sample_outputs: pd.DataFrame, label_order: Sequence[str] | None
) -> list[str]:
    """Return the values of a classification target that mean "no label".

    A marker such as "NA" or "None" is a class only if there is evidence for that.

    Args:
        labels: Strings, named after the target column.
        sample_outputs: The sample's output columns; no columns if there is no sample.
        label_order: The `label_order` setting, which lists every class.

    Raises:
        FoldstackError: "NA" occurs among other upper-case codes, and nothing else disambiguates it.
    """
    distinct_labels = labels.drop_duplicates()
    is_regular = is_non_missing(distinct_labels)
    regular_labels = distinct_labels[is_regular].tolist()
    markers = distinct_labels[~is_regular].tolist()
    if label_order is not None:
        return [marker for marker in markers if marker not in label_order]
    candidates = [marker for marker in markers if marker]
    if not candidates:
        return markers
    marker_classes = _find_marker_classes(candidates, regular_labels, sample_outputs)
    if marker_classes is None:
        raise FoldstackError(
            f"In the target {labels.name!r}, 'NA' may be a class like "
            f"{format_values(regular_labels)}, or a missing label. "
            f"List every class under {LABEL_ORDER_HINT}."
        )
    return [marker for marker in markers if marker not in marker_classes]


def _find_marker_classes(
    markers: list[str], regular_labels: list[str], sample_outputs: pd.DataFrame
) -> list[str] | None:
    """Return the `markers` that are classes, or None if "NA" is ambiguous."""
    if not regular_labels:
        return markers
    header = list(sample_outputs.columns)
    if len(header) > 1 and find_class_columns(regular_labels, header):
        return [marker for marker in markers if find_class_columns([marker], header)]
    sample_labels = set(convert_to_text(sample_outputs[header[0]])) if header else set()
    if sample_labels.isdisjoint(regular_labels):  # The sample contains only placeholders.
        sample_labels = set()
    is_numeric = pd.to_numeric(pd.Series(regular_labels), errors="coerce").notna().all()
    is_boolean = {label.casefold() for label in regular_labels} <= BOOLEAN_TOKENS
    if is_numeric or is_boolean:
        return [marker for marker in markers if marker in sample_labels]
    if len(regular_labels) == 1 and len(markers) == 1:
        return markers
    is_among_codes = all(map(REGION_CODE_PATTERN.fullmatch, regular_labels))
    if is_among_codes and "NA" in markers and "NA" not in sample_labels:
        return None
    return [
        marker
        for marker in markers
        if marker in sample_labels
        or marker.casefold() == "none"
        or marker == "Na"  # Sodium.
        or (marker in ("-", "--") and "+" in regular_labels)
    ]


def parse_numeric_labels(labels: pd.Series, decimal: str | None, metric_name: str) -> Array:
    """Return `labels` as floats.

    Raises:
        FoldstackError: A label is not a finite number.
    """
    numbers = pd.to_numeric(parse_column(labels, decimal, None), errors="coerce").to_numpy(float)
    is_invalid = ~np.isfinite(numbers)
    if is_invalid.any():
        invalid_labels = labels[is_invalid].drop_duplicates()
        is_number = pd.to_numeric(invalid_labels, errors="coerce").abs() < np.inf
        raise FoldstackError(
            f"{metric_name} needs a numeric target, but {labels.name!r} contains "
            f"{format_values(invalid_labels[~is_number])}. Fix those rows or change the metric."
        )
    return numbers


def map_to_train_labels(extra_labels: pd.Series, train_labels: pd.Series) -> pd.Series:
    """Return the extra table's labels, each replaced with its variant in `train_labels`.

    Raises:
        FoldstackError: The two tables have no label in common.
    """
    distinct_labels = train_labels.drop_duplicates()
    labels_by_key = dict(zip(_compute_match_keys(distinct_labels), distinct_labels, strict=True))
    matched_labels = _compute_match_keys(extra_labels).map(labels_by_key).astype("str")
    matched_labels = extra_labels.where(extra_labels.isin(distinct_labels), matched_labels)
    is_discrete = len(distinct_labels) <= MAX_DISCRETE_LABEL_COUNT
    if is_discrete and len(extra_labels) > 0 and matched_labels.isna().all():
        raise FoldstackError(
            f"The extra table's labels, {format_values(extra_labels.unique())}, are not the train "
            f"table's, {format_values(distinct_labels)}. Use the same labels in both tables."
        )
    matched_labels = matched_labels.fillna(extra_labels)
    if is_discrete:
        _log_merges(dict(zip(extra_labels, matched_labels, strict=True)), "the extra table")
    return matched_labels


def _compute_match_keys(labels: pd.Series) -> pd.Series:
    return labels.str.lower().str.replace(r"\.0*$", "", regex=True)


def merge_label_variants(labels: pd.Series, declared_labels: Sequence[str]) -> pd.Series:
    """Replace each label with its most frequent variant, and log every merge.

    Args:
        labels: Strings, named after the target column.
        declared_labels: The labels in the settings or in the sample's header. If they include
            two variants, no variants are merged.

    Raises:
        FoldstackError: There are too many classes.
    """
    distinct_labels = pd.Series(labels.value_counts().index)
    if len(distinct_labels) > 2 * MAX_CLASS_COUNT:
        _check_class_count(len(distinct_labels), labels.name)
    keys = _compute_merge_keys(distinct_labels)
    has_declared_variants = keys[distinct_labels.isin(declared_labels)].duplicated().any()
    if has_declared_variants or keys.nunique() == 1:
        keys = distinct_labels
    _check_class_count(keys.nunique(), labels.name)
    canonical_labels = dict(
        zip(distinct_labels, distinct_labels.groupby(keys).transform("first"), strict=True)
    )
    _log_merges(canonical_labels, f"the target {labels.name!r}")
    return labels.map(canonical_labels)


def _compute_merge_keys(distinct_labels: pd.Series) -> pd.Series:
    if pd.to_numeric(distinct_labels, errors="coerce").notna().all():
        # "1.0" among integers is a float export of "1". "250.0" and "250.00" are distinct codes.
        is_integer = distinct_labels.str.fullmatch(r"-?\d+(\.0)?")
        return distinct_labels.str.removesuffix(".0") if is_integer.all() else distinct_labels
    keys = compute_normalized_keys(distinct_labels)
    # Letter case is significant in codes such as "AaBb", "AAA" and "A1b".
    is_word = keys.map(lambda key: WORD_PATTERN.search(key) is not None)
    has_regular_case = distinct_labels.str.fullmatch(
        r"[^a-z]*|[^A-Za-z]*[A-Za-z](?:[^A-Z]|[ _-][A-Z])*"
    )
    is_code = (~is_word | ~has_regular_case).groupby(keys).transform("any")
    return keys.mask(is_code & distinct_labels.str.isalnum(), distinct_labels)


def _check_class_count(class_count: int, target_name: object) -> None:
    if class_count > MAX_CLASS_COUNT:
        raise FoldstackError(
            f"The target {target_name!r} has {class_count:,} classes; the limit is "
            f"{MAX_CLASS_COUNT:,}. If it is a quantity, choose a metric such as rmse."
        )


def _log_merges(canonical_labels: dict[str, str], source: str) -> None:
    merges = [
        f"{variant!r} as {canonical_label!r}"
        for variant, canonical_label in canonical_labels.items()
        if variant != canonical_label
    ]
    if merges:
        logger.info(f"Reading label variants in {source}: {', '.join(merges)}.")


def order_classes(
    labels: pd.Series, label_order: Sequence[str] | None, is_ordinal: bool
) -> list[str]:
    """Return the distinct `labels` in `label_order`, or else in numeric or alphabetical order.

    Raises:
        FoldstackError: `label_order` omits a class, or it is unset although the metric is ordinal
            and the labels are not numbers.
    """
    classes = sorted(labels.unique())
    if label_order is not None:
        return _apply_label_order(classes, label_order)
    numbers = pd.to_numeric(pd.Series(classes), errors="coerce")
    if numbers.notna().all():
        return [classes[index] for index in np.argsort(numbers.to_numpy(), kind="stable")]
    if is_ordinal and len(classes) > 2:
        raise FoldstackError(
            f"The metric depends on the order of the labels {format_values(classes, 10)}. "
            f"List them from lowest to highest under {LABEL_ORDER_HINT}."
        )
    return classes


def _apply_label_order(classes: list[str], label_order: Sequence[str]) -> list[str]:
    ordered_classes = [
        match_name(label, classes) or match_name(f"{label}.0", classes) or label
        for label in label_order
    ]
    if omitted_classes := [label for label in classes if label not in ordered_classes]:
        raise FoldstackError(f"`label_order` omits the labels {format_values(omitted_classes)}.")
    if len(set(ordered_classes)) < len(ordered_classes):
        raise FoldstackError(f"`label_order` lists a label twice: {list(label_order)}.")
    return [label for label in ordered_classes if label in classes]
