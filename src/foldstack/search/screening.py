"""The first round of a time budget: measure each iterative model on its early-stopping fits.

Those fits are a fraction of a trial, and give its `screening_loss` and `remaining_seconds`. The
trials then continue in ascending order of that loss.
"""

from collections.abc import Sequence

from foldstack.execution.scheduler import TrialCoroutine
from foldstack.search.search import Search
from foldstack.search.trial import Trial

# A trial with more than this multiple of the lowest loss rarely receives ensemble weight.
MAX_LOSS_RATIO = 1.4
# A trial that costs less than this fraction of `free_seconds` continues regardless of its loss.
NEGLIGIBLE_COST_FRACTION = 0.07
# More models are screened only while `free_seconds` is this multiple of the best trial's cost.
RESERVE_FACTOR = 2.0
# The fraction of its expected cost that an iterative trial needs, since it can be truncated.
MIN_COST_FRACTION = 0.6


class ScreeningRound:
    """Stores the screened trials until each one continues or is pruned.

    In every method, `free_seconds` is the uncommitted core-seconds of the budget.

    Args:
        searches: The searches whose early-stopping losses are comparable.
    """

    def __init__(self, searches: Sequence[Search]):
        self._searches = searches
        self._pending_trials: dict[Search, Trial] = {}

    def needs_screening(self, search: Search) -> bool:
        """Return whether the next trial of `search` is screened: until one passes screening."""
        has_only_pruned_trials = all(trial.status == "pruned" for trial in search.trials)
        return search in self._searches and has_only_pruned_trials and not search.has_stored_result

    def screen_trial(self, search: Search, trial: Trial) -> TrialCoroutine:
        """Return the coroutine that runs the early-stopping fits of `trial`."""
        self._pending_trials[search] = trial
        return search.screen_trial(trial)

    def has_pending_trial(self, search: Search) -> bool:
        """Return whether a trial of `search` is being screened, or is waiting to continue."""
        trial = self._pending_trials.get(search)
        return trial is not None and trial.status == "running"

    def is_waiting(self, trial: Trial) -> bool:
        """Return whether `trial` has been screened and has not continued."""
        return trial.is_screened and any(
            trial is pending_trial for pending_trial in self._pending_trials.values()
        )

    def can_screen(self, free_seconds: float) -> bool:
        """Return whether another screening leaves enough time to finish the best trial."""
        search = self._find_best_search()
        if search is None:
            return True
        return free_seconds > RESERVE_FACTOR * self._pending_trials[search].remaining_seconds

    def continue_best_trial(self, free_seconds: float) -> TrialCoroutine | None:
        """Return the coroutine of the best waiting trial that `_should_continue` accepts, if any.

        The waiting trials with a lower loss than that one are pruned.
        """
        while (search := self._find_best_search()) is not None:
            trial = self._pending_trials.pop(search)
            if self._should_continue(trial, free_seconds):
                return search.run_trial(trial)
            search.prune_trial(trial)
        return None

    def _find_best_search(self) -> Search | None:
        losses = {
            search: trial.screening_loss or 0
            for search, trial in self._pending_trials.items()
            if trial.is_screened
        }
        return min(losses, key=losses.__getitem__, default=None)

    def _should_continue(self, trial: Trial, free_seconds: float) -> bool:
        assert trial.screening_loss is not None
        min_loss = min(
            other.screening_loss
            for search in self._searches
            for other in search.trials
            if other.screening_loss is not None
        )
        if trial.screening_loss == min_loss:
            return True
        if trial.screening_loss <= MAX_LOSS_RATIO * min_loss:
            return MIN_COST_FRACTION * trial.remaining_seconds < free_seconds
        return trial.remaining_seconds < NEGLIGIBLE_COST_FRACTION * free_seconds
