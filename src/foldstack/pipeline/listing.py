"""List the experiments. This module imports no data library, so `scores` has low latency."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from foldstack.exceptions import FoldstackError
from foldstack.storage.experiments import Experiment, load_experiments
from foldstack.storage.files import read_json
from foldstack.storage.output import OutputDirectory


@dataclass(frozen=True)
class ExperimentSummary:
    """One row of `scores`. The field names are those of `scores --json`.

    Attributes:
        error: The standard error of `score`.
        weight: Its weight in the submission's ensemble, if it has one.
        current: Whether it was made on the latest data and folds.
        added_columns: The columns that the previous experiment of the same model lacked. For a
            run, the comparison is with the previous run.
        removed_columns: The columns that only that previous experiment had.
        comparable: Whether it has the latest rows and folds, so that `compare` can pair it.
        is_submission: Whether it is the run that wrote the submission, or was restored as it.
        members: For a run, the experiments in its ensemble, largest weight first.
        greater_is_better: The direction of `metric`; None if no experiment records it.
    """

    name: str
    kind: str
    metric: str
    score: float | None
    error: float | None
    seconds: float
    trials: int
    weight: float | None
    current: bool
    added_columns: list[str]
    removed_columns: list[str]
    comparable: bool
    is_submission: bool
    members: list[str]
    greater_is_better: bool | None


class _MemberWeight(BaseModel):
    experiment: str
    weight: float | None


class _RecordSummary(BaseModel):
    """The listed fields of a `RunRecord`, whose module would import NumPy."""

    name: str = ""
    submission_sha256: str = ""
    members: list[_MemberWeight] = []

    def compute_weights(self) -> dict[str, float]:
        """Return each experiment's weight, summed over its trials."""
        weights: dict[str, float] = {}
        for member in self.members:
            if member.weight is not None:
                weights[member.experiment] = weights.get(member.experiment, 0) + member.weight
        return weights

    def list_member_names(self) -> list[str]:
        """Return the names of the members' experiments, largest weight first."""
        weights = self.compute_weights()
        names = dict.fromkeys(member.experiment for member in self.members)
        return sorted(names, key=lambda name: -weights.get(name, 0))


def list_experiments(output: OutputDirectory) -> list[ExperimentSummary]:
    """Return every experiment, oldest first."""
    experiments = load_experiments(output.experiments_directory)
    submission = _read_record_summary(output.get_latest_record_path()) or _RecordSummary()
    weights = submission.compute_weights()
    directions = {
        experiment.metric: experiment.greater_is_better
        for experiment in experiments
        if experiment.greater_is_better is not None
    }
    trained = [experiment for experiment in experiments if experiment.kind != "import"]
    previous_columns: dict[str, list[str]] = {}
    summaries = []
    for experiment in experiments:
        has_latest_data = experiment.kind == "import" or experiment.data == trained[-1].data
        is_comparable = experiment.rows == experiments[-1].rows
        record = None
        if experiment.kind == "run":
            record = _read_record_summary(output.get_run_record_path(experiment.name))
            if record is None and experiment.name == submission.name:  # Format 1 has no archive.
                record = submission
        added_columns, removed_columns = _compare_columns(experiment, previous_columns)
        summaries.append(
            ExperimentSummary(
                name=experiment.name,
                kind=experiment.kind,
                metric=experiment.metric,
                score=experiment.score,
                error=experiment.error,
                seconds=experiment.seconds,
                trials=experiment.trials,
                weight=weights.get(experiment.name),
                current=is_comparable and has_latest_data,
                added_columns=added_columns,
                removed_columns=removed_columns,
                comparable=is_comparable,
                is_submission=record == submission,
                members=[] if record is None else record.list_member_names(),
                greater_is_better=directions.get(experiment.metric),
            )
        )
    return summaries


def _read_record_summary(path: Path) -> _RecordSummary | None:
    """Return None if the record is missing or unreadable, which must not prevent the listing."""
    try:
        return _RecordSummary.model_validate(read_json(path))
    except (OSError, FoldstackError, ValidationError):
        return None


def _compare_columns(
    experiment: Experiment, previous_columns: dict[str, list[str]]
) -> tuple[list[str], list[str]]:
    """Return the added and the removed columns, and update `previous_columns` for the next call."""
    if experiment.columns is None:
        return [], []
    series = f"{experiment.kind}/{experiment.model if experiment.kind == 'model' else ''}"
    previous = previous_columns.get(series, experiment.columns)
    previous_columns[series] = experiment.columns
    added_names = set(experiment.columns).difference(previous)
    removed_names = set(previous).difference(experiment.columns)
    return sorted(added_names), sorted(removed_names)
