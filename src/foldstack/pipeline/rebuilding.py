"""Rebuild the members of a recorded run from their parameters, with no search."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from foldstack.arrays import Array
from foldstack.config import validate_settings
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.ensemble.spec import EnsembleSpec
from foldstack.exceptions import FoldstackError
from foldstack.execution.factory import create_executor
from foldstack.execution.scheduler import Scheduler, SchedulingPolicy, TrialCoroutine
from foldstack.execution.task import FitTask, TaskError
from foldstack.pipeline.catalog import ModelCatalog
from foldstack.pipeline.project import Project
from foldstack.pipeline.session import Session
from foldstack.pipeline.stacker_factory import create_stacker, predict_test_rows
from foldstack.storage.aggregation import PredictionAggregator, TrialPredictions
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.experiments import ArtifactReference
from foldstack.storage.keys import compute_trial_key
from foldstack.storage.records import Member, RunRecord, describe_input_changes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RebuiltRun:
    """A recorded run, rebuilt with the current code.

    Attributes:
        members: The record's members, with the current artifact keys where they were retrained.
        stack: The fitted second level.
        submission: The bytes of the rebuilt submission.
        combined_predictions: The test predictions before any threshold or post-processing.
    """

    members: list[Member]
    stack: FittedStack
    submission: bytes
    combined_predictions: Array


def open_recorded_session(project: Project, record: RunRecord) -> Session:
    """Load the project under the settings that `record` was made with."""
    project.copy_bundled_tables()
    return Session(project, validate_settings(record.settings))


def rebuild_run(
    session: Session, record: RunRecord, store: ArtifactStore, job_count: int | None
) -> RebuiltRun:
    """Train the members that `store` lacks, refit the second level and predict the test rows.

    Raises:
        FoldstackError: A model failed, or the predictions of an import are missing.
    """
    members = [
        _update_keys(session.catalog, member) if member.retrain else member
        for member in record.members
    ]
    data_changes = describe_input_changes(record.inputs, {"data": session.source_hashes})
    stored_predictions = {
        index: _load_stored_member(session.store, session.aggregator, member, data_changes)
        for index, member in enumerate(members)
        if not member.retrain
    }
    references: list[ArtifactReference] = [member for member in members if member.retrain]
    references += [reference.fallback for reference in references if reference.fallback]
    tasks = [
        FitTask(reference.model, reference.params, split_index, reference.file)
        for reference in references
        for split_index in reference.get_split_indices()
    ]
    run_tasks(session, tasks, store, job_count)
    predictions = []
    for index, member in enumerate(members):
        member_predictions = stored_predictions.get(index) or session.aggregator.load(store, member)
        assert member_predictions is not None
        predictions.append(member_predictions)

    stacker = create_stacker(session, predictions, [""] * len(members), record.postprocessor_inputs)
    stack = stacker.fit(EnsembleSpec(**record.level2), record.decision)
    test_predictions = predict_test_rows(
        stack, predictions, record.postprocessor_inputs, session.shared_frame.test
    )
    assert session.dataset.submission_format is not None
    submission = session.dataset.submission_format.render(test_predictions.final)
    return RebuiltRun(members, stack, submission, test_predictions.combined)


def run_tasks(
    session: Session, tasks: Sequence[FitTask], store: ArtifactStore, job_count: int | None
) -> None:
    """Run the `tasks` that `store` lacks on local workers. Pipelines go to the scratch directory.

    Raises:
        FoldstackError: A task failed.
    """
    unique_tasks = {(task.key, task.split_index): task for task in tasks}.values()
    splits_by_model: dict[str, set[int]] = {}
    for task in unique_tasks:
        splits_by_model.setdefault(task.model_name, set()).add(task.split_index)
    run_coroutines(session, map(_await_task, unique_tasks), splits_by_model, store, job_count)


def run_coroutines(
    session: Session,
    coroutines: Iterable[TrialCoroutine],
    splits_by_model: Mapping[str, Iterable[int]],
    store: ArtifactStore,
    job_count: int | None,
) -> None:
    """Run `coroutines` on local workers. `splits_by_model` must cover every task they yield."""
    output = session.project.output
    gpu_jobs = session.settings.active_gpu_jobs
    with closing(create_executor(output, job_count, None, gpu_jobs=gpu_jobs)) as executor:
        session.broadcast_models(executor, splits_by_model)
        scheduler = Scheduler(executor, store, session.catalog.get_device, output.scratch_directory)
        scheduler.run(SchedulingPolicy(coroutines))


def _await_task(task: FitTask) -> TrialCoroutine:
    try:
        yield [task]
    except TaskError as error:
        raise FoldstackError(f"{task.model_name} failed: {error}") from None


def _update_keys[Reference: ArtifactReference](
    catalog: ModelCatalog, reference: Reference
) -> Reference:
    """Return `reference` with the key of its parameters under the current code and libraries."""
    key = compute_trial_key(reference.model, catalog.get_fit_key(reference.model), reference.params)
    fallback = None if reference.fallback is None else _update_keys(catalog, reference.fallback)
    changes: Mapping[str, object] = {"file": key, "fallback": fallback}
    return reference.model_copy(update=changes)


def _load_stored_member(
    store: ArtifactStore,
    aggregator: PredictionAggregator,
    member: Member,
    data_changes: Sequence[str],
) -> TrialPredictions:
    subject = f"{member.experiment!r} is an import or came from earlier code"
    if data_changes:
        changes = "; ".join(data_changes)
        raise FoldstackError(f"{subject}, and was made on other {changes}. Restore it.")
    predictions = aggregator.load(store, member)
    if predictions is None:
        raise FoldstackError(
            f"{subject}, and its predictions are corrupt or missing. "
            f"Restore {store.root / member.file}-*.parquet from a copy."
        )
    logger.info("%s, so it is read from the store.", subject)
    return predictions
