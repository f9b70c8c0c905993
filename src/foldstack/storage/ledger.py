"""The ledger: one JSON line for each upload to Kaggle."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from foldstack.exceptions import FoldstackError
from foldstack.storage.files import FORMAT_VERSION, check_format, write_atomic


@dataclass
class LedgerEntry:
    """One upload.

    Attributes:
        time: The upload's start, in ISO 8601 format.
        competition: The competition's slug.
        sha256: The hash of the uploaded file.
        commit: The git commit of the competition directory, if there is one.
        metric: The metric's name.
        cv_score: The run's CV score.
        message: The description as sent. It ends with a marker that identifies the file.
        record: The path of the run record's copy, relative to the output directory.
        status: "sending" until Kaggle confirms the upload, then Kaggle's status.
        ref: Kaggle's reference number, once the upload is confirmed.
        public_score: The public leaderboard score, once published.
        private_score: The private leaderboard score, once published.
        error: Kaggle's reason for failing to score the file.
    """

    time: str
    competition: str
    sha256: str
    commit: str | None
    metric: str
    cv_score: float
    message: str
    record: str
    status: Literal["sending", "pending", "complete", "error"] = "sending"
    ref: int | None = None
    public_score: float | None = None
    private_score: float | None = None
    error: str | None = None


def read_ledger(path: Path) -> list[LedgerEntry]:
    """Return the entries of the ledger at `path`, oldest first, or none if it does not exist.

    Raises:
        FoldstackError: A line is malformed or has a newer format.
    """
    if not path.exists():
        return []
    entries = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            check_format(fields.pop("format"), path)
            entries.append(LedgerEntry(**fields))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FoldstackError(
                f"{path}, line {line_number}, is corrupt. Fix or delete that line."
            ) from None
    return entries


def write_ledger(path: Path, entries: Iterable[LedgerEntry]) -> None:
    """Atomically replace the ledger at `path` with `entries`."""
    lines = [json.dumps({"format": FORMAT_VERSION, **asdict(entry)}) + "\n" for entry in entries]
    write_atomic(path, "".join(lines).encode())
