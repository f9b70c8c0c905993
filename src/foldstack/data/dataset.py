"""Load a competition's tables into a validated `Dataset`."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import Settings
from foldstack.data.exclusion import exclude_rows
from foldstack.data.ids import IdFormat
from foldstack.data.label_encoding import compute_training_weight
from foldstack.data.labelled_rows import select_labelled_rows
from foldstack.data.layout import ROW_LABEL_COLUMN, Layout, infer_layout
from foldstack.data.numbers import detect_decimal_mark
from foldstack.data.readers import normalize_table, read_table
from foldstack.data.sample import build_sample_rows
from foldstack.data.schema import Schema
from foldstack.data.submission import (
    DEFAULT_DIGIT_COUNT,
    SubmissionFormat,
    build_default_output_columns,
    compute_digit_count,
)
from foldstack.data.target import MetricRequirements, Target
from foldstack.data.target_inference import infer_target
from foldstack.data.text import match_name, rename_like
from foldstack.exceptions import FoldstackError, build_unknown_name_error, format_values

logger = logging.getLogger(__name__)

Sources = Mapping[str, Path | pd.DataFrame]

LABELLED_ROLES: tuple[str, ...] = ("train", "extra")
MAX_LISTED_COLUMNS = 8


@dataclass(frozen=True)
class Dataset:
    """A competition's parsed tables. "Labelled rows" are the train rows, then the extra rows.

    Attributes:
        train: The id and feature columns, with a RangeIndex.
        extra: The same columns for the extra table, or None.
        test: The same columns for the test table; no rows if there is none.
        y: The labelled rows' class codes, or numbers on the original scale.
        sample_weight: The user's weights for the labelled rows, with a train mean of 1, or None.
        training_weight: `sample_weight`, combined with the weights of a relative loss.
        split_values: The labelled rows' `split_by` column, if the train table has it.
        target: The target type.
        schema: Parses new rows into the columns of `train`.
        layout: The roles of the raw tables' columns.
        train_ids: The ids of the rows of `train`, as strings.
        test_ids: The ids of the rows of `test`, as strings.
        train_file_ids: The ids of all rows of the train file, including the excluded rows.
        train_file_indices: The index in the train file of each row of `train`.
        submission_format: None if there is no test table.
    """

    train: pd.DataFrame
    extra: pd.DataFrame | None
    test: pd.DataFrame
    y: Array
    sample_weight: Array | None
    training_weight: Array | None
    split_values: pd.Series | None
    target: Target
    schema: Schema
    layout: Layout
    train_ids: pd.Index
    test_ids: pd.Index
    train_file_ids: pd.Index
    train_file_indices: Array
    submission_format: SubmissionFormat | None

    @property
    def train_row_count(self) -> int:
        """The number of rows of `train`."""
        return len(self.train)

    @property
    def id_column(self) -> str | None:
        """The single id column, which is hidden from the models unless it contains dates."""
        return self.layout.id_column

    @property
    def train_only_columns(self) -> list[str]:
        """The non-target train columns that are absent or empty in the test table."""
        return self.layout.train_only_columns


def read_sources(sources: Sources) -> dict[str, pd.DataFrame]:
    """Return the raw table for each role, reading those given as paths.

    Raises:
        FoldstackError: A source is not a readable, non-empty table.
    """
    tables = {}
    for role, source in sources.items():
        if isinstance(source, Path):
            tables[role] = read_table(source, ROW_LABEL_COLUMN if role == "test" else None)
        else:
            tables[role] = normalize_table(source, role)
    return tables


def load_dataset(sources: Sources, settings: Settings, requirements: MetricRequirements) -> Dataset:
    """Read, validate and parse a competition's tables.

    Args:
        sources: A path or a DataFrame for "train", and optionally "test", "sample" and "extra".
        settings: The competition's settings.
        requirements: The metric's requirements.

    Raises:
        FoldstackError: The tables are inconsistent or ambiguous, or conflict with `settings`.
    """
    tables = read_sources(sources)
    train_file = tables["train"]
    tables |= {
        role: rename_like(tables[role], train_file.columns)
        for role in ("extra", "test")
        if role in tables
    }
    test = tables.get("test")
    sample = None if test is None else tables.get("sample")
    layout = infer_layout(train_file, test, sample, settings)
    weight_name = settings.weight and _find_train_column(settings.weight, train_file.columns)
    split_name = settings.split_by and match_name(settings.split_by, train_file.columns)
    feature_names = _select_columns(train_file, test, layout, settings)

    train_id_format = _choose_train_id_format(train_file, layout)
    train_file_ids = train_id_format.format_ids(train_file)
    labelled = {role: tables[role] for role in LABELLED_ROLES if role in tables}
    if settings.exclude_rows:
        labelled["train"] = exclude_rows(
            train_file, train_file_ids, settings.exclude_rows, _create_schema(settings)
        )
    decimal = settings.decimal or detect_decimal_mark(train_file)
    label_settings = settings.model_copy(update={"decimal": decimal})
    sample_outputs = pd.DataFrame() if sample is None else sample[list(layout.output_columns)]
    labelled, labels = select_labelled_rows(
        labelled, layout.target_columns, sample_outputs, requirements, label_settings
    )
    train_ids = train_id_format.extract_unique_ids(labelled["train"], "train")
    train_file_indices = labelled["train"].index.to_numpy()
    labelled = {role: table.reset_index(drop=True) for role, table in labelled.items()}

    output_columns = () if test is None else layout.output_columns or layout.target_columns
    target, y = infer_target(labels, requirements, label_settings, output_columns)
    sample_weight = None
    if weight_name:
        weights = _parse_labelled_column(labelled, weight_name, settings)
        sample_weight = _normalize_weights(weights, len(train_ids))

    schema = _create_schema(settings, layout.id_column)
    if test is None:
        frames = schema.fit_transform(labelled, feature_names)
        frames["test"] = frames["train"].iloc[:0]
        test_ids = train_ids[:0]
        submission_format = None
    else:
        test_ids = layout.id_format.format_ids(test)
        sample_rows = build_sample_rows(sample, test, layout, settings.decimal, settings.day_first)
        default_header = [*sample_rows.cells, *build_default_output_columns(target, requirements)]
        header = default_header if sample is None else list(sample.columns)
        digit_count = DEFAULT_DIGIT_COUNT if target.is_classification else compute_digit_count(y)
        submission_format = SubmissionFormat(sample_rows, header, target, requirements, digit_count)
        frames = schema.fit_transform(labelled | {"test": test}, feature_names)

    return Dataset(
        train=frames["train"],
        extra=frames.get("extra"),
        test=frames["test"],
        y=y,
        sample_weight=sample_weight,
        training_weight=compute_training_weight(y, sample_weight, requirements),
        split_values=_parse_labelled_column(labelled, split_name, settings) if split_name else None,
        target=target,
        schema=schema,
        layout=layout,
        train_ids=train_ids,
        test_ids=test_ids,
        train_file_ids=train_file_ids,
        train_file_indices=train_file_indices,
        submission_format=submission_format,
    )


def _create_schema(settings: Settings, id_column: str | None = None) -> Schema:
    return Schema(settings.decimal, settings.day_first, settings.column_types, id_column)


def _find_train_column(name: str, train_columns: Collection[str]) -> str:
    matched_name = match_name(name, train_columns)
    if matched_name is None:
        raise build_unknown_name_error("train column", name, train_columns)
    return matched_name


def _select_columns(
    train: pd.DataFrame, test: pd.DataFrame | None, layout: Layout, settings: Settings
) -> list[str]:
    """Return the names of the id and feature columns, and report the train-only columns."""
    setting_names = filter(None, [settings.weight, *settings.drop])
    dropped_names = {_find_train_column(name, train.columns) for name in setting_names}
    unused_names = {*dropped_names, *layout.target_columns, *layout.train_only_columns}
    if test is None:
        return [name for name in train.columns if name not in unused_names]
    expected_names = [*dropped_names, settings.split_by or "", *(settings.train_only or [])]
    unexpected_names = sorted(
        name for name in layout.train_only_columns if not match_name(name, expected_names)
    )
    _report_train_only_columns(
        unexpected_names, test.columns, is_checked=settings.train_only is not None
    )
    shared_names = [name for name in test.columns if name in train or name == layout.id_column]
    return [name for name in shared_names if name not in unused_names]


def _report_train_only_columns(
    names: list[str], test_columns: Collection[str], is_checked: bool
) -> None:
    absent_names = [name for name in names if name not in test_columns]
    empty_names = [name for name in names if name in test_columns]
    if absent_names and is_checked:
        raise FoldstackError(
            f"The test table lacks the column {format_values(absent_names)}. Restore it, or list "
            "it under `train_only` in competition.toml to train without it."
        )
    if absent_names:
        listed_names = format_values(absent_names, MAX_LISTED_COLUMNS)
        logger.info(f"Ignoring columns absent from the test table: {listed_names}.")
    if empty_names:
        listed_names = format_values(empty_names, MAX_LISTED_COLUMNS)
        logger.info(f"Ignoring columns that are empty in the test table: {listed_names}.")


def _choose_train_id_format(train: pd.DataFrame, layout: Layout) -> IdFormat:
    """Identify train rows by index if a composite key is unique only in the test table."""
    if layout.key_columns and layout.id_format.format_ids(train).has_duplicates:
        return IdFormat.from_columns([])
    return layout.id_format


def _parse_labelled_column(
    tables: Mapping[str, pd.DataFrame], name: str, settings: Settings
) -> pd.Series:
    frames = _create_schema(settings).fit_transform(tables, [name])
    return pd.concat([frame[name] for frame in frames.values()], ignore_index=True)


def _normalize_weights(values: pd.Series, train_row_count: int) -> Array:
    """Scale the train rows' mean to 1. Extra rows without a weight get 1."""
    weights = pd.to_numeric(values, errors="coerce").to_numpy(float, copy=True)
    train_weights = weights[:train_row_count]
    is_valid = np.isfinite(train_weights).all() and train_weights.sum() > 0
    if not is_valid or (weights < 0).any():
        raise FoldstackError(
            f"The weights in {values.name!r} must be non-negative numbers, with no missing "
            "values and a sum above zero."
        )
    return np.nan_to_num(weights / train_weights.mean(), nan=1)
