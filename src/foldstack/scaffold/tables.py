"""Copy a competition's tables into its input directory, and find the unused ones."""

import filecmp
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from foldstack.data.discovery import SUFFIX_PATTERN
from foldstack.exceptions import FoldstackError


def get_relative_path(table_path: Path, source_directory: Path) -> Path:
    """Return the table's path within the input directory.

    A table in `source_directory` keeps its subdirectory; any other keeps only its name.
    """
    # Symbolic links are not resolved, since their targets may have other names.
    relative_path = Path(os.path.relpath(table_path, source_directory))
    return Path(relative_path.name) if os.pardir in relative_path.parts else relative_path


def copy_tables(sources_by_destination: Mapping[Path, Path]) -> None:
    """Copy each table, a file or a Parquet directory. No file appears before it is complete.

    Raises:
        FoldstackError: If a destination has other content. Nothing is copied then.
    """
    source_files: dict[Path, Path] = {}
    for destination, source in sources_by_destination.items():
        paths = source.rglob("*") if source.is_dir() else [source]
        source_files |= {
            destination / path.relative_to(source): path for path in paths if path.is_file()
        }
    for destination, source in source_files.items():
        if destination.exists() and not filecmp.cmp(source, destination, shallow=False):
            raise FoldstackError(
                f"{destination} already exists and differs from {source}. Nothing was changed."
            )
    for destination, source in source_files.items():
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            partial_path = destination.with_name(f".{destination.name}.partial")
            shutil.copyfile(source, partial_path)
            partial_path.rename(destination)


def find_unused_tables(directory: Path, used_paths: Collection[Path]) -> list[str]:
    """Return the relative paths of the table files in `directory` or beside a used table.

    An archive or another format of a used table is not listed.
    """
    used_stems = {SUFFIX_PATTERN.sub("", path.name.lower()) for path in used_paths}
    directories = {directory, *(path.parent for path in used_paths)}
    return sorted(
        path.relative_to(directory).as_posix()
        for parent in directories
        if parent.is_relative_to(directory) and os.pardir not in parent.relative_to(directory).parts
        for path in parent.glob("[!.]*")
        if SUFFIX_PATTERN.search(path.name.lower())
        and SUFFIX_PATTERN.sub("", path.name.lower()) not in used_stems
    )
