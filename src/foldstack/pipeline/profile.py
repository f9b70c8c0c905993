"""Describe how each input column is read, before any training."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from foldstack.config import Settings
from foldstack.data.dataset import Dataset, Sources, load_dataset, read_sources
from foldstack.data.schema import Schema
from foldstack.data.text import match_name
from foldstack.evaluation.metrics import find_metric
from foldstack.exceptions import FoldstackError
from foldstack.features.hidden_columns import get_hidden_columns
from foldstack.pipeline.distribution_shift import (
    ColumnShifts,
    build_pooled_sample,
    compute_column_shifts,
)
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads

ColumnRole = Literal["feature", "id", "target", "weight", "split", "dropped", "train-only"]


@dataclass(frozen=True)
class ColumnProfile:
    """One column of the train table.

    Attributes:
        name: The column's name.
        column_type: "number", "category", "text" or "date"; for a target, its kind.
        role: How it is used. Only a "feature" is given to the models.
        missing_fraction: The fraction of its train cells that are missing.
        distinct_count: The number of distinct values in its other train cells.
        shift: The train-to-test distance, from 0 to 1; None unless it is a feature and there is
            a test table.
        is_shifted: Whether `shift` is significant at the 1% level over all features.
    """

    name: str
    column_type: str
    role: ColumnRole
    missing_fraction: float
    distinct_count: int
    shift: float | None
    is_shifted: bool


def profile_columns(project: Project) -> list[ColumnProfile]:
    """Return a profile of each train column, in file order. Feature functions are not applied.

    Raises:
        FoldstackError: The tables are missing, inconsistent or ambiguous.
    """
    with limit_threads():
        project.copy_bundled_tables()
        metric = find_metric(project.settings.metric, project.load_code().metric)
        dataset = load_dataset(project.find_sources(), project.settings, metric.requirements)
        return build_column_profiles(
            dataset, read_train_table(project.find_sources()), project.settings
        )


def read_train_table(sources: Sources) -> pd.DataFrame:
    """Return the unparsed train table, including the columns that a `Dataset` omits."""
    return read_sources({"train": sources["train"]})["train"]


def build_column_profiles(
    dataset: Dataset, train_table: pd.DataFrame, settings: Settings
) -> list[ColumnProfile]:
    """Profile the columns of `train_table`, the unparsed table that `dataset` was loaded from."""
    roles = _assign_roles(dataset, train_table.columns, settings)
    feature_names = [name for name, role in roles.items() if role == "feature"]
    shifts = ColumnShifts({}, 1)
    if len(dataset.test):
        sample = build_pooled_sample(
            dataset.train[feature_names], dataset.test[feature_names], settings.column_types
        )
        shifts = compute_column_shifts(sample)
    shifted_names = set(shifts.shifted_names)
    target_kinds = {target.name: target.kind for target in dataset.target.components}

    profiles = []
    for name, role in roles.items():
        if name in dataset.train:
            values = dataset.train[name]
            column_type = dataset.schema.column_types_[name]
        else:
            schema = Schema(settings.decimal, settings.day_first)
            values, column_type = _parse_unused_column(train_table[name], schema)
        profile = ColumnProfile(
            name=name,
            column_type=target_kinds.get(name, column_type),
            role=role,
            missing_fraction=float(values.isna().mean()),
            distinct_count=int(values.nunique()),
            shift=shifts.distances.get(name),
            is_shifted=name in shifted_names,
        )
        profiles.append(profile)
    return profiles


def _assign_roles(dataset: Dataset, names: pd.Index, settings: Settings) -> dict[str, ColumnRole]:
    hidden_names = get_hidden_columns(
        settings.split, settings.split_by, dataset.id_column, dataset.train
    )
    weight_name = settings.weight and match_name(settings.weight, names)
    split_name = settings.split_by and match_name(settings.split_by, names)
    dropped_names = {match_name(name, names) for name in settings.drop}

    def get_role(name: str) -> ColumnRole:
        if name in dataset.layout.target_columns:
            return "target"
        if name == weight_name:
            return "weight"
        if name in dataset.train and name not in hidden_names:
            return "feature"
        if name == dataset.id_column:
            return "id"
        if name == split_name:
            return "split"
        is_train_only = name in dataset.train_only_columns and name not in dropped_names
        return "train-only" if is_train_only else "dropped"

    return {name: get_role(name) for name in names}


def _parse_unused_column(cells: pd.Series, schema: Schema) -> tuple[pd.Series, str]:
    """Return the values and the type of a column that the dataset's schema does not parse."""
    name = str(cells.name)
    try:
        frames = schema.fit_transform({"train": cells.to_frame()}, [name])
    except FoldstackError:  # An ambiguous column is no error while it is unused.
        return cells.mask(cells == ""), "text"
    return frames["train"][name], schema.column_types_[name]
