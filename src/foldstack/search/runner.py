"""The tasks of one trial: early stopping, screening, pruning and the remaining folds."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.execution.scheduler import TrialCoroutine
from foldstack.execution.task import FitResult, FitTask
from foldstack.models.context import DatasetStatistics
from foldstack.models.early_stopping import MAX_ROUNDS, find_best_round
from foldstack.models.estimator import select_weights
from foldstack.models.model import Model
from foldstack.search.statistics import get_prediction_splits
from foldstack.search.trial import Trial
from foldstack.storage.aggregation import PredictionAggregator, TrialPredictions
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.experiments import ArtifactReference
from foldstack.storage.keys import compute_stopping_key, compute_trial_key

# A fold also predicts the test rows, so its rounds cost more than those of early stopping.
PREDICTION_COST_FACTOR = 1.25
# If the loss does not converge, early stopping may take this multiple of its budget fraction.
MAX_STOPPING_OVERRUN = 3
MIN_ROUND_LIMIT = 200
# Smaller steps overfit later, so the learning rate scales sublinearly with 1 / round count.
LEARNING_RATE_EXPONENT = 0.9


@dataclass(frozen=True)
class TrainingLoss:
    """The loss that trials are compared on.

    Attributes:
        target: The dataset's target.
        y: The labels, on the training scale.
        sample_weight: The training weights, or None.
        scored_indices: The train rows on which the OOF loss is computed.
    """

    target: Target
    y: Array
    sample_weight: Array | None
    scored_indices: Array

    def compute(self, predictions: Array, row_indices: Array) -> float:
        """Return the loss of `predictions`, whose leading rows are those at `row_indices`."""
        y_pred = self.target.transform(predictions[: len(row_indices)])
        sample_weight = select_weights(self.sample_weight, row_indices)
        return self.target.compute_loss(y_pred, self.y[row_indices], sample_weight)

    def compute_oof(self, oof_predictions: Array) -> float:
        """Return the loss of predictions for every train row."""
        return self.compute(oof_predictions[self.scored_indices], self.scored_indices)


@dataclass(frozen=True)
class TrialRunner:
    """Builds the coroutines that train one model's trials.

    Attributes:
        model: The resolved model.
        statistics: The statistics of the model's features.
        fit_key: The model's fit key.
        loss: The training loss.
        aggregator: Assembles the folds' predictions, and contains the splits.
        returns_pipelines: Whether the predicting tasks return their fitted pipelines.
    """

    model: Model
    statistics: DatasetStatistics
    fit_key: str
    loss: TrainingLoss
    aggregator: PredictionAggregator
    returns_pipelines: bool = False

    @property
    def stopping_fit_fraction(self) -> float:
        """The fraction of a trial's fits that are for early stopping."""
        return len(self.aggregator.splits.stopping_indices) / self.statistics.fit_count

    def train(self, trial: Trial, can_prune: bool, stored_rounds: Any = None) -> TrialCoroutine:
        """Train `trial` until it is complete or pruned.

        Args:
            trial: Updated in place.
            can_prune: False for an initial trial.
            stored_rounds: The round count that an earlier timed run chose for this trial.
        """
        splits = self.aggregator.splits
        if self.model.early_stopping is not None and not trial.is_screened:
            yield from self.find_round_count(trial, stored_rounds)
        key = compute_trial_key(self.model.name, self.fit_key, trial.params)
        trial.artifact_keys.append(key)
        pending_indices = get_prediction_splits(splits, self.model.refit)
        results: dict[int, FitResult] = {}
        # Screening delays the other folds, so it is worthwhile only if the search can use it.
        if self.model.early_stopping is None and self.model.space is not None:
            screening_indices = pending_indices[: splits.screening_fold_count]
            pending_indices = pending_indices[splits.screening_fold_count :]
            results = yield from self._run_splits(trial, key, screening_indices)
            losses = [
                self.loss.compute(result.values, splits.splits[index].validation_indices)
                for index, result in results.items()
            ]
            trial.screening_loss = float(np.mean(losses))
            trial.remaining_seconds = trial.seconds / len(results) * len(pending_indices)
        trial.optuna_trial.report(trial.screening_loss or 0, 0)
        if can_prune and pending_indices and trial.optuna_trial.should_prune():
            trial.status = "pruned"
            return
        # The refit runs first, because a partial trial cannot predict the test rows without it.
        # In time order, the latest periods follow it, since they resemble the test rows most.
        pending_indices.sort(reverse=splits.is_time_ordered)
        pending_indices.sort(key=lambda index: index != splits.refit_index)
        results |= yield from self._run_splits(trial, key, pending_indices)
        trial.reference = self._build_reference(trial, key, sorted(results))
        self._set_predictions(trial, self.aggregator.aggregate(results))
        trial.status = "complete"

    def collect_finished_folds(
        self, trial: Trial, store: ArtifactStore, fallback: Trial | None
    ) -> None:
        """Set the predictions of an unfinished `trial` from its stored folds, if it has any.

        The OOF rows of its other folds come from `fallback`, a complete trial of any model.
        """
        if not trial.artifact_keys or not trial.artifact_keys[-1].startswith("oof/"):
            return
        key = trial.artifact_keys[-1]
        splits = self.aggregator.splits
        split_indices = get_prediction_splits(splits, self.model.refit)
        stored_artifacts = {index: store.load(key, index) for index in split_indices}
        artifacts = {index: artifact for index, artifact in stored_artifacts.items() if artifact}
        lacks_refit = splits.refit_index in stored_artifacts.keys() - artifacts.keys()
        if lacks_refit or not artifacts.keys() - {splits.refit_index}:
            return
        trial.reference = self._build_reference(trial, key, list(artifacts))
        trial.reference.is_partial = True
        trial.reference.fallback = None if fallback is None else fallback.reference
        partial_predictions = self.aggregator.aggregate(artifacts)
        fallback_predictions = None if fallback is None else fallback.predictions
        predictions = self.aggregator.fill_missing_rows(partial_predictions, fallback_predictions)
        self._set_predictions(trial, predictions)
        trial.seconds += sum(artifact.seconds for artifact in artifacts.values())

    def _set_predictions(self, trial: Trial, predictions: TrialPredictions) -> None:
        trial.predictions = predictions
        trial.loss = self.loss.compute_oof(predictions.oof)

    def _build_reference(
        self, trial: Trial, key: str, split_indices: list[int]
    ) -> ArtifactReference:
        return ArtifactReference(
            file=key,
            splits=self.aggregator.splits.fold_count,
            params=trial.params,
            model=self.model.name,
            split_indices=split_indices,
        )

    def _run_splits(
        self, trial: Trial, key: str, split_indices: list[int]
    ) -> Generator[list[FitTask], list[FitResult], dict[int, FitResult]]:
        name = self.model.name
        results = yield [
            FitTask(name, trial.params, index, key, returns_pipeline=self.returns_pipelines)
            for index in split_indices
        ]
        trial.seconds += sum(result.seconds for result in results)
        return dict(zip(split_indices, results, strict=True))

    def find_round_count(self, trial: Trial, stored_rounds: Any = None) -> TrialCoroutine:
        """Run early stopping, and add the round count to `trial.params`."""
        early_stopping = self.model.early_stopping
        assert early_stopping is not None
        splits = self.aggregator.splits
        max_rounds = self._compute_round_limit()
        key = compute_stopping_key(self.model.name, self.fit_key, trial.params, max_rounds)
        trial.artifact_keys.append(key)
        timeout = None
        if trial.budget_seconds is not None:
            timeout = trial.budget_seconds / self.statistics.fit_count
        results = yield [
            FitTask(self.model.name, trial.params, index, key, True, timeout, max_rounds)
            for index in splits.stopping_indices
        ]
        trial.is_truncated = any(result.is_truncated for result in results)
        trial.seconds = sum(result.seconds for result in results)
        # Each separately fitted target has its own curve, and so its own round count.
        optima = [
            find_best_round(
                [result.values[:, index] for result in results], early_stopping.tolerance
            )
            for index in range(results[0].values.shape[1])
        ]
        best_rounds = [round_count for round_count, _ in optima]
        trial.screening_loss = float(np.mean([loss for _, loss in optima]))

        trained_rounds = sum(len(result.values) for result in results)
        round_seconds = PREDICTION_COST_FACTOR * trial.seconds / trained_rounds + 1e-6
        best_round = max(best_rounds)
        round_count = self._select_round_count(best_round, round_seconds, timeout)
        if timeout is not None and stored_rounds and not trial.is_truncated:
            round_count = int(np.max(stored_rounds))
        target_rounds = [math.ceil(rounds * round_count / best_round) for rounds in best_rounds]
        trial.params = trial.params | {
            "rounds": target_rounds if len(target_rounds) > 1 else round_count
        }
        if early_stopping.max_round_factor > 1:
            rate_factor = (best_round / round_count) ** LEARNING_RATE_EXPONENT
            trial.params["learning_rate"] = round(trial.params["learning_rate"] * rate_factor, 6)
        predicting_fit_count = self.statistics.fit_count - len(splits.stopping_indices)
        encoding_seconds = float(np.mean([result.encoding_seconds for result in results]))
        fit_seconds = encoding_seconds + round_seconds * round_count
        trial.remaining_seconds = fit_seconds * predicting_fit_count
        trial.is_screened = True

    def _compute_round_limit(self) -> int:
        assert self.model.early_stopping is not None
        estimate_round_seconds = self.model.early_stopping.estimate_round_seconds
        if estimate_round_seconds is None:
            return MAX_ROUNDS
        statistics = self.statistics
        trial_seconds = self.model.resources.budget_fraction * statistics.budget_seconds
        fit_seconds = MAX_STOPPING_OVERRUN * trial_seconds / statistics.fit_count
        budget_round_count = fit_seconds / estimate_round_seconds(statistics)
        return int(np.clip(budget_round_count, MIN_ROUND_LIMIT, MAX_ROUNDS))

    def _select_round_count(
        self, best_round: int, measured_round_seconds: float, timeout: float | None
    ) -> int:
        """Return as many rounds as the budget allows. Only a time budget uses the measured cost."""
        early_stopping = self.model.early_stopping
        assert early_stopping is not None
        if early_stopping.estimate_round_seconds is None:
            return best_round
        trial_seconds = self.model.resources.compute_trial_budget(self.statistics)
        fit_seconds = trial_seconds / self.aggregator.splits.fold_count
        if timeout is None:
            budget_round_count = fit_seconds / early_stopping.estimate_round_seconds(
                self.statistics
            )
        else:
            budget_round_count = min(fit_seconds, timeout) / measured_round_seconds
        max_rounds = best_round * early_stopping.max_round_factor
        return int(np.clip(budget_round_count, best_round, max_rounds))
