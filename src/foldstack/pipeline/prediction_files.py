"""Read imported prediction files, and check them against the competition's rows and folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.ids import IdFormat, align_ids
from foldstack.data.readers import read_table
from foldstack.data.target import Target
from foldstack.data.text import convert_to_text, match_name
from foldstack.exceptions import FoldstackError, format_values
from foldstack.pipeline.prediction_columns import MAX_LISTED_COLUMNS, PredictionParser

FOLD_COLUMN_NAMES = ("fold", "kfold")
# A correlation with the labels whose z-score is below this value indicates the negative class.
INVERTED_CLASS_Z_SCORE = -4


class TrainRows(NamedTuple):
    """The train rows that OOF predictions must cover.

    Attributes:
        file_ids: The id of every row of the train file, including the excluded rows.
        file_indices: Each train row's index in `file_ids`.
        fold_indices: Each train row's fold, or -1 if it is never validated.
        y: Each train row's encoded labels.
    """

    file_ids: pd.Index
    file_indices: Array
    fold_indices: Array
    y: Array


class OOFFile(NamedTuple):
    """Each trial's predictions for the train rows (NaN where not validated), by trial name."""

    trials: dict[str, Array]
    has_fold_column: bool


@dataclass(frozen=True)
class PredictionFileReader:
    """Reads tables with ids, or .npy arrays in file order. It never unpickles.

    Attributes:
        target: The target type.
        id_names: The accepted names of the id column, the preferred one first.
        key_columns: The columns of a composite id, accepted instead of an id column.
        decimal: The competition's decimal mark.
    """

    target: Target
    id_names: Sequence[str]
    key_columns: Sequence[str]
    decimal: str | None

    def read_test(self, path: Path, test_ids: pd.Index) -> dict[str, Array]:
        """Return each trial's predictions for `test_ids`, by trial name.

        Raises:
            FoldstackError: The file does not contain valid predictions for exactly these ids.
        """
        if _is_array_file(path):
            table = self._read_array(path, [test_ids])
        else:
            table, _ = self._read_table(path, test_ids, ignored_ids=test_ids[:0])
        return PredictionParser(self.target, self.decimal).parse_trials(table, path.name)

    def read_oof(self, path: Path, rows: TrainRows) -> OOFFile:
        """Return the OOF predictions in `path`. Rows that are never validated are ignored.

        Raises:
            FoldstackError: The file does not contain valid predictions for the validated rows, uses
                other folds, contains the labels, or contains the other class's probability.
        """
        is_validated = rows.fold_indices >= 0
        train_ids = rows.file_ids[rows.file_indices]
        validated_ids = train_ids[is_validated]
        if _is_array_file(path):
            table = self._read_array(path, [train_ids, rows.file_ids])
            if len(table) > len(train_ids):
                table = table.iloc[rows.file_indices]
            table, folds = table[is_validated], None
        else:
            ignored_ids = rows.file_ids[~rows.file_ids.isin(validated_ids)]
            table, folds = self._read_table(path, validated_ids, ignored_ids)
        if folds is not None:
            _check_folds(folds, rows.fold_indices[is_validated], path.name)

        target = self.target
        y = rows.y[is_validated]
        leading_columns = list(table.columns[: target.output_count])
        # An exported model can be perfect, so only other files are checked for that.
        is_exported = folds is not None and leading_columns == target.prediction_columns
        parsed_trials = PredictionParser(target, self.decimal).parse_trials(table, path.name)
        trials = {}
        for trial_name, predictions in parsed_trials.items():
            if not is_exported and np.array_equal(predictions, target.encode_as_predictions(y)):
                raise FoldstackError(
                    f"{path.name} contains the labels themselves, not predictions."
                )
            if table.shape[1] < target.output_count:
                _check_positive_class(predictions[:, 1], y, target, path.name)
            trials[trial_name] = np.full((len(train_ids), target.output_count), np.nan)
            trials[trial_name][is_validated] = predictions
        return OOFFile(trials, has_fold_column=folds is not None)

    def _read_table(
        self, path: Path, ids: pd.Index, ignored_ids: pd.Index
    ) -> tuple[pd.DataFrame, pd.Series | None]:
        """Return the prediction columns and the fold column, if any, in the order of `ids`."""
        table = read_table(path)
        id_columns = _match_names(self.id_names, table)[:1] or _match_names(self.key_columns, table)
        if not id_columns:
            raise FoldstackError(
                f"{path.name} has no id column {self.id_names[0]!r}; "
                f"its columns are {format_values(table.columns, MAX_LISTED_COLUMNS)}."
            )
        file_ids = IdFormat.from_columns(id_columns).extract_unique_ids(table, path.name)
        is_used = ~file_ids.isin(ignored_ids)
        row_indices = align_ids(file_ids[is_used], ids, path.name, "this competition")
        table = table[is_used].iloc[np.argsort(row_indices)].drop(columns=id_columns).set_axis(ids)
        fold_names = _match_names(FOLD_COLUMN_NAMES, table)
        folds = convert_to_text(table.pop(fold_names[0])) if fold_names else None
        # The labels are often saved with the predictions.
        target_names = [component.name for component in self.target.components]
        if table.shape[1] > len(target_names):
            table = table.drop(columns=_match_names(target_names, table))
        return table, folds

    def _read_array(self, path: Path, id_options: Sequence[pd.Index]) -> pd.DataFrame:
        """Return a .npy file as a table, indexed by the one of `id_options` with its length."""
        try:  # Unlike `np.load`, this reads only the .npy format.
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError:
            array = None
        if array is None or array.dtype.kind not in "biuf":
            raise FoldstackError(
                f"{path.name} is not a numeric array. Save floats with `numpy.save`."
            )
        target = self.target
        ids = next((ids for ids in id_options if ids.shape == array.shape[:1]), id_options[0])
        valid_shapes: list[tuple[int, ...]] = [(len(ids), target.output_count)]
        if target.score_count == 1:
            valid_shapes += [(len(ids),), (len(ids), 1)]
        if array.shape not in valid_shapes:
            raise FoldstackError(
                f"{path.name} has shape {array.shape}; expected {valid_shapes[0]}."
            )
        values = np.array(array, float).reshape(len(ids), -1)
        names = target.prediction_columns
        if values.shape[1] == 1:
            names = names[-1:]
        elif target.classes:  # scikit-learn's order, which `positive` does not change.
            names = [names[index] for index in np.argsort(target.decode_labels())]
        return pd.DataFrame(values, ids, names)


