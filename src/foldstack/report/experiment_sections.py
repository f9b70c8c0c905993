"""The sections about stored results: scores, weights, tuning histories and uploads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldstack.evaluation.metrics import Metric
from foldstack.report import plots
from foldstack.report.section import ScoreRow, Section, build_bars, build_intervals
from foldstack.storage.experiments import Experiment
from foldstack.storage.ledger import LedgerEntry
from foldstack.storage.records import RunRecord
from foldstack.storage.studies import read_trials

MAX_HISTORY_COUNT = 8


def build_score_section(
    metric: Metric, models: Sequence[Experiment], record: RunRecord | None
) -> Section:
    """Return the CV scores of `models`, and of the methods and the submission in `record`."""
    rows = [
        ScoreRow(model.name, model.score, model.error or 0, "model")
        for model in models
        if model.score is not None
    ]
    if record is not None:
        for method, (score, standard_error) in record.methods.items():
            rows.append(ScoreRow(method, score, standard_error, "method"))
        rows.append(ScoreRow("submission", record.cv_score, record.cv_standard_error, "submission"))
    direction = "higher" if metric.greater_is_better else "lower"
    caption = (
        f"CV {metric.name} with its standard error; {direction} is better. "
        "Base models are gray, and ensemble methods are blue."
    )
    return Section("Scores", caption, intervals=build_intervals(rows))


def compute_experiment_weights(record: RunRecord | None) -> dict[str, float]:
    """Return each experiment's nonzero weight in `record`, summed over its trials."""
    weights: dict[str, float] = {}
    for member in [] if record is None else record.members:
        if member.weight:
            weights[member.experiment] = weights.get(member.experiment, 0) + member.weight
    return weights


def build_weight_section(record: RunRecord | None) -> Section:
    """Return each experiment's weight in the ensemble of `record`."""
    heading = "Ensemble weights"
    weights = compute_experiment_weights(record)
    if not weights:
        return Section(heading, "There is no ensemble, or its meta-learner has no weights.")
    sorted_weights = dict(sorted(weights.items(), key=lambda item: -item[1]))
    return Section(heading, "Summed over each model's trials.", bars=build_bars(sorted_weights))


def build_tuning_section(studies_directory: Path, models: Sequence[Experiment]) -> Section:
    """Return the loss history of the first `MAX_HISTORY_COUNT` tuned `models`."""
    heading = "Tuning progress"
    tuned_models = [model for model in models if model.kind == "model" and model.trials > 1]
    histories = {}
    for model in tuned_models[:MAX_HISTORY_COUNT]:
        study_name = "-".join(model.origin.split("/")[:2])
        study_path = studies_directory / f"{study_name}.log"
        trials = read_trials(study_path)[: model.trials] if study_path.is_file() else []
        is_complete = np.array([trial.state.name == "COMPLETE" for trial in trials], bool)
        if is_complete.any():
            seconds = np.cumsum([trial.user_attrs["seconds"] for trial in trials])
            losses = np.array([trial.value for trial in trials], float)
            histories[model.name] = seconds[is_complete], losses[is_complete]
    if not histories:
        return Section(heading, "No model has more than one trial.")
    return Section(heading, "Each marker is a completed trial.", plots.plot_tuning(histories))


def build_upload_section(ledger: Sequence[LedgerEntry], metric_name: str) -> Section:
    """Return the public score of each upload against its CV score."""
    heading = "CV score against public score"
    scores = {
        upload_number: (entry.cv_score, entry.public_score)
        for upload_number, entry in enumerate(ledger, start=1)
        if entry.metric == metric_name and entry.public_score is not None
    }
    if not scores:
        return Section(heading, "No submission has a public score yet.")
    return Section(heading, "Numbered in the order of upload.", plots.plot_leaderboard(scores))
