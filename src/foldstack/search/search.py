"""One model's hyperparameter search.

Trials are sampled in batches. Sampling and pruning use only earlier batches, so the result never
depends on which worker finishes first. Every run replays the search from its first trial, and
stored tasks are cache hits, so resuming needs no other mechanism.
"""

from pathlib import Path

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from foldstack.exceptions import FoldstackError, wrap_user_errors
from foldstack.execution.scheduler import TrialCoroutine
from foldstack.execution.task import TaskError, TaskTimeoutError
from foldstack.models.fitting import SEED_MODULUS
from foldstack.search.runner import TrialRunner
from foldstack.search.statistics import estimate_trial_seconds
from foldstack.search.trial import Trial
from foldstack.storage.hashing import compute_digest
from foldstack.storage.keys import compute_study_key
from foldstack.storage.studies import open_study

BATCH_SIZE = 4
STARTUP_TRIAL_COUNT = 8
PRUNER_STARTUP_TRIAL_COUNT = 2
# A timed search ends after this many recent trials that failed or repeated their parameters.
MAX_REDUNDANT_TRIALS = 12
# Bounds the prediction values that one model keeps in memory for the ensemble.
MAX_RETAINED_CELLS = 8e6
MIN_RETAINED_TRIALS = 2
MAX_RETAINED_TRIALS = 16
OPTUNA_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Search:
    """Samples, trains and records the trials of one model.

    Args:
        runner: Trains a trial.
        model_key: The model's key.
        trial_limit: The maximum trial count. A model without a search space has one.
        prediction_cell_count: The number of values in one trial's predictions.
        studies_directory: Contains the Optuna study.
        seed: The run's seed.
        time_budget: The `time` setting, or None.

    Attributes:
        trials: Every trial so far, in order of sampling.
        key: The study key.
        retained_count: How many of the best trials keep their predictions for the ensemble.
    """

    def __init__(
        self,
        runner: TrialRunner,
        model_key: str,
        trial_limit: int,
        prediction_cell_count: int,
        studies_directory: Path,
        seed: int,
        time_budget: float | None,
    ):
        self.runner = runner
        self.model = runner.model
        self.name = runner.model.name
        self.device = runner.statistics.device
        self.model_key = model_key
        self.initial_params = self.model.get_initial_params(runner.statistics)
        self.trial_limit = trial_limit
        if self.model.space is None:
            self.trial_limit = min(trial_limit, len(self.initial_params))
        self.trials: list[Trial] = []
        self.key = compute_study_key(model_key, self.initial_params, time_budget)
        max_retained_count = MAX_RETAINED_CELLS / prediction_cell_count
        self.retained_count = int(
            np.clip(max_retained_count, MIN_RETAINED_TRIALS, MAX_RETAINED_TRIALS)
        )
        self._seed = seed
        self._is_timed = time_budget is not None
        self._study = open_study(studies_directory / f"{self.name}-{self.key}.log", self.name)
        self._stored_trials = {
            trial.user_attrs["key"]: trial for trial in self._study.get_trials(deepcopy=False)
        }
        self._sampler_history: list[FrozenTrial] = []
        self._recorded_count = 0
        self._screened_trial_seconds: float | None = None

    @property
    def can_sample(self) -> bool:
        """Whether a trial may start now. A new batch waits for the previous batch to finish."""
        trial_count = len(self.trials)
        if trial_count >= self.trial_limit or self.is_timed_out:
            return False
        if self._is_timed and self._count_redundant_trials() >= MAX_REDUNDANT_TRIALS:
            return False
        return trial_count % BATCH_SIZE > 0 or self._recorded_count == trial_count

    @property
    def is_timed_out(self) -> bool:
        """Whether a fit of this model was cancelled."""
        return any(trial.is_timed_out for trial in self.trials)

    @property
    def is_replaying(self) -> bool:
        """Whether the stored study has trials that this run has not reached."""
        return len(self.trials) < len(self._stored_trials)

    @property
    def has_stored_result(self) -> bool:
        """Whether the stored study has a reusable result for the next trial."""
        return any(
            trial.user_attrs["number"] == len(self.trials) and _is_reusable(trial)
            for trial in self._stored_trials.values()
        )

    @property
    def retained_trials(self) -> list[Trial]:
        """The trials that the ensemble may use, lowest loss first."""
        trials = [trial for trial in self.trials if trial.predictions is not None]
        return sorted(trials, key=lambda trial: (trial.loss, trial.number))

    def estimate_trial_seconds(self) -> float:
        """Return the core-seconds of the next trial: measured if possible, or else estimated."""
        durations = [trial.seconds for trial in self.trials if trial.status == "complete"]
        if durations:
            return float(np.mean(durations[-BATCH_SIZE:]))
        if self._screened_trial_seconds is not None:
            return self._screened_trial_seconds
        return estimate_trial_seconds(self.model, self.runner.statistics)

    def sample_trial(self) -> Trial:
        """Append the next trial and return it.

        Raises:
            FoldstackError: The search space raised an exception or did not return a dict.
        """
        number = len(self.trials)
        if number % BATCH_SIZE == 0:
            self._batch_study = self._create_batch_study(number)
        initial_params = self.initial_params[number] if number < len(self.initial_params) else None
        if initial_params:
            self._batch_study.enqueue_trial(initial_params)
        optuna_trial = self._batch_study.ask()
        if initial_params == {} or self.model.space is None:
            params = initial_params
        else:
            with wrap_user_errors(f"The search space of {self.name}"):
                params = self.model.sample_params(optuna_trial, self.runner.statistics)
        if not isinstance(params, dict):
            raise FoldstackError(
                f"The search space of {self.name} must return a dict of parameters."
            )
        params = {name: _normalize_param_value(value) for name, value in params.items()}
        trial = Trial(number, params, optuna_trial, compute_digest(number, params))
        self.trials.append(trial)
        return trial

    def screen_trial(self, trial: Trial) -> TrialCoroutine:
        """Return the coroutine that runs only the early-stopping fits of a new `trial`.

        Unless the trial fails, `run_trial` or `prune_trial` must follow.
        """
        try:
            yield from self.runner.find_round_count(trial)
        except TaskError as error:
            _set_failure(trial, error)
            self._finish_trial(trial)
        else:
            self._screened_trial_seconds = trial.seconds + trial.remaining_seconds

    def prune_trial(self, trial: Trial) -> None:
        """End a screened `trial` without training its folds."""
        trial.status = "pruned"
        trial.is_truncated = True  # A run with more free time must not restore it.
        self._finish_trial(trial)

    def run_trial(self, trial: Trial) -> TrialCoroutine:
        """Return the coroutine that trains `trial` and records its result."""
        stored_trial = self._stored_trials.get(trial.key)
        if stored_trial is not None and not _is_reusable(stored_trial):
            stored_trial = None
        try:
            if stored_trial is not None and not self._is_retained(stored_trial):
                _restore_trial(trial, stored_trial)
            else:
                can_prune = trial.number >= len(self.initial_params)
                stored_rounds = None if stored_trial is None else stored_trial.user_attrs["rounds"]
                yield from self.runner.train(trial, can_prune, stored_rounds)
        except TaskError as error:
            _set_failure(trial, error)
        self._finish_trial(trial)

    def _finish_trial(self, trial: Trial) -> None:
        trial.remaining_seconds = 0
        for surplus_trial in self.retained_trials[self.retained_count :]:
            # The initial trials differ by design, so they stay available to the ensemble.
            if surplus_trial.number >= len(self.initial_params):
                surplus_trial.predictions = None
        self._record_finished_trials()

    def _create_batch_study(self, first_number: int) -> optuna.Study:
        seed = int(compute_digest(self._seed, self.name, first_number), 16) % SEED_MODULUS
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=seed),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=PRUNER_STARTUP_TRIAL_COUNT),
        )
        study.add_trials(self._sampler_history)
        return study

    def _count_redundant_trials(self) -> int:
        recent_trials = self.trials[-2 * MAX_REDUNDANT_TRIALS :]
        distinct_params = {
            compute_digest(trial.optuna_trial.params)
            for trial in recent_trials
            if trial.status != "failed"
        }
        return len(recent_trials) - len(distinct_params)

    def _is_retained(self, stored_trial: FrozenTrial) -> bool:
        """Return whether the ensemble needs its predictions. Other trials' files may be evicted."""
        if stored_trial.state != TrialState.COMPLETE:
            return False
        better_count = sum(
            other.state == TrialState.COMPLETE
            and other.values[0] < stored_trial.values[0]
            and other.user_attrs["number"] < self.trial_limit
            for other in self._stored_trials.values()
        )
        is_initial = stored_trial.user_attrs["number"] < len(self.initial_params)
        return is_initial or better_count < self.retained_count

    def _record_finished_trials(self) -> None:
        """Add trials to the study in their order of sampling, not of finishing."""
        for trial in self.trials[self._recorded_count :]:
            if trial.status == "running":
                break
            frozen_trial = _freeze_trial(trial)
            # An unmodified estimator has no point in the search space, so the sampler ignores it.
            if frozen_trial.params and trial.status != "failed":
                self._sampler_history.append(frozen_trial)
            stored_trial = self._stored_trials.get(trial.key)
            is_stored = (
                stored_trial is not None
                and stored_trial.state == frozen_trial.state
                and not stored_trial.user_attrs.get("is_truncated")
            )
            if not is_stored:
                self._study.add_trial(frozen_trial)
            self._recorded_count += 1


