"""The typed results of `train_models` and `fit_ensemble`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.pipeline.fitted_ensemble import FittedEnsemble
from foldstack.storage.records import RunRecord

ExperimentSource = Literal["trained", "stored", "pinned", "imported"]


@dataclass(frozen=True)
class LeaderboardEntry:
    """The best trial of one experiment that the ensemble could use.

    Attributes:
        name: The experiment's name.
        score: The CV score.
        standard_error: Its standard error.
        weight: The ensemble weight, summed over the trials; None if no trial was selected.
        trial_count: The trials that the search ran.
        pruned_count: How many of them were pruned.
        finished_fold_count: For a partial trial, its finished folds; otherwise None.
        source: Whether this command trained it, or why else it is included.
    """

    name: str
    score: float
    standard_error: float
    weight: float | None
    trial_count: int
    pruned_count: int
    finished_fold_count: int | None
    source: ExperimentSource


@dataclass(frozen=True)
class TrialFailure:
    """The failed trials of one model, with the first one's error message."""

    model_name: str
    trial_numbers: list[int]
    message: str
    is_timeout: bool


@dataclass(frozen=True)
class SearchReport:
    """A summary of the search for base models.

    Attributes:
        fit_count: The number of fits that were not cached.
        skipped_names: The default models that are too slow for this table and budget.
        unfinished_names: The models that finished no fold within the time budget.
        screened_out_names: The models whose every trial was pruned after early stopping.
        failures: The trials that failed.
        exceeded_limits: By model name, the size limit that the table exceeds.
    """

    fit_count: int
    skipped_names: list[str]
    unfinished_names: list[str]
    screened_out_names: list[str]
    failures: list[TrialFailure]
    exceeded_limits: dict[str, str]


@dataclass(frozen=True)
class TrainingProgress:
    """A snapshot of a running search.

    The best model is None until a trial completes. `remaining_seconds` is None while the cost of
    an unfinished model is unknown.
    """

    finished_trial_count: int
    finished_fit_count: int
    remaining_seconds: float | None
    metric_name: str
    best_model_name: str | None
    best_score: float | None


@dataclass(frozen=True)
class RunResult:
    """A finished run.

    Attributes:
        record: As written to run.json.
        submission: The bytes of the submission; empty without a test table.
        submission_path: Where they were written.
        target: Defines the prediction columns.
        oof_predictions: The nested-CV predictions, of shape (train_row_count, output_count).
        test_predictions: In the order of the test table.
        leaderboard: The experiments, best score first.
        stage_scores: The CV score and standard error after each ensemble stage, in order.
        postprocessed_row_counts: The OOF rows and the test rows that `adjust` changed, if it ran.
        candidate_count: The number of trials and imports that the ensemble could select.
        insignificant_methods: The unused methods that score better, but not significantly.
        unweighted_names: The models that ignored the sample weights.
        search: None if the command did not train.
        ensemble: None unless `TrainOptions.keeps_ensemble` is set.
    """

    record: RunRecord
    submission: bytes
    submission_path: Path
    target: Target
    oof_predictions: Array
    test_predictions: Array
    leaderboard: list[LeaderboardEntry]
    stage_scores: dict[str, tuple[float, float]]
    postprocessed_row_counts: tuple[int, int] | None
    candidate_count: int
    insignificant_methods: list[str]
    unweighted_names: list[str] = field(default_factory=list)
    search: SearchReport | None = None
    ensemble: FittedEnsemble | None = None
