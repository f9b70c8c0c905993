"""Rebuild a recorded submission in an empty store, and compare it with the record."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldstack.arrays import Array
from foldstack.exceptions import build_unknown_name_error
from foldstack.pipeline.project import Project
from foldstack.pipeline.rebuilding import open_recorded_session, rebuild_run
from foldstack.pipeline.runtime import limit_threads
from foldstack.storage import records
from foldstack.storage.experiments import NAME_PATTERN
from foldstack.storage.files import write_atomic
from foldstack.storage.ledger import read_ledger
from foldstack.storage.records import RunRecord

SOLUTION_FILE_NAME = "solution.json"
# The largest `gpu_deviation` of a successful reproduction.
GPU_TOLERANCE = 0.05


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce_run`.

    Attributes:
        record: The record that was rebuilt.
        record_path: Its file.
        rebuilt_path: The rebuilt submission.
        submission_path: The submission, if the rebuilt file was also written there; else None.
        is_identical: Whether that file has the recorded hash.
        differing_row_count: How many of its `row_count` rows differ.
        changes: The inputs that differ from the record's.
        public_score: The ledger's public score for the recorded file, if it has one.
        gpu_deviation: For a GPU run, the root mean square difference from the recorded
            predictions, as a fraction of their standard deviation. None for another run, and if
            the code or the data changed, since the predictions precede post-processing.
    """

    record: RunRecord
    record_path: Path
    rebuilt_path: Path
    submission_path: Path | None
    is_identical: bool
    differing_row_count: int
    row_count: int
    changes: list[str]
    public_score: float | None
    gpu_deviation: float | None

    @property
    def is_successful(self) -> bool:
        """Whether the file is identical or, for a GPU run, within `GPU_TOLERANCE`."""
        is_within_tolerance = self.gpu_deviation is not None and self.gpu_deviation <= GPU_TOLERANCE
        return self.is_identical or is_within_tolerance


def parse_record_argument(argument: str | os.PathLike[str] | None) -> Path | str | None:
    """Return a run's name unchanged, and the path of a record file as an absolute `Path`."""
    if argument is None:
        return None
    path = Path(argument)
    is_file = path.suffix == ".json" or path.is_file()
    if isinstance(argument, str) and re.fullmatch(NAME_PATTERN, argument) and not is_file:
        return argument
    return path.resolve()


def reproduce_run(
    project: Project, source: Path | str | None = None, job_count: int | None = None
) -> Reproduction:
    """Rebuild a recorded submission.

    An identical file becomes the submission if there is none yet. If `source` is a run's name, the
    file is also archived for `restore`.

    Args:
        project: The competition.
        source: A record's path or a run's name; by default, solution.json or else the last run.
        job_count: The maximum local worker count; None for one per core.

    Raises:
        FoldstackError: The run is unknown, the record is invalid, or a member can be neither
            retrained nor read.
    """
    output = project.output
    record_path = _find_record_path(project, source)
    record = records.read_record(record_path)
    with output.lock(), limit_threads():
        session = open_recorded_session(project, record)
        rebuilt_run = rebuild_run(session, record, session.create_scratch_store(), job_count)
        content = rebuilt_run.submission
        write_atomic(output.reproduced_path, content)
        is_identical = records.hash_content(content) == record.submission_sha256
        if is_identical and isinstance(source, str):
            records.archive_submission(output, content, source)
        is_published = is_identical and not output.submission_path.exists()
        if is_published:
            records.publish_submission(output, content, record)
    inputs = session.describe_inputs()
    del inputs["setting"]  # The record's own settings were used.
    source_inputs = {category: inputs[category] for category in ("data", "code")}
    gpu_deviation = None
    if not records.describe_input_changes(record.inputs, source_inputs):
        gpu_deviation = _compute_deviation(record, rebuilt_run.combined_predictions)
    public_scores = [
        entry.public_score
        for entry in read_ledger(output.ledger_path)
        if entry.sha256 == record.submission_sha256 and entry.public_score is not None
    ]
    return Reproduction(
        record=record,
        record_path=record_path,
        rebuilt_path=output.reproduced_path,
        submission_path=output.submission_path if is_published else None,
        is_identical=is_identical,
        differing_row_count=records.count_differing_rows(record.row_checksums, content),
        row_count=len(session.dataset.test),
        changes=records.describe_input_changes(record.inputs, inputs),
        public_score=next(iter(public_scores), None),
        gpu_deviation=gpu_deviation,
    )


def _compute_deviation(record: RunRecord, test_predictions: Array) -> float | None:
    expected = np.array(record.prediction_sample or [])
    actual = records.sample_predictions(test_predictions)
    if not expected.size or expected.shape != actual.shape:
        return None
    variances = np.maximum(expected.var(axis=0), np.finfo(np.float32).tiny)
    return float(np.sqrt(np.mean(np.square(actual - expected) / variances)))


def _find_record_path(project: Project, source: Path | str | None) -> Path:
    output = project.output
    if isinstance(source, Path):
        return source
    if source is not None:
        if source not in (run_names := output.list_archived_runs()):
            raise build_unknown_name_error("run", source, run_names)
        return output.get_run_record_path(source)
    if project.directory is not None and (project.directory / SOLUTION_FILE_NAME).exists():
        return project.directory / SOLUTION_FILE_NAME
    return output.get_latest_record_path()
