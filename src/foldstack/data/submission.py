"""The submission file: its columns, its text, and its validation against the sample."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.labels import find_class_columns
from foldstack.data.sample import SampleRows
from foldstack.data.target import MetricRequirements, Target, rank_classes
from foldstack.exceptions import FoldstackError, format_values

DEFAULT_DIGIT_COUNT = 12
MAX_DIGIT_COUNT = 17  # The digit count that round-trips any float64.
TOLERATED_OFFSET_DIGITS = 2


class SubmissionFormat:
    """Renders predictions as CSV. The metric determines the cells, and the sample the rows.

    Args:
        sample_rows: The ids and the other copied columns, in submission order.
        header: All column names, in order.
        target: The target type.
        requirements: The metric's requirements.
        digit_count: The significant digits of each number.

    Attributes:
        header: All column names, in order.
        id_name: The name of the id column in exported files.

    Raises:
        FoldstackError: The output columns in `header` do not match the metric and the target.
    """

    def __init__(
        self,
        sample_rows: SampleRows,
        header: Sequence[str],
        target: Target,
        requirements: MetricRequirements,
        digit_count: int = DEFAULT_DIGIT_COUNT,
    ) -> None:
        self.header = list(header)
        self.id_name = sample_rows.id_name
        self._sample_rows = sample_rows
        self._target = target
        self._digit_count = digit_count
        self._top_k = requirements.top_k
        self._has_labels = requirements.needs == "label" or requirements.top_k > 0
        self._output_columns = [name for name in header if name not in sample_rows.cells]
        self._component_columns = self._match_output_columns(requirements.metric_name)

    def describe(self) -> str:
        """Describe the output columns, such as "the probability of 'fraud'"."""
        components = self._target.components
        suffix = f" for each of {len(components)} targets" if len(components) > 1 else ""
        if self._top_k:
            return f"the {self._top_k} most probable labels, joined by spaces"
        if self._has_labels:
            return f"a label{suffix}"
        if not self._target.is_classification:
            return f"a number{suffix}"
        if len(self._component_columns[0]) > 1:
            return "a probability for each class"
        positive_classes = dict.fromkeys(component.classes[1] for component in components)
        return f"the probability of {format_values(positive_classes)}{suffix}"

    def render(self, test_predictions: Array) -> bytes:
        """Return the submission for predictions of shape (test_row_count, output_count)."""
        predictions = test_predictions[self._sample_rows.test_indices]
        return self._write_csv(self._sample_rows.cells, predictions)

    def render_new_rows(self, frame: pd.DataFrame, predictions: Array) -> bytes:
        """Return a file like the submission for the rows of the raw `frame`, in its order.

        Ids are copied from `frame`; if it has none, the rows are numbered.
        """
        return self._write_csv(self._sample_rows.build_cells(frame), predictions)

    def validate(self, content: bytes) -> None:
        """Check a rendered submission.

        Raises:
            FoldstackError: The header or the ids are not the sample's, or a cell is invalid.
        """
        table = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)
        if list(table.columns) != self.header:
            raise FoldstackError(f"The submission's header is not the sample's, {self.header}.")
        for name, expected_cells in self._sample_rows.cells.items():
            if table[name].tolist() != expected_cells.tolist():
                raise FoldstackError(
                    "The submission's ids are not the sample's, in the sample's order."
                )
        for component, names in zip(self._target.components, self._component_columns, strict=True):
            for name in names:
                is_valid = self._check_cells(table[name], component.classes)
                if not is_valid.all():
                    raise FoldstackError(
                        f"The submission's column {name!r} must contain {self.describe()}, "
                        f"but has {format_values(table[name][~is_valid])}."
                    )

    def _match_output_columns(self, metric_name: str) -> list[list[str]]:
        """Return, for each component of the target, its output columns in class order."""
        column_names = self._output_columns
        if len(self._target.components) > 1:
            names = [component.name for component in self._target.components]
            matched_columns = find_class_columns(names, column_names)
            if matched_columns and len(matched_columns) == len(column_names):
                return [[name] for name in matched_columns]
            expected = f"a column for each of the targets {format_values(names, 10)}"
        elif self._target.is_classification and not self._has_labels:
            if len(column_names) == 1 and self._target.kind == "binary":
                return [column_names]
            if class_columns := find_class_columns(self._target.classes, column_names):
                return [class_columns]
            expected = f"a column for each of {format_values(self._target.classes)}"
        elif len(column_names) == 1:
            return [column_names]
        else:
            expected = "one column"
        raise FoldstackError(
            f"{metric_name} needs {expected}, but the sample's output columns are "
            f"{format_values(column_names)}. Check the metric and the sample."
        )

    def _write_csv(self, copied_cells: Mapping[str, pd.Series], predictions: Array) -> bytes:
        cells = {name: values.tolist() for name, values in copied_cells.items()}
        # The sample may have a column for a class that is absent from the train table.
        cells |= {name: ["0"] * len(predictions) for name in self._output_columns}
        component_predictions = self._target.split_predictions(predictions.astype(float))
        for component, names, values in zip(
            self._target.components, self._component_columns, component_predictions, strict=True
        ):
            cells |= self._format_predictions(component, names, values)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self.header)
        writer.writerows(zip(*(cells[name] for name in self.header), strict=True))
        return text.getvalue().encode()

    def _format_predictions(
        self, component: Target, names: list[str], predictions: Array
    ) -> dict[str, list[str]]:
        if self._has_labels:
            codes = rank_classes(predictions, self._top_k or 1)
            labels = np.array(component.classes, object)[codes]
            return {names[0]: [" ".join(row_labels) for row_labels in labels]}
        # A single column contains the last class, which is the positive one.
        columns = component.normalize(predictions).T[-len(names) :]
        number_format = f".{self._digit_count}g"
        return {
            name: [format(value, number_format) for value in values.tolist()]
            for name, values in zip(names, columns, strict=True)
        }

    def _check_cells(self, cells: pd.Series, classes: Sequence[str]) -> pd.Series:
        if self._top_k:
            valid_tokens = {token for label in classes for token in label.split(" ")}
            return cells.map(lambda cell: valid_tokens.issuperset(cell.split(" ")))
        if self._has_labels:
            return cells.isin(classes)
        values = pd.to_numeric(cells, errors="coerce")
        return values.between(0, 1) if classes else np.isfinite(values)


def build_default_output_columns(target: Target, requirements: MetricRequirements) -> list[str]:
    """Return the output columns of a competition that has no sample submission."""
    has_probabilities = requirements.needs == "probability" and not requirements.top_k
    if has_probabilities and target.kind == "multiclass":
        return list(target.classes)
    return [component.name for component in target.components]


def compute_digit_count(y: Array) -> int:
    """Return the significant digits for a regression target; a large offset needs more."""
    offset_ratio = np.max(np.abs(y).max(axis=0) / y.std(axis=0))
    extra_digit_count = max(int(np.log10(offset_ratio)) - TOLERATED_OFFSET_DIGITS, 0)
    return min(DEFAULT_DIGIT_COUNT + extra_digit_count, MAX_DIGIT_COUNT)
