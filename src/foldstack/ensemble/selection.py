"""Selection and fitting of each ensemble method on a given subset of the rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits
from foldstack.data.target import Target
from foldstack.ensemble.combiners import Combiner, MajorityVote, WeightedMean, fit_rank_mean
from foldstack.ensemble.greedy import MAX_MEMBER_COUNT, compute_greedy_weights
from foldstack.ensemble.meta_folds import (
    INNER_FOLD_COUNT,
    build_meta_splits,
    select_last_fold,
    subsample_rows,
)
from foldstack.ensemble.meta_learners import (
    DEFAULT_TRIAL_COUNT,
    CustomCombiner,
    CustomMetaLearner,
    LinearCombiner,
    encode_predictions,
    fit_meta_learner,
    suggest_params,
)
from foldstack.ensemble.spec import EnsembleSpec, Params

UNWEIGHTED_METHODS = ("mean", "rank", "vote")
STARTUP_TRIAL_COUNT = 4
# Large tables are subsampled, because `MAX_MEMBER_COUNT` weights converge on far fewer rows.
MAX_SELECTION_ROW_COUNT = 100_000
MAX_FITTING_CELL_COUNT = 300_000
MAX_TUNING_CELL_COUNT = 8000
# Keeps the total weight of every subset of the rows positive.
WEIGHT_EPSILON = 1e-12


class EnsembleSelector:
    """Selects and fits ensembles. Each method reads only the labels of its `row_indices`.

    Args:
        target: The dataset's target.
        y: The labels, on the original scale.
        sample_weight: The training weights, or None.
        splits: The base models' splits.
        oof_predictions: Each candidate's predictions, of shape (train_row_count, output_count).
        experiment_names: The name of each candidate's experiment.
        custom_learner: Replaces the built-in meta-learner unless None.
        seed: Seeds the hyperparameter search.
    """

    def __init__(
        self,
        target: Target,
        y: Array,
        sample_weight: Array | None,
        splits: CVSplits,
        oof_predictions: Sequence[Array],
        experiment_names: Sequence[str],
        custom_learner: CustomMetaLearner | None,
        seed: int,
    ):
        self._target = target
        self._y = target.transform(y)
        self._sample_weight = sample_weight
        self._splits = splits
        self._oof_predictions = [target.transform(predictions) for predictions in oof_predictions]
        self._experiment_names = experiment_names
        self._custom_learner = custom_learner
        self._seed = seed

    def select_specs(self, row_indices: Array) -> dict[str, EnsembleSpec]:
        """Return the members, weights and hyperparameters of every method, by method."""
        best_indices, greedy_weights = self._rank_candidates(row_indices)
        stack_spec = _build_meta_learner_spec("stack", best_indices, greedy_weights)
        blend_indices = select_last_fold(self._splits, row_indices)
        greedy_members = np.flatnonzero(greedy_weights).tolist()
        specs = [
            replace(stack_spec, params=self._tune_params(stack_spec, row_indices)),
            _build_meta_learner_spec("blend", *self._rank_candidates(blend_indices)),
            EnsembleSpec("greedy", greedy_members, greedy_weights[greedy_members].tolist()),
        ]
        equal_weights = [1 / len(best_indices)] * len(best_indices)
        specs += [EnsembleSpec(name, best_indices, equal_weights) for name in UNWEIGHTED_METHODS]
        return {spec.method: spec for spec in specs}

    def fit_combiner(self, spec: EnsembleSpec, row_indices: Array) -> Combiner:
        """Fit the method of `spec` on `row_indices`."""
        weights = np.array(spec.weights)
        if spec.method in ("greedy", "mean"):
            return WeightedMean(weights)
        if spec.method == "vote":
            return MajorityVote(self._target, weights)
        if spec.method == "blend":
            row_indices = select_last_fold(self._splits, row_indices)
        row_indices = self._subsample_to_cell_count(row_indices, MAX_FITTING_CELL_COUNT)
        if spec.method == "rank":
            return fit_rank_mean(self._target, weights, self._gather_members(spec, row_indices))
        return self._fit_meta_learner(spec, self._encode_members(spec, row_indices), row_indices)

    @cached_property
    def _loss_inputs(self) -> Array:
        loss_inputs = [
            self._target.compute_loss_inputs(predictions, self._y[: len(predictions)])
            for predictions in self._oof_predictions
        ]
        return np.array(loss_inputs)

    def _rank_candidates(self, row_indices: Array) -> tuple[list[int], Array]:
        """Return each experiment's best candidate in order of loss, and the greedy weights."""
        row_indices = subsample_rows(row_indices, MAX_SELECTION_ROW_COUNT)
        loss_inputs = self._loss_inputs.take(row_indices, axis=1)
        sample_weight = self._get_sample_weight(row_indices)
        sample_losses = self._target.compute_sample_losses(loss_inputs)
        losses = np.average(sample_losses, axis=1, weights=sample_weight)
        best_index_by_experiment: dict[str, int] = {}
        for candidate_index in np.argsort(losses, kind="stable").tolist():
            best_index_by_experiment.setdefault(
                self._experiment_names[candidate_index], candidate_index
            )
        best_indices = list(best_index_by_experiment.values())[:MAX_MEMBER_COUNT]
        return best_indices, compute_greedy_weights(self._target, loss_inputs, sample_weight)

    def _tune_params(self, spec: EnsembleSpec, row_indices: Array) -> Params:
        """Return the meta-learner's hyperparameters with the lowest loss on inner folds."""
        import optuna

        custom_learner = self._custom_learner
        if custom_learner is None:
            row_indices = self._subsample_to_cell_count(row_indices, MAX_TUNING_CELL_COUNT)
            trial_count = DEFAULT_TRIAL_COUNT
        elif custom_learner.space is None:
            return {}
        else:
            row_indices = self._subsample_to_cell_count(row_indices, MAX_FITTING_CELL_COUNT)
            trial_count = custom_learner.trial_count or DEFAULT_TRIAL_COUNT
        inner_splits = build_meta_splits(self._splits, row_indices, INNER_FOLD_COUNT)
        if not inner_splits:
            return {}
        encoded_splits = [
            (split, [self._encode_members(spec, indices) for indices in split])
            for split in inner_splits
        ]

        def compute_total_loss(params: Params) -> float:
            trial_spec = replace(spec, params=params)
            total_loss = 0.0
            for split, (train_scores, validation_scores) in encoded_splits:
                combiner = self._fit_meta_learner(trial_spec, train_scores, split.train_indices)
                y_pred = combiner.predict_encoded(validation_scores)
                total_loss += len(y_pred) * self._compute_loss(y_pred, split.validation_indices)
            return total_loss

        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=self._seed)
        study = optuna.create_study(sampler=sampler)
        params_by_trial = []
        for _ in range(trial_count):
            trial = study.ask()
            params_by_trial.append(suggest_params(custom_learner, trial))
            study.tell(trial, compute_total_loss(params_by_trial[-1]))
        return params_by_trial[study.best_trial.number]

    def _fit_meta_learner(
        self, spec: EnsembleSpec, scores: Array, row_indices: Array
    ) -> LinearCombiner | CustomCombiner:
        y = self._y[row_indices]
        sample_weight = self._get_sample_weight(row_indices)
        return fit_meta_learner(self._target, self._custom_learner, spec, scores, y, sample_weight)

    def _compute_loss(self, y_pred: Array, row_indices: Array) -> float:
        sample_weight = self._get_sample_weight(row_indices)
        return self._target.compute_loss(y_pred, self._y[row_indices], sample_weight)

    def _gather_members(self, spec: EnsembleSpec, row_indices: Array) -> Array:
        members = [self._oof_predictions[index] for index in spec.members]
        return np.array([predictions.take(row_indices, axis=0) for predictions in members])

    def _encode_members(self, spec: EnsembleSpec, row_indices: Array) -> Array:
        encoding = None if self._custom_learner is None else self._custom_learner.encoding
        return encode_predictions(self._target, self._gather_members(spec, row_indices), encoding)

    def _get_sample_weight(self, row_indices: Array) -> Array | None:
        if self._sample_weight is None:
            return None
        return self._sample_weight[row_indices] + WEIGHT_EPSILON

    def _subsample_to_cell_count(self, row_indices: Array, max_cell_count: int) -> Array:
        return subsample_rows(row_indices, max_cell_count // self._target.output_count)


def _build_meta_learner_spec(
    method: str, best_indices: list[int], greedy_weights: Array
) -> EnsembleSpec:
    """Combine the greedy members with each experiment's best candidate, in that priority."""
    greedy_members = np.flatnonzero(greedy_weights).tolist()
    distinct_indices = list(dict.fromkeys(greedy_members + best_indices))
    members = sorted(distinct_indices[:MAX_MEMBER_COUNT])
    return EnsembleSpec(method, members, greedy_weights[members].tolist())
