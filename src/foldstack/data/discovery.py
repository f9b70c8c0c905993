"""Finding the train, test and sample tables in a directory tree."""

import re
from collections.abc import Iterator
from pathlib import Path

from foldstack.config import Settings
from foldstack.data.archives import ARCHIVE_SUFFIXES, DECOMPRESSORS, TABLE_SUFFIXES
from foldstack.data.readers import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES
from foldstack.exceptions import FoldstackError, format_values

MAX_DEPTH = 4
# For each role, the patterns of a file's stem, from the most to the least specific.
STEM_PATTERNS = {
    "train": (r"train(ing)?", r"(.*[\W_])?train(ing)?([\W_].*)?"),
    "test": (r"test(ing)?", r"(.*[\W_])?test(ing)?([\W_].*)?"),
    "sample": (r".*sample.*submission.*", r".*(submission|sample).*"),
}
# In order of preference: an archive and its extracted file contain the same table. Spreadsheets
# are included so that the reader can explain how to convert them.
SUFFIX_GROUPS = (TABLE_SUFFIXES, (*ARCHIVE_SUFFIXES, *DECOMPRESSORS), SPREADSHEET_SUFFIXES)
ALL_SUFFIXES = [re.escape(suffix) for group in SUFFIX_GROUPS for suffix in group]
SUFFIX_PATTERN = re.compile(f"({'|'.join(ALL_SUFFIXES)})+$")


def find_tables(directory: Path, settings: Settings) -> dict[str, Path]:
    """Return the paths of the train, test and sample tables, and of the extra table if it is set.

    Raises:
        FoldstackError: A table is missing or ambiguous.
    """
    roles = [*STEM_PATTERNS, *(["extra"] if settings.extra_file else [])]
    return {role: find_table(directory, role, getattr(settings, f"{role}_file")) for role in roles}


def find_table(directory: Path, role: str, file_name: str | None = None) -> Path:
    """Return the file or Parquet directory that contains one table.

    Args:
        directory: Searched breadth first, so the shallowest match is returned.
        role: "train", "test" or "sample"; any role if `file_name` is given.
        file_name: A path relative to `directory` that replaces the search.

    Raises:
        FoldstackError: The table is missing or ambiguous.
    """
    if file_name:
        if not (directory / file_name).exists():
            raise FoldstackError(
                f"There is no {file_name} in {directory}. Copy the {role} table there, or correct "
                f"`{role}_file`."
            )
        return directory / file_name
    for suffix_groups in (SUFFIX_GROUPS[:-1], SUFFIX_GROUPS[-1:]):
        for paths in _list_paths_by_depth(directory):
            candidates = _select_candidates(paths, role, suffix_groups)
            if len(candidates) == 1:
                return candidates[0]
            if candidates:
                names = format_values(path.relative_to(directory) for path in candidates)
                raise FoldstackError(
                    f"Several files in {directory} could be the {role} table: {names}. "
                    f"Keep one, or set `{role}_file`."
                )
    raise FoldstackError(
        f"There is no {role} table in {directory}. Run `foldstack download`, "
        f"copy the file there, or set `{role}_file`."
    )


def _list_paths_by_depth(directory: Path) -> Iterator[list[Path]]:
    paths = [directory]
    for _ in range(MAX_DEPTH):
        children = (child for path in paths if path.is_dir() for child in path.glob("*"))
        paths = sorted(child for child in children if not child.name.startswith((".", "__")))
        yield paths


def _select_candidates(
    paths: list[Path], role: str, suffix_groups: tuple[tuple[str, ...], ...]
) -> list[Path]:
    for pattern in STEM_PATTERNS[role]:
        matches = [path for path in paths if _has_stem(path, pattern)]
        for suffixes in suffix_groups:
            candidates = [path for path in matches if _has_format(path, suffixes)]
            if candidates:
                return candidates
    return []


def _has_stem(path: Path, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, SUFFIX_PATTERN.sub("", path.name.lower())))


def _has_format(path: Path, suffixes: tuple[str, ...]) -> bool:
    if path.is_dir():
        return suffixes == TABLE_SUFFIXES and _is_parquet_directory(path)
    name = path.name.lower()
    # An archive such as train.json.zip does not contain a table.
    stem = SUFFIX_PATTERN.sub("", name)
    is_other_format = suffixes != TABLE_SUFFIXES and re.search(r"\.[a-z]{3,5}$", stem)
    return name.endswith(suffixes) and not is_other_format


def _is_parquet_directory(directory: Path) -> bool:
    """Return whether the files in `directory` are the partitions of one table."""
    roles = set()
    file_count = 0
    for path in directory.rglob("[!._]*"):
        if path.is_file():
            if path.suffix.lower() not in PARQUET_SUFFIXES:
                return False
            file_count += 1
            roles |= {role for role, stems in STEM_PATTERNS.items() if _has_stem(path, stems[-1])}
    return file_count > 0 and len(roles) <= 1
