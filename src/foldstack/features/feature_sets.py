"""Feature sets, and their label-free part: the user's feature functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.features.label_codes import find_label_codes
from foldstack.features.transformers import apply_function

EXTRA_MARKER_COLUMN = "is_extra"

FeatureFunction = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class FeatureSet:
    """The user code that turns the parsed columns into a model's features.

    Attributes:
        name: Identifies the feature set in messages and records.
        functions: Label-free functions, applied in order to all rows at once.
        transformers: Unfitted transformers, applied next and fitted in each split.
        uses_extra_rows: Whether the transformers are fitted on the extra rows too.
    """

    name: str
    functions: tuple[FeatureFunction, ...] = ()
    transformers: tuple[Any, ...] = ()
    uses_extra_rows: bool = True


@dataclass(frozen=True)
class FeatureFrame:
    """The train, extra and test rows under one RangeIndex.

    Attributes:
        rows: All rows.
        labelled_row_count: The number of train and extra rows.
    """

    rows: pd.DataFrame
    labelled_row_count: int

    @property
    def labelled(self) -> pd.DataFrame:
        """The train rows, then the extra rows."""
        return self.rows.iloc[: self.labelled_row_count]

    @property
    def test(self) -> pd.DataFrame:
        """The test rows, whose index continues that of `labelled`."""
        return self.rows.iloc[self.labelled_row_count :]


class FeatureFrames:
    """The parsed tables, and a cache of the feature functions' outputs on them.

    Args:
        train: The train rows, without the target.
        extra: The extra rows with the same columns, or None. With them, every row gets the column
            `is_extra`, unless the tables have one.
        test: The test rows; it may be empty.
        id_column: The name of the id column, or None.
    """

    def __init__(
        self,
        train: pd.DataFrame,
        extra: pd.DataFrame | None,
        test: pd.DataFrame,
        id_column: str | None,
    ) -> None:
        self.train_row_count = len(train)
        self.id_column = id_column
        tables = [table for table in (train, extra, test) if table is not None and len(table)]
        rows = pd.concat(tables, ignore_index=True)
        labelled_row_count = len(rows) - len(test)
        self.adds_extra_marker = extra is not None and EXTRA_MARKER_COLUMN not in rows
        if self.adds_extra_marker:
            is_extra = np.zeros(len(rows))
            is_extra[len(train) : labelled_row_count] = 1
            rows[EXTRA_MARKER_COLUMN] = is_extra
        self.input_frame = FeatureFrame(rows, labelled_row_count)
        # A list, because a callable object need not be hashable.
        self._outputs: list[tuple[tuple[FeatureFunction, ...], FeatureFrame]] = []

    def compute(self, functions: Sequence[FeatureFunction]) -> FeatureFrame:
        """Apply `functions` in order to all rows. Each prefix of them is computed only once.

        Raises:
            FoldstackError: A function fails, or its rows cannot be matched to its input.
        """
        functions = tuple(functions)
        if not functions:
            return self.input_frame
        for cached_functions, frame in self._outputs:
            if cached_functions == functions:
                return frame
        rows = apply_function(functions[-1], self.compute(functions[:-1]).rows)
        frame = FeatureFrame(rows, self.input_frame.labelled_row_count)
        self._outputs.append((functions, frame))
        return frame


class FittedFunctions:
    """Feature functions, with the labelled rows that are prepended to any new rows.

    A label-encoded output column keeps the codes of the training run, whichever rows are new.

    Args:
        frames: The tables of the training run. No rows are kept if there are no `functions`.
        functions: The feature functions, in order.
    """

    def __init__(self, frames: FeatureFrames, functions: Sequence[FeatureFunction]) -> None:
        self.functions = tuple(functions)
        self._adds_extra_marker = frames.adds_extra_marker
        self._columns = frames.input_frame.rows.columns
        self._labelled_row_count = frames.input_frame.labelled_row_count
        self._labelled = frames.input_frame.labelled.copy() if functions else None
        self._encodings = [
            find_label_codes(
                function,
                frames.compute(self.functions[:index]).rows,
                frames.compute(self.functions[: index + 1]).rows,
            )
            for index, function in enumerate(self.functions)
        ]
        # One test row for each code that no labelled row has.
        first_indices = {
            int(index)
            for encodings in self._encodings
            for encoding in encodings
            for index in np.unique(encoding.codes, return_index=True)[1]
        }
        self._reference_rows = frames.input_frame.rows.iloc[
            sorted(index for index in first_indices if index >= self._labelled_row_count)
        ].copy()

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the features of the parsed rows in `frame`, computed as if they were test rows.

        Raises:
            FoldstackError: A function fails, or its rows cannot be matched to its input.
        """
        if self._adds_extra_marker:
            frame = frame.assign(**{EXTRA_MARKER_COLUMN: 0.0})
        start = self._labelled_row_count
        frame = frame.reindex(columns=self._columns)
        frame = frame.set_axis(pd.RangeIndex(start, start + len(frame)))
        if self._labelled is None:
            return frame
        rows = pd.concat([self._labelled, frame], ignore_index=True)
        row_count = len(rows)
        extended_rows, reference_indices = self._add_reference_rows(rows)
        known_indices = np.append(np.arange(start), reference_indices)
        training_indices = np.append(np.arange(start), self._reference_rows.index.to_numpy())
        for function, encodings in zip(self.functions, self._encodings, strict=True):
            rows = apply_function(function, rows)
            # Appended rows would change counts and means, so only the codes are computed with them.
            is_extended = len(extended_rows) > row_count
            extended_rows = apply_function(function, extended_rows) if is_extended else rows
            for encoding in encodings:
                if encoding.name in extended_rows:
                    values = encoding.restore_values(
                        extended_rows[encoding.name], known_indices, training_indices
                    )
                    extended_rows[encoding.name] = values
                    rows[encoding.name] = values.iloc[:row_count]
        return rows.iloc[start:]

    def _add_reference_rows(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        """Append the reference rows that `rows` lacks, and return every reference row's index."""
        if self._reference_rows.empty:
            return rows, np.empty(0, int)
        start, row_count = self._labelled_row_count, len(rows)
        combined = pd.concat([rows, self._reference_rows], ignore_index=True)
        hashes = pd.util.hash_pandas_object(combined.iloc[start:], index=False).to_numpy()
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        indices = start + first_indices[inverse[row_count - start :]]
        is_absent = indices >= row_count
        indices[is_absent] = row_count + np.arange(is_absent.sum())
        return pd.concat([rows, self._reference_rows[is_absent]], ignore_index=True), indices
