"""Validate the last run's submission, upload it, and record its scores in the ledger."""

import logging
import shutil
import subprocess
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from foldstack.exceptions import FoldstackError
from foldstack.kaggle.client import KaggleClient
from foldstack.kaggle.credentials import has_credentials
from foldstack.kaggle.uploads import Uploader, format_marker
from foldstack.pipeline.project import Project
from foldstack.pipeline.verification import verify_submission
from foldstack.storage.files import write_atomic
from foldstack.storage.hashing import compute_digest
from foldstack.storage.ledger import LedgerEntry, read_ledger
from foldstack.storage.output import OutputDirectory
from foldstack.storage.records import RunRecord, write_record

logger = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 400
FILE_HASH_LENGTH = 8
RECORD_HASH_LENGTH = 4


@dataclass(frozen=True)
class SubmitResult:
    """The result of `submit_run` for a valid submission.

    Attributes:
        outcome: Whether the file was sent, or else why not.
        path: The submission.
        run_name: The run that wrote it.
        slug: The competition's name on Kaggle, if it is set.
        entry: The file's ledger entry, if Kaggle has the file.
    """

    outcome: Literal["uploaded", "uploaded before", "dry run", "no competition", "no credentials"]
    path: Path
    run_name: str
    slug: str | None
    entry: LedgerEntry | None = None


def submit_run(
    project: Project,
    message: str | None = None,
    *,
    dry_run: bool = False,
    allow_duplicate: bool = False,
    force: bool = False,
) -> SubmitResult:
    """Upload the last run's submission and wait for its score.

    Args:
        project: The competition.
        message: The description on Kaggle; by default, the method and the CV score.
        dry_run: Whether to only validate the file.
        allow_duplicate: Whether to upload a file that Kaggle already has.
        force: Whether to accept test predictions that are far from the OOF distribution.

    Raises:
        FoldstackError: The file is stale or shifted, the upload failed, or Kaggle could not
            score the file.
    """
    output = project.output
    slug = project.settings.competition
    with output.lock():
        record = verify_submission(project)
        if record.prediction_shift and not force:
            raise FoldstackError(
                f"{record.prediction_shift.rstrip('.')}. Nothing was uploaded. If this is "
                "expected, run `foldstack submit --force` (in Python, `force=True`)."
            )
        result = SubmitResult("dry run", output.submission_path, record.name, slug)
        if dry_run:
            return result
        if not slug:
            return replace(result, outcome="no competition")
        if not has_credentials():
            return replace(result, outcome="no credentials")

        uploader = Uploader(KaggleClient(slug), output.ledger_path)
        entry = None if allow_duplicate else uploader.find_confirmed_entry(record.submission_sha256)
        is_uploaded = False
        if entry is None:
            entry = _create_entry(slug, record, message, _find_commit(project.directory), output)
            entry, is_uploaded = uploader.upload(
                output.submission_path, entry, allow_duplicate=allow_duplicate
            )
        uploader.wait_for_score(entry)
    if entry.status == "error":
        raise FoldstackError(
            f"Kaggle could not score the file: {entry.error}. Check the settings and the sample "
            "submission, then train or submit again."
        )
    return replace(result, outcome="uploaded" if is_uploaded else "uploaded before", entry=entry)


def refresh_ledger(output: OutputDirectory) -> list[LedgerEntry]:
    """Return the ledger's entries, after fetching missing scores if Kaggle can be reached."""
    slugs = {
        entry.competition
        for entry in read_ledger(output.ledger_path)
        if entry.status != "error" and entry.private_score is None
    }
    try:
        if slugs and has_credentials():
            with output.lock():
                for slug in sorted(slugs):
                    Uploader(KaggleClient(slug), output.ledger_path).refresh_entries()
    except FoldstackError as error:
        logger.info("New scores were not fetched. %s", error)
    return read_ledger(output.ledger_path)


def _create_entry(
    slug: str, record: RunRecord, message: str | None, commit: str | None, output: OutputDirectory
) -> LedgerEntry:
    """Copy the submission and its record, and return an unconfirmed entry that refers to them."""
    sha256 = record.submission_sha256
    # Two runs can write the same file, so the name identifies the record as well.
    record_hash = compute_digest(record.model_dump())
    stem = f"{sha256[:FILE_HASH_LENGTH]}-{record_hash[:RECORD_HASH_LENGTH]}"
    record_path = output.submitted_directory / f"{stem}.json"
    write_atomic(record_path.with_suffix(".csv"), output.submission_path.read_bytes())
    write_record(record_path, record)
    message = message or f"{record.level2['method']}, CV {record.metric} {record.cv_score:.5f}"
    return LedgerEntry(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        competition=slug,
        sha256=sha256,
        commit=commit,
        metric=record.metric,
        cv_score=record.cv_score,
        message=f"{message[:MAX_MESSAGE_LENGTH]} {format_marker(sha256)}",
        record=record_path.relative_to(output.root).as_posix(),
    )


def _find_commit(directory: Path | None) -> str | None:
    if directory is None or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    return process.stdout.strip() or None
