"""Delete stored files.

The output directory may also contain user files, so a file is deleted only if a record names it
or its content shows that foldstack wrote it. Symbolic links are never deleted.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.storage.checksums import has_valid_checksum
from foldstack.storage.digests import hash_file
from foldstack.storage.files import read_json
from foldstack.storage.output import OutputDirectory, is_worker_log

EVICTABLE_PATTERNS = ("oof/*/*.parquet", "stopping/*/*.parquet", "runs/*.parquet")
KEY_PATTERN = re.compile(r"(oof|stopping|runs|imports)(/\w[\w.-]*)+")
ARTIFACT_PATH_PATTERN = re.compile(r"(?P<key>.+)-\d+\.parquet")
CACHE_KEY_PATTERN = re.compile(r"(oof|stopping)/[^/]+/[0-9a-f]{16}|runs/[^/]+")
STUDY_NAME_PATTERN = re.compile(r".+-[0-9a-f]{16}\.(log|corrupt)")
STUDY_SIGNATURE = b'"user_attr":{"format":'
REPORT_SIGNATURE = b"foldstack report</title>"


def evict_artifacts(root: Path, kept_keys: Iterable[str], max_bytes: float) -> None:
    """Delete the oldest rebuildable artifacts until they total at most `max_bytes`.

    Args:
        root: The output directory.
        kept_keys: Keys such as "oof/lightgbm/0123456789abcdef" to keep, even above `max_bytes`.
        max_bytes: The size limit.
    """
    kept_key_set = set(kept_keys)
    file_stats = {
        path: path.stat()
        for pattern in EVICTABLE_PATTERNS
        for path in root.glob(pattern)
        if _is_evictable(root, path)
    }
    excess_bytes = sum(file_stat.st_size for file_stat in file_stats.values()) - max_bytes
    for path in sorted(file_stats, key=lambda path: file_stats[path].st_mtime):
        if excess_bytes <= 0:
            return
        if _get_key(root, path) not in kept_key_set:
            excess_bytes -= file_stats[path].st_size
            if has_valid_checksum(path.name, path.read_bytes()):
                path.unlink()


def remove_artifacts(root: Path, keys: Iterable[str]) -> None:
    """Delete the file of every split of each key.

    Raises:
        FoldstackError: If a key refers to a path outside the artifact store.
    """
    for key in keys:
        if not KEY_PATTERN.fullmatch(key):
            raise FoldstackError(f"{key!r} is not a name in the prediction store.")
        for path in root.glob(f"{key}-*.parquet"):
            if _get_key(root, path) == key and _is_regular_file(path):
                path.unlink()


def remove_studies(studies_directory: Path) -> None:
    """Delete foldstack's Optuna journals, including those that were renamed as corrupt."""
    for path in studies_directory.glob("*"):
        if not (STUDY_NAME_PATTERN.fullmatch(path.name) and _is_regular_file(path)):
            continue
        if path.suffix == ".damaged" or STUDY_SIGNATURE in path.read_bytes():
            path.unlink()


def remove_run_files(output: OutputDirectory) -> None:
    """Delete the last run's submission, record, reproduction, report and worker log."""
    paths = _find_run_files(output)
    if output.report_path.is_file() and REPORT_SIGNATURE in output.report_path.read_bytes():
        paths.append(output.report_path)
    if is_worker_log(output.worker_log_path):
        paths.append(output.worker_log_path)
    for path in filter(_is_regular_file, paths):
        path.unlink()


def _find_run_files(output: OutputDirectory) -> list[Path]:
    """Return the record and the CSV files that it describes. Edited CSV files are excluded."""
    if not output.record_path.is_file():
        return []
    try:
        recorded_hash = read_json(output.record_path).get("submission_sha256")
    except FoldstackError:
        return []
    csv_paths = filter(Path.is_file, [output.submission_path, output.reproduced_path])
    return [*(path for path in csv_paths if hash_file(path) == recorded_hash), output.record_path]


def _is_evictable(root: Path, path: Path) -> bool:
    # foldstack creates no links, so a linked model directory belongs to another store.
    is_linked = path.parent.parent != root and path.parent.is_symlink()
    has_cache_key = CACHE_KEY_PATTERN.fullmatch(_get_key(root, path)) is not None
    return has_cache_key and _is_regular_file(path) and not is_linked


def _get_key(root: Path, path: Path) -> str:
    match = ARTIFACT_PATH_PATTERN.fullmatch(path.relative_to(root).as_posix())
    return match["key"] if match else ""


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
