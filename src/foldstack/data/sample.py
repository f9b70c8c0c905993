"""The rows of the submission: their ids, their order and the other copied cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.ids import KEY_SEPARATOR, IdFormat, align_ids
from foldstack.data.layout import Layout
from foldstack.data.text import convert_to_text, match_name, rename_like
from foldstack.exceptions import FoldstackError

DEFAULT_ID_NAME = "id"


@dataclass(frozen=True)
class SampleRows:
    """The submission's columns that do not contain predictions.

    Attributes:
        cells: Strings by column name, in submission order.
        id_names: The keys of `cells` that identify a row.
        id_format: Builds ids from the columns of a test table.
        test_ids: The test table's ids, in submission order.
        test_indices: The index in the test table of each submission row.
    """

    cells: dict[str, pd.Series]
    id_names: tuple[str, ...]
    id_format: IdFormat
    test_ids: pd.Index
    test_indices: Array

    @property
    def id_name(self) -> str:
        """One name for the id, even if it has several columns."""
        return KEY_SEPARATOR.join(self.id_names)

    def build_cells(self, frame: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the equivalent of `cells` for the rows of any raw test table."""
        frame = rename_like(frame, self.id_format.columns).reset_index(drop=True)
        if self.id_format.is_applicable(frame):
            ids = self.id_format.format_ids(frame)
            sample_indices = self.test_ids.get_indexer(ids)
        elif not self.id_format.columns and len(frame) == len(self.test_ids):
            return self.cells
        else:
            ids = self._generate_row_ids(len(frame))
            sample_indices = np.full(len(frame), -1)
        cells = {}
        for name, sample_cells in self.cells.items():
            frame_name = match_name(name, frame.columns)
            if self.id_names == (name,) and (frame_name is None or self.id_format.columns):
                values = pd.Series(ids)
            elif frame_name is not None:
                values = convert_to_text(frame[frame_name])
            else:
                constant = sample_cells.iloc[0] if sample_cells.nunique() == 1 else ""
                values = pd.Series(constant, frame.index)
            # Rows of the original test table keep the sample's exact strings.
            cells[name] = values.mask(sample_indices >= 0, sample_cells.to_numpy()[sample_indices])
        return cells

    def _generate_row_ids(self, row_count: int) -> pd.Index:
        is_one_based = self.cells[self.id_names[0]].iloc[0] == "1"
        return (pd.RangeIndex(row_count) + int(is_one_based)).astype("str")


def build_sample_rows(
    sample: pd.DataFrame | None,
    test: pd.DataFrame,
    layout: Layout,
    decimal: str | None,
    day_first: bool | None,
) -> SampleRows:
    """Align the raw `sample` with the raw `test` table. Without a sample, keep the test order.

    Raises:
        FoldstackError: An id is duplicated, or the two tables do not have the same rows.
    """
    id_format = layout.id_format
    test_ids = id_format.extract_unique_ids(test, "test")
    test_indices = np.arange(len(test))
    if sample is None:
        cells = {name: convert_to_text(test[name]) for name in id_format.columns}
        cells = cells or {DEFAULT_ID_NAME: pd.Series(test_ids)}
        return SampleRows(cells, tuple(cells), id_format, test_ids, test_indices)

    if id_format.columns:
        sample_format = IdFormat.from_columns(layout.sample_id_columns)
        sample_ids = sample_format.extract_unique_ids(sample, "sample")
        test_indices = align_ids(
            sample_ids, test_ids, "The sample submission", "the test table", decimal, day_first
        )
    elif len(sample) != len(test):
        raise FoldstackError(
            f"The sample has {len(sample)} rows and the test table {len(test)}, "
            "with no id column in common."
        )
    copied_names = [name for name in sample.columns if name not in layout.output_columns]
    cells = {name: convert_to_text(sample[name]) for name in copied_names}
    return SampleRows(
        cells, layout.sample_id_columns, id_format, test_ids[test_indices], test_indices
    )
