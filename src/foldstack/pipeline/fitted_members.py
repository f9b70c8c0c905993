"""The fitted base models of an ensemble, and their predictions for new rows."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.exceptions import wrap_user_errors
from foldstack.execution.executor import count_cpu_cores
from foldstack.execution.fitted_pipeline import FittedPipeline
from foldstack.features.fitted_feature_set import FittedFeatureSet
from foldstack.features.table import FeatureTable
from foldstack.storage.aggregation import average_predictions

# A multiple of every estimator's own batch size, so that batching does not change the rounding.
BATCH_ROW_COUNT = 2**15
# Below this row count, the thread startup overhead exceeds the speedup.
MIN_THREADED_ROW_COUNT = 500

# An index in the stack, or a name that the user's `adjust` reads.
MemberRole = int | str


@dataclass(frozen=True)
class FittedMember:
    """One trial's fitted pipelines, whose predictions are averaged.

    Attributes:
        feature_set_index: An index into `FittedMembers.feature_sets`.
        extra_usage: The model's `extra` value, on which its encoders depend.
        pipelines: By split index.
    """

    feature_set_index: int
    extra_usage: str
    pipelines: Mapping[int, FittedPipeline]


@dataclass(frozen=True)
class FittedMembers:
    """The members of an ensemble, with the feature sets that they share."""

    feature_sets: Sequence[FittedFeatureSet]
    members: Mapping[MemberRole, FittedMember]

    @property
    def is_row_wise(self) -> bool:
        """Whether a row's predictions are independent of the other new rows."""
        return all(feature_set.is_row_wise for feature_set in self.feature_sets)

    def predict(self, frame: pd.DataFrame) -> dict[MemberRole, Array]:
        """Return each member's predictions for the parsed rows in `frame`."""
        tables = [feature_set.transform(frame) for feature_set in self.feature_sets]
        split_indices = sorted({index for split_tables in tables for index in split_tables})
        starts = range(0, len(frame), BATCH_ROW_COUNT)
        jobs = [(split_index, start) for split_index in split_indices for start in starts]

        def predict_batch(job: tuple[int, int]) -> dict[MemberRole, Array]:
            split_index, start = job
            row_indices = np.arange(start, min(start + BATCH_ROW_COUNT, len(frame)))
            batch_tables = {
                set_index: _select_batch(split_tables[split_index], row_indices)
                for set_index, split_tables in enumerate(tables)
                if split_index in split_tables
            }
            return self._predict_split(split_index, batch_tables)

        if len(frame) < MIN_THREADED_ROW_COUNT:
            results = dict(zip(jobs, map(predict_batch, jobs), strict=True))
        else:
            with ThreadPoolExecutor(count_cpu_cores()) as threads:
                results = dict(zip(jobs, threads.map(predict_batch, jobs), strict=True))
        predictions = {}
        for role, member in self.members.items():
            split_predictions = [
                np.concatenate([results[split_index, start][role] for start in starts])
                for split_index in member.pipelines
            ]
            dtype = split_predictions[0].dtype
            predictions[role] = average_predictions(split_predictions).astype(dtype)
        return predictions

    def _predict_split(
        self, split_index: int, tables: Mapping[int, FeatureTable]
    ) -> dict[MemberRole, Array]:
        """Predict with every member's pipeline for one split. Equal encoders run only once."""
        matrices: dict[tuple[int, str, str], Any] = {}
        predictions = {}
        for role, member in self.members.items():
            pipeline = member.pipelines.get(split_index)
            if pipeline is None:
                continue
            matrix_key = member.feature_set_index, member.extra_usage, pipeline.encoder.encoding
            if matrix_key not in matrices:
                matrices[matrix_key] = pipeline.encoder.transform(tables[member.feature_set_index])
            with wrap_user_errors("A model's prediction"), np.errstate(all="ignore"):
                predictions[role] = pipeline.predict_encoded(matrices[matrix_key])
        return predictions


def _select_batch(table: FeatureTable, row_indices: Array) -> FeatureTable:
    return table if len(row_indices) == table.row_count else table.select_rows(row_indices)
