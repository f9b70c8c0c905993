"""Fit the members of the last run, and assemble them into a `FittedEnsemble`."""

import pickle
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.exceptions import FoldstackError, format_values
from foldstack.execution.scheduler import get_pipeline_path
from foldstack.execution.task import FitTask
from foldstack.features.feature_sets import FeatureSet, FittedFunctions
from foldstack.pipeline.fitted_ensemble import FittedEnsemble, load, read_rows
from foldstack.pipeline.fitted_members import FittedMember, FittedMembers
from foldstack.pipeline.model_file import check_model_path
from foldstack.pipeline.project import Project
from foldstack.pipeline.rebuilding import open_recorded_session, rebuild_run, run_tasks
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session
from foldstack.pipeline.source_bundle import collect_source_bundle
from foldstack.storage import records
from foldstack.storage.aggregation import select_test_splits
from foldstack.storage.files import write_atomic
from foldstack.storage.records import Member

MAX_LISTED_NAMES = 12
# The relative tolerance between the predictions of an ensemble and of its reloaded copy.
RELOAD_TOLERANCE = 1e-5


@dataclass(frozen=True)
class SavedModel:
    """The result of `save_ensemble`.

    Attributes:
        path: The model file.
        run_name: The run that it reproduces.
        member_count: The members that were fitted.
        fit_count: Their fold models.
        differing_row_count: The number of submission rows that differ with the current libraries.
        is_gpu_run: Whether a member trained on a GPU, where a second fit differs from the first.
    """

    path: Path
    run_name: str
    member_count: int
    fit_count: int
    differing_row_count: int
    is_gpu_run: bool


def save_ensemble(project: Project, path: Path, job_count: int | None = None) -> SavedModel:
    """Fit the last run's ensemble and write it to `path`.

    Raises:
        FoldstackError: The ensemble has imports or members from earlier code, the data or the code
            have changed since the run, `path` contains something other than a model, or the saved
            model would not work without the competition directory.
    """
    output = project.output
    check_model_path(path)
    with output.lock(), limit_threads():
        record = records.read_record(output.get_latest_record_path())
        accessed_indices = set(record.postprocessor_inputs.values())
        _check_fittable(
            [
                member
                for index, member in enumerate(record.members)
                if member.weight != 0 or index in accessed_indices
            ]
        )
        session = open_recorded_session(project, record)
        inputs = session.describe_inputs()
        compared_inputs = {category: inputs[category] for category in ("data", "code")}
        if changes := records.describe_input_changes(record.inputs, compared_inputs):
            raise FoldstackError(
                f"The last run came from other {'; '.join(changes)}. Train again, then save."
            )
        rebuilt = rebuild_run(session, record, session.store, job_count)
        used_members = _select_used_members(
            session.splits, rebuilt.stack, rebuilt.members, record.postprocessor_inputs
        )
        _check_fittable([member for member, _ in used_members.values()])
        tasks = [
            FitTask(member.model, member.params, split_index, member.file, returns_pipeline=True)
            for member, split_indices in used_members.values()
            for split_index in split_indices
        ]
        # A fit that is not deterministic must not replace the run's stored predictions.
        run_tasks(session, tasks, session.create_scratch_store(), job_count)
        ensemble = assemble_ensemble(
            session,
            rebuilt.stack,
            rebuilt.members,
            record.postprocessor_inputs,
            output.scratch_directory,
        )
        ensemble.source_bundle = collect_source_bundle(
            project.code_directories,
            session.code.modules,
            excluded_paths=[output.root, path],
            functions=[
                session.code.features,
                session.code.adjust,
                *session.code.feature_groups.values(),
            ],
        )
        test_rows = read_rows(project.find_sources()["test"])
        _write_verified_model(ensemble, path, test_rows, rebuilt.submission)
    differing_row_count = records.count_differing_rows(record.row_checksums, rebuilt.submission)
    member_count = len({task.key for task in tasks})
    is_gpu_run = record.prediction_sample is not None
    return SavedModel(path, record.name, member_count, len(tasks), differing_row_count, is_gpu_run)


