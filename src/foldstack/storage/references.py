"""Find the data files and the run-time imports that user code refers to."""

import dis
import fnmatch
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import CodeType

from foldstack.storage.digests import hash_file_cached, hash_files
from foldstack.storage.output import ENTRY_NAMES, is_output_directory

MAX_DIRECTORY_FILES = 20_000
MAX_SEARCH_DEPTH = 3
# Code is hashed by behaviour and settings by value, so these files never count as data.
NON_DATA_SUFFIXES = (".py", ".pyc", ".ipynb", ".md")
NON_DATA_NAMES = frozenset({"competition.toml", "solution.json", "Makefile", "__pycache__"})
DATA_FILE_PATTERN = re.compile(
    r"\S*\.(csv|tsv|txt|jsonl?|ya?ml|toml|parquet|feather|arrow|np[yz]|pkl|pickle|joblib|h5|hdf5"
    r"|xlsx?|gz|zip|bin|dat|pth?|onnx|safetensors|cbm|ubj|model|vec|db|sqlite)",
    re.IGNORECASE,
)
PLACEHOLDER_PATTERN = re.compile(r"\{[^}]*\}|%\d*[sdi]")
DYNAMIC_IMPORT_NAMES = frozenset({"import_module", "__import__"})
# A sentinel for content that was not read. It is new in each process, which forces retraining.
UNKNOWN_CONTENT = uuid.uuid4().hex


def hash_data_path(path: Path) -> str:
    """Return a hash of a file or of a directory's data files; for a missing path, its name."""
    # Unlike `Path.is_file` in Python 3.13, these accept a string that is too long to be a name.
    if os.path.isfile(path):  # noqa: PTH113
        return hash_file_cached(path)
    if not os.path.isdir(path):  # noqa: PTH112
        return path.name
    file_paths = list(islice(_walk_data_files(path), MAX_DIRECTORY_FILES))
    if len(file_paths) == MAX_DIRECTORY_FILES:
        return UNKNOWN_CONTENT
    return hash_files(file_paths, path)


def find_data_paths(values: Iterable[object], directories: Iterable[Path]) -> list[Path]:
    """Return the files and directories that the strings in `values` may refer to.

    Args:
        values: Any objects. Strings are also found inside lists, tuples and dicts.
        directories: The directories to which a name may be relative.

    Returns:
        Existing paths. For part of a name that is completed at run time, such as ".csv" or
        "weights_{}.npy", every file that it could match.
    """
    # Separators such as "." and "/" are also directory names.
    names = sorted({name for name in _iterate_strings(values) if re.search(r"[^\W_]", name)})
    paths: list[Path] = []
    for directory in dict.fromkeys(directory.absolute() for directory in directories):
        patterns = []
        for name in names:
            if os.path.exists(directory / name):  # noqa: PTH110
                paths.append(directory / name)
            elif DATA_FILE_PATTERN.fullmatch(name):
                patterns.append("*" + PLACEHOLDER_PATTERN.sub("*", name.rpartition("/")[2]))
        if patterns:
            paths += _find_matching_files(directory, patterns)
    return list(dict.fromkeys(paths))


def find_imported_modules(
    code: CodeType, package_name: str, directory: Path
) -> dict[str, ModuleSpec | None]:
    """Locate, without importing them, the top-level packages that `code` imports when it runs.

    Args:
        code: One code object; its nested code objects are not searched.
        package_name: The package to which a relative import refers.
        directory: Searched before `sys.path`.
    """
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    names = set()
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            is_relative = instructions[index - 2].argval != 0
            names.add(package_name if is_relative else instruction.argval)
    if DYNAMIC_IMPORT_NAMES.intersection(code.co_names):
        names.update(_iterate_strings(code.co_consts))
    top_level_names = {name.partition(".")[0] for name in names}
    return {
        name: _find_module_spec(name, directory)
        for name in sorted(top_level_names)
        if name.isidentifier()
    }


def _find_module_spec(name: str, directory: Path) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, [str(directory), *sys.path])
    if spec is not None and spec.origin is not None:
        return spec
    try:
        return find_spec(name) or spec  # An editable install has its own finder.
    except ValueError:  # The module is imported and has no `__spec__`.
        return spec


def _iterate_strings(values: Iterable[object], depth: int = 0) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif depth < MAX_SEARCH_DEPTH and isinstance(value, list | tuple | Mapping):
            items = value.values() if isinstance(value, Mapping) else value
            yield from _iterate_strings(items, depth + 1)


def _find_matching_files(directory: Path, patterns: list[str]) -> list[Path]:
    file_paths = islice(_walk_data_files(directory, MAX_SEARCH_DEPTH), MAX_DIRECTORY_FILES)
    return [
        path
        for path in file_paths
        if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in patterns)
    ]


def _walk_data_files(root: Path, max_depth: int = sys.maxsize) -> Iterator[Path]:
    """Yield files in a stable order, without hidden files, code and foldstack's own output."""
    for directory, subdirectory_names, file_names in root.walk(follow_symlinks=True):
        excluded_names = NON_DATA_NAMES
        if is_output_directory(directory):
            excluded_names |= ENTRY_NAMES
        is_virtual_environment = "pyvenv.cfg" in file_names
        if is_virtual_environment or len(directory.parts) - len(root.parts) >= max_depth:
            subdirectory_names.clear()
        subdirectory_names[:] = _select_data_names(subdirectory_names, excluded_names)
        for name in _select_data_names(file_names, excluded_names):
            if (directory / name).is_file() and os.access(directory / name, os.R_OK):
                yield directory / name


def _select_data_names(names: list[str], excluded_names: frozenset[str]) -> list[str]:
    return [
        name
        for name in sorted(set(names) - excluded_names)
        if not name.startswith(".") and not name.endswith(NON_DATA_SUFFIXES)
    ]
