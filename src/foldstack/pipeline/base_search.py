"""Run the searches for base models under the run's budget."""

import logging
from collections.abc import Callable
from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.execution.executor import Executor
from foldstack.execution.scheduler import Scheduler
from foldstack.pipeline.checkpoints import Checkpointer
from foldstack.pipeline.results import SearchReport, TrainingProgress, TrialFailure
from foldstack.pipeline.search_plan import plan_searches
from foldstack.pipeline.session import Session
from foldstack.search.budgets import TimeBudget, TrialBudget
from foldstack.search.ensemble_cost import EnsembleCost
from foldstack.search.search import Search
from foldstack.search.statistics import get_prediction_splits
from foldstack.search.trial import Trial
from foldstack.storage.aggregation import TrialPredictions

logger = logging.getLogger(__name__)

# Called on every poll. Its argument is lazy, because computing the progress evaluates the metric.
ProgressCallback = Callable[[Callable[[], TrainingProgress]], None]


class BaseModelSearch:
    """The first level of one training run.

    Args:
        session: The dataset, the models and the settings.
        executor: Runs the fits.
        label: The value of `train --name`, or None.
        pipeline_directory: If set, every fitted pipeline is kept there.

    Attributes:
        plan: The searches.
        checkpointer: Saves their results as experiments.
    """

    def __init__(
        self,
        session: Session,
        executor: Executor,
        label: str | None,
        pipeline_directory: Path | None,
    ):
        self._session = session
        self._executor = executor
        self.plan = plan_searches(session, executor.slot_counts, pipeline_directory is not None)
        self.checkpointer = Checkpointer(session, self.plan.all_searches, label)
        self._scheduler = Scheduler(
            executor, session.store, session.catalog.get_device, pipeline_directory
        )
        self._best_trial: Trial | None = None
        self._best_score: float | None = None

    def run(self, start_time: float, on_progress: ProgressCallback | None) -> None:
        """Search until the budget is spent, and save the experiments.

        Args:
            start_time: The monotonic time from which a time budget counts.
            on_progress: Called while fits run.

        Raises:
            FoldstackError: No model has a result, or every trial of a user's model failed.
        """
        session, plan = self._session, self.plan
        session.broadcast_models(
            self._executor,
            {search.name: self._get_split_indices(search) for search in plan.all_searches},
        )
        logger.info(
            "Training on %s rows in %s folds.",
            f"{session.dataset.train_row_count:,}",
            session.splits.fold_count,
        )
        if plan.baseline is not None:  # It has no deadline, so any budget yields a fitted model.
            self._scheduler.run(TrialBudget([plan.baseline], self._executor.slot_counts))
        budget = self._create_budget(start_time)

        def handle_poll() -> None:
            if on_progress is not None:
                on_progress(lambda: self._get_progress(budget))
            self._check_user_models(is_final=False)
            self.checkpointer.checkpoint_if_due()

        self._scheduler.run(budget, handle_poll)
        self._executor.close()
        self._collect_partial_trials()
        self._check_user_models(is_final=True)
        if not self.get_predictions():
            raise self._build_no_model_error()
        self.checkpointer.save_experiments(is_final=True)

    def get_predictions(self) -> dict[str, TrialPredictions]:
        """Return the predictions of the retained trials, by artifact key."""
        return {
            trial.reference.file: trial.predictions
            for search in self.plan.all_searches
            for trial in search.retained_trials
            if trial.reference is not None and trial.predictions is not None
        }

    def build_report(self) -> SearchReport:
        """Summarize the skipped models, the unfinished models and the failed trials."""
        unfinished_names = []
        screened_out_names = []
        failures = []
        for search in self.plan.all_searches:
            failed_trials = [trial for trial in search.trials if trial.status == "failed"]
            if search.trials and all(trial.status == "pruned" for trial in search.trials):
                screened_out_names.append(search.name)
            elif not search.retained_trials and all(trial.is_timed_out for trial in failed_trials):
                unfinished_names.append(search.name)
            for is_timeout in (True, False):
                trials = [trial for trial in failed_trials if trial.is_timed_out == is_timeout]
                if trials:
                    numbers = [trial.number for trial in trials]
                    failures.append(TrialFailure(search.name, numbers, trials[0].error, is_timeout))
        fit_count = self._scheduler.fit_count
        return SearchReport(
            fit_count,
            self.plan.skipped_names,
            unfinished_names,
            screened_out_names,
            failures,
            self.plan.exceeded_limits,
        )

    def _get_split_indices(self, search: Search) -> list[int]:
        splits = self._session.splits
        stopping_indices = splits.stopping_indices if search.model.early_stopping else []
        return [*get_prediction_splits(splits, search.model.refit), *stopping_indices]

    def _create_budget(self, start_time: float) -> TimeBudget | TrialBudget:
        session, slot_counts = self._session, self._executor.slot_counts
        settings, dataset = session.settings, session.dataset
        if settings.time is None:
            return TrialBudget(self.plan.searches, slot_counts)
        ensemble_cost = EnsembleCost(
            train_row_count=dataset.train_row_count,
            test_row_count=len(dataset.test),
            output_count=dataset.target.output_count,
            target_count=len(dataset.target.components),
            tunes_threshold=session.metric.needs == "label",
            has_custom_meta_learner=session.meta_learner is not None,
        )
        return TimeBudget(
            self.plan.searches,
            end_time=start_time + settings.time,
            total_seconds=settings.time,
            slot_counts=slot_counts,
            estimate_ensemble_seconds=ensemble_cost.estimate_seconds,
            are_all_primary=settings.models is not None,
            user_model_names=session.catalog.user_model_names,
            has_baseline=self.plan.baseline is not None,
        )

    def _collect_partial_trials(self) -> None:
        """Keep the finished folds of the trials that the deadline or a timeout interrupted."""
        leave_out = self._session.settings.leave_out
        complete_trials = [
            trial
            for search in self.plan.all_searches
            if search.name not in leave_out or search is self.plan.baseline
            for trial in search.retained_trials
        ]
        fallback = min(complete_trials, key=lambda trial: trial.loss or 0, default=None)
        has_only_baseline = all(not search.retained_trials for search in self.plan.searches)
        # In time order, the errors of one period do not predict those of the next, so a partial
        # trial could receive an ensemble weight based only on the fallback's periods.
        if self._session.splits.is_time_ordered and not has_only_baseline:
            return
        for search in self.plan.searches:
            for trial in search.trials:
                if trial.status == "running" or trial.is_timed_out:
                    search.runner.collect_finished_folds(trial, self._session.store, fallback)

    def _check_user_models(self, is_final: bool) -> None:
        """Raise `FoldstackError` if every trial of a user's model has failed."""
        for search in self.plan.searches:
            if search.name not in self._session.catalog.user_model_names:
                continue
            if search.is_timed_out or (search.can_sample and not is_final):
                continue
            trials = [trial for trial in search.trials if trial.status != "running" or not is_final]
            has_only_failures = all(trial.status == "failed" for trial in trials)
            if trials and has_only_failures and not search.retained_trials:
                raise FoldstackError(
                    f"Every trial of the model {search.name!r} failed: {trials[0].error}"
                )

    def _build_no_model_error(self) -> FoldstackError:
        report = self.build_report()
        cause = "Every model failed."
        if report.unfinished_names:
            cause = (
                f"No model finished a fold within `time` = {self._session.settings.time:g} s: "
                f"{', '.join(report.unfinished_names)}. Increase `time`."
            )
        details = [f"{failure.model_name}: {failure.message}" for failure in report.failures]
        return FoldstackError("\n".join([cause, *details]))

    def _get_progress(self, budget: TimeBudget | TrialBudget) -> TrainingProgress:
        searches, scorer = self.plan.all_searches, self._session.scorer
        best_trials = {
            search.name: trials[0] for search in searches if (trials := search.retained_trials)
        }
        best_name = min(best_trials, key=lambda name: best_trials[name].loss or 0, default=None)
        if best_name is not None and best_trials[best_name] is not self._best_trial:
            self._best_trial = best_trials[best_name]
            assert self._best_trial.predictions is not None
            predictions = self._best_trial.predictions.oof[scorer.scored_indices]
            self._best_score = scorer.compute_score(predictions, scorer.scored_indices)
        statuses = [trial.status for search in searches for trial in search.trials]
        finished_count = len(statuses) - statuses.count("running")
        has_estimate = isinstance(budget, TimeBudget) or all(map(_has_cost_estimate, searches))
        return TrainingProgress(
            finished_trial_count=finished_count,
            finished_fit_count=self._scheduler.fit_count,
            remaining_seconds=budget.estimate_remaining_seconds() if has_estimate else None,
            metric_name=scorer.metric.name,
            best_model_name=best_name,
            best_score=self._best_score,
        )


def _has_cost_estimate(search: Search) -> bool:
    """Return whether the remaining cost is known. A user's model needs one complete trial."""
    finished_count = sum(trial.status != "running" for trial in search.trials)
    return finished_count >= search.trial_limit or search.estimate_trial_seconds() > 0
