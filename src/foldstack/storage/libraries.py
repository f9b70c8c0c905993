"""Distinguish installed libraries from user code, and find the libraries' versions."""

import functools
import re
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from foldstack.storage.digests import hash_files, hash_path

PACKAGE_DIRECTORY = Path(__file__).parent.parent
STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))
SITE_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})
CORE_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "lightgbm", "catboost", "optuna")
XGBOOST_DISTRIBUTIONS = ("xgboost-cpu", "xgboost", "xgboost-cu12")
# Their versions are in every key, through `get_library_versions`.
CORE_DISTRIBUTIONS = frozenset({"foldstack", *CORE_LIBRARIES, *XGBOOST_DISTRIBUTIONS})
CORE_PACKAGES = frozenset({"foldstack", "sklearn", "xgboost", *CORE_LIBRARIES})
SOURCE_HASH_LENGTH = 8


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that every prediction depends on.

    The three XGBoost distributions count as one library. The version of "foldstack" includes a
    hash of all engine source files. A library that is not installed has the version "".
    """
    versions = {name: find_version(name) for name in CORE_LIBRARIES}
    xgboost_versions = {find_version(name) for name in XGBOOST_DISTRIBUTIONS} - {""}
    versions["xgboost"] = ", ".join(sorted(xgboost_versions))
    engine_paths = filter(_is_engine_file, PACKAGE_DIRECTORY.rglob("*.py"))
    source_hash = hash_files(engine_paths, PACKAGE_DIRECTORY)[:SOURCE_HASH_LENGTH]
    versions["foldstack"] = f"{metadata.version('foldstack')}+{source_hash}"
    return versions


def is_library_module(name: str | None) -> bool:
    """Return whether the imported module `name` is part of Python, foldstack or a library."""
    if name in sys.builtin_module_names:
        return True
    return is_library_file(name or "", get_module_file(sys.modules.get(name or "")))


def get_module_file(module: object) -> str | None:
    """Return the module's file. For a namespace package, return a path inside its directory."""
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__file__"):
        return attributes["__file__"]
    try:
        return str(Path(next(iter(attributes["__path__"])), "__init__.py"))
    except (KeyError, StopIteration, TypeError):  # Iterating needs the parent in `sys.modules`.
        return None


def is_library_file(module_name: str, file_name: str | None) -> bool:
    """Return whether a module belongs to Python, foldstack or a library, given its file.

    The module's import root determines the result, so that a competition's helper module is
    user code wherever the competition's directory is.
    """
    if not file_name or module_name == "__main__":
        return False
    import_root, package_name = _locate_package(module_name, file_name)
    if package_name == "foldstack":
        return _is_engine_file(Path(file_name))
    if import_root.name in SITE_DIRECTORY_NAMES or _is_stdlib_root(import_root):
        return True
    # `pip install --target` creates import roots with any name.
    return bool(_find_distributions(package_name, import_root, _get_mtime(import_root)))


def get_library_fingerprint(module_name: str, file_name: str | None) -> list[str]:
    """Return strings that identify a library module's version and those of its dependencies.

    The list is empty for the standard library and for the libraries in `get_library_versions`.
    """
    if not file_name:
        return []
    import_root, package_name = _locate_package(module_name, file_name)
    if package_name in CORE_PACKAGES or _is_stdlib_root(import_root):
        return []
    mtime = _get_mtime(import_root)
    distributions = _find_distributions(package_name, import_root, mtime)
    fingerprint = list(_list_dependency_versions(distributions, mtime))
    # A copied package has no version, and a URL or directory install can change without one.
    if not distributions or any(item.read_text("direct_url.json") for item in distributions):
        package_directory = import_root / package_name
        if package_directory.is_dir():
            fingerprint.append(hash_files(package_directory.rglob("*.py"), package_directory))
        else:
            fingerprint.append(hash_path(Path(file_name)))
    return fingerprint


def find_version(distribution_name: str) -> str:
    """Return the installed version, or "" if the distribution is not installed."""
    try:
        return metadata.version(distribution_name)
    except metadata.PackageNotFoundError:
        return ""


def _is_engine_file(path: Path) -> bool:
    """A bundled competition is user code: editing one model must not retrain the others."""
    return not (path.parent / "competition.toml").exists()


def _is_stdlib_root(import_root: Path) -> bool:
    return import_root in (STDLIB_DIRECTORY, STDLIB_DIRECTORY / "lib-dynload")


def _locate_package(module_name: str, file_name: str) -> tuple[Path, str]:
    """Return the import path entry that contains the module, and its top-level package's name."""
    path = Path(file_name).absolute()
    name_parts = tuple(module_name.split("."))
    path_parts = path.parent.parts if path.stem == "__init__" else path.with_suffix("").parts
    if path.suffix == ".py" and path_parts[-len(name_parts) :] == name_parts:
        return Path(*path_parts[: -len(name_parts)]), name_parts[0]
    # An extension module, or one that a library registered under an alias such as `_catboost`.
    for child in (path, *path.parents):
        if child.parent.name in SITE_DIRECTORY_NAMES or _is_stdlib_root(child.parent):
            return child.parent, child.name.partition(".")[0]
    for directory in path.parents:
        if directory.name == name_parts[0]:
            return directory.parent, directory.name
    return path.parent, name_parts[0]


def _get_mtime(directory: Path) -> int:
    """Installing a library changes this value, which invalidates the caches below."""
    return directory.stat().st_mtime_ns if directory.is_dir() else 0


@functools.cache
def _find_distributions(
    package_name: str, import_root: Path, mtime: int
) -> tuple[metadata.Distribution, ...]:
    """Return the distributions in `import_root` that installed the top-level package."""
    search_path = [str(import_root)]
    if import_root.name in SITE_DIRECTORY_NAMES:
        same_name_distributions = tuple(metadata.distributions(name=package_name, path=search_path))
        if same_name_distributions:
            return same_name_distributions
    record_pattern = re.compile(rf"^{re.escape(package_name)}[/.]", re.MULTILINE)
    return tuple(
        distribution
        for distribution in metadata.distributions(path=search_path)
        if record_pattern.search(distribution.read_text("RECORD") or "")
    )


@functools.cache
def _list_dependency_versions(
    distributions: tuple[metadata.Distribution, ...], mtime: int
) -> tuple[str, ...]:
    """Return "name==version" for `distributions` and their dependencies, excluding extras."""
    versions: dict[str, str] = {}
    pending = list(distributions)
    while pending:
        distribution = pending.pop()
        name = re.sub(r"[-_.]+", "-", distribution.name).lower()
        if name in versions or name in CORE_DISTRIBUTIONS:
            continue
        versions[name] = distribution.version
        for requirement in distribution.requires or ():
            if not re.search(r"\bextra\s*==", requirement):
                required_name = re.split(r"[^\w.-]", requirement)[0]
                pending += metadata.distributions(name=required_name)
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))
