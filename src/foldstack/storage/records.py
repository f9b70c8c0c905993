"""The run record: the data needed to rebuild one submission and to report changed inputs."""

import base64
import gzip
import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.storage.experiments import ArtifactReference, load_experiments
from foldstack.storage.files import read_json, write_atomic, write_json
from foldstack.storage.output import OutputDirectory

RunInputs = dict[str, dict[str, Any]]
ROW_CHECKSUM_DTYPE = "<u2"
SAMPLED_PREDICTION_COUNT = 1000


class Member(ArtifactReference):
    """One trial or import that the ensemble reads.

    Attributes:
        experiment: The name of its experiment.
        weight: Its normalized weight; None if only post-processing reads it.
        retrain: False for an import, and for a pinned experiment from earlier code.
    """

    experiment: str
    weight: float | None
    retrain: bool


class RunRecord(BaseModel):
    """The contents of run.json. docs/storage.md describes each field."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str = ""
    metric: str
    cv_score: float
    cv_standard_error: float
    fold_scores: list[float | None] = []
    submission_sha256: str
    prediction_shift: str | None = None
    inputs: RunInputs
    restored_inputs: RunInputs | None = None
    settings: dict[str, Any]
    folds: dict[str, Any]
    members: list[Member]
    level2: dict[str, Any]
    decision: dict[str, Any]
    postprocessor_inputs: dict[str, int] = Field(
        validation_alias="last_step_reads", serialization_alias="last_step_reads"
    )
    methods: dict[str, list[float]]
    row_checksums: str = Field(validation_alias="row_checks", serialization_alias="row_checks")
    prediction_sample: list[list[float]] | None = None


def hash_content(content: bytes) -> str:
    """Return the SHA-256 of a submission."""
    return hashlib.sha256(content).hexdigest()


def sample_predictions(test_predictions: Array) -> Array:
    """Return evenly spaced rows of `test_predictions`, for comparing runs that differ slightly."""
    return test_predictions[:: test_predictions.size // SAMPLED_PREDICTION_COUNT + 1].astype(float)


def encode_row_checksums(content: bytes) -> str:
    """Return two bytes for each row, which suffice to count the rows that another file changes."""
    return base64.b64encode(_compute_row_checksums(content).tobytes()).decode()


def count_differing_rows(encoded_checksums: str, content: bytes) -> int:
    """Return how many rows of `content` differ from the checksums in `encoded_checksums`."""
    expected = np.frombuffer(base64.b64decode(encoded_checksums), ROW_CHECKSUM_DTYPE)
    actual = _compute_row_checksums(content)
    common_count = min(len(expected), len(actual))
    changed_count = int((expected[:common_count] != actual[:common_count]).sum())
    return changed_count + abs(len(expected) - len(actual))


def _compute_row_checksums(content: bytes) -> Array:
    checksums = [zlib.crc32(line) & 0xFFFF for line in content.splitlines()[1:]]
    return np.array(checksums, ROW_CHECKSUM_DTYPE)


def read_record(path: Path) -> RunRecord:
    """Read a run record of any format.

    Raises:
        FoldstackError: The file is missing or is not a run record.
    """
    if not path.is_file():
        raise FoldstackError(f"There is no run record at {path}. Run `foldstack train` first.")
    try:
        return RunRecord.model_validate(read_json(path))
    except ValidationError as error:
        field_name = error.errors()[0]["loc"][0]
        raise FoldstackError(
            f"{path} is not a run record: `{field_name}` is missing or invalid."
        ) from None


def write_record(path: Path, record: RunRecord) -> None:
    """Write `record` to `path`."""
    write_json(path, record.model_dump())


def publish_submission(output: OutputDirectory, content: bytes, record: RunRecord) -> None:
    """Replace the submission and its record. Both are on disk before either is renamed."""
    write_record(output.pending_record_path, record)
    write_atomic(output.submission_path, content)
    output.pending_record_path.replace(output.record_path)


def archive_run(output: OutputDirectory, content: bytes, record: RunRecord) -> None:
    """Store a run's submission and record under its name, for `restore` and `reproduce`."""
    archive_submission(output, content, record.name)
    write_record(output.get_run_record_path(record.name), record)


def archive_submission(output: OutputDirectory, content: bytes, name: str) -> None:
    """Store `content` as the submission of the run named `name`."""
    _, submission_path = _get_archive_paths(output, name)
    write_atomic(submission_path, gzip.compress(content, compresslevel=1, mtime=0), durable=False)


def read_archived_run(output: OutputDirectory, name: str) -> tuple[bytes, RunRecord]:
    """Return the submission and the record of the run named `name`.

    Raises:
        FoldstackError: Neither the archive nor the ledger contains an intact copy.
    """
    record_path, submission_path = _get_archive_paths(output, name)
    copies = [(record_path, submission_path, gzip.open)] if record_path.exists() else []
    for path in sorted(output.submitted_directory.glob("*.json")):
        copies.append((path, path.with_suffix(".csv"), open))  # type: ignore[arg-type]
    for record_path, submission_path, open_file in copies:
        record = read_record(record_path)
        if record.name != name:
            continue
        try:
            with open_file(submission_path, "rb") as file:
                content = file.read()
        except (OSError, EOFError, zlib.error):
            continue
        if hash_content(content) == record.submission_sha256:
            return content, record
    message = f"The submission of the run {name!r} is missing or corrupt."
    if output.get_run_record_path(name).exists():
        message += f" Rebuild it with `foldstack reproduce {name}`."
    raise FoldstackError(message)


def remove_archived_run(output: OutputDirectory, name: str) -> None:
    """Delete the files that `archive_run` wrote."""
    for path in _get_archive_paths(output, name):
        path.unlink(missing_ok=True)


def _get_archive_paths(output: OutputDirectory, name: str) -> tuple[Path, Path]:
    return output.get_run_record_path(name), output.runs_directory / f"{name}.csv.gz"


def read_submitted_records(submitted_directory: Path) -> list[RunRecord]:
    """Return the record of every upload."""
    return [read_record(path) for path in submitted_directory.glob("*.json")]


def find_referenced_keys(output: OutputDirectory) -> set[str]:
    """Return the artifact keys that an experiment, the last run or the ledger refers to."""
    records = read_submitted_records(output.submitted_directory)
    if output.get_latest_record_path().exists():
        records.append(read_record(output.get_latest_record_path()))
    keys: set[str] = set()
    for experiment in load_experiments(output.experiments_directory):
        keys |= experiment.get_keys()
    for record in records:
        for member in record.members:
            keys |= member.get_keys()
    return keys


def describe_input_changes(
    recorded_inputs: RunInputs, current_inputs: Mapping[str, Mapping[str, Any]]
) -> list[str]:
    """Return one description for each of `current_inputs` that differs from the recorded value."""
    changes = []
    for category, current in current_inputs.items():
        recorded = recorded_inputs.get(category, {})
        for name in sorted(current.keys() | recorded.keys()):
            if current.get(name) != recorded.get(name):
                values = f"was {recorded.get(name)!s:.24}, is {current.get(name)!s:.24}"
                changes.append(f"{category} ({name}: {values})")
    return changes