def _is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _match_names(names: Iterable[str], table: pd.DataFrame) -> list[str]:
    return [column for name in names if (column := match_name(name, table.columns))]


def _check_folds(imported_folds: pd.Series, fold_indices: Array, file_name: str) -> None:
    """Require the same partition of the rows. The folds may be numbered differently."""
    pairs = pd.DataFrame({"imported": imported_folds.to_numpy(), "expected": fold_indices})
    # Each fold is mapped to the one it overlaps most, so that the error names the moved rows.
    overlaps = pairs.value_counts().reset_index()
    mapping = overlaps.drop_duplicates("imported").drop_duplicates("expected")
    mapped_folds = pairs["imported"].map(mapping.set_index("imported")["expected"])
    is_mismatched = (mapped_folds != fold_indices).to_numpy()
    if is_mismatched.any():
        raise FoldstackError(
            f"{file_name} was made on other folds; see ids "
            f"{format_values(imported_folds.index[is_mismatched])}. "
            "Train it on the folds that `foldstack export` writes."
        )


def _check_positive_class(probabilities: Array, y: Array, target: Target, file_name: str) -> None:
    if np.ptp(probabilities) == 0:
        return
    z_score = np.corrcoef(probabilities, y)[0, 1] * np.sqrt(len(y))
    if z_score < INVERTED_CLASS_Z_SCORE:
        negative_class, positive_class = target.classes
        raise FoldstackError(
            f"{file_name} appears to contain the probability of {negative_class!r}. Supply that of "
            f"{positive_class!r}, or name the column {target.prediction_columns[0]!r} "
            "in both files."
        )