def _set_failure(trial: Trial, error: TaskError) -> None:
    trial.status = "failed"
    trial.error = str(error)
    trial.is_timed_out = isinstance(error, TaskTimeoutError)


def _is_reusable(stored_trial: FrozenTrial) -> bool:
    is_truncated = stored_trial.user_attrs.get("is_truncated", False)
    return stored_trial.state != TrialState.FAIL and not is_truncated


def _restore_trial(trial: Trial, stored_trial: FrozenTrial) -> None:
    is_complete = stored_trial.state == TrialState.COMPLETE
    trial.status = "complete" if is_complete else "pruned"
    trial.loss = stored_trial.value if is_complete else None
    trial.screening_loss = stored_trial.intermediate_values.get(0)
    trial.seconds = stored_trial.user_attrs["seconds"]


def _freeze_trial(trial: Trial) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=OPTUNA_STATES[trial.status],
        value=trial.loss,
        params=trial.optuna_trial.params,
        distributions=trial.optuna_trial.distributions,
        intermediate_values={} if trial.screening_loss is None else {0: trial.screening_loss},
        user_attrs={
            "key": trial.key,
            "number": trial.number,
            "seconds": trial.seconds,
            "rounds": trial.params.get("rounds"),
            "error": trial.error,
            "is_truncated": trial.is_truncated,
        },
    )


def _normalize_param_value(value: object) -> object:
    """Return a value whose key is the same after a JSON round trip and on another processor."""
    if isinstance(value, np.generic):
        value = value.item()
    # Optuna's samples differ in their last digit between processors.
    return float(f"{value:.10g}") if isinstance(value, float) else value
