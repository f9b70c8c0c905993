"""The paths in the output directory, and the lock that allows one writer at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.storage.digests import hash_file
from foldstack.storage.files import FORMAT_VERSION, read_json, reject_foreign_json, write_json

LOCK_TIMEOUT_SECONDS = 1
# The output directory may also contain user files, so these names are prefixed.
LOCK_NAME = ".foldstack-lock"
SCRATCH_NAME = ".foldstack-scratch"
MARKER_NAME = "format.json"
WORKER_LOG_HEADER = b"foldstack worker log\n"
ENTRY_NAMES = frozenset(
    {"submission.csv", "reproduced.csv", "run.json", "run.next", "seed.json", MARKER_NAME}
    | {"report.html", "ledger.jsonl", "workers.log", "foldstack-workers.log"}
    | {"submitted", "experiments", "studies", "oof", "stopping", "runs", "imports"}
)


def is_output_directory(directory: Path) -> bool:
    """Return whether foldstack writes its results to `directory`."""
    try:
        return read_json(directory / MARKER_NAME).keys() == {"format"}
    except (OSError, FoldstackError):
        return False


def is_worker_log(path: Path) -> bool:
    """Return whether `path` is a log that foldstack created."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(WORKER_LOG_HEADER)) in (WORKER_LOG_HEADER, b"")


class OutputDirectory:
    """The directory that contains a competition's results.

    Args:
        root: The directory. It is created by the first `lock`.

    Raises:
        FoldstackError: If a newer foldstack wrote the directory.
    """

    def __init__(self, root: Path):
        self.root = root
        self.submission_path = root / "submission.csv"
        self.reproduced_path = root / "reproduced.csv"
        self.record_path = root / "run.json"
        self.pending_record_path = root / "run.next"
        self.last_run_path = root / "seed.json"
        self.report_path = root / "report.html"
        self.ledger_path = root / "ledger.jsonl"
        self.marker_path = root / MARKER_NAME
        self.submitted_directory = root / "submitted"
        self.experiments_directory = root / "experiments"
        self.runs_directory = root / "runs"
        self.studies_directory = root / "studies"
        self.scratch_directory = root / SCRATCH_NAME
        if self.marker_path.exists():
            read_json(self.marker_path)

    @property
    def worker_log_path(self) -> Path:
        """workers.log, or foldstack-workers.log if a user file has the name workers.log."""
        path = self.root / "workers.log"
        if path.exists(follow_symlinks=False) and not is_worker_log(path):
            return self.root / "foldstack-workers.log"
        return path

    def get_run_record_path(self, run_name: str) -> Path:
        """Return the path of the archived record of the run named `run_name`."""
        return self.runs_directory / f"{run_name}.json"

    def list_archived_runs(self) -> list[str]:
        """Return the names of the runs that have an archived record, sorted."""
        return sorted(path.stem for path in self.runs_directory.glob("*.json"))

    def get_latest_record_path(self) -> Path:
        """Return the submission's record: the pending record if the run ended before the rename."""
        if self.pending_record_path.exists() and self.submission_path.exists():
            expected_hash = read_json(self.pending_record_path)["submission_sha256"]
            if expected_hash == hash_file(self.submission_path):
                return self.pending_record_path
        return self.record_path

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Acquire the write lock, with an empty `scratch_directory` that is deleted on exit.

        Raises:
            FoldstackError: If another command holds the lock, or a file of the user's has the name
                of one of foldstack's JSON files.
        """
        from filelock import FileLock, Timeout

        self.root.mkdir(parents=True, exist_ok=True)
        try:
            file_lock = FileLock(self.root / LOCK_NAME).acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise FoldstackError(
                f"Another foldstack command is writing to {self.root}. Wait for it or stop it; "
                "`scores` and `report` work meanwhile."
            ) from None
        with file_lock:
            for path in (self.record_path, self.last_run_path):
                reject_foreign_json(path)
            self._update_marker()
            self._recover_pending_record()
            shutil.rmtree(self.scratch_directory, ignore_errors=True)
            self.scratch_directory.mkdir()
            try:
                yield
            finally:
                shutil.rmtree(self.scratch_directory, ignore_errors=True)

    def _update_marker(self) -> None:
        """Record the format that is about to be written, so that older versions reject it."""
        if not self.marker_path.exists() or read_json(self.marker_path)["format"] < FORMAT_VERSION:
            write_json(self.marker_path, {})

    def _recover_pending_record(self) -> None:
        if self.get_latest_record_path() == self.pending_record_path:
            self.pending_record_path.replace(self.record_path)
        elif self.pending_record_path.exists():
            read_json(self.pending_record_path)  # Raises if foldstack did not write the file.
            self.pending_record_path.unlink()
