"""The fitted state that computes a feature set for new rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from foldstack.features.expansion import ColumnExpander
from foldstack.features.feature_sets import FittedFunctions
from foldstack.features.table import Column, FeatureTable
from foldstack.features.transformers import FoldTransformer


@dataclass(frozen=True)
class FittedTransformer:
    """A fitted fold transformer, and the columns that it returned for its training rows."""

    transformer: FoldTransformer
    output_dtypes: pd.Series

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the output for `frame`, with the training output's columns."""
        output = self.transformer.transform(frame)
        names = self.output_dtypes.index
        if output.columns.equals(names):
            return output
        # `pandas.get_dummies` omits the indicators of the levels that `frame` lacks.
        indicator_names = names[self.output_dtypes == "bool"].difference(output.columns)
        return output.assign(**dict.fromkeys(indicator_names, False)).reindex(columns=names)


@dataclass(frozen=True, eq=False)
class FittedSplitFeatures:
    """The transformers of one split, and the expander of each column that models receive."""

    transformers: tuple[FittedTransformer, ...]
    expanders: Mapping[str, ColumnExpander]


@dataclass(frozen=True)
class FittedFeatureSet:
    """A picklable feature set, fitted on some splits.

    Attributes:
        functions: The label-free part.
        splits: The fitted state by split index. Splits without transformers share one object.
    """

    functions: FittedFunctions
    splits: Mapping[int, FittedSplitFeatures]

    @property
    def is_row_wise(self) -> bool:
        """Whether a row's features are independent of the other new rows, as batching requires."""
        return not self.functions.functions

    def transform(self, frame: pd.DataFrame) -> dict[int, FeatureTable]:
        """Return the features of the parsed rows in `frame`, by split index.

        For the test rows, they equal the test tables of the training run. Splits that share their
        fitted state share one table.

        Raises:
            FoldstackError: User code fails, or its rows cannot be matched to its input.
        """
        frame = self.functions.transform(frame)
        expansions: dict[int, tuple[pd.Series, list[Column]]] = {}
        tables = {
            state: _build_table(state, frame, expansions)
            for state in dict.fromkeys(self.splits.values())
        }
        return {split_index: tables[state] for split_index, state in self.splits.items()}


def convert_booleans(values: pd.Series) -> pd.Series:
    """Return booleans as floats, which stay numeric when missing values are added."""
    return values.astype(float) if values.dtype == bool else values


def _build_table(
    state: FittedSplitFeatures,
    frame: pd.DataFrame,
    expansions: dict[int, tuple[pd.Series, list[Column]]],
) -> FeatureTable:
    """Build one split's table. `expansions` caches each expander's input and output by id."""
    for transformer in state.transformers:
        frame = transformer.transform(frame)
    missing_names = [name for name in state.expanders if name not in frame]
    if missing_names:
        # A function such as `pandas.get_dummies` returns columns that depend on the new rows.
        frame = frame.reindex(columns=[*frame.columns, *missing_names])
    columns: list[Column] = []
    for name, expander in state.expanders.items():
        values = frame[name]
        cached = expansions.get(id(expander))
        if cached is None or not cached[0].equals(values):
            cached = (values, expander.transform(convert_booleans(values)))
            expansions[id(expander)] = cached
        columns += cached[1]
    return FeatureTable(tuple(columns), len(frame))
