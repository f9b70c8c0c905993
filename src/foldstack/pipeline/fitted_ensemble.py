"""A fitted ensemble that predicts new rows, with no training files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.archives import ARCHIVE_SUFFIXES, DECOMPRESSORS
from foldstack.data.layout import ROW_LABEL_COLUMN
from foldstack.data.readers import normalize_table, read_table
from foldstack.data.schema import Schema
from foldstack.data.submission import SubmissionFormat
from foldstack.data.target import Target
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.exceptions import FoldstackError
from foldstack.features.feature_sets import FittedFunctions
from foldstack.pipeline.fitted_members import BATCH_ROW_COUNT, FittedMembers
from foldstack.pipeline.model_file import read_model_file, write_model_file
from foldstack.pipeline.source_bundle import SourceBundle

# The batch size for parsing and expanding rows, if they are independent.
FRAME_BATCH_ROW_COUNT = 4 * BATCH_ROW_COUNT
BOOLEAN_LABELS = {"false": False, "true": True}

type TableSource = pd.DataFrame | str | os.PathLike[str]


class FittedEnsemble:
    """The schema, features, base models, meta-learner, threshold and post-processing of a run.

    Get one from `foldstack.load` or `Competition.save`.

    Attributes:
        source_bundle: The user's source files, which are saved with it.
    """

    def __init__(
        self,
        schema: Schema,
        members: FittedMembers,
        stack: FittedStack,
        postprocess_features: FittedFunctions | None,
        submission_format: SubmissionFormat | None,
    ):
        self._schema = schema
        self._members = members
        self._stack = stack
        self._postprocess_features = postprocess_features
        self._submission_format = submission_format
        self.source_bundle = SourceBundle()

    @property
    def target(self) -> Target:
        """The target that it predicts."""
        return self._stack.target

    @property
    def classes_(self) -> Array:
        """The labels in the column order of `predict_proba`; empty unless there is one target."""
        return _decode_labels(self.target)

    def predict(self, frame: TableSource) -> Array:
        """Predict labels or numbers.

        Args:
            frame: Rows like the test table's, as raw strings or typed values, or the path of a
                table, which is read as in training. Column order and additional columns do not
                matter, and unseen categories count as missing.

        Returns:
            Shape (row_count,), or (row_count, target_count) for several targets.

        Raises:
            FoldstackError: The file is unreadable, a column is missing, or the user's code failed.
        """
        target = self.target
        predictions = self.compute_predictions(frame)
        if not target.is_classification:
            return target.to_user_shape(predictions)
        components = zip(target.components, target.split_predictions(predictions), strict=True)
        labels = [
            _decode_labels(component)[probabilities.argmax(axis=1)]
            for component, probabilities in components
        ]
        return labels[0] if len(labels) == 1 else np.column_stack(labels)

    def predict_proba(self, frame: TableSource) -> Array:
        """Predict probabilities. They are not thresholded, unless `adjust` post-processes them.

        Returns:
            Shape (row_count, class_count), in the order of `classes_`. For several targets,
            shape (row_count, target_count), with each positive class's probability.

        Raises:
            FoldstackError: The target is numeric, or as for `predict`.
        """
        if not self.target.is_classification:
            raise FoldstackError("predict_proba needs a classification target. Use predict.")
        # `adjust` expects the thresholded probabilities that it received in training.
        predictions = self.compute_predictions(frame, self._stack.has_postprocessor)
        return self.target.normalize(predictions.astype(float))

    def compute_predictions(self, frame: TableSource, applies_threshold: bool = True) -> Array:
        """Return the final predictions, of shape (row_count, output_count)."""
        rows = read_rows(frame)
        is_row_wise = self._members.is_row_wise and not self._stack.has_postprocessor
        batch_size = FRAME_BATCH_ROW_COUNT if is_row_wise else len(rows)
        with _limit_blas_threads(), self.source_bundle.enter_directory():
            batches = [
                self._predict_batch(rows.iloc[start : start + batch_size], applies_threshold)
                for start in range(0, len(rows), batch_size)
            ]
        return np.concatenate(batches)

    def render_submission(self, frame: TableSource) -> bytes:
        """Return a CSV file in the submission's format, with a line for each row of `frame`."""
        assert self._submission_format is not None
        frame = read_rows(frame)
        return self._submission_format.render_new_rows(frame, self.compute_predictions(frame))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file.

        Raises:
            FoldstackError: `path` contains something other than a model, or cannot be written.
        """
        state = {name: value for name, value in vars(self).items() if name != "source_bundle"}
        write_model_file(Path(path), state, self.source_bundle)

    def _predict_batch(self, raw_frame: pd.DataFrame, applies_threshold: bool) -> Array:
        stack = self._stack
        frame = self._schema.transform(raw_frame)
        member_predictions = self._members.predict(frame)
        member_indices = range(len(stack.spec.members))
        predictions = stack.combine(
            [member_predictions.get(member_index) for member_index in member_indices]
        )
        if applies_threshold:
            predictions = stack.apply_decision(predictions)
        if self._postprocess_features is None:
            return predictions
        named_predictions = {
            role: values for role, values in member_predictions.items() if isinstance(role, str)
        }
        features = self._postprocess_features.transform(frame)
        return stack.postprocess(predictions, named_predictions, features)


def load(path: str | os.PathLike[str]) -> FittedEnsemble:
    """Load a model that `foldstack save` wrote. Like any pickle, it runs code: load only your own.

    Raises:
        FoldstackError: The file is missing or corrupt, or was saved with other library versions.
    """
    state, source_bundle = read_model_file(Path(path))
    ensemble = FittedEnsemble.__new__(FittedEnsemble)
    vars(ensemble).update(state, source_bundle=source_bundle)
    return ensemble


def find_table_path(path: Path) -> Path:
    """Return `path`, or if it does not exist, its compressed form, such as test.csv.gz.

    Raises:
        FoldstackError: Neither exists.
    """
    for suffix in ("", *DECOMPRESSORS, *ARCHIVE_SUFFIXES):
        if (candidate := Path(f"{path}{suffix}")).exists():
            return candidate
    raise FoldstackError(f"There is no table at {path}.")


def read_rows(frame: TableSource) -> pd.DataFrame:
    """Return the raw rows of a DataFrame or a table file, as training reads the test table.

    Raises:
        FoldstackError: The table is missing, unreadable or empty.
    """
    if isinstance(frame, pd.DataFrame):
        return normalize_table(frame, "The table")
    if not isinstance(frame, str | os.PathLike):
        raise TypeError(f"`frame` must be a DataFrame or a path, not {type(frame).__name__}.")
    return read_table(find_table_path(Path(frame)), ROW_LABEL_COLUMN)


def _decode_labels(target: Target) -> Array:
    """Return the classes as booleans, numbers or strings, as pandas would read them."""
    lowercase_labels = [label.lower() for label in target.classes]
    if sorted(lowercase_labels) == list(BOOLEAN_LABELS):
        return np.array([BOOLEAN_LABELS[label] for label in lowercase_labels])
    return target.decode_labels()


@cache
def _get_thread_controller() -> Any:
    """Return a cached controller, because creating one is slower than predicting one row."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, to match the rounding in training. Folds run in parallel."""
    with warnings.catch_warnings(action="ignore"), _get_thread_controller().limit(limits=1):
        yield
