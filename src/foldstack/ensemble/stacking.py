"""Ensemble selection with a nested-CV estimate of its score.

The members, weights, hyperparameters, method, threshold and post-processing are each fitted
without the rows that then score them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits, Split
from foldstack.ensemble.fitted_stack import FittedStack, combine_rows
from foldstack.ensemble.meta_folds import build_meta_splits
from foldstack.ensemble.meta_learners import CustomMetaLearner
from foldstack.ensemble.postprocessing import PostprocessFunction, Postprocessor, Predictions
from foldstack.ensemble.selection import EnsembleSelector
from foldstack.ensemble.spec import METHODS, EnsembleSpec
from foldstack.ensemble.thresholds import Decision, apply_decision, fit_decision
from foldstack.evaluation.scorer import ScoreEstimate, Scorer

META_LEARNER_STAGE = "meta-learner"
THRESHOLD_STAGE = "threshold tuning"
POSTPROCESSING_STAGE = "post-processing"

DEFAULT_METHOD = "stack"
# The meta-learner's intercept and scale would learn the bias of a few past periods, which
# does not recur. A weighted mean has neither.
DEFAULT_TIME_ORDERED_METHOD = "greedy"
AUTO_METHODS = ("stack", "greedy", "mean", "rank", "vote")
# The paired gain, in standard errors, that a change from the default requires.
METHOD_CRITICAL_VALUE = 2.5  # Above 2, because four methods are compared.
THRESHOLD_CRITICAL_VALUE = 1.5
# A gain is also negligible below these fractions of the score's standard error and of the score.
MIN_GAIN_TO_STANDARD_ERROR = 0.25
MIN_GAIN_TO_SCORE = 1e-12
# A regression prediction changes if it moves by this multiple of the standard deviation.
CHANGE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class EnsembleEvaluation:
    """The selected ensemble and its nested-CV scores.

    Attributes:
        spec: Selected on all rows.
        decision: Fitted on all rows; empty if tuning is disabled or has no significant gain.
        method_scores: The score of each method.
        stage_scores: The score after each stage, in order. The last is the final estimate.
        oof_predictions: After the last stage; shape (train_row_count, output_count), NaN in the
            rows that level 2 cannot predict.
        postprocessed_row_count: The count of scored rows that post-processing changed.
        fold_methods: The method selected in each meta-fold. If all equal `spec.method`, the first
            stage's score equals that method's.
    """

    spec: EnsembleSpec
    decision: Decision
    method_scores: dict[str, ScoreEstimate]
    stage_scores: dict[str, ScoreEstimate]
    oof_predictions: Array
    postprocessed_row_count: int
    fold_methods: list[str]


class Stacker:
    """Evaluates and fits ensembles of OOF predictions.

    Args:
        scorer: Supplies the metric, the target, the labels and the user's sample weights.
        splits: The splits that produced `oof_predictions`.
        training_weight: The sample weights of the training loss, or None.
        seed: Seeds the meta-learner's hyperparameter search.
        oof_predictions: Each candidate's predictions, of shape (train_row_count, output_count).
        experiment_names: The name of each candidate's experiment.
        meta_learner: Replaces the built-in meta-learner. The method "auto" always uses it.
        postprocess: The user's `adjust` function.
        named_candidates: The candidate index of each name that `postprocess` may read.
        train_frame: The label-free features of the train rows; required with `postprocess`.
        tune_threshold: Whether to tune a threshold if the metric scores labels.

    Attributes:
        accessed_names: The names that `postprocess` has read in `evaluate` and `fit`.
    """

    def __init__(
        self,
        scorer: Scorer,
        splits: CVSplits,
        training_weight: Array | None,
        seed: int,
        oof_predictions: Sequence[Array],
        experiment_names: Sequence[str],
        *,
        meta_learner: CustomMetaLearner | None = None,
        postprocess: PostprocessFunction | None = None,
        named_candidates: Mapping[str, int] | None = None,
        train_frame: pd.DataFrame | None = None,
        tune_threshold: bool = True,
    ):
        self.accessed_names: set[str] = set()
        self._scorer = scorer
        self._target = scorer.target
        self._oof_predictions = oof_predictions
        self._has_custom_learner = meta_learner is not None
        self._is_time_ordered = splits.is_time_ordered
        self._postprocess = postprocess
        self._named_candidates = named_candidates or {}
        self._train_frame = train_frame
        self._tunes_threshold = tune_threshold and scorer.metric.needs == "label"
        self._row_indices = np.flatnonzero(splits.meta_fold_indices >= 0)
        self._meta_splits = build_meta_splits(splits, self._row_indices)
        self._selector = EnsembleSelector(
            scorer.target,
            scorer.y,
            training_weight,
            splits,
            oof_predictions,
            experiment_names,
            meta_learner,
            seed,
        )

    def evaluate(self, method: str) -> EnsembleEvaluation:
        """Score every method, then select the ensemble for `method`: one of `METHODS`, or "auto".

        Raises:
            FoldstackError: The user's meta-learner, metric or `adjust` function failed.
        """
        scorer = self._scorer
        train_subsets = [split.train_indices for split in self._meta_splits]
        fold_specs = [self._selector.select_specs(indices) for indices in train_subsets]
        method_predictions = {
            name: self._predict_oof([specs[name] for specs in fold_specs]) for name in METHODS
        }
        method_scores = {name: scorer.estimate_score(method_predictions[name]) for name in METHODS}

        fold_methods = [
            self._select_method(method, method_scores, indices) for indices in train_subsets
        ]
        predictions = self._merge_folds(method_predictions[name] for name in fold_methods)
        stage_scores = {META_LEARNER_STAGE: scorer.estimate_score(predictions)}

        decision: Decision = {}
        if self._tunes_threshold:
            baseline_score = stage_scores[META_LEARNER_STAGE]
            decision, predictions = self._tune_threshold(predictions, baseline_score)
            stage_scores[THRESHOLD_STAGE] = scorer.estimate_score(predictions)

        changed_row_count = 0
        if self._postprocess is not None:
            unprocessed = predictions
            predictions = self._concatenate_folds(
                self._postprocess_fold(unprocessed, split) for split in self._meta_splits
            )
            stage_scores[POSTPROCESSING_STAGE] = scorer.estimate_score(predictions)
            changed_row_count = count_changed_rows(
                scorer, unprocessed[scorer.scored_indices], predictions[scorer.scored_indices]
            )

        final_method = self._select_method(method, method_scores, None)
        return EnsembleEvaluation(
            spec=self._selector.select_specs(self._row_indices)[final_method],
            decision=decision,
            method_scores=method_scores,
            stage_scores=stage_scores,
            oof_predictions=predictions,
            postprocessed_row_count=changed_row_count,
            fold_methods=fold_methods,
        )

    def fit(self, spec: EnsembleSpec, decision: Decision) -> FittedStack:
        """Fit `spec` on all rows, reading only its members and the named candidates.

        Raises:
            FoldstackError: The user's meta-learner or `adjust` function failed.
        """
        combiner = self._selector.fit_combiner(spec, self._row_indices)
        if self._postprocess is None:
            return FittedStack(self._target, spec, combiner, decision)

        scored_indices = self._scorer.scored_indices
        predictions = self._predict_oof([spec] * len(self._meta_splits))
        predictions[scored_indices] = apply_decision(
            self._target, decision, predictions[scored_indices]
        )
        postprocessor = self._build_postprocessor(predictions, scored_indices)
        if not self.accessed_names:
            # `accessed_names` is filled only by calling `adjust`, and there may be no test rows.
            self._postprocess_fold(predictions, self._get_dry_run_split())
        return FittedStack(self._target, spec, combiner, decision, postprocessor)

    def _select_method(
        self, method: str, method_scores: Mapping[str, ScoreEstimate], row_indices: Array | None
    ) -> str:
        """Resolve "auto" from the scores on `row_indices`, or on all rows if that is None."""
        if method != "auto":
            return method
        if self._has_custom_learner:
            return DEFAULT_METHOD
        best_method = DEFAULT_TIME_ORDERED_METHOD if self._is_time_ordered else DEFAULT_METHOD
        for name in AUTO_METHODS:
            if self._is_significantly_better(
                method_scores[name], method_scores[best_method], row_indices, METHOD_CRITICAL_VALUE
            ):
                best_method = name
        return best_method

    def _tune_threshold(
        self, predictions: Array, baseline_score: ScoreEstimate
    ) -> tuple[Decision, Array]:
        """Return the decision and the OOF predictions, tuned where the gain is significant."""

        def fit_on_rows(row_indices: Array) -> Decision:
            scored_indices = self._select_scored_indices(row_indices)
            return fit_decision(self._scorer, predictions[scored_indices], scored_indices)

        tuned_predictions = self._concatenate_folds(
            apply_decision(self._target, fit_on_rows(train_indices), predictions[indices])
            for train_indices, indices in self._meta_splits
        )
        tuned_score = self._scorer.estimate_score(tuned_predictions)

        def has_gain(row_indices: Array | None) -> bool:
            return self._is_significantly_better(
                tuned_score, baseline_score, row_indices, THRESHOLD_CRITICAL_VALUE
            )

        nested_predictions = self._merge_folds(
            tuned_predictions if has_gain(split.train_indices) else predictions
            for split in self._meta_splits
        )
        decision = fit_on_rows(self._row_indices) if has_gain(None) else {}
        return decision, nested_predictions

    def _is_significantly_better(
        self,
        candidate_score: ScoreEstimate,
        baseline_score: ScoreEstimate,
        row_indices: Array | None,
        critical_value: float,
    ) -> bool:
        gain = self._scorer.estimate_gain(candidate_score, baseline_score, row_indices)
        return gain.value > max(
            critical_value * gain.standard_error,
            MIN_GAIN_TO_STANDARD_ERROR * baseline_score.standard_error,
            MIN_GAIN_TO_SCORE * abs(baseline_score.score),
        )

    def _predict_oof(self, fold_specs: Sequence[EnsembleSpec]) -> Array:
        fold_predictions = []
        for spec, split in zip(fold_specs, self._meta_splits, strict=True):
            combiner = self._selector.fit_combiner(spec, split.train_indices)
            members = [self._oof_predictions[index] for index in spec.members]
            combined = combine_rows(self._target, combiner, members, split.validation_indices)
            fold_predictions.append(combined)
        return self._concatenate_folds(fold_predictions)

    def _postprocess_fold(self, predictions: Array, split: Split) -> Array:
        known_indices = self._select_scored_indices(split.train_indices)
        postprocessor = self._build_postprocessor(predictions, known_indices)
        new = self._select_predictions(predictions, split.validation_indices)
        return postprocessor.transform(new.final, new.models, new.rows)

    def _get_dry_run_split(self) -> Split:
        """Return a split with known rows: the last, unless no scored row precedes it in time."""
        last_split = self._meta_splits[-1]
        if len(self._select_scored_indices(last_split.train_indices)):
            return last_split
        return Split(last_split.validation_indices, last_split.validation_indices)

    def _build_postprocessor(self, predictions: Array, known_indices: Array) -> Postprocessor:
        assert self._postprocess is not None
        known = self._select_predictions(predictions, known_indices)
        return Postprocessor(self._postprocess, self._target, known, self.accessed_names)

    def _select_predictions(self, predictions: Array, row_indices: Array) -> Predictions:
        assert self._train_frame is not None
        named_predictions = {
            name: self._oof_predictions[candidate_index][row_indices]
            for name, candidate_index in self._named_candidates.items()
        }
        sample_weight = self._scorer.sample_weight
        return Predictions(
            final=predictions[row_indices],
            models=named_predictions,
            rows=self._train_frame.iloc[row_indices],
            y=self._scorer.y[row_indices],
            weight=None if sample_weight is None else sample_weight[row_indices],
        )

    def _select_scored_indices(self, row_indices: Array) -> Array:
        return row_indices[np.isin(row_indices, self._scorer.scored_indices, kind="table")]

    def _concatenate_folds(self, fold_predictions: Iterable[Array]) -> Array:
        """Assemble OOF predictions from one array of validation rows for each meta-fold."""
        result = np.full(self._oof_predictions[0].shape, np.nan)
        for split, predictions in zip(self._meta_splits, fold_predictions, strict=True):
            result[split.validation_indices] = predictions
        return result

    def _merge_folds(self, fold_sources: Iterable[Array]) -> Array:
        """Assemble OOF predictions from one array of all train rows for each meta-fold."""
        return self._concatenate_folds(
            source[split.validation_indices]
            for split, source in zip(self._meta_splits, fold_sources, strict=True)
        )


def count_changed_rows(scorer: Scorer, before: Array, after: Array) -> int:
    """Count the rows whose metric input differs between two (row_count, output_count) arrays."""
    if len(before) == 0:
        return 0
    old_values = scorer.to_metric_input(before)
    new_values = scorer.to_metric_input(after)
    if scorer.target.is_classification:
        is_unchanged = np.isclose(old_values, new_values)
    else:
        is_unchanged = np.abs(new_values - old_values) <= CHANGE_TOLERANCE * old_values.std(axis=0)
    return int(np.count_nonzero(~is_unchanged.reshape(len(before), -1).all(axis=1)))
