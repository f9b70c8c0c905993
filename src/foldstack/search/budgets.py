"""The policies that select the model of the next trial: by trial count, or by time."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from foldstack.config import Device
from foldstack.ensemble.greedy import compute_greedy_weights
from foldstack.execution.scheduler import SchedulingPolicy, TrialCoroutine
from foldstack.execution.task import FitTask
from foldstack.models.boosting.lightgbm import LIGHTGBM_MODEL
from foldstack.models.estimator import select_weights
from foldstack.search.screening import MIN_COST_FRACTION, ScreeningRound
from foldstack.search.search import BATCH_SIZE, Search
from foldstack.search.trial import Trial

# With less than this fraction of the time remaining at the start, the cheapest model runs first.
SLOW_STARTUP_FRACTION = 0.6
# The multiple of its expected cost that a trial without early stopping needs.
FIXED_COST_FACTOR = 1.1
# The ensemble weights are recomputed when the trial count has grown by this factor.
REWEIGHT_GROWTH_FACTOR = 1.15
MAX_WEIGHTING_ROWS = 30_000
WEIGHTED_TRIALS_PER_MODEL = 4
TRIAL_OVERHEAD_SECONDS = 0.05
# One fit of a user's model may take this fraction of the remaining time, but at least a fraction
# of the whole budget, and at least the time that a worker needs to start.
TIMEOUT_REMAINING_FRACTION = 1 / 3
TIMEOUT_BUDGET_FRACTION = 0.1
MIN_TIMEOUT_SECONDS = 2.0
# The fraction of the remaining time for each fit of the first trial after the baseline.
FIRST_FIT_FRACTION = 0.2
# Multiplies the prior weight of a model that has finished a trial and has no weight.
ZERO_WEIGHT_PRIOR_FACTOR = 0.2


class TrialBudget(SchedulingPolicy):
    """Runs every search to its trial limit."""

    def __init__(self, searches: Sequence[Search], slot_counts: Mapping[Device, int]):
        self._searches = searches
        self._slot_counts = slot_counts
        self._unfinished_seconds = 0.0
        self._expected_end_time = 0.0

    def start_next_trial(self, device: Device) -> TrialCoroutine | None:
        """Start the critical path first, to minimize the total wall time."""
        ready_searches = [
            search for search in self._searches if search.device == device and search.can_sample
        ]
        if not ready_searches:
            return None
        search = max(ready_searches, key=_estimate_critical_path_seconds)
        return search.run_trial(search.sample_trial())

    def estimate_remaining_seconds(self) -> float:
        """Return the expected wall time until every search has finished."""
        unfinished_seconds = self._estimate_unfinished_seconds()
        # That estimate changes only when a trial ends, which may take minutes.
        if unfinished_seconds != self._unfinished_seconds:
            self._unfinished_seconds = unfinished_seconds
            self._expected_end_time = time.monotonic() + unfinished_seconds
        return max(self._expected_end_time - time.monotonic(), 0)

    def _estimate_unfinished_seconds(self) -> float:
        """Return the wall time of the unfinished trials, counting running ones in full."""
        seconds_by_device: dict[Device, float] = defaultdict(float)
        for search in self._searches:
            finished_count = sum(trial.status != "running" for trial in search.trials)
            task_seconds = (search.trial_limit - finished_count) * search.estimate_trial_seconds()
            seconds_by_device[search.device] += task_seconds / self._slot_counts[search.device]
        return max(seconds_by_device.values(), default=0)


def _estimate_critical_path_seconds(search: Search) -> float:
    batch_count = math.ceil((search.trial_limit - len(search.trials)) / BATCH_SIZE)
    return batch_count * search.estimate_trial_seconds()


class TimeBudget(SchedulingPolicy):
    """Runs one trial per primary model, then allocates trials by cost per ensemble weight.

    The first trials of the built-in iterative models pass through a `ScreeningRound`. Each device
    has its own, and its own free time.

    Args:
        searches: In order of priority.
        end_time: The monotonic time at which the command must end.
        total_seconds: The `time` setting.
        slot_counts: The number of concurrent tasks on each device.
        estimate_ensemble_seconds: Maps a candidate count to the time that the ensemble needs.
        are_all_primary: Whether every search is primary, as when the user lists the models.
        user_model_names: The models whose cost is unknown, and whose fits can time out.
        has_baseline: Whether the baseline model has finished, so that there is a result already.
    """

    def __init__(
        self,
        searches: Sequence[Search],
        end_time: float,
        total_seconds: float,
        slot_counts: Mapping[Device, int],
        estimate_ensemble_seconds: Callable[[int], float],
        are_all_primary: bool,
        user_model_names: Collection[str],
        has_baseline: bool,
    ):
        self._searches = list(searches)
        self._end_time = end_time
        self._total_seconds = total_seconds
        self._slot_counts = slot_counts
        self._estimate_ensemble_seconds = estimate_ensemble_seconds
        self._are_all_primary = are_all_primary
        self._user_model_names = user_model_names
        self._ensemble_weights: dict[str, float] = {}
        self._weighted_trial_count = 0
        # The cost estimates assume a typical machine, so after a slow startup they are too low.
        remaining_fraction = self.estimate_remaining_seconds() / total_seconds
        is_startup_slow = remaining_fraction < SLOW_STARTUP_FRACTION
        self._has_baseline = has_baseline
        self._runs_first_trial_exclusively = is_startup_slow and not has_baseline
        if self._runs_first_trial_exclusively:
            self._searches.sort(key=Search.estimate_trial_seconds)
        elif is_startup_slow:  # `lightgbm` is the fastest improvement on the baseline.
            self._searches.sort(key=lambda search: search.name != LIGHTGBM_MODEL.name)
        # A model that the user defines or lists is never discarded.
        screened_searches = [
            search
            for search in self._searches
            if search.model.early_stopping is not None
            and search.name not in user_model_names
            and not (are_all_primary or is_startup_slow)
        ]
        self._screenings = {
            device: ScreeningRound(
                [search for search in screened_searches if search.device == device]
            )
            for device in slot_counts
        }

    def estimate_remaining_seconds(self) -> float:
        """Return the wall time until the command ends."""
        return self._end_time - time.monotonic()

    def get_deadline(self) -> float:
        """Return the end time, less the time that the ensemble and the output files need."""
        candidate_count = sum(
            min(len(search.trials), search.retained_count) for search in self._searches
        )
        return self._end_time - self._estimate_ensemble_seconds(candidate_count)

    def get_timeout(self, task: FitTask) -> float:
        """Limit a fit of a user's model, if other models are waiting for its slot."""
        if task.model_name not in self._user_model_names or len(self._searches) == 1:
            return math.inf
        return max(
            TIMEOUT_REMAINING_FRACTION * self.estimate_remaining_seconds(),
            TIMEOUT_BUDGET_FRACTION * self._total_seconds,
            MIN_TIMEOUT_SECONDS,
        )

    def start_next_trial(self, device: Device) -> TrialCoroutine | None:
        """See `SchedulingPolicy.start_next_trial`."""
        searches = [search for search in self._searches if search.device == device]
        screening = self._screenings[device]
        trials = [trial for search in searches for trial in search.trials]
        if self._runs_first_trial_exclusively and [trial.status for trial in trials] == ["running"]:
            return None
        # On average, a running trial is half finished.
        committed_seconds = sum(
            trial.remaining_seconds / 2 for trial in trials if not screening.is_waiting(trial)
        )
        available_seconds = (self.get_deadline() - time.monotonic()) * self._slot_counts[device]
        free_seconds = available_seconds - committed_seconds
        selection_seconds = free_seconds if trials else math.inf
        search = self._select_search(searches, selection_seconds)
        is_first_screening = (
            search is not None and not search.trials and screening.needs_screening(search)
        )
        if not (is_first_screening and screening.can_screen(free_seconds)):
            if coroutine := screening.continue_best_trial(free_seconds):
                return coroutine
            # Pruning may change the selection.
            search = self._select_search(searches, selection_seconds)
        if search is None:
            return None
        needs_screening = screening.needs_screening(search)
        trial = self._sample_trial(search, free_seconds, is_first=not trials)
        if not needs_screening:
            return search.run_trial(trial)
        trial.remaining_seconds *= search.runner.stopping_fit_fraction
        return screening.screen_trial(search, trial)

    def _sample_trial(self, search: Search, free_seconds: float, is_first: bool) -> Trial:
        """Sample a trial, and set its `budget_seconds`."""
        expected_seconds = search.estimate_trial_seconds()
        budget_fraction = search.model.resources.budget_fraction
        max_seconds = 1.3 * budget_fraction * search.runner.statistics.budget_seconds
        if is_first:
            max_seconds = max(max_seconds, 0.3 * free_seconds)
        trial = search.sample_trial()
        trial.budget_seconds = max(min(max_seconds, 0.8 * free_seconds), 0.01)
        if self._has_baseline and is_first:
            # A few folds of a converged booster outperform all folds of a truncated booster.
            fit_seconds = FIRST_FIT_FRACTION * free_seconds / self._slot_counts[search.device]
            trial_seconds = fit_seconds * search.runner.statistics.fit_count
            trial.budget_seconds = max(trial.budget_seconds, trial_seconds)
        trial.remaining_seconds = min(expected_seconds, trial.budget_seconds)
        return trial

    def _select_search(self, searches: Sequence[Search], free_seconds: float) -> Search | None:
        ready_searches = [
            search
            for search in searches
            if search.can_sample and not self._screenings[search.device].has_pending_trial(search)
        ]
        for search in ready_searches:
            if search.is_replaying:
                return search
        feasible_searches = [
            search for search in ready_searches if _estimate_min_seconds(search) < free_seconds
        ]
        for search in feasible_searches:
            is_primary = search.model.resources.is_primary or self._are_all_primary
            if is_primary and not search.trials:
                return search
        if not feasible_searches:
            return None
        self._update_ensemble_weights()
        return min(feasible_searches, key=self._compute_cost_per_weight)

    def _compute_cost_per_weight(self, search: Search) -> float:
        """Return the seconds spent on a model for each unit of its ensemble weight."""
        spent_seconds = sum(
            max(trial.seconds, trial.remaining_seconds) + TRIAL_OVERHEAD_SECONDS
            for trial in search.trials
        )
        prior_weight = search.model.resources.budget_fraction / 2
        ensemble_weight = self._ensemble_weights.get(search.name, 0)
        if not ensemble_weight and search.trials and search.trials[0].status != "running":
            prior_weight *= ZERO_WEIGHT_PRIOR_FACTOR
        weight = ensemble_weight + prior_weight
        if len(search.trials) < len(search.initial_params):
            weight *= 2  # An initial configuration has a higher expected gain than a sample.
        return (spent_seconds + search.estimate_trial_seconds()) / weight

    def _update_ensemble_weights(self) -> None:
        complete_count = sum(
            trial.status == "complete" for search in self._searches for trial in search.trials
        )
        has_new_model = any(
            search.retained_trials and search.name not in self._ensemble_weights
            for search in self._searches
        )
        if has_new_model or complete_count > self._weighted_trial_count * REWEIGHT_GROWTH_FACTOR:
            self._weighted_trial_count = complete_count
            self._ensemble_weights = _compute_model_weights(self._searches)


