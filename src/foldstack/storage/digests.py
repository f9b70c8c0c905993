"""SHA-256 hashes of files and directories."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

# Smaller files are hashed every time, since two writes can share one timestamp.
MIN_CACHED_FILE_BYTES = 2**22


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or of the names and contents of a directory's files."""
    if not path.is_dir():
        return hash_file(path)
    file_paths = path.rglob("[!.]*", recurse_symlinks=True)
    return hash_files(filter(Path.is_file, file_paths), path)


def hash_files(paths: Iterable[Path], root: Path) -> str:
    """Return one SHA-256 of the contents of `paths` and their names relative to `root`."""
    hasher = hashlib.sha256()
    for path in sorted(paths):
        entry = (path.relative_to(root).as_posix(), hash_file_cached(path))
        hasher.update(repr(entry).encode())
    return hasher.hexdigest()


def hash_file_cached(path: Path) -> str:
    """Return `hash_file(path)`, reading a large file again only if its metadata changed."""
    file_stat = path.stat()
    if file_stat.st_size < MIN_CACHED_FILE_BYTES:
        return hash_file(path)
    return _hash_file_version(path, file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns)


@functools.cache
def _hash_file_version(path: Path, *metadata: int) -> str:
    return hash_file(path)
