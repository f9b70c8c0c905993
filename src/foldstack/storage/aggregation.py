"""Assemble the artifacts of a trial's splits into OOF and test predictions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits
from foldstack.storage.artifacts import Artifact, ArtifactStore
from foldstack.storage.experiments import ArtifactReference


@dataclass(frozen=True)
class TrialPredictions:
    """The predictions of one trial, each of shape (row_count, output_count).

    Attributes:
        oof: For every train row; NaN in rows that no fold validates.
        test: From the fit on all rows if there is one, and otherwise the mean over the folds.
        blend_test: From the one fold that the method "blend" is fitted on.
    """

    oof: Array
    test: Array
    blend_test: Array


@dataclass(frozen=True)
class PredictionAggregator:
    """Combines artifacts according to the splits.

    Attributes:
        splits: The splits that the artifacts were trained on.
        mean_prediction: The mean target, of shape (output_count,) and the stored dtype.
    """

    splits: CVSplits
    mean_prediction: Array

    def aggregate(self, artifacts: Mapping[int, Artifact]) -> TrialPredictions:
        """Combine `artifacts`, keyed by split index. Repeats of a row are averaged."""
        row_count = len(self.splits.fold_indices)
        totals = np.zeros((row_count, len(self.mean_prediction)))
        counts = np.zeros((row_count, 1))
        test_predictions = {}
        for split_index, artifact in sorted(artifacts.items()):
            assert artifact.validation_indices is not None
            validation_count = len(artifact.validation_indices)
            totals[artifact.validation_indices] += artifact.values[:validation_count]
            counts[artifact.validation_indices] += 1
            test_predictions[split_index] = artifact.values[validation_count:]
        oof = totals / np.where(counts, counts, np.nan)

        def average_test_splits(is_blend: bool) -> Array:
            indices = select_test_splits(self.splits, artifacts.keys(), is_blend)
            return average_predictions([test_predictions[index] for index in indices])

        dtype = self.mean_prediction.dtype
        return TrialPredictions(
            oof=oof.astype(dtype),
            test=average_test_splits(is_blend=False).astype(dtype),
            blend_test=average_test_splits(is_blend=True).astype(dtype),
        )

    def fill_missing_rows(
        self, partial: TrialPredictions, fallback: TrialPredictions | None
    ) -> TrialPredictions:
        """Take the OOF rows of unfinished folds from `fallback`, or else use the mean target."""
        is_missing = np.isnan(partial.oof[:, :1]) & (self.splits.fold_indices[:, None] >= 0)
        fill_values = self.mean_prediction if fallback is None else fallback.oof
        return replace(partial, oof=np.where(is_missing, fill_values, partial.oof))

    def load(self, store: ArtifactStore, reference: ArtifactReference) -> TrialPredictions | None:
        """Return the stored predictions, or None if any of their files is missing or corrupt."""
        artifacts = {}
        for split_index in reference.get_split_indices():
            artifact = store.load(reference.file, split_index)
            if artifact is None:
                return None
            artifacts[split_index] = artifact
        predictions = self.aggregate(artifacts)
        if not reference.is_partial:
            return predictions
        if reference.fallback is None:
            return self.fill_missing_rows(predictions, None)
        fallback = self.load(store, reference.fallback)
        return None if fallback is None else self.fill_missing_rows(predictions, fallback)


def select_test_splits(
    splits: CVSplits, trained_indices: Collection[int], is_blend: bool
) -> list[int]:
    """Return which of the trained splits' models predict the test rows."""
    if splits.refit_index in trained_indices and not is_blend:
        return [splits.refit_index]
    if is_blend or splits.is_time_ordered:
        last_fold = splits.fold_indices.max()
        earlier_indices = [index for index in trained_indices if index <= last_fold]
        return [max(earlier_indices, default=min(trained_indices))]
    return sorted(trained_indices)


def average_predictions(predictions: Sequence[Array]) -> Array:
    """Return the mean of equally shaped arrays, accumulated in float64."""
    total = np.zeros(predictions[0].shape)
    for values in predictions:
        total += values
    return total / len(predictions)
