"""Upload a file at most once, and keep its ledger entry in sync with Kaggle."""

import time
from collections.abc import Iterable
from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.kaggle.client import (
    KaggleClient,
    KaggleRequestError,
    KaggleUnavailableError,
    Submission,
)
from foldstack.storage.ledger import LedgerEntry, read_ledger, write_ledger

SCORE_TIMEOUT_SECONDS = 300
INITIAL_POLL_SECONDS = 0.25
MAX_POLL_SECONDS = 10
MARKER_HASH_LENGTH = 12


def format_marker(sha256: str) -> str:
    """Return the text by which a file is recognised in Kaggle's list of submissions."""
    return f"[foldstack {sha256[:MARKER_HASH_LENGTH]}]"


class Uploader:
    """Uploads files to one competition and writes every change to the ledger.

    Kaggle has no idempotency key. Each description therefore ends with the file's marker, which
    finds an upload whose response or ledger entry was lost. The caller holds the output lock.

    Args:
        client: The competition's client.
        ledger_path: The ledger to read and write.
    """

    def __init__(self, client: KaggleClient, ledger_path: Path):
        self._client = client
        self._ledger_path = ledger_path
        self._entries = read_ledger(ledger_path)

    def find_confirmed_entry(self, sha256: str) -> LedgerEntry | None:
        """Return the file's latest ledger entry that Kaggle confirmed and did not fail to score."""
        for entry in reversed(self._select_entries()):
            if entry.sha256 == sha256 and entry.status in ("pending", "complete"):
                return entry
        return None

    def upload(
        self, path: Path, entry: LedgerEntry, *, allow_duplicate: bool
    ) -> tuple[LedgerEntry, bool]:
        """Upload the file at `path`, unless Kaggle already has it and `allow_duplicate` is False.

        Args:
            path: The submission.
            entry: The unconfirmed entry that describes it.
            allow_duplicate: Whether to upload a file that Kaggle already has.

        Returns:
            The file's entry, and whether this call uploaded it.
        """
        submissions = self._client.list_submissions()
        self._synchronize_entries(submissions)
        # Kaggle never received an earlier attempt that is still unconfirmed.
        failed_attempts = [
            other
            for other in self._select_entries()
            if other.sha256 == entry.sha256 and not other.ref
        ]
        self._entries = [other for other in self._entries if other not in failed_attempts]
        if not allow_duplicate and (earlier_entry := self._find_earlier_upload(entry, submissions)):
            self._save_ledger()
            return earlier_entry, False

        # The entry is written first, so that a crash cannot leave an upload unrecorded.
        self._entries.append(entry)
        self._save_ledger()
        try:
            entry.ref = self._client.upload_submission(path, entry.message)
            entry.status = "pending"
        except KaggleRequestError:
            self._entries.pop()
            raise
        except KaggleUnavailableError:
            # The request may have succeeded without a response.
            earlier_refs = {submission.ref for submission in submissions}
            submissions = self._client.list_submissions()
            self._synchronize_entries(item for item in submissions if item.ref not in earlier_refs)
            if not entry.ref:
                raise
        finally:
            self._save_ledger()
        return entry, True

    def wait_for_score(self, entry: LedgerEntry) -> None:
        """Update `entry` until it is no longer pending, for at most `SCORE_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + SCORE_TIMEOUT_SECONDS
        poll_seconds = INITIAL_POLL_SECONDS
        while entry.ref and entry.status == "pending" and time.monotonic() < deadline:
            time.sleep(poll_seconds)
            poll_seconds = min(2 * poll_seconds, MAX_POLL_SECONDS)
            try:
                _update_entry(entry, self._client.fetch_submission(entry.ref))
            except FoldstackError as error:
                raise FoldstackError(
                    f"The file is uploaded, but its score is unknown. {error}"
                ) from None
        self._save_ledger()

    def refresh_entries(self) -> None:
        """Fetch the status and scores of all of the competition's entries."""
        self._synchronize_entries(self._client.list_submissions())
        self._save_ledger()

    def _find_earlier_upload(
        self, entry: LedgerEntry, submissions: Iterable[Submission]
    ) -> LedgerEntry | None:
        """Return the file's entry, adding `entry` if only Kaggle has a record of the upload."""
        if confirmed_entry := self.find_confirmed_entry(entry.sha256):
            return confirmed_entry
        marker = format_marker(entry.sha256)
        for submission in submissions:
            if marker in submission.description and submission.status != "error":
                entry.message = submission.description
                _update_entry(entry, submission)
                self._entries.append(entry)
                return entry
        return None

    def _synchronize_entries(self, submissions: Iterable[Submission]) -> None:
        """Update the entries from `submissions`, matching an unconfirmed one by its marker."""
        entries = self._select_entries()
        entries_by_ref = {entry.ref: entry for entry in entries if entry.ref}
        unconfirmed_entries = {format_marker(item.sha256): item for item in entries if not item.ref}
        for submission in submissions:
            markers = [marker for marker in unconfirmed_entries if marker in submission.description]
            if submission.ref in entries_by_ref:
                _update_entry(entries_by_ref[submission.ref], submission)
            elif markers:
                _update_entry(unconfirmed_entries.pop(markers[0]), submission)

    def _select_entries(self) -> list[LedgerEntry]:
        return [entry for entry in self._entries if entry.competition == self._client.slug]

    def _save_ledger(self) -> None:
        write_ledger(self._ledger_path, self._entries)


def _update_entry(entry: LedgerEntry, submission: Submission) -> None:
    entry.ref = submission.ref
    entry.status = submission.status
    entry.public_score = submission.public_score
    entry.private_score = submission.private_score
    entry.error = submission.error