def _estimate_min_seconds(search: Search) -> float:
    is_truncatable = search.model.early_stopping is not None
    cost_factor = MIN_COST_FRACTION if is_truncatable else FIXED_COST_FACTOR
    return search.estimate_trial_seconds() * cost_factor


def _compute_model_weights(searches: Sequence[Search]) -> dict[str, float]:
    """Return each model's weight in a greedy ensemble of the best trials so far."""
    loss = searches[0].runner.loss
    row_indices = loss.scored_indices[:: len(loss.scored_indices) // MAX_WEIGHTING_ROWS + 1]
    model_names = []
    loss_inputs = []
    for search in searches:
        for trial in search.retained_trials[:WEIGHTED_TRIALS_PER_MODEL]:
            assert trial.predictions is not None
            y_pred = loss.target.transform(trial.predictions.oof[row_indices])
            loss_inputs.append(loss.target.compute_loss_inputs(y_pred, loss.y[row_indices]))
            model_names.append(search.name)
    if not model_names:
        return {}
    sample_weight = select_weights(loss.sample_weight, row_indices)
    trial_weights = compute_greedy_weights(loss.target, np.array(loss_inputs), sample_weight)
    model_weights: dict[str, float] = defaultdict(float)
    for name, weight in zip(model_names, trial_weights, strict=True):
        model_weights[name] += weight
    return model_weights
