"""Archives and compressed files, opened within a size limit and inside the output directory."""

import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from foldstack.exceptions import FoldstackError

MAX_EXTRACTED_BYTES = 50 * 10**9
MAX_MEMBER_COUNT = 100_000
CHUNK_BYTES = 2**24
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", ".7z", *TAR_SUFFIXES)
DECOMPRESSORS: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
# zipfile raises RuntimeError for a password or an unsupported compression method.
CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
)


class _Archive(NamedTuple):
    member_sizes: dict[str, int]
    extract: Callable[[Path], None]


def read_content(path: Path) -> bytes:
    """Return the bytes of an uncompressed file, a compressed file, or a single-member archive.

    Raises:
        FoldstackError: The file is corrupt, exceeds the size limit, or has several members.
    """
    if _is_archive(path):
        return _read_single_member(path)
    if path.suffix.lower() in DECOMPRESSORS:
        return _decompress_file(path)
    return path.read_bytes()


def extract_archive(path: Path, directory: Path) -> None:
    """Extract the archive at `path` into `directory`.

    A nested archive that contains a table among several files is extracted too, into a subdirectory
    with the archive's name. `read_content` reads single-member archives without extraction.

    Raises:
        FoldstackError: An archive is corrupt, exceeds a limit, or has a path outside `directory`.
    """
    with _open_archive(path) as archive:
        archive.extract(directory)
    sizes = list(archive.member_sizes.values())
    for nested_path in filter(_is_archive, map(directory.joinpath, archive.member_sizes)):
        with _open_archive(nested_path, check_limits=False) as nested:
            suffixes = {suffix for name in nested.member_sizes for suffix in Path(name).suffixes}
            if len(nested.member_sizes) > 1 and not suffixes.isdisjoint(TABLE_SUFFIXES):
                sizes += nested.member_sizes.values()
                _check_limits(path.name, sum(sizes), len(sizes))
                nested.extract(nested_path.with_name(nested_path.name.partition(".")[0]))


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES)


def _read_single_member(path: Path) -> bytes:
    with _open_archive(path) as archive, tempfile.TemporaryDirectory() as directory:
        if len(archive.member_sizes) != 1:
            raise FoldstackError(
                f"{path.name} contains {len(archive.member_sizes)} files; expected 1. Extract it."
            )
        archive.extract(Path(directory))
        return Path(directory, *archive.member_sizes).read_bytes()


def _decompress_file(path: Path) -> bytes:
    content = io.BytesIO()
    with DECOMPRESSORS[path.suffix.lower()](path) as file:
        try:
            while chunk := file.read(CHUNK_BYTES):
                content.write(chunk)
                _check_limits(path.name, content.tell(), 1)
        except (OSError, *CORRUPTION_ERRORS) as error:  # bz2 raises the base OSError.
            raise _build_corruption_error(path, error) from None
    return content.getvalue()


@contextmanager
def _open_archive(path: Path, *, check_limits: bool = True) -> Iterator[_Archive]:
    name = path.name.lower()
    open_format = _open_zip
    if name.endswith(TAR_SUFFIXES):
        open_format = _open_tar
    elif name.endswith(".7z"):
        open_format = _open_7z
    try:
        with open_format(path) as archive:
            sizes = archive.member_sizes
            if check_limits:
                _check_limits(path.name, sum(sizes.values()), len(sizes))
            for member_name in sizes:
                _check_member_path(path.name, member_name)
            yield archive
    except CORRUPTION_ERRORS as error:
        raise _build_corruption_error(path, error) from None


@contextmanager
def _open_zip(path: Path) -> Iterator[_Archive]:
    with zipfile.ZipFile(path) as file:
        # zipfile never yields more than a member's declared size, so the sizes are upper bounds.
        sizes = {
            member.filename: member.file_size
            for member in file.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        }
        yield _Archive(sizes, lambda directory: file.extractall(directory, sizes))


@contextmanager
def _open_tar(path: Path) -> Iterator[_Archive]:
    with tarfile.open(path) as file:
        members = {member.name: member for member in file if member.isfile()}
        yield _Archive(
            {name: member.size for name, member in members.items()},
            lambda directory: file.extractall(directory, members.values(), filter="data"),
        )


@contextmanager
def _open_7z(path: Path) -> Iterator[_Archive]:
    import py7zr

    try:
        with py7zr.SevenZipFile(path) as file:
            sizes = {info.filename: info.uncompressed for info in file.list() if info.is_file}
            yield _Archive(sizes, lambda directory: file.extract(directory, list(sizes)))
    except (py7zr.exceptions.ArchiveError, py7zr.exceptions.PasswordRequired) as error:
        raise _build_corruption_error(path, error) from None


def _check_limits(archive_name: str, byte_count: int, member_count: int) -> None:
    if byte_count > MAX_EXTRACTED_BYTES or member_count > MAX_MEMBER_COUNT:
        raise FoldstackError(
            f"{archive_name} extracts to {byte_count / 1e9:,.0f} GB in {member_count:,} files; the "
            f"limit is {MAX_EXTRACTED_BYTES / 1e9:.0f} GB in {MAX_MEMBER_COUNT:,}. "
            "Extract the tables yourself."
        )


def _check_member_path(archive_name: str, member_name: str) -> None:
    member_path = PureWindowsPath(member_name)  # It accepts both path separators.
    if member_path.anchor or ".." in member_path.parts:
        raise FoldstackError(
            f"{archive_name} contains {member_name!r}, a path outside the output directory."
        )


def _build_corruption_error(path: Path, error: Exception) -> FoldstackError:
    return FoldstackError(
        f"{path.name} is not a valid {path.suffix.lstrip('.')} archive ({error}). Check that you "
        "have accepted the competition's rules, then download it again."
    )