def assemble_ensemble(
    session: Session,
    stack: FittedStack,
    members: Sequence[Member],
    accessed_members: Mapping[str, int],
    pipeline_directory: Path,
) -> FittedEnsemble:
    """Combine `stack` with the members' pipelines, which this command's workers have just fitted.

    Args:
        session: Supplies the schema and the fitted features.
        stack: The fitted second level. Its members are the first of `members`.
        members: The members of the run record.
        accessed_members: The index in `members` of each name that `adjust` reads.
        pipeline_directory: Contains the pickled pipelines.
    """
    catalog, dataset = session.catalog, session.dataset
    feature_sets: list[FeatureSet] = []
    split_indices_by_set: list[set[int]] = []
    fitted_members = {}
    used_members = _select_used_members(session.splits, stack, members, accessed_members)
    for role, (member, split_indices) in used_members.items():
        feature_set = replace(catalog.get_feature_set(member.model), name="")
        if feature_set not in feature_sets:
            feature_sets.append(feature_set)
            split_indices_by_set.append(set())
        set_index = feature_sets.index(feature_set)
        split_indices_by_set[set_index].update(split_indices)
        paths = {
            index: get_pipeline_path(pipeline_directory, member.file, index)
            for index in split_indices
        }
        pipelines = {index: pickle.loads(path.read_bytes()) for index, path in paths.items()}
        extra_usage = catalog.get_model(member.model).extra
        fitted_members[role] = FittedMember(set_index, extra_usage, pipelines)
    fitted_feature_sets = [
        catalog.build_fitted_features(feature_set, sorted(split_indices))
        for feature_set, split_indices in zip(feature_sets, split_indices_by_set, strict=True)
    ]
    postprocess_features = None
    if stack.has_postprocessor:
        postprocess_features = FittedFunctions(session.frames, session.shared_functions)
    return FittedEnsemble(
        schema=dataset.schema,
        members=FittedMembers(fitted_feature_sets, fitted_members),
        stack=stack,
        postprocess_features=postprocess_features,
        submission_format=dataset.submission_format,
    )


def _select_used_members(
    splits: CVSplits,
    stack: FittedStack,
    members: Sequence[Member],
    accessed_members: Mapping[str, int],
) -> dict[int | str, tuple[Member, list[int]]]:
    """Return the members that prediction reads, each with the splits whose models it averages.

    A key is an index in the stack, or a name that `adjust` reads.
    """
    used_members: dict[int | str, tuple[Member, list[int]]] = {}
    is_blend = stack.spec.method == "blend"
    for member_index in stack.required_members:
        trained_indices = members[member_index].get_split_indices()
        split_indices = select_test_splits(splits, trained_indices, is_blend)
        used_members[member_index] = members[member_index], split_indices
    for name, index in accessed_members.items():
        trained_indices = members[index].get_split_indices()
        used_members[name] = members[index], select_test_splits(splits, trained_indices, False)
    return used_members


def _check_fittable(members: Sequence[Member]) -> None:
    names = sorted({member.experiment for member in members if not member.retrain})
    if names:
        raise FoldstackError(
            f"The ensemble uses {format_values(names, MAX_LISTED_NAMES)}: imported predictions or "
            "an experiment from earlier code, which cannot predict new rows. Stack without them, "
            "with `foldstack stack --models` or `leave_out`, then save."
        )


def _write_verified_model(
    ensemble: FittedEnsemble, path: Path, test_rows: pd.DataFrame, submission: bytes
) -> None:
    """Write `path` only if a copy, loaded in an empty directory, predicts like `ensemble`."""
    advice = (
        "If the code reads a file, keep that file in the competition directory, outside the output "
        "directory, and write its relative path as a string. Hidden files and credentials are "
        "never copied."
    )
    subject = f"{path} was not written: without the competition directory, the model"
    with tempfile.TemporaryDirectory(prefix="foldstack-save-") as directory:
        candidate_path = Path(directory) / "model"
        ensemble.save(candidate_path)
        try:
            with chdir(directory):
                reloaded = load(candidate_path)
                is_identical = reloaded.render_submission(test_rows) == submission
                predictions = None if is_identical else reloaded.compute_predictions(test_rows)
        except FoldstackError as error:
            raise FoldstackError(f"{subject} fails. {error}\n{advice}") from error
        if predictions is not None:
            expected = ensemble.compute_predictions(test_rows)
            # A model with random predictions differs from itself too.
            if not _are_close(predictions, expected) and _are_close(
                ensemble.compute_predictions(test_rows), expected
            ):
                raise FoldstackError(f"{subject} predicts other values. {advice}")
        write_atomic(path, candidate_path.read_bytes())


def _are_close(actual: Array, expected: Array) -> bool:
    tolerance = RELOAD_TOLERANCE * float(np.std(expected))
    return np.allclose(actual, expected, RELOAD_TOLERANCE, tolerance, equal_nan=True)
