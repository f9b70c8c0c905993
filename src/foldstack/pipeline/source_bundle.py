"""The copy of a user's source files, and of the data files that they name, in a saved model."""

from __future__ import annotations

import ast
import inspect
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType

from foldstack.exceptions import FoldstackError
from foldstack.pipeline.user_code import load_user_code
from foldstack.storage.files import write_atomic
from foldstack.storage.references import NON_DATA_NAMES, NON_DATA_SUFFIXES, find_data_paths

CREDENTIAL_NAMES = {"kaggle.json", "credentials.json", "access_token", "access_token.txt"}


class SourceBundle:
    """Source and data files by relative path, with the modules that were loaded from them."""

    def __init__(
        self, files: Mapping[str, bytes] | None = None, modules: Sequence[ModuleType] = ()
    ):
        self.files = dict(files or {})
        self.modules = list(modules)
        self._directory: Path | None = None

    def load_modules(self) -> None:
        """Write the files to a temporary directory with this object's lifetime, and run them.

        Raises:
            FoldstackError: A path leaves that directory, or the user's code failed.
        """
        if not self.files:
            return
        self._directory = Path(tempfile.mkdtemp(prefix="foldstack-model-"))
        weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)
        for name, content in self.files.items():
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise FoldstackError(f"The model contains {name!r}, a path outside its directory.")
            write_atomic(self._directory / path, content, durable=False)
        with self.enter_directory():
            self.modules = list(load_user_code([self._directory]).modules)

    def enter_directory(self) -> AbstractContextManager[None]:
        """Change the working directory, so that relative paths resolve to the data files."""
        has_data_files = any(not name.endswith(".py") for name in self.files)
        return chdir(self._directory) if self._directory and has_data_files else nullcontext()


def collect_source_bundle(
    directories: Sequence[Path],
    modules: Sequence[ModuleType],
    excluded_paths: Sequence[Path],
    functions: Iterable[object] = (),
) -> SourceBundle:
    """Copy the files of `modules`, and the files under `directories` that the code refers to.

    Args:
        directories: The code directories, in order of precedence.
        modules: The user's loaded modules.
        excluded_paths: Files and directories that are never copied.
        functions: Functions that may be defined outside `modules`. Their paths are relative to
            the first of `directories`, or without one, to the working directory.
    """
    excluded = {path.resolve() for path in excluded_paths}
    available_paths: dict[str, Path] = {}
    for directory in reversed(directories):
        for path in _list_files(directory, excluded):
            available_paths[path.relative_to(directory).as_posix()] = path
    module_paths = {Path(module.__file__) for module in modules if module.__file__}
    pending = [(name, path) for name, path in available_paths.items() if path in module_paths]
    root = directories[0] if directories else Path.cwd()
    pending += _find_data_files(_list_function_values(functions), root, root, excluded)
    files: dict[str, bytes] = {}
    while pending:
        name, path = pending.pop()
        if name in files:
            continue
        path = available_paths.get(name, path)
        files[name] = path.read_bytes()
        if name.endswith(".py"):
            referenced_names = set(_list_referenced_names(files[name]))
            pending += [
                item for item in available_paths.items() if item[1].name in referenced_names
            ]
            constants = list(_list_constants(compile(files[name], path, "exec")))
            for root in reversed(directories):
                pending += _find_data_files(constants, root, (root / name).parent, excluded)
    return SourceBundle(dict(sorted(files.items())), modules)


def _find_data_files(
    values: Iterable[object], root: Path, source_directory: Path, excluded_paths: set[Path]
) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file under `root` that a cache key covers."""
    root = root.absolute()
    for found_path in find_data_paths(values, [source_directory, root]):
        # Symbolic links stay unresolved, because the code opens the link's name.
        data_path = Path(os.path.normpath(found_path))
        if data_path == root or not data_path.is_relative_to(root):
            continue
        paths = [data_path]
        if data_path.is_dir():
            paths = [
                path
                for path in _list_files(data_path, excluded_paths, follow_symlinks=True)
                if path.name not in NON_DATA_NAMES and not path.name.endswith(NON_DATA_SUFFIXES)
            ]
        for path in paths:
            relative_path = path.relative_to(root)
            is_hidden = any(part.startswith(".") for part in relative_path.parts)
            if not is_hidden and path.suffix != ".py" and _is_copyable(path, excluded_paths):
                yield relative_path.as_posix(), path


def _is_copyable(path: Path, excluded_paths: set[Path]) -> bool:
    """Reject hidden files, credentials and `excluded_paths`, also behind a symbolic link."""
    target = path.resolve()
    if any(name.startswith(".") or name in CREDENTIAL_NAMES for name in (path.name, target.name)):
        return False
    is_excluded = not excluded_paths.isdisjoint((target, *target.parents))
    return not is_excluded and path.is_file() and os.access(path, os.R_OK)


def _list_files(
    directory: Path, excluded_paths: set[Path], *, follow_symlinks: bool = False
) -> Iterator[Path]:
    """Skip hidden entries, credentials and virtual environments."""
    for parent, directory_names, file_names in directory.walk(follow_symlinks=follow_symlinks):
        directory_names[:] = [
            name
            for name in directory_names
            if not name.startswith(".")
            and (parent / name).resolve() not in excluded_paths
            and not parent.resolve().is_relative_to((parent / name).resolve())  # A link cycle.
            and not (parent / name / "pyvenv.cfg").exists()
        ]
        yield from (
            parent / name for name in file_names if _is_copyable(parent / name, excluded_paths)
        )


def _list_constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_constants(constant)
        else:
            yield constant


def _list_function_values(functions: Iterable[object]) -> Iterator[object]:
    """Yield the constants, defaults, globals and closure values of each function, paths as text."""
    for function in filter(inspect.isfunction, functions):
        yield from _list_constants(function.__code__)
        variables = inspect.getclosurevars(function)
        defaults = function.__defaults__ or ()
        for value in (*defaults, *variables.globals.values(), *variables.nonlocals.values()):
            yield str(value) if isinstance(value, Path) else value


def _list_referenced_names(source: bytes) -> Iterator[str]:
    """Yield the base name of each string constant, and the file name of each imported module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield PurePosixPath(node.value).name
        elif isinstance(node, ast.Import | ast.ImportFrom):
            module_names = [alias.name for alias in node.names]
            module_names.append(getattr(node, "module", None) or "")
            yield from (f"{name.rpartition('.')[2]}.py" for name in module_names)
