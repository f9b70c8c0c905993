"""Export and import OOF and test predictions as CSV or Parquet files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.sample import DEFAULT_ID_NAME
from foldstack.data.submission import SubmissionFormat
from foldstack.exceptions import FoldstackError
from foldstack.pipeline.candidates import (
    load_best_trial,
    load_candidates,
    select_experiments,
    select_stackable,
)
from foldstack.pipeline.prediction_columns import format_trial_columns
from foldstack.pipeline.prediction_files import PredictionFileReader, TrainRows
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session, open_trained_session
from foldstack.storage.aggregation import TrialPredictions
from foldstack.storage.experiments import (
    ArtifactReference,
    Experiment,
    create_timestamp,
    load_experiments,
    save_experiment,
    validate_name,
)
from foldstack.storage.files import write_atomic
from foldstack.storage.hashing import compute_digest
from foldstack.storage.last_run import read_last_run

SPREADSHEET_FORMULA_PATTERN = r"[=@]|[-+][\d.]*[^\d.]"


@dataclass(frozen=True)
class ExportResult:
    """The directory that was written, and the experiments exported with the folds."""

    directory: Path
    experiment_names: list[str]


@dataclass(frozen=True)
class ImportResult:
    """An imported experiment's CV score, and whether a fold column confirmed its folds."""

    name: str
    metric_name: str
    score: float
    are_folds_checked: bool


def export_predictions(project: Project, directory: Path) -> ExportResult:
    """Write the folds, and the predictions of each experiment that the ensemble may use.

    Raises:
        FoldstackError: The project cannot be loaded, or stored predictions are corrupt.
    """
    with limit_threads():
        session = open_trained_session(project)
        trials_by_name = _load_trials(session)
    dataset = session.dataset
    id_name = _get_id_name(dataset.submission_format)
    folds = pd.DataFrame({id_name: dataset.train_ids, "fold": session.splits.fold_indices})
    test_ids = pd.DataFrame({id_name: dataset.test_ids})
    # A spreadsheet would execute such a CSV cell, and escaping it would change the id.
    id_cells = dataset.train_ids.append([dataset.test_ids, pd.Index([id_name])])
    suffix = ".parquet" if id_cells.str.match(SPREADSHEET_FORMULA_PATTERN).any() else ".csv"

    _write_table(directory / f"folds{suffix}", folds)
    for name, trials in trials_by_name.items():
        # With every trial, the importer's ensemble has the same candidates as this one.
        header = format_trial_columns(dataset.target.prediction_columns, len(trials))
        oof = pd.DataFrame(np.hstack([trial.oof for trial in trials]), columns=header)
        test = pd.DataFrame(np.hstack([trial.test for trial in trials]), columns=header)
        _write_table(directory / f"{name}_oof{suffix}", folds.join(oof)[folds["fold"] >= 0])
        _write_table(directory / f"{name}_test{suffix}", test_ids.join(test))
    return ExportResult(directory, list(trials_by_name))


def import_predictions(
    project: Project, name: str, oof_path: Path, test_path: Path
) -> ImportResult:
    """Validate two prediction files, and store them as the experiment `name`.

    Raises:
        FoldstackError: `name` is invalid or in use, or a file does not match the competition.
    """
    validate_name(name)
    output = project.output
    with output.lock(), limit_threads():
        session = open_trained_session(project)
        dataset = session.dataset
        id_names = [_get_id_name(dataset.submission_format), dataset.id_column, DEFAULT_ID_NAME]
        reader = PredictionFileReader(
            dataset.target,
            list(filter(None, id_names)),
            dataset.layout.key_columns,
            session.settings.decimal,
        )
        train_rows = TrainRows(
            dataset.train_file_ids,
            dataset.train_file_indices,
            session.splits.fold_indices,
            dataset.y[: dataset.train_row_count],
        )
        oof_file = reader.read_oof(oof_path, train_rows)
        test_trials = reader.read_test(test_path, dataset.test_ids)
        if oof_file.trials.keys() != test_trials.keys():
            raise FoldstackError(
                f"{oof_path.name} and {test_path.name} do not contain the same trials."
            )
        score = _store_import(session, name, oof_file.trials, test_trials)
    return ImportResult(name, session.metric.name, score, oof_file.has_fold_column)


def _get_id_name(submission_format: SubmissionFormat | None) -> str:
    return DEFAULT_ID_NAME if submission_format is None else submission_format.id_name


def _load_trials(session: Session) -> dict[str, list[TrialPredictions]]:
    """Return the trials of each selected experiment, best first."""
    output = session.project.output
    experiments = load_experiments(output.experiments_directory)
    if not select_stackable(experiments, session.rows_key):
        return {}
    selected = select_experiments(session, experiments, read_last_run(output.last_run_path).models)
    if not selected:
        return {}
    trials_by_name: dict[str, list[TrialPredictions]] = {}
    for candidate in load_candidates(session.store, session.aggregator, session.loss, selected):
        trials_by_name.setdefault(candidate.experiment.name, []).append(candidate.predictions)
    return trials_by_name


def _write_table(path: Path, table: pd.DataFrame) -> None:
    if path.suffix == ".parquet":
        write_atomic(path, table.to_parquet(index=False))
    else:
        write_atomic(path, table.to_csv(index=False, lineterminator="\n").encode())


def _store_import(
    session: Session, name: str, oof_trials: Mapping[str, Array], test_trials: Mapping[str, Array]
) -> float:
    """Save the predictions and their experiment, and return the first trial's CV score."""
    experiments_directory = session.project.output.experiments_directory
    stored_experiments = load_experiments(experiments_directory)
    origin = compute_digest(oof_trials, test_trials, session.rows_key)
    _check_name_available(name, origin, stored_experiments)
    dtype = session.dataset.target.dtype
    references = []
    for index, (trial_name, oof) in enumerate(oof_trials.items()):
        key = f"imports/{name}/{origin}.{index}"
        session.store.save_predictions(
            key, oof.astype(dtype), test_trials[trial_name].astype(dtype)
        )
        references.append(ArtifactReference(file=key, splits=1))
    experiment = Experiment(
        name=name,
        kind="import",
        model=name,
        origin=origin,
        rows=session.rows_key,
        data=session.rows_key,
        entries=references,
        trials=len(references),
        updated=create_timestamp(stored_experiments),
    )
    predictions = load_best_trial(session.store, session.aggregator, experiment)
    estimate = session.scorer.estimate_score(predictions.oof)
    metric = session.metric
    experiment.set_score(
        metric.name, metric.greater_is_better, estimate.score, estimate.standard_error
    )
    save_experiment(experiments_directory, experiment)
    return estimate.score


def _check_name_available(name: str, origin: str, experiments: Sequence[Experiment]) -> None:
    """Allow a name that is in use only for the same predictions, which repairs corrupt files."""
    for experiment in experiments:
        if experiment.name.casefold() == name.casefold() and experiment.origin != origin:
            raise FoldstackError(
                f"There is already an experiment {experiment.name!r}. Choose another name, "
                f"or run `foldstack delete {experiment.name}` first."
            )
