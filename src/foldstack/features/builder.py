"""Compute the feature tables of each split, on demand."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.config import ColumnType
from foldstack.data.schema import find_orphan_indicators
from foldstack.data.splits import CVSplits
from foldstack.data.text import match_name
from foldstack.exceptions import FoldstackError
from foldstack.features.cross_fitting import cross_fit_transformer
from foldstack.features.expansion import ColumnExpander
from foldstack.features.feature_sets import FeatureFrame, FeatureFrames, FeatureSet, FittedFunctions
from foldstack.features.fitted_feature_set import (
    FittedFeatureSet,
    FittedSplitFeatures,
    FittedTransformer,
    convert_booleans,
)
from foldstack.features.hidden_columns import find_renamed_columns, get_hidden_columns
from foldstack.features.table import Column, FeatureTable

__all__ = ["FeatureBuilder", "SplitFeatures", "get_hidden_columns"]


@dataclass(frozen=True)
class SplitFeatures:
    """The features of one split.

    Attributes:
        labelled: A row for every train and extra row. In a column that a transformer computed,
            the rows that the split does not use are missing.
        test: A row for every test row.
    """

    labelled: FeatureTable
    test: FeatureTable


@dataclass(frozen=True)
class _Expansion:
    """The columns that one DataFrame column expands to."""

    expander: ColumnExpander
    labelled_columns: list[Column]
    test_columns: list[Column]


@dataclass(frozen=True)
class _BuiltSplit:
    features: SplitFeatures
    state: FittedSplitFeatures


@dataclass
class _CacheEntry:
    """The built splits of one feature set. The key None applies to every split."""

    feature_set: FeatureSet
    splits: dict[int | None, _BuiltSplit] = field(default_factory=dict)


class FeatureBuilder:
    """Builds and caches feature tables. Each split is built lazily, on first request.

    Args:
        frames: The parsed tables.
        y: The labels of the train and extra rows, as transformers receive them.
        splits: The CV splits.
        hidden_columns: The columns that user code receives and models do not.
        seed: Replaces every unset seed of a transformer.
        column_types: The `column_types` setting.
    """

    def __init__(
        self,
        frames: FeatureFrames,
        y: Array,
        splits: CVSplits,
        hidden_columns: Collection[str],
        seed: int,
        column_types: Mapping[str, ColumnType],
    ) -> None:
        self._frames = frames
        self._y = y
        self._splits = splits
        self._hidden_columns = set(hidden_columns)
        self._seed = seed
        self._column_types = column_types
        self._entries: dict[tuple[object, ...], _CacheEntry] = {}
        self._shared_expansions: dict[str, list[tuple[pd.Series, _Expansion]]] = {}

    def build(
        self, feature_set: FeatureSet, split_indices: Iterable[int]
    ) -> dict[int, SplitFeatures]:
        """Return the features of each requested split, by split index.

        Columns that user code did not change are the same objects in every split and feature set.

        Raises:
            FoldstackError: User code fails or misaligns rows, or no feature remains.
        """
        return {index: self._get_split(feature_set, index).features for index in split_indices}

    def get_fitted_feature_set(
        self, feature_set: FeatureSet, split_indices: Iterable[int]
    ) -> FittedFeatureSet:
        """Return the fitted state of the requested splits, building them if necessary.

        Raises:
            FoldstackError: As for `build`.
        """
        states = {index: self._get_split(feature_set, index).state for index in split_indices}
        return FittedFeatureSet(FittedFunctions(self._frames, feature_set.functions), states)

    def _get_split(self, feature_set: FeatureSet, split_index: int) -> _BuiltSplit:
        # User objects need not be hashable. The entry keeps them alive, so their ids stay unique.
        key = (
            tuple(map(id, feature_set.functions)),
            tuple(map(id, feature_set.transformers)),
            feature_set.uses_extra_rows or not feature_set.transformers,
        )
        built_splits = self._entries.setdefault(key, _CacheEntry(feature_set)).splits
        split_key = split_index if feature_set.transformers else None
        if split_key not in built_splits:
            frame = self._frames.compute(feature_set.functions)
            if feature_set.transformers:
                built_splits[split_key] = self._build_transformed(feature_set, frame, split_index)
            else:
                names = _select_visible_columns(frame.rows, self._find_hidden_columns(frame))
                expansions = {name: self._expand_shared(frame.rows[name]) for name in names}
                built_splits[split_key] = _assemble_split(frame, (), expansions)
        return built_splits[split_key]

    def _find_hidden_columns(self, frame: FeatureFrame) -> set[str]:
        """Return the hidden columns, including copies of the id that a function made."""
        input_rows = self._frames.input_frame.rows
        id_names = [
            name
            for name, values in input_rows.items()
            if name == self._frames.id_column and values.dtype.kind != "M"
        ]
        return self._hidden_columns | find_renamed_columns(input_rows, frame.rows, id_names)

    def _build_transformed(
        self, feature_set: FeatureSet, frame: FeatureFrame, split_index: int
    ) -> _BuiltSplit:
        train_indices, validation_indices = self._splits.splits[split_index]
        if not feature_set.uses_extra_rows:
            train_indices = train_indices[train_indices < self._frames.train_row_count]
        y, groups = self._y[train_indices], self._splits.groups[train_indices]
        train = frame.rows.iloc[train_indices]
        # The test rows are transformed separately, exactly as a saved model transforms them.
        evaluation_frames = [
            rows for rows in (frame.rows.iloc[validation_indices], frame.test) if len(rows)
        ]
        hidden_names = self._find_hidden_columns(frame)
        transformers = []
        for transformer in feature_set.transformers:
            fitted, output = cross_fit_transformer(
                transformer,
                train,
                y,
                groups,
                self._seed,
                is_time_ordered=self._splits.is_time_ordered,
            )
            hidden_names |= find_renamed_columns(train, output, hidden_names)
            transformers.append(FittedTransformer(fitted, output.dtypes))
            train = output
            evaluation_frames = [transformers[-1].transform(rows) for rows in evaluation_frames]

        output = pd.concat([train, *evaluation_frames])
        test_output = evaluation_frames[-1] if len(frame.test) else train[:0]
        used_indices = np.asarray(output.index)
        expansions = {}
        for name in _select_visible_columns(output, hidden_names):
            if name in frame.rows and output[name].equals(frame.rows[name].iloc[used_indices]):
                expansions[name] = self._expand_shared(frame.rows[name])
            else:
                values = convert_booleans(output[name]).reindex(frame.rows.index)
                expansions[name] = _expand_column(ColumnExpander(), values, test_output[name])
        return _assemble_split(frame, tuple(transformers), expansions)

    def _expand_shared(self, values: pd.Series) -> _Expansion:
        """Expand a label-free column, once for all splits and feature sets."""
        name = str(values.name)
        cached = self._shared_expansions.setdefault(name, [])
        for cached_values, expansion in cached:
            if cached_values.equals(values):
                return expansion
        setting_name = match_name(name, list(self._column_types))
        expander = ColumnExpander(self._column_types[setting_name] if setting_name else None)
        test_values = values.iloc[len(self._y) :]
        expansion = _expand_column(expander, convert_booleans(values), test_values)
        cached.append((values, expansion))
        return expansion


def _select_visible_columns(frame: pd.DataFrame, hidden_names: set[str]) -> list[str]:
    hidden_names = hidden_names | find_orphan_indicators(frame.columns, hidden_names)
    return [name for name in frame if name not in hidden_names]


def _expand_column(
    expander: ColumnExpander, values: pd.Series, test_values: pd.Series
) -> _Expansion:
    """Fit `expander` on `values`, which are the labelled rows followed by `test_values`."""
    columns = expander.fit_transform(values)
    labelled_rows = slice(len(values) - len(test_values))
    labelled_columns = [column.select_rows(labelled_rows) for column in columns]
    if test_values.empty:
        test_columns = [column.select_rows(slice(0)) for column in columns]
    else:
        test_columns = expander.transform(convert_booleans(test_values))
    return _Expansion(expander, labelled_columns, test_columns)


def _assemble_split(
    frame: FeatureFrame,
    transformers: tuple[FittedTransformer, ...],
    expansions: Mapping[str, _Expansion],
) -> _BuiltSplit:
    labelled_columns: list[Column] = []
    test_columns: list[Column] = []
    for expansion in expansions.values():
        labelled_columns += expansion.labelled_columns
        test_columns += expansion.test_columns
    if not labelled_columns:
        raise FoldstackError("There is no feature column: only an id and a target remain.")
    features = SplitFeatures(
        FeatureTable(tuple(labelled_columns), frame.labelled_row_count),
        FeatureTable(tuple(test_columns), len(frame.test)),
    )
    expanders = {name: expansion.expander for name, expansion in expansions.items()}
    return _BuiltSplit(features, FittedSplitFeatures(transformers, expanders))
