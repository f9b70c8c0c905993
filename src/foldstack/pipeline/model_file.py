"""The model file: a zip archive of a JSON manifest, the user's source files and one pickle."""

import io
import platform
import zipfile
import zlib
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from foldstack.exceptions import FoldstackError, wrap_user_errors
from foldstack.pipeline.model_pickle import ModelPickler, ModelUnpickler
from foldstack.pipeline.source_bundle import SourceBundle
from foldstack.storage.files import FORMAT_VERSION, check_format, write_atomic
from foldstack.storage.hashing import get_library_versions

MANIFEST_NAME = "manifest.json"
PICKLE_NAME = "ensemble.pickle"
CODE_PREFIX = "code/"
# zipfile raises RuntimeError for an unknown compression method, and KeyError for a missing member.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


class Manifest(BaseModel):
    """The versions that must match before the pickle is loaded.

    Attributes:
        format: The format version.
        versions: The version of foldstack and of each library whose objects the pickle contains.
        python: The Python version, if the pickle contains bytecode.
    """

    format: int
    versions: dict[str, str]
    python: str | None


def check_model_path(path: Path) -> None:
    """Raise `FoldstackError` if saving to `path` would replace something other than a model."""
    if not path.exists():
        return
    try:
        with zipfile.ZipFile(path) as archive:
            Manifest.model_validate_json(archive.read(MANIFEST_NAME))
    except (OSError, *ARCHIVE_ERRORS):
        raise FoldstackError(
            f"{path} exists and is not a foldstack model. Choose another path, or remove it."
        ) from None


def write_model_file(path: Path, state: object, source_bundle: SourceBundle) -> None:
    """Write `state` atomically, with the source files that its classes and functions come from."""
    check_model_path(path)
    pickle_buffer = io.BytesIO()
    pickler = ModelPickler(pickle_buffer, source_bundle.modules)
    with wrap_user_errors("Pickling the model"):
        pickler.dump(state)
    manifest = Manifest(
        format=FORMAT_VERSION,
        versions=_find_versions(pickler.package_names),
        python=_get_python_version() if pickler.has_bytecode else None,
    )
    archive_buffer = io.BytesIO()
    with zipfile.ZipFile(archive_buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST_NAME, manifest.model_dump_json(indent=1))
        for name, content in source_bundle.files.items():
            archive.writestr(CODE_PREFIX + name, content)
        archive.writestr(PICKLE_NAME, pickle_buffer.getbuffer())
    write_atomic(path, archive_buffer.getvalue())


def read_manifest(path: Path) -> Manifest:
    """Return the manifest of the model file at `path`, without running any of its code."""
    return Manifest.model_validate_json(_read_members(path, [MANIFEST_NAME])[MANIFEST_NAME])


def read_model_file(path: Path) -> tuple[Any, SourceBundle]:
    """Check the manifest, run the source files, and unpickle the state.

    Raises:
        FoldstackError: The file is missing or corrupt, or needs other versions.
    """
    try:
        manifest = read_manifest(path)
    except ValidationError:
        raise FoldstackError(f"{path} is corrupt or is not a foldstack model.") from None
    check_format(manifest.format, path)
    _check_versions(manifest, path)
    members = _read_members(path, [PICKLE_NAME], CODE_PREFIX)
    content = members.pop(PICKLE_NAME)
    source_bundle = SourceBundle(
        {name.removeprefix(CODE_PREFIX): source for name, source in members.items()}
    )
    source_bundle.load_modules()
    with wrap_user_errors(f"Loading {path}"):
        return ModelUnpickler(content, source_bundle.modules).load(), source_bundle


def _read_members(path: Path, names: list[str], prefix: str | None = None) -> dict[str, bytes]:
    """Read `names` and the members under `prefix`. zipfile verifies each one's checksum."""
    if not path.is_file():
        raise FoldstackError(f"There is no model file at {path}. Write one with `foldstack save`.")
    try:
        with zipfile.ZipFile(path) as archive:
            prefixed_names = [
                name for name in archive.namelist() if prefix and name.startswith(prefix)
            ]
            return {name: archive.read(name) for name in (*names, *prefixed_names)}
    except ARCHIVE_ERRORS as error:
        raise FoldstackError(
            f"{path} is corrupt or is not a foldstack model ({error}). Save it again."
        ) from None


def _find_versions(package_names: Collection[str]) -> dict[str, str]:
    distributions = metadata.packages_distributions()
    names = {name for package in package_names for name in distributions.get(package, ())}
    # XGBoost's builds have several distribution names.
    names = {"xgboost" if name.startswith("xgboost") else name for name in names}
    return {name: _get_installed_version(name) for name in sorted({"foldstack", *names})}


def _get_installed_version(name: str) -> str:
    try:
        return get_library_versions().get(name) or metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"


def _get_python_version() -> str:
    return ".".join(platform.python_version_tuple()[:2])


def _check_versions(manifest: Manifest, path: Path) -> None:
    differences = [
        f"{name} {version} (here: {_get_installed_version(name)})"
        for name, version in manifest.versions.items()
        if _get_installed_version(name) != version
    ]
    if manifest.python not in (None, _get_python_version()):
        differences.append(f"Python {manifest.python} (here: {_get_python_version()})")
    if differences:
        raise FoldstackError(
            f"{path} was saved with {', '.join(differences)}. Install those versions, or run "
            "`foldstack save` again with the installed ones."
        )
