"""Convert the columns of an imported prediction table to validated arrays."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.labels import find_class_columns
from foldstack.data.schema import parse_column
from foldstack.data.target import Target
from foldstack.exceptions import FoldstackError, format_values

TRIAL_COLUMN_PATTERN = re.compile(r"(trial\d+):(.*)", re.DOTALL)
MIN_PROBABILITY = -1e-6
MAX_PROBABILITY_SUM_ERROR = 0.05
# Rows that sum to 1 within this tolerance are imported exactly as they were written.
RENORMALIZATION_TOLERANCE = 1e-5
MAX_LISTED_COLUMNS = 6


def format_trial_columns(column_names: list[str], trial_count: int) -> list[str]:
    """Return the exported header: the best trial's columns, then "trial2:..." and so on."""
    prefixes = ["", *(f"trial{number}:" for number in range(2, trial_count + 1))]
    return [prefix + name for prefix in prefixes for name in column_names]


@dataclass(frozen=True)
class PredictionParser:
    """Parses prediction columns for `target`, with the competition's `decimal` mark."""

    target: Target
    decimal: str | None

    def parse_trials(self, table: pd.DataFrame, file_name: str) -> dict[str, Array]:
        """Return each trial's predictions, of shape (row_count, output_count), by column prefix.

        Args:
            table: Only prediction columns, indexed by id.
            file_name: The source of `table`, for error messages.

        Raises:
            FoldstackError: The columns do not match the target, or a value is invalid.
        """
        columns_by_trial: dict[str, dict[str, pd.Series]] = {}
        for column_name in table.columns:
            match = TRIAL_COLUMN_PATTERN.fullmatch(column_name)
            trial_name, name = match.groups() if match else ("", column_name)
            columns_by_trial.setdefault(trial_name, {})[name] = table[column_name]
        if not columns_by_trial:
            raise FoldstackError(f"{file_name} has no prediction column.")
        return {
            trial_name: self._parse_trial(pd.DataFrame(columns), file_name)
            for trial_name, columns in columns_by_trial.items()
        }

    def _parse_trial(self, table: pd.DataFrame, file_name: str) -> Array:
        target = self.target
        names = self._order_columns(list(table.columns), file_name)
        columns = [parse_column(table[name], self.decimal, None) for name in names]
        numbers = [pd.to_numeric(column, errors="coerce").astype(float) for column in columns]
        predictions = target.from_user_shape(np.column_stack(numbers))
        is_invalid = ~np.isfinite(predictions).all(axis=1)
        if is_invalid.any():
            raise FoldstackError(
                f"{file_name} has missing or non-finite values at ids "
                f"{format_values(table.index[is_invalid])}."
            )
        if not target.is_classification:
            return predictions
        negative_class_names = (*target.prediction_columns[:1], *target.classes[:1])
        if len(names) == 1 and names[0] in negative_class_names:
            predictions = predictions[:, ::-1]
        return target.join_predictions(
            [
                _validate_probabilities(probabilities, table.index, file_name)
                for probabilities in target.split_predictions(predictions)
            ]
        )

    def _order_columns(self, names: list[str], file_name: str) -> list[str]:
        """Return `names` in the order of the target's classes or components."""
        kind = self.target.kind
        if len(names) == 1 and kind in ("binary", "regression"):
            return names
        if kind == "regression":
            raise FoldstackError(
                f"{file_name} needs one prediction column, but has "
                f"{format_values(names, MAX_LISTED_COLUMNS)}."
            )
        labels = self.target.classes or [component.name for component in self.target.components]
        if len(names) == len(labels) and (ordered_names := find_class_columns(labels, names)):
            return ordered_names
        noun, plural = ("class", "classes") if self.target.classes else ("target", "targets")
        suffixes = tuple(label.casefold() for label in labels)
        unknown_names = [name for name in names if not name.casefold().endswith(suffixes)]
        description = f"unknown {plural}" if unknown_names else "the columns"
        raise FoldstackError(
            f"{file_name} has {description} "
            f"{format_values(unknown_names or names, MAX_LISTED_COLUMNS)}. It needs one column "
            f"for each {noun}: {format_values(labels, MAX_LISTED_COLUMNS)}."
        )


def _validate_probabilities(probabilities: Array, ids: pd.Index, file_name: str) -> Array:
    """Return `probabilities` with rounding errors corrected."""
    is_negative = (probabilities < MIN_PROBABILITY).any(axis=1)
    is_invalid = is_negative | (abs(probabilities.sum(axis=1) - 1) > MAX_PROBABILITY_SUM_ERROR)
    if is_invalid.any():
        raise FoldstackError(
            f"{file_name} needs probabilities, between 0 and 1 and summing to 1; "
            f"see ids {format_values(ids[is_invalid])}."
        )
    clipped = np.clip(probabilities, 0, 1)
    row_sums = clipped.sum(axis=1, keepdims=True)
    return np.where(abs(row_sums - 1) > RENORMALIZATION_TOLERANCE, clipped / row_sums, clipped)
